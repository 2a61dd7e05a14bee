"""Filling a template from what an agent finds that the answerer reported."""

from contextlib import suppress
from dataclasses import replace

from karenina.adapters.port import CallError
from karenina.grading import failures
from karenina.grading.agentic.brief import Brief
from karenina.grading.agentic.decision import decide
from karenina.grading.agentic.investigation import NO_WORKSPACE, investigate
from karenina.grading.case import Case
from karenina.grading.deep.template import read_deeply
from karenina.grading.filling import Parsed, Read, Schema, fill
from karenina.grading.findings import AgenticParse
from karenina.grading.json_reply import find_object
from karenina.grading.judge import UnreadableReplyError
from karenina.grading.prompts.agentic import fields_task, report_fields_prompt


async def parse_agentically(case: Case, schema: Schema, read: Read) -> Parsed:
    """Raises what an ordinary parse does, or a GradingError."""
    if case.config.agentic_parsing_trigger == "always":
        return await _by_investigation(case, schema, read, AgenticParse())
    decision = await decide(case, schema, read)
    notes = AgenticParse(
        decision="escalated" if decision.filled is None else "direct",
        reasoning=decision.reasoning,
        is_malformed=decision.is_malformed,
    )
    if decision.filled is None:
        return await _by_investigation(case, schema, read, notes)
    if case.config.deep_judgment_mode == "disabled":
        return Parsed(decision.filled, agentic=notes)
    return Parsed(*await read_deeply(case, schema, case.response(whole=False), read), agentic=notes)


async def _by_investigation(case: Case, schema: Schema, read: Read, notes: AgenticParse) -> Parsed:
    config = case.config
    if not case.parses_workspace:
        case.response(whole=config.use_full_trace_for_template)  # With no files to see, an empty answer is an error.
    found = await investigate(
        case,
        case.judge,
        _brief(case, schema),
        stage="agentic_parsing_investigation",
        failing_at=failures.PARSING,
        afresh_if_failed=case.subject.setup.retries_agents,
    )
    if case.parses_workspace and not (found.had_workspace or found.problem):
        case.judge.meter.warn(NO_WORKSPACE)
    notes = replace(notes, trace=found.trace)
    if found.problem:
        return Parsed(failures.unparsed(found.problem), agentic=notes)
    return await _from_report(case, schema, read, found.report, notes)


def _brief(case: Case, schema: Schema) -> Brief:
    config = case.config
    return Brief(
        task=fields_task(case, schema),
        sees_workspace=case.parses_workspace,
        sees_trace=config.agentic_judge_context != "workspace_only",
        trace_is_file=config.agentic_parsing_materialize_trace,
        max_turns=config.agentic_parsing_max_turns,
        seconds=config.agentic_parsing_timeout,
    )


async def _from_report(case: Case, schema: Schema, read: Read, report: str, notes: AgenticParse) -> Parsed:
    try:
        return replace(await fill(case, schema, read, report, report_fields_prompt(case, report)), agentic=notes)
    except UnreadableReplyError as error:
        failure = failures.unparsed(str(error))
    except CallError as error:
        failure = failures.of_call(error, failures.PARSING)
        if error.kind != "rejected":
            return Parsed(failure, agentic=notes)
    notes = replace(notes, error=failure.reason)
    if case.config.deep_judgment_mode == "disabled":  # It would pass values for which nothing was quoted.
        with suppress(ValueError):
            return Parsed(read(find_object(report, schema)), agentic=replace(notes, recovery="local_json"))
    return Parsed(failure, agentic=notes)
