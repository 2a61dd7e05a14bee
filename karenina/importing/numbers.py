"""Numbers as people write them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from typing import Any

from karenina.importing.cells import CellError, Rounded, quoted, text_of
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
_SUFFIXES = {"k": "thousand", "m": "million", "b": "billion", "bn": "billion"}
_MONEY = re.compile(rf"{_CURRENCY}|dollars?|euros?")
_UNIT = re.compile(
    rf"{_MONEY.pattern}|%|° ?[CF]?|(?:[kcdmnpµμu]?(?:[mgsLlM]|mol)|[kMGTm]?(?:Hz|Pa|J|W|Wh|B|V|N|Ω)|K|mA|h|hrs?|min|"
    r"sec|k?cal|k?Da|[kMG]?eV|[kM]?bp|kb|ft|mi|lbs?|oz|mph|kph|mmHg|atm|bar|psi|bpm|rpm|ppm|dB|IU|ha|AU)(?:\^?[23²³])?"
    r"(?:/(?:s|h|min|day|[md]?[Ll]|mol|k?g|c?m)(?:\^?[23²³])?){0,2}|per ?cent|degrees(?: \w+)?|"
    r"(?:square |cubic )?(?:feet|foot|inch(?:es)?|(?:kilo|centi|milli|micro|nano)?(?:second|minute|hour|day|week|month|"
    r"year|light[- ]year|cent|mile|yard|acre|hectare|pound|ounce|ton(?:ne)?|gallon|met(?:er|re)|gram|lit(?:er|re)|"
    r"mole|molar|joule|watt|volt|newton|calorie|kelvin|byte|bit)s?)(?: per (?:second|minute|hour))?"
)
_LEAD = re.compile(r"(?i)(?:[a-z] ?(?:= ?|(?=≈)))?(?P<rough>[~≈] ?|(?:about|around|roughly|approx(?:imately|\.)?) )?")
_ONES = "one two three four five six seven eight nine"
_TEENS = "ten eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen nineteen"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_WORDS = {word: at for at, word in enumerate(f"zero {_ONES} {_TEENS}".split())}
_WORDS |= {word: 10 * at for at, word in enumerate(_TENS.split(), 2)}
_WORDS |= {
    f"{ten}{gap}{one}": _WORDS[ten] + _WORDS[one] for ten in _TENS.split() for one in _ONES.split() for gap in "- "
}
_WORDS |= {f"{one} hundred": 100 * _WORDS[one] for one in _ONES.split()}
_GROUPED = {
    "point": re.compile(r"(?:[0-9]*|[1-9]\d{0,2}([, '])\d{3}(?:\1\d{3})*|[1-9]\d?(?:,\d\d)+,\d{3})(?:\.\d+)?"),
    "comma": re.compile(r"(?:[0-9]*|[1-9]\d{0,2}([. '])\d{3}(?:\1\d{3})*)(?:,\d+)?"),
}
_ADDRESS = re.compile(r"(?:(?:1\d\d|2[0-5]\d)\.){3}\d{3}")
_LONGEST = 400


@dataclass(frozen=True, slots=True)
class Written:
    """A cell that looks like a number. `values` has its value under each decimal mark that it fits."""

    values: dict[Mark, Decimal]
    digits: str
    unit: str | None = None
    is_fraction: bool = False
    is_scaled: bool = False
    is_rough: bool = False
    hides_digits: bool = False

    def is_whole(self, value: Decimal) -> bool:
        return not (self.is_fraction or self.is_scaled) and value.as_tuple().exponent == 0

    @property
    def is_money(self) -> bool:
        return bool(_MONEY.fullmatch(self.unit or ""))

    @property
    def is_ambiguous(self) -> bool:
        return len(set(self.values.values())) > 1

    @property
    def is_code(self) -> bool:
        """As in 007: the zeros are part of the answer."""
        return bool(re.match(r"0\d", self.digits) or _ADDRESS.fullmatch(self.digits))


def written(value: Any, question: str = "", *, any_unit: bool = False) -> Written | None:
    """A word after the number must be a unit, or what the question counts: "3 Musketeers" is text."""
    if len(text := text_of(value)) >= _LONGEST:
        return None
    text = _improper(plain(text))
    lead = _LEAD.match(text)
    found = _NUMBER.fullmatch(text := _in_figures(text[lead.end() :])) if lead else None
    if not (lead and found):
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
    if not values:
        return None
    return Written(
        values,
        digits,
        unit,
        is_fraction=bool(found["below"]),
        # A stored 0.0000001 prints as 1E-7, which nobody wrote.
        is_scaled=power > 0 or (power < 0 and isinstance(value, str)),
        is_rough=bool(lead["rough"]),
        hides_digits=isinstance(value, Rounded),
    )


def plain(text: str) -> str:
    """Less typography and LaTeX."""
    text = re.sub(r"^\$(.+)\$$", r"\1", text.translate(_SIGNS))
    text = re.sub(r"\\[dt]?frac\{(-?\d+)\}\{(\d+)\}", r" \1/\2", text).replace("\\%", "%")
    return re.sub("^- ", "-", text.strip().replace("  ", " "))


def _improper(text: str) -> str:
    """1 1/2 as 3/2."""
    mixed = re.fullmatch(r"(-?)(\d+) (\d+)/(\d+)", text)
    return f"{mixed[1]}{int(mixed[2]) * int(mixed[4]) + int(mixed[3])}/{mixed[4]}" if mixed else text


def _in_figures(text: str) -> str:
    """Eight as 8, and $5M as $5 million. Without a currency, 5M may be a concentration and 4K a screen."""
    if short := re.fullmatch(rf"(-?(?:{_CURRENCY}) ?[\d.,]+) ?([kKmMbB]|bn)|([\d.,]+)(k|bn)", text):
        return f"{short[1] or short[3]} {_SUFFIXES[(short[2] or short[4]).lower()]}"
    words = text.removesuffix(".").split(" ")
    for length in (2, 1):
        if (number := _WORDS.get(" ".join(words[:length]).lower())) is not None:
            return " ".join([str(number), *words[length:]])
    return text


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
