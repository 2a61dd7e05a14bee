"""One model, as an answerer or a judge."""

import json
import math
import random
import re
from collections.abc import Iterator, Mapping, Sequence
from enum import StrEnum
from typing import Annotated, Any, Literal, Self, TypeAlias
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    InstanceOf,
    JsonValue,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    ValidationInfo,
    field_validator,
    model_validator,
)

from karenina.encoding import md5_hex, to_json
from karenina.interfaces import APPS, DEEP_INTERFACES, InterfaceName, transport_name
from karenina.schemas.columns import columns_in, key, only_column_in
from karenina.schemas.config.functions import FunctionFiles, LiveFunction, name_of
from karenina.schemas.config.secrets import (
    MASK,
    lacks_secrets,
    masked_by_sight,
    places_of_stand_ins,
    storable,
    storable_variable,
    stored_headers,
    stored_options,
    without_masks,
)
from karenina.schemas.recorded import ManualTraces
from karenina.schemas.validation import Affects, Fraction, Settings, addition, expecting

__all__ = [
    "AgentLimitConfig",
    "AgentMiddlewareConfig",
    "AgentRuntimeConfig",
    "FewShotConfig",
    "ModelConfig",
    "ModelRetryConfig",
    "PromptCachingConfig",
    "QuestionFewShotConfig",
    "SummarizationConfig",
    "ToolRetryConfig",
]


class AgentLimitConfig(Settings):
    """How many calls to its model and to its tools an agent may make."""

    model_call_limit: NonNegativeInt = 25
    tool_call_limit: NonNegativeInt = 50
    exit_behavior: Literal["end", "continue"] = "end"


class ModelRetryConfig(Settings):
    """Replaces the retry policy inside an agent's loop."""

    max_retries: NonNegativeInt = 2
    backoff_factor: PositiveFloat = 2.0
    initial_delay: NonNegativeFloat = 2.0
    max_delay: NonNegativeFloat = 10.0
    jitter: bool = True
    on_failure: Literal["continue", "raise"] = "continue"

    @property
    def max_attempts(self) -> int:
        return self.max_retries

    def delay(self, n: int) -> float:
        """Seconds to wait before retry `n`, from 0."""
        seconds = min(self.max_delay, self.initial_delay * self.backoff_factor ** min(n, 64))
        return seconds * random.uniform(0.75, 1.25) if self.jitter else seconds


class ToolRetryConfig(Settings):
    """How a failed call to a tool is tried again, and what happens if it keeps failing."""

    max_retries: NonNegativeInt = 3
    backoff_factor: PositiveFloat = 2.0
    initial_delay: NonNegativeFloat = 1.0
    on_failure: Literal["return_message", "raise"] = "return_message"


class SummarizationConfig(Settings):
    """When a long conversation has all but its last `keep_messages` summarised."""

    enabled: bool = True
    model: str | None = None
    trigger_fraction: Fraction = 0.8
    trigger_tokens: PositiveInt | None = None
    keep_messages: NonNegativeInt = 20


class PromptCachingConfig(Settings):
    """Anthropic's prompt cache."""

    enabled: bool = True
    ttl: Literal["5m", "1h"] = "5m"
    min_messages_to_cache: NonNegativeInt = 0
    unsupported_model_behavior: Literal["ignore", "warn", "raise"] = "warn"


class AgentMiddlewareConfig(Settings):
    """An agent's limits, retries, summaries and prompt caching."""

    limits: AgentLimitConfig = Field(default_factory=AgentLimitConfig)
    model_retry: ModelRetryConfig = Field(default_factory=ModelRetryConfig)
    tool_retry: ToolRetryConfig = Field(default_factory=ToolRetryConfig)
    summarization: SummarizationConfig = Field(default_factory=SummarizationConfig)
    prompt_caching: PromptCachingConfig = Field(default_factory=PromptCachingConfig)


class AgentRuntimeConfig(Settings):
    """Where a deep agent's tools run. No `backend` means the interface's own default."""

    backend: Literal["native", "filesystem", "local_shell", "container", "docker"] | None = None
    access_mode: Literal["read_write", "read_only"] = "read_write"
    sandbox_enabled: bool = True
    container_runtime: Literal["docker", "singularity", "apptainer"] = "docker"
    container_image: str | None = None
    container_network: Literal["bridge", "none"] = "bridge"
    container_add_hosts: list[str] = Field(default_factory=list)
    read_max_bytes: NonNegativeInt | None = None

    @property
    def is_container(self) -> bool:
        return self.backend in ("container", "docker")


