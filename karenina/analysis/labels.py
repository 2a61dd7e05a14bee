"""People's labels: drawing answers for them to label, and what their labels say about the judge and the scores."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist, fmean
from typing import NamedTuple

import msgspec

from karenina.analysis.rows import PooledRows, ReportRow, answer_text, digest_of, short_names
from karenina.analysis.scores import CorrectedRate, Pair, counts_of
from karenina.analysis.stats import ALPHA, GAP_PADDING, RATE_PADDING, Rectified, holm, pass_rate, rectified
from karenina.analysis.verdicts import questions_called
from karenina.display import counted, evidence_of, lead_of, percent, span
from karenina.exceptions import InputError
from karenina.schemas.results import Outcome

FEWEST_LABELS = 10
"""With fewer labels of an answerer than this, its figures are not corrected."""
# An answerer that a sheet's sample was not drawn from still has the answers that it shares with another. Those are the
# short and easy ones, so a sample counts for it only if it holds this share of its answers to the sample's questions.
_COVERAGE = 0.95


@dataclass(frozen=True, kw_only=True)
class Label:
    """A line of a sheet of labels. It names its answer by `answer_id`, or else by the other texts."""

    sheet: str
    place: str
    correct: bool | None
    is_random: bool
    question_id: str = ""
    answer_id: str = ""
    answer: str | None = None
    answerer: str = ""


def answer_id(row: ReportRow) -> str:
    """It stands for an answer's text under its question. The letter keeps a spreadsheet from taking it for a number."""
    # Pooling adds a file's name to an id that two files use for different questions.
    stored_id = row.question.id.partition(" [")[0]
    return f"a{digest_of(f'{stored_id} {row.question.text} {row.answer}'):014x}"


def can_be_labelled(row: ReportRow) -> bool:
    return row.is_scored or (row.is_rated and row.outcome is Outcome.UNSCORED and bool(row.answer))


def _first_answers(rows: Iterable[ReportRow]) -> dict[str, dict[str, ReportRow]]:
    """For each question and answerer, a row of its first replicate. Replicates are alike, so that is a fair draw."""
    found: dict[str, dict[str, ReportRow]] = defaultdict(dict)
    for row in filter(can_be_labelled, rows):
        if found[row.question.id].setdefault(row.answerer, row).replicate > row.replicate:
            found[row.question.id][row.answerer] = row
    return found


def drawn(rows: Iterable[ReportRow], size: int, seed: int, *, every_replicate: bool = False) -> list[ReportRow]:
    """A row for each of so many different answers: those of all answerers, to questions in a random order.

    A larger sample with the same seed begins with the smaller one.
    """
    first = (row for own in _first_answers(rows).values() for row in own.values())
    answers = {answer_id(row): row for row in (filter(can_be_labelled, rows) if every_replicate else first)}

    def place(key: str) -> tuple[int, int]:
        return digest_of(f"{seed} {answers[key].question.id}"), digest_of(f"{seed} {key}")

    return [answers[key] for key in sorted(answers, key=place)[:size]]


@dataclass(frozen=True, kw_only=True)
class Relabelled:
    """A row on which a person differs from the judge. `correct` is the person's word."""

    question_id: str
    answerer: str
    judge: str
    replicate: int
    correct: bool


@dataclass(frozen=True, kw_only=True)
class ErrorRate:
    """The judge erred on `count` out `of` so many answers."""

    count: int
    of: int
    rate: float | None
    low: float | None
    high: float | None

    def cells(self) -> list[str]:
        return [f"{self.count:,}/{self.of:,}", percent(self.rate), span(self.low, self.high)]


@dataclass(frozen=True, kw_only=True)
class JudgeErrors:
    """In the random sample: the answers that people call wrong and the judge passed, and the reverse."""

    judge: str
    false_passes: ErrorRate
    false_fails: ErrorRate
    rows: list[Relabelled]


@dataclass(frozen=True, kw_only=True)
class CorrectedGap:
    """A comparison as people would have found it, from the `questions` on which both answers have a label."""

    difference: float
    low: float
    high: float
    p_value: float
    p_adjusted: float
    questions: int
    winner: str | None
    conclusion: str


class _Sample(NamedTuple):
    """One answerer before one judge, by question."""

    verdicts: dict[str, float]
    labelled: dict[str, tuple[float, float]]
    unknown: float
    """The share of its rows that have no answer to label."""


