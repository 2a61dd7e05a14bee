"""From an answer to what one judge finds in it. Each stage adds to the findings; an error skips those after it."""

import copy
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from karenina import failures
from karenina.embeddings import similarity, similarity_off_loop
from karenina.encoding import to_json
from karenina.exceptions import InputError
from karenina.failures import GradingError
from karenina.grading.case import AnswerCheck, Case, Findings, Parsed, Similarity
from karenina.grading.judge import Prompt
from karenina.grading.prompts import abstention_prompt, equivalence_prompt, sufficiency_prompt
from karenina.grading.reading import failing_the_row, fill, misread_by_judge, reading_prompt, why_wrong
from karenina.grading.steps import grade_in_steps
from karenina.grading.template import USER_ERRORS, StuckError, Template, UnfitFieldsError, Verdict, limited
from karenina.schemas.entities.answer import BaseAnswer
from karenina.schemas.messages import GAVE_UP, NoFinalMessageError
from karenina.schemas.primitives.comparisons import text_similarity
from karenina.schemas.results.failure import Failure, FailureCategory, FailureGroup, Outcome, outcome_of
from karenina.schemas.run import FILTERED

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


_CAUSES = {"stop": "empty", "length": "spent_tokens", "declined": "refusal", "timeout": "timeout"}


def _guarded(found: Findings, failure: Failure) -> Findings:
    """The first guard to fire names the failure."""
    return replace(found, passed=False, verified=True, failure=found.failure or failure)


async def answer_exists(case: Case, found: Findings) -> Findings:
    if case.answer.missing:
        raise GradingError(failures.unexpected(failures.ANSWERING, case.answer.missing))
    if case.answer.finish == "refusal":
        raise GradingError(failures.unexpected(failures.ANSWERING, FILTERED))
    return found


async def agent_came_to_an_end(case: Case, found: Findings) -> Findings:
    answer, model = case.answer, case.unit.answerer.config
    if answer.limit_reached:
        reason = "the agent reached its limit before it answered"
        found = _guarded(found, failures.guard(FailureCategory.RECURSION_LIMIT, reason))
    if model.mcp_urls_dict and answer.needs_reading and not answer.is_out_of_time and case.final_message is None:
        reason = "the agent's trace does not end with an answer"
        found = _guarded(found, failures.guard(FailureCategory.TRACE_VALIDATION, reason))
    if GAVE_UP in answer.trace and (last := case.final_message) and last.startswith(GAVE_UP):
        found = replace(_guarded(found, failures.gave_up(last, pending=False)), is_over=True)
    return found


async def model_gave_an_answer(case: Case, found: Findings) -> Findings:
    """Leaving such a row out would raise the model's score."""
    answer = case.answer
    if found.failure or not answer.needs_reading or answer.is_out_of_time:
        return found
    is_ungraded = answer.finish == "length" and not case.config.allow_partial_trace_scoring
    is_blank = not case.checked_text.strip() and not case.parses_workspace
    if is_blank or answer.finish == "declined" or is_ungraded:
        return _guarded(found, failures.unanswered(_CAUSES[answer.finish]))
    return found


async def cut_off_before_it_was_right(case: Case, found: Findings) -> Findings:
    """Name the cause of a wrong answer that never ended. One that is too unfinished to settle is wrong too."""
    answer, failure = case.answer, found.failure
    if not (answer.is_partial and failure and found.verdict) or found.verdict.error or answer.is_out_of_time:
        return found
    if failure.category is FailureCategory.CONTENT or (case.template and case.template.one_answer()):
        return replace(found, passed=False, verified=True, failure=failures.unanswered(_CAUSES[answer.finish]))
    return found


async def part_may_be_scored(case: Case, found: Findings) -> Findings:
    answer, config = case.answer, case.config
    if found.failure or not answer.is_partial:
        return found
    if answer.is_out_of_time:
        has_material = config.use_full_trace_for_template or case.parses_workspace or case.final_message
        if not (has_material and case.template and config.allow_partial_trace_scoring):
            raise GradingError(failures.out_of_time())
    if not config.allow_partial_trace_scoring:
        raise GradingError(failures.left_unscored(timed_out=answer.finish == "timeout"))
    return found


Stage = Callable[[Case, Findings], Awaitable[Findings]]


