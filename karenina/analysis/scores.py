"""How each answerer did before each judge, on the templates and on the rubric's traits."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, combinations, count
from statistics import fmean, median
from typing import Literal, Self

from karenina.analysis.rows import PooledRows, ReportRow
from karenina.analysis.stats import (
    ALPHA,
    Count,
    Paired,
    consistency,
    holm,
    mean_score,
    paired_scores,
    pass_at,
    pass_rate,
)
from karenina.display import amount, evidence_of, lead_of, money, percent, span
from karenina.schemas.results import Outcome
from karenina.schemas.results.failure import CAUSES, traits_without_scores
from karenina.schemas.usage import Spend

# What the rows without a verdict allow. Nothing is assumed of them, since they may be the hardest or the easiest.
RANGE_LEGEND = "A range is the rate if all unscored and pending rows were wrong, up to the rate if they all passed."

Pair = tuple[str, str]
"""An answerer and a judge."""


def allowed(passed: int, scored: int, missing: int) -> tuple[float, float] | tuple[None, None]:
    """The least and the most that a rate can be once the `missing` rows have verdicts."""
    total = scored + missing
    return (passed / total, (passed + missing) / total) if total else (None, None)


def counts_of(verdicts: Iterable[tuple[str, bool]]) -> dict[str, Count]:
    """The passed and scored rows of each question, by its id."""
    counts: dict[str, Count] = {}
    for question, has_passed in verdicts:
        passed, scored = counts.get(question, (0, 0))
        counts[question] = Count(passed + has_passed, scored + 1)
    return counts


@dataclass(frozen=True)
class QuestionCounts:
    """One answerer's rows before one judge, by question id."""

    scored: dict[str, Count]
    open: Counter[str]
    """The unscored and pending rows."""
    untried: int
    """The triples that have no row, so that their questions are not known."""
    replicates: int

    @classmethod
    def of(cls, rows: Collection[ReportRow], untried: int = 0, replicates: int = 1) -> Self:
        scored = counts_of((row.cluster, row.passed) for row in rows if row.is_scored)
        return cls(scored, Counter(row.cluster for row in rows if row.is_open), untried, replicates)

    @property
    def is_open(self) -> bool:
        return bool(self.open or self.untried)

    def rows(self, question: str) -> int:
        return self.scored.get(question, (0, 0))[1] + self.open[question]

    def completed(self, *, passing: bool, rival: "QuestionCounts | None" = None) -> dict[str, Count]:
        """The counts if every row without a verdict had passed, or if none had.

        Untried triples go first to the questions that have room, starting where they widen the gap to the `rival` most,
        and then to new ones, which two answerers share.
        """
        counts = dict(self.scored)

        def add(question: str, rows: int) -> None:
            passed, scored = counts.get(question, (0, 0))
            counts[question] = Count(passed + rows * passing, scored + rows)

        for question, rows in self.open.items():
            add(question, rows)
        if not (left := self.untried):
            return counts
        theirs = rival.scored if rival else {}
        known = [
            *(rival.open if rival else ()),
            *sorted(
                theirs, key=lambda question: theirs[question].passed / theirs[question].scored, reverse=not passing
            ),
            *counts,
        ]
        for question in chain(known, (f"\0{number}" for number in count())):
            if (rows := min(left, self.replicates - counts.get(question, (0, 0))[1])) > 0:
                add(question, rows)
                if not (left := left - rows):
                    break
        return counts


def by_pair(pooled: PooledRows) -> dict[Pair, list[ReportRow]]:
    pairs: dict[Pair, list[ReportRow]] = defaultdict(list)
    for row in pooled.rows:
        pairs[row.answerer, row.judge].append(row)
    every = [*pairs, *pooled.untried]
    answerers = list(dict.fromkeys(answerer for answerer, _ in every))
    return {pair: pairs[pair] for pair in sorted(every, key=lambda pair: answerers.index(pair[0]))}


