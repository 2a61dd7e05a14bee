"""A limit on silence that does not blame the server for time that we spent ourselves."""

import asyncio
import time
from collections.abc import Awaitable, Callable

_LATE = 0.05
_GRACE = 5.0
_MOST_EXTENSIONS = 5


async def within(seconds: float, work: Awaitable[None], heard_at: Callable[[], float] = lambda: 0.0) -> None:
    """Await `work`, or raise TimeoutError once nothing has been heard of it for so many seconds.

    A timer that fires late shows that this event loop was blocked, by a slow template for instance. The paid reply
    may be waiting in the socket, so the timer is set again.
    """
    loop = asyncio.get_running_loop()
    timer: asyncio.TimerHandle

    def ring(extensions: int) -> None:
        nonlocal timer
        late = loop.time() - timer.when()
        if (left := heard_at() + seconds - time.monotonic()) > 0:
            timer = loop.call_later(left, ring, _MOST_EXTENSIONS)
        elif late > _LATE and extensions:
            timer = loop.call_later(min(seconds, late + _GRACE), ring, extensions - 1)
        else:
            timeout.reschedule(0)

    async with asyncio.timeout(None) as timeout:
        timer = loop.call_later(seconds, ring, _MOST_EXTENSIONS)
        try:
            await work
        finally:
            timer.cancel()
