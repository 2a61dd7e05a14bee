"""Any provider that LangChain has a chat model for."""

from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import aclosing, contextmanager
from contextvars import ContextVar
from copy import copy
from typing import Any, Self

import httpx2
from langchain.chat_models import init_chat_model
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage
from langchain_core.messages.ai import UsageMetadata
from pydantic import ValidationError

from karenina.encoding import to_json
from karenina.models.openai import CompletionReader, cache_options, response_format, strict_schema, with_breakpoint
from karenina.models.replies import (
    TransportError,
    billed_output,
    cut_if_running_on,
    ended_early,
    garbled,
    take_content,
    take_finish,
)
from karenina.models.sdk import NO_KEY, Json, MessageReader, fault_of, http_client
from karenina.models.types import Call, File, PartialReply
from karenina.schemas.usage import Usage

_MESSAGES: dict[str, type[BaseMessage]] = {"system": SystemMessage, "user": HumanMessage, "assistant": AIMessage}
# The providers whose clients we know well enough to tune, and the SDK under each.
_SDKS = {"openai": "openai", "azure_openai": "openai", "anthropic": "anthropic"}
_MAX_TOKENS_OPTIONS = {"ollama": "num_predict"}
_FOR_THE_SDK = ("stream", "stream_options", "extra_headers", "extra_query", "timeout")
_BARE_CALL = Call([], None, None, None, "max_tokens", stream=False, stream_usage=False)


