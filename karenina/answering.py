"""Getting a unit's answer: from a model or an application, from an agent, or from a recording."""

import asyncio
import base64
import hashlib
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

from karenina import failures
from karenina.agents import check_model, run_agent
from karenina.agents.session import AgentTask, Transcript, retries_of
from karenina.encoding import fingerprint
from karenina.exceptions import raised_by
from karenina.interfaces import APPS, RECORDED
from karenina.models.model import Model
from karenina.models.types import CallError, File, Meter, Reply, Request
from karenina.schemas.columns import as_text, cell_of, filled, key
from karenina.schemas.config import AgentMiddlewareConfig
from karenina.schemas.config.models import Example
from karenina.schemas.entities.question import Attachment, StoredQuestion
from karenina.schemas.messages import (
    GAVE_UP,
    Message,
    Role,
    agent_metrics,
    blocks_as_text,
    render_trace,
    spoken,
    to_trace_dicts,
)
from karenina.schemas.recorded import ReplayEntry
from karenina.schemas.results.failure import Failure
from karenina.schemas.run import ANSWER_STAGE, FILTERED, Answer, Grid, GridPosition, given_mark
from karenina.schemas.scenario.definition import Script
from karenina.schemas.setup import RunModel, Setup, input_fingerprint
from karenina.schemas.verification import VerificationResult
from karenina.schemas.verification.config import DEFAULT_ANSWERING_SYSTEM_PROMPT
from karenina.schemas.verification.result_components import UnitKey
from karenina.storage.workspaces import Workspace, changes_in, snapshot

TRANSCRIPT_FILE = "transcript.xml"


@dataclass(frozen=True)
class Handover:
    """How a turn's answerer learns what was said: as `history`, as text around its question, or from a `file`."""

    history: Sequence[Message] = ()
    before: str = ""
    after: str = ""
    file: str | None = None


_NOTHING = Handover()


@dataclass(frozen=True)
class TurnContext:
    """What makes a question a turn of a conversation."""

    scenario: str
    path: list[str]
    answerer: RunModel
    given: Handover
    results: dict[str, Any]
    """What a conditional ground truth may read."""
    withheld_tools: Sequence[tuple[str, str | None]]


@dataclass(frozen=True)
class Unit:
    """One question put to one answerer, once."""

    setup: Setup
    question: StoredQuestion
    position: GridPosition
    fingerprint: str = ""
    """The question's fingerprint."""
    workspace: Workspace | None = None
    read_file: Callable[[str, int], Awaitable[bytes]] | None = None
    """Gives a piece of an attachment, by its digest and the position to start from."""
    is_second_try: bool = False
    """Whether its last try was refused for no known cause."""
    started: float = field(default_factory=time.time)
    turn: TurnContext | None = None

    @property
    def answerer(self) -> RunModel:
        return self.turn.answerer if self.turn else self.setup.answerers[self.position.answerer]

    @property
    def key(self) -> UnitKey:
        answerer = self.setup.answerers[self.position.answerer].identity.canonical_key
        return UnitKey(self.turn.scenario if self.turn else self.question.id, answerer, self.position.replicate)

    @cached_property
    def examples(self) -> list[Example]:
        few_shot = self.setup.config.few_shot_config
        return few_shot.resolve_examples(self.question.id, self.question.few_shot_examples) if few_shot else []

    @cached_property
    def prompt(self) -> list[Message]:
        """What the answerer is sent."""
        model, given = self.answerer.config, self.turn.given if self.turn else _NOTHING
        earlier = given.history if self.turn else list(map(Message.from_dict, self.question.earlier_messages or ()))
        own = [message.text for message in earlier if message.role is Role.SYSTEM]
        # A question's own instructions take the place of our default, and follow those that the user chose.
        chosen = None if own and model.system_prompt == DEFAULT_ANSWERING_SYSTEM_PROMPT else model.system_prompt
        system = "\n\n".join(filter(None, [chosen, *own, self.setup.prompts.generation]))
        text = filled(model.prompt_template, self.question.cells) if model.prompt_template else self.question.text
        shots = "".join(f"Question: {shot['question']}\nAnswer: {shot['answer']}\n\n" for shot in self.examples)
        said = [message for message in earlier if message.role is not Role.SYSTEM]
        return [
            *([Message.system(system)] if system else []),
            *(spoken(said) if self.turn and not model.is_agent else said),
            Message.user(given.before + (f"{shots}Question: {text}\nAnswer:" if shots else text) + given.after),
        ]

    def request_mark(self) -> str:
        """Of all that shapes a turn's answer, beside the settings of the run's own answerer."""
        assert self.turn
        model, turn = self.answerer, self.turn
        named = [model.key, model.fingerprint] if model.is_of_node else []
        inputs = input_fingerprint(replace(self.question, earlier_messages=None), model.config)
        return fingerprint(
            [turn.path, to_trace_dicts(self.prompt), inputs, turn.given.file, turn.withheld_tools, named]
        )

    async def request(self) -> Request:
        """The call that asks for its answer. Raises OSError if a file is no longer what the run was planned with."""
        metadata = None
        if (model := self.answerer.config).interface in APPS:
            answers = {key(other.config.response_column or "") for other in self.setup.answerers}
            metadata = {name: cell for name, cell in self.question.harmless_cells.items() if key(name) not in answers}
            metadata |= {name: cell_of(self.question.cells, name) for name in model.named_columns if model.http_body}
        files = [await self._file(attachment) for attachment in self.question.files]
        return Request(self.prompt, stream=True, files=files, metadata=metadata)

    async def _file(self, attachment: Attachment) -> File:
        assert self.read_file
        data = b""
        while len(data) < attachment.size and (piece := await self.read_file(attachment.digest, len(data))):
            data += piece
        if hashlib.sha256(data).hexdigest() != attachment.digest:
            raise OSError(f"{attachment.name} has changed since the run began")
        return File(attachment.name, attachment.media_type, base64.b64encode(data).decode())


