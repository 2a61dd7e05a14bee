"""A run as it is saved: finding it by its state, and exporting its journal."""

import posixpath
import time
from collections import Counter
from dataclasses import dataclass

from karenina import files
from karenina.display import log
from karenina.exceptions import InputError, MissingFileError
from karenina.schemas.config.secrets import MASK
from karenina.schemas.entities.rubric import Rubric
from karenina.schemas.run import RunState
from karenina.schemas.setup import (
    Outline,
    Setup,
)
from karenina.schemas.verification.config import VerificationConfig
from karenina.storage.export_json import ExportInfo, Untried
from karenina.storage.exports import ExportStatus, export_status, is_complete_export, keep_dated, write_export
from karenina.storage.index import JournalReader
from karenina.storage.journal import STATE_SUFFIX, Journal, config_of


@dataclass(frozen=True)
class SavedRun:
    journal: Journal
    state: RunState

    @property
    def config(self) -> VerificationConfig:
        return config_of(self.state, self.journal.state_location)

    @property
    def output(self) -> str | None:
        return self.journal.base if self.state.beside_output else self.state.output_path

    def outline(self) -> Outline:
        return Outline(Setup(self.config, self.state.run_name or ""), self.state.grid(), self.state)

    def read(self) -> JournalReader:
        """A reader of what is durable now. It needs no claim, so the run may be live."""
        reader = JournalReader(self.journal, self.state.grid(), self.state.set_aside)
        reader.follow()
        return reader

    def find_benchmark(self) -> str:
        """The benchmark's location. It is sought beside the state first, in case the two were moved together."""
        folder, path = posixpath.dirname(self.journal.base), self.state.benchmark_path
        if path is None or MASK in path:
            why = "was never saved" if path is None else "has a secret in its URL, which is not stored"
            raise InputError(f"{self.journal.state_location}: its benchmark {why}. Name it before --resume.")
        nearby = self.state.benchmark_nearby or (path if files.local_path(path) else None)
        places = [nearby and posixpath.join(folder, nearby), path, posixpath.join(folder, posixpath.basename(path))]
        if found := next(filter(files.exists, filter(None, places)), None):
            return found
        raise MissingFileError(
            f"{path}: the run's benchmark is not there. Name it: karenina verify BENCHMARK --resume STATE"
        )


def journal_of(state_location: files.Location) -> Journal:
    location = files.absolute(state_location)
    if not location.endswith(STATE_SUFFIX):
        raise InputError(f"{state_location}: not a state file. Its name is the output's, with {STATE_SUFFIX} added.")
    return Journal(location.removesuffix(STATE_SUFFIX))


def is_finished(state_location: files.Location) -> bool:
    """Whether the state is gone because its run is complete. A restarted job may well resume such a run."""
    journal = journal_of(state_location)
    return not files.exists(journal.state_location) and files.exists(journal.base) and is_complete_export(journal.base)


def load_saved_run(state_location: files.Location) -> SavedRun:
    journal = journal_of(state_location)
    if (state := journal.read_state()) is None:
        if next(journal.row_heads(), None):
            raise MissingFileError(f"{state_location}: no such state file.\n{journal.way_to_rows()}")
        if files.exists(journal.base) and export_status(journal.base).is_cut:
            raise InputError(
                f"{journal.base}: is cut short, and its run has no state to resume from. "
                "Repeat the command that made it, which keeps the whole rows of a JSON file."
            )
        raise MissingFileError(f"{state_location}: no such state file. A run that finishes removes its own.")
    return SavedRun(journal, state)


def status_at(output: str, plan: Outline) -> ExportStatus:
    return export_status(output, plan.fingerprint, plan.state.job_id, rows=plan.state.total_tasks)


def export(
    plan: Outline, reader: JournalReader, output: str, rubric: Rubric | None = None, *, overwrite: bool = False
) -> None:
    """Write a journal's rows to the output. `rubric` is the one to describe there, if not the run's global one."""
    files.remove_drafts(output)
    if not overwrite and _is_worth_keeping(plan, reader, output):
        log.info("What %s held is kept as %s", output, keep_dated(output))
    write_export(output, lambda: reader.all_lines(plan.order), export_info(plan, reader, rubric))


def _is_worth_keeping(plan: Outline, reader: JournalReader, output: str) -> bool:
    """Whether the output needs a dated copy. Only an export that this journal can write again does not."""
    if not files.size(output):
        return False
    standing = status_at(output, plan)
    is_written_again = standing.is_of_run and not reader.tally.pending
    return not (standing.is_of_job and (standing.says_incomplete or is_written_again))


def export_info(plan: Outline, reader: JournalReader, rubric: Rubric | None = None) -> ExportInfo:
    tally = reader.tally
    return ExportInfo(
        config=plan.setup.config,
        global_rubric=rubric or plan.setup.global_rubric,
        job_id=plan.state.job_id,
        start_time=plan.state.start_time,
        end_time=time.time(),
        total=tally.kept + tally.rows + len(tally.pending_reasons),
        successful=tally.successful,
        is_complete=not tally.pending,
        run_fingerprint=plan.fingerprint,
        fingerprints=plan.fingerprints,
        untried=untried(plan, reader),
        early_stop=tally.early_stop,
        benchmark_name=plan.state.benchmark_name,
    )


def untried(plan: Outline, reader: JournalReader) -> list[Untried]:
    """The triples that have no row, not even one that says why they are pending."""
    if not reader.tally.pending:
        return []
    grid, index = plan.grid, reader.index
    found = (grid.split(triple) for triple in plan.order if index.is_open(triple) and not index.rows[triple])
    counts = Counter((grid.place(unit).answerer, judge) for unit, judge in found)
    return [
        Untried(
            answering=plan.setup.answerers[answerer].identity, parsing=plan.setup.judges[judge].identity, count=count
        )
        for (answerer, judge), count in counts.items()
    ]
