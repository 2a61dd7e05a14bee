"""The coordinator's side of the limits: it turns what each lane reports into what that lane may do."""

import math
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, replace

from karenina.engine.messages import LaneLoad, LaneQuota, PoolLoad, PoolQuota, PoolStatus
from karenina.schemas.setup import Pool, Setup


@dataclass
class _Totals:
    replies: int = 0
    throttled: int = 0
    dollars: float = 0.0


class _PoolQuotas:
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

    def note(self, lane: int, load: PoolLoad, now: float) -> None:
        self._in_flight[lane], self._unsettled[lane] = load.in_flight, load.in_flight + load.tickets
        self._permits.note(lane, max(load.permits, load.in_flight))
        self._totals.replies += load.replies
        self._totals.throttled += load.throttled
        self._totals.dollars += load.dollars
        if self._pace:
            self._pace.note(load.tokens, now)
        if self._capacity and load.throttled:
            self._paused_until = max(self._paused_until, now + load.pause)
            self._capacity.throttled(load.pause, now)
        elif self._capacity:
            self._capacity.succeeded(load.replies, load.seconds, sum(self._in_flight.values()), now)

    def pool_quota(self, lane: int, load: PoolLoad, now: float) -> PoolQuota:
        permits, tickets, pause = None, None, max(self._paused_until - now, 0.0)
        if self.limit is not None:
            held, wanted = max(load.permits, load.in_flight), load.in_flight + load.waiting
            permits = self._permits.share(lane, self.limit, held=held, wanted=wanted, now=now)
        if self._pace:
            usable = load.waiting if permits is None else min(load.waiting, permits)
            wanted = 0 if pause else max(usable - load.tickets, 0)
            tickets = self._pace.tickets(wanted, sum(self._unsettled.values()), now)
            self._unsettled[lane] += tickets
        return PoolQuota(permits, tickets, pause)

    def forget(self, lane: int) -> None:
        self._permits.forget(lane)
        self._in_flight.pop(lane, None)
        self._unsettled.pop(lane, None)

    def status(self) -> PoolStatus:
        totals = self._totals
        return PoolStatus(totals.replies, sum(self._in_flight.values()), self.limit, totals.throttled, totals.dollars)


