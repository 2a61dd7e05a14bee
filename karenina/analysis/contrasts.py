"""Answerer against answerer, judge against judge, and every answerer against the ground truth."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from itertools import combinations
from statistics import fmean

from karenina.analysis.facts import Fact
from karenina.analysis.statistics import ALPHA, Count, Paired, holm, kappa, paired_difference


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


@dataclass(frozen=True, kw_only=True)
class Dispute:
    """An answer that one of two judges passed and the other failed."""

    question_id: str
    answerer: str
    replicate: int
    passed_by: str


@dataclass(frozen=True, kw_only=True)
class Agreement:
    """Over the `answers` that both judges scored."""

    a: str
    b: str
    answers: int
    rate: float
    kappa: float | None
    disputed: list[Dispute]


@dataclass(frozen=True, kw_only=True)
class Suspect:
    """A question that all of its `answers` failed. `agreeing` of them gave the `commonest` answer."""

    question_id: str
    question: str
    expected: str | None
    commonest: str | None
    agreeing: int
    answers: int


def comparisons_of(
    judge: str, counts: Mapping[str, dict[str, Count]], labels: Mapping[str, str]
) -> Iterator[Comparison]:
    """`counts` are by answerer, and then by question."""
    shared = dict(filter(None, (_leader_first(a, b, counts) for a, b in combinations(counts, 2))))
    tests = [paired_difference(pairs) for pairs in shared.values()]
    for ((a, b), pairs), test, adjusted in zip(shared.items(), tests, holm([t.p_value for t in tests]), strict=True):
        leads = [first.passed * second.scored - second.passed * first.scored for first, second in pairs]
        yield Comparison(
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
            winner=a if adjusted < ALPHA else None,
            conclusion=_conclusion(labels[a], labels[b], test, adjusted),
        )


def _leader_first(
    a: str, b: str, counts: Mapping[str, dict[str, Count]]
) -> tuple[tuple[str, str], list[tuple[Count, Count]]] | None:
    pairs = [(count, counts[b][question]) for question, count in counts[a].items() if question in counts[b]]
    if math.fsum(first.passed / first.scored - second.passed / second.scored for first, second in pairs) < 0:
        return (b, a), [(second, first) for first, second in pairs]
    return ((a, b), pairs) if pairs else None


def _conclusion(a: str, b: str, test: Paired, adjusted: float) -> str:
    gap, low, high = (100 * value for value in test.difference)
    evidence = (
        f"(95% CI {low:z.1f} to {high:.1f}, {'p' if adjusted == test.p_value else 'adjusted p'} {shown_p(adjusted)})"
    )
    if adjusted < ALPHA:
        return f"{a} beats {b} by {gap:.1f} points {evidence}."
    lead = f"{a} leads by {gap:.1f} points" if round(gap, 1) else "they are level"
    return f"{a} and {b} are too close to call: {lead} {evidence}."


def shown_p(p: float) -> str:
    return "< 0.0001" if p < 0.0001 else f"= {p:.3g}"


def agreement_of(facts: Sequence[Fact]) -> Iterator[Agreement]:
    verdicts: dict[str, dict[tuple[str, str, int], bool]] = defaultdict(dict)
    for fact in facts:
        if fact.is_scored:
            verdicts[fact.judge][fact.unit] = fact.passed
    for a, b in combinations(verdicts, 2):
        if both := {unit: (passed, verdicts[b][unit]) for unit, passed in verdicts[a].items() if unit in verdicts[b]}:
            disputed = [
                Dispute(question_id=question, answerer=answerer, replicate=replicate, passed_by=a if first else b)
                for (question, answerer, replicate), (first, second) in both.items()
                if first != second
            ]
            rate = fmean(first == second for first, second in both.values())
            yield Agreement(a=a, b=b, answers=len(both), rate=rate, kappa=kappa(both.values()), disputed=disputed)


def suspects_of(facts: Sequence[Fact], unfinished: Set[str]) -> list[Suspect]:
    """The likeliest to have a wrong ground truth come first: those on which the most answers agree.

    `unfinished` are the answerers that have yet to try some questions.
    """
    passed = {fact.question.id for fact in facts if fact.passed}
    others: dict[str, list[Fact]] = defaultdict(list)
    for fact in facts:
        if fact.question.id not in passed:
            others[fact.question.id].append(fact)
    found = []
    for rows in others.values():
        wrong = [fact for fact in rows if fact.is_scored]
        if {fact.answerer for fact in wrong} == {fact.answerer for fact in rows} | unfinished:
            found.append(_suspect(wrong))
    return sorted(found, key=lambda suspect: -suspect.agreeing)


def _suspect(facts: list[Fact]) -> Suspect:
    question, readings = facts[0].question, dict.fromkeys((fact.unit, fact.reading) for fact in facts)
    commonest, agreeing = next(iter(Counter(reading for _, reading in readings if reading).most_common(1)), (None, 0))
    return Suspect(
        question_id=question.id,
        question=question.text,
        expected=question.expected,
        commonest=commonest,
        agreeing=agreeing,
        answers=len({unit for unit, _ in readings}),
    )