async def examine(case: Case) -> Findings:
    found = Findings()
    try:
        for stage in _STAGES:
            found = await stage(case, found)
            if found.is_over or (stage is _template and case.answer.is_out_of_time):
                break
    except GradingError as error:
        return _with_error(found, error)
    except StuckError as error:
        return replace(found, failure=failures.unexpected(failures.VERIFYING, f"the template is stuck: {error}"))
    return found


def _with_error(found: Findings, error: GradingError) -> Findings:
    """A verdict already reached outranks a later error, unless another try could complete the row."""
    is_pending = outcome_of(error.failure.category, error.failure.details, None) is Outcome.PENDING
    return found if found.failure and not is_pending else replace(found, failure=error.failure)


async def _abstention(case: Case, found: Findings) -> Findings:
    if not case.config.abstention_enabled or case.answer.limit_reached or not (response := _checkable(case)):
        return found
    found = replace(found, abstention=await check_abstention(case, response))
    if found.abstention and found.abstention.holds and not found.failure:
        return replace(found, passed=False, failure=failures.guard(FailureCategory.ABSTENTION, "the answer abstains"))
    return found


async def _sufficiency(case: Case, found: Findings) -> Findings:
    # An answer whose results are in its files would seem to say too little.
    is_wanted = case.config.sufficiency_enabled and not case.parses_workspace
    if not (is_wanted and case.template) or found.failure or not (response := _checkable(case)):
        return found
    found = replace(found, sufficiency=await check_sufficiency(case, case.template, response))
    if found.sufficiency and not found.sufficiency.holds:
        failure = failures.guard(FailureCategory.SUFFICIENCY, "the answer lacks what the template asks for")
        return replace(found, passed=False, failure=failure)
    return found


def _checkable(case: Case) -> str | None:
    """An answer that timed out would seem to abstain, or to say too little, through no fault of its own."""
    try:
        return None if case.answer.finish == "timeout" else case.response(whole=case.config.use_full_trace_for_template)
    except NoFinalMessageError:
        return None


async def _template(case: Case, found: Findings) -> Findings:
    answer, template = case.answer, case.template
    if template is None or found.failure:
        return found
    if answer.verdict is not None and not answer.parsed_fields:
        return replace(
            found, passed=answer.verdict, verified=True, failure=None if answer.verdict else failures.wrong()
        )
    has_own_reader = case.config.agentic_parsing or case.config.deep_judgment_mode != "disabled"
    if template.one_answer() and (answer.parsed_fields or not has_own_reader):
        return await grade_in_steps(case, template, found, None)
    parsed = await parse(case, template)
    found = replace(found, deep=parsed.deep, agentic=parsed.agentic)
    if isinstance(filled := parsed.filled, Failure):
        return replace(found, failure=filled, is_over=True)
    if template.one_answer():
        return await grade_in_steps(case, template, found, filled)
    if "SemanticMatch" in case.question.template:
        verdict = await verify_semantically(case, template, filled)
    else:
        verdict = await case.user_code.run(template.verify, filled, case.checked_text)
    if not verdict.passed and (misread := await misread_by_judge(case, verdict)):
        return replace(found, verdict=verdict, failure=misread)
    failure = None if verdict.passed else failures.wrong(why_wrong(verdict))
    return replace(found, passed=verdict.passed, verified=True, verdict=verdict, failure=failure)


async def _embedding(case: Case, found: Findings) -> Findings:
    verdict = found.verdict
    if not (case.config.embedding_check_enabled and verdict) or verdict.fields_passed or verdict.error:
        return found

    found = replace(found, similarity=await check_embedding(case, verdict))
    if found.similarity and found.similarity.overrides and verdict.regex.success:
        return replace(found, passed=True, failure=None)
    return found


async def _excerpts_were_found(case: Case, found: Findings) -> Findings:
    if not (found.deep and (fields := found.deep.attributes_without_excerpts)):
        return found
    reason = f"the answer has no passage that supports {', '.join(fields)}"
    return replace(found, passed=False, failure=failures.guard(FailureCategory.DEEP_JUDGMENT, reason))


