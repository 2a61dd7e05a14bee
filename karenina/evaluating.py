"""From a sheet and short names of models, such as `openai:gpt-6-luna`, to a job and its results."""

import difflib
import itertools
import os
import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from datetime import datetime
from typing import Any, NamedTuple, TypeAlias
from urllib.parse import urlsplit

from karenina import files
from karenina.benchmark import Benchmark, ProgressiveFileSink, VerificationResultSet
from karenina.benchmark.running import ProgressCallback, run_job
from karenina.display import log, opening, visible
from karenina.exceptions import InputError, MissingFileError
from karenina.importing.importer import Imported, import_with
from karenina.importing.inputs import rubric_of
from karenina.importing.options import Answerers, Options
from karenina.importing.tables import is_table, read_records
from karenina.interfaces import APPS, CANNOT_JUDGE, RECORDED
from karenina.models.providers import PROVIDERS
from karenina.run.job import Job, Prior, with_function
from karenina.schemas import ModelConfig, Rubric, VerificationConfig
from karenina.schemas.config.functions import name_of, names_a_function
from karenina.schemas.config.secrets import AT_URL, masked_command
from karenina.schemas.entities.question import BenchmarkData
from karenina.schemas.validation import given_fields, parse
from karenina.schemas.verification.config import WORKERS_VARIABLE, read_preset_config
from karenina.storage.checkpoint import load_checkpoint

Records = Iterable[Mapping[str, Any]]


def job_from(
    source: files.Location | Records | BenchmarkData,
    config: VerificationConfig,
    table_options: Mapping[str, Any],
    prior: Prior | None = None,
) -> tuple[Job, Imported | None]:
    """A job with no output yet, and how its table was read if it has one. `table_options` are those of an import."""
    location = os.fspath(source) if isinstance(source, str | os.PathLike) else None
    options, imported = Options(**table_options, answerers=_answerers(config)), None
    if isinstance(source, BenchmarkData):
        checkpoint = _with_criteria(source, table_options, "the benchmark")
    elif not isinstance(source, str | os.PathLike):
        checkpoint = (imported := import_with("the rows", options, read_records(source))).checkpoint
    elif is_table(source):
        imported = import_with(source, options)
        checkpoint = _dated(imported.checkpoint, source) if prior else imported.checkpoint
    else:
        checkpoint = _with_criteria(load_checkpoint(source), table_options, str(location))
    has_criteria = options.criteria or (imported and imported.roles.criteria)
    if has_criteria and "evaluation_mode" not in config.model_fields_set and not (prior and prior.kind == "rubric"):
        config = config.model_copy(update={"evaluation_mode": "template_and_rubric"})
    given = dict(table_options) or None
    return Job(
        checkpoint=checkpoint, config=config, benchmark_path=location, table_options=given, prior=prior
    ), imported


def _answerers(config: VerificationConfig) -> Answerers:
    models = config.answering_models
    return Answerers(
        named=[name for model in models for name in model.named_columns],
        responses=[model.response_column for model in models if model.response_column],
        prompt=next(filter(None, (model.prompt_template for model in models)), None),
    )


def _with_criteria(checkpoint: BenchmarkData, table_options: Mapping[str, Any], name: str) -> BenchmarkData:
    if others := [f"--{option.replace('_', '-')}" for option in table_options if option != "criteria"]:
        raise InputError(f"{name}: is a checkpoint, not a table. Leave out {', '.join(others)}.")
    if (added := rubric_of(Options(**table_options).criteria, are_shared=True)) is None:
        return checkpoint
    traits = [*(checkpoint.global_rubric.traits if checkpoint.global_rubric else ()), *added.traits]
    return replace(checkpoint, global_rubric=parse(Rubric, Rubric.by_type(traits), "--criteria"))


def _dated(checkpoint: BenchmarkData, location: files.Location) -> BenchmarkData:
    """An extension takes up the questions that are newer than its rows. A table's are as old as its file."""
    is_dated = not os.fspath(location).startswith(("http://", "https://"))
    saved = datetime.fromtimestamp(files.modified(location) if is_dated else 0).isoformat()
    return replace(checkpoint, entries={name: replace(e, date_created=saved) for name, e in checkpoint.entries.items()})


