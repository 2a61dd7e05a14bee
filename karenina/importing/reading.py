"""From a path or URL to a table."""

import gzip
import io
import os
import posixpath
import re
import zlib

from karenina.exceptions import InputError
from karenina.importing.cells import MAX_BYTES, Table, check_size
from karenina.importing.excel import read_workbook
from karenina.importing.grids import read_delimited
from karenina.importing.options import Options
from karenina.importing.records import read_json, read_json_lines, read_parquet
from karenina.storage import files

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_OTHERS = (".csv", ".tsv", ".tab", ".txt", ".json", ".jsonl", ".ndjson", ".parquet")


def table_name(location: files.Location) -> str:
    """The file's name, less a closing .gz."""
    return re.sub(r"(?i)\.gz$", "", _file_name(location))


def _file_name(location: files.Location) -> str:
    text = os.fspath(location)
    return posixpath.basename(text if files.local_path(text) else text.partition("?")[0])


def read_table(location: files.Location, options: Options) -> Table:
    """The messages of InputErrors from here are to follow the location."""
    suffix = posixpath.splitext(table_name(location))[1].lower()
    with files.reading(location) as file, files.explained(location, "read"):
        if suffix not in _WORKBOOKS + _OTHERS:
            raise InputError(f"is not a kind of table that can be read: use {', '.join(_OTHERS + _WORKBOOKS)}")
        if files.local_path(location):
            check_size(files.size(location))
        check_size(getattr(file, "size", None) or 0)
        data = file.read(MAX_BYTES + 1)
    check_size(len(data))
    if table_name(location) != _file_name(location):
        data = _unzipped(data)
    if suffix in _WORKBOOKS:
        return read_workbook(data, options)
    if options.sheet is not None and suffix != ".json":
        raise InputError("has no sheets. Leave out --sheet.")
    if suffix == ".parquet":
        return read_parquet(data)
    text = _decoded(data, options.encoding)
    if suffix == ".json" or (suffix == ".jsonl" and re.match(r"\s*\[\s*\{", text)):
        return read_json(text, options)
    return read_json_lines(text) if suffix in (".jsonl", ".ndjson") else read_delimited(text, options)


def _unzipped(data: bytes) -> bytes:
    try:
        data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot be unpacked as gzip ({error})") from error
    check_size(len(data))
    return data


def _decoded(data: bytes, encoding: str) -> str:
    fix = "Name its encoding, such as --encoding cp1252 or --encoding utf-16."
    try:
        text = data.decode(encoding).removeprefix("\ufeff")
    except LookupError as error:
        raise InputError(f'cannot be read as "{encoding}", which is not an encoding. {fix}') from error
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise InputError(f"is not {encoding.removesuffix('-sig')} text (line {line}). {fix}") from error
    if "\0" in text[:4]:  # UTF-16 with no byte-order mark is valid UTF-8.
        raise InputError(f"is not {encoding.removesuffix('-sig')} text. {fix}")
    return text
