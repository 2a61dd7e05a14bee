"""A run's models in their roles, the limits that they share, and the fingerprints of what shapes a row."""

import re
import uuid
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, Literal

from karenina.encoding import fingerprint, rough_tokens
from karenina.schemas.config.models import NO_JUDGE, ModelConfig
from karenina.schemas.config.secrets import digest, shaping_options, storable, without_masks
from karenina.schemas.entities.question import StoredQuestion
from karenina.schemas.entities.rubric import DynamicRubric, Rubric
from karenina.schemas.entities.source import template_id
from karenina.schemas.results import Caveat, Outcome
from karenina.schemas.results.failure import ANSWERING_STAGE, SPENT_TOKENS
from karenina.schemas.run import Answer, ExtensionKind
from karenina.schemas.usage import Price
from karenina.schemas.verification import VerificationResult
from karenina.schemas.verification.config import PromptConfig, VerificationConfig
from karenina.schemas.verification.model_identity import ModelIdentity

# Which seats share a model's limits. A provider counts calls to a model, whatever role they play.


@dataclass(frozen=True)
class Pool:
    """Where its seats give different limits, the lowest holds."""

    models: list[int]
    max_concurrency: int | None
    requests_per_minute: int | None
    tokens_per_minute: int | None

    @property
    def is_paced(self) -> bool:
        return bool(self.requests_per_minute or self.tokens_per_minute)


def pools_of(models: Sequence[ModelConfig]) -> list[Pool]:
    routes: dict[tuple[object, ...], list[int]] = {}
    for number, model in enumerate(models):
        routes.setdefault(_route(model), []).append(number)
    return [
        Pool(
            shared,
            _lowest(models[number].max_concurrency for number in shared),
            _lowest(models[number].requests_per_minute for number in shared),
            _lowest(models[number].tokens_per_minute for number in shared),
        )
        for shared in routes.values()
    ]


def server_of(model: ModelConfig) -> object:
    # Without secrets, so that the hub, which is given none, finds the same pools as the lanes.
    url = (model.extra_kwargs or {}).get("base_url") or model.anthropic_base_url or model.endpoint_base_url or ""
    address = without_masks(storable(str(url))).partition("?")[0].rstrip("/").removesuffix("/v1")
    return address or (model.interface, model.model_provider)


def _route(model: ModelConfig) -> tuple[object, ...]:
    return server_of(model), model.model_name, model.endpoint_api_key_env


def _lowest(limits: Iterable[int | None]) -> int | None:
    return min(filter(None, limits), default=None)


@dataclass(frozen=True)
class RunModel:
    """A model in its role. Seats are numbered: answerers first, then judges, in the config's order."""

    number: int
    role: str
    config: ModelConfig
    identity: ModelIdentity
    fingerprint: str

    @property
    def is_no_judge(self) -> bool:
        return self.role == "judge" and self.config == NO_JUDGE

    def __str__(self) -> str:
        return f'{self.role} "{self.identity.display_string}"'


@dataclass(frozen=True)
class Setup:
    """The settings that every lane of a run works by."""

    config: VerificationConfig
    run_name: str
    global_rubric: Rubric | None = None
    global_dynamic_rubric: DynamicRubric | None = None
    exposes_ground_truth: bool = False
    """KARENINA_EXPOSE_GROUND_TRUTH, as the driver has it. Other nodes may not."""
    extension: ExtensionKind | None = None
    prices: dict[int, Price] = field(default_factory=dict)
    """By seat, where they are known."""
    search_key: str | None = field(default=None, repr=False)
    sitting: str = field(default_factory=lambda: uuid.uuid4().hex[:8], compare=False)
    """Tells this start or resume of the run from the others."""
    rereads: bool = False
    """Whether a regrade sets aside what the judges said before."""
    retries_agents: bool = False
    """Whether an agent's timeout, or an answer that no judge could read, is left pending for the next resume."""
    trait_configs: tuple[ModelConfig, ...] = ()
    """The models that agentic traits name in place of the judge."""
    private_folders: tuple[str, ...] = ()
    """Those of the benchmark, the results and the workspaces, which a sandboxed agent must not read."""

    @property
    def has_workspaces(self) -> bool:
        return self.config.agentic_parsing

    @property
    def adapts(self) -> bool:
        """Whether the run finds each model's capacity by itself."""
        return self.config.async_enabled and self.config.async_max_workers == "auto"

    @cached_property
    def pools(self) -> list[Pool]:
        return pools_of([model.config for model in self.models])

    @cached_property
    def pool_of(self) -> list[int]:
        """By seat."""
        found = {number: index for index, pool in enumerate(self.pools) for number in pool.models}
        return [found[model.number] for model in self.models]

    @cached_property
    def prompts(self) -> PromptConfig:
        return self.config.prompt_config or PromptConfig()

    @cached_property
    def answerers(self) -> list[RunModel]:
        return self._in_role("answerer", self.config.answering_models, 0)

    @cached_property
    def judges(self) -> list[RunModel]:
        return self._in_role("judge", self.config.parsing_models, len(self.answerers))

    @cached_property
    def trait_models(self) -> list[RunModel]:
        """The seats of the `trait_configs`, after the judges'."""
        return self._in_role("trait's model", self.trait_configs, len(self.answerers) + len(self.judges))

    def _in_role(self, role: str, models: Sequence[ModelConfig], first: int) -> list[RunModel]:
        side: Literal["answering", "parsing"] = "answering" if role == "answerer" else "parsing"
        settings = answerer_settings if role == "answerer" else judge_settings
        return [
            RunModel(
                number,
                role,
                model,
                ModelIdentity.from_model_config(model, role=side),
                fingerprint_each(settings(model, self.config)),
            )
            for number, model in enumerate(models, first)
        ]

    @cached_property
    def models(self) -> list[RunModel]:
        return self.answerers + self.judges + self.trait_models

    def fingerprints(self, question: str, answerer: RunModel, judge: RunModel) -> dict[str, str]:
        """What a row says of all that shaped it. `question` is the question's fingerprint."""
        own = {"answerer": answerer.fingerprint, "judge": judge.fingerprint}
        return own | self._shared_fingerprints | {"question": question}

    @property
    def checks(self) -> str:
        return self._shared_fingerprints["checks"]

    @cached_property
    def _shared_fingerprints(self) -> dict[str, str]:
        exposure = {"KARENINA_EXPOSE_GROUND_TRUTH": True} if self.exposes_ground_truth else {}
        rubric = rubric_fingerprint(self.global_rubric, self.global_dynamic_rubric, self.config)
        return {
            "checks": fingerprint_each(verdict_settings(self.config) | exposure),
            "grading": fingerprint([grading_settings(self.config), rubric]),
            "rules": RULES,
        }


