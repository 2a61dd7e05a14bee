"""The answers that the page holds: a second pass over the files, for as many as fit."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import accumulate, islice
from typing import TYPE_CHECKING, Any

from karenina.analysis.facts import Fact
from karenina.analysis.html.details import Row, answer_of, question_of, shown, verdict_of
from karenina.analysis.html.markup import Html
from karenina.analysis.html.selection import LISTED, Answer, Kind, Unit, most_telling_first
from karenina.analysis.sources import Source
from karenina.display import counted
from karenina.exceptions import InputError
from karenina.schemas.text import quick_json
from karenina.storage.journal.heads import read_head

if TYPE_CHECKING:
    from karenina.analysis.report import Report

MOST_ROWS = 20_000
MOST_BYTES = 8_000_000


@dataclass
class _Entry:
    answer: Answer
    data: dict[str, Any] = field(default_factory=dict)
    size: int = 0


class Answers:
    def __init__(self, report: "Report") -> None:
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
