"""`karenina report`."""

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from karenina.analysis.conclusions import Conclusions, conclusions_from
from karenina.analysis.html import check_destination
from karenina.analysis.report import build_report
from karenina.analysis.rows import RowSource, pool, source_at
from karenina.analysis.scores import RANGE_LEGEND, Rate, TraitScore, replicate_rates
from karenina.cli.terminal import note, say, table
from karenina.display import counted, opening, percent, span
from karenina.encoding import to_json
from karenina.schemas.results.failure import CAUSES
from karenina.storage.export_json import Untried

_MOST_LISTED = 10
_MOST_KEYWORDS = 20
_LONGEST_CELL = 60
_IF_ANY = ("range", "no score")


def report(locations: Sequence[str], *, as_json: bool, html: str | None) -> None:
    if html is not None:
        check_destination(html, locations)
    found = build_report([source_at(location) for location in dict.fromkeys(locations)])
    if html is not None:
        found.to_html(html)
    if as_json:
        sys.stdout.buffer.write(to_json(found.to_dict(), indent=2) + b"\n")
    else:
        _print(found)
    if html is not None:
        note(f"Saved the page to {html}.")


def show_conclusions(lines: Callable[[], Iterable[bytes]], untried: Sequence[Untried]) -> None:
    """What a run's own summary lacks: which answerer is better, and the rubric's scores."""
    found = conclusions_from(pool([RowSource("the run", lines, untried)]))
    has_judges = len({pair.judge for pair in found.comparisons}) > 1
    for pair in found.comparisons[:_MOST_LISTED]:
        say(f"{pair.conclusion} (Judge: {found.labels[pair.judge]})" if has_judges else pair.conclusion)
    if (more := len(found.comparisons) - _MOST_LISTED) > 0:
        say(f"and {counted(more, 'more comparison')} in the report")
    _traits(found)
    if found.comparisons or found.traits:
        say()


def _print(found: Conclusions) -> None:
    say(f"{counted(found.rows, 'row')} on {counted(found.questions, 'question')}")
    for remark in found.notes:
        say(remark)
    for section in (_scores, _unanswered, _comparisons, _replicates, _agreement, _keywords, _traits, _suspects, _usage):
        section(found)


def _section(title: str, header: Sequence[str], rows: Iterable[Sequence[object]], *, names: int) -> None:
    if rows := list(rows):
        # These columns are about rows that lack a score, and most runs have none.
        kept = [at for at, name in enumerate(header) if name not in _IF_ANY or any(row[at] for row in rows)]
        header, rows = [header[at] for at in kept], [[row[at] for at in kept] for row in rows]
        at = header.index("judge") if "judge" in header else 0
        if at and len(judges := {row[at] for row in rows}) == 1:
            # Model names are long, and a terminal is narrow.
            title, names = f"{title}, as judged by {judges.pop()}", names - 1
            header, rows = [*header[:at], *header[at + 1 :]], [[*row[:at], *row[at + 1 :]] for row in rows]
        say()
        say(title, "bold underline")
        table(header, rows, names=names)


def _more(count: int, shown: int, noun: str) -> None:
    if count > shown:
        say(f"and {counted(count - shown, f'more {noun}')}: see --json or --html")


def _pair(found: Conclusions, score: Rate | TraitScore) -> list[str]:
    return [found.labels[score.answerer], found.labels[score.judge]]


def _rate(score: Rate) -> list[str]:
    return [percent(score.rate), span(score.low, score.high), f"{score.passed:,}/{score.scored:,}"]


def _range(least: float | None, most: float | None) -> str:
    return "" if least == most else span(least, most)


def _short(text: str | None) -> str:
    return opening(text or "-", _LONGEST_CELL)


def _scores(found: Conclusions) -> None:
    header = ["answerer", "judge", "pass rate", "95% CI", "passed", "unscored", "pending", "range"]
    _section(
        "Scores",
        header,
        (
            [*_pair(found, s), *_rate(s), s.unscored, s.pending, _range(s.rate_min, s.rate_max)]
            for s in found.scores
            if s.scored or s.unscored or s.pending
        ),
        names=2,
    )
    if any(score.is_open for score in found.scores):
        say(RANGE_LEGEND, "dim")


def _unanswered(found: Conclusions) -> None:
    rows = (
        [found.labels[own.answerer], *(own.causes.get(cause, 0) for cause in CAUSES), own.answers]
        for own in found.unanswered
    )
    _section("No answer, which counts as wrong", ["answerer", *CAUSES.values(), "of answers"], rows, names=1)


