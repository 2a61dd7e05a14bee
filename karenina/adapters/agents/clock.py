"""An agent's time limit."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

# A reply that comes after the time is up is paid for, and may be the answer. Its library gets this long to hand it on.
_GRACE_SECONDS = 3.0


class Clock:
    """Counts the time that an agent works. Waiting for a rate limit, or on a request that fails, is not its doing."""

    def __init__(self, seconds: float) -> None:
        self._left, self._since = seconds, time.monotonic()
        self._waits = 0
        self._timeout: asyncio.Timeout | None = None
        self.is_spent = False

    @asynccontextmanager
    async def ticking(self) -> AsyncIterator[None]:
        """Cancels its block, and raises TimeoutError, when the time is up."""
        try:
            async with asyncio.timeout(self._left) as self._timeout:
                self._since = time.monotonic()
                yield
        finally:
            self._timeout = None

    def ring(self) -> None:
        """End the block now."""
        timeout, self._timeout = self._timeout, None
        if timeout and not timeout.expired():
            timeout.reschedule(0)

    @contextmanager
    def stopped(self) -> Iterator[None]:
        self._change_waits(1)
        try:
            yield
        finally:
            self._change_waits(-1)

    def charge(self, seconds: float) -> None:
        """Within `stopped`: count a request once it has worked. Until then, it cannot be told from an outage."""
        self._left -= seconds
        if self._left <= 0:
            self.is_spent, self._left = True, _GRACE_SECONDS

    def _change_waits(self, change: int) -> None:
        now = time.monotonic()
        if not self._waits:
            self._left -= now - self._since
        self._waits, self._since = self._waits + change, now
        if self._timeout and not self._timeout.expired():
            self._timeout.reschedule(None if self._waits else asyncio.get_running_loop().time() + self._left)
