"""A lane runs many units at once on one event loop, and asks the hub for more as they finish."""

import asyncio
import gc
import resource
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from karenina.agents import prepare_agent
from karenina.answering import Unit
from karenina.engine.limiter import CallGuard, LaneLimiter
from karenina.engine.messages import AnswerLine, Assignment, LaneOrders, LaneUpdate, RowLine
from karenina.engine.outbox import Outbox
from karenina.failures import is_doubted
from karenina.grading.case import together
from karenina.grading.row import History
from karenina.grading.template import time_limits
from karenina.models.model import Model
from karenina.run.unit import Grader
from karenina.schemas.results.failure import Outcome
from karenina.schemas.run import Answer
from karenina.schemas.setup import Setup
from karenina.schemas.verification.result_components import VerificationResult
from karenina.storage.workspaces import Workspace

HEARTBEAT_SECONDS = 0.1
_ASKING_SECONDS = 0.02
# Replies that arrive this soon after Ctrl+C are still saved. Ray kills a stopped job after three seconds.
GRACE_SECONDS = 1.0
_GRACE_STEP = 0.1


@dataclass(frozen=True)
class LaneSetup:
    """What a lane is started with. Unlike the hub's work, this holds keys."""

    setup: Setup
    keys: dict[int, str | None]
    """The key, if the driver has one, of each seat."""
    called: list[int]
    """The seats that the plan is sure to call."""


class CoordinatorClient(Protocol):
    """The hub as a lane sees it, in this process or in another."""

    async def exchange(self, update: LaneUpdate) -> LaneOrders: ...

    async def baseline(self, question: int, start: int) -> bytes: ...


