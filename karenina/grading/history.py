"""The rows that a triple had before, and what its new row takes over from them."""

from dataclasses import dataclass
from typing import Any, Self, TypeAlias, TypeVar

from karenina.grading.rows import with_total
from karenina.schemas.results.outcome import Outcome
from karenina.schemas.run.answer import ANSWER_STAGE
from karenina.schemas.run.setup import Setup
from karenina.schemas.verification import (
    VerificationResult,
    VerificationResultDeepJudgmentRubric,
    VerificationResultRubric,
)

Part = TypeVar("Part", VerificationResultRubric, VerificationResultDeepJudgmentRubric)
Usage: TypeAlias = dict[str, dict[str, Any]]


@dataclass(frozen=True, slots=True)
class History:
    prior: VerificationResult | None = None
    """The row that is being extended or regraded."""
    last_try: VerificationResult | None = None

    @classmethod
    def from_lines(cls, prior: bytes | None, last_try: bytes | None) -> Self:
        return cls(*(VerificationResult.model_validate_json(line) if line else None for line in (prior, last_try)))

    def readings(self) -> dict[str, Any]:
        return {key: item for row in (self.prior, self.last_try) if row for key, item in (row.readings or {}).items()}

    def merged(self, row: VerificationResult, setup: Setup) -> VerificationResult:
        if self.prior is None or row.outcome is Outcome.PENDING:
            return row
        if setup.extension == "rubric":
            return _enriched(self.prior, row)
        if not setup.config.rubric_enabled:
            # Regrading the template alone must not lose the scores that were paid for.
            row.rubric, row.deep_judgment_rubric = self.prior.rubric, self.prior.deep_judgment_rubric
        return row


def _enriched(prior: VerificationResult, new: VerificationResult) -> VerificationResult:
    """The prior row and its verdict, with the new traits beside its own."""
    prior.rubric = _united(prior.rubric, new.rubric)
    if new.deep_judgment_rubric:
        prior.deep_judgment_rubric = _united(prior.deep_judgment_rubric, new.deep_judgment_rubric)
    problem = [f"rubric: {new.metadata.failure.reason}"] if new.metadata.failure else []
    prior.metadata.warnings = list(dict.fromkeys([*prior.metadata.warnings, *new.metadata.warnings, *problem]))
    prior.bought, prior.readings = new.bought, (prior.readings or {}) | (new.readings or {}) or None
    if prior.template and new.template and new.bought:
        prior.template.usage_metadata = _summed(prior.template.usage_metadata, new.template.usage_metadata)
        if prior.cost and new.cost:
            old, added = prior.cost.judge_usd, new.cost.judge_usd
            prior.cost.judge_usd = None if old is None or added is None else old + added
        prior.template.usage_unavailable |= new.template.usage_unavailable
    return prior


def _united(old: Part | None, new: Part | None) -> Part | None:
    if old is None or new is None:
        return new or old
    return type(new)(**{name: _both(getattr(old, name), value) for name, value in new})


def _both(old: Any, new: Any) -> Any:
    match old, new:
        case dict(), dict():
            return old | new
        case list(), list():
            return list(dict.fromkeys(old + new))
        case bool(), bool():
            return old or new
        case int(), int():
            return old + new
    return old if new is None else new


def _summed(old: Usage | None, new: Usage | None) -> Usage | None:
    stages = {name: dict(usage) for name, usage in (old or {}).items() if name != "total"}
    for name, usage in (new or {}).items():
        if name not in (ANSWER_STAGE, "total"):
            before = stages.get(name, {})
            stages[name] = usage | {
                key: usage[key] + before.get(key, 0) for key in usage if key.endswith(("_tokens", "_usd"))
            }
    return with_total(stages)