_Key = tuple[str, int]


def _key(row: ReportRow) -> _Key:
    return row.question.id, row.answer


def _verdict(row: ReportRow) -> float:
    """The estimate is fair whatever stands for a verdict, so the labels speak for unscored answers too."""
    return float(row.passed) if row.is_scored else 0.5


class Labelled:
    """Rows with the labels that belong to their answers."""

    def __init__(self, pooled: PooledRows, labels: Sequence[Label]) -> None:
        self._pooled, self._labels = pooled, labels
        self._rows = list(filter(can_be_labelled, pooled.rows))
        self._random: dict[_Key, Label] = {}
        self._by_hand: dict[_Key, Label] = {}
        self._strays: list[Label] = []
        self._unnamed: dict[Label, _Key] = {}
        """The labels that give only a question, each with the answer that it is taken for."""
        self._drawn: dict[str, set[_Key]] = defaultdict(set)
        self._asked: dict[str, set[str]] = defaultdict(set)
        """By sheet: the answers and the questions of its random sample, whether or not they have a label yet."""
        finder = _Finder(self._rows)
        for label in labels:
            self._add(label, finder.key_of(label))
        self._samples = dict(self._sampled())

    def _add(self, label: Label, key: _Key | None) -> None:
        if label.is_random:
            self._asked[label.sheet].add(key[0] if key else label.question_id)
            self._drawn[label.sheet].update([key] if key else [])
        if label.correct is None:
            return
        if key is None:
            self._strays.append(label)
            return
        if (other := self._random.get(key) or self._by_hand.get(key)) and other.correct != label.correct:
            raise InputError(
                f"{label.sheet}, {label.place}: contradicts {other.sheet}, {other.place}, which labels the same answer"
            )
        (self._random if label.is_random else self._by_hand)[key] = label
        if not label.answer_id and label.answer is None:
            self._unnamed[label] = key

    def check_against(self, other: "Labelled") -> None:
        """Raise if a label would be taken for one answer here, and for a different one in another run."""
        for label, (_, answer) in self._unnamed.items():
            if other._unnamed.get(label, ("", answer))[1] != answer:
                raise InputError(
                    f"{label.sheet}, {label.place}: does not say which answer it is of, and the two runs' answers "
                    'differ. Add the text in a column "answer", or write the line with karenina review --id.'
                )

    def check(self) -> None:
        sheets = ", ".join(dict.fromkeys(label.sheet for label in self._labels))
        if self._strays and not (self._random or self._by_hand):
            raise InputError(
                f"{sheets}: no label is of an answer in these results. The one in {self._strays[0].place} has another "
                "question_id, or not the very same answer. karenina review writes lines that fit."
            )
        if not (self._random or self._by_hand):
            raise InputError(f'{sheets}: has no label yet. Write yes or no in its column "correct".')

    def _sampled(self) -> Iterator[tuple[Pair, _Sample]]:
        first = _first_answers(self._rows)
        totals = Counter((row.answerer, row.judge) for row in self._pooled.rows if row.is_rated)
        totals.update(self._pooled.untried)
        pairs: dict[Pair, dict[str, list[ReportRow]]] = defaultdict(lambda: defaultdict(list))
        for row in self._rows:
            pairs[row.answerer, row.judge][row.question.id].append(row)
        for (answerer, judge), own in pairs.items():
            labelled = {}
            for sheet, asked in self._asked.items():
                answers = [first[question][answerer] for question in asked if answerer in first.get(question, ())]
                held = [row for row in answers if _key(row) in self._drawn[sheet]]
                # The sample may end among the answers to its last question.
                for answer in held if len(held) + 1 >= _COVERAGE * len(answers) else ():
                    for row in own.get(answer.question.id, ()):
                        if row.replicate == answer.replicate and (label := self._random.get(_key(row))):
                            labelled[row.question.id] = _verdict(row), float(bool(label.correct))
            verdicts = {question: fmean(map(_verdict, rows)) for question, rows in own.items()}
            unknown = 1 - sum(map(len, own.values())) / totals[answerer, judge]
            yield (answerer, judge), _Sample(verdicts, dict(sorted(labelled.items())), unknown)

    def corrected(self, answerer: str, judge: str) -> CorrectedRate | None:
        sample = self._samples.get((answerer, judge))
        if sample is None or len(sample.labelled) < FEWEST_LABELS:
            return None
        rate, low, high = rectified(sample.verdicts.values(), [*sample.labelled.values()], RATE_PADDING).estimate
        # Nothing is assumed of the rows that have no answer yet.
        known = 1 - sample.unknown
        return CorrectedRate(
            rate=rate, low=low * known, high=high * known + sample.unknown, labels=len(sample.labelled)
        )

    def corrected_gaps(
        self, contests: Iterable[tuple[str, str, str]], names: Mapping[str, str]
    ) -> dict[tuple[str, str, str], CorrectedGap]:
        """For each two answerers and a judge that have labels enough."""
        by_judge: dict[str, dict[tuple[str, str], tuple[Rectified, int]]] = defaultdict(dict)
        for a, b, judge in contests:
            if (one := self._samples.get((a, judge))) and (other := self._samples.get((b, judge))):
                gaps = [own - other.verdicts[key] for key, own in one.verdicts.items() if key in other.verdicts]
                both = [(own, other.labelled[key]) for key, own in one.labelled.items() if key in other.labelled]
                if len(both) >= FEWEST_LABELS:
                    labelled = [(own[0] - theirs[0], own[1] - theirs[1]) for own, theirs in both]
                    found = rectified(gaps, labelled, GAP_PADDING)
                    by_judge[judge][a, b] = _widened(found, one.unknown + other.unknown), len(both)
        corrected = {}
        for judge, own in by_judge.items():
            p_values = [2 * NormalDist().cdf(-abs(found.centre) / found.standard_error) for found, _ in own.values()]
            for ((a, b), (found, questions)), p, adjusted in zip(own.items(), p_values, holm(p_values), strict=True):
                corrected[a, b, judge] = _corrected_gap(a, b, names, found, questions, (p, adjusted))
        return corrected

    def judge_errors(self) -> Iterator[JudgeErrors]:
        answers: dict[str, dict[_Key, ReportRow]] = defaultdict(dict)
        misjudged: dict[str, list[Relabelled]] = defaultdict(list)
        for row in self._rows:
            if row.is_scored and (label := self._random.get(_key(row))):
                answers[row.judge].setdefault(_key(row), row)
                misjudged[row.judge] += [_relabelled(row, label)] * (row.passed != label.correct)
        for judge, own in answers.items():
            passes, fails = (
                _error_rate(
                    (key[0], row.passed != side) for key, row in own.items() if self._random[key].correct is side
                )
                for side in (False, True)
            )
            yield JudgeErrors(judge=judge, false_passes=passes, false_fails=fails, rows=misjudged[judge])

    def _overrules(self, row: ReportRow) -> Label | None:
        label = self._by_hand.get(_key(row))
        return label if label and can_be_labelled(row) and (not row.is_scored or row.passed != label.correct) else None

    def overruled(self) -> list[Relabelled]:
        return [_relabelled(row, label) for row in self._rows if (label := self._overrules(row))]

    def overruling(self) -> PooledRows:
        """The rows, with the verdicts that labels picked by hand give them."""

        def relabelled(row: ReportRow, label: Label) -> ReportRow:
            outcome = Outcome.PASSED if label.correct else Outcome.WRONG
            return msgspec.structs.replace(row, outcome=outcome, cause=None, is_overruled=True)

        rows = [relabelled(row, label) if (label := self._overrules(row)) else row for row in self._pooled.rows]
        return replace(self._pooled, rows=rows)

    def notes(self, names: Mapping[str, str]) -> Iterator[str]:
        if self._by_hand:
            yield (
                f"Labels picked by hand: {len(self._by_hand):,}. They stay out of the corrected figures, and overrule "
                f"{counted(len(self.overruled()), 'row')}."
            )
        if self._unnamed:
            unnamed = counted(len(self._unnamed), "label")
            yield f"Taken to be of these very results, as the sheet does not give their answers: {unnamed}."
        if self._by_hand and not self._asked:
            yield 'Corrected figures need a random sample, whose lines say "random" in a column "picked".'
        if strays := self._strays:
            where = f"{strays[0].sheet}, {strays[0].place}"
            yield f"Left out, as these results lack their answers: {counted(len(strays), 'label')}, as in {where}."
        if self._random and (blank := len(set().union(*self._drawn.values()) - self._random.keys())):
            yield f"The sample has {counted(blank, 'answer')} with no label, taken to be like those that have one."
        covered = {answerer for (answerer, _), sample in self._samples.items() if len(sample.labelled) >= FEWEST_LABELS}
        lacking = dict.fromkeys(names[answerer] for answerer, _ in self._samples if answerer not in covered)
        if self._asked and lacking:
            yield (
                f"Not corrected: {', '.join(lacking)}. That takes {FEWEST_LABELS} labels from a sample of the "
                "answerer's own answers, with no lines deleted. To skip a line, leave it blank."
            )


