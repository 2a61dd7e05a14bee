"""Reading a table from a CSV, JSON, Parquet or Excel file."""

import csv
import gzip
import io
import json
import os
import posixpath
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import date
from decimal import ROUND_HALF_UP, Decimal, localcontext
from itertools import dropwhile, islice
from string import ascii_uppercase
from typing import TYPE_CHECKING, Any
from xml.etree import ElementTree

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from karenina import files
from karenina.exceptions import InputError
from karenina.importing.cells import MAX_BYTES, Rounded, Row, Table, check_size, cleaned, text_of
from karenina.importing.columns import CHOICES, holds_files, is_header
from karenina.importing.options import Options
from karenina.schemas.columns import ANSWER, key
from karenina.schemas.validation import some_of

if TYPE_CHECKING:
    from pyarrow import RecordBatch


_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_OTHERS = (".csv", ".tsv", ".tab", ".txt", ".json", ".jsonl", ".ndjson", ".parquet")


def table_name(location: files.Location) -> str:
    """The file's name, less a closing .gz."""
    return re.sub(r"(?i)\.gz$", "", _file_name(location))


def is_table(location: files.Location) -> bool:
    """Whether it is a table rather than a checkpoint. Either may end in .json."""
    suffix = posixpath.splitext(table_name(location))[1].lower()
    if suffix != ".json" or table_name(location) != _file_name(location):
        return suffix in _WORKBOOKS + _OTHERS
    with files.reading(location) as file, files.explained(location, "read"):
        return not re.search(rb'"(@context|dataFeedElement)"', file.read(MAX_BYTES).replace(b"\0", b""))


def _file_name(location: files.Location) -> str:
    text = os.fspath(location)
    return posixpath.basename(text if files.local_path(text) else text.partition("?")[0])


@contextmanager
def errors_of(location: files.Location) -> Iterator[None]:
    """Put the table's location before the message of an InputError."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{location}: {error.message.removeprefix(f'{location}: ')}") from error


def read_table(location: files.Location, options: Options, errors: str = "strict") -> Table:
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
    text = _decoded(data, options.encoding, errors)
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


def _decoded(data: bytes, encoding: str, errors: str) -> str:
    fix = "Name its encoding, such as --encoding cp1252 or --encoding utf-16."
    try:
        text = data.decode(encoding, errors).removeprefix("\ufeff")
    except LookupError as error:
        raise InputError(f'cannot be read as "{encoding}", which is not an encoding. {fix}') from error
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise InputError(f"is not {encoding.removesuffix('-sig')} text (line {line}). {fix}") from error
    if "\0" in text[:4]:  # UTF-16 with no byte-order mark is valid UTF-8.
        raise InputError(f"is not {encoding.removesuffix('-sig')} text. {fix}")
    return text


HEADER_WITHIN = 50

_TOO_WIDE = "has more cells than the header. Put quotes around a cell that holds the separator."


def header_at(grid: Iterable[Sequence[Any]], options: Options) -> int | None:
    """The first row that names a question and an answer column. Whatever is above it is a title."""
    rows = enumerate(islice(grid, HEADER_WITHIN))
    return next((at for at, row in rows if is_header([text_of(cell) for cell in row], options)), None)


def table_of(grid: Sequence[Sequence[Any]], options: Options) -> Table:
    start = header_at(grid, options)
    if start is None and (table := _without_header(grid)):
        return table
    if start is None:
        # Not usable, but the error will list this row's names.
        widths = [sum(cleaned(cell) is not None for cell in row) for row in grid[:HEADER_WITHIN]]
        if not any(widths):
            raise InputError("is empty")
        start = widths.index(max(widths))
    return _under([text_of(cell) for cell in grid[start]], grid, start + 1)


def _without_header(grid: Sequence[Sequence[Any]]) -> Table | None:
    """A table such as MMLU's, where each row has a question, its options and a letter, under a title at most."""
    rows = [list(dropwhile(lambda cell: not cell, map(text_of, reversed(row))))[::-1] for row in grid]
    start = next((at for at, row in enumerate(rows) if len(row) > 3), len(rows))
    filled = list(filter(None, rows[start:]))
    labels = list(ascii_uppercase[: len(filled[0]) - 2]) if filled else []
    fits = labels and all(len(row) == len(labels) + 2 and row[-1].upper() in labels for row in filled)
    return _under(["question", *labels, "answer"], grid, start) if fits else None


