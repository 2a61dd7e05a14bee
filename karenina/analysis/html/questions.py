"""The questions that the page holds: every verdict, and the texts of as many as fit."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from enum import IntEnum
from itertools import accumulate, islice
from typing import Any

from karenina.analysis.conclusions import Conclusions
from karenina.analysis.html.markup import Html
from karenina.analysis.rows import ReportRow, answer_text
from karenina.analysis.verdicts import (
    answers_in,
    ending_of,
    fields_of,
    in_full,
    is_disputed,
    reasoning_of,
    reasons_of,
    traits_of,
)
from karenina.display import counted, shortened, visible
from karenina.encoding import quick_json
from karenina.schemas.results import Outcome
from karenina.storage.rows import RowInFull

LISTED = 25
"""So many questions of each kind come before all else. No one kind then crowds the others' texts off the page."""
MOST_ROWS = 20_000
MOST_BYTES = 10_000_000
_SHARE_OF_QUESTIONS = 0.4

_LONGEST_ANSWER, _LONGEST_QUESTION, _LONGEST_VALUE = 6000, 3000, 600
_MOST_LINES = 50
_MARKS = {
    Outcome.PASSED: "p",
    Outcome.WRONG: "w",
    Outcome.UNSCORED: "u",
    Outcome.PENDING: "n",
    Outcome.RUBRIC_ONLY: "r",
}


class _Kind(IntEnum):
    """The kinds of question, with the most telling first."""

    RELABELLED = 0
    FELL = 1
    DISPUTED = 2
    FAILED_BY_ALL = 3
    SPLIT = 4
    UNSCORED = 5
    WRONG = 6
    OTHER = 7


def _shown(text: str, most: int = _LONGEST_VALUE) -> str:
    return visible(shortened(text, most))


def _column(row: ReportRow) -> tuple[str, int, str]:
    return row.answerer, row.replicate, row.judge


