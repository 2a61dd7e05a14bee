"""Answers that were produced elsewhere, for a model whose interface is `manual`."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from karenina.exceptions import ManualTraceError
from karenina.schemas.messages import Message, ToolUseContent
from karenina.schemas.text import md5_hex
from karenina.schemas.traces import agent_metrics, render_trace, text_parts, to_trace_dicts

_HASH = re.compile(r"[0-9a-f]{32}")


@dataclass(frozen=True, slots=True)
class ManualTrace:
    """`messages` and `metrics` exist only for a trace that was given as messages."""

    text: str
    messages: list[dict[str, Any]] = field(default_factory=list)
    metrics: dict[str, Any] | None = None


class ManualTraces:
    """One model's traces. They are found by the hash of the question's text, so questions may have any id."""

    def __init__(self, benchmark: Iterable[Mapping[str, Any]] | None = None) -> None:
        self._questions = None if benchmark is None else {md5_hex(question["question"]) for question in benchmark}
        self._traces: dict[str, ManualTrace] = {}

    def __repr__(self) -> str:
        return f"<ManualTraces: {len(self._traces)} registered>"

    def get(self, question_text: str) -> ManualTrace | None:
        return self._traces.get(md5_hex(question_text))

    def register_trace(self, question_identifier: str, trace: str | Sequence[Any], map_to_id: bool = False) -> None:
        """Add text, or a list of Messages or LangChain messages.

        The identifier is the MD5 hex of the question's text or, with `map_to_id`, that text itself.
        """
        self.register_traces({question_identifier: trace}, map_to_id)

    def register_traces(self, traces_dict: Mapping[str, str | Sequence[Any]], map_to_id: bool = False) -> None:
        """Add all of these traces or, if one is invalid, none."""
        hash_of = self._hash_of_text if map_to_id else _checked_hash
        self._traces |= {hash_of(name): _read_trace(trace, name) for name, trace in traces_dict.items()}

    def _hash_of_text(self, text: str) -> str:
        digest = md5_hex(text)
        if self._questions is not None and digest not in self._questions:
            raise ManualTraceError(f"the benchmark has no question {text[:80]!r}. Give its exact text.")
        return digest


def _checked_hash(name: object) -> str:
    digest = str(name).strip().lower()
    if not _HASH.fullmatch(digest):
        raise ManualTraceError(
            f"{str(name)[:80]!r} is not a question hash. Use the MD5 of the question's exact text, as 32 hex digits."
        )
    return digest


def _read_trace(trace: object, name: str) -> ManualTrace:
    if isinstance(trace, str):
        found = ManualTrace(trace)
    elif isinstance(trace, list | tuple):
        messages = [_read_message(item, name) for item in trace]
        found = ManualTrace(render_trace(messages), to_trace_dicts(messages), agent_metrics(messages))
    else:
        raise ManualTraceError(f"the trace of {name!r} should be text or a list of messages")
    if not found.text.strip():
        raise ManualTraceError(f"the trace of {name!r} is blank. Fill it in or leave it out.")
    return found


def _read_message(item: Any, name: str) -> Message:
    if isinstance(item, Message):
        return item
    # LangChain's messages are known by their attributes, because importing it takes seconds.
    text = "\n".join(text_parts(getattr(item, "content", None)))
    match getattr(item, "type", None):
        case "system":
            return Message.system(text)
        case "human":
            return Message.user(text)
        case "ai" | "AIMessageChunk":
            calls = [ToolUseContent(call["id"] or "", call["name"], call["args"]) for call in item.tool_calls]
            return Message.assistant(text, calls, thinking=_reasoning_of(item))
        case "tool":
            return Message.tool_result(item.tool_call_id, text, is_error=item.status == "error")
    raise ManualTraceError(f"the trace of {name!r} holds a {type(item).__name__}. Use Messages or LangChain messages.")


def _reasoning_of(item: Any) -> str:
    return "\n\n".join(block["reasoning"] for block in item.content_blocks if block.get("reasoning"))
