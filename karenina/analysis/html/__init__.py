"""Putting the page together."""

import tempfile
import uuid
from base64 import b64encode
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from hashlib import sha256
from importlib import resources
from pathlib import PurePosixPath
from string import Template
from typing import NamedTuple

import karenina
from karenina import files
from karenina.analysis.conclusions import Comparison, Conclusions, conclusions_from
from karenina.analysis.html.markup import Html, joined, span, tag
from karenina.analysis.html.questions import PageQuestions
from karenina.analysis.html.sections import Sections
from karenina.analysis.rows import Unit
from karenina.analysis.scores import Score, surest_first
from karenina.display import counted, evidence_of, lead_of, percent
from karenina.exceptions import InputError
from karenina.schemas.validation import some_of
from karenina.storage.journal import STATE_SUFFIX

_MOST_SENTENCES = 3


def page_of(report: Conclusions) -> bytes:
    questions = PageQuestions(report)
    sections = list(Sections(report, questions))
    headline, evidence = _with_corrections(report, *conclusion(report))
    style, script, omissions = _asset("page.css"), _asset("page.js"), questions.omissions()
    # The page is for passing on, so it names no folder or bucket.
    sources = ", ".join(PurePosixPath(source.name).name for source in report.pool.sources)
    gate = report.gate
    alarm = [" ".join([f"{gate.headline}.", *gate.failures[:_MOST_SENTENCES]])] if gate and not gate.passed else []
    parts = {
        "style": style,
        "style_hash": _hash(style),
        "script": script,
        "script_hash": _hash(script),
        "version": karenina.__version__,
        "subject": " · ".join(filter(None, [report.benchmark or sources, report.dates])),
        "headline": headline,
        "evidence": joined(tag("p.evidence", sentence) for sentence in evidence),
        "extent": _extent(report),
        "cautions": joined(tag("p.caution", note) for note in [*alarm, *report.notes]),
        "links": joined(tag("a", section.title, href=f"#{section.id}") for section in sections),
        "sections": joined(
            tag("section", tag("h2", section.title), tag("p.lead", section.lead), section.body, id=section.id)
            for section in sections
        ),
        "omissions": tag("p.caution", omissions, id="omissions") if omissions else "",
        "data": questions.to_json(),
        "sources": sources,
    }
    return Template(_asset("page.html")).substitute({key: joined([part]) for key, part in parts.items()}).encode()


def _with_corrections(report: Conclusions, headline: str, evidence: list[str]) -> tuple[str, list[str]]:
    """The headline is the judge's, unless people's labels show another winner."""
    gaps = [(pair, pair.corrected) for pair in report.comparisons if pair.corrected]
    sentences = [gap.conclusion for _, gap in gaps] or [
        f"Corrected by people's labels, {report.labels[score.answerer]} has a pass rate of {percent(found.rate)} "
        f"(95% CI {span(found.low, found.high)})."
        for score in report.scores
        if (found := score.corrected)
    ]
    if upsets := [gap.conclusion for pair, gap in gaps if gap.winner not in (None, pair.winner)]:
        return "People's labels change the result", [*upsets[:_MOST_SENTENCES], *evidence]
    doubts = [gap.conclusion for pair, gap in gaps if pair.winner and not gap.winner]
    return headline, evidence + (sentences if len(sentences) == 1 else doubts[:_MOST_SENTENCES])


def _extent(report: Conclusions) -> str:
    answerers, judges = {score.answerer for score in report.scores}, {score.judge for score in report.scores}
    judged = f"judged by {report.labels[min(judges)]}" if len(judges) == 1 else counted(len(judges), "judge")
    counts = (report.questions, report.noun), (len(answerers), "answerer"), (report.rows, "row")
    return " · ".join([*(counted(*count) for count in counts), judged])


def _asset(name: str) -> Html:
    return Html(resources.files(__package__).joinpath(name).read_text(encoding="utf-8"))


def _hash(text: str) -> str:
    return b64encode(sha256(text.encode()).digest()).decode()


_DATA_SUFFIXES = (".json", ".jsonl", ".jsonld", ".csv", ".parquet", STATE_SUFFIX)


