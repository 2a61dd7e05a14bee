"""Building scenarios: conversations whose next turn depends on how the last was graded."""

import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from karenina.benchmark import Benchmark
from karenina.exceptions import InputError
from karenina.scenario import sugar
from karenina.scenario.sugar import *
from karenina.schemas import ModelConfig, Question, Rubric, VerificationConfig
from karenina.schemas.scenario.checks import Check
from karenina.schemas.scenario.definition import ScenarioDefinition
from karenina.schemas.scenario.state import ScenarioExecutionResult, TaggedMessage
from karenina.schemas.scenario.types import (
    END,
    ModelOverride,
    ScenarioEdge,
    ScenarioNode,
    ScenarioOutcomeCriterion,
    StateCheck,
    ToolFilter,
    Transcript,
)
from karenina.schemas.validation import parse, some_of

__all__ = [
    "END",
    "ModelOverride",
    "Scenario",
    "ScenarioDefinition",
    "ScenarioManager",
    "ScenarioOutcomeCriterion",
    "StateCheck",
    "TaggedMessage",
    "ToolFilter",
]
__all__ += sugar.__all__

_Test = Mapping[str, Any] | StateCheck


class Scenario:
    """Builds a scenario, step by step. Its name is its id in a benchmark."""

    def __init__(self, name: str, description: str = "") -> None:
        self.name, self.description = name, description
        self._nodes: dict[str, ScenarioNode] = {}
        self._edges: list[ScenarioEdge] = []
        self._criteria: list[ScenarioOutcomeCriterion] = []
        self._entry: str | None = None

    def add_node(
        self,
        node_id: str,
        *,
        question: Question,
        model_override: ModelOverride | None = None,
        tool_filter: ToolFilter | None = None,
        state_update: Callable[..., dict[str, Any]] | str | None = None,
        agent_identity: str | None = None,
        **metadata: Any,
    ) -> None:
        """Add a turn of the user's. A question without an `answer_template` is asked but not graded."""
        if node_id in self._nodes:
            raise InputError(f'scenario "{self.name}": the node "{node_id}" already exists. Give this one another id.')
        given = {
            "node_id": node_id,
            "question": question.model_copy(deep=True) if isinstance(question, Question) else question,
            "model_override": model_override,
            "tool_filter": tool_filter,
            "state_update": state_update,
            "agent_identity": agent_identity,
            "metadata": metadata,
        }
        self._nodes[node_id] = parse(ScenarioNode, given, f'scenario "{self.name}", node "{node_id}"')

    def add_edge(
        self,
        source: str,
        target: str,
        *,
        when: _Test | Sequence[_Test] | Callable[..., object] | str | None = None,
        handover: Transcript | Callable[..., object] | None = None,
    ) -> None:
        """Lead from one node to another, or to END. Edges with a `when` are tried in order, and then the plain one."""
        given: dict[str, Any] = {"source": source, "target": target}
        given["handover_callable" if callable(handover) else "handover"] = handover
        if callable(when) or isinstance(when, str):
            given["condition_callable"] = when
        elif when is not None:
            tests = [when] if isinstance(when, Mapping | StateCheck) else when
            if not (checks := [check for test in tests for check in _state_checks(test)]):
                raise InputError(f'scenario "{self.name}": the condition from "{source}" is empty. Leave out `when`.')
            given["condition"] = checks[0] if len(checks) == 1 and tests is not when else checks
        self._edges.append(parse(ScenarioEdge, given, f'scenario "{self.name}", edge from "{source}"'))

    def set_entry(self, node_id: str) -> None:
        """Say which node is the first turn."""
        self._entry = node_id

    def add_outcome(self, name: str, check: Check, *, description: str = "") -> None:
        """Add a check to make of each conversation once it has ended."""
        given = {"name": name, "description": description, "evaluate" if callable(check) else "check": check}
        self._criteria.append(parse(ScenarioOutcomeCriterion, given, f'scenario "{self.name}", outcome "{name}"'))

    def add_outcome_criterion(self, criterion: ScenarioOutcomeCriterion) -> None:
        self._criteria.append(criterion)

    def validate(self) -> ScenarioDefinition:
        """The scenario as it stands. Raises ValueError if it could not be run."""
        if self._entry is None:
            raise InputError(f'scenario "{self.name}": has no entry node. Name one with set_entry.')
        parts = {"nodes": dict(self._nodes), "edges": self._edges, "outcome_criteria": self._criteria}
        given = {"name": self.name, "description": self.description, "entry_node": self._entry, **parts}
        (definition := parse(ScenarioDefinition, given, f'scenario "{self.name}"')).check()
        plain = Counter(edge.source for edge in self._edges if not edge.is_conditional)
        if twice := [node for node, count in plain.items() if count > 1]:
            warnings.warn(
                f"{some_of(twice)} has several unconditional edges, and only the first is taken", stacklevel=2
            )
        return definition


def _state_checks(test: object) -> list[StateCheck]:
    if isinstance(test, StateCheck):
        return [test]
    if not isinstance(test, Mapping):
        raise InputError(f'a condition looks like {{"verify_result": True}}, not {test!r:.60}')
    return [StateCheck(**sugar.comparing(path, wanted)) for path, wanted in test.items()]


class ScenarioManager:
    """Holds one conversation, without a benchmark."""

    def run(
        self,
        scenario: Scenario | ScenarioDefinition,
        config: VerificationConfig,
        base_answering_model: ModelConfig | None = None,
        base_parsing_model: ModelConfig | None = None,
        run_name: str | None = None,
        global_rubric: Rubric | None = None,
    ) -> ScenarioExecutionResult:
        """The models are by default the config's first answerer and first judge."""
        benchmark = Benchmark(scenario.name)
        benchmark.add_scenario(scenario)
        benchmark.set_global_rubric(global_rubric)
        one = {
            "answering_models": [base_answering_model] if base_answering_model else config.answering_models[:1],
            "parsing_models": [base_parsing_model] if base_parsing_model else config.parsing_models[:1],
            "replicate_count": 1,
        }
        return benchmark.run_verification(config.model_copy(update=one), run_name=run_name).get_scenario_results()[0]
