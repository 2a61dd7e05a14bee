"""How each answerer did before each judge."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, count
from statistics import fmean, median
from typing import Literal, Self

from karenina.analysis.rows import PooledRows, ReportRow
from karenina.analysis.stats import Count, consistency, pass_at, pass_rate
from karenina.display import amount, money
from karenina.schemas.results import Outcome
from karenina.schemas.results.failure import CAUSES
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
