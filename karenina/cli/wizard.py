"""`karenina verify --interactive`. The answers beat the flags, which beat the preset, which beats the defaults."""

import itertools
import os
import re
import shlex
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import get_args
from urllib.parse import urlsplit

from karenina.agents import check_model
from karenina.cli import terminal
from karenina.cli.config import ROLES, describe, load_trait_settings, with_flags, with_recorded
from karenina.cli.job import (
    DEFAULT_RUN_NAME,
    ask_output,
    check_saving,
    positions,
    read_job,
    select_questions,
    warn_of_idle_flags,
)
from karenina.cli.options import ModelOptions, RunOptions
from karenina.cli.project import DEFAULTS, Defaults, McpPreset, list_mcp_presets, load_defaults, load_mcp_preset
from karenina.cli.terminal import (
    LONGEST_SHOWN,
    InputEndedError,
    ask,
    changed,
    choose,
    complain,
    confirm,
    edit,
    err,
    heading,
    note,
    one_of,
    required,
    say,
    show_numbered,
    until_accepted,
    warn,
)
from karenina.display import counted, opening
from karenina.evaluating import Settings
from karenina.exceptions import InputError, KareninaError
from karenina.grading.deep import KEY_VARIABLE, check_search
from karenina.interfaces import CANNOT_JUDGE, transport_name
from karenina.models.providers import base_url, find_key, key_source
from karenina.run.execute import cluster_address, with_cluster_defaults
from karenina.run.job import Job
from karenina.run.open import preview
from karenina.run.preflight import check_readiness
from karenina.schemas import ModelConfig, VerificationConfig
from karenina.schemas.config import FewShotConfig
from karenina.schemas.config.secrets import masked, storable, without_keys
from karenina.schemas.entities.question import BenchmarkData, StoredQuestion
from karenina.schemas.verification import DeepJudgmentRubricCustomConfig
from karenina.schemas.verification.config import new_preset_location, read_preset_config, save_preset
from karenina.storage.manual_traces import load_manual_traces


@dataclass
class Form:
    """The answers so far, which begin as what the flags, the preset and `defaults.json` say."""

    benchmark: str
    checkpoint: BenchmarkData
    defaults: Defaults
    offered: list[StoredQuestion]
    """The finished questions that --question-ids leaves."""
    chosen: list[StoredQuestion]
    config: VerificationConfig
    options: RunOptions
    is_advanced: bool

    @property
    def is_on_cluster(self) -> bool:
        return cluster_address(self.config) is not None

    @property
    def needs_keys(self) -> bool:
        """Whether the run needs its keys on this machine."""
        return not (self.options.feedback.dry_run or self.is_on_cluster or self.options.recorded.replay)

    def edit(self, name: str, label: str, check: Callable[[VerificationConfig], object] = lambda _: None) -> None:
        self.config = terminal.edit(self.config, name, label, check)

    def trait_names(self) -> list[str]:
        own = (rubric for entry in self.chosen for rubric in (entry.rubric, entry.dynamic_rubric))
        rubrics = filter(None, (self.checkpoint.global_rubric, self.checkpoint.global_dynamic_rubric, *own))
        return list(dict.fromkeys(name for rubric in rubrics for name in rubric.get_trait_names()))

    def job(self) -> Job:
        return Job(
            checkpoint=self.checkpoint,
            config=self.config,
            benchmark_path=self.benchmark,
            question_ids=[entry.id for entry in self.chosen],
            table_options=self.options.table_options() or None,
            run_name=self.options.saving.run_name or DEFAULT_RUN_NAME,
            workspace_root=self.options.workspaces.workspace_root,
        )


