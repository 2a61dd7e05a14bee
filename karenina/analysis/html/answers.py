"""The answers that the page holds: a second pass over the files, for as many as fit."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import accumulate, islice
from typing import Any, NamedTuple

import msgspec

from karenina.analysis.conclusions import Conclusions
from karenina.analysis.html.markup import Html, cut
from karenina.analysis.rows import Fact, Source
from karenina.display import counted, visible
from karenina.encoding import quick_json, to_json
from karenina.exceptions import InputError
from karenina.schemas.messages import AI_HEADER
from karenina.schemas.results import Outcome
from karenina.schemas.results.failure import fields_read
from karenina.storage.rows import FailureHead, read_head

LISTED = 25
"""So many of each kind, for each answerer, come before all else. No one kind then crowds the others off the page."""

Unit = tuple[str, str, int]


class Kind(IntEnum):
    DISPUTED = 0
    FAILED_BY_ALL = 1
    UNSCORED = 2
    WRONG = 3
    PENDING = 4
    OTHER = 5

    @property
    def words(self) -> str:
        return "passed or scored by rubric alone" if self is Kind.OTHER else self.name.lower().replace("_", " ")


class Answer(NamedTuple):
    """`facts` are its rows, one for each judge."""

    kind: Kind
    facts: list[Fact]


def most_telling_first(report: Conclusions) -> list[Answer]:
    """Within a kind, the answerers take turns."""
    units: dict[Unit, list[Fact]] = defaultdict(list)
    for fact in report.pool.facts:
        units[fact.unit].append(fact)
    suspects = {suspect.question_id: rank for rank, suspect in enumerate(report.failed_by_all)}
    turns: Counter[tuple[Kind, str]] = Counter()
    placed = []
    for unit in sorted(units, key=lambda unit: (unit[2], suspects.get(unit[0], 0))):
        kind = _kind(units[unit], is_suspect=unit[0] in suspects)
        turns[kind, unit[1]] += 1
        turn = turns[kind, unit[1]]
        placed.append(((turn > LISTED, kind, turn), Answer(kind, units[unit])))
    return [answer for _, answer in sorted(placed, key=lambda item: item[0])]


def _kind(facts: list[Fact], *, is_suspect: bool) -> Kind:
    outcomes = {fact.outcome for fact in facts}
    if len({fact.passed for fact in facts if fact.is_scored}) > 1:
        return Kind.DISPUTED
    if is_suspect:
        return Kind.FAILED_BY_ALL
    if Outcome.UNSCORED in outcomes:
        return Kind.UNSCORED
    if Outcome.WRONG in outcomes:
        return Kind.WRONG
    return Kind.PENDING if Outcome.PENDING in outcomes else Kind.OTHER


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


MOST_ROWS = 20_000
MOST_BYTES = 8_000_000


@dataclass
class _Entry:
    answer: Answer
    data: dict[str, Any] = field(default_factory=dict)
    size: int = 0


class Answers:
    def __init__(self, report: Conclusions) -> None:
        self._report = report
        self._models = {name: number for number, name in enumerate(report.labels)}
        ranked = most_telling_first(report)
        fitting = sum(rows <= MOST_ROWS for rows in accumulate(len(answer.facts) for answer in ranked))
        self._entries = [_Entry(answer) for answer in ranked[:fitting]]
        self._fill()
        self._left_out = ranked[len(self._entries) :]
        facts = [entry.answer.facts[0] for entry in self._entries]
        self.places: dict[Unit, int] = {fact.unit: place for place, fact in enumerate(facts)}
        """The number by which a link names an answer."""
        held = {fact.question.id for fact in facts}
        in_order = dict.fromkeys(fact.question.id for fact in report.pool.facts if fact.question.id in held)
        self.questions = {question: number for number, question in enumerate(in_order)}

    def _fill(self) -> None:
        """Whenever the rows read so far outgrow the page, the least telling answers go. So memory is bounded too."""
        wanted: dict[int, dict[int, tuple[int, Fact]]] = {}
        for rank, entry in enumerate(self._entries):
            for fact in entry.answer.facts:
                wanted.setdefault(fact.source, {})[fact.line] = rank, fact
        size = 0
        for number, facts in sorted(wanted.items()):
            source = self._report.pool.sources[number]
            for rank, fact, line in _lines(source, facts):
                if rank < len(self._entries):
                    size += self._add(self._entries[rank], fact, _row(source, fact, line))
                while size > MOST_BYTES:
                    size -= self._entries.pop().size

    def _add(self, entry: _Entry, fact: Fact, row: Row) -> int:
        """Returns the bytes that the row adds."""
        data, answer = entry.data, answer_of(row)
        if not data:
            data |= question_of(fact) | {"answerer": self._models[fact.answerer], "replicate": fact.replicate}
            data |= {"answer": "", "verdicts": []}
        data["answer"] = data["answer"] or answer
        own = {"answer": answer} if answer and answer != data["answer"] else {}
        data["verdicts"].append({"judge": self._models[fact.judge], **verdict_of(fact, row), **own})
        before, entry.size = entry.size, len(_script_json(data))
        return entry.size - before

    def to_json(self) -> Html:
        flags = {Kind.DISPUTED: {"flag": "disputed"}, Kind.FAILED_BY_ALL: {"flag": "suspect"}}
        answers = [
            {**entry.data, "question": self.questions[unit[0]], **flags.get(entry.answer.kind, {})}
            for unit, entry in zip(self.places, self._entries, strict=True)
        ]
        models = [shown(label) for label in self._report.labels.values()]
        return Html(_script_json({"models": models, "answers": answers}).decode())

    def omissions(self) -> str:
        """Empty if the page has every row."""
        if not self._left_out:
            return ""
        kinds = Counter(answer.kind for answer in self._left_out)
        missing, total = sum(len(answer.facts) for answer in self._left_out), self._report.rows
        return (
            f"To stay small, this page holds {total - missing:,} of the {total:,} rows. The figures above count them "
            f"all, but the search below does not. After up to {LISTED} of each kind for each answerer, it keeps the "
            f"most telling answers first, so it is not a random sample. Left out: "
            f"{counted(len(self._left_out), 'answer')} "
            f"({', '.join(f'{kinds[kind]:,} {kind.words}' for kind in sorted(kinds))})."
        )


def _lines(source: Source, wanted: dict[int, tuple[int, Fact]]) -> Iterator[tuple[int, Fact, bytes]]:
    lines, position = iter(source.lines()), 0
    for index in sorted(wanted):
        yield *wanted[index], next(islice(lines, index - position, None), b"")
        position = index + 1


def _row(source: Source, fact: Fact, line: bytes) -> Row:
    row = read_head(line, Row)
    if row is None or not fact.question.id.startswith(row.metadata.question_id) or hash(row.answer) != fact.answer:
        raise InputError(
            f"{source.name}, row {fact.line + 1}: is damaged, or changed since it was counted. Make the report again."
        )
    return row


def _script_json(value: dict[str, Any]) -> bytes:
    # With no "<" in it, nothing can end the script element or start a comment there.
    return quick_json(value).replace(b"<", b"\\u003c")
