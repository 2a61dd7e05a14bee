"""Finding the JSON object in a judge's reply. Only backslashes are repaired: a guess could become a verdict."""

import json
import re
from collections.abc import Iterator
from typing import Any, NoReturn

_OPENING = re.compile(r"\{|\[\s*\{")
_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[{}\[\]]', re.DOTALL)
# A backslash that starts no escape of JSON's, as in \alpha, can only stand for itself.
_ESCAPE = re.compile(r'\\(["\\/bfnrt]|u[0-9a-fA-F]{4})?')
_CONTROL = re.compile(r"([\b\f\n\r\t])([a-z]+)")
_LETTERS = dict(zip("\b\f\n\r\t", "bfnrt", strict=True))
# Far below the depth at which comparing or storing a value would overflow the stack.
_DEEPEST = 100


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not a JSON value")


def _unambiguous(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for name, value in pairs:
        if not _same(members.setdefault(name, value), value):
            raise ValueError(f'it gives "{name}" twice')
    return members


def _same(one: object, other: object) -> bool:
    # Not `==`, under which true is 1.
    return one is other or json.dumps(one, sort_keys=True) == json.dumps(other, sort_keys=True)


# Not strict, so that a raw line break inside a string is taken as it is.
_DECODER = json.JSONDecoder(strict=False, parse_constant=_refuse, object_pairs_hook=_unambiguous)


class _InvalidError(ValueError):
    """The text is not JSON at all."""


def find_object(text: str, schema: dict[str, Any]) -> dict[str, Any]:
    """The one outermost object in `text` that answers `schema`, or a ValueError that is fit to show the judge."""
    fields = schema.get("properties", {})
    found: dict[str, Any] | None = None
    problem = "it holds no JSON object"
    for span in _outermost_spans(text):
        try:
            value = _answer_in(span, fields)
        except ValueError as error:
            # A broken second try may be the judge taking back its first.
            if found and isinstance(error, _InvalidError) and any(f'"{name}"' in span for name in found):
                raise
            problem = str(error)
            continue
        if found is not None and not _same(value, found):
            raise ValueError("it holds several different JSON objects")
        found = value
    if found is None:
        raise ValueError(problem)
    return found


def with_backslashes(value: Any, source: str) -> Any:
    """A copy of a judge's JSON, in which \\theta is no longer a tab and "heta". `source` is what the judge copied."""

    def restored(found: re.Match[str]) -> str:
        command = f"\\{_LETTERS[found[1]]}{found[2]}"
        is_meant = found[0] not in source and (command in source or found[1] not in f"\n{source}")
        return command if is_meant else found[0]

    if isinstance(value, dict):
        return {name: with_backslashes(item, source) for name, item in value.items()}
    if isinstance(value, list):
        return [with_backslashes(item, source) for item in value]
    return _CONTROL.sub(restored, value) if isinstance(value, str) else value


def _outermost_spans(text: str) -> Iterator[str]:
    end = 0
    while opening := _OPENING.search(text, end):
        end = _closing(text, opening.start())
        yield text[opening.start() : end]


def _closing(text: str, start: int) -> int:
    depth = 0
    for token in _STRING_OR_BRACKET.finditer(text, start):
        depth += (token[0] in ("{", "[")) - (token[0] in ("}", "]"))
        if depth == 0:
            return token.end()
        if depth > _DEEPEST:
            raise ValueError(f"its JSON is not valid (nested more than {_DEEPEST} deep)")
    raise ValueError("its JSON is never closed")


def _answer_in(span: str, fields: dict[str, Any]) -> dict[str, Any]:
    try:
        value = _DECODER.decode(_ESCAPE.sub(lambda found: found[0] if found[1] else r"\\", span))
    except ValueError as error:
        raise _InvalidError(f"its JSON is not valid ({error})") from None
    if not isinstance(value, dict):
        raise ValueError("it is a list, not one JSON object")
    if _echoes(value, fields):
        raise ValueError("it repeats the schema instead of giving values")
    if fields and fields.keys().isdisjoint(value):
        raise ValueError(f"it has none of the keys {', '.join(fields)}")
    return value


def _echoes(value: dict[str, Any], fields: dict[str, Any]) -> bool:
    if value.get("type") == "object" and isinstance(value.get("properties"), dict):
        return not fields.keys().isdisjoint(value["properties"])
    return any(definition and value.get(name) == definition for name, definition in fields.items())
