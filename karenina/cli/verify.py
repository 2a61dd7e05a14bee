"""The commands that run something (`verify`, its resume, `extend` and `regrade`), and the progress that they show."""

import shlex
import signal
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from typing import NamedTuple

import typer
from rich.console import Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from karenina import files
from karenina.cli.config import access_flags, resumed_config, warn_of_masked_options, with_recorded
from karenina.cli.job import DEFAULT_RUN_NAME, destination, new_job, read_job
from karenina.cli.options import Feedback, RunOptions, Wizard
from karenina.cli.status import resume_hint, show_estimate, show_plan, show_summary, suggest_a_judge
from karenina.cli.terminal import complain, err, note, plain, say, warn
from karenina.display import counted, money, pace
from karenina.engine.messages import PoolStatus, Status
from karenina.exceptions import InputError, KareninaError
from karenina.run.execute import Ending, Run
from karenina.run.job import Job, Prior
from karenina.run.open import open_run
from karenina.schemas.results import Outcome
from karenina.schemas.run import ExtensionKind, RunState
from karenina.storage.export_json import early_stop_in
from karenina.storage.exports import check_format, read_head_metadata, read_rows
from karenina.storage.journal import STATE_SUFFIX
from karenina.storage.saved_run import is_finished, load_saved_run


def start_run(benchmark: str | None, wizard: Wizard, options: RunOptions) -> None:
    if benchmark is None:
        raise InputError("name a benchmark or a table: karenina verify quiz.csv --model MODEL. Or give --resume STATE.")
    if benchmark.endswith(STATE_SUFFIX):
        raise InputError(f"{benchmark}: is a run's state, not a benchmark. Put --resume before it.")
    if wizard.interactive:
        from karenina.cli.wizard import interview

        if flags := options.evaluated.flags(other_than=("temperatures",)):
            raise InputError(f"--interactive asks for the models itself. Leave out either that or {', '.join(flags)}.")
        job, options = interview(benchmark, options, is_advanced=wizard.mode == "advanced")
    else:
        if wizard.mode:
            warn("--mode will have no effect without --interactive")
        job = new_job(benchmark, options)
    with destination(job, options) as placed:
        run_in_terminal(placed, options.feedback, options.settings(), access_flags(options, job.config))


def resume_run(state: str, benchmark: str | None, wizard: Wizard, options: RunOptions) -> None:
    base = state.removesuffix(STATE_SUFFIX)
    if is_finished(state):
        say(f"{base} is complete. There is nothing to resume.")
        return
    saved = load_saved_run(state)
    if ignored := wizard.flags() + _ignored_on_resume(options, saved.state):
        warn(f"--resume takes its settings from the state, and ignores {', '.join(ignored)}")
    if not options.models.preset:
        warn_of_masked_options(saved.state)
    benchmark = benchmark or saved.find_benchmark()
    config = resumed_config(saved.config, options)
    # A run from Python may have had no output, and its rows must still go somewhere.
    output = base if saved.state.beside_output else options.saving.output or saved.output or base
    job = replace(
        read_job(benchmark, config, saved.state.table_options or {}),
        # A state of biocypher/karenina does not hold its replayed and manual answers, so it takes them again.
        config=with_recorded(config, options.recorded) if saved.state.is_upgraded else config,
        reruns_edited=options.saving.rerun_edited,
        batches=options.thrift.mode,
        run_name=saved.state.run_name or DEFAULT_RUN_NAME,
        output=output,
        journal=base,
        is_progressive=options.saving.progressive_save or (output == base and saved.state.is_progressive),
        resumes=True,
        workspace_root=options.workspaces.workspace_root,
    )
    run_in_terminal(job, options.feedback, (), access_flags(options, config))


def _ignored_on_resume(options: RunOptions, state: RunState) -> list[str]:
    return [
        *options.evaluated.flags(other_than=("models", "judges")),
        *(flag for group in options.of_table for flag in group.flags()),
        *options.models.flags(other_than=("preset", "answering_base_url", "parsing_base_url")),
        *([] if state.is_upgraded else options.recorded.flags()),
        *options.grading.flags(),
        *options.deep_rubric.flags(),
        *options.workspaces.flags(other_than=("workspace_root",)),
        *options.selection.flags(),
        *options.saving.flags(
            other_than=("progressive_save", "rerun_edited", *([] if state.beside_output else ["output"]))
        ),
    ]


