"""A report, as the command line and the Python API give it, and its short forms for a pull request and a notebook."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from karenina import files
from karenina.analysis.conclusions import Conclusions, conclusions_from, conclusions_with_labels
from karenina.analysis.frames import plain_line
from karenina.analysis.gate import Gate, gate_of
from karenina.analysis.html import check_destination, page_of
from karenina.analysis.html.markup import Html, joined, tag
from karenina.analysis.labels import Label, Labelled
from karenina.analysis.rows import RowSource, pool
from karenina.display import counted, opening, percent, span, visible
from karenina.exceptions import InputError
from karenina.schemas.verification import VerificationResult


class Report(Conclusions):
    """What `karenina report` concludes from a set of rows."""

    def to_html(self, location: files.Location) -> None:
        """Write the report to a path or URL, as one page that works offline."""
        check_destination(location, [source.name for source in self.pool.sources])
        files.write_bytes(location, page_of(self))

    def to_markdown(self) -> str:
        """A summary for a pull request."""
        return markdown_of(self)

    def _repr_html_(self) -> str:
        return report_html(self)


def build_report(
    sources: Sequence[RowSource],
    *,
    labels: Sequence[Label] = (),
    baseline: RowSource | None = None,
    max_drop: float | None = None,
    min_pass_rate: float | None = None,
) -> Report:
    """The thresholds are fractions."""
    if max_drop is not None and baseline is None:
        raise InputError("--max-drop needs a run to compare with. Add --baseline FILE.")
    for name, value in (("max_drop", max_drop), ("min_pass_rate", min_pass_rate)):
        if value is not None and not 0 <= value <= 1:
            raise InputError(f"{name} is a fraction from 0 to 1, not {value}")
    found = conclusions_with_labels(pool(sources), labels) if labels else conclusions_from(pool(sources))
    if baseline or min_pass_rate is not None:
        before = pool([baseline]) if baseline else None
        if before and labels:
            (earlier := Labelled(before, labels)).check_against(Labelled(found.pool, labels))
            before = earlier.overruling()
        found = replace(found, gate=gate_of(found.pool, found.scores, before, max_drop, min_pass_rate))
    return Report(**vars(found))


# For a pull request. A comment on GitHub holds 65,536 characters.
_MOST_LINES = 30
_MOST_FLIPS = 10
_MOST_CHANGES = 10


def markdown_of(report: Conclusions) -> str:
    title = " · ".join(filter(None, [report.benchmark or "Benchmark report", report.dates]))
    blocks = [f"## {_text(title)}", *(_gate(report.gate) if report.gate else ()), *_scores(report)]
    blocks += [_listed(list(report.findings())), _listed(report.notes)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _text(text: str) -> str:
    """Text that cannot format, link or mention. The joiner that breaks up an address or a mention has no width."""
    escaped = re.sub(r"[\\`*_\[\]<>|~&$#!]", r"\\\g<0>", " ".join(visible(text).split()))
    return re.sub(r"(?i)(@|#|:(?=[/\w+-])|www|\bgh(?=-\d))", r"\1&#8288;", escaped)


def _code(text: str) -> str:
    """Text to copy, such as an id."""
    text = " ".join(visible(text).split())
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}"


def _listed(sentences: Sequence[str]) -> str:
    more = [f"- and {len(sentences) - _MOST_LINES:,} more"] * (len(sentences) > _MOST_LINES)
    return "\n".join([*(f"- {_text(sentence)}" for sentence in sentences[:_MOST_LINES]), *more])


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(map(_text, row))} |" for row in rows]
    more = [f"\nand {counted(len(lines) - _MOST_LINES, 'more line')}"] * (len(lines) > _MOST_LINES)
    head = [f"| {' | '.join(header)} |", "|---" * len(header) + "|"]
    return "\n".join([*head, *lines[:_MOST_LINES], *more]) if lines else ""


def _gate(gate: Gate) -> Iterator[str]:
    yield f"**{gate.headline}.**"
    yield _listed(gate.sentences)
    for change in sorted(gate.changes, key=lambda change: not change.fails)[:_MOST_CHANGES]:
        for flips, word in ((change.fell, "Worse"), (change.rose, "Better")):
            if flips:
                whose = f" for {_text(change.answerer.partition(':')[2])}" * (len(gate.changes) > 1)
                lines = (f"- {_code(flip.question_id)} {_text(opening(flip.question))}" for flip in flips[:_MOST_FLIPS])
                more = [f"- and {len(flips) - _MOST_FLIPS:,} more"] * (len(flips) > _MOST_FLIPS)
                yield "\n".join([f"{word}{whose} on {counted(len(flips), 'question')}:\n", *lines, *more])


def _scores(report: Conclusions) -> Iterator[str]:
    names, is_corrected = report.labels, any(score.corrected for score in report.scores)
    header = ["Answerer", "Judge", "Pass rate", "95% CI", "Passed", "Unscored", "Pending", "Corrected", "95% CI"]
    rows = (
        [
            *(names[s.answerer], names[s.judge], percent(s.rate), span(s.low, s.high), f"{s.passed:,}/{s.scored:,}"),
            *(f"{s.unscored:,}", f"{s.pending:,}"),
            *([percent(c.rate), span(c.low, c.high)] if (c := s.corrected) else ["-", "-"] * is_corrected),
        ]
        for s in report.scores
        if s.scored or s.unscored or s.pending
    )
    yield _table(header if is_corrected else header[:-2], rows)
    for noun, scores in (("Outcome", report.outcomes), ("Trait", report.traits)):
        lines = ([opening(s.trait), names[s.answerer], names[s.judge], s.in_words, s.interval] for s in scores)
        yield _table([noun, "Answerer", "Judge", "Score", "95% CI"], lines)
    errors = ([names[e.judge], *e.false_passes.cells(), *e.false_fails.cells()] for e in report.judge_errors)
    yield _table(["Judge", "False passes", "Rate", "95% CI", "False fails", "Rate", "95% CI"], errors)


# For a notebook, plain tables take on its own style.
_MOST_ROWS = 10
_MOST_IN_NOTEBOOK = 50
_SHOWN = ("question", "answerer", "answer", "expected", "outcome", "reason")
# Without these, a notebook takes the text between two dollar signs for a formula.
_AS_TEXT = "div.tex2jax_ignore.mathjax_ignore"


def report_html(report: Conclusions) -> Html:
    labels = report.labels
    scores = [
        [
            labels[s.answerer],
            labels[s.judge],
            percent(s.rate),
            span(s.low, s.high),
            f"{s.passed:,}/{s.scored:,}",
            s.unscored,
            s.pending,
        ]
        for s in report.scores
        if s.scored or s.unscored or s.pending
    ]
    traits = [[s.trait, labels[s.answerer], labels[s.judge], s.in_words, s.interval, s.scored] for s in report.traits]
    remarks = [*(report.gate.sentences if report.gate else ()), *report.findings(), *report.notes][:_MOST_IN_NOTEBOOK]
    return tag(
        _AS_TEXT,
        _html_table(
            ["answerer", "judge", "pass rate", "95% CI", "passed", "unscored", "pending"], scores[:_MOST_IN_NOTEBOOK]
        ),
        _html_table(["trait", "answerer", "judge", "score", "95% CI", "rows"], traits[:_MOST_IN_NOTEBOOK]),
        *(tag("p", remark) for remark in remarks),
    )


def results_html(report: Conclusions, rows: Sequence[VerificationResult]) -> Html:
    lines = [[opening(line[name] or "") for name in _SHOWN] for line in map(plain_line, rows[:_MOST_ROWS])]
    more = [tag("p", f"The first {_MOST_ROWS} of {counted(len(rows), 'row')}. to_dataframe() has them all.")]
    return joined([report_html(report), tag(_AS_TEXT, _html_table(_SHOWN, lines), *more * (len(rows) > _MOST_ROWS))])


def _html_table(header: Iterable[str], rows: Sequence[Sequence[object]]) -> Html:
    body = (tag("tr", *(tag("td", str(cell)) for cell in row)) for row in rows)
    return (
        tag("table", tag("thead", tag("tr", *(tag("th", name) for name in header))), tag("tbody", *body))
        if rows
        else Html()
    )
