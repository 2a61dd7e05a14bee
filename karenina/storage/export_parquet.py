"""Results as Parquet: typed columns for analysis, then each whole row as JSON, and the head in the file's metadata."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from karenina.encoding import to_standard_json
from karenina.exceptions import InputError
from karenina.files import Location, explained, reading
from karenina.storage.export_json import Head
from karenina.storage.export_tables import ROW_COLUMN, Columns, Kind, are_turns, rows_with_rubrics

_HEAD_KEY = b"karenina"
_BATCH_BYTES = 16 * 1024**2
_ROWS_A_READ = 64
# A dictionary and statistics would only copy these.
_LONG_TEXTS = ("raw_llm_response", ROW_COLUMN)

_TYPES: dict[Kind, pa.DataType] = {
    "text": pa.string(),
    "texts": pa.list_(pa.string()),
    "bool": pa.bool_(),
    "int": pa.int64(),
    "float": pa.float64(),
    "time": pa.timestamp("us"),
}
_PANDAS_TYPES = {"bool": ("bool", "boolean"), "int": ("int64", "Int64")}


def write(file: IO[bytes], lines: Callable[[], Iterable[bytes]], head: Head) -> None:
    columns = Columns.of(rows_with_rubrics(lines()), has_turns=are_turns(lines()))
    schema = _schema(columns)
    short = [name for name in schema.names if name not in _LONG_TEXTS]
    with pq.ParquetWriter(
        file, schema, compression="zstd", use_dictionary=short, write_statistics=short, write_page_checksum=True
    ) as writer:
        for batch in _batches(lines()):
            writer.write_table(pa.Table.from_pylist([columns.values(line) for line in batch], schema))
        # Not in the schema, or a filtered copy of the table would inherit it and pass for the whole run.
        writer.add_key_value_metadata({_HEAD_KEY: to_standard_json(head)})


def _schema(columns: Columns) -> pa.Schema:
    # Without these hints, one null makes pandas read integers as floats, and booleans as objects.
    hints = [
        {"name": name, "field_name": name, "pandas_type": types[0], "numpy_type": types[1], "metadata": None}
        for name, kind in columns.kinds.items()
        if (types := _PANDAS_TYPES.get(kind))
    ]
    for_pandas = json.dumps({"index_columns": [], "column_indexes": [], "columns": hints})
    return pa.schema({name: _TYPES[kind] for name, kind in columns.kinds.items()}, {"pandas": for_pandas})


def _batches(lines: Iterable[bytes]) -> Iterator[list[bytes]]:
    batch, size = [], 0
    for line in lines:
        batch.append(line)
        size += len(line)
        if size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def read_head(location: Location) -> Head:
    """The export's head, which is empty in a copy that another program wrote."""
    with _opened(location) as table:
        head = json.loads((table.metadata.metadata or {}).get(_HEAD_KEY, b"{}"))
    return head if isinstance(head, dict) else {}


def read_lines(location: Location) -> Iterator[bytes]:
    with _opened(location) as table:
        for batch in table.iter_batches(_ROWS_A_READ, columns=[ROW_COLUMN], use_threads=False):
            yield from batch.column(0).cast(pa.large_binary()).fill_null(b"null").to_pylist()


@contextmanager
def _opened(location: Location) -> Iterator[pq.ParquetFile]:
    with reading(location) as file, explained(location, "read"):
        try:
            table = pq.ParquetFile(file, pre_buffer=False, page_checksum_verification=True)
            if ROW_COLUMN not in table.schema_arrow.names:
                raise InputError(f'{location}: not a results file, which has each whole row in a column "{ROW_COLUMN}"')
            yield table
        except InputError:
            raise
        except (pa.ArrowException, ValueError, RecursionError) as error:
            raise InputError(f"{location}: not a whole Parquet file ({error})") from error
