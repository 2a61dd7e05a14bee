"""The settings of one model, and of the examples that it is shown."""

from karenina.schemas.config.models import (
    AgentLimitConfig,
    AgentMiddlewareConfig,
    AgentRuntimeConfig,
    FewShotConfig,
    ModelConfig,
    ModelRetryConfig,
    PromptCachingConfig,
    QuestionFewShotConfig,
    SummarizationConfig,
    ToolRetryConfig,
)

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