def check_destination(location: files.Location, inputs: Iterable[str], example: str = "report.html") -> None:
    """Refuse a place that cannot be written, or where a page or a summary would replace results."""
    if any(files.is_same(location, name) for given in inputs for name in (given, given.removesuffix(STATE_SUFFIX))):
        raise InputError(f"{location}: is also an input of this report. Choose another name, such as {example}.")
    # With its value forgotten, --html would take the first of the results for it.
    if str(location).lower().endswith(_DATA_SUFFIXES):
        raise InputError(f"{location}: is named like a data file. Give it a name such as {example}.")
    with files.explained(location, "write"):
        if path := files.local_path(location):
            if path.exists() and not path.is_file():
                raise InputError(f"{path}: is a folder or a device. Name a file, such as {example}.")
            tempfile.TemporaryFile(dir=path.resolve().parent).close()
        else:
            fs, inner = files.filesystem(location)
            if str(location).endswith("/") or "/" not in inner:
                raise InputError(f"{location}: is a folder. Name a file in it, such as {example}.")
            fs.pipe_file(probe := f"{inner}.{uuid.uuid4().hex[:8]}.tmp", b"")
            # The page needs no right to delete.
            with suppress(PermissionError):
                fs.rm_file(probe)


_UNSETTLED = "The result depends on rows that are unscored or pending"


class Finding(NamedTuple):
    """What one judge's verdicts show. Two judges concur if they have the same `claim`."""

    claim: str
    headline: str
    evidence: str
    sequel: str | None = None
    """Takes the place of `evidence` right under the headline, where that would repeat it."""


def conclusion(report: Conclusions) -> tuple[str, list[str]]:
    """A headline, and the sentences that bear it out."""
    if report.outcome_comparisons and not report.comparisons:
        return _by_outcomes(report)
    if not (findings := _findings(report)):
        if any(score.scored for score in report.traits) and not any(score.is_open for score in report.scores):
            return "Scored by rubric alone", ["No row was checked against a template, so there are no pass rates."]
        return "Nothing has been scored", ["No row has a verdict, so there are no pass rates."]
    first, *others = findings.values()
    if not others:
        return first.headline, [first.sequel or first.evidence]
    evidence = [f"As judged by {report.labels[judge]}: {found.evidence}" for judge, found in findings.items()]
    if all(other.claim == first.claim for other in others):
        return first.claim, evidence
    return _across_judges(report, findings), evidence


def _by_outcomes(report: Conclusions) -> tuple[str, list[str]]:
    """An outcome may be good or bad, so the headline names no winner."""
    pairs = sorted(report.outcome_comparisons, key=lambda pair: pair.higher is None)
    telling = dict.fromkeys(pair.trait for pair in pairs if pair.higher)
    headline = f"The answerers differ on {some_of(telling)}" if telling else "No outcome tells the answerers apart"
    return headline, [pair.conclusion for pair in pairs[:_MOST_SENTENCES]]


def _across_judges(report: Conclusions, findings: dict[str, Finding]) -> str:
    """Judges that read different answers can reach different claims without differing on any verdict."""
    settled = [judge for judge, found in findings.items() if found.claim != _UNSETTLED]
    read: dict[str, set[Unit]] = {judge: set() for judge in findings}
    for row in report.pool.rows:
        if row.is_scored:
            read[row.judge].add(row.unit)
    for pair in report.agreement:
        if (
            pair.disputed
            and pair.a in settled
            and pair.b in settled
            and findings[pair.a].claim != findings[pair.b].claim
        ):
            both = read[pair.a] & read[pair.b]
            rows = [row for row in report.pool.rows if row.judge in (pair.a, pair.b) and row.unit in both]
            on_the_same = _findings(conclusions_from(replace(report.pool, rows=rows, untried={})))
            if on_the_same[pair.a].claim != on_the_same[pair.b].claim:
                return "The result depends on the judge"
    widest = max(findings, key=lambda judge: (len(read[judge]), judge in settled))
    claim = findings[widest].claim
    differing = [judge for judge, found in findings.items() if found.claim != claim]
    if claim == _UNSETTLED or all(judge in settled and read[judge] <= read[widest] for judge in differing):
        return claim
    return f"{claim}, as judged by {report.labels[widest]}"


