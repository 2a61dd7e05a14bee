"""Grading by meaning: the embedding check, and templates that use SemanticMatch."""

from collections.abc import Callable
from functools import partial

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


async def check_embedding(case: Case, verdict: Verdict) -> Similarity:
    """Have the judge look again at values that are close to the expected ones."""
    model = case.config.embedding_check_model
    if not (verdict.expected and verdict.parsed):
        return Similarity(0.0, model, overrides=False)
    expected, found = (to_json(values, sort_keys=True).decode() for values in (verdict.expected, verdict.parsed))
    score = max(0.0, await _similarity(case, expected, found, "EmbeddingCheck"))
    if score < case.config.embedding_check_threshold:
        return Similarity(score, model, overrides=False)
    prompt = equivalence_prompt(case.question.conversation, expected, found)
    same = await case.judge.yes_or_no(prompt, "equivalent", "embedding_check", None)
    return Similarity(score, model, overrides=bool(same and same.holds))


async def verify_semantically(case: Case, template: Template, filled: BaseAnswer) -> Verdict:
    """Run a template that embeds. It cannot await, so it runs to show its texts, and again once they are embedded."""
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
    """A copy of the answer for one round, since verify() may change it."""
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
