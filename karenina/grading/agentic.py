"""Judges that are agents: they look into an answer's files and trace, and a plain call reads their report."""

import asyncio
import tempfile
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from karenina import failures
from karenina.agents import run_agent
from karenina.agents.session import AgentTask, Transcript
from karenina.encoding import Schema, object_of
from karenina.failures import GradingError
from karenina.grading.case import AgenticParse, Case, Investigation, InvestigationTask, Parsed, Read, Scores, together
from karenina.grading.deep import read_deeply
from karenina.grading.judge import CachedReply, Judge, UnreadableReplyError, find_object
from karenina.grading.prompts import (
    decision_prompt,
    fields_task,
    investigation_prompt,
    report_fields_prompt,
    report_trait_prompt,
    traits_task,
)
from karenina.grading.reading import fill
from karenina.grading.row import KEY_PREFIX
from karenina.grading.rubric import read_typed, typed_schema, warn_unscored
from karenina.grading.traits import (
    NEEDS_AN_AGENT,
    NO_CLASS,
    REPLY_KEYS,
    agentic,
    is_shared,
    read_truth,
    read_whole_number,
    sources_of,
    trait_model_for,
    traits_without_agent,
    value_schema,
)
from karenina.models.types import CallError, Meter
from karenina.schemas.entities.answer import BaseAnswer
from karenina.schemas.entities.rubric import AgenticRubricTrait
from karenina.schemas.messages import Message, NoFinalMessageError, final_message, render_trace, to_trace_dicts
from karenina.schemas.setup import fingerprint_each, judge_settings
from karenina.schemas.validation import some_of
from karenina.schemas.verification import VerificationResultRubric
from karenina.storage.workspaces import trace_file, write_text


@dataclass(frozen=True, slots=True)
class ParseDecision:
    """Whether the answer's words fill the template. `filled` is None if an investigation is needed."""

    reasoning: str
    filled: BaseAnswer | None = None
    is_malformed: bool = False


async def decide(case: Case, schema: Schema, read_fields: Read) -> ParseDecision:
    """Ask the judge whether the answer can be read without an investigation. An outage is a GradingError."""
    if case.final_message is None:
        return ParseDecision("The answer has no final message.")

    def read(reply: dict[str, Any]) -> ParseDecision:
        reasoning, fields = str(reply.get("reasoning") or ""), reply.get("answer")
        if not isinstance(reply.get("sufficient"), bool):
            raise ValueError('"sufficient" must be true or false')
        if not reply["sufficient"]:
            return ParseDecision(reasoning)
        if not isinstance(fields, dict) or all(fields.get(name) is None for name in schema["properties"]):
            raise ValueError('"sufficient" is true, so "answer" must give the values')
        return ParseDecision(reasoning, read_fields(fields))

    prompt = decision_prompt(case, case.final_message)
    try:
        return await case.judge.ask(prompt, _schema_around(schema), read, stage="dynamic_parsing_decision")
    except UnreadableReplyError as error:
        return ParseDecision(str(error), is_malformed=True)
    except CallError as error:
        if error.kind != "rejected":
            raise GradingError(failures.call_failure(error, failures.PARSING)) from None
        return ParseDecision(f"The call was rejected: {error}")


def _schema_around(template: Schema) -> Schema:
    answer = {key: value for key, value in template.items() if key != "$defs"}
    fields = {
        "reasoning": {"type": "string", "description": "One or two sentences"},
        "sufficient": {"type": "boolean"},
        "answer": {"anyOf": [answer, {"type": "null"}]},
    }
    # References start from the root, so that is where the definitions go.
    return template | {"properties": fields, "required": list(fields)}


NO_WORKSPACE = "the answer has no workspace, so the judge was shown its trace instead"

_WORKSPACE_GONE = "the answer is replayed or from an earlier run, so the workspace that its judge should read is gone"
_UNFINISHED = {
    "declined": "its model refused",
    "length": "its report was cut off at its token limit",
    "refusal": "its model refused",
}


