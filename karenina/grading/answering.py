"""Buying an answer: one reply, or an agent's whole errand."""

import asyncio
import time
from dataclasses import replace
from pathlib import Path

from karenina.adapters.agents.port import Errand, Transcript
from karenina.adapters.agents.running import run_agent
from karenina.adapters.agents.session import retries_of
from karenina.adapters.meter import Meter
from karenina.adapters.model import Model
from karenina.adapters.port import CallError, Reply, Request
from karenina.grading import failures
from karenina.grading.failures import GradingError
from karenina.grading.subject import Subject
from karenina.schemas.config import AgentMiddlewareConfig
from karenina.schemas.messages import Message
from karenina.schemas.results.failure import Failure
from karenina.schemas.run.answer import ANSWER_STAGE, FILTERED, Answer
from karenina.schemas.traces import GAVE_UP, agent_metrics, render_trace, to_trace_dicts
from karenina.workspaces.copies import changes_in
from karenina.workspaces.scan import snapshot

AGENT_SECONDS = 180

_WARNINGS = {
    "length": "the answer was cut off at its token limit",
    "timeout": "the answer was cut off by a timeout",
    "refusal": FILTERED,
}


class NoAnswerError(GradingError):
    """`partial` is what an agent had said and done before it failed. It is shown in the row, but never graded."""

    def __init__(self, failure: Failure, partial: Answer | None = None) -> None:
        super().__init__(failure)
        self.partial = partial


async def buy_answer(subject: Subject, model: Model, meter: Meter) -> Answer:
    """The answerer's reply, with what it changed in its workspace, or a NoAnswerError."""
    if subject.workspace is None:
        return await _ask(subject, model, meter, None)
    try:
        async with subject.workspace.copy() as folder:
            before = await asyncio.to_thread(snapshot, folder)
            answer = await _ask(subject, model, meter, folder)
            changes = await asyncio.to_thread(changes_in, folder, before)
    except OSError as error:
        raise NoAnswerError(failures.no_workspace(failures.ANSWERING, error)) from None
    answer.warnings.extend(f"{name} was left out of the workspace: {why}" for name, why in changes.refused.items())
    return replace(answer, files=changes.text, missing=changes.too_large)


async def _ask(subject: Subject, model: Model, meter: Meter, workspace: Path | None) -> Answer:
    started = time.monotonic()
    if model.config.is_agent:
        transcript = await run_agent(model, _errand(subject, workspace), meter, ANSWER_STAGE)
        return _of_agent(subject, transcript, meter, time.monotonic() - started)
    try:
        reply = await model.call(Request(subject.prompt, stream=True), meter, ANSWER_STAGE)
    except CallError as error:
        if error.cause != "spent_tokens":
            raise NoAnswerError(failures.of_call(error, failures.ANSWERING, subject.setup)) from None
        reply = Reply("", finish="length")
    said = Transcript([Message.assistant(reply.text, thinking=reply.reasoning)], reply.finish)
    return _answer(said, meter, time.monotonic() - started)


def _errand(subject: Subject, workspace: Path | None) -> Errand:
    model, (system, question) = subject.answerer.model, subject.prompt
    return Errand(
        system=system.text,
        prompt=question.text,
        max_turns=(model.agent_middleware or AgentMiddlewareConfig()).limits.model_call_limit,
        seconds=model.agent_timeout or AGENT_SECONDS,
        workspace=workspace,
        private=subject.setup.private_folders,
    )


def _of_agent(subject: Subject, transcript: Transcript, meter: Meter, seconds: float) -> Answer:
    failure = transcript.error and failures.of_call(transcript.error, failures.ANSWERING, subject.setup)
    retries = retries_of(subject.answerer.model)
    if transcript.error and transcript.error.transient and retries and retries.on_failure == "continue":
        transcript.messages.append(Message.assistant(f"{GAVE_UP}its retries: {transcript.error}"))
        failure = failures.gave_up(transcript.error.message, pending=True)
    answer = _answer(transcript, meter, seconds)
    answer = replace(
        answer,
        trace=answer.trace + _note(transcript),
        usage=answer.usage and answer.usage | {"calls": len(meter.bought)},
        metrics=agent_metrics(transcript.messages) | {"limit_reached": transcript.limit_reached},
    )
    if answer.finish == "timeout" and not failure and subject.setup.retries_agents:
        failure = failures.out_of_time(deferred=True)
    if failure:
        raise NoAnswerError(failure, answer if transcript.messages else None)
    return answer


def _note(transcript: Transcript) -> str:
    if transcript.limit_reached:
        return "\n\n[Note: the agent reached its limit, so this trace is cut off]"
    return "\n\n[Note: the agent ran out of time, so this trace is cut off]" if transcript.finish == "timeout" else ""


def _answer(said: Transcript, meter: Meter, seconds: float) -> Answer:
    if warning := _WARNINGS.get(said.finish):
        meter.warn(warning)
    return Answer(
        trace=render_trace(said.messages),
        bought=True,
        messages=to_trace_dicts(said.messages),
        finish=said.finish,
        usage=meter.usage.get(ANSWER_STAGE),
        usage_unavailable=meter.usage_unavailable,
        retries=dict(meter.retries),
        warnings=meter.warnings,
        seconds=seconds,
    )
