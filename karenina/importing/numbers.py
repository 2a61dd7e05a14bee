"""Numbers as people write them, and how close an answer has to be."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from decimal import Decimal
from fractions import Fraction
from typing import Any

from karenina.importing.cells import CellError, quoted, text_of
from karenina.importing.checks import Check, literal
from karenina.importing.options import Mark

_SIGNS = str.maketrans("\u2212\u2013\u00a0\u202f\u2009\u2019\u00d7", "--   'x")
_SIGNS |= {wide: wide - 0xFEE0 for wide in range(0xFF01, 0xFF5F)}  # Full-width forms.
_CURRENCY = r"(?:US|[ACR])?[$€£¥₹]|USD|EUR|GBP|CHF|JPY"
_NUMBER = re.compile(
    rf"(?P<sign>[-+]?) ?(?P<currency>{_CURRENCY})? ?(?P<late_sign>-?)(?P<digits>[.,]?[0-9](?:[0-9.,' ]*[0-9])?)"
    r"(?:/(?P<below>[1-9][0-9]{0,8})|(?:[eE]| ?[x*] ?10\^)(?P<power>[-+]?[0-9]{1,3}))?"
    r"(?: (?P<scale>thousand|million|billion|trillion))? ?(?P<unit>(?:[^\W\d]|[%°$€£¥₹])[^,;|\n]{0,24}?)?\.?"
)
_SCALES = {None: 0, "thousand": 3, "million": 6, "billion": 9, "trillion": 12}
_UNIT = re.compile(
    rf"{_CURRENCY}|%|° ?[CF]?|(?:[kcmnµμ]?[mgsLl]|[kMG]?(?:Hz|Pa|J|W|B)|K|N|V|h|min|mol|k?cal|k?Da|[kM]?eV|bp|kb|ft|mi|"
    r"lbs?|oz|mph|mmHg|atm)(?:\^?[23²³])?(?:/(?:s|h|L|mL|mol|kg|c?m)(?:\^?[23²³])?)?|per ?cent|degrees(?: \w+)?|feet|"
    r"inches|(?:second|minute|hour|day|week|month|year|dollar|euro|cent|mile|pound|(?:kilo|centi|milli)?"
    r"(?:met(?:er|re)|gram|lit(?:er|re)))s?"
)
_GROUPED = {
    "point": re.compile(r"(?:[0-9]*|[1-9]\d{0,2}([, '])\d{3}(?:\1\d{3})*|[1-9]\d?(?:,\d\d)+,\d{3})(?:\.\d+)?"),
    "comma": re.compile(r"(?:[0-9]*|[1-9]\d{0,2}([. '])\d{3}(?:\1\d{3})*)(?:,\d+)?"),
}
_ADDRESS = re.compile(r"(?:(?:1\d\d|2[0-5]\d)\.){3}\d{3}")
_LONGEST = 400
_UNROUNDED_FROM = 12
_ASK = "The number that the response gives as its final answer"
_FORM = "Do not round it; write a fraction as a decimal of at least six significant digits."


@dataclass(frozen=True, slots=True)
class Written:
    """A cell that looks like a number. `values` has its value under each decimal mark that it fits."""

    values: dict[Mark, Decimal]
    digits: str
    unit: str | None = None
    is_whole: bool = False
    is_fraction: bool = False

    @property
    def is_ambiguous(self) -> bool:
        return len(set(self.values.values())) > 1

    @property
    def is_code(self) -> bool:
        """As in 007: the zeros are part of the answer."""
        return bool(re.match(r"0\d", self.digits) or _ADDRESS.fullmatch(self.digits))


@dataclass(frozen=True, slots=True)
class Tolerance:
    amount: Decimal
    is_relative: bool


def written(value: Any, question: str = "", *, any_unit: bool = False) -> Written | None:
    """A word after the number must be a unit, or what the question counts: "3 Musketeers" is text."""
    text = text_of(value)
    found = _NUMBER.fullmatch(text := _plain(text)) if len(text) < _LONGEST else None
    if not found:
        return None
    unit, digits = found["unit"], found["digits"]
    if unit and not any_unit and not _is_unit(unit, text, question):
        return None
    sign, power = found["sign"] or found["late_sign"], int(found["power"] or 0) + _SCALES[found["scale"]]
    values: dict[Mark, Decimal] = {}
    for mark in ("point", "comma") if isinstance(value, str) else ("point",):
        if _GROUPED[mark].fullmatch(digits):
            bare = re.sub(r"[, ']", "", digits) if mark == "point" else re.sub(r"[. ']", "", digits).replace(",", ".")
            values[mark] = Decimal(f"{sign}{bare}e{power}")
    if found["below"]:
        if (
            not digits.isdigit()
            or len(digits) > 9
            or Fraction(int(digits), int(found["below"])).numerator != int(digits)
        ):
            return None
        values = {mark: number / int(found["below"]) for mark, number in values.items()}
    unit = "%" if unit in ("percent", "per cent") else unit or found["currency"]
    is_whole = not (found["power"] or found["scale"] or found["below"])
    return Written(values, digits, unit, is_whole, bool(found["below"])) if values else None


def _plain(text: str) -> str:
    """Less typography and LaTeX, and with 1 1/2 as 3/2."""
    text = re.sub(r"^\$(.+)\$$", r"\1", text.translate(_SIGNS))
    text = re.sub(r"\\[dt]?frac\{(-?\d+)\}\{(\d+)\}", r" \1/\2", text).replace("\\%", "%").strip()
    mixed = re.fullmatch(r"(-?)(\d+) (\d+)/(\d+)", text)
    return f"{mixed[1]}{int(mixed[2]) * int(mixed[4]) + int(mixed[3])}/{mixed[4]}" if mixed else text


def as_negative(text: str) -> str | None:
    """-3 for (3) or 3-, which is what they mean in accounts, though not in a list of options or in chemistry."""
    found = re.fullmatch(r"\(([$€£]?[\d.]+(?:,\d{3})*(?:\.\d+)?)\)|([\d.,]+)-", text)
    return f"-{found[1] or found[2]}" if found else None


def _is_unit(word: str, text: str, question: str) -> bool:
    if re.fullmatch(r"\d+[A-Za-z]", text) and word not in ("m", "g"):  # The 1960s, 4K, the 2s orbital.
        return False
    return bool(_UNIT.fullmatch(word)) or f"how many {word.lower()}" in question.lower()


class Marks:
    """What a column as a whole says about its decimal mark."""

    def __init__(self, cells: Iterable[tuple[str, Any]], given: Mark | None) -> None:
        self.given = given
        self._seen: dict[str, str] = {}
        for place, value in cells:
            if isinstance(value, str) and (sign := _evidence(value)):
                self._seen.setdefault(sign, f"{quoted(value)} in {place}")

    def value(self, number: Written, cell: Any) -> Decimal:
        if number.is_ambiguous:
            return number.values[self.given or self._mark(number, cell)]
        rival = self._seen.get("point") or self._seen.get("list")
        if _could_be_pair(number) and rival and not self.given:
            raise CellError(
                f"{quoted(cell)} is one number or a list of two, beside {rival}. "
                "Give --decimal comma for a number, or --decimal point for a list."
            )
        return next(iter(number.values.values()))

    def is_list(self, number: Written) -> bool:
        return self.given == "point" and _could_be_pair(number)

    def is_guess(self, number: Written) -> bool:
        return number.is_ambiguous and not self.given and not self._seen.keys() - {"list"}

    def _mark(self, number: Written, cell: Any) -> Mark:
        rival = self._seen.get("comma") or self._seen.get("grouped by points")
        if not rival:
            return "point"
        if "grouped by points" in self._seen and "point" not in self._seen:
            return "comma"
        raise CellError(
            f"{quoted(cell)} is ambiguous beside {rival}. Give --decimal point if it is {number.values['point']:f}, "
            f"or --decimal comma if it is {number.values['comma']:f}."
        )


def _could_be_pair(number: Written) -> bool:
    return "point" not in number.values and not number.unit and bool(re.fullmatch(r"\d+,\d+", number.digits))


def _evidence(text: str) -> str | None:
    number = written(text)
    if number is None:
        return "list" if re.fullmatch(r"\d+(,\d+){2,}", text) else None
    if len(number.values) > 1 or number.is_code:
        return None
    return "point" if "point" in number.values else "grouped by points" if "." in number.digits else "comma"


def read_tolerance(value: Any) -> Tolerance:
    number = written(value)
    if number is None or number.unit not in (None, "%") or min(number.values.values()) < 0:
        raise CellError(f"the tolerance {quoted(value)} should be a distance such as 0.5, or a share such as 1%")
    amount = min(number.values.values())
    return Tolerance(amount / 100, True) if number.unit else Tolerance(amount, False)


def number_check(number: Written, value: Decimal, tolerance: Tolerance | None) -> Check:
    is_integer = number.is_whole and value.as_tuple().exponent == 0
    # Always a float: asked for an integer, a judge would round a wrong 17.6 to a right 18.
    shown = f"{literal(value)} {number.unit or ''}".rstrip()
    exact = Check("number", "float", _description(number.unit), value, "NumericExact()", f"{shown} exactly")
    if is_integer and abs(value) >= 2**53 and not (tolerance and tolerance.amount):
        description = f"{_ASK}, with every digit. Null if it is not a whole number."
        return Check("number", "int", description, int(value), "LiteralMatch()", f"{int(value)} exactly")
    if value and not -300 < value.adjusted() < 300:
        raise CellError(f"{value:.3g} is too large or too small to compare as a number. Give it the type text.")
    is_chosen = tolerance is not None
    tolerance = tolerance or Tolerance(Decimal(0) if is_integer else _implied(value, number.is_fraction), False)
    if not tolerance.amount:
        return exact
    amount, mode = literal(tolerance.amount.normalize()), "relative" if tolerance.is_relative else "absolute"
    within = f"{literal((tolerance.amount * 100).normalize())}%" if tolerance.is_relative else amount
    reading = f"{shown} ± {within}"
    if is_chosen:
        # In floats 1.1 - 1.0 is more than 0.1, and an answer at the very edge would fail.
        amount = literal((tolerance.amount * Decimal("1.000001")).normalize())
    return replace(exact, primitive=f"NumericTolerance(tolerance={amount}, mode={mode!r})", reading=reading)


def _implied(value: Decimal, is_fraction: bool) -> Decimal:
    """Whatever rounds to the number as it is written, so 2.50 takes 2.504."""
    _, digits, exponent = value.as_tuple()
    if len(digits) >= _UNROUNDED_FROM and value != value.to_integral() and (is_fraction or int(exponent) < -6):
        # Nobody rounded 0.333333333333, and no response will match its digits.
        return min(Decimal(5).scaleb(value.adjusted() - 3), Decimal("0.005"))
    # One digit is an exact figure: 0.54 is not a right answer for 0.5.
    return Decimal(0) if is_fraction or len(digits) == 1 else Decimal(5).scaleb(int(exponent) - 1)


def _description(unit: str | None) -> str:
    if unit == "%":
        return f"{_ASK}, as a percentage without the % sign. Convert a proportion to a percentage. {_FORM}"
    if unit:
        return f"{_ASK}, in {unit}. Convert it if the response uses another unit of the same quantity. {_FORM}"
    return (
        f"{_ASK}, in the unit that the question asks for. "
        f"A probability is out of one unless the question asks for a percentage. {_FORM}"
    )
