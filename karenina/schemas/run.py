"""What a run is made of: its grid of triples, its saved state, and its answers."""

import base64
import hashlib
import json
import random
import time
import zlib
from array import array
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Annotated, Any, Literal, NamedTuple, Self, TypeAlias

import msgspec
from pydantic import BaseModel, Field, PlainSerializer, PlainValidator

from karenina.encoding import fingerprint, quick_json
from karenina.exceptions import InputError
from karenina.schemas.entities.rubric import DynamicRubric, Rubric
from karenina.schemas.results.failure import ANSWERING_STAGE, GAVE_UP_STAGE, Outcome
from karenina.schemas.usage import check_counts
from karenina.schemas.validation import addition
from karenina.schemas.verification.result_components import TaskKey, UnitKey, VerificationResult

# The triples of a run, as a grid. Triples and units are numbers, so an index of millions stays small.
MAX_TRIPLES = 50_000_000
"""The driver's index of a run takes about 100 bytes a triple."""


PlainKey: TypeAlias = tuple[str, str, str, int | None]
"""A `TaskKey` as users' sinks and settings may give it."""


class GridPosition(NamedTuple):
    """Where a unit lies in the grid."""

    question: int
    answerer: int
    replicate: int | None


class Grid:
    """Questions by answerers by replicates by judges, less the triples that are skipped."""

    def __init__(
        self, questions: Sequence[str], answerers: Sequence[str], judges: Sequence[str], replicates: int
    ) -> None:
        self.questions, self.answerers, self.judges = list(questions), list(answerers), list(judges)
        self.replicates = replicates
        self.unit_count = len(questions) * len(answerers) * replicates
        if self.unit_count * max(len(judges), 1) > MAX_TRIPLES:
            raise InputError(
                f"the run has more than the limit of {MAX_TRIPLES:,} triples. "
                "Lower replicate_count, or split the questions or the models between several runs."
            )
        self.planned = bytearray(b"\1") * (self.unit_count * len(judges))
        self._question_at = {key: index for index, key in enumerate(questions)}
        self._answerer_at = {key: index for index, key in enumerate(answerers)}
        self._judge_at = {key: index for index, key in enumerate(judges)}

    def __len__(self) -> int:
        return self.planned.count(1)

    def planned_for(self, answerer: int, judge: int) -> int:
        stride = len(self.answerers) * self.replicates * len(self.judges)
        firsts = (self.triple(self._unit_at(0, answerer, replicate), judge) for replicate in range(self.replicates))
        return sum(self.planned[first::stride].count(1) for first in firsts)

    def skip(self, keys: Iterable[PlainKey]) -> None:
        self._mark(keys, 0)

    def keep_only(self, keys: Iterable[PlainKey]) -> None:
        self.planned = bytearray(len(self.planned))
        self._mark(keys, 1)

    def _mark(self, keys: Iterable[PlainKey], planned: int) -> None:
        for key in keys:
            if (triple := self.find_triple(TaskKey(*key))) is not None:
                self.planned[triple] = planned

    def find_unit(self, key: UnitKey) -> int | None:
        question, answerer = self._question_at.get(key.question), self._answerer_at.get(key.answerer)
        # A run's only replicate has no number, and is the first of a run that has more.
        replicate = key.replicate or 1
        if question is None or answerer is None or not 1 <= replicate <= self.replicates:
            return None
        return self._unit_at(question, answerer, replicate - 1)

    def find_triple(self, key: TaskKey) -> int | None:
        unit, judge = self.find_unit(key.unit), self._judge_at.get(key.judge)
        return None if unit is None or judge is None else self.triple(unit, judge)

    def _unit_at(self, question: int, answerer: int, replicate: int) -> int:
        return (question * len(self.answerers) + answerer) * self.replicates + replicate

    def triple(self, unit: int, judge: int) -> int:
        return unit * len(self.judges) + judge

    def split(self, triple: int) -> tuple[int, int]:
        """A triple's unit and judge."""
        return divmod(triple, len(self.judges))

    def place(self, unit: int) -> GridPosition:
        pair, replicate = divmod(unit, self.replicates)
        question, answerer = divmod(pair, len(self.answerers))
        return GridPosition(question, answerer, replicate + 1 if self.replicates > 1 else None)

    def unit_key(self, unit: int) -> UnitKey:
        question, answerer, replicate = self.place(unit)
        return UnitKey(self.questions[question], self.answerers[answerer], replicate)

    def task_key(self, triple: int) -> TaskKey:
        unit, judge = self.split(triple)
        question, answerer, replicate = self.unit_key(unit)
        return TaskKey(question, answerer, self.judges[judge], replicate)

    def ordered(self, ordering: str, answerer_ids: Sequence[str], judge_ids: Sequence[str]) -> Sequence[int]:
        """The planned triples in a `task_ordering`. The same run always gets the same order, even at random."""
        if ordering in ("generation_order", "random"):
            pairs = [(q, a) for q in range(len(self.questions)) for a in range(len(self.answerers))]
            triples = array("q", self._planned_in(pairs, range(len(self.judges))))
            if ordering == "random":
                random.Random(len(triples)).shuffle(triples)
            return triples
        questions, judges = _by_name(self.questions), _by_name(judge_ids)
        runs = [self._planned_in([(q, a) for q in questions], judges) for a in _by_name(answerer_ids)]
        rounds: Iterable[Iterable[int | None]] = runs if ordering == "prefix_cache" else zip_longest(*runs)
        return array("q", (triple for batch in rounds for triple in batch if triple is not None))

    def _planned_in(self, pairs: Iterable[tuple[int, int]], judges: Sequence[int]) -> Iterator[int]:
        width = len(self.judges)
        for question, answerer in pairs:
            first = self._unit_at(question, answerer, 0) * width
            for judge in judges:
                triples = range(first + judge, first + self.replicates * width, width)
                yield from filter(self.planned.__getitem__, triples)


