"""From the command line to a job: its questions, its output, and the flags that would have no effect."""

import itertools
import posixpath
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import chain
from typing import Any

from karenina import files
from karenina.cli.authoring import show_reading
from karenina.cli.config import new_config
from karenina.cli.options import DeepRubric, RunOptions, Saving, Selection, Thrift, WorkspaceOptions
from karenina.cli.terminal import ask, confirm, warn
from karenina.evaluating import job_from
from karenina.exceptions import InputError
from karenina.importing.tables import is_table, table_name
from karenina.interfaces import APPS, CANNOT_JUDGE
from karenina.models.providers import options_of
from karenina.run.job import Job, Prior
from karenina.run.open import preview
from karenina.run.workspaces import capture_folder
from karenina.schemas import VerificationConfig
from karenina.schemas.entities.question import BenchmarkData
from karenina.schemas.validation import some_of
from karenina.schemas.verification.config import find_preset
from karenina.storage.exports import check_format
from karenina.storage.journal import STATE_SUFFIX, claimed
from karenina.storage.scenarios import name_of

DEFAULT_RUN_NAME = "cli-verification"


def new_job(benchmark: str, options: RunOptions, prior: Prior | None = None) -> Job:
    """A run or an extension, still without its output."""
    job = read_job(benchmark, new_config(options), options.table_options(), prior)
    job = replace(
        job,
        question_ids=select_questions(job.checkpoint, options.selection),
        run_name=options.saving.run_name or (None if prior else DEFAULT_RUN_NAME),
        reruns_edited=options.saving.rerun_edited,
        batches=options.thrift.mode,
        workspace_root=options.workspaces.workspace_root,
    )
    warn_of_idle_flags(options, job)
    return job


def read_job(
    benchmark: str, config: VerificationConfig, table_options: dict[str, Any], prior: Prior | None = None
) -> Job:
    """The job for a checkpoint or a table. How a table was read is shown."""
    job, imported = job_from(benchmark, config, table_options, prior)
    if imported:
        show_reading(imported)
    return job


# Word processors turn a hyphen into an en dash.
_PART = re.compile(r"(\d{1,18})(?:\s*[-\N{EN DASH}]\s*(\d{1,18}))?", re.ASCII)


def select_questions(checkpoint: BenchmarkData, selection: Selection) -> list[str] | None:
    """The ids chosen, in the benchmark's order, or None for no choice. Positions count what the ids leave."""
    if not selection.given():
        return None
    ids = [*map(name_of, checkpoint.scenarios or ()), *(e.id for e in checkpoint.entries.values() if e.finished)]
    if selection.question_ids is not None:
        ids = _with_ids(ids, selection.question_ids)
    if selection.questions is not None:
        ids = [ids[position] for position in positions(selection.questions, len(ids))]
    return ids


def _with_ids(finished: list[str], text: str) -> list[str]:
    wanted = set(filter(None, map(str.strip, text.split(","))))
    chosen = [question_id for question_id in finished if question_id in wanted]
    unknown = sorted(wanted.difference(chosen))
    if not chosen:
        raise InputError(f"--question-ids: no finished question has the id {some_of(unknown) or 'given'}")
    if unknown:
        warn(f"--question-ids: left out {some_of(unknown)}, which no finished question has as its id")
    return chosen


def positions(text: str, count: int) -> list[int]:
    """The positions that a list such as "0,2,5-7" names, sorted, each once."""
    found: list[int] = []
    for span in sorted(_spans(text, count), key=lambda span: span.start):
        found += range(max(span.start, found[-1] + 1 if found else 0), span.stop)
    if not found:
        raise InputError("--questions: names no question. Write positions and ranges, such as 0,2,5-7.")
    return found


def _spans(text: str, count: int) -> Iterator[range]:
    for part in filter(None, map(str.strip, text.split(","))):
        if not (found := _PART.fullmatch(part)):
            raise InputError(f'--questions: "{part}" is not a position from 0, or a range such as 5-10')
        first, last = int(found[1]), int(found[2] or found[1])
        if first > last:
            raise InputError(f'--questions: the range "{part}" is reversed. Write {last}-{first}.')
        if last >= count:
            raise InputError(f"--questions: {last} is out of range. There are {count} to choose from, counted from 0.")
        yield range(first, last + 1)


_DEFAULT_STEM = "verification_results"
_DATED = "%Y%m%d_%H%M%S"


