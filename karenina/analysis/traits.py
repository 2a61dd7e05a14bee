"""How each answerer did on the rubric's traits, and which of two scores higher."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from statistics import fmean
from typing import Literal

from karenina.analysis.rows import ReportRow
from karenina.analysis.scores import Pair, allowed, counts_of
from karenina.analysis.stats import ALPHA, Paired, holm, mean_score, paired_scores, pass_rate
from karenina.display import evidence_of, lead_of, percent, span
from karenina.schemas.results.failure import traits_without_scores

_Values = list[tuple[str, bool | float | str]]
_Rows = Mapping[Pair, Sequence[ReportRow]]


@dataclass(frozen=True, kw_only=True)
class TraitScore:
    """One answerer's results on a trait. A yes-or-no trait's `mean` is its share of yes; classes give `labels`."""

    answerer: str
    judge: str
    trait: str
    scored: int
    kind: Literal["yes_or_no", "number", "classes"] | None = None
    mean: float | None = None
    low: float | None = None
    high: float | None = None
    labels: dict[str, int] | None = None
    missing: int = 0
    """The rows that have no score for it: the trait failed there, or the row has not reached its rubric."""
    mean_min: float | None = None
    mean_max: float | None = None
    """The share of yes if the missing scores were all no, and if they were all yes."""

    @property
    def in_words(self) -> str:
        if not self.scored:
            return "-"
        if self.labels:
            return ", ".join(f"{label} {count / self.scored:.0%}" for label, count in self.labels.items())
        return f"{self.mean:,.2f}" if self.kind == "number" else percent(self.mean)

    @property
    def interval(self) -> str:
        if self.kind == "number" and self.low is not None:
            return f"{self.low:z,.2f} to {self.high:z,.2f}"
        return span(self.low, self.high)


def trait_scores(pairs: _Rows, untried: Mapping[Pair, int]) -> Iterator[TraitScore]:
    # A row that ended before its rubric does not name its traits, so the other rows say which it would have had.
    of_question: dict[str, dict[str, None]] = defaultdict(dict)
    for row in (row for rows in pairs.values() for row in rows if row.traits or not row.missed_rubric):
        of_question[row.question.id] |= dict.fromkeys(map(_whole, row.traits or ()))
    uses = Counter(trait for traits in of_question.values() for trait in traits)
    of_all = [trait for trait, questions in uses.items() if questions == len(of_question)]
    for pair, rows in pairs.items():
        missing = Counter(dict.fromkeys(of_all, untried[pair]) if untried.get(pair) else {})
        for row in rows:
            if row.missed_rubric and not row.traits:
                missing.update(list(of_question.get(row.question.id, of_all)))
            missing.update(trait for trait, value in (row.traits or {}).items() if value is None)
        found = _values(rows)
        for trait in [*found, *traits_without_scores(missing, found)]:
            lacking = sum(missing[name] for name in {trait, _whole(trait)})
            values = found.get(trait, [])
            score = TraitScore(answerer=pair[0], judge=pair[1], trait=trait, scored=len(values), missing=lacking)
            yield _with_figures(score, values) if values else score


def _values(rows: Sequence[ReportRow]) -> dict[str, _Values]:
    found: dict[str, _Values] = defaultdict(list)
    for row in rows:
        for trait, value in (row.traits or {}).items():
            if value is not None:
                found[trait].append((row.cluster, value))
    return found


def _whole(name: str) -> str:
    """The trait that a metric or a field is part of."""
    return name.partition(".")[0]


def _by_question(values: _Values) -> dict[str, list[float]]:
    found = defaultdict(list)
    for question, value in values:
        found[question].append(float(value))
    return found


def _with_figures(score: TraitScore, values: _Values) -> TraitScore:
    if any(isinstance(value, str) for _, value in values):
        return replace(score, kind="classes", labels=dict(Counter(str(value) for _, value in values).most_common()))
    if not all(isinstance(value, bool) for _, value in values):
        _, low, high = mean_score(_by_question(values).values()) or (None, None, None)
        return replace(score, kind="number", mean=fmean(float(value) for _, value in values), low=low, high=high)
    counts = counts_of((question, bool(value)) for question, value in values).values()
    mean, low, high = pass_rate(counts) or (None, None, None)
    least, most = allowed(sum(count.passed for count in counts), score.scored, score.missing)
    return replace(score, kind="yes_or_no", mean=mean, low=low, high=high, mean_min=least, mean_max=most)


@dataclass(frozen=True, kw_only=True)
class TraitComparison:
    """Two answerers on a trait: `a` scores `difference` more, over the `questions` on which both have a score."""

    trait: str
    a: str
    b: str
    judge: str
    questions: int
    difference: float
    low: float
    high: float
    test: str
    p_value: float
    p_adjusted: float
    """By Holm's method, over all pairs of answerers on this trait before this judge."""
    higher: str | None
    """It is `a`, if the gap is significant and the rows without a score cannot undo it."""
    conclusion: str


