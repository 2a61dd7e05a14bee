"""How often a failed model call is tried again, and after how long."""

import math
import random
from enum import StrEnum
from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, model_validator

from karenina.schemas.settings import Settings


class ErrorCategory(StrEnum):
    """Why a call failed, which decides how it is retried. A `permanent` error never is."""

    CONNECTION = "connection"
    TIMEOUT = "timeout"
    RATE_LIMIT = "rate_limit"
    SERVER_ERROR = "server_error"
    PERMANENT = "permanent"


class CategoryRetryConfig(Settings):
    """The retries of one call for one kind of error. `max_attempts` does not count the first try."""

    max_attempts: NonNegativeInt = 0
    backoff_min: NonNegativeFloat = 1.0
    backoff_max: NonNegativeFloat = 10.0
    backoff_multiplier: float = Field(default=2.0, ge=1)

    def delay(self, n: int) -> float:
        """Seconds to wait before retry `n`, from 0. Random, so that calls that failed together spread out."""
        return random.uniform(0, min(self.backoff_max, _grown(self.backoff_min, self.backoff_multiplier, n)))


class TimeoutEscalationConfig(Settings):
    """Gives a call longer each time it times out. `linear` reaches `max_timeout` on the last retry."""

    strategy: Literal["additive", "multiplicative", "linear"]
    increment: NonNegativeFloat = 0.0
    multiplier: float = Field(default=1.0, ge=1)
    max_timeout: PositiveFloat | None = None

    @model_validator(mode="after")
    def _check_limit(self) -> Self:
        if self.strategy == "linear" and self.max_timeout is None:
            raise ValueError('the strategy "linear" needs "max_timeout", the timeout of the last retry')
        return self


class ErrorPatternConfig(Settings):
    """Puts errors with this text, or of this class name, in a category. Tried before the built-in rules."""

    pattern: str = Field(min_length=1)
    category: ErrorCategory
    match_type: Literal["message_substring", "type_name"] = "message_substring"


def _retries(count: int, shortest: float, longest: float) -> CategoryRetryConfig:
    return Field(
        default_factory=lambda: CategoryRetryConfig(max_attempts=count, backoff_min=shortest, backoff_max=longest)
    )


class RetryPolicy(Settings):
    """A separate budget of retries for each kind of passing error."""

    connection: CategoryRetryConfig = _retries(3, 1, 10)
    timeout: CategoryRetryConfig = _retries(3, 5, 30)
    rate_limit: CategoryRetryConfig = _retries(5, 5, 30)
    server_error: CategoryRetryConfig = _retries(2, 2, 15)
    timeout_escalation: TimeoutEscalationConfig | None = None

    def for_category(self, name: str) -> CategoryRetryConfig:
        if ErrorCategory(name) is ErrorCategory.PERMANENT:
            return CategoryRetryConfig(max_attempts=0)
        budget: CategoryRetryConfig = getattr(self, name)
        return budget

    def timeout_for(self, base: float, timeouts_so_far: int) -> float:
        """The time limit of a call's next attempt. It is never below `base`."""
        escalation = self.timeout_escalation
        if escalation is None:
            return base
        longest = escalation.max_timeout or math.inf
        match escalation.strategy:
            case "additive":
                timeout = base + escalation.increment * timeouts_so_far
            case "multiplicative":
                timeout = _grown(base, escalation.multiplier, timeouts_so_far)
            case "linear":
                timeout = base + (longest - base) * timeouts_so_far / max(self.timeout.max_attempts, 1)
        return max(base, min(timeout, longest))


def _grown(start: float, factor: float, times: int) -> float:
    # A product overflows to infinity, where `**` would raise.
    return math.prod([factor] * times, start=start)
