"""Sinks receive a run's rows. A `ProgressiveFileSink` also makes the run resumable."""

import os
import posixpath
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Literal, Protocol, Self, runtime_checkable

from karenina import failures, files
from karenina.display import log
from karenina.exceptions import InputError, StorageError, require
from karenina.grading.row import defer_if_unread
from karenina.run.job import Job
from karenina.schemas.entities.question import FinishedTemplate
from karenina.schemas.entities.rubric import Rubric
from karenina.schemas.recorded import ManualTraces
from karenina.schemas.results import Outcome, VerificationResultSet
from karenina.schemas.run import parse_task_id
from karenina.schemas.validation import flag, parse, some_of
from karenina.schemas.verification import VerificationConfig, VerificationResult
from karenina.schemas.verification.config import DBConfig
from karenina.schemas.verification.result_components import TaskKey, finishes_triple, row_key
from karenina.storage.exports import check_format
from karenina.storage.journal import Journal, append_all, claimed, state_for_tasks
from karenina.storage.saved_run import SavedRun, export, load_saved_run
from karenina.storage.workspaces import safe_name

__all__ = ["AgenticProgressiveFileSink", "CompositeSink", "DBSink", "InMemorySink", "ProgressiveFileSink", "ResultSink"]


@runtime_checkable
class ResultSink(Protocol):
    """What receives a run's rows. Its methods are called in this order, in the process that started the run.

    A sink may also have `iter_results()`, which gives the rows that it holds. Their answers are then used again.
    """

    def seed_prior_results(self, prior_results: VerificationResultSet) -> None:
        """The rows that `extend_template` carries over."""

    def completed_triples(self) -> set[TaskKey]:
        """The triples to skip, each as (question id, answerer key, judge key, replicate)."""

    def on_start(self, manifest: list[str], config: VerificationConfig) -> None:
        """The run starts. `manifest` holds the triples that will be run, their parts joined by tabs."""

    def on_result(self, result: VerificationResult) -> None:
        """One row, once it is durable. Rows that are still pending come last. An error here is only logged."""

    def on_finalize(self, *, all_complete: bool) -> None:
        """The run has ended. An error here is only logged."""


class InMemorySink:
    """Collects rows in `results`. Used again, it has the triples with a final row skipped."""

    def __init__(self) -> None:
        self.results: list[VerificationResult] = []

    def seed_prior_results(self, prior_results: VerificationResultSet) -> None:
        self.results.extend(prior_results)

    def completed_triples(self) -> set[TaskKey]:
        return {row.task_key for row in self.results if finishes_triple(row)}

    def iter_results(self) -> Iterator[VerificationResult]:
        return iter(self.results)

    def on_start(self, manifest: list[str], config: VerificationConfig) -> None:
        """There is nothing to prepare."""

    def on_result(self, result: VerificationResult) -> None:
        self.results.append(result)

    def on_finalize(self, *, all_complete: bool) -> None:
        # A triple that was pending, and has been tried again, keeps only its last row.
        self.results[:] = {row_key(row): row for row in self.results}.values()


class CompositeSink:
    """Several sinks as one. A triple that any of them has completed is skipped."""

    def __init__(self, sinks: Iterable[ResultSink]) -> None:
        self.sinks = list(sinks)

    def seed_prior_results(self, prior_results: VerificationResultSet) -> None:
        for sink in self.sinks:
            sink.seed_prior_results(prior_results)

    def completed_triples(self) -> set[TaskKey]:
        return {triple for sink in self.sinks for triple in sink.completed_triples()}

    def on_start(self, manifest: list[str], config: VerificationConfig) -> None:
        for sink in self.sinks:
            sink.on_start(manifest, config)

    def on_result(self, result: VerificationResult) -> None:
        for sink in self.sinks:
            sink.on_result(result)

    def on_finalize(self, *, all_complete: bool) -> None:
        for sink in self.sinks:
            sink.on_finalize(all_complete=all_complete)


