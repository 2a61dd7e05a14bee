"""Finding how many calls at once a model can take."""

import math
from dataclasses import dataclass, replace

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
    """Doubles its limit until the model pushes back, then creeps up to that point, rests there, and probes again.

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
        """`seconds` is the calls' total time."""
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