def _by_name(names: Sequence[str]) -> list[int]:
    return sorted(range(len(names)), key=names.__getitem__)


def task_id(key: TaskKey) -> str:
    """A task key as text, the way biocypher/karenina writes it."""
    return "\t".join([key.question, key.answerer, key.judge, *([f"rep{key.replicate}"] if key.replicate else [])])


def parse_task_id(text: str) -> TaskKey:
    # Split from the right, since a question id may hold tabs.
    head, _, last = text.rpartition("\t")
    replicate = int(last[3:]) if last.startswith("rep") and last[3:].isdecimal() else None
    question, answerer, judge = (text if replicate is None else head).rsplit("\t", 2)
    return TaskKey(question, answerer, judge, replicate)


def _unpack(value: object) -> bytes:
    if isinstance(value, bytes | bytearray):
        return bytes(value)
    stream = zlib.decompressobj()
    with suppress(zlib.error, ValueError):
        flags = stream.decompress(base64.b64decode(str(value)), MAX_TRIPLES + 1)
        if stream.eof and not flags.translate(None, b"\0\1"):
            return flags
    raise ValueError("is damaged")


TripleSet: TypeAlias = Annotated[
    bytes, PlainValidator(_unpack), PlainSerializer(lambda flags: base64.b64encode(zlib.compress(flags)).decode())
]
"""A byte for each triple of the grid, compressed."""

Seconds: TypeAlias = Annotated[float, Field(ge=0, lt=1e11)]
"""Since the epoch."""

ExtensionKind: TypeAlias = Literal["template", "rubric", "regrade"]


def place_in_order(seed: int, question: str) -> str:
    """What a run that may stop early sorts its questions by. Adding one leaves the order of the others as it was."""
    return fingerprint([seed, question])


