"""Which saved answers and rows still stand after a model's `max_tokens` has changed: those that it did not shape."""

import re
from functools import cache

from karenina.encoding import rough_tokens
from karenina.schemas.config.models import ModelConfig
from karenina.schemas.results import Caveat, Outcome
from karenina.schemas.results.failure import ANSWERING_STAGE, SPENT_TOKENS
from karenina.schemas.run import Answer
from karenina.schemas.setup import RunModel, changed_items, fingerprint_each
from karenina.schemas.verification.result_components import VerificationResult

TOKEN_LIMIT = "max_tokens"

_NAMES_THE_LIMIT = re.compile(r"cut off|token limit|max_\w*tokens")


def has_other_limit(before: str, model: RunModel) -> bool:
    """`before` is the fingerprint that the seat had."""
    return before != model.fingerprint and TOKEN_LIMIT in changed_items(before, model.fingerprint)


def other_changes(before: str, now: str) -> list[str]:
    """The settings that differ between two fingerprints of a seat, but for its limit."""
    return [] if before == now else [name for name in changed_items(before, now) if name != TOKEN_LIMIT]


def answer_stands(answer: Answer, before: str, answerer: RunModel) -> bool:
    """Whether the old limit did not cut it off, and the new one would not have."""
    if not answer.bought or not has_other_limit(before, answerer):
        return True
    if answer.finish == "length":
        return False
    limit = answerer.config.max_tokens
    tokens = (answer.usage or {}).get("output_tokens") or rough_tokens(answer.trace)
    return tokens <= limit or _was_below(before, limit)


def row_answer_stands(row: VerificationResult, before: str, answerer: RunModel) -> bool:
    """The same, as far as a row shows it. An answer that spent all its tokens on thinking has no text."""
    if not has_other_limit(before, answerer):
        return True
    if is_cut_off(row):
        return False
    if answer := Answer.from_row(row, bought=True):
        return answer_stands(answer, before, answerer)
    failure = row.metadata.failure
    return not (failure and failure.stage == ANSWERING_STAGE and "token" in failure.reason)


def is_cut_off(row: VerificationResult) -> bool:
    """Whether the row's answer ran into its token limit."""
    failure = row.metadata.failure
    if failure and failure.cause == SPENT_TOKENS:
        return True
    timed_out = row.template and row.template.response_timeout_partial
    return Caveat.PARTIAL_CONTENT in row.metadata.caveats and not timed_out


def grading_stands(row: VerificationResult, before: str, judge: RunModel) -> bool:
    """Whether the judge's old limit cost the row neither its verdict nor a score. A whole reading holds under any."""
    if not has_other_limit(before, judge):
        return True
    about = row.metadata
    # The warnings of an answer that was itself cut off use the same words.
    texts = [] if Caveat.PARTIAL_CONTENT in about.caveats else list(about.warnings)
    if about.failure and row.outcome is Outcome.UNSCORED and about.failure.stage != ANSWERING_STAGE:
        texts.append(about.failure.reason)
    return not any(map(_NAMES_THE_LIMIT.search, texts))


@cache
def _was_below(before: str, limit: int) -> bool:
    """An answer's count can pass the limit that it kept to, as an agent's does, which sums its turns."""
    # A row holds only a digest of its limit, and none for the default.
    items = set(before.split())
    if not any(item.startswith(f"{TOKEN_LIMIT}=") for item in items):
        return bool(ModelConfig.model_fields[TOKEN_LIMIT].default < limit)
    return any(fingerprint_each({TOKEN_LIMIT: lower}) in items for lower in range(1, limit))
