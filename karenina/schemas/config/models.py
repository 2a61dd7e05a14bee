"""One model, as an answerer or a judge."""

import json
import re
from typing import Annotated, Any, Literal, Self, TypeAlias
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    Field,
    InstanceOf,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    ValidationInfo,
    field_validator,
    model_validator,
)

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
from karenina.schemas.config.masking import MASK, masked_by_sight, without_masks
from karenina.schemas.config.options import stored_options
from karenina.schemas.config.withholding import lacks_secrets, places_of_stand_ins, storable, storable_variable
from karenina.schemas.manual import ManualTraces
from karenina.schemas.retry import RetryPolicy
from karenina.schemas.settings import Settings, addition
from karenina.schemas.text import to_json

# Scripts written for biocypher/karenina import the few-shot and agent settings from here too.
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

Interface: TypeAlias = Literal[
    "langchain",
    "openrouter",
    "openai_endpoint",
    "claude_tool",
    "claude_agent_sdk",
    "langchain_deep_agents",
    "manual",
    "taskeval",
]

DEEP_INTERFACES = ("claude_agent_sdk", "langchain_deep_agents")
DEFAULT_TEMPERATURE = 0.1

_ACCESS = ("endpoint_base_url", "endpoint_api_key", "anthropic_base_url", "anthropic_api_key")
MAY_HOLD_SECRETS = (*_ACCESS, "endpoint_api_key_env", "mcp_urls_dict", "extra_kwargs")


def _name(text: str) -> str:
    # Tabs separate the parts of a task key.
    if not text.strip() or not text.isprintable():
        raise ValueError("should be a name: not blank, and without tabs or line breaks")
    return text


def _key(secret: SecretStr | None) -> SecretStr | None:
    text = secret.get_secret_value().strip() if secret else ""
    return None if text in ("", MASK) else SecretStr(text)


def _base_url(text: str | None) -> str | None:
    url: str = without_masks((text or "").strip())
    if url and not _is_http_url(url):
        raise ValueError("should be an http or https URL, such as http://localhost:8000/v1")
    return url or None


def _is_http_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0 and " " not in url
    except ValueError:
        return False


Name: TypeAlias = Annotated[str, AfterValidator(_name)]
Key: TypeAlias = Annotated[SecretStr | None, AfterValidator(_key)]
BaseUrl: TypeAlias = Annotated[str | None, AfterValidator(_base_url)]