class EarlyStop(BaseModel):
    """What an export says of a run that could stop early, so that its report can allow for that."""

    when_decided: bool
    margin: float | None
    seed: int
    questions: int
    """All that the run could have asked."""
    asked: dict[str, int]
    last: dict[str, str]
    """By answerer: how many questions of the order count, and the place of the last."""

    def counts(self, answerer: str, question: str) -> bool:
        return answerer not in self.last or place_in_order(self.seed, question) <= self.last[answerer]


class SavedExtension(BaseModel):
    """What resuming an extension needs. Its rubrics may exist only in the program that began it."""

    kind: ExtensionKind
    rereads: bool = False
    early_stop: EarlyStop | None = addition(None)
    global_rubrics: tuple[Rubric | None, DynamicRubric | None]
    question_rubrics: dict[str, tuple[Rubric | None, DynamicRubric | None]]


def utc_now() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


class RunState(BaseModel):
    """What `<output>.state` holds: enough to resume a run from any folder or machine."""

    format_version: Literal["3.0"] = "3.0"
    created_at: str = Field(default_factory=utc_now)
    last_updated_at: str = Field(default_factory=utc_now)
    start_time: Seconds = Field(default_factory=time.time)
    job_id: str
    run_name: str | None
    benchmark_path: str | None
    benchmark_nearby: str | None = None
    """The benchmark's path from the state's folder, which still holds when both are moved."""
    benchmark_name: str | None = addition(None)
    has_scenarios: bool = addition(False)
    """If so, `questions` are scenarios, and each triple is a conversation."""
    table_options: dict[str, Any] | None = addition(None)
    """How the benchmark is read, if it is a sheet or was given criteria."""
    output_path: str | None
    beside_output: bool = True
    """If so, the output is found from the state's own location, so the two can be moved together."""
    is_progressive: bool = True
    """In 1.0, every run whose journal was beside its output was."""
    config: dict[str, Any]
    exposes_ground_truth: bool = False
    extension: SavedExtension | None = None
    workspace_root: str | None = None
    workspaces: dict[str, str] = Field(default_factory=dict)
    """The fingerprint of each workspace's files, by its path. The journal holds only what answerers changed."""

    answerers: list[str]
    judges: list[str]
    replicate_count: int
    questions: dict[str, str | None]
    """Each question's fingerprint, by id. A state of biocypher/karenina has none."""
    rubric_fingerprint: str | None = None
    given_fingerprint: str | None = None
    """Of the replayed and manual answers, which the journal holds."""
    set_aside: list[str] = Field(default_factory=list)
    """The marks of the journal's lines that no longer count: damaged ones, and those that another max_tokens shaped."""
    planned: TripleSet
    completed: TripleSet = b""
    total_tasks: int
    completed_count: int = 0

    @property
    def is_upgraded(self) -> bool:
        """Whether this was read from a state of biocypher/karenina."""
        return None in self.questions.values()

    def grid(self) -> Grid:
        grid = Grid(list(self.questions), self.answerers, self.judges, self.replicate_count)
        grid.planned = bytearray(self.planned)
        return grid

    def advanced(self, completed: bytes) -> Self:
        news = {"completed": completed, "completed_count": completed.count(1), "last_updated_at": utc_now()}
        return self.model_copy(update=news)


ANSWER_STAGE = "answer_generation"
FILTERED = "the provider refused or filtered the answer"

_OF_TURNS = ("turn", "by", "readings")