Settings: TypeAlias = dict[str, Any]
ModelLike: TypeAlias = str | ModelConfig | Callable[..., Any]

# Servers that people run themselves: the variable that may hold the address, and the usual port.
_OWN_SERVERS = {"ollama": ("OLLAMA_HOST", 11434), "vllm": ("VLLM_BASE_URL", 8000)}
_KNOWN = sorted({*PROVIDERS, *_OWN_SERVERS})
_FORMS = "Write PROVIDER:NAME (openai:gpt-6-luna), NAME@URL (qwen3@http://localhost:8000/v1) or app.py:answer."
_LOOKS_LIKE_A_FILE = re.compile(r"[^\s{}]+\.(txt|md|prompt|j2|jinja2?|tmpl|ya?ml|json)|[^\s{}]+/[\w.-]+", re.IGNORECASE)
_LONGEST_PROMPT = 1 << 20
_LONGEST_LABEL = 28


@dataclass(frozen=True, kw_only=True)
class Lineup:
    """Models that are named take the place of a preset's. Each answerer runs once for each mix of the variants."""

    models: Sequence[ModelLike] = ()
    judges: Sequence[ModelLike] = ()
    response_columns: Sequence[str] = ()
    system_prompts: Sequence[str] = ()
    prompts: Sequence[str] = ()
    temperatures: Sequence[float] = ()
    max_tokens: int | None = None

    def with_models(self, settings: Settings) -> Settings:
        changes: Settings = {}
        if self.models or self.response_columns:
            recorded = [{"interface": "manual", "response_column": name} for name in self.response_columns]
            changes["answering_models"] = _named(self.models, "--model", settings) + recorded
        if self.judges:
            changes["parsing_models"] = _named(self.judges, "--judge", settings)
        workers = {"async_max_workers": "auto"} if changes and not os.environ.get(WORKERS_VARIABLE) else {}
        return workers | settings | changes

    def with_variants(self, settings: Settings) -> Settings:
        """A list of the wrong shape is left for validation to name."""
        axes = {
            "system_prompt": _texts(self.system_prompts, "--system-prompt", "system prompt"),
            "prompt_template": _texts(self.prompts, "--prompt", "prompt"),
            "temperature": [_Choice(value, f"temperature {value:g}") for value in dict.fromkeys(self.temperatures)],
            "max_tokens": [] if self.max_tokens is None else [_Choice(self.max_tokens, "")],
        }
        listed = settings.get("answering_models")
        if not (any(axes.values()) and isinstance(listed, list) and all(isinstance(model, dict) for model in listed)):
            return settings
        return settings | {"answering_models": [variant for model in listed for variant in _variants(model, axes)]}


def without_default_mode(preset: Settings) -> Settings:
    """Every saved preset spells out this default. Only a flag says that a rubric is left unscored on purpose."""
    return {name: value for name, value in preset.items() if (name, value) != ("evaluation_mode", "template_only")}


def _named(given: Sequence[ModelLike], flag: str, preset: Settings) -> list[Settings]:
    lists = (preset.get(role) for role in ("answering_models", "parsing_models")[:: 1 if flag == "--model" else -1])
    in_preset = [model for each in lists if isinstance(each, list) for model in each if isinstance(model, dict)]
    if twice := [item for item, count in Counter(item for item in given if isinstance(item, str)).items() if count > 1]:
        raise InputError(f"{_shown(flag, twice[0])}: is given twice. For more answers, use --replicate-count.")
    models = [_settings_of(item, flag, in_preset) for item in given]
    names = Counter(model.get("id") for model in models)
    return [
        _told_apart(model, number) if names[model.get("id")] > 1 else model for number, model in enumerate(models, 1)
    ]


def _told_apart(model: Settings, number: int) -> Settings:
    """One name at two servers or providers goes by those."""
    url = urlsplit(model.get("endpoint_base_url") or "")
    where = url.netloc.rpartition("@")[2] or model.get("model_provider") or model.get("interface")
    return model | {"id": str(number) if where in APPS else where}


def _shown(flag: str, text: str) -> str:
    return " ".join(masked_command([flag, text]))


