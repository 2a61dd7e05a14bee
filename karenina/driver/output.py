"""What is already at a job's output, and whether a run may go on from it or replace it."""

import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from karenina.driver.job import Job
from karenina.driver.plan import Plan
from karenina.exceptions import InputError, MissingFileError
from karenina.schemas.results import Outcome
from karenina.schemas.run.state import RunState
from karenina.storage import files
from karenina.storage.exports import read_rows
from karenina.storage.exports.standing import Standing, standing_of
from karenina.storage.journal.journal import Journal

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
    """Whether it has an answer, a final row, or a try that was paid for."""
    journal.answers.refresh()
    if any(line.strip() for _, line in journal.answers.lines(0, journal.answers.size())):
        return True
    return any(row.outcome is not Outcome.PENDING or row.bought or row.lost for row in journal.row_heads())


def standing_at(output: str, plan: Plan) -> Standing:
    return standing_of(output, plan.fingerprint, plan.state.job_id, rows=plan.state.total_tasks)


def check_no_stray_rows(plan: Plan, journal: Journal) -> None:
    """Raise if starting afresh would delete rows that are nowhere else."""
    final = {row.metadata.result_id for row in journal.row_heads() if row.outcome is not Outcome.PENDING}
    if not final or standing_at(journal.base, plan).is_finished_run:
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
    """A run that saved to a temporary folder has not held its output since, and another may have written it."""
    output = job.output
    if output and output != job.journal and files.exists(output) and files.modified(output) > plan.state.start_time:
        standing = standing_at(output, plan)
        if not (standing.is_of_job or standing.is_finished_run):
            raise InputError(f"{output}: was written after this run began. Move it away, or give another --output.")
