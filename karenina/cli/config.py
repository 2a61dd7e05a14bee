"""From a preset and flags to a run's settings."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

from karenina.cli.options import (
    DeepRubric,
    Execution,
    GradingOptions,
    ModelOptions,
    Recorded,
    RunOptions,
    WorkspaceOptions,
)
from karenina.cli.terminal import warn
from karenina.evaluating import Lineup, Settings, without_default_mode
from karenina.exceptions import InputError
from karenina.files import read_json
from karenina.interfaces import CANNOT_JUDGE
from karenina.replay import ReplayStore
from karenina.run.resume import with_access_from
from karenina.schemas import ModelConfig, VerificationConfig
from karenina.schemas.config.models import NO_JUDGE, holds_secrets
from karenina.schemas.config.secrets import AT_URL, MASK, masked_command, storable
from karenina.schemas.run import RunState
from karenina.schemas.setup import server_of
from karenina.schemas.validation import count_or_auto, parse
from karenina.schemas.verification import DeepJudgmentRubricCustomConfig
from karenina.schemas.verification.config import load_preset, read_preset_config
from karenina.schemas.verification.model_identity import ModelIdentity
from karenina.storage.manual_traces import load_manual_traces

ROLES = ("answering", "parsing")
_ANTHROPIC_ACCESS = ("anthropic_base_url", "anthropic_api_key")
_ENDPOINT_ACCESS = ("endpoint_base_url", "endpoint_api_key", "endpoint_api_key_env")


def lineup_of(options: RunOptions) -> Lineup:
    lineup, models = Lineup(**options.evaluated.given()), options.models
    for role, flag in _named_in_short(lineup).items():
        if clashes := models.flags(f"{role}_model", f"{role}_provider", f"{role}_id"):
            raise InputError(f"{flag} names a model by itself, so it cannot be combined with {', '.join(clashes)}")
    if models.interface and "answering" in _named_in_short(lineup):
        raise InputError("--model and --response-column say how answers are had, so leave out --interface")
    return lineup


def _named_in_short(lineup: Lineup) -> dict[str, str]:
    answering = "--model" if lineup.models else "--response-column" if lineup.response_columns else None
    flags = {"answering": answering, "parsing": "--judge" if lineup.judges else None}
    return {role: flag for role, flag in flags.items() if flag}


def require_models(models: ModelOptions, lineup: Lineup) -> None:
    if "answering" in _named_in_short(lineup):
        return
    roles = ROLES if _describes_a_judge(models) else ROLES[:1]
    needed = ["interface", *(f"{role}_model" for role in roles if _interface_for(models, role) != "manual")]
    needed += [
        f"{role}_provider" for role in roles if _interface_for(models, role) in ("langchain", "langchain_deep_agents")
    ]
    if missing := [f"--{name.replace('_', '-')}" for name in needed if not getattr(models, name)]:
        problem = f"without --preset, these options are required: {', '.join(missing)}"
        in_short = "name what answers, as in --model openai:gpt-6-luna or --model app.py:answer. Otherwise, and "
        raise InputError(problem if models.given() else in_short + problem)


def _describes_a_judge(models: ModelOptions) -> bool:
    return any(name.startswith("parsing_") for name in models.given())


def models_with_flags(settings: Settings, models: ModelOptions, lineup: Lineup) -> Settings:
    """Both lists of models, as the flags change them. One of the wrong shape is left for validation to name."""
    changes = {}
    for role in ROLES:
        listed = settings.get(f"{role}_models") or ([{}] if getattr(models, f"{role}_model") else [])
        if role == "parsing" and not listed and _describes_a_judge(models):
            raise InputError("the preset has no judge for these options to change. Name one with --parsing-model.")
        if isinstance(listed, list) and listed and all(isinstance(model, dict) for model in listed):
            own = replace(models, interface=None) if role in _named_in_short(lineup) else models
            changes[f"{role}_models"] = _overridden(listed, own, role)
    return changes


def _interface_for(models: ModelOptions, role: str) -> str | None:
    if role == "answering" or models.interface not in CANNOT_JUDGE:
        return models.interface
    # Those two cannot judge, so the judge's interface is the preset's, or follows from its other flags.
    if models.preset:
        return None
    return "openai_endpoint" if models.parsing_base_url and not models.parsing_provider else "langchain"


def for_each(models: ModelOptions, role: str, part: str, count: int) -> list[str | None]:
    """A flag's value for each of so many models. For a single one, the last value overrides those before it."""
    values: list[str | None] = getattr(models, f"{role}_{part}") or [None]
    if len(values) == count:
        return values
    if count <= 1 or (len(values) == 1 and (part != "id" or values == [None])):
        return values[-1:] * count
    how = "once for each" if part == "id" else "once for all, or once for each"
    raise InputError(f"there are {count} {role} models, so give --{role}-{part.replace('_', '-')} {how}")


