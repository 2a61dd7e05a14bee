"""The dispatcher and the sink behind one door, so that one call carries results in and work out."""

import asyncio
import time
import uuid
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from karenina.answering import Subject
from karenina.engine.dispatcher import Dispatcher, Rules
from karenina.engine.messages import Grant, Loan, Packed, Pulse, Report, Roster, RowLine, Status
from karenina.engine.quotas import Governor
from karenina.engine.writer import FULL_BYTES, Sink
from karenina.grading.row import History, crashed_row
from karenina.schemas.run import Answer, RunState
from karenina.schemas.setup import Setup
from karenina.storage.index import Ledger
from karenina.storage.journal import Journal

# Lanes space their reports so that together they make about this many a second.
_REPORTS_PER_SECOND = 250
# A lane that holds many units has work for a while, and larger reports cost less for each row.
_PAUSE_PER_UNIT, _LONGEST_PAUSE = 0.0004, 0.04
_PIECE_BYTES = 16 << 20
_OVER_BUDGET = "the budget is spent"


@dataclass(frozen=True)
class Work:
    """All that a hub starts from, and restarts from. It holds no key."""

    setup: Setup
    questions: dict[int, Packed]
    units: Sequence[int]
    rules: Rules
    journal: Journal
    state: RunState
    ledger: Ledger
    baselines: dict[int, Path]
    """The archive of each question's workspace, on the driver's node."""
    spent: float = 0.0
    """The dollars that the journal held at the start."""