def trait_comparisons(
    pairs: _Rows, scores: Sequence[TraitScore], labels: Mapping[str, str]
) -> Iterator[TraitComparison]:
    rivals: dict[tuple[str, str], list[TraitScore]] = defaultdict(list)
    for score in scores:
        if score.mean is not None:
            rivals[score.trait, score.judge].append(score)
    values = {pair: _values(rows) for pair, rows in pairs.items()}
    for (trait, judge), among in rivals.items():
        yield from _compared([(score, _by_question(values[score.answerer, judge][trait])) for score in among], labels)


def _compared(
    among: list[tuple[TraitScore, dict[str, list[float]]]], labels: Mapping[str, str]
) -> Iterator[TraitComparison]:
    is_share = all(score.kind == "yes_or_no" for score, _ in among)
    every = [value for _, own in among for values in own.values() for value in values]
    widest = 1.0 if is_share else max(every) - min(every)
    contests: list[tuple[TraitScore, TraitScore, int, Paired, Paired]] = []
    for (a, of_a), (b, of_b) in combinations(among, 2):
        if gaps := [fmean(own) - fmean(of_b[question]) for question, own in of_a.items() if question in of_b]:
            leader, other, gaps = (a, b, gaps) if sum(gaps) >= 0 else (b, a, [-gap for gap in gaps])
            seen = paired_scores(gaps)
            # Each missing score is taken for a question that the leader lost as badly as the scale allows.
            worst = paired_scores(gaps + [-widest] * (a.missing + b.missing)) if a.missing or b.missing else seen
            contests.append((leader, other, len(gaps), seen, worst))
    as_seen = holm([seen.p_value for *_, seen, _ in contests])
    at_worst = holm([worst.p_value if worst.difference.value > 0 else 1.0 for *_, worst in contests])
    for (a, b, questions, seen, _), adjusted, weakest in zip(contests, as_seen, at_worst, strict=True):
        (gap, low, high), first, second = seen.difference, labels[a.answerer], labels[b.answerer]
        lead = lead_of(gap) if is_share else f"{gap:,.2f}" if gap >= 0.1 else f"{gap:.2g}"
        evidence = evidence_of(low, high, adjusted, is_adjusted=adjusted != seen.p_value, is_share=is_share)
        is_higher = max(adjusted, weakest) < ALPHA
        if is_higher:
            said = f"{first} scores higher than {second} by {lead} {evidence}"
        elif adjusted < ALPHA:
            said = f"whether {first} scores higher than {second} depends on rows that have no score"
        else:
            standing = f"too close to call: {first} is higher by {lead}" if round(gap, 12) else "tied"
            said = f"{first} and {second} are {standing} {evidence}"
        yield TraitComparison(
            trait=a.trait,
            a=a.answerer,
            b=b.answerer,
            judge=a.judge,
            questions=questions,
            difference=gap,
            low=low,
            high=high,
            test=seen.test,
            p_value=seen.p_value,
            p_adjusted=adjusted,
            higher=a.answerer if is_higher else None,
            conclusion=f'On "{a.trait}", {said}.',
        )
