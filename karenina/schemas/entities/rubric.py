"""Rubrics: named traits that score an answer's qualities, beside its verdict."""

from collections import Counter
from collections.abc import Iterable
from typing import Any, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, model_validator

from karenina.exceptions import InputError
from karenina.schemas.entities.code_traits import CallableRubricTrait, RegexRubricTrait
from karenina.schemas.entities.judged_traits import AgenticRubricTrait, LLMRubricTrait
from karenina.schemas.entities.traits import MetricRubricTrait, Trait

__all__ = [
    "AgenticRubricTrait",
    "CallableRubricTrait",
    "DynamicRubric",
    "LLMRubricTrait",
    "MetricRubricTrait",
    "RegexRubricTrait",
    "Rubric",
    "Trait",
    "merge_dynamic_rubrics",
    "merge_rubrics",
]

TRAIT_CLASSES: dict[str, type[Trait]] = {
    "llm": LLMRubricTrait,
    "regex": RegexRubricTrait,
    "callable": CallableRubricTrait,
    "metric": MetricRubricTrait,
    "agentic": AgenticRubricTrait,
}


def trait_type(trait: object) -> str:
    """The trait's key in TRAIT_CLASSES."""
    for name, trait_class in TRAIT_CLASSES.items():
        if isinstance(trait, trait_class):
            return name
    choices = ", ".join(trait_class.__name__ for trait_class in TRAIT_CLASSES.values())
    raise InputError(f"a rubric cannot hold a {type(trait).__name__}. Use one of {choices}.")


class TraitLists(BaseModel):
    """Traits by type. Results are keyed by name, so names are unique across the lists."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, hide_input_in_errors=True)

    llm_traits: list[LLMRubricTrait] = []
    regex_traits: list[RegexRubricTrait] = []
    callable_traits: list[CallableRubricTrait] = []
    metric_traits: list[MetricRubricTrait] = []
    agentic_traits: list[AgenticRubricTrait] = []

    @classmethod
    def from_traits(cls, traits: Iterable[Trait]) -> Self:
        return cls.model_validate(cls.by_type(traits))

    @staticmethod
    def by_type(traits: Iterable[Trait]) -> dict[str, list[Any]]:
        """Sort traits into the lists that a rubric is made of."""
        lists: dict[str, list[Any]] = {f"{name}_traits": [] for name in TRAIT_CLASSES}
        for trait in traits:
            lists[f"{trait_type(trait)}_traits"].append(trait)
        return lists

    @model_validator(mode="after")
    def _names_are_unique(self) -> Self:
        if repeated := [name for name, count in Counter(self.get_trait_names()).items() if count > 1]:
            raise ValueError(f"duplicate trait name {_listed(repeated)}. Give each trait a name of its own.")
        return self

    @property
    def traits(self) -> list[Trait]:
        return [*self.llm_traits, *self.regex_traits, *self.callable_traits, *self.metric_traits, *self.agentic_traits]

    def is_empty(self) -> bool:
        return not self.traits

    def get_trait_names(self) -> list[str]:
        return [trait.name for trait in self.traits]

    def get_llm_trait_names(self) -> list[str]:
        return [trait.name for trait in self.llm_traits]

    def get_regex_trait_names(self) -> list[str]:
        return [trait.name for trait in self.regex_traits]

    def get_callable_trait_names(self) -> list[str]:
        return [trait.name for trait in self.callable_traits]

    def get_metric_trait_names(self) -> list[str]:
        return [trait.name for trait in self.metric_traits]

    def get_agentic_trait_names(self) -> list[str]:
        return [trait.name for trait in self.agentic_traits]

    def get_trait_max_scores(self) -> dict[str, float]:
        """The highest value of each score and literal trait."""
        return {trait.name: trait.top_score for trait in self.traits if trait.top_score is not None}

    def get_trait_directionalities(self) -> dict[str, bool | None]:
        return {trait.name: trait.higher_is_better for trait in self.traits}

    def only(self, names: Iterable[str]) -> Self:
        """The traits that have one of these names."""
        wanted = set(names)
        return self.from_traits(trait for trait in self.traits if trait.name in wanted)


class Rubric(TraitLists):
    """Traits that are scored for every answer."""


class DynamicRubric(TraitLists):
    """Traits that are scored only for answers that discuss their topic: the `summary`, or else the `description`."""

    @model_validator(mode="after")
    def _traits_have_topics(self) -> Self:
        if vague := [trait.name for trait in self.traits if not (trait.summary or trait.description)]:
            raise ValueError(f"the dynamic trait {_listed(vague)} needs a summary or description that names its topic")
        return self


Provenance = dict[str, Literal["global", "question_specific"]]

R = TypeVar("R", bound=TraitLists)


def merge_rubrics(
    global_rubric: Rubric | None, question_rubric: Rubric | None
) -> tuple[Rubric, Provenance] | tuple[None, None]:
    """The rubric that applies to one question, and where each of its traits comes from."""
    merged = _merge(global_rubric, question_rubric)
    if merged is None:
        return None, None
    own = set(question_rubric.get_trait_names() if question_rubric else ())
    return merged, {name: "question_specific" if name in own else "global" for name in merged.get_trait_names()}


def merge_dynamic_rubrics(
    global_rubric: DynamicRubric | None, question_rubric: DynamicRubric | None
) -> DynamicRubric | None:
    """The global traits together with the question's own, or None if there is neither rubric."""
    return _merge(global_rubric, question_rubric)


def _merge(general: R | None, own: R | None) -> R | None:
    if general is None or own is None:
        return general or own
    if shared := sorted(set(general.get_trait_names()) & set(own.get_trait_names())):
        raise InputError(
            f"the trait name {_listed(shared)} is in both the global and the question's rubric. Rename one."
        )
    return general.from_traits([*general.traits, *own.traits])


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names))