def _under(header: list[str], grid: Sequence[Sequence[Any]], start: int) -> Table:
    columns = _distinct(header)
    rows = []
    for number, line in enumerate(grid[start:], start + 1):
        values = [cleaned(cell) for cell in line]
        cells = {name: value for name, value in zip(columns, values, strict=False) if value is not None}
        is_wide = any(value is not None for value in values[len(columns) :])
        if is_wide or (cells and [value or "" for value in values] != header):
            rows.append(Row(f"row {number}", cells, _TOO_WIDE if is_wide else None))
            check_size(0, len(rows))
    return Table(columns, rows)


def _distinct(header: list[str]) -> list[str]:
    seen: Counter[str] = Counter()
    names = []
    for number, name in enumerate(header, 1):
        seen[name] += 1
        names.append(f"column {number}" if not name else name if seen[name] == 1 else f"{name} ({seen[name]})")
    return names


def read_delimited(text: str, options: Options) -> Table:
    csv.field_size_limit(MAX_BYTES)
    hint = re.match(r'"?sep=([^\w\r\n"])', text)
    separator = hint[1] if hint else max(",;\t|", key=lambda mark: _fit(text[:200_000], mark, options))
    try:
        grid = _grid(text, separator)
    except InputError:
        if separator != "\t":
            raise
        # Most programs that write tabs quote nothing, so a quotation mark is just text.
        grid = [line.split("\t") for line in re.split(r"\r\n?|\n", text)]
    return replace(table_of(grid, options), has_semicolons=separator == ";")


def _fit(opening: str, separator: str, options: Options) -> tuple[bool, int]:
    rows: list[list[str]] = []
    with suppress(csv.Error):
        rows.extend(islice(_reader(opening, separator, strict=False), HEADER_WITHIN))
    at = header_at(rows, options)
    # Under a header of one name, a mark is only punctuation.
    return at is not None, sum(len(row) > 1 for row in rows) if at is None or len(rows[at]) > 1 else 0


def _reader(text: str, separator: str, *, strict: bool) -> Iterator[list[str]]:
    return csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=strict)


def _grid(text: str, separator: str) -> list[list[str]]:
    grid: list[list[str]] = []
    filled = 0
    try:
        for row in _reader(text, separator, strict=True):
            grid.append(row)
            filled += any(row)
            check_size(0, filled - HEADER_WITHIN)
    except csv.Error as error:
        # Read leniently, an open quote would swallow the rows after it.
        raise InputError(
            f"row {len(grid) + 1} has a quoted cell that does not end at a separator. "
            'Quote the whole cell, and write a quotation mark inside it as "".'
        ) from error
    return grid


_KEPT_WHOLE = {*CHOICES, *ANSWER}
_ROWS_A_READ = 64


def read_json(text: str, options: Options) -> Table:
    try:
        data = json.loads(text, parse_float=Decimal)
    except json.JSONDecodeError as error:
        if error.msg == "Extra data":
            return read_json_lines(text)
        raise InputError(f"is not valid JSON (line {error.lineno}, column {error.colno}: {error.msg})") from error
    except (ValueError, ArithmeticError) as error:
        raise InputError("holds a number that is too long to read") from error
    tables = dict(_tables_in(data, "", options))
    if options.sheet is not None:
        if options.sheet not in tables:
            raise InputError(f'has no list "{options.sheet}". Its lists are {some_of(tables) or "none"}.')
        return replace(tables[options.sheet], part=options.sheet)
    usable = {path: table for path, table in tables.items() if is_header(table.columns, options)} or tables
    if not usable:
        raise InputError('holds no list of records such as [{"question": ..., "answer": ...}]')
    if len(usable) > 1:
        raise InputError(f"holds the lists {some_of(usable)}. Choose one with --sheet.")
    path, table = usable.popitem()
    return replace(table, part=path or None)


