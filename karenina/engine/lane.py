"""A lane runs many units at once on one event loop, within its share of the limits, and asks for more as they end."""

import asyncio
import gc
import math
import resource
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Protocol

from karenina.encoding import rough_tokens
from karenina.engine.messages import (
    AnswerLine,
    Assignment,
    Handler,
    LaneLoad,
    LaneOrders,
    LaneQuota,
    LaneUpdate,
    ModelHealth,
    Outbox,
    PoolLoad,
    PoolQuota,
    RowLine,
    RunUnit,
)
from karenina.engine.quotas import TICKET_SECONDS
from karenina.interfaces import APPS
from karenina.models.types import Attempt, CallError, Request
from karenina.schemas.results.failure import Outcome
from karenina.schemas.setup import RunModel, Setup
from karenina.schemas.usage import Usage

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


class PoolLimiter:
    """One pool's calls in one lane. It is shut until the coordinator's first quota."""

    def __init__(self) -> None:
        self.load = PoolLoad()
        self.in_flight = 0
        self.waiters: deque[asyncio.Future[None]] = deque()
        self.paused_until = 0.0
        self._permits: int | None = 0
        self._tickets: deque[float] | None = None

    def room(self, now: float) -> float:
        if now < self.paused_until:
            return 0
        free = math.inf if self._permits is None else self._permits - self.in_flight
        return free if self._tickets is None else min(free, self._valid_tickets(now))

    def enter(self) -> None:
        self.in_flight += 1
        if self._tickets:
            self._tickets.popleft()

    def obey(self, pool_quota: PoolQuota, asked_at: float, now: float) -> None:
        self._permits, self.paused_until = pool_quota.permits, max(self.paused_until, now + pool_quota.pause)
        if pool_quota.tickets is not None:
            self._tickets = self._tickets or deque()
            self._tickets.extend([asked_at + TICKET_SECONDS] * pool_quota.tickets)

    def take_load(self, now: float) -> PoolLoad:
        load, self.load = self.load, PoolLoad()
        load.in_flight, load.waiting = self.in_flight, len(self.waiters)
        load.permits, load.tickets = self._permits or 0, self._valid_tickets(now)
        return load

    def _valid_tickets(self, now: float) -> int:
        while self._tickets and self._tickets[0] < now:
            self._tickets.popleft()
        return len(self._tickets or ())


class LaneLimiter:
    """Lets a lane's calls start as its quota allows. `on_shortage` is called when a call is the first to wait."""

    def __init__(self, pools: int, on_shortage: Callable[[], None]) -> None:
        self.pools = [PoolLimiter() for _ in range(pools)]
        self.spent = 0.0
        self._on_shortage = on_shortage
        self._turns = deque(self.pools)
        self._in_flight = 0
        self._permits: int | None = 0
        self._ceiling = 0.0

    @property
    def is_short(self) -> bool:
        return any(pool.waiters for pool in self.pools)

    def try_to_enter(self, pool: PoolLimiter) -> bool:
        if may := not pool.waiters and self._has_room() and pool.room(time.monotonic()) > 0:
            self._enter(pool)
        return may

    async def wait_to_enter(self, pool: PoolLimiter) -> None:
        if not pool.waiters:
            self._on_shortage()
        pool.waiters.append(turn := asyncio.get_running_loop().create_future())
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self.leave(pool)
            elif turn in pool.waiters:
                pool.waiters.remove(turn)
            raise

    def leave(self, pool: PoolLimiter) -> None:
        pool.in_flight -= 1
        self._in_flight -= 1
        self._let_in()

    def obey(self, quota: LaneQuota, asked_at: float) -> None:
        self._permits, self._ceiling = quota.permits, quota.ceiling
        for pool, pool_quota in zip(self.pools, quota.pools, strict=True):
            pool.obey(pool_quota, asked_at, time.monotonic())
        self._let_in()

    def lane_load(self) -> LaneLoad:
        now = time.monotonic()
        ready = sum(max(min(len(pool.waiters), pool.room(now)), 0) for pool in self.pools)
        return LaneLoad(
            pools=[pool.take_load(now) for pool in self.pools],
            held=max(self._permits or 0, self._in_flight),
            wanted=self._in_flight + int(ready),
            spent=self.spent,
            ceiling=self._ceiling,
        )

    def _has_room(self) -> bool:
        return self.spent < self._ceiling and (self._permits is None or self._in_flight < self._permits)

    def _enter(self, pool: PoolLimiter) -> None:
        pool.enter()
        self._in_flight += 1

    def _let_in(self) -> None:
        """Pools take turns, so that a busy one cannot use up the permits that they share."""
        now, idle = time.monotonic(), 0
        while idle < len(self._turns) and self._has_room():
            pool = self._turns[0]
            self._turns.rotate(-1)
            while pool.waiters and pool.waiters[0].done():
                pool.waiters.popleft()
            if pool.waiters and pool.room(now) > 0:
                self._enter(pool)
                pool.waiters.popleft().set_result(None)
                idle = 0
            else:
                idle += 1


