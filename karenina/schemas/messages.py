"""One turn of a conversation, whichever provider it came from."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from enum import StrEnum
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
