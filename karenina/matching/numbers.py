"""Numbers as people write them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from math import gcd
from typing import Literal

from karenina.matching.words import in_figures, plain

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
    rf"(?<![\w.^{{/:]){_SIGNED}(?P<digits>\d{{1,3}}(?: \d{{3}})+(?![\d.,/])|\.?\d+(?:[.,]\d+)*){_REST}"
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
    r"(?<![\w.,/])(?:(?P<sign>(?<!\d )(?:negative|minus) (?=\d))"
    r"|(?P<hours>\d{1,4}) hours?,? (?:and )?(?P<minutes>\d\d?) minutes?\b"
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
        """As in 3,5, which is one number or two."""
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
    count, word = int(found["count"] or 1), found["word"].lower()
    if word.startswith("and"):
        return f"{count}.5"
    return str(count * _TIMES[word]) if word in _TIMES else f"{count}/{_PARTS[word.removesuffix('s')]}"


def written(text: str, question: str = "", *, any_unit: bool = False) -> Written | None:
    """The number that is the whole text. A word after it must be a unit, or what the question counts."""
    found = _ALONE.fullmatch(text := figures(text)) if len(text) < _LONGEST else None
    if not found or (found["unit"] and not any_unit and not _is_unit(found["unit"], text, question)):
        return None
    return _of(found, is_rough=bool(found["rough"]))


def numbers_in(text: str) -> Iterator[tuple[int, int, Written]]:
    """Where each number starts and ends, in a text that has been through `figures`."""
    # With a space after each, the commas of 2,3,5 cannot be taken for marks. The positions stay the same.
    spaced = re.sub(r"(?<![\d,.])\d+(?:,\d+){2,}", _as_list, text)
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
