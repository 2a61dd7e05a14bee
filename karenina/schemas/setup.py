"""A run's models in their roles, the limits that they share, and the fingerprints of what shapes a row."""

import hashlib
import re
import uuid
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, Literal

from karenina.encoding import fingerprint, rough_tokens
from karenina.interfaces import APPS
from karenina.schemas.columns import cell_of
from karenina.schemas.config.models import NO_JUDGE, ModelConfig
from karenina.schemas.config.secrets import digest, shaping_options, storable, without_masks
from karenina.schemas.entities.answer import template_id
from karenina.schemas.entities.question import StoredQuestion
from karenina.schemas.entities.rubric import DynamicRubric, Rubric
from karenina.schemas.results import Caveat, Outcome
from karenina.schemas.results.failure import ANSWERING_STAGE, SPENT_TOKENS
from karenina.schemas.run import Answer, ExtensionKind, Grid, RunState
from karenina.schemas.usage import Price
from karenina.schemas.validation import Affects, names_that
from karenina.schemas.verification.config import TASK_AFFECTS, PromptConfig, VerificationConfig
from karenina.schemas.verification.model_identity import ModelIdentity
from karenina.schemas.verification.result_components import VerificationResult

# Which models share a model's limits. A provider counts calls to a model, whatever role they play.


@dataclass(frozen=True)
class Pool:
    """The models that share limits, by number. Where they give different limits, the lowest holds."""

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
    # Without secrets, so that the coordinator, which is given none, finds the same pools as the lanes.
    url = (model.extra_kwargs or {}).get("base_url") or model.anthropic_base_url or model.endpoint_base_url or ""
    address = without_masks(storable(str(url))).partition("?")[0].rstrip("/").removesuffix("/v1")
    return address or (model.interface, model.model_provider)


def _route(model: ModelConfig) -> tuple[object, ...]:
    return server_of(model), model.model_name, model.endpoint_api_key_env


def _lowest(limits: Iterable[int | None]) -> int | None:
    return min(filter(None, limits), default=None)


@dataclass(frozen=True)
class RunModel:
    """A model in its role. A run numbers its models: answerers, then judges, then those that traits and nodes name."""

    number: int
    role: str
    config: ModelConfig
    identity: ModelIdentity
    fingerprint: str

    @cached_property
    def is_no_judge(self) -> bool:
        return self.role == "judge" and self.config == NO_JUDGE

    @property
    def answers(self) -> bool:
        return self.role.endswith("answerer")

    @property
    def is_of_node(self) -> bool:
        return self.role.startswith("node's")

    @property
    def key(self) -> str:
        """What a journal knows it by."""
        return f"{self.role} {self.identity.canonical_key}"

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
    """By model, where they are known."""
    search_key: str | None = field(default=None, repr=False)
    sitting: str = field(default_factory=lambda: uuid.uuid4().hex[:8], compare=False)
    """Tells this start or resume of the run from the others."""
    rereads: bool = False
    """Whether a regrade sets aside what the judges said before."""
    retries_agents: bool = False
    """Whether an agent's timeout, or an answer that no judge could read, is left pending for the next resume."""
    trait_configs: tuple[ModelConfig, ...] = ()
    """The models that agentic traits name in place of the judge."""
    has_scenarios: bool = False
    node_configs: tuple[tuple[str, ModelConfig], ...] = ()
    """The models that scenarios' nodes name, each with its role."""
    private_folders: tuple[str, ...] = ()
    """Those of the benchmark, the results and the workspaces, which a sandboxed agent must not read."""
    batched: frozenset[int] = frozenset()
    """The models whose calls go through batches."""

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
        """The index of each model's pool, by the model's number."""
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
        """The models that agentic traits name, numbered after the judges."""
        return self._in_role("trait's model", self.trait_configs, len(self.answerers) + len(self.judges))

    @cached_property
    def node_models(self) -> list[RunModel]:
        numbered = enumerate(self.node_configs, len(self.answerers) + len(self.judges) + len(self.trait_models))
        return [self._in_role(f"node's {role}", [model], number)[0] for number, (role, model) in numbered]

    def _in_role(self, role: str, models: Sequence[ModelConfig], first: int) -> list[RunModel]:
        side: Literal["answering", "parsing"] = "answering" if role.endswith("answerer") else "parsing"
        settings = answerer_settings if side == "answering" else judge_settings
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
        return self.answerers + self.judges + self.trait_models + self.node_models

    def fingerprints(
        self, question: str, answerer: RunModel, judge: RunModel, entry: StoredQuestion | None = None
    ) -> dict[str, str]:
        """What a row says of all that shaped it. `question` is the fingerprint of the question, `entry`."""
        own = {"answerer": answerer.fingerprint, "judge": judge.fingerprint}
        given = {"input": mark} if (mark := entry and input_fingerprint(entry, answerer.config)) else {}
        return own | self._shared_fingerprints | {"question": question} | given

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


