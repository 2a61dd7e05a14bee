"""How each answerer did before each judge."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean, median
from typing import Literal

from karenina.analysis.facts import Fact
from karenina.analysis.statistics import Count, consistency, pass_at, pass_rate
from karenina.schemas.results import Outcome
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


@dataclass(frozen=True, kw_only=True)
class KeywordScore(Rate):
    """The pass rate over the questions that have one keyword."""

    keyword: str


@dataclass(frozen=True, kw_only=True)
class TraitScore:
    """A yes-or-no trait's `mean` is its share of yes, and has an interval. One with classes has `labels` instead."""

    answerer: str
    judge: str
    trait: str
    scored: int
    mean: float | None = None
    low: float | None = None
    high: float | None = None
    labels: dict[str, int] | None = None


@dataclass(frozen=True, kw_only=True)
class ModelUsage:
    """What the rows record. An answer counts once, however many judges read it. None is unknown."""

    model: str
    role: Literal["answerer", "judge"]
    input_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None


def counts_of(verdicts: Iterable[tuple[str, bool]]) -> dict[str, Count]:
    """By question id."""
    counts: dict[str, Count] = {}
    for question, has_passed in verdicts:
        passed, scored = counts.get(question, (0, 0))
        counts[question] = Count(passed + has_passed, scored + 1)
    return counts


def _rate(answerer: str, judge: str, counts: Sequence[Count]) -> Rate:
    rate, low, high = pass_rate(counts) or (None, None, None)
    passed, scored = sum(count.passed for count in counts), sum(count.scored for count in counts)
    return Rate(
        answerer=answerer,
        judge=judge,
        passed=passed,
        scored=scored,
        questions=len(counts),
        rate=rate,
        low=low,
        high=high,
    )


def score_of(answerer: str, judge: str, facts: Sequence[Fact], counts: Sequence[Count], untried: int) -> Score:
    outcomes = Counter(fact.outcome for fact in facts)
    seconds = sorted(fact.seconds for fact in facts if fact.outcome is not Outcome.PENDING)
    return Score(
        **vars(_rate(answerer, judge, counts)),
        unscored=outcomes[Outcome.UNSCORED],
        pending=outcomes[Outcome.PENDING] + untried,
        pass_at_k=pass_at(counts),
        consistency=consistency(counts),
        median_seconds=median(seconds) if seconds else None,
        p95_seconds=seconds[len(seconds) * 95 // 100] if seconds else None,
    )


def keyword_scores(
    answerer: str, judge: str, facts: Sequence[Fact], counts: dict[str, Count]
) -> Iterator[KeywordScore]:
    questions: dict[str, dict[str, Count]] = defaultdict(dict)
    for fact in facts:
        for keyword in fact.question.keywords if fact.is_scored else ():
            questions[keyword][fact.question.id] = counts[fact.question.id]
    for keyword in sorted(questions):
        yield KeywordScore(keyword=keyword, **vars(_rate(answerer, judge, list(questions[keyword].values()))))


def trait_scores(answerer: str, judge: str, facts: Sequence[Fact]) -> Iterator[TraitScore]:
    found: dict[str, list[tuple[str, bool | float | str]]] = defaultdict(list)
    for fact in facts:
        for trait, value in (fact.traits or {}).items():
            found[trait].append((fact.question.id, value))
    for trait, values in found.items():
        labels, mean, low, high = None, None, None, None
        if any(isinstance(value, str) for _, value in values):
            labels = dict(Counter(str(value) for _, value in values).most_common())
        elif all(isinstance(value, bool) for _, value in values):
            counts = counts_of((question, bool(value)) for question, value in values)
            mean, low, high = pass_rate(counts.values()) or (None, None, None)
        else:
            mean = fmean(float(value) for _, value in values)
        yield TraitScore(
            answerer=answerer,
            judge=judge,
            trait=trait,
            scored=len(values),
            mean=mean,
            low=low,
            high=high,
            labels=labels,
        )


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
    )
