"""The answers that the page holds: a second pass over the files, for as many as fit."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import accumulate, islice
from typing import Any, NamedTuple

from karenina.analysis.conclusions import Conclusions
from karenina.analysis.html.markup import Html, cut
from karenina.analysis.rows import ReportRow, RowSource
from karenina.display import counted, visible
from karenina.encoding import quick_json, to_json
from karenina.exceptions import InputError
from karenina.schemas.messages import AI_HEADER
from karenina.schemas.results import Outcome
from karenina.schemas.results.failure import fields_read
from karenina.storage.rows import MetadataSummary, RowDetail, TemplateDetail, read_summary

LISTED = 25
"""So many of each kind, for each answerer, come before all else. No one kind then crowds the others off the page."""

ReportUnit = tuple[str, str, int]


class AnswerKind(IntEnum):
    DISPUTED = 0
    FAILED_BY_ALL = 1
    UNSCORED = 2
    WRONG = 3
    PENDING = 4
    OTHER = 5

    @property
    def words(self) -> str:
        return "passed or scored by rubric alone" if self is AnswerKind.OTHER else self.name.lower().replace("_", " ")


class RankedAnswer(NamedTuple):
    """An answer with its rows, one for each judge, and the kind that decides its place on the page."""

    kind: AnswerKind
    rows: list[ReportRow]


def most_telling_first(report: Conclusions) -> list[RankedAnswer]:
    """The answers in the order that the page keeps them. Within a kind, the answerers take turns."""
    units: dict[ReportUnit, list[ReportRow]] = defaultdict(list)
    for row in report.pool.rows:
        units[row.unit].append(row)
    suspects = {suspect.question_id: rank for rank, suspect in enumerate(report.failed_by_all)}
    turns: Counter[tuple[AnswerKind, str]] = Counter()
    placed = []
    for rows in sorted(units.values(), key=lambda rows: (rows[0].replicate, suspects.get(rows[0].question.id, 0))):
        kind = _kind(rows, is_suspect=rows[0].question.id in suspects)
        turns[kind, rows[0].answerer] += 1
        turn = turns[kind, rows[0].answerer]
        placed.append(((turn > LISTED, kind, turn), RankedAnswer(kind, rows)))
    return [answer for _, answer in sorted(placed, key=lambda item: item[0])]


def _kind(rows: list[ReportRow], *, is_suspect: bool) -> AnswerKind:
    outcomes = {row.outcome for row in rows}
    if len({row.passed for row in rows if row.is_scored}) > 1:
        return AnswerKind.DISPUTED
    if is_suspect:
        return AnswerKind.FAILED_BY_ALL
    if Outcome.UNSCORED in outcomes:
        return AnswerKind.UNSCORED
    if Outcome.WRONG in outcomes:
        return AnswerKind.WRONG
    return AnswerKind.PENDING if Outcome.PENDING in outcomes else AnswerKind.OTHER


_LONGEST_ANSWER, _LONGEST_QUESTION, _LONGEST_VALUE = 6000, 3000, 600
_MOST_LINES = 50


def shown(value: object, most: int = _LONGEST_VALUE) -> str:
    return visible(cut(value if isinstance(value, str) else to_json(value).decode(), most))


def answer_of(detail: RowDetail) -> str:
    """The answer's text. Headers tell a trace's messages apart, so a lone message does without."""
    rest = detail.answer.removeprefix(AI_HEADER)
    return shown(detail.answer if AI_HEADER in rest else rest.strip("\n"), _LONGEST_ANSWER)


def question_of(row: ReportRow) -> dict[str, Any]:
    question = row.question
    return {
        "id": shown(question.id),
        "text": shown(question.text, _LONGEST_QUESTION),
        "expected": shown(question.expected or "", _LONGEST_QUESTION),
        "keywords": [shown(keyword) for keyword in question.keywords],
    }


def verdict_of(row: ReportRow, detail: RowDetail) -> dict[str, Any]:
    """A row as the page's script takes it. A field is its name, the expected and found values, and its verdict."""
    part = detail.template or TemplateDetail()
    fields, traits = list(_fields(part)), row.traits or {}
    reasons = [shown(reason) for reason in islice(filter(None, _reasons(detail.metadata, part)), _MOST_LINES)]
    for count, noun in ((len(fields), "more field"), (len(traits), "more trait")):
        if count > _MOST_LINES:
            reasons.append(f"Left out of this page: {counted(count - _MOST_LINES, noun)}.")
    verdict = {
        "outcome": row.outcome,
        "fields": fields[:_MOST_LINES],
        "traits": [[shown(name), _score(score)] for name, score in islice(traits.items(), _MOST_LINES)],
        "reasons": reasons,
    }
    return {key: value for key, value in verdict.items() if value}


