"""Running a plan to its end, and finishing: the export, and what becomes of the journal."""

import asyncio
import math
import time
from collections.abc import Callable, Coroutine, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from karenina.driver.backlog import Backlog
from karenina.driver.capture import Capture
from karenina.driver.engines import EngineName, choose_engine, open_engine, work_of, workers_of
from karenina.driver.export import export
from karenina.driver.interrupts import Interrupts
from karenina.driver.job import Job
from karenina.driver.output import standing_at
from karenina.driver.plan import Plan
from karenina.driver.record import Record
from karenina.driver.takeover import Takeover
from karenina.driver.tally import Tally
from karenina.driver.workspaces import Workspaces
from karenina.engine.messages import Status
from karenina.engine.supervisor import Supervisor
from karenina.exceptions import StorageError
from karenina.storage import files
from karenina.storage.journal.claim import Claim
from karenina.storage.journal.lease import TAKEN_OVER, Lease
from karenina.storage.objects import patiently

T = TypeVar("T")


@dataclass(frozen=True)
class Ending:
    """How a run stopped. `problems` are why it did not try every triple: one for each cause."""

    signal: int | None = None
    problems: list[str] = field(default_factory=list)
    timed_out: bool = False
    storage_failed: bool = False
    nodes: dict[str, int] = field(default_factory=dict)
    """The rows that each node sent."""
    dropped: int = 0
    """The calls that were given up in flight, which a provider may still bill."""


