"""The settings of a run."""

import json
import os
import posixpath
import re
import uuid
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import (
    AliasChoices,
    Field,
    InstanceOf,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    computed_field,
    field_serializer,
    field_validator,
    model_validator,
)

from karenina.display import log
from karenina.encoding import to_json
from karenina.exceptions import InputError, MissingFileError
from karenina.files import (
    Location,
    exists,
    explained,
    filesystem,
    is_same,
    local_path,
    make_folder,
    read_json,
    write_bytes,
)
from karenina.interfaces import APPS, CANNOT_JUDGE, DEEP_INTERFACES
from karenina.schemas.config.models import (
    NO_JUDGE,
    SMALL_OPENAI,
    ErrorPatternConfig,
    FewShotConfig,
    ModelConfig,
    RetryPolicy,
)
from karenina.schemas.config.secrets import MASK, places_of_stand_ins
from karenina.schemas.recorded import ManualTraces, ReplayStore
from karenina.schemas.validation import (
    Affects,
    Fraction,
    Settings,
    addition,
    check_depth,
    count,
    count_or_auto,
    expecting,
    flag,
    fraction,
    from_environment,
    given_fields,
    parse,
)
from karenina.schemas.verification.model_identity import ModelIdentity

__all__ = [
    "DEFAULT_ANSWERING_SYSTEM_PROMPT",
    "DeepJudgmentRubricCustomConfig",
    "DeepJudgmentTraitConfig",
    "PromptConfig",
    "VerificationConfig",
]


JudgeTask: TypeAlias = Literal[
    "parsing",
    "comparison",
    "abstention_detection",
    "sufficiency_detection",
    "rubric_evaluation",
    "metric_evaluation",
    "trait_presence",
    "deep_judgment_excerpts",
    "deep_judgment_risk",
    "deep_judgment_reasoning",
    "deep_judgment_values",
    "deep_judgment_rubric_excerpts",
    "deep_judgment_rubric_reasoning",
    "deep_judgment_rubric_score",
]


# What replacing our instructions for a task affects, where that is not simply the verdict.
TASK_AFFECTS: dict[JudgeTask, Affects] = {
    "parsing": Affects.READING,
    "comparison": Affects.READING,
    "rubric_evaluation": Affects.SCORES,
    "deep_judgment_rubric_excerpts": Affects.RUBRIC_VERDICT,
    "deep_judgment_rubric_reasoning": Affects.RUBRIC_VERDICT,
    "deep_judgment_rubric_score": Affects.RUBRIC_VERDICT,
}


class PromptConfig(Settings):
    """Texts that are appended to the system message of each kind of call, or that `replace` our instructions."""

    generation: Annotated[str | None, Affects.REPLY] = None
    parsing: Annotated[str | None, Affects.READING] = None
    abstention_detection: Annotated[str | None, Affects.VERDICT] = None
    sufficiency_detection: Annotated[str | None, Affects.VERDICT] = None
    rubric_evaluation: Annotated[str | None, Affects.SCORES] = None
    agentic_parsing: Annotated[str | None, Affects.VERDICT] = None
    deep_judgment: Annotated[str | None, Affects.VERDICT] = None
    replace: Annotated[dict[JudgeTask, str] | None, Affects.PARTS] = addition(None)


class DeepJudgmentTraitConfig(Settings):
    """How one trait is judged deeply. A limit of None is the run's default for rubrics."""

    enabled: bool = True
    excerpt_enabled: bool = True
    max_excerpts: NonNegativeInt | None = None
    fuzzy_match_threshold: Fraction | None = None
    excerpt_retry_attempts: NonNegativeInt | None = None
    search_enabled: bool = False


class DeepJudgmentRubricCustomConfig(Settings):
    """Settings by trait name, for all questions and by question id."""

    global_traits: dict[str, DeepJudgmentTraitConfig] = Field(
        default_factory=dict, validation_alias=AliasChoices("global_traits", "global")
    )
    question_specific: dict[str, dict[str, DeepJudgmentTraitConfig]] = Field(default_factory=dict)

    def for_trait(self, question_id: str, trait: str) -> DeepJudgmentTraitConfig:
        """A question's entry beats the global one, and an unlisted trait is off."""
        listed = self.question_specific.get(question_id, {}).get(trait) or self.global_traits.get(trait)
        return listed or DeepJudgmentTraitConfig(enabled=False)


