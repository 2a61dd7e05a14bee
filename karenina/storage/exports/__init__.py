"""A run's results as JSON or CSV, in the shapes that biocypher/karenina writes."""

from collections.abc import Callable, Iterable
from pathlib import PurePosixPath
from typing import Literal

from karenina.exceptions import InputError
from karenina.storage.exports import csv_export, json_export
from karenina.storage.exports.csv_export import api_csv
from karenina.storage.exports.info import ExportInfo
from karenina.storage.exports.json_export import api_json
from karenina.storage.exports.reader import (
    read_export_metadata,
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
]


def check_format(location: Location) -> Literal["json", "csv"]:
    """The format that the location's suffix asks for."""
    match PurePosixPath(location).suffix.lower():
        case ".json":
            return "json"
        case ".csv":
            return "csv"
    raise InputError(f"{location}: cannot tell which format to write. End the name with .json or .csv.")


def write_export(location: Location, lines: Callable[[], Iterable[bytes]], info: ExportInfo) -> None:
    """Write the export in one step, holding one row at a time. Each call of `lines` gives every row's JSON line."""
    kind = check_format(location)
    with replacing(location) as file:
        if kind == "json":
            json_export.write(file, lines(), info)
        else:
            csv_export.write(file, lines, info)


def is_complete_export(location: Location, run_fingerprint: str | None = None) -> bool:
    """Whether the location holds the finished export of this run, or of any. Reads only the start of the file."""
    is_complete = json_export.is_complete if check_format(location) == "json" else csv_export.is_complete
    if not exists(location):
        return False
    with reading_lines(location) as file:
        return is_complete(file, run_fingerprint)
