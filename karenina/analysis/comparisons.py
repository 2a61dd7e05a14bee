"""Answerer against answerer. A conclusion must hold however the rows without a verdict turn out."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import combinations
from typing import NamedTuple

from karenina.analysis.ranges import Marks
from karenina.analysis.statistics import ALPHA, Count, Paired, holm, paired_difference

_Counts = Mapping[str, Count]


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """`a` leads by `difference`, from `low` to `high`, over the `questions` that both have scored."""

    a: str
    b: str
    judge: str
    questions: int
    difference: float
    low: float
    high: float
    standard_error: float | None
    test: str
    p_value: float
    p_adjusted: float
    """By Holm's method, over all pairs of answerers before this judge."""
    a_better: int
    b_better: int
    """The questions on which each did better."""
    winner: str | None
    conclusion: str
    difference_min: float = 0.0
    difference_max: float = 0.0
    """The difference if the rows without a verdict all went against `a`, and if they all went its way."""
    is_settled: bool = True
    """False if those rows could change whether there is a winner. There is then none."""

    @property
    def allowed_gap(self) -> str | None:
        """In words, or None if no row can move the gap."""
        if self.difference_min == self.difference_max:
            return None
        return f"{100 * self.difference_min:z.1f} to {100 * self.difference_max:z.1f} points"


class _Contest(NamedTuple):
    """The tests of the rows as they are, at their worst for `a` and at their best. `seen` needs a shared question."""

    a: str
    b: str
    pairs: list[tuple[Count, Count]]
    seen: Paired | None
    worst: Paired
    best: Paired


def comparisons_of(judge: str, marks: Mapping[str, Marks], labels: Mapping[str, str]) -> Iterator[Comparison]:
    """`marks` are by answerer."""
    contests = [contest for a, b in combinations(marks, 2) if (contest := _contest(a, b, marks))]
    as_seen = iter(holm([c.seen.p_value for c in contests if c.seen]))
    at_worst = holm([c.worst.p_value if c.worst.difference.value > 0 else 1.0 for c in contests])
    at_best = holm([min(c.worst.p_value, c.best.p_value) for c in contests])
    for (a, b, pairs, test, worst, best), weakest, strongest in zip(contests, at_worst, at_best, strict=True):
        if test is None:
            continue
        adjusted = next(as_seen)
        has_won = max(adjusted, weakest) < ALPHA
        leads = [first.passed * second.scored - second.passed * first.scored for first, second in pairs]
        comparison = Comparison(
            a=a,
            b=b,
            judge=judge,
            questions=len(pairs),
            difference=test.difference.value,
            low=test.difference.low,
            high=test.difference.high,
            standard_error=test.standard_error,
            test=test.test,
            p_value=test.p_value,
            p_adjusted=adjusted,
            a_better=sum(lead > 0 for lead in leads),
            b_better=sum(lead < 0 for lead in leads),
            winner=a if has_won else None,
            conclusion="",
            difference_min=worst.difference.value,
            difference_max=best.difference.value,
            is_settled=has_won or min(adjusted, strongest) >= ALPHA,
        )
        yield replace(comparison, conclusion=_conclusion(labels[a], labels[b], comparison))


def _contest(a: str, b: str, marks: Mapping[str, Marks]) -> _Contest | None:
    """The leader comes first. None if the two can have no question in common."""
    pairs = _paired(marks[a].scored, marks[b].scored)
    if math.fsum(first.passed / first.scored - second.passed / second.scored for first, second in pairs) < 0:
        a, b, pairs = b, a, [(second, first) for first, second in pairs]
    one, other, seen = marks[a], marks[b], paired_difference(pairs) if pairs else None
    if not (one.is_open or other.is_open):
        return _Contest(a, b, pairs, seen, seen, seen) if seen else None
    worst, best = (
        _paired(one.completed(passing=passing, rival=other), other.completed(passing=not passing, rival=one))
        for passing in (False, True)
    )
    return _Contest(a, b, pairs, seen, paired_difference(worst), paired_difference(best)) if worst and best else None


def _paired(first: _Counts, second: _Counts) -> list[tuple[Count, Count]]:
    return [(count, second[question]) for question, count in first.items() if question in second]


def _conclusion(a: str, b: str, found: Comparison) -> str:
    if not found.is_settled:
        gap = f" They allow {a} a lead of {found.allowed_gap}." if found.allowed_gap else ""
        return f"Whether {a} or {b} is better depends on rows that are unscored or pending.{gap}"
    points, p = 100 * found.difference, "p" if found.p_adjusted == found.p_value else "adjusted p"
    evidence = f"(95% CI {100 * found.low:z.1f} to {100 * found.high:.1f}, {p} {shown_p(found.p_adjusted)})"
    if found.winner:
        return f"{a} beats {b} by {points:.1f} points {evidence}."
    if found.allowed_gap and found.difference_min <= 0:
        return f"{a} and {b} are too close to call: unscored and pending rows allow {a} a lead of {found.allowed_gap}."
    lead = f"{a} leads by {points:.1f} points" if round(points, 1) else "they are level"
    return f"{a} and {b} are too close to call: {lead} {evidence}."


def shown_p(p: float) -> str:
    return "< 0.0001" if p < 0.0001 else f"= {p:.3g}"