DEFAULT_DATABASE = "dbs/karenina.db"

_SCHEME = re.compile(r"[\w+]+://")
_LIKE_A_LOGIN = re.compile(r"://|:[^\\].*@|(password|pwd)\s*=", re.IGNORECASE)


class DBConfig(Settings):
    """A database, by its SQLAlchemy URL or the path of a SQLite file. It is printed and dumped without secrets."""

    storage_url: str = DEFAULT_DATABASE
    auto_create: bool = addition(True)
    auto_commit: bool = addition(True)
    echo: bool = addition(False)
    pool_size: PositiveInt = addition(5)
    max_overflow: Annotated[int, Field(ge=0)] = addition(10)
    pool_recycle: Annotated[int, Field(ge=-1)] = addition(3600)
    pool_pre_ping: bool = addition(True)

    @field_validator("auto_commit")
    @classmethod
    def _commits(cls, commits: bool) -> bool:
        if not commits:
            raise ValueError("cannot be off: a run has no session for you to commit, so its rows would be lost")
        return commits

    @field_validator("storage_url", mode="before")
    @classmethod
    def _read_location(cls, location: Any) -> Any:
        return os.fspath(location) if isinstance(location, os.PathLike) else location or DEFAULT_DATABASE

    @field_validator("storage_url")
    @classmethod
    def _check_location(cls, location: str) -> str:
        if MASK in location:
            raise ValueError("was dumped without its password. Give the whole URL again.")
        # Taken for a path, a mistyped URL would put its password in a file's name.
        if not _SCHEME.match(location) and _LIKE_A_LOGIN.search(location):
            raise ValueError("should be a file's path, or a URL such as postgresql://user:password@host/name")
        return location

    @property
    def is_path(self) -> bool:
        return not _SCHEME.match(self.storage_url)

    @property
    def dialect(self) -> str:
        return "sqlite" if self.is_path else re.split("[+:]", self.storage_url)[0]

    @property
    def is_sqlite(self) -> bool:
        return self.dialect == "sqlite"

    @property
    def pool(self) -> dict[str, Any]:
        """SQLAlchemy's options for a pool of connections. There is none for SQLite, or unless one of them is set."""
        options = {name: getattr(self, name) for name in ("pool_size", "max_overflow", "pool_recycle", "pool_pre_ping")}
        return options if options.keys() & self.model_fields_set and not self.is_sqlite else {}

    @property
    def shown(self) -> str:
        """The location without its login and options: drivers take a password under many names."""
        if self.is_path or self.storage_url.startswith("sqlite:///"):
            return self.storage_url
        scheme, _, rest = self.storage_url.partition("://")
        login, _, place = rest.rpartition("@")
        if "?" in login:  # The @ may be within an option's value.
            return f"{scheme}://{MASK}"
        place, _, options = place.partition("?")
        return f"{scheme}://{f'{MASK}@' if login else ''}{place}{f'?{MASK}' if options else ''}"

    @field_serializer("storage_url")
    def _hide_secrets(self, _: str) -> str:
        return self.shown

    def __repr_args__(self) -> Iterator[tuple[str, str]]:
        yield "storage_url", self.shown


DEFAULT_ANSWERING_SYSTEM_PROMPT = "Answer the question accurately and concisely."

AnswererLimits: TypeAlias = Annotated[
    PositiveInt | dict[str, PositiveInt], expecting("a whole number of 1 or more, or an object of them by model id")
]

Workers: TypeAlias = Annotated[PositiveInt | Literal["auto"], expecting('a whole number of 1 or more, or "auto"')]

WORKERS_VARIABLE = "KARENINA_ASYNC_MAX_WORKERS"
_DERIVED_KEYS = ("rubric_enabled", "deep_judgment_rubric_search_enabled")


