"""From a model's settings to its address, key and transport. Light to import, so that the driver can check early."""

import os
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from pydantic import SecretStr

from karenina.adapters.agents.needs import agent_problem, sandbox_problem
from karenina.adapters.port import Transport
from karenina.adapters.providers import PROVIDERS
from karenina.exceptions import InputError
from karenina.schemas.config import ModelConfig
from karenina.schemas.problems import some_of

if TYPE_CHECKING:
    from karenina.adapters.agents.session import Agent

ENDPOINT_KEY_VARIABLE = "KARENINA_ENDPOINT_API_KEY"
OPENROUTER_URL = "https://openrouter.ai/api/v1"

_AGENTS = {"langchain_deep_agents": "deep_agent", "claude_tool": "tool_runner", "claude_agent_sdk": "claude_cli"}

_TOKEN_VARIABLES = ("CLAUDE_CODE_OAUTH_TOKEN", "ANTHROPIC_AUTH_TOKEN")
_PARSER_URL = "claude_sdk_parser_openai_base_url"
_KEY_OPTIONS = ("api_key", "openai_api_key", "anthropic_api_key", "google_api_key")
_URL_OPTIONS = ("base_url", "openai_api_base", "anthropic_api_url")
_TIMEOUT_OPTIONS = ("timeout", "request_timeout", "default_request_timeout")
_MAPPING_OPTIONS = ("extra_body", "model_kwargs", "default_headers", "default_query")
_NUMBER_OPTIONS = ("temperature", "max_tokens", "max_completion_tokens", *_TIMEOUT_OPTIONS)
# The entries of `extra_kwargs` that we read ourselves. The others go to the transport.
_OWN_OPTIONS = frozenset({*_KEY_OPTIONS, *_URL_OPTIONS, *_NUMBER_OPTIONS, "endpoint_base_url_mode"})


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
        return {name: value for name, value in options.items() if name == _PARSER_URL}
    return {} if config.interface == "claude_tool" else options


def find_key(config: ModelConfig) -> str | None:
    """The key in the settings, else the one in the model's variable."""
    variable = _key_variable(config)
    return _written_key(config) or (os.environ.get(variable, "").strip() if variable else None) or None


def key_source(config: ModelConfig) -> str:
    """Where the user should look when the key is refused."""
    if _option(config, _KEY_OPTIONS):
        return "the key in extra_kwargs"
    if config.endpoint_api_key or config.anthropic_api_key:
        return "anthropic_api_key" if config.anthropic_api_key else "endpoint_api_key"
    return _key_variable(config) or "the provider's credentials"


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
    if url := _option(config, (_PARSER_URL,)):
        return str(url)
    parts = urlsplit(base_url(config) or "")
    return None if parts.hostname in (None, "api.anthropic.com") else f"{parts.scheme}://{parts.netloc}/v1"


def own_timeout(config: ModelConfig) -> float | None:
    timeout: float | None = _option(config, _TIMEOUT_OPTIONS) or config.request_timeout
    return timeout


def check_ready(config: ModelConfig, *, need_key: bool = True, answers: bool = False) -> None:
    """Raise InputError unless the model could be called, as an answerer if it `answers`. Nothing is contacted."""
    if config.interface in ("manual", "taskeval"):
        return
    problem = agent_problem(config) or _bad_option(config) or _bad_address(config) or _absent_package(config)
    if problem := problem or _bad_key(config, need_key) or (sandbox_problem(config) if answers else None):
        raise InputError(f'model "{config.id}": {problem}')


def open_transport(config: ModelConfig, key: str | None) -> Transport:
    """Imports take up to several seconds, so call this in a thread."""
    if is_claude(config):
        return _open_claude(config, key)
    options = {name: value for name, value in (config.extra_kwargs or {}).items() if name not in _OWN_OPTIONS}
    if provider := provider_of(config) or (config.is_agent and "openai"):
        from karenina.adapters.langchain import LangChainTransport

        return LangChainTransport(provider, config.model_name, base_url(config), key, options)
    from karenina.adapters.endpoint import EndpointTransport

    return EndpointTransport(config.model_name, base_url(config) or "", key, options)


def load_agent(config: ModelConfig) -> "Agent":
    """The first call imports the agent's library, which takes seconds."""
    module = _AGENTS.get(config.interface, "langchain_agent")
    agent: Agent = import_module(f"karenina.adapters.agents.{module}").run
    return agent


def _open_claude(config: ModelConfig, key: str | None) -> Transport:
    from karenina.adapters.claude import ClaudeTransport
    from karenina.adapters.endpoint import EndpointTransport

    parser = EndpointTransport(config.model_name, url, key, {}) if (url := parser_url(config)) else None
    ignored = sorted((config.extra_kwargs or {}).keys() - options_of(config).keys())
    warnings = [f'the interface "{config.interface}" ignores {some_of(ignored)} in extra_kwargs'] if ignored else []
    return ClaudeTransport(config.model_name, base_url(config), key, parser, warnings)


def _option(config: ModelConfig, names: tuple[str, ...]) -> Any:
    return next(filter(None, map(options_of(config).get, names)), None)


def _written_key(config: ModelConfig) -> str | None:
    key = _option(config, _KEY_OPTIONS) or config.anthropic_api_key or config.endpoint_api_key or ""
    return (key.get_secret_value() if isinstance(key, SecretStr) else str(key)).strip() or None


def _key_variable(config: ModelConfig) -> str | None:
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


def _bad_option(config: ModelConfig) -> str | None:
    for name, value in options_of(config).items():
        if value is not None and name in _MAPPING_OPTIONS and not isinstance(value, dict):
            return f"extra_kwargs.{name} should be an object."
        if value is not None and name in _NUMBER_OPTIONS and not (isinstance(value, int | float) and value >= 0):
            return f"extra_kwargs.{name} should be a number, 0 or more."
    return None


def _bad_address(config: ModelConfig) -> str | None:
    url = base_url(config)
    if url is None and config.interface == "openai_endpoint":
        return 'the interface "openai_endpoint" needs "endpoint_base_url", such as http://localhost:8000/v1.'
    if url and not _is_http(url):
        return "extra_kwargs.base_url should be an http or https URL, such as http://localhost:8000/v1."
    if (url := parser_url(config)) and not _is_http(url):
        return f"extra_kwargs.{_PARSER_URL} should be an http or https URL, such as http://localhost:8000/v1."
    return None


def _is_http(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def _absent_package(config: ModelConfig) -> str | None:
    provider = provider_of(config)
    if provider is None:
        return None
    if provider not in PROVIDERS:
        return f'unknown model_provider "{config.model_provider}". Choose from {", ".join(PROVIDERS)}.'
    module = PROVIDERS[provider][0]
    if find_spec(module) is None:
        return f'the provider "{provider}" is not installed. Run: pip install {module.replace("_", "-")}'
    return None


def _bad_key(config: ModelConfig, need_key: bool) -> str | None:
    key, variable = find_key(config), _key_variable(config)
    if key and not (key.isascii() and key.isprintable()):
        return f"{key_source(config)} holds characters that no key has. Copy the key again."
    # An endpoint may have no key, unless the user named a variable for it.
    is_required = config.endpoint_api_key_env or variable not in (None, ENDPOINT_KEY_VARIABLE)
    if need_key and is_required and not key:
        return f"there is no key. Set the environment variable {variable}."
    return None
