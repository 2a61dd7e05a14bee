"""`karenina report`."""

import sys
from collections import Counter
from collections.abc import Iterable, Sequence

from karenina.analysis.html.destination import check_destination
from karenina.analysis.report import Report, build_report
from karenina.analysis.scores import Rate, TraitScore
from karenina.analysis.sources import source_at
from karenina.cli.terminal import note, say, table
from karenina.display import counted, money, opening, percent, span
from karenina.schemas.text import to_json

_MOST_LISTED = 10
_MOST_KEYWORDS = 20
_LONGEST_CELL = 60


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


def _print(found: Report) -> None:
    say(f"{counted(found.rows, 'row')} on {counted(found.questions, 'question')}")
    for remark in found.notes:
        say(remark)
    for section in (_scores, _comparisons, _replicates, _agreement, _keywords, _traits, _suspects, _usage):
        section(found)


def _section(title: str, header: Sequence[str], rows: Iterable[Sequence[object]], *, names: int) -> None:
    if rows := list(rows):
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


def _pair(found: Report, score: Rate | TraitScore) -> list[str]:
    return [found.labels[score.answerer], found.labels[score.judge]]


def _rate(score: Rate) -> list[str]:
    return [percent(score.rate), span(score.low, score.high), f"{score.passed:,}/{score.scored:,}"]


def _short(text: str | None) -> str:
    return opening(text or "-", _LONGEST_CELL)


def _scores(found: Report) -> None:
    header = ["answerer", "judge", "pass rate", "95% CI", "passed", "unscored", "pending"]
    _section(
        "Scores",
        header,
        (
            [*_pair(found, s), *_rate(s), s.unscored, s.pending]
            for s in found.scores
            if s.scored or s.unscored or s.pending
        ),
        names=2,
    )


def _comparisons(found: Report) -> None:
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


def _replicates(found: Report) -> None:
    ks = sorted({k for score in found.scores for k in score.pass_at_k})
    rows = (
        [*_pair(found, score), *(percent(score.pass_at_k.get(k)) for k in ks), percent(score.consistency)]
        for score in found.scores
        if score.pass_at_k
    )
    _section("Replicates", ["answerer", "judge", *(f"pass@{k}" for k in ks), "consistent"], rows, names=2)


def _agreement(found: Report) -> None:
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


def _keywords(found: Report) -> None:
    sizes: Counter[str] = Counter()
    for score in found.keywords:
        sizes[score.keyword] += score.scored
    shown = {keyword for keyword, _ in sizes.most_common(_MOST_KEYWORDS)}
    scores = sorted((score for score in found.keywords if score.keyword in shown), key=lambda score: score.keyword)
    rows = ([_short(score.keyword), *_pair(found, score), *_rate(score)] for score in scores)
    _section("Keywords", ["keyword", "answerer", "judge", "pass rate", "95% CI", "passed"], rows, names=3)
    _more(len(sizes), _MOST_KEYWORDS, "keyword")


def _traits(found: Report) -> None:
    def shown(score: TraitScore) -> str:
        if score.labels:
            return _short(", ".join(f"{label} {count / score.scored:.0%}" for label, count in score.labels.items()))
        return f"{score.mean:.2f}" if score.low is None else percent(score.mean)

    scores = sorted(found.traits, key=lambda score: score.trait)
    rows = ([_short(s.trait), *_pair(found, s), shown(s), span(s.low, s.high), s.scored] for s in scores)
    _section("Rubric", ["trait", "answerer", "judge", "score", "95% CI", "rows"], rows, names=3)


def _suspects(found: Report) -> None:
    rows = (
        [
            _short(s.question_id),
            _short(s.question),
            _short(s.expected),
            _short(s.commonest),
            f"{s.agreeing:,} of {s.answers:,}",
        ]
        for s in found.failed_by_all[:_MOST_LISTED]
    )
    header = ["id", "question", "expected", "commonest answer", "given by"]
    _section("Failed by every answerer", header, rows, names=4)
    _more(len(found.failed_by_all), _MOST_LISTED, "question")
    if any(suspect.agreeing > 1 for suspect in found.failed_by_all):
        say("Where the answers agree, check the ground truth. To apply a correction: karenina regrade --help")


def _usage(found: Report) -> None:
    rows = (
        [
            found.labels[u.model],
            u.role,
            u.input_tokens,
            u.output_tokens,
            money(u.cost_usd),
        ]
        for u in found.usage
        if u.input_tokens is not None
    )
    _section("Tokens and cost", ["model", "role", "tokens in", "tokens out", "cost"], rows, names=2)
    times = (
        [*_pair(found, s), f"{s.median_seconds:.2f}", f"{s.p95_seconds:.2f}"]
        for s in found.scores
        if s.p95_seconds is not None
    )
    _section("Seconds to answer and grade a row", ["answerer", "judge", "median", "95th percentile"], times, names=2)
