"""OpenAI-compatible servers, posted to directly: the SDKs cost several times the CPU a call."""

import asyncio
from contextlib import suppress
from typing import Any

import aiohttp
from yarl import URL

from karenina.adapters.endpoint.completions import CompletionReader
from karenina.adapters.faults import LARGEST_REPLY, Fault, http_fault, too_large, type_names
from karenina.adapters.port import Call, Draft
from karenina.adapters.proxies import proxy_for
from karenina.adapters.strict_schema import response_format
from karenina.schemas.text import quick_json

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

    async def send(self, call: Call, draft: Draft) -> None:
        self._session = self._session or _session()
        try:
            async with self._session.post(
                self._url, data=self._encode(call), headers=self._headers, proxy=self._proxy, allow_redirects=False
            ) as response:
                await _read(response, CompletionReader(draft))
        except (aiohttp.ClientConnectorCertificateError, ValueError) as error:
            raise Fault("stopped", str(error), type_names=type_names(error)) from None
        except aiohttp.ClientError as error:
            # Only the usage follows the finish reason, and that is not worth paying for the reply again.
            if draft.finish is None:
                names = [*type_names(error), "APIConnectionError"]
                raise Fault("connection", f"the connection failed: {error}", type_names=names) from None

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    def _encode(self, call: Call) -> bytes:
        body = {**self._body, "messages": call.messages}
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
        return quick_json(body)


def _url(base_url: str, query: dict[str, Any]) -> URL:
    try:
        base = URL(base_url)
        return (base / "chat/completions").with_query({**base.query, **query})
    except (ValueError, TypeError) as error:
        raise Fault("stopped", f"the base URL or default_query is not valid: {error}") from None


def _session() -> aiohttp.ClientSession:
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
    body = bytearray()
    while data := await _more(response.content):
        body += data
    if response.status != 200:
        raise http_fault(response.status, body.decode(errors="replace"), response.headers)
    if body.startswith((b"data:", b"event:", b":")):
        reader.read_events(bytes(body))
        return reader.end_events()
    return reader.read_whole(bytes(body))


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
