"""The driver's side of a run: it keeps enough lanes alive, and tells the coordinator which have died."""

import asyncio
import copy
import itertools
import math
import time
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any, Protocol, TypeVar

from karenina.display import log
from karenina.engine.coordinator import Coordinator, CoordinatorSetup
from karenina.engine.lane import Lane
from karenina.engine.messages import Control, Handler, Status
from karenina.exceptions import KareninaError

T = TypeVar("T")

POLL_SECONDS = 0.05
HALT_SECONDS = 2.0
SILENCE_SECONDS = 30.0
_MOST_STILLBORN = 5


class LaneEnd(Enum):
    DIED = auto()
    NODE_LOST = auto()


class Engine(Protocol):
    """Where the coordinator and the lanes run. It never decides what they do."""

    spare_lanes: int

    def cpus(self) -> int: ...

    async def watch(self, control: Control) -> Status: ...

    async def run_lane(self, number: int) -> LaneEnd:
        """Run a lane until it dies. Cancelling this kills it."""

    async def close(self) -> Status: ...


@dataclass
class Supervisor:
    engine: Engine
    on_status: Callable[[Status], None]
    should_halt: Callable[[], bool]
    should_wait: Callable[[], bool] = lambda: False
    """Whether a halt is to wait for the calls in flight, however long they take."""
    next_wave: Callable[[], Sequence[int]] = tuple
    """Gives more units each time that those so far are done and saved."""

    def __post_init__(self) -> None:
        self._numbers = itertools.count()
        self._lanes: dict[int, asyncio.Task[LaneEnd]] = {}
        self._heard: dict[int, float] = {}
        self._dead: dict[int, bool] = {}
        self._spent: dict[int, float] = {}
        self._looked_at = self._awake_since = time.monotonic()
        self._stillborn = 0
        self._give_up_at: float | None = None
        self._wave, self._wave_taken, self._units = 0, 0, list[int]()

    async def run(self, first_lanes: int) -> Status:
        """See the run to its end or its halt. All that reached the coordinator is durable once this ends."""
        self._start_lanes(first_lanes)  # While the coordinator starts, which takes as long.
        try:
            while not self._is_over(status := await self.engine.watch(self._control())):
                self._note_silence(status)
                self._spent = status.spent
                self._start_lanes(status.lanes_wanted)
                self.on_status(status)
                await asyncio.sleep(POLL_SECONDS)
        finally:
            last = await self._close()
        self.on_status(last)
        return last

    async def _close(self) -> Status:
        try:
            return await self.engine.close()
        finally:
            for lane in self._lanes.values():
                lane.cancel()
            await asyncio.gather(*self._lanes.values(), return_exceptions=True)

    def _control(self) -> Control:
        for number, lane in list(self._lanes.items()):
            if lane.done():
                self._lane_died(number, lane.result())
        halt = self._give_up_at is not None or self.should_halt()
        if halt and self._give_up_at is None and not self.should_wait():
            self._give_up_at = time.monotonic() + HALT_SECONDS
        waits = halt and self._give_up_at is None
        units = self._units if self._wave_taken != self._wave else ()
        return Control(frozenset(self._heard), dict(self._dead), halt, self._spent, waits, self._wave, units)

    def _is_over(self, status: Status) -> bool:
        self._wave_taken = status.wave
        if status.storage_error is not None or time.monotonic() > (self._give_up_at or math.inf):
            return True
        if not status.finished or status.wave != self._wave:
            return False
        if status.stopped or status.over_budget or self.should_halt():
            return True
        self.on_status(status)
        self._wave, self._units = self._wave + 1, list(self.next_wave())
        return not self._units

    def _note_silence(self, status: Status) -> None:
        now = time.monotonic()
        if now - self._looked_at > SILENCE_SECONDS / 6:  # The whole run was paused, as by Ctrl+Z or a closed lid.
            self._awake_since = now
        self._looked_at = now
        self._heard |= {number: now - seconds for number, seconds in status.silence.items() if number in self._lanes}
        if not status.silence:  # A restarted coordinator has heard from nobody, which is not the lanes' fault.
            self._heard = dict.fromkeys(self._heard, now)
        for number in [
            number for number, heard in self._heard.items() if now - max(heard, self._awake_since) > SILENCE_SECONDS
        ]:
            self._lanes[number].cancel()
            self._lane_died(number, LaneEnd.DIED)

    def _lane_died(self, number: int, end: LaneEnd) -> None:
        del self._lanes[number]
        self._dead[number] = end is LaneEnd.NODE_LOST
        never_reported = self._heard.pop(number, None) is None
        if not never_reported:
            log.info("A %s was lost. Its work goes to the other lanes.", "lane" if end is LaneEnd.DIED else "node")
        self._stillborn = self._stillborn + 1 if never_reported and end is LaneEnd.DIED else 0
        if self._stillborn > max(_MOST_STILLBORN, self.engine.cpus()):
            raise KareninaError("Ray's workers die as they start. Check that the nodes have memory to spare.")

    def _start_lanes(self, wanted: int) -> None:
        # One lane more than have started waits in Ray's queue. That takes up new nodes, and makes a cluster grow.
        while len(self._lanes) < min(wanted, max(self.engine.cpus(), len(self._heard) + self.engine.spare_lanes)):
            number = next(self._numbers)
            self._lanes[number] = asyncio.create_task(self.engine.run_lane(number))


class InlineEngine:
    """The coordinator and one lane, on the driver's own event loop."""

    spare_lanes = 0

    def __init__(self, work: CoordinatorSetup, handler: Handler) -> None:
        # The coordinator's index runs ahead of the driver's, which follows only what is durable.
        self._coordinator = Coordinator(
            replace(work, journal=copy.deepcopy(work.journal), index=copy.deepcopy(work.index))
        )
        self._handler = handler

    def cpus(self) -> int:
        return 1

    async def watch(self, control: Control) -> Status:
        return await self._coordinator.watch(control)

    async def run_lane(self, number: int) -> LaneEnd:
        await Lane(number, "inline", self._handler, self._coordinator).run()
        return LaneEnd.DIED

    async def close(self) -> Status:
        return await self._coordinator.close()


def block_on(work: Coroutine[Any, Any, T]) -> T:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        # A notebook's loop is running in this thread, and loops cannot nest.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, work).result()
    return asyncio.run(work)
