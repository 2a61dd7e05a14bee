"""Limits on requests and tokens a minute. They are kept by pacing, since providers also count by the second."""

import math
from collections import deque

TICKET_SECONDS = 1.0
"""A lane must start its call this soon after it asked, or the ticket lapses."""
# A minute, and the time from a ticket's issue to the call's arrival.
_WINDOW_SECONDS = 60.0 + TICKET_SECONDS + 0.5
_BURST_SECONDS = 0.1
_FIRST_GUESS_TOKENS = 2000
_CALLS_REMEMBERED = 200


class Pace:
    """Issues one ticket for each call."""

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
        """`unsettled` are the calls in flight, and the tickets out, whose size is not yet known."""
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