class ErrorCategory(StrEnum):
    """Why a call failed, which decides how it is retried. A `permanent` error never is."""

    CONNECTION = "connection"
    TIMEOUT = "timeout"
    RATE_LIMIT = "rate_limit"
    SERVER_ERROR = "server_error"
    PERMANENT = "permanent"


class CategoryRetryConfig(Settings):
    """The retries of one call for one kind of error. `max_attempts` does not count the first try."""

    max_attempts: NonNegativeInt = 0
    backoff_min: NonNegativeFloat = 1.0
    backoff_max: NonNegativeFloat = 10.0
    backoff_multiplier: float = Field(default=2.0, ge=1)

    def delay(self, n: int) -> float:
        """Seconds to wait before retry `n`, from 0. Random, so that calls that failed together spread out."""
        return random.uniform(0, min(self.backoff_max, _grown(self.backoff_min, self.backoff_multiplier, n)))


class TimeoutEscalationConfig(Settings):
    """Gives a call longer each time it times out. `linear` reaches `max_timeout` on the last retry."""

    strategy: Literal["additive", "multiplicative", "linear"]
    increment: NonNegativeFloat = 0.0
    multiplier: float = Field(default=1.0, ge=1)
    max_timeout: PositiveFloat | None = None

    @model_validator(mode="after")
    def _check_limit(self) -> Self:
        if self.strategy == "linear" and self.max_timeout is None:
            raise ValueError('the strategy "linear" needs "max_timeout", the timeout of the last retry')
        return self


class ErrorPatternConfig(Settings):
    """Puts errors with this text, or of this class name, in a category. Tried before the built-in rules."""

    pattern: str = Field(min_length=1)
    category: ErrorCategory
    match_type: Literal["message_substring", "type_name"] = "message_substring"


def _retries(count: int, shortest: float, longest: float) -> CategoryRetryConfig:
    return Field(
        default_factory=lambda: CategoryRetryConfig(max_attempts=count, backoff_min=shortest, backoff_max=longest)
    )


class RetryPolicy(Settings):
    """A separate budget of retries for each kind of passing error."""

    connection: CategoryRetryConfig = _retries(3, 1, 10)
    timeout: CategoryRetryConfig = _retries(3, 5, 30)
    rate_limit: CategoryRetryConfig = _retries(5, 5, 30)
    server_error: CategoryRetryConfig = _retries(2, 2, 15)
    timeout_escalation: TimeoutEscalationConfig | None = None

    def for_category(self, name: str) -> CategoryRetryConfig:
        if ErrorCategory(name) is ErrorCategory.PERMANENT:
            return CategoryRetryConfig(max_attempts=0)
        budget: CategoryRetryConfig = getattr(self, name)
        return budget

    def timeout_for(self, base: float, timeouts_so_far: int) -> float:
        """The time limit of a call's next attempt. It is never below `base`."""
        escalation = self.timeout_escalation
        if escalation is None:
            return base
        longest = escalation.max_timeout or math.inf
        match escalation.strategy:
            case "additive":
                timeout = base + escalation.increment * timeouts_so_far
            case "multiplicative":
                timeout = _grown(base, escalation.multiplier, timeouts_so_far)
            case "linear":
                timeout = base + (longest - base) * timeouts_so_far / max(self.timeout.max_attempts, 1)
        return max(base, min(timeout, longest))


def _grown(start: float, factor: float, times: int) -> float:
    # A product overflows to infinity, where `**` would raise.
    return math.prod([factor] * times, start=start)


DEFAULT_TEMPERATURE = 0.1

_ACCESS = ("endpoint_base_url", "endpoint_api_key", "anthropic_base_url", "anthropic_api_key")
MAY_HOLD_SECRETS = (*_ACCESS, "endpoint_api_key_env", "mcp_urls_dict", "extra_kwargs", "http_headers")
_ONLY_FOR = {
    "function": "function",
    "response_column": "manual",
    **dict.fromkeys(["http_headers", "http_body", "http_reply_path"], "http"),
}


def _name(text: str) -> str:
    # Tabs separate the parts of a task key.
    if not text.strip() or not text.isprintable():
        raise ValueError("should be a name: not blank, and without tabs or line breaks")
    return text


def _key(secret: SecretStr | None) -> SecretStr | None:
    text = secret.get_secret_value().strip() if secret else ""
    return None if text in ("", MASK) else SecretStr(text)