@contextmanager
def destination(job: Job, options: RunOptions, also_read: str | None = None) -> Iterator[Job]:
    """The job with its output, which may be neither one of its inputs nor the file `also_read`."""
    saving = options.saving
    check_saving(saving)
    if not (saving.output or saving.run_root) and (output := _named_after(str(job.benchmark_path), options)):
        yield _at(output, job, options, also_read)
    elif options.feedback.dry_run and not saving.output:
        yield job
    elif saving.run_root:
        with _dated_folder(saving.run_root, saving.run_label or "run") as folder:
            yield _at(posixpath.join(folder, "results.json"), job, options, also_read)
    else:
        yield _at(saving.output or _unnamed(job, options), job, options, also_read)


def _named_after(benchmark: str, options: RunOptions) -> str | None:
    """The output of a run in one command. It is the same each time, so that repeating the command resumes the run."""
    is_in_short = options.evaluated.flags("models", "response_columns") or is_table(benchmark)
    return f"{posixpath.splitext(table_name(benchmark))[0]}-results.json" if is_in_short else None


def check_saving(saving: Saving) -> None:
    if saving.run_label and not saving.run_root:
        raise InputError("--run-label names a folder in --run-root. Add that, or name the run with --run-name.")
    if saving.run_root and saving.output:
        raise InputError("--run-root chooses the output, so it cannot be combined with --output")


def ask_output(job: Job, options: RunOptions, also_read: str | None = None) -> str:
    """Ask until the name is one that the run will accept."""
    saving = options.saving

    def usable(output: str) -> str:
        placed = _at(output, job, options, also_read)
        capture_folder(placed)
        with claimed(files.absolute(output)):
            if _is_taken(output):
                preview(placed)
        is_meant = output == saving.output or saving.overwrite or saving.progressive_save
        if not is_meant and files.size(output) and not confirm(f"{output} exists. Replace it?", False):
            raise InputError(f"{output}: is kept. Choose another output.")
        return output

    default = saving.output or next(itertools.filterfalse(_is_taken, _numbered(_DEFAULT_STEM, ".json")))
    return ask("Output file (.json, .csv or .parquet)", default, usable)


def _is_taken(output: str) -> bool:
    return files.exists(output) or files.exists(output + STATE_SUFFIX)


def _at(output: str, job: Job, options: RunOptions, also_read: str | None) -> Job:
    preset = options.models.preset and find_preset(options.models.preset)
    named = [*options.recorded.given().values(), options.deep_rubric.deep_judgment_rubric_config]
    if any(files.is_same(output, read) for read in (job.benchmark_path, preset, *named, also_read) if read):
        raise InputError(f"{output}: is also an input of this run. Choose another output.")
    check_format(output)
    saving = options.saving
    is_progressive = saving.progressive_save or bool(saving.run_root)
    return replace(job, output=output, is_progressive=is_progressive, overwrite=saving.overwrite)


@contextmanager
def _dated_folder(root: str, label: str) -> Iterator[str]:
    """A new folder. If the run puts nothing in it, it is removed, and so is a root that was made for it."""
    name = re.sub(r"[^\w.-]+", "-", f"{time.strftime(_DATED)}_{label}")
    folder = next(itertools.filterfalse(files.exists, _numbered(posixpath.join(root, name))))
    path = files.local_path(folder)
    made = list(itertools.takewhile(lambda each: not files.exists(each), [path, *path.parents])) if path else []
    try:
        files.make_folder(folder)
        yield folder
    finally:
        for each in made:
            with suppress(OSError):
                each.rmdir()


def _numbered(stem: str, suffix: str = "") -> Iterator[str]:
    yield stem + suffix
    yield from (f"{stem}_{number}{suffix}" for number in itertools.count(2))


def _unnamed(job: Job, options: RunOptions) -> str:
    if options.saving.progressive_save:
        raise InputError("--progressive-save needs --output, so that repeating the command finds the run")
    if sys.stdin.isatty():
        return ask_output(job, options)
    capture_folder(job)  # It refuses to capture without a place that the user chose.
    return f"{_DEFAULT_STEM}_{time.strftime(_DATED)}.json"


# Flags that would change nothing. Each is named, with the reason, rather than passed over in silence.
Idle = Iterator[tuple[list[str], str]]
"""Flags that were typed, and the circumstance in which they do nothing."""

_WITHOUT_RUBRICS = "without --evaluation-mode template_and_rubric"


def warn_of_idle_flags(options: RunOptions, job: Job) -> None:
    said: set[str] = set()
    for flags, circumstance in chain(
        _idle_model_flags(options, job.config),
        _idle_grading_flags(options, job),
        _idle_thrift_flags(options.thrift, job.config),
        _idle_workspace_flags(options.workspaces, job.config),
    ):
        if unsaid := [flag for flag in flags if flag not in said]:
            warn(f"{', '.join(unsaid)} will have no effect {circumstance}")
            said.update(unsaid)


