"""The value that a report gives an agentic trait. Scores are not clamped, and labels must be exact."""

from dataclasses import dataclass, field
from typing import Any

from karenina.grading.rubrics.typed import read_typed, typed_schema
from karenina.grading.rubrics.values import (
    NO_CLASS,
    REPLY_KEYS,
    Schema,
    object_of,
    read_truth,
    read_whole_number,
    value_schema,
)
from karenina.schemas.entities.rubric import AgenticRubricTrait


@dataclass(frozen=True, slots=True)
class Mark:
    """`values` are by their names in the row. `problem` says why there is none that can be used."""

    values: dict[str, object] = field(default_factory=dict)
    label: str | None = None
    problem: str | None = None


def schema_of(trait: AgenticRubricTrait) -> Schema:
    if trait.is_template_kind:
        return typed_schema(trait)
    # With null, a report that reaches no finding need not be guessed at.
    return object_of({REPLY_KEYS[str(trait.kind)]: {"anyOf": [value_schema(trait), {"type": "null"}]}})


def read_mark(trait: AgenticRubricTrait, reply: dict[str, Any]) -> Mark:
    """Raises a ValueError that is fit to show the judge."""
    if trait.is_template_kind:
        return Mark(read_typed(trait, reply))
    if (raw := reply.get(REPLY_KEYS[str(trait.kind)])) is None:
        return Mark(problem="the investigation's report gives it no value")
    if trait.kind != "literal":
        return Mark({trait.name: read_truth(raw) if trait.kind == "boolean" else read_whole_number(raw)})
    labels = list(trait.classes or ())
    if not isinstance(raw, str):
        raise ValueError(f"the value must be one of {labels}, not {raw!r:.100}")
    if raw in labels:
        return Mark({trait.name: labels.index(raw)}, raw)
    return Mark({trait.name: NO_CLASS}, raw, f"{raw!r:.100} is not one of its classes")
