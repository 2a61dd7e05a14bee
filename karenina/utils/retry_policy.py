"""The retry settings."""

from karenina.schemas.retry import (
    CategoryRetryConfig,
    ErrorCategory,
    ErrorPatternConfig,
    RetryPolicy,
    TimeoutEscalationConfig,
)

__all__ = ["CategoryRetryConfig", "ErrorCategory", "ErrorPatternConfig", "RetryPolicy", "TimeoutEscalationConfig"]