class LangChainTransport:
    def __init__(
        self, provider: str, model: str, base_url: str | None, key: str | None, options: dict[str, Any]
    ) -> None:
        self._provider = provider
        self._model = model
        self._sdk = _SDKS.get(provider)
        self._http: httpx2.AsyncClient | None = None
        self._chats: dict[tuple[object, ...], BaseChatModel] = {}
        self._variants: dict[tuple[str, bool], Self] = {}
        self._is_endpoint = False
        # A cache would give every replicate the first one's answer.
        self._options: dict[str, Any] = {**options, "cache": False}
        if base_url:
            self._options["base_url"] = base_url
        if key or (base_url and provider in ("openai", "anthropic")):
            self._options["api_key"] = key or NO_KEY
        if provider == "anthropic" and options.get("effort"):
            self._options.setdefault("thinking", {"type": "adaptive", "display": "summarized"})
        if self._sdk:
            self._tune(self._sdk)
        # Building a chat model does the slow imports, and finds bad options, before any call.
        if "max_retries" in type(self._build({})).model_fields:
            self._options["max_retries"] = 0

    def variant(self, model: str, *, as_endpoint: bool) -> Self:
        """A model on the same connections. `as_endpoint` reads the options as `EndpointTransport` does."""
        if (model, as_endpoint) not in self._variants:
            other = self._variants[model, as_endpoint] = copy(self)
            other._model, other._chats, other._is_endpoint = model, {}, as_endpoint
        return self._variants[model, as_endpoint]

    @property
    def chat(self) -> BaseChatModel:
        """The chat model, for a library to learn what it can do. Calls go through `send` or `exchange`."""
        return self._chat_for(_BARE_CALL)

    async def send(self, call: Call, draft: PartialReply) -> None:
        with kept_bodies() as bodies:
            try:
                await self._send(call, draft)
            except TransportError:
                if not (self._sdk and bodies) or draft.text or draft.reasoning:
                    raise
                read_body(self._sdk, bodies[-1], draft)

    async def exchange(
        self, call: Call, draft: PartialReply, ask: Callable[[BaseChatModel], Awaitable[AIMessage]]
    ) -> AIMessage:
        """Make a call as `send` does, but through `ask`, which has messages and tools of its own."""
        with kept_bodies() as bodies:
            try:
                message = await ask(self._ready_for(call, draft))
            except TransportError:
                raise
            except Exception as error:  # noqa: BLE001
                if self._sdk and bodies:
                    read_body(self._sdk, bodies[-1], PartialReply())
                    raise garbled(bodies[-1].decode(errors="replace")) from None
                raise fault_of(error) from None
        take_message(message, draft)
        draft.finish = draft.finish or "stop"
        return message

    async def close(self) -> None:
        if self._http:
            await self._http.aclose()

    def body(self, call: Call) -> Json:
        """What the chat model would post. Only OpenAI's and Anthropic's are asked, which both have this method."""
        chat: Any = self._chat_for(call)
        payload: Json = chat._get_request_payload(self._messages(call), **self._structure(call))
        if "messages" not in payload:
            raise TransportError("stopped", "it uses OpenAI's Responses API, and batches here use chat completions")
        payload |= payload.pop("extra_body", None) or {}
        return {name: value for name, value in payload.items() if name not in _FOR_THE_SDK}

    def sdk_client(self) -> Any:
        chat: Any = self.chat
        return chat.root_client if self._sdk == "openai" else chat._client

    def _messages(self, call: Call) -> list[BaseMessage]:
        mark = {"cache_control": {"type": "ephemeral"}} if self._sdk == "anthropic" else None
        marked = with_breakpoint(call.with_files(_part), call, mark)
        return [_MESSAGES[message["role"]](content=message["content"]) for message in marked]

    async def _send(self, call: Call, draft: PartialReply) -> None:
        try:
            chat = self._ready_for(call, draft)
            messages = self._messages(call)
            if call.stream:
                await self._stream(chat.astream(messages, **self._structure(call)), draft)
            else:
                take_message(await chat.ainvoke(messages, **self._structure(call)), draft)
                draft.finish = draft.finish or "stop"
        except TransportError:
            raise
        # Each provider's package has errors of its own, and they share no base.
        except Exception as error:  # noqa: BLE001
            if not take_unparsed(error, draft) and draft.finish is None:
                raise fault_of(error) from None

    def _tune(self, sdk: str) -> None:
        # The caller's deadline is the only timer, since it alone allows for a blocked event loop.
        self._options |= {"stream_chunk_timeout": None, "require_finish_signal": False}
        if self._options.keys().isdisjoint({"http_async_client", "async_client", f"{sdk}_proxy"}):
            self._http = self._options["http_async_client"] = http_client(sdk, keep_body)

    def _build(self, settings: dict[str, Any]) -> BaseChatModel:
        try:
            return _chat_model(self._provider, self._model, self._options | settings, self._is_endpoint)
        except ValidationError as error:
            # Not pydantic's own message, which quotes parts of the options and so of the key.
            problems = (" ".join([*map(str, problem["loc"]), problem["msg"]]) for problem in error.errors())
            raise TransportError("stopped", "; ".join(problems)) from None
        except Exception as error:  # noqa: BLE001
            raise TransportError("stopped", f"{type(error).__name__}: {error}") from None

    def _ready_for(self, call: Call, draft: PartialReply) -> BaseChatModel:
        chat = self._chat_for(call)
        if call.temperature is not None and getattr(chat, "temperature", 0) is None and not self._is_endpoint:
            draft.warnings.append("the model takes no temperature, so none was sent")
        return chat

    def _chat_for(self, call: Call) -> BaseChatModel:
        """The chat model for a call's settings, since not every provider takes them with the call."""
        key = (call.temperature, call.max_tokens, call.max_tokens_name, call.stream_usage)
        if key not in self._chats:
            self._chats[key] = self._build(self._settings(call))
        return self._chats[key]

    def _settings(self, call: Call) -> dict[str, Any]:
        settings: dict[str, Any] = {}
        if self._sdk:
            settings["stream_usage"] = call.stream_usage and self._options.get("stream_usage", True)
        if self._sdk or call.temperature is not None:
            settings["temperature"] = call.temperature
        if call.max_tokens is None:
            return settings
        if self._provider == "openai" and call.max_tokens_name == "max_tokens":
            # ChatOpenAI renames it anywhere else.
            return settings | {"extra_body": {"max_tokens": call.max_tokens, **(self._options.get("extra_body") or {})}}
        option = _MAX_TOKENS_OPTIONS.get(self._provider, "max_tokens")
        return settings | {option: self._options.get(option, call.max_tokens)}

    def _structure(self, call: Call) -> dict[str, Any]:
        """Plain calls, because `with_structured_output` completes cut-off JSON."""
        if call.schema is None or self._sdk is None:
            return cache_options(call) if self._sdk == "openai" else {}
        if self._sdk == "openai":
            return {"response_format": response_format(call.schema), **cache_options(call)}
        # Anthropic's SDK would close a free-form object, leaving the judge only `{}` to say.
        strict = strict_schema(call.schema)
        return {"response_format": strict} if strict else {}

    async def _stream(self, chunks: Any, draft: PartialReply) -> None:
        async with aclosing(chunks):
            async for chunk in chunks:
                take_message(chunk, draft)
                if cut_if_running_on(draft):
                    break
        if draft.finish is None and self._sdk:
            raise ended_early()
        draft.finish = draft.finish or "stop"


