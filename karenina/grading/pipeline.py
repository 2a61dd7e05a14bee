"""From an answer to what one judge finds in it. Each stage adds to the findings; an error skips those after it."""

from collections.abc import Awaitable, Callable
from dataclasses import replace

from karenina.grading import failures, guards
from karenina.grading.case import Case
from karenina.grading.checks import check_abstention, check_sufficiency
from karenina.grading.failures import GradingError
from karenina.grading.findings import Findings
from karenina.grading.parsing import parse
from karenina.grading.reasons import misread_by_judge, why_wrong
from karenina.grading.steps import grade_in_steps
from karenina.grading.time_limit import StuckError
from karenina.schemas.results.failure import Failure, FailureCategory, FailureGroup
from karenina.schemas.results.outcome import Outcome, outcome_of
from karenina.schemas.traces import NoFinalMessageError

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
    if template.one_answer():
        return await grade_in_steps(case, template, found)
    parsed = await parse(case, template)
    found = replace(found, deep=parsed.deep, agentic=parsed.agentic)
    if isinstance(filled := parsed.filled, Failure):
        return replace(found, failure=filled, is_over=True)
    if "SemanticMatch" in case.question.template:
        from karenina.grading.semantic import verify_semantically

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
    from karenina.grading.semantic import check_embedding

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
    from karenina.grading.rubrics import score_rubric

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
    from karenina.grading.agentic.traits import add_agentic_scores

    return replace(found, scores=await add_agentic_scores(case, found.scores))


_STAGES: tuple[Stage, ...] = (
    guards.answer_exists,
    guards.agent_came_to_an_end,
    guards.model_gave_an_answer,
    guards.part_may_be_scored,
    _abstention,
    _sufficiency,
    _template,
    _embedding,
    guards.cut_off_before_it_was_right,
    _excerpts_were_found,
    _rubric,
    _agentic_traits,
)
