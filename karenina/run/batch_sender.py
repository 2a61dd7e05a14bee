"""Running a plan with batches, so that nothing is bought twice.

A round runs what can be run, sends the calls that are wanted, and waits for their replies. Each model has a sender,
which makes the first ordinary call, and then sends, finds again and collects that model's batches.
"""

import math
import random
import re
import secrets
import tempfile
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from itertools import islice
from operator import attrgetter
from typing import IO, TypeAlias

from karenina.display import counted, log
from karenina.encoding import fingerprint
from karenina.engine.coordinator import BatchRound
from karenina.engine.messages import Status
from karenina.engine.supervisor import block_on
from karenina.interfaces import APPS, RECORDED
from karenina.models.batch_apis import BatchApi, Result, Standing, faults, open_batches
from karenina.models.batched import Unguarded, Wanted, call_in, stored_fault, stored_reply
from karenina.models.model import IN_A_ROW, LONGEST_WAIT, Model, priced
from karenina.models.providers import Redactor, base_url, find_key, find_price
from karenina.models.replies import TransportError
from karenina.models.types import Call, CallError, Meter, PartialReply, Request
from karenina.run.job import BatchMode
from karenina.run.plan import Plan
from karenina.run.preflight import ANSWER_TOKENS
from karenina.schemas.messages import Message
from karenina.schemas.setup import RunModel
from karenina.schemas.usage import Spend
from karenina.schemas.verification.result_components import UnitKey
from karenina.storage.batches import Closed, Created, Intent, Ledger, Missed, OpenBatch, Probed, Received
from karenina.storage.index import JournalReader
from karenina.storage.journal import spool_folder
from karenina.storage.logs import Log, Span
from karenina.storage.rows import read_summary

Waiting: TypeAlias = Counter[int | None]
"""For each unit, its requests that are queued or in a batch."""

FIRST_WAIT_SECONDS = 1.0
LIST_LAG_SECONDS = 30.0
"""How long a batch may take to show in its provider's list."""
_OUTAGE_SECONDS = 900.0
_MOST_TRIES = 3
_MOST_REFUSALS = 6
_SAVED_AT_ONCE = 2000
_MEASURED_FROM = 30
_SAFETY = 1.5
_GROWTH = 10
# The faults that a call may get round by leaving something out, which the unit's next try then does.
_OF_A_PARAMETER = ("setting", "max_tokens", "system_role")


class Queued(Wanted):
    """A call that waits to be sent, with the place of its line."""

    start: int = 0
    length: int = 0


def _request(unit: int | None, key: str) -> tuple[int | None, str]:
    """A key less the number of its try."""
    return unit, key.rpartition("-")[0]


