"""What a call used, where its server did not say so plainly."""

import math
import re

from karenina.adapters.port import Call, Draft, Usage
from karenina.schemas.text import rough_tokens

_SMALLEST_CONTEXT = 1000


def billed_output(sent: int, received: int, total: object, reasoning: int) -> int:
    """Gemini and xAI leave reasoning out of the reply's tokens, and bill it.

    genai-prices' extractors need to know the provider behind a URL, and miss Gemini's, which only the total shows.
    """
    with_reasoning = received + reasoning if reasoning > received else received
    return max(with_reasoning, total - sent) if isinstance(total, int) else with_reasoning


def estimated(call: Call, draft: Draft) -> Usage:
    """For a reply that ended before its server had counted it."""
    sent = sum(rough_tokens(message["content"]) for message in call.messages)
    received = rough_tokens("".join([*draft.reasoning, *draft.text]))
    # A stream's piece is at least one token, however short it is.
    return Usage(sent, max(received, len(draft.reasoning) + len(draft.text)), is_estimate=True)


def was_truncated(call: Call, usage: Usage | None) -> bool:
    """Whether the server dropped part of the prompt, as Ollama does with what its context cannot hold.

    A word is at least one token. What Ollama keeps is about its context's size or half of it, usually a power of two.
    """
    if usage is None or usage.input_tokens < _SMALLEST_CONTEXT:
        return False
    words = sum(len(re.findall(r"\w+", message["content"])) for message in call.messages)
    is_a_context_size = abs(usage.input_tokens / 2 ** round(math.log2(usage.input_tokens)) - 1) < 0.02
    return words > usage.input_tokens * (1.05 if is_a_context_size else 2)