def _overridden(listed: list[Settings], models: ModelOptions, role: str) -> list[Settings]:
    """Naming models runs those alone, each on the first one's other settings. Other flags apply to each."""
    names, ids = getattr(models, f"{role}_model"), getattr(models, f"{role}_id")
    is_judged_as_listed = role == "parsing" and models.interface in CANNOT_JUDGE and listed != [{}]
    interface = None if is_judged_as_listed else _interface_for(models, role)
    has_only_a_url = getattr(models, f"{role}_base_url") and not getattr(models, f"{role}_provider")
    if listed == [{}] and has_only_a_url and not interface:
        interface = "openai_endpoint"
    if interface == "manual":
        if names and len(names) > 1:
            raise InputError("--manual-traces holds the answers of one model, so give --answering-model once")
        return [{"interface": "manual", "id": ids and ids[-1], "model_name": names and names[0]}]
    if ids and not names and len(listed) > 1:
        raise InputError(f"--{role}-id names one model, and the preset has {len(listed)}. Choose with --{role}-model.")
    if names or ids:
        names = names or [None]
        named = enumerate(zip(names, for_each(models, role, "id", len(names)), strict=True), 1)
        listed = [_named(listed, name, model_id, f"{role}-{number}") for number, (name, model_id) in named]
    temperature = None if role == "answering" else models.parsing_temperature
    providers, urls = (for_each(models, role, part, len(listed)) for part in ("provider", "base_url"))
    changed = []
    for model, provider, url in zip(listed, providers, urls, strict=True):
        flags = {"interface": interface, "model_provider": provider, "temperature": temperature}
        rerouted = _rerouted(model, {key: value for key, value in flags.items() if value is not None})
        changed.append(at_url(rerouted, url) if url else rerouted)
    if any(providers) and not any(str(m.get("interface", "langchain")).startswith("langchain") for m in changed):
        warn(f"--{role}-provider only labels the results: this interface does not go through LangChain")
    return changed


def _named(listed: list[Settings], name: str | None, model_id: str | None, usual_id: str) -> Settings:
    own = next((model for model in listed if name and model.get("model_name") == name), None)
    # The preset's id belongs to the preset's model, and would mislabel another.
    default_id = own.get("id") if own else usual_id
    chosen = own or listed[0]
    return chosen | {"id": model_id or default_id, "model_name": name or chosen.get("model_name")}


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


def at_url(model: Settings, url: str) -> Settings:
    """The model at another server. The URL goes where the model already has one."""
    extras = model.get("extra_kwargs")
    if isinstance(extras, dict) and "base_url" in extras:
        return model | {"extra_kwargs": extras | {"base_url": url}}
    is_claude = model.get("anthropic_base_url") or str(model.get("interface")).startswith("claude_")
    return model | {"anthropic_base_url" if is_claude else "endpoint_base_url": url}


def new_config(options: RunOptions) -> VerificationConfig:
    models = options.models
    if models.preset:
        source, settings = read_preset_config(models.preset)
        source += " with the options given" if models.flags(other_than=("preset",)) or options.evaluated.given() else ""
    else:
        require_models(models, lineup_of(options))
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
    config = _reached_as_named(config, lineup_of(options)) if options.evaluated.flags("models", "judges") else config
    changes = _execution(options.execution) | options.thrift.settings()
    for role in ROLES:
        if getattr(models, f"{role}_base_url"):
            listed = getattr(config, f"{role}_models")
            urls = for_each(models, role, "base_url", len(listed))
            moved = (at_url(dict(model), url) if url else dict(model) for model, url in zip(listed, urls, strict=True))
            changes[f"{role}_models"] = [
                parse(ModelConfig, m, f"--{role}-base-url", context={"stored": True}) for m in moved
            ]
    return config.model_copy(update=changes)


def _reached_as_named(saved: VerificationConfig, lineup: Lineup) -> VerificationConfig:
    """The saved models, each at the address that --model or --judge now gives it, or in this folder."""
    named, changes = lineup.with_models({}), {}
    for role in ROLES:
        listed = getattr(saved, f"{role}_models")
        for settings in named.get(f"{role}_models", ()):
            given = parse(ModelConfig, settings, "the options given")
            same = [at for at, model in enumerate(listed) if model.model_name == given.model_name]
            if not same:
                raise InputError(f'the saved run has no "{given.model_name}". To add a model, use: karenina extend')
            place = {
                "endpoint_base_url": given.endpoint_base_url,
                "function_folder": given.interface == "function" and ".",
            }
            own = [at for at in same if given.id == given.model_name or listed[at].id.startswith(given.id)]
            listed = [
                m.model_copy(update={k: v for k, v in place.items() if v}) if at in own else m
                for at, m in enumerate(listed)
            ]
        changes[f"{role}_models"] = listed
    return saved.model_copy(update=changes)


