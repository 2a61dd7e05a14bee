"""The public `Benchmark`."""

import re
import uuid
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from karenina.benchmark.authoring.answers import Generating
from karenina.benchmark.contents import Rubrics, Scenarios
from karenina.benchmark.queries import Metadata, Overview, Queries
from karenina.benchmark.running import (
    ProgressCallback,
    ResultsIOManager,
    Rows,
    by_unique_key,
    check_config,
    finished_results,
    keyed,
    run_job,
)
from karenina.benchmark.verification.sinks import CompositeSink, ProgressiveFileSink, ResultSink
from karenina.exceptions import InputError
from karenina.files import Location, write_bytes
from karenina.run.job import Job, Prior
from karenina.schemas.entities.rubric import Rubric
from karenina.schemas.results import VerificationResultSet
from karenina.schemas.run import ExtensionKind
from karenina.schemas.verification import VerificationConfig
from karenina.schemas.verification.result_components import VerificationResult
from karenina.storage.export_json import api_json, early_stop_in, head_of_rows
from karenina.storage.export_tables import api_csv
from karenina.storage.exports import check_format, write_rows
from karenina.storage.saved_run import is_finished, journal_of

_NOT_OFFERED = {
    r"[a-z].*_db": "keep benchmarks in a database. Use save and load, and a DBSink for a run's rows",
    r"optimize": "optimise prompts",
}


class _Explaining:
    if not TYPE_CHECKING:  # A type checker that saw this would accept any misspelt name.

        def __getattr__(self, name):
            for pattern, feature in _NOT_OFFERED.items():
                if re.fullmatch(pattern, name):
                    raise AttributeError(f"Benchmark.{name} is out of scope: karenina does not {feature}.")
            # Looking again raises Python's own error, with its suggestion.
            return type(self).__getattribute__(self, name)


class _ExplainingType(_Explaining, type):
    """The metaclass that explains what is asked of the class itself, as in `Benchmark.load_from_db`."""


class ExplainsOmissions(_Explaining, metaclass=_ExplainingType):
    """A base class whose AttributeError says so if a method was left out on purpose."""


class StoredResults:
    """The part of a Benchmark that keeps rows by run name. They are not saved with the checkpoint."""

    @cached_property
    def _runs(self) -> dict[str, dict[str, VerificationResult]]:
        return {}

    def store_verification_results(self, results: Rows, run_name: str | None = None) -> None:
        """Keep the rows as the run `run_name`, by default the run that each row names. Replaces a run of that name."""
        unnamed = f"run_{uuid.uuid4().hex[:8]}"
        runs = defaultdict[str, list[tuple[str, VerificationResult]]](list, {run_name: []} if run_name else {})
        for key, row in keyed(results):
            runs[run_name or row.metadata.run_name or unnamed].append((key, row))
        self._runs.update({name: by_unique_key(rows) for name, rows in runs.items()})

    def get_verification_results(
        self, question_ids: Collection[str] | None = None, run_name: str | None = None
    ) -> dict[str, VerificationResult]:
        """The stored rows of one run or of all, by result id (or by their keys, if they were stored as a dict)."""
        runs = self._runs.values() if run_name is None else [self._runs.get(run_name, {})]
        wanted = {question_ids} if isinstance(question_ids, str) else set(question_ids or ())
        return by_unique_key(
            (key, row)
            for run in runs
            for key, row in run.items()
            if question_ids is None or row.metadata.question_id in wanted
        )

    def clear_verification_results(
        self, question_ids: Collection[str] | None = None, run_name: str | None = None
    ) -> int:
        """Forget the rows that `get_verification_results` would give, and return how many. No file is touched."""
        doomed = self.get_verification_results(question_ids, run_name)
        questions = {row.metadata.question_id for row in doomed.values()}
        for name in [name for name in self._runs if run_name in (None, name)]:
            if kept := {key: row for key, row in self._runs[name].items() if row.metadata.question_id not in questions}:
                self._runs[name] = kept
            else:
                del self._runs[name]
        return len(doomed)

    def export_verification_results(
        self,
        question_ids: Collection[str] | None = None,
        run_name: str | None = None,
        format: str = "json",
        global_rubric: Rubric | None = None,
    ) -> str:
        """The stored rows as JSON or CSV. In CSV, each trait of `global_rubric` gets a column."""
        rows = self._rows_to_export(question_ids, run_name)
        match format.lower():
            case "json":
                return api_json(rows)
            case "csv":
                return api_csv(rows, global_rubric)
        raise InputError(f'format must be "json" or "csv", not {format!r}. Only a file can be "parquet".')

    def _rows_to_export(self, question_ids: Collection[str] | None, run_name: str | None) -> list[VerificationResult]:
        if run_name is not None and run_name not in self._runs:
            known = ", ".join(map(repr, self._runs)) or "none"
            raise InputError(f"no run named {run_name!r} is stored. Stored runs: {known}.")
        return list(self.get_verification_results(question_ids, run_name).values())

    def export_verification_results_to_file(
        self,
        file_path: Location,
        question_ids: Collection[str] | None = None,
        run_name: str | None = None,
        format: str | None = None,
        global_rubric: Rubric | None = None,
    ) -> None:
        """Write the stored rows as JSON, CSV or Parquet, by default in the format that the file's suffix names."""
        kind = (format or check_format(file_path)).lower()
        if kind == "parquet":
            rows = self._rows_to_export(question_ids, run_name)
            head = head_of_rows((row.outcome for row in rows), global_rubric)
            write_rows(file_path, "parquet", lambda: (row.to_line() for row in rows), head)
        else:
            text = self.export_verification_results(question_ids, run_name, kind, global_rubric)
            write_bytes(file_path, text.encode())

    def load_verification_results_from_file(
        self, file_path: Location, run_name: str | None = None
    ) -> dict[str, VerificationResult]:
        """The rows of a Parquet or JSON export, by result id. Given a `run_name`, they are also stored under it."""
        rows = ResultsIOManager.load_from_json(file_path)
        if run_name is not None:
            self.store_verification_results(rows, run_name)
        return rows