def first_form(benchmark: str, options: RunOptions, *, is_advanced: bool) -> Form:
    defaults = _defaults()
    config = with_recorded(_first_config(options, defaults), replace(options.recorded, manual_traces=None))
    job = read_job(benchmark, config, options.table_options())
    checkpoint, config = job.checkpoint, job.config
    ids = select_questions(checkpoint, replace(options.selection, questions=None))
    if checkpoint.scenarios:
        raise InputError(
            f"{benchmark}: holds conversations, which --interactive does not offer. Give --model or --preset."
        )
    entries = checkpoint.entries
    offered = [entries[name] for name in ids] if ids else [entry for entry in entries.values() if entry.finished]
    if not offered:
        raise InputError("no finished templates found, so there is nothing to run. Mark questions as finished.")
    return Form(benchmark, checkpoint, defaults, offered, offered, with_cluster_defaults(config), options, is_advanced)


def _defaults() -> Defaults:
    try:
        return load_defaults()
    except KareninaError as error:
        # The name is common enough to be another program's.
        warn(f"{error.message}\nThe wizard goes on without {DEFAULTS}.")
        return Defaults()


def _first_config(options: RunOptions, defaults: Defaults) -> VerificationConfig:
    models = options.models
    source, settings = read_preset_config(models.preset) if models.preset else ("the defaults", {})
    for role in ROLES:
        if not settings.get(f"{role}_models"):
            settings[f"{role}_models"] = [_suggested(role, models, defaults)]
    if options.recorded.manual_traces and not (models.interface or models.preset):
        settings["answering_models"] = [{"interface": "manual"}]
    return with_flags(settings, options, f"{source} with the options given")


def _suggested(role: str, models: ModelOptions, defaults: Defaults) -> Settings:
    interface: str = defaults.default_interface
    if models.interface and models.interface not in CANNOT_JUDGE:
        interface = models.interface
    elif getattr(models, f"{role}_provider"):
        interface = "langchain"
    elif getattr(models, f"{role}_base_url") and interface == "langchain":
        interface = "openai_endpoint"
    return {
        "id": f"{role}-1",
        "model_name": defaults.default_model,
        "interface": interface,
        "model_provider": (defaults.default_provider or "openai") if interface.startswith("langchain") else None,
        "endpoint_base_url": defaults.default_endpoint_base_url if interface == "openai_endpoint" else None,
    }


def interview(benchmark: str, options: RunOptions, *, is_advanced: bool) -> tuple[Job, RunOptions]:
    """The job, and the options as the answers have changed them."""
    check_saving(options.saving)
    form = first_form(benchmark, options, is_advanced=is_advanced)
    note("Enter takes the default in [brackets]. Ctrl+C leaves.")
    _fill(form)
    while sys.stdin.isatty() and not _is_ready(form) and confirm("Go through your answers again?", True):
        _fill(form)
    warn_of_idle_flags(options, form.job())
    heading("Your settings")
    note("\n".join(describe(form.config)))
    preset = ask_preset(form)
    ask_saving(form, preset)
    if preset:
        show_command(form, preset)
    note("")
    return form.job(), form.options


def _fill(form: Form) -> None:
    ask_questions(form)
    ask_features(form)
    if form.is_advanced:
        ask_advanced(form)
    ask_models(form)


def _is_ready(form: Form) -> bool:
    """The run's own checks, made while the answers can still be changed."""
    try:
        if (found := preview(form.job())) and not form.options.feedback.dry_run:
            plan, _, backlog = found
            check_readiness(plan, backlog, need_keys=not form.is_on_cluster)
    except KareninaError as error:
        complain(error.message)
        return False
    return True


def ask_advanced(form: Form) -> None:
    heading("Advanced configuration")
    has_traits = form.config.rubric_enabled and form.trait_names()
    if has_traits:
        _ask_traits(form)
    if form.config.deep_judgment_mode != "disabled" and form.config.evaluation_mode != "rubric_only":
        _ask_deep_templates(form)
    if has_traits:
        _ask_deep_rubrics(form)
    _ask_few_shot(form)
    form.edit("async_enabled", "Async execution: run several units at once?")
    if form.config.async_enabled:
        form.edit("async_max_workers", "Workers (a number, or auto)")


