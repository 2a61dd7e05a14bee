"""Whether a model could be called as it is set up. Light to import, so that the driver can check early."""

from importlib.util import find_spec
from urllib.parse import urlsplit

from karenina.adapters.agents.needs import agent_problem, sandbox_problem
from karenina.adapters.providers import PROVIDERS
from karenina.adapters.settings import (
    ENDPOINT_KEY_VARIABLE,
    NUMBER_OPTIONS,
    PARSER_URL_OPTION,
    base_url,
    find_key,
    key_source,
    key_variable,
    options_of,
    parser_url,
    provider_of,
)
from karenina.exceptions import InputError
from karenina.schemas.config import ModelConfig
from karenina.schemas.config.known_safe import is_variable_name
from karenina.schemas.config.models import withheld_settings

_MAPPING_OPTIONS = ("extra_body", "model_kwargs", "default_headers", "default_query")


def check_ready(config: ModelConfig, *, need_key: bool = True, answers: bool = False) -> None:
    """Raise InputError unless the model could be called, as an answerer if it `answers`. Nothing is contacted."""
    if config.interface in ("manual", "taskeval"):
        return
    problem = (
        _withheld(config)
        or agent_problem(config)
        or _bad_option(config)
        or _bad_address(config)
        or _absent_package(config)
    )
    if problem := problem or _bad_key(config, need_key) or (sandbox_problem(config) if answers else None):
        raise InputError(f'model "{config.id}": {problem}')


def _withheld(config: ModelConfig) -> str | None:
    if not (places := withheld_settings(config)):
        return None
    return (
        f"{', '.join(places)} may hold a key, and so was not stored. Give it again in a preset, and on a resume add "
        '--preset (in Python, config). If it holds none, list its name in the model\'s "safe_to_store".'
    )


def _bad_option(config: ModelConfig) -> str | None:
    for name, value in options_of(config).items():
        if value is not None and name in _MAPPING_OPTIONS and not isinstance(value, dict):
            return f"extra_kwargs.{name} should be an object."
        if value is not None and name in NUMBER_OPTIONS and not (isinstance(value, int | float) and value >= 0):
            return f"extra_kwargs.{name} should be a number, 0 or more."
    return None


def _bad_address(config: ModelConfig) -> str | None:
    url = base_url(config)
    if url is None and config.interface == "openai_endpoint":
        return 'the interface "openai_endpoint" needs "endpoint_base_url", such as http://localhost:8000/v1.'
    if url and not _is_http(url):
        return "extra_kwargs.base_url should be an http or https URL, such as http://localhost:8000/v1."
    if (url := parser_url(config)) and not _is_http(url):
        return f"extra_kwargs.{PARSER_URL_OPTION} should be an http or https URL, such as http://localhost:8000/v1."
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
    key, variable = find_key(config), key_variable(config)
    if config.endpoint_api_key_env and not is_variable_name(config.endpoint_api_key_env):
        return "endpoint_api_key_env should name an environment variable, such as MY_API_KEY, and not hold the key."
    if key and not (key.isascii() and key.isprintable()):
        return f"{key_source(config)} holds characters that no key has. Copy the key again."
    # An endpoint may have no key, unless the user named a variable for it.
    is_required = config.endpoint_api_key_env or variable not in (None, ENDPOINT_KEY_VARIABLE)
    if need_key and is_required and not key:
        return f"there is no key. Set the environment variable {variable}."
    return None