# Which settings shape a result. Keys, addresses, limits and timeouts do not, and may change within a run. Settings are
# listed only where they differ from their default, so adding one later leaves old fingerprints valid.

# Raise this when a change to grading could alter a verdict. A regrade then brings the older rows up to date.
RULES = "2"

MODEL_SETTINGS = {
    "model_provider",
    "temperature",
    "max_tokens",
    "system_prompt",
    "mcp_tool_filter",
    "mcp_tool_description_overrides",
    "agent_runtime",
    "agent_middleware",
    "max_context_tokens",
}
_GRADING_SETTING = re.compile(
    r"evaluation_mode|rubric_(trait_names|evaluation_strategy)|use_full_trace_.*|allow_partial_trace_scoring"
    r"|(abstention|sufficiency)_enabled|include_extraction_hints|embedding_check_.*|deep_judgment_.*(?<!_tool)"
    r"|agentic_(parsing(_trigger|_max_turns|_materialize_trace)?|judge_context|rubric_strategy)"
    r"|replay_parse_on_hydration_mismatch"
)
_NOT_OF_VERDICTS = re.compile("(?<!deep_judgment_)rubric|evaluation_mode|replay")
_OF_READING = {"prompt_config.parsing", "prompt_config.replace.parsing", "prompt_config.replace.comparison"}
_FROM_ENVIRONMENT = {"embedding_check_enabled", "embedding_check_model", "embedding_check_threshold"}


def _model_settings(model: ModelConfig) -> dict[str, Any]:
    settings = model.model_dump(include=MODEL_SETTINGS, exclude_defaults=True)
    return settings | {f"extra_kwargs.{name}": value for name, value in shaping_options(model.extra_kwargs).items()}


def answerer_settings(model: ModelConfig, config: VerificationConfig) -> dict[str, Any]:
    prompts = {
        "few_shot_config": config.few_shot_config and config.few_shot_config.model_dump(exclude_defaults=True),
        "prompt_config.generation": config.prompt_config and config.prompt_config.generation,
    }
    return _model_settings(model) | {name: value for name, value in prompts.items() if value is not None}


def judge_settings(model: ModelConfig, config: VerificationConfig) -> dict[str, Any]:
    """What shapes a judge's reading of an answer into a template."""
    return _model_settings(model) | {name: text for name, text in _prompts(config).items() if name in _OF_READING}


def _prompts(config: VerificationConfig) -> dict[str, str]:
    """The user's own instructions to judges."""
    texts = config.prompt_config.model_dump(exclude={"generation"}) if config.prompt_config else {}
    texts |= {f"replace.{task}": text for task, text in (texts.pop("replace", None) or {}).items()}
    return {f"prompt_config.{name}": text for name, text in texts.items() if text}


def grading_settings(config: VerificationConfig) -> dict[str, Any]:
    names = set(filter(_GRADING_SETTING.fullmatch, VerificationConfig.model_fields)) - _FROM_ENVIRONMENT
    settings = config.model_dump(include=names, exclude_defaults=True)
    if config.embedding_check_enabled:
        settings |= config.model_dump(include=_FROM_ENVIRONMENT)
    return settings | {name: text for name, text in _prompts(config).items() if name not in _OF_READING}


