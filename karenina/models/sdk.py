"""What the routes through the providers' SDKs share: their HTTP client, their errors, and Anthropic's messages."""

import json
import re
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator
from contextlib import aclosing, suppress
from dataclasses import replace
from importlib import import_module
from typing import Any, TypeAlias, cast
from urllib.request import getproxies

import httpx2

from karenina.models.openai import proxy_for
from karenina.models.replies import (
    LARGEST_REPLY,
    TransportError,
    ended_early,
    garbled,
    http_error,
    inner_error,
    reply_of,
    take_content,
    take_finish,
    too_large,
    type_names,
)
from karenina.models.types import Kind, PartialReply
from karenina.schemas.messages import Message, ToolUseContent
from karenina.schemas.usage import Usage

# Without a key of its own, an SDK finds the provider's, and sends it to whatever address it was given.
NO_KEY = "no-key"


def http_client(sdk: str, *on_response: Callable[[httpx2.Response], Awaitable[None]]) -> httpx2.AsyncClient:
    # aiohttp takes less CPU than the default client, and reads a limit of 0 as none.
    client: httpx2.AsyncClient = import_module(sdk).DefaultAioHttpClient(
        limits=httpx2.Limits(max_connections=0),
        # A redirect would take the prompt, and Anthropic's key header, to an address that nobody gave.
        follow_redirects=False,
        event_hooks={"request": [_check_proxy] if getproxies() else [], "response": [_limit_size, *on_response]},
    )
    return client


async def _check_proxy(request: httpx2.Request) -> None:
    """The client finds its proxy by itself, but would not refuse one that cannot be used."""
    proxy_for(str(request.url))


async def _limit_size(response: httpx2.Response) -> None:
    response.stream = _LimitedBody(cast("httpx2.AsyncByteStream", response.stream))


class _LimitedBody(httpx2.AsyncByteStream):
    def __init__(self, body: httpx2.AsyncByteStream) -> None:
        self._body = body

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size, pieces = 0, cast("AsyncGenerator[bytes]", aiter(self._body))
        async with aclosing(pieces):
            async for piece in pieces:
                if (size := size + len(piece)) > LARGEST_REPLY:
                    raise too_large()
                yield piece

    async def aclose(self) -> None:
        await self._body.aclose()


_STATUS_BY_TYPE = {
    "ModelAuthenticationError": 401,
    "ModelPermissionDeniedError": 403,
    "ModelNotFoundError": 404,
    "ContextOverflowError": 413,
    "ModelRateLimitError": 429,
    "RateLimitError": 429,
    "OverloadedError": 529,
    "ModelInvalidRequestError": 400,
    "ModelAPIError": 500,
    "InternalServerError": 500,
}
# The SDKs' aiohttp client reports a dropped connection as a timeout, so the first cause is asked first.
_KIND_BY_TYPE: dict[str, Kind] = {
    "SSLCertVerificationError": "stopped",
    **dict.fromkeys(("TimeoutError", "APITimeoutError", "ModelTimeoutError", "TimeoutException"), "timeout"),
    **dict.fromkeys(("ConnectionError", "ClientConnectionError", "ClientPayloadError", "TransportError"), "connection"),
    **dict.fromkeys(("APIConnectionError", "ModelConnectionError", "IncompleteStreamError"), "connection"),
}
_KIND_BY_WORDS: tuple[tuple[str, Kind], ...] = (
    (r"unexpected response type|null value for 'choices'|'NoneType' object", "server_error"),
    (r"\b(rate.?limit|overloaded|throttl)", "rate_limit"),
    (r"\b(timeout|timed out)\b", "timeout"),
    (r"\b(connection|network|dns)\b", "connection"),
)


def fault_of(error: Exception) -> TransportError:
    # An SDK wraps what our own HTTP client raises.
    if own := next((cause for cause in _causes(error) if isinstance(cause, TransportError)), None):
        return own
    names = type_names(error)
    return _reply_error(error, names) or _network_error(error, names) or _other_error(error, names)


def _reply_error(error: Exception, names: list[str]) -> TransportError | None:
    body = getattr(error, "body", None)
    status = getattr(error, "status_code", None) or getattr(error, "code", None)
    if isinstance(status, int) and status >= 300:
        headers = getattr(getattr(error, "response", None), "headers", None) or {}
        return http_error(status, body or str(error), headers, names)
    # ChatOpenAI raises ValueError with the error that it found inside a 200.
    if inner := body or next((argument for argument in error.args if isinstance(argument, dict)), None):
        return inner_error(inner, names)
    if status := next(filter(None, map(_STATUS_BY_TYPE.get, names)), None):
        return http_error(status, str(error), {}, names)
    return None


def _network_error(error: Exception, names: list[str]) -> TransportError | None:
    for cause in reversed(list(_causes(error))):
        if kind := next(filter(None, map(_KIND_BY_TYPE.get, type_names(cause))), None):
            what = "timed out" if kind == "timeout" else "the connection failed"
            return TransportError(kind, f"{what}: {cause}", type_names=[*names, *type_names(cause)])
    return None


