"""LangChain's agent with MCP tools, and the middleware that makes each of its calls a turn of a session."""

import asyncio
import sys
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from functools import partial
from itertools import takewhile
from typing import Any, TypeAlias
from uuid import uuid4
from weakref import WeakKeyDictionary

from langchain.agents import create_agent
from langchain.agents.middleware import (
    AgentMiddleware,
    AgentState,
    ModelRequest,
    ModelResponse,
    SummarizationMiddleware,
    ToolCallLimitMiddleware,
    ToolCallRequest,
    ToolRetryMiddleware,
)
from langchain.agents.middleware.summarization import DEFAULT_SUMMARY_PROMPT
from langchain.agents.middleware.tool_call_limit import ToolCallLimitExceededError
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import (
    AIMessage,
    AnyMessage,
    BaseMessage,
    HumanMessage,
    ToolCall,
    ToolMessage,
    get_buffer_string,
)
from langchain_core.messages.utils import count_tokens_approximately
from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool
from langgraph.errors import GraphRecursionError
from langgraph.types import Command

from karenina.agents.session import Session, Tool, ToolError
from karenina.interfaces import transport_name
from karenina.models.langchain import LangChainTransport, kept_bodies
from karenina.models.model import sendable
from karenina.models.providers import provider_of
from karenina.models.replies import reply_of
from karenina.models.types import Call, CallError, PartialReply, Reply
from karenina.schemas.config import (
    AgentLimitConfig,
    AgentMiddlewareConfig,
    PromptCachingConfig,
    SummarizationConfig,
    ToolRetryConfig,
)
from karenina.schemas.messages import Content, Message, Role, TextContent, ThinkingContent, ToolUseContent

_ASSUMED_CONTEXT = 100_000

_Middleware: TypeAlias = AgentMiddleware[Any, Any]


async def run(session: Session) -> None:
    settings, transport = session.config.agent_middleware or AgentMiddlewareConfig(), await transport_of(session)
    middleware = [
        *_prompt_caching(session, settings.prompt_caching),
        # Before the summary, which would drop results not yet recorded, and around the retries, to see only the last.
        Turns(session, transport, end_the_run=settings.tool_retry.on_failure == "raise"),
        _tool_limit(settings.limits),
        _tool_retry(settings.tool_retry),
        *await _summarization(session, transport, settings.summarization),
    ]
    tools = [langchain_tool(tool) for tool in session.tools]
    agent = create_agent(transport.chat, tools, system_prompt=session.task.system or None, middleware=middleware)
    await run_graph(session, agent, session.prompt())


def _tool_limit(limits: AgentLimitConfig) -> _Middleware:
    # LangChain's own "end" would put a closing message in the model's mouth.
    ends = limits.exit_behavior == "end"
    return ToolCallLimitMiddleware(run_limit=limits.tool_call_limit, exit_behavior="error" if ends else "continue")


def _tool_retry(retry: ToolRetryConfig) -> _Middleware:
    return ToolRetryMiddleware(
        max_retries=retry.max_retries,
        initial_delay=retry.initial_delay,
        backoff_factor=retry.backoff_factor,
        retry_on=(ToolError,),
        on_failure="error",
    )


async def _summarization(
    session: Session, transport: LangChainTransport, settings: SummarizationConfig
) -> list[_Middleware]:
    if not settings.enabled:
        return []
    tokens = settings.trigger_tokens
    if tokens is None:
        tokens = int(settings.trigger_fraction * (await context_size(session, transport) or _ASSUMED_CONTEXT))
    model = settings.model and settings.model.removeprefix(f"{provider_of(session.config) or 'openai'}:")
    writer = await transport_of(session, model)
    middleware: SummarizationMiddleware[Any, Any] = SummarizationMiddleware(
        transport.chat,
        trigger=("tokens", max(1, tokens)),
        # Given the bare function, LangChain swaps in a count of its own for each provider.
        token_counter=partial(count_tokens_approximately, chars_per_token=4),
        # By default only the last 4,000 tokens are summarised, and the question is lost.
        trim_tokens_to_summarize=None,
        summarizer=summarizer(session, writer, is_other=writer is not transport),
    )
    # The constructor refuses to keep none.
    middleware.keep = ("messages", settings.keep_messages)
    return [middleware]