class Lane:
    def __init__(self, number: int, node: str, lane_setup: LaneSetup, coordinator: CoordinatorClient) -> None:
        self._number, self._node, self._coordinator = number, node, coordinator
        self._setup = setup = lane_setup.setup
        self._outbox = Outbox()
        self._limiter = LaneLimiter(len(setup.pools), self._outbox.news.set)
        self._guards = [CallGuard(setup, model, self._outbox, self._limiter) for model in setup.models]
        self._models = [
            Model(model.config, setup.config, lane_setup.keys.get(model.number), guard, setup.prices.get(model.number))
            for model, guard in zip(setup.models, self._guards, strict=True)
        ]
        self._called = [self._models[model] for model in lane_setup.called]
        self._grader = Grader(setup, self._models)
        self._units: dict[int, asyncio.Task[None]] = {}
        self._epoch: str | None = None
        self._halted = self._is_leaving = False
        self._dropped = 0

    async def run(self) -> None:
        _allow_many_sockets()
        try:
            # Before the first report, so that slow imports never look like a stuck lane.
            for model in self._called:
                await model.warm_up(prepare_agent)
            with time_limits():
                while not (orders := await self._exchange()).dismissed:
                    self._obey(orders)
                    await self._until_next_update(orders.pause)
        finally:
            self._cancel_units()
            await asyncio.gather(*self._units.values(), return_exceptions=True)
            await asyncio.gather(*(model.close() for model in self._models))

    async def _exchange(self) -> LaneOrders:
        while True:
            if self._outbox.fits_one_update:  # Or the hub would lend a unit again while its rows are still here.
                self._reap()
            answers, rows = self._outbox.take()
            healths = {model: guard.take_health() for model, guard in enumerate(self._guards)}
            held, lane_load, asked_at = frozenset(self._units), self._limiter.lane_load(), time.monotonic()
            orders = await self._coordinator.exchange(
                LaneUpdate(
                    self._number, self._node, self._epoch, held, answers, rows, healths, lane_load, self._dropped
                )
            )
            if orders.epoch == self._epoch:
                self._outbox.delivered(orders)
                if orders.quota:
                    self._limiter.obey(orders.quota, asked_at)
                return orders
            self._epoch = orders.epoch
            self._outbox.send_again()

    def _reap(self) -> None:
        for unit in [unit for unit, task in self._units.items() if task.done()]:
            task = self._units.pop(unit)
            if not task.cancelled():
                task.result()

    def _obey(self, orders: LaneOrders) -> None:
        for model, reason in orders.stopped.items():
            self._guards[model].stop(reason)
        if orders.halted and not self._halted:
            self._halted = True
            for guard in self._guards:
                guard.stop("the run was stopped")
        if orders.halted and not orders.waits and not self._is_leaving:
            self._is_leaving = True
            self._cancel_units_after(GRACE_SECONDS)
        for assignment in orders.assignments:
            self._units[assignment.unit] = task = asyncio.create_task(self._run_unit(assignment))
            task.add_done_callback(lambda _: self._outbox.news.set())

    def _cancel_units_after(self, seconds: float) -> None:
        """In steps, or a template that blocks the loop would use up the time while replies wait in their sockets."""
        if seconds < _GRACE_STEP:
            self._dropped = sum(pool.in_flight for pool in self._limiter.pools)
            self._cancel_units()
        else:
            asyncio.get_running_loop().call_later(_GRACE_STEP, self._cancel_units_after, seconds - _GRACE_STEP)

    def _cancel_units(self) -> None:
        for task in self._units.values():
            task.cancel()

    async def _until_next_update(self, pause: float) -> None:
        earliest = time.monotonic() + pause
        with suppress(TimeoutError):
            async with asyncio.timeout(_ASKING_SECONDS if self._limiter.is_short else HEARTBEAT_SECONDS):
                await self._outbox.news.wait()
        await asyncio.sleep(earliest - time.monotonic())

    async def _run_unit(self, assignment: Assignment) -> None:
        has_workspace = self._setup.config.agentic_parsing
        workspace = Workspace(partial(self._coordinator.baseline, assignment.place.question)) if has_workspace else None
        subject = Unit(
            self._setup, assignment.question.unpack(), assignment.place, assignment.question.fingerprint, workspace
        )
        stored = Answer.from_line(assignment.answer) if assignment.answer else None
        histories = {
            index: History.from_lines(*assignment.history.get(index, (None, None))) for index in assignment.triples
        }
        start = await self._grader.answer(subject, stored, histories.values())
        digest = start.answer.digest if start.answer else 0
        if start.answer and not stored:
            self._outbox.add_answer(AnswerLine(assignment.unit, digest, start.answer.to_line(subject.key)))
            if assignment.suspect:
                await self._outbox.handed_over()

        async def judge(index: int, triple: int) -> None:
            self._deliver(triple, digest, await self._grader.grade(start, index, histories[index]))

        await together(judge(index, triple) for index, triple in assignment.triples.items())

    def _deliver(self, triple: int, answer_digest: int, row: VerificationResult) -> None:
        outcome, failure, is_paid_for = row.outcome, row.metadata.failure, bool(row.bought or row.lost)
        # Like a row that was paid for, one in doubt must be stored: its next try starts from it.
        is_paid_for |= is_doubted(row, self._setup)
        if is_paid_for or not (self._halted and outcome is Outcome.PENDING):
            is_deferred = bool(failure and failure.details and failure.details.get("deferred"))
            self._outbox.add_row(RowLine(triple, outcome, answer_digest, row.to_line(), is_paid_for, is_deferred))


def _allow_many_sockets() -> None:
    """Each call in flight is a socket, and a shell's default limit is 1,024, or 256 on macOS."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 10_240)), hard))


_THRESHOLDS = (20_000, 10, 20)


@contextmanager
def collecting_rarely() -> Iterator[None]:
    """At its defaults, the collector takes a fifth of a lane's time."""
    before = gc.get_threshold()
    gc.set_threshold(*_THRESHOLDS)
    try:
        yield
    finally:
        gc.set_threshold(*before)
