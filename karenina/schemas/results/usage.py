"""Adding up the tokens and dollars that a row records for each stage."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple, Self

from karenina.schemas.verification.result import VerificationResult


class Usage(NamedTuple):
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


def stages_of(row: VerificationResult) -> dict[str, dict[str, Any]]:
    """The row's usage by stage, without their total."""
    stages = (row.template and row.template.usage_metadata) or {}
    return {name: stage for name, stage in stages.items() if name != "total"}
