"""Rubric traits to and from the Rating nodes that a checkpoint stores them as."""

from typing import Any, Literal

from karenina.exceptions import InputError
from karenina.schemas.checkpoint import Unknown
from karenina.schemas.entities.judged_traits import JudgedTrait
from karenina.schemas.entities.rubric import (
    TRAIT_CLASSES,
    CallableRubricTrait,
    DynamicRubric,
    LLMRubricTrait,
    Rubric,
    Trait,
    trait_type,
)
from karenina.schemas.problems import parse
from karenina.storage.checkpoint.nodes import Rating, decoded, property_nodes, without_nulls

Scope = Literal["Global", "QuestionSpecific"]

_SUFFIXES = {
    "llm": "LLMRubricTrait",
    "regex": "RegexTrait",
    "callable": "CallableTrait",
    "metric": "MetricRubricTrait",
    "agentic": "AgenticRubricTrait",
}
_SCALAR_LLM = "RubricTrait"
_DYNAMIC = "DynamicRubricTrait"
_TYPES = {suffix: name for name, suffix in _SUFFIXES.items()} | {_SCALAR_LLM: "llm"}

_DYNAMIC_TYPE = "dynamic_trait_type"
_STRUCTURES = ("classes", "metrics", "tp_instructions", "tn_instructions")
_ON_THE_RATING = {"name", "description"}


def _read_trait(rating: Rating, scope: Scope, source: str) -> tuple[Trait, dict[str, Any]]:
    """The trait, and the properties that are none of its settings."""
    others = rating.properties()
    trait_class = _class_of(rating, others.pop(_DYNAMIC_TYPE, None), scope, source)
    settings = {name: others.pop(name) for name in trait_class.model_fields.keys() - _ON_THE_RATING & others.keys()}
    if issubclass(trait_class, JudgedTrait | CallableRubricTrait):
        settings |= _implied_by_scale(rating, settings)
    return parse_trait(trait_class, settings | {"name": rating.name, "description": rating.description}, source), others


def parse_trait(trait_class: type[Trait], fields: dict[str, Any], source: str) -> Trait:
    for name in _STRUCTURES:
        if name in fields:
            try:
                fields = fields | {name: decoded(fields[name])}
            except ValueError as error:
                raise InputError(f"{source}, {name}: {error}") from None
    return parse(trait_class, fields, source, context={"stored": True})


def _class_of(rating: Rating, dynamic_type: object, scope: Scope, source: str) -> type[Trait]:
    stated = rating.additional_type.removeprefix("karenina:")
    if scope == "Global" and stated.startswith("QuestionSpecific"):
        raise InputError(f"{source}: a question's trait is among the global ones. Move it to its question's rating.")
    suffix = stated.removeprefix("Global").removeprefix("QuestionSpecific")
    if suffix == _DYNAMIC:
        if (name := str(dynamic_type or "llm")) in TRAIT_CLASSES:
            return TRAIT_CLASSES[name]
        raise InputError(f"{source}: unknown {_DYNAMIC_TYPE} {name!r}. Use one of {', '.join(TRAIT_CLASSES)}.")
    if suffix not in _TYPES:
        raise InputError(
            f"{source}: unknown additionalType {rating.additional_type!r}. "
            f"Use karenina:{scope} followed by one of {', '.join([*_TYPES, _DYNAMIC])}."
        )
    return TRAIT_CLASSES[_TYPES[suffix]]


def _implied_by_scale(rating: Rating, settings: dict[str, Any]) -> dict[str, Any]:
    """The kind and the bounds, where the properties leave them to bestRating and worstRating."""
    kind = settings.get("kind")
    if kind is None:
        kind = "literal" if settings.get("classes") else _kind_of_scale(rating.best_rating, rating.worst_rating)
    if kind != "score":
        return {"kind": kind}
    bounds = {"min_score": rating.worst_rating, "max_score": rating.best_rating}
    return {"kind": kind} | {name: bound for name, bound in bounds.items() if settings.get(name) is None}


def _kind_of_scale(best: float, worst: float) -> str:
    return "boolean" if (best, worst) == (1, 0) else "score"


def read_ratings(
    ratings: list[Rating], scope: Scope, source: str, path: tuple[str, ...]
) -> tuple[Rubric | None, DynamicRubric | None, Unknown]:
    """The rubric and the dynamic rubric in a list of ratings, which is found at `path`."""
    static: list[Trait] = []
    dynamic: list[Trait] = []
    unknown: Unknown = {}
    for rating in ratings:
        trait, others = _read_trait(rating, scope, f"{source}, trait {rating.name!r}")
        (dynamic if rating.additional_type.endswith(_DYNAMIC) else static).append(trait)
        unknown |= rating.unknown_keys(*path, rating.name)
        if others:
            unknown[*path, rating.name, "additionalProperty"] = others
    return (
        parse(Rubric, Rubric.by_type(static), source) if static else None,
        parse(DynamicRubric, DynamicRubric.by_type(dynamic), source) if dynamic else None,
        unknown,
    )


def write_ratings(
    rubric: Rubric | None, dynamic_rubric: DynamicRubric | None, scope: Scope, *, deep_judgment: bool
) -> list[dict[str, Any]] | None:
    ratings = [
        _rating(trait, scope + _suffix(trait), _settings(trait, deep_judgment=deep_judgment))
        for trait in (rubric.traits if rubric else ())
    ]
    ratings += [
        _rating(trait, scope + _DYNAMIC, _settings(trait, deep_judgment=True) | {_DYNAMIC_TYPE: trait_type(trait)})
        for trait in (dynamic_rubric.traits if dynamic_rubric else ())
    ]
    return ratings or None


def _rating(trait: Trait, additional_type: str, settings: dict[str, Any]) -> dict[str, Any]:
    best, worst = _scale(trait)
    return without_nulls(
        {
            "@type": "Rating",
            "name": trait.name,
            "description": trait.description,
            "bestRating": float(best),
            "worstRating": float(worst),
            "additionalType": f"karenina:{additional_type}",
            "additionalProperty": property_nodes(settings),
        }
    )


def _suffix(trait: Trait) -> str:
    is_scalar_llm = isinstance(trait, LLMRubricTrait) and trait.kind in ("boolean", "score")
    return _SCALAR_LLM if is_scalar_llm else _SUFFIXES[trait_type(trait)]


def _scale(trait: Trait) -> tuple[float, float]:
    match trait:
        case JudgedTrait(kind="score" | "literal") | CallableRubricTrait(kind="score"):
            return trait.max_score or 0, trait.min_score or 0
        case JudgedTrait(is_template_kind=True):
            return 0, 0
    return 1, 0


def _settings(trait: Trait, *, deep_judgment: bool) -> dict[str, Any]:
    # A null higher_is_better is written, since leaving it out would read as true.
    settings = {
        name: value
        for name, value in trait.model_dump(exclude=_ON_THE_RATING).items()
        if value not in (None, []) or name == "higher_is_better"
        if deep_judgment or not name.startswith("deep_judgment_")
    }
    if isinstance(trait, LLMRubricTrait):
        # biocypher/karenina writes neither of these, so they appear only where they would otherwise be lost.
        if not trait.include_ground_truth:
            del settings["include_ground_truth"]
        if trait.kind == _kind_of_scale(*_scale(trait)) and not trait.classes:
            del settings["kind"]
    return settings
