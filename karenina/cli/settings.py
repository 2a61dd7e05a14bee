"""A run's settings. The flags that were typed beat the preset, which beats the environment."""

import math
from dataclasses import dataclass
from typing import Any

from karenina.cli.options import DeepRubric, Grading, Models, Pacing, Recorded, Workspaces
from karenina.cli.terminal import warn
from karenina.driver.resuming import with_access_from
from karenina.exceptions import InputError
from karenina.replay import ReplayStore
from karenina.schemas import ModelConfig, VerificationConfig
from karenina.schemas.problems import parse
from karenina.schemas.verification import DeepJudgmentRubricCustomConfig
from karenina.schemas.verification.environment import count_or_auto
from karenina.storage.files import read_json
from karenina.storage.manual_traces import load_manual_traces
from karenina.storage.presets import find_preset, load_preset, read_preset_config

Settings = dict[str, Any]

_ONLY_IN_MODE = {
    "enable_all": ("--deep-judgment-rubric-excerpts", "--deep-judgment-rubric-search"),
    "custom": ("--deep-judgment-rubric-config",),
}
_ANTHROPIC_ACCESS = ("anthropic_base_url", "anthropic_api_key")
_ENDPOINT_ACCESS = ("endpoint_base_url", "endpoint_api_key", "endpoint_api_key_env")


@dataclass(frozen=True)
class Choices:
    models: Models
    recorded: Recorded
    grading: Grading
    deep_rubric: DeepRubric
    workspaces: Workspaces
    pacing: Pacing

    def files(self) -> list[str | None]:
        preset = self.models.preset and find_preset(self.models.preset)
        return [preset, *self.recorded.given().values(), self.deep_rubric.deep_judgment_rubric_config]


def build_config(choices: Choices, *, scores_rubrics: bool = False) -> VerificationConfig:
    models = choices.models
    if models.preset:
        source, settings = read_preset_config(models.preset)
        source += " with the options given" if models.flags(other_than=("preset",)) else ""
    else:
        _require_models(models)
        source, settings = "the options given", {"answering_models": [{}], "parsing_models": [{}]}
    config = with_flags(settings, choices, source)
    if not choices.recorded.manual_traces and models.interface == "manual":
        raise InputError("--interface manual needs its answers: add --manual-traces FILE")
    warn_of_idle_flags(choices, config, scores_rubrics or config.rubric_enabled)
    return with_recorded(config, choices.recorded)


def with_flags(settings: Settings, choices: Choices, source: str) -> VerificationConfig:
    """The settings, with the typed flags laid over them. Recorded answers are not yet loaded."""
    models, settings = choices.models, dict(settings)
    for role in ("answering", "parsing"):
        listed = settings.get(f"{role}_models") or ([{}] if getattr(models, f"{role}_model") else [])
        # Anything else is left for validation to name.
        if isinstance(listed, list) and listed and all(isinstance(model, dict) for model in listed):
            settings[f"{role}_models"] = _overridden(listed, models, role)
    settings |= _grading(choices.grading, settings) | _deep_rubric(choices.deep_rubric) | _pacing(choices.pacing)
    settings |= _capture(choices.workspaces, settings)
    return parse(VerificationConfig, settings, source, context={"stored": True})


def resumed_config(saved: VerificationConfig, choices: Choices, *, takes_recorded: bool) -> VerificationConfig:
    """The saved settings, with those of the choices that cannot change a result."""
    models = choices.models
    config = with_access_from(saved, load_preset(models.preset)) if models.preset else saved
    changes = _pacing(choices.pacing)
    for role in ("answering", "parsing"):
        if url := getattr(models, f"{role}_base_url"):
            moved = (_at(dict(model), url) for model in getattr(config, f"{role}_models"))
            changes[f"{role}_models"] = [
                parse(ModelConfig, m, f"--{role}-base-url", context={"stored": True}) for m in moved
            ]
    config = config.model_copy(update=changes)
    return with_recorded(config, choices.recorded) if takes_recorded else config


def _require_models(models: Models) -> None:
    needed = ["interface", "parsing_model"] + ["answering_model"] * (models.interface != "manual")
    needed += [
        f"{role}_provider"
        for role in ("answering", "parsing")
        if _interface_for(models, role) in ("langchain", "langchain_deep_agents")
    ]
    if missing := [f"--{name.replace('_', '-')}" for name in needed if not getattr(models, name)]:
        raise InputError(f"without --preset, these options are required: {', '.join(missing)}")


def _interface_for(models: Models, role: str) -> str | None:
    if role == "answering" or models.interface not in ("manual", "taskeval"):
        return models.interface
    # Those two cannot judge, so the judge's interface is the preset's, or follows from its other flags.
    if models.preset:
        return None
    return "openai_endpoint" if models.parsing_base_url and not models.parsing_provider else "langchain"


def _overridden(listed: list[Settings], models: Models, role: str) -> list[Settings]:
    """Naming a model runs that one alone, on the first one's other settings. Other flags apply to each."""
    name, model_id, url = (getattr(models, f"{role}_{part}") for part in ("model", "id", "base_url"))
    is_judged_as_listed = role == "parsing" and models.interface in ("manual", "taskeval") and listed != [{}]
    interface = None if is_judged_as_listed else _interface_for(models, role)
    if interface == "manual":
        return [{"interface": "manual", "id": model_id, "model_name": name}]
    if model_id and not name and len(listed) > 1:
        raise InputError(f"--{role}-id names one model, and the preset has {len(listed)}. Choose with --{role}-model.")
    if name or model_id:
        chosen = next((model for model in listed if name and model.get("model_name") == name), None)
        # The preset's id belongs to the preset's model, and would mislabel another.
        default_id = chosen.get("id") if chosen else f"{role}-1"
        chosen = chosen or listed[0]
        listed = [chosen | {"id": model_id or default_id, "model_name": name or chosen.get("model_name")}]
    flags = {
        "interface": interface,
        "model_provider": getattr(models, f"{role}_provider"),
        "temperature": models.temperature,
    }
    changed = [_rerouted(model, {key: value for key, value in flags.items() if value is not None}) for model in listed]
    if flags["model_provider"] and not any(
        str(m.get("interface", "langchain")).startswith("langchain") for m in changed
    ):
        warn(f"--{role}-provider only labels the results: this interface does not go through LangChain")
    return [_at(model, url) for model in changed] if url else changed


