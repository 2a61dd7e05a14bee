"""Storing a model's settings: what is known to be safe is kept, and a stand-in takes the place of the rest.

What is evidently a key gets the mask, which reads as no key, since a key may come from elsewhere. Any other value
may be a key or may shape the answer. Its stand-in stays when it is read, and the model is not called until the value
is given again. The digest in a stand-in tells whether that is the same value.
"""

import json
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from itertools import pairwise
from typing import Any

from karenina.encoding import fingerprint

_STAND_IN = re.compile(r"withheld_([0-9a-f]{8})")
VARIABLE = re.compile(r"\$\{(\w+)\}")
_FROM_ENVIRONMENT = re.compile(rf"(?:[A-Za-z_-]{{1,20}}[ =])?{VARIABLE.pattern}")
# Of the extra_kwargs, these say how to reach the model rather than what to ask of it.
_CONNECTION_KWARG = re.compile(r".*(url|url_mode|api_base|endpoint|headers|timeout|retries|proxy|client)")


def is_connection_kwarg(name: str) -> bool:
    return bool(_CONNECTION_KWARG.fullmatch(name)) or masked_by_sight("", name) == MASK


def digest(value: object) -> str:
    """The same for a value and for its stand-in."""
    found = _STAND_IN.fullmatch(value) if isinstance(value, str) else None
    return found[1] if found else fingerprint(value)[:8]


def stand_in(value: object) -> str:
    return f"withheld_{digest(value)}"


def has_stand_in(value: object) -> bool:
    return bool(_STAND_IN.search(str(value)))


def lacks_secrets(stored: object) -> bool:
    return MASK in str(stored) or has_stand_in(stored)


def storable(value: object, name: str = "", declared: Collection[str] = ()) -> Any:
    """A JSON-ready copy that holds only what is known to be safe, or `declared` so by its name."""
    return _replaced(_without_evident_keys(value, name), name, set(map(spelling, declared)), stand_in)


def stored_headers(headers: Mapping[str, str], declared: Collection[str]) -> dict[str, str]:
    """Headers that take their keys from the environment are kept. A key that is written out must be given again."""

    def stored(name: str, value: str) -> str:
        found = _FROM_ENVIRONMENT.fullmatch(value)
        is_safe = (found and is_variable_name(found[1])) or spelling(name) in map(spelling, declared)
        return value if is_safe or storable(value, name) == value else stand_in(value)

    return {name: stored(name, value) for name, value in headers.items()}


def storable_variable(name: str | None) -> str | None:
    return name if name is None or is_variable_name(name) else stand_in(name)


def unknown_texts(value: object, name: str = "", declared: Collection[str] = ()) -> list[str]:
    """The texts that are neither evident keys nor known to be safe."""
    found: list[str] = []

    def note(text: str) -> str:
        found.append(text)
        return text

    _replaced(_without_evident_keys(value, name), name, set(map(spelling, declared)), note)
    return [text for text in found if not _STAND_IN.fullmatch(text)]


def places_of_stand_ins(value: object, place: str = "") -> Iterator[str]:
    if isinstance(value, Mapping):
        for name, inner in value.items():
            yield from places_of_stand_ins(inner, f"{place}.{name}".lstrip("."))
    elif has_stand_in(value):
        yield place


def _without_evident_keys(value: object, name: str) -> Any:
    return masked_by_sight(value, name, spares=is_schema)


def _replaced(value: Any, name: str, declared: set[str], replace: Callable[[str], str]) -> Any:
    if is_schema(name) or spelling(name) in declared:
        return value
    match value:
        case str() if is_url(value):
            return _replaced_in_url(value, declared, replace)
        case str():
            return value if value == MASK or is_safe_text(value, name) else replace(value)
        case dict():
            return {key: _replaced(inner, key, declared, replace) for key, inner in value.items()}
        case list() if name.endswith("headers") and all(isinstance(pair, list) and len(pair) == 2 for pair in value):
            return [[key, _replaced(inner, str(key), declared, replace)] for key, inner in value]
        case list():
            return [_replaced(inner, name, declared, replace) for inner in value]
    return value


