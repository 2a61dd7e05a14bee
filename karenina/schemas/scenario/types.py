"""The parts of a scenario: its nodes, its edges and its outcome criteria."""

from collections.abc import Iterator
from typing import Annotated, Any, Final, Literal, Self, TypeAlias

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, InstanceOf, model_validator

from karenina.schemas.config.models import ModelConfig
from karenina.schemas.entities.question import Question
from karenina.schemas.entities.rubric import NonEmpty
from karenina.schemas.scenario.checks import Check, Comparing, CountTurns, FirstMatchIndex
from karenina.schemas.scenario.code import Code
from karenina.schemas.scenario.state import USER, ScenarioExecutionResult, ScenarioState

__all__ = [
    "END",
    "ModelOverride",
    "ScenarioEdge",
    "ScenarioNode",
    "ScenarioOutcomeCriterion",
    "StateCheck",
    "ToolFilter",
    "ToolFilterEntry",
]

END: Final = "__end__"

Transcript: TypeAlias = Literal["transcript_prepend", "transcript_append", "transcript_materialize"]


def _as_code(value: Any) -> Any:
    if value is None or isinstance(value, Code):
        return value
    if not (callable(value) or isinstance(value, str)):
        raise ValueError("should be a function, or the source of a lambda")
    return Code(value)


Function: TypeAlias = Annotated[InstanceOf[Code] | None, BeforeValidator(_as_code)]


class _Part(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, hide_input_in_errors=True)


class StateCheck(Comparing):
    """A condition on the value at a path of the state, such as `parsed.total`."""

    def holds(self, state: ScenarioState) -> bool:
        return self.accepts(state.value_at(self.field))


class ModelOverride(_Part):
    """The models that a node has in place of the run's."""

    answering_model: ModelConfig | None = None
    parsing_model: ModelConfig | None = None


class ToolFilterEntry(_Part):
    """A tool of an MCP server, or all its tools."""

    server: str
    tool: str | None = None


class ToolFilter(_Part):
    """The MCP tools that the answerer is not offered at a node."""

    remove: list[ToolFilterEntry] = Field(default_factory=list)


class ScenarioNode(_Part):
    """One turn of the user's. `state_update(accumulated, parsed)` gives the new `accumulated`."""

    node_id: NonEmpty
    question: Question
    model_override: ModelOverride | None = None
    tool_filter: ToolFilter | None = None
    state_update: Function = None
    agent_identity: str | None = None
    metadata: dict[str, Any] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _has_no_reserved_name(self) -> Self:
        if self.node_id == END or self.agent_identity == USER:
            raise ValueError(f'"{END}" and "{USER}" are reserved. Choose another name.')
        return self


class ScenarioEdge(_Part):
    """The way from one node to the next, if all of `condition` holds and `condition_callable` is true."""

    source: str
    target: str
    condition: StateCheck | list[StateCheck] | None = None
    condition_callable: Function = None
    handover: Transcript | None = None
    handover_callable: Function = None

    @property
    def checks(self) -> list[StateCheck]:
        return [self.condition] if isinstance(self.condition, StateCheck) else self.condition or []

    @property
    def is_conditional(self) -> bool:
        return bool(self.checks or self.condition_callable)

    def is_open(self, state: ScenarioState) -> bool:
        holds = all(check.holds(state) for check in self.checks)
        return holds and (self.condition_callable is None or bool(self.condition_callable(state)))


class ScenarioOutcomeCriterion(_Part):
    """What is asked of a conversation once it has ended: a `check`, or `evaluate(run)` with a bool or a number."""

    name: NonEmpty
    description: str = ""
    check: Check | None = None
    evaluate: Function = None

    @model_validator(mode="before")
    @classmethod
    def _take_one_function(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        function = data.get("evaluate_source") or data.get("evaluate")
        if function is None and data.get("check") is None:
            raise ValueError('an outcome needs a "check", or a function to "evaluate" it')
        return {name: value for name, value in data.items() if name != "evaluate_source"} | {"evaluate": function}

    @property
    def evaluate_source(self) -> str | None:
        return self.evaluate.given if self.evaluate and isinstance(self.evaluate.given, str) else None

    def value(self, run: ScenarioExecutionResult) -> Any:
        if self.check is None:
            return self.evaluate and self.evaluate(run)
        return self.check.count(run) if isinstance(self.check, CountTurns | FirstMatchIndex) else self.check.holds(run)


def functions_of(part: ScenarioNode | ScenarioEdge | ScenarioOutcomeCriterion) -> Iterator[tuple[str, Code, int]]:
    """Each function of a part: its name in messages, the function, and how many arguments it is given."""
    match part:
        case ScenarioNode():
            found = [(f'the state_update of the node "{part.node_id}"', part.state_update, 2)]
        case ScenarioEdge():
            edge = f'the edge from "{part.source}" to "{part.target}"'
            found = [(f"the condition of {edge}", part.condition_callable, 1)]
            found += [(f"the handover of {edge}", part.handover_callable, 2)]
        case ScenarioOutcomeCriterion():
            found = [(f'the outcome "{part.name}"', part.evaluate, 1)]
    return ((name, code, arguments) for name, code, arguments in found if code)
