"""What an agent is given and what it leaves, whichever library runs it."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from karenina.adapters.port import CallError, Finish
from karenina.schemas.messages import Message


@dataclass(frozen=True, slots=True, kw_only=True)
class Errand:
    system: str
    prompt: str
    max_turns: int
    seconds: float
    workspace: Path | None = None
    is_judging: bool = False
    """A judge may read and search, but has no tool that writes, and no MCP server."""
    private: Sequence[str] = ()
    """What a sandbox should hide, besides the usual: the ground truth, and other agents' work."""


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
    """`call` takes arguments that fit `schema`, and returns text or raises ToolError."""

    name: str
    description: str
    schema: dict[str, Any]
    call: Callable[[dict[str, Any]], Awaitable[str]]
