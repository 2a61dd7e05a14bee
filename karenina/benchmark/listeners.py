"""Telling a caller's sinks and progress callback how the run goes. Their errors never stop it."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias

from karenina.benchmark.verification.database import DBSink
from karenina.benchmark.verification.sinks import ResultSink
from karenina.driver.run import Run
from karenina.schemas import VerificationResult, VerificationResultSet
from karenina.schemas.results import Outcome
from karenina.schemas.run.manifest import task_id

ProgressCallback: TypeAlias = Callable[[float, str], object]

log = logging.getLogger("karenina")


class Listeners:
    def __init__(self, run: Run, sinks: Sequence[ResultSink], on_progress: ProgressCallback | None) -> None:
        self.run, self.on_progress, self.sinks = run, on_progress, sinks

    @contextmanager
    def listening(self) -> Iterator[None]:
        run = self.run
        for sink in self.sinks:
            if run.plan.prior and run.plan.prior.kind == "template":
                kept = run.plan.prior.as_part_of(run.plan.setup.run_name, run.plan.manifest.replicates)
                sink.seed_prior_results(VerificationResultSet(results=list(kept)))
            sink.on_start(
                [task_id(run.plan.manifest.task_key(triple)) for triple in run.open_triples()], run.job.config
            )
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
        """A database is written in batches, so after a crash it lacks the journal's last rows."""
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
