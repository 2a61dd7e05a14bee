"""What the rows without a verdict allow. Nothing is assumed of them, since they may be the hardest or the easiest."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import chain, count
from statistics import fmean
from typing import TYPE_CHECKING, Self

from karenina.analysis.statistics import Count

if TYPE_CHECKING:
    from karenina.analysis.facts import Fact

RANGE_LEGEND = "A range is the rate if all unscored and pending rows were wrong, up to the rate if they all passed."


def allowed(passed: int, scored: int, missing: int) -> tuple[float, float] | tuple[None, None]:
    """The least and the most that a rate can be once the `missing` rows have verdicts."""
    total = scored + missing
    return (passed / total, (passed + missing) / total) if total else (None, None)


def counts_of(verdicts: Iterable[tuple[str, bool]]) -> dict[str, Count]:
    """By question id."""
    counts: dict[str, Count] = {}
    for question, has_passed in verdicts:
        passed, scored = counts.get(question, (0, 0))
        counts[question] = Count(passed + has_passed, scored + 1)
    return counts


@dataclass(frozen=True)
class Marks:
    """One answerer's rows before one judge, by question id."""

    scored: dict[str, Count]
    open: Counter[str]
    """The unscored and pending rows."""
    untried: int
    """The triples that have no row, so that their questions are not known."""
    replicates: int

    @classmethod
    def of(cls, facts: "Collection[Fact]", untried: int = 0, replicates: int = 1) -> Self:
        scored = counts_of((fact.question.id, fact.passed) for fact in facts if fact.is_scored)
        return cls(scored, Counter(fact.question.id for fact in facts if fact.is_open), untried, replicates)

    @property
    def is_open(self) -> bool:
        return bool(self.open or self.untried)

    def rows(self, question: str) -> int:
        return self.scored.get(question, (0, 0))[1] + self.open[question]

    def completed(self, *, passing: bool, rival: "Marks | None" = None) -> dict[str, Count]:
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


def consistency_allowed(worst: Iterable[Count], best: Iterable[Count]) -> tuple[float, float] | tuple[None, None]:
    """`worst` and `best` are the same questions, completed each way."""
    several = [(low, high) for low, high in zip(worst, best, strict=True) if low.scored > 1]
    if not several:
        return None, None
    must = (high.passed == 0 or low.passed == low.scored for low, high in several)
    may = (low.passed == 0 or high.passed == high.scored for low, high in several)
    return fmean(must), fmean(may)
