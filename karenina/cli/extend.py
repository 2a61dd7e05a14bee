"""`karenina extend` and `karenina regrade`."""

from dataclasses import replace

from karenina.cli.destination import destination
from karenina.cli.job import new_job
from karenina.cli.options import RunOptions
from karenina.cli.running import run_job
from karenina.cli.settings.access import access_flags
from karenina.cli.terminal import warn
from karenina.driver.prior import Prior
from karenina.exceptions import InputError
from karenina.schemas.run.state import ExtensionKind
from karenina.storage import files
from karenina.storage.exports import read_rows
from karenina.storage.journal.journal import STATE_SUFFIX


def extend_run(kind: ExtensionKind, prior: str, benchmark: str, options: RunOptions, *, reread: bool = False) -> None:
    saving, feedback = options.saving, options.feedback
    if not saving.output and not saving.run_root and not feedback.dry_run:
        raise InputError("--output is required: the prior results are never changed")
    if files.exists(state := prior + STATE_SUFFIX):
        warn(f"{prior} is of an unfinished run, whose journal may hold more. See: karenina verify-status {state}")
    job = new_job(benchmark, options, Prior(kind, lambda: read_rows(prior), prior, reread))
    # An extension is always safe to repeat, and exports what it has. The flag only says that pending rows are no error.
    progressive = replace(options, saving=replace(saving, progressive_save=True))
    with destination(job, progressive, also_read=prior) as placed:
        feedback = replace(feedback, strict=feedback.strict or not saving.progressive_save)
        run_job(placed, feedback, options.settings(), access_flags(options, job.config))
