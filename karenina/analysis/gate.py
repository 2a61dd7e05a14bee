"""The gate of a build: whether pass rates have fallen since a baseline, or are under a floor."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from statistics import fmean
from typing import NamedTuple, TypeVar

from msgspec import structs

from karenina.analysis.conversations import as_wholes
from karenina.analysis.rows import PooledRows, ReportQuestion, is_numbered, short_names, superseded
from karenina.analysis.scores import Pair, QuestionCounts, Score, by_pair, counts_by_pair, score_of
from karenina.analysis.stats import Count, holm, paired_difference
from karenina.display import counted, lead_of, percent, shown_p
from karenina.exceptions import InputError
from karenina.schemas.results import Outcome
from karenina.schemas.validation import some_of

T = TypeVar("T")

# The test is one-sided, as only a fall matters. Its level keeps false alarms under 5% even where it is approximate.
_LEVEL = 0.04
_PRECISION = 1e-9


@dataclass(frozen=True, kw_only=True)
class Flip:
    """A question on which a run did better or worse than its baseline. The figures are its shares of passes."""

    question_id: str
    question: str
    before: float
    now: float


@dataclass(frozen=True, kw_only=True)
class Change:
    """One answerer before one judge, against the baseline, over the `questions` that both runs have scored."""

    answerer: str
    judge: str
    baseline_answerer: str
    questions: int
    before: float | None
    now: float | None
    difference: float | None
    low: float | None
    high: float | None
    unknown: int
    """The baseline's questions on which a verdict is lacking, in either run."""
    difference_min: float
    """The lower of that and the difference with the lacking verdicts filled in. The gate goes by this."""
    p_value: float
    """The one-sided chance of such a fall if nothing had changed, adjusted by Holm's method over the changes."""
    fell: list[Flip]
    rose: list[Flip]
    fails: bool
    conclusion: str


@dataclass(frozen=True, kw_only=True)
class Gate:
    """Whether a run holds against its baseline and thresholds, and why."""

    passed: bool
    failures: list[str]
    changes: list[Change]
    notes: list[str]

    @property
    def headline(self) -> str:
        return "The gate passes" if self.passed else "The gate fails"

    @property
    def sentences(self) -> list[str]:
        return [*self.failures, *(change.conclusion for change in self.changes if not change.fails), *self.notes]


def gate_of(
    now: PooledRows,
    scores: Iterable[Score],
    baseline: PooledRows | None,
    max_drop: float | None,
    min_pass_rate: float | None,
) -> Gate:
    """The thresholds are fractions. With a `max_drop`, the size of a fall decides, and not its significance."""
    for source in (source for source in now.sources if source.is_superseded):
        raise InputError(superseded(source))
    # In a scenario, a wrong answer may lead on to easy turns, and so raise the share of turns that pass.
    if counts_wholes := not all(is_numbered(row.question.path) for row in now.rows):
        now, baseline = as_wholes(now), baseline and as_wholes(baseline)
        marks = counts_by_pair(now, pairs := by_pair(now))
        scores = [score_of(*pair, rows, marks[pair], now.untried.get(pair, 0)) for pair, rows in pairs.items()]
    changes, notes = _Pairing(now, baseline).changes(max_drop) if baseline else ([], [])
    notes += ["The gate counts conversations. One passes if every graded turn passed."] * counts_wholes
    failures = [change.conclusion for change in changes if change.fails]
    if min_pass_rate is not None:
        failures += _under(min_pass_rate, [score for score in scores if score.rate_min is not None])
    return Gate(passed=not failures, failures=failures, changes=changes, notes=notes)


def _titles(pairs: Iterable[Pair]) -> dict[Pair, str]:
    pairs = list(pairs)
    names, has_judges = short_names(name for pair in pairs for name in pair), len({judge for _, judge in pairs}) > 1
    return {(a, judge): names[a] + f", as judged by {names[judge]}," * has_judges for a, judge in pairs}


