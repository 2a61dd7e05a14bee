"""An agent's time limit."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager


class Clock:
    """Counts the time that an agent works. Waiting for a rate limit, or on a request that fails, is not its doing."""

    def __init__(self, seconds: float) -> None:
        self._left, self._since = seconds, time.monotonic()
        self._waits = 0
        self._timeout: asyncio.Timeout | None = None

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

    @contextmanager
    def trying(self) -> Iterator[None]:
        """Within `stopped`: time that counts only if the block succeeds."""
        started = time.monotonic()
        self._change_waits(-1)
        try:
            yield
        except BaseException:
            self._left += time.monotonic() - started
            raise
        finally:
            self._change_waits(1)

    def _change_waits(self, change: int) -> None:
        now = time.monotonic()
        if not self._waits:
            self._left -= now - self._since
        self._waits, self._since = self._waits + change, now
        if self._timeout and not self._timeout.expired():
            self._timeout.reschedule(None if self._waits else asyncio.get_running_loop().time() + self._left)
