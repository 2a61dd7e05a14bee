"""Judge against judge, and every answerer against the ground truth."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import fmean

from karenina.analysis.facts import Fact
from karenina.analysis.ranges import Marks
from karenina.analysis.statistics import kappa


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


def suspects_of(facts: Sequence[Fact], marks: Mapping[tuple[str, str], Marks]) -> list[Suspect]:
    """The likeliest to have a wrong ground truth come first: those on which the most answers agree.

    A question is left out if a row without a verdict might be a pass.
    """
    cleared = {fact.question.id for fact in facts if fact.passed or fact.is_open}
    wrong: dict[str, list[Fact]] = defaultdict(list)
    for fact in facts:
        if fact.is_scored and fact.question.id not in cleared:
            wrong[fact.question.id].append(fact)
    unfinished = [own for own in marks.values() if own.untried]
    found = [
        _suspect(rows)
        for question, rows in wrong.items()
        if all(own.rows(question) >= own.replicates for own in unfinished)
    ]
    return sorted(found, key=lambda suspect: -suspect.agreeing)


def _suspect(facts: list[Fact]) -> Suspect:
    question, answers = facts[0].question, len({fact.unit for fact in facts})
    readings = {(fact.unit, " ".join(fact.reading.casefold().split())): fact.reading for fact in facts if fact.reading}
    folded, agreeing = next(iter(Counter(reading for _, reading in readings).most_common(1)), (None, 0))
    if agreeing == 1 and len({unit for unit, _ in readings}) > 1:
        # Of answers that all differ, none is the commonest.
        folded, agreeing = None, 0
    return Suspect(
        question_id=question.id,
        question=question.text,
        expected=question.expected,
        commonest=next((reading for (_, key), reading in readings.items() if key == folded), None),
        agreeing=agreeing,
        answers=answers,
    )
