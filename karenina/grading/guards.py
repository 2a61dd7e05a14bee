"""The first stages of grading, which need no judge: is there an answer, and did it come to an end?"""

from dataclasses import replace

from karenina.grading import failures
from karenina.grading.case import Case
from karenina.grading.failures import GradingError
from karenina.grading.findings import Findings
from karenina.schemas.results.failure import Failure, FailureCategory
from karenina.schemas.run.answer import FILTERED
from karenina.schemas.traces import GAVE_UP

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
    answer, model = case.answer, case.subject.answerer.model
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
