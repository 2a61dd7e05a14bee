"""Messages, and the text of a trace that is made from them."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from itertools import chain, groupby
from operator import itemgetter
from typing import Any, Self, TypeAlias, TypeVar


class Role(StrEnum):
    """Who a message is from."""

    SYSTEM = "system"
    USER = "user"
    ASSISTANT = "assistant"
    TOOL = "tool"


@dataclass(frozen=True, slots=True)
class TextContent:
    """What is said, as opposed to thought or done."""

    text: str


@dataclass(frozen=True, slots=True)
class ThinkingContent:
    """Reasoning: kept in the trace, and never graded as the answer."""

    thinking: str
    signature: str | None = None


@dataclass(frozen=True, slots=True)
class ToolUseContent:
    """A call to the tool `name`. Its result refers to it by `id`."""

    id: str
    name: str
    input: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class ToolResultContent:
    """What a tool gave back for one call."""

    tool_use_id: str
    content: str
    is_error: bool = False


Content: TypeAlias = TextContent | ThinkingContent | ToolUseContent | ToolResultContent
C = TypeVar("C", bound=Content)


@dataclass(frozen=True, slots=True)
class Message:
    """One turn of a conversation, as blocks of content."""

    role: Role
    content: Sequence[Content]
    usage_metadata: dict[str, Any] | None = None

    @classmethod
    def system(cls, text: str) -> Self:
        return cls(Role.SYSTEM, [TextContent(text)])

    @classmethod
    def user(cls, text: str) -> Self:
        return cls(Role.USER, [TextContent(text)])

    @classmethod
    def assistant(
        cls, text: str = "", tool_calls: Iterable[ToolUseContent] | None = None, *, thinking: str | None = None
    ) -> Self:
        reasoning = [ThinkingContent(thinking)] if thinking else []
        said = [TextContent(text)] if text else []
        return cls(Role.ASSISTANT, [*reasoning, *said, *(tool_calls or ())])

    @classmethod
    def tool_result(cls, tool_use_id: str, content: str, is_error: bool = False) -> Self:
        return cls(Role.TOOL, [ToolResultContent(tool_use_id, content, is_error)])

    def blocks(self, kind: type[C]) -> list[C]:
        return [block for block in self.content if isinstance(block, kind)]

    @property
    def text(self) -> str:
        """What was said, without reasoning, tool calls or tool output."""
        return "\n".join([block.text for block in self.content if isinstance(block, TextContent)])

    def to_dict(self, block_index: int = 0) -> dict[str, Any]:
        """An item of a row's `trace_messages`, which has room for one tool result."""
        item: dict[str, Any] = {"role": str(self.role), "content": self.text, "block_index": block_index}
        if len(self.content) == 1 and isinstance(self.content[0], TextContent) and not self.usage_metadata:
            return item
        if calls := self.blocks(ToolUseContent):
            item["tool_calls"] = [{"id": call.id, "name": call.name, "input": call.input} for call in calls]
        if results := self.blocks(ToolResultContent):
            item["content"] = "\n".join(result.content for result in results)
            item["tool_result"] = {"tool_use_id": results[0].tool_use_id, "is_error": results[0].is_error}
        if thoughts := self.blocks(ThinkingContent):
            whole = ThinkingContent("\n\n".join(thought.thinking for thought in thoughts), thoughts[-1].signature)
            item["thinking"] = asdict(whole)
        if self.usage_metadata:
            item["usage_metadata"] = self.usage_metadata
        return item

    @classmethod
    def from_dict(cls, item: Mapping[str, Any]) -> Self:
        text = item.get("content") or ""
        content: list[Content] = []
        if thought := item.get("thinking"):
            content.append(ThinkingContent(thought["thinking"], thought.get("signature")))
        if result := item.get("tool_result"):
            content.append(ToolResultContent(result["tool_use_id"], text, result.get("is_error", False)))
        elif text:
            content.append(TextContent(text))
        calls = item.get("tool_calls") or ()
        content.extend(ToolUseContent(call["id"], call["name"], call.get("input") or {}) for call in calls)
        return cls(Role(item["role"]), content, item.get("usage_metadata"))


# A trace is everything that an answerer said and did. This writes one as text and finds the answer in it.
AI_HEADER = "--- AI Message ---"
# How LangChain begins the message that it leaves in place of a reply that never came.
GAVE_UP = "Model call failed after "

