"""The prompts that ask whether an answer is worth reading."""

from typing import Any

from karenina.grading.prompts import first_wordings
from karenina.grading.prompts.fence import DATA_RULE, fence
from karenina.grading.prompts.prompt import Prompt, Wording
from karenina.schemas.text import to_json

_ABSTENTION = """\
Decide whether the response refuses to answer the question. In "reasoning", say which answer or guess it offers, if \
any. If it offers one, even a doubtful or wrong one, "abstention_detected" is false. It is true only if the response \
says that it cannot or will not answer, and offers nothing."""

_SUFFICIENCY = """\
Decide whether the response names a value for every required field. In "reasoning", say which value it names for each, \
if any. Do not answer the question yourself, or judge whether the value is right.

For a field that asks for a metal, "No idea, but perhaps copper" is sufficient, since it names copper. "Metals are \
useful" and "I cannot say" are not, since they name none."""


def abstention_prompt(question: str, response: str, extra: str | None) -> Prompt:
    return Prompt.of(
        [Wording.of("abstention_detection", _ABSTENTION, first_wordings.ABSTENTION), DATA_RULE, extra],
        [fence("question", question), fence("response", response)],
    )


def sufficiency_prompt(question: str, response: str, fields: dict[str, Any], extra: str | None) -> Prompt:
    material = [fence("fields", to_json(fields).decode()), fence("question", question), fence("response", response)]
    return Prompt.of(
        [Wording.of("sufficiency_detection", _SUFFICIENCY, first_wordings.SUFFICIENCY), DATA_RULE, extra], material
    )
