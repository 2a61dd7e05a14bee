"""The coordinator, which stores the lanes' results and lends them units, and takes those back from lanes that die."""

import asyncio
import itertools
import math
import time
import uuid
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from karenina.engine.messages import (
    Assignment,
    Control,
    Handler,
    LaneOrders,
    LaneUpdate,
    ModelHealth,
    PackedQuestion,
    Status,
)
from karenina.engine.quotas import Quotas
from karenina.engine.writer import FULL_BYTES, JournalWriter
from karenina.files import explained
from karenina.schemas.run import RunState
from karenina.storage.batches import ReplyIndex
from karenina.storage.index import JournalIndex
from karenina.storage.journal import Journal

DEATHS_BEFORE_ALONE = 2


@dataclass(frozen=True)
class DispatchRules:
    """How many units may be in flight, and in what order they are lent."""

    workers: int
    """Units in flight across the whole run."""
    per_answerer: list[int | None]
    max_requeues: int
    interleave: bool
    """Share the workers evenly among answerers, so that a slow one cannot fill them all."""


class Dispatcher:
    """Lends units to lanes. A unit takes one worker, and comes back when its lane stops naming it in updates."""

    def __init__(
        self,
        units: Iterable[int],
        answerer_of: Callable[[int], int],
        has_work: Callable[[int], bool],
        rules: DispatchRules,
    ) -> None:
        self._answerer_of, self._has_work, self._rules = answerer_of, has_work, rules
        self.workers, self._per_answerer = rules.workers, rules.per_answerer
        self._turns = itertools.count()
        self._queues: list[deque[tuple[int, int]]] = [deque() for _ in rules.per_answerer]
        self._lent: dict[int, set[int]] = {}
        self._out = [0] * len(self._queues)
        self._requeues: Counter[int] = Counter()
        self._deaths: Counter[int] = Counter()
        self._suspects: deque[int] = deque()
        self._emptying: set[int] = set()
        self.add(units)

    def add(self, units: Iterable[int]) -> None:
        for unit in units:
            self._enqueue(unit)

    @property
    def in_flight(self) -> int:
        return sum(self._out)

    @property
    def waiting(self) -> int:
        return sum(map(len, self._queues)) + len(self._suspects)

    def resize(self, useful: Sequence[int]) -> None:
        """Give each answerer as many workers as it can use, within its own limit."""
        sizes = [min(count, limit or count) for count, limit in zip(useful, self._rules.per_answerer, strict=True)]
        self.workers, self._per_answerer = sum(sizes), list(sizes)

    def is_suspect(self, unit: int) -> bool:
        return unit in self._deaths

    def settle(self, lane: int, held: frozenset[int]) -> None:
        """Believe a lane about what it holds. What it let go unfinished goes to the back of the queue."""
        lent = self._lent.setdefault(lane, set())
        for unit in held - lent:
            self._hand(lane, unit)
        for unit in lent - held:
            self._take_back(lane, unit)
            if self._has_work(unit):
                self._requeues[unit] += 1
                if self._requeues[unit] <= self._rules.max_requeues:
                    self._enqueue(unit)

    def prune(self) -> None:
        """Drop the waiting units that a lane holds, or for which nothing can be done any more.

        After a restart every open unit waits, so one that a lane has since given back would wait, and be lent, twice.
        """
        taken: set[int] = set().union(*self._lent.values())

        def wanted(unit: int) -> bool:
            is_wanted = unit not in taken and self._has_work(unit)
            taken.add(unit)
            return is_wanted

        self._queues = [deque(item for item in queue if wanted(item[1])) for queue in self._queues]
        self._suspects = deque(filter(wanted, self._suspects))

    def lend(self, lane: int) -> Iterator[int]:
        """Units for a lane, up to its even share of the workers."""
        lent = self._lent[lane]
        if any(self._runs_alone(unit) for unit in lent):
            return
        if len(self._emptying - {lane}) < len(self._suspects):
            yield from self._lend_suspect(lane)
            return
        self._emptying.discard(lane)
        share = math.ceil(self.workers / len(self._lent))
        while len(lent) < share and self.in_flight < self.workers and (queue := self._next_queue()):
            _, unit = queue.popleft()
            if self._has_work(unit):
                self._hand(lane, unit)
                yield unit

    def _lend_suspect(self, lane: int) -> Iterator[int]:
        unit = self._suspects[0]
        self._emptying.add(lane)
        if self._lent[lane] or self.in_flight >= self.workers or not self._has_room(self._answerer_of(unit)):
            return
        self._suspects.popleft()
        self._emptying.discard(lane)
        if self._has_work(unit):
            self._hand(lane, unit)
            yield unit

    def lane_died(self, lane: int, *, with_node: bool) -> int | None:
        """Take back a dead lane's units. Returns the unit that killed it, if one ran alone under suspicion."""
        units = list(self._lent.get(lane, ()))
        for unit in units:
            self._take_back(lane, unit)
        self._lent.pop(lane, None)
        self._emptying.discard(lane)
        if not with_node:
            if len(units) == 1 and self._runs_alone(units[0]):
                return units[0]
            self._deaths.update(units)
        for unit in units:
            self._enqueue(unit, first=True)
        return None

    def _next_queue(self) -> deque[tuple[int, int]] | None:
        ready = [index for index, queue in enumerate(self._queues) if queue and self._has_room(index)]
        if not ready:
            return None
        if self._rules.interleave:
            return self._queues[min(ready, key=lambda index: (self._out[index], self._queues[index][0]))]
        return self._queues[min(ready, key=lambda index: self._queues[index][0])]

    def _has_room(self, answerer: int) -> bool:
        limit = self._per_answerer[answerer]
        return limit is None or self._out[answerer] < limit

    def _runs_alone(self, unit: int) -> bool:
        return self._deaths.get(unit, 0) >= DEATHS_BEFORE_ALONE

    def _enqueue(self, unit: int, *, first: bool = False) -> None:
        queue = self._queues[self._answerer_of(unit)]
        if self._runs_alone(unit):
            self._suspects.append(unit)
        elif first:
            queue.appendleft((-1, unit))
        else:
            queue.append((next(self._turns), unit))

    def _hand(self, lane: int, unit: int) -> None:
        self._lent[lane].add(unit)
        self._out[self._answerer_of(unit)] += 1

    def _take_back(self, lane: int, unit: int) -> None:
        self._lent[lane].remove(unit)
        self._out[self._answerer_of(unit)] -= 1


