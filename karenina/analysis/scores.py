"""How each answerer did before each judge."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Literal

from karenina.analysis.facts import Fact
from karenina.analysis.ranges import Marks, allowed, consistency_allowed
from karenina.analysis.statistics import consistency, pass_at, pass_rate
from karenina.display import amount, money
from karenina.schemas.results import Outcome
from karenina.schemas.results.causes import CAUSES
from karenina.schemas.results.usage import Usage


@dataclass(frozen=True, kw_only=True)
class Rate:
    """`rate` is `passed` of `scored`, and `low` to `high` is its 95% interval: all None if none was scored."""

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


@dataclass(frozen=True, kw_only=True)
class KeywordScore(Rate):
    """The pass rate over the questions that have one keyword."""

    keyword: str


@dataclass(frozen=True, kw_only=True)
class Unanswered:
    """Of an answerer's `answers`, those that are wrong because it gave none, by cause. Judges do not multiply them."""

    answerer: str
    answers: int
    causes: dict[str, int]


@dataclass(frozen=True, kw_only=True)
class ModelUsage:
    """What the rows record. An answer counts once, however many judges read it. None is unknown."""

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


def _rate(answerer: str, judge: str, marks: Marks) -> Rate:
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


def score_of(answerer: str, judge: str, facts: Sequence[Fact], marks: Marks, untried: int) -> Score:
    outcomes, counts = Counter(fact.outcome for fact in facts), marks.scored.values()
    seconds = sorted(fact.seconds for fact in facts if fact.outcome is not Outcome.PENDING)
    worst, best = (marks.completed(passing=passing).values() for passing in (False, True))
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
    """By the least rate that each can have, so that no answerer rises by leaving questions without a verdict."""
    return sorted(scores, key=lambda score: (-(score.rate_min or 0), not score.scored))


def keyword_scores(answerer: str, judge: str, facts: Sequence[Fact], untried: int) -> Iterator[KeywordScore]:
    """Nothing says which questions the `untried` triples are of, so any of them may have any keyword."""
    rows: dict[str, list[Fact]] = defaultdict(list)
    for fact in facts:
        for keyword in set(fact.question.keywords) if fact.is_rated else ():
            rows[keyword].append(fact)
    for keyword in sorted(rows):
        yield KeywordScore(keyword=keyword, **vars(_rate(answerer, judge, Marks.of(rows[keyword], untried))))


def unanswered_of(facts: Sequence[Fact]) -> Iterator[Unanswered]:
    answers: dict[str, dict[tuple[str, int], str | None]] = defaultdict(dict)
    for fact in facts:
        if fact.answer or fact.cause:
            own, unit = answers[fact.answerer], (fact.question.id, fact.replicate)
            own[unit] = own.get(unit) or fact.cause
    for answerer, own in answers.items():
        counts = Counter(own.values())
        if causes := {cause: counts[cause] for cause in CAUSES if counts[cause]}:
            yield Unanswered(answerer=answerer, answers=len(own), causes=causes)


def usage_of(facts: Sequence[Fact]) -> Iterator[ModelUsage]:
    answers: dict[str, dict[tuple[str, int], Usage]] = defaultdict(dict)
    judgings: dict[str, list[Usage]] = defaultdict(list)
    for fact in facts:
        own, judged = answers[fact.answerer], judgings[fact.judge]
        if fact.answer_spend:
            own[fact.question.id, fact.replicate] = fact.answer_spend
        if fact.judge_spend:
            judged.append(fact.judge_spend)
    yield from (_usage(name, "answerer", list(spends.values())) for name, spends in answers.items())
    yield from (_usage(name, "judge", spends) for name, spends in judgings.items())


def _usage(model: str, role: Literal["answerer", "judge"], spends: list[Usage]) -> ModelUsage:
    costs = [spend.cost_usd for spend in spends if spend.cost_usd is not None]
    return ModelUsage(
        model=model,
        role=role,
        input_tokens=sum(spend.input_tokens for spend in spends) if spends else None,
        output_tokens=sum(spend.output_tokens for spend in spends) if spends else None,
        cost_usd=sum(costs) if spends and len(costs) == len(spends) else None,
        is_estimate=any(spend.is_estimate for spend in spends),
    )
