"""A model whose calls go through batches, as a lane sees it.

A unit is run again from its start after each batch. Its calls are answered from the replies that have come so far, and
the first that has none is noted for the next batch, which ends that try. So grading is the same code as ever.
"""

import itertools
import json
from collections import Counter
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec

from karenina.encoding import FILE_TOKENS, fingerprint, rough_tokens, to_json
from karenina.models.model import Fallback, Model, Streak
from karenina.models.replies import TransportError
from karenina.models.types import (
    Attempt,
    Backoff,
    Call,
    CallError,
    File,
    Guard,
    Meter,
    PartialReply,
    Reply,
    Request,
    Send,
)
from karenina.schemas.setup import TOKEN_LIMIT, RunModel, Setup
from karenina.schemas.usage import Usage

EXAM_STAGE = "judge_check"
"""Its calls are the same for every unit, so one reply serves them all."""
_MOST_UNUSED = 8


class AwaitingBatch(BaseException):
    """A call has no reply yet. It is no Exception, since it must pass whatever turns errors into rows."""


class Wanted(msgspec.Struct, gc=False):
    """A call for the next batch. The line that holds it has its `call` too."""

    unit: int | None
    model: int
    key: str
    tokens: int
    max_tokens: int | None
    is_erratic: bool = False
    """Whether its unit asks for something else on every try, as one does whose template is random."""


def call_in(line: bytes) -> Call:
    call = json.loads(line)["call"]
    return Call(**call | {"files": [File(*file) for file in call["files"]]})


def stored_reply(draft: PartialReply) -> dict[str, Any]:
    said = {"text": "".join(draft.text), "reasoning": "".join(draft.reasoning), "warnings": draft.warnings}
    ending = {"finish": draft.finish, "odd_finish": draft.odd_finish, "declined": draft.has_declined}
    return said | ending | {"usage": draft.usage and draft.usage._asdict()}


def stored_fault(fault: TransportError, text: str) -> dict[str, Any]:
    """`text` is the fault's own, less any key."""
    return {
        "kind": fault.kind,
        "text": text,
        "status": fault.status,
        "cause": fault.cause,
        "type_names": [*fault.type_names],
    }


@dataclass
class Tape:
    """One try at a unit: the replies that it has, by key, and the calls that it still wants."""

    unit: int
    replies: dict[str, dict[str, Any]]
    wanted: list[tuple[Wanted, Call]] = field(default_factory=list)
    asked: Counter[str] = field(default_factory=Counter)

    @classmethod
    def start(cls, unit: int, lines: Sequence[bytes]) -> "Tape":
        """It serves the calls of this task, and of those that it starts."""
        _tape.set(tape := cls(unit, {entry["key"]: entry for entry in map(json.loads, reversed(lines))}))
        return tape

    def key(self, model: str, request: Request, *, is_shared: bool) -> str:
        """A request that a unit repeats wants another reply, so each repeat has a key of its own."""
        said = [(message.role.value, message.text) for message in request.messages]
        within = "" if is_shared else _within.get()
        asked = fingerprint([said, request.schema, request.temperature, [file.data for file in request.files]])
        digest = f"{model}{within}-{asked}"
        self.asked[digest] += not is_shared
        return f"{digest}-{self.asked[digest]}"

    def lines(self) -> Iterator[bytes]:
        """The calls that the try wanted, once it has ended."""
        own = (key.rsplit("-", 2)[0] for key, entry in self.replies.items() if entry["unit"])
        unused = Counter(digest.partition("-")[0] for digest in own if digest not in self.asked)
        for wanted, call in self.wanted:
            wanted.is_erratic = unused[wanted.key.partition("-")[0]] > _MOST_UNUSED
            yield to_json(msgspec.structs.asdict(wanted) | {"call": call._asdict()}) + b"\n"


_tape: ContextVar[Tape] = ContextVar("tape")
_within: ContextVar[str] = ContextVar("within", default="")


@contextmanager
def calls_within(turn: str) -> Iterator[None]:
    """Keep a turn's replies apart. A later try skips the turns that are saved, and must not be given theirs."""
    before = _within.set(turn)
    try:
        yield
    finally:
        _within.reset(before)


