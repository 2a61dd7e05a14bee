"""The values that a judge may give a trait: their schemas, and how they are read."""

from contextlib import suppress
from typing import Any

from karenina.schemas.entities.judged_traits import JudgedTrait, LLMRubricTrait

Schema = dict[str, Any]

NO_CLASS = -1
REPLY_KEYS = {"boolean": "result", "score": "score", "literal": "classification"}
_TRUTHS = {"true": True, "false": False}


def object_of(fields: dict[str, Schema]) -> Schema:
    return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}


def value_schema(trait: JudgedTrait) -> Schema:
    """The schema of a boolean, score or literal trait."""
    if trait.kind == "boolean":
        return {"type": "boolean"}
    if trait.kind == "score":
        return {"type": "integer", "minimum": trait.min_score, "maximum": trait.max_score}
    return {"type": "string", "enum": list(trait.classes or ())}


def read_value(trait: LLMRubricTrait, raw: object) -> tuple[bool | int, str | None]:
    """The value and, for a literal, its label. A score is clamped, and an unknown label is NO_CLASS.

    Anything else is a ValueError that is fit to show the judge.
    """
    if trait.kind == "boolean":
        return read_truth(raw), None
    if trait.kind == "score":
        return max(trait.min_score, min(trait.max_score, read_whole_number(raw))), None
    return _class_of(list(trait.classes or ()), raw)


def read_truth(raw: object) -> bool:
    truth = _TRUTHS.get(raw.strip().lower()) if isinstance(raw, str) else raw
    if not isinstance(truth, bool):
        raise ValueError(f"the value must be true or false, not {raw!r:.100}")
    return truth


def by_trait_name(reply: dict[str, Any], key: str, field: str) -> dict[str, object]:
    """Each trait's `field`, from a list of entries. A trait that is given different values has none."""
    if not isinstance(entries := reply.get(key), list):
        raise ValueError(f'"{key}" must be a list')
    values: dict[str, object] = {}
    for entry in entries:
        if isinstance(entry, dict) and isinstance(name := entry.get("trait_name"), str):
            value = entry.get(field)
            values[name] = value if values.get(name, value) == value else None
    return values


def read_whole_number(raw: object) -> int:
    if isinstance(raw, int) and not isinstance(raw, bool):
        return raw
    with suppress(ValueError):
        if isinstance(raw, float | str) and (number := float(raw)).is_integer():
            return int(number)
    raise ValueError(f"the value must be a whole number, not {raw!r:.100}")


def _class_of(labels: list[str], raw: object) -> tuple[int, str]:
    # A judge that is not held to the schema writes a label such as "2" or "true" without its quotes.
    if not isinstance(raw, str | int) or not (given := str(raw).strip()):
        raise ValueError(f"the value must be one of {labels}, not {raw!r:.100}")
    if raw in labels:
        return labels.index(str(raw)), str(raw)
    matches = ((index, label) for index, label in enumerate(labels) if label.strip().lower() == given.lower())
    return next(matches, (NO_CLASS, given))
