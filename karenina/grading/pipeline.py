"""From an answer to what one judge finds in it. Each stage adds to the findings; an error skips those after it."""

import copy
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

from karenina import failures
from karenina.answering import NoAnswer, Unit
from karenina.embeddings import similarity, similarity_off_loop
from karenina.encoding import to_json
from karenina.exceptions import InputError
from karenina.failures import GradingError, awaits_confirmation, confirmed, is_doubted
from karenina.grading.case import Case, Findings, Parsed, Similarity
from karenina.grading.judge import Exam, Judge, ReplyCache
from karenina.grading.prompts import abstention_prompt, equivalence_prompt, sufficiency_prompt
from karenina.grading.reading import failing_the_row, fill, grade_in_steps, misread_by_judge, reading_prompt, why_wrong
from karenina.grading.row import History, build_row, defer_if_unread, purchase_of
from karenina.grading.template import (
    USER_ERRORS,
    InvalidTemplateError,
    StuckError,
    Template,
    UnfitFieldsError,
    UserCode,
    Verdict,
    compile_template,
    describe_error,
    limited,
)
from karenina.models.model import Model
from karenina.models.types import Meter
from karenina.schemas.entities.answer import BaseAnswer, is_placeholder
from karenina.schemas.entities.question import StoredQuestion
from karenina.schemas.messages import GAVE_UP, NoFinalMessageError
from karenina.schemas.primitives.comparisons import text_similarity
from karenina.schemas.results.failure import Failure, FailureCategory, FailureGroup
from karenina.schemas.run import FILTERED, Answer
from karenina.schemas.setup import RunModel, Setup
from karenina.schemas.verification.result_components import VerificationResult

# A question's units are lent close together, so a small cache serves them all, and memory stays flat.
_CACHED_TEMPLATES = 512


class Grader:
    """Makes the rows of one lane. `models` are in the order of the setup's."""

    def __init__(self, setup: Setup, models: Sequence[Model]) -> None:
        self._setup, self._models = setup, models
        self._trait_models = [models[model.number] for model in setup.trait_models]
        self._exams = [None if model.is_no_judge else Exam() for model in setup.models]
        self.user_code = UserCode()
        self._template = lru_cache(_CACHED_TEMPLATES)(_template_or_failure)

    async def template_of(self, question: StoredQuestion) -> Template | Failure | None:
        """The question's template, or why it cannot be used. None if only the rubric is scored."""
        if self._setup.config.evaluation_mode == "rubric_only" or question.is_open_ended:
            return None
        return await self.user_code.run(self._template, question.template)

    async def grade(
        self,
        unit: Unit,
        answer: Answer | NoAnswer | None,
        template: Template | Failure | None,
        model: RunModel,
        history: History,
    ) -> VerificationResult:
        """One judge's row. Whatever goes wrong is a failure in the row."""
        setup, started = self._setup, time.monotonic()
        if history.last_try and awaits_confirmation(history.last_try, setup):
            # Its first try has already reported what it cost.
            return self._finished(history.last_try.model_copy(update={"bought": None, "lost": None}), history)
        cache = ReplyCache(model.fingerprint, history.readings(setup))
        meter = Meter(is_second_try=is_doubted(history.last_try, setup))
        findings, lost = Findings(), None
        if isinstance(answer, NoAnswer):
            # Only the unit's first row says what was lost, or the run's spend would count it once for each judge.
            lost, answer.meter.bought = purchase_of(answer.meter), []
            meter.retries.update({} if answer.partial else answer.meter.retries)
            findings, answer = Findings(failure=answer.failure), answer.partial
        elif isinstance(template, Failure):
            findings = Findings(failure=template)
        elif answer:
            replacements, earlier = setup.prompts.replace or {}, history.earlier(setup, model)
            caller, instructions = self._models[model.number], model.config.system_prompt
            asked = Judge(caller, meter, instructions, cache, replacements, unit.question.id)
            case = Case(
                unit, answer, template, asked, self.user_code, self._trait_models, self._exams[model.number], earlier
            )
            findings = await examine(case)
        row = build_row(unit, model, answer, findings, meter, time.monotonic() - started)
        row.lost, row.readings = lost, history.readings(setup) | cache.kept or None
        return self._finished(row, history)

    def _finished(self, row: VerificationResult, history: History) -> VerificationResult:
        if row.metadata.failure and is_doubted(row, self._setup) and is_doubted(history.last_try, self._setup):
            row.metadata.failure = confirmed(row.metadata.failure)
        if self._setup.retries_agents:
            defer_if_unread(row)
        return history.merged(row, self._setup)