def _fields(part: TemplateDetail) -> Iterator[tuple[str, str | None, str | None, bool | None]]:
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


def _reasons(about: MetadataSummary, part: TemplateDetail) -> Iterator[str | None]:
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
class _PageEntry:
    answer: RankedAnswer
    data: dict[str, Any] = field(default_factory=dict)
    size: int = 0


class PageAnswers:
    def __init__(self, report: Conclusions) -> None:
        self._report = report
        self._models = {name: number for number, name in enumerate(report.labels)}
        ranked = most_telling_first(report)
        fitting = sum(rows <= MOST_ROWS for rows in accumulate(len(answer.rows) for answer in ranked))
        self._entries = [_PageEntry(answer) for answer in ranked[:fitting]]
        self._fill()
        self._left_out = ranked[len(self._entries) :]
        rows = [entry.answer.rows[0] for entry in self._entries]
        self.places: dict[ReportUnit, int] = {row.unit: place for place, row in enumerate(rows)}
        """The number by which a link names an answer."""
        held = {row.question.id for row in rows}
        in_order = dict.fromkeys(row.question.id for row in report.pool.rows if row.question.id in held)
        self.questions = {question: number for number, question in enumerate(in_order)}

    def _fill(self) -> None:
        """Read the answers' rows. Whenever they outgrow the page the least telling go, so memory is bounded too."""
        wanted: dict[int, dict[int, tuple[int, ReportRow]]] = {}
        for rank, entry in enumerate(self._entries):
            for row in entry.answer.rows:
                wanted.setdefault(row.source, {})[row.line] = rank, row
        size = 0
        for number, rows in sorted(wanted.items()):
            source = self._report.pool.sources[number]
            for rank, row, line in _lines(source, rows):
                if rank < len(self._entries):
                    size += self._add(self._entries[rank], row, _row(source, row, line))
                while size > MOST_BYTES:
                    size -= self._entries.pop().size

    def _add(self, entry: _PageEntry, row: ReportRow, detail: RowDetail) -> int:
        """Add a row to its answer's entry, and return the bytes that it adds."""
        data, answer = entry.data, answer_of(detail)
        if not data:
            data |= question_of(row) | {"answerer": self._models[row.answerer], "replicate": row.replicate}
            data |= {"answer": "", "verdicts": []}
        data["answer"] = data["answer"] or answer
        own = {"answer": answer} if answer and answer != data["answer"] else {}
        data["verdicts"].append({"judge": self._models[row.judge], **verdict_of(row, detail), **own})
        before, entry.size = entry.size, len(_script_json(data))
        return entry.size - before

    def to_json(self) -> Html:
        flags = {AnswerKind.DISPUTED: {"flag": "disputed"}, AnswerKind.FAILED_BY_ALL: {"flag": "suspect"}}
        answers = [
            {**entry.data, "question": self.questions[question], **flags.get(entry.answer.kind, {})}
            for (question, _, _), entry in zip(self.places, self._entries, strict=True)
        ]
        models = [shown(label) for label in self._report.labels.values()]
        return Html(_script_json({"models": models, "answers": answers}).decode())

    def omissions(self) -> str:
        """The note on what the page leaves out, which is empty if it has every row."""
        if not self._left_out:
            return ""
        kinds = Counter(answer.kind for answer in self._left_out)
        missing, total = sum(len(answer.rows) for answer in self._left_out), self._report.rows
        return (
            f"To stay small, this page holds {total - missing:,} of the {total:,} rows. The figures above count them "
            f"all, but the search below does not. After up to {LISTED} of each kind for each answerer, it keeps the "
            f"most telling answers first, so it is not a random sample. Left out: "
            f"{counted(len(self._left_out), 'answer')} "
            f"({', '.join(f'{kinds[kind]:,} {kind.words}' for kind in sorted(kinds))})."
        )


def _lines(source: RowSource, wanted: dict[int, tuple[int, ReportRow]]) -> Iterator[tuple[int, ReportRow, bytes]]:
    lines, position = iter(source.lines()), 0
    for index in sorted(wanted):
        yield *wanted[index], next(islice(lines, index - position, None), b"")
        position = index + 1


def _row(source: RowSource, row: ReportRow, line: bytes) -> RowDetail:
    detail = read_summary(line, RowDetail)
    if (
        detail is None
        or not row.question.id.startswith(detail.metadata.question_id)
        or hash(detail.answer) != row.answer
    ):
        raise InputError(
            f"{source.name}, row {row.line + 1}: is damaged, or changed since it was counted. Make the report again."
        )
    return detail


def _script_json(value: dict[str, Any]) -> bytes:
    # With no "<" in it, nothing can end the script element or start a comment there.
    return quick_json(value).replace(b"<", b"\\u003c")