def counts_by_pair(pooled: PooledRows, pairs: dict[Pair, list[ReportRow]]) -> dict[Pair, QuestionCounts]:
    """Each pair's counts. A triple without a row is taken to be like its models' rows, or else like anyone's."""
    replicates = max((row.replicate for row in pooled.rows), default=1)
    marks = {}
    for pair, rows in pairs.items():
        is_rated = not pooled.rows or any(row.is_rated for row in rows or pooled.rows)
        marks[pair] = QuestionCounts.of(rows, pooled.untried.get(pair, 0) if is_rated else 0, replicates)
    return marks


def consistency_allowed(worst: Iterable[Count], best: Iterable[Count]) -> tuple[float, float] | tuple[None, None]:
    """The least and the most that consistency can be. `worst` and `best` are the same questions, completed each way."""
    several = [(low, high) for low, high in zip(worst, best, strict=True) if low.scored > 1]
    if not several:
        return None, None
    must = (high.passed == 0 or low.passed == low.scored for low, high in several)
    may = (low.passed == 0 or high.passed == high.scored for low, high in several)
    return fmean(must), fmean(may)


@dataclass(frozen=True, kw_only=True)
class Rate:
    """A pass rate: `passed` of `scored`. The rate and its 95% interval, `low` to `high`, are None if none was."""

    answerer: str
    judge: str
    passed: int
    scored: int
    questions: int
    rate: float | None
    low: float | None
    high: float | None
    rate_min: float | None = None
    rate_max: float | None = None
    """The rate if the rows without a verdict were all wrong, and if they all passed."""

    @property
    def is_open(self) -> bool:
        """Whether rows without a verdict could move the rate."""
        return self.rate_min != self.rate_max


@dataclass(frozen=True, kw_only=True)
class CorrectedRate:
    """A pass rate as people would have found it, estimated from so many `labels`. Its interval allows for the judge."""

    rate: float
    low: float
    high: float
    labels: int


@dataclass(frozen=True, kw_only=True)
class Score(Rate):
    """One answerer's pass rate under one judge, with the rows that it leaves out."""

    unscored: int
    pending: int
    pass_at_k: dict[int, float]
    """Empty without replicates, as `consistency` is then None."""
    consistency: float | None
    median_seconds: float | None
    p95_seconds: float | None
    pass_at_k_min: dict[int, float] = field(default_factory=dict)
    pass_at_k_max: dict[int, float] = field(default_factory=dict)
    consistency_min: float | None = None
    consistency_max: float | None = None
    corrected: CorrectedRate | None = None


@dataclass(frozen=True, kw_only=True)
class KeywordScore(Rate):
    """The pass rate over the questions that have one keyword."""

    keyword: str


@dataclass(frozen=True, kw_only=True)
class Unanswered:
    """How many of an answerer's `answers` are wrong because it gave none, by cause. Each counts once."""

    answerer: str
    answers: int
    causes: dict[str, int]


@dataclass(frozen=True, kw_only=True)
class ModelUsage:
    """One model's tokens and cost. An answer counts once, however many judges read it. None is unknown."""

    model: str
    role: Literal["answerer", "judge"]
    input_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None
    is_estimate: bool = False
    """Whether it includes calls that broke off before their server had counted them."""

    def cells(self) -> list[str]:
        tokens = (amount(count, is_estimate=self.is_estimate) for count in (self.input_tokens, self.output_tokens))
        return [self.role, *tokens, money(self.cost_usd, is_estimate=self.is_estimate)]


def _rate(answerer: str, judge: str, marks: QuestionCounts) -> Rate:
    counts = marks.scored.values()
    rate, low, high = pass_rate(counts) or (None, None, None)
    passed, scored = sum(count.passed for count in counts), sum(count.scored for count in counts)
    least, most = allowed(passed, scored, marks.open.total() + marks.untried)
    return Rate(
        answerer=answerer,
        judge=judge,
        passed=passed,
        scored=scored,
        questions=len(counts),
        rate=rate,
        low=low,
        high=high,
        rate_min=least,
        rate_max=most,
    )


