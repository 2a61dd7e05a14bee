"""Data: benchmarks, settings and results. Nothing here touches the network."""

from typing import TYPE_CHECKING, Any

from karenina.schemas import results
from karenina.schemas.config import AgentRuntimeConfig, FewShotConfig, ModelConfig, QuestionFewShotConfig
from karenina.schemas.entities import (
    AgenticRubricTrait,
    BaseAnswer,
    CallableRubricTrait,
    DynamicRubric,
    FinishedTemplate,
    LLMRubricTrait,
    MetricRubricTrait,
    Question,
    RegexRubricTrait,
    Rubric,
    VerifiedField,
)
from karenina.schemas.verification import (
    ModelIdentity,
    PromptConfig,
    VerificationConfig,
    VerificationResult,
    VerificationResultDeepJudgment,
    VerificationResultDeepJudgmentRubric,
    VerificationResultMetadata,
    VerificationResultRubric,
    VerificationResultTemplate,
)

if TYPE_CHECKING:
    from karenina.schemas.results import VerificationResultSet

__all__ = [
    "AgentRuntimeConfig",
    "AgenticRubricTrait",
    "BaseAnswer",
    "CallableRubricTrait",
    "DynamicRubric",
    "FewShotConfig",
    "FinishedTemplate",
    "LLMRubricTrait",
    "MetricRubricTrait",
    "ModelConfig",
    "ModelIdentity",
    "PromptConfig",
    "Question",
    "QuestionFewShotConfig",
    "RegexRubricTrait",
    "Rubric",
    "VerificationConfig",
    "VerificationResult",
    "VerificationResultDeepJudgment",
    "VerificationResultDeepJudgmentRubric",
    "VerificationResultMetadata",
    "VerificationResultRubric",
    "VerificationResultSet",
    "VerificationResultTemplate",
    "VerifiedField",
]


def __getattr__(name: str) -> Any:
    # Lazy, because a result set belongs to the analysis, which itself imports this package.
    if name == "VerificationResultSet":
        return results.VerificationResultSet
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