class Hub:
    def __init__(self, work: Work) -> None:
        self._setup = work.setup
        self._sink = Sink(work.journal, work.state, work.ledger)
        self._agenda = Agenda(work.setup, work.questions, self._sink)
        self._baselines = work.baselines
        self._flushing: asyncio.Task[None] | None = None
        self._health = [Health() for _ in work.setup.seats]
        self._governor = Governor(work.setup, work.spent, time.monotonic())
        has_work = self._agenda.has_work
        self._dispatcher = Dispatcher(filter(has_work, work.units), self._agenda.answerer_of, has_work, work.rules)
        self._adapt()
        self._epoch = uuid.uuid4().hex
        self._roster = Roster(joined=frozenset(), dead={}, halt=False)
        self._lending = False
        self._heard: dict[int, float] = {}
        self._nodes: Counter[str] = Counter()
        self._dropped: dict[int, int] = {}

    async def exchange(self, report: Report) -> Grant:
        """Take a lane's results and give it work."""
        if report.epoch != self._epoch:
            return Grant(self._epoch)
        self._store(report)
        if report.lane in self._roster.dead:
            # Its results count, as they were paid for, but its units have gone to others.
            self._sink.hurry()
            return Grant(self._epoch, dismissed=True)
        self._heard[report.lane] = now = time.monotonic()
        self._governor.note(report.lane, report.demand, now)
        self._adapt()
        self._take_pulses(report.pulses)
        self._dispatcher.settle(report.lane, report.held)
        self._start_lending()
        loans = self._loans(report.lane)
        if self._is_idle() or self._is_halted():
            self._sink.hurry()
        return Grant(
            self._epoch,
            flush=self._sink.next_flush,
            flushed=self._sink.flushed,
            loans=loans,
            # Until every lane has reported to a restarted hub, it cannot know what is free.
            allowance=self._governor.allowance(report.lane, report.demand, len(self._heard), now)
            if self._lending
            else None,
            stopped=self._closed_seats(),
            halted=self._is_halted(),
            waits=self._roster.waits and self._sink.error is None,
            pause=max(len(self._heard) / _REPORTS_PER_SECOND, min(len(report.held) * _PAUSE_PER_UNIT, _LONGEST_PAUSE)),
        )

    async def baseline(self, question: int, start: int) -> bytes:
        """A piece of a workspace's archive. Lanes get them from here, so nodes need no shared disk."""
        if question not in self._baselines:
            return b""
        with self._baselines[question].open("rb") as archive:
            archive.seek(start)
            return await asyncio.to_thread(archive.read, _PIECE_BYTES)

    async def watch(self, roster: Roster) -> Status:
        """Take the driver's news of the lanes, and tell it how the run stands."""
        self._flushing = self._flushing or asyncio.create_task(self._sink.run())
        if self._flushing.done():
            self._flushing.result()
        for lane in roster.dead.keys() - self._roster.dead.keys():
            self._bury(lane, with_node=roster.dead[lane])
        for lane in roster.spent.keys() - self._heard.keys():
            self._governor.budget.note(lane, roster.spent[lane])
        self._roster = roster
        self._start_lending()
        return self._status()

    def abandon(self) -> None:
        """The driver is gone."""
        self._roster = replace(self._roster, halt=True, waits=False)

    async def close(self) -> Status:
        """Make everything durable and let go of the journal."""
        self._sink.close_soon()
        await (self._flushing or self._sink.run())
        return self._status()

    def _store(self, report: Report) -> None:
        for answer in report.answers:
            self._sink.add_answer(answer)
        for row in report.rows:
            self._sink.add_row(row)
            if row.is_deferred:
                self._agenda.deferred.add(row.triple)
        self._nodes[report.node] += len(report.rows)
        self._dropped[report.lane] = report.dropped

    def _bury(self, lane: int, *, with_node: bool) -> None:
        self._heard.pop(lane, None)
        self._governor.forget(lane)
        if (killer := self._dispatcher.bury(lane, with_node=with_node)) is not None:
            self._agenda.condemn(killer)
        # The sink now has the only copy of the lane's latest results, and what killed one process may kill the next.
        self._sink.hurry()

    def _take_pulses(self, pulses: dict[int, Pulse]) -> None:
        for seat, pulse in pulses.items():
            reason = self._health[seat].stop_reason(pulse, time.monotonic())
            if reason and seat not in self._agenda.stopped:
                self._agenda.stopped[seat] = reason
                self._dispatcher.prune()

    def _adapt(self) -> None:
        if self._setup.adapts:
            self._dispatcher.resize(self._governor.useful_units())

    def _is_over_budget(self) -> bool:
        """Unlike a halt, this lets the calls in flight finish: they are paid for."""
        return self._governor.budget.is_spent

    def _closed_seats(self) -> dict[int, str]:
        if self._is_over_budget():
            return dict.fromkeys(range(len(self._health)), _OVER_BUDGET)
        return dict(self._agenda.stopped)

    def _has_stopped_lending(self) -> bool:
        return self._is_halted() or self._is_over_budget()

    def _start_lending(self) -> None:
        # After a restart, lanes hold units and results that this hub has not heard of yet.
        if not self._lending and self._flushing and self._roster.joined <= self._heard.keys():
            self._lending = True
            self._dispatcher.prune()

    def _loans(self, lane: int) -> list[Loan]:
        units = self._dispatcher.lend(lane) if self._may_lend(lane) else ()
        return [self._agenda.loan(unit, suspect=self._dispatcher.is_suspect(unit)) for unit in units]

    def _may_lend(self, lane: int) -> bool:
        has_room = self._sink.unsaved_bytes < 4 * FULL_BYTES
        return self._lending and lane in self._roster.joined and has_room and not self._has_stopped_lending()

    def _is_halted(self) -> bool:
        return self._roster.halt or self._sink.error is not None

    def _is_idle(self) -> bool:
        return (
            self._lending
            and not self._dispatcher.in_flight
            and (self._has_stopped_lending() or not self._dispatcher.waiting)
        )

    def _status(self) -> Status:
        now, dispatcher = time.monotonic(), self._dispatcher
        return Status(
            rows_end=self._sink.rows.durable_end,
            answers_end=self._sink.answers.durable_end,
            silence={lane: now - heard for lane, heard in self._heard.items()},
            nodes=dict(+self._nodes),
            lanes_wanted=0
            if self._has_stopped_lending()
            else min(dispatcher.workers, dispatcher.waiting + dispatcher.in_flight),
            stopped=dict(self._agenda.stopped),
            storage_error=self._sink.error,
            pools=self._governor.status(),
            spent=dict(self._governor.budget.by_lane),
            over_budget=self._is_over_budget(),
            dropped=sum(self._dropped.values()),
            finished=self._is_idle() and not self._sink.unsaved_bytes,
        )


