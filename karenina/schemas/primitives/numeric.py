"""Primitives for numbers. Values go through `float()`, and there is no hidden epsilon."""

import math
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from karenina.schemas.primitives.base import VerificationPrimitive

Mode = Literal["relative", "absolute"]
Decay = Literal["linear", "quadratic"]


class NumericExact(VerificationPrimitive):
    """The same number."""

    def check(self, extracted: Any, expected: Any) -> bool:
        return float(extracted) == float(expected)


class NumericTolerance(VerificationPrimitive):
    """Within `tolerance` of the ground truth: a fraction of it, unless `mode` is absolute."""

    tolerance: float
    mode: Mode = "relative"

    def check(self, extracted: Any, expected: Any) -> bool:
        return _distance(float(extracted), float(expected), self.mode) <= self.tolerance


class NumericRange(VerificationPrimitive):
    """Within the bounds that are given. Ignores the ground truth."""

    min: float | None = None
    max: float | None = None
    exclusive_min: bool = False
    exclusive_max: bool = False

    def check(self, extracted: Any, expected: Any) -> bool:
        value = float(extracted)
        return _ordered(self.min, value, self.exclusive_min) and _ordered(value, self.max, self.exclusive_max)


class NumericMinimum(VerificationPrimitive):
    """At least the ground truth."""

    exclusive: bool = False

    def check(self, extracted: Any, expected: Any) -> bool:
        return _ordered(float(expected), float(extracted), self.exclusive)


class NumericMaximum(VerificationPrimitive):
    """At most the ground truth."""

    exclusive: bool = False

    def check(self, extracted: Any, expected: Any) -> bool:
        return _ordered(float(extracted), float(expected), self.exclusive)


class NumericGraded(VerificationPrimitive):
    """Credit falls from 1 at `full_credit` to 0 at `cutoff`. Passes within `full_credit` if set, else `cutoff`."""

    cutoff: float = Field(gt=0)
    full_credit: float | None = Field(default=None, ge=0)
    mode: Mode = "relative"
    decay: Decay = "linear"

    @model_validator(mode="after")
    def _leaves_room_to_decay(self) -> Self:
        if self.full_credit is not None and self.full_credit >= self.cutoff:
            raise ValueError("full_credit must be less than cutoff")
        return self

    def check(self, extracted: Any, expected: Any) -> bool:
        limit = self.cutoff if self.full_credit is None else self.full_credit
        return _distance(float(extracted), float(expected), self.mode) <= limit

    def score(self, extracted: Any, expected: Any) -> float:
        free = self.full_credit or 0.0
        gap = _distance(float(extracted), float(expected), self.mode) - free
        return _credit(gap, self.cutoff - free, self.decay)


class NumericRangeGraded(NumericRange):
    """Passes within the range; outside it, credit falls to 0 over `margin`. Ignores the ground truth."""

    min: float
    max: float
    margin: float = Field(gt=0)
    mode: Mode = "absolute"
    decay: Decay = "linear"

    @model_validator(mode="after")
    def _has_width(self) -> Self:
        if self.min >= self.max:
            raise ValueError("min must be less than max")
        return self

    def score(self, extracted: Any, expected: Any) -> float:
        value = float(extracted)
        reach = self.margin * (self.max - self.min) if self.mode == "relative" else self.margin
        return _credit(self.min - value if value < self.min else value - self.max, reach, self.decay)


class NumericThresholdGraded(VerificationPrimitive):
    """The ground truth is a maximum or a minimum; past it, credit falls to 0 over `margin`."""

    direction: Literal["max", "min"]
    margin: float = Field(gt=0)
    mode: Mode = "relative"
    exclusive: bool = False
    decay: Decay = "linear"

    def check(self, extracted: Any, expected: Any) -> bool:
        return _ordered(*self._low_and_high(extracted, expected), self.exclusive)

    def score(self, extracted: Any, expected: Any) -> float:
        low, high = self._low_and_high(extracted, expected)
        reach = self.margin * abs(float(expected)) if self.mode == "relative" else self.margin
        return _credit(low - high, reach, self.decay)

    def _low_and_high(self, extracted: Any, expected: Any) -> tuple[float, float]:
        value, threshold = float(extracted), float(expected)
        return (value, threshold) if self.direction == "max" else (threshold, value)


def _ordered(low: float | None, high: float | None, strictly: bool) -> bool:
    if low is None or high is None:
        return True
    return low < high if strictly else low <= high


def _distance(value: float, target: float, mode: Mode) -> float:
    if mode == "absolute":
        return abs(value - target)
    if target == 0:
        return 0.0 if value == 0 else math.inf
    return abs(value - target) / abs(target)


def _credit(gap: float, reach: float, decay: Decay) -> float:
    if gap <= 0:
        return 1.0
    if gap < reach:
        ratio = gap / reach
        return 1 - (ratio if decay == "linear" else ratio**2)
    return 0.0  # NaN lands here too.
