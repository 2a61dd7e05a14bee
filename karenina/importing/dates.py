"""Dates as people write them."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime, time, timedelta

from dateutil import parser

from karenina.importing.cells import CellError, quoted
from karenina.importing.checks import Check
from karenina.importing.options import DateOrder

_CLOCK = r"(?:,?[ T](?:at )?(?P<clock>\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AP]M)?)(?: ?(?:Z|UTC|[-+]\d\d:?\d\d))?)?"
_YEAR_FIRST = re.compile(rf"(?P<year>\d{{4}})([-/.])(?P<month>\d\d?)\2(?P<day>\d\d?){_CLOCK}", re.IGNORECASE)
_YEAR_LAST = re.compile(rf"(?P<a>\d\d?)([-/.]) ?(?P<b>\d\d?)\2 ?(?P<year>\d{{4}}|\d\d){_CLOCK}", re.IGNORECASE)
_DAY, _MONTH = r"(?P<day>\d\d?)(?:st|nd|rd|th)?\.?", r"(?P<month>[a-z]{3,9})\.?"
_YEAR = r"(?:,?[-/ ](?P<year>\d{3,4}|\d\d))?"
_IN_WORDS = [
    re.compile(rf"(?:[a-z]{{3,6}}day,? )?(?:the )?{form}{_CLOCK}\.?", re.IGNORECASE)
    for form in (
        rf"{_DAY}[-/ ](?:of )?{_MONTH}{_YEAR}",
        rf"{_MONTH}[-/ ]{_DAY}{_YEAR}",
        rf"{_MONTH},? (?P<year>\d{{4}})",
    )
]
_NAMES = parser.parserinfo()
_ASK = "The date that the response gives as its final answer"


class Orders:
    """What a column as a whole says about which comes first, the day or the month."""

    def __init__(self, texts: Iterable[str], given: DateOrder | None) -> None:
        pairs = [(int(found["a"]), int(found["b"])) for found in map(_year_last, texts) if found]
        seen: set[DateOrder] = {"dmy" if a > b else "mdy" for a, b in pairs if min(a, b) <= 12 < max(a, b) <= 31}
        self._given = given
        self._order = given or (seen.pop() if len(seen) == 1 else None)

    def month_and_day(self, a: int, b: int, text: str) -> tuple[int, int]:
        if not self._given and (a == b or max(a, b) > 12):
            return min(a, b), max(a, b)
        if self._order is None:
            raise CellError(f"{quoted(text)} may have the day or the month first. Give --date-order dmy or mdy.")
        return (b, a) if self._order == "dmy" else (a, b)


def _year_last(text: str) -> re.Match[str] | None:
    # 3.11.12 is a version, and 3-5-10 a score.
    return None if re.fullmatch(r"\d[-.]\d\d?[-.]\d\d|\d\d[-.]\d[-.]\d\d", text) else _YEAR_LAST.fullmatch(text)


def serial_date(text: str) -> str | None:
    """The day that a number such as 45720 stands for, in a cell that lost its date format."""
    return str(date(1899, 12, 30) + timedelta(int(text))) if re.fullmatch(r"[1-7][0-9]{4}", text) else None


def date_check(text: str, orders: Orders) -> Check | None:
    """None if the text does not look like a date."""
    parts = _parts(" ".join(text.split()), orders) if len(text) < 60 else None
    if parts is None:
        return None
    year, month, day, clock = (parts.get(name) for name in ("year", "month", "day", "clock"))
    if year and len(year) == 2:
        raise CellError(f"{quoted(text)} does not say its century. Write the year in full, or give it the type text.")
    with suppress(ValueError):
        found = date(int(year or 2000), int(month or 0), int(day or 1))
        if not day:
            return _partial(found.isoformat()[:7], f"{_ASK}, as its year and month: YYYY-MM.")
        if not year:
            return _partial(found.isoformat()[5:], f"{_ASK}, as its month and day: MM-DD.")
        return _whole(datetime.combine(found, parser.parse(clock).time() if clock else time()))
    raise CellError(
        f"{quoted(text)} is not a day in the calendar. Correct it or --date-order, or give it the type text."
    )


def _parts(text: str, orders: Orders) -> dict[str, str] | None:
    if found := _YEAR_FIRST.fullmatch(text):
        return found.groupdict()
    if found := _year_last(text):
        month, day = orders.month_and_day(int(found["a"]), int(found["b"]), text)
        return found.groupdict() | {"month": str(month), "day": str(day)}
    for form in _IN_WORDS:
        if (found := form.fullmatch(text)) and (number := _NAMES.month(found["month"])):
            return found.groupdict() | {"month": str(number)}
    return None


def _partial(truth: str, description: str) -> Check:
    return Check("date", "str", description, truth, "ExactMatch()", truth)


def _whole(moment: datetime) -> Check:
    if moment.time() == time():
        day = moment.date().isoformat()
        description = f"{_ASK}, as YYYY-MM-DD. Null unless the response settles the year, the month and the day."
        return Check("date", "str", description, day, "DateMatch()", day)
    form, truth = (
        ("HH:MM:SS", moment.isoformat(" ", "seconds")) if moment.second else ("HH:MM", moment.isoformat(" ", "minutes"))
    )
    description = f"{_ASK}, with its time: YYYY-MM-DD {form}, on the 24-hour clock and with no time zone."
    return Check("date", "str", description, truth, "DateTolerance(tolerance=0, unit='minutes')", truth)
