"""A lane's side of the limits: a call starts only when the lane's share has room for it."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Callable

from karenina.engine.limits.rates import TICKET_SECONDS
from karenina.engine.messages import Allowance, Demand, Ration, Traffic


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
