"""Writing what a LangChain chat model returns into a draft."""

from collections.abc import Mapping
from typing import Any

from langchain_core.messages import AIMessage
from langchain_core.messages.ai import UsageMetadata

from karenina.adapters.billing import billed_output
from karenina.adapters.content import take_content, take_finish
from karenina.adapters.endpoint.completions import CompletionReader
from karenina.adapters.port import Draft, Usage
from karenina.schemas.text import to_json

_FINISH_KEYS = ("finish_reason", "stop_reason", "done_reason", "stopReason")
# ChatAnthropic reports cache writes by their lifetime when the API does, and then sets `cache_creation` to 0.
_BY_LIFETIME = ("ephemeral_5m_input_tokens", "ephemeral_1h_input_tokens")


def take_message(message: AIMessage, draft: Draft) -> None:
    draft.hear()
    take_content(message.content, draft)
    if reasoning := message.additional_kwargs.get("reasoning_content"):
        draft.reasoning.append(str(reasoning))
    if refusal := message.additional_kwargs.get("refusal"):
        draft.text.append(str(refusal))
        draft.has_declined = True
    if message.usage_metadata:
        draft.usage = _added(draft.usage or Usage(0, 0), message.usage_metadata)
    if facts := message.response_metadata:
        common = facts.get("normalized_finish_reason")
        own = next(filter(None, map(facts.get, _FINISH_KEYS)), None)
        if reason := common if common in ("length", "refusal", "content_filter") else own or common:
            take_finish(str(reason), draft)
        draft.service_tier = facts.get("service_tier") or draft.service_tier


def take_unparsed(error: Exception, draft: Draft) -> bool:
    """Given a schema, OpenAI's SDK raises for a cut-off or filtered reply. That is still a reply, and was paid for."""
    if type(error).__name__ not in ("LengthFinishReasonError", "ContentFilterFinishReasonError"):
        return False
    if completion := getattr(error, "completion", None):
        CompletionReader(draft).read_whole(to_json(completion.model_dump(warnings=False)))
    draft.finish = draft.finish or "refusal"
    return True


def _added(usage: Usage, more: UsageMetadata) -> Usage:
    sent, received = more.get("input_token_details", {}), more.get("output_token_details", {})
    written = _count(sent, "cache_creation") or _count(sent, *_BY_LIFETIME)
    reasoning = _count(received, "reasoning")
    billed = billed_output(more["input_tokens"], more["output_tokens"], more.get("total_tokens"), reasoning)
    return Usage(
        usage.input_tokens + more["input_tokens"],
        usage.output_tokens + billed,
        usage.cached_tokens + _count(sent, "cache_read"),
        usage.reasoning_tokens + reasoning,
        cache_write_tokens=usage.cache_write_tokens + written,
    )


def _count(details: Mapping[str, Any], *kinds: str) -> int:
    """ChatOpenAI puts a service tier before the kind, as in `flex_cache_read`."""
    return sum(count or 0 for name, count in details.items() if name.endswith(kinds))