def _under(floor: float, scores: list[Score]) -> Iterator[str]:
    if not scores:
        raise InputError("--min-pass-rate: these results have no pass rate, as only a rubric was scored")
    for score, name in zip(scores, _titles((s.answerer, s.judge) for s in scores).values(), strict=True):
        if (score.rate_min or 0) < floor - _PRECISION:
            rate = f"has a pass rate of {percent(score.rate)}"
            if score.is_open:
                rate = f"has rows without a verdict, and is sure of only {percent(score.rate_min)}"
            yield f"{name} {rate}, which is under {percent(floor)}."


def _share(count: Count) -> float:
    return count.passed / count.scored


class _Side(NamedTuple):
    """One answerer's rows before one judge: those that have a verdict, and all with the unscored ones as wrong."""

    scored: dict[str, Count]
    sure: QuestionCounts


class _Pairing:
    """Two runs, with the baseline's questions under the ids that they have now."""

    def __init__(self, now: PooledRows, baseline: PooledRows) -> None:
        self._files = [", ".join(source.name for source in run.sources) for run in (now, baseline)]
        self._questions = _questions_of(now)
        self._ids = _ids_now(_questions_of(baseline), self._questions)
        if self._questions.keys().isdisjoint(self._ids.values()):
            raise InputError(f"{' and '.join(self._files)} share no question, so they cannot be compared")
        # With more replicates on one side, the gaps would be lopsided even if nothing had changed.
        self._replicates = sorted(max(row.replicate for row in run.rows) for run in (now, baseline))
        self._now, self._before = (_sides(*run, self._replicates[0]) for run in ((now, {}), (baseline, self._ids)))

    def changes(self, max_drop: float | None) -> tuple[list[Change], list[str]]:
        answerers, judges = (_matched([p[at] for p in self._before], [p[at] for p in self._now]) for at in (0, 1))
        for at, (role, found) in enumerate((("answerer", answerers), ("judge", judges))):
            if self._before and self._now and not found:
                now, before = (some_of(short_names(p[at] for p in side).values()) for side in (self._now, self._before))
                raise InputError(
                    f"{' and '.join(self._files)} share no {role}: one has {now}, and the other {before}. "
                    "Models pair by name, and only one may have been replaced."
                )
        paired = {(a, j): (answerers.get(a, a), judges[j]) for a, j in self._before if j in judges}
        titles = _titles(paired.values())
        changes = [self._change(old, new) for old, new in paired.items()]
        if not any(change.questions or change.difference_min < 0 for change in changes):
            raise InputError(f"{' and '.join(self._files)} share no question that has a verdict. The gate needs some.")
        adjusted = [replace(c, p_value=p) for c, p in zip(changes, holm([c.p_value for c in changes]), strict=True)]
        judged = [_judged(change, titles[change.answerer, change.judge], max_drop) for change in adjusted]
        return judged, list(self._notes(paired))

    def _change(self, old: Pair, new: Pair) -> Change:
        before, now = self._before[old], self._now.get(new) or _Side({}, QuestionCounts.of([]))
        best = before.sure.completed(passing=True, rival=now.sure)
        worst = now.sure.completed(passing=False, rival=before.sure)
        bounds = {key: (worst.get(key, Count(0, 1)), count) for key, count in best.items()}
        scored = {key: (now.scored[key], count) for key, count in before.scored.items() if key in now.scored}
        flips = [
            Flip(question_id=key, question=self._questions[key].text, before=_share(was), now=_share(count))
            for key, (count, was) in scored.items()
            if _share(count) != _share(was)
        ]
        # Newly unscored rows could hide a fall from the first of these, and newly scored ones from the second.
        tests = [
            paired_difference(pairs.values()) for pairs in ([scored] if scored == bounds else [scored, bounds]) if pairs
        ]
        p_values = [test.p_value / 2 if test.difference.value < 0 else 1 - test.p_value / 2 for test in tests]
        difference, low, high = tests[0].difference if scored else (None, None, None)
        return Change(
            answerer=new[0],
            judge=new[1],
            baseline_answerer=old[0],
            questions=len(scored),
            before=fmean(_share(was) for _, was in scored.values()) if scored else None,
            now=fmean(_share(count) for count, _ in scored.values()) if scored else None,
            difference=difference,
            low=low,
            high=high,
            unknown=sum(scored.get(key) != bound for key, bound in bounds.items()),
            difference_min=min(test.difference.value for test in tests),
            p_value=min(1.0, len(tests) * min(p_values)),
            fell=[flip for flip in flips if flip.now < flip.before],
            rose=[flip for flip in flips if flip.now > flip.before],
            fails=False,
            conclusion="",
        )

    def _notes(self, paired: Mapping[Pair, Pair]) -> Iterator[str]:
        names = short_names(name for pair in (*self._before, *self._now) for name in pair)
        renamed = {(was, now) for pair in paired.items() for was, now in zip(*pair, strict=True) if was != now}
        for was, now in sorted(renamed):
            yield f"{names[now]} is compared with the baseline's {names[was]}."
        used = {name for pair in paired.items() for side in pair for name in side}
        if idle := [short for name, short in names.items() if name not in used]:
            yield f"In only one of the runs, and not compared: {', '.join(idle)}."
        if new := len(self._questions.keys() - self._ids.values()):
            yield f"Not in the baseline, and not compared: {counted(new, 'question')}."
        if self._replicates[0] < self._replicates[1]:
            yield f"The runs differ in their replicates, so only the first {self._replicates[0]:,} of each is compared."