def _comparisons(found: Conclusions) -> None:
    for judge in dict.fromkeys(comparison.judge for comparison in found.comparisons):
        say()
        say(f"Comparisons, as judged by {found.labels[judge]}", "bold underline")
        for pair in (pair for pair in found.comparisons if pair.judge == judge):
            say(pair.conclusion)
            wins = f"{pair.a_better:,} to {pair.b_better:,}"
            error = (
                f"; standard error {100 * pair.standard_error:.2f} points" if pair.standard_error is not None else ""
            )
            say(
                f"  {counted(pair.questions, 'question')} that both have scored, split {wins}{error}; {pair.test} test",
                "dim",
            )
            if pair.allowed_gap and pair.allowed_gap not in pair.conclusion:
                say(f"  unscored and pending rows allow a lead of {pair.allowed_gap}", "dim")


def _replicates(found: Conclusions) -> None:
    def shown(rate: float | None, least: float | None, most: float | None) -> str:
        return percent(rate) if least == most else f"{percent(rate)} (range {span(least, most)})"

    ks = sorted({k for score in found.scores for k in score.pass_at_k})
    rows = (
        [*_pair(found, score), *(shown(*rate) for rate in replicate_rates(score, ks))]
        for score in found.scores
        if score.pass_at_k
    )
    _section("Replicates", ["answerer", "judge", *(f"pass@{k}" for k in ks), "consistent"], rows, names=2)


def _agreement(found: Conclusions) -> None:
    labels = found.labels
    rows = (
        [
            labels[p.a],
            labels[p.b],
            percent(p.rate),
            "-" if p.kappa is None else f"{p.kappa:.2f}",
            p.answers,
            len(p.disputed),
        ]
        for p in found.agreement
    )
    _section("Judges", ["judge", "and judge", "agree", "kappa", "answers", "disputed"], rows, names=2)
    disputes = [
        [
            _short(d.question_id),
            labels[d.answerer],
            labels[d.passed_by],
            labels[p.b if d.passed_by == p.a else p.a],
            d.replicate,
        ]
        for p in found.agreement
        for d in p.disputed
    ]
    _section(
        "Disputed", ["question", "answerer", "passed by", "failed by", "replicate"], disputes[:_MOST_LISTED], names=4
    )
    _more(len(disputes), _MOST_LISTED, "dispute")


def _keywords(found: Conclusions) -> None:
    sizes: Counter[str] = Counter()
    for score in found.keywords:
        sizes[score.keyword] += score.scored
    shown = {keyword for keyword, _ in sizes.most_common(_MOST_KEYWORDS)}
    scores = sorted((score for score in found.keywords if score.keyword in shown), key=lambda score: score.keyword)
    rows = ([_short(s.keyword), *_pair(found, s), *_rate(s), _range(s.rate_min, s.rate_max)] for s in scores)
    _section("Keywords", ["keyword", "answerer", "judge", "pass rate", "95% CI", "passed", "range"], rows, names=3)
    _more(len(sizes), _MOST_KEYWORDS, "keyword")


def _traits(found: Conclusions) -> None:
    scores = sorted(found.traits, key=lambda score: score.trait)
    rows = (
        [
            _short(s.trait),
            *_pair(found, s),
            _short(s.in_words),
            span(s.low, s.high),
            s.scored,
            s.missing,
            _range(s.mean_min, s.mean_max),
        ]
        for s in scores
    )
    _section("Rubric", ["trait", "answerer", "judge", "score", "95% CI", "rows", "no score", "range"], rows, names=3)


def _suspects(found: Conclusions) -> None:
    rows = (
        [
            _short(s.question_id),
            _short(s.question),
            _short(s.expected),
            _short(s.commonest),
            f"{s.agreeing:,} of {s.answers:,}" if s.commonest else "-",
        ]
        for s in found.failed_by_all[:_MOST_LISTED]
    )
    header = ["id", "question", "expected", "commonest answer", "given by"]
    _section("Failed by every answerer", header, rows, names=4)
    _more(len(found.failed_by_all), _MOST_LISTED, "question")
    if any(suspect.agreeing > 1 for suspect in found.failed_by_all):
        say("Where the answers agree, check the ground truth. To apply a correction: karenina regrade --help")


def _usage(found: Conclusions) -> None:
    rows = ([found.labels[u.model], *u.cells()] for u in found.usage if u.input_tokens is not None)
    _section("Tokens and cost", ["model", "role", "tokens in", "tokens out", "cost"], rows, names=2)
    times = (
        [*_pair(found, s), f"{s.median_seconds:.2f}", f"{s.p95_seconds:.2f}"]
        for s in found.scores
        if s.p95_seconds is not None
    )
    _section("Seconds to answer and grade a row", ["answerer", "judge", "median", "95th percentile"], times, names=2)
