"""Tables laid out as rows of cells under a header, and the delimited text that holds them."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import dropwhile, islice
from string import ascii_uppercase
from typing import Any

from karenina.exceptions import InputError
from karenina.importing.cells import MAX_BYTES, Row, Table, check_size, cleaned, text_of
from karenina.importing.columns import is_header
from karenina.importing.options import Options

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
    return header_at(rows, options) is not None, sum(len(row) > 1 for row in rows)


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
