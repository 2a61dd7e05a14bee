"""`karenina report`."""

import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress

import typer

from karenina import files
from karenina.analysis.conclusions import Conclusions, DisputedAnswer, Suspect, conclusions_from
from karenina.analysis.conversations import PathCount
from karenina.analysis.html import check_destination
from karenina.analysis.labels import Relabelled
from karenina.analysis.report import Report, build_report
from karenina.analysis.rows import RowSource, pool, source_at
from karenina.analysis.scores import RANGE_LEGEND, Rate, TraitComparison, TraitScore, replicate_rates
from karenina.cli.options import Gating, LabelSheets, ReportOutput
from karenina.cli.terminal import note, say, table
from karenina.display import counted, how_to_correct, opening, percent, span
from karenina.encoding import to_json
from karenina.exceptions import InputError
from karenina.importing import read_labels
from karenina.schemas.results.failure import CAUSES

_GATE_FAILED = 3
_STDOUT = "-"
_MOST_LISTED = 10
_MOST_KEYWORDS = 20
_LONGEST_CELL = 60
_IF_ANY = ("range", "no score", "no outcome")


def report(locations: Sequence[str], written: ReportOutput, gating: Gating, labels: LabelSheets) -> None:
    _check_output(written, [*locations, *filter(None, [gating.baseline]), *(labels.labels or ())])
    if labels.encoding and not labels.labels:
        raise InputError("--encoding is for the sheet of --labels")
    found = build_report(
        [source_at(location) for location in dict.fromkeys(locations)],
        max_drop=_fraction(gating.max_drop, "--max-drop", in_points=True),
        min_pass_rate=_fraction(gating.min_pass_rate, "--min-pass-rate"),
        baseline=None if gating.baseline is None else source_at(gating.baseline),
        labels=[label for sheet in dict.fromkeys(labels.labels or ()) for label in read_labels(sheet, labels.encoding)],
    )
    _write(found, written)
    if found.gate and not found.gate.passed:
        if written.as_json or written.markdown == _STDOUT:
            note(" ".join([f"{found.gate.headline}.", *found.gate.failures]))
        raise typer.Exit(_GATE_FAILED)


def _check_output(written: ReportOutput, inputs: Sequence[str]) -> None:
    if written.markdown == _STDOUT and written.as_json:
        raise InputError("--json and --markdown - would both print. Name a file for --markdown.")
    if written.html is not None:
        check_destination(written.html, inputs)
    if written.markdown is not None and written.markdown != _STDOUT:
        check_destination(written.markdown, [*inputs, *filter(None, [written.html])], "summary.md")


def _write(found: Report, written: ReportOutput) -> None:
    saved = []
    if written.html is not None:
        found.to_html(written.html)
        saved.append(f"the page to {written.html}")
    if written.markdown is not None and written.markdown != _STDOUT:
        files.write_bytes(written.markdown, found.to_markdown().encode())
        saved.append(f"the summary to {written.markdown}")
    if written.markdown == _STDOUT:
        sys.stdout.buffer.write(found.to_markdown().encode())
    elif written.as_json:
        sys.stdout.buffer.write(to_json(found.to_dict(), indent=2) + b"\n")
    else:
        _print(found)
    if saved:
        note(f"Saved {' and '.join(saved)}.")


def _fraction(given: str | None, flag: str, *, in_points: bool = False) -> float | None:
    """A rate may be typed as 90%, 90 or 0.9."""
    if given is None:
        return None
    with suppress(ValueError):
        if 0 <= (number := float(given.strip().removesuffix("%"))) <= 100:
            return number / 100 if in_points or "%" in given or number > 1 else number
    raise InputError(f'{flag}: should be a number from 0 to 100, such as {5 if in_points else "90%"}, not "{given}"')


def show_conclusions(run: RowSource) -> None:
    """What a run's own summary lacks: which answerer is better, and the rubric's scores."""
    found = conclusions_from(pool([run]))
    findings = [*(found.pool.notes[:1] if run.early_stop else ()), *found.findings()]
    for sentence in findings[:_MOST_LISTED]:
        say(sentence)
    if (more := len(findings) - _MOST_LISTED) > 0:
        say(f"and {counted(more, 'more comparison')} in the report")
    _conversations(found)
    _traits(found)
    if findings or found.traits or found.paths:
        say()