# Lanes space their updates so that together they make about this many a second.
_UPDATES_PER_SECOND = 250
# A lane that holds many units has work for a while, and larger updates cost less for each row.
_PAUSE_PER_UNIT, _LONGEST_PAUSE = 0.0004, 0.04
_PIECE_BYTES = 16 << 20
_OVER_BUDGET = "the budget is spent"


@dataclass(frozen=True)
class BatchRound:
    """What a round of a batched run starts from."""

    replies: ReplyIndex
    wanted: Path
    """On the driver's node: the file that takes the calls which the next batches are to hold."""
    fallbacks: dict[int, list[dict[str, Any]]]
    """For each model that may have replies: what its first call showed that it needs."""
    batched: frozenset[int]
    """Those of them that make no call themselves."""
    stopped: dict[int, str]
    spent: float


@dataclass(frozen=True)
class CoordinatorSetup:
    """All that a coordinator starts from, and restarts from. It holds no key."""

    handler: Handler
    questions: dict[int, PackedQuestion]
    units: Sequence[int]
    rules: DispatchRules
    journal: Journal
    state: RunState
    index: JournalIndex
    inputs: dict[int | str, Path]
    """On the driver's node: the archive of each question's workspace, and each attachment by its digest."""
    spent: float = 0.0
    """The dollars that the journal held at the start."""
    batches: BatchRound | None = None


