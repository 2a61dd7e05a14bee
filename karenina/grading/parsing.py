"""Reading an answer into its template."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from karenina.adapters.port import CallError
from karenina.grading import failures
from karenina.grading.case import Case
from karenina.grading.doubts import doubted
from karenina.grading.failures import GradingError
from karenina.grading.filling import Parsed, fill
from karenina.grading.judge import UnreadableReplyError
from karenina.grading.prompts.parsing import parsing_prompt
from karenina.grading.prompts.prompt import Prompt
from karenina.grading.templates import Template, UnfitFieldsError
from karenina.grading.time_limit import limited
from karenina.schemas.entities.answer import BaseAnswer
from karenina.schemas.traces import NoFinalMessageError


async def parse(case: Case, template: Template) -> Parsed:
    """Raises GradingError, unless the row has something to show of the attempt."""
    if (replayed := _replayed(case, template)) is not None:
        return Parsed(replayed)
    with failing_the_row(case):
        return await _ask(case, template)


@contextmanager
def failing_the_row(case: Case) -> Iterator[None]:
    """Turn what can go wrong in reading an answer into a GradingError."""
    try:
        yield
    except NoFinalMessageError as error:
        raise GradingError(failures.unparsed(f"there is nothing to grade: {error}")) from None
    except UnreadableReplyError as error:
        raise GradingError(doubted(failures.unparsed(str(error)), case.subject.setup)) from None
    except UnfitFieldsError as error:
        raise GradingError(failures.unparsed(str(error))) from None
    except CallError as error:
        raise GradingError(failures.of_call(error, failures.PARSING, case.subject.setup)) from None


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


async def _ask(case: Case, template: Template) -> Parsed:
    def read(fields: dict[str, Any]) -> BaseAnswer:
        return limited(template.read, fields, case.question.id)

    schema = template.judge_schema(case.config.include_extraction_hints)
    if case.config.agentic_parsing:
        from karenina.grading.agentic.parsing import parse_agentically

        return await parse_agentically(case, schema, read) if schema else Parsed(read({}))
    response = case.response(whole=case.config.use_full_trace_for_template)
    prompt = reading_prompt(case, template, response)
    return await fill(case, schema, read, response, prompt) if schema else Parsed(read({}))


def reading_prompt(case: Case, template: Template, response: str) -> Prompt:
    ground_truth = template.ground_truth() if case.subject.setup.exposes_ground_truth else None
    return parsing_prompt(case.question.text, response, extra=case.prompts.parsing, ground_truth=ground_truth)
