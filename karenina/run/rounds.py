"""Running a plan in rounds.

With batches, a round runs what can be run, sends the calls that are wanted, and waits for their replies. A run that may
stop early asks its questions in waves, in a random order, and ends once the answer is known. Only whole waves count,
since short answers come back first and would flatter whoever gives them.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from operator import attrgetter
from typing import TypeAlias

from karenina.analysis.stats import ALPHA, Count, lead_p_value, sequential_rate
from karenina.display import counted, log
from karenina.engine.coordinator import BatchRound
from karenina.engine.messages import Status
from karenina.interfaces import APPS, RECORDED
from karenina.run import batch_sender
from karenina.run.batch_sender import Queued, Sender, Waiting
from karenina.run.job import BatchMode
from karenina.run.plan import Plan
from karenina.schemas.run import EarlyStop, place_in_order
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


# A wave has at least so many questions, and adds this share to those before it. Batches are slow, so theirs are few.
_DIRECT, _BATCHED = (10, 0.15), (200, 1.0)


def stopping_problems(plan: Plan) -> Iterator[str]:
    setup, config = plan.setup, plan.setup.config
    if config.stops_early and (plan.state.output_path or "").lower().endswith(".csv"):
        yield "a CSV file cannot say that its run stopped early, nor be gone on from. Save it as .json or .parquet."
    if config.stop_when_decided and len(setup.answerers) < 2:
        yield "--stop-when-decided compares answerers, and this run has one. Add another, or use --stop-at-margin."
    if config.stops_early and config.evaluation_mode == "rubric_only":
        yield "stopping early goes by pass rates, and this run scores only a rubric"
    if config.stops_early and setup.extension:
        yield "an extension or a regrade cannot stop early. To add a model so, repeat the verify command with it."


class Waves:
    """Gives the units of each wave in turn, and drops each answerer once enough is known of it."""

    def __init__(self, plan: Plan, reader: JournalReader, units: Sequence[int], begun: Iterable[int]) -> None:
        """`begun` are the units with calls that are paid for. They are finished whatever is decided, or lost."""
        self._plan, self._tally, self._index, self._config = plan, reader.tally, reader.index, plan.setup.config
        grid, seed = plan.grid, self._config.stop_seed
        self._rated = {at for at, question in enumerate(plan.questions) if not question.is_open_ended}
        self._order = sorted(range(len(grid.questions)), key=lambda at: place_in_order(seed, grid.questions[at]))
        self._units: dict[int, list[int]] = defaultdict(list)
        for unit in units:
            self._units[grid.place(unit).question].append(unit)
        fewest, self._growth = _BATCHED if plan.setup.batched else _DIRECT
        workers = self._config.async_max_workers if isinstance(self._config.async_max_workers, int) else 0
        self._begun, self._has_given_begun = set(begun), False
        self._fewest = max(fewest, workers // (len(grid.answerers) * grid.replicates))
        self._asked = [0] * len(grid.answerers)
        """How many questions of the order count for each answerer."""
        self._active = set(range(len(grid.answerers)))
        self.is_over = False

    def next(self) -> list[int]:
        """The next units to run, once those before them have been. Empty when there are no more."""
        while not self.is_over:
            start = max(self._asked)
            settled = set(filter(self._is_settled, self._active)) if 0 < start < len(self._order) else set()
            self._active -= settled
            for answerer in sorted(settled) if self._active else ():
                name = self._plan.setup.answerers[answerer].identity.label
                log.info("Enough is known of %s after %s, so it is asked no more.", name, counted(start, "question"))
            self.is_over = not self._active or start == len(self._order)
            end = min(len(self._order), start + max(self._fewest, round(self._growth * start)))
            for answerer in self._active:
                self._asked[answerer] = end
            wave = (unit for question in self._order[start:end] for unit in self._units.get(question, ()))
            wanted = (unit for unit in wave if self._plan.grid.place(unit).answerer in self._active)
            if units := list(filter(self._index.open_triples, wanted)):
                return units
        last, self._has_given_begun = [] if self._has_given_begun else sorted(self._begun), True
        return list(filter(self._index.open_triples, last))

    def _bounds(self, answerer: int, judge: str, questions: int) -> Iterator[tuple[Count, Count]]:
        """Each question's count if its rows without a verdict are all wrong, and if they all pass."""
        grid = self._plan.grid
        passes, scored = (own[grid.answerers[answerer], judge] for own in (self._tally.passes, self._tally.scored))
        for question in (grid.questions[at] for at in self._order[:questions] if at in self._rated):
            unknown = grid.replicates - scored[question]
            yield Count(passes[question], grid.replicates), Count(passes[question] + unknown, grid.replicates)

    def _is_settled(self, answerer: int) -> bool:
        grid, margin = self._plan.grid, self._config.stop_at_margin
        pairs = list(combinations(range(len(grid.answerers)), 2)) if self._config.stop_when_decided else []
        return all(
            all(self._is_decided(*pair, judge, len(pairs)) for pair in pairs if answerer in pair)
            and (margin is None or self._is_known(answerer, judge, margin / 100))
            for judge in grid.judges
        )

    def _is_decided(self, a: int, b: int, judge: str, pairs: int) -> bool:
        both, replicates = min(self._asked[a], self._asked[b]), self._plan.grid.replicates
        sides = [list(self._bounds(answerer, judge, both)) for answerer in (a, b)]
        return any(
            lead_p_value((own[0].passed - theirs[1].passed) / replicates for own, theirs in zip(*order, strict=True))
            < ALPHA / pairs
            for order in (sides, sides[::-1])
        )

    def _is_known(self, answerer: int, judge: str, margin: float) -> bool:
        bounds = list(self._bounds(answerer, judge, self._asked[answerer]))
        worst, best = (sequential_rate([own[side] for own in bounds]) for side in (0, 1))
        return bool(worst and best and max(best.value - worst.low, best.high - worst.value) <= margin)

    def close(self) -> None:
        """If every row of the waves is final, take the other triples out of the run, which is then complete."""
        grid, seed = self._plan.grid, self._config.stop_seed
        if not self._tally.pending:
            self.next()  # A halt may have come between the last wave and its verdict.
        ranks = {question: rank for rank, question in enumerate(self._order)}
        unasked: list[int] = []
        for triple in filter(self._index.is_open, self._plan.order):
            place = grid.place(unit := grid.split(triple)[0])
            if ranks[place.question] < self._asked[place.answerer] or unit in self._begun or not self.is_over:
                return
            unasked.append(triple)
        self._tally.leave_out(unasked)
        last = (place_in_order(seed, grid.questions[self._order[asked - 1]]) for asked in self._asked)
        names = [model.identity.display_string for model in self._plan.setup.answerers]
        self._tally.early_stop = EarlyStop(
            when_decided=self._config.stop_when_decided,
            margin=self._config.stop_at_margin,
            seed=seed,
            questions=len(self._order),
            asked=dict(zip(names, self._asked, strict=True)),
            last=dict(zip(names, last, strict=True)),
        )