AGENT_SECONDS = 180

_WARNINGS = {
    "length": "the answer was cut off at its token limit",
    "timeout": "the answer was cut off by a timeout",
    "refusal": FILTERED,
}


@dataclass(slots=True)
class NoAnswer:
    """Why a unit got no answer, and what the attempt cost."""

    failure: Failure
    meter: Meter
    partial: Answer | None = None
    """What an agent had said and done before it failed. It is shown in the row, but never graded."""


class Answerer(Protocol):
    """One kind of thing that answers questions."""

    def problems(self, *, need_key: bool) -> Iterable[str]:
        """Why it could not answer on this machine. The driver asks before any call."""

    async def answer(self, unit: Unit, model: Model) -> Answer | NoAnswer:
        """The unit's answer. `model` makes calls within the run's limits and retries."""


def answerer_for(model: RunModel) -> Answerer:
    if model.config.interface in RECORDED:
        return RecordedAnswerer(model)
    return AgentAnswerer(model) if model.config.is_agent else ModelAnswerer(model)


@dataclass(frozen=True)
class RecordedAnswerer:
    """An answerer whose answers are all put in the journal before the run starts, so it is never asked."""

    model: RunModel

    def problems(self, *, need_key: bool) -> Iterator[str]:
        if self.model.config.interface == "manual":
            yield f"{self.model} has no traces. Give them with --manual-traces FILE (in Python, manual_traces)."
        else:
            yield f'{self.model} cannot answer: the interface "taskeval" only labels the output that TaskEval scores.'

    async def answer(self, unit: Unit, model: Model) -> NoAnswer:
        reason = " ".join(self.problems(need_key=False))
        return NoAnswer(failures.unexpected(failures.ANSWERING, reason, pending=True), Meter())


