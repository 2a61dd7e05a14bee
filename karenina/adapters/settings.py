"""What a model's settings come to: its provider, address, key and options."""

import os
from typing import Any
from urllib.parse import urlsplit

from pydantic import SecretStr

from karenina.adapters.providers import PROVIDERS
from karenina.schemas.config import ModelConfig

ENDPOINT_KEY_VARIABLE = "KARENINA_ENDPOINT_API_KEY"
OPENROUTER_URL = "https://openrouter.ai/api/v1"

_TOKEN_VARIABLES = ("CLAUDE_CODE_OAUTH_TOKEN", "ANTHROPIC_AUTH_TOKEN")
PARSER_URL_OPTION = "claude_sdk_parser_openai_base_url"
_KEY_OPTIONS = ("api_key", "openai_api_key", "anthropic_api_key", "google_api_key")
_URL_OPTIONS = ("base_url", "openai_api_base", "anthropic_api_url")
_TIMEOUT_OPTIONS = ("timeout", "request_timeout", "default_request_timeout")
NUMBER_OPTIONS = ("temperature", "max_tokens", "max_completion_tokens", *_TIMEOUT_OPTIONS)
# The entries of `extra_kwargs` that we read ourselves. The others go to the transport.
_OWN_OPTIONS = frozenset({*_KEY_OPTIONS, *_URL_OPTIONS, *NUMBER_OPTIONS, "endpoint_base_url_mode"})


def provider_of(config: ModelConfig) -> str | None:
    """The LangChain provider, spelt as LangChain does. None on the other interfaces."""
    uses_langchain = config.interface.startswith("langchain")
    return (config.model_provider or "").lower().replace("-", "_") if uses_langchain else None


def is_claude(config: ModelConfig) -> bool:
    return config.interface in ("claude_tool", "claude_agent_sdk")


def options_of(config: ModelConfig) -> dict[str, Any]:
    """The entries of `extra_kwargs` that the interface heeds."""
    options = config.extra_kwargs or {}
    if config.interface == "claude_agent_sdk":
        return {name: value for name, value in options.items() if name == PARSER_URL_OPTION}
    return {} if config.interface == "claude_tool" else options


def transport_options(config: ModelConfig) -> dict[str, Any]:
    return {name: value for name, value in options_of(config).items() if name not in _OWN_OPTIONS}


def find_key(config: ModelConfig) -> str | None:
    """The key in the settings, else the one in the model's variable."""
    variable = key_variable(config)
    return _written_key(config) or (os.environ.get(variable, "").strip() if variable else None) or None


def key_variable(config: ModelConfig) -> str | None:
    if config.endpoint_api_key_env:
        return config.endpoint_api_key_env
    if config.interface == "openrouter":
        return "OPENROUTER_API_KEY"
    # A provider's key must not go to somebody else's server.
    if config.interface == "openai_endpoint" or config.endpoint_base_url:
        return ENDPOINT_KEY_VARIABLE
    if is_claude(config):
        names = ("ANTHROPIC_API_KEY", *(_TOKEN_VARIABLES if config.interface == "claude_agent_sdk" else ()))
        return next((name for name in names if os.environ.get(name, "").strip()), names[0])
    return PROVIDERS.get(provider_of(config) or "", ("", None))[1]


def key_source(config: ModelConfig) -> str:
    """Where the user should look when the key is refused."""
    if _option(config, _KEY_OPTIONS):
        return "the key in extra_kwargs"
    if config.endpoint_api_key or config.anthropic_api_key:
        return "anthropic_api_key" if config.anthropic_api_key else "endpoint_api_key"
    return key_variable(config) or "the provider's credentials"


def base_url(config: ModelConfig) -> str | None:
    """None leaves it to the provider's package."""
    if url := _option(config, _URL_OPTIONS) or config.anthropic_base_url:
        return str(url)
    if not config.endpoint_base_url:
        return OPENROUTER_URL if config.interface == "openrouter" else None
    parts = urlsplit(config.endpoint_base_url)
    path = parts.path.rstrip("/").removesuffix("/chat/completions")
    is_raw = _option(config, ("endpoint_base_url_mode",)) == "raw" or provider_of(config) not in (None, "openai")
    is_raw = is_raw or is_claude(config)
    return parts._replace(path=path if is_raw or path.endswith("/v1") else f"{path}/v1").geturl()


def parser_url(config: ModelConfig) -> str | None:
    """The OpenAI-compatible server where `claude_agent_sdk` judges, if not on the Messages API."""
    if config.interface != "claude_agent_sdk":
        return None
    if url := _option(config, (PARSER_URL_OPTION,)):
        return str(url)
    parts = urlsplit(base_url(config) or "")
    return None if parts.hostname in (None, "api.anthropic.com") else f"{parts.scheme}://{parts.netloc}/v1"


def own_timeout(config: ModelConfig) -> float | None:
    timeout: float | None = _option(config, _TIMEOUT_OPTIONS) or config.request_timeout
    return timeout


def _option(config: ModelConfig, names: tuple[str, ...]) -> Any:
    return next(filter(None, map(options_of(config).get, names)), None)


def _written_key(config: ModelConfig) -> str | None:
    key = _option(config, _KEY_OPTIONS) or config.anthropic_api_key or config.endpoint_api_key or ""
    return (key.get_secret_value() if isinstance(key, SecretStr) else str(key)).strip() or None
