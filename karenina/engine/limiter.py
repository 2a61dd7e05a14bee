"""A lane's side of the limits: a call starts only when the lane's share has room for it."""

import asyncio
import math
import time
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from karenina.encoding import rough_tokens
from karenina.engine.messages import Allowance, Demand, Pulse, Ration, Traffic
from karenina.engine.outbox import Outbox
from karenina.engine.quotas import TICKET_SECONDS
from karenina.models.types import Attempt, CallError, Request
from karenina.schemas.setup import Seat, Setup
from karenina.schemas.usage import Usage


class Valve:
    """One pool's calls in one lane. It is shut until the hub's first allowance."""

    def __init__(self) -> None:
        self.traffic = Traffic()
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

    def obey(self, ration: Ration, asked_at: float, now: float) -> None:
        self._permits, self.paused_until = ration.permits, max(self.paused_until, now + ration.pause)
        if ration.tickets is not None:
            self._tickets = self._tickets or deque()
            self._tickets.extend([asked_at + TICKET_SECONDS] * ration.tickets)

    def take_traffic(self, now: float) -> Traffic:
        traffic, self.traffic = self.traffic, Traffic()
        traffic.in_flight, traffic.waiting = self.in_flight, len(self.waiters)
        traffic.permits, traffic.tickets = self._permits or 0, self._valid_tickets(now)
        return traffic

    def _valid_tickets(self, now: float) -> int:
        while self._tickets and self._tickets[0] < now:
            self._tickets.popleft()
        return len(self._tickets or ())


class Throttle:
    """`on_shortage` is called when a call is the first to wait, so that the lane can ask for more."""

    def __init__(self, pools: int, on_shortage: Callable[[], None]) -> None:
        self.valves = [Valve() for _ in range(pools)]
        self.spent = 0.0
        self._on_shortage = on_shortage
        self._turns = deque(self.valves)
        self._in_flight = 0
        self._permits: int | None = 0
        self._ceiling = 0.0

    @property
    def is_short(self) -> bool:
        return any(valve.waiters for valve in self.valves)

    def try_to_enter(self, valve: Valve) -> bool:
        if may := not valve.waiters and self._has_room() and valve.room(time.monotonic()) > 0:
            self._enter(valve)
        return may

    async def wait_to_enter(self, valve: Valve) -> None:
        if not valve.waiters:
            self._on_shortage()
        valve.waiters.append(turn := asyncio.get_running_loop().create_future())
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self.leave(valve)
            elif turn in valve.waiters:
                valve.waiters.remove(turn)
            raise

    def leave(self, valve: Valve) -> None:
        valve.in_flight -= 1
        self._in_flight -= 1
        self._let_in()

    def obey(self, allowance: Allowance, asked_at: float) -> None:
        self._permits, self._ceiling = allowance.permits, allowance.ceiling
        for valve, ration in zip(self.valves, allowance.pools, strict=True):
            valve.obey(ration, asked_at, time.monotonic())
        self._let_in()

    def demand(self) -> Demand:
        now = time.monotonic()
        ready = sum(max(min(len(valve.waiters), valve.room(now)), 0) for valve in self.valves)
        return Demand(
            pools=[valve.take_traffic(now) for valve in self.valves],
            held=max(self._permits or 0, self._in_flight),
            wanted=self._in_flight + int(ready),
            spent=self.spent,
            ceiling=self._ceiling,
        )

    def _has_room(self) -> bool:
        return self.spent < self._ceiling and (self._permits is None or self._in_flight < self._permits)

    def _enter(self, valve: Valve) -> None:
        valve.enter()
        self._in_flight += 1

    def _let_in(self) -> None:
        """Pools take turns, so that a busy one cannot use up the permits that they share."""
        now, idle = time.monotonic(), 0
        while idle < len(self._turns) and self._has_room():
            valve = self._turns[0]
            self._turns.rotate(-1)
            while valve.waiters and valve.waiters[0].done():
                valve.waiters.popleft()
            if valve.waiters and valve.room(now) > 0:
                self._enter(valve)
                valve.waiters.popleft().set_result(None)
                idle = 0
            else:
                idle += 1


_UNCOUNTED = "its server reports no token usage, so max_cost cannot be kept. Run without it."


class ModelGate:
    """What every call to one model passes through, in one lane."""

    def __init__(self, setup: Setup, seat: Seat, outbox: Outbox, throttle: Throttle) -> None:
        self._setup, self._outbox, self._throttle = setup, outbox, throttle
        self._valve = throttle.valves[setup.pool_of[seat.number]]
        self._pulse = Pulse()
        self._stop_reason: str | None = None
        self._waiting: set[asyncio.Timeout] = set()

    def stop(self, reason: str) -> None:
        self._stop_reason = self._stop_reason or reason
        while self._waiting:
            self._waiting.pop().reschedule(0)

    def take_pulse(self) -> Pulse:
        pulse, self._pulse = self._pulse, Pulse(refusal=self._pulse.refusal)
        return pulse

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
            self._throttle.leave(self._valve)

    def refuse(self, reason: str) -> CallError:
        """Stop the model here at once, and in every lane after the next report."""
        if not self._stop_reason:
            self._pulse.refusal = reason
            self._outbox.news.set()
        self.stop(reason)
        return CallError("stopped", reason)

    def gave_up(self, error: CallError) -> None:
        self._pulse.outages.append((error.kind, error.message))

    async def _take_turn(self) -> None:
        await self._outbox.keeping_up()
        if self._stop_reason:
            raise CallError("stopped", self._stop_reason)
        if self._throttle.try_to_enter(self._valve):
            return
        try:
            async with asyncio.timeout(None) as waiting:
                self._waiting.add(waiting)
                await self._throttle.wait_to_enter(self._valve)
        except TimeoutError:
            raise CallError("stopped", str(self._stop_reason)) from None
        finally:
            self._waiting.discard(waiting)

    def _succeeded(self, usage: Usage | None, request: Request, seconds: float) -> None:
        traffic = self._valve.traffic
        self._pulse.replies += 1
        traffic.replies, traffic.seconds = traffic.replies + 1, traffic.seconds + seconds
        traffic.tokens.append(usage.input_tokens + usage.output_tokens if usage else 2 * _size(request))
        self._spend(usage)
        if usage is None and self._setup.config.max_cost is not None:
            self.refuse(_UNCOUNTED)

    def _spend(self, usage: Usage | None) -> None:
        dollars = (usage.cost if usage else None) or 0.0
        self._valve.traffic.dollars += dollars
        self._throttle.spent += dollars

    def _failed(self, error: CallError, request: Request) -> None:
        traffic = self._valve.traffic
        if error.kind == "stopped":
            self.refuse(error.message)
        elif error.kind == "timeout":
            traffic.tokens.append(_size(request))
        if error.kind in ("rate_limit", "timeout") or error.retry_after:
            traffic.throttled, traffic.pause = traffic.throttled + 1, max(traffic.pause, error.retry_after or 0.0)
            if self._setup.adapts:
                # Until the hub has heard, the calls that are waiting would only be refused in turn.
                self._valve.paused_until = max(self._valve.paused_until, time.monotonic() + max(traffic.pause, 0.1))
                self._outbox.news.set()


def _size(request: Request) -> int:
    return sum(rough_tokens(message.text) for message in request.messages)
