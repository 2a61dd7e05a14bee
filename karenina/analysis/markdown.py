"""A report's summary in Markdown, for a pull request."""

import re
from collections.abc import Iterable, Iterator, Sequence

from karenina.analysis.conclusions import Conclusions
from karenina.analysis.gate import Gate
from karenina.display import counted, opening, percent, span, visible

# A comment on GitHub holds 65,536 characters.
_MOST_LINES = 30
_MOST_FLIPS = 10
_MOST_CHANGES = 10


def markdown_of(report: Conclusions) -> str:
    title = " · ".join(filter(None, [report.benchmark or "Benchmark report", report.dates]))
    blocks = [f"## {_text(title)}", *(_gate(report.gate) if report.gate else ()), *_scores(report)]
    blocks += [_listed(list(report.findings())), _listed(report.notes)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _text(text: str) -> str:
    """Text that cannot format, link or mention. The joiner that breaks up an address or a mention has no width."""
    escaped = re.sub(r"[\\`*_\[\]<>|~&$#!]", r"\\\g<0>", " ".join(visible(text).split()))
    return re.sub(r"(?i)(@|#|:(?=[/\w+-])|www|\bgh(?=-\d))", r"\1&#8288;", escaped)


def _code(text: str) -> str:
    """Text to copy, such as an id."""
    text = " ".join(visible(text).split())
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}"


def _listed(sentences: Sequence[str]) -> str:
    more = [f"- and {len(sentences) - _MOST_LINES:,} more"] * (len(sentences) > _MOST_LINES)
    return "\n".join([*(f"- {_text(sentence)}" for sentence in sentences[:_MOST_LINES]), *more])


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(map(_text, row))} |" for row in rows]
    more = [f"\nand {counted(len(lines) - _MOST_LINES, 'more line')}"] * (len(lines) > _MOST_LINES)
    head = [f"| {' | '.join(header)} |", "|---" * len(header) + "|"]
    return "\n".join([*head, *lines[:_MOST_LINES], *more]) if lines else ""


def _gate(gate: Gate) -> Iterator[str]:
    yield f"**{gate.headline}.**"
    yield _listed(gate.sentences)
    for change in sorted(gate.changes, key=lambda change: not change.fails)[:_MOST_CHANGES]:
        for flips, word in ((change.fell, "Worse"), (change.rose, "Better")):
            if flips:
                whose = f" for {_text(change.answerer.partition(':')[2])}" * (len(gate.changes) > 1)
                lines = (f"- {_code(flip.question_id)} {_text(opening(flip.question))}" for flip in flips[:_MOST_FLIPS])
                more = [f"- and {len(flips) - _MOST_FLIPS:,} more"] * (len(flips) > _MOST_FLIPS)
                yield "\n".join([f"{word}{whose} on {counted(len(flips), 'question')}:\n", *lines, *more])


def _scores(report: Conclusions) -> Iterator[str]:
    names, is_corrected = report.labels, any(score.corrected for score in report.scores)
    header = ["Answerer", "Judge", "Pass rate", "95% CI", "Passed", "Unscored", "Pending", "Corrected", "95% CI"]
    rows = (
        [
            *(names[s.answerer], names[s.judge], percent(s.rate), span(s.low, s.high), f"{s.passed:,}/{s.scored:,}"),
            *(f"{s.unscored:,}", f"{s.pending:,}"),
            *([percent(c.rate), span(c.low, c.high)] if (c := s.corrected) else ["-", "-"] * is_corrected),
        ]
        for s in report.scores
        if s.scored or s.unscored or s.pending
    )
    yield _table(header if is_corrected else header[:-2], rows)
    for noun, scores in (("Outcome", report.outcomes), ("Trait", report.traits)):
        lines = ([opening(s.trait), names[s.answerer], names[s.judge], s.in_words, s.interval] for s in scores)
        yield _table([noun, "Answerer", "Judge", "Score", "95% CI"], lines)
    errors = ([names[e.judge], *e.false_passes.cells(), *e.false_fails.cells()] for e in report.judge_errors)
    yield _table(["Judge", "False passes", "Rate", "95% CI", "False fails", "Rate", "95% CI"], errors)
