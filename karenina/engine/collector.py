"""Python's garbage collector, set for a process that holds a large benchmark and makes many short-lived objects."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_THRESHOLDS = (20_000, 10, 20)


@contextmanager
def collecting_rarely() -> Iterator[None]:
    """At its defaults, the collector takes a fifth of a lane's time."""
    before = gc.get_threshold()
    gc.set_threshold(*_THRESHOLDS)
    try:
        yield
    finally:
        gc.set_threshold(*before)