class VerificationConfig(Settings):
    """Which models answer and judge, what is checked, and how the run is paced."""

    answering_models: Annotated[list[ModelConfig], Affects.PARTS] = Field(default_factory=list)
    parsing_models: Annotated[list[ModelConfig], Affects.PARTS] = Field(default_factory=list)
    replicate_count: Annotated[PositiveInt, Affects.PLAN] = 1
    parsing_only: Annotated[bool, Affects.PLAN] = False

    evaluation_mode: Annotated[Literal["template_only", "template_and_rubric", "rubric_only"], Affects.SCORES] = (
        "template_only"
    )
    rubric_trait_names: Annotated[list[str] | None, Affects.SCORES] = None
    rubric_evaluation_strategy: Annotated[Literal["batch", "sequential"] | None, Affects.SCORES] = "batch"
    use_full_trace_for_template: Annotated[bool, Affects.VERDICT] = False
    use_full_trace_for_rubric: Annotated[bool, Affects.SCORES] = True
    allow_partial_trace_scoring: Annotated[bool, Affects.VERDICT] = True
    abstention_enabled: Annotated[bool, Affects.VERDICT] = False
    sufficiency_enabled: Annotated[bool, Affects.VERDICT] = False
    include_extraction_hints: Annotated[bool, Affects.VERDICT] = True
    few_shot_config: Annotated[FewShotConfig | None, Affects.REPLY] = None
    prompt_config: Annotated[PromptConfig | None, Affects.PARTS] = None

    embedding_check_enabled: Annotated[bool, Affects.VERDICT] = from_environment("EMBEDDING_CHECK", flag, False)
    embedding_check_model: Annotated[str, Affects.VERDICT] = from_environment(
        "EMBEDDING_CHECK_MODEL", str, "all-MiniLM-L6-v2"
    )
    embedding_check_threshold: Annotated[Fraction, Affects.VERDICT] = from_environment(
        "EMBEDDING_CHECK_THRESHOLD", fraction, 0.85
    )

    engine: Annotated[Literal["auto", "ray", "inline"], Affects.PACE] = addition("auto")
    ray_address: Annotated[str | None, Affects.PACE] = addition(None)
    async_enabled: Annotated[bool, Affects.PACE] = from_environment("KARENINA_ASYNC_ENABLED", flag, True)
    async_max_workers: Annotated[Workers, Affects.PACE] = from_environment(WORKERS_VARIABLE, count_or_auto, 2)
    max_concurrent_requests: Annotated[PositiveInt | None, Affects.PACE] = from_environment(
        "KARENINA_MAX_CONCURRENT_LLM_REQUESTS", count, None
    )
    answerer_concurrency_limits: Annotated[AnswererLimits | None, Affects.PACE] = None
    task_ordering: Annotated[
        Literal["auto", "prefix_cache", "distribute_answerers", "generation_order", "random"], Affects.PLAN
    ] = "auto"
    max_cost: Annotated[PositiveFloat | None, Affects.PACE] = addition(None)
    batch: Annotated[bool, Affects.PACE] = addition(False)
    stop_when_decided: Annotated[bool, Affects.PACE] = addition(False)
    stop_at_margin: Annotated[Annotated[float, Field(gt=0, le=50)] | None, Affects.PACE] = addition(None)
    stop_seed: Annotated[int, Affects.PACE] = addition(0)
    batch_timeout_seconds: Annotated[PositiveFloat | None, Affects.PACE] = None
    request_timeout: Annotated[PositiveFloat, Affects.PACE] = 600.0
    reply_timeout: Annotated[PositiveFloat, Affects.PACE] = addition(3600.0)
    retry_policy: Annotated[RetryPolicy, Affects.PACE] = Field(default_factory=RetryPolicy)
    custom_error_patterns: Annotated[list[ErrorPatternConfig], Affects.PACE] = Field(default_factory=list)
    max_requeue_count: Annotated[PositiveInt, Affects.PACE] = 5

    deep_judgment_mode: Annotated[Literal["disabled", "reasoning_only", "full"], Affects.VERDICT] = "disabled"
    deep_judgment_max_excerpts_per_attribute: Annotated[NonNegativeInt, Affects.VERDICT] = 3
    deep_judgment_fuzzy_match_threshold: Annotated[Fraction, Affects.VERDICT] = 0.8
    deep_judgment_excerpt_retry_attempts: Annotated[NonNegativeInt, Affects.VERDICT] = 2
    deep_judgment_search_enabled: Annotated[bool, Affects.VERDICT] = False
    deep_judgment_search_tool: Annotated[str | Any, Affects.NOTHING] = "tavily"

    deep_judgment_rubric_mode: Annotated[
        Literal["disabled", "enable_all", "use_checkpoint", "custom"], Affects.RUBRIC_VERDICT
    ] = "disabled"
    deep_judgment_rubric_global_excerpts: Annotated[bool, Affects.RUBRIC_VERDICT] = True
    deep_judgment_rubric_max_excerpts_default: Annotated[NonNegativeInt, Affects.RUBRIC_VERDICT] = 7
    deep_judgment_rubric_fuzzy_match_threshold_default: Annotated[Fraction, Affects.RUBRIC_VERDICT] = 0.8
    deep_judgment_rubric_excerpt_retry_attempts_default: Annotated[NonNegativeInt, Affects.RUBRIC_VERDICT] = 2
    deep_judgment_rubric_search: Annotated[bool, Affects.RUBRIC_VERDICT] = addition(False)
    deep_judgment_rubric_search_tool: Annotated[str | Any, Affects.NOTHING] = "tavily"
    deep_judgment_rubric_config: Annotated[DeepJudgmentRubricCustomConfig | None, Affects.RUBRIC_VERDICT] = None

    agentic_parsing: Annotated[bool, Affects.VERDICT] = False
    agentic_parsing_trigger: Annotated[Literal["always", "dynamic"], Affects.VERDICT] = "always"
    agentic_judge_context: Annotated[
        Literal["workspace_only", "trace_and_workspace", "trace_only"], Affects.VERDICT
    ] = "workspace_only"
    agentic_parsing_max_turns: Annotated[PositiveInt, Affects.VERDICT] = 15
    agentic_parsing_timeout: Annotated[PositiveFloat, Affects.NOTHING] = 120.0
    agentic_parsing_materialize_trace: Annotated[bool, Affects.VERDICT] = False
    agentic_parsing_persist_trace: Annotated[bool, Affects.NOTHING] = False
    agentic_rubric_strategy: Annotated[Literal["individual", "shared"], Affects.SCORES] = "individual"
    agentic_rubric_parallel: Annotated[bool, Affects.NOTHING] = False

    allow_outside_files: Annotated[bool, Affects.PACE] = addition(False)
    workspace_copy: Annotated[bool, Affects.NOTHING] = True
    workspace_cleanup: Annotated[bool, Affects.NOTHING] = True
    workspace_output_mode: Annotated[Literal["none", "full", "produced"], Affects.NOTHING] = "none"
    workspace_output_dir: Annotated[Path | str | None, Affects.NOTHING] = None
    workspace_output_exclude_patterns: Annotated[list[str], Affects.NOTHING] = Field(default_factory=list)

    scenario_turn_limit: Annotated[PositiveInt, Affects.PLAN] = 20
    replay_parse_on_hydration_mismatch: Annotated[Literal["fall_through", "strict"], Affects.SCORES] = "fall_through"
    replay_store: Annotated[InstanceOf[ReplayStore] | None, Affects.PLAN] = Field(
        default=None, exclude=True, repr=False
    )
    skip_triples: Annotated[frozenset[tuple[str, str, str, int | None]] | None, Affects.PLAN] = Field(
        default=None, exclude=True, repr=False
    )
    db_config: Annotated[DBConfig | None, Affects.NOTHING] = Field(default=None, repr=False)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def rubric_enabled(self) -> bool:
        return self.evaluation_mode != "template_only"

    @classmethod
    def from_overrides(cls, base: "VerificationConfig | None" = None, **overrides: Any) -> Self:
        """A new config: `base`, or the defaults, with some settings changed. One that is None is left as it is.

        `answering_model`, `_provider`, `_id` and `_interface`, and the same for `parsing`, make that role one model.
        `temperature` is for all models. Other settings go by their own names, or by the short ones of
        biocypher/karenina, such as `abstention` and `async_workers`.
        """
        settings = given_fields(base) if base else {}
        return parse(cls, overridden(settings, overrides), "from_overrides")

    def get_few_shot_config(self) -> FewShotConfig | None:
        return self.few_shot_config

    def is_few_shot_enabled(self) -> bool:
        return self.few_shot_config is not None and self.few_shot_config.source != "disabled"

    @property
    def stops_early(self) -> bool:
        return self.stop_when_decided or self.stop_at_margin is not None

    @model_validator(mode="before")
    @classmethod
    def _read_other_spellings(cls, data: Any) -> Any:
        """Drop the derived keys, and move each `<key>_instructions` into `prompt_config` unless that has one."""
        if not isinstance(data, dict):
            return data
        data = {key: value for key, value in data.items() if key not in _DERIVED_KEYS}
        texts = {key: text for key in PromptConfig.model_fields if (text := data.pop(f"{key}_instructions", None))}
        given = data.get("prompt_config") or {}
        if texts and isinstance(given, dict | PromptConfig):
            data["prompt_config"] = texts | {key: text for key, text in dict(given).items() if text is not None}
        return data

    @field_validator("db_config", mode="before")
    @classmethod
    def _refuse_stored_database(cls, database: object, info: ValidationInfo) -> object:
        if database is not None and (info.context or {}).get("stored"):
            raise ValueError(
                "cannot be set in a file, because its URL may hold a password and only runs from Python write to a "
                "database. Make it null here, and in Python set config.db_config = DBConfig(storage_url=...)."
            )
        return database

    @field_validator("workspace_output_dir")
    @classmethod
    def _keep_url_as_text(cls, location: Path | str | None) -> Path | str | None:
        return Path(location) if location and "://" not in str(location) else location or None

    @field_validator("answering_models", "parsing_models")
    @classmethod
    def _check_distinct(cls, models: list[ModelConfig], info: ValidationInfo) -> list[ModelConfig]:
        role: Literal["answering", "parsing"] = "answering" if info.field_name == "answering_models" else "parsing"
        places: dict[str, int] = {}
        for index, model in enumerate(models):
            identity = ModelIdentity.from_model_config(model, role=role)
            if (first := places.setdefault(identity.canonical_key, index)) != index:
                raise ValueError(
                    f"models {first} and {index} are both {identity.display_string}, so their rows could not be "
                    'told apart. Give each its own "id".'
                )
        return models

    @field_validator("answering_models")
    @classmethod
    def _give_system_prompts(cls, models: list[ModelConfig]) -> list[ModelConfig]:
        # Copied, because the caller may use the same object as a judge.
        default = {"system_prompt": DEFAULT_ANSWERING_SYSTEM_PROMPT}
        return [m if m.system_prompt or m.interface in APPS else m.model_copy(update=default) for m in models]

    @field_validator("parsing_models")
    @classmethod
    def _check_judges(cls, models: list[ModelConfig]) -> list[ModelConfig]:
        for model in models:
            if model.interface in CANNOT_JUDGE and model != NO_JUDGE:
                raise ValueError(f'"{model.id}" cannot judge: the interface "{model.interface}" calls no model')
            if model.prompt_template:
                raise ValueError(f'"prompt_template" is for answerers. Remove it from the judge "{model.id}".')
        return models

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        if not self.answering_models and not self.parsing_only:
            raise ValueError('"answering_models" is missing or empty. Add at least one model to answer the questions.')
        if self.deep_judgment_rubric_mode == "custom" and self.deep_judgment_rubric_config is None:
            raise ValueError('the deep_judgment_rubric_mode "custom" needs "deep_judgment_rubric_config"')
        if self.agentic_parsing and self.evaluation_mode == "rubric_only":
            raise ValueError('"agentic_parsing" fills in templates, which "rubric_only" skips. Change one of them.')
        judges = self.parsing_models or [NO_JUDGE]
        if self.agentic_parsing and any(model.interface not in DEEP_INTERFACES for model in judges):
            raise ValueError(f'"agentic_parsing" needs judges whose interface is {" or ".join(DEEP_INTERFACES)}')
        return self

    def with_manual_traces(self, traces: ManualTraces) -> Self:
        """A copy whose manual answerers have these traces."""
        given = {"manual_traces": traces}
        models = [m.model_copy(update=given) if m.takes_traces else m for m in self.answering_models]
        return self.model_copy(update={"answering_models": models})

    def to_stored(self) -> dict[str, Any]:
        """These settings as JSON data for a preset or a run's state: no secret, and no live object."""
        replaced = {
            "answering_models": [model.to_stored() for model in self.answering_models],
            "parsing_models": [model.to_stored() for model in self.parsing_models],
            "deep_judgment_search_tool": _tool_name(self.deep_judgment_search_tool),
            "deep_judgment_rubric_search_tool": _tool_name(self.deep_judgment_rubric_search_tool),
            "db_config": None,
        }
        stored: dict[str, Any] = json.loads(to_json(replaced | self.model_dump(exclude=set(replaced))))
        return stored

    def save_preset(
        self, name: str, description: str | None = None, presets_dir: str | os.PathLike[str] | None = None
    ) -> dict[str, Any]:
        """Write a new preset, without keys. Returns its id, name, description, times and `filepath`."""

        return save_preset(self, name, description, presets_dir)

    @staticmethod
    def from_preset(filepath: str | os.PathLike[str]) -> "VerificationConfig":
        """Load a preset from a path or URL, or by name from the presets folder."""

        return load_preset(filepath)


