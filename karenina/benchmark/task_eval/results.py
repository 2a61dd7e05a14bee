"""What a TaskEval found, as data and as text."""

import json
import re
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from karenina.benchmark.task_eval.scope import LogEvent
from karenina.schemas import VerificationResult
from karenina.schemas.json_model import to_standard_json
from karenina.schemas.results import Outcome
from karenina.schemas.traces import to_trace_dicts

_MARKDOWN = re.compile(r"[\\`*_\[\]<>&|#~$@]|:(?=//)|(?<=www)\.")


@dataclass
class StepEval:
    """One scope's rows, by question id. A question has one for each replicate."""

    verification_results: dict[str, list[VerificationResult]] = field(default_factory=dict)
    logs: list[LogEvent] = field(default_factory=list)

    @property
    def rows(self) -> list[VerificationResult]:
        return [row for rows in self.verification_results.values() for row in rows]

    @property
    def failed_questions(self) -> dict[str, list[str]]:
        """Why each question that could not be scored was not. A wrong answer was scored, so it is not here."""
        failed: dict[str, list[str]] = {}
        for row in self.rows:
            if row.metadata.failure and row.outcome in (Outcome.UNSCORED, Outcome.PENDING):
                failed.setdefault(row.metadata.question_id, []).append(row.metadata.failure.reason)
        return failed

    def to_dict(self) -> dict[str, Any]:
        rows = {key: [json.loads(row.to_line()) for row in own] for key, own in self.verification_results.items()}
        logs = [
            {"text": event.text, "level": event.level, "tags": event.tags, "timestamp": event.timestamp}
            | ({} if event.messages is None else {"messages": to_trace_dicts(event.messages)})
            for event in self.logs
        ]
        return {"verification_results": rows, "failed_questions": self.failed_questions, "logs": logs}


@dataclass
class TaskEvalResult:
    """`global_eval` is None if the global scope had nothing attached, or if only one step was scored."""

    task_id: str | None
    metadata: dict[str, Any]
    global_eval: StepEval | None
    per_step: dict[str, StepEval]

    def summary(self) -> str:
        """One line. Rows that have no verdict are counted apart from the wrong ones."""
        rows = [row for _, scope in self._scopes() for row in scope.rows]
        counts = Counter(map(_verdict, rows))
        traits = sum(len(_scores(row)) for row in rows)
        graded = counts[Outcome.PASSED] + counts[Outcome.WRONG]
        parts = [f"{counts[Outcome.PASSED]} of {graded} passed"] if graded else []
        parts += [f"{traits} trait score{'s' * (traits != 1)}"] if traits else []
        parts += [f"{counts[kind]} {kind}" for kind in (Outcome.UNSCORED, Outcome.PENDING) if counts[kind]]
        return ", ".join(parts) or "nothing was scored"

    def display(self) -> str:
        """A report to print. Control characters are shown as escapes."""
        lines = [_line(self._title()), *(_line(f"{key}: {value}") for key, value in self.metadata.items())]
        for title, scope in self._scopes():
            lines += ["", _line(title)]
            for event in scope.logs:
                lines += [f"  {_line(_label(event))}", textwrap.indent(_visible(event.text), "  | ", lambda _: True)]
            for row in scope.rows:
                lines += [f"  {_line(_name(row))}: {_verdict(row)}", *(f"    {_line(fact)}" for fact in _facts(row))]
        return "\n".join(lines)

    def export_json(self, indent: int | None = 2) -> str:
        document = {
            "task_id": self.task_id,
            "metadata": self.metadata,
            "global_eval": self.global_eval.to_dict() if self.global_eval else None,
            "per_step": {step: scope.to_dict() for step, scope in self.per_step.items()},
        }
        return to_standard_json(document, indent=indent).decode()

    def export_markdown(self) -> str:
        blocks = [f"# {_inline(self._title())}", _table(("Metadata", "Value"), self.metadata.items())]
        for title, scope in self._scopes():
            cells = [(_name(row), _verdict(row), "; ".join(_facts(row))) for row in scope.rows]
            blocks += [f"## {_inline(title)}", _table(("Question", "Outcome", "Details"), cells)]
            for event in scope.logs:
                fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", event.text))])
                blocks += [_inline(_label(event)), f"{fence}text\n{_visible(event.text)}\n{fence}"]
        return "\n\n".join(filter(None, blocks)) + "\n"

    def _title(self) -> str:
        return f"Task{f' {self.task_id}' if self.task_id else ''}: {self.summary()}"

    def _scopes(self) -> Iterator[tuple[str, StepEval]]:
        if self.global_eval:
            yield "Global", self.global_eval
        yield from ((f"Step {step}", scope) for step, scope in self.per_step.items())


def _verdict(row: VerificationResult) -> str:
    """A row without a template has nothing to pass."""
    return "scored" if row.outcome is Outcome.RUBRIC_ONLY else row.outcome


def _scores(row: VerificationResult) -> dict[str, Any]:
    scores = row.rubric.get_all_trait_scores() if row.rubric else {}
    return {name: score for name, score in scores.items() if score is not None}


def _name(row: VerificationResult) -> str:
    about = row.metadata
    return about.question_id + (f" (replicate {about.replicate})" if about.replicate else "")


def _facts(row: VerificationResult) -> Iterator[str]:
    if row.metadata.failure:
        yield row.metadata.failure.reason
    if row.template and row.template.parsed_llm_response:
        yield "read: " + ", ".join(f"{name}={value!r}" for name, value in row.template.parsed_llm_response.items())
    if row.rubric:
        scores = row.rubric.get_all_trait_scores() | (row.rubric.llm_trait_labels or {})
        skipped = dict.fromkeys(row.rubric.dynamic_rubric_skipped_traits or (), "skipped")
        yield from (f"{name}: {score}" for name, score in (scores | skipped).items())


def _label(event: LogEvent) -> str:
    return f"{'Log' if event.messages is None else 'Trace'} ({', '.join([str(event.level), *event.tags])})"


def _visible(text: str) -> str:
    return "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text.replace("\r\n", "\n"))


def _line(text: str) -> str:
    return _visible(text).replace("\n", "\\n")


def _inline(text: object) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", _line(str(text)))


def _table(header: tuple[str, ...], rows: Iterable[tuple[object, ...]]) -> str:
    lines = [f"| {' | '.join(map(_inline, row))} |" for row in rows]
    return "\n".join([f"| {' | '.join(header)} |", "|---" * len(header) + "|", *lines]) if lines else ""
