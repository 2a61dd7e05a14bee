"""Running a job from Python, and feeding its rows to the caller's sinks."""

import signal
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TypeAlias

from karenina.analysis.result_set import VerificationResultSet
from karenina.benchmark.verification.sinks import (
    CompositeSink,
    DBSink,
    ProgressiveFileSink,
    ResultSink,
    autosave_sinks,
    run_saving_to,
    run_with_databases,
)
from karenina.display import counted, log
from karenina.exceptions import InputError, KareninaError, VerificationBatchError
from karenina.files import Location
from karenina.run.execute import Ending, Run
from karenina.run.job import Job
from karenina.run.open import open_run
from karenina.schemas import VerificationConfig, VerificationResult
from karenina.schemas.entities.rubric import Rubric
from karenina.schemas.results import Outcome
from karenina.schemas.run import task_id
from karenina.storage.export_json import SCENARIO_RESULTS, STOPPED_EARLY, api_json
from karenina.storage.export_tables import api_csv
from karenina.storage.exports import check_format, read_all_but_rows, read_export_metadata, read_rows

ProgressCallback: TypeAlias = Callable[[float, str], object]


class Listeners:
    """Passes a run's rows and progress to the caller's sinks and callback. Only an error at the start stops the run."""

    def __init__(self, run: Run, sinks: Sequence[ResultSink], on_progress: ProgressCallback | None) -> None:
        self.run, self.on_progress, self.sinks = run, on_progress, sinks

    @contextmanager
    def listening(self) -> Iterator[None]:
        run = self.run
        for sink in self.sinks:
            if run.plan.prior and run.plan.prior.kind == "template":
                kept = run.plan.prior.as_part_of(run.plan.setup.run_name, run.plan.grid.replicates)
                sink.seed_prior_results(VerificationResultSet(results=list(kept)))
            sink.on_start([task_id(run.plan.grid.task_key(triple)) for triple in run.open_triples()], run.job.config)
        self._tell(f"Starting {run.backlog.triples:,} triples")
        try:
            self._catch_up()
            yield
        finally:
            for sink in self.sinks:
                with _logged(sink):
                    sink.on_finalize(all_complete=not run.tally.pending)

    def on_line(self, line: bytes) -> None:
        if self.sinks or self.on_progress:
            self._deliver(VerificationResult.model_validate_json(line))

    def on_pending(self, rows: Iterable[VerificationResult]) -> None:
        for row in rows:
            if row.outcome is Outcome.PENDING:
                self._deliver(row)

    def _catch_up(self) -> None:
        """Give each database the saved rows. It is written in batches, so after a crash it lacks the last."""
        if databases := [sink for sink in self.sinks if isinstance(sink, DBSink)]:
            for row in map(VerificationResult.model_validate_json, self.run.lines()):
                for sink in databases:
                    sink.on_result(row)

    def _deliver(self, row: VerificationResult) -> None:
        for sink in self.sinks:
            with _logged(sink):
                sink.on_result(row)
        self._tell(f"{row.outcome.capitalize()}: {row.metadata.question_id}")

    def _tell(self, message: str) -> None:
        if self.on_progress:
            tally = self.run.tally
            with _logged(self.on_progress):
                self.on_progress(100 * tally.done / max(tally.total, 1), message)


@contextmanager
def _logged(listener: object) -> Iterator[None]:
    try:
        yield
    except Exception:
        log.exception("%r raised an error. The run goes on.", listener)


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
        results.metadata |= {STOPPED_EARLY: stop.model_dump()} if (stop := run.tally.early_stop) else {}
        listeners.on_pending(results)
        if not ending.signal:
            run.finish(ending)
    _report(run, ending, results, has_sink=has_sink)
    return results


def _report(run: Run, ending: Ending, results: VerificationResultSet, *, has_sink: bool) -> None:
    """Say what is pending, and raise if the run was cut short and the caller gave no sink to keep its rows."""
    tally, journal = run.tally, run.reader.journal
    causes = [*ending.problems, *(["batch_timeout_seconds ran out"] if ending.timed_out else [])]
    message = ". ".join(
        [*(cause.rstrip(".") for cause in causes), f"{tally.pending:,} of {tally.total:,} triples are pending."]
    )
    if tally.pending:
        results.errors = list(_errors(run, message))
        if ending.batches:
            message += f" Batches that go on at their provider: {ending.batches:,}."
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
    for triple in filter(run.reader.index.is_open, run.plan.order):
        reason = run.tally.pending_reasons.get(triple)
        yield run.plan.grid.task_key(triple).question, KareninaError(reason) if reason else shared


Rows: TypeAlias = Iterable[VerificationResult] | Mapping[str, VerificationResult]


class ResultsIOManager:
    """Loads and exports rows without a benchmark. Every loader takes Parquet or any JSON shape, by path or URL."""

    @staticmethod
    def iter_from_json(file_path: Location) -> Iterator[VerificationResult]:
        """The rows one by one, for an export too large to hold."""
        return read_rows(file_path)

    @staticmethod
    def load_from_json(file_path: Location) -> dict[str, VerificationResult]:
        """The rows by result id."""
        return by_unique_key(keyed(read_rows(file_path)))

    @staticmethod
    def load_result_set_from_json(file_path: Location) -> VerificationResultSet:
        rows = list(read_rows(file_path))
        has_turns = any(row.metadata.scenario_id and not row.turn for row in rows)
        scenarios = read_all_but_rows(file_path).get(SCENARIO_RESULTS) if has_turns else None
        return VerificationResultSet(results=rows, metadata=read_export_metadata(file_path), scenario_results=scenarios)

    @staticmethod
    def export_to_json(results: Rows) -> str:
        return api_json(row for _, row in keyed(results))

    @staticmethod
    def export_to_csv(results: Rows, global_rubric: Rubric | None = None) -> str:
        """Each trait of `global_rubric` gets a column; all other traits share one."""
        return api_csv((row for _, row in keyed(results)), global_rubric)


def keyed(results: Rows) -> Iterable[tuple[str, VerificationResult]]:
    return results.items() if isinstance(results, Mapping) else ((row.metadata.result_id, row) for row in results)


def by_unique_key(pairs: Iterable[tuple[str, VerificationResult]]) -> dict[str, VerificationResult]:
    """Repeated keys get a suffix: a run and its extension share rows, and so result ids."""
    rows: dict[str, VerificationResult] = {}
    repeats = Counter[str]()
    for key, row in pairs:
        unique = key
        while unique in rows:
            repeats[key] += 1
            unique = f"{key}-{repeats[key]}"
        rows[unique] = row
    return rows
