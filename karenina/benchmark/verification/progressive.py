"""The sink that says where a run keeps its journal and writes its export."""

import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Self

from karenina.driver.export import export
from karenina.driver.job import Job
from karenina.driver.resuming import SavedRun, load_saved_run
from karenina.exceptions import InputError
from karenina.schemas.entities.rubric import Rubric
from karenina.schemas.manual import ManualTraces
from karenina.schemas.results import Outcome, VerificationResultSet
from karenina.schemas.run.manifest import TaskKey, parse_task_id
from karenina.schemas.verification import VerificationConfig, VerificationResult
from karenina.storage import files
from karenina.storage.exports import check_format
from karenina.storage.journal.claim import claimed
from karenina.storage.journal.journal import Journal, append_all
from karenina.storage.journal.state_file import state_for_tasks


class ProgressiveFileSink:
    """Saves rows as they come, beside `output_path`, which may be a URL. A complete run replaces them with its export.

    Given to a run, it only names the place, and the run's own sink actor writes there. Code that calls its methods
    itself gets the same files.
    """

    def __init__(
        self,
        output_path: files.Location,
        config: VerificationConfig,
        benchmark_path: files.Location | None,
        global_rubric: Rubric | None = None,
        *,
        overwrite: bool = False,
    ) -> None:
        check_format(output_path)
        self.config, self.global_rubric, self._overwrite = config, global_rubric, overwrite
        self.benchmark_path = str(benchmark_path) if benchmark_path else None
        self._output: str | None = files.absolute(output_path)
        self._journal = Journal(self._output)
        self._resumes, self._replaces = False, overwrite
        self._is_in_run = self._is_claimed = False
        self._last_run: VerificationResultSet | None = None
        self._prior: list[VerificationResult] = []
        self._writing = ExitStack()

    @classmethod
    def open_or_resume(
        cls,
        output_path: files.Location,
        config: VerificationConfig,
        benchmark_path: files.Location | None,
        global_rubric: Rubric | None = None,
    ) -> Self:
        """The same as the constructor: a run goes on from whatever is saved at its output."""
        return cls(output_path, config, benchmark_path, global_rubric)

    @classmethod
    def load_for_resume(
        cls,
        state_path: files.Location,
        *,
        global_rubric: Rubric | None = None,
        config_updater: Callable[[VerificationConfig], VerificationConfig | None] | None = None,
        manual_traces: ManualTraces | None = None,
    ) -> Self:
        """The sink of a saved run, with that run's config. A run that is given it follows the saved manifest."""
        saved = load_saved_run(state_path)
        config = saved.config.with_manual_traces(manual_traces) if manual_traces else saved.config
        config = (config_updater and config_updater(config)) or config
        sink = cls(saved.journal.base, config, saved.state.benchmark_path, global_rubric)
        sink._output, sink._resumes = saved.output, True
        return sink

    @property
    def output_path(self) -> Path | str:
        return _path_or_url(self._output or self._journal.base)

    @property
    def state_path(self) -> Path | str:
        return _path_or_url(self._journal.state_location)

    @property
    def jsonl_path(self) -> Path | str:
        return _path_or_url(self._journal.rows.location)

    @property
    def completed_count(self) -> int:
        return len(self.completed_triples())

    @property
    def total_tasks(self) -> int:
        state = self._journal.read_state()
        return state.total_tasks if state else len(self._last_run or ())

    def iter_results(self) -> Iterator[VerificationResult]:
        if (saved := self._saved()) is None:
            return iter(self._last_run or ())
        return map(VerificationResult.model_validate_json, saved.read_record().all_lines(saved.plan().order))

    def get_result_set(self) -> VerificationResultSet:
        return VerificationResultSet(results=list(self.iter_results()))

    def write_final_export(self) -> Path | str:
        """Export the rows saved so far. The export says whether they are all of the run's."""
        output = self._output or self._journal.base
        with nullcontext() if self._is_in_run or self._is_claimed else claimed(output):
            if saved := self._saved():
                record = saved.read_record()
                overwrite = self._replaces and not record.tally.pending
                export(saved.plan(), record, output, self.global_rubric, overwrite=overwrite)
            elif self._last_run is None:
                raise InputError(f"{self.state_path}: no run is saved here, so there is nothing to export")
        return self.output_path

    def seed_prior_results(self, prior_results: VerificationResultSet) -> None:
        self._prior = [] if self._is_in_run else list(prior_results)

    def completed_triples(self) -> set[TaskKey]:
        if self._saved() is None and not self._last_run:
            return set()
        return {row.task_key for row in self.iter_results() if row.outcome is not Outcome.PENDING}

    def on_start(self, manifest: list[str], config: VerificationConfig) -> None:
        # Only once, or trying again with this sink would discard what this try buys.
        overwrite, self._overwrite = self._overwrite, False
        if self._is_in_run:
            return
        self._writing.enter_context(claimed(self._journal.base))
        self._is_claimed = True
        self._writing.callback(setattr, self, "_is_claimed", False)
        is_new = overwrite or self._saved() is None
        if is_new:
            self._journal.delete()
        self._writing.enter_context(self._journal.writing())
        if is_new:
            tasks = [*(row.task_key for row in self._prior), *map(parse_task_id, manifest)]
            facts = {"job_id": str(uuid.uuid4()), "benchmark_path": self.benchmark_path, "output_path": self._output}
            append_all(self._journal.rows, (row.to_line() for row in self._prior))
            self._journal.write_state(state_for_tasks(tasks, config, **facts))

    def on_result(self, result: VerificationResult) -> None:
        if not self._is_in_run:
            append_all(self._journal.rows, [result.to_line()])

    def on_finalize(self, *, all_complete: bool) -> None:
        with self._writing:
            if not self._is_in_run and self._is_claimed:
                self._finish(is_complete=all_complete and self.completed_count == self.total_tasks)

    def _saving_here(self, job: Job) -> Job:
        return replace(
            job,
            benchmark_path=self.benchmark_path or job.benchmark_path,
            output=self._output,
            journal=self._journal.base,
            is_progressive=self._output == self._journal.base,
            resumes=self._resumes,
            overwrite=self._overwrite,
            exported_rubric=self.global_rubric,
        )

    def _finish(self, *, is_complete: bool) -> None:
        if is_complete:
            self._last_run = self.get_result_set()
            self.write_final_export()
            self._journal.delete()

    def _saved(self) -> SavedRun | None:
        # A journal of its own, since reading must not disturb one that is open for writing.
        journal = Journal(self._journal.base)
        state = journal.read_state()
        return SavedRun(journal, state) if state else None


def run_saving_to(
    sink: ProgressiveFileSink, job: Job, run: Callable[[Job], VerificationResultSet]
) -> VerificationResultSet:
    """Run the job with the sink's files. The run does the writing, so meanwhile the sink's own methods do none."""
    sink._is_in_run = True
    try:
        sink._last_run = run(sink._saving_here(job))
    finally:
        sink._is_in_run = False
    return sink._last_run


def _path_or_url(location: str) -> Path | str:
    return files.local_path(location) or location
