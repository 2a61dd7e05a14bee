"""The config of a new run, or of a resumed one."""

import math
from typing import Literal

from karenina.cli.options import DeepRubric, Execution, Grading, Recorded, RunOptions, Workspaces
from karenina.cli.settings.access import preset_for
from karenina.cli.settings.models import ROLES, Settings, at_url, for_each, models_with_flags, require_models
from karenina.driver.resuming import with_access_from
from karenina.exceptions import InputError
from karenina.replay import ReplayStore
from karenina.schemas import ModelConfig, VerificationConfig
from karenina.schemas.problems import parse
from karenina.schemas.verification import DeepJudgmentRubricCustomConfig
from karenina.schemas.verification.environment import count_or_auto
from karenina.storage.files import read_json
from karenina.storage.manual_traces import load_manual_traces
from karenina.storage.presets import read_preset_config


def new_config(options: RunOptions) -> VerificationConfig:
    models = options.models
    if models.preset:
        source, settings = read_preset_config(models.preset)
        source += " with the options given" if models.flags(other_than=("preset",)) else ""
    else:
        require_models(models)
        source, settings = (
            "the options given",
            {"answering_models": [{}], "parsing_models": [{}] if models.parsing_model else []},
        )
    config = with_flags(settings, options, source)
    if not options.recorded.manual_traces and models.interface == "manual":
        raise InputError("--interface manual needs its answers: add --manual-traces FILE")
    return with_recorded(config, options.recorded)


def resumed_config(saved: VerificationConfig, options: RunOptions) -> VerificationConfig:
    """The saved settings, with those of the options that cannot change a result."""
    models = options.models
    config = with_access_from(saved, preset_for(saved, models.preset, models)) if models.preset else saved
    changes = _execution(options.execution)
    for role in ROLES:
        if getattr(models, f"{role}_base_url"):
            listed = getattr(config, f"{role}_models")
            urls = for_each(models, role, "base_url", len(listed))
            moved = (at_url(dict(model), url) if url else dict(model) for model, url in zip(listed, urls, strict=True))
            changes[f"{role}_models"] = [
                parse(ModelConfig, m, f"--{role}-base-url", context={"stored": True}) for m in moved
            ]
    return config.model_copy(update=changes)


def with_flags(settings: Settings, options: RunOptions, source: str) -> VerificationConfig:
    """The settings, with the typed flags laid over them. Recorded answers are not yet loaded."""
    if settings.get("evaluation_mode") == "template_only":
        # Every saved preset spells out this default. Only the flag says that a rubric is left unscored on purpose.
        settings = {name: value for name, value in settings.items() if name != "evaluation_mode"}
    changes = (
        models_with_flags(settings, options.models)
        | _grading(options.grading, settings)
        | _deep_rubric(options.deep_rubric)
        | _execution(options.execution)
        | _capture(options.workspaces, settings)
    )
    return parse(VerificationConfig, settings | changes, source, context={"stored": True})


def with_recorded(config: VerificationConfig, recorded: Recorded) -> VerificationConfig:
    if recorded.manual_traces:
        if not any(model.interface == "manual" for model in config.answering_models):
            raise InputError("--manual-traces needs an answerer that takes them: add --interface manual")
        config = config.with_manual_traces(load_manual_traces(recorded.manual_traces))
    if recorded.replay:
        config = config.model_copy(update={"replay_store": ReplayStore.load(recorded.replay)})
    return config


def load_trait_settings(path: str) -> DeepJudgmentRubricCustomConfig:
    return parse(DeepJudgmentRubricCustomConfig, read_json(path), path)


def read_workers(text: str, label: str = "the number of workers") -> int | Literal["auto"]:
    try:
        return count_or_auto(text)
    except ValueError:
        raise InputError(f'{label} should be a whole number of 1 or more, or "auto"') from None


def _grading(grading: Grading, preset: Settings) -> Settings:
    settings = grading.given()
    if settings.pop("deep_judgment", None) is not None:
        mode = "reasoning_only" if preset.get("deep_judgment_mode") == "reasoning_only" else "full"
        settings["deep_judgment_mode"] = mode if grading.deep_judgment else "disabled"
    return settings


def _deep_rubric(options: DeepRubric) -> Settings:
    settings = options.given()
    if path := options.deep_judgment_rubric_config:
        settings["deep_judgment_rubric_config"] = load_trait_settings(path)
        settings.setdefault("deep_judgment_rubric_mode", "custom")
    return settings


def _capture(options: Workspaces, preset: Settings) -> Settings:
    settings = {name: value for name, value in options.given().items() if name in VerificationConfig.model_fields}
    patterns = preset.get("workspace_output_exclude_patterns") or []
    if options.workspace_output_exclude and isinstance(patterns, list):
        settings["workspace_output_exclude_patterns"] = [*patterns, *options.workspace_output_exclude]
    return settings


def _execution(execution: Execution) -> Settings:
    settings = execution.given()
    if execution.max_cost is not None and not 0 < execution.max_cost < math.inf:
        raise InputError("--max-cost should be a number of dollars above 0")
    if execution.async_max_workers is not None:
        settings["async_max_workers"] = read_workers(execution.async_max_workers, "--async-workers")
    if execution.ray_address:
        if execution.engine == "inline":
            raise InputError("--engine inline runs in this process, so it cannot be combined with --ray-address")
        settings["engine"] = "ray"
    if settings.pop("no_async", False):
        if execution.async_max_workers not in (None, "1"):
            raise InputError("--no-async runs one unit at a time, so it cannot be combined with --async-workers")
        return settings | {"async_enabled": False}
    return settings | ({"async_enabled": True} if execution.async_max_workers else {})
