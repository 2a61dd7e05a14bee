"""What a file at an output is: whose export, and whether it is finished and whole."""

import os
from dataclasses import dataclass

from karenina.exceptions import InputError
from karenina.storage.exports import csv_export, json_export
from karenina.storage.exports.formats import check_format
from karenina.storage.exports.head import metadata_in, says_complete, says_incomplete
from karenina.storage.exports.reader import read_head, reading_lines
from karenina.storage.files import Location, exists, explained, reading


@dataclass(frozen=True)
class Standing:
    """All false for a file that karenina did not write."""

    says_complete: bool = False
    says_incomplete: bool = False
    is_cut: bool = False
    is_of_run: bool = False
    is_of_job: bool = False

    @property
    def is_complete(self) -> bool:
        return self.says_complete and not self.is_cut

    @property
    def is_finished_run(self) -> bool:
        return self.is_complete and self.is_of_run


def standing_of(
    location: Location, run_fingerprint: str | None = None, job_id: str | None = None, rows: int = 0
) -> Standing:
    """A CSV file has no end mark, so it is read whole, and `rows` are the fewest that this run's export can have."""
    kind = check_format(location)
    if not exists(location):
        return Standing()
    if kind == "csv":
        with reading_lines(location) as file:
            if (found := csv_export.survey(file)) is None:
                return Standing()
        is_of_run = run_fingerprint is not None and found.is_of_run(run_fingerprint)
        is_cut = found.is_cut or (is_of_run and found.is_complete and found.rows < rows)
        return Standing(found.is_complete, not found.is_complete, is_cut, is_of_run, found.is_of_job(job_id or ""))
    try:
        head = read_head(location)
    except InputError:  # A Parquet file's head is at its end, so one that is cut has none.
        return Standing(is_cut=_starts_with(location, b"PAR1"))
    if not head:
        return Standing()
    about = metadata_in(head)
    return Standing(
        says_complete(head),
        says_incomplete(head),
        is_cut=kind == "json" and not _is_closed(location),
        is_of_run=run_fingerprint is not None and about.get("run_fingerprint") == run_fingerprint,
        is_of_job=job_id is not None and about.get("job_id") == job_id,
    )


def is_complete_export(location: Location, run_fingerprint: str | None = None) -> bool:
    """Whether the location holds the whole, finished export of this run, or of any."""
    standing = standing_of(location, run_fingerprint)
    return standing.is_complete and (run_fingerprint is None or standing.is_of_run)


def _starts_with(location: Location, mark: bytes) -> bool:
    with reading(location) as file, explained(location, "read"):
        return file.read(len(mark)) == mark


def _is_closed(location: Location) -> bool:
    with reading(location) as file, explained(location, "read"):
        file.seek(max(file.seek(0, os.SEEK_END) - 64, 0))
        if file.read().rstrip().endswith(json_export.CLOSE_RESULTS):
            return True
    # Something else may follow the rows.
    with reading_lines(location) as file:
        return bool(json_export.read_head(file) and json_export.read_tail(file))