def _ask_traits(form: Form) -> None:
    known, now = form.trait_names(), form.config.rubric_trait_names or []

    def read(text: str) -> list[str] | None:
        if text.lower() == "all":
            return None
        # A name may itself hold a comma.
        parts = now if text == ", ".join(now) else filter(None, map(str.strip, text.split(",")))
        return list(dict.fromkeys(one_of(known, part) for part in parts)) or None

    show_numbered(known)
    names = ask("Rubric traits to score (all, or names or numbers with commas)", ", ".join(now) or "all", read)
    form.config = changed(form.config, rubric_trait_names=names)


def _ask_deep_templates(form: Form) -> None:
    if form.config.deep_judgment_mode == "reasoning_only":
        note("Deep judgment in the mode reasoning_only takes no excerpts, so it has nothing to tune.")
        return
    form.edit("deep_judgment_max_excerpts_per_attribute", "Max excerpts for each field")
    form.edit("deep_judgment_fuzzy_match_threshold", "Fuzzy match threshold (0 to 1)")
    form.edit("deep_judgment_excerpt_retry_attempts", "Retry attempts at quoting")
    _ask_search(form, "deep_judgment_search_enabled", "deep_judgment_search_tool")


def _ask_deep_rubrics(form: Form) -> None:
    modes = get_args(VerificationConfig.model_fields["deep_judgment_rubric_mode"].annotation)
    mode = choose("Deep judgment of rubrics", modes, form.config.deep_judgment_rubric_mode, str)
    custom = form.config.deep_judgment_rubric_config

    def read(path: str) -> DeepJudgmentRubricCustomConfig:
        return custom if custom and not path else load_trait_settings(required(path))

    if mode == "custom":
        custom = ask("JSON file of settings by trait", "", read, hint="those already given" if custom else "")
    form.config = changed(form.config, deep_judgment_rubric_mode=mode, deep_judgment_rubric_config=custom)
    if mode == "enable_all":
        form.edit("deep_judgment_rubric_global_excerpts", "Quote excerpts for every trait?")
    if mode == "disabled" or (mode == "enable_all" and not form.config.deep_judgment_rubric_global_excerpts):
        return
    form.edit("deep_judgment_rubric_max_excerpts_default", "Max excerpts for each trait")
    form.edit("deep_judgment_rubric_fuzzy_match_threshold_default", "Fuzzy match threshold for traits (0 to 1)")
    form.edit("deep_judgment_rubric_excerpt_retry_attempts_default", "Retry attempts at quoting for traits")
    if mode == "enable_all":
        _ask_search(form, "deep_judgment_rubric_search", "deep_judgment_rubric_search_tool")
    else:
        form.edit("deep_judgment_rubric_search_tool", "Search tool, for traits that search")


def _ask_search(form: Form, switch: str, tool: str) -> None:
    def can_search(config: VerificationConfig) -> None:
        if getattr(config, switch):
            check_search(getattr(config, tool), need_key=False)

    form.edit(switch, "Check the excerpts against a web search?", can_search)
    if not getattr(form.config, switch):
        return
    form.edit(tool, "Search tool", can_search)
    if form.needs_keys and not os.environ.get(KEY_VARIABLE, "").strip():
        # No setting holds this key, and the run looks for it here.
        os.environ[KEY_VARIABLE] = ask(f"Search key (hidden; {KEY_VARIABLE} is not set)", "", required, hidden=True)


def _ask_few_shot(form: Form) -> None:
    shots = form.config.few_shot_config
    is_on = shots is not None and shots.source != "disabled"
    if not confirm("Few-shot prompting: show the answerers worked examples?", is_on):
        form.config = changed(form.config, few_shot_config=None) if is_on else form.config
        return
    shots = shots if shots and is_on else changed(shots or FewShotConfig(), source="both")
    with_pool = sum(bool(entry.few_shot_examples) for entry in form.chosen)
    note(f"  {with_pool:,} of {counted(len(form.chosen), 'question')} have a pool of examples. Global ones go to all.")
    shots = edit(shots, "source", "Source of examples")
    if shots.source in ("question_pool", "both"):
        shots = edit(shots, "pool_mode", "Examples from each pool")
        if shots.pool_mode == "k-shot":
            shots = edit(shots, "pool_k", "How many (k)")
        if shots.pool_mode == "custom":
            shots = _ask_selected(form, shots)
    while shots.source in ("global", "both") and confirm(
        f"Add a global example to the {len(shots.global_examples)} so far?", False
    ):
        example = {"question": ask("Its question", "", required), "answer": ask("Its answer", "", required)}
        shots = changed(shots, global_examples=[*shots.global_examples, example])
    form.config = changed(form.config, few_shot_config=shots)