def _tool_name(tool: object) -> str:
    # A function cannot be stored, and leaving it out would silently switch to the default tool.
    return tool if isinstance(tool, str) else getattr(tool, "__name__", type(tool).__name__)


_LONGEST_NAME = 100
_LONGEST_DESCRIPTION = 500
_LONGEST_STEM = 96


def presets_folder() -> str:
    return os.environ.get("KARENINA_PRESETS_DIR") or "presets"


def list_presets() -> dict[str, str]:
    """The location of each preset in the presets folder, by the name that finds it."""
    folder = presets_folder()
    with explained(folder, "list"):
        if path := local_path(folder):
            found = [file.name for file in path.glob("*.json") if file.is_file()]
        else:
            fs, inner = filesystem(folder)
            found = [posixpath.basename(file) for file in fs.glob(posixpath.join(inner, "*.json"))]
    names = sorted(file.removesuffix(".json") for file in found if not file.startswith("."))
    return {name: posixpath.join(folder, f"{name}.json") for name in names}


def find_preset(name_or_location: Location) -> str:
    """The file itself if there is one, else the preset of that name in the presets folder, else the shipped one."""
    name, folder = os.fspath(name_or_location), presets_folder()
    if _is_file(name):
        return name
    if "/" in name:
        raise MissingFileError(f"{name}: no such preset file")
    for file_name in (name, f"{name}.json", f"{_stem(name)}.json"):
        if _is_file(location := posixpath.join(folder, file_name)):
            return location
    if shipped := shipped_presets().get(name):
        return shipped
    known = list_presets()
    fix = f"It has: {', '.join(known)}." if known else "Give the file's path, or set KARENINA_PRESETS_DIR."
    fix += f" These come with karenina: {', '.join(shipped_presets())}."
    raise MissingFileError(f'{name}: no such preset file, here or in the folder "{folder}". {fix}')


