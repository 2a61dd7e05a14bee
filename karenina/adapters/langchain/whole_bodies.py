"""Reading a 200 that an SDK could not: an error inside it, a proxy's page, or a whole reply in place of a stream.

The SDKs raise for these without saying what came, so an HTTP hook keeps the body.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import httpx2

from karenina.adapters.claude.messages import MessageReader
from karenina.adapters.endpoint.completions import CompletionReader
from karenina.adapters.port import Draft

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


def read_body(sdk: str, body: bytes, draft: Draft) -> None:
    """Write the reply into `draft`, or raise the Fault that the body holds."""
    reader = CompletionReader(draft) if sdk == "openai" else MessageReader(draft)
    reader.read_whole(body)
