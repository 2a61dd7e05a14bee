"""What ties a LangChain agent to its session: every model call is a turn, and every message is recorded."""

import sys
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from itertools import takewhile
from typing import Any
from uuid import uuid4

from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, ModelResponse, ToolCallRequest
from langchain.agents.middleware.tool_call_limit import ToolCallLimitExceededError
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolCall, ToolMessage
from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool
from langgraph.errors import GraphRecursionError
from langgraph.types import Command

from karenina.adapters.agents.port import Tool, ToolError
from karenina.adapters.agents.session import Session
from karenina.adapters.content import reply_of
from karenina.adapters.dialect import sendable
from karenina.adapters.langchain.transport import LangChainTransport
from karenina.adapters.port import Call, CallError, Draft, Reply
from karenina.schemas.messages import Content, Message, Role, TextContent, ThinkingContent, ToolUseContent

_QUOTED_CHARACTERS = 500


class Turns(AgentMiddleware[Any, Any]):
    """One serves an agent and its subagents. A tool's failure goes to the model, unless failures `end_the_run`."""

    def __init__(self, session: Session, transport: LangChainTransport, *, end_the_run: bool = False) -> None:
        self._session, self._transport, self._end_the_run = session, transport, end_the_run
        self._unanswered: Counter[str] = Counter()
        self._malformed: dict[str, str] = {}

    async def abefore_model(self, state: AgentState[Any], runtime: Any) -> None:
        """Other middleware answers the calls that it refuses, and those never reach `awrap_tool_call`."""
        latest = takewhile(lambda message: isinstance(message, ToolMessage), reversed(state["messages"]))
        self._record_results(list(latest)[::-1])

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> AIMessage:
        async def ask(chat: BaseChatModel) -> AIMessage:
            response = await handler(request.override(model=chat))
            return next(message for message in response.result if isinstance(message, AIMessage))

        async def send(call: Call, draft: Draft) -> tuple[AIMessage, Reply]:
            message = await self._transport.exchange(call, draft, ask)
            reply = reply_of(draft, 0)
            draft.finish = reply.finish
            return message, reply

        message, reply = await self._session.turn(send)
        self._mend(message)
        self._unanswered.update(str(call["id"]) for call in message.tool_calls)
        self._session.record(_said(message, reply))
        return message

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[ToolMessage | Command[Any]]]
    ) -> ToolMessage | Command[Any]:
        call = request.tool_call
        try:
            problem = self._malformed.pop(str(call["id"]), None)
            result = _failed(call, problem) if problem else await handler(request)
        except ToolError as error:
            result = _failed(call, str(error))
            if self._end_the_run:
                self._record_results([result])
                why = self._session.model.redactor.line(f'the tool "{call["name"]}" failed: {error}')
                raise self._session.fail(CallError("rejected", why)) from None
        self._record_results((result.update or {}).get("messages", ()) if isinstance(result, Command) else [result])
        return result

    def _mend(self, message: AIMessage) -> None:
        """Make malformed calls into ones that fail. LangChain would end the run on them, with no answer."""
        # LangGraph takes a message with a known id for an edit, and some servers give every reply the same one.
        message.id = str(uuid4())
        for call in message.tool_calls:
            call["id"] = call["id"] or _new_id()
        for bad in message.invalid_tool_calls:
            call_id, quoted = bad["id"] or _new_id(), str(bad["args"])[:_QUOTED_CHARACTERS]
            message.tool_calls.append(ToolCall(name=bad["name"] or "unknown", args={}, id=call_id, type="tool_call"))
            self._malformed[call_id] = f"Error: the arguments should be a JSON object, but were: {quoted}"
        message.invalid_tool_calls = []

    def _record_results(self, messages: Sequence[BaseMessage]) -> None:
        for message in messages:
            if isinstance(message, ToolMessage) and self._unanswered[message.tool_call_id]:
                self._unanswered[message.tool_call_id] -= 1
                text = "\n".join(str(part.get("text", f"[{part['type']} left out]")) for part in message.content_blocks)
                self._session.record(Message.tool_result(message.tool_call_id, text, message.status == "error"))


class _McpTool(BaseTool):
    """Not a StructuredTool, which would take an argument named `config` for its own."""

    call: Callable[[dict[str, Any]], Awaitable[str]]

    def _run(self) -> str:
        raise NotImplementedError("MCP tools are async")

    async def _arun(self, /, **arguments: Any) -> str:
        return await self.call(arguments)


def langchain_tool(tool: Tool) -> BaseTool:
    schema: dict[str, Any] = {"properties": {}} | tool.schema
    return _McpTool(name=tool.name, description=tool.description, args_schema=schema, call=tool.call)


async def transport_of(session: Session, model: str | None = None) -> LangChainTransport:
    """The way to the session's model, or to another `model` of the same provider."""
    transport, config = await session.model.transport(), session.config
    assert isinstance(transport, LangChainTransport)
    as_endpoint = config.interface in ("openrouter", "openai_endpoint")
    return transport.variant(model or config.model_name, as_endpoint=as_endpoint)


async def run_graph(session: Session, agent: Runnable[Any, Any], prompt: str) -> None:
    """LangGraph's step limit is lifted, but a subagent keeps the 9,999 steps that it was built with."""
    try:
        await agent.ainvoke({"messages": [HumanMessage(sendable(prompt))]}, {"recursion_limit": sys.maxsize})
    except (GraphRecursionError, ToolCallLimitExceededError):
        session.reach_limit()


def _said(message: AIMessage, reply: Reply) -> Message:
    signatures = [block.get("signature") for block in message.content if isinstance(block, dict)]
    content: list[Content] = [
        *([ThinkingContent(reply.reasoning, next(filter(None, signatures), None))] if reply.reasoning else []),
        *([TextContent(reply.text)] if reply.text else []),
        *(ToolUseContent(str(call["id"]), call["name"], call["args"]) for call in message.tool_calls),
    ]
    return Message(Role.ASSISTANT, content, dict(message.usage_metadata) if message.usage_metadata else None)


def _failed(call: ToolCall, text: str) -> ToolMessage:
    # Anthropic refuses an error without text.
    return ToolMessage(text or "The tool failed.", tool_call_id=call["id"], name=call["name"], status="error")


def _new_id() -> str:
    return f"call_{uuid4().hex[:12]}"