def _base_url(text: str | None) -> str | None:
    url: str = without_masks((text or "").strip())
    if url and not is_http_url(url):
        raise ValueError("should be an http or https URL, such as http://localhost:8000/v1")
    return url or None


def is_http_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0 and " " not in url
    except ValueError:
        return False


def _json_path(path: str | None) -> str | None:
    import jmespath

    try:
        return path and jmespath.compile(path).expression
    except jmespath.exceptions.JMESPathError:
        raise ValueError("should be a JMESPath, such as answer or choices[0].message.content") from None


def _user_function(given: object) -> object:
    return LiveFunction(given) if callable(given) else given


UserFunction: TypeAlias = Annotated[
    InstanceOf[LiveFunction] | InstanceOf[FunctionFiles], BeforeValidator(_user_function), expecting("a callable")
]
Name: TypeAlias = Annotated[str, AfterValidator(_name)]
Key: TypeAlias = Annotated[SecretStr | None, AfterValidator(_key)]
BaseUrl: TypeAlias = Annotated[str | None, AfterValidator(_base_url)]


class ModelConfig(Settings):
    """How to reach a model and what to send it. A `request_timeout` or `retry_policy` of None is the run's."""

    id: Annotated[Name, Affects.PLAN]
    model_provider: Annotated[str | None, Affects.REPLY] = None
    model_name: Annotated[Name, Affects.PLAN]
    temperature: Annotated[NonNegativeFloat | None, Affects.REPLY] = DEFAULT_TEMPERATURE
    max_tokens: Annotated[PositiveInt, Affects.REPLY] = 16384
    interface: Annotated[InterfaceName, Affects.PLAN] = "langchain"
    system_prompt: Annotated[str | None, Affects.REPLY] = None
    prompt_template: Annotated[str | None, Affects.REPLY] = addition(None)
    max_retries: Annotated[NonNegativeInt, Affects.NOTHING] = 2

    function: Annotated[UserFunction | None, Affects.PLAN] = Field(default=None, exclude=True, repr=False)
    function_folder: Annotated[str | None, Affects.PACE] = addition(None)
    function_takes: Annotated[list[str] | None, Affects.PACE] = addition(None)
    function_digest: Annotated[str | None, Affects.REPLY] = addition(None)
    http_headers: Annotated[dict[str, str] | None, AfterValidator(without_masks), Affects.PACE] = addition(None)
    http_body: Annotated[dict[str, JsonValue] | list[JsonValue] | None, Affects.REPLY] = addition(None)
    http_reply_path: Annotated[str | None, AfterValidator(_json_path), Affects.REPLY] = addition(None)
    response_column: Annotated[str | None, Affects.REPLY] = addition(None)

    mcp_urls_dict: Annotated[dict[str, Annotated[str, AfterValidator(without_masks)]] | None, Affects.PLAN] = None
    mcp_tool_filter: Annotated[list[str] | None, Affects.REPLY] = None
    mcp_tool_description_overrides: Annotated[dict[str, str] | None, Affects.REPLY] = None
    mcp_http_timeout: Annotated[PositiveFloat | None, Affects.PACE] = None
    mcp_sse_read_timeout: Annotated[PositiveFloat | None, Affects.PACE] = None

    endpoint_base_url: Annotated[BaseUrl, Affects.PACE] = None
    endpoint_api_key: Annotated[Key, Affects.PACE] = None
    endpoint_api_key_env: Annotated[str | None, Affects.PACE] = addition(None)
    anthropic_base_url: Annotated[BaseUrl, Affects.PACE] = None
    anthropic_api_key: Annotated[Key, Affects.PACE] = None

    agent_runtime: Annotated[AgentRuntimeConfig | None, Affects.REPLY] = None
    extra_kwargs: Annotated[dict[str, Any] | None, AfterValidator(without_masks), Affects.PARTS] = None
    safe_to_store: Annotated[list[str] | None, Affects.NOTHING] = addition(None)
    agent_middleware: Annotated[AgentMiddlewareConfig | None, Affects.REPLY] = None
    max_context_tokens: Annotated[PositiveInt | None, Affects.REPLY] = None
    agent_timeout: Annotated[PositiveInt | None, Affects.PACE] = None
    request_timeout: Annotated[PositiveFloat | None, Affects.PACE] = None
    retry_policy: Annotated[RetryPolicy | None, Affects.PACE] = None
    normal_finish_reasons: Annotated[list[str] | None, Affects.PACE] = addition(None)
    max_concurrency: Annotated[PositiveInt | None, Affects.PACE] = addition(None)
    requests_per_minute: Annotated[PositiveInt | None, Affects.PACE] = addition(None)
    tokens_per_minute: Annotated[PositiveInt | None, Affects.PACE] = addition(None)
    batch: Annotated[bool | None, Affects.PACE] = addition(None)
    batch_queued_tokens: Annotated[PositiveInt | None, Affects.PACE] = addition(None)
    input_price: Annotated[NonNegativeFloat | None, Affects.PACE] = addition(None)
    output_price: Annotated[NonNegativeFloat | None, Affects.PACE] = addition(None)
    """US dollars a million tokens."""
    manual_traces: Annotated[InstanceOf[ManualTraces] | None, Affects.PLAN] = Field(default=None, exclude=True)

    @model_validator(mode="before")
    @classmethod
    def _name_what_is_no_model(cls, data: Any) -> Any:
        if not isinstance(data, dict) or (interface := data.get("interface")) not in ("manual", *APPS):
            return data
        own = name_of(data["function"]) if callable(data.get("function")) else data.get("response_column")
        name = own or (interface in APPS and (data.get("model_name") or data.get("id"))) or interface
        return data | {field: name for field in ("id", "model_name") if data.get(field) is None}

    @field_validator("model_provider")
    @classmethod
    def _normalise_provider(cls, provider: str | None) -> str | None:
        # LangChain takes "OpenAI" for "openai", so whatever looks for the provider's key must too.
        return provider and provider.strip().lower()

    @field_validator("endpoint_api_key_env")
    @classmethod
    def _check_variable_name(cls, name: str | None) -> str | None:
        # A key pasted here would be written to presets and quoted in messages.
        if name is not None and not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise ValueError("should be the name of an environment variable, such as MY_API_KEY, and not the key")
        return name

    @model_validator(mode="after")
    def _check_provider(self) -> Self:
        uses_langchain = (transport := transport_name(self.interface)) == "langchain"
        if uses_langchain and not self.model_provider:
            raise ValueError(f'the interface "{self.interface}" needs "model_provider", such as openai or anthropic')
        is_anthropic = self.model_provider == "anthropic" if uses_langchain else transport == "anthropic"
        if (self.anthropic_base_url or self.anthropic_api_key) and not is_anthropic:
            raise ValueError(
                '"anthropic_base_url" and "anthropic_api_key" need a claude interface, or a langchain one with '
                'the provider "anthropic". Remove them.'
            )
        return self

    @model_validator(mode="after")
    def _check_prices(self) -> Self:
        if (self.input_price is None) != (self.output_price is None):
            raise ValueError('give both "input_price" and "output_price", in US dollars a million tokens')
        return self

    @model_validator(mode="after")
    def _check_manual(self, info: ValidationInfo) -> Self:
        if self.mcp_urls_dict and self.interface in ("manual", *APPS):
            raise ValueError(f'the interface "{self.interface}" calls no tools. Remove "mcp_urls_dict".')
        # Files never hold the traces: they are attached after loading.
        if self.takes_traces and self.manual_traces is None and not (info.context or {}).get("stored"):
            raise ValueError('the interface "manual" needs manual_traces (on the command line, --manual-traces FILE)')
        return self

    @model_validator(mode="after")
    def _check_own_settings(self) -> Self:
        for name, interface in _ONLY_FOR.items():
            if getattr(self, name) is not None and self.interface != interface:
                raise ValueError(f'"{name}" is for the interface "{interface}". Set that, or remove it.')
        if self.interface == "http":
            _check_body(self.http_body, self.safe_to_store or ())
        return self

    @property
    def takes_traces(self) -> bool:
        return self.interface == "manual" and not self.response_column

    def takes(self, what: Literal["messages", "metadata"]) -> bool:
        """Whether a function or an endpoint asks for this beside the question."""
        return what in (self.function_takes or self._placeholders())

    @property
    def named_columns(self) -> list[str]:
        """The columns that its prompt or body names, or that holds its answers."""
        if not (self.prompt_template or self.http_body or self.response_column):
            return []
        in_body = [name for name in self._placeholders() if name not in ("messages", "metadata")]
        names = [*columns_in(self.prompt_template or ""), *in_body, self.response_column]
        return [name for name in names if name and key(name) != "question"]

    def _placeholders(self) -> list[str]:
        return [name for _, text in _texts_in(self.http_body) if (name := only_column_in(text))]

    @property
    def is_agent(self) -> bool:
        """Whether it answers with tools."""
        return bool(self.mcp_urls_dict) or self.interface in DEEP_INTERFACES

    def to_stored(self) -> dict[str, Any]:
        """These settings as JSON data, without anything that may be a key."""
        return _as_json(self, _stored_fields(self))

    def __repr_args__(self) -> list[tuple[str | None, Any]]:
        hidden = _stored_fields(self)
        return [(name, hidden.get(name or "", value)) for name, value in super().__repr_args__()]


