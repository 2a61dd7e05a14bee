"""Traits whose kind is a class. One call fills in its fields."""

import operator
from functools import cache, partial
from typing import Any, cast

from pydantic import ConfigDict, TypeAdapter, ValidationError

from karenina.grading.case import Case
from karenina.grading.prompts.rubrics import traits_prompt
from karenina.grading.rubrics.judged import STAGE, warn_unscored
from karenina.grading.rubrics.values import Schema
from karenina.schemas.entities.judged_traits import JudgedTrait, LLMRubricTrait
from karenina.schemas.verification import VerificationResultRubric

_TYPES = {"integer": int, "number": float, "boolean": bool, "array": list}
_BOUNDS = {
    "minimum": operator.ge,
    "maximum": operator.le,
    "exclusiveMinimum": operator.gt,
    "exclusiveMaximum": operator.lt,
}


async def score_typed(case: Case, trait: LLMRubricTrait, response: str) -> VerificationResultRubric:
    prompt = traits_prompt(case, [trait], response)
    scores = await case.judge.try_to_ask(prompt, typed_schema(trait), partial(read_typed, trait), stage=STAGE)
    if scores is None:
        warn_unscored(case, trait.name)
    return VerificationResultRubric(llm_trait_scores=scores)


def typed_schema(trait: JudgedTrait) -> Schema:
    schema: Schema = cast("Schema", trait.kind)["schema"]
    return schema


def read_typed(trait: JudgedTrait, reply: dict[str, Any]) -> dict[str, object]:
    """The values as `trait.field`, or a ValueError that is fit to show the judge."""
    schema = typed_schema(trait)
    values = {name: _field_value(schema, name, reply.get(name)) for name in schema["properties"]}
    return {f"{trait.name}.{name}": value for name, value in values.items() if value is not None}


def _field_value(schema: Schema, name: str, raw: object) -> object:
    field = schema["properties"][name]
    if raw is None:
        if name in schema.get("required", ()):
            raise ValueError(f'"{name}" needs a value')
        return None if "anyOf" in field else field.get("default")
    try:
        return _checked(field, raw)
    except ValueError as problem:
        raise ValueError(f'"{name}" {problem}') from None


def _checked(field: Schema, raw: object) -> object:
    if "anyOf" in field:
        options = [option for option in field["anyOf"] if option.get("type") != "null"]
        return _checked(options[0], raw) if len(options) == 1 and raw is not None else raw
    value = _of_type(field.get("type"), raw)
    if "enum" in field and value not in field["enum"]:
        raise ValueError(f"must be one of {field['enum']}")
    for bound, holds in _BOUNDS.items():
        if bound in field and isinstance(value, int | float) and not holds(value, field[bound]):
            raise ValueError(f"breaks its {bound} of {field[bound]}")
    if isinstance(value, list) and isinstance(field.get("items"), dict):
        return [_checked(field["items"], item) for item in value]
    return value


def _of_type(type_name: object, raw: object) -> Any:
    problem = ValueError(f"must be of type {type_name}, not {raw!r:.100}")
    if type_name == "string" and not isinstance(raw, str):
        raise problem
    if str(type_name) not in _TYPES:
        return raw
    if isinstance(raw, bool) and type_name != "boolean":
        raise problem
    try:
        return _adapter(str(type_name)).validate_python(raw)
    except ValidationError:
        raise problem from None


@cache
def _adapter(type_name: str) -> TypeAdapter[Any]:
    return TypeAdapter(_TYPES[type_name], config=ConfigDict(allow_inf_nan=False))