async def _rubric(case: Case, found: Findings) -> Findings:
    if not case.config.rubric_enabled:
        return found
    if found.failure and not case.config.use_full_trace_for_rubric and case.final_message is None:
        return found  # The row has failed already, and agentic traits can do without a final message.
    from karenina.grading.rubric import score_rubric

    found = replace(found, scores=await score_rubric(case))
    is_guarded = found.failure and found.failure.group is not FailureGroup.CONTENT
    if is_guarded or not (found.scores and (traits := found.scores.unsupported)):
        return found
    reason = f"the answer has no passage that bears on {', '.join(traits)}"
    failure = failures.guard(FailureCategory.DEEP_JUDGMENT_RUBRIC, reason)
    return replace(found, passed=False, verified=True, failure=failure)


async def _agentic_traits(case: Case, found: Findings) -> Findings:
    if not case.config.rubric_enabled:
        return found
    from karenina.grading.agentic import add_agentic_scores

    return replace(found, scores=await add_agentic_scores(case, found.scores))


_STAGES: tuple[Stage, ...] = (
    answer_exists,
    agent_came_to_an_end,
    model_gave_an_answer,
    part_may_be_scored,
    _abstention,
    _sufficiency,
    _template,
    _embedding,
    cut_off_before_it_was_right,
    _excerpts_were_found,
    _rubric,
    _agentic_traits,
)


async def check_abstention(case: Case, response: str) -> AnswerCheck | None:
    prompt = abstention_prompt(case.question.text, response, case.prompts.abstention_detection)
    return await _ask(case, prompt, "abstention_detected", "abstention_check")


async def check_sufficiency(case: Case, template: Template, response: str) -> AnswerCheck | None:
    if (fields := template.judge_schema(case.config.include_extraction_hints)) is None:
        return None
    prompt = sufficiency_prompt(case.question.text, response, fields, case.prompts.sufficiency_detection)
    return await _ask(case, prompt, "sufficient", "sufficiency_check")


async def _ask(case: Case, prompt: Prompt, key: str, stage: str) -> AnswerCheck | None:
    def read(reply: dict[str, Any]) -> AnswerCheck:
        if not isinstance(reply.get(key), bool):
            raise ValueError(f'"{key}" must be true or false')
        return AnswerCheck(reply[key], str(reply.get("reasoning") or ""))

    # The reasoning comes first, so that the verdict can follow from it.
    fields = {"reasoning": {"type": "string", "description": "One or two sentences"}, key: {"type": "boolean"}}
    schema = {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}
    return await case.judge.try_to_ask(prompt, schema, read, stage=stage, temperature=0.0)


async def parse(case: Case, template: Template) -> Parsed:
    """Raises GradingError, unless the row has something to show of the attempt."""
    if (replayed := _replayed(case, template)) is not None:
        return Parsed(replayed)
    with failing_the_row(case):
        return await _fill_in(case, template)


def _replayed(case: Case, template: Template) -> BaseAnswer | None:
    if not (fields := case.answer.parsed_fields):
        return None
    try:
        filled = limited(template.read, copy.deepcopy(fields), case.question.id)
    except UnfitFieldsError as error:
        problem = f"the replayed fields do not fit the template: {error}"
        if case.config.replay_parse_on_hydration_mismatch == "strict":
            raise GradingError(failures.unexpected(failures.PARSING, problem)) from None
        case.judge.meter.warn("the replayed fields do not fit the template, so the judge read the answer")
        return None
    with suppress(NoFinalMessageError):
        # So that regrading this row needs no judge either.
        if schema := template.judge_schema(case.config.include_extraction_hints):
            response = case.response(whole=case.config.use_full_trace_for_template)
            case.judge.remember(reading_prompt(case, template, response), schema, fields)
    return filled


async def _fill_in(case: Case, template: Template) -> Parsed:
    def read(fields: dict[str, Any]) -> BaseAnswer:
        return limited(template.read, fields, case.question.id)

    schema = template.judge_schema(case.config.include_extraction_hints)
    if case.config.agentic_parsing:
        from karenina.grading.agentic import parse_agentically

        return await parse_agentically(case, schema, read) if schema else Parsed(read({}))
    response = case.response(whole=case.config.use_full_trace_for_template)
    prompt = reading_prompt(case, template, response)
    return await fill(case, schema, read, response, prompt) if schema else Parsed(read({}))
