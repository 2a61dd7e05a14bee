"""Buying an answer."""

import time

from karenina.adapters.meter import Meter
from karenina.adapters.model import Model
from karenina.adapters.port import CallError, Request
from karenina.grading import failures
from karenina.grading.failures import GradingError
from karenina.grading.subject import Subject
from karenina.schemas.messages import Message
from karenina.schemas.run.answer import ANSWER_STAGE, Answer
from karenina.schemas.traces import render_trace, to_trace_dicts

_WARNINGS = {
    "length": "the answer was cut off at its token limit",
    "timeout": "the answer was cut off by a timeout",
    "refusal": "the provider refused or filtered the answer",
}


async def buy_answer(subject: Subject, model: Model, meter: Meter) -> Answer:
    """The answerer's reply, or a GradingError."""
    started = time.monotonic()
    try:
        reply = await model.call(Request(subject.prompt, stream=True), meter, ANSWER_STAGE)
        if reply.finish == "timeout" and not subject.setup.config.allow_partial_trace_scoring:
            # Stored, it would be the unit's answer for good, and could never be scored.
            raise CallError("timeout", "timed out with part of an answer, and allow_partial_trace_scoring is off")
    except CallError as error:
        raise GradingError(failures.of_call(error, failures.ANSWERING)) from None
    if warning := _WARNINGS.get(reply.finish):
        meter.warn(warning)
    said = [Message.assistant(reply.text, thinking=reply.reasoning)]
    return Answer(
        trace=render_trace(said),
        bought=True,
        messages=to_trace_dicts(said),
        finish=reply.finish,
        usage=meter.usage.get(ANSWER_STAGE),
        usage_unavailable=meter.usage_unavailable,
        retries=dict(meter.retries),
        warnings=meter.warnings,
        seconds=time.monotonic() - started,
    )
