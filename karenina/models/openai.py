"""OpenAI-compatible servers, posted to directly: the SDKs cost several times the CPU a call."""

import asyncio
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any
from urllib.request import getproxies

import aiohttp
from yarl import URL

from karenina.encoding import from_json, quick_json
from karenina.models.replies import (
    LARGEST_REPLY,
    TransportError,
    billed_output,
    cut_if_running_on,
    ended_early,
    garbled,
    http_error,
    inner_error,
    take_content,
    take_finish,
    too_large,
    type_names,
)
from karenina.models.types import Call, File, PartialReply
from karenina.schemas.usage import Usage


class CompletionReader:
    """Writes one reply into a draft. `done` turns true at the end marker of a stream."""

    def __init__(self, draft: PartialReply) -> None:
        self._draft = draft
        self._unread = bytearray()
        self.done = False

    def read_whole(self, body: bytes) -> None:
        if not self._read(body, "message"):
            raise garbled(body.decode(errors="replace"))
        self._finish("stop")

    def read_events(self, data: bytes) -> None:
        """Take the next bytes of a stream, wherever they were cut."""
        self._unread += data
        if b"\n" not in data:
            return
        *lines, self._unread = self._unread.split(b"\n")
        for line in lines:
            if line.startswith(b"data:") and (payload := line[5:].strip()):
                if payload == b"[DONE]":
                    self._end_marker()
                else:
                    self._read(payload, "delta")

    def cut_if_running_on(self) -> bool:
        return cut_if_running_on(self._draft)

    def end_events(self) -> None:
        try:
            self.read_events(b"\n")
        except TransportError as fault:
            # A last line that cannot be read was torn, which is the connection's fault.
            if fault.status is not None:
                raise
        if self._draft.finish is None:
            raise ended_early()

    def _end_marker(self) -> None:
        self.done = True
        if self._draft.text or self._draft.reasoning:
            self._finish("stop")

    def _finish(self, reason: str) -> None:
        if self._draft.finish is None:
            take_finish(reason, self._draft)

    def _read(self, payload: bytes | bytearray, part: str) -> bool:
        """Take one part of a message from a payload, and return whether it was there."""
        self._draft.hear()
        try:
            data = from_json(payload)
            choice = (data.get("choices") or [{}])[0]
            if error := data.get("error") or choice.get("error") or (data.get("object") == "error" and data):
                raise inner_error(error)
            if usage := data.get("usage"):
                self._draft.usage = _usage(usage)
            self._draft.service_tier = data.get("service_tier") or self._draft.service_tier
            self._take(choice.get(part) or {})
            if reason := choice.get("finish_reason"):
                self._finish(reason)
        except (ValueError, TypeError, AttributeError, LookupError, RecursionError):
            raise garbled(payload.decode(errors="replace")) from None
        return bool(reason) or part in choice

    def _take(self, message: dict[str, Any]) -> None:
        if reasoning := reasoning_in(message):
            self._draft.reasoning.append(reasoning)
        if refusal := message.get("refusal"):
            self._draft.has_declined = True
            self._draft.text.append(str(refusal))
        if content := message.get("content"):
            take_content(content, self._draft)


def reasoning_in(message: dict[str, Any]) -> str:
    # vLLM renamed the second of these to the first, and sends both for now.
    reasoning = message.get("reasoning") or message.get("reasoning_content")
    return reasoning if isinstance(reasoning, str) else ""


def _usage(usage: dict[str, Any]) -> Usage | None:
    sent, received = usage.get("prompt_tokens"), usage.get("completion_tokens")
    if not isinstance(sent, int) or not isinstance(received, int):
        return None
    details = usage.get("prompt_tokens_details") or {}
    cached, written = int(details.get("cached_tokens") or 0), int(details.get("cache_write_tokens") or 0)
    reasoning = int((usage.get("completion_tokens_details") or usage).get("reasoning_tokens") or 0)
    received = billed_output(sent, received, usage.get("total_tokens"), reasoning)
    return Usage(sent, received, cached, reasoning, _charged(usage), written)


def _charged(usage: dict[str, Any]) -> float | None:
    """What OpenRouter says that it charged. With the user's own key, the provider's bill comes on top."""
    upstream = (usage.get("cost_details") or {}).get("upstream_inference_cost") if usage.get("is_byok") else 0
    cost = usage.get("cost")
    return float(cost + (upstream or 0)) if isinstance(cost, int | float) and 0 <= cost < 1e6 else None


_CONNECT_SECONDS = 30
# Under uvicorn's 5 s, so that we never send on a connection that vLLM is closing.
_IDLE_SECONDS = 4
_LINGER_SECONDS = 1

# `extra_kwargs` are written for LangChain's ChatOpenAI. These set up that client, and are not for the server.
CLIENT_OPTIONS = frozenset(
    {
        *("default_headers", "default_query", "organization", "openai_organization", "openai_proxy"),
        *("model_kwargs", "extra_body", "max_retries", "streaming", "stream_usage", "stream_chunk_timeout"),
        *("include_response_headers", "use_responses_api", "output_version", "tiktoken_model_name", "disabled_params"),
        *("http_client", "http_async_client", "callbacks", "cache", "rate_limiter", "verbose", "tags", "profile"),
    }
)