class Agenda:
    """What is left to do for each unit, given what the sink holds and which models have stopped."""

    def __init__(self, setup: Setup, questions: dict[int, Packed], sink: Sink) -> None:
        self._setup, self._questions, self._sink, self._manifest = setup, questions, sink, sink.ledger.manifest
        self.stopped: dict[int, str] = {}
        """Why each seat's model is called no more."""
        self.deferred: set[int] = set()
        """The pending triples that wait for the next resume."""

    def answerer_of(self, unit: int) -> int:
        return self._manifest.place(unit).answerer

    def has_work(self, unit: int) -> bool:
        if self._sink.ledger.has_answer(unit):
            return bool(self._live_triples(unit))
        # Answers go on when a judge has stopped, and wait in the journal for it.
        return self.answerer_of(unit) not in self.stopped and bool(self._open_triples(unit))

    def loan(self, unit: int, *, suspect: bool) -> Loan:
        place, triples = self._manifest.place(unit), self._live_triples(unit)
        return Loan(
            unit,
            place,
            self._questions[place.question],
            triples,
            self._sink.answer_of(unit),
            {judge: rows for judge, triple in triples.items() if any(rows := self._sink.history_of(triple))},
            suspect=suspect,
        )

    def condemn(self, unit: int) -> None:
        """Give a unit that kills its lane a final, unscored row for each judge."""
        place, line = self._manifest.place(unit), self._sink.answer_of(unit)
        question = self._questions[place.question]
        subject = Subject(self._setup, question.unpack(), place, question.fingerprint)
        answer = Answer.from_line(line) if line else None
        for judge, triple in self._sink.ledger.open_triples(unit).items():
            row = crashed_row(subject, self._setup.judges[judge], answer)
            row = History.from_lines(*self._sink.history_of(triple)).merged(row, self._setup)
            self._sink.add_row(RowLine(triple, row.outcome, self._sink.ledger.digests[unit], row.to_line()))

    def _open_triples(self, unit: int) -> dict[int, int]:
        triples = self._sink.ledger.open_triples(unit)
        return {j: triple for j, triple in triples.items() if triple not in self.deferred} if self.deferred else triples

    def _live_triples(self, unit: int) -> dict[int, int]:
        triples, judges = self._open_triples(unit), self._setup.judges
        return {judge: triple for judge, triple in triples.items() if judges[judge].number not in self.stopped}


# A model is down for good once this many calls in a row have spent their retries, over at least this long.
OUTAGES_IN_A_ROW = 10
OUTAGE_SECONDS = 60.0
# An address that never took a connection is most likely mistyped, and gets less patience.
OUTAGES_IF_NEVER_REACHED = 3


@dataclass
class Health:
    """Decides, for the whole run, when a model is not worth calling any more."""

    reached: bool = False
    outages: int = 0
    down_since: float = 0.0

    def stop_reason(self, pulse: Pulse, now: float) -> str | None:
        """Take in a lane's news of the model, and say why it must stop, if it must."""
        if pulse.refusal:
            return pulse.refusal
        if pulse.replies:
            self.reached, self.outages = True, 0
            return None
        for kind, message in pulse.outages:
            self.reached |= kind != "connection"
            if kind != "rate_limit" and self._is_down(now):
                return f"no reply to {self.outages} calls in a row, retries included: {message}"
        return None

    def _is_down(self, now: float) -> bool:
        if not self.outages:
            self.down_since = now
        self.outages += 1
        if not self.reached:
            return self.outages >= OUTAGES_IF_NEVER_REACHED
        return self.outages >= OUTAGES_IN_A_ROW and now - self.down_since >= OUTAGE_SECONDS
