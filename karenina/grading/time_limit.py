"""A time limit on the benchmark's own code: its templates, patterns and callables."""

import asyncio
import signal
import threading
import time
from collections.abc import Callable
from typing import NoReturn, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

SECONDS = 10.0
_SLOW_SECONDS = 0.5
_REST_SECONDS = 0.25


class StuckError(BaseException):
    """Not an Exception, so that the stuck code's own handlers let it through."""

    def __str__(self) -> str:
        return f"it was stopped after running for {SECONDS:g} s"


def _interrupt(*_: object) -> NoReturn:
    raise StuckError


def limited(step: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Call `step`, or raise StuckError. It takes a signal to stop a regex, and only the main thread gets those."""
    if threading.current_thread() is not threading.main_thread():
        return step(*args, **kwargs)
    handler = signal.signal(signal.SIGALRM, _interrupt)
    # It goes on ringing, in case the code swallows the first.
    timer = signal.setitimer(signal.ITIMER_REAL, SECONDS, 0.5)
    try:
        return step(*args, **kwargs)
    finally:
        signal.setitimer(signal.ITIMER_REAL, *timer)
        signal.signal(signal.SIGALRM, handler)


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