def _template_or_failure(source: str) -> Template | Failure:
    if is_placeholder(source):
        return failures.invalid_template("the question has no template yet")
    try:
        return compile_template(source)
    except InvalidTemplateError as error:
        return failures.invalid_template(error.message)
    except StuckError as error:
        return failures.invalid_template(f"the template does not load: {error}")


_CAUSES = {"stop": "empty", "length": "spent_tokens", "declined": "refusal", "timeout": "timeout"}


def _guarded(found: Findings, failure: Failure) -> Findings:
    """The findings with a failed guard. The first guard to fire names the failure."""
    return found._replace(passed=False, verified=True, failure=found.failure or failure)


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
        found = _guarded(found, failures.gave_up(last, pending=False))._replace(is_over=True)
    return found


async def model_gave_an_answer(case: Case, found: Findings) -> Findings:
    """Mark wrong an empty, refused or ungraded answer. Leaving such a row out would raise the model's score."""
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
        return found._replace(passed=False, verified=True, failure=failures.unanswered(_CAUSES[answer.finish]))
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
    """Run the stages on one answer."""
    found = Findings()
    try:
        for stage in _STAGES:
            found = await stage(case, found)
            if found.is_over or (stage is _template and case.answer.is_out_of_time):
                break
    except GradingError as error:
        return _with_error(found, error)
    except StuckError as error:
        return found._replace(failure=failures.unexpected(failures.VERIFYING, f"the template is stuck: {error}"))
    except Exception as error:  # noqa: BLE001 (a template's objects can raise anywhere, and cost only their row)
        return Findings(failure=failures.unexpected(failures.VERIFYING, describe_error(error)))
    return found


def _with_error(found: Findings, error: GradingError) -> Findings:
    """The findings with an error. A verdict already reached outranks it, unless another try could complete the row."""
    return found if found.failure and not error.failure.is_pending else found._replace(failure=error.failure)


async def _abstention(case: Case, found: Findings) -> Findings:
    if not case.config.abstention_enabled or case.answer.limit_reached or not (response := _checkable(case)):
        return found
    prompt = abstention_prompt(case.question.conversation, response, case.prompts.abstention_detection)
    check = await case.judge.yes_or_no(prompt, "abstention_detected", "abstention_check", 0.0)
    found = found._replace(abstention=check)
    if found.abstention and found.abstention.holds and not found.failure:
        return found._replace(passed=False, failure=failures.guard(FailureCategory.ABSTENTION, "the answer abstains"))
    return found


async def _sufficiency(case: Case, found: Findings) -> Findings:
    # An answer whose results are in its files would seem to say too little.
    is_wanted = case.config.sufficiency_enabled and not case.parses_workspace
    if not (is_wanted and case.template) or found.failure or not (response := _checkable(case)):
        return found
    if (fields := case.template.judge_schema(case.config.include_extraction_hints)) is None:
        return found
    prompt = sufficiency_prompt(case.question.conversation, response, fields, case.prompts.sufficiency_detection)
    found = found._replace(sufficiency=await case.judge.yes_or_no(prompt, "sufficient", "sufficiency_check", 0.0))
    if found.sufficiency and not found.sufficiency.holds:
        failure = failures.guard(FailureCategory.SUFFICIENCY, "the answer lacks what the template asks for")
        return found._replace(passed=False, failure=failure)
    return found


def _checkable(case: Case) -> str | None:
    """The response for a check. None after a timeout, when it would seem to abstain through no fault of its own."""
    try:
        return None if case.answer.finish == "timeout" else case.response(whole=case.config.use_full_trace_for_template)
    except NoFinalMessageError:
        return None


