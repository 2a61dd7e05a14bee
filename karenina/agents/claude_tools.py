"""The interface `claude_tool` with MCP tools, on the Anthropic SDK's tool runner."""

import warnings
from typing import Any, cast

from anthropic import APIRequest, AsyncCallNext
from anthropic.lib import tools
from anthropic.types.beta import BetaMessage, BetaToolParam

from karenina.agents.session import Session, SessionOverError, Tool, ToolError
from karenina.models.anthropic import CACHED, ClaudeTransport, settings_of, system_of
from karenina.models.sdk import Json, traced
from karenina.models.types import Call, PartialReply
from karenina.schemas.messages import Message, ToolUseContent

# A model that calls a tool which does not exist is told so, and the trace shows it.
warnings.filterwarnings("ignore", "Tool '.*' not found in tool runner")


async def run(session: Session) -> None:
    transport = cast("ClaudeTransport", await session.model.transport())
    unanswered: list[ToolUseContent] = []

    async def take_turn(request: APIRequest, _: AsyncCallNext) -> Any:
        """Stands in for the runner's request, which could not be tried a second time."""

        async def send(call: Call, draft: PartialReply) -> Json:
            body = cast("Json", request.json) | settings_of(call) | {"stream": True, "cache_control": CACHED}
            return await transport.exchange(body, draft)

        message = await session.turn(send)
        session.record(said := traced(message))
        unanswered[:] = said.blocks(ToolUseContent)
        reply = BetaMessage.construct(**message)
        reply._request_id = reply._workspace_id = None
        return reply

    runner = transport.client.copy(middleware=[take_turn]).beta.messages.tool_runner(
        model=session.config.model_name,
        max_tokens=session.config.max_tokens,
        messages=[{"role": "user", "content": session.prompt()}],
        tools=[_Runnable(tool, session, unanswered) for tool in session.tools],
        # A thread would keep the conversation on the server, where a repeated request would be added twice.
        thread=False,
        **system_of(session.task.system),
    )
    async for reply in runner:
        if reply.stop_reason == "tool_use" and (results := await runner.generate_tool_call_response()):
            _record_refusals(session, cast("list[Json]", results["content"]), unanswered)


def _record_refusals(session: Session, results: list[Json], unanswered: list[ToolUseContent]) -> None:
    """The calls that reached no tool."""
    for result in results:
        if not session.is_over and any(call.id == result["tool_use_id"] for call in unanswered):
            session.record(Message.tool_result(result["tool_use_id"], str(result["content"]), is_error=True))


class _Runnable(tools.BetaAsyncBuiltinFunctionTool):
    def __init__(self, tool: Tool, session: Session, unanswered: list[ToolUseContent]) -> None:
        self._tool, self._session, self._unanswered = tool, session, unanswered

    def to_dict(self) -> BetaToolParam:
        return {"name": self._tool.name, "description": self._tool.description, "input_schema": self._tool.schema}

    async def call(self, input: object) -> str:
        # The runner does not say which call this is, but it makes them in order.
        call = next(call for call in self._unanswered if call.name == self._tool.name)
        self._unanswered.remove(call)
        try:
            text = await self._tool.call(call.input)
        except ToolError as error:
            self._session.record(Message.tool_result(call.id, str(error), is_error=True))
            raise tools.ToolError(str(error) or "The tool failed.") from None
        except SessionOverError:
            # The runner logs any other exception, and goes on all the same.
            raise tools.ToolError("The session is over.") from None
        self._session.record(Message.tool_result(call.id, text))
        return text
