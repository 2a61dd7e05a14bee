"""From an answer to its rubric's scores. A trait that fails loses only its own."""

import operator
from collections.abc import Awaitable, Mapping
from functools import cache, partial
from typing import Any, cast

from pydantic import ConfigDict, TypeAdapter, ValidationError

from karenina import failures
from karenina.encoding import Schema, object_of
from karenina.failures import GradingError
from karenina.grading.case import Case, Scores, together
from karenina.grading.deep import DeepTraits, judge_traits_deeply
from karenina.grading.prompts import metric_prompt, presence_prompt, traits_prompt
from karenina.grading.template import StuckError
from karenina.grading.traits import (
    NO_CLASS,
    REPLY_KEYS,
    TraitGroups,
    by_trait_name,
    read_truth,
    read_value,
    sources_of,
    value_schema,
)
from karenina.schemas.entities.rubric import (
    CallableRubricTrait,
    JudgedTrait,
    LLMRubricTrait,
    MetricRubricTrait,
    RegexRubricTrait,
    Trait,
)
from karenina.schemas.messages import NoFinalMessageError, without_headers
from karenina.schemas.verification import VerificationResultRubric

_ABSENT = "concept not present in response"
_MAPS = (
    "llm_trait_scores",
    "llm_trait_labels",
    "regex_trait_scores",
    "callable_trait_scores",
    "metric_trait_scores",
    "metric_trait_confusion_lists",
)


async def score_rubric(case: Case) -> Scores | None:
    """The rubric's scores, or None if no trait reads the response. An outage is a GradingError."""
    sources = sources_of(case.unit.setup, case.question)
    if not any(source.needs_response for source in sources):
        return None
    response = _response(case)
    dynamic = [trait for source in sources if source.is_dynamic for trait in source.traits]
    absent = await absent_traits(case, dynamic, response)
    applying = [(trait, source) for source in sources for trait in source.traits if trait.name not in absent]
    parts, deep = await _score(case, [trait for trait, _ in applying], response)
    maps = {field: _joined(parts, field) for field in _MAPS}
    if deep:
        deep.part.standard_rubric_scores = {name: v for name, v in maps["llm_trait_scores"].items() if "." not in name}
        maps["llm_trait_scores"] |= deep.scores
        maps["llm_trait_labels"] |= deep.labels
    fields: dict[str, Any] = maps | {
        "rubric_evaluation_strategy": case.config.rubric_evaluation_strategy or "batch",
        "dynamic_rubric_skipped_traits": dict.fromkeys(absent, _ABSENT),
        "dynamic_rubric_promoted_traits": [trait.name for trait, source in applying if source.is_dynamic],
        "trait_provenance": {trait.name: source.provenance for trait, source in applying},
    }
    filled = {field: value for field, value in fields.items() if value}
    return Scores(VerificationResultRubric(rubric_evaluation_performed=True, **filled), deep.part if deep else None)


def _response(case: Case) -> str:
    try:
        return case.response(whole=case.config.use_full_trace_for_rubric)
    except NoFinalMessageError as error:
        raise GradingError(failures.unexpected(failures.SCORING, f"there is nothing to score: {error}")) from None


async def _score(
    case: Case, traits: list[Trait], response: str
) -> tuple[list[VerificationResultRubric], DeepTraits | None]:
    work = TraitGroups.of(case.config, case.question.id, traits)
    # Code runs first, since a slow function holds up the event loop, and calls in flight would time out.
    coded = [await _score_code(case, trait, without_headers(response)) for trait in work.coded]
    steps: list[Awaitable[VerificationResultRubric | DeepTraits]] = [
        *(score_batch(case, batch, response) for batch in work.batches),
        *(score_single(case, trait, response) for trait in work.singles),
        *(score_typed(case, trait, response) for trait in work.typed),
        *(score_metric(case, trait, response) for trait in work.metrics),
    ]
    if work.deep:
        steps.append(judge_traits_deeply(case, response, work.deep))
    results = await together(steps)
    judged = [result for result in results if isinstance(result, VerificationResultRubric)]
    return coded + judged, next((result for result in results if isinstance(result, DeepTraits)), None)


async def _score_code(
    case: Case, trait: RegexRubricTrait | CallableRubricTrait, response: str
) -> VerificationResultRubric:
    try:
        value = await case.user_code.run(trait.evaluate, response)
    except (RuntimeError, MemoryError, StuckError) as error:
        warn_unscored(case, trait.name, str(error).replace(f"trait {trait.name!r}", "it", 1))
        return VerificationResultRubric()
    if isinstance(trait, RegexRubricTrait):
        return VerificationResultRubric(regex_trait_scores={trait.name: bool(value)})
    return VerificationResultRubric(callable_trait_scores={trait.name: value})


