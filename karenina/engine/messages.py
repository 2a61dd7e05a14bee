"""What lanes, the hub and the driver tell each other.

A report says everything that its lane holds, so a lost or repeated message does no harm. Models are named by
their seat: answerers first, then judges, in the config's order.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from karenina.schemas.checkpoint import Entry
from karenina.schemas.results.outcome import Outcome
from karenina.schemas.run.manifest import Place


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


@dataclass(slots=True)
class Pulse:
    """How one model's calls went in one lane, since its last report."""

    replies: int = 0
    refusal: str | None = None
    """Why the model can never work as it is set up."""
    outages: list[tuple[str, str]] = field(default_factory=list)
    """The kind and message of each call whose retries were spent."""


@dataclass(frozen=True, slots=True)
class Report:
    """From a lane to the hub."""

    lane: int
    node: str
    epoch: str | None
    held: frozenset[int]
    answers: list[AnswerLine]
    rows: list[RowLine]
    pulses: dict[int, Pulse]


@dataclass(frozen=True, slots=True)
class Loan:
    """A unit, lent to a lane with all that it needs."""

    unit: int
    place: Place
    question: Entry
    triples: dict[int, int]
    """The triple that each pending judge owes."""
    answer: bytes | None
    history: dict[int, tuple[bytes | None, bytes | None]]
    """By judge, where there is one: the row being extended, and the row of the last try."""
    suspect: bool
    """A lane died holding this unit."""


@dataclass(frozen=True, slots=True)
class Grant:
    """From the hub to a lane."""

    epoch: str
    """Changes when the hub restarts. A report that names another is not taken: the lane must send all again."""
    flush: int = 0
    """The flush that will make the report durable."""
    flushed: int = 0
    loans: list[Loan] = field(default_factory=list)
    stopped: dict[int, str] = field(default_factory=dict)
    halted: bool = False
    finished: bool = False
    pause: float = 0.0
    """Seconds until the next report, at the least."""


@dataclass(frozen=True, slots=True)
class Roster:
    """From the driver to the hub."""

    joined: frozenset[int]
    """Live lanes that the driver has seen report. Only these get units, so a restarted hub knows whom to await."""
    dead: dict[int, bool]
    """Every lane that died, and whether it went with its node."""
    halt: bool


@dataclass(frozen=True, slots=True)
class Status:
    """From the hub to the driver."""

    rows_end: int
    answers_end: int
    """How far the journal is durable."""
    silence: dict[int, float]
    """Seconds since each lane's last report."""
    nodes: dict[str, int]
    """Rows received from each node."""
    lanes_wanted: int
    stopped: dict[int, str]
    storage_error: str | None
    finished: bool