def verdict_settings(config: VerificationConfig) -> dict[str, Any]:
    """The grading settings that can change a verdict. Of a rubric's, only deep judgment can."""
    settings = {name: value for name, value in grading_settings(config).items() if not _NOT_OF_VERDICTS.search(name)}
    if config.evaluation_mode == "rubric_only":
        return settings | {"evaluation_mode": config.evaluation_mode}
    return {name: value for name, value in settings.items() if config.rubric_enabled or "rubric" not in name}


def fingerprint_each(settings: dict[str, Any]) -> str:
    """A fingerprint from which `changed_items` can tell the names of the settings that differ."""
    return " ".join(f"{name}={digest(value)}" for name, value in sorted(settings.items()))


def item_names(items: Iterable[str]) -> set[str]:
    return {item.rpartition("=")[0] for item in items}


def changed_items(before: str, now: str) -> list[str]:
    return sorted(item_names(set(before.split()) ^ set(now.split())))


def question_fingerprint(entry: StoredQuestion, config: VerificationConfig) -> str:
    examples = entry.few_shot_examples if config.few_shot_config else None
    rubrics = rubric_fingerprint(entry.rubric, entry.dynamic_rubric, config)
    return fingerprint(
        [entry.text, entry.raw_answer, template_id(entry.template), examples or None, entry.workspace_path, rubrics]
    )


def rubric_fingerprint(static: Rubric | None, dynamic: DynamicRubric | None, config: VerificationConfig) -> str | None:
    dumps = [
        rubric and rubric.model_dump(exclude_defaults=True, context={"fingerprint": True})
        for rubric in (static, dynamic)
    ]
    return fingerprint([dump or None for dump in dumps]) if config.rubric_enabled and any(dumps) else None


TOKEN_LIMIT = "max_tokens"

_NAMES_THE_LIMIT = re.compile(r"cut off|token limit|max_\w*tokens")


def has_other_limit(before: str, model: RunModel) -> bool:
    """`before` is the fingerprint that the seat had."""
    return before != model.fingerprint and TOKEN_LIMIT in changed_items(before, model.fingerprint)


def other_changes(before: str, now: str) -> list[str]:
    """The settings that differ between two fingerprints of a seat, but for its limit."""
    return [] if before == now else [name for name in changed_items(before, now) if name != TOKEN_LIMIT]


def answer_stands(answer: Answer, before: str, answerer: RunModel) -> bool:
    """Whether the old limit did not cut it off, and the new one would not have."""
    if not answer.bought or not has_other_limit(before, answerer):
        return True
    if answer.finish == "length":
        return False
    limit = answerer.config.max_tokens
    tokens = (answer.usage or {}).get("output_tokens") or rough_tokens(answer.trace)
    return tokens <= limit or _was_below(before, limit)


def row_answer_stands(row: VerificationResult, before: str, answerer: RunModel) -> bool:
    """The same, as far as a row shows it. An answer that spent all its tokens on thinking has no text."""
    if not has_other_limit(before, answerer):
        return True
    if is_cut_off(row):
        return False
    if answer := Answer.from_row(row, bought=True):
        return answer_stands(answer, before, answerer)
    failure = row.metadata.failure
    return not (failure and failure.stage == ANSWERING_STAGE and "token" in failure.reason)


def is_cut_off(row: VerificationResult) -> bool:
    """Whether the row's answer ran into its token limit."""
    failure = row.metadata.failure
    if failure and failure.cause == SPENT_TOKENS:
        return True
    timed_out = row.template and row.template.response_timeout_partial
    return Caveat.PARTIAL_CONTENT in row.metadata.caveats and not timed_out


def grading_stands(row: VerificationResult, before: str, judge: RunModel) -> bool:
    """Whether the judge's old limit cost the row neither its verdict nor a score. A whole reading holds under any."""
    if not has_other_limit(before, judge):
        return True
    about = row.metadata
    # The warnings of an answer that was itself cut off use the same words.
    texts = [] if Caveat.PARTIAL_CONTENT in about.caveats else list(about.warnings)
    if about.failure and row.outcome is Outcome.UNSCORED and about.failure.stage != ANSWERING_STAGE:
        texts.append(about.failure.reason)
    return not any(map(_NAMES_THE_LIMIT.search, texts))


@cache
def _was_below(before: str, limit: int) -> bool:
    """An answer's count can pass the limit that it kept to, as an agent's does, which sums its turns."""
    # A row holds only a digest of its limit, and none for the default.
    items = set(before.split())
    if not any(item.startswith(f"{TOKEN_LIMIT}=") for item in items):
        return bool(ModelConfig.model_fields[TOKEN_LIMIT].default < limit)
    return any(fingerprint_each({TOKEN_LIMIT: lower}) in items for lower in range(1, limit))
