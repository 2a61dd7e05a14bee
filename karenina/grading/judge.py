"""Asking a judge for JSON until it can be read, within a fixed number of calls."""

import copy
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

from karenina.adapters.meter import Meter
from karenina.adapters.model import Model
from karenina.adapters.port import CallError, Reply, Request, Usage
from karenina.grading.failures import GradingError, of_call
from karenina.grading.json_reply import find_object
from karenina.grading.memory import Memory, Reading
from karenina.schemas.messages import Message
from karenina.schemas.text import quick_json

T = TypeVar("T")

MOST_CALLS = 3
_LONGEST_QUOTE = 2000
_FORMAT = "Reply with one JSON object and nothing else. Give values; do not repeat the schema. It must fit this schema:"


@dataclass(frozen=True, slots=True)
class Prompt:
    """`instructions` are the same for every row, so servers can cache them. `material` is this row's."""

    instructions: str
    material: str

    @classmethod
    def of(cls, instructions: Iterable[str | None], material: Iterable[str | None]) -> Self:
        """Join paragraphs, leaving out those that are None."""
        return cls("\n\n".join(filter(None, instructions)), "\n\n".join(filter(None, material)))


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
    memory: Memory = field(default_factory=Memory)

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
        opening = self._opening(prompt, schema)
        key = self.memory.key(opening)
        if recalled := self.memory.recall(key):
            with suppress(ValueError):  # The template's own validators may have changed.
                return self._accept(key, recalled, read, stage)
        messages, calls, usages = opening, 0, []
        while True:
            reply = await self.model.call(Request(messages, schema, temperature), self.meter, stage)
            calls += 1 + reply.probes
            usages.append(reply.usage)
            try:
                return self._accept(key, Reading.of(find_object(_whole_text(reply), schema), usages), read, None)
            except ValueError as problem:
                if calls >= MOST_CALLS:
                    message = f"the judge's reply could not be read after {calls} calls: {problem}"
                    raise UnreadableReplyError(message, reply.text) from None
                messages = [*opening, *_correction(reply, problem)]

    async def try_to_ask(
        self,
        prompt: Prompt,
        schema: dict[str, Any],
        read: Callable[[dict[str, Any]], T],
        *,
        stage: str,
        temperature: float | None = None,
    ) -> T | None:
        """Like `ask`, for what a row can do without: a call that can never work gives None and a warning.

        An outage is a GradingError, which leaves the row pending.
        """
        try:
            return await self.ask(prompt, schema, read, stage=stage, temperature=temperature)
        except (CallError, UnreadableReplyError) as error:
            if isinstance(error, CallError) and error.kind != "rejected":
                raise GradingError(of_call(error, stage.title().replace("_", ""))) from None
            self.meter.warn(f"{stage} failed: {error}")
            return None

    def remember(self, prompt: Prompt, schema: dict[str, Any], value: dict[str, Any]) -> None:
        """Take `value` as the judge's reply to a question that it was not asked."""
        self.memory.keep(self.memory.key(self._opening(prompt, schema)), Reading.of(value, []))

    def _opening(self, prompt: Prompt, schema: dict[str, Any]) -> list[Message]:
        # The schema is in the prompt too, because some servers accept one without showing it to the model.
        parts = (self.system_prompt, prompt.instructions, f"{_FORMAT}\n{quick_json(schema).decode()}")
        return [Message.system("\n\n".join(filter(None, parts))), Message.user(prompt.material)]

    def _accept(self, key: str, reading: Reading, read: Callable[[dict[str, Any]], T], recalled_at: str | None) -> T:
        # A copy, since a template's validators may change what they are given.
        result = read(copy.deepcopy(reading.value))
        self.memory.keep(key, reading)
        if recalled_at and reading.usage != Usage(0, 0):
            self.meter.recall(recalled_at, self.model.name, self.model.priced(reading.usage))
        return result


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
