"""Sending a judge to look into an answer, unless it has been already."""

import asyncio
import tempfile
from contextlib import AsyncExitStack
from dataclasses import asdict, replace
from pathlib import Path

from karenina.adapters.agents.port import Errand, Transcript
from karenina.adapters.agents.running import run_agent
from karenina.adapters.meter import Meter
from karenina.grading import failures
from karenina.grading.agentic.brief import Brief, Investigation
from karenina.grading.agentic.folding import KEY_PREFIX
from karenina.grading.case import Case
from karenina.grading.failures import GradingError
from karenina.grading.judge import Judge
from karenina.grading.memory import Reading
from karenina.grading.prompts.agentic import investigation_prompt
from karenina.schemas.messages import Message
from karenina.schemas.run.shaping import itemised, judge_settings
from karenina.schemas.traces import NoFinalMessageError, final_message, render_trace, to_trace_dicts
from karenina.workspaces.final import trace_file, write_text

NO_WORKSPACE = "the answer has no workspace, so the judge was shown its trace instead"

_WORKSPACE_GONE = "the answer is replayed or from an earlier run, so the workspace that its judge should read is gone"
_UNFINISHED = {
    "declined": "its model refused",
    "length": "its report was cut off at its token limit",
    "refusal": "its model refused",
}


async def investigate(
    case: Case, judge: Judge, brief: Brief, *, stage: str, failing_at: str, afresh_if_failed: bool = False
) -> Investigation:
    """An outage is a GradingError of the stage `failing_at`, which leaves the row pending."""
    key = _key(case, judge, brief)
    if (reading := judge.memory.recall(key)) and (known := _recalled(reading, brief, afresh_if_failed)):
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
        raise GradingError(failures.of_call(transcript.error, failing_at))
    found = _written_up(transcript, brief)
    if not transcript.error:
        judge.memory.keep(key, Reading.of(asdict(found) | {"limits": _limits(brief)}, own.bought))
    return found


def _key(case: Case, judge: Judge, brief: Brief) -> str:
    """Of what the judge is meant to see, so that a regrade, which has no workspace, finds it too."""
    errand = _errand(case, judge, brief, None)
    settings = judge_settings(judge.model.config, case.config)
    # The user's instructions for reading shape only how the report is read.
    settings = {name: value for name, value in settings.items() if not name.startswith("prompt_config.")}
    memory = replace(judge.memory, settings=f"{judge.model.name} {itemised(settings)}")
    return KEY_PREFIX + memory.key([Message.system(errand.system), Message.user(errand.prompt)])


def _limits(brief: Brief) -> list[float]:
    return [brief.max_turns, brief.seconds]


def _recalled(reading: Reading, brief: Brief, afresh_if_failed: bool) -> Investigation | None:
    """A report holds under any limits, but a failure only under those that it had."""
    match reading.value:
        case {"trace": str(trace), "had_workspace": bool(had), "report": str(report), "problem": None}:
            return Investigation(trace=trace, had_workspace=had, report=report)
        case {"trace": str(trace), "had_workspace": bool(had), "problem": str(problem), "limits": limits}:
            if limits == _limits(brief) and not afresh_if_failed:
                return Investigation(trace=trace, had_workspace=had, problem=problem)
    return None


async def _run(case: Case, judge: Judge, brief: Brief, meter: Meter, stage: str) -> Transcript:
    async with AsyncExitStack() as stack:
        folder = await stack.enter_async_context(case.final_files()) if brief.sees_workspace else None
        if brief.sees_trace and brief.trace_is_file:
            folder = folder or _empty_folder(stack)
            await asyncio.to_thread(write_text, folder, trace_file(case.question.id), case.trace)
        return await run_agent(judge.model, _errand(case, judge, brief, folder), meter, stage)


def _empty_folder(stack: AsyncExitStack) -> Path:
    scratch = tempfile.TemporaryDirectory(prefix="karenina-trace-", ignore_cleanup_errors=True)
    return Path(stack.enter_context(scratch)).resolve()


def _errand(case: Case, judge: Judge, brief: Brief, folder: Path | None) -> Errand:
    prompt = investigation_prompt(case, brief)
    return Errand(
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


def _written_up(transcript: Transcript, brief: Brief) -> Investigation:
    found = Investigation(trace=render_trace(transcript.messages), had_workspace=brief.sees_workspace)
    cause = transcript.error or _cut_short(transcript, brief)
    if cause is None:
        try:
            return replace(found, report=final_message(found.trace, to_trace_dicts(transcript.messages)))
        except NoFinalMessageError:
            cause = "it ended without a report"
    return replace(found, problem=f"the investigation failed: {cause}")


def _cut_short(transcript: Transcript, brief: Brief) -> str | None:
    if transcript.limit_reached:
        return f"it reached its limit of {brief.max_turns} turns"
    if transcript.finish == "timeout":
        return f"it reached its limit of {brief.seconds:g} s"
    return _UNFINISHED.get(transcript.finish)
