"""The public `Benchmark`."""

from collections.abc import Sequence
from dataclasses import replace

from karenina.benchmark.authoring import Authoring
from karenina.benchmark.listeners import ProgressCallback
from karenina.benchmark.metadata import Metadata
from karenina.benchmark.out_of_scope import ExplainsOmissions
from karenina.benchmark.overview import Overview
from karenina.benchmark.queries import Queries
from karenina.benchmark.rubrics import Rubrics
from karenina.benchmark.running import check_config, finished_results, run_job
from karenina.benchmark.stored_results import StoredResults
from karenina.benchmark.verification.sinks import CompositeSink, ProgressiveFileSink, ResultSink
from karenina.driver.job import Job
from karenina.driver.prior import Prior
from karenina.driver.resuming import is_finished, journal_of
from karenina.schemas.results import VerificationResultSet
from karenina.schemas.verification import VerificationConfig
from karenina.storage.files import Location


class Benchmark(Authoring, Metadata, Rubrics, Queries, Overview, StoredResults, ExplainsOmissions):
    """Questions with their templates and rubrics, and the ways to run them. Running one executes its code."""

    def run_verification(
        self,
        config: VerificationConfig,
        question_ids: Sequence[str] | None = None,
        run_name: str | None = None,
        async_enabled: bool | None = None,
        progress_callback: ProgressCallback | None = None,
        sink: ResultSink | None = None,
    ) -> VerificationResultSet:
        """Answer and grade the finished questions, or those named, and return the rows in plan order.

        A triple whose calls kept failing has a row that says so, and is listed in the set's `errors`. If a model was
        stopped or the time ran out, VerificationBatchError is raised, unless there is a sink.
        `progress_callback` gets a percentage and a message at the start and for each row.
        """
        job = self._job(config, question_ids, run_name, async_enabled)
        results = run_job(job, sink, progress_callback)
        self.store_verification_results(results)
        return results

    def resume_verification(
        self,
        state_path: Location,
        *,
        config: VerificationConfig | None = None,
        question_ids: Sequence[str] | None = None,
        run_name: str | None = None,
        async_enabled: bool | None = None,
        progress_callback: ProgressCallback | None = None,
        sink: ResultSink | None = None,
    ) -> VerificationResultSet:
        """Finish a saved run, and return all its rows. `config` may bring other keys, addresses and limits.

        `sink` is fed as well as the saved run's files. A DBSink also gets the rows that were saved before.
        """
        if is_finished(state_path):
            return finished_results(self.name, journal_of(state_path).base, config, sink)
        saver = ProgressiveFileSink.load_for_resume(state_path)
        sinks = saver if sink is None else CompositeSink([saver, sink])
        return self.run_verification(
            config or saver.config, question_ids, run_name, async_enabled, progress_callback, sinks
        )

    def extend_template(
        self,
        prior_results: VerificationResultSet,
        config: VerificationConfig,
        *,
        run_name: str | None = None,
        question_ids: Sequence[str] | None = None,
        async_enabled: bool | None = None,
        progress_callback: ProgressCallback | None = None,
        sink: ResultSink | None = None,
        store: bool = True,
    ) -> VerificationResultSet:
        """Add new questions, judges, answerers and replicates. Returns the prior rows, and then the new ones."""
        job = self._job(config, question_ids, run_name, async_enabled)
        return self._extend(job, Prior("template", lambda: prior_results), sink, progress_callback, store)

    def extend_rubric(
        self,
        prior_results: VerificationResultSet,
        config: VerificationConfig,
        *,
        run_name: str | None = None,
        question_ids: Sequence[str] | None = None,
        async_enabled: bool | None = None,
        progress_callback: ProgressCallback | None = None,
        sink: ResultSink | None = None,
        store: bool = True,
    ) -> VerificationResultSet:
        """Score the prior answers with this benchmark's rubrics. Returns copies of the rows, with their verdicts."""
        job = self._job(config, question_ids, run_name, async_enabled)
        return self._extend(job, Prior("rubric", lambda: prior_results), sink, progress_callback, store)

    def regrade(
        self,
        prior_results: VerificationResultSet,
        config: VerificationConfig,
        *,
        run_name: str | None = None,
        question_ids: Sequence[str] | None = None,
        async_enabled: bool | None = None,
        progress_callback: ProgressCallback | None = None,
        sink: ResultSink | None = None,
        store: bool = True,
        reread: bool = False,
    ) -> VerificationResultSet:
        """Grade the prior answers with today's templates and rules. Only with `reread` is a judge asked afresh."""
        job = self._job(config, question_ids, run_name, async_enabled)
        return self._extend(
            job, Prior("regrade", lambda: prior_results, rereads=reread), sink, progress_callback, store
        )

    def _extend(
        self, job: Job, prior: Prior, sink: ResultSink | None, on_progress: ProgressCallback | None, store: bool
    ) -> VerificationResultSet:
        results = run_job(replace(job, prior=prior), sink, on_progress)
        if store:
            self.store_verification_results(results)
        return results

    def _job(
        self,
        config: VerificationConfig,
        question_ids: Sequence[str] | None,
        run_name: str | None,
        async_enabled: bool | None,
    ) -> Job:
        check_config(config)
        return Job(
            checkpoint=self._checkpoint,
            config=config if async_enabled is None else config.model_copy(update={"async_enabled": async_enabled}),
            benchmark_path=self._location,
            question_ids=[question_ids] if isinstance(question_ids, str) else question_ids,
            run_name=run_name,
            workspace_root=str(self.workspace_root) if self.workspace_root else None,
        )
