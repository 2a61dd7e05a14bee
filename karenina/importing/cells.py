"""A table's cells and rows, whatever file they came from."""

import ast
import json
import math
import re
import unicodedata
import warnings
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any

from karenina.encoding import to_json
from karenina.exceptions import InputError

MAX_BYTES = 200 * 1024**2
MAX_ROWS = 200_000

_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u00ad"))
_LONGEST_LITERAL = 20_000


class CellError(InputError):
    """A problem with one row. The importer adds the place, and goes on to find the others."""


@dataclass(frozen=True, slots=True)
class Rounded:
    """A spreadsheet's number whose format hides digits. As text it is what the user saw."""

    shown: str
    in_full: Decimal | str

    def __str__(self) -> str:
        return self.shown


@dataclass(frozen=True, slots=True)
class Row:
    """A table's row, without its blank cells. `place` is what an editor calls it, and `fault` why it cannot be used."""

    place: str
    cells: dict[str, Any]
    fault: str | None = None


@dataclass(frozen=True, slots=True)
class Table:
    """A file's rows. `part` is the sheet that was read, and `classes` the labels of columns that can hold no others."""

    columns: list[str]
    rows: list[Row]
    part: str | None = None
    classes: dict[str, list[str]] = field(default_factory=dict)
    has_semicolons: bool = False


def check_size(size: int, rows: int = 0) -> None:
    if size > MAX_BYTES:
        raise InputError(f"holds more than the limit of {MAX_BYTES >> 20} MiB. Drop columns, or split it.")
    if rows > MAX_ROWS:
        raise InputError(f"has more than the limit of {MAX_ROWS:,} rows. Split it.")


def cleaned(value: Any) -> Any:
    """A cell's value, or None for a blank. A fraction becomes a Decimal, which knows how many digits it was given."""
    if isinstance(value, str):
        text = value if value.isascii() else unicodedata.normalize("NFC", value.translate(_INVISIBLE))
        return text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\0").strip() or None
    if isinstance(value, float) and math.isfinite(value):
        # Past 15 digits there is only the noise of arithmetic, as in 0.1 + 0.2.
        return int(value) if value.is_integer() and abs(value) < 2**53 else Decimal(f"{value:.15g}")
    if isinstance(value, float) and math.isnan(value):
        return None
    return None if isinstance(value, list | dict) and not value else value


def text_of(value: Any) -> str:
    match cleaned(value):
        case None:
            return ""
        case datetime() as moment if moment.time() == time():
            return moment.date().isoformat()
        case datetime() as moment:
            return moment.isoformat(" ")
        case time(second=0) as clock:
            return clock.isoformat("minutes")
        case date() as day:
            return day.isoformat()
        case list() | dict() as nested:
            return to_json(as_json(nested)).decode()
        case Decimal() as number if -30 < number.adjusted() < 0:
            return f"{number:f}"  # A stored 0.0000001 would print as 1E-7, which nobody wrote.
        case other:
            return str(other)


def as_json(value: Any) -> Any:
    match value:
        case Rounded():
            return as_json(value.in_full)
        case Decimal() if math.isfinite(value):
            return float(value)
        case float() if not math.isfinite(value):
            return None
        case list() | tuple():
            return [as_json(item) for item in value]
        case dict():
            return {str(name): as_json(item) for name, item in value.items()}
        case str() | int() | float() | None:
            return value
    return text_of(value)


def unpacked(value: Any, longest: int | None = _LONGEST_LITERAL) -> Any:
    """The list or dict that a cell spells out, as CSV files from data frames do. Otherwise the cell as it is."""
    if not (isinstance(value, str) and value[:1] + value[-1:] in ("[]", "{}") and len(value) < (longest or math.inf)):
        return value
    with suppress(ValueError, RecursionError, ArithmeticError):
        return json.loads(value, parse_float=Decimal)
    # NumPy prints no commas, and Python would join such strings into one.
    spaced = re.sub(r"""(?<=['"])\s+(?=['"])""", ", ", value)
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if isinstance(found := ast.literal_eval(spaced), list | dict):
            repr(found)  # Raises for a number, written as 0x..., with too many digits to print.
            return found
    return value


def quoted(value: Any) -> str:
    text = " ".join(text_of(value).split())
    return f'"{text}"' if len(text) <= 40 else f'"{text[:37]}..."'
