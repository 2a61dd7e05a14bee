"""The agent of `langchain`, `openrouter` and `openai_endpoint`: LangChain's loop around the MCP tools."""

from functools import partial
from typing import Any, TypeAlias

from langchain.agents import create_agent
from langchain.agents.middleware import (
    AgentMiddleware,
    SummarizationMiddleware,
    ToolCallLimitMiddleware,
    ToolRetryMiddleware,
)
from langchain_core.messages.utils import count_tokens_approximately

from karenina.adapters.agents.langchain.summaries import context_size, summarizer
from karenina.adapters.agents.langchain.turns import Turns, langchain_tool, run_graph, transport_of
from karenina.adapters.agents.port import ToolError
from karenina.adapters.agents.session import Session
from karenina.adapters.langchain.transport import LangChainTransport
from karenina.adapters.settings import provider_of
from karenina.schemas.config import (
    AgentLimitConfig,
    AgentMiddlewareConfig,
    PromptCachingConfig,
    SummarizationConfig,
    ToolRetryConfig,
)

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
    agent = create_agent(transport.chat, tools, system_prompt=session.errand.system or None, middleware=middleware)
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
        raise session.model.gate.refuse(f'{problem}. Set its "enabled" to false.')
    # It is on by default, so only somebody who changed it has asked for it.
    if settings.unsupported_model_behavior == "warn" and settings.model_dump() != PromptCachingConfig().model_dump():
        session.meter.warn(f"{session.model.name}: {problem}")
    return []
