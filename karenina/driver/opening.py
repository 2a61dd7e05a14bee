"""Opening a run: claim the output, read what is saved, check everything, and only then write."""

import tempfile
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from karenina.driver.backlog import Backlog, find_backlog
from karenina.driver.capture import Capture, capture_folder
from karenina.driver.changes import check_earlier_rows
from karenina.driver.engines import cluster_address, with_cluster_defaults
from karenina.driver.extension import as_saved
from karenina.driver.given import answers_in
from karenina.driver.job import Job
from karenina.driver.output import (
    check_no_stray_rows,
    check_not_newer,
    holds_work,
    journal_for,
    saved_state,
    standing_at,
)
from karenina.driver.plan import Plan, make_plan
from karenina.driver.readiness import check_readiness, check_rubrics
from karenina.driver.record import Record
from karenina.driver.run import Run
from karenina.driver.takeover import Takeover, from_export, from_journal
from karenina.driver.workspaces import Workspaces
from karenina.engine.collector import collecting_rarely
from karenina.exceptions import InputError
from karenina.schemas.results import Outcome
from karenina.storage import files
from karenina.storage.exports import check_format
from karenina.storage.journal.claim import Claim, claimed
from karenina.storage.journal.journal import Journal
from karenina.workspaces.baselines import Baselines


@contextmanager
def open_run(job: Job) -> Iterator[Run | None]:
    """The job's run, or None if its output already holds that very run, complete."""
    if job.output:
        check_format(job.output)
    job = _settled(job)
    capture_folder(job)  # Like the format, a fault of the command itself comes before those of its files.
    with (
        collecting_rarely(),
        journal_for(job) as journal,
        claimed(job.output or journal.base) as claim,
        ExitStack() as stack,
    ):
        yield _open(job, journal, claim, stack)


def preview(job: Job) -> tuple[Plan, Record, Backlog] | None:
    """What `open_run` would find. It claims, writes and calls nothing."""
    job = _settled(job)
    journal = Journal(job.journal or str(Path(tempfile.gettempdir(), uuid.uuid4().hex)))
    if (found := _read(job, journal)) is None:
        return None
    plan, record, takeover, _ = found
    record.assume(takeover.answers(), takeover.rows())
    backlog = find_backlog(plan, record.ledger, None)
    backlog.warnings += takeover.warnings
    outputs = _outputs(job) if job.output else []
    Workspaces(plan, record, Baselines(plan.state.workspace_root)).check(backlog, outputs, packs=False)
    return plan, record, backlog


def _outputs(job: Job) -> list[str]:
    return list(filter(None, [job.output, capture_folder(job)]))


def _settled(job: Job) -> Job:
    output, journal = (location and files.absolute(location) for location in (job.output, job.journal or job.output))
    return replace(job, output=output, journal=journal, config=with_cluster_defaults(job.config))


class _Found(NamedTuple):
    plan: Plan
    record: Record
    takeover: Takeover
    is_saved: bool


def _read(job: Job, journal: Journal) -> _Found | None:
    if saved := saved_state(job, journal):
        if saved.extension and job.resumes:
            job = as_saved(job, saved.extension, journal)
        plan = make_plan(job, saved)
        try:
            takeover = from_journal(job, plan, saved, journal)
        except InputError:
            # A journal with nothing in it that was paid for binds no command to its settings.
            if job.resumes or holds_work(journal):
                raise
        else:
            _check(plan)
            check_not_newer(job, plan)
            record = Record(journal, plan.manifest, plan.state.set_aside)
            record.catch_up()
            return _Found(plan, record, takeover, is_saved=True)
    _check(plan := make_plan(job, None))
    taken = None
    if job.output and not job.overwrite:
        check_no_stray_rows(plan, journal)
        if job.is_progressive and standing_at(job.output, plan).is_finished_run:
            return None
        taken = from_export(job, plan, job.output)
    return _Found(plan, Record(journal, plan.manifest), taken or Takeover(), is_saved=False)


def _check(plan: Plan) -> None:
    check_rubrics(plan)
    check_earlier_rows(plan)


def _open(job: Job, journal: Journal, claim: Claim, stack: ExitStack) -> Run | None:
    if (found := _read(job, journal)) is None:
        journal.delete()  # What a run that was killed while it tidied up left behind.
        return None
    plan, record, takeover, saved = found
    if saved:
        record.add_answers(record.answers_only_in_rows())
    only = job.question_ids if job.resumes else None
    backlog = find_backlog(plan, record.ledger, only)
    # A cluster's nodes may have keys that the driver lacks.
    check_readiness(plan, backlog, need_keys=not cluster_address(job.config))
    workspaces, capture = _open_workspaces(job, plan, record, backlog, stack)
    if not saved:
        journal.delete()
        _store_prior(plan, record)
    elif plan.prior and takeover.added:
        record.add_answers(answers_in(plan.prior.rows(), plan.manifest))
    record.add_answers(plan.given())
    record.add_answers(takeover.answers())
    if record.add_rows(plan.earlier) | record.add_rows(takeover.rows()) or takeover.export:
        backlog = find_backlog(plan, record.ledger, only)
    backlog.warnings += takeover.warnings
    # Until this one write, the export or the old state still stands as it was, so a crash before it loses nothing.
    journal.write_state(plan.state.advanced(bytes(record.ledger.final)))
    return Run(job, plan, backlog, record, claim, workspaces, capture, takeover)


def _open_workspaces(
    job: Job, plan: Plan, record: Record, backlog: Backlog, stack: ExitStack
) -> tuple[Workspaces, Capture | None]:
    workspaces = Workspaces(plan, record, stack.enter_context(closing(Baselines(plan.state.workspace_root))))
    workspaces.check(backlog, _outputs(job))
    if (folder := capture_folder(job)) is None:
        return workspaces, None
    capture = Capture(folder, workspaces)
    stack.callback(capture.stop)
    return workspaces, capture


def _store_prior(plan: Plan, record: Record) -> None:
    if plan.prior:
        record.add_answers(answers_in(plan.prior.rows(), plan.manifest))
        # Where the caller's sinks hold a triple's finished row, it takes the place of the prior one.
        finished = {row.task_key: row for row in plan.earlier if row.outcome is not Outcome.PENDING}
        rows = plan.prior.as_part_of(plan.setup.run_name, plan.manifest.replicates)
        record.add_prior(finished.get(row.task_key, row) for row in rows)
