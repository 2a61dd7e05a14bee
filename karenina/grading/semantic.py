"""Grading by meaning: the embedding check, and templates that use SemanticMatch."""

from collections.abc import Callable
from functools import partial
from typing import Any

from karenina import failures
from karenina.embeddings import similarity, similarity_off_loop
from karenina.encoding import to_json
from karenina.exceptions import InputError
from karenina.failures import GradingError
from karenina.grading.case import Case, Similarity
from karenina.grading.prompts import equivalence_prompt
from karenina.grading.template import USER_ERRORS, Template, Verdict
from karenina.schemas.entities.answer import BaseAnswer
from karenina.schemas.primitives.comparisons import text_similarity

_MOST_ROUNDS = 16
_FIELDS = {"reasoning": {"type": "string", "description": "One or two sentences"}, "equivalent": {"type": "boolean"}}
_SCHEMA = {"type": "object", "properties": _FIELDS, "required": list(_FIELDS), "additionalProperties": False}


async def check_embedding(case: Case, verdict: Verdict) -> Similarity:
    """Have the judge look again at values that are close to the expected ones."""
    model = case.config.embedding_check_model
    if not (verdict.expected and verdict.parsed):
        return Similarity(0.0, model, overrides=False)
    expected, found = (to_json(values, sort_keys=True).decode() for values in (verdict.expected, verdict.parsed))
    score = max(0.0, await _similarity(case, expected, found, "EmbeddingCheck"))
    if score < case.config.embedding_check_threshold:
        return Similarity(score, model, overrides=False)
    prompt = equivalence_prompt(case.question.text, expected, found)
    same = await case.judge.try_to_ask(prompt, _SCHEMA, _read_equivalence, stage="embedding_check")
    return Similarity(score, model, overrides=bool(same))


async def verify_semantically(case: Case, template: Template, filled: BaseAnswer) -> Verdict:
    """A template cannot await, so it is run to learn which texts it compares, and again once they are embedded."""
    known: dict[tuple[str, str], float] = {}
    lacking: set[tuple[str, str]] = set()

    def look_up(first: str, second: str) -> float:
        if (first, second) not in known:
            lacking.add((first, second))
        return known.get((first, second), 0.0)

    for _ in range(_MOST_ROUNDS):
        if (twin := await case.user_code.run(_copy, filled)) is None:
            break
        verdict = await case.user_code.run(_verify, template, twin, case.checked_text, look_up)
        if not lacking:
            return verdict
        while lacking:
            pair = lacking.pop()
            known[pair] = await _similarity(case, *pair, failures.VERIFYING)
    # The template keeps finding new texts, or cannot be copied. It embeds as it goes, with the model loaded first.
    await _similarity(case, "", "", failures.VERIFYING)
    compare = partial(similarity, case.config.embedding_check_model)
    return await case.user_code.run(_verify, template, filled, case.checked_text, compare)


def _copy(filled: BaseAnswer) -> BaseAnswer | None:
    """verify() may change its answer, so each round needs its own."""
    try:
        return filled.model_copy(deep=True)
    except USER_ERRORS:
        return None


def _verify(template: Template, filled: BaseAnswer, trace: str, compare: Callable[[str, str], float]) -> Verdict:
    token = text_similarity.set(compare)
    try:
        return template.verify(filled, trace)
    finally:
        text_similarity.reset(token)


async def _similarity(case: Case, first: str, second: str, stage: str) -> float:
    try:
        return await similarity_off_loop(case.config.embedding_check_model, first, second)
    except InputError as error:
        # This node lacks the model, which says nothing about the answer.
        raise GradingError(failures.unexpected(stage, error.message, pending=True)) from None


def _read_equivalence(reply: dict[str, Any]) -> bool:
    if not isinstance(same := reply.get("equivalent"), bool):
        raise ValueError('"equivalent" must be true or false')
    return same