def _relabelled(row: ReportRow, label: Label) -> Relabelled:
    question, answerer, replicate = row.unit
    return Relabelled(
        question_id=question, answerer=answerer, judge=row.judge, replicate=replicate, correct=bool(label.correct)
    )


def _error_rate(errors: Iterable[tuple[str, bool]]) -> ErrorRate:
    counts = counts_of(errors).values()
    rate, low, high = pass_rate(counts) or (None, None, None)
    return ErrorRate(count=sum(n for n, _ in counts), of=sum(n for _, n in counts), rate=rate, low=low, high=high)


def _widened(found: Rectified, unknown: float) -> Rectified:
    """A gap that allows for the rows with no answer, which could each go either way."""
    (gap, low, high), reach = found.estimate, 2 * unknown
    centre = max(0.0, found.centre - reach) + min(0.0, found.centre + reach)
    estimate = found.estimate._replace(value=gap, low=max(-1.0, low - reach), high=min(1.0, high + reach))
    return found._replace(estimate=estimate, centre=centre)


def _corrected_gap(
    a: str, b: str, names: Mapping[str, str], found: Rectified, questions: int, p: tuple[float, float]
) -> CorrectedGap:
    gap, low, high = found.estimate
    leader, other, ends = (a, b, (low, high)) if gap >= 0 else (b, a, (-high, -low))
    has_won = p[1] < ALPHA and ends[0] > 0
    first, second, evidence = names[leader], names[other], evidence_of(*ends, p[1], is_adjusted=p[0] != p[1])
    if has_won:
        said = f"{first} beats {second} by {lead_of(abs(gap))}"
    else:
        standing = f"too close to call: {first} leads by {lead_of(abs(gap))}" if round(gap, 12) else "tied"
        said = f"{first} and {second} are {standing}"
    return CorrectedGap(
        difference=gap,
        low=low,
        high=high,
        p_value=p[0],
        p_adjusted=p[1],
        questions=questions,
        winner=leader if has_won else None,
        conclusion=f"Corrected by people's labels, {said} {evidence}.",
    )


