"""Writing a journal's rows out as the run's export."""

import time
from collections import Counter

from karenina.driver.plan import Plan
from karenina.driver.record import Record
from karenina.schemas.entities.rubric import Rubric
from karenina.schemas.text import fingerprint
from karenina.storage import files
from karenina.storage.exports import ExportInfo, write_export
from karenina.storage.exports.info import Untried


def export(plan: Plan, record: Record, output: str, rubric: Rubric | None = None) -> None:
    """`rubric` is the one to describe in the export, if not the run's global one."""
    files.remove_drafts(output)
    write_export(output, lambda: record.all_lines(plan.order), export_info(plan, record, rubric))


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
        run_fingerprint=fingerprint(plan.fingerprints),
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
