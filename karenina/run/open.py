"""Opening a run: claim the output, read what is saved, check everything, and only then write."""

import tempfile
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from karenina import files
from karenina.answering import answers_in
from karenina.engine.lane import collecting_rarely
from karenina.exceptions import InputError, MissingFileError
from karenina.run.execute import Run, cluster_address, with_cluster_defaults
from karenina.run.extend import as_saved
from karenina.run.job import Job
from karenina.run.plan import Plan, make_plan
from karenina.run.preflight import Backlog, check_readiness, check_rubrics, find_backlog
from karenina.run.resume import Takeover, check_earlier_rows, from_export, from_journal, has_apps
from karenina.run.waves import stopping_problems
from karenina.run.workspaces import Capture, Workspaces, capture_folder
from karenina.schemas.results import Outcome
from karenina.schemas.run import Grid, RunState
from karenina.schemas.validation import refuse
from karenina.storage.batches import Ledger
from karenina.storage.export_json import early_stop_in
from karenina.storage.exports import check_format, has_only_whole_rows, read_head_metadata, read_rows
from karenina.storage.index import JournalReader
from karenina.storage.journal import Claim, Journal, claimed
from karenina.storage.saved_run import status_at
from karenina.storage.workspaces import Baselines


@contextmanager
def open_run(job: Job) -> Iterator[Run | None]:
    """The job's run, or None if its output already holds that very run, complete."""
    if job.output:
        check_format(job.output)
    job = _settled(job)
    capture_folder(job)  # Like the format, a fault of the command itself comes before those of its files.
    with (
        collecting_rarely(),
        closing(job.attachments),
        journal_for(job) as journal,
        claimed(job.output or journal.base) as claim,
        ExitStack() as stack,
    ):
        yield _open(job, journal, claim, stack)


def preview(job: Job) -> tuple[Plan, JournalReader, Backlog] | None:
    """What `open_run` would find. It claims, writes and calls nothing."""
    job = _settled(job)
    journal = Journal(job.journal or str(Path(tempfile.gettempdir(), uuid.uuid4().hex)))
    with closing(job.attachments):
        if (found := _read(job, journal)) is None:
            return None
    plan, reader, takeover, _ = found
    reader.assume(takeover.answers(), takeover.rows())
    backlog = find_backlog(plan, reader.index, None)
    backlog.warnings += takeover.warnings
    outputs = _outputs(job) if job.output else []
    Workspaces(plan, reader, Baselines(plan.state.workspace_root)).check(backlog, outputs, packs=False)
    return plan, reader, backlog


def _outputs(job: Job) -> list[str]:
    return list(filter(None, [job.output, capture_folder(job)]))


def _settled(job: Job) -> Job:
    output, journal = (location and files.absolute(location) for location in (job.output, job.journal or job.output))
    return replace(job, output=output, journal=journal, config=with_cluster_defaults(job.config))


class _SavedWork(NamedTuple):
    plan: Plan
    reader: JournalReader
    takeover: Takeover
    is_saved: bool


def _read(job: Job, journal: Journal) -> _SavedWork | None:
    _check_batches(job, journal)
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
            reader = JournalReader(journal, plan.grid, plan.state.set_aside)
            reader.catch_up()
            return _SavedWork(plan, reader, takeover, is_saved=True)
    _check(plan := make_plan(job, None))
    taken = None
    if job.output and not job.overwrite:
        check_no_stray_rows(plan, journal)
        status = status_at(job.output, plan)
        if status.is_finished_run and not plan.prior and _stopped_otherwise(plan, job.output):
            status = replace(status, is_of_run=False, says_complete=False, says_incomplete=True)
        # A batched run is collected by repeating its command, so one time too many must do no harm.
        is_repeatable = job.is_progressive or bool(plan.setup.batched)
        if status.is_finished_run and is_repeatable and not (job.reruns_edited and has_apps(plan)):
            if has_only_whole_rows(job.output):
                return None
            status = replace(status, is_cut=True)
        taken = from_export(job, plan, job.output, status)
    return _SavedWork(plan, JournalReader(journal, plan.grid), taken or Takeover(), is_saved=False)


def _check_batches(job: Job, journal: Journal) -> None:
    """Starting afresh deletes the journal, and with it the only way to batches that are being paid for."""
    is_afresh = job.overwrite or not files.exists(journal.state_location)
    if job.batches == "cancel" and (is_afresh or not journal.has_batches()):
        raise InputError(f"{journal.base}: has no batches to cancel")
    if is_afresh and journal.has_batches() and (running := len(Ledger(journal.batches, Grid([], [], [], 1)).open)):
        raise InputError(
            f"{journal.batches.location}: names batches that are still running or not yet collected ({running:,}). "
            "Collect them, or end them with --cancel-batches, before you start afresh."
        )


def _stopped_otherwise(plan: Plan, output: str) -> bool:
    """Whether the export is of this run, stopped early by a rule that is not this one's. It then goes on."""
    config = plan.setup.config
    stop = early_stop_in(read_head_metadata(output), output) if check_format(output) != "csv" else None
    rule = config.stop_when_decided, config.stop_at_margin, config.stop_seed
    return stop is not None and (stop.when_decided, stop.margin, stop.seed) != rule


