"""Filling a template from one text: in one call, or by deep judgment."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from karenina.grading.case import Case
from karenina.grading.findings import AgenticParse
from karenina.grading.prompts.prompt import Prompt
from karenina.schemas.entities.answer import BaseAnswer
from karenina.schemas.results.failure import Failure
from karenina.schemas.verification import VerificationResultDeepJudgment

Schema = dict[str, Any]
Read = Callable[[dict[str, Any]], BaseAnswer]


@dataclass(frozen=True, slots=True)
class Parsed:
    """The filled template, or why there is none, with what the row shows of the way there."""

    filled: BaseAnswer | Failure
    deep: VerificationResultDeepJudgment | None = None
    agentic: AgenticParse | None = None


async def fill(case: Case, schema: Schema, read: Read, text: str, prompt: Prompt) -> Parsed:
    """Deep judgment reads `text` with prompts of its own. Raises CallError or UnreadableReplyError."""
    if case.config.deep_judgment_mode != "disabled":
        from karenina.grading.deep.template import read_deeply

        return Parsed(*await read_deeply(case, schema, text, read))
    return Parsed(await case.judge.ask(prompt, schema, read, stage="parsing"))
