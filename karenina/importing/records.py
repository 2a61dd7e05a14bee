"""Tables stored as records: JSON, JSON Lines and Parquet."""

import io
import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from karenina.exceptions import InputError
from karenina.importing.cells import Row, Table, check_size, cleaned
from karenina.importing.columns import ANSWER, CHOICES, is_header, key
from karenina.importing.grids import table_of
from karenina.importing.options import Options
from karenina.schemas.problems import some_of

if TYPE_CHECKING:
    from pyarrow import RecordBatch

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
            yield path, _table((f"record {number}", item) for number, item in enumerate(data, 1))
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


def read_json_lines(text: str) -> Table:
    lines = [(number, line) for number, line in enumerate(io.StringIO(text, newline=None), 1) if line.strip()]
    check_size(0, len(lines))
    return _table((f"line {number}", _decoded(line)) for number, line in lines)


def _decoded(line: str) -> Any:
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


def _flat(record: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in record.items():
        if isinstance(value, dict) and key(name) not in _KEPT_WHOLE:
            yield from _flat(value, f"{prefix}{name}.")
        else:
            yield prefix + name, cleaned(value)