def _findings(report: Conclusions) -> dict[str, Finding]:
    by_judge: dict[str, list[Score]] = {}
    for score in surest_first(score for score in report.scores if score.scored or score.is_open):
        by_judge.setdefault(score.judge, []).append(score)
    return {judge: _finding(report, scores) for judge, scores in by_judge.items() if any(s.scored for s in scores)}


def _finding(report: Conclusions, scores: list[Score]) -> Finding:
    """What one judge's `scores` come to. They are given with the highest first."""
    pairs = [pair for pair in report.comparisons if pair.judge == scores[0].judge]
    wins = Counter(pair.winner for pair in pairs)
    best = next((score for score in scores if wins[score.answerer] == len(scores) - 1), scores[0])
    name, passes, has_won = report.labels[best.answerer], _passes(report, best), wins[best.answerer] == len(scores) - 1
    if len(scores) == 1:
        rate = (
            f"between {percent(best.rate_min)} and {percent(best.rate_max)}"
            if best.is_open
            else f"of {percent(best.rate)}"
        )
        return Finding(f"How {name} did", f"{name} has a pass rate {rate}", passes)
    own = [pair for pair in pairs if best.answerer in (pair.a, pair.b)]
    may_change = any(score.pending or not score.scored for score in scores) or any(
        (other.rate_max or 0) > (best.rate_min or 0) for other in scores if other is not best
    )
    if not has_won and (_may_yet_have_a_winner(scores, pairs) if own else may_change):
        unknown = [_passes(report, score) for score in scores if score.is_open and score is not best]
        return Finding(_UNSETTLED, _UNSETTLED, " ".join([passes, *unknown[:2]]))
    if not own:
        claim = f"{name} has the highest pass rate, but shares no question with the others"
        return Finding(claim, claim, passes)
    closest = max(own, key=lambda pair: (pair.winner != best.answerer, pair.p_value))
    if len(scores) > 2:
        claim = f"{name} beats the other {len(scores) - 1} answerers" if has_won else "No answerer beats all the others"
        lead_in = "In its closest comparison, " if closest.is_settled else ""
        return Finding(claim, claim, f"{passes} {lead_in}{closest.conclusion}")
    a, b = report.labels[closest.a], report.labels[closest.b]
    claim = f"{a} beats {b}" if has_won else f"{' and '.join(sorted([a, b]))} are too close to call"
    if closest.allowed_gap:
        return Finding(
            claim, claim, closest.conclusion, " ".join([*(_passes(report, s) for s in scores), closest.conclusion])
        )
    rates = {score.answerer: percent(score.rate) for score in scores}
    standing = "they are tied" if closest.is_tie else f"it leads by {lead_of(closest.difference)}"
    sequel = (
        f"The pass rate of {a} is {rates[closest.a]} against {rates[closest.b]}. Question by question, {standing} "
        f"{evidence_of(closest.low, closest.high, closest.p_adjusted)}. {closest.what_would_settle}"
    )
    return Finding(
        claim,
        f"{' and '.join(sorted([a, b]))} are tied" if closest.is_tie else claim,
        closest.conclusion,
        sequel.strip(),
    )


def _may_yet_have_a_winner(scores: list[Score], pairs: list[Comparison]) -> bool:
    """Whether the rows without a verdict could let one answerer beat all the others."""
    compared = {frozenset((pair.a, pair.b)): pair for pair in pairs}

    def may_beat(one: Score, other: Score) -> bool:
        if (pair := compared.get(frozenset((one.answerer, other.answerer)))) is None:
            return one.is_open or other.is_open
        return pair.winner == one.answerer or not pair.is_settled

    return any(all(may_beat(one, other) for other in scores if other is not one) for one in scores)


def _passes(report: Conclusions, score: Score) -> str:
    name = report.labels[score.answerer]
    if not score.scored:
        return f"{name} has no scored row."
    passes = f"{name} passed {score.passed:,} of {score.scored:,}"
    if score.is_open:
        return f"{passes}, and its rows without a verdict allow {percent(score.rate_min)} to {percent(score.rate_max)}."
    return f"{passes} ({percent(score.rate)}, 95% CI {span(score.low, score.high)})."
