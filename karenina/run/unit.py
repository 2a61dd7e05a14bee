"""A unit's whole way: one answer, and then a row from each judge. This is the job that the engine runs."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from karenina.agents import prepare_agent
from karenina.answering import NoAnswer, Unit, answerer_for
from karenina.engine.messages import AnswerLine, Assignment, Output, RowLine, RunUnit
from karenina.failures import awaits_confirmation, is_doubted
from karenina.grading.case import together
from karenina.grading.pipeline import Grader
from karenina.grading.row import History, crashed_row, row_line
from karenina.grading.template import time_limits
from karenina.models.batched import AwaitingBatch, BatchedModel, Tape
from karenina.models.model import Model
from karenina.models.types import Guard
from karenina.run.conversation import crashed_conversations, run_conversations
from karenina.schemas.results.failure import Failure, Outcome
from karenina.schemas.run import Answer
from karenina.schemas.setup import Setup
from karenina.storage.workspaces import Workspace


class UnitRunner:
    """Runs the units of one lane. `models` are in the order of the setup's."""

    def __init__(self, setup: Setup, models: Sequence[Model]) -> None:
        self._setup, self._models, self._grader = setup, models, Grader(setup, models)
        self._answerers = [answerer_for(model) for model in setup.answerers]

    async def run_unit_in_batches(self, assignment: Assignment, out: Output) -> None:
        """Run a unit as far as its replies go, and say which calls it wants next."""
        tape = Tape.start(assignment.unit, assignment.replies)
        try:
            await self.run_unit(assignment, out)
        except AwaitingBatch:
            calls = b"".join(tape.lines())
            for triple in assignment.triples.values() or [self._first_triple(assignment)]:
                out.save_row(RowLine(triple, Outcome.PENDING, 0, calls, awaits_batch=True))
                calls = b""

    def _first_triple(self, assignment: Assignment) -> int:
        """A unit is lent with no triple once all its judges have stopped, for its answer alone."""
        return assignment.unit * len(self._setup.judges)

    async def run_unit(self, assignment: Assignment, out: Output) -> None:
        """Get one answer, save it, and have each open judge grade it."""
        setup, answerer = self._setup, assignment.position.answerer
        if setup.has_scenarios:
            await run_conversations(setup, self._models, self._grader, assignment, out)
            return
        unit, saved, histories = _unpack(setup, assignment, out)

        template = await self._grader.template_of(unit.question)  # First, so that a broken one buys no answer.
        only_confirms = bool(histories) and all(awaits_confirmation(h.last_try, setup) for h in histories.values())

        answer: Answer | NoAnswer | None = saved
        if answer is None and not isinstance(template, Failure) and not only_confirms:
            answer = await self._answerers[answerer].answer(unit, self._models[answerer])
        digest = answer.digest if isinstance(answer, Answer) else 0
        if isinstance(answer, Answer) and not saved:
            await out.save_answer(assignment, AnswerLine(assignment.unit, digest, answer.to_line(unit.key)))

        async def grade(judge: int, triple: int) -> None:
            row = await self._grader.grade(unit, answer, template, setup.judges[judge], histories[judge])
            out.save_row(row_line(setup, triple, digest, row))

        await together(grade(judge, triple) for judge, triple in assignment.triples.items())


@dataclass(frozen=True)
class Verification:
    """The engine's `Handler`. Lanes get one with keys, and the coordinator one without."""

    setup: Setup
    keys: dict[int, str | None] = field(default_factory=dict, repr=False)
    """Each model's key by its number, where the driver has one."""
    called: Sequence[int] = ()
    """The models that the plan is sure to call."""
    fallbacks: dict[int, list[dict[str, Any]]] = field(default_factory=dict)
    """For each model that may have replies from batches: what its first call showed that it needs."""

    @asynccontextmanager
    async def running(self, guards: Sequence[Guard]) -> AsyncIterator[RunUnit]:
        setup, prices = self.setup, self.setup.prices
        models = [
            Model(model.config, setup.config, self.keys.get(number), guards[number], prices.get(number), prepare_agent)
            for number, model in enumerate(setup.models)
        ]
        for number, fallbacks in self.fallbacks.items():
            direct = None if number in setup.batched else models[number]
            models[number] = BatchedModel(setup, setup.models[number], guards[number], fallbacks, direct)
        try:
            for number in self.called:  # Before the lane's first update, so that slow imports never look like a hang.
                await models[number].warm_up()
            with time_limits():
                runner = UnitRunner(setup, models)
                yield runner.run_unit_in_batches if self.fallbacks else runner.run_unit
        finally:
            await asyncio.gather(*(model.close() for model in models))

    def crashed(self, assignment: Assignment) -> Iterator[RowLine]:
        if self.setup.has_scenarios:
            yield from crashed_conversations(self.setup, assignment)
            return
        unit, answer, histories = _unpack(self.setup, assignment, None)
        for judge, triple in assignment.triples.items():
            row = histories[judge].merged(crashed_row(unit, self.setup.judges[judge], answer), self.setup)
            yield row_line(self.setup, triple, answer.digest if answer else 0, row)


def _unpack(setup: Setup, assignment: Assignment, out: Output | None) -> tuple[Unit, Answer | None, dict[int, History]]:
    """The unit, its saved answer, and the earlier rows of each open judge."""
    histories = {judge: History.from_lines(*assignment.history.get(judge, ())) for judge in assignment.triples}
    question, is_second_try = assignment.question, any(is_doubted(h.last_try, setup) for h in histories.values())
    position, read = assignment.position, out.read_input if out else None
    workspace = Workspace(partial(read, position.question)) if read and setup.has_workspaces else None
    unit = Unit(setup, question.unpack(), position, question.fingerprint, workspace, read, is_second_try)
    return unit, Answer.from_line(assignment.answer) if assignment.answer else None, histories
