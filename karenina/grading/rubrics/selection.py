"""Which traits apply to a question, and which calls score them."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from karenina.grading.deep.traits import DeepSettings, deep_settings
from karenina.schemas.checkpoint import Entry
from karenina.schemas.entities.rubric import (
    AgenticRubricTrait,
    CallableRubricTrait,
    LLMRubricTrait,
    MetricRubricTrait,
    RegexRubricTrait,
    Trait,
    TraitLists,
)
from karenina.schemas.run.setup import Setup
from karenina.schemas.verification.config import VerificationConfig


@dataclass(frozen=True, slots=True)
class Source:
    """The chosen traits of one of a question's rubrics. `provenance` is as a row records it."""

    provenance: str
    is_global: bool
    traits: list[Trait]

    @property
    def is_dynamic(self) -> bool:
        return self.provenance == "dynamic"

    @property
    def scorable(self) -> list[Trait]:
        """Those that need no agent."""
        return [trait for trait in self.traits if not isinstance(trait, AgenticRubricTrait)]


def sources_of(setup: Setup, question: Entry) -> list[Source]:
    if not setup.config.rubric_enabled:
        return []
    names = setup.config.rubric_trait_names
    rubrics: list[tuple[str, bool, TraitLists | None]] = [
        ("global", True, setup.global_rubric),
        ("question_specific", False, question.rubric),
        ("dynamic", True, setup.global_dynamic_rubric),
        ("dynamic", False, question.dynamic_rubric),
    ]
    return [
        Source(provenance, is_global, [trait for trait in rubric.traits if not names or trait.name in names])
        for provenance, is_global, rubric in rubrics
        if rubric
    ]


def traits_of(setup: Setup, question: Entry) -> list[Trait]:
    """The static and dynamic traits that apply to the question."""
    return [trait for source in sources_of(setup, question) for trait in source.traits]


@dataclass(frozen=True, slots=True)
class Work:
    """Traits by how they are scored. Each of `batches` shares a call."""

    coded: list[RegexRubricTrait | CallableRubricTrait]
    batches: list[list[LLMRubricTrait]]
    singles: list[LLMRubricTrait]
    typed: list[LLMRubricTrait]
    metrics: list[MetricRubricTrait]
    deep: list[tuple[LLMRubricTrait, DeepSettings]]

    @classmethod
    def of(cls, config: VerificationConfig, question_id: str, traits: Iterable[Trait]) -> Self:
        work = cls([], [], [], [], [], [])
        batches: dict[tuple[bool, bool], list[LLMRubricTrait]] = defaultdict(list)
        for trait in traits:
            match trait:
                case RegexRubricTrait() | CallableRubricTrait():
                    work.coded.append(trait)
                case MetricRubricTrait():
                    work.metrics.append(trait)
                case LLMRubricTrait(is_template_kind=True):
                    work.typed.append(trait)
                case LLMRubricTrait() if settings := deep_settings(config, question_id, trait):
                    work.deep.append((trait, settings))
                case LLMRubricTrait() if config.rubric_evaluation_strategy == "sequential":
                    work.singles.append(trait)
                case LLMRubricTrait():
                    batches[trait.kind == "literal", trait.include_ground_truth].append(trait)
        work.batches.extend(batches.values())
        return work

    @property
    def calls(self) -> int:
        deep = sum(3 if settings.excerpts else 2 for _, settings in self.deep)
        return len(self.batches) + len(self.singles) + len(self.typed) + len(self.metrics) + deep


def rubric_calls(setup: Setup, question: Entry) -> int:
    """The judge calls that one row's rubric needs, if every dynamic trait is present and no call is repeated."""
    sources = sources_of(setup, question)
    checks_presence = any(source.is_dynamic and source.scorable for source in sources)
    traits = (trait for source in sources for trait in source.scorable)
    return checks_presence + Work.of(setup.config, question.id, traits).calls
