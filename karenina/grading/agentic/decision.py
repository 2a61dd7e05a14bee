"""Asking whether the final message is enough to fill a template, before paying for an investigation."""

from dataclasses import dataclass
from typing import Any

from karenina.adapters.port import CallError
from karenina.grading import failures
from karenina.grading.case import Case
from karenina.grading.failures import GradingError
from karenina.grading.filling import Read, Schema
from karenina.grading.judge import UnreadableReplyError
from karenina.grading.prompts.agentic import decision_prompt
from karenina.schemas.entities.answer import BaseAnswer


@dataclass(frozen=True, slots=True)
class Decision:
    """`filled` is None if an investigation is needed."""

    reasoning: str
    filled: BaseAnswer | None = None
    is_malformed: bool = False


async def decide(case: Case, schema: Schema, read_fields: Read) -> Decision:
    """An outage is a GradingError."""
    if case.final_message is None:
        return Decision("The answer has no final message.")

    def read(reply: dict[str, Any]) -> Decision:
        reasoning, fields = str(reply.get("reasoning") or ""), reply.get("answer")
        if not isinstance(reply.get("sufficient"), bool):
            raise ValueError('"sufficient" must be true or false')
        if not reply["sufficient"]:
            return Decision(reasoning)
        if not isinstance(fields, dict) or all(fields.get(name) is None for name in schema["properties"]):
            raise ValueError('"sufficient" is true, so "answer" must give the values')
        return Decision(reasoning, read_fields(fields))

    prompt = decision_prompt(case, case.final_message)
    try:
        return await case.judge.ask(prompt, _schema_around(schema), read, stage="dynamic_parsing_decision")
    except UnreadableReplyError as error:
        return Decision(str(error), is_malformed=True)
    except CallError as error:
        if error.kind != "rejected":
            raise GradingError(failures.of_call(error, failures.PARSING)) from None
        return Decision(f"The call was rejected: {error}")


def _schema_around(template: Schema) -> Schema:
    answer = {key: value for key, value in template.items() if key != "$defs"}
    fields = {
        "reasoning": {"type": "string", "description": "One or two sentences"},
        "sufficient": {"type": "boolean"},
        "answer": {"anyOf": [answer, {"type": "null"}]},
    }
    # References start from the root, so that is where the definitions go.
    return template | {"properties": fields, "required": list(fields)}