def with_flags(settings: Settings, options: RunOptions, source: str) -> VerificationConfig:
    """The settings, with the typed flags laid over them. Recorded answers are not yet loaded."""
    lineup = lineup_of(options)
    settings = lineup.with_models(without_default_mode(settings))
    changes = (
        models_with_flags(settings, options.models, lineup)
        | _grading(options.grading, settings)
        | _deep_rubric(options.deep_rubric)
        | _execution(options.execution)
        | options.thrift.settings()
        | _capture(options.workspaces, settings)
    )
    return parse(VerificationConfig, lineup.with_variants(settings | changes), source, context={"stored": True})


def with_recorded(config: VerificationConfig, recorded: Recorded) -> VerificationConfig:
    if recorded.manual_traces:
        if not any(model.takes_traces for model in config.answering_models):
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


def _grading(grading: GradingOptions, preset: Settings) -> Settings:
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


def _capture(options: WorkspaceOptions, preset: Settings) -> Settings:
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


# Keys on a resume. A state holds none, so they come again from where the run first had them.


def access_flags(options: RunOptions, config: VerificationConfig) -> list[str]:
    """What a resume has to repeat. Nothing, if the state holds all that it needs."""
    if not any(map(holds_secrets, (*config.answering_models, *config.parsing_models))):
        return []
    words = [*options.models.words("preset", "answering_base_url", "parsing_base_url")]
    for flag, names in (("--model", options.evaluated.models), ("--judge", options.evaluated.judges)):
        words += (word for name in names or () if AT_URL.fullmatch(name) for word in (flag, name))
    if options.models.preset:
        # A resume takes the preset's pacing too, and these flags had overridden that.
        words += options.execution.words("engine", "async_max_workers", "max_cost", "no_async")
    return masked_command(words)


def warn_of_masked_options(state: RunState) -> None:
    """Warn, on a resume without a preset, of options that were taken for keys and so were not stored."""
    for model in (model for role in ROLES for model in state.config.get(f"{role}_models") or ()):
        if names := [name for name, value in (model.get("extra_kwargs") or {}).items() if MASK in str(value)]:
            warn(
                f'model "{model["id"]}" goes on without what looked like a key in extra_kwargs ({", ".join(names)}). '
                "To give that again, add --preset."
            )


def preset_for(saved: VerificationConfig, location: str, flags: ModelOptions) -> VerificationConfig:
    """The preset, with the models that flags made from its entries, each reached as that entry is."""
    preset, changes = load_preset(location), {}
    for role in ROLES:
        listed: list[ModelConfig] = getattr(preset, f"{role}_models")
        models = getattr(saved, f"{role}_models")
        urls = for_each(flags, role, "base_url", len(models))
        made = (_made_from(listed, model, url) for model, url in zip(models, urls, strict=True))
        changes[f"{role}_models"] = [*filter(None, made), *listed]
    return preset.model_copy(update=changes)


def _made_from(entries: list[ModelConfig], model: ModelConfig, url: str | None) -> ModelConfig | None:
    identity = ModelIdentity.from_model_config(model)
    if model == NO_JUDGE or any(ModelIdentity.from_model_config(entry) == identity for entry in entries):
        return None
    if url:
        entries = [entry.model_copy(update=at_url(dict(entry), url)) for entry in entries]
    # A key is for one server, so an entry for another has none to lend.
    lenders = [entry for entry in entries if server_of(entry) == server_of(model)]
    if not lenders:
        return None
    lender = next((entry for entry in lenders if entry.model_name == model.model_name), lenders[0])
    own = ("id", "model_name", "interface", "model_provider", "temperature")
    return lender.model_copy(update={name: getattr(model, name) for name in own})


def describe(config: VerificationConfig) -> Iterator[str]:
    features = {
        "abstention": config.abstention_enabled,
        "sufficiency": config.sufficiency_enabled,
        "embedding check": config.embedding_check_enabled,
        f"deep judgment ({config.deep_judgment_mode})": config.deep_judgment_mode != "disabled",
        f"deep judgment of rubrics ({config.deep_judgment_rubric_mode})": config.deep_judgment_rubric_mode
        != "disabled",
        "few-shot examples": config.few_shot_config and config.few_shot_config.source != "disabled",
        "agentic judges": config.agentic_parsing,
    }
    rows = [
        *(("Answerer", _model(model)) for model in config.answering_models),
        *(("Judge", _model(model)) for model in config.parsing_models),
        ("Replicates", config.replicate_count),
        ("Evaluation", config.evaluation_mode),
        ("Features", ", ".join(name for name, is_on in features.items() if is_on) or "none"),
        ("Workers", config.async_max_workers if config.async_enabled else 1),
    ]
    return (f"  {title:<12}{value}" for title, value in rows)


def _model(model: ModelConfig) -> str:
    route = [model.interface, model.model_provider, storable(model.anthropic_base_url or model.endpoint_base_url)]
    return f"{model.id}: {model.model_name} ({', '.join(filter(None, route))})"