def _print(found: Conclusions) -> None:
    about = ", ".join(filter(None, [found.benchmark, found.dates]))
    say(f"{counted(found.rows, 'row')} on {counted(found.questions, found.noun)}" + f" ({about})" * bool(about))
    for remark in found.notes:
        say(remark)
    _conversations(found)
    _compared(found, found.outcome_comparisons)
    for section in (_scores, _labels, _unanswered, _comparisons, _replicates, _agreement, _keywords, _traits):
        section(found)
    _compared(found, found.trait_comparisons)
    for section in (_suspects, _usage, _gate):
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
        _heading(title)
        table(header, rows, names=names)


def _more(count: int, shown: int, noun: str, where: str = "--html or --json") -> None:
    if count > shown:
        say(f"and {counted(count - shown, f'more {noun}')}: see {where}")


def _heading(title: str) -> None:
    say()
    say(title, "bold underline")


def _listed(title: str, lines: Sequence[tuple[str, str]], noun: str, where: str = "--html or --json") -> None:
    """Questions' ids, each with a remark. A table would fold the ids, which people need to copy."""
    if lines:
        _heading(title)
    for question, remark in lines[:_MOST_LISTED]:
        say(f"{question}  {remark}")
    _more(len(lines), _MOST_LISTED, noun, where)


def _whose(found: Conclusions, row: DisputedAnswer | Relabelled) -> str:
    return found.labels[row.answerer] + f", replicate {row.replicate}" * (row.replicate > 1)


def _labels(found: Conclusions) -> None:
    corrected = (
        [*_pair(found, s), percent(s.rate), percent(c.rate), span(c.low, c.high), c.labels]
        for s in found.scores
        if (c := s.corrected)
    )
    header = ["answerer", "judge", "pass rate", "corrected", "95% CI", "labels"]
    _section("Corrected by people's labels", header, corrected, names=2)
    errors = ([found.labels[e.judge], *e.false_passes.cells(), *e.false_fails.cells()] for e in found.judge_errors)
    header = ["judge", "false passes", "rate", "95% CI", "false fails", "rate", "95% CI"]
    _section("Judges against people's labels", header, errors, names=1)
    if found.judge_errors:
        say("False passes are out of the answers that people call wrong, and false fails out of the rest.", "dim")
    misjudged = [row for errors in found.judge_errors for row in errors.rows]
    for title, rows, words in (
        ("Misjudged in the sample", misjudged, ("false pass", "false fail")),
        ("Overruled by a label", found.overruled, ("now wrong", "now passed")),
    ):
        remarks = (f"{words[row.correct]}: {_whose(found, row)}, judged by {found.labels[row.judge]}" for row in rows)
        _listed(title, [(row.question_id, remark) for row, remark in zip(rows, remarks, strict=True)], "row")


def _gate(found: Conclusions) -> None:
    if not (gate := found.gate):
        return
    for change in (change for change in gate.changes if change.questions):
        whose = f": {', judged by '.join(found.labels[name] for name in (change.answerer, change.judge))}"
        for flips, word in ((change.fell, "Worse"), (change.rose, "Better")):
            title = f"{word} than the baseline on {counted(len(flips), 'question')}{whose * (len(gate.changes) > 1)}"
            _listed(title, [(flip.question_id, _short(flip.question)) for flip in flips], "question")
    _heading(gate.headline)
    for sentence in gate.sentences:
        say(sentence)


def _pair(found: Conclusions, score: Rate | TraitScore | PathCount) -> list[str]:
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
        "Scores" if found.noun == "question" else "Turns",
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
        _heading(f"Comparisons, as judged by {found.labels[judge]}")
        for pair in (pair for pair in found.comparisons if pair.judge == judge):
            say(pair.conclusion)
            wins = f"{pair.a_better:,} to {pair.b_better:,}"
            error = (
                f"; standard error {100 * pair.standard_error:.2f} points" if pair.standard_error is not None else ""
            )
            both = counted(pair.questions, "conversation" if found.paths else "question")
            say(f"  {both} that both have scored, split {wins}{error}; {pair.test} test", "dim")
            if pair.allowed_gap and pair.allowed_gap not in pair.conclusion:
                say(f"  unscored and pending rows allow a lead of {pair.allowed_gap}", "dim")
            for sequel in pair.sequels:
                say(f"  {sequel}")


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

    def sides(dispute: DisputedAnswer) -> str:
        passed, failed = (", ".join(map(labels.__getitem__, side)) for side in (dispute.passed_by, dispute.failed_by))
        return f"{_whose(found, dispute)}: passed by {passed}; failed by {failed}"

    disputes = [(dispute.question_id, sides(dispute)) for dispute in found.disputes]
    _listed("Disputed", disputes, "dispute", "karenina show --disputed")


