"""Seeing a job through on a terminal: its plan, its progress, its summary and its exit code."""

import shlex
import signal
import sys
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
from karenina.schemas.results import Outcome
from karenina.storage.exports import check_format, read_rows
from karenina.storage.journal.journal import STATE_SUFFIX

_SCORED = (Outcome.PASSED, Outcome.WRONG)
_NOTHING_SCORED = "nothing was scored: no row is passed or wrong."
_NOTHING_TO_RESUME = "There is nothing to resume, so no journal is left. To try again, repeat the command."


def run_job(job: Job, feedback: Feedback, typed: Sequence[str] = (), access: Sequence[str] = ()) -> None:
    """`typed` are the flags that gave the settings, and `access` the keys, for a command that is to follow."""
    if feedback.dry_run:
        show_estimate(job)
        return
    with open_run(job) as run:
        if run is None:
            _leave_finished(job)
            return
        hint = resume_hint(f"{job.journal or job.output}{STATE_SUFFIX}", access)
        try:
            ending, is_exported = _see_through(run, feedback)
        except KareninaError as error:
            raise _with_what_is_left(error, run, hint) from error
        except KeyboardInterrupt:
            ending, is_exported = Ending(signal.SIGINT), False
        if run.tally.pending and run.has_lost_journal(ending.problems):
            raise KareninaError("\n".join([*ending.problems, _lost(run)]))
        if run.tally.pending and not ending.storage_failed and run.discard_if_worthless():
            hint = _NOTHING_TO_RESUME
        for problem in ending.problems:
            complain(problem)
        if ending.signal:
            cause = "Interrupted by user." if ending.signal == signal.SIGINT else "Terminated."
            note(f"{_saved(run)}{_dropped(ending)}\n{cause}\n{hint}")
            raise typer.Exit(128 + ending.signal)
        _conclude(run, ending, str(job.output), hint, typed, strict=feedback.strict, is_exported=is_exported)


def _leave_finished(job: Job) -> None:
    say(f"{job.output} already holds this run, complete. Nothing was called. To run it again: --overwrite")
    if _export_scored_nothing(job, str(job.output)):
        raise KareninaError(_NOTHING_SCORED)


def _see_through(run: Run, feedback: Feedback) -> tuple[Ending, bool]:
    """How the run ended, and whether it was exported."""
    show_plan(run)
    with showing_progress(run, verbose=feedback.verbose) as update:
        ending = run.execute(on_progress=update, on_waiting=_offer_to_wait if _is_attended() else None)
    if ending.signal:
        return ending, False
    show_summary(run, ending)
    return ending, run.finish(ending)


def _with_what_is_left(error: KareninaError, run: Run, hint: str) -> KareninaError:
    if run.has_lost_journal([error.message]):
        return KareninaError(f"{error.message}\n{_lost(run)}")
    return KareninaError(error.message if run.discard_if_worthless() else f"{error.message}\n{_saved(run)}\n{hint}")


def _is_attended() -> bool:
    """Whether somebody can read the offer to wait, and decline it."""
    return sys.stderr.isatty()


def _offer_to_wait(calls: int) -> None:
    note(f"Waiting for {counted(calls, 'call')} in flight, to save what is paid for. To leave now, press Ctrl+C again.")


def _conclude(
    run: Run, ending: Ending, output: str, hint: str, typed: Sequence[str], *, strict: bool, is_exported: bool
) -> None:
    if not run.tally.pending:
        say(f"Saved {counted(run.tally.kept + run.tally.done, 'result')} to {output}.")
        if check_format(output) != "csv":  # A CSV file does not hold whole rows, so nothing reads it back.
            suggest_a_judge(run, typed)
            say(f"Next: karenina report {shlex.quote(output)} --html report.html")
        if _scored_nothing(run):
            raise KareninaError(_NOTHING_SCORED)
        return
    pending = f"{run.tally.pending:,} still pending" + (": batch_timeout_seconds ran out" if ending.timed_out else "")
    written = "is marked incomplete" if is_exported else "was not written"
    say(f"{_saved(run)} {pending}, so {output} {written}.{_dropped(ending)}\n{hint}")
    if ending.problems or strict or not run.job.is_progressive:
        raise typer.Exit(1)
    if _scored_nothing(run):
        raise KareninaError(_NOTHING_SCORED)


def _scored_nothing(run: Run) -> bool:
    counts = run.tally.outcomes().values()
    has_verdicts = run.plan.setup.config.evaluation_mode != "rubric_only"
    return has_verdicts and bool(counts) and not any(each[outcome] for each in counts for outcome in _SCORED)


def _export_scored_nothing(job: Job, output: str) -> bool:
    """A repeat that does nothing exits as its run did. A CSV file cannot be read back to tell."""
    is_of_rubrics = job.config.evaluation_mode == "rubric_only" or (job.prior and job.prior.kind == "rubric")
    if is_of_rubrics or check_format(output) == "csv":
        return False
    return not any(row.outcome in _SCORED for row in read_rows(output))


def _dropped(ending: Ending) -> str:
    calls = counted(ending.dropped, "call")
    return f" Dropped {calls} in flight, which the provider may still bill." if ending.dropped else ""


def _lost(run: Run) -> str:
    return f"The journal is gone, and with it {counted(run.tally.done, 'result')}. There is nothing to resume."


def _saved(run: Run) -> str:
    waiting = sum(map(run.record.ledger.has_answer, filter(run.record.ledger.open_triples, run.backlog.units)))
    answers = f", and {counted(waiting, 'answer')} not yet judged" if waiting else ""
    return f"{run.tally.done:,} of {counted(run.tally.total, 'result')} saved{answers}."
