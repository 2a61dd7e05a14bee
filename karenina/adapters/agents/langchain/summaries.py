"""Summaries of a LangChain agent's long conversation: how large its context is, and the call that writes one."""

import asyncio
from collections.abc import Callable, Coroutine
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

from langchain.agents.middleware.summarization import DEFAULT_SUMMARY_PROMPT
from langchain_core.messages import AnyMessage, get_buffer_string

from karenina.adapters.agents.session import Session
from karenina.adapters.content import reply_of
from karenina.adapters.langchain.transport import LangChainTransport
from karenina.adapters.langchain.whole_bodies import kept_bodies
from karenina.adapters.port import Call, Draft
from karenina.adapters.settings import provider_of

_LISTING_SECONDS = 10
_LISTED_SIZES: WeakKeyDictionary[LangChainTransport, int | None] = WeakKeyDictionary()


def summarizer(
    session: Session, transport: LangChainTransport, prompt: str = DEFAULT_SUMMARY_PROMPT, *, is_other: bool = False
) -> Callable[[list[AnyMessage]], Coroutine[Any, Any, str]]:
    """Its calls are paid for like any other, but are neither turns nor part of the trace."""

    async def summarize(messages: list[AnyMessage]) -> str:
        request = prompt.format(messages=get_buffer_string(messages, format="xml"))

        async def send(call: Call, draft: Draft) -> str:
            # What another model refuses must not change what is sent to the answerer.
            call = replace(call, temperature=None, max_tokens=None) if is_other else call
            await transport.exchange(call, draft, lambda chat: chat.ainvoke(request))
            return reply_of(draft, 0).text

        return await session.turn(send, counts=False)

    return summarize


async def context_size(session: Session, transport: LangChainTransport) -> int | None:
    """In tokens: `max_context_tokens`, else what an OpenAI-compatible endpoint says of its model."""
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
