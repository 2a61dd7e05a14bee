"""Loading and exporting rows from Python."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeAlias

from karenina.schemas.entities.rubric import Rubric
from karenina.schemas.results.result_set import VerificationResultSet
from karenina.schemas.verification.result import VerificationResult
from karenina.storage.exports import api_csv, api_json, read_export_metadata, read_rows
from karenina.storage.files import Location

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
        return VerificationResultSet(results=list(read_rows(file_path)), metadata=read_export_metadata(file_path))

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
