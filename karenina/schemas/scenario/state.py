"""A conversation so far, and one that has ended. Both are made from its rows."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any, Literal, Self

from karenina.schemas.messages import Message
from karenina.schemas.results.failure import Outcome, fields_read
from karenina.schemas.verification.model_identity import ModelIdentity
from karenina.schemas.verification.result_components import VerificationResult, VerificationResultTemplate, has_passed

__all__ = ["ScenarioExecutionResult", "ScenarioState", "ScenarioTerminalFailure", "TaggedMessage", "TurnRecord"]

USER = "__user__"


@dataclass(frozen=True)
class TaggedMessage:
    """A message with the agent that it is from. The user's are from `__user__`."""

    message: Message
    agent_id: str


@dataclass(frozen=True)
class TurnRecord:
    """One turn. `verify_result` is None if the turn has no verdict."""

    node_id: str
    question_text: str
    question_messages: list[Message]
    trace_messages: list[Message]
    raw_response: str
    parsed_fields: dict[str, Any]
    verify_result: bool | None
    verification_result_id: str

    @classmethod
    def of(cls, row: VerificationResult) -> Self:
        about, part = row.metadata, row.template or VerificationResultTemplate()
        return cls(
            about.scenario_node or "",
            about.question_text,
            list(map(Message.from_dict, part.conversation_context)),
            list(map(Message.from_dict, part.trace_messages)),
            part.raw_llm_response,
            fields_read(part.parsed_llm_response),
            has_passed(row),
            about.result_id,
        )

    @property
    def parsed_answer(self) -> SimpleNamespace | None:
        """What the judge read, as attributes."""
        return SimpleNamespace(**self.parsed_fields) if self.parsed_fields else None


@dataclass
class ScenarioState:
    """What a condition may read. `turn` counts the finished turns, and `verify_result` and `parsed` are the last's.

    `node_results` has the `verify_result`, `parsed` and `rubric` of each node's latest visit.
    """

    turn: int = 0
    current_node: str = ""
    verify_result: bool | None = None
    parsed: dict[str, Any] = field(default_factory=dict)
    node_visits: dict[str, int] = field(default_factory=dict)
    history: list[TurnRecord] = field(default_factory=list)
    accumulated: dict[str, Any] = field(default_factory=dict)
    node_results: dict[str, dict[str, Any]] = field(default_factory=dict)

    def record(self, row: VerificationResult) -> None:
        """Take in a finished turn."""
        self.history.append(turn := TurnRecord.of(row))
        self.turn, self.current_node = len(self.history), turn.node_id
        self.verify_result, self.parsed = turn.verify_result, turn.parsed_fields
        self.node_visits[turn.node_id] = self.node_visits.get(turn.node_id, 0) + 1
        scores = row.rubric.get_all_trait_scores() if row.rubric else {}
        self.node_results[turn.node_id] = {"verify_result": self.verify_result, "parsed": self.parsed, "rubric": scores}

    def value_at(self, path: str) -> Any:
        """The value at a dotted path, or None."""
        root, _, rest = path.partition(".")
        return self.node_visits.get(rest, 0) if root == "node_visits" else value_in(getattr(self, root, None), rest)


def value_in(data: Any, path: str) -> Any:
    """The value at a dotted path in nested dicts, whose keys may themselves hold dots."""
    if not path or not isinstance(data, Mapping):
        return None if path else data
    key = max((key for key in data if f"{path}.".startswith(f"{key}.")), key=lambda key: len(str(key)), default=None)
    return None if key is None else value_in(data[key], path[len(str(key)) + 1 :])


@dataclass(frozen=True)
class ScenarioTerminalFailure:
    """Why a conversation could not go on."""

    node_id: str
    category: str
    stage: str
    reason: str


Status = Literal["completed", "limit_reached", "error", "timeout", "pending"]


@dataclass
class ScenarioExecutionResult:
    """One conversation: a scenario, put to one answerer before one judge, once. A `pending` one has no outcomes."""

    scenario_id: str
    status: Status
    turn_results: list[VerificationResult] = field(repr=False)
    final_state: ScenarioState = field(repr=False)
    outcome_results: dict[str, bool | int | float]

    @classmethod
    def of(cls, rows: Sequence[VerificationResult], stated: Mapping[str, Any] | None = None) -> Self:
        """From its rows. Those of biocypher/karenina do not say how it ended, which their export has `stated`."""
        state, last, stated = ScenarioState(), rows[-1], stated or {}
        for row in rows:
            state.record(row)
        status: Status = stated.get("status", "completed")
        outcomes = stated.get("outcome_results") or {}
        if ending := last.turn and last.turn.ending:
            status, outcomes, state.accumulated = ending.status, ending.outcomes, ending.accumulated
        status = "pending" if last.outcome is Outcome.PENDING else status
        return cls(last.metadata.scenario_id or "", status, list(rows), state, dict(outcomes))

    @property
    def history(self) -> list[TurnRecord]:
        return self.final_state.history

    @property
    def path(self) -> list[str]:
        return [turn.node_id for turn in self.history]

    @property
    def turn_count(self) -> int:
        return len(self.history)

    @property
    def answering(self) -> ModelIdentity:
        return self.turn_results[0].run_models[0]

    @property
    def parsing(self) -> ModelIdentity:
        return self.turn_results[0].run_models[1]

    @property
    def replicate(self) -> int | None:
        return self.turn_results[0].metadata.replicate

    @property
    def terminal_failure(self) -> ScenarioTerminalFailure | None:
        failure = self.turn_results[-1].metadata.failure
        if failure is None or self.status in ("completed", "limit_reached"):
            return None
        return ScenarioTerminalFailure(self.path[-1], failure.category.value, failure.stage, failure.reason)

    def to_dict(self) -> dict[str, Any]:
        """An item of an export's `scenario_results`."""
        said = ["node_id", "question_text", "raw_response", "parsed_fields", "verify_result", "verification_result_id"]
        return {
            **{name: getattr(self, name) for name in ("scenario_id", "status", "path", "turn_count", "replicate")},
            "answering_model": self.answering.display_string,
            "parsing_model": self.parsing.display_string,
            "terminal_failure": self.terminal_failure and vars(self.terminal_failure),
            "outcome_results": self.outcome_results,
            "history": [{name: getattr(turn, name) for name in said} for turn in self.history],
        }


def conversations_in(
    rows: Iterable[VerificationResult], stated: Iterable[Any] = ()
) -> Iterator[ScenarioExecutionResult]:
    """The conversations that have all their rows here, in order. `stated` are an export's `scenario_results`."""
    endings = {_last_result_id(item): item for item in stated}
    begun: dict[object, list[VerificationResult]] = defaultdict(list)
    for row in (row for row in rows if row.metadata.scenario_id is not None):
        key = row.metadata.run_name, row.task_key
        if not row.metadata.scenario_turn and (earlier := begun.pop(key, None)) and not earlier[-1].turn:
            yield ScenarioExecutionResult.of(earlier, endings.get(earlier[-1].metadata.result_id))
        if len(begun[key]) == (row.metadata.scenario_turn or 0):
            begun[key].append(row)
            if row.turn and (row.turn.ending or row.outcome is Outcome.PENDING):
                yield ScenarioExecutionResult.of(begun.pop(key))
    for own in (own for own in begun.values() if own and not own[-1].turn):
        yield ScenarioExecutionResult.of(own, endings.get(own[-1].metadata.result_id))


def _last_result_id(stated: Any) -> str | None:
    match stated:
        case {"history": [*_, {"verification_result_id": str(result_id)}]}:
            return result_id
    return None
