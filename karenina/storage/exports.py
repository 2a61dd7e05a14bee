"""A run's results as JSON or CSV, in the shapes that biocypher/karenina writes, or as Parquet."""

import io
import itertools
import json
import os
import posixpath
import shutil
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import PurePosixPath
from typing import IO, Any, Literal, TypeAlias, cast

from pydantic import ValidationError

from karenina import files
from karenina.encoding import to_json
from karenina.exceptions import InputError
from karenina.files import Location, exists, explained, read_json, reading, replacing
from karenina.schemas.validation import describe, parse
from karenina.schemas.verification.result_components import VerificationResult
from karenina.storage import export_json, export_tables
from karenina.storage.export_json import (
    FORMAT_VERSION,
    ExportInfo,
    Head,
    head_of_run,
    metadata_in,
    says_complete,
    says_incomplete,
)
from karenina.storage.journal import final_rows, is_row_log
from karenina.storage.rows import RowSummary, read_summary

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
        raise InputError(f"{problem}\nResuming does its work again.") from None


def write_rows(location: Location, kind: Format, lines: Callable[[], Iterable[bytes]], head: Head) -> None:
    """Write the file in one step, holding few rows at a time. Each call of `lines` gives every row's JSON line."""
    with replacing(location) as file:
        match kind:
            case "json":
                export_json.write(file, lines, head)
            case "csv":
                export_tables.write(file, lines, head)
            case "parquet":
                from karenina.storage import export_parquet

                export_parquet.write(file, lines, head)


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
        from karenina.storage import export_parquet

        return export_parquet.read_head(location)
    with reading_lines(location) as file:
        return export_json.read_head(file)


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
    """The head, with whatever follows the rows, as the results of scenarios do."""
    if _is_parquet(location) or is_row_log(location):
        return read_head(location) or {}
    with reading_lines(location) as file:
        head = export_json.read_head(file)
        tail = head and export_json.read_tail(file)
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
    from karenina.storage import export_parquet

    for number, line in enumerate(export_parquet.read_lines(location), 1):
        try:
            yield read(line)
        except (ValueError, RecursionError):
            raise InputError(f"{location}, row {number}: is not a whole result row") from None


def _stream(location: Location, read: Callable[[bytes], object]) -> Generator[object, None, int | None]:
    """Yield rows while there is one a line. Returns how many that was, or None if they were all the file's rows."""
    count = 0
    with reading_lines(location) as file:
        if (head := export_json.read_head(file)) is None:
            return count
        _check_version(head, location)
        for line in file:
            try:
                row = read(line.rstrip().removesuffix(b","))
            except (ValueError, RecursionError):
                return None if export_json.tail_from(line, file) else count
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


@dataclass(frozen=True)
class ExportStatus:
    """Whose export a file is, and whether it is whole. All is false for a file that karenina did not write."""

    says_complete: bool = False
    says_incomplete: bool = False
    is_cut: bool = False
    is_of_run: bool = False
    is_of_job: bool = False

    @property
    def is_complete(self) -> bool:
        return self.says_complete and not self.is_cut

    @property
    def is_finished_run(self) -> bool:
        return self.is_complete and self.is_of_run


def export_status(
    location: Location, run_fingerprint: str | None = None, job_id: str | None = None, rows: int = 0
) -> ExportStatus:
    """The status of a file. CSV has no end mark, so it is read whole, and needs at least `rows` rows."""
    kind = check_format(location)
    if not exists(location):
        return ExportStatus()
    if kind == "csv":
        with reading_lines(location) as file:
            if (found := export_tables.survey(file)) is None:
                return ExportStatus()
        is_of_run = run_fingerprint is not None and found.is_of_run(run_fingerprint)
        is_cut = found.is_cut or (is_of_run and found.is_complete and found.rows < rows)
        return ExportStatus(found.is_complete, not found.is_complete, is_cut, is_of_run, found.is_of_job(job_id or ""))
    try:
        head = read_head(location)
    except InputError:  # A Parquet file's head is at its end, so one that is cut has none.
        return ExportStatus(is_cut=_starts_with(location, b"PAR1"))
    if not head:
        return ExportStatus()
    about = metadata_in(head)
    return ExportStatus(
        says_complete(head),
        says_incomplete(head),
        is_cut=kind == "json" and not _is_closed(location),
        is_of_run=run_fingerprint is not None and about.get("run_fingerprint") == run_fingerprint,
        is_of_job=job_id is not None and about.get("job_id") == job_id,
    )


def is_complete_export(location: Location, run_fingerprint: str | None = None) -> bool:
    """Whether the location holds the whole, finished export of this run, or of any."""
    standing = export_status(location, run_fingerprint)
    return standing.is_complete and (run_fingerprint is None or standing.is_of_run)


def has_only_whole_rows(location: Location) -> bool:
    """Whether nothing between an export's head and its end is damaged. CSV was read whole for its status already."""
    try:
        return check_format(location) == "csv" or all(read_summary(line, RowSummary) for line in read_lines(location))
    except InputError:
        return False


def _starts_with(location: Location, mark: bytes) -> bool:
    with reading(location) as file, explained(location, "read"):
        return file.read(len(mark)) == mark


def _is_closed(location: Location) -> bool:
    with reading(location) as file, explained(location, "read"):
        file.seek(max(file.seek(0, os.SEEK_END) - 64, 0))
        if file.read().rstrip().endswith(export_json.CLOSE_RESULTS):
            return True
    # Something else may follow the rows.
    with reading_lines(location) as file:
        return bool(export_json.read_head(file) and export_json.read_tail(file))


_BLOCK_BYTES = 1 << 20


def keep_dated(location: str) -> str:
    """Copy a file to a name that bears the time it was written, and return that name."""
    stem, suffix = posixpath.splitext(location)
    stem += time.strftime("_%Y%m%d_%H%M%S", time.localtime(files.modified(location)))
    numbers = itertools.count(2)
    name = stem + suffix
    while files.exists(name):
        if _are_alike(location, name):  # An earlier try got this far.
            return name
        name = f"{stem}_{next(numbers)}{suffix}"
    _copy(location, name)
    return name


def _copy(location: str, name: str) -> None:
    if (path := files.local_path(location)) and (copy := files.local_path(name)):
        # A link needs no room on the disk, but not every file system has them.
        with suppress(OSError):
            os.link(path.resolve(), copy)
            files.sync_folder(copy.parent)
            return
    with files.reading(location) as source, files.replacing(name) as target:
        shutil.copyfileobj(source, target, _BLOCK_BYTES)


def _are_alike(one: str, other: str) -> bool:
    if files.size(one) != files.size(other):
        return False
    with files.reading(one) as first, files.reading(other) as second, files.explained(one, "read"):
        return all(block == second.read(len(block)) for block in iter(lambda: first.read(_BLOCK_BYTES), b""))