def _replaced_in_url(url: str, declared: set[str], replace: Callable[[str], str]) -> str:
    def segment(text: str) -> str:
        return text if is_safe_segment(text) or spelling(text) in declared else replace(text)

    def parameter(text: str, name: str) -> str:
        return text if text == MASK or is_safe_text(text, name) or spelling(name) in declared else replace(text)

    return with_parameters(with_segments(url, segment), parameter)


# What in a model's settings is known to hold no key. Nothing else is stored or shown.

# Options, headers and URL parameters whose text is a choice, a label or a prompt. Numbers need no entry here.
_NAMES = frozenset(
    {
        *("type", "name", "model", "models", "mode", "format", "role", "content", "text", "user", "version"),
        *("stop", "stop_sequences", "bad_words", "samplers", "dry_sequence_breakers", "seed", "suffix", "truncate"),
        *("effort", "reasoning_effort", "reasoning_format", "summary", "verbosity", "display", "thinking_level"),
        *("service_tier", "speed", "betas", "include", "modalities", "truncation", "tool_choice", "keep_alive", "ttl"),
        *("prompt_cache_key", "prompt_cache_retention", "search_context_size", "inference_geo", "chat_template"),
        *("bos_token", "eos_token", "pad_token", "unk_token", "sep_token", "stop_token", "start_token", "end_token"),
        *("order", "only", "ignore", "sort", "route", "quantizations", "data_collection", "transforms", "provider"),
        *("response_mime_type", "category", "threshold", "guided_decoding_backend", "output_version", "tags"),
        *("organization", "openai_organization", "project", "location", "region", "region_name", "profile"),
        *("api_version", "openai_api_version", "azure_deployment", "deployment_name", "model_version", "task"),
        *("credentials_profile_name", "tiktoken_model_name", "endpoint_base_url_mode", "transport"),
        *("accept", "content_type", "user_agent", "referer", "http_referer", "x_title", "x_openrouter_title"),
        *("anthropic_beta", "anthropic_version", "openai_beta", "openai_organization", "openai_project"),
    }
)
# These describe the reply. The names inside them are the user's, and a property may well be called "key".
_SCHEMAS = frozenset(
    {
        *("response_format", "response_schema", "json_schema", "schema", "input_schema", "grammar", "logit_bias"),
        *("function", "structured_outputs", "guided_json", "guided_regex", "guided_choice", "guided_grammar"),
    }
)
_TOO_SHORT_FOR_A_KEY = 5
_LONGEST_PLAIN_SEGMENT = 8
_NAMES_A_KEY = re.compile(r"(api.?key|secret|password|authorization)\W{0,3}[:=]", re.IGNORECASE)
_WORD = re.compile(r"[A-Z]?[a-z]{0,15}\d{0,4}[a-z]?")
_VARIABLE_WORD = re.compile(r"[A-Z]{0,19}|[A-Z0-9]{0,10}")
_LOWER_CASE_VARIABLE = re.compile(r"[a-z_]*(key|token)")


def spelling(name: str) -> str:
    return name.lower().replace("-", "_")


def is_safe_text(text: str, name: str) -> bool:
    return len(text) <= _TOO_SHORT_FOR_A_KEY or (spelling(name) in _NAMES and not _NAMES_A_KEY.search(text))


def is_schema(name: str) -> bool:
    return name in _SCHEMAS


def is_safe_segment(segment: str) -> bool:
    """Whether this part of a URL's path is short or made of words. Some MCP servers take their key there."""
    return len(segment) <= _LONGEST_PLAIN_SEGMENT or all(map(_WORD.fullmatch, re.split(r"[-_.:]", segment)))