def _texts_in(part: JsonValue, name: str = "") -> Iterator[tuple[str, str]]:
    """Each text in JSON data, with the name that it stands under."""
    if isinstance(part, str):
        yield name, part
    elif isinstance(part, dict | list):
        for under, inner in part.items() if isinstance(part, dict) else ((name, inner) for inner in part):
            yield from _texts_in(inner, under)


def _check_body(body: JsonValue, declared: Sequence[str]) -> None:
    texts = list(_texts_in(body))
    if not any(columns_in(text) for _, text in texts):
        raise ValueError('the interface "http" needs an "http_body" with the question, such as {"query": "{question}"}')
    for name, text in texts:
        if only_column_in(text):
            continue
        if "${" in text or (masked_by_sight(text, name) != text and name not in declared):
            raise ValueError(
                f'"{name}" in "http_body" looks like a key, and the body is stored with the run. Send it in '
                '"http_headers", as ${MY_API_KEY}. If it is no key, list its name in "safe_to_store".'
            )
        if "question" in columns_in(text):
            raise ValueError(
                f'"{name}" in "http_body" has the question among other words. Make "{{question}}" its whole value, and '
                'put the words in "prompt_template" (--prompt).'
            )


def holds_secrets(model: ModelConfig) -> bool:
    """Whether storing it leaves something out."""
    return lacks_secrets(_stored_fields(model))


