"""A run's workspaces, as the driver has them: packed before the first call, and written back after the last."""

import posixpath
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from karenina import files
from karenina.display import log
from karenina.encoding import fingerprint
from karenina.exceptions import InputError, KareninaError
from karenina.run.job import Job
from karenina.run.plan import Plan
from karenina.run.preflight import Backlog
from karenina.schemas.entities import AgenticRubricTrait
from karenina.schemas.entities.question import StoredQuestion
from karenina.schemas.run import Answer
from karenina.schemas.validation import listing
from karenina.schemas.verification import VerificationResult, VerificationResultMetadata
from karenina.storage.exports import check_format
from karenina.storage.index import JournalReader
from karenina.storage.workspaces import Baselines, CaptureManifest, FinalFiles, safe_name, trace_file


@dataclass(frozen=True)
class Workspaces:
    plan: Plan
    reader: JournalReader
    baselines: Baselines

    def check(self, backlog: Backlog, outputs: Sequence[str], *, packs: bool = True) -> None:
        """Find those that the backlog needs. Packing them also notes their fingerprints in the state."""
        problems = list(filter(None, [self._problem_of_root()]))
        # Many questions may share a workspace, and in an object store each look is a request.
        locate = cache(self.baselines.locate)
        for question in self._needed(backlog).values():
            try:
                _check_apart(locate(str(question.workspace_path)), outputs)
                if packs:
                    self._archive(question)
            except InputError as error:
                problems.append(f'question "{question.id}": {error.message}')
        if problems:
            raise InputError(listing(problems) + "\nNothing was run.")

    def archives(self, backlog: Backlog) -> dict[int, Path]:
        """The archive of each workspace, by question."""
        return {index: path for index, question in self._needed(backlog).items() if (path := self._archive(question))}

    def question_of(self, unit: int) -> StoredQuestion:
        return self.plan.questions[self.plan.grid.place(unit).question]

    def final_files(self, unit: int, *, whole: bool) -> FinalFiles | None:
        """The workspace as the unit's answerer left it, or None if it had none."""
        span, question = self.reader.index.answers[unit], self.question_of(unit)
        answer = Answer.from_line(self.reader.journal.answers.read(span)) if span else None
        if answer is None or answer.files is None:
            return None
        texts = {trace_file(question.id): answer.trace} if self._keeps_trace(question) else {}
        return FinalFiles(self._archive(question) if whole else None, answer.files, texts)

    def write_back(self) -> None:
        """Change the originals if copying is off, and keep the copies if cleaning up is."""
        config = self.plan.setup.config
        if not config.agentic_parsing or (config.workspace_copy and config.workspace_cleanup):
            return
        for unit in dict.fromkeys(self.plan.grid.split(triple)[0] for triple in self.plan.order):
            path = self.question_of(unit).workspace_path
            if path and not config.workspace_copy:
                if final := self.final_files(unit, whole=False):
                    with files.explained(folder := self.baselines.locate(path), "write"):
                        final.apply_to(Path(folder))
            elif not config.workspace_cleanup and (final := self.final_files(unit, whole=True)):
                final.save_as(self._kept_copy(unit))

    def _needed(self, backlog: Backlog) -> dict[int, StoredQuestion]:
        buys_answers = self.plan.setup.extension in (None, "template")
        if not (buys_answers and self.plan.setup.has_workspaces):
            return {}
        return {index: question for index, question in backlog.questions.items() if question.workspace_path}

    def _archive(self, question: StoredQuestion) -> Path | None:
        if not (self.plan.setup.has_workspaces and (path := question.workspace_path)):
            return None
        baseline = self.baselines.get(path)
        if self.plan.state.workspaces.setdefault(path, baseline.fingerprint) != baseline.fingerprint:
            raise InputError(
                f'the files of its workspace "{path}" have changed since the run began. '
                "Undo that, or start afresh with --overwrite."
            )
        return baseline.archive

    def _problem_of_root(self) -> str | None:
        config, root = self.plan.setup.config, self.plan.state.workspace_root
        if not config.agentic_parsing:
            return None
        if not config.workspace_copy and root and not files.local_path(root):
            return f'"workspace_copy": false changes the originals, so their root must be a local folder, not {root}'
        if not config.workspace_cleanup and root is None:
            return '"workspace_cleanup": false keeps the copies in the workspace root. Pass one to the Benchmark.'
        return None

    def _kept_copy(self, unit: int) -> str:
        state, question = self.plan.state, self.question_of(unit)
        key = self.plan.grid.unit_key(unit)
        path = question.workspace_path
        original = (
            self.baselines.locate(path) if path else posixpath.join(str(state.workspace_root), safe_name(key.question))
        )
        began = time.strftime("%Y%m%d_%H%M%S", time.localtime(state.start_time))
        return f"{original}_run_{began}_{fingerprint([state.job_id, key])[:8]}" + (
            f"_rep{key.replicate}" if key.replicate else ""
        )

    def _keeps_trace(self, question: StoredQuestion) -> bool:
        from karenina.grading.traits import traits_of

        config = self.plan.setup.config
        is_given = config.agentic_parsing_materialize_trace and config.agentic_judge_context != "workspace_only"
        return (is_given and config.agentic_parsing_persist_trace) or any(
            isinstance(trait, AgenticRubricTrait) and trait.materialize_trace and trait.persist_trace
            for trait in traits_of(self.plan.setup, question)
        )