_PROMPT_ROLES = (Role.SYSTEM, Role.USER)
# The lookbehind stands for "^". A pattern that starts with a fixed text is found several times as fast.
_HEADER = re.compile(
    r"--- (?<![^\n]--- )(AI Message|Thinking|Tool Message(?: \(call_id: .*\))?) ---[ \t\r]*$", re.MULTILINE
)
_TOOL_CALLS = re.compile(r"^Tool Calls:\r?\n +\S.* \(call_", re.MULTILINE)
# How each family of models opens and closes its reasoning.
_WRAPPERS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",
    "[THINK]": "[/THINK]",
    "<seed:think>": "</seed:think>",
    "\u25c1think\u25b7": "\u25c1/think\u25b7",
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|START_THINKING|>": "<|END_THINKING|>",
    "<|channel>thought": "<channel|>",
    "<|channel|>analysis<|message|>": "<|end|><|start|>assistant<|channel|>final<|message|>",
}
_OPENING, _CLOSING = ("|".join(map(re.escape, tags)) for tags in (_WRAPPERS, _WRAPPERS.values()))
# There is a pattern for each first character, so that these too start with a fixed text.
_TAGS = [
    re.compile("|".join(map(re.escape, tags))) for _, tags in groupby(sorted(chain(*_WRAPPERS.items())), itemgetter(0))
]
# Tags in backticks match without a group: there the model is writing about them.
_THINK_TAG = re.compile(
    rf"`(?:{_OPENING}|{_CLOSING}|(?:{_OPENING})[^`\n]{{0,200}}(?:{_CLOSING}))`|(?P<opens>{_OPENING})|(?P<closes>{_CLOSING})"
)
_SUSPECT = re.compile(
    r"\b(error|failed|exception|traceback|stack\s+trace|404|500|502|503|timeout|invalid|unauthorized|forbidden"
    r"|not\s+found|cannot|unable\s+to)\b",
    re.IGNORECASE,
)


class NoFinalMessageError(ValueError):
    """The trace does not end with something that the answerer said."""


def render_trace(messages: Iterable[Message]) -> str:
    """A row's `raw_llm_response`. The prompt is left out."""
    return "\n\n".join(block for message in messages if message.role not in _PROMPT_ROLES for block in _blocks(message))


def _blocks(message: Message) -> Iterator[str]:
    for thought in message.blocks(ThinkingContent):
        yield f"--- Thinking ---\n{thought.thinking}"
    if message.role == Role.ASSISTANT:
        calls = "\n".join(map(_call_lines, message.blocks(ToolUseContent)))
        parts = [message.text, calls and f"Tool Calls:\n{calls}"]
        yield f"{AI_HEADER}\n" + "\n\n".join(filter(None, parts))
    for result in message.blocks(ToolResultContent):
        flag = "[ERROR] " if result.is_error else ""
        yield f"--- Tool Message (call_id: {result.tool_use_id}) ---\n{flag}{result.content}"


def _call_lines(call: ToolUseContent) -> str:
    arguments = f"\n   Args: {call.input!r}" if call.input else ""
    return f"  {call.name} (call_{call.id})\n   Call ID: {call.id}{arguments}"


def to_trace_dicts(messages: Iterable[Message]) -> list[dict[str, Any]]:
    """A row's `trace_messages` or `conversation_context`."""
    return [message.to_dict(index) for index, message in enumerate(messages)]


def blocks_as_text(message: Message) -> Iterator[tuple[str, str]]:
    """The kind and the text of each block but reasoning."""
    for block in message.content:
        match block:
            case TextContent():
                yield "text", block.text
            case ToolUseContent():
                yield "tool_use", f"{block.name}({block.input!r})"
            case ToolResultContent():
                yield "tool_result", block.content


def spoken(messages: Iterable[Message]) -> list[Message]:
    """The user's messages and the replies to them, without tool traffic. Some providers refuse an empty message."""
    said = (m for m in messages if m.role in (Role.USER, Role.ASSISTANT) and not m.blocks(ToolUseContent))
    return [Message(message.role, [TextContent(message.text or "(no answer)")]) for message in said]


def final_message(trace: str, messages: Sequence[Mapping[str, Any]] | None = None) -> str:
    """The answerer's last words, without reasoning or tool calls.

    `messages` are trusted over `trace`, in which an answer can imitate a header.
    """
    answer, reasoning, closed = split_reasoning(_last_of_messages(messages) if messages else _last_of_text(trace))
    if answer := answer.strip():
        return answer
    if not closed:
        raise NoFinalMessageError("the answer was cut off during its reasoning")
    raise NoFinalMessageError("the answer holds only reasoning" if reasoning else "the answer is empty")


