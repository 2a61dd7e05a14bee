"""Primitives for dates. A value that is not a date fails."""

from datetime import date, datetime, timedelta
from functools import lru_cache
from typing import Any, Literal

from karenina.schemas.primitives.base import VerificationPrimitive

# Fills the parts that a date leaves out, so that verdicts do not depend on today. It is a leap year, for
# "February 29", and too early for "March 4" to match a real date by chance.
_FILLER = datetime(4, 1, 1)


class DateMatch(VerificationPrimitive):
    """The same date as written, whatever the time and zone. `format`, for `strptime`, applies to both sides."""

    format: str | None = None

    def check(self, extracted: Any, expected: Any) -> bool:
        found, wanted = _parse(str(extracted), self.format), _parse(str(expected), self.format)
        return found is not None and wanted is not None and found.date() == wanted.date()


class DateTolerance(VerificationPrimitive):
    """At most `tolerance` days, hours or minutes from the ground truth."""

    tolerance: int
    unit: Literal["days", "hours", "minutes"] = "days"

    def check(self, extracted: Any, expected: Any) -> bool:
        gap = _time_between(extracted, expected)
        return gap is not None and abs(gap) <= timedelta(**{self.unit: self.tolerance})


class DateRange(VerificationPrimitive):
    """Within the bounds that are given; a bare date means its midnight. Ignores the ground truth."""

    min: str | datetime | date | None = None
    max: str | datetime | date | None = None

    def check(self, extracted: Any, expected: Any) -> bool:
        earliest, latest = self.min or extracted, self.max or extracted
        gaps = _time_between(earliest, extracted), _time_between(extracted, latest)
        return all(gap is not None and gap >= timedelta(0) for gap in gaps)


def _time_between(start: object, end: object) -> timedelta | None:
    first, second = _parse(str(start)), _parse(str(end))
    if first is None or second is None:
        return None
    try:
        return second - first
    except (TypeError, ValueError):  # Only one has a zone, or an offset is a day or more.
        return None


@lru_cache(maxsize=256)
def _parse(text: str, format: str | None = None) -> datetime | None:
    from dateutil import parser

    try:
        return datetime.strptime(text, format) if format else parser.parse(text, default=_FILLER)
    except (ValueError, ArithmeticError):
        return None
