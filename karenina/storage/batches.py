"""The journal's record of batches: what was about to be sent, what the provider made of it, and each reply."""

import time
from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeAlias, cast

import msgspec

from karenina.encoding import to_json
from karenina.files import patiently
from karenina.schemas.run import Grid
from karenina.schemas.usage import Spend
from karenina.schemas.verification.result_components import UnitKey
from karenina.storage.logs import Log, Span, verified, with_checksum
from karenina.storage.rows import read_summary


class Probed(msgspec.Struct, tag="probed"):
    """An ordinary call has worked. `fallbacks` are the changes that the model needed, with its settings as they are."""

    model: str
    settings: str
    fallbacks: list[dict[str, Any]]
    spent_before: float


class Intent(msgspec.Struct, tag="intent"):
    """A batch that is about to be created. Its `token` is in every request's id, so it can be found again."""

    token: str
    model: str
    at: float
    account: str
    """A digest of the address and the key that it is sent with."""
    file: str | None
    tokens: int
    dollars: float
    requests: list[tuple[UnitKey | None, str]]
    """Each one's unit and key. One without a unit serves them all."""
    max_tokens: int = 0


class Created(msgspec.Struct, tag="created"):
    token: str
    id: str


class Missed(msgspec.Struct, tag="missed"):
    """The first look for a batch did not find it."""

    token: str
    at: float


class Received(msgspec.Struct, tag="received"):
    """What came of one request: a `reply`, or a `fault` that another try would repeat."""

    model: str
    unit: UnitKey | None
    key: str
    reply: dict[str, Any] | None = None
    fault: dict[str, Any] | None = None
    token: str | None = None
    index: int = 0
    max_tokens: int = 0
    """The model's limit at the time, which a resume may change."""


class Closed(msgspec.Struct, tag="closed"):
    """Nothing more will come of a batch. If it did not fit in the queue, `ceiling` is the tokens that should."""

    token: str
    ceiling: int | None = None


Entry: TypeAlias = Probed | Intent | Created | Missed | Received | Closed


@dataclass
class OpenBatch:
    intent: Intent
    id: str | None = None
    missed_at: float | None = None
    received: set[int] = field(default_factory=set)

    def described(self, model: str) -> dict[str, Any]:
        sent_at = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(self.intent.at))
        size, dollars = len(self.intent.requests), self.intent.dollars
        return {"id": self.id, "model": model, "requests": size, "sent_at": sent_at, "reserved_usd": dollars}


class ReplyIndex:
    """Where each unit's replies lie in the log, as linked lists in arrays, so that millions stay small."""

    def __init__(self, units: int) -> None:
        # The place after the last unit is for the replies that all share.
        self._last = array("q", [-1]) * (units + 1)
        self._earlier, self._starts, self._lengths = array("q"), array("q"), array("q")

    def add(self, unit: int | None, span: Span) -> None:
        place = -1 if unit is None else unit
        self._earlier.append(self._last[place])
        self._last[place] = len(self._starts)
        self._starts.append(span.start)
        self._lengths.append(span.length)

    def __contains__(self, unit: int) -> bool:
        return self._last[unit] >= 0

    def of(self, unit: int) -> Iterator[Span]:
        """The newest come first."""
        for at in (self._last[unit], self._last[-1]):
            while at >= 0:
                yield Span(self._starts[at], self._lengths[at])
                at = self._earlier[at]


class Ledger:
    """A run's batches. Only the driver writes it, and each entry is durable before anything is done on its word."""

    def __init__(self, log: Log, grid: Grid) -> None:
        self._log, self._grid, self._is_writer = log, grid, False
        self.open: dict[str, OpenBatch] = {}
        self.probes: dict[tuple[str, str], Probed] = {}
        self.ceilings: dict[str, int] = {}
        self.ids: set[str] = set()
        self.spend: dict[str, Spend] = {}
        """By model: what all its replies here cost, whether or not a row shows them yet."""
        self.spent_before: dict[str, float] = {}
        self.replies = ReplyIndex(grid.unit_count)
        log.refresh()
        for span, line in log.lines(0, log.size()):
            if entry := read_summary(verified(line) or b"", cast("type[Entry]", Entry)):
                self._apply(entry, span)

    def begun(self, units: Iterable[int]) -> Iterator[int]:
        """Those of the units for which a call has been bought."""
        sent = (unit for batch in self.open.values() for unit, _ in batch.intent.requests if unit)
        running = set(map(self._grid.find_unit, sent))
        return (unit for unit in units if unit in running or unit in self.replies)

    def add(self, entries: Iterable[Entry]) -> None:
        lines = [(entry, with_checksum(to_json(msgspec.to_builtins(entry)) + b"\n")) for entry in entries]
        if not lines:
            return
        if not self._is_writer:
            patiently(self._log.take_over)
            self._is_writer = True
        start = self._log.size()
        patiently(partial(self._log.append, b"".join(line for _, line in lines)))
        for entry, line in lines:
            self._apply(entry, Span(start, len(line)))
            start += len(line)

    def _apply(self, entry: Entry, span: Span) -> None:
        match entry:
            case Probed():
                self.probes[entry.model, entry.settings] = entry
                self.spent_before.setdefault(entry.model, entry.spent_before)
            case Intent():
                self.open[entry.token] = OpenBatch(entry)
            case Received():
                self._receive(entry, span)
            case Created() if batch := self.open.get(entry.token):
                batch.id = entry.id
                self.ids.add(entry.id)
            case Missed() if batch := self.open.get(entry.token):
                batch.missed_at = entry.at
            case Closed() if batch := self.open.pop(entry.token, None):
                self.ceilings |= {batch.intent.model: entry.ceiling} if entry.ceiling else {}

    def _receive(self, entry: Received, span: Span) -> None:
        if batch := self.open.get(entry.token or ""):
            batch.received.add(entry.index)
        if usage := (entry.reply or {}).get("usage"):
            spend = Spend(1, usage["input_tokens"], usage["output_tokens"], dollars=usage["cost"] or 0.0)
            self.spend[entry.model] = self.spend.get(entry.model, Spend()) + spend
        if entry.unit is None or (unit := self._grid.find_unit(entry.unit)) is not None:
            self.replies.add(None if entry.unit is None else unit, span)