def is_variable_name(text: str) -> bool:
    """Many keys are valid names too, so this one has to be set, or written as names are."""
    is_usual = all(map(_VARIABLE_WORD.fullmatch, text.split("_"))) or _LOWER_CASE_VARIABLE.fullmatch(text)
    return bool(is_usual) or text in os.environ


MASK = "**********"

_SECRET_NAME = re.compile(
    r"(key|token|secret|pass(word|wd|phrase)|credentials?|auth|authori[sz]ation|cookies?|signature|\bsig|jwt)$"
    r"|access.?key",
    re.IGNORECASE,
)
# These shape the answer, so masking them would change a resumed run.
_HARMLESS_NAME = re.compile(r"(cache.?key|(\b|_)(bos|eos|pad|unk|sep|stop|start|end)_token)$", re.IGNORECASE)
_SECRET_VALUE = re.compile(r"(Bearer \S+|Basic [\w+/]{8,}=*|sk-[\w-]{8,})$")
_URL = re.compile(r"\s*[a-z][a-z0-9+.-]*://", re.IGNORECASE)
AT_URL = re.compile(r"(.*?)@(https?://.*)", re.DOTALL)
"""A model's name and its server."""
_USER_INFO = re.compile(r"^([^/]*//)[^/?]*@")
_PARAMETER = re.compile(r"(?<=[?&])([^?&=#]+)=[^&#]*")
_PATH = re.compile(r"^([^/]*//[^/?#]*)([^?#]*)")
_ANY_PARAMETER = re.compile(r"(?<=[?&#])(?:([^?&=#]+)=)?([^&#]*)")


def masked(text: str | None) -> Any:
    """A location or a typed word, fit to show. A URL keeps only the parameters that are known to be safe."""
    shown = masked_by_sight(text)
    if not (shown and is_url(shown)):
        return shown
    return with_parameters(shown, lambda value, name: value if is_safe_text(value, name) else MASK)


def masked_address(text: str) -> str:
    """Like `masked`, for what may be a server's address, whose path can hold a key too."""
    shown: str = masked(text)
    is_http = shown.startswith(("http://", "https://"))
    return with_segments(shown, lambda segment: segment if is_safe_segment(segment) else MASK) if is_http else shown


def masked_command(words: Iterable[str]) -> list[str]:
    def shown(flag: str, word: str) -> Any:
        if flag in ("--model", "--judge") and (found := AT_URL.fullmatch(word)):
            return f"{found[1]}@{masked_address(found[2])}"
        return masked_address(word) if flag.endswith("-url") else masked(word)

    return [shown(flag, word) for flag, word in pairwise(["", *words])]


def with_segments(url: str, change: Callable[[str], str]) -> str:
    return _PATH.sub(lambda found: found[1] + "/".join(map(change, found[2].split("/"))), url)


def is_url(text: str) -> bool:
    return bool(_URL.match(text))


def with_parameters(url: str, change: Callable[[str, str], str]) -> str:
    """The URL with `change` applied to each value in its query or fragment. It also gets the name, if any."""
    address = re.split(r"[?#]", url)[0]
    return address + _ANY_PARAMETER.sub(
        lambda found: (f"{found[1]}=" if found[1] else "") + change(found[2], found[1] or ""), url.removeprefix(address)
    )


def masked_by_sight(value: object, name: str = "", *, spares: Callable[[str], bool] = lambda _: False) -> Any:
    """A JSON-ready copy with the mask in place of each evident key, and of each live object, which may hold one.

    This misses keys, so it is never enough for storing. Fingerprints are made from it, so its rules must not change.
    Plain data is left alone under a name that `spares` accepts.
    """
    if spares(name) and _is_plain(value):
        return json.loads(json.dumps(value))
    if value is None or isinstance(value, bool):
        return value
    if _names_secret(name):
        return MASK
    match value:
        case str() if _URL.match(value):
            return _masked_url(value)
        case str():
            return MASK if _SECRET_VALUE.match(value) else value
        case int() | float():
            return value
        case Mapping():
            return {str(key): masked_by_sight(inner, str(key), spares=spares) for key, inner in value.items()}
        case (str(key), inner) if name == "header":
            return [key, masked_by_sight(inner, key)]
        case list() | tuple():
            return [
                masked_by_sight(inner, "header" if name.endswith("headers") else "", spares=spares) for inner in value
            ]
    return MASK


