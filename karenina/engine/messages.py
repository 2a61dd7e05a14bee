"""What lanes, the coordinator and the driver tell each other.

An update says everything that its lane holds, so a lost or repeated message does no harm. Models are named by
their number in the setup.
"""

import pickle
from collections.abc import Callable, Coroutine, Iterable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol, TypeAlias

from karenina.models.types import Guard
from karenina.schemas.entities.question import StoredQuestion
from karenina.schemas.results.failure import Outcome
from karenina.schemas.run import GridPosition
from karenina.schemas.setup import Setup


class AnswerLine(NamedTuple):
    unit: int
    digest: int
    data: bytes


class RowLine(NamedTuple):
    triple: int
    outcome: Outcome
    answer_digest: int
    data: bytes
    is_paid_for: bool = False
    is_deferred: bool = False
    """Pending, but not to be tried again before the next resume."""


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
        return cls(pickle.dumps(replace(question, unknown={})), fingerprint)

    def unpack(self) -> StoredQuestion:
        question: StoredQuestion = pickle.loads(self.data)
        return question


class Assignment(NamedTuple):
    """A unit, lent to a lane with all that it needs."""

    unit: int
    position: GridPosition
    question: PackedQuestion
    triples: dict[int, int]
    """The triple that each pending judge owes."""
    answer: bytes | None
    history: dict[int, tuple[bytes | None, bytes | None]]
    """By judge, where there is one: the row being extended, and the row of the last try."""
    suspect: bool
    """A lane died holding this unit."""


class Output(Protocol):
    """What a lane offers to the units that it runs."""

    async def save_answer(self, assignment: Assignment, line: AnswerLine) -> None: ...

    def save_row(self, line: RowLine) -> None: ...

    async def baseline(self, question: int, start: int) -> bytes:
        """A piece of the archive of a question's workspace, which is empty at its end."""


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

    @property
    def in_flight(self) -> int:
        return sum(pool.in_flight for pool in self.pools)
