"""All that can be concluded from one or more runs."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from itertools import combinations
from statistics import fmean
from typing import Any, NamedTuple

from karenina.analysis.conversations import PathCount, have_parted, outcome_figures, paths_of
from karenina.analysis.gate import Gate
from karenina.analysis.labels import CorrectedGap, JudgeErrors, Label, Labelled, Relabelled
from karenina.analysis.rows import PooledRows, ReportRow, Unit, short_names
from karenina.analysis.scores import (
    KeywordScore,
    ModelUsage,
    Pair,
    QuestionCounts,
    Score,
    TraitComparison,
    TraitScore,
    Unanswered,
    by_pair,
    counts_by_pair,
    keyword_scores,
    score_of,
    trait_comparisons,
    trait_scores,
    unanswered_of,
    usage_of,
)
from karenina.analysis.stats import (
    ALPHA,
    Count,
    Paired,
    bonferroni,
    holm,
    kappa,
    paired_difference,
    questions_to_settle,
    sequential_difference,
    sequential_rate,
)
from karenina.display import counted, evidence_of, lead_of
from karenina.schemas.results.failure import traits_without_scores
from karenina.schemas.validation import some_of


@dataclass(frozen=True, kw_only=True)
class Dispute:
    """An answer that one of two judges passed and the other failed."""

    question_id: str
    answerer: str
    replicate: int
    passed_by: str


@dataclass(frozen=True, kw_only=True)
class DisputedAnswer:
    """An answer on which the judges differ, however many they are."""

    question_id: str
    answerer: str
    replicate: int
    passed_by: list[str]
    failed_by: list[str]


@dataclass(frozen=True, kw_only=True)
class Agreement:
    """How often two judges agree, over the `answers` that both scored."""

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


def agreement_of(rows: Sequence[ReportRow]) -> Iterator[Agreement]:
    verdicts: dict[str, dict[Unit, bool]] = defaultdict(dict)
    for row in rows:
        if row.is_scored:
            verdicts[row.judge][row.unit] = row.passed
    for a, b in combinations(verdicts, 2):
        if both := {unit: (passed, verdicts[b][unit]) for unit, passed in verdicts[a].items() if unit in verdicts[b]}:
            disputed = [
                Dispute(question_id=question, answerer=answerer, replicate=replicate, passed_by=a if first else b)
                for (question, answerer, replicate), (first, second) in both.items()
                if first != second
            ]
            rate = fmean(first == second for first, second in both.values())
            yield Agreement(a=a, b=b, answers=len(both), rate=rate, kappa=kappa(both.values()), disputed=disputed)


def _disputes(agreement: Sequence[Agreement]) -> Iterator[DisputedAnswer]:
    verdicts: dict[Unit, dict[str, bool]] = defaultdict(dict)
    for pair in agreement:
        for found in pair.disputed:
            unit = found.question_id, found.answerer, found.replicate
            verdicts[unit] |= {judge: judge == found.passed_by for judge in (pair.a, pair.b)}
    for (question, answerer, replicate), own in verdicts.items():
        passed, failed = ([judge for judge in own if own[judge] is side] for side in (True, False))
        yield DisputedAnswer(
            question_id=question, answerer=answerer, replicate=replicate, passed_by=passed, failed_by=failed
        )


def suspects_of(rows: Sequence[ReportRow], marks: Mapping[tuple[str, str], QuestionCounts]) -> list[Suspect]:
    """The likeliest to have a wrong ground truth come first: those on which the most answers agree.

    A question is left out if a row without a verdict might be a pass, or if nobody gave an answer. So is a turn
    to which only some answerers came.
    """
    cleared = {row.question.id for row in rows if row.passed or row.is_open}
    wrong: dict[str, list[ReportRow]] = defaultdict(list)
    for row in rows:
        if row.is_scored and row.question.id not in cleared:
            wrong[row.question.id].append(row)
    unfinished = [own for own in marks.values() if own.untried]
    answerers = {row.answerer for row in rows if row.turn}
    found = [
        _suspect(rows)
        for question, rows in wrong.items()
        if not rows[0].turn or {row.answerer for row in rows} == answerers
        if any(not row.cause for row in rows) and all(own.rows(question) >= own.replicates for own in unfinished)
    ]
    return sorted(found, key=lambda suspect: -suspect.agreeing)


def _suspect(rows: list[ReportRow]) -> Suspect:
    question, answers = rows[0].question, len({row.unit for row in rows})
    readings = {(row.unit, " ".join(row.reading.casefold().split())): row.reading for row in rows if row.reading}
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


# Answerer against answerer. A conclusion must hold however the rows without a verdict turn out.
_Counts = Mapping[str, Count]


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """Two answerers: `a` leads by `difference`, from `low` to `high`, over the `questions` that both scored."""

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
    difference_min: float = 0.0
    difference_max: float = 0.0
    """The difference if the rows without a verdict all went against `a`, and if they all went its way."""
    is_settled: bool = True
    """False if those rows could change whether there is a winner. There is then none."""
    more_questions: int | None = None
    """If it is too close to call: about how many more questions would show a gap of this size."""
    corrected: CorrectedGap | None = None

    @property
    def is_tie(self) -> bool:
        return math.isclose(self.difference, 0, abs_tol=1e-12)

    @property
    def what_would_settle(self) -> str:
        more = counted(self.more_questions or 0, "more question")
        return f"If the gap is as large as it looks, about {more} would settle it." if self.more_questions else ""

    @property
    def sequels(self) -> list[str]:
        """The sentences that follow the conclusion."""
        return list(filter(None, [self.what_would_settle, self.corrected.conclusion if self.corrected else ""]))

    @property
    def allowed_gap(self) -> str | None:
        """The gaps that rows without a verdict allow, in words. None if no row can move the gap."""
        if self.difference_min == self.difference_max:
            return None
        return f"{100 * self.difference_min:z.1f} to {100 * self.difference_max:z.1f} points"


class _Contest(NamedTuple):
    """Three paired tests of `a` against `b`: on the scored rows, and with the open rows at their worst and best.

    `seen`, the first, is None unless a question is scored for both.
    """

    a: str
    b: str
    pairs: list[tuple[Count, Count]]
    seen: Paired | None
    worst: Paired
    best: Paired


_Test = Callable[[Collection[tuple[Count, Count]]], Paired]


def comparisons_of(
    judge: str, marks: Mapping[str, QuestionCounts], labels: Mapping[str, str], *, stopped_early: bool = False
) -> Iterator[Comparison]:
    """Each pair of answerers, compared before one judge. `marks` are by answerer."""
    paired, adjust = (sequential_difference, bonferroni) if stopped_early else (paired_difference, holm)
    contests = [contest for a, b in combinations(marks, 2) if (contest := _contest(a, b, marks, paired))]
    as_seen = iter(adjust([c.seen.p_value for c in contests if c.seen]))
    at_worst = adjust([c.worst.p_value if c.worst.difference.value > 0 else 1.0 for c in contests])
    at_best = adjust([min(c.worst.p_value, c.best.p_value) for c in contests])
    for (a, b, pairs, test, worst, best), weakest, strongest in zip(contests, at_worst, at_best, strict=True):
        if test is None:
            continue
        adjusted = next(as_seen)
        has_won = max(adjusted, weakest) < ALPHA
        leads = [first.passed * second.scored - second.passed * first.scored for first, second in pairs]
        comparison = Comparison(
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
            winner=a if has_won else None,
            conclusion="",
            difference_min=worst.difference.value,
            difference_max=best.difference.value,
            is_settled=has_won or min(adjusted, strongest) >= ALPHA,
        )
        if comparison.is_settled and not (has_won or stopped_early):
            more = questions_to_settle(test, len(pairs), sum(map(bool, leads)), ALPHA / len(contests))
            comparison = replace(comparison, more_questions=more)
        yield replace(comparison, conclusion=_conclusion(labels[a], labels[b], comparison))


def _contest(a: str, b: str, marks: Mapping[str, QuestionCounts], test: _Test) -> _Contest | None:
    """The leader comes first. None if the two can have no question in common."""
    pairs = _paired(marks[a].scored, marks[b].scored)
    if math.fsum(first.passed / first.scored - second.passed / second.scored for first, second in pairs) < 0:
        a, b, pairs = b, a, [(second, first) for first, second in pairs]
    one, other, seen = marks[a], marks[b], test(pairs) if pairs else None
    if not (one.is_open or other.is_open):
        return _Contest(a, b, pairs, seen, seen, seen) if seen else None
    worst, best = (
        _paired(one.completed(passing=passing, rival=other), other.completed(passing=not passing, rival=one))
        for passing in (False, True)
    )
    return _Contest(a, b, pairs, seen, test(worst), test(best)) if worst and best else None


def _paired(first: _Counts, second: _Counts) -> list[tuple[Count, Count]]:
    return [(count, second[question]) for question, count in first.items() if question in second]


def _conclusion(a: str, b: str, found: Comparison) -> str:
    if not found.is_settled:
        gap = f" They allow {a} a lead of {found.allowed_gap}." if found.allowed_gap else ""
        return f"Whether {a} or {b} is better depends on rows that are unscored or pending.{gap}"
    evidence = evidence_of(found.low, found.high, found.p_adjusted, is_adjusted=found.p_adjusted != found.p_value)
    if found.winner:
        return f"{a} beats {b} by {lead_of(found.difference)} {evidence}."
    if found.allowed_gap and found.difference_min <= 0:
        return f"{a} and {b} are too close to call: unscored and pending rows allow {a} a lead of {found.allowed_gap}."
    if found.is_tie:
        return f"{a} and {b} are tied {evidence}."
    return f"{a} and {b} are too close to call: {a} leads by {lead_of(found.difference)} {evidence}."


@dataclass(frozen=True, kw_only=True, repr=False)
class Conclusions:
    """The tables of a report. Rates and differences are fractions. Models are named by their display strings."""

    rows: int
    questions: int
    notes: list[str]
    scores: list[Score]
    comparisons: list[Comparison]
    agreement: list[Agreement]
    keywords: list[KeywordScore]
    traits: list[TraitScore]
    usage: list[ModelUsage]
    failed_by_all: list[Suspect]
    labels: dict[str, str]
    """A shorter name for each model."""
    pool: PooledRows = field(compare=False)
    unanswered: list[Unanswered] = field(default_factory=list)
    disputes: list[DisputedAnswer] = field(default_factory=list)
    trait_comparisons: list[TraitComparison] = field(default_factory=list)
    outcomes: list[TraitScore] = field(default_factory=list)
    outcome_comparisons: list[TraitComparison] = field(default_factory=list)
    """Those of conversations, each of which counts once. `trait` is the outcome's name."""
    paths: list[PathCount] = field(default_factory=list)
    judge_errors: list[JudgeErrors] = field(default_factory=list)
    overruled: list[Relabelled] = field(default_factory=list)
    gate: Gate | None = None
    benchmark: str | None = None
    dates: str = ""
    """The day or days on which the rows were made."""

    @property
    def noun(self) -> str:
        """What `questions` counts."""
        return "scenario" if any(row.turn for row in self.pool.rows[:1]) else "question"

    def to_dict(self) -> dict[str, Any]:
        """What `karenina report --json` prints."""
        parts = {part.name: getattr(self, part.name) for part in fields(self) if part.name != "pool"}
        tables = {name: part for name, part in parts.items() if isinstance(part, list) and name != "notes"}
        gate = {"gate": asdict(self.gate)} if self.gate else {}
        return parts | {name: list(map(asdict, table)) for name, table in tables.items()} | gate

    def findings(self) -> Iterator[str]:
        """A sentence for each comparison."""
        has_judges = len({score.judge for score in self.scores}) > 1
        for pair in self.comparisons:
            yield " ".join([pair.conclusion, *pair.sequels]) + f" (Judge: {self.labels[pair.judge]})" * has_judges
        for scored in (*self.outcome_comparisons, *self.trait_comparisons):
            yield scored.conclusion + f" (Judge: {self.labels[scored.judge]})" * has_judges

    def __repr__(self) -> str:
        heading = f"<Report: {self.rows:,} rows, {self.questions:,} questions>"
        return "\n".join([heading, *(comparison.conclusion for comparison in self.comparisons)])