async def investigate(
    case: Case, judge: Judge, brief: InvestigationTask, *, stage: str, failing_at: str, afresh_if_failed: bool = False
) -> Investigation:
    """Have the judge investigate as an agent. An outage is a GradingError of the stage `failing_at`."""
    key = _key(case, judge, brief)
    if (reading := judge.cache.recall(key)) and (known := _recalled(reading, brief, afresh_if_failed)):
        judge.meter.recall(stage, judge.model.name, judge.model.priced(reading.usage))
        return known
    if brief.sees_workspace and not case.has_workspace:
        if case.config.agentic_parsing and not brief.sees_trace:
            # The results are in the files. Judged without them, a right answer would be marked wrong.
            return Investigation(trace="", had_workspace=False, problem=_WORKSPACE_GONE)
        brief = replace(brief, sees_workspace=False, sees_trace=True)
    own = Meter()  # Investigations may run at once, and each is remembered with its own tokens.
    try:
        transcript = await _run(case, judge, brief, own, stage)
    except OSError as error:
        raise GradingError(failures.no_workspace(failing_at, error)) from None
    finally:
        _charge(judge, own, stage)
    if transcript.error and transcript.error.kind != "rejected":
        raise GradingError(failures.call_failure(transcript.error, failing_at))
    found = _written_up(transcript, brief)
    if not transcript.error:
        judge.cache.keep(key, CachedReply.of(asdict(found) | {"limits": _limits(brief)}, own.bought))
    return found


def _key(case: Case, judge: Judge, brief: InvestigationTask) -> str:
    """An investigation's cache key. It is of what the judge should see, so a regrade without a workspace finds it."""
    task = _agent_task(case, judge, brief, None)
    settings = judge_settings(judge.model.config, case.config)
    # The user's instructions for reading shape only how the report is read.
    settings = {name: value for name, value in settings.items() if not name.startswith("prompt_config.")}
    cache = replace(judge.cache, settings=f"{judge.model.name} {fingerprint_each(settings)}")
    return KEY_PREFIX + cache.key([Message.system(task.system), Message.user(task.prompt)])


def _limits(brief: InvestigationTask) -> list[float]:
    return [brief.max_turns, brief.seconds]


def _recalled(reading: CachedReply, brief: InvestigationTask, afresh_if_failed: bool) -> Investigation | None:
    """A report holds under any limits, but a failure only under those that it had."""
    match reading.value:
        case {"trace": str(trace), "had_workspace": bool(had), "report": str(report), "problem": None}:
            return Investigation(trace=trace, had_workspace=had, report=report)
        case {"trace": str(trace), "had_workspace": bool(had), "problem": str(problem), "limits": limits}:
            if limits == _limits(brief) and not afresh_if_failed:
                return Investigation(trace=trace, had_workspace=had, problem=problem)
    return None


async def _run(case: Case, judge: Judge, brief: InvestigationTask, meter: Meter, stage: str) -> Transcript:
    async with AsyncExitStack() as stack:
        folder = await stack.enter_async_context(case.final_files()) if brief.sees_workspace else None
        if brief.sees_trace and brief.trace_is_file:
            folder = folder or _empty_folder(stack)
            await asyncio.to_thread(write_text, folder, trace_file(case.question.id), case.trace)
        return await run_agent(judge.model, _agent_task(case, judge, brief, folder), meter, stage)


def _empty_folder(stack: AsyncExitStack) -> Path:
    scratch = tempfile.TemporaryDirectory(prefix="karenina-trace-", ignore_cleanup_errors=True)
    return Path(stack.enter_context(scratch)).resolve()


def _agent_task(case: Case, judge: Judge, brief: InvestigationTask, folder: Path | None) -> AgentTask:
    prompt = investigation_prompt(case, brief)
    return AgentTask(
        system="\n\n".join(filter(None, [judge.system_prompt, prompt.instructions(judge.replacements)])),
        prompt=prompt.material,
        max_turns=brief.max_turns,
        seconds=brief.seconds,
        workspace=folder,
        is_judging=True,
    )


def _charge(judge: Judge, own: Meter, stage: str) -> None:
    for usage in own.bought:
        judge.meter.add(stage, judge.model.name, usage)
    judge.meter.retries.update(own.retries)
    for warning in own.warnings:
        judge.meter.warn(warning)


def _written_up(transcript: Transcript, brief: InvestigationTask) -> Investigation:
    found = Investigation(trace=render_trace(transcript.messages), had_workspace=brief.sees_workspace)
    cause = transcript.error or _cut_short(transcript, brief)
    if cause is None:
        try:
            return replace(found, report=final_message(found.trace, to_trace_dicts(transcript.messages)))
        except NoFinalMessageError:
            cause = "it ended without a report"
    return replace(found, problem=f"the investigation failed: {cause}")