def _joined(parts: list[VerificationResultRubric], field: str) -> dict[str, Any]:
    return {name: value for part in parts for name, value in (getattr(part, field) or {}).items()}


STAGE = "rubric_evaluation"

_MISSING = "[MISSING_FROM_RESPONSE]"
_FAILED = "[EVALUATION_ERROR: the judge gave no usable reply]"


def warn_unscored(case: Case, name: str, why: object = "the judge gave no usable reply") -> None:
    case.judge.meter.warn(f"trait {name!r} has no score: {why}")


async def score_batch(case: Case, traits: list[LLMRubricTrait], response: str) -> VerificationResultRubric:
    """Score several traits in one call. Either all of them are literals, or none is."""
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
    """The traits' scores from the values that the judge gave. `given` is None if the call failed."""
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


_CELLS = ("tp", "fn", "fp", "tn")


async def score_metric(case: Case, trait: MetricRubricTrait, response: str) -> VerificationResultRubric:
    asked = _CELLS if trait.evaluation_mode == "full_matrix" else _CELLS[:-1]

    def read(reply: dict[str, Any]) -> dict[str, list[str]]:
        return {cell: _phrases(reply, cell, trait) if cell in asked else [] for cell in _CELLS}

    schema = object_of({cell: {"type": "array", "items": {"type": "string"}} for cell in asked})
    lists = await case.judge.try_to_ask(metric_prompt(case, trait, response), schema, read, stage=STAGE)
    if lists is None:
        warn_unscored(case, trait.name)
        return VerificationResultRubric(metric_trait_scores={trait.name: {}})
    metrics = _metrics(*(len(lists[cell]) for cell in _CELLS))
    return VerificationResultRubric(
        metric_trait_scores={trait.name: {name: metrics[name] for name in trait.metrics}},
        metric_trait_confusion_lists={trait.name: lists},
    )


def _phrases(reply: dict[str, Any], cell: str, trait: MetricRubricTrait) -> list[str]:
    phrases = reply.get(cell)
    if not isinstance(phrases, list) or not all(isinstance(phrase, str) for phrase in phrases):
        raise ValueError(f'"{cell}" must be a list of strings, which may be empty')
    if not trait.repeated_extraction:
        return phrases
    distinct: dict[str, str] = {}
    for phrase in filter(str.strip, phrases):
        distinct.setdefault(phrase.strip().lower(), phrase)
    return list(distinct.values())


def _metrics(tp: int, fn: int, fp: int, tn: int) -> dict[str, float]:
    return {
        "precision": _share(tp, tp + fp),
        "recall": _share(tp, tp + fn),
        "f1": _share(2 * tp, 2 * tp + fp + fn),
        "specificity": _share(tn, tn + fp),
        "accuracy": _share(tp + tn, tp + fn + fp + tn),
    }


def _share(part: int, whole: int) -> float:
    return part / whole if whole else 0.0


_STAGE = "dynamic_rubric_presence_check"


async def absent_traits(case: Case, traits: list[Trait], response: str) -> list[str]:
    """The names of the traits that the judge does not find present. A failed call is a GradingError."""
    if not traits:
        return []
    names = [trait.name for trait in traits]

    def read(reply: dict[str, Any]) -> dict[str, bool]:
        given = by_trait_name(reply, "results", "present")
        return {name: read_truth(given[name]) for name in names if given.get(name) is not None}

    entry = object_of({"trait_name": {"type": "string", "enum": names}, "present": {"type": "boolean"}})
    schema = object_of({"results": {"type": "array", "description": "One for every trait", "items": entry}})
    prompt = presence_prompt(case, traits, response)
    present = await case.judge.try_to_ask(prompt, schema, read, stage=_STAGE, temperature=0.0)
    if present is None:
        reason = "the judge gave no usable reply on which dynamic traits apply; the row's warnings say why"
        raise GradingError(failures.unexpected(failures.SCORING, reason))
    for name in names:
        if name not in present:
            case.judge.meter.warn(f"trait {name!r} was skipped: the judge did not say whether its topic is present")
    return [name for name in names if not present.get(name)]


# Traits whose kind is a class. One call fills in its fields.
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
    value = _as_type(field.get("type"), raw)
    if "enum" in field and value not in field["enum"]:
        raise ValueError(f"must be one of {field['enum']}")
    for bound, holds in _BOUNDS.items():
        if bound in field and isinstance(value, int | float) and not holds(value, field[bound]):
            raise ValueError(f"breaks its {bound} of {field[bound]}")
    if isinstance(value, list) and isinstance(field.get("items"), dict):
        return [_checked(field["items"], item) for item in value]
    return value


def _as_type(type_name: object, raw: object) -> Any:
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
