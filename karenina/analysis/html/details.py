"""What an opened answer shows of one row."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import msgspec

from karenina.analysis.facts import Fact
from karenina.analysis.html.text import cut
from karenina.display import counted, visible
from karenina.schemas.results.contents import fields_read
from karenina.schemas.text import to_json
from karenina.schemas.traces import AI_HEADER
from karenina.storage.journal.heads import FailureHead

_LONGEST_ANSWER, _LONGEST_QUESTION, _LONGEST_VALUE = 6000, 3000, 600
_MOST_LINES = 50


class _Metadata(msgspec.Struct):
    question_id: str
    failure: FailureHead | None = None
    warnings: list[str] | None = None


class _Template(msgspec.Struct):
    raw_llm_response: str = ""
    parsed_gt_response: dict[str, Any] | None = None
    parsed_llm_response: dict[str, Any] | None = None
    field_results: dict[str, Any] | None = None
    field_verification_error: str | None = None
    regex_validation_results: dict[str, Any] | None = None
    regex_validation_details: dict[str, dict[str, Any]] | None = None
    regex_extraction_results: dict[str, Any] | None = None
    embedding_override_applied: bool | None = None
    abstention_override_applied: bool | None = None
    abstention_reasoning: str | None = None
    sufficiency_override_applied: bool | None = None
    sufficiency_reasoning: str | None = None


class Row(msgspec.Struct):
    metadata: _Metadata
    template: _Template | None = None

    @property
    def answer(self) -> str:
        return self.template.raw_llm_response if self.template else ""


def shown(value: object, most: int = _LONGEST_VALUE) -> str:
    return visible(cut(value if isinstance(value, str) else to_json(value).decode(), most))


def answer_of(row: Row) -> str:
    """The header tells a trace's messages apart, so a lone message does without."""
    rest = row.answer.removeprefix(AI_HEADER)
    return shown(row.answer if AI_HEADER in rest else rest.strip("\n"), _LONGEST_ANSWER)


def question_of(fact: Fact) -> dict[str, Any]:
    question = fact.question
    return {
        "id": shown(question.id),
        "text": shown(question.text, _LONGEST_QUESTION),
        "expected": shown(question.expected or "", _LONGEST_QUESTION),
        "keywords": [shown(keyword) for keyword in question.keywords],
    }


def verdict_of(fact: Fact, row: Row) -> dict[str, Any]:
    """A field is its name, what was expected, what was found, and whether that passed. Empty parts are left out."""
    part = row.template or _Template()
    fields, traits = list(_fields(part)), fact.traits or {}
    reasons = [shown(reason) for reason in islice(filter(None, _reasons(row.metadata, part)), _MOST_LINES)]
    for count, noun in ((len(fields), "more field"), (len(traits), "more trait")):
        if count > _MOST_LINES:
            reasons.append(f"Left out of this page: {counted(count - _MOST_LINES, noun)}.")
    verdict = {
        "outcome": fact.outcome,
        "fields": fields[:_MOST_LINES],
        "traits": [[shown(name), _score(score)] for name, score in islice(traits.items(), _MOST_LINES)],
        "reasons": reasons,
    }
    return {key: value for key, value in verdict.items() if value}


def _fields(part: _Template) -> Iterator[tuple[str, str | None, str | None, bool | None]]:
    patterns = {
        name: item["expected"] for name, item in (part.regex_validation_details or {}).items() if "expected" in item
    }
    for suffix, *maps in (
        ("", part.parsed_gt_response, fields_read(part.parsed_llm_response), part.field_results),
        (" (regex)", patterns, part.regex_extraction_results, part.regex_validation_results),
    ):
        expected, found, results = (given or {} for given in maps)
        for name in {**found, **expected, **results}:
            wanted, read = (shown(values[name]) if name in values else None for values in (expected, found))
            yield shown(name) + suffix, wanted, read, None if results.get(name) is None else bool(results[name])


def _reasons(about: _Metadata, part: _Template) -> Iterator[str | None]:
    if about.failure:
        yield f"{about.failure.category.replace('_', ' ').capitalize()}: {about.failure.reason}"
    if not about.failure or (part.field_verification_error or "") not in about.failure.reason:
        yield part.field_verification_error
    if part.abstention_override_applied:
        yield part.abstention_reasoning
    if part.sufficiency_override_applied:
        yield part.sufficiency_reasoning
    if len(fields_read(part.parsed_llm_response)) < len(part.parsed_llm_response or ()):
        yield "The judge compared the answer with the expected one."
    if part.embedding_override_applied:
        yield "The embedding check overruled the fields."
    yield from about.warnings or ()


def _score(score: bool | float | str | None) -> str:
    if score is None:
        return "no score"
    if isinstance(score, bool):
        return "yes" if score else "no"
    return shown(score) if isinstance(score, str) else f"{round(score, 3):g}"