def _idle_grading_flags(options: RunOptions, job: Job) -> Idle:
    grading, config = options.grading, job.config
    extends_rubric = job.prior is not None and job.prior.kind == "rubric"
    if extends_rubric:
        of_verdicts = grading.flags(other_than=("replicate_count", "evaluation_mode", "use_full_trace_for_rubric"))
        yield of_verdicts, "when extending a rubric, which keeps the verdicts"
    if config.evaluation_mode == "rubric_only":
        embedding = ("embedding_check_enabled", "embedding_check_threshold", "embedding_check_model")
        of_templates = grading.flags("sufficiency_enabled", "deep_judgment", *embedding)
        yield of_templates, "in the mode rubric_only, which checks no template"
    if not config.embedding_check_enabled:
        embeds = any("SemanticMatch" in (entry.template or "") for entry in job.checkpoint.entries.values())
        model = [] if embeds else grading.flags("embedding_check_model")
        yield grading.flags("embedding_check_threshold") + model, "without --embedding-check"
    if config.rubric_enabled or extends_rubric:
        yield from _idle_deep_rubric_flags(options.deep_rubric, config)
    else:
        yield (
            options.criteria.flags() + grading.flags("use_full_trace_for_rubric") + options.deep_rubric.flags(),
            _WITHOUT_RUBRICS,
        )


def _idle_deep_rubric_flags(deep: DeepRubric, config: VerificationConfig) -> Idle:
    mode = config.deep_judgment_rubric_mode
    excerpts, search = "deep_judgment_rubric_global_excerpts", "deep_judgment_rubric_search"
    if mode != "custom":
        yield deep.flags("deep_judgment_rubric_config"), "without --deep-judgment-rubric-mode custom"
    tuning = deep.flags(other_than=("deep_judgment_rubric_mode", excerpts))
    if mode != "enable_all":
        unused = deep.flags(excerpts) + (tuning if mode == "disabled" else deep.flags(search))
        yield unused, "without --deep-judgment-rubric-mode enable_all"
    elif not config.deep_judgment_rubric_global_excerpts:
        yield tuning, "without --deep-judgment-rubric-excerpts"
    elif not config.deep_judgment_rubric_search:
        yield deep.flags("deep_judgment_rubric_search_tool"), "without --deep-judgment-rubric-search"


def _idle_model_flags(options: RunOptions, config: VerificationConfig) -> Idle:
    models, evaluated, answerers = options.models, options.evaluated, config.answering_models
    if all(model.interface == "manual" for model in answerers):
        variants = evaluated.flags("temperatures", "max_tokens", "system_prompts", "prompts")
        yield models.flags("answering_provider", "answering_base_url") + variants, "on manual answers"
    if all(model.interface in CANNOT_JUDGE for model in answerers):
        yield evaluated.flags("temperatures", "max_tokens"), "on a function or an endpoint"
    if any(model.interface in APPS and not model.system_prompt for model in answerers):
        yield evaluated.flags("system_prompts"), "on a function or an endpoint that does not ask for messages"
    if not any(model.interface in APPS for model in answerers):
        yield options.saving.flags("rerun_edited"), "without a function or an endpoint"
    if any({"max_tokens", "max_completion_tokens"} & options_of(model).keys() for model in answerers):
        yield evaluated.flags("max_tokens"), "on a model whose extra_kwargs have such a limit"
    for flags, listed in (
        (evaluated.flags("temperatures"), answerers),
        (models.flags("parsing_temperature"), config.parsing_models),
    ):
        if any(model.interface == "claude_agent_sdk" for model in listed):
            yield flags, "on claude_agent_sdk, which sends no temperature"
        if any("temperature" in options_of(model) for model in listed):
            yield flags, "on a model whose extra_kwargs have a temperature"


def _idle_thrift_flags(thrift: Thrift, config: VerificationConfig) -> Idle:
    if not config.stops_early:
        yield thrift.flags("stop_seed"), "without --stop-when-decided or --stop-at-margin"
    if not (config.batch or any(model.batch for model in (*config.answering_models, *config.parsing_models))):
        yield thrift.flags("no_wait"), "on new calls without --batch"


def _idle_workspace_flags(workspaces: WorkspaceOptions, config: VerificationConfig) -> Idle:
    if config.workspace_output_mode == "none":
        yield workspaces.flags("workspace_output_dir", "workspace_output_exclude"), "without --workspace-output-mode"
    if not config.agentic_parsing:
        yield workspaces.flags("workspace_root"), 'without "agentic_parsing" in the preset'
