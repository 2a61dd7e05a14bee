"""A lane's results, kept until they are durable."""

import asyncio
import time
from collections import deque
from typing import NamedTuple, TypeVar

from karenina.engine.messages import AnswerLine, LaneOrders, RowLine

# Paying for results that cannot be saved is waste, so calls wait once the coordinator has been silent for this long.
PATIENCE_SECONDS = 10.0
# An update is copied several times on its way, so with long answers its size decides the coordinator's memory.
_UPDATE_BYTES = 8 << 20

Line = TypeVar("Line", AnswerLine, RowLine)


class _Batch(NamedTuple):
    answers: list[AnswerLine]
    rows: list[RowLine]
    sent_at: float


class Outbox:
    """A lane's results, kept until the coordinator says that they are durable."""

    def __init__(self) -> None:
        self.news = asyncio.Event()
        """Set when there is something to report."""
        self._answers: list[AnswerLine] = []
        self._rows: list[RowLine] = []
        self._sending = _Batch([], [], 0.0)
        self._unsaved: deque[tuple[int, _Batch]] = deque()
        self._heard_at = time.monotonic()
        self._heard = asyncio.Event()

    def add_answer(self, line: AnswerLine) -> None:
        self._answers.append(line)
        self.news.set()

    def add_row(self, line: RowLine) -> None:
        self._rows.append(line)
        self.news.set()

    @property
    def fits_one_update(self) -> bool:
        return sum(len(line.data) for lines in (self._answers, self._rows) for line in lines) <= _UPDATE_BYTES

    def take(self) -> tuple[list[AnswerLine], list[RowLine]]:
        """What the next update carries. No row goes before its answer."""
        answers, room = _take_within(self._answers, _UPDATE_BYTES)
        rows, _ = _take_within(self._rows, -1 if self._answers else room)
        self._sending = _Batch(answers, rows, time.monotonic())
        if not self._answers and not self._rows:
            self.news.clear()
        return answers, rows

    def delivered(self, orders: LaneOrders) -> None:
        if self._sending.answers or self._sending.rows:
            self._unsaved.append((orders.flush, self._sending))
        while self._unsaved and self._unsaved[0][0] <= orders.flushed:
            self._unsaved.popleft()
        self._heard_at = time.monotonic()
        self._heard.set()
        self._heard = asyncio.Event()

    def send_again(self) -> None:
        """The coordinator has restarted, and knows only what was durable."""
        batches = [*(batch for _, batch in self._unsaved), self._sending]
        self._answers[:0] = [line for batch in batches for line in batch.answers]
        self._rows[:0] = [line for batch in batches for line in batch.rows]
        self._unsaved.clear()

    async def handed_over(self) -> None:
        """Wait until the coordinator has all that was added so far."""
        # The first reply may be to an update that had already left.
        for _ in range(2):
            self.news.set()
            await self._heard.wait()

    async def keeping_up(self) -> None:
        """Wait while results are not being saved."""
        while True:
            since = self._unsaved[0][1].sent_at if self._unsaved else self._heard_at
            if time.monotonic() - since < PATIENCE_SECONDS:
                return
            await self._heard.wait()


def _take_within(lines: list[Line], room: int) -> tuple[list[Line], int]:
    """Remove lines from the front while there is room. The last one may overfill it."""
    count = 0
    while count < len(lines) and room >= 0:
        room, count = room - len(lines[count].data), count + 1
    taken, lines[:count] = lines[:count], []
    return taken, room