def _part(file: File) -> dict[str, Any]:
    kind = {"type": "image"} if file.is_image else {"type": "file", "extras": {"filename": file.name}}
    return {**kind, "base64": file.data, "mime_type": file.media_type}


def _chat_model(provider: str, model: str, options: dict[str, Any], is_endpoint: bool) -> BaseChatModel:
    if provider == "openai":
        from karenina.models.langchain_openai import endpoint_chat, openai_chat

        if is_endpoint:
            return endpoint_chat(model, options, has_key=options.get("api_key") != NO_KEY)
        return openai_chat(model, options)
    chat: BaseChatModel = init_chat_model(model, model_provider=provider, **options)
    return chat


_FINISH_KEYS = ("finish_reason", "stop_reason", "done_reason", "stopReason")
# ChatAnthropic reports cache writes by their lifetime when the API does, and then sets `cache_creation` to 0.
_BY_LIFETIME = ("ephemeral_5m_input_tokens", "ephemeral_1h_input_tokens")


def take_message(message: AIMessage, draft: PartialReply) -> None:
    draft.hear()
    take_content(message.content, draft)
    if reasoning := message.additional_kwargs.get("reasoning_content"):
        draft.reasoning.append(str(reasoning))
    if refusal := message.additional_kwargs.get("refusal"):
        draft.text.append(str(refusal))
        draft.has_declined = True
    if message.usage_metadata:
        draft.usage = _added(draft.usage or Usage(0, 0), message.usage_metadata)
    if facts := message.response_metadata:
        common = facts.get("normalized_finish_reason")
        own = next(filter(None, map(facts.get, _FINISH_KEYS)), None)
        if reason := common if common in ("length", "refusal", "content_filter") else own or common:
            take_finish(str(reason), draft)
        draft.service_tier = facts.get("service_tier") or draft.service_tier


def take_unparsed(error: Exception, draft: PartialReply) -> bool:
    """Given a schema, OpenAI's SDK raises for a cut-off or filtered reply. That is still a reply, and was paid for."""
    if type(error).__name__ not in ("LengthFinishReasonError", "ContentFilterFinishReasonError"):
        return False
    if completion := getattr(error, "completion", None):
        CompletionReader(draft).read_whole(to_json(completion.model_dump(warnings=False)))
    draft.finish = draft.finish or "refusal"
    return True


def _added(usage: Usage, more: UsageMetadata) -> Usage:
    sent, received = more.get("input_token_details", {}), more.get("output_token_details", {})
    written = _count(sent, "cache_creation") or _count(sent, *_BY_LIFETIME)
    reasoning = _count(received, "reasoning")
    billed = billed_output(more["input_tokens"], more["output_tokens"], more.get("total_tokens"), reasoning)
    return Usage(
        usage.input_tokens + more["input_tokens"],
        usage.output_tokens + billed,
        usage.cached_tokens + _count(sent, "cache_read"),
        usage.reasoning_tokens + reasoning,
        cache_write_tokens=usage.cache_write_tokens + written,
    )


def _count(details: Mapping[str, Any], *kinds: str) -> int:
    """ChatOpenAI puts a service tier before the kind, as in `flex_cache_read`."""
    return sum(count or 0 for name, count in details.items() if name.endswith(kinds))


# Reading a 200 that an SDK could not: an error inside it, a proxy's page, or a whole reply in place of a stream. The
# SDKs raise for these without saying what came, so an HTTP hook keeps the body.
_BODIES: ContextVar[list[bytes]] = ContextVar("bodies")


@contextmanager
def kept_bodies() -> Iterator[list[bytes]]:
    """What `keep_body` sees during this task's call."""
    bodies: list[bytes] = []
    token = _BODIES.set(bodies)
    try:
        yield bodies
    finally:
        _BODIES.reset(token)


async def keep_body(response: httpx2.Response) -> None:
    if response.status_code == 200 and "event-stream" not in response.headers.get("content-type", ""):
        _BODIES.get().append(await response.aread())


def read_body(sdk: str, body: bytes, draft: PartialReply) -> None:
    """Write the reply into `draft`, or raise the TransportError that the body holds."""
    reader = CompletionReader(draft) if sdk == "openai" else MessageReader(draft)
    reader.read_whole(body)