class ProgressiveFileSink:
    """Saves rows as they come, beside `output_path`, which may be a URL. A complete run replaces them with its export.

    Given to a run, it only names the place, and the run's own coordinator writes there. Code that calls its methods
    itself gets the same files.
    """

    def __init__(
        self,
        output_path: files.Location,
        config: VerificationConfig,
        benchmark_path: files.Location | None,
        global_rubric: Rubric | None = None,
        *,
        overwrite: bool = False,
    ) -> None:
        check_format(output_path)
        self.config, self.global_rubric, self._overwrite = config, global_rubric, overwrite
        self.benchmark_path = str(benchmark_path) if benchmark_path else None
        self._output: str | None = files.absolute(output_path)
        self._journal = Journal(self._output)
        self._resumes, self._replaces = False, overwrite
        self._is_in_run = self._is_claimed = False
        self._last_run: VerificationResultSet | None = None
        self._prior: list[VerificationResult] = []
        self._writing = ExitStack()

    @classmethod
    def open_or_resume(
        cls,
        output_path: files.Location,
        config: VerificationConfig,
        benchmark_path: files.Location | None,
        global_rubric: Rubric | None = None,
    ) -> Self:
        """The same as the constructor: a run goes on from whatever is saved at its output."""
        return cls(output_path, config, benchmark_path, global_rubric)

    @classmethod
    def load_for_resume(
        cls,
        state_path: files.Location,
        *,
        global_rubric: Rubric | None = None,
        config_updater: Callable[[VerificationConfig], VerificationConfig | None] | None = None,
        manual_traces: ManualTraces | None = None,
    ) -> Self:
        """The sink of a saved run, with that run's config. A run that is given it follows the saved grid."""
        saved = load_saved_run(state_path)
        config = saved.config.with_manual_traces(manual_traces) if manual_traces else saved.config
        config = (config_updater and config_updater(config)) or config
        sink = cls(saved.journal.base, config, saved.state.benchmark_path, global_rubric)
        sink._output, sink._resumes = saved.output, True
        return sink

    @property
    def output_path(self) -> Path | str:
        return _path_or_url(self._output or self._journal.base)

    @property
    def state_path(self) -> Path | str:
        return _path_or_url(self._journal.state_location)

    @property
    def jsonl_path(self) -> Path | str:
        return _path_or_url(self._journal.rows.location)

    @property
    def completed_count(self) -> int:
        return len(self.completed_triples())

    @property
    def total_tasks(self) -> int:
        state = self._journal.read_state()
        return state.total_tasks if state else len(self._last_run or ())

    def iter_results(self) -> Iterator[VerificationResult]:
        if (saved := self._saved()) is None:
            return iter(self._last_run or ())
        return map(VerificationResult.model_validate_json, saved.read().all_lines(saved.outline().order))

    def get_result_set(self) -> VerificationResultSet:
        return VerificationResultSet(results=list(self.iter_results()))

    def write_final_export(self) -> Path | str:
        """Export the rows saved so far. The export says whether they are all of the run's."""
        output = self._output or self._journal.base
        with nullcontext() if self._is_in_run or self._is_claimed else claimed(output):
            if saved := self._saved():
                record = saved.read()
                overwrite = self._replaces and not record.tally.pending
                export(saved.outline(), record, output, self.global_rubric, overwrite=overwrite)
            elif self._last_run is None:
                raise InputError(f"{self.state_path}: no run is saved here, so there is nothing to export")
        return self.output_path

    def seed_prior_results(self, prior_results: VerificationResultSet) -> None:
        self._prior = [] if self._is_in_run else list(prior_results)

    def completed_triples(self) -> set[TaskKey]:
        if self._saved() is None and not self._last_run:
            return set()
        return {row.task_key for row in self.iter_results() if finishes_triple(row)}

    def on_start(self, manifest: list[str], config: VerificationConfig) -> None:
        # Only once, or trying again with this sink would discard what this try buys.
        overwrite, self._overwrite = self._overwrite, False
        if self._is_in_run:
            return
        self._writing.enter_context(claimed(self._journal.base))
        self._is_claimed = True
        self._writing.callback(setattr, self, "_is_claimed", False)
        is_new = overwrite or self._saved() is None
        if is_new:
            self._journal.delete()
        self._writing.enter_context(self._journal.writing())
        if is_new:
            tasks = [*(row.task_key for row in self._prior), *map(parse_task_id, manifest)]
            facts = {"job_id": str(uuid.uuid4()), "benchmark_path": self.benchmark_path, "output_path": self._output}
            append_all(self._journal.rows, (row.to_line() for row in self._prior))
            self._journal.write_state(state_for_tasks(tasks, config, **facts))

    def on_result(self, result: VerificationResult) -> None:
        if not self._is_in_run:
            append_all(self._journal.rows, [result.to_line()])

    def on_finalize(self, *, all_complete: bool) -> None:
        with self._writing:
            if not self._is_in_run and self._is_claimed:
                self._finish(is_complete=all_complete and self.completed_count == self.total_tasks)

    def _saving_here(self, job: Job) -> Job:
        return replace(
            job,
            benchmark_path=self.benchmark_path or job.benchmark_path,
            output=self._output,
            journal=self._journal.base,
            is_progressive=self._output == self._journal.base,
            resumes=self._resumes,
            overwrite=self._overwrite,
            exported_rubric=self.global_rubric,
        )

    def _finish(self, *, is_complete: bool) -> None:
        if is_complete:
            self._last_run = self.get_result_set()
            self.write_final_export()
            self._journal.delete()

    def _saved(self) -> SavedRun | None:
        # A journal of its own, since reading must not disturb one that is open for writing.
        journal = Journal(self._journal.base)
        state = journal.read_state()
        return SavedRun(journal, state) if state else None


