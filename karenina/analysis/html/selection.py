"""Which answers matter most, for a page that cannot hold them all."""

from collections import Counter, defaultdict
from enum import IntEnum
from typing import TYPE_CHECKING, NamedTuple

from karenina.analysis.facts import Fact
from karenina.schemas.results import Outcome

if TYPE_CHECKING:
    from karenina.analysis.report import Report

LISTED = 25
"""So many of each kind, for each answerer, come before all else. No one kind then crowds the others off the page."""

Unit = tuple[str, str, int]


class Kind(IntEnum):
    DISPUTED = 0
    FAILED_BY_ALL = 1
    UNSCORED = 2
    WRONG = 3
    PENDING = 4
    OTHER = 5

    @property
    def words(self) -> str:
        return "passed or scored by rubric alone" if self is Kind.OTHER else self.name.lower().replace("_", " ")


class Answer(NamedTuple):
    """`facts` are its rows, one for each judge."""

    kind: Kind
    facts: list[Fact]


def most_telling_first(report: "Report") -> list[Answer]:
    """Within a kind, the answerers take turns."""
    units: dict[Unit, list[Fact]] = defaultdict(list)
    for fact in report.pool.facts:
        units[fact.unit].append(fact)
    suspects = {suspect.question_id: rank for rank, suspect in enumerate(report.failed_by_all)}
    turns: Counter[tuple[Kind, str]] = Counter()
    placed = []
    for unit in sorted(units, key=lambda unit: (unit[2], suspects.get(unit[0], 0))):
        kind = _kind(units[unit], is_suspect=unit[0] in suspects)
        turns[kind, unit[1]] += 1
        turn = turns[kind, unit[1]]
        placed.append(((turn > LISTED, kind, turn), Answer(kind, units[unit])))
    return [answer for _, answer in sorted(placed, key=lambda item: item[0])]


def _kind(facts: list[Fact], *, is_suspect: bool) -> Kind:
    outcomes = {fact.outcome for fact in facts}
    if len({fact.passed for fact in facts if fact.is_scored}) > 1:
        return Kind.DISPUTED
    if is_suspect:
        return Kind.FAILED_BY_ALL
    if Outcome.UNSCORED in outcomes:
        return Kind.UNSCORED
    if Outcome.WRONG in outcomes:
        return Kind.WRONG
    return Kind.PENDING if Outcome.PENDING in outcomes else Kind.OTHER