def _keywords(found: Conclusions) -> None:
    sizes: Counter[str] = Counter()
    for score in found.keywords:
        sizes[score.keyword] += score.scored
    shown = {keyword for keyword, _ in sizes.most_common(_MOST_KEYWORDS)}
    scores = sorted((score for score in found.keywords if score.keyword in shown), key=lambda score: score.keyword)
    rows = ([_short(s.keyword), *_pair(found, s), *_rate(s), _range(s.rate_min, s.rate_max)] for s in scores)
    _section("Keywords", ["keyword", "answerer", "judge", "pass rate", "95% CI", "passed", "range"], rows, names=3)
    _more(len(sizes), _MOST_KEYWORDS, "keyword")


def _conversations(found: Conclusions) -> None:
    header = ["outcome", "answerer", "judge", "score", "95% CI", "conversations", "no outcome", "range"]
    _section("Outcomes", header, _trait_rows(found, found.outcomes), names=3)
    shown = sorted(found.paths, key=lambda way: -way.conversations)[:_MOST_KEYWORDS]
    rows = (
        [*_pair(found, way), way.in_words, f"{way.conversations:,}/{way.of:,}"] for way in found.paths if way in shown
    )
    _section("Paths", ["answerer", "judge", "path", "conversations"], rows, names=3)
    _more(len(found.paths), _MOST_KEYWORDS, "path")


def _traits(found: Conclusions) -> None:
    rows = _trait_rows(found, sorted(found.traits, key=lambda score: score.trait))
    _section("Rubric", ["trait", "answerer", "judge", "score", "95% CI", "rows", "no score", "range"], rows, names=3)


def _trait_rows(found: Conclusions, scores: Iterable[TraitScore]) -> Iterable[Sequence[object]]:
    return (
        [
            _short(s.trait),
            *_pair(found, s),
            _short(s.in_words),
            s.interval,
            s.scored,
            s.missing,
            _range(s.mean_min, s.mean_max),
        ]
        for s in scores
    )


def _compared(found: Conclusions, comparisons: Sequence[TraitComparison]) -> None:
    pairs = sorted(comparisons, key=lambda pair: pair.higher is None)
    has_judges = len({pair.judge for pair in pairs}) > 1
    for pair in pairs[:_MOST_KEYWORDS]:
        say(pair.conclusion + f" (Judge: {found.labels[pair.judge]})" * has_judges)
    _more(len(pairs), _MOST_KEYWORDS, "comparison")


def _suspects(found: Conclusions) -> None:
    def remark(s: Suspect) -> str:
        commonest = f'; {s.agreeing:,} of {s.answers:,} answered "{_short(s.commonest)}"' * bool(s.commonest)
        return f'{_short(s.question)}\n  expected "{_short(s.expected)}"{commonest}'

    _listed("Failed by every answerer", [(s.question_id, remark(s)) for s in found.failed_by_all], "question")
    if any(suspect.agreeing > 1 for suspect in found.failed_by_all):
        command = how_to_correct(has_conversations=bool(found.paths))
        say(f"Where the answers agree, check the ground truth. To apply a correction, run {command}.")


def _usage(found: Conclusions) -> None:
    rows = ([found.labels[u.model], *u.cells()] for u in found.usage if u.input_tokens is not None)
    _section("Tokens and cost", ["model", "role", "tokens in", "tokens out", "cost"], rows, names=2)
    times = (
        [*_pair(found, s), f"{s.median_seconds:.2f}", f"{s.p95_seconds:.2f}"]
        for s in found.scores
        if s.p95_seconds is not None
    )
    _section("Seconds to answer and grade a row", ["answerer", "judge", "median", "95th percentile"], times, names=2)