def shipped_presets() -> dict[str, str]:
    return {file.stem: str(file) for file in sorted((Path(__file__).parents[2] / "presets").glob("*.json"))}


def read_preset_config(name_or_location: Location) -> tuple[str, dict[str, Any]]:
    """A preset's location and its settings, not yet validated, so that flags can be laid over them."""
    location = find_preset(name_or_location)
    preset = read_json(location)
    if isinstance(preset, dict) and (strays := [key for key in preset if key in VerificationConfig.model_fields]):
        raise InputError(f'{location}: settings belong inside "config". Move these there: {", ".join(strays)}.')
    if not isinstance(preset, dict) or not isinstance(preset.get("config"), dict):
        raise InputError(
            f'{location}: not a preset. Expected {{"config": {{"answering_models": [...], "parsing_models": [...]}}}}.'
        )
    check_depth(preset["config"], location)
    return location, preset["config"]


def load_preset(name_or_location: Location) -> VerificationConfig:
    location, config = read_preset_config(name_or_location)
    return parse(VerificationConfig, config, location, context={"stored": True})


def find_to_delete(name_or_location: Location) -> str:
    """Outside the presets folder, only a file that reads as a preset: the name may as well be that of results."""
    location = find_preset(name_or_location)
    if location in shipped_presets().values():
        raise InputError(f"{name_or_location}: comes with karenina, so it cannot be deleted")
    if not any(is_same(location, listed) for listed in list_presets().values()):
        read_preset_config(location)
    return location


