"""Primitives that read the raw response."""

import re
from contextvars import ContextVar

from pydantic import PositiveInt

from karenina.schemas.primitives.comparisons import TracePrimitive

__all__ = ["PassesTests", "TraceContains", "TraceLength", "TracePrimitive", "TraceRegex"]


class TraceRegex(TracePrimitive):
    """Passes if `pattern` is found in the answer at least `count_min` times, which is once by default."""

    pattern: str
    count_min: int | None = None

    def check_trace(self, raw_trace: str) -> bool:
        return len(re.findall(self.pattern, raw_trace)) >= (1 if self.count_min is None else self.count_min)


class TraceContains(TracePrimitive):
    """Passes if `substring` occurs in the answer, in the same case."""

    substring: str

    def check_trace(self, raw_trace: str) -> bool:
        return self.substring in raw_trace


class TraceLength(TracePrimitive):
    """The length is within the inclusive bounds: in words if `unit` is "words", else in characters."""

    min: int | None = None
    max: int | None = None
    unit: str = "chars"

    def check_trace(self, raw_trace: str) -> bool:
        length = len(raw_trace.split() if self.unit == "words" else raw_trace)
        return (self.min is None or length >= self.min) and (self.max is None or length <= self.max)


test_results: ContextVar[dict[int, bool] | None] = ContextVar("test_results", default=None)
"""Whether the code passed, by the `id` of each PassesTests. Grading sets it, once the sandbox has run them."""


class PassesTests(TracePrimitive):
    """Passes if the Python code in the answer gets through `tests`, in a sandbox and within its limits.

    `starter_code` is what the question gave to complete, and `entry_point` the function that it ends with.
    """

    tests: str
    starter_code: str | None = None
    entry_point: str | None = None
    seconds: PositiveInt = 10
    megabytes: PositiveInt = 2048

    def check_trace(self, raw_trace: str) -> bool:
        if (passed := (test_results.get() or {}).get(id(self))) is None:
            raise RuntimeError("PassesTests works only as the check of a VerifiedField, in a run")
        return passed
