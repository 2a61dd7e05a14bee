"""The public ways to have a model write templates."""

import json
import os
import re
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias, TypedDict

from karenina import files
from karenina.benchmark.authoring.drafting import Backup, Draft, Drafter
from karenina.benchmark.contents import Authoring, check_template, has_template
from karenina.exceptions import InputError, KareninaError
from karenina.schemas import ModelConfig, VerificationConfig
from karenina.schemas.config.models import SMALL_ANTHROPIC
from karenina.schemas.entities.question import Question, StoredQuestion
from karenina.schemas.validation import parse
from karenina.schemas.verification.config import WORKERS_VARIABLE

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
