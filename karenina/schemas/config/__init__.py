"""The settings of one model, and of the examples that it is shown."""

from karenina.schemas.config.agents import (
    AgentLimitConfig,
    AgentMiddlewareConfig,
    AgentRuntimeConfig,
    ModelRetryConfig,
    PromptCachingConfig,
    SummarizationConfig,
    ToolRetryConfig,
)
from karenina.schemas.config.few_shot import FewShotConfig, QuestionFewShotConfig
from karenina.schemas.config.models import ModelConfig

__all__ = [
    "AgentLimitConfig",
    "AgentMiddlewareConfig",
    "AgentRuntimeConfig",
    "FewShotConfig",
    "ModelConfig",
    "ModelRetryConfig",
    "PromptCachingConfig",
    "QuestionFewShotConfig",
    "SummarizationConfig",
    "ToolRetryConfig",
]
