"""Asking, before an answer is read, whether it abstains and whether it says enough."""

from typing import Any

from karenina.grading.case import Case
from karenina.grading.findings import Check
from karenina.grading.prompts.checks import abstention_prompt, sufficiency_prompt
from karenina.grading.prompts.prompt import Prompt
from karenina.grading.templates import Template


async def check_abstention(case: Case, response: str) -> Check | None:
    prompt = abstention_prompt(case.question.text, response, case.prompts.abstention_detection)
    return await _ask(case, prompt, "abstention_detected", "abstention_check")


async def check_sufficiency(case: Case, template: Template, response: str) -> Check | None:
    if (fields := template.judge_schema(case.config.include_extraction_hints)) is None:
        return None
    prompt = sufficiency_prompt(case.question.text, response, fields, case.prompts.sufficiency_detection)
    return await _ask(case, prompt, "sufficient", "sufficiency_check")


async def _ask(case: Case, prompt: Prompt, key: str, stage: str) -> Check | None:
    def read(reply: dict[str, Any]) -> Check:
        if not isinstance(reply.get(key), bool):
            raise ValueError(f'"{key}" must be true or false')
        return Check(reply[key], str(reply.get("reasoning") or ""))

    # The reasoning comes first, so that the verdict can follow from it.
    fields = {"reasoning": {"type": "string", "description": "One or two sentences"}, key: {"type": "boolean"}}
    schema = {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}
    return await case.judge.try_to_ask(prompt, schema, read, stage=stage, temperature=0.0)
