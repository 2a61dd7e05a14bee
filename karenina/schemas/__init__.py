"""Data: benchmarks, settings and results. Nothing here touches the network."""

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
from karenina.schemas.results import VerificationResultSet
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