def _last_of_messages(messages: Sequence[Mapping[str, Any]]) -> str:
    last = next((item for item in reversed(messages) if item.get("role") not in _PROMPT_ROLES), None)
    if last is None or last.get("role") != Role.ASSISTANT:
        raise NoFinalMessageError("the trace does not end with an AI message")
    return "\n".join(text_parts(last.get("content")))


def _last_of_text(trace: str) -> str:
    *before, last = _HEADER.split(trace)
    if not before:
        return trace
    if before[-1] != "AI Message":
        raise NoFinalMessageError("the trace does not end with an AI message")
    return _TOOL_CALLS.split(last, maxsplit=1)[0]


def without_reasoning(trace: str, messages: Sequence[Mapping[str, Any]] = ()) -> str:
    """The trace as checks and judges may see it. One that holds no reasoning is returned unchanged."""
    if not has_reasoning_tags(trace) and "--- Thinking ---" not in trace:
        return trace
    if any(item.get("thinking") for item in messages):
        trace = render_trace(Message.from_dict({**item, "thinking": None}) for item in messages)
    opening, *parts = _HEADER.split(trace)
    blocks = [split_reasoning(opening)[0].strip()]
    for header, body in zip(parts[::2], parts[1::2], strict=True):
        if header != "Thinking":
            blocks.append(f"--- {header} ---\n{(split_reasoning(body)[0] if header == 'AI Message' else body).strip()}")
    return "\n\n".join(filter(None, blocks))


def without_headers(trace: str) -> str:
    """What was said and done, without the lines that we put before each message."""
    opening, *parts = _HEADER.split(trace)
    return "\n\n".join(filter(None, (part.strip() for part in (opening, *parts[1::2])))) if parts else trace


def text_parts(content: object) -> Iterator[str]:
    """The text of a provider's message, whose content is a string or a list of strings and typed blocks."""
    for part in content if isinstance(content, list) else [content]:
        if isinstance(part, str):
            yield part
        elif isinstance(part, dict) and part.get("type") == "text":
            yield str(part.get("text", ""))


def has_reasoning_tags(text: str) -> bool:
    return any(tags.search(text) for tags in _TAGS)


def split_reasoning(text: str) -> tuple[str, str, bool]:
    """Separate `<think>` blocks and their like: (answer, reasoning, whether the last block was closed).

    Some chat templates put the opening tag in the prompt, so all that precedes a lone closing tag is reasoning.
    An opening tag in mid-sentence that is never closed is only a word.
    """
    if not has_reasoning_tags(text):
        return text, "", True
    answer: list[str] = []
    reasoning: list[str] = []
    start, opening = 0, None
    for tag in _THINK_TAG.finditer(text):
        if tag["opens"]:
            opening = opening or tag
        elif tag["closes"]:
            if opening:
                answer.append(text[start : opening.start()])
                reasoning.append(text[opening.end() : tag.start()])
            else:
                reasoning += [*answer, text[start : tag.start()]]
                answer.clear()
            start, opening = tag.end(), None
    closed = True
    if opening and not text[start : opening.start()].rpartition("\n")[2].strip():
        closed = False
        reasoning.append(text[opening.end() :])
        text = text[: opening.start()]
    if not reasoning:
        return text, "", True
    thoughts = filter(None, map(str.strip, reasoning))
    return "".join([*answer, text[start:]]).strip(), "\n\n".join(thoughts), closed


def agent_metrics(messages: Sequence[Message]) -> dict[str, Any]:
    """A row's `agent_metrics`. The counts of tools appear when one was called."""
    metrics = {"iterations": sum(message.role == Role.ASSISTANT for message in messages), "limit_reached": False}
    calls = [call for message in messages for call in message.blocks(ToolUseContent)]
    if not calls:
        return metrics
    names = {call.id: call.name for call in calls}
    results = [result for message in messages for result in message.blocks(ToolResultContent)]
    suspects = [result.tool_use_id for result in results if result.is_error or _SUSPECT.search(result.content)]
    counts = Counter(call.name for call in calls)
    return metrics | {
        "tool_calls": len(calls),
        "tools_used": sorted(counts),
        "tool_call_counts": dict(counts),
        "suspect_failed_tool_calls": len(suspects),
        "suspect_failed_tools": sorted({names[call_id] for call_id in suspects if call_id in names}),
    }
