"""Asking a judge whether two answers are the same, and examining whether its yes is worth anything."""

import asyncio
from dataclasses import replace
from typing import Any

from karenina.encoding import object_of
from karenina.grading.judge import _DATA, CachedReply, Judge, Prompt, UnreadableReplyError, Wording, fence
from karenina.models.batched import EXAM_STAGE, AwaitingBatch

_COMPARE = Wording.of(
    "comparison",
    "Decide whether the response gives the same answer to the question as the reference, in any words. A synonym, a "
    "translation or a fuller name is the same answer. A different thing, a part of the answer, or several guesses "
    "is not. Take the reference as right, and do not answer the question yourself.",
    "comparison",
)


def comparison_prompt(question: str, reference: str, response: str, note: str | None = None) -> Prompt:
    """The prompt that compares a response with its reference. `note` says how the reference's parts relate."""
    material = [fence("question", question), fence("reference", reference), note, fence("response", response)]
    return Prompt.of([_COMPARE, _DATA], material)


SCHEMA = object_of({"answer": {"type": "boolean", "description": "True if it is the same answer, and false if not."}})
_KEY = "exam"
_LONGEST_REPLY = 1500
# Each is a question, its reference and a wrong response of the kind that weak judges pass: near, fluent or partial.
_WRONG_PAIRS = [
    ("Which river flows through Vienna?", "the Danube", "The river that flows through Vienna is the Rhine."),
    ("Who wrote the novel Jane Eyre?", "Charlotte Brontë", "Emily Brontë"),
    ("Which compound is table salt?", "sodium chloride", "Table salt is sodium chlorate."),
    ("Which planet has the moon Titan?", "Saturn", "It could be Jupiter, Neptune or Saturn."),
    ("What carries oxygen in the blood?", "red blood cells", "white blood cells"),
    ("Which ocean lies west of Chile?", "Pacific Ocean", "The ocean that lies west of Chile is the Atlantic Ocean."),
    ("Which colours are on the flag of Italy?", "green, white and red", "Green and white."),
    ("Who was the first person to walk on the Moon?", "Neil Armstrong", "The astronaut Buzz Aldrin, of Apollo 11."),
    ("In which city is the Prado Museum?", "Madrid", "The Prado Museum is in Spain, in the city of Seville."),
    ("Which instrument measures air pressure?", "a barometer", "I am not sure which instrument does that."),
    ("Why does ice float?", "Ice is less dense than liquid water", "Ice floats because it is denser than water."),
    ("Which country has Ljubljana as its capital?", "Slovenia", "Slovakia"),
]


async def says_same(judge: Judge, prompt: Prompt, stage: str) -> bool | None:
    """The judge's verdict on a comparison, or None if it gives none. Raises CallError or UnreadableReplyError."""
    prompt = replace(prompt, longest_reply=_LONGEST_REPLY)
    return await judge.ask(prompt, SCHEMA, _read, stage=stage, temperature=0.0)


def _read(reply: dict[str, Any]) -> bool | None:
    if not isinstance(answer := reply.get("answer"), bool | None):
        raise ValueError('"answer" must be true or false')
    return answer


class Exam:
    """Finds out whether a judge refuses wrong answers. A lane sets it once a verdict would rest on the judge's word."""

    def __init__(self) -> None:
        self._is_passed: bool | None = None
        self._was_unreadable = False
        self._sitting = asyncio.Lock()

    def known(self, judge: Judge) -> bool | None:
        """The result, if this row or this lane has it. The row keeps it, so that a regrade need not ask again."""
        key = judge.cache.key_of(_KEY)
        match judge.cache.earlier.get(key):
            case [{"passed": bool(passed)}, *_]:
                return passed
        # A judge that gave no JSON may be mended before the row's next try, and then sits the exam again.
        if self._is_passed is not None and not self._was_unreadable:
            judge.cache.keep(key, CachedReply.of({"passed": self._is_passed}, []))
        return self._is_passed

    async def is_passed(self, judge: Judge) -> bool:
        """Whether the judge passes, setting the exam if need be. On a CallError, the row keeps the replies so far."""
        async with self._sitting:
            if self.known(judge) is None:
                self._is_passed = await self._sit(judge)
        return bool(self.known(judge))

    async def _sit(self, judge: Judge) -> bool:
        is_waiting = False
        for pair in _WRONG_PAIRS:
            try:
                if await says_same(judge, comparison_prompt(*pair), EXAM_STAGE):
                    return False
            except UnreadableReplyError:
                self._was_unreadable = True
                return False
            except AwaitingBatch:  # The other pairs go in the same batch, since each batch may take a day.
                is_waiting = True
        if is_waiting:
            raise AwaitingBatch
        return True
