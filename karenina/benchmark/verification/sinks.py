"""Sinks receive a run's rows. A `ProgressiveFileSink` also makes the run resumable."""

from collections.abc import Iterable, Iterator
from typing import Protocol, runtime_checkable

from karenina.benchmark.verification.agentic import AgenticProgressiveFileSink
from karenina.benchmark.verification.database import DBSink
from karenina.benchmark.verification.progressive import ProgressiveFileSink
from karenina.schemas.results import Outcome, VerificationResultSet
from karenina.schemas.run.manifest import TaskKey
from karenina.schemas.verification import VerificationConfig, VerificationResult

__all__ = ["AgenticProgressiveFileSink", "CompositeSink", "DBSink", "InMemorySink", "ProgressiveFileSink", "ResultSink"]


@runtime_checkable
class ResultSink(Protocol):
    """Its methods are called in this order, in the process that started the run.

    A sink may also have `iter_results()`, which gives the rows that it holds. Their answers are then used again.
    """

    def seed_prior_results(self, prior_results: VerificationResultSet) -> None:
        """The rows that `extend_template` carries over."""

    def completed_triples(self) -> set[TaskKey]:
        """The triples to skip, each as (question id, answerer key, judge key, replicate)."""

    def on_start(self, manifest: list[str], config: VerificationConfig) -> None:
        """`manifest` holds the triples that will be run, their parts joined by tabs."""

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
        return {row.task_key for row in self.results if row.outcome is not Outcome.PENDING}

    def iter_results(self) -> Iterator[VerificationResult]:
        return iter(self.results)

    def on_start(self, manifest: list[str], config: VerificationConfig) -> None:
        """There is nothing to prepare."""

    def on_result(self, result: VerificationResult) -> None:
        self.results.append(result)

    def on_finalize(self, *, all_complete: bool) -> None:
        # A triple that was pending, and has been tried again, keeps only its last row.
        self.results[:] = {row.task_key: row for row in self.results}.values()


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
