"""What the statistics need of a row. It is small, so that every row of a large run fits in memory."""

import sys
from collections.abc import Iterator
from functools import cache
from typing import Any

import msgspec

from karenina.analysis.readings import wrong_answer
from karenina.analysis.sources import Source
from karenina.exceptions import InputError
from karenina.schemas.results.causes import cause_of
from karenina.schemas.results.contents import traits_without_scores
from karenina.schemas.results.outcome import Outcome
from karenina.schemas.results.usage import Usage
from karenina.schemas.results.verdict import standing_of
from karenina.schemas.run.answer import ANSWER_STAGE
from karenina.storage.journal.heads import FailureHead, IdentityHead, identity_of, read_head

# Leaves out NaN, infinity, and numbers whose sum would overflow.
_LARGEST_SCORE = 1e300


class _Metadata(msgspec.Struct):
    question_id: str
    question_text: str
    template_id: str
    answering: IdentityHead
    parsing: IdentityHead
    raw_answer: str | None = None
    keywords: tuple[str, ...] | None = None
    replicate: int | None = None
    run_name: str | None = None
    failure: FailureHead | None = None
    execution_time: float = 0.0
    timestamp: str = ""
    evaluation_mode: str | None = None


class _Template(msgspec.Struct):
    raw_llm_response: str = ""
    verify_result: bool | None = None
    field_verification_error: str | None = None
    parsed_llm_response: dict[str, Any] | None = None
    parsed_gt_response: dict[str, Any] | None = None
    field_results: dict[str, Any] | None = None
    usage_metadata: dict[str, dict[str, Any]] | None = None


class _Rubric(msgspec.Struct):
    llm_trait_scores: dict[str, Any] | None = None
    regex_trait_scores: dict[str, Any] | None = None
    callable_trait_scores: dict[str, Any] | None = None
    agentic_trait_scores: dict[str, Any] | None = None
    metric_trait_scores: dict[str, dict[str, Any]] | None = None
    llm_trait_labels: dict[str, str] | None = None
    trait_provenance: dict[str, Any] | None = None


class _Row(msgspec.Struct):
    metadata: _Metadata
    template: _Template | None = None
    rubric: _Rubric | None = None
    lost: dict[str, Any] | None = None


class Question(msgspec.Struct, frozen=True, gc=False):
    id: str
    text: str
    expected: str | None
    keywords: tuple[str, ...]
    template_id: str


class Fact(msgspec.Struct, gc=False):
    question: Question
    answerer: str
    judge: str
    replicate: int
    outcome: Outcome
    is_rated: bool
    """Whether it belongs in a pass rate."""
    cause: str | None
    """Why the answerer gave no answer."""
    answer: int
    """Tells one answer from another, or is 0 for none."""
    reading: str | None
    """What the judge read in a wrong answer."""
    traits: dict[str, bool | float | str | None] | None
    """A trait that applied and got no score has None."""
    missed_rubric: bool
    """Whether it ended before the rubric that its run has, so that it does not say which traits apply."""
    answer_spend: Usage | None
    judge_spend: Usage | None
    seconds: float
    timestamp: str
    run: str | None
    source: int
    line: int

    @property
    def unit(self) -> tuple[str, str, int]:
        return self.question.id, self.answerer, self.replicate

    @property
    def is_scored(self) -> bool:
        return self.is_rated and (self.outcome is Outcome.PASSED or self.outcome is Outcome.WRONG)

    @property
    def is_open(self) -> bool:
        """Whether it lacks a verdict that would be in the pass rate."""
        return self.is_rated and not self.is_scored

    @property
    def passed(self) -> bool:
        return self.outcome is Outcome.PASSED


def facts_in(source: Source, number: int) -> Iterator[Fact]:
    questions: dict[Question, Question] = {}
    for index, line in enumerate(source.lines()):
        if (row := read_head(line, _Row)) is None:
            raise InputError(f"{source.name}, row {index + 1}: is not a whole result row")
        about, part = row.metadata, row.template or _Template()
        question = Question(
            about.question_id, about.question_text, about.raw_answer, about.keywords or (), about.template_id
        )
        (outcome, is_rated), stages = standing_of(row), part.usage_metadata or {}
        cause = cause_of(about.failure.category, about.failure.details) if about.failure else None
        ended_early = cause is not None or outcome in (Outcome.UNSCORED, Outcome.PENDING)
        judging = [stages[stage] for stage in stages if stage not in (ANSWER_STAGE, "total")]
        answering = stages.get(ANSWER_STAGE, row.lost)
        yield Fact(
            questions.setdefault(question, question),
            _name(about.answering),
            _name(about.parsing),
            about.replicate or 1,
            outcome,
            is_rated,
            cause,
            hash(part.raw_llm_response),
            _reading(about, part) if outcome is Outcome.WRONG and not cause else None,
            _traits(row.rubric) if row.rubric else None,
            ended_early and not row.rubric and about.evaluation_mode != "template_only",
            Usage.of([answering]) if answering else None,
            Usage.of(judging) if judging else None,
            about.execution_time,
            sys.intern(about.timestamp),
            about.run_name and sys.intern(about.run_name),
            number,
            index,
        )


@cache
def _name(identity: IdentityHead) -> str:
    return identity_of(identity).display_string


def _reading(about: _Metadata, part: _Template) -> str | None:
    return wrong_answer(part.parsed_llm_response, part.parsed_gt_response or {}, part.field_results, about.raw_answer)


def _traits(rubric: _Rubric) -> dict[str, bool | float | str | None]:
    kinds = (
        rubric.llm_trait_scores,
        rubric.regex_trait_scores,
        rubric.callable_trait_scores,
        rubric.agentic_trait_scores,
    )
    scores = {name: score for kind in kinds for name, score in (kind or {}).items()}
    for trait, metrics in (rubric.metric_trait_scores or {}).items():
        scores |= {f"{trait}.{name}": score for name, score in metrics.items()} or {trait: None}
    # A class is counted by its label, since its number is only a position. One of -1 was not recognised.
    labels = {name: None if scores.pop(name, 0) == -1 else of for name, of in (rubric.llm_trait_labels or {}).items()}
    missing = dict.fromkeys(traits_without_scores(rubric.trait_provenance, [*scores, *labels]))
    # A template trait's fields may hold text or lists, which have no mean.
    numbers = {
        name: score if score is not None and abs(score) < _LARGEST_SCORE else None
        for name, score in scores.items()
        if isinstance(score, int | float | None)
    }
    return {sys.intern(name): score for name, score in {**numbers, **labels, **missing}.items()}