@dataclass(frozen=True)
class ModelAnswerer:
    """Answers with one call."""

    model: RunModel

    def problems(self, *, need_key: bool) -> list[str]:
        if self.model.config.interface == "function" and self.model.config.function is None:
            return [f"{self.model} was a callable, which is not stored. Resume from Python, and give it again."]
        return raised_by(lambda: check_model(self.model.config, need_key=need_key, answers=True))

    async def answer(self, unit: Unit, model: Model) -> Answer | NoAnswer:
        meter = Meter(is_second_try=unit.is_second_try)
        if unit.workspace is None:
            return await self._ask(unit, model, meter, None)
        try:
            async with unit.workspace.copy() as folder:
                before = await asyncio.to_thread(snapshot, folder)
                if isinstance(answer := await self._ask(unit, model, meter, folder), NoAnswer):
                    return answer
                changes = await asyncio.to_thread(changes_in, folder, before)
        except OSError as error:
            return NoAnswer(failures.no_workspace(failures.ANSWERING, error), meter)
        answer.warnings.extend(f"{name} was left out of the workspace: {why}" for name, why in changes.refused.items())
        return replace(answer, files=changes.text, missing=changes.too_large)

    async def _ask(self, unit: Unit, model: Model, meter: Meter, folder: Path | None) -> Answer | NoAnswer:
        started = time.monotonic()
        try:
            request = await unit.request()
        except OSError as error:
            return NoAnswer(failures.no_attachment(error), meter)
        try:
            reply = await model.call(request, meter, ANSWER_STAGE)
        except CallError as error:
            if error.cause != "spent_tokens":
                return NoAnswer(failures.call_failure(error, failures.ANSWERING, unit.setup), meter)
            reply = Reply("", finish="length")
        said = Transcript([Message.assistant(reply.text, thinking=reply.reasoning)], reply.finish)
        return _answer(said, meter, time.monotonic() - started)


class AgentAnswerer(ModelAnswerer):
    """Answers with tools, in as many turns as it needs."""

    async def _ask(self, unit: Unit, model: Model, meter: Meter, folder: Path | None) -> Answer | NoAnswer:
        started = time.monotonic()
        with ExitStack() as stack:
            if unit.turn and unit.turn.given.file:
                folder = _folder_with(unit.turn.given.file, stack)
            transcript = await run_agent(model, _agent_task(unit, folder), meter, ANSWER_STAGE)
        return _agent_answer(unit, transcript, meter, time.monotonic() - started)


def _folder_with(transcript: str, stack: ExitStack) -> Path:
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))).resolve()
    (folder / TRANSCRIPT_FILE).write_text(transcript, encoding="utf-8", errors="replace")
    return folder


def _agent_task(unit: Unit, workspace: Path | None) -> AgentTask:
    model, (system, *earlier, question) = unit.answerer.config, unit.prompt
    # An agent takes one prompt, so the turns before it are written out there.
    said = "".join(f"[{m.role}:{kind}] {text}\n" for m in earlier for kind, text in blocks_as_text(m))
    return AgentTask(
        system=system.text,
        prompt=f"Our conversation so far:\n{said}\n---\n\n{question.text}" if said else question.text,
        max_turns=(model.agent_middleware or AgentMiddlewareConfig()).limits.model_call_limit,
        seconds=model.agent_timeout or AGENT_SECONDS,
        workspace=workspace,
        private=unit.setup.private_folders,
        withheld=unit.turn.withheld_tools if unit.turn else (),
    )


def _agent_answer(unit: Unit, transcript: Transcript, meter: Meter, seconds: float) -> Answer | NoAnswer:
    failure = transcript.error and failures.call_failure(transcript.error, failures.ANSWERING, unit.setup)
    retries = retries_of(unit.answerer.config)
    if transcript.error and transcript.error.transient and retries and retries.on_failure == "continue":
        transcript.messages.append(Message.assistant(f"{GAVE_UP}its retries: {transcript.error}"))
        failure = failures.gave_up(transcript.error.message, pending=True)
    answer = _answer(transcript, meter, seconds)
    answer = replace(
        answer,
        trace=answer.trace + _note(transcript),
        usage=answer.usage and answer.usage | {"calls": len(meter.bought)},
        metrics=agent_metrics(transcript.messages) | {"limit_reached": transcript.limit_reached},
    )
    if answer.finish == "timeout" and not failure and unit.setup.retries_agents:
        failure = failures.out_of_time(deferred=True)
    return NoAnswer(failure, meter, answer if transcript.messages else None) if failure else answer


def _note(transcript: Transcript) -> str:
    if transcript.limit_reached:
        return "\n\n[Note: the agent reached its limit, so this trace is cut off]"
    return "\n\n[Note: the agent ran out of time, so this trace is cut off]" if transcript.finish == "timeout" else ""


