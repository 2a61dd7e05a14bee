"""Capturing each row's workspace. It reads only the journal, so whatever a crash left undone is done on resume."""

import logging
import posixpath
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from karenina.driver.job import Job
from karenina.driver.workspaces import Workspaces
from karenina.exceptions import InputError, KareninaError
from karenina.schemas.verification import VerificationResult, VerificationResultMetadata
from karenina.storage import files
from karenina.storage.exports import check_format
from karenina.workspaces.final import safe_name
from karenina.workspaces.manifest import CaptureManifest

NO_FOLDER = "--workspace-output-dir is required when workspace capture is enabled without JSON output"
_COPIED = {"question_id", "result_id", "run_name", "replicate", "scenario_id", "scenario_node", "scenario_turn"}

_log = logging.getLogger("karenina")


def capture_folder(job: Job) -> str | None:
    """None if nothing is to be captured."""
    if job.config.workspace_output_mode == "none":
        return None
    if job.config.workspace_output_dir:
        return files.absolute(job.config.workspace_output_dir)
    if not job.output or check_format(job.output) != "json":
        raise InputError(NO_FOLDER)
    return posixpath.join(posixpath.dirname(job.output), "workspaces")


class Capture:
    """Copies in a thread of its own, since the driver must go on watching its lanes."""

    def __init__(self, folder: str, workspaces: Workspaces) -> None:
        self._folder, self._workspaces = folder, workspaces
        self._config, self._record = workspaces.plan.setup.config, workspaces.record
        files.make_folder(folder)
        self._manifest = CaptureManifest(folder)
        self._manifest.save()  # A folder that cannot be written is found before any call.
        self._thread = ThreadPoolExecutor(1)
        self._captured: set[int] = set()
        if not self._config.agentic_parsing:
            _log.warning('there will be nothing to capture: only a run with "agentic_parsing" has workspaces')

    def on_row(self, triple: int) -> None:
        self._thread.submit(self._capture, triple)

    def finish(self) -> None:
        self.stop()
        for triple in self._workspaces.plan.order:
            if self._record.ledger.final[triple] and triple not in self._captured:
                self._capture(triple)
        if self._record.tally.pending:
            self._manifest.save()
        else:
            self._manifest.compact()

    def stop(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    def _capture(self, triple: int) -> None:
        row = VerificationResult.model_validate_json(next(self._record.lines([triple])))
        if row.metadata.result_id not in self._manifest.entries:
            self._manifest.add(self._entry(row.metadata, self._record.ledger.manifest.split(triple)[0]))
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
            _log.warning("a workspace was not captured: %s", error.message)
            return _outcome(0, {".": error.message})
        return _outcome(len(done.files), done.refused)


def _outcome(count: int, errors: dict[str, str]) -> dict[str, Any]:
    return {
        "status": "captured_with_errors" if errors else "captured",
        "copied_file_count": count,
        "copy_errors": [{"path": path, "error": error} for path, error in errors.items()],
    }
