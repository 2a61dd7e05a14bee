"""What a column says about its dates."""

import re
from collections.abc import Iterable
from datetime import date, timedelta

from karenina.importing.cells import CellError, quoted
from karenina.matching.dates import DateOrder, days_of, whole_date


class Orders:
    """Which comes first in a column as a whole, the day or the month."""

    def __init__(self, texts: Iterable[str], given: DateOrder | None) -> None:
        found = [match for text in texts if text[:1].isdigit() and (match := whole_date(text))]
        pairs = [(int(match["a"]), int(match["b"])) for match in found if "a" in match.groupdict()]
        seen: set[DateOrder] = {"dmy" if a > b else "mdy" for a, b in pairs if min(a, b) <= 12 < max(a, b) <= 31}
        self.given = given
        self.order = given or (seen.pop() if len(seen) == 1 else None)

    def check(self, text: str) -> None:
        """Raises CellError if the text looks like a date, but is not exactly one day or month."""
        if not (found := whole_date(text)):
            return
        days = days_of(found, self.order)
        if len(days) > 1:
            raise CellError(f"{quoted(text)} may have the day or the month first. Give --date-order dmy or mdy.")
        if len(found["year"] or "") == 2:
            fix = "Write the year in full, or give it the type text"
            raise CellError(f"{quoted(text)} does not say its century. {fix}.")
        if not days:
            fix = "Correct it or --date-order, or give it the type text"
            raise CellError(f"{quoted(text)} is not a day in the calendar. {fix}.")


def serial_date(text: str) -> str | None:
    """The day that a number such as 45720 stands for, in a cell that lost its date format."""
    return str(date(1899, 12, 30) + timedelta(int(text))) if re.fullmatch(r"[1-7][0-9]{4}", text) else None