class EndpointTransport:
    def __init__(self, model: str, base_url: str, key: str | None, options: dict[str, Any]) -> None:
        self._base_url, self._key = base_url, key
        self._url = _url(base_url, options.get("default_query") or {})
        # Looked up once; aiohttp's `trust_env` would do it in a thread for every call, and by other rules.
        self._proxy = options.get("openai_proxy") or proxy_for(str(self._url))
        self._headers = _headers(key, options)
        self._body = {
            "model": model,
            **{name: value for name, value in options.items() if name not in CLIENT_OPTIONS and value is not None},
            **(options.get("model_kwargs") or {}),
            **(options.get("extra_body") or {}),
        }
        self._session: aiohttp.ClientSession | None = None

    async def send(self, call: Call, draft: PartialReply) -> None:
        self._session = self._session or new_session()
        with transport_errors(draft):
            async with self._session.post(
                self._url,
                data=aiohttp.BytesPayload(quick_json(self.body(call))),
                headers=self._headers,
                proxy=self._proxy,
                allow_redirects=False,
            ) as response:
                await _read(response, CompletionReader(draft))

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    def sdk_client(self) -> Any:
        from openai import OpenAI, omit

        # The SDK would add the OpenAI account that the environment names, which is none of this server's business.
        unsent = dict.fromkeys(("OpenAI-Organization", "OpenAI-Project"), omit)
        own = {name: value for name, value in self._headers.items() if name != "content-type"}
        headers: dict[str, Any] = {name: value for name, value in unsent.items() if name.lower() not in own} | own
        address, query = self._base_url.partition("?")[0], dict(self._url.query)
        return OpenAI(base_url=address, api_key=self._key or "no-key", default_headers=headers, default_query=query)

    def body(self, call: Call) -> dict[str, Any]:
        body = {**self._body, "messages": with_breakpoint(chat_messages(call), call), **cache_options(call)}
        if call.temperature is not None:
            body["temperature"] = call.temperature
        if call.max_tokens is not None:
            body[call.max_tokens_name] = call.max_tokens
        if call.schema is not None:
            body["response_format"] = response_format(call.schema)
        if call.stream:
            body["stream"] = True
        if call.stream_usage:
            body["stream_options"] = {"include_usage": True}
        return body


def cache_options(call: Call) -> dict[str, Any]:
    """Left to itself, the cache is written up to the part that changes with every call, and so is never read."""
    return {"prompt_cache_options": {"mode": "explicit"}} if call.cache else {}


def with_breakpoint(
    messages: list[dict[str, Any]], call: Call, mark: dict[str, Any] | None = None
) -> list[dict[str, Any]]:
    """The messages with the instructions marked for the cache, if they are to be: by OpenAI's `mark` or another."""
    first, *rest = messages
    if call.cache != "instructions" or first["role"] != "system":
        return messages
    part = {"type": "text", "text": first["content"], **(mark or {"prompt_cache_breakpoint": {"mode": "explicit"}})}
    return [first | {"content": [part]}, *rest]


def chat_messages(call: Call) -> list[dict[str, Any]]:
    """The messages as OpenAI's API takes them."""

    def part(file: File) -> dict[str, Any]:
        url = f"data:{file.media_type};base64,{file.data}"
        if file.is_image:
            return {"type": "image_url", "image_url": {"url": url}}
        return {"type": "file", "file": {"filename": file.name, "file_data": url}}

    return call.with_files(part)


@contextmanager
def transport_errors(draft: PartialReply) -> Iterator[None]:
    try:
        yield
    except (aiohttp.ClientConnectorCertificateError, ValueError) as error:
        raise TransportError("stopped", str(error), type_names=type_names(error)) from None
    except aiohttp.ClientError as error:
        # Only the usage follows the finish reason, and that is not worth paying for the reply again.
        if draft.finish is None:
            names = [*type_names(error), "APIConnectionError"]
            raise TransportError("connection", f"the connection failed: {error}", type_names=names) from None


def _url(base_url: str, query: dict[str, Any]) -> URL:
    try:
        base = URL(base_url)
        return (base / "chat/completions").with_query({**base.query, **query})
    except (ValueError, TypeError) as error:
        raise TransportError("stopped", f"the base URL or default_query is not valid: {error}") from None


def new_session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS),
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=_CONNECT_SECONDS),
        cookie_jar=aiohttp.DummyCookieJar(),
    )


def _headers(key: str | None, options: dict[str, Any]) -> dict[str, str]:
    headers = {"content-type": "application/json"}
    if key:
        headers["authorization"] = f"Bearer {key}"
    if organization := options.get("organization") or options.get("openai_organization"):
        headers["openai-organization"] = organization
    return headers | {name.lower(): str(value) for name, value in (options.get("default_headers") or {}).items()}


