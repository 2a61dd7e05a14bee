"""Answers written in advance, for the `manual` interface."""

from karenina.exceptions import ManualTraceError
from karenina.schemas.recorded import ManualTraces

__all__ = ["ManualTraceError", "ManualTraces"]
