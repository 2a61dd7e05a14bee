"""Reading rows back from Parquet, or JSON of any shape: a run's export, a bare array, or `{"runs": {name: rows}}`."""

import io
import json
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import IO, Any, cast

from karenina.exceptions import InputError
from karenina.schemas.problems import parse
from karenina.schemas.text import to_json
from karenina.schemas.verification.result import VerificationResult
from karenina.storage.exports import json_export
from karenina.storage.exports.head import FORMAT_VERSION, Head, metadata_in
from karenina.storage.files import Location, explained, read_json, reading
from karenina.storage.journal.rescue import final_rows, is_row_log

_OLDER_VERSIONS = ("2.0", "2.1")


def read_rows(location: Location) -> Iterator[VerificationResult]:
    """The rows in file order, one in memory at a time if the file has one row a line."""
    for number, row in enumerate(_raw_rows(location, json.loads), 1):
        if not isinstance(row, dict):
            raise InputError(f'{location}, row {number}: should be an object with a "metadata" key')
        yield parse(VerificationResult, row, f"{location}, row {number}")


def read_lines(location: Location) -> Iterator[bytes]:
    """Each row's JSON, unchecked. A file with one row a line is not parsed, which makes this many times quicker."""
    return (row if isinstance(row, bytes) else to_json(row) for row in _raw_rows(location, _unparsed))


def read_head(location: Location) -> Head | None:
    """The head, if it can be had without reading any rows."""
    if is_row_log(location):
        return {"metadata": {"job_summary": {"is_complete": False}}}
    if _is_parquet(location):
        from karenina.storage.exports import parquet_export

        return parquet_export.read_head(location)
    with reading_lines(location) as file:
        return json_export.read_head(file)


def read_head_metadata(location: Location) -> dict[str, Any]:
    """The metadata of an export that karenina wrote, without reading its rows. Empty for any other file."""
    return metadata_in(read_head(location))


def read_export_metadata(location: Location) -> dict[str, Any]:
    """The export's own `metadata`: its job, models, counts and fingerprints. Empty for the shapes that have none."""
    if _is_parquet(location) or is_row_log(location):
        return read_head_metadata(location)
    document = read_head(location) or _read_document(location)
    _rows_in(document, location)
    return metadata_in(document)


def read_all_but_rows(location: Location) -> Head:
    """The head, with whatever follows the rows, as the scenario results of biocypher/karenina do."""
    if _is_parquet(location) or is_row_log(location):
        return read_head(location) or {}
    with reading_lines(location) as file:
        head = json_export.read_head(file)
        tail = head and json_export.read_tail(file)
    document = head | tail if head and tail else _read_document(location)
    _rows_in(document, location)
    is_export = isinstance(document, dict) and "results" in document
    return {key: value for key, value in document.items() if key != "results"} if is_export else {}


@contextmanager
def reading_lines(location: Location) -> Iterator[IO[bytes]]:
    # An fsspec file's own readline takes no limit, and copies a whole block for every line.
    with reading(location) as file, explained(location, "read"):
        yield io.BufferedReader(cast("io.RawIOBase", file), 1024**2)


def _unparsed(line: bytes) -> bytes:
    if not (line.startswith(b"{") and line.endswith(b"}")):
        raise ValueError("not a row")
    return line


def _raw_rows(location: Location, read: Callable[[bytes], object]) -> Iterator[object]:
    if is_row_log(location):
        yield from map(read, final_rows(location))
    elif _is_parquet(location):
        yield from _parquet_rows(location, read)
    elif (streamed := (yield from _stream(location, read))) is not None:
        yield from islice(_rows_in(_read_document(location), location), streamed, None)


def _is_parquet(location: Location) -> bool:
    return str(location).lower().endswith(".parquet")


def _parquet_rows(location: Location, read: Callable[[bytes], object]) -> Iterator[object]:
    from karenina.storage.exports import parquet_export

    for number, line in enumerate(parquet_export.read_lines(location), 1):
        try:
            yield read(line)
        except (ValueError, RecursionError):
            raise InputError(f"{location}, row {number}: is not a whole result row") from None


def _stream(location: Location, read: Callable[[bytes], object]) -> Generator[object, None, int | None]:
    """Yield rows while there is one a line. Returns how many that was, or None if they were all the file's rows."""
    count = 0
    with reading_lines(location) as file:
        if (head := json_export.read_head(file)) is None:
            return count
        _check_version(head, location)
        for line in file:
            try:
                row = read(line.rstrip().removesuffix(b","))
            except (ValueError, RecursionError):
                return None if json_export.tail_from(line, file) else count
            yield row
            count += 1
    return count


def _read_document(location: Location) -> Any:
    if str(location).lower().endswith(".csv"):
        raise InputError(
            f"{location}: a CSV export holds only part of each row, so it cannot be loaded. Use JSON or Parquet."
        )
    return read_json(location)


def _rows_in(document: object, location: Location) -> list[object]:
    match document:
        case list():
            return document
        case {"results": list(rows)}:
            _check_version(cast("dict[str, Any]", document), location)
            return rows
        case {"runs": dict(runs)} if all(isinstance(run, list) for run in runs.values()):
            return [row for run in runs.values() for row in run]
    raise InputError(
        f'{location}: not a results file, which holds a list of rows, bare or under "results", '
        'or lists by run name under "runs"'
    )


def _check_version(document: dict[str, Any], location: Location) -> None:
    if (version := document.get("format_version")) in _OLDER_VERSIONS:
        raise InputError(
            f'{location}: "format_version" is {version}, whose rows are laid out differently. '
            f"Migrate the file to {FORMAT_VERSION} with biocypher/karenina first."
        )
