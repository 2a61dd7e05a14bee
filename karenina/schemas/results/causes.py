"""The ways in which a model gives no answer. Each is the model's own doing, so its row is wrong."""

from collections.abc import Mapping
from typing import Any

from karenina.schemas.results.failure import FailureCategory

SPENT_TOKENS = "spent_tokens"
CAUSES = {
    "empty": "empty",
    SPENT_TOKENS: "out of tokens",
    "refusal": "refused",
    "timeout": "out of time",
}
"""Each `cause` that a failure's details may give, with the words for such an answer."""


def cause_of(category: str, details: Mapping[str, Any] | None) -> str | None:
    """None for an answer that was given and is wrong, and for a failure that is not the answerer's."""
    cause = (details or {}).get("cause")
    return cause if category == FailureCategory.CONTENT and isinstance(cause, str) and cause in CAUSES else None


def in_words(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{counts[cause]:,} {words}" for cause, words in CAUSES.items() if counts.get(cause))