class Sender:
    """`rest` sleeps, and says whether the run may go on."""

    def __init__(
        self, plan: Plan, model: RunModel, ledger: Ledger, wanted: Log, waiting: Waiting, rest: Callable[[float], bool]
    ) -> None:
        self.model, self.settings = model, (model.key, model.fingerprint)
        self._plan, self._ledger, self._wanted, self._waiting, self._rest = plan, ledger, wanted, waiting, rest
        self._key = find_key(model.config)
        self._redactor = Redactor(model.config, self._key)
        self._account = fingerprint([base_url(model.config), self._key])[:8]
        self._price = find_price(model.config)
        self._queue: deque[Queued] = deque()
        self._shared: set[str] = set()
        self._failures: Counter[tuple[int | None, str]] = Counter()
        self._refusals, self._reached_at = 0, time.monotonic()
        self._told: dict[str, str] = {}
        self._lost: set[str] = set()
        self._unsure: set[str] = set()
        self._short_since: dict[str, float] = {}
        self._most_requests = math.inf
        self.given_up: Counter[str] = Counter()
        self.problem: str | None = None
        """Why no more is sent in this sitting."""
        self.lacks_funds = False
        for batch in self._open():
            self._count(batch.intent, 1)

    @cached_property
    def _api(self) -> BatchApi:
        return open_batches(self.model.config, self._key)

    def _open(self) -> list[OpenBatch]:
        return [batch for batch in self._ledger.open.values() if batch.intent.model == self.model.key]

    @property
    def is_waiting(self) -> bool:
        return any(batch.intent.token not in self._lost for batch in self._open())

    @property
    def is_searching(self) -> bool:
        """Whether a batch may never have been made, which a short wait will tell."""
        return any(not batch.id and batch.intent.token not in self._lost | self._unsure for batch in self._open())

    def _count(self, intent: Intent, change: int) -> None:
        for unit, key in intent.requests:
            self._note(unit and self._plan.grid.find_unit(unit), key, change)

    def _note(self, unit: int | None, key: str, change: int) -> None:
        if unit is None:
            (self._shared.add if change > 0 else self._shared.discard)(key)
        elif count := self._waiting.pop(unit, 0) + change:
            self._waiting[unit] = count

    def enqueue(self, queued: Queued) -> None:
        if queued.is_erratic:
            self.given_up["its prompt is different on every try"] += 1
        elif queued.key not in self._shared and self._failures.get(_request(queued.unit, queued.key), 0) < _MOST_TRIES:
            self._queue.append(queued)
            self._note(queued.unit, queued.key, 1)

    def _call(self, queued: Queued) -> Call:
        return call_in(self._wanted.read(Span(queued.start, queued.length)))

    def _stop(self, fault: TransportError) -> None:
        self.problem = self.problem or self._redactor.line(fault.text)

    # The first call.

    def probe(self, spent: float) -> bool:
        """Make one ordinary call, if none has worked yet, so that a bad setting shows now. Says whether it did."""
        if self.problem or not self._queue or self.settings in self._ledger.probes:
            return False
        block_on(self._probe(spent))
        return True

    async def _probe(self, spent: float) -> None:
        model = Model(self.model.config, self._plan.setup.config, self._key, Unguarded(), self._price)
        refused: list[Received] = []
        try:
            while self._queue and self._rest(0):
                queued = self._queue.popleft()
                self._note(queued.unit, queued.key, -1)
                received = await self._ask(model, queued)
                if received.reply is None:
                    refused.append(received)
                    continue
                fallbacks = list(map(asdict, model.fallbacks.learned))
                self._ledger.add([*refused, received, Probed(*self.settings, fallbacks, spent)])
                refused = []
                # The queued calls are in a form that the model refuses, so their units make them again.
                while fallbacks and self._queue:
                    self._note((stale := self._queue.pop()).unit, stale.key, -1)
                return
            self._ledger.add(refused)
        except CallError as error:
            self.problem = error.message
        finally:
            await model.close()

    async def _ask(self, model: Model, queued: Queued) -> Received:
        """What came of one ordinary call. Raises CallError unless it got a reply, or the fault is its own."""
        call, last = self._call(queued), list[PartialReply | TransportError]()
        transport = await model.transport()

        async def send(call: Call, draft: PartialReply) -> None:
            last.append(draft)
            try:
                await transport.send(call, draft)
            except TransportError as fault:
                last.append(fault)
                raise

        messages = [Message.from_dict(message) for message in call.messages]
        subject = "" if self.model.role == "judge" else None
        request = Request(messages, call.schema, call.temperature, stream=True, files=call.files, subject=subject)
        try:
            await model.call(request, Meter(), "probe", send)
        except CallError as error:
            if error.kind != "rejected":
                raise
        return self._received(queued.unit, queued.key, last[-1])

    def _received(self, unit: int | None, key: str, outcome: PartialReply | TransportError) -> Received:
        received = Received(self.model.key, None if unit is None else self._plan.grid.unit_key(unit), key)
        received.max_tokens = self.model.config.max_tokens
        if isinstance(outcome, PartialReply):
            received.reply = stored_reply(outcome)
        else:
            received.fault = stored_fault(outcome, self._redactor.text(outcome.text))
        return received

    # Sending.

    def send(self, funds: Callable[[], float | None]) -> None:
        """Send all that the provider's queue and the budget have room for."""
        self.lacks_funds = False
        if funds() is not None:
            # The first replies say what the rest will cost, so they must be a fair sample.
            self._queue = deque(random.Random(0).sample(list(self._queue), len(self._queue)))
        while self._queue and not self.problem and self._rest(0):
            size = 0
            try:
                with tempfile.TemporaryFile() as lines:
                    if not (intent := self._fill(lines, funds())):
                        return
                    size = len(intent.requests)
                    self._create(intent, lines)
            except TransportError as fault:
                if fault.kind == "rate_limit" and any(batch.id for batch in self._open()):
                    return  # The queue is full, and has room again once one of ours has ended.
                self._after_refusal(fault, size)

    def _fill(self, lines: IO[bytes], funds: float | None) -> Intent | None:
        """Write the next batch's lines. Its requests stay in the queue until it is sent."""
        intent = Intent(f"k{secrets.token_hex(10)}", self.model.key, 0, self._account, None, 0, 0.0, [])
        intent.max_tokens = self.model.config.max_tokens
        queued_tokens = sum(batch.intent.tokens for batch in self._open())
        running = sum(len(batch.intent.requests) for batch in self._open())
        ceilings = self._ledger.ceilings.get(self.model.key), self.model.config.batch_queued_tokens
        ceiling, size = min(filter(None, ceilings), default=None), 0
        with faults():
            api = self._api
        for number, queued in enumerate(islice(self._queue, int(min(api.most_requests, self._most_requests)))):
            tokens, dollars = intent.tokens + queued.tokens, intent.dollars + self._reserve(queued, running + number)
            if funds is not None and dollars > funds:
                self.lacks_funds = True
                break
            if ceiling and queued_tokens + tokens > ceiling and (number or queued_tokens):
                break
            with faults():
                line = api.line(f"{intent.token}-{number}", self._call(queued))
            if (size := size + len(line)) > api.most_bytes and number:
                break
            lines.write(line)
            intent.tokens, intent.dollars = tokens, dollars
            intent.requests.append((None if queued.unit is None else self._plan.grid.unit_key(queued.unit), queued.key))
        return intent if intent.requests else None

    def _reserve(self, queued: Queued, ahead: int) -> float:
        """What a request may cost. The replies so far speak for only so many more, and the rest may use every token."""
        spend = self._ledger.spend.get(self.model.key, Spend())
        given, mean = (count / max(spend.calls, 1) for count in (spend.input_tokens, spend.output_tokens))
        likely = _SAFETY * mean if spend.calls >= _MEASURED_FROM else max(2 * _SAFETY * mean, ANSWER_TOKENS)
        most = queued.max_tokens or self.model.config.max_tokens
        written = min(most, likely) if ahead < max(_MEASURED_FROM, _GROWTH * spend.calls) else most
        return self._price.in_a_batch().of(max(given, queued.tokens), written) if self._price else 0.0

    def _create(self, intent: Intent, lines: IO[bytes]) -> None:
        lines.seek(0)
        with faults():
            intent.file = self._api.upload(lines)
        intent.at = time.time()
        self._ledger.add([intent])
        sent = [self._queue.popleft() for _ in intent.requests]
        try:
            with faults():
                made = self._api.create(lines, intent.file, intent.token)
        except TransportError as fault:
            # Only a refusal shows that nothing was made. After any other fault, the batch is looked for.
            if fault.status in range(400, 500) and fault.status != 408:
                self._ledger.add([Closed(intent.token)])
                self._queue.extendleft(reversed(sent))
            raise
        self._ledger.add([Created(intent.token, made)])
        log.info("Sent batch %s, with %s for %s.", made, counted(len(sent), "request"), self.model)

    def _after_refusal(self, fault: TransportError, size: int) -> None:
        if fault.status == 413 and size > 1:
            self._most_requests = size // 2
            return
        self._refusals += 1
        if fault.status in (404, 405, 501):
            fix = 'Run it without --batch, or give it "batch": false in a preset.'
            self.problem = f"its server takes no batches (HTTP {fault.status}). {fix}"
        elif self._refusals >= _MOST_REFUSALS or fault.kind in ("stopped", "rejected"):
            self._stop(fault)
        else:
            if fault.kind == "rate_limit" and self._refusals > 1:  # Others' batches may fill most of the queue.
                self._most_requests = max(1, size // 2)
            self._rest(min(fault.retry_after or FIRST_WAIT_SECONDS * 2 ** (self._refusals - 1), LONGEST_WAIT))

    # Collecting.

    def collect(self, *, cancels: bool) -> bool:
        """Look at each batch once, and save what the ended ones hold. Says whether any has ended."""
        has_news = False
        for batch in self._open():
            if batch.intent.token in self._lost or not self._rest(0):
                continue
            try:
                has_news |= self._look_at(batch, cancels=cancels)
                self._reached_at = time.monotonic()
            except TransportError as fault:
                has_news |= self._not_reached(batch, fault, cancels=cancels)
        return has_news

    def _look_at(self, batch: OpenBatch, *, cancels: bool) -> bool:
        if batch.id is None and self._was_never_made(batch):
            return self._close(batch)
        if batch.id is None:
            return False
        with faults():
            standing = self._api.standing(batch.id)
            if cancels and not standing.has_ended and not standing.status.startswith("cancel"):
                self._api.cancel(batch.id)
        if not standing.has_ended:
            done = f", {standing.done:,} of {len(batch.intent.requests):,} done" * bool(standing.done)
            self._tell(batch, f"Batch {batch.id} is {standing.status}{done}.")
            return False
        if standing.fault:
            return self._close(batch, self._ceiling_after(batch.intent, standing, standing.fault))
        return self._save_results(batch, standing) and self._close(batch)

    def _tell(self, batch: OpenBatch, news: str) -> None:
        if self._told.get(batch.intent.token) != news:
            log.info("%s", news)
        self._told[batch.intent.token] = news

    def _was_never_made(self, batch: OpenBatch) -> bool:
        """Look for a batch whose creation was never confirmed. If it is found, it gets its id."""
        intent = batch.intent
        with faults():
            found = self._api.find(intent.token, intent.file, intent.at, len(intent.requests), self._ledger.ids)
        if found.id:
            self._ledger.add([Created(intent.token, found.id)])
            log.info("Found batch %s again.", found.id)
        elif found.is_unsure:
            self._unsure.add(intent.token)
            self._tell(batch, "A batch that is running may be one whose creation was not confirmed. Its end will tell.")
        elif intent.account != self._account:
            raise TransportError("stopped", "it is not there", status=404)
        elif batch.missed_at is None:
            self._ledger.add([Missed(intent.token, time.time())])
            log.info("A batch's creation was not confirmed. Looking for it for %.0f s more.", LIST_LAG_SECONDS)
        else:
            return time.time() - batch.missed_at > LIST_LAG_SECONDS
        return False

    def _not_reached(self, batch: OpenBatch, fault: TransportError, *, cancels: bool) -> bool:
        name, said = f"batch {batch.id or batch.intent.token}", self._redactor.line(fault.text).rstrip(".")
        is_gone, is_elsewhere = fault.status == 404, batch.intent.account != self._account
        if is_gone and cancels and (batch.missed_at or not is_elsewhere):
            log.warning("%s is given up: %s", name, said)
            return self._close(batch)
        if is_gone and cancels:
            self._ledger.add([Missed(batch.intent.token, time.time())])
        if fault.kind in ("stopped", "rejected") or time.monotonic() - self._reached_at > _OUTAGE_SECONDS:
            self._lost.add(batch.intent.token)
            cause = "It was sent with another key or address: use those." if is_elsewhere else "It may have expired."
            way_out = "repeat this command" if cancels else "add --cancel-batches"
            advice = f" {cause} To give it up and buy its calls again, {way_out}." * is_gone
            self.problem = self.problem or f"its {name} cannot be collected: {said}.{advice}"
        else:
            self._tell(batch, f"Could not reach {name}, and will try again: {said}.")
        return False

    def _ceiling_after(self, intent: Intent, standing: Standing, fault: TransportError) -> int | None:
        """The tokens to queue from now on, after a batch that was refused as a whole."""
        self._refusals += standing.queue_limit is None or len(intent.requests) == 1
        if standing.queue_limit is None or self._refusals >= _MOST_REFUSALS:
            self._stop(fault)
            return None
        queued = sum(batch.intent.tokens for batch in self._open())
        # Our count of tokens is rough, and others may share the queue, so even a stated limit may prove too high.
        ceiling = int(min(0.8 * standing.queue_limit, 0.75 * queued) if standing.queue_limit else queued / 2)
        log.info("The queue of %s is full, so its batches are now smaller.", self.model)
        return max(1, min(ceiling, self._ledger.ceilings.get(intent.model, ceiling)))

    def _save_results(self, batch: OpenBatch, standing: Standing) -> bool:
        """Returns False if some are still to come. What was saved by then is not saved again."""
        requests, results = batch.intent.requests, self._api.results(str(batch.id))
        unanswered, lines = dict[int, TransportError](), 0
        while self._rest(0):
            with faults():
                part = list(islice(results, _SAVED_AT_ONCE))
            lines += len(part)
            if not part and lines < standing.done and self._may_yet_come(batch):
                return False
            if not part:
                self._settle(batch, unanswered)
                answered = f"{len(batch.received):,} of {counted(len(requests), 'request')}"
                log.info("Collected batch %s (%s): %s answered.", batch.id, standing.status, answered)
                return True
            self._ledger.add(self._entries(batch, part, unanswered))
        return False

    def _may_yet_come(self, batch: OpenBatch) -> bool:
        """Whether to wait for results that the provider has counted, and so billed, but not given."""
        self._tell(batch, f"Batch {batch.id} has ended, but not all its results are there yet.")
        since = self._short_since.setdefault(batch.intent.token, time.monotonic())
        return time.monotonic() - since < 20 * LIST_LAG_SECONDS

    def _entries(
        self, batch: OpenBatch, results: list[Result], unanswered: dict[int, TransportError]
    ) -> Iterator[Received]:
        intent, seen = batch.intent, set[int]()
        for request_id, outcome in results:
            found = re.fullmatch(rf"{intent.token}-(\d{{1,9}})", str(request_id))
            if (
                not found
                or (index := int(found[1])) >= len(intent.requests)
                or index in batch.received
                or index in seen
            ):
                continue
            if isinstance(outcome, TransportError):
                unanswered[index] = outcome
                continue
            if outcome.odd_finish and outcome.odd_finish not in (self.model.config.normal_finish_reasons or ()):
                self._fail(*intent.requests[index], f'the reply ended with "{outcome.odd_finish}"')
            seen.add(index)
            price = self._price and self._price.in_a_batch()
            yield self._entry(intent, index, replace(outcome, usage=priced(outcome.usage, price)))

    def _fail(self, unit: UnitKey | None, key: str, reason: str) -> None:
        self._failures[request := _request(unit and self._plan.grid.find_unit(unit), key)] += 1
        if self._failures[request] == _MOST_TRIES:
            self.given_up[self._redactor.line(reason)] += 1

    def _entry(self, intent: Intent, index: int, outcome: PartialReply | TransportError) -> Received:
        received = self._received(None, intent.requests[index][1], outcome)
        received.max_tokens = intent.max_tokens
        received.unit, received.token, received.index = intent.requests[index][0], intent.token, index
        return received

    def _settle(self, batch: OpenBatch, unanswered: dict[int, TransportError]) -> None:
        """Save the faults that another try would repeat. The other requests with no reply will be sent again."""
        intent, patterns = batch.intent, self._plan.setup.config.custom_error_patterns
        are_all_refused, final = not batch.received and len(unanswered) >= IN_A_ROW, []
        self._refusals *= not batch.received
        for index, (unit, key) in enumerate(intent.requests):
            if index in batch.received:
                continue
            fault = unanswered.get(index) or TransportError("server_error", "the batch's results lack it")
            kind = fault.kind_under(patterns) or fault.kind
            if kind == "rejected" and fault.cause == "unknown" and are_all_refused and not fault.kind_under(patterns):
                self._stop(fault)
            elif kind == "rejected" or (fault.cause in _OF_A_PARAMETER and not fault.kind_under(patterns)):
                final.append(self._entry(intent, index, fault))
            elif kind == "stopped":
                self._stop(fault)
            else:
                self._fail(unit, key, fault.text)
        self._ledger.add(final)

    def _close(self, batch: OpenBatch, ceiling: int | None = None) -> bool:
        self._ledger.add([Closed(batch.intent.token, ceiling)])
        self._count(batch.intent, -1)
        return True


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
        seconds, senders = FIRST_WAIT_SECONDS, self._senders.values()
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
