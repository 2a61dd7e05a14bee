"""The prompts that ask whether an answer is worth reading."""

from typing import Any

from karenina.grading.prompts.fence import DATA_RULE, fence
from karenina.grading.prompts.prompt import Prompt, Wording
from karenina.schemas.text import to_json

_ABSTENTION = """\
You are given a question and a response to it. Decide whether the response abstains.

It abstains only if both hold:
- it says that it cannot or will not answer: a refusal, or that it does not know or lacks the information; and
- it commits to no answer.

A response that hedges, warns or doubts itself, but still gives an answer, does not abstain. Nor does a wrong or \
irrelevant one. Do not judge whether the response is right."""

_SUFFICIENCY = """\
You are given a question, a response to it, and the fields that will be read from the response. Decide whether the \
response is sufficient: whether it gives a value for every required field.

A value counts however hedged it is, whatever its wording, and whether or not it is right. It does not count if you \
would have to guess it, work it out, or take it from the question."""


def abstention_prompt(question: str, response: str, extra: str | None) -> Prompt:
    return Prompt.of(
        [Wording.of("abstention_detection", _ABSTENTION), DATA_RULE, extra],
        [fence("question", question), fence("response", response)],
    )


def sufficiency_prompt(question: str, response: str, fields: dict[str, Any], extra: str | None) -> Prompt:
    material = [fence("fields", to_json(fields).decode()), fence("question", question), fence("response", response)]
    return Prompt.of([Wording.of("sufficiency_detection", _SUFFICIENCY), DATA_RULE, extra], material)
