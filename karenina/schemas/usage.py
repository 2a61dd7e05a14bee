"""Tokens and dollars."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import msgspec


@dataclass(frozen=True, slots=True)
class Usage:
    """Input tokens include the cached ones, and output tokens include reasoning."""

    input_tokens: int
    output_tokens: int
    cached_tokens: int = 0
    reasoning_tokens: int = 0
    cost: float | None = None
    """US dollars, if the model's price is known."""
    cache_write_tokens: int = 0
    is_estimate: bool = False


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


class Rates(NamedTuple):
    """US dollars a million tokens, for a call whose input is longer than `above`."""

    above: int
    input: float
    cached: float
    output: float
    cache_write: float


@dataclass(frozen=True, slots=True)
class Price:
    """`tiers` rise from the one that applies above 0 tokens."""

    tiers: tuple[Rates, ...]
    by_service: dict[str, "Price"] = field(default_factory=dict)
    """The prices of the provider's service tiers, such as flex and priority, where they are known."""

    def of(
        self, input_tokens: float, output_tokens: float, cached_tokens: float = 0, written_tokens: float = 0
    ) -> float:
        """`input_tokens` include those read from the provider's cache and those written to it."""
        rates = next((tier for tier in reversed(self.tiers) if input_tokens > tier.above), self.tiers[0])
        fresh = input_tokens - cached_tokens - written_tokens
        given = fresh * rates.input + cached_tokens * rates.cached + written_tokens * rates.cache_write
        return (given + output_tokens * rates.output) / 1e6


class RowUsage(NamedTuple):
    input_tokens: int
    output_tokens: int
    cost_usd: float | None
    """None unless every stage has a price."""
    is_estimate: bool = False
    """Whether a call broke off before its server had counted it."""

    @classmethod
    def of(cls, stages: Collection[Mapping[str, Any]]) -> Self:
        def numbers(name: str) -> list[Any]:
            found = (stage.get(name) for stage in stages)
            return [number for number in found if isinstance(number, int | float) and abs(number) < 2**63]

        costs = numbers("cost_usd")
        cost = sum(costs) if len(costs) == len(stages) else None
        sent, received = (int(sum(numbers(name))) for name in ("input_tokens", "output_tokens"))
        return cls(sent, received, cost, any(stage.get("estimated") or stage.get("is_estimate") for stage in stages))
