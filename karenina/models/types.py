"""What goes to a model and what comes back, whichever interface carries it."""

import time
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

from karenina.schemas.messages import Message
from karenina.schemas.run import Finish
from karenina.schemas.usage import Usage

Kind = Literal["connection", "timeout", "rate_limit", "server_error", "rejected", "stopped"]
Cause = Literal[
    "key", "credit", "daily_quota", "model", "setting", "max_tokens", "system_role",
    "allowance", "length", "filter", "spent_tokens", "busy", "unknown",
]  # fmt: skip
Caching = Literal["instructions", "nothing"]
"""What of a prompt the provider is to keep in its cache."""


class File(NamedTuple):
    """An image or a PDF that goes with the last message. `data` is in base64."""

    name: str
    media_type: str
    data: str

    @property
    def is_image(self) -> bool:
        return self.media_type.startswith("image/")


class Request(NamedTuple):
    """One turn. `schema` asks for JSON of that shape; a `temperature` of None means the model's own."""

    messages: Sequence[Message]
    schema: dict[str, Any] | None = None
    temperature: float | None = None
    stream: bool = False
    longest: int | None = None
    """The characters of visible text past which a streamed reply has run on, and is cut."""
    files: Sequence[File] = ()
    metadata: dict[str, Any] | None = None
    """What a user's own application may know of the question."""
    subject: str | None = None
    """The question that a judge is asked about. It shows whether the instructions serve other questions too."""


class Reply(NamedTuple):
    """A model's reply. `text` never holds reasoning. `probes` counts the tries refused for a parameter."""

    text: str
    reasoning: str = ""
    finish: Finish = "stop"
    usage: Usage | None = None
    probes: int = 0


class CallError(Exception):
    """A call that gave no reply.

    `rejected` means that this request can never work, and `stopped` that this model cannot as it is set up. The
    other kinds are transient.
    """

    def __init__(self, kind: Kind, message: str, retry_after: float | None = None, cause: Cause | None = None) -> None:
        super().__init__(kind, message, retry_after, cause)
        self.cause = cause
        self.was_billed = False
        """Whether a try at this call was paid for, though none gave a reply."""
        self.traceback: str | None = None
        """Where a user's function failed. It is empty if the function raised nothing."""
        self.kind = kind
        self.message = message
        self.retry_after = retry_after

    def __str__(self) -> str:
        return self.message

    @property
    def transient(self) -> bool:
        return self.kind not in ("rejected", "stopped")


@dataclass(slots=True)
class Attempt:
    """One request that a guard let through. `usage` is set when it succeeds, or breaks off and is billed."""

    usage: Usage | None = None


class Guard(Protocol):
    """Decides when a model may be called."""

    def admit(self, request: Request) -> AbstractAsyncContextManager[Attempt]:
        """Surrounds each attempt, and sees its CallError. It may wait, or raise a CallError of its own."""

    def gave_up(self, error: CallError) -> None:
        """Note that a call has spent its retries on this transient error."""

    def refuse(self, reason: str) -> CallError:
        """The model can never work as it is set up. Returns the error to raise."""


class Call(NamedTuple):
    """A request as one model takes it. What is None is not sent."""

    messages: list[dict[str, str]]
    schema: dict[str, Any] | None
    temperature: float | None
    max_tokens: int | None
    max_tokens_name: str
    stream: bool
    stream_usage: bool
    has_system_role: bool = True
    files: Sequence[File] = ()
    metadata: dict[str, Any] | None = None
    cache: Caching | None = None

    def with_files(self, part: Callable[[File], dict[str, Any]]) -> list[dict[str, Any]]:
        """The messages, with each file as a `part` of the last. They go before its text, as the providers advise."""
        if not self.files:
            return self.messages
        *earlier, last = self.messages
        return [*earlier, {**last, "content": [*map(part, self.files), {"type": "text", "text": last["content"]}]}]


@dataclass(slots=True)
class PartialReply:
    """A reply as it arrives, so that a broken one can be counted. It is whole once `finish` is set."""

    text: list[str] = field(default_factory=list)
    reasoning: list[str] = field(default_factory=list)
    finish: Finish | None = None
    usage: Usage | None = None
    warnings: list[str] = field(default_factory=list)
    longest: int | None = None
    has_run_on: bool = False
    has_declined: bool = False
    odd_finish: str | None = None
    """The server's reason for ending the reply, if it is none that we know to be normal."""
    service_tier: str | None = None
    heard_at: float = 0.0

    def hear(self) -> None:
        """Note that the server is still at work."""
        self.heard_at = time.monotonic()


Send = Callable[[Call, PartialReply], Awaitable[None]]


class Backoff(Protocol):
    """How often, and after how long, a call is tried again."""

    @property
    def max_attempts(self) -> int:
        """The retries, without the first try."""

    def delay(self, n: int) -> float: ...


class Transport(Protocol):
    """One way to reach a model. It neither retries nor times out."""

    async def send(self, call: Call, draft: PartialReply) -> None:
        """Make one request and write its reply into `draft`, or raise a `TransportError`."""

    async def close(self) -> None: ...


@dataclass(slots=True)
class Meter:
    """Counts a row's calls: `usage` by stage, as its `usage_metadata` has it, and `retries` by error category."""

    usage: dict[str, dict[str, Any]] = field(default_factory=dict)
    usage_unavailable: bool = False
    retries: Counter[str] = field(default_factory=Counter)
    warnings: list[str] = field(default_factory=list)
    bought: list[Usage | None] = field(default_factory=list)
    """Each reply that was paid for now. `usage` also counts those that were remembered."""
    is_second_try: bool = False
    """Whether these calls repeat one that was refused for no known cause."""

    def add(self, stage: str, model: str, usage: Usage | None) -> None:
        """Count one reply. Unknown usage is flagged, never counted as zero."""
        self.bought.append(usage)
        self.recall(stage, model, usage)

    def recall(self, stage: str, model: str, usage: Usage | None) -> None:
        """Count a reply that was paid for earlier."""
        if usage is None:
            self.usage_unavailable = True
            return
        entry = self.usage.get(stage)
        if entry is None:
            entry = self.usage[stage] = {
                "input_tokens": 0,
                "output_tokens": 0,
                "total_tokens": 0,
                "model": model,
                "input_token_details": {"cache_read": 0},
                "output_token_details": {"reasoning": 0},
            }
        entry["input_tokens"] += usage.input_tokens
        entry["output_tokens"] += usage.output_tokens
        entry["total_tokens"] += usage.input_tokens + usage.output_tokens
        entry["input_token_details"]["cache_read"] += usage.cached_tokens
        entry["output_token_details"]["reasoning"] += usage.reasoning_tokens
        if usage.is_estimate:
            entry["estimated"] = entry.get("estimated", 0) + 1
        if usage.cost is not None:
            entry["cost_usd"] = entry.get("cost_usd", 0.0) + usage.cost

    def warn(self, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings.append(warning)
