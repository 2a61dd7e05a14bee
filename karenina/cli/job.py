"""What the options ask of the driver."""

from karenina.cli.options import RunOptions
from karenina.cli.selection import select_questions
from karenina.cli.settings.config import new_config
from karenina.cli.settings.idle import warn_of_idle_flags
from karenina.driver.job import Job
from karenina.driver.prior import Prior
from karenina.storage.checkpoint import load_checkpoint

DEFAULT_RUN_NAME = "cli-verification"


def new_job(benchmark: str, options: RunOptions, prior: Prior | None = None) -> Job:
    """A run or an extension, still without its output."""
    checkpoint = load_checkpoint(benchmark)
    job = Job(
        checkpoint=checkpoint,
        config=new_config(options),
        benchmark_path=benchmark,
        question_ids=select_questions(checkpoint, options.selection),
        run_name=options.saving.run_name or (None if prior else DEFAULT_RUN_NAME),
        prior=prior,
        workspace_root=options.workspaces.workspace_root,
    )
    warn_of_idle_flags(options, job)
    return job
