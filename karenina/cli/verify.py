"""`karenina verify`: a new run, or the rest of a saved one."""

from karenina.cli.destination import saved_as
from karenina.cli.request import DEFAULT_RUN_NAME, Request
from karenina.cli.running import run_job
from karenina.cli.settings import build_config, resumed_config
from karenina.cli.terminal import say, warn
from karenina.driver.job import Job
from karenina.driver.resuming import is_finished, load_saved_run
from karenina.exceptions import InputError
from karenina.storage.checkpoint import load_checkpoint
from karenina.storage.journal.journal import STATE_SUFFIX


def start(benchmark: str | None, request: Request) -> None:
    if benchmark is None:
        raise InputError("name a benchmark: karenina verify BENCHMARK_PATH --preset PRESET. Or give --resume STATE.")
    if benchmark.endswith(STATE_SUFFIX):
        raise InputError(f"{benchmark}: is a run's state, not a benchmark. Put --resume before it.")
    checkpoint = load_checkpoint(benchmark)
    if request.asking.interactive:
        from karenina.cli.wizard import interview

        job, request = interview(benchmark, checkpoint, request)
    else:
        if request.asking.mode:
            warn("--mode will have no effect without --interactive")
        job = request.job(benchmark, checkpoint, build_config(request.choices))
    inputs = [benchmark, *request.choices.files()]
    run_job(saved_as(job, request.saving, inputs, dry_run=request.reporting.dry_run), request.reporting)


def resume(state: str, benchmark: str | None, request: Request) -> None:
    choices, saving = request.choices, request.saving
    base = state.removesuffix(STATE_SUFFIX)
    if is_finished(state):
        say(f"{base} is complete. There is nothing to resume.")
        return
    saved = load_saved_run(state)
    # A state of biocypher/karenina does not hold its replayed and manual answers, so it takes them again.
    takes_recorded = saved.state.is_upgraded
    ignored = [
        *request.asking.flags(),
        *choices.models.flags(other_than=("preset", "answering_base_url", "parsing_base_url")),
        *([] if takes_recorded else choices.recorded.flags()),
        *choices.grading.flags(),
        *choices.deep_rubric.flags(),
        *choices.workspaces.flags(other_than=("workspace_root",)),
        *request.selection.flags(),
        *saving.flags(other_than=("progressive_save", *([] if saved.state.beside_output else ["output"]))),
    ]
    if ignored:
        warn(f"--resume takes its settings from the state, and ignores {', '.join(ignored)}")
    benchmark = benchmark or saved.find_benchmark()
    job = Job(
        checkpoint=load_checkpoint(benchmark),
        config=resumed_config(saved.config, choices, takes_recorded=takes_recorded),
        benchmark_path=benchmark,
        run_name=saved.state.run_name or DEFAULT_RUN_NAME,
        # A run from Python may have had no output, and its rows must still go somewhere.
        output=base if saved.state.beside_output else saving.output or saved.output or base,
        journal=base,
        resumes=True,
        workspace_root=choices.workspaces.workspace_root,
    )
    run_job(job, request.reporting)
