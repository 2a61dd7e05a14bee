"""Dates as people write them."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, time
from typing import Literal, NamedTuple

from dateutil import parser

from karenina.matching.expected import Expected, Found, Mention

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
    return next((found for found in _dates_in(text) if found[0] == text), None) if len(text) < 60 else None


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