class PageQuestions:
    def __init__(self, report: Conclusions) -> None:
        self._report = report
        self.models = {name: number for number, name in enumerate(report.labels)}
        self._rows: dict[str, list[ReportRow]] = defaultdict(list)
        for row in report.pool.rows:
            self._rows[row.question.id].append(row)
        self.numbers = {question: number for number, question in enumerate(self._rows)}
        """The number by which a link names a question or, in `models`, a model."""
        turns = {
            (rows[0].question.scenario, rows[0].question.path): key for key, rows in self._rows.items() if rows[0].turn
        }
        self._before = {key: turns[s, path[:-1]] for (s, path), key in turns.items() if (s, path[:-1]) in turns}
        """The turn before each turn of a conversation."""
        columns = sorted({*map(_column, report.pool.rows)}, key=lambda c: (self.models[c[0]], c[1], self.models[c[2]]))
        self._columns = {column: number for number, column in enumerate(columns)}
        self._misjudged = {
            (row.question_id, row.answerer, row.replicate, row.judge): row.correct
            for errors in report.judge_errors
            for row in errors.rows
        }
        self._firsts = {row.cluster: row.question.id for row in report.pool.rows if len(row.question.path) == 1}
        ranked = list(dict.fromkeys(turn for key in self._most_telling_first() for turn in self._up_to(key)))
        self._heads = dict(_within(MOST_BYTES * _SHARE_OF_QUESTIONS, ((key, self._head(key)) for key in ranked)))
        self._answers = self._read(MOST_BYTES - len(_script_json(list(self._heads.values()))))

    def _up_to(self, key: str) -> list[str]:
        """The question, after the turns that led to it."""
        keys = [key]
        while keys[-1] in self._before:
            keys.append(self._before[keys[-1]])
        return keys[::-1]

    def text_of(self, question: str) -> str:
        return self._rows[question][0].question.text

    def _lists(self) -> Iterator[tuple[str, str, _Kind, list[str]]]:
        """The lists that the script cannot work out from the verdicts, each with its key and its title."""
        report = self._report
        yield "suspect", "Failed by all", _Kind.FAILED_BY_ALL, [s.question_id for s in report.failed_by_all]
        yield "overruled", "Overruled by a person", _Kind.RELABELLED, [row.question_id for row in report.overruled]
        for errors in report.judge_errors:
            for key, title, side in (("passes", "False passes", False), ("fails", "False fails", True)):
                own = [row.question_id for row in errors.rows if row.correct is side]
                name = f"{title} of {report.labels[errors.judge]}"
                yield f"false-{key}-{self.models[errors.judge]}", name, _Kind.RELABELLED, own
        for number, change in enumerate(changes := report.gate.changes if report.gate else []):
            whose = f": {report.labels.get(change.answerer)}, {report.labels.get(change.judge)}" * (len(changes) > 1)
            for word, kind, flips in (("worse", _Kind.FELL, change.fell), ("better", _Kind.SPLIT, change.rose)):
                own = [self._firsts.get(flip.question_id, flip.question_id) for flip in flips]
                yield f"{word}-{number}", f"{word.capitalize()} than the baseline{whose}", kind, own

    def _most_telling_first(self) -> list[str]:
        """Within a kind, the questions take turns by who passed them, so that each side of a comparison has texts."""
        kinds: dict[str, _Kind] = {}
        for *_, kind, questions in sorted(self._lists(), key=lambda found: -found[2]):
            kinds |= dict.fromkeys(questions, kind)
        turns: Counter[tuple[_Kind, frozenset[str]]] = Counter()
        of_kind: Counter[_Kind] = Counter()
        places = {}
        for question in dict.fromkeys([*(s.question_id for s in self._report.failed_by_all), *self._rows]):
            rows = self._rows[question]
            kind = min(_kind(rows), kinds.get(question, _Kind.OTHER))
            turns[side := (kind, frozenset(row.answerer for row in rows if row.passed))] += 1
            places[question] = kind, turns[side]
        ranked = {}
        for question in sorted(places, key=places.__getitem__):
            of_kind[places[question][0]] += 1
            ranked[question] = of_kind[places[question][0]] > LISTED
        return [*(way.example for way in self._report.paths[:_MOST_LINES]), *sorted(ranked, key=ranked.__getitem__)]

    def _head(self, key: str) -> list[str]:
        question = self._rows[key][0].question
        return [visible(key), *(_shown(text or "", _LONGEST_QUESTION) for text in (question.text, question.expected))]

    def _read(self, budget: int) -> dict[str, dict[int, dict[str, Any]]]:
        """Whole questions' answers. Whenever they outgrow the budget the least telling go, so memory is bounded too."""
        fitting = sum(rows <= MOST_ROWS for rows in accumulate(len(self._rows[key]) for key in self._heads))
        answers: dict[str, dict[int, dict[str, Any]]] = {key: {} for key in islice(self._heads, fitting)}
        sizes: Counter[str] = Counter()
        said = set()
        for row, detail in in_full(self._report.pool.sources, [row for key in answers for row in self._rows[key]]):
            if (key := row.question.id) in answers:
                cell = self._cell(row, detail, has_answer=(row.unit, row.answer) not in said)
                said.add((row.unit, row.answer))
                answers[key][self._columns[_column(row)]] = cell
                sizes[key] += (size := len(_script_json(cell)))
                budget -= size
            while budget < 0 and answers:
                budget += sizes.pop(answers.popitem()[0], 0)
        return answers

    def _cell(self, row: ReportRow, detail: RowInFull, *, has_answer: bool) -> dict[str, Any]:
        """A row as the script takes it. Only the first of an answer's rows has its text."""
        reasons = list(reasons_of(row, detail))
        if (correct := self._misjudged.get((*row.unit, row.judge))) is not None:
            reasons.insert(0, f"A person marked this answer {'correct' if correct else 'wrong'}.")
        lines: dict[str, list[Any]] = {
            "fields": list(fields_of(detail)),
            "traits": list(traits_of(row)),
            "ending": list(ending_of(row)),
            "reasoning": list(reasoning_of(detail)),
        }
        if more := sum(max(0, len(own) - _MOST_LINES) for own in [*lines.values(), reasons]):
            reasons.insert(0, f"Left out of this page: {counted(more, 'more line')}.")
        cell: dict[str, Any] = {
            name: [
                [_shown(part, most) if isinstance(part, str) else part for part in line] for line in own[:_MOST_LINES]
            ]
            for name, own in lines.items()
            for most in [_LONGEST_QUESTION if name == "reasoning" else _LONGEST_VALUE]
        }
        cell["reasons"] = list(map(_shown, reasons[:_MOST_LINES]))
        cell["answer"] = _shown(answer_text(detail.answer), _LONGEST_ANSWER) if has_answer else ""
        return {name: value for name, value in cell.items() if value}

    def to_json(self) -> Html:
        width, tags = len(self._columns), dict[tuple[str, ...], int]()
        verdicts = bytearray(b"." * width * len(self._rows))
        for row in self._report.pool.rows:
            mark = _MARKS[row.outcome].upper() if row.is_overruled else _MARKS[row.outcome]
            verdicts[self.numbers[row.question.id] * width + self._columns[_column(row)]] = ord(mark)
        tagged = [tags.setdefault(rows[0].question.keywords, len(tags)) for rows in self._rows.values()]
        data = {
            "models": [_shown(label) for label in self._report.labels.values()],
            "columns": [(self.models[a], replicate, self.models[judge]) for a, replicate, judge in self._columns],
            "verdicts": verdicts.decode(),
            "tags": [[_shown(keyword) for keyword in keywords] for keywords in tags],
            "tagged": tagged,
            "before": {str(self.numbers[key]): self.numbers[before] for key, before in self._before.items()},
            "lists": {
                key: {"title": _shown(title), "questions": [self.numbers[question] for question in questions]}
                for key, title, _, questions in self._lists()
                if questions
            },
            "heads": {str(self.numbers[key]): head for key, head in self._heads.items()},
            "answers": {
                str(self.numbers[key]): [own.get(column) for column in range(width)]
                for key, own in self._answers.items()
            },
        }
        return Html(_script_json(data).decode())

    def omissions(self) -> str:
        """The note on what the page leaves out, which is empty if it has every text."""
        if not (lacking := len(self._rows) - len(self._answers)):
            return ""
        bare = len(self._rows) - len(self._heads)
        return (
            f"This page has every verdict. To stay small, it leaves out the answers' text for {lacking:,} of the "
            f"{len(self._rows):,} questions{f', and the text of {bare:,} of these questions too' if bare else ''}. "
            "Each is marked, and the search cannot look in what is left out. The command karenina show has every text."
        )


def _kind(rows: list[ReportRow]) -> _Kind:
    outcomes = {row.outcome for row in rows}
    if is_disputed(rows):
        return _Kind.DISPUTED if any(map(is_disputed, answers_in(rows).values())) else _Kind.SPLIT
    if Outcome.UNSCORED in outcomes or Outcome.PENDING in outcomes:
        return _Kind.UNSCORED
    return _Kind.WRONG if Outcome.WRONG in outcomes else _Kind.OTHER


def _within(budget: float, heads: Iterable[tuple[str, list[str]]]) -> Iterator[tuple[str, list[str]]]:
    for key, head in heads:
        if (budget := budget - len(_script_json(head))) < 0:
            return
        yield key, head


def _script_json(value: Any) -> bytes:
    # With no "<" in it, nothing can end the script element or start a comment there.
    return quick_json(value).replace(b"<", b"\\u003c")