def _ask_selected(form: Form, shots: FewShotConfig) -> FewShotConfig:
    """One choice of positions, for the pools that the preset makes none for."""
    open_ids = [e.id for e in form.chosen if e.few_shot_examples and e.id not in shots.question_configs]
    if not open_ids:
        return shots
    largest = max(len(entry.few_shot_examples or ()) for entry in form.chosen)
    selected = ask("Positions in each pool (such as 0,2)", "0", lambda text: typed_positions(text, largest))
    added = {name: {"selected_examples": selected} for name in open_ids}
    return changed(shots, question_configs=added | shots.question_configs)


_MOST_LISTED = 20


def ask_questions(form: Form) -> None:
    offered = form.offered
    heading(f"{form.checkpoint.name}: {counted(len(offered), 'finished question')}")
    for position, entry in enumerate(offered[:_MOST_LISTED]):
        note(f"{position:>4}  {opening(entry.text, LONGEST_SHOWN)}")
    if len(offered) > _MOST_LISTED:
        note(f"      and so on, up to {len(offered) - 1}")

    def read(text: str) -> str | None:
        is_all = text.lower() == "all"
        form.chosen = offered if is_all else [offered[position] for position in typed_positions(text, len(offered))]
        return None if is_all else text

    selection = form.options.selection
    questions = ask("Questions (all, or such as 0,2,5-7)", selection.questions or "all", read)
    form.options = replace(form.options, selection=replace(selection, questions=questions))
    form.edit("replicate_count", "Replicates of each answer")


def typed_positions(text: str, count: int) -> list[int]:
    try:
        return positions(text, count)
    except InputError as error:
        raise InputError(error.message.removeprefix("--questions: ")) from None


def ask_features(form: Form) -> None:
    def has_work(config: VerificationConfig) -> None:
        if config.evaluation_mode == "rubric_only" and not form.trait_names():
            raise InputError("these questions have no rubric to score")

    heading("Grading")
    form.edit("evaluation_mode", "Evaluation mode", has_work)
    form.edit("abstention_enabled", "Abstention check: fail answers that decline to answer?")
    if form.config.evaluation_mode == "rubric_only":
        return
    form.edit("sufficiency_enabled", "Sufficiency check: fail answers that lack a field?")
    form.edit("embedding_check_enabled", "Embedding check: look again at wrong answers that are close in meaning?")
    if form.config.embedding_check_enabled:
        form.edit("embedding_check_model", "Embedding model")
        form.edit("embedding_check_threshold", "Similarity threshold (0 to 1)")
    form.edit("deep_judgment_mode", "Deep judgment of templates")


def ask_preset(form: Form) -> str | None:
    """The location of the preset, if one was saved."""
    while confirm("Save these settings as a preset?", False):
        try:
            location = _save(form)
        except InputEndedError:
            raise
        except KareninaError as error:
            complain(error.message)
        else:
            note(f"Saved {location}. It holds no key.")
            return location
    return None


def _save(form: Form) -> str:
    name = ask("Preset name", "", lambda text: new_preset_location(text) and text)
    description = ask("Description (optional)", "", lambda text: new_preset_location(name, text) and text)
    return str(save_preset(form.config, name, description or None)["filepath"])