def _check_apart(workspace: str, outputs: Sequence[str]) -> None:
    """A workspace that the run itself changes could not be resumed, and would show agents the results."""
    for output in outputs:
        if f"{output}/".startswith(f"{workspace}/"):
            raise InputError(f"{output} is inside its workspace. Save it somewhere else.")


# Capturing each row's workspace. It reads only the journal, so whatever a crash left undone is done on resume.
NO_FOLDER = "--workspace-output-dir is required when workspace capture is enabled without JSON output"
_COPIED = {"question_id", "result_id", "run_name", "replicate", "scenario_id", "scenario_node", "scenario_turn"}


def capture_folder(job: Job) -> str | None:
    """The folder for captured workspaces, or None if nothing is to be captured."""
    if job.config.workspace_output_mode == "none":
        return None
    if job.config.workspace_output_dir:
        return files.absolute(job.config.workspace_output_dir)
    if not job.output or check_format(job.output) != "json":
        raise InputError(NO_FOLDER)
    return posixpath.join(posixpath.dirname(job.output), "workspaces")


class Capture:
    """Copies finished rows' workspaces to the capture folder, in a thread so that the driver can watch its lanes."""

    def __init__(self, folder: str, workspaces: Workspaces) -> None:
        self._folder, self._workspaces = folder, workspaces
        self._config, self._reader = workspaces.plan.setup.config, workspaces.reader
        files.make_folder(folder)
        self._manifest = CaptureManifest(folder)
        self._manifest.save()  # A folder that cannot be written is found before any call.
        self._thread = ThreadPoolExecutor(1)
        self._captured: set[int] = set()
        if not self._config.agentic_parsing:
            log.warning('there will be nothing to capture: only a run with "agentic_parsing" has workspaces')

    def on_row(self, triple: int) -> None:
        self._thread.submit(self._capture, triple)

    def finish(self) -> None:
        self.stop()
        for triple in self._workspaces.plan.order:
            if self._reader.index.final[triple] and triple not in self._captured:
                self._capture(triple)
        if self._reader.tally.pending:
            self._manifest.save()
        else:
            self._manifest.compact()

    def stop(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    def _capture(self, triple: int) -> None:
        row = VerificationResult.model_validate_json(next(self._reader.lines([triple])))
        if row.metadata.result_id not in self._manifest.entries:
            self._manifest.add(self._entry(row.metadata, self._reader.index.grid.split(triple)[0]))
        self._captured.add(triple)

    def _entry(self, about: VerificationResultMetadata, unit: int) -> dict[str, Any]:
        destination = posixpath.join(self._folder, f"{safe_name(about.question_id)}__{about.result_id}")
        entry = about.model_dump(mode="json", include={*_COPIED, "answering", "parsing"}) | {
            "capture_mode": self._config.workspace_output_mode,
            "source_workspace_path": self._workspaces.question_of(unit).workspace_path,
            "destination": destination,
        }
        return entry | self._copy(unit, destination)

    def _copy(self, unit: int, destination: str) -> dict[str, Any]:
        try:
            final = self._workspaces.final_files(unit, whole=self._config.workspace_output_mode == "full")
            if final is None:
                return _outcome(0, {}) | {"status": "skipped", "skip_reason": "workspace_not_available"}
            done = final.save_as(destination, self._config.workspace_output_exclude_patterns)
        except KareninaError as error:
            log.warning("a workspace was not captured: %s", error.message)
            return _outcome(0, {".": error.message})
        return _outcome(len(done.files), done.refused)


def _outcome(count: int, errors: dict[str, str]) -> dict[str, Any]:
    return {
        "status": "captured_with_errors" if errors else "captured",
        "copied_file_count": count,
        "copy_errors": [{"path": path, "error": error} for path, error in errors.items()],
    }