Finish = Literal["stop", "length", "declined", "refusal", "timeout"]
"""`declined` is the model's own refusal to answer, and `refusal` its provider's filter."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Answer:
    """An answerer's reply to one unit. `bought` is false if it was replayed, manual, or from an earlier run."""

    trace: str
    bought: bool
    messages: list[dict[str, Any]] = field(default_factory=list)
    finish: Finish = "stop"
    usage: dict[str, Any] | None = None
    usage_unavailable: bool = False
    metrics: dict[str, Any] | None = None
    retries: dict[str, int] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    seconds: float = 0.0
    parsed_fields: dict[str, Any] | None = None
    verdict: bool | None = None
    """A replay store may also hold what a judge read, or only what came of it."""
    missing: str | None = None
    """Why there is no answer, and none may be bought."""
    files: str | None = None
    """What the answerer changed in its workspace, as a packed archive in base64. None if it had no workspace."""
    turn: str | None = None
    """In a conversation, whose unit has an answer for each turn: the mark that this one is saved under."""
    by: str | None = None
    """The model that gave it, if a node named one."""
    readings: dict[str, dict[str, Any]] | None = None
    """What judges read in it in an earlier run, by judge."""

    @property
    def digest(self) -> int:
        """Tells two answers to one unit apart. Never 0, which stands for no answer."""
        found = hashlib.blake2b((self.trace + (self.files or "")).encode("utf-8", "surrogatepass"), digest_size=6)
        return int.from_bytes(found.digest()) + 1

    @property
    def is_partial(self) -> bool:
        return self.finish in ("length", "timeout")

    @property
    def limit_reached(self) -> bool:
        return bool(self.metrics and self.metrics.get("limit_reached"))

    @property
    def is_out_of_time(self) -> bool:
        """Whether it is an agent's, and was stopped by its time limit."""
        return self.finish == "timeout" and self.metrics is not None

    @property
    def needs_reading(self) -> bool:
        return not self.parsed_fields and self.verdict is None and self.missing is None

    def to_line(self, key: UnitKey) -> bytes:
        body = {name: getattr(self, name) for name in self.__slots__ if self.turn or name not in _OF_TURNS}
        return quick_json({"unit": key, "digest": self.digest, "needs_reading": self.needs_reading, **body}) + b"\n"

    @classmethod
    def from_line(cls, line: bytes) -> Self:
        data = json.loads(line)
        return cls(**{name: data[name] for name in cls.__slots__ if name in data})

    @classmethod
    def check_line(cls, line: bytes) -> None:
        """Raise ValueError unless the line is a whole answer. `from_line` takes that on trust, to be quick."""
        check_counts(msgspec.convert(json.loads(line), cls).usage or {})

    @classmethod
    def from_row(cls, row: VerificationResult, *, bought: bool) -> Self | None:
        """The answer that a row graded, if it holds one."""
        part = row.template
        if part is None or not part.raw_llm_response.strip():
            return None
        failure = row.metadata.failure
        if failure and failure.stage in (ANSWERING_STAGE, GAVE_UP_STAGE) and row.outcome is Outcome.PENDING:
            return None
        limit = {"limit_reached": True} if part.recursion_limit_reached else {}
        return cls(
            trace=part.raw_llm_response,
            bought=bought,
            messages=part.trace_messages,
            finish="timeout" if part.response_timeout_partial else _finish_of(row),
            usage=(part.usage_metadata or {}).get(ANSWER_STAGE),
            metrics=(part.agent_metrics or {}) | limit or None,
            turn=_mark_of(row),
            by=about.answering.label if (about := row.metadata).answering != row.run_models[0] else None,
        )


_GIVEN = "given "


def given_mark(node: str, visit: int | None) -> str:
    """The mark of a recorded answer, which holds whatever was said before. A `visit` of None is every visit."""
    return f"{_GIVEN}{'*' if visit is None else visit} {node}"


def is_given(mark: str | None) -> bool:
    return bool(mark and mark.startswith(_GIVEN))


def _mark_of(row: VerificationResult) -> str | None:
    """A turn of biocypher/karenina has none, so its answer is taken for a recorded one."""
    if row.turn or (node := row.metadata.scenario_node) is None:
        return row.turn.asked if row.turn else None
    return given_mark(node, (row.metadata.scenario_path or [node]).count(node) - 1)


def _finish_of(row: VerificationResult) -> Finish:
    about = row.metadata
    if FILTERED in about.warnings:
        return "refusal"
    if about.failure and about.failure.cause == "refusal":
        return "declined"
    return "length" if "partial_content" in about.caveats else "stop"