class _Finder:
    """Finds the answer that a label is of. A spreadsheet may have changed any cell but `answer_id`."""

    def __init__(self, rows: Sequence[ReportRow]) -> None:
        self._by_id = {answer_id(row): _key(row) for row in rows}
        self._by_question: dict[str, list[ReportRow]] = defaultdict(list)
        for row in rows:
            self._by_question[row.question.id].append(row)
        self._names = short_names(dict.fromkeys(row.answerer for row in rows))

    def key_of(self, label: Label) -> _Key | None:
        rows = self._by_question.get(label.question_id, [])
        if (
            not rows
            and not label.answer_id
            and len(ends := questions_called(label.question_id, self._by_question)) == 1
        ):
            rows = self._by_question[ends[0]]
        if key := self._by_id.get(label.answer_id.lower()):
            if rows and key[0] != label.question_id and _number(key[0]) != _number(label.question_id):
                raise InputError(
                    f"{label.sheet}, {label.place}: its answer_id is of another question than its question_id. "
                    'If the line is a copy, empty its "answer_id" and "picked".'
                )
            return key
        if label.answer is not None:
            digests = {digest_of(answer_text(text)) for text in (label.answer, label.answer.removeprefix("'"))}
            rows = [row for row in rows if row.answer in digests]
        elif label.answer_id:
            return None
        if label.answerer:
            rows = [row for row in rows if label.answerer in (row.answerer, self._names[row.answerer])]
        if len(keys := set(map(_key, rows))) > 1 and label.correct is not None:
            raise InputError(
                f"{label.sheet}, {label.place}: its question has {len(keys)} different answers. Give the text of one "
                'in a column "answer", or its model in "answerer". karenina review --id writes such lines.'
            )
        return keys.pop() if len(keys) == 1 else None


def _number(question: str) -> str:
    """An id as a spreadsheet keeps it if it looks like a number: 007 is 7, and 1.10 is 1.1."""
    return question.strip("0.")
