"""Writing templates: from a description of their fields, or by having a model draft them.

Drafting is a run in which the model is the judge and each reference answer is replayed. So it has a run's retries,
limits and budget.
"""

import json
import os
import re
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, TypeAlias, TypedDict

from pydantic import TypeAdapter

from karenina import files
from karenina.benchmark.contents import Authoring, check_template, has_template
from karenina.benchmark.running import raise_if_interrupted
from karenina.encoding import fingerprint
from karenina.exceptions import InputError, KareninaError
from karenina.grading.drafts import INSTRUCTIONS, Part, checked, drafting_template, source_of_draft
from karenina.run.job import Job
from karenina.run.open import open_run
from karenina.schemas import ModelConfig, VerificationConfig, VerificationResult
from karenina.schemas.config.models import SMALL_ANTHROPIC
from karenina.schemas.entities.question import BenchmarkData, Question, StoredQuestion
from karenina.schemas.messages import Message, render_trace
from karenina.schemas.recorded import ReplayEntry, ReplayKey, ReplayStore
from karenina.schemas.results import Outcome
from karenina.schemas.validation import parse
from karenina.schemas.verification.config import WORKERS_VARIABLE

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


__all__ = ["TemplateProgressEvent", "generate_answer_template"]

Event: TypeAlias = Literal[
    "job_started", "task_started", "task_completed", "task_failed", "job_completed", "job_cancelled"
]


class TemplateRecord(TypedDict):
    """What came of one question. `raw_response` is the model's draft, as JSON."""

    success: bool
    template_code: str | None
    error: str | None
    raw_response: str | None
    skipped: bool


@dataclass(frozen=True, slots=True)
class TemplateProgressEvent:
    """A step in generating templates. A question is in progress from when it is queued until its record is made."""

    event: Event
    question_id: str | None
    processed_count: int
    total_count: int
    successful_count: int
    failed_count: int
    percentage: float
    error: str | None = None
    template_code: str | None = None
    task_duration: float | None = None
    in_progress_questions: list[str] = field(default_factory=list)


OnProgress: TypeAlias = Callable[[TemplateProgressEvent], object]


def generate_answer_template(
    question_obj: Question,
    model: str | ModelConfig = SMALL_ANTHROPIC,
    model_provider: str | None = None,
    temperature: float = 0,
    interface: str = "langchain",
    endpoint_base_url: str | None = None,
    endpoint_api_key: str | None = None,
    config: ModelConfig | None = None,
) -> str:
    """The source of a template for one question, which needs no benchmark. `config` takes the place of `model`."""
    drafts = list[Draft]()
    chosen = _config(config or model, model_provider, temperature, interface, endpoint_base_url, endpoint_api_key, 1)
    entry = StoredQuestion(
        id=question_obj.id,
        text=question_obj.question,
        raw_answer=question_obj.raw_answer,
        template="",
        answer_notes=question_obj.answer_notes,
        earlier_messages=question_obj.earlier_messages,
    )
    Drafter(chosen, drafts.append).draft([entry])
    if source := drafts[0].source:
        return source
    raise KareninaError(f"no template was made: {drafts[0].error}")