def ask_saving(form: Form, preset: str | None) -> None:
    saving, feedback = form.options.saving, form.options.feedback
    if feedback.dry_run:
        return
    heading("Output")
    feedback = replace(feedback, verbose=confirm("Show a progress bar?", True))
    # A terminal gets the bar with or without --verbose. This is Rich's switch for what is redrawn.
    err.is_interactive &= feedback.verbose
    if not saving.run_root:
        is_progressive = confirm("Progressive save: export an unfinished run too?", saving.progressive_save)
        saving = replace(saving, progressive_save=is_progressive)
        saving = replace(saving, output=ask_output(form.job(), replace(form.options, saving=saving), also_read=preset))
    form.options = replace(form.options, saving=saving, feedback=feedback)


def show_command(form: Form, preset: str) -> None:
    options = form.options
    beyond_preset = (*options.of_table, options.selection, options.recorded, options.saving, options.feedback)
    words = ["karenina", "verify", form.benchmark, "--preset", preset]
    words += [*(word for group in beyond_preset for word in group.words()), *options.workspaces.words("workspace_root")]
    say(f"\nTo do the same without the wizard:\n  {shlex.join(map(masked, words))}")
    models = (*form.config.answering_models, *form.config.parsing_models)
    if variables := dict.fromkeys(key_variable(m) for m in models if m.endpoint_api_key or m.anthropic_api_key):
        say(f"That, or a resume, will need {' and '.join(variables)} in the environment or in .env.")


# A model's key. It is typed hidden and held in memory only.


def ask_key(model: ModelConfig, earlier: list[ModelConfig], *, is_needed: bool) -> ModelConfig:
    """Asked for an endpoint, which may need none, and otherwise only when it is lacking."""

    def read(text: str) -> ModelConfig:
        result = _with_key(model, text, earlier) if text else model
        try:
            check_model(result, need_key=is_needed)
        except InputError:
            lacking = f"this model needs a key. Paste it here. Next time, {source} in .env will spare you that."
            raise InputError("that holds characters that no key has. Copy it again." if text else lacking) from None
        return result

    check_model(model, need_key=False)
    twins = (other for other in earlier if other.endpoint_api_key and _server(other) == _server(model))
    if not (model.endpoint_api_key or model.endpoint_api_key_env) and (twin := next(twins, None)):
        model = changed(model, endpoint_api_key=twin.endpoint_api_key, endpoint_api_key_env=twin.endpoint_api_key_env)
    source, is_found = key_source(model), find_key(model) is not None
    is_variable = source.isupper() or source == model.endpoint_api_key_env
    if not (is_variable or source == "endpoint_api_key") or (is_found and not model.endpoint_base_url):
        return model
    hint = f"none; {source} is not set" if not is_found else source if is_variable else "the one given"
    return ask("API key (hidden)", "", read, hint=hint, hidden=True)


def key_variable(model: ModelConfig) -> str:
    """Where the key will be looked for once it is no longer in memory."""
    return key_source(model.model_copy(update={"endpoint_api_key": None, "anthropic_api_key": None}))


def _with_key(model: ModelConfig, key: str, earlier: list[ModelConfig]) -> ModelConfig:
    rivals = [other for other in earlier if find_key(other) not in (None, key)]
    taken = {key_variable(other) for other in rivals}
    if key_variable(model) not in taken:
        return changed(model, endpoint_api_key=key)
    # A saved preset would otherwise send one variable's key to both servers.
    variable = f"KARENINA_{re.sub(r'[^A-Z0-9]', '_', model.id.upper())}_API_KEY"
    while variable in taken:
        variable += "_2"
    return changed(model, endpoint_api_key=key, endpoint_api_key_env=variable)


def _server(model: ModelConfig) -> tuple[str, str | None, str | None]:
    return model.interface, model.model_provider, base_url(model)


_CALLED = get_args(Defaults.model_fields["default_interface"].annotation)
_KEYS = ("endpoint_api_key", "anthropic_api_key", "endpoint_api_key_env")
_ACCESS = (*_KEYS, "endpoint_base_url", "anthropic_base_url")
_HIGHEST_TEMPERATURE = 2


