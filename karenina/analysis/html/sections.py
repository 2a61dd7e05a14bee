"""The page's figures, a section at a time. One that does not apply gives nothing."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeVar

from karenina.analysis.conclusions import Comparison, Conclusions
from karenina.analysis.html.markup import (
    DASH,
    RATES,
    Html,
    Scale,
    around_zero,
    joined,
    link,
    points,
    range_note,
    rate_bar,
    span,
    table,
    tag,
)
from karenina.analysis.html.questions import LISTED, PageQuestions
from karenina.analysis.scores import (
    RANGE_LEGEND,
    KeywordScore,
    Score,
    TraitComparison,
    TraitScore,
    replicate_rates,
    surest_first,
)
from karenina.display import counted, how_to_correct, opening, percent, shown_p, visible
from karenina.schemas.results.failure import CAUSES

_HEADINGS = {
    "gate": ("Gate", "Each count opens its questions."),
    "conversations": (
        "Conversations",
        "Each conversation counts once. One that is pending, or ended in an error, has no outcome. A path opens one of "
        "its conversations, turn by turn. The pass rates further down count turns.",
    ),
    "scores": ("Pass rates", "A dot is a pass rate, and its bar is the 95% interval."),
    "labels": (
        "People's labels",
        "A corrected rate is the one that people would have found, estimated from their labels on a random sample. "
        "False passes are out of the answers that they call wrong, and false fails out of the rest.",
    ),
    "unanswered": (
        "No answer",
        "These answers count as wrong. Each is counted once, however many judges have a row for it.",
    ),
    "comparisons": (
        "Comparisons",
        "The gap in percentage points, paired by question. A filled dot is a significant gap, and a hollow one is too "
        "close to call or undecided. The split counts the questions on which each did better, and opens them.",
    ),
    "replicates": (
        "Replicates",
        "pass@k is the chance that one of k tries passes. A question is consistent if all tries end alike.",
    ),
    "judges": ("Judges", "Kappa is agreement beyond chance: 1 is perfect, and 0 is none."),
    "keywords": ("Keywords", "Pass rates with their 95% intervals."),
    "rubric": ("Rubric", "A yes-or-no trait shows its share of yes, and a numeric one its mean, with 95% intervals."),
    "suspects": (
        "Failed by all",
        "No answerer passed these questions. Where the answers agree, check the ground truth. Once it is corrected, "
        "{how_to_correct} applies it without buying the answers again.",
    ),
    "usage": ("Cost and time", "An answer is counted once, however many judges read it."),
}


class Section(NamedTuple):
    id: str
    title: str
    lead: str
    body: Html


@dataclass(frozen=True)
class Sections:
    report: Conclusions
    questions: PageQuestions

    def __iter__(self) -> Iterator[Section]:
        parts = {
            "gate": self._gate(),
            "conversations": self._conversations(),
            "scores": self._scores(),
            "labels": self._labels(),
            "unanswered": self._unanswered(),
            "comparisons": self._comparisons(),
            "replicates": self._replicates(),
            "judges": self._judges(),
            "keywords": self._by_judge(keywords),
            "rubric": self._rubric(),
            "suspects": self._suspects(),
            "usage": self._usage(),
        }
        for key, part in parts.items():
            if body := joined(part):
                title, lead = _HEADINGS[key]
                command = how_to_correct(has_conversations=bool(self.report.paths))
                yield Section(key, title, lead.format(how_to_correct=command), body)

    def _name(self, model: str) -> Html:
        return tag("bdi", self.report.labels[model])

    def _both(self, a: str, word: str, b: str) -> Html:
        return joined([self._name(a), tag("span.faint", f" {word} "), self._name(b)])

    def _judged(self) -> Iterator[tuple[str, Html]]:
        """Each judge, with a heading if there are several."""
        judges = dict.fromkeys(score.judge for score in self.report.scores)
        for judge in judges:
            yield judge, tag("h3", "As judged by ", self._name(judge)) if len(judges) > 1 else Html()

    def _pair(self, score: Score) -> list[str]:
        return [self._name(score.answerer), self._name(score.judge)]

    def _count(self, count: int, **view: object) -> Html:
        """A figure that opens its questions. The view may name models."""
        numbers = {key: self.questions.models.get(str(value), value) for key, value in view.items()}
        return link(f"{count:,}", **numbers) if count else tag("span.faint", "0")

    def _gate(self) -> Iterator[Html]:
        if not (gate := self.report.gate):
            return
        yield tag("p", tag("b" if gate.passed else "b.warn", f"{gate.headline}. "))
        yield joined(tag("p", sentence) for sentence in gate.sentences)
        rows = [
            [
                *map(self._name, (c.answerer, c.judge)),
                *map(percent, (c.before, c.now)),
                self._count(len(c.fell), only=f"worse-{number}"),
                self._count(len(c.rose), only=f"better-{number}"),
            ]
            for number, c in enumerate(gate.changes)
            if c.questions
        ]
        yield table("Against the baseline", ["Answerer", "Judge"], ["Baseline", "Now", "Worse", "Better"], rows)

    def _labels(self) -> Iterator[Html]:
        rows = [
            [
                self._both(s.answerer, "by", s.judge),
                rate_bar(c.rate, c.low, c.high),
                *(tag("b", percent(c.rate)), span(c.low, c.high), percent(s.rate), f"{c.labels:,}"),
            ]
            for s in self.report.scores
            if (c := s.corrected)
        ]
        yield table("Corrected", ["Answerer"], ["Corrected", "95% CI", "As judged", "Labels"], rows, axis=RATES.axis())
        rows = [
            [
                self._name(errors.judge),
                *(
                    joined(
                        [
                            self._count(rate.count, only=f"false-{key}-{self.questions.models[errors.judge]}"),
                            f" of {rate.of:,}",
                            tag("small", f"{percent(rate.rate)}, 95% CI {span(rate.low, rate.high)}")
                            if rate.of
                            else "",
                        ]
                    )
                    for key, rate in (("passes", errors.false_passes), ("fails", errors.false_fails))
                ),
            ]
            for errors in self.report.judge_errors
        ]
        yield table("Judges' errors", ["Judge"], ["False passes", "False fails"], rows)
        if overruled := self.report.overruled:
            yield tag(
                "p.aside", "Labels picked by hand overrule ", link(counted(len(overruled), "row"), only="overruled")
            )

    def _rubric(self) -> Iterator[Html]:
        yield from self._by_judge(traits)
        yield self._compared("traits", self.report.trait_comparisons)

    def _compared(self, what: str, comparisons: Sequence[TraitComparison]) -> Html:
        pairs, noun = sorted(comparisons, key=lambda pair: pair.higher is None), self.report.noun
        rows = [[pair.conclusion, self._name(pair.judge), f"{pair.questions:,}"] for pair in pairs]
        names = [f"Comparison, paired by {noun}", "Judge"]
        return table(f"Comparisons of {what}", names, [f"{noun.capitalize()}s"], rows, most=200)

    def _conversations(self) -> Iterator[Html]:
        yield from self._by_judge(outcomes)
        yield self._compared("outcomes", self.report.outcome_comparisons)
        rows = [
            [
                link(
                    way.in_words,
                    question=self.questions.numbers[way.example],
                    answerer=self.questions.models[way.answerer],
                ),
                *map(self._name, (way.answerer, way.judge)),
                f"{way.conversations:,} of {way.of:,}",
            ]
            for way in self.report.paths
        ]
        yield from _headed(
            tag("h3", "Paths taken"), table("Paths", ["Path", "Answerer", "Judge"], ["Conversations"], rows)
        )

    def _scores(self) -> Iterator[Html]:
        has_ranges = any(score.is_open for score in self.report.scores)
        for judge, heading in self._judged():
            scores = [s for s in self.report.scores if s.judge == judge and (s.scored or s.unscored or s.pending)]
            rows = [
                [
                    self._name(s.answerer),
                    rate_bar(s.rate, s.low, s.high, (s.rate_min, s.rate_max)),
                    tag("b", percent(s.rate)),
                    span(s.low, s.high),
                    f"{s.passed:,}/{s.scored:,}",
                    *(
                        self._count(count, answerer=s.answerer, judge=judge, outcome=outcome)
                        for outcome, count in (("wrong", s.scored - s.passed), ("unscored", s.unscored))
                    ),
                    tag("b.warn" if s.pending else "span.faint", f"{s.pending:,}"),
                    *([span(s.rate_min, s.rate_max) if s.is_open else DASH] if has_ranges else []),
                ]
                for s in surest_first(scores)
            ]
            figures = ["Pass rate", "95% CI", "Passed", "Wrong", "Unscored", "Pending", *["Range"] * has_ranges]
            yield from _headed(heading, table("Pass rates", ["Answerer"], figures, rows, axis=RATES.axis()))
        if has_ranges:
            yield tag("p.aside", f"{RANGE_LEGEND} It is drawn as a band, and its lower end sets the order.")

    def _unanswered(self) -> Iterator[Html]:
        rows = [
            [self._name(own.answerer), *(f"{own.causes.get(cause, 0):,}" for cause in CAUSES), f"{own.answers:,}"]
            for own in self.report.unanswered
        ]
        yield table("No answer", ["Answerer"], [*map(str.capitalize, CAUSES.values()), "Of answers"], rows)

    def _comparisons(self) -> Iterator[Html]:
        if not self.report.comparisons:
            return
        scale = around_zero(
            end
            for pair in self.report.comparisons
            for end in (pair.low, pair.high, pair.difference_min, pair.difference_max)
        )
        for judge, heading in self._judged():
            rates = {score.answerer: score.rate_min or 0 for score in self.report.scores if score.judge == judge}
            pairs = [pair for pair in self.report.comparisons if pair.judge == judge]
            pairs.sort(key=lambda pair: sorted([-rates[pair.a], -rates[pair.b]]))
            figures = ["Gap", "95% CI", "Adjusted p" if len(pairs) > 1 else "p", "Split", "Questions"]
            rows = [self._comparison(pair, scale) for pair in pairs]
            yield from _headed(heading, table("Comparisons", ["Pair"], figures, rows, axis=scale.axis(), most=200))

    def _comparison(self, pair: Comparison, scale: Scale) -> list[str]:
        verb, verdict = ("beats", "") if pair.winner else ("and", "Tied · " if pair.is_tie else "Too close to call · ")
        if not pair.is_settled:
            verdict = "Depends on unscored or pending rows · "
        allowed = pair.difference_min, pair.difference_max
        gaps = tag("small", f"range {' to '.join(map(points, allowed))}") if pair.allowed_gap else ""
        remarks = [f"{verdict}{pair.test} test", *pair.sequels]
        wins = [
            self._count(count, better=better, than=worse, judge=pair.judge)
            for count, better, worse in ((pair.a_better, pair.a, pair.b), (pair.b_better, pair.b, pair.a))
        ]
        return [
            joined([self._both(pair.a, verb, pair.b), *(tag("small", remark) for remark in remarks)]),
            scale.bar(
                pair.difference, pair.low, pair.high, pair.conclusion, is_hollow=not pair.winner, allowed=allowed
            ),
            joined([tag("b", points(pair.difference)), gaps]),
            f"{points(pair.low)} to {points(pair.high)}",
            shown_p(pair.p_adjusted).removeprefix("= "),
            joined([wins[0], " to ", wins[1]]),
            f"{pair.questions:,}",
        ]

    def _replicates(self) -> Iterator[Html]:
        scores = [score for score in self.report.scores if score.pass_at_k]
        ks = sorted({k for score in scores for k in score.pass_at_k})
        rows = [
            [*self._pair(s), *(joined([percent(rate), range_note(*ends)]) for rate, *ends in replicate_rates(s, ks))]
            for s in scores
        ]
        yield table("Replicates", ["Answerer", "Judge"], [*(f"pass@{k}" for k in ks), "Consistent"], rows)

    def _judges(self) -> Iterator[Html]:
        pairs, disputes = self.report.agreement, self.report.disputes
        rows = [
            [
                self._both(pair.a, "and", pair.b),
                tag("b", percent(pair.rate)),
                DASH if pair.kappa is None else f"{pair.kappa:.2f}",
                f"{pair.answers:,}",
                f"{len(pair.disputed):,}",
            ]
            for pair in pairs
        ]
        yield table("Agreement", ["Judges"], ["Agree", "Kappa", "Answers", "Disputed"], rows)
        rows = [
            [
                self._link(found.question_id),
                self._name(found.answerer),
                *(", ".join(map(self.report.labels.__getitem__, side)) for side in (found.passed_by, found.failed_by)),
            ]
            for found in disputes[:LISTED]
        ]
        names, rest = ["Question", "Answerer", "Passed by", "Failed by"], link("See them all.", only="disputed")
        listed = table("Disputes", names, [], rows, total=len(disputes), rest=rest)
        yield from _headed(tag("h3", "Disputed answers"), listed)

    def _link(self, question: str) -> Html:
        return link(opening(self.questions.text_of(question)) or question, question=self.questions.numbers[question])

    def _by_judge(self, breakdown: Callable[[Conclusions, str], Html]) -> Iterator[Html]:
        for judge, heading in self._judged():
            yield from _headed(heading, breakdown(self.report, judge))

    def _suspects(self) -> Iterator[Html]:
        suspects = self.report.failed_by_all
        rows = [
            [
                self._link(s.question_id),
                opening(s.expected or DASH),
                opening(s.commonest or DASH),
                f"{s.agreeing:,} of {s.answers:,}" if s.commonest else DASH,
            ]
            for s in suspects[:LISTED]
        ]
        names = ["Question", "Expected", "Commonest answer"]
        yield table(
            "Failed by all", names, ["Given by"], rows, total=len(suspects), rest=link("See them all.", only="suspect")
        )

    def _usage(self) -> Iterator[Html]:
        rows = [[self._name(u.model), *u.cells()] for u in self.report.usage if u.input_tokens is not None]
        yield table("Tokens and cost", ["Model", "Role"], ["Tokens in", "Tokens out", "Cost"], rows)
        rows = [
            [*self._pair(s), f"{s.median_seconds:,.2f} s", f"{s.p95_seconds:,.2f} s"]
            for s in self.report.scores
            if s.p95_seconds is not None
        ]
        times = table("Time", ["Answerer", "Judge"], ["Median", "95th percentile"], rows)
        yield from _headed(tag("h3", "Time to answer and grade a row"), times)


def _headed(heading: Html, body: Html) -> Sequence[Html]:
    return (heading, body) if body else ()


_MOST_CELLS = 6000
_MOST_CHARTS_ABREAST = 4
_MOST_LABELS = 6

S = TypeVar("S", bound=KeywordScore | TraitScore)


def keywords(report: Conclusions, judge: str) -> Html:
    return _matrix(report, "Keyword", [(s.keyword, s) for s in report.keywords if s.judge == judge], _keyword)


def traits(report: Conclusions, judge: str) -> Html:
    return _matrix(report, "Trait", [(s.trait, s) for s in report.traits if s.judge == judge], _trait)


def outcomes(report: Conclusions, judge: str) -> Html:
    scores = [(s.trait, s) for s in report.outcomes if s.judge == judge]
    return _matrix(report, "Outcome", scores, partial(_trait, noun="conversation"))


def _matrix(report: Conclusions, noun: str, scores: Sequence[tuple[str, S]], cell: Callable[[S, bool], Html]) -> Html:
    """A table of keywords or traits by answerer. `scores` are one judge's, each with the name of its line."""
    sizes: Counter[str] = Counter()
    for name, score in scores:
        sizes[name] += score.scored
    found = {(name, score.answerer): score for name, score in scores}
    pairs = {(score.answerer, score.judge) for _, score in scores}
    ranked = surest_first(report.scores)
    answerers = [score.answerer for score in ranked if (score.answerer, score.judge) in pairs]
    is_charted = len(answerers) <= _MOST_CHARTS_ABREAST

    def named(name: str) -> str:
        return (
            link(opening(name), keyword=visible(name)) if noun == "Keyword" and name == opening(name) else opening(name)
        )

    rows = [
        [named(name), *(cell(found[name, by], is_charted) if (name, by) in found else DASH for by in answerers)]
        for name, _ in sizes.most_common(_MOST_CELLS // len(report.scores) or 1)
    ]
    columns = [tag("bdi", report.labels[answerer]) for answerer in answerers]
    return table(f"{noun}s", [noun], columns, rows, total=len(sizes), kind="matrix")


def _keyword(score: KeywordScore, is_charted: bool) -> Html:
    figures = tag("small", f"{span(score.low, score.high)} · {score.passed:,}/{score.scored:,}")
    bar = rate_bar(score.rate, score.low, score.high, (score.rate_min, score.rate_max)) if is_charted else ""
    return joined([tag("b", percent(score.rate)), figures, range_note(score.rate_min, score.rate_max), bar])


def _trait(score: TraitScore, is_charted: bool, noun: str = "row") -> Html:
    rows = counted(score.scored, noun) + (f", {score.missing:,} without a score" if score.missing else "")
    if not score.scored:
        return joined([tag("b.warn", "No score"), tag("small", counted(score.missing, noun))])
    if score.labels:
        shares = [f"{opening(label, 40)} {count / score.scored:.0%}" for label, count in score.labels.items()]
        if len(shares) > _MOST_LABELS:
            shares[_MOST_LABELS:] = [f"and {counted(len(shares) - _MOST_LABELS, 'more label')}"]
        return joined([", ".join(shares), tag("small", rows)])
    if score.kind == "number":
        interval = f"{score.interval} · " * (score.low is not None)
        return joined([tag("b", score.in_words), tag("small", f"{interval}mean of {rows}")])
    bar = rate_bar(score.mean, score.low, score.high, (score.mean_min, score.mean_max)) if is_charted else ""
    figures = tag("small", f"{span(score.low, score.high)} · {rows}")
    return joined([tag("b", percent(score.mean)), figures, range_note(score.mean_min, score.mean_max), bar])
