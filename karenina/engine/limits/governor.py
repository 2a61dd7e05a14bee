"""The hub's side of the limits: it turns what each lane reports into what that lane may do."""

from dataclasses import dataclass

from karenina.engine.limits.capacity import Capacity
from karenina.engine.limits.permits import Budget, Permits
from karenina.engine.limits.rates import Pace
from karenina.engine.messages import Allowance, Demand, PoolStatus, Ration, Traffic
from karenina.schemas.run.pools import Pool
from karenina.schemas.run.setup import Setup


@dataclass
class _Totals:
    replies: int = 0
    throttled: int = 0
    dollars: float = 0.0


class _PoolGovernor:
    def __init__(self, pool: Pool, *, adapts: bool, now: float) -> None:
        self._most = pool.max_concurrency
        self._capacity = Capacity(self._most, now) if adapts else None
        self._pace = Pace(pool.requests_per_minute, pool.tokens_per_minute) if pool.is_paced else None
        self._permits = Permits()
        self._in_flight: dict[int, int] = {}
        self._unsettled: dict[int, int] = {}
        self._paused_until = 0.0
        self._totals = _Totals()

    @property
    def limit(self) -> int | None:
        return self._capacity.limit if self._capacity else self._most

    def note(self, lane: int, traffic: Traffic, now: float) -> None:
        self._in_flight[lane], self._unsettled[lane] = traffic.in_flight, traffic.in_flight + traffic.tickets
        self._permits.note(lane, max(traffic.permits, traffic.in_flight))
        self._totals.replies += traffic.replies
        self._totals.throttled += traffic.throttled
        self._totals.dollars += traffic.dollars
        if self._pace:
            self._pace.note(traffic.tokens, now)
        if self._capacity and traffic.throttled:
            self._paused_until = max(self._paused_until, now + traffic.pause)
            self._capacity.throttled(traffic.pause, now)
        elif self._capacity:
            self._capacity.succeeded(traffic.replies, traffic.seconds, sum(self._in_flight.values()), now)

    def ration(self, lane: int, traffic: Traffic, now: float) -> Ration:
        permits, tickets, pause = None, None, max(self._paused_until - now, 0.0)
        if self.limit is not None:
            held, wanted = max(traffic.permits, traffic.in_flight), traffic.in_flight + traffic.waiting
            permits = self._permits.share(lane, self.limit, held=held, wanted=wanted, now=now)
        if self._pace:
            usable = traffic.waiting if permits is None else min(traffic.waiting, permits)
            wanted = 0 if pause else max(usable - traffic.tickets, 0)
            tickets = self._pace.tickets(wanted, sum(self._unsettled.values()), now)
            self._unsettled[lane] += tickets
        return Ration(permits, tickets, pause)

    def forget(self, lane: int) -> None:
        self._permits.forget(lane)
        self._in_flight.pop(lane, None)
        self._unsettled.pop(lane, None)

    def status(self) -> PoolStatus:
        totals = self._totals
        return PoolStatus(totals.replies, sum(self._in_flight.values()), self.limit, totals.throttled, totals.dollars)


class Governor:
    def __init__(self, setup: Setup, spent_before: float, now: float) -> None:
        self._setup, self._overall = setup, setup.config.max_concurrent_requests
        self._pools = [_PoolGovernor(pool, adapts=setup.adapts, now=now) for pool in setup.pools]
        self._permits = Permits()
        self.budget = Budget(setup.config.max_cost, spent_before)

    def note(self, lane: int, demand: Demand, now: float) -> None:
        for pool, traffic in zip(self._pools, demand.pools, strict=True):
            pool.note(lane, traffic, now)
        self._permits.note(lane, demand.held)
        self.budget.note(lane, demand.spent, demand.ceiling)

    def allowance(self, lane: int, demand: Demand, lanes: int, now: float) -> Allowance:
        rations = [pool.ration(lane, traffic, now) for pool, traffic in zip(self._pools, demand.pools, strict=True)]
        permits = None
        if self._overall is not None:
            permits = self._permits.share(lane, self._overall, held=demand.held, wanted=demand.wanted, now=now)
        return Allowance(rations, permits, self.budget.ceiling(lane, lanes))

    def forget(self, lane: int) -> None:
        for pool in self._pools:
            pool.forget(lane)
        self._permits.forget(lane)
        self.budget.note(lane, 0.0)

    def useful_units(self) -> list[int]:
        """For each answerer, the units that keep it and the judges busy, with a few more to wait their turn."""
        limits = [self._pools[pool].limit or 0 for pool in self._setup.pool_of]
        answerers = len(self._setup.answerers)
        return [(limit + max(limits[answerers:])) * 5 // 4 + 2 for limit in limits[:answerers]]

    def status(self) -> list[PoolStatus]:
        return [pool.status() for pool in self._pools]