def _questions_of(run: PooledRows) -> dict[str, ReportQuestion]:
    """A conversation goes by its first turn."""
    return {row.cluster: row.question for row in run.rows if len(row.question.path) <= 1}


def _ids_now(before: Mapping[str, ReportQuestion], now: Mapping[str, ReportQuestion]) -> dict[str, str]:
    """A question is the same if its text is. Its id only chooses among those that share a text."""
    uses = Counter(question.text for questions in (before, now) for question in questions.values())
    by_text = {question.text: key for key, question in now.items() if uses[question.text] == 2}
    return {
        key: key if key in now and now[key].text == question.text else by_text.get(question.text, f"\0 {key}")
        for key, question in before.items()
    }


def _sides(run: PooledRows, ids: Mapping[str, str], replicates: int) -> dict[Pair, _Side]:
    def renamed(counts: Mapping[str, T]) -> dict[str, T]:
        return {ids.get(key, key): count for key, count in counts.items()}

    rows = [row for row in run.rows if row.replicate <= replicates]
    as_wrong = [structs.replace(row, outcome=Outcome.WRONG) if row.outcome is Outcome.UNSCORED else row for row in rows]
    seen, sure = (counts_by_pair(own := replace(run, rows=each), by_pair(own)) for each in (rows, as_wrong))
    return {
        pair: _Side(
            renamed(seen[pair].scored),
            replace(counts, scored=renamed(counts.scored), open=Counter(renamed(counts.open))),
        )
        for pair, counts in sure.items()
        if counts.scored or counts.is_open
    }


def _matched(before: Iterable[str], now: Iterable[str]) -> dict[str, str]:
    """Models pair by name. If that leaves one on each side, the new one has taken the old one's place."""
    old, new = set(before), set(now)
    replaced = dict(zip(old - new, new - old, strict=True)) if len(old - new) == len(new - old) == 1 else {}
    return {name: name for name in old & new} | replaced


def _judged(change: Change, name: str, max_drop: float | None) -> Change:
    fall = -change.difference_min
    fails = change.p_value < _LEVEL if max_drop is None else fall > max_drop + _PRECISION
    limit = "chance explains" if max_drop is None else f"the {100 * max_drop:g} points allowed"
    if change.difference is None:
        said = f"{name} has no question with a verdict in both runs."
    elif abs(change.difference) < _PRECISION:
        said = f"{name} stays at {percent(change.now)}."
    else:
        move = f"{'fell' if change.difference < 0 else 'rose'} by {lead_of(abs(change.difference))}"
        said = f"{name} {move}, from {percent(change.before)} to {percent(change.now)}"
        if change.difference < 0 and not change.unknown:
            evidence = f" (one-sided p {shown_p(change.p_value)})" * (max_drop is None)
            said += f"{evidence}, which is {'no ' * (not fails)}more than {limit}"
        said += "."
    if change.unknown and fall > _PRECISION:
        said += (
            f" With {counted(change.unknown, 'question')} unscored, pending or missing, it has fallen by up to "
            f"{lead_of(fall)}, which is {'no ' * (not fails)}more than {limit}."
        )
    return replace(change, fails=fails, conclusion=said)