class Benchmark(Generating, Metadata, Rubrics, Scenarios, Queries, Overview, StoredResults, ExplainsOmissions):
    """Questions with their templates and rubrics, and the ways to run them. Running one executes its code."""

    def run_verification(
        self,
        config: VerificationConfig,
        question_ids: Sequence[str] | None = None,
        run_name: str | None = None,
        async_enabled: bool | None = None,
        progress_callback: ProgressCallback | None = None,
        sink: ResultSink | None = None,
    ) -> VerificationResultSet:
        """Answer and grade the finished questions, or those named, and return the rows in plan order.

        Scenarios are named like questions, and give a row for each turn.

        A triple whose calls kept failing has a row that says so, and is listed in the set's `errors`. If a model was
        stopped or the time ran out, VerificationBatchError is raised, unless there is a sink.
        `progress_callback` gets a percentage and a message at the start and for each row.
        """
        job = self._job(config, question_ids, run_name, async_enabled)
        results = run_job(job, sink, progress_callback)
        self.store_verification_results(results)
        return results

    def resume_verification(
        self,
        state_path: Location,
        *,
        config: VerificationConfig | None = None,
        question_ids: Sequence[str] | None = None,
        run_name: str | None = None,
        async_enabled: bool | None = None,
        progress_callback: ProgressCallback | None = None,
        sink: ResultSink | None = None,
    ) -> VerificationResultSet:
        """Finish a saved run, and return all its rows. `config` may bring other keys, addresses and limits.

        `sink` is fed as well as the saved run's files. A DBSink also gets the rows that were saved before.
        """
        if is_finished(state_path):
            return finished_results(self.name, journal_of(state_path).base, config, sink)
        saver = ProgressiveFileSink.load_for_resume(state_path)
        sinks = saver if sink is None else CompositeSink([saver, sink])
        return self.run_verification(
            config or saver.config, question_ids, run_name, async_enabled, progress_callback, sinks
        )

    def extend_template(
        self,
        prior_results: VerificationResultSet,
        config: VerificationConfig,
        *,
        run_name: str | None = None,
        question_ids: Sequence[str] | None = None,
        async_enabled: bool | None = None,
        progress_callback: ProgressCallback | None = None,
        sink: ResultSink | None = None,
        store: bool = True,
    ) -> VerificationResultSet:
        """Add new questions, judges, answerers and replicates. Returns the prior rows, and then the new ones."""
        job = self._job(config, question_ids, run_name, async_enabled)
        return self._extend(job, _prior("template", prior_results), sink, progress_callback, store)

    def extend_rubric(
        self,
        prior_results: VerificationResultSet,
        config: VerificationConfig,
        *,
        run_name: str | None = None,
        question_ids: Sequence[str] | None = None,
        async_enabled: bool | None = None,
        progress_callback: ProgressCallback | None = None,
        sink: ResultSink | None = None,
        store: bool = True,
    ) -> VerificationResultSet:
        """Score the prior answers with this benchmark's rubrics. Returns copies of the rows, with their verdicts."""
        job = self._job(config, question_ids, run_name, async_enabled)
        return self._extend(job, _prior("rubric", prior_results), sink, progress_callback, store)

    def regrade(
        self,
        prior_results: VerificationResultSet,
        config: VerificationConfig,
        *,
        run_name: str | None = None,
        question_ids: Sequence[str] | None = None,
        async_enabled: bool | None = None,
        progress_callback: ProgressCallback | None = None,
        sink: ResultSink | None = None,
        store: bool = True,
        reread: bool = False,
    ) -> VerificationResultSet:
        """Grade the prior answers with today's templates and rules. Only with `reread` is a judge asked afresh."""
        job = self._job(config, question_ids, run_name, async_enabled)
        return self._extend(job, _prior("regrade", prior_results, rereads=reread), sink, progress_callback, store)

    def _extend(
        self, job: Job, prior: Prior, sink: ResultSink | None, on_progress: ProgressCallback | None, store: bool
    ) -> VerificationResultSet:
        results = run_job(replace(job, prior=prior), sink, on_progress)
        if store:
            self.store_verification_results(results)
        return results

    def _job(
        self,
        config: VerificationConfig,
        question_ids: Sequence[str] | None,
        run_name: str | None,
        async_enabled: bool | None,
    ) -> Job:
        check_config(config)
        return Job(
            checkpoint=self._checkpoint,
            config=config if async_enabled is None else config.model_copy(update={"async_enabled": async_enabled}),
            benchmark_path=self._location,
            question_ids=[question_ids] if isinstance(question_ids, str) else question_ids,
            run_name=run_name,
            workspace_root=str(self.workspace_root) if self.workspace_root else None,
        )


def _prior(kind: ExtensionKind, results: VerificationResultSet, *, rereads: bool = False) -> Prior:
    stop = early_stop_in(getattr(results, "metadata", {}), "prior_results")
    return Prior(kind, lambda: results, rereads=rereads, early_stop=stop)
