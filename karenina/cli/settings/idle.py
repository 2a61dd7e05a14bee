"""Flags that would change nothing. Each is named, with the reason, rather than passed over in silence."""

from collections.abc import Iterator
from itertools import chain

from karenina.adapters.settings import options_of
from karenina.cli.options import DeepRubric, Models, RunOptions, Workspaces
from karenina.cli.terminal import warn
from karenina.driver.job import Job
from karenina.schemas import VerificationConfig

Idle = Iterator[tuple[list[str], str]]
"""Flags that were typed, and the circumstance in which they do nothing."""

_WITHOUT_RUBRICS = "without --evaluation-mode template_and_rubric"


def warn_of_idle_flags(options: RunOptions, job: Job) -> None:
    said: set[str] = set()
    for flags, circumstance in chain(
        _of_models(options.models, job.config),
        _of_grading(options, job),
        _of_workspaces(options.workspaces, job.config),
    ):
        if unsaid := [flag for flag in flags if flag not in said]:
            warn(f"{', '.join(unsaid)} will have no effect {circumstance}")
            said.update(unsaid)


def _of_grading(options: RunOptions, job: Job) -> Idle:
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
        yield from _of_deep_rubrics(options.deep_rubric, config)
    else:
        yield grading.flags("use_full_trace_for_rubric") + options.deep_rubric.flags(), _WITHOUT_RUBRICS


def _of_deep_rubrics(deep: DeepRubric, config: VerificationConfig) -> Idle:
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


def _of_models(models: Models, config: VerificationConfig) -> Idle:
    if all(model.interface == "manual" for model in config.answering_models):
        yield models.flags("answering_provider", "answering_base_url", "temperature"), "on manual answers"
    for name, listed in (("temperature", config.answering_models), ("parsing_temperature", config.parsing_models)):
        if any(model.interface == "claude_agent_sdk" for model in listed):
            yield models.flags(name), "on claude_agent_sdk, which sends no temperature"
        if any("temperature" in options_of(model) for model in listed):
            yield models.flags(name), "on a model whose extra_kwargs have a temperature"


def _of_workspaces(workspaces: Workspaces, config: VerificationConfig) -> Idle:
    if config.workspace_output_mode == "none":
        yield workspaces.flags("workspace_output_dir", "workspace_output_exclude"), "without --workspace-output-mode"
    if not config.agentic_parsing:
        yield workspaces.flags("workspace_root"), 'without "agentic_parsing" in the preset'
