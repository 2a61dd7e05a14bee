"""Having a model draft templates.

This is a run in which the model is the judge and each reference answer is replayed. So it has a run's retries, limits
and budget.
"""

import json
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from karenina import files
from karenina.benchmark.running import raise_if_interrupted
from karenina.encoding import fingerprint
from karenina.exceptions import InputError
from karenina.grading.drafts import INSTRUCTIONS, Part, checked, drafting_template, source_of_draft
from karenina.run.job import Job
from karenina.run.open import open_run
from karenina.schemas import ModelConfig, VerificationConfig, VerificationResult
from karenina.schemas.entities.question import BenchmarkData, StoredQuestion
from karenina.schemas.messages import Message, render_trace
from karenina.schemas.recorded import ReplayEntry, ReplayKey, ReplayStore
from karenina.schemas.results import Outcome
from karenina.schemas.validation import parse

_PARTS = TypeAdapter(list[Part])
_HEADER = b'{"karenina_drafts": 1}\n'
# The rest of a config is about grading answers, and would spoil a draft.
_LIMITS = ("async_max_workers", "retry_policy", "request_timeout", "reply_timeout", "custom_error_patterns")


@dataclass(frozen=True, slots=True)
class Draft:
    """What came of one question: its parts, or an error. A pending one may yet work, if it is asked again."""

    question_id: str
    parts: Sequence[Part] = ()
    error: str | None = None
    is_pending: bool = False
    seconds: float | None = None

    @property
    def source(self) -> str | None:
        return source_of_draft(self.parts) if self.parts else None


class Backup:
    """A file with a line for each draft that was paid for. It holds parts and no source, so nothing in it is run."""

    def __init__(self, path: str | os.PathLike[str], *, recalls: bool = True) -> None:
        self.path, self._saved = Path(path), dict[str, Any]()
        with files.explained(self.path, "write"), self.path.open("a+b") as file:
            file.seek(0)
            data = file.read()
            if data and not data.startswith(_HEADER):
                raise InputError(f"{self.path}: is not a backup of drafted templates. Choose another path.")
            # A crash may have torn the last line, which must not spoil the next.
            file.write(b"" if data.endswith(b"\n") else b"\n" if data else _HEADER)
        for line in data.splitlines()[1:] if recalls else ():
            with suppress(ValueError, TypeError):
                self._saved.update(json.loads(line))

    def recall(self, key: str) -> Any:
        return self._saved.get(key)

    def keep(self, key: str, parts: Sequence[Part]) -> None:
        with files.explained(self.path, "write"), self.path.open("a", encoding="ascii") as file:
            print(json.dumps({key: _PARTS.dump_python(list(parts))}), file=file, flush=True)
            os.fsync(file.fileno())


@dataclass
class Drafter:
    """Drafts with the config's first judge. `problem` says what stopped it, if anything has."""

    config: VerificationConfig
    on_draft: Callable[[Draft], None]
    backup: Backup | None = None
    dollars: float = field(default=0.0, init=False)
    problem: str = field(default="", init=False)

    def draft(self, entries: Iterable[StoredQuestion]) -> None:
        """Give `on_draft` one draft for each entry."""
        wanted = {}
        for entry in entries:
            if known := self._without_a_call(entry):
                self.on_draft(known)
            else:
                wanted[entry.id] = entry
        if wanted and self.dollars >= (self.config.max_cost or float("inf")):
            self.problem = self.problem or "the budget is spent. Raise max_cost."
        reasons = self._run(wanted) if wanted and not self.problem else {}
        for question_id in wanted:
            error = self.problem or reasons.get(question_id) or "the model could not be reached"
            self.on_draft(Draft(question_id, error=error, is_pending=True))

    def _without_a_call(self, entry: StoredQuestion) -> Draft | None:
        if not entry.raw_answer.strip():
            return Draft(entry.id, error="the question has no reference answer")
        if self.backup and (saved := self.backup.recall(self._key(entry))):
            with suppress(ValueError):
                return Draft(entry.id, checked(_PARTS.validate_python(saved), entry.text, entry.raw_answer))
        return None

    def _key(self, entry: StoredQuestion) -> str:
        """It holds the answer, so that a draft never returns after that was corrected."""
        model = self.config.parsing_models[0].model_name
        return fingerprint([model, entry.conversation, entry.raw_answer, entry.answer_notes])

    def _run(self, wanted: dict[str, StoredQuestion]) -> dict[str, str]:
        """Takes each entry out of `wanted` as its row arrives. Returns why the others have none."""

        def on_row(line: bytes) -> None:
            row = VerificationResult.model_validate_json(line)
            entry, draft = wanted.pop(row.metadata.question_id), _draft_in(row)
            if self.backup and draft.parts:
                self.backup.keep(self._key(entry), draft.parts)
            self.on_draft(draft)

        with open_run(self._job(list(wanted.values()))) as run:
            assert run
            try:
                ending = run.execute(on_row)
            finally:
                run.reader.journal.delete()  # The backup takes its place.
        self.dollars += run.tally.dollars
        raise_if_interrupted(ending)
        self.problem = " ".join(ending.problems)
        return {run.plan.grid.task_key(triple).question: why for triple, why in run.tally.pending_reasons.items()}

    def _job(self, entries: Sequence[StoredQuestion]) -> Job:
        references = [
            (
                ReplayKey(question_id=entry.id),
                ReplayEntry(raw_trace=render_trace([Message.assistant(entry.raw_answer)])),
            )
            for entry in entries
        ]
        settings = {name: getattr(self.config, name) for name in _LIMITS} | {
            "answering_models": [ModelConfig(interface="taskeval", id="reference", model_name="reference")],
            "parsing_models": [self.config.parsing_models[0].model_copy(update={"batch": False})],
            "prompt_config": {"replace": {"parsing": INSTRUCTIONS}},
            "replay_store": ReplayStore("strict", references),
            "max_cost": self.config.max_cost and self.config.max_cost - self.dollars,
            "engine": "inline",
        }
        checkpoint = BenchmarkData(name="drafts", entries={entry.id: _to_draft(entry) for entry in entries})
        return Job(checkpoint=checkpoint, config=parse(VerificationConfig, settings, "the drafting model"))


def _to_draft(entry: StoredQuestion) -> StoredQuestion:
    notes = f"\n\nNotes on how to grade it: {entry.answer_notes}" if entry.answer_notes else ""
    template = drafting_template(entry.text, entry.raw_answer)
    return StoredQuestion(id=entry.id, text=entry.conversation + notes, raw_answer=entry.raw_answer, template=template)


def _draft_in(row: VerificationResult) -> Draft:
    about = row.metadata
    draft = Draft(about.question_id, seconds=about.execution_time)
    if row.outcome is Outcome.PASSED and row.template and row.template.parsed_llm_response:
        return replace(draft, parts=_PARTS.validate_python(row.template.parsed_llm_response["parts"]))
    reason = about.failure.reason if about.failure else "the model gave no draft"
    return replace(draft, error=reason.replace("the judge's reply could not be read", "no draft held"))