_UNCOUNTED = "its server reports no token usage, so max_cost cannot be kept. Run without it."


class CallGuard:
    """What every call to one model passes through, in one lane."""

    def __init__(self, setup: Setup, model: RunModel, outbox: Outbox, limiter: LaneLimiter) -> None:
        self._setup, self._outbox, self._limiter = setup, outbox, limiter
        self._pool = limiter.pools[setup.pool_of[model.number]]
        self._is_in_budget = setup.config.max_cost is not None and model.config.interface not in APPS
        self._health = ModelHealth()
        self._stop_reason: str | None = None
        self._waiting: set[asyncio.Timeout] = set()

    def stop(self, reason: str) -> None:
        self._stop_reason = self._stop_reason or reason
        while self._waiting:
            self._waiting.pop().reschedule(0)

    def take_health(self) -> ModelHealth:
        health, self._health = self._health, ModelHealth(refusal=self._health.refusal)
        return health

    @asynccontextmanager
    async def admit(self, request: Request) -> AsyncIterator[Attempt]:
        await self._take_turn()
        attempt, started = Attempt(), time.monotonic()
        try:
            if self._stop_reason:
                raise CallError("stopped", self._stop_reason)
            yield attempt
        except CallError as error:
            self._spend(attempt.usage)
            self._failed(error, request)
            raise
        else:
            self._succeeded(attempt.usage, request, time.monotonic() - started)
        finally:
            self._limiter.leave(self._pool)

    def refuse(self, reason: str) -> CallError:
        """Stop the model here at once, and in every lane after the next update."""
        if not self._stop_reason:
            self._health.refusal = reason
            self._outbox.news.set()
        self.stop(reason)
        return CallError("stopped", reason)

    def gave_up(self, error: CallError) -> None:
        self._health.outages.append((error.kind, error.message))

    async def _take_turn(self) -> None:
        await self._outbox.keeping_up()
        if self._stop_reason:
            raise CallError("stopped", self._stop_reason)
        if self._limiter.try_to_enter(self._pool):
            return
        try:
            async with asyncio.timeout(None) as waiting:
                self._waiting.add(waiting)
                await self._limiter.wait_to_enter(self._pool)
        except TimeoutError:
            raise CallError("stopped", str(self._stop_reason)) from None
        finally:
            self._waiting.discard(waiting)

    def _succeeded(self, usage: Usage | None, request: Request, seconds: float) -> None:
        load = self._pool.load
        self._health.replies += 1
        load.replies, load.seconds = load.replies + 1, load.seconds + seconds
        load.tokens.append(usage.input_tokens + usage.output_tokens if usage else 2 * _size(request))
        self._spend(usage)
        if usage is None and self._is_in_budget:
            self.refuse(_UNCOUNTED)

    def _spend(self, usage: Usage | None) -> None:
        dollars = (usage.cost if usage else None) or 0.0
        self._pool.load.dollars += dollars
        self._limiter.spent += dollars

    def _failed(self, error: CallError, request: Request) -> None:
        load = self._pool.load
        if error.kind == "stopped":
            self.refuse(error.message)
        elif error.kind == "timeout":
            load.tokens.append(_size(request))
        if error.kind in ("rate_limit", "timeout") or error.retry_after:
            load.throttled, load.pause = load.throttled + 1, max(load.pause, error.retry_after or 0.0)
            if self._setup.adapts:
                # Until the coordinator has heard, the calls that are waiting would only be refused in turn.
                self._pool.paused_until = max(self._pool.paused_until, time.monotonic() + max(load.pause, 0.1))
                self._outbox.news.set()


def _size(request: Request) -> int:
    return sum(rough_tokens(message.text) for message in request.messages)
