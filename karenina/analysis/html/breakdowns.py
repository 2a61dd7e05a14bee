"""Keywords and traits: one to a line, with the answerers side by side."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeVar

from karenina.analysis.html.charts import range_note, rate_bar
from karenina.analysis.html.markup import Html, joined, table, tag
from karenina.analysis.html.text import DASH, span
from karenina.analysis.scores import KeywordScore, surest_first
from karenina.analysis.traits import TraitScore
from karenina.display import counted, opening, percent

if TYPE_CHECKING:
    from karenina.analysis.report import Report

_MOST_CELLS = 6000
_MOST_CHARTS_ABREAST = 4
_MOST_LABELS = 6

S = TypeVar("S", bound=KeywordScore | TraitScore)


def keywords(report: "Report", judge: str) -> Html:
    return _matrix(report, "Keyword", [(s.keyword, s) for s in report.keywords if s.judge == judge], _keyword)


def traits(report: "Report", judge: str) -> Html:
    return _matrix(report, "Trait", [(s.trait, s) for s in report.traits if s.judge == judge], _trait)


def _matrix(report: "Report", noun: str, scores: Sequence[tuple[str, S]], cell: Callable[[S, bool], Html]) -> Html:
    """`scores` are one judge's, each with the name of its line."""
    sizes: Counter[str] = Counter()
    for name, score in scores:
        sizes[name] += score.scored
    found = {(name, score.answerer): score for name, score in scores}
    pairs = {(score.answerer, score.judge) for _, score in scores}
    ranked = surest_first(report.scores)
    answerers = [score.answerer for score in ranked if (score.answerer, score.judge) in pairs]
    is_charted = len(answerers) <= _MOST_CHARTS_ABREAST
    rows = [
        [opening(name), *(cell(found[name, by], is_charted) if (name, by) in found else DASH for by in answerers)]
        for name, _ in sizes.most_common(_MOST_CELLS // len(report.scores) or 1)
    ]
    columns = [tag("bdi", report.labels[answerer]) for answerer in answerers]
    return table(f"{noun}s", [noun], columns, rows, total=len(sizes), kind="matrix")


def _keyword(score: KeywordScore, is_charted: bool) -> Html:
    figures = tag("small", f"{span(score.low, score.high)} · {score.passed:,}/{score.scored:,}")
    bar = rate_bar(score.rate, score.low, score.high, (score.rate_min, score.rate_max)) if is_charted else ""
    return joined([tag("b", percent(score.rate)), figures, range_note(score.rate_min, score.rate_max), bar])


def _trait(score: TraitScore, is_charted: bool) -> Html:
    rows = counted(score.scored, "row") + (f", {score.missing:,} without a score" if score.missing else "")
    if not score.scored:
        return joined([tag("b.warn", "No score"), tag("small", counted(score.missing, "row"))])
    if score.labels:
        shares = [f"{opening(label, 40)} {count / score.scored:.0%}" for label, count in score.labels.items()]
        if len(shares) > _MOST_LABELS:
            shares[_MOST_LABELS:] = [f"and {counted(len(shares) - _MOST_LABELS, 'more label')}"]
        return joined([", ".join(shares), tag("small", rows)])
    if score.low is None:
        return joined([tag("b", f"{score.mean:,.2f}"), tag("small", f"mean of {rows}")])
    bar = rate_bar(score.mean, score.low, score.high, (score.mean_min, score.mean_max)) if is_charted else ""
    figures = tag("small", f"{span(score.low, score.high)} · {rows}")
    return joined([tag("b", percent(score.mean)), figures, range_note(score.mean_min, score.mean_max), bar])
