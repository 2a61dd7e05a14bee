"""The settings of a run, and the rows that it produces."""

from karenina.schemas.verification.config import (
    DeepJudgmentRubricCustomConfig,
    DeepJudgmentTraitConfig,
    PromptConfig,
    VerificationConfig,
)
from karenina.schemas.verification.model_identity import ModelIdentity
from karenina.schemas.verification.result_components import (
    VerificationResult,
    VerificationResultDeepJudgment,
    VerificationResultDeepJudgmentRubric,
    VerificationResultMetadata,
    VerificationResultRubric,
    VerificationResultTemplate,
)

__all__ = [
    "DeepJudgmentRubricCustomConfig",
    "DeepJudgmentTraitConfig",
    "ModelIdentity",
    "PromptConfig",
    "VerificationConfig",
    "VerificationResult",
    "VerificationResultDeepJudgment",
    "VerificationResultDeepJudgmentRubric",
    "VerificationResultMetadata",
    "VerificationResultRubric",
    "VerificationResultTemplate",
]