def _cut_short(transcript: Transcript, brief: InvestigationTask) -> str | None:
    if transcript.limit_reached:
        return f"it reached its limit of {brief.max_turns} turns"
    if transcript.finish == "timeout":
        return f"it reached its limit of {brief.seconds:g} s"
    return _UNFINISHED.get(transcript.finish)


# The value that a report gives an agentic trait. Scores are not clamped, and labels must be exact.


@dataclass(frozen=True, slots=True)
class Mark:
    """An agentic trait's score, with `values` by their names in the row. `problem` says why there is none."""

    values: dict[str, object] = field(default_factory=dict)
    label: str | None = None
    problem: str | None = None


def schema_of(trait: AgenticRubricTrait) -> Schema:
    if trait.is_template_kind:
        return typed_schema(trait)
    # With null, a report that reaches no finding need not be guessed at.
    return object_of({REPLY_KEYS[str(trait.kind)]: {"anyOf": [value_schema(trait), {"type": "null"}]}})


def read_mark(trait: AgenticRubricTrait, reply: dict[str, Any]) -> Mark:
    """The score in a judge's reply, or a ValueError that is fit to show the judge."""
    if trait.is_template_kind:
        return Mark(read_typed(trait, reply))
    if (raw := reply.get(REPLY_KEYS[str(trait.kind)])) is None:
        return Mark(problem="the investigation's report gives it no value")
    if trait.kind != "literal":
        return Mark({trait.name: read_truth(raw) if trait.kind == "boolean" else read_whole_number(raw)})
    labels = list(trait.classes or ())
    if not isinstance(raw, str):
        raise ValueError(f"the value must be one of {labels}, not {raw!r:.100}")
    if raw in labels:
        return Mark({trait.name: labels.index(raw)}, raw)
    return Mark({trait.name: NO_CLASS}, raw, f"{raw!r:.100} is not one of its classes")


async def parse_agentically(case: Case, schema: Schema, read: Read) -> Parsed:
    """Fill the template from an investigation. Raises what an ordinary parse does, or a GradingError."""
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
        _parsing_task(case, schema),
        stage="agentic_parsing_investigation",
        failing_at=failures.PARSING,
        afresh_if_failed=case.unit.setup.retries_agents,
    )
    if case.parses_workspace and not (found.had_workspace or found.problem):
        case.judge.meter.warn(NO_WORKSPACE)
    notes = replace(notes, trace=found.trace)
    if found.problem:
        return Parsed(failures.unparsed(found.problem), agentic=notes)
    return await _from_report(case, schema, read, found.report, notes)


def _parsing_task(case: Case, schema: Schema) -> InvestigationTask:
    config = case.config
    return InvestigationTask(
        task=fields_task(case, schema),
        sees_workspace=case.parses_workspace,
        sees_trace=config.agentic_judge_context != "workspace_only",
        trace_is_file=config.agentic_parsing_materialize_trace,
        max_turns=config.agentic_parsing_max_turns,
        seconds=config.agentic_parsing_timeout,
    )


async def _from_report(case: Case, schema: Schema, read: Read, report: str, notes: AgenticParse) -> Parsed:
    try:
        return (await fill(case, schema, read, report, report_fields_prompt(case, report)))._replace(agentic=notes)
    except UnreadableReplyError as error:
        failure = failures.unparsed(str(error))
    except CallError as error:
        failure = failures.call_failure(error, failures.PARSING)
        if error.kind != "rejected":
            return Parsed(failure, agentic=notes)
    notes = replace(notes, error=failure.reason)
    if case.config.deep_judgment_mode == "disabled":  # It would pass values for which nothing was quoted.
        with suppress(ValueError):
            return Parsed(read(find_object(report, schema)), agentic=replace(notes, recovery="local_json"))
    return Parsed(failure, agentic=notes)


# Scoring the traits that an agent investigates. One that fails loses only its own score.
_STAGE = "agentic_rubric_evaluation"


@dataclass(frozen=True, slots=True)
class _Result:
    mark: Mark
    trace: str
    metadata: dict[str, str]


