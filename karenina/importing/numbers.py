"""What a column says about its numbers."""

import re
from collections import Counter
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

from karenina.importing.cells import CellError, Rounded, quoted, text_of
from karenina.matching.closeness import Number, Tolerance
from karenina.matching.numbers import Mark, Written, written

_AS_EXACT = "one decimal, read as exact: 2.5 fails 2.54. If it was rounded, write ~2.5 or give it a tolerance"
_AS_ROUNDED = "a short figure, read as rounded: 3e8 takes 2.6e8, 2.5 km 2.54. If it is exact, give it a tolerance of 0"


class Marks:
    """A column's decimal mark. It is a point, unless enough cells say otherwise."""

    def __init__(self, cells: Iterable[tuple[str, str]], given: Mark | None) -> None:
        self.given = given
        self._examples: dict[str, str] = {}
        signs: Counter[str] = Counter()
        for place, text in cells:
            if sign := _evidence(text):
                signs[sign] += 1
                self._examples.setdefault(sign, f"{quoted(text)} in {place}")
        for_point, for_comma = signs["point"] + signs["list"], signs["comma"] + signs["grouped by points"]
        self._is_guess = not (given or signs["point"] or for_comma)
        self._mark = given
        # One cell in many is a slip, or is from another country. It must not turn 120,000 into 120.
        if not given and for_comma <= (for_point + signs["either"] + 16) // 20:
            self._mark = "point" if for_comma else None
        elif not given and signs["grouped by points"] and for_comma >= max(20 * for_point, min(signs["either"], 2)):
            self._mark = "comma"

    def mark(self, number: Written, text: str) -> Mark:
        """Raises CellError if the column does not settle what a number is worth."""
        if self._mark:
            return self._mark if number.is_ambiguous or number.is_pair else _only_mark(number)
        rival = self._examples.get("comma") or self._examples.get("grouped by points")
        if number.is_ambiguous and rival:
            raise CellError(
                f"{quoted(text)} is ambiguous beside {rival}. Give --decimal point if it is "
                f"{number.values['point']:f}, or --decimal comma if it is {number.values['comma']:f}."
            )
        if number.is_pair and (rival := self._examples.get("point") or self._examples.get("list")):
            raise CellError(
                f"{quoted(text)} is one number or a list of two, beside {rival}. "
                "Give --decimal comma for a number, or --decimal point for a list."
            )
        return _only_mark(number)

    def for_items(self) -> Mark:
        return self._mark or "point"

    def is_guess(self, number: Written) -> bool:
        return number.is_ambiguous and self._is_guess


def _only_mark(number: Written) -> Mark:
    return "point" if "point" in number.values else "comma"


def _evidence(text: str) -> str | None:
    if "," not in text and "." not in text:
        return None
    number = written(text)
    if number is None:
        return "list" if re.fullmatch(r"\d+(,\d+){2,}", text) else None
    if number.is_ambiguous:
        return "either"
    if len(number.values) > 1 or number.is_address or number.is_fraction:
        return None
    return "point" if "point" in number.values else "grouped by points" if "." in number.digits else "comma"


def as_negative(text: str) -> str | None:
    """-3 for (3) or 3-, which is what they mean in accounts, though not in a list of options or in chemistry."""
    found = re.fullmatch(r"\(([$€£]?[\d.]+(?:,\d{3})*(?:\.\d+)?)\)|([\d.,]+)-", text)
    return f"-{found[1] or found[2]}" if found else None


def tolerance_of(value: Any) -> str:
    text = text_of(value.in_full if isinstance(value, Rounded) else value)
    try:
        Tolerance.read(text)
    except ValueError as error:
        problem = f"the tolerance {quoted(value)} should be a distance such as 0.5, or a share such as 1%"
        raise CellError(problem) from error
    return text


def rounding_of(number: Written, mark: Mark) -> str:
    """The tolerance that takes whatever rounds to a number."""
    return f"{Decimal(5).scaleb(int(number.value(mark).as_tuple().exponent) - 1):f}"


def closeness_doubt(expected: Number) -> str | None:
    number, (_, digits, last) = expected.number, expected.value.as_tuple()
    if number.is_rough or number.is_fraction or not expected.margin:
        return None
    if number.is_scaled:
        return _AS_ROUNDED if len(digits) == 1 else None
    if last != -1 or number.is_money or expected.value == expected.value.to_integral():
        return None
    if expected.margin < Decimal("0.05"):
        return _AS_EXACT
    return _AS_ROUNDED if number.unit not in (None, "%") else None
