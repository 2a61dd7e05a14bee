"""Asking a judge for JSON until it can be read, within a fixed number of calls."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

from karenina.adapters.meter import Meter
from karenina.adapters.model import Model
from karenina.adapters.port import CallError, Reply, Request, Usage
from karenina.grading.failures import GradingError, of_call
from karenina.grading.json_reply import find_object, with_backslashes
from karenina.grading.memory import Memory, Reading
from karenina.grading.prompts import first_wordings
from karenina.grading.prompts.prompt import Prompt
from karenina.grading.prompts.reply_format import reply_format
from karenina.schemas.messages import Message
from karenina.schemas.text import quick_json
from karenina.schemas.verification.judging import JudgeTask

T = TypeVar("T")

MOST_CALLS = 3
_LONGEST_QUOTE = 2000
# The characters that a reply may take for its own words, beyond what it quotes.
_ROOM_TO_EXPLAIN = 3000


class UnreadableReplyError(Exception):
    """The judge answered, but never with something that could be used. `reply` is the last text it gave."""

    def __init__(self, message: str, reply: str = "") -> None:
        super().__init__(message)
        self.reply = reply


@dataclass(frozen=True, slots=True)
class Judge:
    """A model that fills in schemas for one row. `system_prompt` and `replacements` are the user's own words."""

    model: Model
    meter: Meter
    system_prompt: str | None = None
    memory: Memory = field(default_factory=Memory)
    replacements: Mapping[JudgeTask, str] = field(default_factory=dict)

    async def ask(
        self,
        prompt: Prompt,
        schema: dict[str, Any],
        read: Callable[[dict[str, Any]], T],
        *,
        stage: str,
        temperature: float | None = None,
        most_calls: int = MOST_CALLS,
    ) -> T:
        """Return `read` of the judge's JSON. If `read` raises ValueError, the judge is shown why and tries again."""
        opening, key = self._opening(prompt, schema), self.key(prompt, schema)
        longest = prompt.longest_reply or _ROOM_TO_EXPLAIN + 2 * len(json.dumps([prompt.material, schema]))

        def read_restored(value: dict[str, Any]) -> T:
            return read(with_backslashes(value, prompt.material))

        if recalled := self.memory.recall(key):
            with suppress(ValueError):  # The template's own validators may have changed.
                return self._accept(key, recalled, read_restored, stage)
        messages, calls, usages = opening, 0, []
        while True:
            request = Request(messages, schema, temperature, stream=True, longest=longest)
            reply = await self.model.call(request, self.meter, stage)
            calls += 1 + reply.probes
            usages.append(reply.usage)
            try:
                return self._accept(
                    key, Reading.of(find_object(_whole_text(reply), schema), usages), read_restored, None
                )
            except ValueError as problem:
                if calls >= most_calls or reply.finish == "timeout":
                    message = f"the judge's reply could not be read after {calls} calls: {problem}"
                    if self.model.unreadable.is_too_long_with(prompt.material):
                        raise self.model.gate.refuse(f"one reply after another was unreadable: {problem}") from None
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
        self.memory.keep(self.key(prompt, schema), Reading.of(value, []))

    def key(self, prompt: Prompt, schema: dict[str, Any]) -> str:
        """What a reply is remembered by. It stays the same when we reword our instructions."""
        instructions = prompt.instructions(self.replacements, for_key=True)
        parts = (self.system_prompt, instructions, f"{first_wordings.FORMAT}\n{quick_json(schema).decode()}")
        return self.memory.key_of("\n\n".join(filter(None, parts)), prompt.material)

    def _opening(self, prompt: Prompt, schema: dict[str, Any]) -> list[Message]:
        # The fields are in the prompt too, because some servers accept a schema without showing it to the model.
        parts = (self.system_prompt, prompt.instructions(self.replacements), reply_format(schema))
        return [Message.system("\n\n".join(filter(None, parts))), Message.user(prompt.material)]

    def _accept(self, key: str, reading: Reading, read: Callable[[dict[str, Any]], T], recalled_at: str | None) -> T:
        result = read(reading.value)
        self.memory.keep(key, reading)
        if not recalled_at:
            self.model.unreadable.end()
        if recalled_at and reading.usage != Usage(0, 0):
            self.meter.recall(recalled_at, self.model.name, self.model.priced(reading.usage))
        return result


def _whole_text(reply: Reply) -> str:
    if reply.finish in ("declined", "refusal"):
        raise ValueError("it was a refusal")
    if reply.finish != "stop":
        limit = "reply_timeout" if reply.finish == "timeout" else "max_tokens, or for running on"
        raise ValueError(f"it was cut off at the judge's {limit}")
    return reply.text


def _correction(reply: Reply, problem: ValueError) -> list[Message]:
    # Providers refuse an empty turn, and a runaway one could overflow the context.
    quote = reply.text[:_LONGEST_QUOTE].strip() or "(no reply)"
    complaint = f"That reply cannot be used: {str(problem)[:_LONGEST_QUOTE]}\n\nReply again, with only the JSON object."
    return [Message.assistant(quote), Message.user(complaint)]
