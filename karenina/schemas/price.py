"""What a model's tokens cost."""

from dataclasses import dataclass
from typing import NamedTuple


class Rates(NamedTuple):
    """US dollars a million tokens, for a call whose input is longer than `above`."""

    above: int
    input: float
    cached: float
    output: float


@dataclass(frozen=True, slots=True)
class Price:
    """`tiers` rise from the one that applies above 0 tokens."""

    tiers: tuple[Rates, ...]

    def of(self, input_tokens: float, output_tokens: float, cached_tokens: float = 0) -> float:
        rates = next((tier for tier in reversed(self.tiers) if input_tokens > tier.above), self.tiers[0])
        fresh = input_tokens - cached_tokens
        return (fresh * rates.input + cached_tokens * rates.cached + output_tokens * rates.output) / 1e6
