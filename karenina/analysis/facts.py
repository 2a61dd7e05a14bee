"""What the statistics need of a row. It is small, so that every row of a large run fits in memory."""

import sys
from collections.abc import Iterator
from functools import cache
from typing import Any

import msgspec

from karenina.analysis.sources import Source
from karenina.exceptions import InputError
from karenina.schemas.results.outcome import Outcome, outcome_of
from karenina.schemas.results.usage import Usage
from karenina.schemas.results.verdict import counted
from karenina.schemas.run.answer import ANSWER_STAGE
from karenina.schemas.text import to_json
from karenina.storage.journal.heads import FailureHead, IdentityHead, identity_of, read_head

_LONGEST_READING = 300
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
    usage_metadata: dict[str, dict[str, Any]] | None = None


class _Rubric(msgspec.Struct):
    llm_trait_scores: dict[str, Any] | None = None
    regex_trait_scores: dict[str, Any] | None = None
    callable_trait_scores: dict[str, Any] | None = None
    agentic_trait_scores: dict[str, Any] | None = None
    metric_trait_scores: dict[str, dict[str, Any]] | None = None
    llm_trait_labels: dict[str, str] | None = None


class _Row(msgspec.Struct):
    metadata: _Metadata
    template: _Template | None = None
    rubric: _Rubric | None = None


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
    outcome: Outcome | None
    """None if only a rubric was scored."""
    answer: int
    """Tells one answer from another, or is 0 for none."""
    reading: str | None
    """What the judge read in a wrong answer."""
    traits: dict[str, bool | float | str] | None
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
        return self.outcome is Outcome.PASSED or self.outcome is Outcome.WRONG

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
        outcome, stages = _outcome(about, part), part.usage_metadata or {}
        judging = [stages[stage] for stage in stages if stage not in (ANSWER_STAGE, "total")]
        yield Fact(
            questions.setdefault(question, question),
            _name(about.answering),
            _name(about.parsing),
            about.replicate or 1,
            outcome,
            hash(part.raw_llm_response),
            _reading(part.parsed_llm_response) if outcome is Outcome.WRONG else None,
            _traits(row.rubric) if row.rubric else None,
            Usage.of([stages[ANSWER_STAGE]]) if ANSWER_STAGE in stages else None,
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


def _outcome(about: _Metadata, part: _Template) -> Outcome | None:
    failure = about.failure
    outcome = outcome_of(failure.category, failure.details, part.field_verification_error) if failure else None
    return counted(outcome, about.evaluation_mode, part.verify_result)


def _reading(fields: dict[str, Any] | None) -> str | None:
    if not fields or all(value is None for value in fields.values()):
        return None
    value = next(iter(fields.values())) if len(fields) == 1 else fields
    value = int(value) if isinstance(value, float) and value.is_integer() else value
    return (value if isinstance(value, str) else to_json(value).decode())[:_LONGEST_READING]


def _traits(rubric: _Rubric) -> dict[str, bool | float | str]:
    kinds = (
        rubric.llm_trait_scores,
        rubric.regex_trait_scores,
        rubric.callable_trait_scores,
        rubric.agentic_trait_scores,
    )
    scores = {name: score for kind in kinds for name, score in (kind or {}).items()}
    for trait, metrics in (rubric.metric_trait_scores or {}).items():
        scores |= {f"{trait}.{name}": score for name, score in metrics.items()}
    # A class is counted by its label, since its number is only a position. One of -1 was not recognised.
    labels = {name: label for name, label in (rubric.llm_trait_labels or {}).items() if scores.pop(name, 0) != -1}
    numbers = {name: n for name, n in scores.items() if isinstance(n, int | float) and abs(n) < _LARGEST_SCORE}
    return {sys.intern(name): score for name, score in {**numbers, **labels}.items()}
