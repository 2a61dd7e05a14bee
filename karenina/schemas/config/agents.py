"""Settings for a model that uses tools."""

import random
from typing import Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from karenina.schemas.settings import Fraction, Settings


class AgentLimitConfig(Settings):
    """How many calls to its model and to its tools an agent may make."""

    model_call_limit: NonNegativeInt = 25
    tool_call_limit: NonNegativeInt = 50
    exit_behavior: Literal["end", "continue"] = "end"


class ModelRetryConfig(Settings):
    """Replaces the retry policy inside an agent's loop."""

    max_retries: NonNegativeInt = 2
    backoff_factor: PositiveFloat = 2.0
    initial_delay: NonNegativeFloat = 2.0
    max_delay: NonNegativeFloat = 10.0
    jitter: bool = True
    on_failure: Literal["continue", "raise"] = "continue"

    @property
    def max_attempts(self) -> int:
        return self.max_retries

    def delay(self, n: int) -> float:
        """Seconds to wait before retry `n`, from 0."""
        seconds = min(self.max_delay, self.initial_delay * self.backoff_factor ** min(n, 64))
        return seconds * random.uniform(0.75, 1.25) if self.jitter else seconds


class ToolRetryConfig(Settings):
    """How a failed call to a tool is tried again, and what happens if it keeps failing."""

    max_retries: NonNegativeInt = 3
    backoff_factor: PositiveFloat = 2.0
    initial_delay: NonNegativeFloat = 1.0
    on_failure: Literal["return_message", "raise"] = "return_message"


class SummarizationConfig(Settings):
    """When a long conversation has all but its last `keep_messages` summarised."""

    enabled: bool = True
    model: str | None = None
    trigger_fraction: Fraction = 0.8
    trigger_tokens: PositiveInt | None = None
    keep_messages: NonNegativeInt = 20


class PromptCachingConfig(Settings):
    """Anthropic's prompt cache."""

    enabled: bool = True
    ttl: Literal["5m", "1h"] = "5m"
    min_messages_to_cache: NonNegativeInt = 0
    unsupported_model_behavior: Literal["ignore", "warn", "raise"] = "warn"


class AgentMiddlewareConfig(Settings):
    """An agent's limits, retries, summaries and prompt caching."""

    limits: AgentLimitConfig = Field(default_factory=AgentLimitConfig)
    model_retry: ModelRetryConfig = Field(default_factory=ModelRetryConfig)
    tool_retry: ToolRetryConfig = Field(default_factory=ToolRetryConfig)
    summarization: SummarizationConfig = Field(default_factory=SummarizationConfig)
    prompt_caching: PromptCachingConfig = Field(default_factory=PromptCachingConfig)


class AgentRuntimeConfig(Settings):
    """Where a deep agent's tools run. No `backend` means the interface's own default."""

    backend: Literal["native", "filesystem", "local_shell", "container", "docker"] | None = None
    access_mode: Literal["read_write", "read_only"] = "read_write"
    sandbox_enabled: bool = True
    container_runtime: Literal["docker", "singularity", "apptainer"] = "docker"
    container_image: str | None = None
    container_network: Literal["bridge", "none"] = "bridge"
    container_add_hosts: list[str] = Field(default_factory=list)
    read_max_bytes: NonNegativeInt | None = None

    @property
    def is_container(self) -> bool:
        return self.backend in ("container", "docker")