def conclusions_from(pooled: PooledRows) -> Conclusions:
    pairs = by_pair(pooled)
    marks = counts_by_pair(pooled, pairs)
    usage = list(usage_of(pooled.rows))
    labels = short_names([*(name for pair in pairs for name in pair), *(own.model for own in usage)])
    outcomes, outcome_comparisons = outcome_figures(pooled, labels)
    scores = [score_of(*pair, rows, marks[pair], pooled.untried.get(pair, 0)) for pair, rows in pairs.items()]
    if pooled.stopped_early:
        ends = (sequential_rate(own.scored.values()) or (None, None, None) for own in marks.values())
        scores = [replace(score, low=low, high=high) for score, (_, low, high) in zip(scores, ends, strict=True)]
    has_parted = len({answerer for answerer, _ in pairs}) > 1 and have_parted(pooled.rows)
    comparisons = [] if has_parted else list(_comparisons(marks, labels, stopped_early=pooled.stopped_early))
    traits, agreement = list(trait_scores(pairs, pooled.untried)), list(agreement_of(pooled.rows))
    days = sorted({row.timestamp[:10] for row in pooled.rows} - {""})
    return Conclusions(
        rows=len(pooled.rows),
        questions=len({row.question.scenario or row.question.id for row in pooled.rows}),
        notes=[*pooled.notes, *_caveats(scores, traits), *_why_uncompared(scores, comparisons, has_parted=has_parted)],
        scores=scores,
        comparisons=comparisons,
        agreement=agreement,
        keywords=[score for pair, rows in pairs.items() for score in keyword_scores(*pair, rows, marks[pair].untried)],
        traits=traits,
        usage=usage,
        outcomes=outcomes,
        outcome_comparisons=outcome_comparisons,
        paths=list(paths_of(pooled.rows)),
        failed_by_all=suspects_of(pooled.rows, marks),
        labels=labels,
        pool=pooled,
        unanswered=list(unanswered_of(pooled.rows)),
        disputes=list(_disputes(agreement)),
        trait_comparisons=list(trait_comparisons(pairs, traits, labels)),
        benchmark=", ".join(dict.fromkeys(filter(None, (source.benchmark for source in pooled.sources)))) or None,
        dates=" to ".join(dict.fromkeys(days[:1] + days[-1:])),
    )