def withheld_settings(model: ModelConfig) -> list[str]:
    """The places where it has only the stand-in of a value that was not stored."""
    return list(places_of_stand_ins({name: getattr(model, name) for name in MAY_HOLD_SECRETS}))


def to_fingerprint(model: ModelConfig) -> dict[str, Any]:
    """The settings as a rubric's fingerprint covers them. They may hold a key, so they must not be stored."""
    servers = model.mcp_urls_dict and {name: masked_by_sight(url) for name, url in model.mcp_urls_dict.items()}
    fields = {name: masked_by_sight(getattr(model, name), name) for name in (*_ACCESS, "extra_kwargs")}
    return _as_json(model, fields | {"mcp_urls_dict": servers})


def _stored_fields(model: ModelConfig) -> dict[str, Any]:
    declared = model.safe_to_store or ()
    urls, variable = model.mcp_urls_dict, storable_variable(model.endpoint_api_key_env)
    return {
        **{name: storable(getattr(model, name), name, declared) for name in _ACCESS},
        "extra_kwargs": stored_options(model.extra_kwargs, declared),
        "mcp_urls_dict": urls and {name: storable(url, "", declared) for name, url in urls.items()},
        **({"endpoint_api_key_env": variable} if variable else {}),
        **({"http_headers": stored_headers(model.http_headers, declared)} if model.http_headers else {}),
    }


def _as_json(model: ModelConfig, replaced: dict[str, Any]) -> dict[str, Any]:
    data: dict[str, Any] = json.loads(to_json(model.model_dump(exclude=set(replaced)) | replaced))
    return data


NO_JUDGE = ModelConfig.model_construct(id="code", model_name="code", interface="manual")
"""Takes the judge's place in a run without one, and names the rows that code graded alone."""


def _complete(example: dict[str, str]) -> dict[str, str]:
    if not {"question", "answer"} <= example.keys():
        raise ValueError('an example needs the keys "question" and "answer"')
    return example


Example: TypeAlias = Annotated[dict[str, str], AfterValidator(_complete)]
ExampleReference: TypeAlias = Annotated[int | str, expecting("an example's index, or the MD5 of its question")]
PoolMode: TypeAlias = Literal["all", "k-shot", "custom"]


class QuestionFewShotConfig(Settings):
    """One question's departures from the run's choice. Indices count from 0 in that question's pool."""

    mode: Literal["inherit", "all", "k-shot", "custom"] = "inherit"
    k: NonNegativeInt | None = None
    selected_examples: list[ExampleReference] | None = None
    excluded_examples: list[ExampleReference] | None = None


