"""A lane runs many units at once on one event loop, and asks the coordinator for more as they finish."""

import asyncio
import gc
import resource
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Protocol

from karenina.engine.limiter import CallGuard, LaneLimiter
from karenina.engine.messages import AnswerLine, Assignment, Handler, LaneOrders, LaneUpdate, Outbox, RowLine, RunUnit
from karenina.schemas.results.failure import Outcome

HEARTBEAT_SECONDS = 0.1
_ASKING_SECONDS = 0.02
# Replies that arrive this soon after Ctrl+C are still saved. Ray kills a stopped job after three seconds.
GRACE_SECONDS = 1.0
_GRACE_STEP = 0.1


class CoordinatorClient(Protocol):
    """The coordinator as a lane sees it, in this process or in another."""

    async def exchange(self, update: LaneUpdate) -> LaneOrders: ...

    async def read_input(self, name: int | str, start: int) -> bytes: ...


class Lane:
    """Runs the units that it is assigned through a handler, and is their `Output`."""

    def __init__(self, number: int, node: str, handler: Handler, coordinator: CoordinatorClient) -> None:
        self._number, self._node, self._handler, self._coordinator = number, node, handler, coordinator
        self._outbox, setup = Outbox(), handler.setup
        self._limiter = LaneLimiter(len(setup.pools), self._outbox.news.set)
        self._guards = [CallGuard(setup, model, self._outbox, self._limiter) for model in setup.models]
        self._units: dict[int, asyncio.Task[None]] = {}
        self._epoch: str | None = None
        self._halted = self._is_leaving = False
        self._dropped = 0

    async def run(self) -> None:
        _allow_many_sockets()
        async with self._handler.running(self._guards) as run_unit:
            try:
                while not (orders := await self._exchange()).dismissed:
                    self._obey(orders, run_unit)
                    await self._until_next_update(orders.pause)
            finally:
                self._cancel_units()
                await asyncio.gather(*self._units.values(), return_exceptions=True)

    async def save_answer(self, assignment: Assignment, line: AnswerLine) -> None:
        self._outbox.add_answer(line)
        if assignment.suspect:  # Grading it may kill this lane too, and the answer must outlive that.
            await self._outbox.handed_over()

    def save_row(self, line: RowLine) -> None:
        if line.is_paid_for or not (self._halted and line.outcome is Outcome.PENDING):
            self._outbox.add_row(line)

    async def read_input(self, name: int | str, start: int) -> bytes:
        return await self._coordinator.read_input(name, start)

    async def _exchange(self) -> LaneOrders:
        while True:
            if (
                self._outbox.fits_one_update
            ):  # Or the coordinator would lend a unit again while its rows are still here.
                self._reap()
            answers, rows = self._outbox.take()
            healths = {number: guard.take_health() for number, guard in enumerate(self._guards)}
            held, lane_load, asked_at = frozenset(self._units), self._limiter.lane_load(), time.monotonic()
            orders = await self._coordinator.exchange(
                LaneUpdate(
                    self._number, self._node, self._epoch, held, answers, rows, healths, lane_load, self._dropped
                )
            )
            if orders.epoch == self._epoch:
                self._outbox.delivered(orders)
                if orders.quota:
                    self._limiter.obey(orders.quota, asked_at)
                return orders
            self._epoch = orders.epoch
            self._outbox.send_again()

    def _reap(self) -> None:
        for unit in [unit for unit, task in self._units.items() if task.done()]:
            task = self._units.pop(unit)
            if not task.cancelled():
                task.result()

    def _obey(self, orders: LaneOrders, run_unit: RunUnit) -> None:
        for number, reason in orders.stopped.items():
            self._guards[number].stop(reason)
        if orders.halted and not self._halted:
            self._halted = True
            for guard in self._guards:
                guard.stop("the run was stopped")
        if orders.halted and not orders.waits and not self._is_leaving:
            self._is_leaving = True
            self._cancel_units_after(GRACE_SECONDS)
        for assignment in orders.assignments:
            self._units[assignment.unit] = task = asyncio.create_task(run_unit(assignment, self))
            task.add_done_callback(lambda _: self._outbox.news.set())

    def _cancel_units_after(self, seconds: float) -> None:
        """Cancel the units after a wait, counted in steps so that a template that blocks cannot use it up."""
        if seconds < _GRACE_STEP:
            self._dropped = sum(pool.in_flight for pool in self._limiter.pools)
            self._cancel_units()
        else:
            asyncio.get_running_loop().call_later(_GRACE_STEP, self._cancel_units_after, seconds - _GRACE_STEP)

    def _cancel_units(self) -> None:
        for task in self._units.values():
            task.cancel()

    async def _until_next_update(self, pause: float) -> None:
        earliest = time.monotonic() + pause
        with suppress(TimeoutError):
            async with asyncio.timeout(_ASKING_SECONDS if self._limiter.is_short else HEARTBEAT_SECONDS):
                await self._outbox.news.wait()
        await asyncio.sleep(earliest - time.monotonic())


def _allow_many_sockets() -> None:
    """Raise the limit on open files. Each call in flight is a socket, and the default is 1,024, or 256 on macOS."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 10_240)), hard))


_THRESHOLDS = (20_000, 10, 20)


@contextmanager
def collecting_rarely() -> Iterator[None]:
    """Make garbage collection rare. At its defaults, it takes a fifth of a lane's time."""
    before = gc.get_threshold()
    gc.set_threshold(*_THRESHOLDS)
    try:
        yield
    finally:
        gc.set_threshold(*before)
