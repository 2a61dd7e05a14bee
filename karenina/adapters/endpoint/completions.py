"""Reading OpenAI-style chat completions, whole or as server-sent events."""

import json
from typing import Any

from karenina.adapters.billing import billed_output
from karenina.adapters.content import cut_if_running_on, take_content, take_finish
from karenina.adapters.faults import Fault, ended_early, garbled, inner_fault
from karenina.adapters.port import Draft, Usage


class CompletionReader:
    """Writes one reply into a draft. `done` turns true at the end marker of a stream."""

    def __init__(self, draft: Draft) -> None:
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
        except Fault as fault:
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
        """Returns whether the payload held that part of a message."""
        text = payload.decode(errors="replace")
        self._draft.hear()
        try:
            data = json.loads(text)
            choice = (data.get("choices") or [{}])[0]
            if error := data.get("error") or choice.get("error") or (data.get("object") == "error" and data):
                raise inner_fault(error)
            if usage := data.get("usage"):
                self._draft.usage = _usage(usage)
            self._draft.service_tier = data.get("service_tier") or self._draft.service_tier
            self._take(choice.get(part) or {})
            if reason := choice.get("finish_reason"):
                self._finish(reason)
        except (ValueError, TypeError, AttributeError, LookupError, RecursionError):
            raise garbled(text) from None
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
