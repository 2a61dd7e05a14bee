"""What lanes, the coordinator and the driver tell each other, and the outbox where results wait until they are durable.

An update says everything that its lane holds, so a lost or repeated message does no harm. Models are named by
their number in the setup.
"""

import asyncio
import pickle
import time
from collections import deque
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

from karenina.models.types import Guard
from karenina.schemas.entities.question import StoredQuestion
from karenina.schemas.results.failure import Outcome
from karenina.schemas.run import GridPosition
from karenina.schemas.setup import Setup
from karenina.storage.rows import TurnSummary


class AnswerLine(NamedTuple):
    unit: int
    digest: int
    data: bytes
    turn: str | None = None


class RowLine(NamedTuple):
    triple: int
    outcome: Outcome
    answer_digest: int
    data: bytes
    is_paid_for: bool = False
    is_deferred: bool = False
    """Pending, but not to be tried again before the next resume."""
    awaits_batch: bool = False
    """There is no row yet. `data` has the calls that its unit wants from a batch, if this line is the one to say."""
    turn: TurnSummary | None = None


@dataclass(slots=True)
class ModelHealth:
    """How one model's calls went in one lane, since its last update."""

    replies: int = 0
    refusal: str | None = None
    """Why the model can never work as it is set up."""
    outages: list[tuple[str, str]] = field(default_factory=list)
    """The kind and message of each call whose retries were spent."""


@dataclass(slots=True)
class PoolLoad:
    """One pool's calls in one lane: how they stand, and how they went since its last update."""

    in_flight: int = 0
    waiting: int = 0
    permits: int = 0
    tickets: int = 0
    replies: int = 0
    seconds: float = 0.0
    dollars: float = 0.0
    tokens: list[int] = field(default_factory=list)
    throttled: int = 0
    pause: float = 0.0
    """The longest Retry-After."""


class LaneLoad(NamedTuple):
    """A lane's calls, and its spend since it began. `held` and `wanted` are permits of `max_concurrent_requests`."""

    pools: list[PoolLoad]
    held: int
    wanted: int
    spent: float
    ceiling: float


class PoolQuota(NamedTuple):
    """What a lane may do in one pool. None is no limit. Permits replace those held; tickets add to them."""

    permits: int | None
    tickets: int | None
    pause: float


class LaneQuota(NamedTuple):
    pools: list[PoolQuota]
    permits: int | None
    ceiling: float


class PoolStatus(NamedTuple):
    replies: int
    in_flight: int
    limit: int | None
    throttled: int
    dollars: float


@dataclass(frozen=True, slots=True)
class LaneUpdate:
    """What a lane tells the coordinator: the units that it holds, its new results, and how its calls go."""

    lane: int
    node: str
    epoch: str | None
    held: frozenset[int]
    answers: list[AnswerLine]
    rows: list[RowLine]
    healths: dict[int, ModelHealth]
    lane_load: LaneLoad
    dropped: int = 0
    """The calls that were in flight when it gave up its units at a halt."""


class PackedQuestion(NamedTuple):
    """A question as lanes need it. The coordinator hands it on unopened, which saves most of an assignment's cost."""

    data: bytes
    fingerprint: str

    @classmethod
    def of(cls, question: StoredQuestion, fingerprint: str) -> "PackedQuestion":
        return cls(pickle.dumps(replace(question, unknown={}) if question.unknown else question), fingerprint)

    def unpack(self) -> StoredQuestion:
        question: StoredQuestion = pickle.loads(self.data)
        return question


class Assignment(NamedTuple):
    """A unit, lent to a lane with all that it needs."""

    unit: int
    position: GridPosition
    question: PackedQuestion
    triples: dict[int, int]
    """Each open judge's triple, by the judge's number."""
    answer: bytes | None
    history: dict[int, tuple[bytes | None, bytes | None]]
    """By judge, where there is one: the row being extended, and the row of the last try."""
    suspect: bool
    """A lane died holding this unit."""
    replies: Sequence[bytes] = ()
    """What batches have given it so far."""
    turn_answers: Sequence[bytes] = ()
    turn_rows: Mapping[int, Sequence[bytes]] | None = None
    """For a scenario: the answers that its turns have, and each open judge's final rows."""


class Output(Protocol):
    """What a lane offers to the units that it runs."""

    async def save_answer(self, assignment: Assignment, line: AnswerLine) -> None: ...

    def save_row(self, line: RowLine) -> None: ...

    async def read_input(self, name: int | str, start: int) -> bytes:
        """A piece of a workspace's archive by its question, or of an attachment by its digest. Empty at the end."""


RunUnit: TypeAlias = Callable[[Assignment, Output], Coroutine[Any, Any, None]]


class Handler(Protocol):
    """The job that the engine runs, which is all that the engine knows of it. Ray pickles it."""

    @property
    def setup(self) -> Setup:
        """The models that it calls, and their limits."""

    def running(self, guards: Sequence[Guard]) -> AbstractAsyncContextManager[RunUnit]:
        """Surrounds a lane's life. Every call to a model must pass through that model's guard."""

    def crashed(self, assignment: Assignment) -> Iterable[RowLine]:
        """The final rows of a unit that kills every lane that runs it."""


