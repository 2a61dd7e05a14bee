"""What a model's settings come to: its interface, address, key, options, price and use of the provider's cache."""

import ipaddress
import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from typing import Any, Self
from urllib.parse import parse_qsl, unquote, urlsplit

from pydantic import SecretStr

from karenina.encoding import rough_tokens
from karenina.exceptions import InputError
from karenina.interfaces import APPS, ENDPOINT_KEY, INTERFACES, RECORDED, transport_name
from karenina.models.types import Caching, Request
from karenina.schemas.config import ModelConfig
from karenina.schemas.config.models import is_http_url, withheld_settings
from karenina.schemas.config.secrets import (
    MASK,
    VARIABLE,
    is_url,
    is_variable_name,
    masked,
    masked_by_sight,
    unknown_texts,
)
from karenina.schemas.usage import Price, Rates

PARSER_URL_OPTION = "claude_sdk_parser_openai_base_url"
_KEY_OPTIONS = ("api_key", "openai_api_key", "anthropic_api_key", "google_api_key")
_URL_OPTIONS = ("base_url", "openai_api_base", "anthropic_api_url")
_TIMEOUT_OPTIONS = ("timeout", "request_timeout", "default_request_timeout")
NUMBER_OPTIONS = ("temperature", "max_tokens", "max_completion_tokens", *_TIMEOUT_OPTIONS)
# The entries of `extra_kwargs` that we read ourselves. The others go to the transport.
_OWN_OPTIONS = frozenset({*_KEY_OPTIONS, *_URL_OPTIONS, *NUMBER_OPTIONS, "endpoint_base_url_mode"})


def provider_of(config: ModelConfig) -> str | None:
    """The LangChain provider, spelt as LangChain does. None on the other interfaces."""
    uses_langchain = transport_name(config.interface) == "langchain"
    return (config.model_provider or "").lower().replace("-", "_") if uses_langchain else None


def is_claude(config: ModelConfig) -> bool:
    return transport_name(config.interface) == "anthropic"


def batch_provider(config: ModelConfig) -> str | None:
    """Whose batch API takes the model's calls, if one does."""
    if config.is_agent or parser_url(config):
        return None
    provider = "openai" if config.interface == "openai_endpoint" else "anthropic" if is_claude(config) else None
    return provider or next((name for name in ("openai", "anthropic") if name == provider_of(config)), None)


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


def http_headers(config: ModelConfig) -> dict[str, str]:
    """The headers, with the value of each ${VARIABLE} that is set here. The others stay, for a node to fill in."""
    return {
        name: VARIABLE.sub(lambda found: os.environ.get(found[1], "").strip() or found[0], value)
        for name, value in (config.http_headers or {}).items()
    }


def key_variable(config: ModelConfig) -> str | None:
    if config.interface in APPS:
        return None
    if config.endpoint_api_key_env:
        return config.endpoint_api_key_env
    interface = INTERFACES[config.interface]
    # A provider's key must not go to somebody else's server. A service with an address of its own may have a proxy.
    if config.endpoint_base_url and not interface.url:
        return ENDPOINT_KEY
    if interface.keys:
        return next((name for name in interface.keys if os.environ.get(name, "").strip()), interface.keys[0])
    return PROVIDERS.get(provider_of(config) or "", ("", None))[1]


def key_source(config: ModelConfig) -> str:
    """Where the user should look when the key is refused."""
    if _option(config, _KEY_OPTIONS):
        return "the key in extra_kwargs"
    if config.endpoint_api_key or config.anthropic_api_key:
        return "anthropic_api_key" if config.anthropic_api_key else "endpoint_api_key"
    return key_variable(config) or "the provider's credentials"


def base_url(config: ModelConfig) -> str | None:
    """The model's address, or None to leave it to the provider's package."""
    if url := _option(config, _URL_OPTIONS) or config.anthropic_base_url:
        return str(url)
    if not config.endpoint_base_url:
        return INTERFACES[config.interface].url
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


