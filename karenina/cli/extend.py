"""`karenina extend` and `karenina regrade`."""

from dataclasses import replace

from karenina.cli.destination import saved_as
from karenina.cli.options import Reporting, Saving, Selection
from karenina.cli.running import run_job
from karenina.cli.selection import select_questions
from karenina.cli.settings import Choices, build_config
from karenina.cli.terminal import warn
from karenina.driver.job import Job
from karenina.driver.prior import Prior
from karenina.exceptions import InputError
from karenina.schemas.run.state import ExtensionKind
from karenina.storage import files
from karenina.storage.checkpoint import load_checkpoint
from karenina.storage.exports import read_rows
from karenina.storage.journal.journal import STATE_SUFFIX

_OF_RUBRICS = ("replicate_count", "evaluation_mode", "use_full_trace_for_rubric")


def extend(
    kind: ExtensionKind,
    paths: tuple[str, str],
    choices: Choices,
    selection: Selection,
    saving: Saving,
    reporting: Reporting,
) -> None:
    prior, benchmark = paths
    if not saving.output and not saving.run_root and not reporting.dry_run:
        raise InputError("--output is required: the prior results are never changed")
    if files.exists(state := prior + STATE_SUFFIX):
        warn(f"{prior} is of an unfinished run, whose journal may hold more. See: karenina verify-status {state}")
    if kind == "rubric" and (unused := choices.grading.flags(other_than=_OF_RUBRICS)):
        warn(f"extending a rubric keeps the verdicts, and ignores {', '.join(unused)}")
    checkpoint = load_checkpoint(benchmark)
    job = Job(
        checkpoint=checkpoint,
        config=build_config(choices, scores_rubrics=kind == "rubric"),
        benchmark_path=benchmark,
        question_ids=select_questions(checkpoint, selection),
        run_name=saving.run_name,
        prior=Prior(kind, lambda: read_rows(prior), prior),
        workspace_root=choices.workspaces.workspace_root,
    )
    # The journal is always beside the output. The flag only says, as for verify, that pending rows are no error.
    reporting = replace(reporting, strict=reporting.strict or not saving.progressive_save)
    run_job(
        saved_as(job, replace(saving, progressive_save=True), [*paths, *choices.files()], dry_run=reporting.dry_run),
        reporting,
    )
