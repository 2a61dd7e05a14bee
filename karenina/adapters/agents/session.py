"""One errand of one agent: all that its library needs, and the door that each of its model calls goes through."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeAlias, TypeVar

from karenina.adapters.agents.clock import Clock
from karenina.adapters.agents.port import Errand, Tool, Transcript
from karenina.adapters.meter import Meter
from karenina.adapters.model import Model
from karenina.adapters.port import Call, CallError, Draft, Request
from karenina.schemas.config import AgentRuntimeConfig, ModelConfig, ModelRetryConfig
from karenina.schemas.messages import Message, ToolResultContent

T = TypeVar("T")


class SessionOverError(Exception):
    """Unwinds the library's loop. The transcript says why it ended."""


@dataclass
class Session:
    model: Model
    errand: Errand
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
        return self.errand.is_judging or self.runtime.access_mode == "read_only"

    @property
    def is_over(self) -> bool:
        return self.transcript.limit_reached or self.transcript.finish == "timeout" or self.transcript.error is not None

    def prompt(self, workspace_as_seen: str | None = None) -> str:
        """The user message. It names the workspace, by the path that the agent's tools know it under."""
        if self.errand.workspace is None:
            return self.errand.prompt
        return f"{self.errand.prompt}\n\nWorkspace directory: {workspace_as_seen or self.folder}"

    async def turn(self, send: Callable[[Call, Draft], Awaitable[T]], *, counts: bool = True) -> T:
        """Make one model call, under the run's limits, budget and retries. Raises SessionOverError if it cannot.

        `send` makes one request with the call's temperature and max_tokens, sets the draft's `finish` and `usage`, and
        returns the reply or raises a Fault. A call that only serves the loop, such as a summary, does not count
        towards the limit.
        """
        if counts and self.turns >= self.errand.max_turns:
            self.reach_limit()
        if self.clock.is_spent and not self.is_over:
            self.transcript.finish = "timeout"
            self.clock.ring()
        if self.is_over:
            raise SessionOverError
        self.turns += counts
        replies: list[T] = []

        async def attempt(call: Call, draft: Draft) -> None:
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
        """End the errand, from any task and whatever the library does with exceptions. Returns the one to raise."""
        if not self.is_over:
            self.transcript.error = error
            self.clock.ring()
        return SessionOverError()

    def reach_limit(self) -> None:
        """End the errand, because the agent wants more steps than it may take."""
        if not self.is_over:
            self.transcript.limit_reached = True
            self.clock.ring()

    def _request(self) -> Request:
        return Request([Message.system(self.errand.system), Message.user(self.errand.prompt)])


Agent: TypeAlias = Callable[[Session], Awaitable[None]]


def retries_of(config: ModelConfig) -> ModelRetryConfig | None:
    """What replaces the retry policy inside the loop, if anything does."""
    has_middleware = config.interface in ("langchain", "openrouter", "openai_endpoint")
    return config.agent_middleware.model_retry if has_middleware and config.agent_middleware else None