@dataclass(frozen=True)
class ModelSlot:
    role: str
    peers: list[ModelConfig]
    """The models already chosen in this role."""
    earlier: list[ModelConfig]
    """Those in any role, whose URL and key need not be typed twice."""

    def free_id(self) -> str:
        ids = (f"{self.role}-{number}" for number in itertools.count(len(self.peers) + 1))
        return next(name for name in ids if all(peer.id != name for peer in self.peers))


def ask_model(form: Form, before: ModelConfig, place: ModelSlot) -> ModelConfig:
    def is_free(model: ModelConfig) -> None:
        if any(peer.id == model.id for peer in place.peers):
            raise InputError(f'another model has the id "{model.id}"')

    def in_range(model: ModelConfig) -> None:
        if model.temperature != before.temperature and (model.temperature or 0) > _HIGHEST_TEMPERATURE:
            raise InputError(f"should be from 0 to {_HIGHEST_TEMPERATURE}, or none to send no temperature")

    interfaces = (*_CALLED, "manual") if place.role == "answering" else _CALLED
    interface = choose("Interface", interfaces, before.interface, str)
    if interface == "manual":
        manual = ModelConfig.model_validate({"interface": "manual"}, context={"stored": True})
        return edit(before if before.interface == "manual" else manual, "id", "Id in the results", is_free)
    if before.interface == "manual":
        before = ModelConfig(id=place.free_id(), model_name=form.defaults.default_model, interface="openrouter")
    model = edit(_ask_provider(form, before, interface), "model_name", "Model name")
    if model.model_name != before.model_name:
        # The id was another model's, and would mislabel this one.
        model = changed(model, id=place.free_id())
    model = edit(model, "id", "Id in the results", is_free)
    model = edit(model, "temperature", "Temperature", in_range)
    model = edit(model, "system_prompt", "System prompt")
    model = ask_key(_ask_url(form, model, place), place.earlier, is_needed=form.needs_keys)
    return ask_tools(model) if form.is_advanced and place.role == "answering" else model


def _ask_provider(form: Form, model: ModelConfig, interface: str) -> ModelConfig:
    def read(text: str) -> ModelConfig:
        probe = ModelConfig(id=model.id, model_name=model.model_name, model_provider=text)
        check_model(probe, need_key=False)
        if transport_name(model.interface) == "langchain" and probe.model_provider == model.model_provider:
            return changed(model, interface=interface)
        return _moved(model, _ACCESS, interface=interface, model_provider=text)

    if interface.startswith("langchain"):
        return ask("Provider", model.model_provider or form.defaults.default_provider or "openai", read)
    return model if interface == model.interface else _moved(model, _ACCESS, interface=interface, model_provider=None)


def _moved(model: ModelConfig, left_behind: tuple[str, ...], **changes: object) -> ModelConfig:
    """The model at another server. Its key is for the old one, and must not follow it."""
    extras = model.extra_kwargs and without_keys(model.extra_kwargs, model.safe_to_store or ())
    if extras:
        extras.pop("base_url", None)
    return changed(model, **dict.fromkeys(left_behind) | {"extra_kwargs": extras} | changes)


def _ask_url(form: Form, model: ModelConfig, place: ModelSlot) -> ModelConfig:
    def read(text: str) -> ModelConfig:
        result = changed(model, endpoint_base_url=required(text))
        return result if base_url(result) == base_url(model) else _moved(result, _KEYS)

    if not (model.endpoint_base_url or (model.interface == "openai_endpoint" and not base_url(model))):
        return model
    known = (model, *reversed(place.earlier))
    default = next(filter(None, (other.endpoint_base_url for other in known)), form.defaults.default_endpoint_base_url)
    return ask("Endpoint URL", default or "", read, hint=None if default else "such as http://localhost:8000/v1")


_NOUNS = {"answering": "answering model", "parsing": "parsing model (judge)"}


def ask_models(form: Form) -> None:
    _ask_role(form, "answering", [])
    path = _ask_traces(form) if any(model.takes_traces for model in form.config.answering_models) else None
    form.options = replace(form.options, recorded=replace(form.options.recorded, manual_traces=path))
    _ask_role(form, "parsing", form.config.answering_models)


