"""How each answerer did on each trait of a rubric, and how many rows got no score for it."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from karenina.analysis.facts import Fact
from karenina.analysis.ranges import allowed, counts_of
from karenina.analysis.statistics import pass_rate
from karenina.schemas.results.contents import traits_without_scores

_Pair = tuple[str, str]
_Values = list[tuple[str, bool | float | str]]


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
    missing: int = 0
    """The rows that have no score for it: the trait failed there, or the row has not reached its rubric."""
    mean_min: float | None = None
    mean_max: float | None = None
    """The share of yes if the missing scores were all no, and if they were all yes."""


def trait_scores(pairs: Mapping[_Pair, Sequence[Fact]], untried: Mapping[_Pair, int]) -> Iterator[TraitScore]:
    # A row that ended before its rubric does not name its traits, so the other rows say which it would have had.
    of_question: dict[str, dict[str, None]] = defaultdict(dict)
    for fact in (fact for facts in pairs.values() for fact in facts if fact.traits or not fact.missed_rubric):
        of_question[fact.question.id] |= dict.fromkeys(map(_whole, fact.traits or ()))
    uses = Counter(trait for traits in of_question.values() for trait in traits)
    of_all = [trait for trait, questions in uses.items() if questions == len(of_question)]
    for pair, facts in pairs.items():
        found: dict[str, _Values] = defaultdict(list)
        missing = Counter(dict.fromkeys(of_all, untried[pair]) if untried.get(pair) else {})
        for fact in facts:
            if fact.missed_rubric and not fact.traits:
                missing.update(list(of_question.get(fact.question.id, of_all)))
            for trait, value in (fact.traits or {}).items():
                if value is None:
                    missing[trait] += 1
                else:
                    found[trait].append((fact.question.id, value))
        for trait in [*found, *traits_without_scores(missing, found)]:
            lacking = sum(missing[name] for name in {trait, _whole(trait)})
            values = found.get(trait, [])
            score = TraitScore(answerer=pair[0], judge=pair[1], trait=trait, scored=len(values), missing=lacking)
            yield _with_figures(score, values) if values else score


def _whole(name: str) -> str:
    """The trait that a metric or a field is part of."""
    return name.partition(".")[0]


def _with_figures(score: TraitScore, values: _Values) -> TraitScore:
    if any(isinstance(value, str) for _, value in values):
        return replace(score, labels=dict(Counter(str(value) for _, value in values).most_common()))
    if not all(isinstance(value, bool) for _, value in values):
        return replace(score, mean=fmean(float(value) for _, value in values))
    counts = counts_of((question, bool(value)) for question, value in values).values()
    mean, low, high = pass_rate(counts) or (None, None, None)
    least, most = allowed(sum(count.passed for count in counts), score.scored, score.missing)
    return replace(score, mean=mean, low=low, high=high, mean_min=least, mean_max=most)
