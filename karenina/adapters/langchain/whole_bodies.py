"""Reading a 200 that an SDK could not: an error inside it, a proxy's page, or a whole reply in place of a stream.

The SDKs raise for these without saying what came, so an HTTP hook keeps the body.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import httpx2

from karenina.adapters.content import finish_of, take_content
from karenina.adapters.endpoint.completions import CompletionReader
from karenina.adapters.faults import garbled, inner_fault
from karenina.adapters.port import Draft, Usage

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
    if sdk == "openai":
        CompletionReader(draft).read_whole(body)
    else:
        _read_anthropic(body.decode(errors="replace"), draft)


def _read_anthropic(text: str, draft: Draft) -> None:
    try:
        message = json.loads(text)
        if error := message.get("error"):
            raise inner_fault(error)
        take_content(message["content"] or [], draft)
        if usage := message.get("usage"):
            cached, written = (usage.get(f"cache_{kind}_input_tokens") or 0 for kind in ("read", "creation"))
            draft.usage = Usage(usage["input_tokens"] + cached + written, usage["output_tokens"], cached)
        draft.finish = finish_of(message.get("stop_reason") or "stop")
    except (ValueError, TypeError, AttributeError, LookupError, RecursionError):
        raise garbled(text) from None
