"""Seeing a job through on a terminal: its plan, its progress, its summary and its exit code."""

import shlex
import signal
from collections.abc import Sequence

import typer

from karenina.cli.dry_run import show_estimate
from karenina.cli.options import Feedback
from karenina.cli.plan import show_plan
from karenina.cli.progress import showing_progress
from karenina.cli.summary import resume_hint, show_summary, suggest_a_judge
from karenina.cli.terminal import complain, note, say
from karenina.display import counted
from karenina.driver.job import Job
from karenina.driver.opening import open_run
from karenina.driver.run import Ending, Run
from karenina.exceptions import KareninaError
from karenina.storage.exports import check_format
from karenina.storage.journal.journal import STATE_SUFFIX

_NOTHING_TO_RESUME = "Nothing was bought, so there is no journal. To try again, repeat the command."


def run_job(job: Job, feedback: Feedback, typed: Sequence[str] = ()) -> None:
    """`typed` are the flags that gave the settings, for a command that is to follow this one."""
    if feedback.dry_run:
        show_estimate(job)
        return
    with open_run(job) as run:
        if run is None:
            say(f"{job.output} already holds this run, complete. Nothing was called. To run it again: --overwrite")
            return
        state = f"{job.journal or job.output}{STATE_SUFFIX}"
        hint = resume_hint(state)
        try:
            ending, is_exported = _see_through(run, feedback)
        except KareninaError as error:
            if run.discard_if_worthless():
                raise
            raise KareninaError(f"{error.message}\n{_saved(run)}\n{hint}") from error
        except KeyboardInterrupt:
            ending, is_exported = Ending(signal.SIGINT), False
        if run.tally.pending and not ending.storage_failed and run.discard_if_worthless():
            hint = _NOTHING_TO_RESUME
        if ending.signal:
            for problem in ending.problems:
                complain(problem)
            cause = "Interrupted by user." if ending.signal == signal.SIGINT else "Terminated."
            note(f"{_saved(run)}\n{cause}\n{hint}")
            raise typer.Exit(128 + ending.signal)
        _conclude(run, ending, str(job.output), hint, typed, strict=feedback.strict, is_exported=is_exported)


def _see_through(run: Run, feedback: Feedback) -> tuple[Ending, bool]:
    """How the run ended, and whether it was exported."""
    show_plan(run)
    with showing_progress(run, verbose=feedback.verbose) as update:
        ending = run.execute(on_progress=update)
    if ending.signal:
        return ending, False
    show_summary(run, ending)
    return ending, run.finish(ending)


def _conclude(
    run: Run, ending: Ending, output: str, hint: str, typed: Sequence[str], *, strict: bool, is_exported: bool
) -> None:
    if not run.tally.pending:
        say(f"Saved {counted(run.tally.kept + run.tally.done, 'result')} to {output}.")
        if check_format(output) != "csv":  # A CSV file does not hold whole rows, so nothing reads it back.
            suggest_a_judge(run, typed)
            say(f"Next: karenina report {shlex.quote(output)} --html report.html")
        return
    for problem in ending.problems:
        complain(problem)
    pending = f"{run.tally.pending:,} still pending" + (": batch_timeout_seconds ran out" if ending.timed_out else "")
    written = "is marked incomplete" if is_exported else "was not written"
    say(f"{_saved(run)} {pending}, so {output} {written}.\n{hint}")
    if ending.problems or strict or not run.job.is_progressive:
        raise typer.Exit(1)


def _saved(run: Run) -> str:
    waiting = sum(map(run.record.ledger.has_answer, filter(run.record.ledger.open_triples, run.backlog.units)))
    answers = f", and {counted(waiting, 'answer')} not yet judged" if waiting else ""
    return f"{run.tally.done:,} of {counted(run.tally.total, 'result')} saved{answers}."
