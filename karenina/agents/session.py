"""One agent's task: what its library needs, and the limits and retries around each model call."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from karenina.interfaces import INTERFACES
from karenina.models.model import Model
from karenina.models.types import Call, CallError, Meter, PartialReply, Request
from karenina.schemas.config import AgentRuntimeConfig, ModelConfig, ModelRetryConfig
from karenina.schemas.messages import Message, ToolResultContent
from karenina.schemas.run import Finish

# A reply that comes after the time is up is paid for, and may be the answer. Its library gets this long to hand it on.
_GRACE_SECONDS = 3.0


class Clock:
    """Counts the time that an agent works. Waiting for a rate limit, or on a request that fails, is not its doing."""

    def __init__(self, seconds: float) -> None:
        self._left, self._since = seconds, time.monotonic()
        self._waits = 0
        self._timeout: asyncio.Timeout | None = None
        self.is_spent = False

    @asynccontextmanager
    async def ticking(self) -> AsyncIterator[None]:
        """Cancels its block, and raises TimeoutError, when the time is up."""
        try:
            async with asyncio.timeout(self._left) as self._timeout:
                self._since = time.monotonic()
                yield
        finally:
            self._timeout = None

    def ring(self) -> None:
        """End the block now."""
        timeout, self._timeout = self._timeout, None
        if timeout and not timeout.expired():
            timeout.reschedule(0)

    @contextmanager
    def stopped(self) -> Iterator[None]:
        self._change_waits(1)
        try:
            yield
        finally:
            self._change_waits(-1)

    def charge(self, seconds: float) -> None:
        """Within `stopped`: count a request once it has worked. Until then, it cannot be told from an outage."""
        self._left -= seconds
        if self._left <= 0:
            self.is_spent, self._left = True, _GRACE_SECONDS

    def _change_waits(self, change: int) -> None:
        now = time.monotonic()
        if not self._waits:
            self._left -= now - self._since
        self._waits, self._since = self._waits + change, now
        if self._timeout and not self._timeout.expired():
            self._timeout.reschedule(None if self._waits else asyncio.get_running_loop().time() + self._left)


@dataclass(frozen=True, slots=True, kw_only=True)
class AgentTask:
    system: str
    prompt: str
    max_turns: int
    seconds: float
    workspace: Path | None = None
    is_judging: bool = False
    """A judge may read and search, but has no tool that writes, and no MCP server."""
    private: Sequence[str] = ()
    """What a sandbox should hide, besides the usual: the ground truth, and other agents' work."""
    withheld: Sequence[tuple[str, str | None]] = ()
    """The MCP tools that it is not offered, each after its server. None is all of that server's."""


@dataclass(slots=True)
class Transcript:
    """Filled as the agent works, so that it is whole up to whatever stopped it."""

    messages: list[Message] = field(default_factory=list)
    finish: Finish = "stop"
    limit_reached: bool = False
    error: CallError | None = None


class ToolError(Exception):
    """A tool ran and failed. Its message is for the model."""


@dataclass(frozen=True, slots=True)
class Tool:
    """A tool that an agent can use. `call` takes arguments that fit `schema`, and returns text or raises ToolError."""

    name: str
    description: str
    schema: dict[str, Any]
    call: Callable[[dict[str, Any]], Awaitable[str]]


T = TypeVar("T")


class SessionOverError(Exception):
    """Unwinds the library's loop. The transcript says why it ended."""


@dataclass
class Session:
    model: Model
    task: AgentTask
    meter: Meter
    stage: str
    folder: Path
    """The workspace, or else an empty folder that is deleted afterwards."""
    clock: Clock
    tools: list[Tool] = field(default_factory=list)
    """The MCP servers' tools, filtered and described as the settings say."""
    transcript: Transcript = field(default_factory=Transcript)
    turns: int = 0

    @property
    def config(self) -> ModelConfig:
        return self.model.config

    @property
    def runtime(self) -> AgentRuntimeConfig:
        return self.config.agent_runtime or AgentRuntimeConfig()

    @property
    def is_read_only(self) -> bool:
        return self.task.is_judging or self.runtime.access_mode == "read_only"

    @property
    def is_over(self) -> bool:
        return self.transcript.limit_reached or self.transcript.finish == "timeout" or self.transcript.error is not None

    def prompt(self, workspace_as_seen: str | None = None) -> str:
        """The user message. It names the workspace, by the path that the agent's tools know it under."""
        if self.task.workspace is None:
            return self.task.prompt
        return f"{self.task.prompt}\n\nWorkspace directory: {workspace_as_seen or self.folder}"

    async def turn(self, send: Callable[[Call, PartialReply], Awaitable[T]], *, counts: bool = True) -> T:
        """Make one model call, under the run's limits, budget and retries. Raises SessionOverError if it cannot.

        `send` makes one request with the call's temperature and max_tokens, sets the draft's `finish` and `usage`, and
        returns the reply or raises a TransportError. A call that only serves the loop, such as a summary, does not
        count towards the limit.
        """
        if counts and self.turns >= self.task.max_turns:
            self.reach_limit()
        if self.clock.is_spent and not self.is_over:
            self.transcript.finish = "timeout"
            self.clock.ring()
        if self.is_over:
            raise SessionOverError
        self.turns += counts
        replies: list[T] = []

        async def attempt(call: Call, draft: PartialReply) -> None:
            started = time.monotonic()
            replies.append(await send(call, draft))
            self.clock.charge(time.monotonic() - started)
            # A subagent's reply may land after the time ran out, and must not make a cut-off trace look whole.
            if counts and not self.is_over:
                self.transcript.finish = draft.finish or "stop"

        try:
            with self.clock.stopped():
                await self.model.call(self._request(), self.meter, self.stage, attempt, retries_of(self.config))
            if not replies:
                raise CallError("timeout", "timed out in the middle of a reply")
        except CallError as error:
            raise self.fail(error) from None
        return replies[-1]

    def record(self, message: Message) -> None:
        """Add what the model said, or what a tool returned, to the trace."""
        content = [
            replace(block, content=self.model.redactor.verbatim(block.content))
            if isinstance(block, ToolResultContent)
            else block
            for block in message.content
        ]
        self.transcript.messages.append(replace(message, content=content))

    def fail(self, error: CallError) -> SessionOverError:
        """End the agent's run from any task, whatever its library does with exceptions. Returns the one to raise."""
        if not self.is_over:
            self.transcript.error = error
            self.clock.ring()
        return SessionOverError()

    def reach_limit(self) -> None:
        """End the agent's run, because the agent wants more steps than it may take."""
        if not self.is_over:
            self.transcript.limit_reached = True
            self.clock.ring()

    def _request(self) -> Request:
        return Request([Message.system(self.task.system), Message.user(self.task.prompt)])


Agent: TypeAlias = Callable[[Session], Awaitable[None]]


def retries_of(config: ModelConfig) -> ModelRetryConfig | None:
    """What replaces the retry policy inside the loop, if anything does."""
    has_middleware = INTERFACES[config.interface].agent == "langchain"
    return config.agent_middleware.model_retry if has_middleware and config.agent_middleware else None
