"""What an investigation is about, and what comes of it."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True, kw_only=True)
class Brief:
    """`task` is the agent's instructions. The rest says what it may see, and for how long."""

    task: str
    sees_workspace: bool
    sees_trace: bool
    trace_is_file: bool
    max_turns: int
    seconds: float


@dataclass(frozen=True, slots=True, kw_only=True)
class Investigation:
    """`problem` says why there is no `report`."""

    trace: str
    had_workspace: bool
    report: str = ""
    problem: str | None = None
