"""A time limit on the benchmark's own code: its templates, patterns and callables."""

import asyncio
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

SECONDS = 10.0
_SLOW_SECONDS = 0.5
_REST_SECONDS = 0.25


class StuckError(BaseException):
    """Not an Exception, so that the stuck code's own handlers let it through."""

    def __str__(self) -> str:
        return f"it was stopped after running for {SECONDS:g} s"


_limit = threading.local()


@contextmanager
def time_limits() -> Iterator[None]:
    """Within this, `limited` can stop code. It takes a signal to stop a regex, and only the main thread gets those."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def ring(number: int, frame: FrameType | None) -> None:
        if _limit.is_running:
            raise StuckError
        if callable(previous):  # The calling program's own alarm.
            previous(number, frame)

    _limit.is_running, previous = False, signal.signal(signal.SIGALRM, ring)
    try:
        yield
    finally:
        del _limit.is_running
        signal.signal(signal.SIGALRM, previous or signal.SIG_DFL)


def limited(step: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Call `step`, or raise StuckError."""
    if getattr(_limit, "is_running", True):
        return step(*args, **kwargs)
    # It goes on ringing, in case the code swallows the first.
    timer, _limit.is_running = signal.setitimer(signal.ITIMER_REAL, SECONDS, 0.5), True
    try:
        return step(*args, **kwargs)
    finally:
        _limit.is_running = False
        signal.setitimer(signal.ITIMER_REAL, *timer)


class UserCode:
    """Runs steps in turn, and rests after a slow one, so that a row of them cannot make their lane seem dead."""

    def __init__(self) -> None:
        self._turn = asyncio.Lock()

    async def run(self, step: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        async with self._turn:
            started = time.monotonic()
            try:
                return limited(step, *args, **kwargs)
            finally:
                if time.monotonic() - started > _SLOW_SECONDS:
                    await asyncio.sleep(_REST_SECONDS)