class Coordinator:
    """Takes the lanes' results and gives them work and quotas. There is one for each run."""

    def __init__(self, work: CoordinatorSetup) -> None:
        self._setup = setup = work.handler.setup
        self._writer = JournalWriter(work.journal, work.state, work.index)
        self._open_work = OpenWork(work, self._writer)
        self._wanted, self._wave = work.batches and work.batches.wanted, 0
        self._inputs = work.inputs
        self._flushing: asyncio.Task[None] | None = None
        self._watches = [OutageWatch() for _ in setup.models]
        self._quotas = Quotas(setup, work.spent, time.monotonic())
        has_work = self._open_work.has_work
        self._dispatcher = Dispatcher(filter(has_work, work.units), self._open_work.answerer_of, has_work, work.rules)
        self._adapt()
        self._epoch = uuid.uuid4().hex
        self._control = Control(joined=frozenset(), dead={}, halt=False)
        self._lending = False
        self._heard: dict[int, float] = {}
        self._nodes: Counter[str] = Counter()
        self._dropped: dict[int, int] = {}

    async def exchange(self, update: LaneUpdate) -> LaneOrders:
        """Take a lane's results and give it work."""
        if update.epoch != self._epoch:
            return LaneOrders(self._epoch)
        self._store(update)
        if update.lane in self._control.dead:
            # Its results count, as they were paid for, but its units have gone to others.
            self._writer.hurry()
            return LaneOrders(self._epoch, dismissed=True)
        self._heard[update.lane] = now = time.monotonic()
        self._quotas.note(update.lane, update.lane_load, now)
        self._adapt()
        self._note_health(update.healths)
        self._dispatcher.settle(update.lane, update.held)
        self._start_lending()
        assignments = self._assignments(update.lane)
        if self._is_idle() or self._is_halted():
            self._writer.hurry()
        return LaneOrders(
            self._epoch,
            flush=self._writer.next_flush,
            flushed=self._writer.flushed,
            assignments=assignments,
            # Until every lane has reported to a restarted coordinator, it cannot know what is free.
            quota=self._quotas.quota(update.lane, update.lane_load, len(self._heard), now) if self._lending else None,
            stopped=self._closed_models(),
            halted=self._is_halted(),
            waits=self._control.waits and self._writer.error is None,
            pause=max(len(self._heard) / _UPDATES_PER_SECOND, min(len(update.held) * _PAUSE_PER_UNIT, _LONGEST_PAUSE)),
        )

    async def read_input(self, name: int | str, start: int) -> bytes:
        """A piece of an input file. Lanes get them from here, so nodes need no shared disk."""
        if name not in self._inputs:
            return b""
        with self._inputs[name].open("rb") as file:
            file.seek(start)
            return await asyncio.to_thread(file.read, _PIECE_BYTES)

    async def watch(self, control: Control) -> Status:
        """Take the driver's news of the lanes, and tell it how the run stands."""
        self._flushing = self._flushing or asyncio.create_task(self._writer.run())
        if self._flushing.done():
            self._flushing.result()
        for lane in control.dead.keys() - self._control.dead.keys():
            self._lane_died(lane, with_node=control.dead[lane])
        for lane in control.spent.keys() - self._heard.keys():
            self._quotas.budget.note(lane, control.spent[lane])
        self._control = control
        if control.units and control.wave != self._wave:
            self._wave = control.wave
            self._dispatcher.add(control.units)
            self._dispatcher.prune()
        self._start_lending()
        return self._status()

    def abandon(self) -> None:
        """Halt the run, because the driver is gone."""
        self._control = replace(self._control, halt=True, waits=False)

    async def close(self) -> Status:
        """Make everything durable and let go of the journal."""
        self._writer.close_soon()
        await (self._flushing or self._writer.run())
        return self._status()

    def _store(self, update: LaneUpdate) -> None:
        for answer in update.answers:
            self._writer.add_answer(answer)
        for row in update.rows:
            if not row.awaits_batch:
                self._writer.add_row(row)
                self._nodes[update.node] += 1
            if row.is_deferred or row.awaits_batch:
                self._open_work.deferred.add(row.triple)
        if self._wanted and (calls := [row.data for row in update.rows if row.awaits_batch]):
            with explained(self._wanted, "write"), self._wanted.open("ab") as file:
                # The first line break ends whatever an earlier coordinator left torn.
                file.writelines([b"\n", *calls])
        self._dropped[update.lane] = update.dropped

    def _lane_died(self, lane: int, *, with_node: bool) -> None:
        self._heard.pop(lane, None)
        self._quotas.forget(lane)
        if (killer := self._dispatcher.lane_died(lane, with_node=with_node)) is not None:
            self._open_work.mark_crashed(killer)
        # The writer now has the only copy of the lane's latest results, and what killed one process may kill the next.
        self._writer.hurry()

    def _note_health(self, healths: dict[int, ModelHealth]) -> None:
        for number, health in healths.items():
            reason = self._watches[number].stop_reason(health, time.monotonic())
            if reason and number not in self._open_work.stopped:
                self._open_work.stopped[number] = reason
                self._dispatcher.prune()

    def _adapt(self) -> None:
        if self._setup.adapts:
            self._dispatcher.resize(self._quotas.useful_units())

    def _is_over_budget(self) -> bool:
        """Whether the budget is spent. Unlike a halt, that lets the calls in flight finish: they are paid for."""
        return self._quotas.budget.is_spent

    def _closed_models(self) -> dict[int, str]:
        if self._is_over_budget():
            return dict.fromkeys(range(len(self._watches)), _OVER_BUDGET)
        return dict(self._open_work.stopped)

    def _has_stopped_lending(self) -> bool:
        return self._is_halted() or self._is_over_budget()

    def _start_lending(self) -> None:
        # After a restart, lanes hold units and results that this coordinator has not heard of yet.
        if not self._lending and self._flushing and self._control.joined <= self._heard.keys():
            self._lending = True
            self._dispatcher.prune()

    def _assignments(self, lane: int) -> list[Assignment]:
        units = self._dispatcher.lend(lane) if self._may_lend(lane) else ()
        return [self._open_work.assignment(unit, suspect=self._dispatcher.is_suspect(unit)) for unit in units]

    def _may_lend(self, lane: int) -> bool:
        has_room = self._writer.unsaved_bytes < 4 * FULL_BYTES
        return self._lending and lane in self._control.joined and has_room and not self._has_stopped_lending()

    def _is_halted(self) -> bool:
        return self._control.halt or self._writer.error is not None

    def _is_idle(self) -> bool:
        return (
            self._lending
            and not self._dispatcher.in_flight
            and (self._has_stopped_lending() or not self._dispatcher.waiting)
        )

    def _status(self) -> Status:
        now, dispatcher = time.monotonic(), self._dispatcher
        return Status(
            rows_end=self._writer.rows.durable_end,
            answers_end=self._writer.answers.durable_end,
            silence={lane: now - heard for lane, heard in self._heard.items()},
            nodes=dict(+self._nodes),
            lanes_wanted=0
            if self._has_stopped_lending()
            else min(dispatcher.workers, dispatcher.waiting + dispatcher.in_flight),
            stopped=dict(self._open_work.stopped),
            storage_error=self._writer.error,
            pools=self._quotas.status(),
            spent=dict(self._quotas.budget.by_lane),
            over_budget=self._is_over_budget(),
            dropped=sum(self._dropped.values()),
            wave=self._wave,
            finished=self._is_idle() and not self._writer.unsaved_bytes,
        )