def new_preset_location(name: str, description: str | None = None, presets_dir: Location | None = None) -> str:
    """Where such a preset would be saved. Raises if it could not be."""
    if not name.strip() or len(name) > _LONGEST_NAME:
        raise InputError(f"a preset's name should have 1 to {_LONGEST_NAME} characters")
    if description and len(description) > _LONGEST_DESCRIPTION:
        raise InputError(f"a preset's description should have at most {_LONGEST_DESCRIPTION} characters")
    location = posixpath.join(presets_dir or presets_folder(), f"{_stem(name) or 'preset'}.json")
    if exists(location):
        raise InputError(f"{location}: this preset already exists. Choose another name, or delete it first.")
    return location


def save_preset(
    config: VerificationConfig, name: str, description: str | None = None, presets_dir: Location | None = None
) -> dict[str, Any]:
    """Write a new preset, never over another. Returns its id, name, description, times and `filepath`."""
    location = new_preset_location(name, description, presets_dir)
    make_folder(presets_dir or presets_folder())
    now = datetime.now(UTC).isoformat()
    about = {"id": str(uuid.uuid4()), "name": name, "description": description}
    times = {"created_at": now, "updated_at": now}
    write_bytes(location, to_json({**about, "config": config.to_stored(), **times}, indent=2) + b"\n")
    for model in (*config.answering_models, *config.parsing_models):
        if places := ", ".join(places_of_stand_ins(model.to_stored())):
            log.warning(
                '%s lacks %s of "%s", which may hold a key. Write it in before use.', location, places, model.id
            )
    return {**about, **times, "filepath": location}


