"""Tokens and dollars."""

import operator
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import asdict, astuple


class Usage(NamedTuple):
    """One call's tokens and cost. Input tokens include the cached ones, and output tokens include reasoning."""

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
    """A model's price. `tiers` rise from the one that applies above 0 tokens."""

    tiers: tuple[Rates, ...]
    by_service: dict[str, "Price"] = field(default_factory=dict)
    """The prices of the provider's service tiers, such as flex and priority, where they are known."""

    def in_a_batch(self) -> "Price":
        """OpenAI and Anthropic both charge half of their usual price."""
        tiers = self.by_service.get("default", self).tiers
        return Price(tuple(Rates(above, *(rate / 2 for rate in rates)) for above, *rates in tiers))

    def of(
        self, input_tokens: float, output_tokens: float, cached_tokens: float = 0, written_tokens: float = 0
    ) -> float:
        """The cost of a call. `input_tokens` include those read from the provider's cache and written to it."""
        rates = next((tier for tier in reversed(self.tiers) if input_tokens > tier.above), self.tiers[0])
        fresh = input_tokens - cached_tokens - written_tokens
        given = fresh * rates.input + cached_tokens * rates.cached + written_tokens * rates.cache_write
        return (given + output_tokens * rates.output) / 1e6


class Spend(msgspec.Struct, frozen=True, gc=False):
    """What some calls used. Spends add up, and `Spend()` is none."""

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    uncounted: int = 0
    """The calls whose server reported no usage."""
    estimated: int = 0
    """The calls that broke off before their server had counted them."""
    unpriced: int = 0
    """The parts whose price is unknown, and so is missing from `dollars`."""
    dollars: float = 0.0

    def __add__(self, other: "Spend") -> "Spend":
        return Spend(*map(operator.add, astuple(self), astuple(other)))

    @classmethod
    def of(cls, *stages: Mapping[str, Any]) -> "Spend":
        """The total of usages as rows and journals store them. A value that is no number counts as missing."""
        total = cls()
        for stage in stages:
            known = {name: n for name, n in stage.items() if isinstance(n, int | float) and abs(n) < 2**63}
            total += cls(
                calls=int(known.get("calls", 1)),
                input_tokens=int(known.get("input_tokens", 0)),
                output_tokens=int(known.get("output_tokens", 0)),
                uncounted=int(known.get("uncounted", 0)),
                estimated=int(known.get("estimated", 0)),
                unpriced="cost_usd" not in known,
                dollars=known.get("cost_usd", 0.0),
            )
        return total

    @property
    def cost(self) -> float | None:
        """US dollars, or None unless every part has a price."""
        return None if self.unpriced else self.dollars

    def stored(self) -> dict[str, Any]:
        """The spend as `of` reads it."""
        counts = {name: count for name, count in asdict(self).items() if name not in ("unpriced", "dollars")}
        return counts | {"cost_usd": self.cost}

    def columns(self, prefix: str = "") -> dict[str, Any]:
        """The spend as tables show it."""
        names = (prefix + name for name in ("input_tokens", "output_tokens", "cost_usd", "is_estimate"))
        return dict(zip(names, (self.input_tokens, self.output_tokens, self.cost, bool(self.estimated)), strict=True))
