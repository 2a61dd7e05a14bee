"""A number as the expected answer, and how close to it a reply has to be."""

import re
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import cache
from typing import Any

from karenina.matching.expected import Expected, Found, Mention, narrowed
from karenina.matching.formulas import Formula
from karenina.matching.numbers import Mark, Written, figures, is_unit, numbers_in, written
from karenina.matching.replies import has_verb

_UNROUNDED_FROM = 12
_HALF_A_HUNDREDTH = Decimal("0.005")
_ASKS_TO_ROUND = re.compile(r"(?i)\b(round(ed)? (\w+ ){0,2}to|nearest|decimal places?|significant|approximately)\b")
_ASKS_FORM = re.compile(r"(?i)\b(simplify|simplest|reduce|lowest terms|as an? (\w+ )?fraction|mixed number)\b")
_ASKS_SCALE = re.compile(r"(?i)\b(?:in|many) (?:thousand|million|billion|trillion)")
_IN_A_RANGE = re.compile(
    r"(?<![\d-])\d[\d,.]{0,30}(?:-| to )\$?\d[\d,.]{0,30}|\b[Bb]etween \$?\d[\d,.]{0,30}(?: \w+)? and \$?\d[\d,.]{0,30}"
)
_IS_ARITHMETIC = re.compile(r"\\[a-z]|[\^√π]|\d ?[-+*/] ?[\d(]|^\(.*\)$")
# The numbers of a list or of steps, and "one" as a pronoun.
_NOT_A_VALUE = re.compile(
    r"^\d\d?[.)] (?=.+\n+\d\d?[.)] )|(?<=\n)\d\d?[.)] (?=\S)|\bstep \d\d?\b"
    r"|\b(another|good|great|this|that|the|which|each|every|any) one\b(?![- ](?:hundred|thousand|million))",
    re.IGNORECASE,
)
_ASKS_UNIT = re.compile(r"\b(?:in|[Hh]ow many) ([^\s,.?]+)")
_COUNTS = {"none": "0", "once": "1", "twice": "2"}


@dataclass(frozen=True, slots=True)
class Tolerance:
    amount: Decimal
    is_relative: bool = False

    @classmethod
    def read(cls, text: str) -> "Tolerance":
        number = written(text)
        if number is None or number.unit not in (None, "%") or not 0 <= min(number.values.values()) < 1e300:
            raise ValueError(f'the tolerance "{text}" should be a distance such as 0.5, or a share such as 1%')
        amount = min(number.values.values())
        return cls(amount / 100, True) if number.unit else cls(amount)


class Number(Expected):
    def __init__(self, text: str, question: str, number: Written, mark: Mark, tolerance: Tolerance | None) -> None:
        super().__init__(text, question)
        self.number, self.value, self._mark = number, number.value(mark), mark
        if tolerance:
            self.margin = tolerance.amount * (abs(self.value) if tolerance.is_relative else 1)
        else:
            self.margin = _implied(number, self.value, question)
        self._unit = number.unit or next(filter(is_unit, _ASKS_UNIT.findall(question)), None)
        self._is_exact_fraction = number.is_fraction and not tolerance
        self._needs_form = self._is_exact_fraction and bool(_ASKS_FORM.search(question))

    def __str__(self) -> str:
        if self._needs_form:
            return f"{figures(self.text)} as a fraction in lowest terms"
        value = figures(self.text) if self.number.is_fraction else f"{_shown(self.value)} {self.number.unit or ''}"
        return f"{value.strip()} {f'± {_shown(self.margin.normalize())}' if self.margin else 'exactly'}"

    def as_plain_number(self) -> int | float | None:
        """The value, if it says all that the text does. The unit of 5 km counts, and so does the zero of 2.50."""
        number = self.number
        if number.unit or number.is_rough or number.is_scaled or number.is_fraction:
            return None
        if number.is_whole(self.value):
            return int(self.value)
        return float(self.value) if self._mark == "point" and repr(float(self.value)) == str(self.value) else None

    def prepared(self, reply: str) -> str:
        return _COUNTS.get(reply.strip(" .\n").lower()) or figures(_NOT_A_VALUE.sub(r"\1", reply))

    def is_bare(self, reply: str) -> bool:
        return bool(self._alone(reply)) or self._formula.is_bare(reply)

    def mentions(self, reply: str) -> list[Mention]:
        asked = {number.value("point") for _, _, number in numbers_in(figures(self.question))}
        found = {
            Mention(start, end, self._is_close(number), number.value("point") in asked): number
            for start, end, number in numbers_in(reply)
        }
        # Like competes with like: the day of a date is no rival to a year.
        alike = narrowed(list(found), lambda mention: mention.is_right or not found[mention].is_ordinal)
        alike = narrowed(alike, lambda mention: mention.is_right or found[mention].is_year == self.number.is_year)
        if self.number.unit:
            alike = narrowed(alike, lambda mention: mention.is_right or found[mention].unit)
        return alike

    def find(self, reply: str) -> Found:
        if number := self._alone(reply):
            return Found(self._is_close(number), reply)
        if _IS_ARITHMETIC.search(reply) and self._formula.is_bare(reply) and not _IN_A_RANGE.fullmatch(reply):
            return self._formula.find(reply)
        if re.fullmatch(r"[-\d./ ]+(?:, [-\d./ ]+)+", reply):
            return Found(all(self.find(value).verdict for value in reply.split(", ")), reply)
        ranges = [found.span() for found in _IN_A_RANGE.finditer(reply) if "=" not in reply]
        # A range is no answer to "How many?", but one end of a span of years may be an answer to "When?".
        in_range = None if self.number.is_year else False
        mentions = [
            mention._replace(is_right=mention.is_right and in_range)
            if any(start <= mention.start < end for start, end in ranges)
            else mention
            for mention in self.mentions(reply)
        ]
        if all(mention.is_echo and not mention.is_right for mention in mentions) and re.search(r"\\[a-z]|\^", reply):
            return self._formula.find(reply)
        return self.settle(reply, mentions)

    @property
    def _formula(self) -> Formula:
        return Formula(figures(self.text) if self.number.is_fraction else f"{self.value:f}", self.question)

    def _alone(self, reply: str) -> Written | None:
        """The number that is the whole reply, perhaps with a word or two for what it counts."""
        number = written(reply, any_unit=True)
        if number is None or not number.unit or is_unit(number.unit):
            return number
        is_noun = re.fullmatch(r"[A-Za-z]{2,}(?: [A-Za-z]+)?", number.unit) and not has_verb(number.unit)
        return number if is_noun and number.unit not in ("pi", "squared", "cubed", "factorial") else None

    def _is_close(self, number: Written) -> bool:
        if self._needs_form and not (number.is_fraction and number.is_reduced):
            return False
        margin = 0 if self._is_exact_fraction and number.is_fraction else self.margin
        return any(abs(value - self.value) <= margin for value in self._readings(number))

    def _readings(self, number: Written) -> list[Decimal]:
        """What a reply's number may come to in the expected answer's own unit."""
        unit, wanted = number.unit, self.number.unit
        values = list(number.values.values()) if self._mark == "comma" else [number.value("point")]
        if _ASKS_SCALE.search(self.question):
            values += [value.scaleb(self.number.scale - number.scale) for value in values]
        if {unit, wanted} == {"%", None}:
            return [*values, *(value.scaleb(2 if wanted else -2) for value in values)]
        if number.is_money and self.number.is_money:
            return values if _currency(unit) == _currency(wanted) else []
        if unit and self._unit and unit != self._unit and is_unit(unit) and is_unit(self._unit):
            return [converted for value in values for converted in _converted(value, unit, self._unit)]
        return values


