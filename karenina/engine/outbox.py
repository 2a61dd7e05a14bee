"""A lane's results, kept until the hub says that they are durable."""

import asyncio
import time
from collections import deque
from typing import NamedTuple

from karenina.engine.messages import AnswerLine, Grant, RowLine

# Paying for results that cannot be saved is waste, so calls wait once the hub has been silent for this long.
PATIENCE_SECONDS = 10.0


class _Batch(NamedTuple):
    answers: list[AnswerLine]
    rows: list[RowLine]
    sent_at: float


class Outbox:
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

    def take(self) -> tuple[list[AnswerLine], list[RowLine]]:
        """What the next report carries."""
        self.news.clear()
        self._sending = _Batch(self._answers, self._rows, time.monotonic())
        self._answers, self._rows = [], []
        return self._sending.answers, self._sending.rows

    def delivered(self, grant: Grant) -> None:
        if self._sending.answers or self._sending.rows:
            self._unsaved.append((grant.flush, self._sending))
        while self._unsaved and self._unsaved[0][0] <= grant.flushed:
            self._unsaved.popleft()
        self._heard_at = time.monotonic()
        self._heard.set()
        self._heard = asyncio.Event()

    def send_again(self) -> None:
        """The hub has restarted, and knows only what was durable."""
        batches = [*(batch for _, batch in self._unsaved), self._sending]
        self._answers[:0] = [line for batch in batches for line in batch.answers]
        self._rows[:0] = [line for batch in batches for line in batch.rows]
        self._unsaved.clear()

    async def handed_over(self) -> None:
        """Wait until the hub has all that was added so far."""
        # The first reply may be to a report that had already left.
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
