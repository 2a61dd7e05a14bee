"""What a model's tokens cost."""

from dataclasses import dataclass, field
from typing import NamedTuple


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
