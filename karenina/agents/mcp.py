"""The tools of an answerer's MCP servers. Every interface gets them from here, so the same settings hold for all."""

import asyncio
import json
import logging
import ssl
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import cache, partial
from typing import Any

import httpx2
from mcp import Client, MCPError, types
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from karenina.agents.session import Session, Tool, ToolError
from karenina.models.model import wait_to_retry
from karenina.models.types import CallError
from karenina.schemas.validation import some_of

_HTTP_SECONDS, _READ_SECONDS, _CLOSING_SECONDS = 30.0, 300.0, 5.0

# The client logs what it also raises, and a URL in its text may hold a key.
logging.getLogger("mcp").addHandler(logging.NullHandler())


async def connect(session: Session, stack: AsyncExitStack) -> list[Tool]:
    """The tools, which work until `stack` is closed. Raises CallError before any model call if one is not to be had."""
    tools, withheld, unwanted = [], session.task.withheld, set[str]()
    for name, url in (session.config.mcp_urls_dict or {}).items():
        client, listed = await _reach(session, name, url, stack)
        offered = {tool.name for tool in listed}
        if unknown := {tool for server, tool in withheld if server == name and tool} - offered:
            raise session.model.guard.refuse(
                f'a tool_filter names {some_of(unknown)}, and "{name}" offers {some_of(offered)}'
            )
        unwanted |= {tool for tool in offered if (name, tool) in withheld or (name, None) in withheld}
        overrides = session.config.mcp_tool_description_overrides or {}
        tools += [
            Tool(
                tool.name,
                overrides.get(tool.name, tool.description or ""),
                tool.input_schema,
                partial(_call, session, name, client, tool.name),
            )
            for tool in listed
        ]
    return [tool for tool in _chosen(session, tools) if tool.name not in unwanted]


def _chosen(session: Session, offered: list[Tool]) -> list[Tool]:
    config, names = session.config, {tool.name for tool in offered}
    for setting in ("mcp_tool_filter", "mcp_tool_description_overrides"):
        # A mistyped name would otherwise run the whole benchmark with other tools than were meant.
        if unknown := sorted(set(getattr(config, setting) or ()) - names):
            problem = f"{setting} names {some_of(unknown)}, but its MCP servers offer {some_of(sorted(names))}"
            raise session.model.guard.refuse(problem)
    tools = [tool for tool in offered if not config.mcp_tool_filter or tool.name in config.mcp_tool_filter]
    if twice := [name for name, count in Counter(tool.name for tool in tools).items() if count > 1]:
        raise session.model.guard.refuse(f"more than one of its MCP servers has a tool named {some_of(twice)}")
    return tools


async def _reach(session: Session, name: str, url: str, stack: AsyncExitStack) -> tuple[Client, list[types.Tool]]:
    retries: Counter[str] = Counter()
    while True:
        try:
            return await stack.enter_async_context(_opened(session, url))
        except Exception as cause:  # noqa: BLE001 (the client raises its HTTP library's errors, in groups)
            error = _unreachable(session, name, cause)
        if not await wait_to_retry(error, retries, session.model.policy.connection):
            session.model.guard.gave_up(error)
            raise error
        session.meter.retries[error.kind] += 1


@asynccontextmanager
async def _opened(session: Session, url: str) -> AsyncIterator[tuple[Client, list[types.Tool]]]:
    config = session.config
    seconds, read_seconds = config.mcp_http_timeout or _HTTP_SECONDS, config.mcp_sse_read_timeout or _READ_SECONDS
    async with AsyncExitStack() as stack:
        hooks: dict[str, list[Any]] = {"request": [partial(_limit_closing, seconds)], "response": [_raise_outage]}
        http = httpx2.AsyncClient(timeout=httpx2.Timeout(seconds, read=None), verify=_certificates(), event_hooks=hooks)
        await stack.enter_async_context(http)
        transport = streamable_http_client(url, http_client=http, keep_open_on_network_error=True)
        async with asyncio.timeout(seconds):
            client = await stack.enter_async_context(Client(transport, read_timeout_seconds=read_seconds))
            tools = await _listed(client)
        yield client, tools


async def _limit_closing(seconds: float, request: httpx2.Request) -> None:
    """The client would wait for ever on a hung server to end the session, with the answer not yet saved."""
    if request.method == "DELETE":
        request.extensions["timeout"] = httpx2.Timeout(min(seconds, _CLOSING_SECONDS)).as_dict()


async def _raise_outage(response: httpx2.Response) -> None:
    """The client would report a gateway's word that the server is down as the tool's own failure."""
    if response.status_code in (429, 502, 503, 504):
        raise httpx2.NetworkError(f"HTTP {response.status_code}")


@cache
def _certificates() -> ssl.SSLContext:
    """Loading them takes longer than a whole local session."""
    return httpx2.create_ssl_context()


async def _listed(client: Client) -> list[types.Tool]:
    page = await client.list_tools()
    tools = list(page.tools)
    while page.next_cursor:
        page = await client.list_tools(cursor=page.next_cursor)
        tools += page.tools
    return tools


async def _call(session: Session, server: str, client: Client, tool: str, arguments: dict[str, Any]) -> str:
    try:
        result = await client.call_tool(tool, arguments)
    except (ConnectionClosedError, SessionNotFoundError) as cause:
        # Told of it, the model would answer without its tool, and an outage would count as a wrong answer.
        raise session.fail(_unreachable(session, server, cause.__cause__ or cause)) from None
    except (MCPError, RuntimeError) as error:
        raise ToolError(str(error)) from None
    text = "\n".join(map(_text_of, result.content))
    if result.is_error:
        raise ToolError(text)
    return text or (json.dumps(result.structured_content) if result.structured_content else "")


def _text_of(block: types.ContentBlock) -> str:
    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.EmbeddedResource) and isinstance(block.resource, types.TextResourceContents):
        return block.resource.text
    return str(block.uri) if isinstance(block, types.ResourceLink) else f"[{block.type} left out]"


def _unreachable(session: Session, server: str, cause: BaseException) -> CallError:
    while isinstance(cause, BaseExceptionGroup):
        cause = cause.exceptions[0]
    why = session.model.redactor.line(str(cause) or type(cause).__name__)
    return CallError("connection", f'the MCP server "{server}" cannot be reached: {why}. Check mcp_urls_dict.')
