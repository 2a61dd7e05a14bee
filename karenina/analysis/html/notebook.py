"""Results and reports as a notebook shows them: plain tables, which take the notebook's own style."""

from collections.abc import Iterable, Sequence

from karenina.analysis.conclusions import Conclusions
from karenina.analysis.frames import plain_line
from karenina.analysis.html.markup import Html, joined, tag
from karenina.display import counted, opening, percent, span
from karenina.schemas.verification import VerificationResult

_MOST_ROWS = 10
_MOST_LINES = 50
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
    remarks = [*(report.gate.sentences if report.gate else ()), *report.findings(), *report.notes][:_MOST_LINES]
    return tag(
        _AS_TEXT,
        _table(["answerer", "judge", "pass rate", "95% CI", "passed", "unscored", "pending"], scores[:_MOST_LINES]),
        _table(["trait", "answerer", "judge", "score", "95% CI", "rows"], traits[:_MOST_LINES]),
        *(tag("p", remark) for remark in remarks),
    )


def results_html(report: Conclusions, rows: Sequence[VerificationResult]) -> Html:
    lines = [[opening(line[name] or "") for name in _SHOWN] for line in map(plain_line, rows[:_MOST_ROWS])]
    more = [tag("p", f"The first {_MOST_ROWS} of {counted(len(rows), 'row')}. to_dataframe() has them all.")]
    return joined([report_html(report), tag(_AS_TEXT, _table(_SHOWN, lines), *more * (len(rows) > _MOST_ROWS))])


def _table(header: Iterable[str], rows: Sequence[Sequence[object]]) -> Html:
    body = (tag("tr", *(tag("td", str(cell)) for cell in row)) for row in rows)
    return (
        tag("table", tag("thead", tag("tr", *(tag("th", name) for name in header))), tag("tbody", *body))
        if rows
        else Html()
    )