def _tables_in(data: Any, path: str, options: Options) -> Iterator[tuple[str, Table]]:
    match data:
        case [dict(), *_]:
            yield path, read_records(data)
        case [list(), *_] if all(isinstance(row, list) for row in data):
            yield path, table_of(data, options)
        case {"columns": list(columns), "data": [list(), *_] as rows}:
            yield from _tables_in([columns, *rows], path, options)
        case dict() if is_header(list(data), options):
            yield from _tables_in(_by_row(data), path, options)
        case dict() if all(isinstance(item, dict) and is_header(list(item), options) for item in data.values()):
            yield path, _table((f'record "{name}"', {"id": name} | item) for name, item in data.items())
        case dict():
            for name, item in data.items():
                yield from _tables_in(item, f"{path}.{name}" if path else name, options)


def _by_row(columns: dict[str, Any]) -> list[dict[str, Any]]:
    """Records from whole columns, as data frames write them. A lone record stays as it is."""
    if not all(isinstance(column, list | dict) for column in columns.values()):
        return [columns]
    rows: dict[object, dict[str, Any]] = {}
    for name, column in columns.items():
        for at, value in column.items() if isinstance(column, dict) else enumerate(column):
            rows.setdefault(at, {})[name] = value
    return list(rows.values())


def read_records(records: Iterable[Any]) -> Table:
    return _table((f"record {number}", item) for number, item in enumerate(records, 1))


def read_json_lines(text: str) -> Table:
    lines = [(number, line) for number, line in enumerate(io.StringIO(text, newline=None), 1) if line.strip()]
    check_size(0, len(lines))
    return _table((f"line {number}", _line_value(line)) for number, line in lines)


def _line_value(line: str) -> Any:
    try:
        return json.loads(line.lstrip("\ufeff"), parse_float=Decimal)
    except (ValueError, ArithmeticError):
        return None


def read_parquet(data: bytes) -> Table:
    import pyarrow
    from pyarrow import parquet

    try:
        file = parquet.ParquetFile(pyarrow.BufferReader(data))
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        check_size(sum(group.total_byte_size for group in groups), file.metadata.num_rows)
        stored = pyarrow.Table.from_batches(_within_limit(file.iter_batches(_ROWS_A_READ)), file.schema_arrow)
        for at, column in enumerate(stored.schema):
            if pyarrow.types.is_float32(column.type):  # Widened directly, 0.1 would be 0.10000000149.
                stored = stored.set_column(at, column.name, stored[at].cast("string").cast("float64"))
        records = stored.to_pylist()
    except (pyarrow.ArrowException, OSError, OverflowError, ValueError) as error:
        raise InputError(f"cannot be read as Parquet ({error})") from error
    classes = _class_labels(file.schema_arrow.metadata or {})
    for name, labels in classes.items():
        by_number = dict(enumerate(labels))
        for record in records:
            if isinstance(record.get(name), int):
                record[name] = by_number.get(record[name])
    return replace(_table((f"row {number}", item) for number, item in enumerate(records, 1)), classes=classes)


def _within_limit(batches: Iterable["RecordBatch"]) -> Iterator["RecordBatch"]:
    """The sizes that a file states count a repeated value once."""
    size = 0
    for batch in batches:
        check_size(size := size + batch.nbytes)
        yield batch


def _class_labels(metadata: dict[bytes, bytes]) -> dict[str, list[str]]:
    """Hugging Face stores a label as a number, and the names beside the schema."""
    with suppress(KeyError, ValueError, TypeError, AttributeError):
        features = json.loads(metadata[b"huggingface"])["info"]["features"].items()
        return {name: list(map(str, item["names"])) for name, item in features if "names" in item}
    return {}


