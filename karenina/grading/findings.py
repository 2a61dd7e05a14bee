"""What the stages of grading find."""

from dataclasses import dataclass
from typing import Literal

from karenina.grading.templates import Verdict
from karenina.schemas.results.failure import Failure
from karenina.schemas.verification import (
    VerificationResultDeepJudgment,
    VerificationResultDeepJudgmentRubric,
    VerificationResultRubric,
)
from karenina.schemas.verification.result import Step


@dataclass(frozen=True, slots=True)
class Check:
    """A judge's yes or no about the answer as a whole."""

    holds: bool
    reasoning: str


@dataclass(frozen=True, slots=True)
class Similarity:
    """`overrides` says that the judge found the parsed and the expected values to mean the same."""

    score: float
    model: str
    overrides: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class AgenticParse:
    """How agentic parsing went. `decision` is the dynamic trigger's, and `trace` is None if nothing was investigated.

    `error` is that of the call that reads the report, and `recovery` says how the values were had without it.
    """

    decision: Literal["direct", "escalated"] | None = None
    reasoning: str | None = None
    is_malformed: bool = False
    trace: str | None = None
    error: str | None = None
    recovery: Literal["local_json"] | None = None


@dataclass(frozen=True, slots=True)
class Scores:
    """A rubric's results. `unsupported` are the traits for which deep judgment found no valid excerpt."""

    rubric: VerificationResultRubric
    deep: VerificationResultDeepJudgmentRubric | None = None

    @property
    def unsupported(self) -> list[str]:
        return (self.deep and self.deep.traits_without_valid_excerpts) or []


@dataclass(frozen=True, slots=True, kw_only=True)
class Findings:
    """All that one judge found. `passed` is None if no verdict was reached; a stage that did not run is None."""

    failure: Failure | None = None
    passed: bool | None = None
    verified: bool = False
    abstention: Check | None = None
    sufficiency: Check | None = None
    verdict: Verdict | None = None
    decided_by: Step | None = None
    similarity: Similarity | None = None
    deep: VerificationResultDeepJudgment | None = None
    agentic: AgenticParse | None = None
    scores: Scores | None = None
    is_over: bool = False
    """Whether the remaining stages are skipped."""
