"""Putting the page together."""

from base64 import b64encode
from hashlib import sha256
from importlib.resources import files
from pathlib import PurePosixPath
from string import Template
from typing import TYPE_CHECKING

import karenina
from karenina.analysis.html.answers import Answers
from karenina.analysis.html.conclusion import conclusion
from karenina.analysis.html.markup import Html, joined, tag
from karenina.analysis.html.sections import Sections
from karenina.display import counted

if TYPE_CHECKING:
    from karenina.analysis.report import Report


def page_of(report: "Report") -> bytes:
    answers = Answers(report)
    sections = list(Sections(report, answers))
    headline, evidence = conclusion(report)
    style, script, omissions = _asset("page.css"), _asset("page.js"), answers.omissions()
    parts = {
        "style": style,
        "style_hash": _hash(style),
        "script": script,
        "script_hash": _hash(script),
        "version": karenina.__version__,
        "headline": headline,
        "evidence": joined(tag("p.evidence", sentence) for sentence in evidence),
        "extent": _extent(report),
        "cautions": joined(tag("p.caution", note) for note in report.notes),
        "links": joined(tag("a", section.title, href=f"#{section.id}") for section in sections),
        "sections": joined(
            tag("section", tag("h2", section.title), tag("p.lead", section.lead), section.body, id=section.id)
            for section in sections
        ),
        "omissions": tag("p.caution", omissions, id="omissions") if omissions else "",
        "data": answers.to_json(),
        # The page is for passing on, so it names no folder or bucket.
        "sources": ", ".join(PurePosixPath(source.name).name for source in report.pool.sources),
    }
    return Template(_asset("page.html")).substitute({key: joined([part]) for key, part in parts.items()}).encode()


def _extent(report: "Report") -> str:
    answerers, judges = {score.answerer for score in report.scores}, {score.judge for score in report.scores}
    judged = f"judged by {report.labels[min(judges)]}" if len(judges) == 1 else counted(len(judges), "judge")
    counts = (report.questions, "question"), (len(answerers), "answerer"), (report.rows, "row")
    return " · ".join([*(counted(*count) for count in counts), judged])


def _asset(name: str) -> Html:
    return Html(files(__package__).joinpath(name).read_text(encoding="utf-8"))


def _hash(text: str) -> str:
    return b64encode(sha256(text.encode()).digest()).decode()