def without_masks(value: Any) -> Any:
    """Drop what was masked, so that a mask is never sent in place of a key."""
    match value:
        case str() if MASK in value and _URL.match(value):
            address, _, query = value.replace(f"//{MASK}@", "//").partition("?")
            kept = "&".join(part for part in query.split("&") if not part.endswith(f"={MASK}"))
            return f"{address}?{kept}" if kept else address
        case dict():
            return {key: without_masks(inner) for key, inner in value.items() if not _is_mask(inner)}
        case list():
            return [without_masks(inner) for inner in value if not _is_mask(inner) and not _is_masked_pair(inner)]
    return value


def _is_plain(value: object) -> bool:
    try:
        json.dumps(value)
    except (TypeError, ValueError):
        return False
    return True


def _names_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(name)) and not _HARMLESS_NAME.search(name)


def _masked_url(url: str) -> str:
    url = _USER_INFO.sub(rf"\1{MASK}@", url)
    return _PARAMETER.sub(lambda found: f"{found[1]}={MASK}" if _names_secret(found[1]) else found[0], url)


def _is_mask(value: object) -> bool:
    return isinstance(value, str) and value == MASK


def _is_masked_pair(value: object) -> bool:
    return isinstance(value, list) and len(value) == 2 and _is_mask(value[1])


def shaping_options(options: Mapping[str, Any] | None) -> dict[str, Any]:
    """Those that shape a result. They are the same before and after storage, and safe to show."""
    return {name: stand_in(value) if unknown_texts(value, name) else value for name, value in _shaping(options).items()}


def stored_options(options: Mapping[str, Any] | None, declared: Collection[str]) -> dict[str, Any] | None:
    if options is None:
        return None
    # A fingerprint has one digest for each option, so one that shapes a result is withheld whole.
    withheld = {
        name: stand_in(value) for name, value in _shaping(options).items() if unknown_texts(value, name, declared)
    }
    return {name: storable(value, name, declared) for name, value in options.items()} | withheld


def restored_options(saved: Mapping[str, Any] | None, offered: Mapping[str, Any] | None) -> dict[str, Any] | None:
    """The saved options, with what the offered ones have of keys, addresses and values that were not stored."""
    before, now = shaping_options(saved), shaping_options(offered)
    kept = {
        name: value for name, value in (saved or {}).items() if not (is_connection_kwarg(name) and has_stand_in(value))
    }
    taken = {
        name: value
        for name, value in (offered or {}).items()
        # A withheld value is taken even if it differs, so that the resume is refused for that difference.
        if is_connection_kwarg(name) or has_stand_in(kept.get(name)) or (name in now and now[name] == before.get(name))
    }
    return kept | taken or None


def without_keys(options: Mapping[str, Any], declared: Collection[str]) -> dict[str, Any]:
    """The options for a model that moves to another server. An address or headers that may hold a key stay behind."""
    return {
        name: value
        for name, value in without_masks(masked_by_sight(options, spares=is_schema)).items()
        if not (is_connection_kwarg(name) and unknown_texts(value, name, declared))
    }


def _shaping(options: Mapping[str, Any] | None) -> dict[str, Any]:
    # Fingerprints have always been made without evident keys, which may therefore change within a run.
    keyless = without_masks(masked_by_sight(options or {}))
    return {name: value for name, value in keyless.items() if not is_connection_kwarg(name)}