def _settings_of(given: ModelLike, flag: str, in_preset: list[Settings]) -> Settings:
    if isinstance(given, ModelConfig):
        return given_fields(given)
    if callable(given):
        return {"interface": "function", "function": given, "id": name_of(given)}
    if not isinstance(given, str):
        raise InputError(f"a model is a name, a ModelConfig or a function, not {given!r:.60}")
    if own := next((model for model in in_preset if model.get("id") == given), None):
        return own
    try:
        name, settings = _route(given.strip())
    except InputError as error:
        raise InputError(f"{_shown(flag, given)}: {error.message}") from None
    return {"id": name, "model_name": name, **settings}


def _route(text: str) -> tuple[str, Settings]:
    """A model's name, and how it is reached."""
    text, url = found.groups() if (found := AT_URL.fullmatch(text)) else (text, None)
    word, _, name = text.partition(":")
    provider = word.lower().replace("-", "_")
    if not url and re.search(r"@(localhost|[\w.-]+:\d+|[\w.-]+/v1)", text):
        raise InputError("its address should begin with http:// or https://")
    if not (provider in _KNOWN and name):
        if url and text:
            return text, {"interface": "openai_endpoint", "endpoint_base_url": url}
        if not url and names_a_function(text):
            return text.removeprefix("./"), {"interface": "function"}
        raise InputError(_unknown(text, word if name else None))
    if provider in _OWN_SERVERS:
        # These servers take no batches, and have no price to halve.
        address = url or _address(*_OWN_SERVERS[provider])
        return name, {"interface": "openai_endpoint", "endpoint_base_url": address, "batch": False}
    route = {"interface": "openrouter"} if provider == "openrouter" else {"model_provider": provider}
    return name, route | ({"endpoint_base_url": url} if url else {})


def _unknown(text: str, provider: str | None) -> str:
    if text.endswith(".py"):
        return f"name the function too, as in {text}:answer"
    if not provider:
        return f"does not say where the model is. {_FORMS}"
    close = difflib.get_close_matches(provider.lower(), _KNOWN, n=1) or [p for p in _KNOWN if p.startswith(provider)]
    fix = f'Did you mean "{close[0]}"?' if close else f"The providers are {', '.join(_KNOWN)}. {_FORMS}"
    return f'"{provider}" is not a provider, nor a Python module here. {fix}'


def _address(variable: str, port: int) -> str:
    """OLLAMA_HOST often lacks a scheme or a port, and may be the address that the server listens on."""
    address = os.environ.get(variable, "").strip()
    if "://" not in address:
        address = f"http://{address or '127.0.0.1'}" + ("" if re.search(r":\d+", address) else f":{port}")
    return re.sub(r"//(0\.0\.0\.0|(?=:))", "//127.0.0.1", address)


class _Choice(NamedTuple):
    value: object
    label: str


def _texts(given: Sequence[str], flag: str, noun: str) -> list[_Choice]:
    """Each is called by its file or its first words, or by its number where those do not tell them apart."""
    read = {(choice := _text(os.fspath(text), flag)).value: choice for text in given}.values()
    if len(read) < len(given):
        raise InputError(f"{flag}: two of them are the same text. For more answers, use --replicate-count.")
    are_distinct = len({choice.label for choice in read}) == len(read)
    return [choice if are_distinct else choice._replace(label=f"{noun} {at}") for at, choice in enumerate(read, 1)]


def prompt_file(text: str) -> str | None:
    """The file that a prompt is in, if the text names one."""
    return text if _LOOKS_LIKE_A_FILE.fullmatch(text) or os.path.isfile(text) else None  # noqa: PTH113 (any text)


def _text(given: str, flag: str) -> _Choice:
    text, label = given, " ".join(visible(opening(given, _LONGEST_LABEL)).split())
    if prompt_file(given):
        if not files.exists(given):
            raise MissingFileError(f"{flag} {given}: there is no such file")
        with files.reading(given) as file:
            data = file.read(_LONGEST_PROMPT + 1)
        try:
            text, label = re.sub(r"\r\n?", "\n", data.decode("utf-8-sig")).strip(), posixpath.basename(given)
        except UnicodeError:
            text = "\0"
        if len(data) > _LONGEST_PROMPT or "\0" in text:
            raise InputError(f"{flag} {given}: should be UTF-8 text of up to {_LONGEST_PROMPT >> 20} MiB. Save it so.")
    if not text.strip():
        raise InputError(f"{flag} {given}".rstrip() + ": is empty")
    return _Choice(text, "".join(filter(str.isprintable, label)))