@dataclass(frozen=True)
class Outline:
    """As much of a run as its saved state gives: enough to order and export its rows, but not to run it."""

    setup: Setup
    grid: Grid
    state: RunState

    @cached_property
    def order(self) -> Sequence[int]:
        """The triples, in the order that they are started and exported."""
        ids = ([model.config.id for model in models] for models in (self.setup.answerers, self.setup.judges))
        return self.grid.ordered(self.setup.config.task_ordering, *ids)

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.fingerprints)

    @cached_property
    def fingerprints(self) -> dict[str, str]:
        """Together these tell this run from any other, whatever its name, keys, addresses and limits."""
        state = self.state
        return {
            "questions": fingerprint(list(state.questions.items())),
            "triples": fingerprint([state.answerers, state.judges, hashlib.blake2b(state.planned).hexdigest()]),
            "models": fingerprint([model.fingerprint for model in self.setup.models if not model.is_of_node]),
            "grading": fingerprint(
                [grading_settings(self.setup.config), state.rubric_fingerprint, state.exposes_ground_truth]
            ),
            "given": fingerprint(state.given_fingerprint),
        }


# Which settings shape a result. Keys, addresses, limits and timeouts do not, and may change within a run. Settings are
# listed only where they differ from their default, so adding one later leaves old fingerprints valid.

# Raise this when a change to grading could alter a verdict. A regrade then brings the older rows up to date.
RULES = "2"

MODEL_SETTINGS = names_that(ModelConfig, Affects.REPLY)
FUNCTION_CODE = "function_digest"
# The environment sets their defaults, so they count in full while the check is on, and not at all while it is off.
_EMBEDDING = {"embedding_check_enabled", "embedding_check_model", "embedding_check_threshold"}


def settings_that(config: VerificationConfig, *affects: Affects) -> dict[str, Any]:
    """The run's settings and instructions that are marked with one of `affects`, and differ from their default."""
    names, prompts = names_that(type(config), *affects), config.prompt_config or PromptConfig()
    settings = config.model_dump(include=names - _EMBEDDING, exclude_defaults=True)
    if config.embedding_check_enabled:
        settings |= config.model_dump(include=names & _EMBEDDING)
    texts = prompts.model_dump(include=names_that(PromptConfig, *affects))
    for task, text in (prompts.replace or {}).items():
        if TASK_AFFECTS.get(task, Affects.VERDICT) in affects:
            texts[f"replace.{task}"] = text
    # Stored fingerprints count an empty instruction to the answerer, and none to a judge.
    counted = {name: text for name, text in texts.items() if text or (name, text) == ("generation", "")}
    return settings | {f"prompt_config.{name}": text for name, text in counted.items()}


def _model_settings(model: ModelConfig) -> dict[str, Any]:
    settings = model.model_dump(include=MODEL_SETTINGS, exclude_defaults=True)
    return settings | {f"extra_kwargs.{name}": value for name, value in shaping_options(model.extra_kwargs).items()}


def answerer_settings(model: ModelConfig, config: VerificationConfig) -> dict[str, Any]:
    return _model_settings(model) | settings_that(config, Affects.REPLY)


def judge_settings(model: ModelConfig, config: VerificationConfig) -> dict[str, Any]:
    """What shapes a judge's reading of an answer into a template."""
    return _model_settings(model) | settings_that(config, Affects.READING)


