"""The rows that a triple had before, and what its new row takes over from them."""

from dataclasses import dataclass
from typing import Any, Self, TypeAlias, TypeVar

from karenina.grading.agentic.folding import KEY_PREFIX, folded, unfolded
from karenina.grading.rows import dollars_of, with_total
from karenina.schemas.results.outcome import Outcome
from karenina.schemas.run.answer import ANSWER_STAGE
from karenina.schemas.run.setup import Seat, Setup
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

    def readings(self, setup: Setup) -> dict[str, Any]:
        prior = unfolded(self.prior) if self.prior else {}
        if setup.rereads:
            # An investigation cannot be made again, since the answer's workspace is gone.
            prior = {key: item for key, item in prior.items() if key.startswith(KEY_PREFIX)}
        return prior | (unfolded(self.last_try) if self.last_try else {})

    def earlier(self, setup: Setup, judge: Seat) -> VerificationResult | None:
        """The row that is being regraded, if what its judge said still stands."""
        row = self.prior
        if row is None or setup.rereads or row.outcome not in (Outcome.PASSED, Outcome.WRONG):
            return None
        is_read = row.template and row.template.parsed_llm_response is not None
        return (
            row if is_read and (row.fingerprints or {}).get("judge", judge.fingerprint) == judge.fingerprint else None
        )

    def merged(self, row: VerificationResult, setup: Setup) -> VerificationResult:
        if self.prior is None or row.outcome is Outcome.PENDING:
            return folded(row)
        return folded((_enriched if setup.extension == "rubric" else _regraded)(self.prior, row))


def _regraded(prior: VerificationResult, new: VerificationResult) -> VerificationResult:
    """The new row, with the prior's scores for the traits that it did not score: they were paid for."""
    if prior.rubric and not new.rubric and prior.template and new.template:
        stages = {name: usage for name, usage in (prior.template.usage_metadata or {}).items() if "rubric" in name}
        new.template.usage_metadata = _summed(new.template.usage_metadata, stages)
        _add_cost(new, dollars_of(stages.values()))
    new.rubric = _united(prior.rubric, new.rubric)
    new.deep_judgment_rubric = new.deep_judgment_rubric or prior.deep_judgment_rubric
    return new


def _add_cost(row: VerificationResult, dollars: float | None) -> None:
    if row.cost:
        row.cost.judge_usd = None if row.cost.judge_usd is None or dollars is None else row.cost.judge_usd + dollars


def _enriched(prior: VerificationResult, new: VerificationResult) -> VerificationResult:
    """The prior row and its verdict, with the new traits beside its own."""
    prior.rubric = _united(prior.rubric, new.rubric)
    if new.deep_judgment_rubric:
        prior.deep_judgment_rubric = _united(prior.deep_judgment_rubric, new.deep_judgment_rubric)
    problem = [f"rubric: {new.metadata.failure.reason}"] if new.metadata.failure else []
    prior.metadata.warnings = list(dict.fromkeys([*prior.metadata.warnings, *new.metadata.warnings, *problem]))
    prior.bought, prior.readings = new.bought, new.readings
    if prior.template and new.template and new.bought:
        prior.template.usage_metadata = _summed(prior.template.usage_metadata, new.template.usage_metadata)
        _add_cost(prior, new.cost.judge_usd if new.cost else None)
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