class Generating(Authoring):
    """The methods that have a model write templates. `model` may also be a ModelConfig, with its limits and prices."""

    def generate_template_for_question(self, question_id: str, *args: Any, **options: Any) -> TemplateRecord:
        """As `generate_templates`, for one question."""
        return self.generate_templates([question_id], *args, **options)[question_id]

    def generate_templates(
        self,
        question_ids: Sequence[str],
        model: str | ModelConfig = SMALL_ANTHROPIC,
        model_provider: str | None = None,
        temperature: float = 0,
        interface: str = "langchain",
        force_regenerate: bool = False,
        progress_callback: OnProgress | None = None,
        endpoint_base_url: str | None = None,
        endpoint_api_key: str | None = None,
        *,
        max_workers: int | None = None,
        cancel_event: threading.Event | None = None,
        max_cost: float | None = None,
        backup_path: str | os.PathLike[str] | None = None,
    ) -> dict[str, TemplateRecord]:
        """Give each question a template, and return a record for each. A call that fails is a record, not an error.

        A template is replaced only with `force_regenerate`. Once `cancel_event` is set, the calls in flight are
        finished, and the other questions get no record. What `backup_path` holds is not bought again, unless forced.
        """
        entries = list(
            map(self._entry, dict.fromkeys([question_ids] if isinstance(question_ids, str) else question_ids))
        )
        workers = max_workers or (None if os.environ.get(WORKERS_VARIABLE) else 1)
        config = _config(
            model, model_provider, temperature, interface, endpoint_base_url, endpoint_api_key, workers, max_cost
        )
        progress = _Progress(len(entries), progress_callback)

        def on_draft(draft: Draft) -> None:
            if source := draft.source:
                self.add_answer_template(draft.question_id, source)
            parts = json.dumps([part.model_dump() for part in draft.parts]) if source else None
            record = TemplateRecord(
                success=bool(source), template_code=source, error=draft.error, raw_response=parts, skipped=False
            )
            progress.finish(draft.question_id, record, draft.seconds)

        wanted = [entry for entry in entries if force_regenerate or not has_template(entry)]
        backup = Backup(backup_path, recalls=not force_regenerate) if backup_path and wanted else None
        drafter = Drafter(config, on_draft, backup)
        progress.tell("job_started")
        for entry in () if force_regenerate else filter(has_template, entries):
            kept = TemplateRecord(
                success=True, template_code=entry.template, error=None, raw_response=None, skipped=True
            )
            progress.finish(entry.id, kept)
        # A cancel is heeded between rounds, so that no call is dropped in flight.
        width = config.async_max_workers
        size = width if cancel_event and isinstance(width, int) else len(wanted)
        while wanted and not (cancel_event and cancel_event.is_set()):
            queued, wanted = wanted[:size], wanted[size:]
            progress.start(queued)
            drafter.draft(queued)
        progress.tell("job_cancelled" if wanted else "job_completed")
        return {entry.id: progress.records[entry.id] for entry in entries if entry.id in progress.records}

    def generate_all_templates(
        self,
        model: str | ModelConfig = SMALL_ANTHROPIC,
        model_provider: str | None = None,
        temperature: float = 0,
        interface: str = "langchain",
        force_regenerate: bool = False,
        progress_callback: OnProgress | None = None,
        only_missing: bool = True,
        *,
        progressive_backup: bool = True,
        backup_path: str | os.PathLike[str] | None = None,
        **options: Any,
    ) -> dict[str, TemplateRecord]:
        """As `generate_templates`, for the questions that have none or, if forced, for all. It keeps a backup."""
        entries = [entry for entry in self._checkpoint.entries.values() if not entry.is_open_ended]
        ids = [entry.id for entry in entries if force_regenerate or not (only_missing and has_template(entry))]
        path = backup_path or re.sub(r"[^\w.-]", "_", self.name) + "_templates_backup.jsonl"
        options["backup_path"] = path if progressive_backup else None
        return self.generate_templates(
            ids, model, model_provider, temperature, interface, force_regenerate, progress_callback, **options
        )

    def export_generated_templates(self, file_path: files.Location) -> None:
        """Write every template's source to a JSON file, by question id."""
        sources = {entry.id: entry.template for entry in self._checkpoint.entries.values() if has_template(entry)}
        files.write_bytes(file_path, json.dumps(sources, indent=2).encode())

    def import_generated_templates(self, file_path: files.Location, force_overwrite: bool = False) -> dict[str, bool]:
        """Attach such a file's templates, which runs them. False is for an unknown id, or a template that is kept."""
        sources = files.read_json(file_path)
        if not (isinstance(sources, dict) and all(isinstance(source, str) for source in sources.values())):
            raise InputError(f"{file_path}: should be a JSON object that gives each question's id a template's source")
        taken = {key: key in self and (force_overwrite or not self.has_template(key)) for key in sources}
        chosen = [key for key in sources if taken[key]]
        for key in chosen:
            check_template(sources[key], key)
        for key in chosen:
            self._change(self._entry(key), template=sources[key])
        return taken


class _Progress:
    def __init__(self, total: int, callback: OnProgress | None) -> None:
        self._total, self._callback = total, callback
        self._queued: list[str] = []
        self._successes = 0
        self.records: dict[str, TemplateRecord] = {}

    def start(self, entries: Sequence[StoredQuestion]) -> None:
        self._queued = []
        for entry in entries:
            self._queued.append(entry.id)
            self.tell("task_started", entry.id)

    def finish(self, question_id: str, record: TemplateRecord, seconds: float | None = None) -> None:
        self.records[question_id] = record
        self._successes += record["success"]
        details = {"error": record["error"], "template_code": record["template_code"], "task_duration": seconds}
        self.tell("task_completed" if record["success"] else "task_failed", question_id, **details)

    def tell(self, event: Event, question_id: str | None = None, **details: Any) -> None:
        if self._callback:
            done, total = len(self.records), self._total
            counts = (done, total, self._successes, done - self._successes, 100 * done / total if total else 100.0)
            waiting = [key for key in self._queued if key not in self.records]
            self._callback(TemplateProgressEvent(event, question_id, *counts, in_progress_questions=waiting, **details))


def _config(
    model: str | ModelConfig,
    provider: str | None,
    temperature: float,
    interface: str,
    url: str | None,
    key: str | None,
    workers: int | None,
    max_cost: float | None = None,
) -> VerificationConfig:
    if isinstance(model, str):
        usual = ("anthropic" if model.startswith("claude") else "openai") if interface == "langchain" else None
        given = {"model_provider": provider or usual, "endpoint_base_url": url, "endpoint_api_key": key}
        named = {"id": model, "model_name": model, "temperature": temperature, "interface": interface}
        model = parse(ModelConfig, named | {name: value for name, value in given.items() if value}, "the model")
    settings = {"answering_models": [model], "parsing_models": [model], "max_cost": max_cost}
    return parse(VerificationConfig, settings | ({"async_max_workers": workers} if workers else {}), "the model")