def run_saving_to(
    sink: ProgressiveFileSink, job: Job, run: Callable[[Job], VerificationResultSet]
) -> VerificationResultSet:
    """Run the job with the sink's files. The run does the writing, so meanwhile the sink's own methods do none."""
    sink._is_in_run = True
    try:
        sink._last_run = run(sink._saving_here(job))
    finally:
        sink._is_in_run = False
    return sink._last_run


def _path_or_url(location: str) -> Path | str:
    return files.local_path(location) or location


class AgenticProgressiveFileSink(ProgressiveFileSink):
    """A ProgressiveFileSink that leaves an agent's timeout, or an unread answer, pending for the next resume.

    With `trace_output_dir`, it writes each row's traces as text: to a folder for the question, or with the layout
    `result` to one for the row.
    """

    def __init__(
        self,
        output_path: files.Location,
        config: VerificationConfig,
        benchmark_path: files.Location | None,
        global_rubric: Rubric | None = None,
        *,
        trace_output_dir: files.Location | None = None,
        trace_layout: Literal["question", "result"] = "question",
        keep_progress_sidecars: bool = False,
        write_partial_export: bool = True,
        overwrite: bool = False,
    ) -> None:
        super().__init__(output_path, config, benchmark_path, global_rubric, overwrite=overwrite)
        if trace_layout not in ("question", "result"):
            raise InputError(f'trace_layout should be "question" or "result", not {trace_layout!r}')
        self.trace_output_dir = files.absolute(trace_output_dir) if trace_output_dir else None
        self.trace_layout = trace_layout
        self.keep_progress_sidecars, self.write_partial_export = keep_progress_sidecars, write_partial_export

    def get_latest_result_set(self) -> VerificationResultSet:
        """Each triple's last row."""
        return self.get_result_set()

    def on_result(self, result: VerificationResult) -> None:
        super().on_result(result if self._is_in_run else _deferred_if_due(result.model_copy(deep=True)))
        if self.trace_output_dir and result.template:
            name = safe_name(result.metadata.question_id)
            name += f"__{safe_name(result.metadata.result_id)}" if self.trace_layout == "result" else ""
            files.make_folder(folder := posixpath.join(self.trace_output_dir, name))
            traces = {
                "answering": result.template.raw_llm_response,
                "investigation": result.template.investigation_trace,
            }
            for kind, trace in traces.items():
                if trace:
                    files.write_bytes(posixpath.join(folder, f"{kind}_trace.txt"), trace.encode(errors="replace"))

    def _saving_here(self, job: Job) -> Job:
        keeps, exports = self.keep_progress_sidecars, self.write_partial_export
        return replace(super()._saving_here(job), retries_agents=True, keeps_journal=keeps, exports_partial=exports)

    def _finish(self, *, is_complete: bool) -> None:
        if is_complete and not self.keep_progress_sidecars:
            super()._finish(is_complete=True)
        elif is_complete or self.write_partial_export:
            self.write_final_export()