def _check(plan: Plan) -> None:
    refuse(stopping_problems(plan))
    check_rubrics(plan)
    check_earlier_rows(plan)


def _open(job: Job, journal: Journal, claim: Claim, stack: ExitStack) -> Run | None:
    if (found := _read(job, journal)) is None:
        journal.delete()  # What a run that was killed while it tidied up left behind.
        return None
    plan, reader, takeover, saved = found
    reader.tally.early_stop = plan.state.extension.early_stop if plan.state.extension else None
    if saved:
        reader.add_answers(reader.answers_only_in_rows())
    only = job.question_ids if job.resumes else None
    backlog = find_backlog(plan, reader.index, only)
    # A cluster's nodes may have keys that the driver lacks.
    check_readiness(plan, backlog, need_keys=not cluster_address(job.config))
    workspaces, capture = _open_workspaces(job, plan, reader, backlog, stack)
    if not saved:
        journal.delete()
        _store_prior(plan, reader)
    elif plan.prior and takeover.added:
        reader.add_answers(answers_in(plan.prior.rows(), plan.grid))
    reader.add_answers(plan.given())
    reader.add_answers(takeover.answers())
    if reader.add_rows(plan.earlier) | reader.add_rows(takeover.rows()) or takeover.export:
        backlog = find_backlog(plan, reader.index, only)
    backlog.warnings += takeover.warnings
    # Until this one write, the export or the old state still stands as it was, so a crash before it loses nothing.
    journal.write_state(plan.state.advanced(bytes(reader.index.final)))
    return Run(job, plan, backlog, reader, claim, workspaces, capture, takeover)


def _open_workspaces(
    job: Job, plan: Plan, reader: JournalReader, backlog: Backlog, stack: ExitStack
) -> tuple[Workspaces, Capture | None]:
    workspaces = Workspaces(plan, reader, stack.enter_context(closing(Baselines(plan.state.workspace_root))))
    workspaces.check(backlog, _outputs(job))
    if (folder := capture_folder(job)) is None:
        return workspaces, None
    capture = Capture(folder, workspaces)
    stack.callback(capture.stop)
    return workspaces, capture


def _store_prior(plan: Plan, reader: JournalReader) -> None:
    if plan.prior:
        reader.add_answers(answers_in(plan.prior.rows(), plan.grid))
        # Where the caller's sinks hold a triple's finished row, it takes the place of the prior one.
        finished = {row.task_key: row for row in plan.earlier if row.outcome is not Outcome.PENDING}
        rows = plan.prior.as_part_of(plan.setup.run_name, plan.grid.replicates)
        reader.add_prior(finished.get(row.task_key, row) for row in rows)


_TEMPORARY_PREFIX = "karenina-run-"


@contextmanager
def journal_for(job: Job) -> Iterator[Journal]:
    folder = Path(tempfile.gettempdir(), _TEMPORARY_PREFIX + uuid.uuid4().hex[:12])
    if job.journal is None:
        folder.mkdir(mode=0o700)
    journal = Journal(job.journal or str(folder / "results.json"))
    try:
        yield journal
    finally:
        journal.close()
        if (folder := Path(journal.base).parent).name.startswith(_TEMPORARY_PREFIX):
            with suppress(OSError):  # It still holds an unfinished run.
                folder.rmdir()


def saved_state(job: Job, journal: Journal) -> RunState | None:
    if job.overwrite:
        return None
    saved = journal.read_state()
    if job.resumes and not saved:
        raise MissingFileError(f"{journal.state_location}: no such state file")
    return saved


def holds_work(journal: Journal) -> bool:
    """Whether it has an answer, a batch, a final row, or a try that was paid for."""
    journal.answers.refresh()
    if journal.has_batches() or any(line.strip() for _, line in journal.answers.lines(0, journal.answers.size())):
        return True
    return any(row.outcome is not Outcome.PENDING or row.bought or row.lost for row in journal.row_heads())


def check_no_stray_rows(plan: Plan, journal: Journal) -> None:
    """Raise if starting afresh would delete rows that are nowhere else."""
    final = {row.metadata.result_id for row in journal.row_heads() if row.outcome is not Outcome.PENDING}
    if not final or status_at(journal.base, plan).is_finished_run:
        return
    # A run that is killed while it fills its journal from an export, or removes it, leaves copies of exported rows.
    with suppress(InputError, MissingFileError):
        final.difference_update(row.metadata.result_id for row in read_rows(journal.base))
    if final:
        raise InputError(
            f"{journal.rows.location}: holds rows, but {journal.state_location} is missing. "
            "Put that back to resume, or discard the rows with --overwrite.\n" + journal.way_to_rows()
        )


def check_not_newer(job: Job, plan: Plan) -> None:
    """Raise if another run has written the output since this one, which saved elsewhere, began."""
    output = job.output
    if output and output != job.journal and files.exists(output) and files.modified(output) > plan.state.start_time:
        standing = status_at(output, plan)
        if not (standing.is_of_job or standing.is_finished_run):
            raise InputError(f"{output}: was written after this run began. Move it away, or give another --output.")