class FewShotConfig(Settings):
    """A question's pool is its own `few_shot_examples`; `global_examples` follow them."""

    source: Literal["disabled", "question_pool", "global", "both"] = "both"
    pool_mode: PoolMode = "all"
    pool_k: NonNegativeInt = 3
    question_configs: dict[str, QuestionFewShotConfig] = Field(default_factory=dict)
    global_examples: list[Example] = Field(default_factory=list)

    def resolve_examples(self, question_id: str, pool: Sequence[Example] | None) -> list[Example]:
        """The examples for a question, the same on every run and machine."""
        own = self._from_pool(question_id, pool) if pool and self.source in ("question_pool", "both") else []
        return own + self.global_examples if self.source in ("global", "both") else own

    def resolve_examples_for_question(
        self, question_id: str, available_examples: Sequence[Example] | None = None, question_text: str | None = None
    ) -> list[Example]:
        """`resolve_examples`, as biocypher/karenina calls it. Examples are found by hash without `question_text`."""
        return self.resolve_examples(question_id, available_examples)

    def get_effective_config(self, question_id: str) -> QuestionFewShotConfig:
        """A question's own choice, with whatever it inherits filled in."""
        own = self.question_configs.get(question_id) or QuestionFewShotConfig()
        mode, k = self.pool_mode if own.mode == "inherit" else own.mode, self.pool_k if own.k is None else own.k
        return own.model_copy(update={"mode": mode, "k": k})

    @classmethod
    def from_index_selections(
        cls, selections: Mapping[str, Sequence[int | str]], pool_mode: PoolMode = "custom", **fields: Any
    ) -> Self:
        """A config in which each of these questions gets the examples listed for it, by index or by hash."""
        own = {
            key: QuestionFewShotConfig(mode="custom", selected_examples=[*chosen]) for key, chosen in selections.items()
        }
        return cls(pool_mode=pool_mode, question_configs=own, **fields)

    @classmethod
    def from_hash_selections(cls, selections: Mapping[str, Sequence[str]], **fields: Any) -> Self:
        """As `from_index_selections`, with each example named by the MD5 hash of its question."""
        return cls.from_index_selections(selections, **fields)

    @classmethod
    def k_shot_for_questions(cls, question_k_mapping: Mapping[str, int], pool_k: int = 3, **fields: Any) -> Self:
        """A config in which each of these questions gets its own number of examples, and the others `pool_k`."""
        own = {key: QuestionFewShotConfig(mode="k-shot", k=k) for key, k in question_k_mapping.items()}
        return cls(pool_mode="k-shot", pool_k=pool_k, question_configs=own, **fields)

    @staticmethod
    def generate_example_hash(question_text: str) -> str:
        return md5_hex(question_text)

    def validate_selections(self, question_examples: Mapping[str, Sequence[Example]]) -> list[str]:
        """A message for each selected or excluded example that its question's pool lacks."""
        return [
            f'question "{key}": it has no example {reference!r}'
            for key, own in self.question_configs.items()
            for reference in [*(own.selected_examples or ()), *(own.excluded_examples or ())]
            if not _indices([reference], question_examples.get(key, ()))
        ]

    def _from_pool(self, question_id: str, pool: Sequence[Example]) -> list[Example]:
        own = self.get_effective_config(question_id)
        mode, k = own.mode, own.k or 0
        wanted = _indices(own.selected_examples, pool) if mode == "custom" else range(len(pool))
        excluded = set(_indices(own.excluded_examples, pool))
        examples = [pool[index] for index in wanted if index not in excluded]
        if mode == "k-shot" and len(examples) > k:
            return random.Random(int(md5_hex(question_id), 16) & 0x7FFFFFFF).sample(examples, k)
        return examples


def _indices(references: list[int | str] | None, pool: Sequence[Example]) -> list[int]:
    """Where the examples are in the pool. Unknown ones are skipped."""
    if not references:
        return []
    places: dict[int | str, int] = {}
    for index, example in enumerate(pool):
        places[index] = places[md5_hex(example["question"])] = index
    return [places[reference] for reference in references if reference in places]


# The hosted models to suggest. A test holds the presets and the manual to these, and these to the SDKs.
SMALL_OPENAI = "gpt-6-luna"
MEDIUM_OPENAI = "gpt-6.1-terra"
LARGE_OPENAI = "gpt-6.2-sol"
SMALL_ANTHROPIC = "claude-haiku-5-5"
