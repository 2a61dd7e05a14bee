"""Telling a judge what its reply must look like."""

from typing import Any

from karenina.schemas.text import quick_json

_SIMPLE_TYPES = {"string": "text", "integer": "whole number", "number": "number", "boolean": "true or false"}


def reply_format(schema: dict[str, Any]) -> str:
    """The schema, but in words if it is simple and allows null: shown null in JSON, a small judge gives null."""
    fields = schema.get("properties", {})
    kinds = {name: _in_words(field) for name, field in fields.items()}
    if None in kinds.values() or not any("anyOf" in field for field in fields.values()):
        return f"Reply with one JSON object that fits this schema:\n{quick_json(schema).decode()}"
    lines = (
        f'- "{name}" ({kind}): {fields[name].get("description", "")}'.removesuffix(": ") for name, kind in kinds.items()
    )
    return "\n".join(["Reply in JSON with these fields:", *lines])


def _in_words(shape: dict[str, Any]) -> str | None:
    match {key: value for key, value in shape.items() if key != "description"}:
        case {"anyOf": [first, {"type": "null"}], **rest} if not rest:
            return (kind := _in_words(first)) and f"{kind}, or null if missing"
        case {"type": "string", "enum": labels, **rest} if not rest:
            return f"one of {quick_json(labels).decode()[1:-1]}"
        case {"type": "array", "items": items, **rest} if not rest:
            return (kind := _in_words(items)) and f"a list, each {kind}"
        case {"type": str(name), **rest} if not rest:
            return _SIMPLE_TYPES.get(name)
    return None
