"""A run's results as JSON or CSV, in the shapes that biocypher/karenina writes, or as Parquet."""

from collections.abc import Callable, Iterable

from pydantic import ValidationError

from karenina.exceptions import InputError
from karenina.schemas.problems import describe
from karenina.schemas.verification.result import VerificationResult
from karenina.storage.exports import csv_export, json_export
from karenina.storage.exports.csv_export import api_csv
from karenina.storage.exports.formats import Format, check_format
from karenina.storage.exports.head import Head, head_of_run
from karenina.storage.exports.info import ExportInfo
from karenina.storage.exports.json_export import api_json
from karenina.storage.exports.reader import (
    read_export_metadata,
    read_head_metadata,
    read_lines,
    read_rows,
)
from karenina.storage.exports.standing import is_complete_export
from karenina.storage.files import Location, replacing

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


def write_export(location: Location, lines: Callable[[], Iterable[bytes]], info: ExportInfo) -> None:
    """Write a run's export, in the format that the location's suffix asks for."""
    try:
        write_rows(location, check_format(location), lines, head_of_run(info))
    except ValidationError as error:
        problem = describe(error, VerificationResult, f"{location}: a row of its journal is damaged")
        raise InputError(f"{problem}\nResuming does its work again.") from None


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
