"""The first stages of grading, which need no judge: is there an answer, and did it come to an end?"""

from dataclasses import replace

from karenina.grading import failures
from karenina.grading.case import Case
from karenina.grading.failures import GradingError
from karenina.grading.findings import Findings
from karenina.schemas.results.failure import Failure, FailureCategory
from karenina.schemas.traces import GAVE_UP


def _guarded(found: Findings, failure: Failure) -> Findings:
    """The first guard to fire names the failure."""
    return replace(found, passed=False, verified=True, failure=found.failure or failure)


async def answer_exists(case: Case, found: Findings) -> Findings:
    if case.answer.missing:
        raise GradingError(failures.unexpected(failures.ANSWERING, case.answer.missing))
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
