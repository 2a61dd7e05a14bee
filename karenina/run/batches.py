"""Running a plan through batches, in rounds: run what can be run, send the calls that it wants, and collect them."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import TypeAlias

from karenina.display import counted, log
from karenina.engine.coordinator import BatchRound
from karenina.engine.messages import Status
from karenina.interfaces import APPS, RECORDED
from karenina.run import batch_sender
from karenina.run.batch_sender import Queued, Sender, Waiting
from karenina.run.job import BatchMode
from karenina.run.plan import Plan
from karenina.storage.batches import Ledger
from karenina.storage.index import JournalReader
from karenina.storage.journal import spool_folder
from karenina.storage.logs import Log
from karenina.storage.rows import read_summary

RunRound: TypeAlias = Callable[[Sequence[int], BatchRound], Status]

_LONGEST_POLL_SECONDS = 60.0
_CANCELLED = "the run's batches were cancelled"


@dataclass
class Rounds:
    """`run_round` runs some units as far as their replies go. `rest` sleeps, and says whether the run may go on."""

    plan: Plan
    reader: JournalReader
    ledger: Ledger
    mode: BatchMode
    run_round: RunRound
    rest: Callable[[float], bool]
    status: Status | None = None
    """That of the last round."""
    stopped: dict[int, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        setup = self.plan.setup
        self._wanted, self._read_to = Log(spool_folder(self) / "wanted.jsonl"), 0
        self._waiting: Waiting = Counter()
        known = {batch.intent.model for batch in self.ledger.open.values()} | {key for key, _ in self.ledger.probes}
        self._senders = {
            model.number: Sender(self.plan, model, self.ledger, self._wanted, self._waiting, self.rest)
            for model in setup.models
            if model.number in setup.batched or model.key in known
        }
        self._direct = [m for m in setup.models if m.number not in setup.batched and m.config.interface not in RECORDED]
        if self.mode == "cancel":
            self.stopped = {model.number: _CANCELLED for model in self._direct if model.number not in self._senders}

    @property
    def problems(self) -> Iterator[str]:
        models = self.plan.setup.models
        reasons = self.stopped | {number: own.problem for number, own in self._senders.items() if own.problem}
        return (f"{models[number]} was stopped: {why}" for number, why in reasons.items() if why != _CANCELLED)

    @property
    def is_over_budget(self) -> bool:
        """Money that is only reserved may yet come free, so it is not while a batch runs."""
        is_short = any(own.lacks_funds for own in self._senders.values()) or (self.status and self.status.over_budget)
        return bool(is_short and not self.ledger.open)

    @property
    def may_go_on(self) -> bool:
        """Whether further units could be run, now that those so far have been."""
        is_held_up = self.ledger.open or self.is_over_budget or any(self.problems) or self._has_lost_storage
        return not is_held_up and self.mode != "cancel"

    @property
    def _has_lost_storage(self) -> bool:
        return bool(self.status and self.status.storage_error)

    def run(self, units: Sequence[int]) -> None:
        """Work on the units until they are done, the run is to be left, or nothing more can be done."""
        senders = self._senders.values()
        for sender in senders:
            sender.collect(cancels=self.mode == "cancel")
        while self.rest(0):
            self._round(units)
            if self._has_lost_storage:
                break
            if self.mode != "cancel" and any([sender.probe(self._spent(sender)) for sender in senders]):  # noqa: C419
                continue
            for sender in senders if self.mode != "cancel" else ():
                sender.send(self._funds)
            if not self._wait_for_news():
                break
        for sender in senders:
            while sender.given_up:
                reason, count = sender.given_up.popitem()
                log.warning("gave up on %s of %s, for now: %s", counted(count, "request"), sender.model, reason)

    def _round(self, units: Sequence[int]) -> None:
        index, setup = self.reader.index, self.plan.setup
        if not (ready := [unit for unit in units if not self._waiting[unit] and index.open_triples(unit)]):
            return
        probes = {number: self.ledger.probes.get(own.settings) for number, own in self._senders.items()}
        # Stored replies cost nothing more, so only calls that lanes make themselves are held to the budget there.
        pays = any(model.config.interface not in APPS for model in self._direct) and self.mode != "cancel"
        self.status = self.run_round(
            ready,
            BatchRound(
                replies=self.ledger.replies,
                wanted=self._wanted.path,
                fallbacks={number: probe.fallbacks if probe else [] for number, probe in probes.items()},
                batched=frozenset(self._senders) if self.mode == "cancel" else setup.batched,
                stopped=self.stopped,
                spent=self._committed() if pays else 0.0,
            ),
        )
        self.stopped = self.status.stopped
        # After a lane or the coordinator has died, a unit may have been run twice.
        seen = set()
        for span, line in self._wanted.lines(self._read_to, self._wanted.size()):
            self._read_to = span.start + span.length
            if (queued := read_summary(line, Queued)) and (mark := hash((queued.unit, queued.key))) not in seen:
                seen.add(mark)
                queued.start, queued.length = span
                self._senders[queued.model].enqueue(queued)

    def _wait_for_news(self) -> bool:
        """Poll until a batch has ended. Returns False if there is none to wait for, or the run is to be left."""
        seconds, senders = batch_sender.FIRST_WAIT_SECONDS, self._senders.values()
        waits = attrgetter("is_searching" if self.mode == "no_wait" else "is_waiting")
        while any(map(waits, senders)) and self.rest(seconds):
            if any([sender.collect(cancels=self.mode == "cancel") for sender in senders]):  # noqa: C419 (all are asked)
                return True
            seconds = min(1.5 * seconds, _LONGEST_POLL_SECONDS)
        return False

    def _spent(self, sender: Sender) -> float:
        return self.reader.tally.spend[sender.model.number].dollars

    def _committed(self) -> float:
        """The dollars that are spent, and those that are reserved for the batches that are running."""
        ledger, unseen = self.ledger, 0.0
        for sender in self._senders.values():
            if spend := ledger.spend.get(key := sender.model.key):
                unseen += max(0.0, ledger.spent_before.get(key, 0.0) + spend.dollars - self._spent(sender))
        return self.reader.tally.dollars + unseen + sum(batch.intent.dollars for batch in ledger.open.values())

    def _funds(self) -> float | None:
        budget = self.plan.setup.config.max_cost
        return None if budget is None else budget - self._committed()
