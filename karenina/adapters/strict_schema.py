"""JSON Schema, cut down to what providers can enforce. The judge sees the whole schema in its prompt."""

import json
from functools import lru_cache
from typing import Any

from karenina.schemas.text import quick_json

Schema = dict[str, Any]

_KEPT = ("type", "description", "enum", "const", "minimum", "maximum")
_FORMATS = frozenset({"date", "date-time", "time", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"})


class _InexpressibleError(Exception):
    """Enforcing the nearest strict schema would forbid right values."""


def strict_schema(schema: Schema) -> Schema | None:
    """Close every object and require every field. None if there is a free-form value, a tuple or recursion."""
    try:
        return _strict(schema, schema.get("$defs", {}), ())
    except _InexpressibleError:
        return None


def response_format(schema: Schema) -> dict[str, Any]:
    """The `response_format` of OpenAI's chat completions. It is shared: copy it to change it."""
    return _response_format(quick_json(schema))


@lru_cache(maxsize=256)
def _response_format(text: bytes) -> dict[str, Any]:
    schema = json.loads(text)
    strict = strict_schema(schema)
    return {"type": "json_schema", "json_schema": {"name": "reply", "strict": bool(strict), "schema": strict or schema}}


def _strict(node: Schema | bool, definitions: Schema, inside: tuple[str, ...]) -> Schema:
    if isinstance(node, bool):
        raise _InexpressibleError
    kept = {key: node[key] for key in _KEPT if key in node}
    if "$ref" in node:
        # Written out in place, because OpenAI allows no description beside a reference.
        name = node["$ref"].rpartition("/")[2]
        if name in inside or name not in definitions:
            raise _InexpressibleError
        return _strict(definitions[name], definitions, (*inside, name)) | kept
    if len(node.get("allOf", ())) == 1:
        return _strict(node["allOf"][0], definitions, inside) | kept
    if options := node.get("anyOf") or node.get("oneOf"):
        return {"anyOf": [_strict(option, definitions, inside) for option in options]} | kept
    return kept | _contents(node, definitions, inside)


def _contents(node: Schema, definitions: Schema, inside: tuple[str, ...]) -> Schema:
    if "enum" in node or "const" in node:
        return {}
    if "type" not in node or "prefixItems" in node:
        raise _InexpressibleError
    types = node["type"] if isinstance(node["type"], list) else [node["type"]]
    if "object" in types:
        if not node.get("properties"):
            raise _InexpressibleError
        fields = {name: _strict(field, definitions, inside) for name, field in node["properties"].items()}
        return {"properties": fields, "required": list(fields), "additionalProperties": False}
    if "array" in types:
        return {"items": _strict(node.get("items", True), definitions, inside)}
    return {"format": node["format"]} if node.get("format") in _FORMATS else {}
