"""`karenina verify`: a new run, or the rest of a saved one."""

from karenina.cli.destination import destination
from karenina.cli.job import DEFAULT_RUN_NAME, new_job
from karenina.cli.options import RunOptions, Wizard
from karenina.cli.running import run_job
from karenina.cli.settings.access import access_flags, warn_of_masked_options
from karenina.cli.settings.config import resumed_config, with_recorded
from karenina.cli.terminal import say, warn
from karenina.driver.job import Job
from karenina.driver.resuming import is_finished, load_saved_run
from karenina.exceptions import InputError
from karenina.schemas.run.state import RunState
from karenina.storage.checkpoint import load_checkpoint
from karenina.storage.journal.journal import STATE_SUFFIX


def start_run(benchmark: str | None, wizard: Wizard, options: RunOptions) -> None:
    if benchmark is None:
        raise InputError("name a benchmark: karenina verify BENCHMARK_PATH --preset PRESET. Or give --resume STATE.")
    if benchmark.endswith(STATE_SUFFIX):
        raise InputError(f"{benchmark}: is a run's state, not a benchmark. Put --resume before it.")
    if wizard.interactive:
        from karenina.cli.wizard import interview

        job, options = interview(benchmark, options, is_advanced=wizard.mode == "advanced")
    else:
        if wizard.mode:
            warn("--mode will have no effect without --interactive")
        job = new_job(benchmark, options)
    with destination(job, options) as placed:
        run_job(placed, options.feedback, options.settings(), access_flags(options, job.config))


def resume_run(state: str, benchmark: str | None, wizard: Wizard, options: RunOptions) -> None:
    base = state.removesuffix(STATE_SUFFIX)
    if is_finished(state):
        say(f"{base} is complete. There is nothing to resume.")
        return
    saved = load_saved_run(state)
    if ignored := wizard.flags() + _ignored_on_resume(options, saved.state):
        warn(f"--resume takes its settings from the state, and ignores {', '.join(ignored)}")
    if not options.models.preset:
        warn_of_masked_options(saved.state)
    benchmark = benchmark or saved.find_benchmark()
    config = resumed_config(saved.config, options)
    # A run from Python may have had no output, and its rows must still go somewhere.
    output = base if saved.state.beside_output else options.saving.output or saved.output or base
    job = Job(
        checkpoint=load_checkpoint(benchmark),
        # A state of biocypher/karenina does not hold its replayed and manual answers, so it takes them again.
        config=with_recorded(config, options.recorded) if saved.state.is_upgraded else config,
        benchmark_path=benchmark,
        run_name=saved.state.run_name or DEFAULT_RUN_NAME,
        output=output,
        journal=base,
        is_progressive=options.saving.progressive_save or (output == base and saved.state.is_progressive),
        resumes=True,
        workspace_root=options.workspaces.workspace_root,
    )
    run_job(job, options.feedback, (), access_flags(options, config))


def _ignored_on_resume(options: RunOptions, state: RunState) -> list[str]:
    return [
        *options.models.flags(other_than=("preset", "answering_base_url", "parsing_base_url")),
        *([] if state.is_upgraded else options.recorded.flags()),
        *options.grading.flags(),
        *options.deep_rubric.flags(),
        *options.workspaces.flags(other_than=("workspace_root",)),
        *options.selection.flags(),
        *options.saving.flags(other_than=("progressive_save", *([] if state.beside_output else ["output"]))),
    ]