_LABELLED_TURNS = "Labels change no path or outcome. A corrected figure takes each turn for a question of its own."


def conclusions_with_labels(pooled: PooledRows, labels: Sequence[Label]) -> Conclusions:
    """Labels that were picked by hand overrule their rows. Those drawn at random correct the judge's figures."""
    labelled = Labelled(pooled, labels)
    labelled.check()
    found = conclusions_from(labelled.overruling())
    gaps = labelled.corrected_gaps([(pair.a, pair.b, pair.judge) for pair in found.comparisons], found.labels)
    return replace(
        found,
        notes=[*found.notes, *labelled.notes(found.labels), *[_LABELLED_TURNS] * bool(found.paths)],
        scores=[replace(score, corrected=labelled.corrected(score.answerer, score.judge)) for score in found.scores],
        comparisons=[replace(pair, corrected=gaps.get((pair.a, pair.b, pair.judge))) for pair in found.comparisons],
        judge_errors=list(labelled.judge_errors()),
        overruled=labelled.overruled(),
    )


def _comparisons(
    marks: dict[Pair, QuestionCounts], labels: dict[str, str], *, stopped_early: bool
) -> Iterator[Comparison]:
    for judge in dict.fromkeys(judge for _, judge in marks):
        own = {pair[0]: found for pair, found in marks.items() if pair[1] == judge}
        yield from comparisons_of(judge, own, labels, stopped_early=stopped_early)


def _caveats(scores: list[Score], traits: list[TraitScore]) -> Iterator[str]:
    if pending := sum(score.pending for score in scores):
        yield f"The run is not finished, so these figures may change. Pending triples: {pending:,}."
    if unscored := sum(score.unscored for score in scores):
        left_out = counted(unscored, "row")
        yield f"The figures leave out {left_out} that could not be scored."
    scored = {score.trait for score in traits if score.scored}
    if never := traits_without_scores(dict.fromkeys(score.trait for score in traits), scored):
        yield f"No row has a score for {some_of(never)}. The rows' warnings say why."


def _why_uncompared(scores: list[Score], comparisons: list[Comparison], *, has_parted: bool) -> Iterator[str]:
    if has_parted:
        yield "The conversations took different paths, so answerers are compared by outcomes, and not by turns."
    elif not comparisons and len({score.answerer for score in scores if score.scored}) > 1:
        yield "No answerers are compared: no two have a question that the same judge scored."
