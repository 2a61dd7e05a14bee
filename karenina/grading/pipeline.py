"""From an answer to what one judge finds in it."""

from karenina.grading import failures
from karenina.grading.case import Case
from karenina.grading.failures import GradingError
from karenina.grading.parsing import parse
from karenina.grading.rows import Findings
from karenina.grading.templates import Template
from karenina.grading.time_limit import StuckError


async def examine(case: Case, template: Template) -> Findings:
    answer = case.answer
    if answer.missing:
        return Findings(failure=failures.unexpected(failures.ANSWERING, answer.missing))
    if answer.is_partial and not case.config.allow_partial_trace_scoring:
        reason = "the answer was cut off, and allow_partial_trace_scoring is off"
        return Findings(failure=failures.unexpected(failures.ANSWERING, reason))
    if answer.verdict is not None and not answer.parsed_fields:
        return Findings(passed=answer.verdict, verified=True, failure=None if answer.verdict else failures.wrong())
    try:
        verdict = await case.user_code.run(template.verify, await parse(case, template), case.trace)
    except GradingError as error:
        return Findings(failure=error.failure)
    except StuckError as error:
        return Findings(failure=failures.unexpected(failures.VERIFYING, f"the template is stuck: {error}"))
    failure = None if verdict.passed else failures.wrong(verdict.error)
    return Findings(passed=verdict.passed, verified=True, verdict=verdict, failure=failure)
