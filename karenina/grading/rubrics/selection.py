"""Which traits apply to a question, and which calls score them."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from karenina.grading.agentic.staffing import agentic, least_calls, unstaffed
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
from karenina.schemas.run.setup import Seat, Setup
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
    def needs_response(self) -> bool:
        """Static agentic traits are given the trace instead."""
        return any(self.is_dynamic or not isinstance(trait, AgenticRubricTrait) for trait in self.traits)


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
    """Traits by how they are scored. Each of `batches` shares a call. Agentic traits are not among them."""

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


def rubric_calls(setup: Setup, question: Entry, judge: Seat) -> Counter[int]:
    """The least calls that one row's rubric needs, by seat, if every dynamic trait is present."""
    sources = sources_of(setup, question)
    checks_presence = any(source.is_dynamic and source.traits for source in sources)
    traits = [trait for source in sources for trait in source.traits]
    calls = Counter[int]() if is_unstaffed(sources, judge) else least_calls(setup, agentic(traits), judge)
    calls[judge.number] += checks_presence + Work.of(setup.config, question.id, traits).calls
    return calls


def is_unstaffed(sources: list[Source], judge: Seat) -> bool:
    """Whether this judge's rows are sure to be errors, for want of an agent."""
    return any(unstaffed(agentic(source.traits), judge.model) for source in sources if not source.is_dynamic)