class OpenWork:
    """What is left to do for each unit, given what the writer holds and which models have stopped."""

    def __init__(self, work: CoordinatorSetup, writer: JournalWriter) -> None:
        self._handler, self._questions, self._writer, self._grid = work.handler, work.questions, writer, work.index.grid
        self._replies, self._log = work.batches and work.batches.replies, work.journal.batches
        self.stopped: dict[int, str] = dict(work.batches.stopped) if work.batches else {}
        """Why each model's model is called no more."""
        self.deferred: set[int] = set()
        """The pending triples that wait for the next resume."""

    def answerer_of(self, unit: int) -> int:
        return self._grid.place(unit).answerer

    def has_work(self, unit: int) -> bool:
        if self._writer.index.has_answer(unit):
            return bool(self._live_triples(unit))
        # Answers go on when a judge has stopped, and wait in the journal for it. A conversation needs its verdicts.
        triples = self._live_triples(unit) if self._handler.setup.has_scenarios else self._open_triples(unit)
        return self.answerer_of(unit) not in self.stopped and bool(triples)

    def assignment(self, unit: int, *, suspect: bool) -> Assignment:
        return self._assignment(unit, self._live_triples(unit), suspect=suspect)

    def mark_crashed(self, unit: int) -> None:
        """Give a unit that kills its lane a final, unscored row for each judge."""
        for line in self._handler.crashed(self._assignment(unit, self._writer.index.open_triples(unit), suspect=True)):
            self._writer.add_row(line)

    def _assignment(self, unit: int, triples: dict[int, int], *, suspect: bool) -> Assignment:
        position, answer = self._grid.place(unit), self._writer.answer_of(unit)
        history = {judge: rows for judge, triple in triples.items() if any(rows := self._writer.history_of(triple))}
        replies = list(map(self._log.read, self._replies.of(unit))) if self._replies else ()
        lent = Assignment(
            unit, position, self._questions[position.question], triples, answer, history, suspect, replies
        )
        if not self._handler.setup.has_scenarios:
            return lent
        turns = {judge: self._writer.turn_rows_of(triple) for judge, triple in triples.items()}
        return lent._replace(turn_answers=self._writer.turn_answers_of(unit), turn_rows=turns)

    def _open_triples(self, unit: int) -> dict[int, int]:
        triples = self._writer.index.open_triples(unit)
        return {j: triple for j, triple in triples.items() if triple not in self.deferred} if self.deferred else triples

    def _live_triples(self, unit: int) -> dict[int, int]:
        triples, judges = self._open_triples(unit), self._handler.setup.judges
        return {judge: triple for judge, triple in triples.items() if judges[judge].number not in self.stopped}


# A model is down for good once this many calls in a row have spent their retries, over at least this long.
OUTAGES_IN_A_ROW = 10
OUTAGE_SECONDS = 60.0
# An address that never took a connection is most likely mistyped, and gets less patience.
OUTAGES_IF_NEVER_REACHED = 3


@dataclass
class OutageWatch:
    """Decides, for the whole run, when a model is not worth calling any more."""

    reached: bool = False
    outages: int = 0
    down_since: float = 0.0

    def stop_reason(self, health: ModelHealth, now: float) -> str | None:
        """Take in a lane's news of the model, and say why it must stop, if it must."""
        if health.refusal:
            return health.refusal
        if health.replies:
            self.reached, self.outages = True, 0
            return None
        for kind, message in health.outages:
            self.reached |= kind != "connection"
            if kind != "rate_limit" and self._is_down(now):
                return f"no reply to {self.outages} calls in a row, retries included: {message}"
        return None

    def _is_down(self, now: float) -> bool:
        if not self.outages:
            self.down_since = now
        self.outages += 1
        if not self.reached:
            return self.outages >= OUTAGES_IF_NEVER_REACHED
        return self.outages >= OUTAGES_IN_A_ROW and now - self.down_since >= OUTAGE_SECONDS
