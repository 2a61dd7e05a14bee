"""The HTTP client that we give the OpenAI and Anthropic SDKs."""

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from importlib import import_module
from typing import cast
from urllib.request import getproxies

import httpx2

from karenina.adapters.faults import LARGEST_REPLY, too_large
from karenina.adapters.proxies import proxy_for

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
