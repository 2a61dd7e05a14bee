"""What is already at a job's output, and whether a run may go on from it or replace it."""

import posixpath
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from karenina.driver.job import Job
from karenina.driver.plan import Plan
from karenina.exceptions import InputError, MissingFileError
from karenina.schemas.run.state import RunState
from karenina.schemas.text import fingerprint
from karenina.storage import files
from karenina.storage.exports import is_complete_export
from karenina.storage.journal.journal import Journal

_TEMPORARY_PREFIX = "karenina-run-"


@contextmanager
def journal_for(job: Job) -> Iterator[Journal]:
    folder = Path(tempfile.gettempdir(), _TEMPORARY_PREFIX + uuid.uuid4().hex[:12])
    if job.journal is None:
        folder.mkdir(mode=0o700)
    journal = Journal(job.journal or str(folder / posixpath.basename(job.output or "results.json")))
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
    if job.output and job.journal is None and files.exists(state := Journal(job.output).state_location):
        raise InputError(
            f"{job.output}: an unfinished run is saved beside it. Go on with: karenina verify --resume {state}\n"
            "Or choose another output, or discard that run with --overwrite."
        )
    saved = journal.read_state()
    if job.resumes and not saved:
        raise MissingFileError(f"{journal.state_location}: no such state file")
    return saved


def is_exported(plan: Plan, journal: Journal) -> bool:
    """Whether the output holds this run. Raises if going on would destroy the results of another."""
    if is_complete_export(journal.base, fingerprint(plan.fingerprints)):
        return True
    if files.size(journal.base):
        raise InputError(
            f"{journal.base}: exists, and is not the finished export of this run. "
            "Choose another output, or replace it with --overwrite (in Python, overwrite=True). "
            "If only a template has changed, karenina regrade keeps the answers."
        )
    journal.refresh()
    if journal.rows.size():
        raise InputError(
            f"{journal.rows.location}: holds rows, but {journal.state_location} is missing. "
            "Put that back to resume, or discard the rows with --overwrite."
        )
    return False


def check_not_newer(job: Job, plan: Plan) -> None:
    """A run that saved to a temporary folder has not held its output since, and another may have written it."""
    output = None if job.is_progressive else job.output
    is_newer = output and files.exists(output) and files.modified(output) > plan.state.start_time
    if output and is_newer and not is_complete_export(output, fingerprint(plan.fingerprints)):
        raise InputError(f"{output}: was written after this run began. Move it away, or give another --output.")


def clear(job: Job, journal: Journal) -> None:
    journal.delete()
    if job.overwrite and job.output and not job.is_progressive:
        Journal(job.output).delete()