def _deferred_if_due(row: VerificationResult) -> VerificationResult:
    defer_if_unread(row)
    if (failure := row.metadata.failure) and failure.category == "timeout":
        row.metadata.failure = failures.deferred(failure)
    return row


_FLUSH_SECONDS = 1.0
_LAST_PAUSES = (0.0, 1.0, 4.0)
_ROWS_A_COMMIT = 2000


class DBSink:
    """Keeps one database row for each triple of a run. It has no triple skipped: resuming is the journal's job.

    `storage_url` is a SQLAlchemy URL or the path of a SQLite file. The names default to the benchmark's and the run's
    own. `run_id` is a label of yours, stored with each row, and `templates` are stored beside the rows.
    """

    def __init__(
        self,
        storage_url: str | os.PathLike[str] | DBConfig | None = None,
        benchmark_name: str | None = None,
        run_name: str | None = None,
        run_id: str | None = None,
        templates: Iterable[FinishedTemplate] | None = None,
    ) -> None:
        require("db", "writing to a database", "sqlalchemy")
        from karenina.storage.database import Database

        given = storage_url if isinstance(storage_url, DBConfig) else {"storage_url": storage_url}
        self.db_config = parse(DBConfig, given, "DBSink")
        if not all(isinstance(name, str | None) for name in (benchmark_name, run_name)):
            raise InputError("DBSink: benchmark_name and run_name should be text")
        self.benchmark_name, self.run_name = benchmark_name, run_name
        self.run_id = None if run_id is None else str(run_id)
        self.templates = [parse(FinishedTemplate, template, "DBSink, templates") for template in templates or ()]
        self._database = Database(self.db_config)
        self._benchmark = benchmark_name
        self._is_ready = self._has_started = False
        self._waiting: dict[tuple[str, str, object], VerificationResult] = {}
        self._lock, self._ended = threading.Lock(), threading.Event()
        self._writer: threading.Thread | None = None

    def __repr__(self) -> str:
        return f"DBSink({self.db_config.shown!r}, {self.benchmark_name!r}, {self.run_name!r})"

    def get_result_set(self) -> VerificationResultSet:
        """The run's rows in the database, sorted by triple. A name may be left out if the other settles it."""
        runs = self._database.runs()
        found = [run for run in runs if self._benchmark in (None, run[0]) and self.run_name in (None, run[1])]
        if len(found) != 1:
            known = some_of([" / ".join(run) for run in found or runs]) or "none"
            raise InputError(f"{self!r} matches {len(found)} runs. Give a benchmark_name and a run_name of: {known}.")
        return VerificationResultSet(results=self._database.read_results(*found[0]))

    def store(self, results: Iterable[VerificationResult]) -> None:
        """Write rows now, outside a run: those of an export, say. Errors are raised."""
        self._prepare()
        self._queue(results)
        self._flush()

    def seed_prior_results(self, prior_results: VerificationResultSet) -> None:
        self._queue(prior_results)

    def completed_triples(self) -> set[TaskKey]:
        return set()

    def on_start(self, manifest: list[str], config: VerificationConfig) -> None:
        self._prepare()
        self._has_started = True

    def on_result(self, result: VerificationResult) -> None:
        self._queue([result])
        if self._writer is None:
            # On a thread, so that a slow or absent database never holds up the calls in flight.
            self._ended.clear()
            self._writer = threading.Thread(target=self._keep_writing, name="karenina-database", daemon=True)
            self._writer.start()

    def on_finalize(self, *, all_complete: bool) -> None:
        if self._writer:
            self._ended.set()
            self._writer.join()
            self._writer = None
        for pause in _LAST_PAUSES:
            time.sleep(pause)
            if (problem := self._try_flush()) is None:
                return
        log.error(
            "%s. It lacks %d of the run's rows. To add them later: DBSink.store(results)", problem, len(self._waiting)
        )

    def _attach(self, benchmark_name: str) -> None:
        self._benchmark = self.benchmark_name or benchmark_name
        self._is_ready = self._has_started = False
        self._prepare()

    def _prepare(self) -> None:
        from karenina.storage.database import template_record

        if not self._is_ready:
            benchmark = self._named_benchmark()
            self._database.prepare()
            self._database.write_templates([template_record(template, benchmark) for template in self.templates])
            self._is_ready = True

    def _named_benchmark(self) -> str:
        if not self._benchmark:
            raise InputError(f"{self!r} needs a benchmark_name, since no Benchmark is running it")
        return self._benchmark

    def _queue(self, rows: Iterable[VerificationResult]) -> None:
        for row in rows:
            key = self._named_benchmark(), self.run_name or row.metadata.run_name or "", row_key(row)
            with self._lock:
                earlier = self._waiting.get(key)
                if earlier is None or earlier.outcome is Outcome.PENDING or row.outcome is not Outcome.PENDING:
                    self._waiting[key] = row

    def _keep_writing(self) -> None:
        problem = None
        while not self._ended.wait(_FLUSH_SECONDS):
            before, problem = problem, self._try_flush()
            if problem and not before:
                log.warning("%s. The run goes on, and its rows are kept until they can be written.", problem)

    def _try_flush(self) -> str | None:
        try:
            self._flush()
        except (StorageError, InputError) as error:
            self._is_ready = False  # It may come back without its tables.
            return error.message.rstrip(".?")
        return None

    def _flush(self) -> None:
        from karenina.storage.database import result_record

        # Rows that arrive meanwhile wait for the next flush, or a steady run would be committed row by row.
        for _ in range(0, len(self._waiting), _ROWS_A_COMMIT):
            self._prepare()
            with self._lock:
                batch = list(islice(self._waiting.items(), _ROWS_A_COMMIT))
            records = [result_record(row, benchmark, run, self.run_id) for (benchmark, run, _), row in batch]
            self._database.write_results(records)
            with self._lock:
                for key, row in batch:
                    if self._waiting[key] is row:
                        del self._waiting[key]


def autosave_sinks(config: VerificationConfig | None) -> list[DBSink]:
    """The sink that a config's `db_config` asks for, if it does."""
    if config and config.db_config is not None and flag(os.environ.get("AUTOSAVE_DATABASE", "").strip() or "true"):
        # Parsed again because a value that was assigned has not been validated.
        return [DBSink(parse(DBConfig, config.db_config, "db_config"))]
    return []


def run_with_databases(
    benchmark_name: str, sinks: Sequence[object], run: Callable[[], VerificationResultSet]
) -> VerificationResultSet:
    """Call `run` once every database among the sinks has proved that it can be written."""
    databases = [sink for sink in sinks if isinstance(sink, DBSink)]
    for sink in databases:
        sink._attach(benchmark_name)
    results = run()
    # A run that was complete already feeds no sink, and it may have died before its last rows were written.
    for sink in databases:
        if not sink._has_started:
            sink.store(results)
    return results
