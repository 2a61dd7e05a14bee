"""The retry settings."""

from karenina.schemas.config.models import (
    CategoryRetryConfig,
    ErrorCategory,
    ErrorPatternConfig,
    RetryPolicy,
    TimeoutEscalationConfig,
)

__all__ = ["CategoryRetryConfig", "ErrorCategory", "ErrorPatternConfig", "RetryPolicy", "TimeoutEscalationConfig"]
