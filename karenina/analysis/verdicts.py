"""One row as a person reads it: the answer, what was read in it, what was expected, and why it passed or failed."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from karenina.analysis.rows import ReportRow, RowSource, answer_text, digest_of, id_of
from karenina.exceptions import InputError
from karenina.schemas.columns import as_text
from karenina.schemas.results.failure import fields_read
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
