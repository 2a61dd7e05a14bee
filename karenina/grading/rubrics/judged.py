"""Boolean, score and literal traits: in a shared call, or a call each."""

from collections.abc import Mapping
from typing import Any

from karenina.grading.case import Case
from karenina.grading.prompts.rubrics import traits_prompt
from karenina.grading.rubrics.values import (
    NO_CLASS,
    REPLY_KEYS,
    Schema,
    by_trait_name,
    object_of,
    read_value,
    value_schema,
)
from karenina.schemas.entities.rubric import LLMRubricTrait
from karenina.schemas.verification import VerificationResultRubric

STAGE = "rubric_evaluation"

_MISSING = "[MISSING_FROM_RESPONSE]"
_FAILED = "[EVALUATION_ERROR: the judge gave no usable reply]"


def warn_unscored(case: Case, name: str, why: object = "the judge gave no usable reply") -> None:
    case.judge.meter.warn(f"trait {name!r} has no score: {why}")


async def score_batch(case: Case, traits: list[LLMRubricTrait], response: str) -> VerificationResultRubric:
    """Either all of the traits are literals, or none is."""
    if traits[0].kind == "literal":
        schema, read = _classifications_schema(traits), _read_classifications
    else:
        schema = object_of({"scores": object_of({trait.name: value_schema(trait) for trait in traits})})
        read = _read_scores
    given = await case.judge.try_to_ask(traits_prompt(case, traits, response), schema, read, stage=STAGE)
    return _marks(case, traits, given)


async def score_single(case: Case, trait: LLMRubricTrait, response: str) -> VerificationResultRubric:
    key = REPLY_KEYS[str(trait.kind)]

    def read(reply: dict[str, Any]) -> dict[str, object]:
        read_value(trait, reply.get(key))  # So that the judge may correct a value that cannot be used.
        return {trait.name: reply[key]}

    schema = object_of({key: value_schema(trait)})
    given = await case.judge.try_to_ask(traits_prompt(case, [trait], response), schema, read, stage=STAGE)
    return _marks(case, [trait], given)


def _classifications_schema(traits: list[LLMRubricTrait]) -> Schema:
    entries = [
        object_of({"trait_name": {"type": "string", "enum": [trait.name]}, "class_name": value_schema(trait)})
        for trait in traits
    ]
    entry = {"anyOf": entries} if len(entries) > 1 else entries[0]
    return object_of({"classifications": {"type": "array", "description": "One for every trait", "items": entry}})


def _read_classifications(reply: dict[str, Any]) -> dict[str, object]:
    return by_trait_name(reply, "classifications", "class_name")


def _read_scores(reply: dict[str, Any]) -> dict[str, object]:
    if not isinstance(scores := reply.get("scores"), dict):
        raise ValueError('"scores" must be an object with a value for each trait')
    return scores


def _marks(case: Case, traits: list[LLMRubricTrait], given: Mapping[str, object] | None) -> VerificationResultRubric:
    """`given` is None if the call failed."""
    marks = {trait.name: mark for trait in traits if (mark := _mark(case, trait, given))}
    return VerificationResultRubric(
        llm_trait_scores={name: value for name, (value, _) in marks.items()},
        llm_trait_labels={name: label for name, (_, label) in marks.items() if label is not None},
    )


def _mark(case: Case, trait: LLMRubricTrait, given: Mapping[str, object] | None) -> tuple[int, str | None] | None:
    is_literal = trait.kind == "literal"
    if given is None:
        warn_unscored(case, trait.name)
        return (NO_CLASS, _FAILED) if is_literal else None
    try:
        if given.get(trait.name) is None:
            raise ValueError("the judge's reply gives it no single value")
        value, label = read_value(trait, given[trait.name])
    except ValueError as problem:
        warn_unscored(case, trait.name, problem)
        return (NO_CLASS, _MISSING) if is_literal else None
    if is_literal and value == NO_CLASS:
        warn_unscored(case, trait.name, f"{label!r:.100} is not one of its classes")
    return value, label