# Each one's module, and the variable that holds its key. None: it needs no key, or finds its own.
PROVIDERS: dict[str, tuple[str, str | None]] = {
    "anthropic": ("langchain_anthropic", "ANTHROPIC_API_KEY"),
    "anthropic_bedrock": ("langchain_aws", None),
    "azure_ai": ("langchain_azure_ai", None),
    "azure_openai": ("langchain_openai", None),
    "baseten": ("langchain_baseten", None),
    "bedrock": ("langchain_aws", None),
    "bedrock_converse": ("langchain_aws", None),
    "bedrock_mantle_anthropic": ("langchain_aws", None),
    "bedrock_mantle_openai": ("langchain_aws", None),
    "cohere": ("langchain_cohere", "COHERE_API_KEY"),
    "deepseek": ("langchain_deepseek", "DEEPSEEK_API_KEY"),
    "fireworks": ("langchain_fireworks", "FIREWORKS_API_KEY"),
    "google_anthropic_vertex": ("langchain_google_vertexai", None),
    "google_genai": ("langchain_google_genai", "GOOGLE_API_KEY"),
    "google_vertexai": ("langchain_google_vertexai", None),
    "groq": ("langchain_groq", "GROQ_API_KEY"),
    "huggingface": ("langchain_huggingface", None),
    "ibm": ("langchain_ibm", None),
    "langsmith": ("langchain_openai", None),
    "litellm": ("langchain_litellm", None),
    "meta": ("langchain_meta", None),
    "mistralai": ("langchain_mistralai", "MISTRAL_API_KEY"),
    "nvidia": ("langchain_nvidia_ai_endpoints", None),
    "ollama": ("langchain_ollama", None),
    "openai": ("langchain_openai", "OPENAI_API_KEY"),
    "openrouter": ("langchain_openrouter", "OPENROUTER_API_KEY"),
    "perplexity": ("langchain_perplexity", None),
    "together": ("langchain_together", "TOGETHER_API_KEY"),
    "upstage": ("langchain_upstage", "UPSTAGE_API_KEY"),
    "xai": ("langchain_xai", "XAI_API_KEY"),
}

_MAPPING_OPTIONS = ("extra_body", "model_kwargs", "default_headers", "default_query")


def check_ready(config: ModelConfig, *, need_key: bool = True) -> None:
    """Raise InputError unless the model could be called. Nothing is contacted."""
    if config.interface in RECORDED:
        return
    problem = _withheld(config) or _bad_option(config) or _bad_address(config) or _absent_package(config)
    if problem := problem or _bad_key(config, need_key) or _bad_header(config, need_key):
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
    if url is None and transport_name(config.interface) in ("openai", "http"):
        example = "http://localhost:8000/" + ("ask" if config.interface == "http" else "v1")
        return f'the interface "{config.interface}" needs "endpoint_base_url", such as {example}.'
    if url and not is_http_url(url):
        return "extra_kwargs.base_url should be an http or https URL, such as http://localhost:8000/v1."
    if (url := parser_url(config)) and not is_http_url(url):
        return f"extra_kwargs.{PARSER_URL_OPTION} should be an http or https URL, such as http://localhost:8000/v1."
    return None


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
    is_required = config.endpoint_api_key_env or variable not in (None, ENDPOINT_KEY)
    if need_key and is_required and not key:
        return f"there is no key. Set the environment variable {variable}."
    return None


def _bad_header(config: ModelConfig, need_key: bool) -> str | None:
    if config.interface == "http" and (config.endpoint_api_key or config.endpoint_api_key_env):
        return 'the interface "http" takes its key in "http_headers", as in {"Authorization": "Bearer ${MY_API_KEY}"}.'
    for name, value in http_headers(config).items():
        if need_key and (unset := VARIABLE.search(value)):
            return f'its header "{name}" needs the environment variable {unset[1]}. Set it, or put it in .env.'
        if bare := re.search(r"(?:^| )\$([A-Z][A-Z0-9_]+)$", value):
            return f'its header "{name}" names a variable without braces. Write ${{{bare[1]}}}.'
        if not (value.isascii() and value.isprintable()):
            return f'its header "{name}" holds characters that no header can. Copy the value again.'
    return None