async def add_agentic_scores(case: Case, scores: Scores | None) -> Scores | None:
    """The other traits' `scores`, with those of the agentic traits added. An outage is a GradingError."""
    rubric = scores.rubric if scores else VerificationResultRubric()
    applying = [
        (trait, source.provenance)
        for source in sources_of(case.unit.setup, case.question)
        for trait in agentic(source.traits)
        if not source.is_dynamic or trait.name in (rubric.dynamic_rubric_promoted_traits or ())
    ]
    if not applying:
        return scores
    results = await _score_all(case, [trait for trait, _ in applying])
    values = {key: value for result in results.values() for key, value in result.mark.values.items()}
    fields = {
        "rubric_evaluation_performed": True,
        "agentic_trait_scores": values or None,
        "agentic_trait_investigation_traces": {name: result.trace or None for name, result in results.items()},
        "agentic_trait_extraction_metadata": {name: result.metadata for name, result in results.items()},
        "trait_provenance": (rubric.trait_provenance or {}) | {trait.name: origin for trait, origin in applying},
    }
    return Scores(rubric.model_copy(update=fields), scores.deep if scores else None)


async def _score_all(case: Case, traits: list[AgenticRubricTrait]) -> dict[str, _Result]:
    if names := traits_without_agent(traits, case.judge.model.config):
        reason = f"these agentic traits need {NEEDS_AN_AGENT}: {some_of(names)}"
        raise GradingError(failures.unexpected(failures.INVESTIGATING, reason))
    shared = await _shared(case, traits)
    if case.config.agentic_rubric_parallel:
        results = await together(_score(case, trait, shared) for trait in traits)
    else:
        results = [await _score(case, trait, shared) for trait in traits]
    return {trait.name: result for trait, result in zip(traits, results, strict=True)}


async def _shared(case: Case, traits: list[AgenticRubricTrait]) -> Investigation | None:
    if not is_shared(case.config, traits, case.judge.model.config):
        return None
    found = await _investigate(case, traits)
    if found.problem:
        case.judge.meter.warn(f"each agentic trait was investigated alone, since together {found.problem}")
        return None
    return found


async def _score(case: Case, trait: AgenticRubricTrait, shared: Investigation | None) -> _Result:
    found = shared or await _investigate(case, [trait])
    if trait.context_mode == "workspace_only" and not found.had_workspace:
        case.judge.meter.warn(f"trait {trait.name!r}: {NO_WORKSPACE}")
    judge, stage = _judge_of(case, trait)
    mark = Mark(problem=found.problem) if found.problem else await _extract(case, trait, found.report, judge, stage)
    if mark.problem:
        warn_unscored(case, trait.name, mark.problem)
    about = {"model": judge.model.name, "strategy": "shared" if shared else "individual"}
    extras = {"label": mark.label, "error": mark.problem}
    return _Result(mark, found.trace, about | {key: text for key, text in extras.items() if text})


async def _investigate(case: Case, traits: Sequence[AgenticRubricTrait]) -> Investigation:
    with_trace = [trait for trait in traits if trait.context_mode != "workspace_only"]
    brief = InvestigationTask(
        task=traits_task(case, traits),
        sees_workspace=any(trait.context_mode != "trace_only" for trait in traits),
        sees_trace=bool(with_trace),
        trace_is_file=any(trait.materialize_trace for trait in with_trace or traits),
        max_turns=max(trait.max_turns for trait in traits),
        seconds=max(trait.timeout_seconds for trait in traits),
    )
    judge, stage = _judge_of(case, traits[0])
    return await investigate(case, judge, brief, stage=stage, failing_at=failures.INVESTIGATING)


async def _extract(case: Case, trait: AgenticRubricTrait, report: str, judge: Judge, stage: str) -> Mark:
    prompt = report_trait_prompt(case, trait, report)
    try:
        return await judge.ask(prompt, schema_of(trait), lambda reply: read_mark(trait, reply), stage=stage)
    except (CallError, UnreadableReplyError) as error:
        if isinstance(error, CallError) and error.kind != "rejected":
            raise GradingError(failures.call_failure(error, failures.INVESTIGATING)) from None
        return Mark(problem=str(error))


def _judge_of(case: Case, trait: AgenticRubricTrait) -> tuple[Judge, str]:
    """Who scores the trait, and the stage under which the row counts its tokens. A stage has one model."""
    setup = case.unit.setup
    if (place := trait_model_for(setup, trait)) is None:
        return case.judge, _STAGE
    named, model = setup.trait_models[place], case.trait_models[place]
    # The same readings, under keys of its own.
    cache = replace(case.judge.cache, settings=f"{named.identity.canonical_key} {named.fingerprint}")
    return Judge(model, case.judge.meter, model.config.system_prompt, cache), f"{_STAGE}:{model.name}"