class Quotas:
    """Divides the run's limits and budget among the lanes."""

    def __init__(self, setup: Setup, spent_before: float, now: float) -> None:
        self._setup, self._overall = setup, setup.config.max_concurrent_requests
        self._pools = [_PoolQuotas(pool, adapts=setup.adapts, now=now) for pool in setup.pools]
        self._permits = Permits()
        self.budget = Budget(setup.config.max_cost, spent_before)

    def note(self, lane: int, lane_load: LaneLoad, now: float) -> None:
        for pool, load in zip(self._pools, lane_load.pools, strict=True):
            pool.note(lane, load, now)
        self._permits.note(lane, lane_load.held)
        self.budget.note(lane, lane_load.spent, lane_load.ceiling)

    def quota(self, lane: int, lane_load: LaneLoad, lanes: int, now: float) -> LaneQuota:
        pool_quotas = [
            pool.pool_quota(lane, load, now) for pool, load in zip(self._pools, lane_load.pools, strict=True)
        ]
        permits = None
        if self._overall is not None:
            permits = self._permits.share(lane, self._overall, held=lane_load.held, wanted=lane_load.wanted, now=now)
        return LaneQuota(pool_quotas, permits, self.budget.ceiling(lane, lanes))

    def forget(self, lane: int) -> None:
        for pool in self._pools:
            pool.forget(lane)
        self._permits.forget(lane)
        self.budget.note(lane, 0.0)

    def useful_units(self) -> list[int]:
        """The units that keep each answerer and the judges busy, with a few more to wait their turn."""
        limits = [self._pools[pool].limit or 0 for pool in self._setup.pool_of]
        answerers = len(self._setup.answerers)
        return [(limit + max(limits[answerers:])) * 5 // 4 + 2 for limit in limits[:answerers]]

    def status(self) -> list[PoolStatus]:
        return [pool.status() for pool in self._pools]


# Permits that cannot be shared evenly move on to other lanes this often.
_TURN_SECONDS = 0.5


class Permits:
    """A limit on calls at once, shared among lanes. A share that was cut is free only once its lane reports so."""

    def __init__(self) -> None:
        self._out: dict[int, int] = {}
        self._wanted: dict[int, int] = {}

    def share(self, lane: int, limit: int, *, held: int, wanted: int, now: float) -> int:
        """A lane's new share. `held` is the most that it may be using, and `wanted` what it could use."""
        self._wanted[lane], self._out[lane] = wanted, 0
        free = limit - sum(self._out.values())
        share = max(min(fair_shares(limit, self._wanted, int(now / _TURN_SECONDS))[lane], free), 0)
        self._out[lane] = max(share, held)
        return share

    def note(self, lane: int, held: int) -> None:
        """Count what a lane holds, and give it nothing more."""
        self._out[lane] = held

    def forget(self, lane: int) -> None:
        self._out.pop(lane, None)
        self._wanted.pop(lane, None)


def fair_shares(limit: int, wanted: Mapping[int, int], turn: int) -> dict[int, int]:
    """Each lane's share: an even one unless it wants less. What nobody wants is spread, to be at hand."""
    lanes = list(wanted)
    start = turn % len(lanes)
    shares, left = {}, limit
    by_need = sorted(lanes[start:] + lanes[:start], key=lambda lane: min(wanted[lane], math.ceil(limit / len(lanes))))
    for index, lane in enumerate(by_need):
        shares[lane] = min(wanted[lane], left // (len(lanes) - index))
        left -= shares[lane]
    for lane in by_need:
        more = min(wanted[lane] - shares[lane], left)
        shares[lane], left = shares[lane] + more, left - more
    return {lane: share + left // len(lanes) for lane, share in shares.items()}


class Budget:
    """Dollars, lent like permits. A lane starts a call only while it has spent less than its ceiling."""

    def __init__(self, limit: float | None, spent_before: float) -> None:
        self._limit, self._before = math.inf if limit is None else limit, spent_before
        self.by_lane: dict[int, float] = {}
        self._promised: dict[int, float] = {}

    @property
    def spent(self) -> float:
        return self._before + sum(self.by_lane.values())

    @property
    def is_spent(self) -> bool:
        return self.spent >= self._limit

    def note(self, lane: int, spent: float, ceiling: float = 0.0) -> None:
        self.by_lane[lane] = max(spent, self.by_lane.get(lane, 0.0))
        self._promised[lane] = max(ceiling - self.by_lane[lane], 0.0)

    def ceiling(self, lane: int, lanes: int) -> float:
        if self._limit == math.inf:
            return math.inf
        left = self._limit - self.spent
        free = left - sum(promised for other, promised in self._promised.items() if other != lane)
        allowed = max(min(left / lanes, free), 0.0)
        self._promised[lane] = max(self._promised[lane], allowed)
        return self.by_lane[lane] + allowed


# Limits on requests and tokens a minute. They are kept by pacing, since providers also count by the second.
TICKET_SECONDS = 1.0
"""A lane must start its call this soon after it asked, or the ticket lapses."""
# A minute, and the time from a ticket's issue to the call's arrival.
_WINDOW_SECONDS = 60.0 + TICKET_SECONDS + 0.5
_BURST_SECONDS = 0.1
_FIRST_GUESS_TOKENS = 2000
_CALLS_REMEMBERED = 200


class Pace:
    """Keeps a model's limits a minute, by issuing one ticket for each call."""

    def __init__(self, requests_per_minute: int | None, tokens_per_minute: int | None) -> None:
        self._requests, self._tokens = requests_per_minute or math.inf, tokens_per_minute or math.inf
        self._level, self._filled_at = 1.0, math.inf
        self._window: deque[tuple[float, int]] = deque()
        self._in_window = 0
        self._sizes: deque[int] = deque(maxlen=_CALLS_REMEMBERED)

    def note(self, tokens: list[int], now: float) -> None:
        """Take the sizes of calls that have ended. They began earlier, so counting them now errs on the safe side."""
        if tokens and self._tokens < math.inf:
            self._sizes.extend(tokens)
            self._window.append((now, sum(tokens)))
            self._in_window += sum(tokens)

    def tickets(self, wanted: int, unsettled: int, now: float) -> int:
        """Issue up to `wanted` tickets. `unsettled` are the calls and tickets whose size is not yet known."""
        per_minute = min(self._requests, self._tokens / self._usual_size())
        # Room for more than one ticket, or the time between a ticket's ripening and a lane's asking would be lost.
        burst = int(per_minute / 60 * _BURST_SECONDS) + (2 if per_minute >= 120 else 1)
        # A full bucket and a window's refill must not add up to more than the limit.
        refill = (per_minute - burst + 1) / _WINDOW_SECONDS * max(now - self._filled_at, 0)
        self._level, self._filled_at = min(self._level + refill, burst), now
        count = min(wanted, int(self._level), self._room_for_tokens(unsettled, now))
        self._level -= count
        return count

    def _usual_size(self) -> float:
        return max(sum(self._sizes) / len(self._sizes), 1) if self._sizes else _FIRST_GUESS_TOKENS

    def _room_for_tokens(self, unsettled: int, now: float) -> int:
        if self._tokens == math.inf:
            return 1 << 30
        while self._window and self._window[0][0] < now - _WINDOW_SECONDS:
            self._in_window -= self._window.popleft()[1]
        if not self._window and not unsettled:
            return 1  # Even a call that is larger than the limit has to go at some time.
        largest = max(max(self._sizes, default=_FIRST_GUESS_TOKENS), 1)
        return max(int((self._tokens - self._in_window) / largest) - unsettled, 0)


FIRST, MOST = 4, 4096
_FEWEST_SAMPLES = 8
_SHORTEST_ROUND_SECONDS = 0.1
_BACK_OFF = 0.7
# Each probe that fails costs a pause, so the next one waits twice as long.
_FIRST_REST_SECONDS, _LONGEST_REST_SECONDS = 10.0, 120.0


@dataclass(frozen=True)
class _Round:
    limit: int
    rate: float
    latency: float


class Capacity:
    """Finds how many calls a model takes at once: it doubles until pushed back, creeps up, rests, and probes again.

    It moves in rounds. One ends when as many calls have succeeded as the limit allows at once.
    """

    def __init__(self, most: int | None, now: float) -> None:
        self._most = most or MOST
        self.limit = min(FIRST, self._most)
        self._step = self.limit
        self._good, self._bad = 0, math.inf
        self._rest_until, self._rest = 0.0, _FIRST_REST_SECONDS
        self._deaf_until = 0.0
        self._best = _Round(self.limit, 0.0, 0.0)
        """The round with the most calls a second for its latency."""
        self._since, self._calls, self._seconds, self._was_full = now, 0, 0.0, False

    def succeeded(self, calls: int, seconds: float, in_flight: int, now: float) -> None:
        """Count calls that succeeded. `seconds` is their total time."""
        self._calls, self._seconds = self._calls + calls, self._seconds + seconds
        self._was_full |= in_flight >= self.limit
        if self._calls < max(self.limit, _FEWEST_SAMPLES) or now - self._since < _SHORTEST_ROUND_SECONDS:
            return
        if self._was_full:
            self._after(_Round(self.limit, self._calls / (now - self._since), self._seconds / self._calls), now)
        self._start_round(now)

    def throttled(self, pause: float, now: float) -> None:
        # The calls that were sent under the old limit are still being refused.
        if now < self._deaf_until:
            return
        self._deaf_until = now + max(pause, min(self._best.latency, 5.0), 0.25)
        is_next_step = self.limit - self._good <= self._small_step()
        if self.limit > self._good > 0:
            self._retreat(self._good, now, rest=is_next_step)
        else:
            self._retreat(max(int(self.limit * _BACK_OFF), 1), now, rest=False)
        self._start_round(now + pause)

    def _after(self, last: _Round, now: float) -> None:
        best, self._good = self._best, self.limit
        if last.rate * best.latency >= best.rate * last.latency:
            self._best = last
        elif last.limit >= 2 * best.limit and last.latency > 1.5 * best.latency and last.rate < 1.2 * best.rate:
            # The server queues what it cannot serve: more calls only wait longer.
            self._retreat(best.limit, now, rest=True)
            self._best = replace(best, rate=0.0)
            return
        if now < self._rest_until:
            return
        if self.limit >= self._bad:
            self._bad, self._rest = math.inf, _FIRST_REST_SECONDS
        self.limit = min(self.limit + self._step, self._most)
        self._step = min(2 * self._step, self.limit) if self._bad == math.inf else self._small_step()

    def _retreat(self, limit: int, now: float, *, rest: bool) -> None:
        self._bad, self.limit, self._good = self.limit, limit, limit
        self._step = self._small_step()
        if rest:
            self._rest_until, self._rest = now + self._rest, min(2 * self._rest, _LONGEST_REST_SECONDS)

    def _small_step(self) -> int:
        return max(self._good // 16, 1)

    def _start_round(self, now: float) -> None:
        self._since, self._calls, self._seconds, self._was_full = now, 0, 0.0, False
