"""How close to a number an answer has to be."""

import re
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

from karenina.importing.cells import CellError, Rounded, quoted
from karenina.importing.checks import Check, literal
from karenina.importing.numbers import Written, written

_UNROUNDED_FROM = 12
_HALF_A_HUNDREDTH = Decimal("0.005")
_ASKS_TO_ROUND = re.compile(r"(?i)\b(round(ed)? (\w+ ){0,2}to|nearest|decimal places?|significant|approximately)\b")
_ASK = "The number that the response gives as its final answer"
_FORM = "Do not round it; write a fraction as a decimal of at least six significant digits."
_IN_FULL = "Multiply out thousands, millions and the like, whether the response or the question names them."

_AS_EXACT = "one decimal, read as exact: 2.5 fails 2.54. If it was rounded, write ~2.5 or give it a tolerance"
_AS_ROUNDED = "a short figure, read as rounded: 3e8 takes 2.6e8, 2.5 km 2.54. If it is exact, give it a tolerance of 0"
_AS_SHOWN = "digits that the cell's format hides, so what rounds to the number shown passes. If they count, show them"


@dataclass(frozen=True, slots=True)
class Tolerance:
    amount: Decimal
    is_relative: bool = False


def read_tolerance(value: Any) -> Tolerance:
    number = written(value.in_full if isinstance(value, Rounded) else value)
    if number is None or number.unit not in (None, "%") or not 0 <= min(number.values.values()) < 1e300:
        raise CellError(f"the tolerance {quoted(value)} should be a distance such as 0.5, or a share such as 1%")
    amount = min(number.values.values())
    return Tolerance(amount / 100, True) if number.unit else Tolerance(amount)


def number_check(number: Written, value: Decimal, question: str, tolerance: Tolerance | None) -> Check:
    if number.is_whole(value) and abs(value) >= 2**53 and not (number.is_rough or (tolerance and tolerance.amount)):
        description = f"{_ASK}, with every digit. Null if it is not a whole number."
        return Check("number", "int", description, int(value), "LiteralMatch()", f"{int(value)} exactly")
    if not -300 < value.adjusted() < 300:
        raise CellError(f"{value:.3g} is too large or too small to compare as a number. Give it the type text.")
    shown = f"{literal(value)} {number.unit or ''}".rstrip()
    # Always a float: asked for an integer, a judge would round a wrong 17.6 to a right 18.
    exact = Check("number", "float", _description(number), value, "NumericExact()", f"{shown} exactly")
    amount, doubt = (tolerance.amount, None) if tolerance else _implied(number, value, question)
    if not amount:
        return exact
    is_relative = tolerance and tolerance.is_relative
    within = f"{literal((amount * 100).normalize())}%" if is_relative else literal(amount.normalize())
    # In floats 1.1 - 1.0 is more than 0.1, and an answer at the very edge would fail.
    padded, mode = literal((amount * Decimal("1.000001")).normalize()), "relative" if is_relative else "absolute"
    primitive = f"NumericTolerance(tolerance={padded}, mode={mode!r})"
    return replace(exact, primitive=primitive, reading=f"{shown} ± {within}", doubt=doubt)


def _implied(number: Written, value: Decimal, question: str) -> tuple[Decimal, str | None]:
    """The distance that the way a number is written allows, and the doubt if that is a guess."""
    digits, last = len(value.as_tuple().digits), int(value.as_tuple().exponent)
    rounding = _half(last)
    if number.hides_digits:
        return rounding, _AS_SHOWN
    if digits >= _UNROUNDED_FROM and value != value.to_integral() and (number.is_fraction or last < -6):
        # Nobody rounded 0.333333333333, and no response will match its digits.
        return min(_half(value.adjusted() - 2), _HALF_A_HUNDREDTH), None
    if number.is_fraction:
        return Decimal(0), None
    if number.is_rough:
        # The closing zeros of ~384,400 are padding, but ~100 should not take 51.
        return max(rounding, _half(min(int(value.normalize().as_tuple().exponent), value.adjusted() - 1))), None
    if number.is_scaled:
        return rounding, _AS_ROUNDED if digits == 1 else None
    if number.is_whole(value):
        return Decimal(0), None
    if number.is_money:
        return min(rounding, _HALF_A_HUNDREDTH), None
    return (rounding, None) if _ASKS_TO_ROUND.search(question) else _for_decimal(value, number.unit)


def _for_decimal(value: Decimal, unit: str | None) -> tuple[Decimal, str | None]:
    _, digits, last = value.as_tuple()
    if len(digits) == 1:  # 0.54 is not a right answer for 0.5.
        return Decimal(0), None
    if last != -1:
        return _half(int(last)), None
    if unit not in (None, "%"):
        return _half(-1), _AS_ROUNDED
    # Spreadsheets drop the last zero of 2.50, and data frames add one to 18.
    return _HALF_A_HUNDREDTH, None if value == value.to_integral() else _AS_EXACT


def _half(place: int) -> Decimal:
    return Decimal(5).scaleb(place - 1)


def _description(number: Written) -> str:
    form = f"{_IN_FULL} {_FORM}" if number.is_scaled else _FORM
    if number.unit == "%":
        return f"{_ASK}, as a percentage without the % sign. Convert a proportion to a percentage. {form}"
    if number.unit:
        return f"{_ASK}, in {number.unit}. Convert it if the response uses another unit of the same quantity. {form}"
    if number.is_scaled:
        return f"{_ASK}, written out in full. Keep any unit of measure that the question asks for. {form}"
    return (
        f"{_ASK}, in the unit that the question asks for. "
        f"A probability is out of one unless the question asks for a percentage. {form}"
    )


def fraction_check(text: str) -> Check:
    """For a question about a fraction's form, to which 4/8 is a wrong answer though it equals 1/2."""
    description = (
        "The response's final answer, with a fraction as a/b and a mixed number as n a/b. Keep the response's own "
        "figures: do not reduce it, and do not turn a decimal into a fraction."
    )
    return Check("text", "str", description, text, "ExactMatch()", f"{text} in that form")
