"""Lends units to lanes, and takes them back from lanes that give up or die."""

import itertools
import math
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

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