async def _read(response: aiohttp.ClientResponse, reader: CompletionReader) -> None:
    if response.status == 200 and "event-stream" in response.headers.get("content-type", ""):
        return await _read_events(response.content, reader)
    body = await read_body(response)
    if response.status != 200:
        raise http_error(response.status, body.decode(errors="replace"), response.headers)
    if body.startswith((b"data:", b"event:", b":")):
        reader.read_events(body)
        return reader.end_events()
    return reader.read_whole(body)


async def read_body(response: aiohttp.ClientResponse) -> bytes:
    body = bytearray()
    while data := await _more(response.content):
        body += data
    return bytes(body)


async def _read_events(content: aiohttp.StreamReader, reader: CompletionReader) -> None:
    while not reader.done and (data := await _more(content)):
        reader.read_events(data)
        if reader.cut_if_running_on():
            return  # The connection closes, which tells the server to stop.
    reader.end_events()
    if not content.at_eof():
        # The connection can be used again only once the body has been read to its end.
        with suppress(TimeoutError):
            async with asyncio.timeout(_LINGER_SECONDS):
                await content.wait_eof()


async def _more(content: aiohttp.StreamReader) -> bytes:
    data = await content.readany()
    if content.total_bytes > LARGEST_REPLY:
        raise too_large()
    return data


# JSON Schema, cut down to what providers can enforce. The judge sees the whole schema in its prompt.
Schema = dict[str, Any]

_KEPT = ("type", "description", "enum", "const", "minimum", "maximum")
_FORMATS = frozenset({"date", "date-time", "time", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"})


class _InexpressibleError(Exception):
    """Enforcing the nearest strict schema would forbid right values."""


def strict_schema(schema: Schema) -> Schema | None:
    """Close every object and require every field. None if there is a free-form value, a tuple or recursion."""
    try:
        return _strict(schema, schema.get("$defs", {}), ())
    except _InexpressibleError:
        return None


def response_format(schema: Schema) -> dict[str, Any]:
    """The `response_format` of OpenAI's chat completions. It is shared: copy it to change it."""
    return _response_format(quick_json(schema))


@lru_cache(maxsize=256)
def _response_format(text: bytes) -> dict[str, Any]:
    schema = json.loads(text)
    strict = strict_schema(schema)
    return {"type": "json_schema", "json_schema": {"name": "reply", "strict": bool(strict), "schema": strict or schema}}


def _strict(node: Schema | bool, definitions: Schema, inside: tuple[str, ...]) -> Schema:
    if isinstance(node, bool):
        raise _InexpressibleError
    kept = {key: node[key] for key in _KEPT if key in node}
    if "$ref" in node:
        # Written out in place, because OpenAI allows no description beside a reference.
        name = node["$ref"].rpartition("/")[2]
        if name in inside or name not in definitions:
            raise _InexpressibleError
        return _strict(definitions[name], definitions, (*inside, name)) | kept
    if len(node.get("allOf", ())) == 1:
        return _strict(node["allOf"][0], definitions, inside) | kept
    if options := node.get("anyOf") or node.get("oneOf"):
        return {"anyOf": [_strict(option, definitions, inside) for option in options]} | kept
    return kept | _contents(node, definitions, inside)


def _contents(node: Schema, definitions: Schema, inside: tuple[str, ...]) -> Schema:
    if "enum" in node or "const" in node:
        return {}
    if "type" not in node or "prefixItems" in node:
        raise _InexpressibleError
    types = node["type"] if isinstance(node["type"], list) else [node["type"]]
    if "object" in types:
        if not node.get("properties"):
            raise _InexpressibleError
        fields = {name: _strict(field, definitions, inside) for name, field in node["properties"].items()}
        return {"properties": fields, "required": list(fields), "additionalProperties": False}
    if "array" in types:
        return {"items": _strict(node.get("items", True), definitions, inside)}
    return {"format": node["format"]} if node.get("format") in _FORMATS else {}


# Which proxy the environment names for an address. Every route asks httpx2, as the SDKs do, so that all agree.


def proxy_for(url: str) -> str | None:
    if not getproxies():
        return None
    # Imported only behind a proxy, since the direct route has no other use for it.
    from httpx2 import URL
    from httpx2._utils import URLPattern, get_environment_proxies

    proxies = {URLPattern(pattern): proxy for pattern, proxy in get_environment_proxies().items()}
    proxy = next((proxies[pattern] for pattern in sorted(proxies) if pattern.matches(URL(url))), None)
    # aiohttp carries every route, and would speak HTTP to a SOCKS proxy.
    if proxy and not proxy.lower().startswith(("http://", "https://")):
        raise TransportError(
            "stopped",
            f"the environment names a {proxy.partition(':')[0]} proxy, and only http and https ones can be used. "
            "Set HTTPS_PROXY or HTTP_PROXY to one, or put the model's host in NO_PROXY",
        )
    return proxy
