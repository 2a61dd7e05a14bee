"""The journal's only writer. It takes what counts, in any order and any number of times, and makes it durable."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from karenina.engine.messages import AnswerLine, RowLine
from karenina.exceptions import OutputBusyError, StorageError
from karenina.files import patiently
from karenina.schemas.results.failure import Outcome
from karenina.schemas.run import RunState
from karenina.storage.index import JournalIndex
from karenina.storage.journal import Journal
from karenina.storage.logs import Log, LogGoneError, Span, with_checksum

T = TypeVar("T")

FULL_BYTES = 16 << 20
# The state grows with the questions, so it is rewritten only after this many times its size in rows.
_ROW_BYTES_PER_STATE_BYTE = 40
_STATE_SECONDS = 1.0
# At a halt, a write is given up once it has taken this long.
_LAST_WRITE_SECONDS = 8.0


async def _in_thread(step: Callable[..., T], *arguments: Any) -> T:
    """Like `asyncio.to_thread`, but a write to a store that hangs does not keep the process from ending."""
    outcome: Future[T] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(step(*arguments))
        except Exception as error:  # noqa: BLE001 (it is raised where it is awaited)
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(outcome)


class _Queue:
    """Lines waiting to be appended to a log. Each gets its offset when it is added."""

    def __init__(self, log: Log) -> None:
        self._log, self.location = log, log.location
        self.durable_end = self.end = log.size()
        self._lines: dict[int, bytes] = {}
        self._sealed = b""

    def add(self, line: bytes) -> Span:
        line = with_checksum(line)
        span = Span(self.end, len(line))
        self._lines[span.start] = line
        self.end += span.length
        return span

    def read(self, span: Span) -> bytes:
        if span.start < self.durable_end:
            return self._log.read(span)
        start = span.start - self.durable_end
        return self._lines.get(span.start) or self._sealed[start : start + span.length]

    @property
    def is_sealed(self) -> bool:
        return bool(self._sealed)

    def seal(self) -> None:
        self._sealed, self._lines = b"".join(self._lines.values()), {}

    async def write(self) -> None:
        await _in_thread(self._log.append, self._sealed)
        self.durable_end, self._sealed = self.durable_end + len(self._sealed), b""


class JournalWriter:
    """Adds answers and rows to the journal, and flushes them in batches."""

    def __init__(self, journal: Journal, state: RunState, index: JournalIndex) -> None:
        """Take over the journal. `index` may lag behind it, as it does when the coordinator restarts."""
        if journal.is_remote:
            patiently(journal.take_over)
        else:
            journal.take_over()
        deque(index.follow_answers(journal.answers, journal.answers.size()), maxlen=0)
        deque(index.follow_rows(journal.rows, journal.rows.size()), maxlen=0)
        self.index = index
        self.answers, self.rows = _Queue(journal.answers), _Queue(journal.rows)
        self.next_flush = 1
        """The flush that will hold what is accepted now."""
        self.flushed = 0
        self.error: str | None = None
        self._journal, self._state = journal, state
        self._has_pending_row: set[int] = set()
        self._state_due = (0.0, 0)
        self._hurry = asyncio.Event()
        self._closing = False
        self._last_failure: str | None = None

    @property
    def unsaved_bytes(self) -> int:
        return sum(queue.end - queue.durable_end for queue in (self.answers, self.rows))

    def add_answer(self, line: AnswerLine) -> None:
        if not self.index.digest_of(line.unit, line.turn):
            self.index.note_answer(line.unit, line.turn, line.digest, self.answers.add(line.data))

    def add_row(self, line: RowLine) -> None:
        unit, _ = self.index.grid.split(line.triple)
        stored = self.index.digest_of(unit, line.turn.asked if line.turn else None)
        if not self.index.takes(line.triple, line.turn) or line.answer_digest != stored:
            return
        if line.outcome is Outcome.PENDING:
            # One row says why a triple is pending. One for each unpaid try would make the journal grow with the outage.
            if line.triple in self._has_pending_row and not line.is_paid_for:
                return
            self._has_pending_row.add(line.triple)
        else:
            self._has_pending_row.discard(line.triple)
        self.index.note_row(line.triple, line.turn, line.outcome, self.rows.add(line.data))
        if self.unsaved_bytes >= FULL_BYTES:
            self.hurry()

    def answer_of(self, unit: int) -> bytes | None:
        span = self.index.answers[unit]
        return self.answers.read(span) if span else None

    def history_of(self, triple: int) -> tuple[bytes | None, bytes | None]:
        prior, last_try = self.index.priors[triple], self.index.rows[triple]
        return self._journal.prior.read(prior) if prior else None, self.rows.read(last_try) if last_try else None

    def turn_answers_of(self, unit: int) -> list[bytes]:
        return [self.answers.read(answer.span) for answer in self.index.turn_answers.get(unit, {}).values()]

    def turn_rows_of(self, triple: int) -> list[bytes]:
        return list(map(self.rows.read, self.index.turns_of(triple).spans))

    def hurry(self) -> None:
        self._hurry.set()

    def close_soon(self) -> None:
        self._closing = True
        self.hurry()

    async def run(self) -> None:
        """Flush on a timer until closed, or until the storage is down for good."""
        try:
            while not self._closing or self.unsaved_bytes:
                timer = asyncio.get_running_loop().call_later(self._journal.flush_seconds, self.hurry)
                await self._flush()
                if not self._closing:
                    await self._hurry.wait()
                self._hurry.clear()
                timer.cancel()
            # In an object store, only a write that was just accepted shows that the output is still this run's.
            if not self._journal.is_remote:
                await self._save_state()
        except StorageError as error:
            self.error = str(error)
        finally:
            self._journal.close()

    async def _flush(self) -> None:
        number, self.next_flush = self.next_flush, self.next_flush + 1
        # Sealed together and written in this order, so that no row is stored without its answer.
        self.answers.seal()
        self.rows.seal()
        completed = bytes(self.index.final)
        before = self.rows.durable_end
        await self._persist(self.answers)
        await self._persist(self.rows)
        self.flushed = number
        if time.monotonic() >= self._state_due[0] and self.rows.durable_end > max(self._state_due[1], before):
            await self._save_state(completed)

    async def _persist(self, queue: _Queue) -> None:
        if not queue.is_sealed:
            return
        writing, started = asyncio.create_task(self._write_until_stored(queue)), time.monotonic()
        while not (await asyncio.wait([writing], timeout=0.1))[0]:
            waited = time.monotonic() - started
            if waited > (_LAST_WRITE_SECONDS if self._closing else self._journal.patience_seconds):
                writing.cancel()
                raise StorageError(
                    self._last_failure or f"{queue.location}: cannot write it: no reply in {waited:.0f} s"
                )
        await writing

    async def _write_until_stored(self, queue: _Queue) -> None:
        self._last_failure = None
        while True:
            try:
                return await queue.write()
            except StorageError as error:
                if isinstance(error, OutputBusyError | LogGoneError) or self._closing:
                    raise
                self._last_failure = error.message
            await asyncio.sleep(1)

    async def _save_state(self, completed: bytes | None = None) -> None:
        state = self._state.advanced(completed or bytes(self.index.final))
        try:
            # Not wait_for, which in Python 3.11 swallows a cancellation that comes as the write ends.
            async with asyncio.timeout(_LAST_WRITE_SECONDS / 4):
                size = await _in_thread(self._journal.write_state, state)
        except (StorageError, TimeoutError):
            return  # A state that lags costs nothing, since resuming trusts the rows.
        self._state_due = (time.monotonic() + _STATE_SECONDS, self.rows.durable_end + size * _ROW_BYTES_PER_STATE_BYTE)