def grading_settings(config: VerificationConfig) -> dict[str, Any]:
    return settings_that(config, Affects.VERDICT, Affects.RUBRIC_VERDICT, Affects.SCORES)


def verdict_settings(config: VerificationConfig) -> dict[str, Any]:
    """The grading settings that can change a verdict. Of a rubric's, only deep judgment can."""
    settings = settings_that(config, Affects.VERDICT, *[Affects.RUBRIC_VERDICT] * config.rubric_enabled)
    return settings | ({"evaluation_mode": "rubric_only"} if config.evaluation_mode == "rubric_only" else {})


def fingerprint_each(settings: dict[str, Any]) -> str:
    """A fingerprint from which `changed_items` can tell the names of the settings that differ."""
    return " ".join(f"{name}={digest(value)}" for name, value in sorted(settings.items()))


def item_names(items: Iterable[str]) -> set[str]:
    return {item.rpartition("=")[0] for item in items}


def changed_items(before: str, now: str) -> list[str]:
    return sorted(item_names(set(before.split()) ^ set(now.split())))


def question_fingerprint(entry: StoredQuestion, config: VerificationConfig) -> str:
    if entry.script:
        return entry.script.fingerprint
    examples = entry.few_shot_examples if config.few_shot_config else None
    rubrics = rubric_fingerprint(entry.rubric, entry.dynamic_rubric, config)
    parts = [entry.text, entry.raw_answer, template_id(entry.template), examples or None, entry.workspace_path, rubrics]
    cells: dict[str, Any] = {}
    for model in config.answering_models:
        # All of them for an application, so that a change in what it asks for is not taken for one in the question.
        if model.interface in APPS:
            cells |= entry.cells
        elif model.named_columns:
            cells |= _named_cells(entry, model)
    return fingerprint([*parts, *filter(None, [_input_fingerprint(entry, cells)])])


def input_fingerprint(entry: StoredQuestion, model: ModelConfig) -> str | None:
    """Of what the answerer is given beside the question's text. None if that is nothing."""
    metadata = entry.harmless_cells if model.interface in APPS and model.takes("metadata") else {}
    return _input_fingerprint(entry, metadata | _named_cells(entry, model))


def _named_cells(entry: StoredQuestion, model: ModelConfig) -> dict[str, Any]:
    return {name: cell_of(entry.cells, name) for name in model.named_columns}


def _input_fingerprint(entry: StoredQuestion, cells: dict[str, Any]) -> str | None:
    parts = [entry.earlier_messages, [file.digest for file in entry.files], cells]
    return fingerprint(parts) if any(parts) else None


def rubric_fingerprint(static: Rubric | None, dynamic: DynamicRubric | None, config: VerificationConfig) -> str | None:
    dumps = [
        rubric and rubric.model_dump(exclude_defaults=True, context={"fingerprint": True})
        for rubric in (static, dynamic)
    ]
    return fingerprint([dump or None for dump in dumps]) if config.rubric_enabled and any(dumps) else None


# Which saved answers and rows still stand after a model's max_tokens has changed: those that it did not shape.
TOKEN_LIMIT = "max_tokens"

_NAMES_THE_LIMIT = re.compile(r"cut off|token limit|max_\w*tokens")


def has_other_limit(before: str, model: RunModel) -> bool:
    """Whether the model's max_tokens differs from that in `before`, its earlier fingerprint."""
    return before != model.fingerprint and TOKEN_LIMIT in changed_items(before, model.fingerprint)


def other_changes(before: str, now: str) -> list[str]:
    """The settings that differ between two fingerprints of a model, but for its limit."""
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
    """Whether a row's answer stands, as far as it shows. One that spent all its tokens on thinking has no text."""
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
    """Whether the old limit was lower. An answer's count can pass the limit that it kept to, as an agent's does."""
    # A row holds only a digest of its limit, and none for the default.
    items = set(before.split())
    if not any(item.startswith(f"{TOKEN_LIMIT}=") for item in items):
        return bool(ModelConfig.model_fields[TOKEN_LIMIT].default < limit)
    return any(fingerprint_each({TOKEN_LIMIT: lower}) in items for lower in range(1, limit))
