"""Storing a model's settings: what is known to be safe is kept, and a stand-in takes the place of the rest.

What is evidently a key gets the mask, which reads as no key, since a key may come from elsewhere. Any other value
may be a key or may shape the answer. Its stand-in stays when it is read, and the model is not called until the value
is given again. The digest in a stand-in tells whether that is the same value.
"""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from karenina.schemas.config.known_safe import is_safe_segment, is_safe_text, is_schema, is_variable_name, spelling
from karenina.schemas.config.masking import MASK, is_url, masked_by_sight, with_parameters, with_segments
from karenina.schemas.text import fingerprint

_STAND_IN = re.compile(r"withheld_([0-9a-f]{8})")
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
