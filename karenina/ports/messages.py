"""Messages and their content blocks."""

from karenina.schemas.messages import (
    Content,
    Message,
    Role,
    TextContent,
    ThinkingContent,
    ToolResultContent,
    ToolUseContent,
)

__all__ = ["Content", "Message", "Role", "TextContent", "ThinkingContent", "ToolResultContent", "ToolUseContent"]