@dataclass(frozen=True, slots=True)
class LaneOrders:
    """The coordinator's reply to an update: new units, a new quota, and whether to stop."""

    epoch: str
    """Changes when the coordinator restarts. An update with another is not taken: the lane must send all again."""
    flush: int = 0
    """The flush that will make the update durable."""
    flushed: int = 0
    assignments: list[Assignment] = field(default_factory=list)
    quota: LaneQuota | None = None
    stopped: dict[int, str] = field(default_factory=dict)
    halted: bool = False
    waits: bool = False
    """Though halted, the calls in flight may take their time."""
    dismissed: bool = False
    """The lane was taken for dead, and should end. A live one runs until the driver kills it."""
    pause: float = 0.0
    """Seconds until the next update, at the least."""


@dataclass(frozen=True, slots=True)
class Control:
    """What the driver tells the coordinator: which lanes live, and whether to halt."""

    joined: frozenset[int]
    """Live lanes that have been heard from. Only these get units, so a restarted coordinator knows whom to await."""
    dead: dict[int, bool]
    """Every lane that died, and whether it went with its node."""
    halt: bool
    spent: dict[int, float] = field(default_factory=dict)
    """What each lane was last known to have spent, which a restarted coordinator could not learn from a dead one."""
    waits: bool = False
    """Whether a halt waits for the calls in flight."""
    wave: int = 0
    units: Sequence[int] = ()
    """Those of the latest wave, until the coordinator has taken it."""


@dataclass(frozen=True, slots=True)
class Status:
    """What the coordinator tells the driver of how the run stands."""

    rows_end: int
    answers_end: int
    """How far the journal is durable."""
    silence: dict[int, float]
    """Seconds since each lane's last update."""
    nodes: dict[str, int]
    """Rows received from each node."""
    lanes_wanted: int
    stopped: dict[int, str]
    storage_error: str | None
    finished: bool
    pools: list[PoolStatus]
    spent: dict[int, float]
    over_budget: bool
    dropped: int = 0
    """The calls that lanes gave up at a halt."""
    wave: int = 0

    @property
    def in_flight(self) -> int:
        return sum(pool.in_flight for pool in self.pools)


# Paying for results that cannot be saved is waste, so calls wait once the coordinator has been silent for this long.
PATIENCE_SECONDS = 10.0
# An update is copied several times on its way, so with long answers its size decides the coordinator's memory.
_UPDATE_BYTES = 8 << 20

Line = TypeVar("Line", AnswerLine, RowLine)


class _Batch(NamedTuple):
    answers: list[AnswerLine]
    rows: list[RowLine]
    sent_at: float


class Outbox:
    """A lane's results, kept until the coordinator says that they are durable."""

    def __init__(self) -> None:
        self.news = asyncio.Event()
        """Set when there is something to report."""
        self._answers: list[AnswerLine] = []
        self._rows: list[RowLine] = []
        self._sending = _Batch([], [], 0.0)
        self._unsaved: deque[tuple[int, _Batch]] = deque()
        self._heard_at = time.monotonic()
        self._heard = asyncio.Event()

    def add_answer(self, line: AnswerLine) -> None:
        self._answers.append(line)
        self.news.set()

    def add_row(self, line: RowLine) -> None:
        self._rows.append(line)
        self.news.set()

    @property
    def fits_one_update(self) -> bool:
        return sum(len(line.data) for lines in (self._answers, self._rows) for line in lines) <= _UPDATE_BYTES

    def take(self) -> tuple[list[AnswerLine], list[RowLine]]:
        """What the next update carries. No row goes before its answer."""
        answers, room = _take_within(self._answers, _UPDATE_BYTES)
        rows, _ = _take_within(self._rows, -1 if self._answers else room)
        self._sending = _Batch(answers, rows, time.monotonic())
        if not self._answers and not self._rows:
            self.news.clear()
        return answers, rows

    def delivered(self, orders: LaneOrders) -> None:
        if self._sending.answers or self._sending.rows:
            self._unsaved.append((orders.flush, self._sending))
        while self._unsaved and self._unsaved[0][0] <= orders.flushed:
            self._unsaved.popleft()
        self._heard_at = time.monotonic()
        self._heard.set()
        self._heard = asyncio.Event()

    def send_again(self) -> None:
        """Queue again all that is not durable, which is what a restarted coordinator has forgotten."""
        batches = [*(batch for _, batch in self._unsaved), self._sending]
        self._answers[:0] = [line for batch in batches for line in batch.answers]
        self._rows[:0] = [line for batch in batches for line in batch.rows]
        self._unsaved.clear()

    async def handed_over(self) -> None:
        """Wait until the coordinator has all that was added so far."""
        # The first reply may be to an update that had already left.
        for _ in range(2):
            self.news.set()
            await self._heard.wait()

    async def keeping_up(self) -> None:
        """Wait while results are not being saved."""
        while True:
            since = self._unsaved[0][1].sent_at if self._unsaved else self._heard_at
            if time.monotonic() - since < PATIENCE_SECONDS:
                return
            await self._heard.wait()


def _take_within(lines: list[Line], room: int) -> tuple[list[Line], int]:
    """Remove lines from the front while there is room. The last one may overfill it."""
    count = 0
    while count < len(lines) and room >= 0:
        room, count = room - len(lines[count].data), count + 1
    taken, lines[:count] = lines[:count], []
    return taken, room
