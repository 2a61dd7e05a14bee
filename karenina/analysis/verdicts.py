"""Choosing rows, and giving one as a person reads it: what was read, what was expected, and why it passed or failed."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import NamedTuple, Self

from karenina.analysis.rows import PooledRows, ReportRow, RowSource, Unit, answer_text, digest_of, id_of, short_names
from karenina.exceptions import InputError
from karenina.schemas.columns import as_text
from karenina.schemas.results import Outcome
from karenina.schemas.results.failure import fields_read
from karenina.schemas.validation import some_of
from karenina.storage.rows import RowInFull, TemplateDetail, identity_of, read_summary


def in_full(sources: Sequence[RowSource], rows: Iterable[ReportRow]) -> Iterator[tuple[ReportRow, RowInFull]]:
    """The rows' texts, in the order of their files. This second pass spares a report from holding every text."""
    wanted: dict[int, dict[int, ReportRow]] = defaultdict(dict)
    for row in rows:
        wanted[row.source][row.line] = row
    for number, own in sorted(wanted.items()):
        lines, position = iter(sources[number].lines()), 0
        for index, row in sorted(own.items()):
            detail, position = read_summary(next(islice(lines, index - position, None), b""), RowInFull), index + 1
            if (
                detail is None
                or not row.question.id.startswith(id_of(detail.metadata))
                or (row.answer and digest_of(answer_text(detail.answer)) != row.answer)
            ):
                where = f"{sources[number].name}, row {index + 1}"
                raise InputError(f"{where}: is damaged, or changed since it was counted. Try again.")
            yield row, detail


class Field(NamedTuple):
    """A template's field. What the row does not record is None."""

    name: str
    expected: str | None
    read: str | None
    matches: bool | None


def fields_of(detail: RowInFull) -> Iterator[Field]:
    part = detail.template or TemplateDetail()
    patterns = {
        name: item["expected"] for name, item in (part.regex_validation_details or {}).items() if "expected" in item
    }
    for suffix, *maps in (
        ("", part.parsed_gt_response, fields_read(part.parsed_llm_response), part.field_results),
        (" (regex)", patterns, part.regex_extraction_results, part.regex_validation_results),
    ):
        expected, found, results = (given or {} for given in maps)
        for name in {**found, **expected, **results}:
            wanted, read = (_as_text(values[name]) if name in values else None for values in (expected, found))
            yield Field(name + suffix, wanted, read, None if results.get(name) is None else bool(results[name]))


def _as_text(value: object) -> str:
    return "nothing" if value is None else as_text(value)


def reasons_of(row: ReportRow, detail: RowInFull) -> Iterator[str]:
    about, part = detail.metadata, detail.template or TemplateDetail()
    if row.is_overruled:
        yield f"A person overruled the judge, by whom it was {detail.outcome}."
    if detail.run_models != (about.answering, about.parsing):
        answerer, judge = identity_of(about.answering), identity_of(about.parsing)
        yield f"At this node, {answerer.label} answered and {judge.label} judged."
    if failure := about.failure:
        kind = failure.category.replace("_", " ")
        yield failure.reason if kind == "content" else f"{kind.capitalize()}: {failure.reason}"
    if part.field_verification_error and not (failure and part.field_verification_error in failure.reason):
        yield part.field_verification_error
    if len(fields_read(part.parsed_llm_response)) < len(part.parsed_llm_response or ()):
        yield "The judge compared the answer with the expected one."
    if part.embedding_override_applied:
        yield "The embedding check overruled the fields."
    yield from about.warnings


def reasoning_of(detail: RowInFull) -> Iterator[tuple[str, str]]:
    """The judge's own words, each with what they are about."""
    part = detail.template or TemplateDetail()
    said = {
        part.abstention_reasoning: "abstention",
        part.sufficiency_reasoning: "sufficiency",
        part.dynamic_decision_reasoning: "the workspace",
    }
    for deep in filter(None, [detail.deep_judgment, detail.deep_judgment_rubric]):
        reasoning = deep.attribute_reasoning or deep.rubric_trait_reasoning or {}
        excerpts = deep.extracted_excerpts or deep.extracted_rubric_excerpts or {}
        for name in {**reasoning, **excerpts}:
            quoted = "; ".join(f'"{item["text"]}"' for item in excerpts.get(name, ()) if item.get("text"))
            yield name, "\n".join(filter(None, [reasoning.get(name), quoted and f"It quotes {quoted}."])) or "-"
        said |= dict.fromkeys(reasoning.values(), "")
    for reading in (detail.readings or {}).values():
        match reading:
            case [{"reasoning": str(text)}, *_]:
                said.setdefault(text, "its verdict")
    yield from ((subject, text) for text, subject in said.items() if text and subject)


def ending_of(row: ReportRow) -> Iterator[tuple[str, str]]:
    """How the conversation ended, and its outcomes, if this is its last turn."""
    if row.turn and (ending := row.turn.ending):
        yield "Ended", ending.status.replace("_", " ")
        yield from ((name, _in_words(value)) for name, value in ending.outcomes.items())


def traits_of(row: ReportRow) -> Iterator[tuple[str, str]]:
    return ((name, _in_words(score)) for name, score in (row.traits or {}).items())


def _in_words(score: bool | float | str | None) -> str:
    if isinstance(score, bool):
        return "yes" if score else "no"
    return "no score" if score is None else score if isinstance(score, str) else f"{round(score, 3):g}"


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
