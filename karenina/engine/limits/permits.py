"""Dividing a limit among lanes, so that their shares never add up to more."""

import math
from collections.abc import Mapping

# Permits that cannot be shared evenly move on to other lanes this often.
_TURN_SECONDS = 0.5


class Permits:
    """A lane may use a share until it reports a smaller one, so a share that was cut is free only after that."""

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
    """No lane gets less than an even share unless it wants less. What nobody wants is spread, to be at hand."""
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
