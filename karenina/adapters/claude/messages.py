"""A reply of the Messages API: read whole or from its events, written out as events, and put into a trace."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeAlias

from karenina.adapters.content import reply_of, take_content, take_finish
from karenina.adapters.faults import ended_early, garbled, inner_fault
from karenina.adapters.port import Draft, Usage
from karenina.schemas.messages import Message, ToolUseContent

Json: TypeAlias = dict[str, Any]

_STREAMED = {"text": ("text",), "thinking": ("thinking", "signature")}


class MessageReader:
    """Builds the message, and keeps the draft up to date with it."""

    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._message: Json = {}

    def read_whole(self, body: bytes) -> None:
        text = body.decode(errors="replace")
        try:
            self._message = json.loads(text)
            if error := self._message.get("error"):
                raise inner_fault(error)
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
    """`names` gives the trace's name for each tool that the model knows under another."""
    take_content(message["content"], draft := Draft(finish="stop"))
    reply = reply_of(draft, 0)
    calls = [
        ToolUseContent(block["id"], (names or {}).get(block["name"], block["name"]), block["input"])
        for block in message["content"]
        if block["type"] == "tool_use"
    ]
    said, usage = Message.assistant(reply.text, calls, thinking=reply.reasoning), _usage(message.get("usage") or {})
    return replace(said, usage_metadata=_usage_metadata(usage)) if usage else said


def _usage_metadata(usage: Usage) -> Json:
    """In LangChain's shape, which the other interfaces' traces have."""
    return {
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
        "total_tokens": usage.input_tokens + usage.output_tokens,
        "input_token_details": {"cache_read": usage.cached_tokens, "cache_creation": usage.cache_write_tokens},
        "output_token_details": {"reasoning": usage.reasoning_tokens},
    }