def _prompt_caching(session: Session, settings: PromptCachingConfig) -> list[_Middleware]:
    if not settings.enabled:
        return []
    if provider_of(session.config) == "anthropic":
        from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware as Caching

        return [Caching(ttl=settings.ttl, min_messages_to_cache=settings.min_messages_to_cache)]
    problem = 'prompt_caching works only with the interface "langchain" and the provider "anthropic"'
    if settings.unsupported_model_behavior == "raise":
        raise session.model.guard.refuse(f'{problem}. Set its "enabled" to false.')
    # It is on by default, so only somebody who changed it has asked for it.
    if settings.unsupported_model_behavior == "warn" and settings.model_dump() != PromptCachingConfig().model_dump():
        session.meter.warn(f"{session.model.name}: {problem}")
    return []


_QUOTED_CHARACTERS = 500


class Turns(AgentMiddleware[Any, Any]):
    """Middleware that sends each model call through the session. An agent and its subagents share one.

    A tool's failure goes to the model, unless failures `end_the_run`.
    """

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

        async def send(call: Call, draft: PartialReply) -> tuple[AIMessage, Reply]:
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
    """An MCP tool for LangChain. A StructuredTool would take an argument named `config` for its own."""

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
    as_endpoint = transport_name(config.interface) == "openai"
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


_LISTING_SECONDS = 10
_LISTED_SIZES: WeakKeyDictionary[LangChainTransport, int | None] = WeakKeyDictionary()


def summarizer(
    session: Session, transport: LangChainTransport, prompt: str = DEFAULT_SUMMARY_PROMPT, *, is_other: bool = False
) -> Callable[[list[AnyMessage]], Coroutine[Any, Any, str]]:
    """The middleware that summarises a long conversation. Its calls are paid for, but are not turns or in the trace."""

    async def summarize(messages: list[AnyMessage]) -> str:
        request = prompt.format(messages=get_buffer_string(messages, format="xml"))

        async def send(call: Call, draft: PartialReply) -> str:
            # What another model refuses must not change what is sent to the answerer.
            call = call._replace(temperature=None, max_tokens=None) if is_other else call
            await transport.exchange(call, draft, lambda chat: chat.ainvoke(request))
            return reply_of(draft, 0).text

        return await session.turn(send, counts=False)

    return summarize


async def context_size(session: Session, transport: LangChainTransport) -> int | None:
    """The model's context in tokens: `max_context_tokens`, else what an OpenAI-compatible endpoint says of it."""
    config = session.config
    is_endpoint = config.interface == "openai_endpoint" or (
        config.endpoint_base_url and provider_of(config) == "openai"
    )
    if config.max_context_tokens or not is_endpoint:
        return config.max_context_tokens
    if transport not in _LISTED_SIZES:
        with session.clock.stopped():
            await _ask_for_size(transport, config.model_name)
    return _LISTED_SIZES.get(transport)


async def _ask_for_size(transport: LangChainTransport, model: str) -> None:
    from openai import APIConnectionError, APIError, InternalServerError, RateLimitError

    chat: Any = transport.chat
    try:
        with kept_bodies():
            listing = chat.root_async_client.models.list(extra_headers=chat.model_kwargs.get("extra_headers"))
            async with asyncio.timeout(_LISTING_SECONDS):
                models = (await listing).data
        size = next(listed.max_model_len for listed in models if listed.id == model)
    except (APIConnectionError, InternalServerError, RateLimitError):
        # The next answer asks again.
        return
    except (APIError, TimeoutError, StopIteration, AttributeError, TypeError, ValueError):
        size = None
    _LISTED_SIZES[transport] = size if isinstance(size, int) and size > 0 else None