def _ask_role(form: Form, role: str, others: list[ModelConfig]) -> None:
    listed: list[ModelConfig] = getattr(form.config, f"{role}_models")
    taken: list[ModelConfig] = []

    def take(model: ModelConfig) -> None:
        taken.append(_settled(form, model, ModelSlot(role, list(taken), [*others, *taken])))

    for number, model in enumerate(listed, 1):
        heading(f"{_NOUNS[role].capitalize()} {number}")
        if len(listed) == 1 or confirm(f"Keep {model.id} ({model.model_name})?", True):
            take(model)
    while not taken or confirm(f"Add another {_NOUNS[role]}?", False):
        heading(f"{_NOUNS[role].capitalize()} {len(taken) + 1}")
        take(changed((taken or listed)[-1], id=ModelSlot(role, taken, []).free_id()))
    form.config = changed(form.config, **{f"{role}_models": taken})


def _settled(form: Form, model: ModelConfig, place: ModelSlot) -> ModelConfig:
    """The model once it can run as a whole. Until then it is asked for again, with its answers as the defaults."""

    def attempt() -> ModelConfig:
        nonlocal model
        model = ask_model(form, model, place)
        check_model(model, need_key=False, answers=place.role == "answering")
        changed(form.config, **{f"{place.role}_models": [*place.peers, model]})
        return model

    return until_accepted(_NOUNS[place.role], attempt)


def _ask_traces(form: Form) -> str:
    def read(path: str) -> str:
        traces = load_manual_traces(required(path))
        missing = sum(traces.get(entry.text) is None for entry in form.chosen)
        if missing == len(form.chosen):
            raise InputError(f"{path}: answers none of these questions. Its keys are the MD5 of a question's text.")
        if missing:
            warn(f"{path} has no answer to {counted(missing, 'question')}")
        form.config = form.config.with_manual_traces(traces)
        return path

    return ask("Traces file of the manual answers (JSON)", form.options.recorded.manual_traces or "", read)


def ask_tools(model: ModelConfig) -> ModelConfig:
    if not confirm("Give it MCP tools?", bool(model.mcp_urls_dict)):
        return changed(model, mcp_urls_dict=None, mcp_tool_filter=None, mcp_tool_description_overrides=None)
    held = (model.mcp_urls_dict or {}).items()
    servers = {name: url for name, url in held if confirm(f"Keep the server {name} ({storable(url)})?", True)}
    filters = [model.mcp_tool_filter] if servers else []
    while not servers or confirm("Add another MCP server?", False):
        name, server = _ask_server(servers)
        servers[name] = server.url
        filters.append(server.tools)
    # One filter covers every server, so it would hide all the tools of a server that has none.
    suggested = ", ".join(tool for tools in filters for tool in tools or ()) if all(filters) else "all"
    allowed = ask("Tools to allow (all, or names with commas)", suggested, _names)
    return changed(model, mcp_urls_dict=servers, mcp_tool_filter=allowed)


def _ask_server(servers: dict[str, str]) -> tuple[str, McpPreset]:
    def find(text: str) -> tuple[str, McpPreset]:
        server = load_mcp_preset(presets[text]) if text in presets else McpPreset(url=text)
        parts = urlsplit(server.url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise InputError("an MCP server has an http or https URL, such as http://localhost:3000/mcp")
        return text if text in presets else f"server-{len(servers) + 1}", server

    def unused(name: str) -> str:
        if name in servers:
            raise InputError(f'another server has the name "{name}"')
        return required(name)

    if presets := list_mcp_presets():
        note(f"  MCP presets: {', '.join(presets)}")
    name, server = ask("MCP server's URL" + (", or a preset" if presets else ""), "", find)
    return ask("Its name", name, unused), server


def _names(text: str) -> list[str] | None:
    return None if text.lower() == "all" else list(filter(None, map(str.strip, text.split(",")))) or None