async def _template(case: Case, found: Findings) -> Findings:
    answer, template = case.answer, case.template
    if template is None or found.failure:
        return found
    if answer.verdict is not None and not answer.parsed_fields:
        return found._replace(
            passed=answer.verdict, verified=True, failure=None if answer.verdict else failures.wrong()
        )
    has_own_reader = case.config.agentic_parsing or case.config.deep_judgment_mode != "disabled"
    if template.one_answer() and (answer.parsed_fields or not has_own_reader):
        return await grade_in_steps(case, template, found, None)
    parsed = await parse(case, template)
    found = found._replace(deep=parsed.deep, agentic=parsed.agentic)
    if isinstance(filled := parsed.filled, Failure):
        return found._replace(failure=filled, is_over=True)
    if template.one_answer():
        return await grade_in_steps(case, template, found, filled)
    verdict, fault = await _verified(case, template, filled)
    if not verdict.passed and (misread := await misread_by_judge(case, verdict)):
        return found._replace(verdict=verdict, failure=misread)
    failure = None if verdict.passed else failures.wrong(fault or why_wrong(verdict))
    return found._replace(passed=verdict.passed, verified=True, verdict=verdict, failure=failure)


async def _verified(case: Case, template: Template, filled: BaseAnswer) -> tuple[Verdict, str | None]:
    """The template's verdict, and why the answer's code failed its tests, if it did."""
    if case.unit.turn:
        filled._scenario_context = case.unit.turn.results
    verify = verify_semantically if "SemanticMatch" in case.question.template else _verify
    if not template.code_tests:
        return await verify(case, template, filled), None
    from karenina.grading.code import tests_run

    async with tests_run(case, template) as fault:
        return await verify(case, template, filled), fault


async def _verify(case: Case, template: Template, filled: BaseAnswer) -> Verdict:
    return await case.user_code.run(template.verify, filled, case.checked_text)


async def _embedding(case: Case, found: Findings) -> Findings:
    verdict = found.verdict
    if not (case.config.embedding_check_enabled and verdict) or verdict.fields_passed or verdict.error:
        return found

    found = found._replace(similarity=await check_embedding(case, verdict))
    if found.similarity and found.similarity.overrides and verdict.regex.success:
        return found._replace(passed=True, failure=None)
    return found


async def _excerpts_were_found(case: Case, found: Findings) -> Findings:
    if not (found.deep and (fields := found.deep.attributes_without_excerpts)):
        return found
    reason = f"the answer has no passage that supports {', '.join(fields)}"
    return found._replace(passed=False, failure=failures.guard(FailureCategory.DEEP_JUDGMENT, reason))


async def _rubric(case: Case, found: Findings) -> Findings:
    if not case.config.rubric_enabled:
        return found
    if found.failure and not case.config.use_full_trace_for_rubric and case.final_message is None:
        return found  # The row has failed already, and agentic traits can do without a final message.
    from karenina.grading.rubric import score_rubric

    found = found._replace(scores=await score_rubric(case))
    is_guarded = found.failure and found.failure.group is not FailureGroup.CONTENT
    if is_guarded or not (found.scores and (traits := found.scores.unsupported)):
        return found
    reason = f"the answer has no passage that bears on {', '.join(traits)}"
    failure = failures.guard(FailureCategory.DEEP_JUDGMENT_RUBRIC, reason)
    return found._replace(passed=False, verified=True, failure=failure)


async def _agentic_traits(case: Case, found: Findings) -> Findings:
    if not case.config.rubric_enabled:
        return found
    from karenina.grading.agentic import add_agentic_scores

    return found._replace(scores=await add_agentic_scores(case, found.scores))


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


async def parse(case: Case, template: Template) -> Parsed:
    """Have the template filled in. Raises GradingError, unless the row has something to show of the attempt."""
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
        verdict = await case.user_code.run(_verify_with, template, twin, case.checked_text, look_up)
        if not lacking:
            return verdict
        while lacking:
            pair = lacking.pop()
            known[pair] = await _similarity(case, *pair, failures.VERIFYING)
    # The template keeps finding new texts, or cannot be copied. It embeds as it goes, with the model loaded first.
    await _similarity(case, "", "", failures.VERIFYING)
    compare = partial(similarity, case.config.embedding_check_model)
    return await case.user_code.run(_verify_with, template, filled, case.checked_text, compare)


def _copy(filled: BaseAnswer) -> BaseAnswer | None:
    """A copy of the answer for one round, since verify() may change it."""
    try:
        return filled.model_copy(deep=True)
    except USER_ERRORS:
        return None


def _verify_with(template: Template, filled: BaseAnswer, trace: str, compare: Callable[[str, str], float]) -> Verdict:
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