# Finding a model's price: in its settings, or in the data that genai-prices ships. Nothing is fetched.

# LangChain's names for the providers that genai-prices calls otherwise.
_PRICE_NAMES = {
    "azure_openai": "azure",
    "bedrock": "aws",
    "bedrock_converse": "aws",
    "google_genai": "google",
    "google_vertexai": "google",
    "mistralai": "mistral",
    "xai": "x-ai",
}
_SERVICE_TIERS = ("default", "flex", "priority")


def find_price(model: ModelConfig) -> Price | None:
    if model.input_price is not None and model.output_price is not None:
        return Price((Rates(0, model.input_price, model.input_price, model.output_price, model.input_price),))
    if model.interface in APPS:
        return None
    url = base_url(model)
    if provider_of(model) is not None:
        return _listed(model, provider_id=_PRICE_NAMES.get(model.model_provider or "", model.model_provider))
    if is_claude(model):
        return _listed(model, provider_id="anthropic")
    # Only the address says who bills for an endpoint, and importing the data takes a third of a second.
    return _listed(model, provider_api_url=url) if url and not _is_own_server(url) else None


def _is_own_server(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    with suppress(ValueError):
        return bool(ipaddress.ip_address(host))
    return "." not in host


def _listed(model: ModelConfig, **provider: Any) -> Price | None:
    """The listed price, at the service tier that the model asks for. A reply may say that it got another."""
    options = options_of(model)
    asked = {**options, **(options.get("model_kwargs") or {}), **(options.get("extra_body") or {})}.get("service_tier")
    prices = {tier: _at(tier, model.model_name, **provider) for tier in _SERVICE_TIERS}
    known = {tier: price for tier, price in prices.items() if price}
    usual = known.get(str(asked)) or known.get("default")
    return usual and replace(usual, by_service={} if all(price == usual for price in known.values()) else known)


def _at(service_tier: str, name: str, **provider: Any) -> Price | None:
    import genai_prices

    try:
        context = {"service_tier": service_tier}
        listed = vars(
            genai_prices.calc_price(genai_prices.Usage(), name, price_context=context, **provider).model_price
        )
    except LookupError:
        return None
    prices = [listed.get(key) for key in ("input_mtok", "cache_read_mtok", "output_mtok", "cache_write_mtok")]
    if prices[0] is None or prices[2] is None:
        return None
    prices = [prices[0] if price is None else price for price in prices]
    starts = sorted({0, *(tier.start for price in prices for tier in getattr(price, "tiers", ()))})
    return Price(tuple(Rates(start, *(_rate(price, start) for price in prices)) for start in starts))


def _rate(price: Any, above: int) -> float:
    reached = [tier.price for tier in getattr(price, "tiers", ()) if tier.start <= above]
    return float(reached[-1] if reached else getattr(price, "base", price))


_LONGEST = 300
_URL = re.compile(r"\bhttps?://[^\s'\"<>]+")
# A server may quote one part of a value, such as the key inside a header's JSON.
_PART = re.compile(r"[\w.~+/=-]{8,}")


class Redactor:
    """Keeping keys out of error text, which ends up in rows and on terminals. Servers quote what they were sent."""

    def __init__(self, config: ModelConfig, key: str | None) -> None:
        settings = [config.extra_kwargs, base_url(config), *(config.mcp_urls_dict or {}).values(), http_headers(config)]
        # A function may quote any key of this machine.
        around = [text for text in _evident_keys(os.environ) if len(text) >= 8] if config.function else []
        evident = {key or "", *_evident_keys(settings), *around}
        unknown = {
            form
            for text in unknown_texts(settings, declared=config.safe_to_store or ())
            for form in (text, unquote(text))
        }
        parts = {part for text in unknown for part in _PART.findall(text)}
        secrets = evident | unknown | parts
        sure = evident | {part for part in parts if re.search(r"\d", part)}
        self._long = [secret for secret in sure if len(secret) >= 16]
        # A short stand-in such as "x" is hidden only where it stands alone.
        patterns = [
            re.escape(secret) if len(secret) >= 8 else rf"(?<!\w){re.escape(secret)}(?!\w)"
            for secret in sorted(filter(None, secrets), key=len, reverse=True)
        ]
        self._secret = re.compile("|".join([*patterns, r"\bsk-[\w*-]{8,}", r"(?<=://)[^/@\s]+(?=@)"]))

    def verbatim(self, text: str) -> str:
        """The text without what is surely a key. Nothing else is changed, since it may be graded."""
        for secret in self._long:
            text = text.replace(secret, MASK)
        return text

    def text(self, text: str) -> str:
        """The text without secrets."""
        # An HTTP client may quote a URL in another spelling than the one that it was given.
        return _URL.sub(lambda url: masked(url[0]), self._secret.sub(MASK, text))

    def line(self, text: str) -> str:
        """The text as one short, printable line without secrets."""
        line = " ".join(self.text(text).split())
        line = line if len(line) <= _LONGEST else f"{line[:_LONGEST]}..."
        return "".join(character if character.isprintable() else "?" for character in line)


def _evident_keys(value: object, name: str = "", *, is_key: bool = False) -> Iterator[str]:
    is_key = is_key or masked_by_sight("", name) == MASK
    match value:
        case Mapping():
            for key, inner in value.items():
                yield from _evident_keys(inner, str(key), is_key=is_key)
        case (str(key), inner) if name == "header":
            yield from _evident_keys(inner, key)
        case list() | tuple():
            for inner in value:
                yield from _evident_keys(inner, "header" if name.endswith("headers") else "", is_key=is_key)
        case str() if is_key or masked_by_sight(value) == MASK:
            yield value.rpartition(" ")[2]
        case str() if is_url(value):
            yield from _evident_in_url(value)


def _evident_in_url(url: str) -> Iterator[str]:
    try:
        parts = urlsplit(url)
    except ValueError:
        yield url
    else:
        yield unquote(parts.password or "")
        yield from _evident_keys(dict(parse_qsl(parts.query)))


# No provider caches fewer than 1,024 tokens, and our count of them is rough.
_FEWEST_TOKENS = 800
# Instructions that so many questions have shared are taken to be those of many more.
_QUESTIONS = 3
_LIFETIME_SECONDS = 300
_MOST_REMEMBERED = 10_000


@dataclass
class PromptCache:
    """`is_opt_in` holds for Anthropic. OpenAI's newer models write to the cache unless they are told not to."""

    is_opt_in: bool
    _seen: dict[int, tuple[float, set[str]]] = field(default_factory=dict)

    @classmethod
    def of(cls, config: ModelConfig, price: Price | None) -> Self | None:
        """None if writes are free, or the user has settings of their own for the cache."""
        if "cache" in repr({name: value for name, value in options_of(config).items() if name != "cache"}):
            return None
        if (is_claude(config) and not parser_url(config)) or provider_of(config) == "anthropic":
            return cls(is_opt_in=True)
        is_openai = provider_of(config) == "openai" or config.interface == "openai_endpoint"
        return (
            cls(is_opt_in=False) if is_openai and price and price.tiers[0].cache_write > price.tiers[0].input else None
        )

    def mark(self, request: Request) -> Caching | None:
        if request.subject is None:
            return None
        sizes = [rough_tokens(message.text) for message in request.messages]
        if sizes[0] >= _FEWEST_TOKENS and self._is_shared(request.messages[0].text, request.subject):
            return "instructions"
        return "nothing" if self.is_opt_in or sum(sizes) >= _FEWEST_TOKENS else None

    def _is_shared(self, instructions: str, question: str) -> bool:
        now = time.monotonic()
        at, questions = self._seen.pop(hash(instructions), (now, set()))
        questions = questions if now - at < _LIFETIME_SECONDS else set()
        if len(questions) < _QUESTIONS:
            questions.add(question)
        self._seen[hash(instructions)] = now, questions
        if len(self._seen) > _MOST_REMEMBERED:
            del self._seen[next(iter(self._seen))]
        return len(questions) >= _QUESTIONS