def _answer(said: Transcript, meter: Meter, seconds: float) -> Answer:
    if warning := _WARNINGS.get(said.finish):
        meter.warn(warning)
    return Answer(
        trace=render_trace(said.messages),
        bought=True,
        messages=to_trace_dicts(said.messages),
        finish=said.finish,
        usage=meter.usage.get(ANSWER_STAGE),
        usage_unavailable=meter.usage_unavailable,
        retries=dict(meter.retries),
        warnings=meter.warnings,
        seconds=seconds,
    )


# Answers that a run is given rather than buys. They go into its journal first, so a resume needs no other file.


def answers_in(rows: Iterable[VerificationResult], grid: Grid) -> Iterator[tuple[int, Answer]]:
    seen = set()
    for row in rows:
        unit = grid.find_unit(row.task_key.unit)
        asked = unit, row.turn and row.turn.asked
        if unit is not None and asked not in seen and (answer := Answer.from_row(row, bought=False)):
            seen.add(asked)
            yield unit, answer


def given_answers(setup: Setup, questions: Sequence[StoredQuestion], grid: Grid) -> Iterator[tuple[int, Answer]]:
    """Each unit that a replay store, manual traces or a column settles, with its answer or the reason for none."""
    store = setup.config.replay_store
    if store is None and not any(m.config.manual_traces or m.config.response_column for m in setup.answerers):
        return
    for unit in range(grid.unit_count):
        question, answerer, replicate = grid.place(unit)
        model, entry = setup.answerers[answerer], questions[question]
        if entry.script:
            yield from ((unit, answer) for answer in _given_turns(setup, model, entry.script, replicate))
        elif replayed := store and store.find(entry.id, model.identity.display_string, replicate):
            yield unit, _replayed(replayed)
        elif answer := _recorded(setup, model, entry):
            yield unit, answer


def _given_turns(setup: Setup, usual: RunModel, script: Script, replicate: int | None) -> Iterator[Answer]:
    """A store knows a turn by its conversation's answerer, or else by the model that its node names."""
    store, name = setup.config.replay_store, script.scenario.name
    for node, question in script.questions.items():
        answerer, found = setup.models[script.answerers.get(node, usual.number)], dict[int | None, Answer]()
        for model in (answerer, usual):
            entries = (
                store.visits(name, node, model.identity.display_string, replicate, script.turn_limit) if store else {}
            )
            found |= {visit: _replayed(entry) for visit, entry in entries.items()}
        if None not in found and (answer := _recorded(setup, answerer, question)):
            found[None] = answer
        yield from (replace(answer, turn=given_mark(node, visit)) for visit, answer in found.items())


def _recorded(setup: Setup, answerer: RunModel, question: StoredQuestion) -> Answer | None:
    """What stands for an answer that no replay store has."""
    store = setup.config.replay_store
    if column := answerer.config.response_column:
        # A blank cell is an empty answer, and so a wrong one. Left out, it would raise the score.
        said = [Message.assistant(as_text(cell_of(question.cells, column)))]
        return Answer(trace=render_trace(said), bought=False, messages=to_trace_dicts(said))
    if traces := answerer.config.manual_traces:
        if trace := traces.get(question.text):
            # The work was done elsewhere, and the workspace holds it as it is.
            files = "" if setup.config.agentic_parsing else None
            return Answer(trace=trace.text, bought=False, messages=trace.messages, metrics=trace.metrics, files=files)
        return _missing("the manual traces have none for this question")
    if store and store.miss_policy == "strict":
        if answerer.config.interface == "taskeval":
            return _missing("no output was logged for this scope")
        return _missing(f"the strict replay store has no entry for this question and {answerer}")
    return None


def _replayed(entry: ReplayEntry) -> Answer:
    # A captured entry holds the usage of its whole row, by stage.
    usage = entry.usage_metadata or {}
    return Answer(
        trace=entry.raw_trace,
        bought=False,
        messages=entry.trace_messages or [],
        usage=usage.get(ANSWER_STAGE) or (usage if "input_tokens" in usage else None),
        metrics=entry.agent_metrics,
        parsed_fields=entry.parsed_answer_fields,
        verdict=entry.verify_result,
    )


def _missing(reason: str) -> Answer:
    return Answer(trace="", bought=False, missing=reason)