def score_of(answerer: str, judge: str, rows: Sequence[ReportRow], marks: QuestionCounts, untried: int) -> Score:
    outcomes, counts = Counter(row.outcome for row in rows), marks.scored.values()
    seconds = sorted(row.seconds for row in rows if row.outcome is not Outcome.PENDING)
    worst, best = (marks.completed(passing=passing).values() for passing in (False, True))
    if any(row.turn for row in rows[:1]):  # A conversation's rows are its turns, which are no replicates.
        counts = worst = best = {}.values()
    least, most = consistency_allowed(worst, best)
    return Score(
        **vars(_rate(answerer, judge, marks)),
        unscored=outcomes[Outcome.UNSCORED],
        pending=outcomes[Outcome.PENDING] + untried,
        pass_at_k=pass_at(counts),
        pass_at_k_min=pass_at(worst),
        pass_at_k_max=pass_at(best),
        consistency=consistency(counts),
        consistency_min=least,
        consistency_max=most,
        median_seconds=median(seconds) if seconds else None,
        p95_seconds=seconds[len(seconds) * 95 // 100] if seconds else None,
    )


def replicate_rates(score: Score, ks: Iterable[int]) -> Iterator[tuple[float | None, float | None, float | None]]:
    """Each pass@k and then the consistency, with the least and the most that it can be."""
    for k in ks:
        yield score.pass_at_k.get(k), score.pass_at_k_min.get(k), score.pass_at_k_max.get(k)
    yield score.consistency, score.consistency_min, score.consistency_max


def surest_first(scores: Iterable[Score]) -> list[Score]:
    """The scores by the least rate that each can have, so that none rises by leaving questions without a verdict."""
    return sorted(scores, key=lambda score: (-(score.rate_min or 0), not score.scored))


def keyword_scores(answerer: str, judge: str, rows: Sequence[ReportRow], untried: int) -> Iterator[KeywordScore]:
    """The pass rate for each keyword. The `untried` triples' questions are not known, so they may have any keyword."""
    tagged: dict[str, list[ReportRow]] = defaultdict(list)
    for row in rows:
        for keyword in set(row.question.keywords) if row.is_rated else ():
            tagged[keyword].append(row)
    for keyword in sorted(tagged):
        yield KeywordScore(keyword=keyword, **vars(_rate(answerer, judge, QuestionCounts.of(tagged[keyword], untried))))


def unanswered_of(rows: Sequence[ReportRow]) -> Iterator[Unanswered]:
    answers: dict[str, dict[tuple[str, int], str | None]] = defaultdict(dict)
    for row in rows:
        if row.answer or row.cause:
            own, unit = answers[row.answerer], (row.question.id, row.replicate)
            own[unit] = own.get(unit) or row.cause
    for answerer, own in answers.items():
        counts = Counter(own.values())
        if causes := {cause: counts[cause] for cause in CAUSES if counts[cause]}:
            yield Unanswered(answerer=answerer, answers=len(own), causes=causes)


def usage_of(rows: Sequence[ReportRow]) -> Iterator[ModelUsage]:
    answers: dict[str, dict[object, Spend]] = defaultdict(dict)
    judgings: dict[str, list[Spend]] = defaultdict(list)
    for row in rows:
        answerer, judge = (row.turn.answered_by, row.turn.judged_by) if row.turn else (None, None)
        own, judged = answers[answerer or row.answerer], judgings[judge or row.judge]
        if row.answer_spend:
            own[row.unit] = row.answer_spend
        if row.lost_spend:
            own[row.unit, row.judge] = row.lost_spend
        if row.judge_spend:
            judged.append(row.judge_spend)
    yield from (_usage(name, "answerer", list(spends.values())) for name, spends in answers.items())
    yield from (_usage(name, "judge", spends) for name, spends in judgings.items())


def _usage(model: str, role: Literal["answerer", "judge"], spends: list[Spend]) -> ModelUsage:
    total = sum(spends, Spend())
    figures = total.columns()
    return ModelUsage(
        model=model, role=role, **(figures if spends else dict.fromkeys(figures) | {"is_estimate": False})
    )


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
