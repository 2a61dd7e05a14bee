"""Numbers and dates as people write them, and how close a reply has to be."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, time
from decimal import Decimal
from functools import cache, cached_property, lru_cache
from math import gcd
from typing import Any, Literal, NamedTuple

from dateutil import parser

from karenina.matching.formulas import Formula
from karenina.matching.replies import Expected, Found, Mention, has_any, has_verb, in_figures, narrowed, plain

Mark = Literal["point", "comma"]

_CURRENCY = r"(?:US|[ACR])?[$€£¥₹]|USD|EUR|GBP|CHF|JPY"
_MONEY = re.compile(rf"{_CURRENCY}|dollars?|euros?")
_UNIT = re.compile(
    rf"{_MONEY.pattern}|%|per ?cent(?:age)?|pct|°(?: ?[CF])?|degrees?(?: (?:[Cc]elsius|[Ff]ahrenheit|[CF]))?|"
    r"(?:square |cubic )?(?:feet|foot|inch(?:es)?|(?:kilo|centi|milli|micro|nano)?(?:second|minute|hour|day|week|month|"
    r"year|light[- ]year|cent|mile|yard|acre|hectare|pound|ounce|ton(?:ne)?|gallon|met(?:er|re)|gram|lit(?:er|re)|"
    r"mole|molar|joule|watt|volt|newton|calorie|kelvin|byte|bit)s?)(?: per (?:second|minute|hour))?|"
    r"(?:[kcdmnpμu]?(?:[mgsLlM]|mol)|[kMGTm]?(?:Hz|Pa|J|W|Wh|B|V|N|Ω)|K|mA|h|hrs?|min|sec|k?cal|k?Da|[kMG]?eV|"
    r"[kM]?bp|kb|ft|mi|lbs?|oz|mph|kph|mmHg|atm|bar|psi|bpm|rpm|ppm|dB|IU|ha|AU)(?:\^?[23])?"
    r"(?:/(?:s|h|min|day|[md]?[Ll]|mol|k?g|c?m)(?:\^?[23])?){0,2}"
)
_SIGNED = rf"(?P<sign>[-+]?)(?P<currency>(?:{_CURRENCY}) ?)?(?P<late_sign>-?)"
_REST = (
    r"(?:(?: (?P<above>\d{1,9}))?/(?P<below>[1-9]\d{0,8})|(?:[eE]| ?[x*\u00d7] ?10\^)(?P<power>[-+]?\d{1,3}))?"
    r"(?: ?(?P<scale>(?i:thousand|million|billion|trillion)|k|bn|(?(currency)[KmMbB]|(?!)))(?!\w))?"
)
_ALONE = re.compile(
    r"(?i:[a-z] ?(?:= ?|(?=≈)))?(?P<rough>[~≈] ?|(?i:about|around|roughly|approx(?:imately|\.)?) )?"
    rf"{_SIGNED}(?P<digits>[.,]?\d(?:[\d.,' ]*?\d)??){_REST} ?(?P<unit>(?:[^\W\d]|[%°$€£¥₹])[^,;|\n]{{0,24}}?)?\.?",
    re.ASCII,
)
_IN_TEXT = re.compile(
    rf"(?![ a-z])(?<![\w.^{{/:]){_SIGNED}(?P<digits>\d{{1,3}}(?: \d{{3}})+(?![\d.,/])|\.?\d+(?:[.,]\d+)*){_REST}"
    rf"(?:[ -]?(?P<unit>{_UNIT.pattern}|(?<=\d)(?:st|nd|rd|th))(?!\w)|(?![A-Za-z\d^_}}]|[.,:/]\d|'s| ?\\[a-z]))",
    re.ASCII,
)
_SCALES = {"thousand": 3, "k": 3, "million": 6, "m": 6, "billion": 9, "b": 9, "bn": 9, "trillion": 12}
_GROUPED: dict[Mark, re.Pattern[str]] = {
    "point": re.compile(r"(?:\d*|[1-9]\d{0,2}([, '])\d{3}(?:\1\d{3})*|[1-9]\d?(?:,\d\d)+,\d{3})(?:\.\d+)?"),
    "comma": re.compile(r"(?:\d*|[1-9]\d{0,2}([. '])\d{3}(?:\1\d{3})*)(?:,\d+)?"),
}
_ADDRESS = re.compile(r"(?:(?:1\d\d|2[0-5]\d)\.){3}\d{3}")
_LONGEST = 400
_TIMES = {"dozen": 12, "hundred": 100}
_PARTS = {"half": 2, "3rd": 3, "third": 3, "quarter": 4, "4th": 4, "fourth": 4, "5th": 5, "fifth": 5, "tenth": 10}
_IN_WORDS = re.compile(
    r"\b(?=[\dnmah])(?<![\w.,/])(?:(?P<sign>(?<!\d )(?:negative|minus) (?=\d))"
    r"|(?P<hours>\d{1,4}) hours?,? (?:and )?(?P<minutes>\d\d?) minutes?\b"
    r"|(?:a )?half[- ](?:a[- ])?(?P<halved>dozen|hundred|thousand|[mb]illion|trillion)\b"
    r"|(?:(?P<count>\d{1,6})|a(?= (?:dozen|hundred)))[- ]"
    r"(?P<word>and a half|dozen|hundred|half|(?<=1[- ])(?:quarter|3rd|4th|5th)"
    r"|(?:third|quarter|fourth|fifth|tenth)s)\b)",
    re.IGNORECASE | re.ASCII,
)
_LATEX = [
    (r"\$(?=[-\\\d])([^$\n]{1,200})(?<! )\$(?!\d)|\\[(\[](.{1,200}?)\\[)\]]", r"\1\2"),
    (r"\\(?:text\w*|mbox|mathrm|mathbf)\s*\{([^{}]*)\}", r" \1"),
    (r"\^\s*\{?\\circ\}?|\\degree", "°"),
    (r"\\[dtc]?frac ?(?:\{(-?\d+)\}|(\d)) ?(?:\{(\d+)\}|(\d))", r" \1\2/\3\4"),
    (r",\\! ?|\{,\}", ","),
    (r"\\(?=[%$])|\\[!,;]", ""),
    (r" ?\\(?:times|cdot) ?10\^\{?(-?\d+)\}?", r"e\1"),
    (r"\^\{ ?(st|nd|rd|th)\}", r"\1"),
    (r"(?<![\w)] )(?<![\w)])- +(?=\d)", "-"),
    (r"\\? +", " "),
]


@dataclass(frozen=True, slots=True)
class Written:
    """Text that looks like a number. `values` has its value under each decimal mark that it fits."""

    values: dict[Mark, Decimal]
    digits: str
    unit: str | None = None
    scale: int = 0
    """The power of ten that a word such as "million" adds."""
    is_fraction: bool = False
    is_reduced: bool = True
    is_scaled: bool = False
    is_rough: bool = False

    def value(self, mark: Mark) -> Decimal:
        return self.values[mark] if mark in self.values else next(iter(self.values.values()))

    def is_whole(self, value: Decimal) -> bool:
        return not (self.is_fraction or self.is_scaled) and value.as_tuple().exponent == 0

    @property
    def is_money(self) -> bool:
        return bool(_MONEY.fullmatch(self.unit or ""))

    @property
    def is_ambiguous(self) -> bool:
        return len(set(self.values.values())) > 1

    @property
    def is_pair(self) -> bool:
        """Whether it could be one number or two, as 3,5 could."""
        return "point" not in self.values and not self.unit and bool(re.fullmatch(r"\d+,\d+", self.digits))

    @property
    def is_year(self) -> bool:
        return not self.unit and bool(re.fullmatch(r"1\d{3}|20\d\d", self.digits))

    @property
    def is_ordinal(self) -> bool:
        return (self.unit or "").partition(" ")[0] in ("st", "nd", "rd", "th")

    @property
    def is_address(self) -> bool:
        return bool(_ADDRESS.fullmatch(self.digits))


def figures(text: str) -> str:
    """The text with its numbers in plain figures, whether they were in words or in LaTeX."""
    text = _IN_WORDS.sub(_worked_out, in_figures(plain(text)))
    if "\\" in text or "$" in text or "{" in text:
        for pattern, replacement in _LATEX:
            text = re.sub(pattern, replacement, text)
    return text.strip()


def _worked_out(found: re.Match[str]) -> str:
    if found["sign"]:
        return "-"
    if found["minutes"]:
        return f"{60 * int(found['hours']) + int(found['minutes'])} minutes"
    if whole := (found["halved"] or "").lower():
        return str(_TIMES[whole] // 2) if whole in _TIMES else f"0.5 {whole}"
    count, word = int(found["count"] or 1), found["word"].lower()
    if word.startswith("and"):
        return f"{count}.5"
    return str(count * _TIMES[word]) if word in _TIMES else f"{count}/{_PARTS[word.removesuffix('s')]}"


def written(text: str, question: str = "", *, any_unit: bool = False) -> Written | None:
    """The number that is the whole text. A word after it must be a unit, or what the question counts."""
    if len(text) >= _LONGEST or not (alone := _alone(text)):
        return None
    text, unit, number = alone
    return None if unit and not any_unit and not _is_unit(unit, text, question) else number


# One answer is read many times over, as its type is found and its check is made.
@lru_cache(maxsize=1024)
def _alone(text: str) -> tuple[str, str | None, Written | None] | None:
    found = _ALONE.fullmatch(text := figures(text))
    return (text, found["unit"], _of(found, is_rough=bool(found["rough"]))) if found else None


def numbers_in(text: str) -> Iterator[tuple[int, int, Written]]:
    """Where each number starts and ends, in a text that has been through `figures`."""
    # With a space after each, the commas of 2,3,5 cannot be taken for marks. The positions stay the same.
    spaced = re.sub(r"\d(?<![\d,.].)\d*(?:,\d+){2,}", _as_list, text)
    for found in _IN_TEXT.finditer(spaced):
        if len(found[0]) < _LONGEST and (number := _of(found)):
            yield found.start(), found.end(), number


def _as_list(found: re.Match[str]) -> str:
    return found[0] if _GROUPED["point"].fullmatch(found[0]) else found[0].replace(",", ";")


def _of(found: re.Match[str], *, is_rough: bool = False) -> Written | None:
    digits, sign = found["digits"], found["sign"] or found["late_sign"]
    scale, power = _SCALES.get((found["scale"] or "").lower(), 0), int(found["power"] or 0)
    values: dict[Mark, Decimal] = {}
    for mark, form in _GROUPED.items():
        if form.fullmatch(digits):
            bare = re.sub(r"[, ']", "", digits) if mark == "point" else re.sub(r"[. ']", "", digits).replace(",", ".")
            values[mark] = Decimal(f"{sign}{bare}e{power + scale}")
    is_reduced = True
    if found["below"]:
        if not digits.isdigit():
            return None
        below = int(found["below"])
        above = int(digits) * below + int(found["above"]) if found["above"] else int(digits)
        values, is_reduced = {"point": Decimal(f"{sign}{above}e{scale}") / below}, gcd(above, below) == 1
    unit = re.sub(r"^(?:per ?cent(?:age)?|pct)$", "%", found["unit"] or "") or (found["currency"] or "").strip() or None
    is_scaled = bool(scale or found["power"])
    return (
        Written(values, digits, unit, scale, bool(found["below"]), is_reduced, is_scaled, is_rough) if values else None
    )


def _is_unit(word: str, text: str, question: str) -> bool:
    if re.fullmatch(r"\d+[A-Za-z]", text) and word not in ("m", "g"):  # The 1960s, 4K, the 2s orbital.
        return False
    return is_unit(word) or f"how many {word.lower()}" in question.lower()


def is_unit(word: str) -> bool:
    return bool(_UNIT.fullmatch(word))


_UNROUNDED_FROM = 12
_HALF_A_HUNDREDTH = Decimal("0.005")
_ASKS_TO_ROUND = re.compile(r"(?i)\b(round(ed)? (\w+ ){0,2}to|nearest|decimal places?|significant|approximately)\b")
_ASKS_FORM = re.compile(r"(?i)\b(simplify|simplest|reduce|lowest terms|as an? (\w+ )?fraction|mixed number)\b")
_ASKS_SCALE = re.compile(r"(?i)\b(?:in|many) (?:thousand|million|billion|trillion)")
_IN_A_RANGE = re.compile(
    r"(?=[\dBb])(?:(?<![\d-])\d[\d,.]{0,30}(?:-| to )\$?\d[\d,.]{0,30}"
    r"|\b[Bb]etween \$?\d[\d,.]{0,30}(?: \w+)? and \$?\d[\d,.]{0,30})"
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
    """A number as the expected answer, and how close to it a reply has to be."""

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
        if has_any(reply, " one", "step ") or re.search(r"\n\d", reply):
            return figures(_NOT_A_VALUE.sub(r"\1", reply))
        return _COUNTS.get(reply.strip(" .\n").lower()) or figures(reply)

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
        if self._formula.is_bare(reply) and _IS_ARITHMETIC.search(reply) and not _IN_A_RANGE.fullmatch(reply):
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

    @cached_property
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


DateOrder = Literal["dmy", "mdy"]

_CLOCK = r"(?:,?[ T](?:at )?(?P<clock>\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AP]M)?)(?: ?(?:Z|UTC|[-+]\d\d:?\d\d))?)?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_MONTH = r"(?P<month>(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6})\b\.?"
_YEAR = r"(?:(?: ?, ?|[-/ ])(?:of |in )?(?P<year>\d{3,4}|\d\d(?![\d:]| [a-z])))?"
_FORMS = [
    re.compile(rf"(?<![\w.])(?:[a-z]{{3,6}}day,? )?(?:the )?{form}{_CLOCK}(?!\w|\.\d)", re.IGNORECASE | re.ASCII)
    for form in (
        r"(?P<year>\d{4})([-/.])(?P<month>\d\d?)\2(?P<day>\d\d?)",
        # 3.11.12 is a version, and 3-5-10 a score.
        r"(?!(?:\d[-.]\d\d?|\d\d[-.]\d)[-.]\d\d\b)(?P<a>\d\d?)([-/.]) ?(?P<b>\d\d?)\2 ?(?P<year>\d{4}|\d\d)",
        rf"(?P<year>\d{{4}})[- ]{_MONTH}[- ]{_DAY}",
        rf"{_DAY}[.,]?[-/ ](?:of )?{_MONTH}{_YEAR}",
        rf"{_MONTH}[-/ ](?:the )?{_DAY}{_YEAR}",
        rf"{_MONTH},? (?:of )?(?P<year>\d{{4}})",
    )
]
_NAMES = parser.parserinfo()


class Day(NamedTuple):
    """A date, with None for each part that is not given."""

    year: int | None
    month: int
    day: int | None
    clock: time | None

    def __str__(self) -> str:
        day = "-".join(f"{part:02}" for part in (self.year, self.month, self.day) if part)
        return f"{day} {self.clock.isoformat('seconds' if self.clock.second else 'minutes')}" if self.clock else day

    def is_within(self, other: "Day") -> bool:
        """Whether this has every part that the other gives."""
        return all(theirs is None or mine == theirs for mine, theirs in zip(self, other, strict=True))


def whole_date(text: str) -> re.Match[str] | None:
    """The match, if all of the text looks like a date."""
    text = " ".join(text.split()).removesuffix(".")
    if len(text) >= 60 or text.isdigit():
        return None
    return next((found for found in _dates_in(text) if found[0] == text), None)


def _dates_in(text: str) -> Iterator[re.Match[str]]:
    matches = (found for form in _FORMS for found in form.finditer(text))
    end = 0
    for found in sorted(matches, key=lambda found: (found.start(), -found.end())):
        month = found.groupdict().get("month") or "1"
        # 17.37.59 is no day at all, where 30/02/2025 is a slip.
        is_other = "a" in found.groupdict() and len(found["year"]) == 2 and not days_of(found, None)
        if found.start() >= end and (month.isdigit() or _NAMES.month(month)) and not is_other:
            end = found.end()
            yield found


def days_of(found: re.Match[str], order: DateOrder | None) -> list[Day]:
    """The days in the calendar that a match may stand for. Without an order, 03/04/2025 has two."""
    parts = found.groupdict()
    if "a" in parts:
        ways = {"mdy": (parts["a"], parts["b"]), "dmy": (parts["b"], parts["a"])}
        pairs = [ways[order]] if order else list(ways.values())
    else:
        pairs = [(parts["month"], parts.get("day"))]
    days = []
    for name, day in pairs:
        with suppress(ValueError, OverflowError):
            month = int(name) if name.isdigit() else _NAMES.month(name) or 0
            year = int(parts["year"]) if parts["year"] else None
            year = _NAMES.convertyear(year) if year is not None and len(parts["year"]) == 2 else year
            date(2000 if year is None else year, month, int(day or 1))
            clock = parser.parse(parts["clock"]).time().replace(microsecond=0) if parts["clock"] else time()
            days.append(Day(year, month, int(day) if day else None, clock if clock != time() else None))
    return list(dict.fromkeys(days))


class Date(Expected):
    """Passes the same day, and a reply that is more exact than the expected answer."""

    def __init__(self, text: str, question: str, day: Day, order: DateOrder | None) -> None:
        super().__init__(text, question)
        self._day, self._order = day, order

    def __str__(self) -> str:
        return str(self._day)

    def is_bare(self, reply: str) -> bool:
        return bool(whole_date(reply) or re.fullmatch(r"\d{4}\.?", reply))

    def mentions(self, reply: str) -> list[Mention]:
        asked = {day for found in _dates_in(self.prepared(self.question)) for day in days_of(found, None)}
        mentions = []
        for found in _dates_in(reply):
            if days := days_of(found, self._order) or days_of(found, None):
                is_right = any(day.is_within(self._day) for day in days)
                mentions.append(Mention(*found.span(), is_right, not asked.isdisjoint(days)))
        return mentions

    def find(self, reply: str) -> Found:
        found = Found(True, reply) if reply == str(self._day) else super().find(reply)
        year = re.search(r"\b\d{4}\b", reply)
        return Found(False, year[0]) if year and found == Found(False) else found