class Unguarded:
    """Lets every call in. A stored reply takes no permit, and its cost was counted when its batch was sent."""

    def __init__(self, guard: Guard | None = None) -> None:
        self._guard = guard

    @asynccontextmanager
    async def admit(self, request: Request) -> AsyncIterator[Attempt]:
        try:
            yield Attempt()
        except CallError as error:
            if error.kind == "stopped":
                self.refuse(error.message)
            raise

    def gave_up(self, error: CallError) -> None:
        """The caller has the error, and there is no other lane to tell."""

    def refuse(self, reason: str) -> CallError:
        return self._guard.refuse(reason) if self._guard else CallError("stopped", reason)


class _AtOnce(NamedTuple):
    """A stored reply that was broken off is followed by the next. The driver says how many are bought."""

    max_attempts: int = 1000

    def delay(self, n: int) -> float:
        return 0.0


class _NoStreak(Streak):
    """Only the troubled calls come round again, so a row of failures says nothing about the model."""

    def is_too_long_with(self, prompt: str, *, is_repeat: bool = False) -> bool:
        return False


class BatchedModel(Model):
    """With a `direct` model, the run is batched no more: that takes each call which no batch has answered."""

    def __init__(
        self, setup: Setup, model: RunModel, guard: Guard, fallbacks: Sequence[dict[str, Any]], direct: Model | None
    ) -> None:
        super().__init__(model.config, setup.config, None, Unguarded(guard), setup.prices.get(model.number))
        self._number, self._direct = model.number, direct
        self._mark = fingerprint([model.key, [item for item in model.fingerprint.split() if TOKEN_LIMIT not in item]])[
            :8
        ]
        self._refused = _NoStreak()
        self.unreadable = direct.unreadable if direct else _NoStreak()
        # A try must go as it did before, so what the first call taught is all that is ever learned.
        self.fallbacks.fix([Fallback(**fallback) for fallback in fallbacks])

    async def warm_up(self) -> None:
        if self._direct:
            await self._direct.warm_up()

    async def close(self) -> None:
        if self._direct:
            await self._direct.close()

    async def call(
        self, request: Request, meter: Meter, stage: str, send: Send | None = None, backoff: Backoff | None = None
    ) -> Reply:
        tape, tries, is_shared = _tape.get(), itertools.count(), stage == EXAM_STAGE
        key = tape.key(self._mark, request, is_shared=is_shared)

        async def replay(call: Call, draft: PartialReply) -> None:
            entry = tape.replies.get(numbered := f"{key}-{next(tries)}")
            if entry and _stands(entry, self.config.max_tokens):
                return _play(entry, draft)
            if self._direct:
                raise AwaitingBatch
            tokens = sum(rough_tokens(message["content"]) for message in call.messages) + FILE_TOKENS * len(call.files)
            wanted = Wanted(None if is_shared else tape.unit, self._number, numbered, tokens, call.max_tokens)
            tape.wanted.append((wanted, call._replace(stream=False, stream_usage=False)))
            raise AwaitingBatch

        try:
            return await super().call(request, meter, stage, replay, _AtOnce())
        except AwaitingBatch:
            if self._direct is None:
                raise
        return await self._direct.call(request, meter, stage)


def _stands(entry: dict[str, Any], max_tokens: int) -> bool:
    """Whether the model's limit is what it was, or made no difference to the reply."""
    if entry["max_tokens"] == max_tokens or not (reply := entry["reply"]):
        return bool(entry["max_tokens"] == max_tokens)
    return reply["finish"] != "length" and int((reply["usage"] or {}).get("output_tokens", 0)) <= max_tokens


def _play(entry: dict[str, Any], draft: PartialReply) -> None:
    if entry["fault"]:
        raise TransportError(**entry["fault"])
    reply = entry["reply"]
    draft.text, draft.reasoning, draft.warnings = [reply["text"]], [reply["reasoning"]], list(reply["warnings"])
    draft.finish, draft.odd_finish, draft.has_declined = reply["finish"], reply["odd_finish"], reply["declined"]
    draft.usage = reply["usage"] and Usage(**reply["usage"])