def extend_run(kind: ExtensionKind, prior: str, benchmark: str, options: RunOptions, *, reread: bool = False) -> None:
    saving, feedback = options.saving, options.feedback
    if not saving.output and not saving.run_root and not feedback.dry_run:
        raise InputError("--output is required: the prior results are never changed")
    if files.exists(state := prior + STATE_SUFFIX):
        warn(f"{prior} is of an unfinished run, whose journal may hold more. See: karenina verify-status {state}")
    stop = early_stop_in(read_head_metadata(prior), prior) if files.exists(prior) else None
    job = new_job(benchmark, options, Prior(kind, lambda: read_rows(prior), prior, reread, stop))
    # An extension is always safe to repeat, and exports what it has. The flag only says that pending rows are no error.
    progressive = replace(options, saving=replace(saving, progressive_save=True))
    with destination(job, progressive, also_read=prior) as placed:
        feedback = replace(feedback, strict=feedback.strict or not (saving.progressive_save or job.batches != "wait"))
        run_in_terminal(placed, feedback, options.settings(), access_flags(options, job.config))


_SCORED = (Outcome.PASSED, Outcome.WRONG)
_NOTHING_SCORED = "nothing was scored: no row is passed or wrong."
_NOTHING_TO_RESUME = "There is nothing to resume, so no journal is left. To try again, repeat the command."


def run_in_terminal(job: Job, feedback: Feedback, typed: Sequence[str] = (), access: Sequence[str] = ()) -> None:
    """Run a job and report on it. `typed` and `access` are the flags of its settings and keys, for the hints."""
    if feedback.dry_run:
        show_estimate(job)
        return
    with open_run(job) as run:
        if run is None:
            _leave_finished(job)
            return
        hint = resume_hint(f"{job.journal or job.output}{STATE_SUFFIX}", access)
        try:
            ending, is_exported = _see_through(run, feedback, str(job.output))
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


def _see_through(run: Run, feedback: Feedback, output: str) -> tuple[Ending, bool]:
    """How the run ended, and whether it was exported."""
    show_plan(run)
    # Only in a terminal can somebody read the offer, and decline it. The progress bar hides whether this is one.
    offer = _offer_to_wait if sys.stderr.isatty() else None
    with showing_progress(run, verbose=feedback.verbose) as update:
        ending = run.execute(on_progress=update, on_waiting=offer)
    if ending.signal:
        return ending, False
    if run.tally.done or not ending.batches:
        show_summary(run, ending, output)
    return ending, run.finish(ending)


def _with_what_is_left(error: KareninaError, run: Run, hint: str) -> KareninaError:
    if run.has_lost_journal([error.message]):
        return KareninaError(f"{error.message}\n{_lost(run)}")
    return KareninaError(error.message if run.discard_if_worthless() else f"{error.message}\n{_saved(run)}\n{hint}")


def _offer_to_wait(calls: int) -> None:
    note(f"Waiting for {counted(calls, 'call')} in flight, to save what is paid for. To leave now, press Ctrl+C again.")


def _conclude(
    run: Run, ending: Ending, output: str, hint: str, typed: Sequence[str], *, strict: bool, is_exported: bool
) -> None:
    if not run.tally.pending:
        say(f"Saved {counted(run.tally.kept + run.tally.rows, 'result')} to {output}.")
        if check_format(output) != "csv":  # A CSV file does not hold whole rows, so nothing reads it back.
            suggest_a_judge(run, output, typed)
            if run.tally.total < run.plan.state.total_tasks:
                say("To ask the other questions too, repeat the command without its --stop flags.")
            say(f"Next: karenina report {shlex.quote(output)} --html report.html")
        if _scored_nothing(run):
            raise KareninaError(_NOTHING_SCORED)
        return
    pending = f"{run.tally.pending:,} still pending" + (": batch_timeout_seconds ran out" if ending.timed_out else "")
    is_as_asked = bool(ending.batches and run.job.batches == "no_wait") or run.job.batches == "cancel"
    written = "is marked incomplete" if is_exported else "was not written"
    say(f"{_saved(run)} {pending}, so {output} {written}.{_dropped(ending)}\n{hint}")
    if ending.problems or strict or not (run.job.is_progressive or is_as_asked):
        raise typer.Exit(1)
    if _scored_nothing(run) and not is_as_asked:
        raise KareninaError(_NOTHING_SCORED)


def _scored_nothing(run: Run) -> bool:
    counts = run.tally.outcomes().values()
    has_verdicts = run.plan.setup.config.evaluation_mode != "rubric_only"
    return has_verdicts and bool(counts) and not any(each[outcome] for each in counts for outcome in _SCORED)


def _export_scored_nothing(job: Job, output: str) -> bool:
    """Whether a finished export has no verdict, so that a repeat exits as its run did. CSV cannot tell."""
    is_of_rubrics = job.config.evaluation_mode == "rubric_only" or (job.prior and job.prior.kind == "rubric")
    if is_of_rubrics or check_format(output) == "csv":
        return False
    return not any(row.outcome in (*_SCORED, Outcome.RUBRIC_ONLY) for row in read_rows(output))


