"""Choosing answers by their outcome, question, model or words."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from karenina.analysis.rows import PooledRows, ReportRow, Unit, answer_text, short_names
from karenina.analysis.verdicts import in_full
from karenina.exceptions import InputError
from karenina.schemas.results import Outcome
from karenina.schemas.validation import some_of

# The page's script folds and searches by the same rules.
_MARKS = re.compile("[\u0300-\u036f]")
_PLAIN = str.maketrans(dict.fromkeys("\u2018\u2019\u02bc", "'") | dict.fromkeys("\u201c\u201d\u201e", '"'))
_PLAIN |= str.maketrans(dict.fromkeys("\u2010\u2011\u2013\u2014\u2212", "-"))
# A letter or digit, unless it is of a script that puts no spaces between its words.
_IN_A_WORD = "[^\\W_\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]"
_SHORTEST_ENDING = 6


def folded(text: str) -> str:
    """A text less its case, accents and typographic quotes and dashes."""
    return _MARKS.sub("", unicodedata.normalize("NFKD", text)).translate(_PLAIN).casefold()


def patterns_of(query: str) -> list[re.Pattern[str]]:
    """One for each word or quoted phrase. It matches whole words, unless it ends in a star."""
    patterns = []
    for phrase, word in re.findall(r'"([^"]*)"?|([^\s"]+)', folded(query)):
        term = (phrase or word).strip()
        is_open = term.endswith("*") and bool(re.search(_IN_A_WORD, term[-2:]))
        if term := term[: -1 if is_open else None]:
            start = f"(?<!{_IN_A_WORD})" * bool(re.match(_IN_A_WORD, term[0]))
            end = f"(?!{_IN_A_WORD})" * bool(re.match(_IN_A_WORD, term[-1]) and not is_open)
            patterns.append(re.compile(start + r"\s+".join(map(re.escape, term.split())) + end))
    return patterns


def answers_in(rows: Iterable[ReportRow]) -> dict[Unit, list[ReportRow]]:
    """Each answer's rows, one for each judge."""
    found = defaultdict(list)
    for row in rows:
        found[row.unit].append(row)
    return found


def is_disputed(rows: Iterable[ReportRow]) -> bool:
    return len({row.passed for row in rows if row.is_scored}) > 1


@dataclass(frozen=True, kw_only=True)
class Selection:
    """An answer must be of one of the kinds that are asked for, and must meet every other condition."""

    wrong: bool = False
    unscored: bool = False
    disputed: bool = False
    ids: Sequence[str] = ()
    models: Sequence[str] = ()
    search: str = ""

    @property
    def is_by_hand(self) -> bool:
        """Whether it picks among a model's answers, so that they are no fair sample."""
        return bool(self.wrong or self.unscored or self.disputed or self.ids or self.search)

    def among(self, ids: Iterable[str], answerers: Iterable[str]) -> Self:
        """The selection with the full ids and names that its own stand for."""
        known, names = dict.fromkeys(ids), short_names(answerers)
        return replace(
            self,
            ids=[found for given in self.ids for found in _questions(given, known)],
            models=[found for given in self.models for found in _answerers(given, names)],
        )

    def takes(self, rows: Sequence[ReportRow]) -> bool:
        """Whether one answer's rows meet the conditions, leaving aside the search."""
        kinds = (
            self.wrong and any(row.outcome is Outcome.WRONG for row in rows),
            self.unscored and any(row.outcome in (Outcome.UNSCORED, Outcome.PENDING) for row in rows),
            self.disputed and is_disputed(rows),
        )
        return (
            (any(kinds) or not (self.wrong or self.unscored or self.disputed))
            and (not self.ids or rows[0].question.id in self.ids or rows[0].question.scenario in self.ids)
            and (not self.models or rows[0].answerer in self.models)
        )

    @cached_property
    def _patterns(self) -> list[re.Pattern[str]]:
        return patterns_of(self.search)

    def finds(self, row: ReportRow, answer: str) -> bool:
        texts = folded("\0".join([row.question.text, row.question.expected or "", answer]))
        return all(pattern.search(texts) for pattern in self._patterns)

    def of(self, pooled: PooledRows) -> list[list[ReportRow]]:
        """The rows of each answer that is chosen."""
        answerers = [*(row.answerer for row in pooled.rows), *(answerer for answerer, _ in pooled.untried)]
        ids = (name for row in pooled.rows for name in (row.question.scenario, row.question.id))
        exact = self.among(filter(None, ids), dict.fromkeys(answerers))
        chosen = list(filter(exact.takes, answers_in(pooled.rows).values()))
        if not self.search:
            return chosen
        texts = in_full(pooled.sources, map(with_answer, chosen))
        found = {row.unit for row, detail in texts if self.finds(row, answer_text(detail.answer))}
        return [rows for rows in chosen if rows[0].unit in found]


def with_answer(rows: Sequence[ReportRow]) -> ReportRow:
    """One of an answer's rows that holds its text, as a pending one may not."""
    return next((row for row in rows if row.answer), rows[0])


def questions_called(given: str, known: Collection[str]) -> list[str]:
    """The question with this id, or else those whose ids end so."""
    if given in known:
        return [given]
    return [question for question in known if question.endswith(given)] if len(given) >= _SHORTEST_ENDING else []


def _questions(given: str, known: Collection[str]) -> list[str]:
    if found := questions_called(given, known):
        return found
    raise InputError(f'--id: no question has the id "{given}". The ids are {some_of(known, 3)}.')


def _answerers(given: str, names: Mapping[str, str]) -> list[str]:
    """Those with that very name, or else those that have it as their model or their id."""
    exact = [name for name, short in names.items() if given in (name, short)]
    wanted = {given, given.partition(":")[2], given.partition("@")[0]} - {""}
    if found := exact or [name for name, short in names.items() if wanted & {*short.removesuffix(")").split(" (")}]:
        return found
    raise InputError(f'--model: no answerer is called "{given}". They are {some_of(names.values(), 20)}.')