class ModelConfig(Settings):
    """How to reach a model and what to send it. A `request_timeout` or `retry_policy` of None is the run's."""

    id: Name
    model_provider: str | None = None
    model_name: Name
    temperature: NonNegativeFloat | None = DEFAULT_TEMPERATURE
    max_tokens: PositiveInt = 16384
    interface: Interface = "langchain"
    system_prompt: str | None = None
    max_retries: NonNegativeInt = 2

    mcp_urls_dict: dict[str, Annotated[str, AfterValidator(without_masks)]] | None = None
    mcp_tool_filter: list[str] | None = None
    mcp_tool_description_overrides: dict[str, str] | None = None
    mcp_http_timeout: PositiveFloat | None = None
    mcp_sse_read_timeout: PositiveFloat | None = None

    endpoint_base_url: BaseUrl = None
    endpoint_api_key: Key = None
    endpoint_api_key_env: str | None = addition(None)
    anthropic_base_url: BaseUrl = None
    anthropic_api_key: Key = None

    agent_runtime: AgentRuntimeConfig | None = None
    extra_kwargs: Annotated[dict[str, Any] | None, AfterValidator(without_masks)] = None
    safe_to_store: list[str] | None = addition(None)
    agent_middleware: AgentMiddlewareConfig | None = None
    max_context_tokens: PositiveInt | None = None
    agent_timeout: PositiveInt | None = None
    request_timeout: PositiveFloat | None = None
    retry_policy: RetryPolicy | None = None
    normal_finish_reasons: list[str] | None = addition(None)
    max_concurrency: PositiveInt | None = addition(None)
    requests_per_minute: PositiveInt | None = addition(None)
    tokens_per_minute: PositiveInt | None = addition(None)
    input_price: NonNegativeFloat | None = addition(None)
    output_price: NonNegativeFloat | None = addition(None)
    """US dollars a million tokens."""
    manual_traces: InstanceOf[ManualTraces] | None = Field(default=None, exclude=True)

    @model_validator(mode="before")
    @classmethod
    def _name_manual_model(cls, data: Any) -> Any:
        if isinstance(data, dict) and data.get("interface") == "manual":
            return data | {key: "manual" for key in ("id", "model_name") if data.get(key) is None}
        return data

    @field_validator("model_provider")
    @classmethod
    def _normalise_provider(cls, provider: str | None) -> str | None:
        # LangChain takes "OpenAI" for "openai", so whatever looks for the provider's key must too.
        return provider and provider.strip().lower()

    @field_validator("endpoint_api_key_env")
    @classmethod
    def _check_variable_name(cls, name: str | None) -> str | None:
        # A key pasted here would be written to presets and quoted in messages.
        if name is not None and not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise ValueError("should be the name of an environment variable, such as MY_API_KEY, and not the key")
        return name

    @model_validator(mode="after")
    def _check_provider(self) -> Self:
        uses_langchain = self.interface in ("langchain", "langchain_deep_agents")
        if uses_langchain and not self.model_provider:
            raise ValueError(f'the interface "{self.interface}" needs "model_provider", such as openai or anthropic')
        is_anthropic = self.model_provider == "anthropic" if uses_langchain else self.interface.startswith("claude_")
        if (self.anthropic_base_url or self.anthropic_api_key) and not is_anthropic:
            raise ValueError(
                '"anthropic_base_url" and "anthropic_api_key" need a claude interface, or a langchain one with '
                'the provider "anthropic". Remove them.'
            )
        return self

    @model_validator(mode="after")
    def _check_prices(self) -> Self:
        if (self.input_price is None) != (self.output_price is None):
            raise ValueError('give both "input_price" and "output_price", in US dollars a million tokens')
        return self

    @model_validator(mode="after")
    def _check_manual(self, info: ValidationInfo) -> Self:
        if self.interface != "manual":
            return self
        if self.mcp_urls_dict:
            raise ValueError('the interface "manual" calls no tools. Remove "mcp_urls_dict".')
        # Files never hold the traces: they are attached after loading.
        if self.manual_traces is None and not (info.context or {}).get("stored"):
            raise ValueError('the interface "manual" needs manual_traces (on the command line, --manual-traces FILE)')
        return self

    @property
    def is_agent(self) -> bool:
        """Whether it answers with tools."""
        return bool(self.mcp_urls_dict) or self.interface in DEEP_INTERFACES

    def to_stored(self) -> dict[str, Any]:
        """These settings as JSON data, without anything that may be a key."""
        return _as_json(self, _stored_fields(self))

    def __repr_args__(self) -> list[tuple[str | None, Any]]:
        hidden = _stored_fields(self)
        return [(name, hidden.get(name or "", value)) for name, value in super().__repr_args__()]


def holds_secrets(model: ModelConfig) -> bool:
    """Whether storing it leaves something out."""
    return lacks_secrets(_stored_fields(model))


def withheld_settings(model: ModelConfig) -> list[str]:
    """The places where it has only the stand-in of a value that was not stored."""
    return list(places_of_stand_ins({name: getattr(model, name) for name in MAY_HOLD_SECRETS}))


def to_fingerprint(model: ModelConfig) -> dict[str, Any]:
    """The settings as a rubric's fingerprint covers them. They may hold a key, so they must not be stored."""
    servers = model.mcp_urls_dict and {name: masked_by_sight(url) for name, url in model.mcp_urls_dict.items()}
    fields = {name: masked_by_sight(getattr(model, name), name) for name in (*_ACCESS, "extra_kwargs")}
    return _as_json(model, fields | {"mcp_urls_dict": servers})


def _stored_fields(model: ModelConfig) -> dict[str, Any]:
    declared = model.safe_to_store or ()
    urls, variable = model.mcp_urls_dict, storable_variable(model.endpoint_api_key_env)
    return {
        **{name: storable(getattr(model, name), name, declared) for name in _ACCESS},
        "extra_kwargs": stored_options(model.extra_kwargs, declared),
        "mcp_urls_dict": urls and {name: storable(url, "", declared) for name, url in urls.items()},
        **({"endpoint_api_key_env": variable} if variable else {}),
    }


def _as_json(model: ModelConfig, replaced: dict[str, Any]) -> dict[str, Any]:
    data: dict[str, Any] = json.loads(to_json(model.model_dump(exclude=set(replaced)) | replaced))
    return data


NO_JUDGE = ModelConfig.model_construct(id="code", model_name="code", interface="manual")
"""Takes the judge's place in a run without one, and names the rows that code graded alone."""
