"""Keeping a benchmark's runs in memory, and exporting them."""

import uuid
from collections import defaultdict
from collections.abc import Collection
from functools import cached_property

from karenina.benchmark.results_io import ResultsIOManager, Rows, by_unique_key, keyed
from karenina.exceptions import InputError
from karenina.schemas.entities.rubric import Rubric
from karenina.schemas.verification.result import VerificationResult
from karenina.storage.exports import api_csv, api_json, check_format, write_rows
from karenina.storage.exports.head import head_of_rows
from karenina.storage.files import Location, write_bytes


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
