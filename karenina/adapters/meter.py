"""What the calls behind one answer or one row used."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from karenina.adapters.port import Usage


@dataclass(slots=True)
class Meter:
    """`usage` is by stage, in the shape of a row's `usage_metadata`. `retries` is by error category."""

    usage: dict[str, dict[str, Any]] = field(default_factory=dict)
    usage_unavailable: bool = False
    retries: Counter[str] = field(default_factory=Counter)
    warnings: list[str] = field(default_factory=list)
    bought: list[Usage | None] = field(default_factory=list)
    """Each reply that was paid for now. `usage` also counts those that were remembered."""

    def add(self, stage: str, model: str, usage: Usage | None) -> None:
        """Count one reply. Unknown usage is flagged, never counted as zero."""
        self.bought.append(usage)
        self.recall(stage, model, usage)

    def recall(self, stage: str, model: str, usage: Usage | None) -> None:
        """Count a reply that was paid for earlier."""
        if usage is None:
            self.usage_unavailable = True
            return
        entry = self.usage.get(stage)
        if entry is None:
            entry = self.usage[stage] = {
                "input_tokens": 0,
                "output_tokens": 0,
                "total_tokens": 0,
                "model": model,
                "input_token_details": {"cache_read": 0},
                "output_token_details": {"reasoning": 0},
            }
        entry["input_tokens"] += usage.input_tokens
        entry["output_tokens"] += usage.output_tokens
        entry["total_tokens"] += usage.input_tokens + usage.output_tokens
        entry["input_token_details"]["cache_read"] += usage.cached_tokens
        entry["output_token_details"]["reasoning"] += usage.reasoning_tokens
        if usage.is_estimate:
            entry["estimated"] = entry.get("estimated", 0) + 1
        if usage.cost is not None:
            entry["cost_usd"] = entry.get("cost_usd", 0.0) + usage.cost

    def warn(self, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings.append(warning)