def _variants(model: Settings, axes: dict[str, list[_Choice]]) -> Iterator[Settings]:
    own = {name: choices for name, choices in axes.items() if choices and _heeds(model, name)}
    for mix in itertools.product(*own.values()):
        labels = [choice.label for choice, among in zip(mix, own.values(), strict=True) if len(among) > 1]
        variant = model | {name: choice.value for name, choice in zip(own, mix, strict=True)}
        if labels:
            name = model.get("model_name") or model.get("id")
            own_id = [model["id"]] if model.get("id") not in (None, name, "answering-1") else []
            variant |= {"id": ", ".join(own_id + labels), "model_name": name}
        yield variant


def _heeds(model: Settings, setting: str) -> bool:
    """Whether the setting reaches the model. If not, its variants would only be the same answers, bought again."""
    interface = model.get("interface")
    if interface not in CANNOT_JUDGE:
        return True
    if interface in RECORDED or setting in ("temperature", "max_tokens"):
        return False
    return setting == "prompt_template" or with_function(parse(ModelConfig, model, "the model")).takes("messages")


def evaluate(
    questions: files.Location | Records | Benchmark,
    models: ModelLike | Sequence[ModelLike] = (),
    judges: ModelLike | Sequence[ModelLike] = (),
    *,
    system_prompts: str | Sequence[str] = (),
    prompts: str | Sequence[str] = (),
    temperatures: float | Sequence[float] = (),
    max_tokens: int | None = None,
    response_columns: str | Sequence[str] = (),
    criteria: str | Sequence[str] = (),
    preset: files.Location | None = None,
    output: files.Location | None = None,
    overwrite: bool = False,
    rerun_edited: bool = False,
    progress_callback: ProgressCallback | None = None,
    **settings: Any,
) -> VerificationResultSet:
    """Do what `karenina verify` does, for a table, a checkpoint, a Benchmark, a data frame or a list of dicts.

    A model is a name as `--model` takes it, a ModelConfig, or a function. With an `output`, the same call goes on
    with an unfinished run, and returns a finished one without a call. `settings` are those of a VerificationConfig,
    such as `replicate_count`, and the options of an import, such as `answer_column`.
    """
    lineup = Lineup(
        models=_listed(models),
        judges=_listed(judges),
        response_columns=_listed(response_columns),
        system_prompts=_listed(system_prompts),
        prompts=_listed(prompts),
        temperatures=_listed(temperatures),
        max_tokens=max_tokens,
    )
    if not (lineup.models or lineup.response_columns or preset or "answering_models" in settings):
        raise InputError('name what answers, as in evaluate("quiz.csv", models=["openai:gpt-6-luna", my_function])')
    for name in sorted(settings.keys() & {"model", "judge", "system_prompt", "prompt", "temperature"}):
        raise InputError(f'evaluate takes no "{name}". Did you mean "{name}s"?')
    of_table = {item.name: settings.pop(item.name) for item in fields(Options) if item.name in settings}
    of_table |= {"criteria": _listed(criteria)} if criteria else {}
    given = (without_default_mode(read_preset_config(preset)[1]) if preset else {}) | settings
    config = parse(VerificationConfig, lineup.with_variants(lineup.with_models(given)), "evaluate")
    if isinstance(questions, Benchmark):
        job = replace(job_from(questions._checkpoint, config, of_table)[0], benchmark_path=questions._location)
    else:
        rows = questions.to_dict("records") if hasattr(questions, "to_dict") else questions
        job, imported = job_from(rows, config, of_table)
        for warning in imported.warnings if imported else ():
            log.warning(warning)
    if output and job.benchmark_path and files.is_same(output, job.benchmark_path):
        raise InputError(f"{output}: holds the questions. Choose another output.")
    sink = ProgressiveFileSink(output, config, job.benchmark_path, overwrite=overwrite) if output else None
    return run_job(replace(job, reruns_edited=rerun_edited), sink, progress_callback)


def _listed(given: object) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [given]
