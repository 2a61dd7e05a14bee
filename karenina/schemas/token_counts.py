"""Checking the usage that a file gives for a stage, before a run adds to it."""

from typing import Any

import msgspec


class _Counts(msgspec.Struct):
    input_tokens: int | None = None
    output_tokens: int | None = None
    total_tokens: int | None = None
    calls: int = 1
    uncounted: int = 0
    cost_usd: float = 0.0


def check_counts(*stages: dict[str, Any]) -> None:
    """Raise ValueError unless the stages' tokens and dollars can be added up."""
    try:
        for stage in stages:
            msgspec.convert(stage, _Counts)
    except ValueError as error:
        raise ValueError(f"its usage should be numbers ({error})") from None
