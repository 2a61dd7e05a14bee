"""A run's results as JSON or CSV, in the shapes that biocypher/karenina writes, or as Parquet."""

from collections.abc import Callable, Iterable
from pathlib import PurePosixPath
from typing import Literal, TypeAlias

from pydantic import ValidationError

from karenina.exceptions import InputError
from karenina.schemas.problems import describe
from karenina.schemas.verification.result import VerificationResult
from karenina.storage.exports import csv_export, json_export
from karenina.storage.exports.csv_export import api_csv
from karenina.storage.exports.head import Head, head_of_run, says_complete
from karenina.storage.exports.info import ExportInfo
from karenina.storage.exports.json_export import api_json
from karenina.storage.exports.reader import (
    read_export_metadata,
    read_head,
    read_head_metadata,
    read_lines,
    read_rows,
    reading_lines,
)
from karenina.storage.files import Location, exists, replacing

__all__ = [
    "ExportInfo",
    "api_csv",
    "api_json",
    "check_format",
    "is_complete_export",
    "read_export_metadata",
    "read_head_metadata",
    "read_lines",
    "read_rows",
    "write_export",
    "write_rows",
]

Format: TypeAlias = Literal["json", "csv", "parquet"]


def check_format(location: Location) -> Format:
    """The format that the location's suffix asks for."""
    match PurePosixPath(location).suffix.lower():
        case ".json":
            return "json"
        case ".csv":
            return "csv"
        case ".parquet":
            return "parquet"
    raise InputError(f"{location}: cannot tell which format to write. End the name with .parquet, .json or .csv.")


def write_export(location: Location, lines: Callable[[], Iterable[bytes]], info: ExportInfo) -> None:
    """Write a run's export, in the format that the location's suffix asks for."""
    try:
        write_rows(location, check_format(location), lines, head_of_run(info))
    except ValidationError as error:
        problem = describe(error, VerificationResult, f"{location}: a row of its journal is damaged")
        raise InputError(f"{problem}\nCorrect or delete that line of the .results.jsonl file, and resume.") from None


def write_rows(location: Location, kind: Format, lines: Callable[[], Iterable[bytes]], head: Head) -> None:
    """Write the file in one step, holding few rows at a time. Each call of `lines` gives every row's JSON line."""
    with replacing(location) as file:
        match kind:
            case "json":
                json_export.write(file, lines(), head)
            case "csv":
                csv_export.write(file, lines, head)
            case "parquet":
                from karenina.storage.exports import parquet_export

                parquet_export.write(file, lines, head)


def is_complete_export(location: Location, run_fingerprint: str | None = None) -> bool:
    """Whether the location holds the finished export of this run, or of any. Reads only a small part of the file."""
    kind = check_format(location)
    if not exists(location):
        return False
    if kind == "csv":
        with reading_lines(location) as file:
            return csv_export.is_complete(file, run_fingerprint)
    try:
        return says_complete(read_head(location), run_fingerprint)
    except InputError:  # Some other file, under a Parquet file's name.
        return False
