"""Writing a journal's rows out as the run's export."""

import logging
import time
from collections import Counter

from karenina.driver.output import standing_at
from karenina.driver.plan import Plan
from karenina.driver.record import Record
from karenina.schemas.entities.rubric import Rubric
from karenina.storage import files
from karenina.storage.exports import ExportInfo, write_export
from karenina.storage.exports.info import Untried
from karenina.storage.exports.keeping import keep_dated

_log = logging.getLogger("karenina")


def export(plan: Plan, record: Record, output: str, rubric: Rubric | None = None, *, overwrite: bool = False) -> None:
    """`rubric` is the one to describe in the export, if not the run's global one."""
    files.remove_drafts(output)
    if not overwrite and _is_worth_keeping(plan, record, output):
        _log.info("What %s held is kept as %s", output, keep_dated(output))
    write_export(output, lambda: record.all_lines(plan.order), export_info(plan, record, rubric))


def _is_worth_keeping(plan: Plan, record: Record, output: str) -> bool:
    """Only an export that this very journal wrote, and can write again, is replaced without a trace."""
    if not files.size(output):
        return False
    standing = standing_at(output, plan)
    is_written_again = standing.is_of_run and not record.tally.pending
    return not (standing.is_of_job and (standing.says_incomplete or is_written_again))


def export_info(plan: Plan, record: Record, rubric: Rubric | None = None) -> ExportInfo:
    tally = record.tally
    return ExportInfo(
        config=plan.setup.config,
        global_rubric=rubric or plan.setup.global_rubric,
        job_id=plan.state.job_id,
        start_time=plan.state.start_time,
        end_time=time.time(),
        total=tally.kept + tally.done + len(tally.excuses),
        successful=tally.passed,
        is_complete=not tally.pending,
        run_fingerprint=plan.fingerprint,
        fingerprints=plan.fingerprints,
        untried=untried(plan, record),
    )


def untried(plan: Plan, record: Record) -> list[Untried]:
    """The triples that have no row, not even one that says why they are pending."""
    if not record.tally.pending:
        return []
    manifest, ledger = plan.manifest, record.ledger
    found = (manifest.split(triple) for triple in plan.order if ledger.is_open(triple) and not ledger.rows[triple])
    counts = Counter((manifest.place(unit).answerer, judge) for unit, judge in found)
    return [
        Untried(
            answering=plan.setup.answerers[answerer].identity, parsing=plan.setup.judges[judge].identity, count=count
        )
        for (answerer, judge), count in counts.items()
    ]