def _table(records: Iterable[tuple[str, Any]]) -> Table:
    columns: dict[str, None] = {}
    rows = []
    for place, record in records:
        if not isinstance(record, dict):
            rows.append(Row(place, {}, "is not a valid JSON object"))
            continue
        cells = dict(_flat(record, ""))
        columns |= dict.fromkeys(cells)
        if filled := {name: value for name, value in cells.items() if value is not None}:
            rows.append(Row(place, filled))
        check_size(0, len(rows))
    if not columns:
        raise InputError(f"{rows[0].place} {rows[0].fault}" if rows else "holds no records")
    return Table(list(columns), rows)


def _is_a_file(record: dict[str, Any]) -> bool:
    """As Hugging Face stores an image."""
    return "bytes" in record or "src" in record


def _flat(record: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in record.items():
        if isinstance(value, dict) and key(name) not in _KEPT_WHOLE and not (holds_files(name) and _is_a_file(value)):
            yield from _flat(value, f"{prefix}{name}.")
        else:
            yield prefix + name, cleaned(value)


_MOST_CELLS = 20_000_000
_FILLED = re.compile(rb'<(?:\w+:)?c (?:[^<>]{0,200} )?r="([A-Z]{1,9})(\d{1,12})"[^<>/]*>(?!</c>)')
# What the archive, its XML and its values raise when they are damaged.
_DAMAGE = (CalamineError, zipfile.BadZipFile, zlib.error, ElementTree.ParseError)
_ODD_PARTS = (EOFError, OSError, LookupError, OverflowError, RuntimeError, ValueError)
_BUILT_IN_FORMATS = {"9": "0%", "10": "0.00%", "11": "0.00E+00", "16": "d-mmm", "17": "mmm-yy"}
_BUILT_IN_FORMATS |= dict.fromkeys(["1", "3", "5", "6", "37", "38", "41", "42"], "0")
_BUILT_IN_FORMATS |= dict.fromkeys(["2", "4", "7", "8", "39", "40", "43", "44"], "0.00")


def read_workbook(data: bytes, options: Options) -> Table:
    try:
        archive = zipfile.ZipFile(io.BytesIO(data)) if data.startswith(b"PK") else None
        if archive:
            _check_extent(archive)
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        name = _sheet_name(book, options)
        sheet = book.get_sheet_by_name(name)
        grid: list[list[Any]] = sheet.to_python(skip_empty_area=False)
        for row, column, code in _number_formats(archive, name) if archive else ():
            with suppress(IndexError):
                grid[row][column] = _as_shown(grid[row][column], code)
    except InputError:
        raise
    except (*_DAMAGE, *_ODD_PARTS) as error:
        raise InputError(f"cannot be read as a spreadsheet ({error}). Save it again, with no password.") from error
    # A cell merged downwards belongs to each of its rows. One merged sideways is a title, and stays one cell.
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        for line in grid[top + 1 : bottom + 1]:
            with suppress(IndexError):
                line[left] = grid[top][left]
    return replace(table_of(grid, options), part=name if len(book.sheet_names) > 1 else None)


def _check_extent(archive: zipfile.ZipFile) -> None:
    """Calamine makes room for every cell up to the furthest, so one stray value could take all the memory."""
    check_size(sum(item.file_size for item in archive.infolist()))
    for name in archive.namelist():
        if name.startswith("xl/worksheets/") and name.endswith(".xml"):
            filled = _FILLED.findall(archive.read(name))
            width = max((_column_index(letters.decode()) + 1 for letters in {cell[0] for cell in filled}), default=0)
            if width * max((int(cell[1]) for cell in filled), default=0) > _MOST_CELLS:
                raise InputError(f"has a sheet that spans more than the limit of {_MOST_CELLS:,} cells. Trim it.")


def _sheet_name(book: CalamineWorkbook, options: Options) -> str:
    if options.sheet is not None:
        for name in book.sheet_names:
            if name.casefold() == options.sheet.casefold():
                return name
        raise InputError(f'has no sheet "{options.sheet}". Its sheets are {some_of(book.sheet_names, 20)}.')
    shown = [
        item.name
        for item in book.sheets_metadata
        if item.visible == SheetVisibleEnum.Visible and item.typ == SheetTypeEnum.WorkSheet
    ]
    if len(shown) == 1:
        return shown[0]
    tops = {name: book.get_sheet_by_name(name).to_python(False, HEADER_WITHIN) for name in shown}
    usable = [name for name, top in tops.items() if header_at(top, options) is not None]
    names = usable or [name for name, top in tops.items() if top]
    if len(names) != 1:
        raise InputError(f"has the sheets {some_of(names or book.sheet_names, 20)}. Choose one with --sheet.")
    return names[0]


def _number_formats(archive: zipfile.ZipFile, sheet: str) -> Iterator[tuple[int, int, str]]:
    """The row, column and format of each cell whose format changes what its value says."""
    if not {"xl/styles.xml", "xl/workbook.xml", "xl/_rels/workbook.xml.rels"} <= set(archive.namelist()):
        return
    styles = ElementTree.fromstring(archive.read("xl/styles.xml"))
    known = _BUILT_IN_FORMATS | {
        item.get("numFmtId", ""): item.get("formatCode", "") for item in styles.iterfind("{*}numFmts/{*}numFmt")
    }
    codes = {
        str(at): re.sub(r'"[^"]*"|[\\_*].|\[[^]]*]|;.*', "", known.get(item.get("numFmtId", ""), ""))
        for at, item in enumerate(styles.iterfind("{*}cellXfs/{*}xf"))
    }
    codes = {style: code for style, code in codes.items() if re.search(r"(?i)[0%yd]", code)}
    if not codes:
        return
    with archive.open(_sheet_path(archive, sheet)) as file:
        for _, element in ElementTree.iterparse(file):
            place = re.fullmatch(r"([A-Z]+)(\d+)", element.get("r", ""))
            if place and (code := codes.get(element.get("s", "0"))):
                yield int(place[2]) - 1, _column_index(place[1]), code
            element.clear()


def _sheet_path(archive: zipfile.ZipFile, name: str) -> str:
    sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind("{*}sheets/{*}sheet")
    link = next(value for item in sheets if item.get("name") == name for at, value in item.items() if at[-3:] == "}id")
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    return posixpath.join("xl", next(item.get("Target", "") for item in links if item.get("Id") == link)).lstrip("/")


def _column_index(letters: str) -> int:
    return sum((ord(letter) - 64) * 26**power for power, letter in enumerate(reversed(letters))) - 1


def _as_shown(value: Any, code: str) -> Any:
    """12% is stored as 0.12, 2.50 as 2.5, 007 as 7 and Mar 2020 as its first day."""
    if isinstance(value, date):
        parts = "".join(part for part in "dmy" if part in code.lower())
        form = {"my": "%B %Y", "dm": "%d %B", "y": "%Y"}.get(parts)
        return value.strftime(form) if form and "h" not in code.lower() else value
    # Fractions, and formats that show thousands or millions, are left as they are stored.
    if type(value) not in (int, float) or not abs(value) < 1e300 or re.search(r"/|,(?![#0])|^[^0%]*$", code):
        return value
    sign, style = "%" * ("%" in code), "E" if "E" in code.upper() else "f"
    number = Decimal(cleaned(float(value))).scaleb(2 if sign else 0)
    decimals = found[1] if (found := re.search(r"\.([0#]{1,30})", code)) else ""
    with localcontext(rounding=ROUND_HALF_UP):
        text, shortest = (f"{number:.{places}{style}}" for places in (len(decimals), decimals.count("0")))
    if Decimal(text) != number:
        return Rounded(text + sign, f"{number:f}%" if sign else number)
    if style == "E" or (not sign and not decimals):
        return text.zfill(len(code)) if re.fullmatch("00+", code) else value
    text = shortest if Decimal(shortest) == number else f"{number.normalize():f}"
    return f"{text}%" if sign else Decimal(text)