def _currency(unit: str | None) -> str:
    names = {"USD": "$", "dollar": "$", "EUR": "€", "euro": "€", "GBP": "£", "JPY": "¥"}
    return names.get((unit or "").removesuffix("s"), unit or "")[-1:]


def _converted(value: Decimal, unit: str, wanted: str) -> list[Decimal]:
    """The value in another unit: none if that measures something else, and itself if either unit is unknown."""
    import pint

    names = [
        re.sub(r"(?:degrees? |° ?)([CF])\w*", lambda to: f"deg{to[1].upper()}", name, flags=re.IGNORECASE)
        for name in (unit, wanted)
    ]
    if "cent" in (unit.removesuffix("s"), wanted.removesuffix("s")) and unit[:4] != wanted[:4]:
        return [value.scaleb(2 if wanted.startswith("cent") else -2)]
    if not all(name[0].isalpha() for name in names):  # A sign, such as that of a currency.
        return [value]
    with suppress(pint.UndefinedUnitError):
        try:
            return [Decimal(f"{_units().Quantity(float(value), names[0]).to(names[1]).magnitude:.12g}")]
        except pint.DimensionalityError:
            # A bare degree may be one of temperature.
            return [value] if all(re.match("deg|°", name) for name in names) else []
    return [value]


@cache
def _units() -> Any:
    import pint

    return pint.UnitRegistry()


def _implied(number: Written, value: Decimal, question: str) -> Decimal:
    """The distance that the way a number is written allows."""
    digits, last = len(value.as_tuple().digits), int(value.as_tuple().exponent)
    rounding = _half(last)
    if digits >= _UNROUNDED_FROM and value != value.to_integral() and (number.is_fraction or last < -6):
        # Nobody rounded 0.333333333333, and no response will match its digits.
        return min(_half(value.adjusted() - 2), _HALF_A_HUNDREDTH)
    if number.is_rough and not number.is_fraction:
        # The closing zeros of ~384,400 are padding, but ~100 should not take 51.
        return max(rounding, _half(min(int(value.normalize().as_tuple().exponent), value.adjusted() - 1)))
    if number.is_fraction or number.is_whole(value):
        return Decimal(0)
    if number.is_scaled or (_ASKS_TO_ROUND.search(question) and not number.is_money):
        return rounding
    if digits == 1 and not number.is_money:  # 0.54 is not a right answer for 0.5.
        return Decimal(0)
    is_measure = number.unit not in (None, "%") and not number.is_money
    # Spreadsheets drop the last zero of 2.50, and data frames add one to 18.
    return rounding if is_measure else min(rounding, _HALF_A_HUNDREDTH)


def _half(place: int) -> Decimal:
    return Decimal(5).scaleb(place - 1)


def _shown(value: Decimal) -> str:
    return f"{value:f}" if -12 < value.adjusted() < 25 else f"{value:g}"
