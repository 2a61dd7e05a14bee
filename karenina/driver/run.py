"""Running a plan to its end, and finishing: the export, and what becomes of the journal."""

import asyncio
import math
import time
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, TypeVar

from karenina.driver.backlog import Backlog
from karenina.driver.capture import Capture
from karenina.driver.engines import EngineName, choose_engine, open_engine, work_of, workers_of
from karenina.driver.export import export
from karenina.driver.interrupts import Interrupts
from karenina.driver.job import Job
from karenina.driver.plan import Plan
from karenina.driver.record import Record
from karenina.driver.tally import Tally
from karenina.driver.workspaces import Workspaces
from karenina.engine.messages import Status
from karenina.engine.supervisor import Supervisor
from karenina.storage.journal.claim import Claim
from karenina.storage.journal.lease import Lease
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

    @property
    def tally(self) -> Tally:
        return self.record.tally

    @property
    def engine(self) -> EngineName:
        return choose_engine(self.job.config, self.backlog.triples)

    def execute(
        self, on_row: Callable[[bytes], None] | None = None, on_progress: Callable[[Status], None] = lambda _: None
    ) -> Ending:
        """Work through the backlog. `on_row` gets each new final row, once it is durable."""
        if not self.backlog.units:
            return Ending()
        if self.tally.dollars >= (self.plan.setup.config.max_cost or math.inf):
            return Ending(problems=[self._over_budget()])

        def on_final(triple: int, line: bytes) -> None:
            if self.capture:
                self.capture.on_row(triple)
            if on_row:
                on_row(line)

        def on_status(status: Status) -> None:
            self.record.follow(status.answers_end, status.rows_end, on_final)
            on_progress(status)

        interrupts, workers = Interrupts(), workers_of(self.job.config)
        first_lanes = min(len(self.backlog.units), 2 if workers == "auto" else workers)
        work = work_of(self.plan, self.backlog, self.record, self.workspaces.archives(self.backlog))
        # Caught twice, because starting Ray replaces the handlers.
        with interrupts.caught(), open_engine(self.engine, self.plan, self.backlog, work) as engine:
            deadline = time.monotonic() + (self.job.config.batch_timeout_seconds or math.inf)

            def should_halt() -> bool:
                return bool(interrupts.signal) or self.claim.is_lost or time.monotonic() > deadline

            with interrupts.caught():
                status = _block_on(Supervisor(engine, on_status, should_halt).run(first_lanes))
            timed_out = time.monotonic() > deadline
        if self.claim.is_lost:
            self.claim.check()
        problems = [f"{self.plan.setup.seats[seat]} was stopped: {reason}" for seat, reason in status.stopped.items()]
        if not self.tally.pending:
            return Ending(interrupts.signal, nodes=status.nodes)
        problems += filter(None, [status.storage_error, self._over_budget() if status.over_budget else None])
        return Ending(interrupts.signal, problems, timed_out, bool(status.storage_error), status.nodes)

    def _over_budget(self) -> str:
        spent = f"${self.tally.dollars:,.4f} of ${self.plan.setup.config.max_cost:,g}"
        return f"the budget is spent: {spent}. To go on, resume with a higher --max-cost (in Python, max_cost)."

    def discard_if_worthless(self) -> bool:
        """Drop a temporary journal that holds nothing to resume. Returns whether it did."""
        if self.job.journal or self.tally.done or self.tally.answers_bought:
            return False
        self.record.journal.delete()
        return True

    def open_triples(self) -> Iterator[int]:
        return (triple for unit in self.backlog.units for triple in self.record.ledger.open_triples(unit).values())

    def lines(self) -> Iterator[bytes]:
        """The run's rows, in plan order."""
        return self.record.all_lines(self.plan.order)

    def exports(self, ending: Ending) -> bool:
        if not self.job.output or ending.storage_failed:
            return False
        # An export with nothing graded in it is not worth whatever --overwrite would have it replace.
        is_empty = self.job.overwrite and not self.tally.done
        return not self.tally.pending or (self.job.is_progressive and self.job.exports_partial and not is_empty)

    def finish(self, ending: Ending) -> None:
        """Export a run that is complete or progressive. Only a complete one gives up its journal."""
        output = self.job.output
        if self.capture and not ending.storage_failed:
            self._while_claimed(self.capture.finish)
        if not self.tally.pending:
            self.workspaces.write_back()
        if output and self.exports(ending):
            self._while_claimed(lambda: export(self.plan, self.record, output, self.job.exported_rubric))
        if not self.tally.pending and not self.job.keeps_journal:
            self._while_claimed(self.record.journal.delete)

    def _while_claimed(self, step: Callable[[], None]) -> None:
        def checked() -> None:
            self.claim.check()
            step()

        if isinstance(self.claim, Lease):
            patiently(checked)
        else:
            checked()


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