def _other_error(error: Exception, names: list[str]) -> TransportError:
    text = f"{type(error).__name__}: {error}"
    if "No generation chunks" in text:
        return ended_early(names)
    if isinstance(error, LookupError | AttributeError | json.JSONDecodeError | UnicodeDecodeError):
        return TransportError("server_error", f"the reply is not a chat completion: {text}", type_names=names)
    for words, kind in _KIND_BY_WORDS:
        if re.search(words, text, re.IGNORECASE):
            return TransportError(kind, text, type_names=names)
    # The client would not send this, as ChatAnthropic will not send a temperature to some models.
    return TransportError("stopped", text, status=400, cause="setting", type_names=names)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


Json: TypeAlias = dict[str, Any]

_STREAMED = {"text": ("text",), "thinking": ("thinking", "signature")}


class MessageReader:
    """Reads Anthropic's reply, whole or streamed, into a `PartialReply`."""

    def __init__(self, draft: PartialReply) -> None:
        self._draft = draft
        self._message: Json = {}

    def read_whole(self, body: bytes) -> None:
        text = body.decode(errors="replace")
        try:
            self._message = json.loads(text)
            if error := self._message.get("error"):
                raise inner_error(error)
            self._message["content"] = self._message["content"] or []
            take_content(self._message["content"], self._draft)
            self._end()
        except (ValueError, TypeError, AttributeError, LookupError, RecursionError):
            raise garbled(text) from None

    def read_event(self, event: Json) -> None:
        self._draft.hear()
        match event["type"]:
            case "message_start":
                self._message = event["message"] | {"content": []}
            case "content_block_start":
                self._message["content"].append(event["content_block"])
                take_content([event["content_block"]], self._draft)
            case "content_block_delta":
                self._extend(self._message["content"][event["index"]], event["delta"])
            case "message_delta":
                counted = {name: count for name, count in (event.get("usage") or {}).items() if count is not None}
                self._message |= event["delta"] | {"usage": (self._message.get("usage") or {}) | counted}
                self._end()

    def whole(self) -> Json:
        if self._draft.finish is None:
            raise ended_early()
        return self._message

    def _extend(self, block: Json, delta: Json) -> None:
        for name, piece in delta.items():
            if name != "type" and isinstance(piece, str):
                block[name] = (block.get(name) or "") + piece
        take_content([delta | {"type": block["type"]}], self._draft)

    def _end(self) -> None:
        for block in self._message["content"]:
            # The arguments of a call that was cut off are no JSON, and stay empty.
            with suppress(KeyError, ValueError):
                block["input"] = json.loads(block.pop("partial_json"))
        self._draft.usage = _usage(self._message.get("usage") or {})
        take_finish(self._message.get("stop_reason") or "stop", self._draft)


def _usage(counts: Json) -> Usage | None:
    if counts.get("input_tokens") is None or counts.get("output_tokens") is None:
        return None
    read, written = (counts.get(f"cache_{kind}_input_tokens") or 0 for kind in ("read", "creation"))
    thought = (counts.get("output_tokens_details") or {}).get("thinking_tokens") or 0
    whole_input = counts["input_tokens"] + read + written
    return Usage(whole_input, counts["output_tokens"], read, thought, cache_write_tokens=written)


def as_stream(message: Json) -> str:
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in _events(message))


def _events(message: Json) -> Iterator[Json]:
    ending = {name: value for name, value in message.items() if name.startswith("stop_")}
    usage = {"input_tokens": 0, "output_tokens": 0} | (message.get("usage") or {})
    yield {"type": "message_start", "message": message | dict.fromkeys(ending) | {"content": [], "usage": usage}}
    for index, block in enumerate(message["content"]):
        names = _STREAMED.get(block["type"], ())
        empty: Json = dict.fromkeys(names, "")
        deltas = [{"type": f"{name}_delta", name: block.get(name) or ""} for name in names]
        if block["type"] == "tool_use":
            empty, deltas = {"input": {}}, [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": ending, "usage": usage}
    yield {"type": "message_stop"}


def traced(message: Json, names: dict[str, str] | None = None) -> Message:
    """A message as the trace holds it. `names` has the trace's name for each tool that the model knows by another."""
    take_content(message["content"], draft := PartialReply(finish="stop"))
    reply = reply_of(draft, 0)
    calls = [
        ToolUseContent(block["id"], (names or {}).get(block["name"], block["name"]), block["input"])
        for block in message["content"]
        if block["type"] == "tool_use"
    ]
    said, usage = Message.assistant(reply.text, calls, thinking=reply.reasoning), _usage(message.get("usage") or {})
    return replace(said, usage_metadata=_usage_metadata(usage)) if usage else said


def _usage_metadata(usage: Usage) -> Json:
    """The usage in LangChain's shape, which the other interfaces' traces have."""
    return {
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
        "total_tokens": usage.input_tokens + usage.output_tokens,
        "input_token_details": {"cache_read": usage.cached_tokens, "cache_creation": usage.cache_write_tokens},
        "output_token_details": {"reasoning": usage.reasoning_tokens},
    }