@dataclass(frozen=True)
class Run:
    """A plan that is checked, claimed and journalled. `open_run` makes one."""

    job: Job
    plan: Plan
    backlog: Backlog
    record: Record
    claim: Claim
    workspaces: Workspaces
    capture: Capture | None
    takeover: Takeover

    @property
    def tally(self) -> Tally:
        return self.record.tally

    @property
    def engine(self) -> EngineName:
        return choose_engine(self.job.config, self.backlog.triples)

    def execute(
        self,
        on_row: Callable[[bytes], None] | None = None,
        on_progress: Callable[[Status], None] = lambda _: None,
        on_waiting: Callable[[int], None] | None = None,
    ) -> Ending:
        """Work through the backlog. `on_row` gets each new final row, once it is durable.

        With `on_waiting`, Ctrl+C waits for the calls in flight. It is told how many there are, once.
        """
        if not self.backlog.units:
            return Ending()
        if self.tally.dollars >= (self.plan.setup.config.max_cost or math.inf):
            return Ending(problems=[self._over_budget()])

        interrupts, workers = Interrupts(may_wait=on_waiting is not None), workers_of(self.job.config)

        def on_status(status: Status) -> None:
            nonlocal on_waiting
            self.record.follow(status.answers_end, status.rows_end, partial(self._on_final, on_row))
            if on_waiting and interrupts.is_waiting and status.in_flight:
                on_waiting(status.in_flight)
                on_waiting = None
            on_progress(status)

        first_lanes = min(len(self.backlog.units), 2 if workers == "auto" else workers)
        work = work_of(self.plan, self.backlog, self.record, self.workspaces.archives(self.backlog))
        # Caught twice, because starting Ray replaces the handlers.
        with interrupts.caught(), open_engine(self.engine, self.plan, self.backlog, work) as engine:
            deadline = time.monotonic() + (self.job.config.batch_timeout_seconds or math.inf)

            def must_leave() -> bool:
                return self.claim.is_lost or time.monotonic() > deadline

            def should_halt() -> bool:
                return bool(interrupts.signal) or must_leave()

            def should_wait() -> bool:
                return interrupts.is_waiting and not must_leave()

            with interrupts.caught():
                status = _block_on(Supervisor(engine, on_status, should_halt, should_wait).run(first_lanes))
            timed_out = time.monotonic() > deadline
        if self.claim.is_lost:
            self.claim.check()
        return self._ending(status, interrupts.signal, timed_out=timed_out)

    def _on_final(self, on_row: Callable[[bytes], None] | None, triple: int, line: bytes) -> None:
        if self.capture:
            self.capture.on_row(triple)
        if on_row:
            on_row(line)

    def _ending(self, status: Status, signal: int | None, *, timed_out: bool) -> Ending:
        problems = [f"{self.plan.setup.seats[seat]} was stopped: {reason}" for seat, reason in status.stopped.items()]
        if not self.tally.pending:
            return Ending(signal, nodes=status.nodes)
        problems += filter(None, [status.storage_error, self._over_budget() if status.over_budget else None])
        # A lane that did not answer in time still shows its calls as in flight.
        dropped = max(status.dropped, status.in_flight)
        return Ending(signal, problems, timed_out, bool(status.storage_error), status.nodes, dropped)

    def _over_budget(self) -> str:
        about = "about " if self.tally.has_estimates else ""
        spent = f"{about}${self.tally.dollars:,.4f} of ${self.plan.setup.config.max_cost:,g}"
        return f"the budget is spent: {spent}. To go on, resume with a higher --max-cost (in Python, max_cost)."

    def has_lost_journal(self, problems: Sequence[str]) -> bool:
        """Whether what the run saved has since been deleted or moved. `problems` are why it stopped."""
        journal, ledger = self.record.journal, self.record.ledger
        if not journal.is_remote:
            if rows := journal.rows.size():
                return rows < ledger.rows_end
            is_short = ledger.rows_end > 0 or journal.answers.size() < ledger.answers_end
            return is_short or not files.exists(journal.state_location)
        # Only a store that has just answered is asked, as one that is down would keep the message waiting.
        with suppress(StorageError):
            return any(TAKEN_OVER in problem for problem in problems) and not files.exists(journal.state_location)
        return False

    def discard_if_worthless(self) -> bool:
        """Drop a journal that holds nothing to resume. Returns whether it did."""
        # Scripts resume a progressive or a resumed run by the name of its state, however little it got done.
        is_expected = self.job.is_progressive or self.job.resumes
        tally = self.tally
        if is_expected or tally.done or tally.answers_bought or any(spend.calls for spend in tally.spend):
            return False
        try:
            self.claim.check()
            self.record.journal.delete()
        except StorageError:
            return False
        return True

    def open_triples(self) -> Iterator[int]:
        return (triple for unit in self.backlog.units for triple in self.record.ledger.open_triples(unit).values())

    def lines(self) -> Iterator[bytes]:
        """The run's rows, in plan order."""
        return self.record.all_lines(self.plan.order)

    def _exports_partial(self, output: str) -> bool:
        if not (self.job.is_progressive and self.job.exports_partial):
            return False
        if not self.job.overwrite:
            return True
        # What --overwrite is to replace is kept nowhere else, so a finished export waits for a finished run.
        return bool(self.tally.done) and (not files.size(output) or standing_at(output, self.plan).says_incomplete)

    def finish(self, ending: Ending) -> bool:
        """Export a run that is complete or progressive, and say if it was. Only a complete one gives up its journal."""
        job, output = self.job, None if ending.storage_failed else self.job.output
        if self.capture and not ending.storage_failed:
            self._while_claimed(self.capture.finish)
        if not self.tally.pending:
            self.workspaces.write_back()
        elif output and not self._while_claimed(partial(self._exports_partial, output)):
            output = None
        if output:
            self._while_claimed(
                partial(export, self.plan, self.record, output, job.exported_rubric, overwrite=job.overwrite)
            )
        if not self.tally.pending and not self.job.keeps_journal:
            self._while_claimed(self.record.journal.delete)
        return bool(output)

    def _while_claimed(self, step: Callable[[], T]) -> T:
        def checked() -> T:
            self.claim.check()
            return step()

        return patiently(checked) if isinstance(self.claim, Lease) else checked()


def _block_on(work: Coroutine[Any, Any, T]) -> T:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        # A notebook's loop is running in this thread, and loops cannot nest.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, work).result()
    return asyncio.run(work)
