"""The sink that copies a run's rows to a SQL database."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from itertools import islice

from karenina.exceptions import InputError, StorageError
from karenina.extras import require
from karenina.schemas.database import DBConfig
from karenina.schemas.entities.question import FinishedTemplate
from karenina.schemas.problems import parse, some_of
from karenina.schemas.results import Outcome, VerificationResultSet
from karenina.schemas.run.manifest import TaskKey
from karenina.schemas.verification import VerificationConfig, VerificationResult
from karenina.schemas.verification.environment import flag

_FLUSH_SECONDS = 1.0
_LAST_PAUSES = (0.0, 1.0, 4.0)
_ROWS_A_COMMIT = 2000

_log = logging.getLogger("karenina")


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
        self._waiting: dict[tuple[str, str, TaskKey], VerificationResult] = {}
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
        _log.error(
            "%s. It lacks %d of the run's rows. To add them later: DBSink.store(results)", problem, len(self._waiting)
        )

    def _attach(self, benchmark_name: str) -> None:
        self._benchmark = self.benchmark_name or benchmark_name
        self._is_ready = self._has_started = False
        self._prepare()

    def _prepare(self) -> None:
        from karenina.storage.database_tables import template_record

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
            key = self._named_benchmark(), self.run_name or row.metadata.run_name or "", row.task_key
            with self._lock:
                earlier = self._waiting.get(key)
                if earlier is None or earlier.outcome is Outcome.PENDING or row.outcome is not Outcome.PENDING:
                    self._waiting[key] = row

    def _keep_writing(self) -> None:
        problem = None
        while not self._ended.wait(_FLUSH_SECONDS):
            before, problem = problem, self._try_flush()
            if problem and not before:
                _log.warning("%s. The run goes on, and its rows are kept until they can be written.", problem)

    def _try_flush(self) -> str | None:
        try:
            self._flush()
        except (StorageError, InputError) as error:
            self._is_ready = False  # It may come back without its tables.
            return error.message.rstrip(".?")
        return None

    def _flush(self) -> None:
        from karenina.storage.database_tables import result_record

        # Rows that arrive meanwhile wait for the next flush, or a steady run would be committed row by row.
        for _ in range(0, len(self._waiting), _ROWS_A_COMMIT):
            self._prepare()
            with self._lock:
                batch = list(islice(self._waiting.items(), _ROWS_A_COMMIT))
            self._database.write_results([result_record(row, key[0], key[1], self.run_id) for key, row in batch])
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
