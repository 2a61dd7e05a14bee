"""The progressive sink for runs whose answers are long and dear."""

import posixpath
from dataclasses import replace
from typing import Literal

from karenina.benchmark.verification.progressive import ProgressiveFileSink
from karenina.driver.job import Job
from karenina.exceptions import InputError
from karenina.grading import failures
from karenina.grading.rows import defer_if_unread
from karenina.schemas.entities.rubric import Rubric
from karenina.schemas.results import VerificationResultSet
from karenina.schemas.verification import VerificationConfig, VerificationResult
from karenina.storage import files
from karenina.workspaces.final import safe_name


class AgenticProgressiveFileSink(ProgressiveFileSink):
    """Also leaves pending, for the next resume, an agent that ran out of time and an answer that was not read.

    With `trace_output_dir`, it writes each row's traces as text: to a folder for the question, or with the layout
    `result` to one for the row.
    """

    def __init__(
        self,
        output_path: files.Location,
        config: VerificationConfig,
        benchmark_path: files.Location | None,
        global_rubric: Rubric | None = None,
        *,
        trace_output_dir: files.Location | None = None,
        trace_layout: Literal["question", "result"] = "question",
        keep_progress_sidecars: bool = False,
        write_partial_export: bool = True,
        overwrite: bool = False,
    ) -> None:
        super().__init__(output_path, config, benchmark_path, global_rubric, overwrite=overwrite)
        if trace_layout not in ("question", "result"):
            raise InputError(f'trace_layout should be "question" or "result", not {trace_layout!r}')
        self.trace_output_dir = files.absolute(trace_output_dir) if trace_output_dir else None
        self.trace_layout = trace_layout
        self.keep_progress_sidecars, self.write_partial_export = keep_progress_sidecars, write_partial_export

    def get_latest_result_set(self) -> VerificationResultSet:
        """Each triple's last row."""
        return self.get_result_set()

    def on_result(self, result: VerificationResult) -> None:
        super().on_result(result if self._is_in_run else _deferred_if_due(result.model_copy(deep=True)))
        if self.trace_output_dir and result.template:
            name = safe_name(result.metadata.question_id)
            name += f"__{safe_name(result.metadata.result_id)}" if self.trace_layout == "result" else ""
            files.make_folder(folder := posixpath.join(self.trace_output_dir, name))
            traces = {
                "answering": result.template.raw_llm_response,
                "investigation": result.template.investigation_trace,
            }
            for kind, trace in traces.items():
                if trace:
                    files.write_bytes(posixpath.join(folder, f"{kind}_trace.txt"), trace.encode(errors="replace"))

    def _saving_here(self, job: Job) -> Job:
        keeps, exports = self.keep_progress_sidecars, self.write_partial_export
        return replace(super()._saving_here(job), retries_agents=True, keeps_journal=keeps, exports_partial=exports)

    def _finish(self, *, is_complete: bool) -> None:
        if is_complete and not self.keep_progress_sidecars:
            super()._finish(is_complete=True)
        elif is_complete or self.write_partial_export:
            self.write_final_export()


def _deferred_if_due(row: VerificationResult) -> VerificationResult:
    defer_if_unread(row)
    if (failure := row.metadata.failure) and failure.category == "timeout":
        row.metadata.failure = failures.deferred(failure)
    return row
