"""Running a job for a Python caller, and what it gets back."""

import signal
from collections.abc import Iterator, Sequence
from dataclasses import replace

from karenina.benchmark.listeners import Listeners, ProgressCallback, log
from karenina.benchmark.results_io import ResultsIOManager
from karenina.benchmark.verification.database import autosave_sinks, run_with_databases
from karenina.benchmark.verification.progressive import ProgressiveFileSink, run_saving_to
from karenina.benchmark.verification.sinks import CompositeSink, ResultSink
from karenina.display import counted
from karenina.driver.job import Job
from karenina.driver.opening import open_run
from karenina.driver.run import Ending, Run
from karenina.exceptions import InputError, KareninaError, VerificationBatchError
from karenina.schemas import VerificationConfig, VerificationResult, VerificationResultSet
from karenina.storage.exports import check_format


def check_config(config: object) -> None:
    if not isinstance(config, VerificationConfig):
        raise InputError("config should be a VerificationConfig. VerificationConfig.from_preset loads one.")


def run_job(job: Job, sink: ResultSink | None, on_progress: ProgressCallback | None) -> VerificationResultSet:
    given = _members(sink)
    sinks = [*given, *autosave_sinks(job.config)]
    saver = next((sink for sink in sinks if isinstance(sink, ProgressiveFileSink)), None)
    job = _less_completed(job, [sink for sink in sinks if sink is not saver], exports=bool(saver))

    def execute(job: Job) -> VerificationResultSet:
        with open_run(job) as run:
            if run is None:
                return _exported_rows(str(job.output))
            return _execute(run, Listeners(run, sinks, on_progress), has_sink=bool(given))

    return run_with_databases(
        job.checkpoint.name, sinks, lambda: run_saving_to(saver, job, execute) if saver else execute(job)
    )


def finished_results(
    benchmark_name: str, output: str, config: VerificationConfig | None, sink: ResultSink | None
) -> VerificationResultSet:
    """The rows of a run that has nothing left to resume. Its databases may still lack some, so they get them all."""
    sinks = [*_members(sink), *autosave_sinks(config)]
    return run_with_databases(benchmark_name, sinks, lambda: _exported_rows(output))


def raise_if_interrupted(ending: Ending) -> None:
    if ending.signal:
        raise KeyboardInterrupt if ending.signal == signal.SIGINT else SystemExit(128 + ending.signal)


def _members(sink: ResultSink | None) -> list[ResultSink]:
    """The sinks behind any composites, so that one's error cannot keep a row from the next."""
    if isinstance(sink, CompositeSink):
        return [member for inner in sink.sinks for member in _members(inner)]
    if sink is not None and not hasattr(sink, "on_result"):
        raise InputError(f"sink should be a ResultSink, such as ProgressiveFileSink, not a {type(sink).__name__}")
    return [] if sink is None else [sink]


def _exported_rows(output: str) -> VerificationResultSet:
    if check_format(output) == "csv":
        raise InputError(
            f"{output}: already holds this run, complete. To run it again, pass overwrite=True to its sink."
        )
    return ResultsIOManager.load_result_set_from_json(output)


def _less_completed(job: Job, sinks: Sequence[ResultSink], *, exports: bool) -> Job:
    completed = frozenset(triple for sink in sinks for triple in sink.completed_triples())
    held = [row for sink in sinks if hasattr(sink, "iter_results") for row in sink.iter_results()]
    if exports:  # The export must be whole, so these rows go into its journal rather than being skipped.
        completed -= {row.task_key for row in held}
    return replace(job, done_elsewhere=completed, rows_elsewhere=held)


def _execute(run: Run, listeners: Listeners, *, has_sink: bool) -> VerificationResultSet:
    for warning in run.backlog.warnings:
        log.warning(warning)
    with listeners.listening():
        ending = run.execute(listeners.on_line)
        results = VerificationResultSet(results=list(map(VerificationResult.model_validate_json, run.lines())))
        listeners.on_pending(results)
        if not ending.signal:
            run.finish(ending)
    _report(run, ending, results, has_sink=has_sink)
    return results


def _report(run: Run, ending: Ending, results: VerificationResultSet, *, has_sink: bool) -> None:
    """Say what is pending, and raise if the run was cut short and the caller gave no sink to keep its rows."""
    tally, journal = run.tally, run.record.journal
    causes = [*ending.problems, *(["batch_timeout_seconds ran out"] if ending.timed_out else [])]
    message = ". ".join(
        [*(cause.rstrip(".") for cause in causes), f"{tally.pending:,} of {tally.total:,} triples are pending."]
    )
    if tally.pending:
        results.errors = list(_errors(run, message))
        if ending.dropped:
            message += f" Dropped {counted(ending.dropped, 'call')} in flight."
        if run.has_lost_journal(ending.problems):
            message += " The journal is gone, so there is nothing to resume."
        elif not run.discard_if_worthless():
            message += f" Go on with: benchmark.resume_verification({journal.state_location!r})"
        log.warning(message)
    raise_if_interrupted(ending)
    if causes and not has_sink:
        raise VerificationBatchError(message, {row.metadata.result_id: row for row in results}, results.errors)


def _errors(run: Run, never_tried: str) -> Iterator[tuple[str, BaseException]]:
    shared = KareninaError(never_tried)
    for triple in filter(run.record.ledger.is_open, run.plan.order):
        excuse = run.tally.excuses.get(triple)
        yield run.plan.manifest.task_key(triple)[0], KareninaError(excuse) if excuse else shared