def _stem(name: str) -> str:
    kept = re.sub(r"[^a-z0-9-]", "", name.lower().replace(" ", "-"))
    return re.sub(r"-+", "-", kept).strip("-")[:_LONGEST_STEM]


def _is_file(location: str) -> bool:
    # A folder of results may well share its name with a preset.
    path = local_path(location)
    return exists(location) and not (path and path.is_dir())


_DEEP = "deep_judgment_rubric_"
_RENAMED = {
    **{name: f"{name}_enabled" for name in ("abstention", "sufficiency", "embedding_check")},
    "embedding_threshold": "embedding_check_threshold",
    "embedding_model": "embedding_check_model",
    "async_execution": "async_enabled",
    "async_workers": "async_max_workers",
    f"{_DEEP}excerpts": f"{_DEEP}global_excerpts",
    f"{_DEEP}max_excerpts": f"{_DEEP}max_excerpts_default",
    f"{_DEEP}fuzzy_threshold": f"{_DEEP}fuzzy_match_threshold_default",
    f"{_DEEP}retry_attempts": f"{_DEEP}excerpt_retry_attempts_default",
}
_OF_A_MODEL = {"model": "model_name", "provider": "model_provider", "id": "id", "interface": "interface"}


def overridden(settings: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """The settings with the overrides laid over them. An override of None changes nothing."""
    given = {name: value for name, value in overrides.items() if value is not None}
    temperature, traces, models = given.pop("temperature", None), given.pop("manual_traces", None), {}
    for role in ("answering", "parsing"):
        own = {field: given.pop(key) for name, field in _OF_A_MODEL.items() if (key := f"{role}_{name}") in given}
        listed = [given_fields(model) for model in settings.get(f"{role}_models") or ()]
        if role == "answering" and traces is not None:
            if own.get("interface", "manual") != "manual":
                raise InputError('manual_traces are the answers themselves, so answering_interface must be "manual"')
            listed = [own | {"interface": "manual", "manual_traces": traces}]
        elif own or not listed:
            listed = [_changed(listed[0] if listed else {}, own)]
        models[f"{role}_models"] = [
            model | ({} if temperature is None else {"temperature": temperature}) for model in listed
        ]
    return settings | models | {_RENAMED.get(name, name): value for name, value in given.items()}


def _changed(model: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    name = changes.get("model_name") or model.get("model_name") or SMALL_OPENAI
    # The old id would mislabel another model.
    new = model | {"model_name": name, "id": model.get("id") if name == model.get("model_name") else name} | changes
    if "model_provider" not in changes and str(new.get("interface", "langchain")).startswith("langchain"):
        is_claude, usual = name.startswith("claude"), model.get("model_provider")
        if usual is None or (usual in ("openai", "anthropic") and not new.get("endpoint_base_url")):
            new["model_provider"] = "anthropic" if is_claude else "openai"
    return new
