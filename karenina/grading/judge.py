"""Asking a judge for JSON until it can be read, within a fixed number of calls."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from karenina.adapters.meter import Meter
from karenina.adapters.model import Model
from karenina.adapters.port import Reply, Request
from karenina.grading.json_reply import find_object
from karenina.schemas.messages import Message
from karenina.schemas.text import to_json

T = TypeVar("T")

MOST_CALLS = 3
_LONGEST_QUOTE = 2000
_FORMAT = "Reply with one JSON object and nothing else. Give values; do not repeat the schema. It must fit this schema:"


@dataclass(frozen=True, slots=True)
class Prompt:
    """`instructions` are the same for every row, so servers can cache them. `material` is this row's."""

    instructions: str
    material: str


class UnreadableReplyError(Exception):
    """The judge answered, but never with something that could be used. `reply` is the last text it gave."""

    def __init__(self, message: str, reply: str = "") -> None:
        super().__init__(message)
        self.reply = reply


@dataclass(frozen=True, slots=True)
class Judge:
    """A model that fills in schemas for one row. `system_prompt` is the user's own, if any."""

    model: Model
    meter: Meter
    system_prompt: str | None = None

    async def ask(
        self,
        prompt: Prompt,
        schema: dict[str, Any],
        read: Callable[[dict[str, Any]], T],
        *,
        stage: str,
        temperature: float | None = None,
    ) -> T:
        """Return `read` of the judge's JSON. If `read` raises ValueError, the judge is shown why and tries again."""
        # The schema is in the prompt too, because some servers accept one without showing it to the model.
        parts = (self.system_prompt, prompt.instructions, f"{_FORMAT}\n{to_json(schema).decode()}")
        opening = [Message.system("\n\n".join(filter(None, parts))), Message.user(prompt.material)]
        messages, calls = opening, 0
        while True:
            reply = await self.model.call(Request(messages, schema, temperature), self.meter, stage)
            calls += 1 + reply.probes
            try:
                return read(find_object(_whole_text(reply), schema))
            except ValueError as problem:
                if calls >= MOST_CALLS:
                    message = f"the judge's reply could not be read after {calls} calls: {problem}"
                    raise UnreadableReplyError(message, reply.text) from None
                messages = [*opening, *_correction(reply, problem)]


def _whole_text(reply: Reply) -> str:
    if reply.finish == "refusal":
        raise ValueError("it was a refusal")
    if reply.finish != "stop":
        raise ValueError("it was cut off before its end")
    return reply.text


def _correction(reply: Reply, problem: ValueError) -> list[Message]:
    # Providers refuse an empty turn, and a runaway one could overflow the context.
    quote = reply.text[:_LONGEST_QUOTE].strip() or "(no reply)"
    complaint = f"That reply cannot be used: {str(problem)[:_LONGEST_QUOTE]}\n\nReply again, with only the JSON object."
    return [Message.assistant(quote), Message.user(complaint)]
