"""Primitives that read the raw response."""

import re

from karenina.schemas.primitives.comparisons import TracePrimitive

__all__ = ["TraceContains", "TraceLength", "TracePrimitive", "TraceRegex"]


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