def _rerouted(model: Settings, flags: Settings) -> Settings:
    """A model that moves to another service leaves its old address and key behind."""
    before, after = _service(model), _service(model | flags)
    if before == after:
        return model | flags
    # LangChain can call the same server that openai_endpoint does.
    same_server = "endpoint" in (before, after) and "openrouter" not in (before, after)
    return model | flags | dict.fromkeys(_ANTHROPIC_ACCESS if same_server else _ANTHROPIC_ACCESS + _ENDPOINT_ACCESS)


def _service(model: Settings) -> object:
    own = {"openai_endpoint": "endpoint", "openrouter": "openrouter"}
    interface = str(model.get("interface"))
    return own.get(interface, "anthropic" if interface.startswith("claude_") else model.get("model_provider"))


def _at(model: Settings, url: str) -> Settings:
    """The model at another server. The URL goes where the model already has one."""
    extras = model.get("extra_kwargs")
    if isinstance(extras, dict) and "base_url" in extras:
        return model | {"extra_kwargs": extras | {"base_url": url}}
    is_claude = model.get("anthropic_base_url") or str(model.get("interface")).startswith("claude_")
    return model | {"anthropic_base_url" if is_claude else "endpoint_base_url": url}


def _grading(grading: Grading, preset: Settings) -> Settings:
    settings = grading.given()
    if settings.pop("deep_judgment", None) is not None:
        mode = "reasoning_only" if preset.get("deep_judgment_mode") == "reasoning_only" else "full"
        settings["deep_judgment_mode"] = mode if grading.deep_judgment else "disabled"
    return settings


def _deep_rubric(options: DeepRubric) -> Settings:
    settings = options.given()
    if path := options.deep_judgment_rubric_config:
        settings["deep_judgment_rubric_config"] = parse(DeepJudgmentRubricCustomConfig, read_json(path), path)
        settings.setdefault("deep_judgment_rubric_mode", "custom")
    return settings


def _capture(options: Workspaces, preset: Settings) -> Settings:
    settings = {name: value for name, value in options.given().items() if name in VerificationConfig.model_fields}
    patterns = preset.get("workspace_output_exclude_patterns") or []
    if options.workspace_output_exclude and isinstance(patterns, list):
        settings["workspace_output_exclude_patterns"] = [*patterns, *options.workspace_output_exclude]
    return settings


def warn_of_idle_flags(choices: Choices, config: VerificationConfig, scores_rubrics: bool) -> None:
    def idle(flags: list[str], needs: str) -> None:
        if flags:
            warn(f"{', '.join(flags)} will have no effect without {needs}")

    deep, mode = choices.deep_rubric.flags(), config.deep_judgment_rubric_mode
    if not scores_rubrics:
        idle(deep, "--evaluation-mode template_and_rubric")
    for needed, flags in _ONLY_IN_MODE.items():
        if scores_rubrics and mode != needed:
            idle([flag for flag in deep if flag in flags], f"--deep-judgment-rubric-mode {needed}")
    if not config.embedding_check_enabled and choices.grading.embedding_check_threshold is not None:
        idle(["--embedding-threshold"], "--embedding-check")
    if config.workspace_output_mode == "none":
        idle(
            choices.workspaces.flags(other_than=("workspace_root", "workspace_output_mode")), "--workspace-output-mode"
        )
    if choices.workspaces.workspace_root and not config.agentic_parsing:
        idle(["--workspace-root"], '"agentic_parsing" in the preset')


def _pacing(pacing: Pacing) -> Settings:
    settings = pacing.given()
    if pacing.max_cost is not None and not 0 < pacing.max_cost < math.inf:
        raise InputError("--max-cost should be a number of dollars above 0")
    if pacing.async_max_workers is not None:
        try:
            settings["async_max_workers"] = count_or_auto(pacing.async_max_workers)
        except ValueError:
            raise InputError('--async-workers should be a whole number of 1 or more, or "auto"') from None
    if pacing.ray_address:
        if pacing.engine == "inline":
            raise InputError("--engine inline runs in this process, so it cannot be combined with --ray-address")
        settings["engine"] = "ray"
    if settings.pop("no_async", False):
        if pacing.async_max_workers not in (None, "1"):
            raise InputError("--no-async runs one unit at a time, so it cannot be combined with --async-workers")
        return settings | {"async_enabled": False}
    return settings | ({"async_enabled": True} if pacing.async_max_workers else {})


def with_recorded(config: VerificationConfig, recorded: Recorded) -> VerificationConfig:
    if recorded.manual_traces:
        if not any(model.interface == "manual" for model in config.answering_models):
            raise InputError("--manual-traces needs an answerer that takes them: add --interface manual")
        config = config.with_manual_traces(load_manual_traces(recorded.manual_traces))
    if recorded.replay:
        config = config.model_copy(update={"replay_store": ReplayStore.load(recorded.replay)})
    return config