def _dropped(ending: Ending) -> str:
    said = ""
    if ending.dropped:
        said += f" Dropped {counted(ending.dropped, 'call')} in flight, which the provider may still bill."
    if ending.batches:
        said += (
            f"\n{'1 batch goes' if ending.batches == 1 else f'{ending.batches:,} batches go'} on at the provider. "
            "Repeat the command later to collect the replies, or add --cancel-batches to keep only what is done."
        )
    return said


def _lost(run: Run) -> str:
    return f"The journal is gone, and with it {counted(run.tally.done, 'result')}. There is nothing to resume."


def _saved(run: Run) -> str:
    if run.plan.setup.has_scenarios:
        tally = run.tally
        return f"{tally.done:,} of {counted(tally.total, 'conversation')} saved, and {counted(tally.rows, 'turn')}."
    waiting = sum(map(run.reader.index.has_answer, filter(run.reader.index.open_triples, run.backlog.units())))
    answers = f", and {counted(waiting, 'answer')} not yet judged" if waiting else ""
    return f"{run.tally.done:,} of {counted(run.tally.total, 'result')} saved{answers}."


_BAR_SECONDS = 0.2
_LINE_SECONDS = 5.0
_QUIET_SECONDS = 60.0
# A rate is taken over at least this long and this many rows, so that it is steady where each row takes minutes.
_RATE_WINDOW_SECONDS = 30.0
_RATE_WINDOW_ROWS = 20


class _Sample(NamedTuple):
    at: float
    done: int
    pools: list[PoolStatus]


class _Progress:
    """A run's progress. Rates are recent ones, which say more about the time left than those since the start."""

    def __init__(self, run: Run, seconds: float, show: Callable[["_Progress"], None]) -> None:
        self._run, self._seconds, self._show = run, seconds, show
        self._samples: deque[_Sample] = deque()
        self._began = time.monotonic()

    def update(self, status: Status) -> None:
        now, samples = time.monotonic(), self._samples
        if samples and now - samples[-1].at < self._seconds and not (status.finished and samples[-1].done < self.done):
            return
        samples.append(_Sample(now, self.done, status.pools))
        while now - samples[0].at > _RATE_WINDOW_SECONDS and samples[1].done <= self.done - _RATE_WINDOW_ROWS:
            samples.popleft()
        self._show(self)

    @property
    def done(self) -> int:
        return self._run.tally.done

    def headline(self) -> str:
        tally, rate = self._run.tally, self._rate(self.done - self._samples[0].done)
        so_far = f"{tally.done:,}/{tally.total:,} ({tally.done / tally.total:.0%})"
        if not rate:
            return f"{so_far}  no new row in {timedelta(seconds=round(self.seconds))}"
        noun = "conversations" if self._run.plan.setup.has_scenarios else "rows"
        return f"{so_far}  {pace(rate, noun)}  {timedelta(seconds=round(tally.pending / rate))} left"

    @property
    def seconds(self) -> float:
        return self._samples[-1].at - self._began

    def models(self) -> Iterator[str]:
        setup = self._run.plan.setup
        for index, (pool, now) in enumerate(zip(setup.pools, self._samples[-1].pools, strict=True)):
            if now.replies or now.in_flight or now.throttled:
                rate = self._rate(now.replies - self._samples[0].pools[index].replies)
                limit = f" of {now.limit:,}" if now.limit else ""
                spent = money(now.dollars, is_estimate=self._run.tally.has_estimates)
                cost = spent if pool.models[0] in setup.prices else "cost unknown"
                name = setup.models[pool.models[0]].config.model_name
                load = f"{now.in_flight:,}{limit} in flight, {now.throttled:,} throttled"
                yield f"  {name}: {pace(rate, 'calls')}, {load}, {cost}"

    def bar(self) -> RenderableType:
        line = Table.grid(padding=(0, 2))
        line.add_row(ProgressBar(self._run.tally.total, self.done, width=30), plain(self.headline()))
        return Group(line, *(plain(model, "dim") for model in self.models()))

    def _rate(self, count: int) -> float:
        return max(count, 0) / max(self._samples[-1].at - self._samples[0].at, 1e-3)


@contextmanager
def showing_progress(run: Run, *, verbose: bool) -> Iterator[Callable[[Status], None]]:
    """Yields the function to give each status."""
    if err.is_terminal:
        with Live(console=err, auto_refresh=False, transient=True) as live:
            yield _Progress(run, _BAR_SECONDS, lambda progress: live.update(progress.bar(), refresh=True)).update
    elif verbose:
        yield _Progress(run, _LINE_SECONDS, _print).update
    else:
        # A short run stays silent, and a long one shows that it has not hung.
        yield _Progress(
            run, _QUIET_SECONDS, lambda found: _print(found) if found.seconds > _QUIET_SECONDS else None
        ).update


def _print(progress: _Progress) -> None:
    note("\n".join([f"Progress  {progress.headline()}", *progress.models()]))
