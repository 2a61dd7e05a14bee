"""Telling a reply's answer from its reasoning, and how it ended, in every provider's words."""

import json
from typing import Any

from karenina.adapters.port import Draft, Finish, Reply
from karenina.schemas.traces import has_reasoning_tags, split_reasoning

# Each provider's reasons for ending a reply. Any other is taken for an outage, such as `insufficient_system_resource`.
_REASONS: dict[Finish, str] = {
    "stop": "stop end_turn stop_sequence tool_calls tool_use function_call eos eos_token end complete completed",
    "length": "length max_tokens max_output_tokens model_length model_context_window_exceeded pause_turn "
    "schema_enforcement_failed",
    "refusal": "content_filter content_filtered refusal safety recitation blocklist prohibited_content spii sensitive "
    "guardrail_intervened error_toxic",
}
_FINISHES = {reason: finish for finish, reasons in _REASONS.items() for reason in reasons.split()}
_CIRCLE = 200


def take_finish(reason: str, draft: Draft) -> None:
    """Gemini adds its own word after a colon, as in `content_filter: RECITATION`."""
    finish = _FINISHES.get(reason.partition(":")[0].lower())
    draft.finish, draft.odd_finish = finish or "stop", None if finish else reason


def take_content(content: str | list[Any], draft: Draft) -> None:
    """Content is a string, or a list of blocks of which only some are the answer."""
    if isinstance(content, str):
        draft.text.append(content)
        return
    for block in content:
        if isinstance(block, str):
            draft.text.append(block)
        elif block.get("type") in ("text", "refusal"):
            draft.text.append(_text_of(block.get(block["type"])))
        elif block.get("type") in ("thinking", "reasoning"):
            draft.reasoning.append(_text_of(block.get(block["type"]) or block.get("summary")))


def _text_of(value: str | list[dict[str, Any]] | None) -> str:
    return value if isinstance(value, str) else "".join(part.get("text", "") for part in value or ())


def cut_if_running_on(draft: Draft) -> bool:
    """End a reply whose visible text has passed its limit. Transports ask after each piece of a stream."""
    if draft.longest is None or draft.finish or sum(map(len, draft.text)) <= draft.longest:
        return False
    draft.text[:] = ["".join(draft.text)]
    text = split_reasoning(draft.text[0])[0].lstrip()
    # Prose may be reasoning whose opening tag was in the prompt, so it is cut only once it goes round in circles.
    if len(text) > draft.longest and (text.startswith(("{", "```")) or text.count(text[-_CIRCLE:]) > 3):
        draft.finish, draft.has_run_on = "length", True
    return draft.has_run_on


def reply_of(draft: Draft, probes: int) -> Reply:
    """A draft that never finished ran out of time. One that ends inside a `<think>` block was cut off."""
    text, thoughts, closed = _joined(draft.text), "", True
    # In a reply that is JSON from end to end, a tag can only be part of a quotation.
    if has_reasoning_tags(text) and not _is_json(text):
        text, thoughts, closed = split_reasoning(text)
    finish = "declined" if draft.has_declined else draft.finish or "timeout"
    reasoning = "\n\n".join(filter(None, (_joined(draft.reasoning).strip(), thoughts)))
    return Reply(text, reasoning, "length" if finish == "stop" and not closed else finish, draft.usage, probes)


def _joined(pieces: list[str]) -> str:
    text = "".join(pieces)
    # A stream may cut a character between its two surrogates.
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")


def _is_json(text: str) -> bool:
    try:
        json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return False
    return True
