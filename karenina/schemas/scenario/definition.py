"""A whole scenario, what makes one sound, and the form in which a run has it."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import pairwise
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from karenina.exceptions import InputError, raised_by
from karenina.schemas.entities.question import StoredQuestion
from karenina.schemas.entities.rubric import NonEmpty
from karenina.schemas.primitives.scope import AtNodes
from karenina.schemas.scenario.checks import (
    Check,
    CountTurns,
    CrossTurnCheck,
    FirstMatchIndex,
    ResultCheck,
    TurnCheck,
    parts_of,
)
from karenina.schemas.scenario.state import ScenarioExecutionResult, TurnRecord
from karenina.schemas.scenario.types import (
    END,
    Code,
    ScenarioEdge,
    ScenarioNode,
    ScenarioOutcomeCriterion,
    functions_of,
)
from karenina.schemas.validation import listing, some_of

__all__ = ["ScenarioDefinition"]

OWN_TURN_LIMIT = "turn_limit"
"""The key in `metadata` of a limit that takes the place of `scenario_turn_limit`."""

_PATHS = "verify_result, turn, current_node, parsed.FIELD, accumulated.KEY, node_visits.NODE or node_results.NODE.…"
_OF_A_TURN = {*(item.name for item in fields(TurnRecord)), "parsed_answer"}
_OF_A_RUN = {*(item.name for item in fields(ScenarioExecutionResult)), *dir(ScenarioExecutionResult)}


class ScenarioDefinition(BaseModel):
    """A graph whose nodes are the user's turns, and whose edges choose the next from what was graded."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    name: NonEmpty
    description: str = ""
    nodes: dict[str, ScenarioNode]
    edges: list[ScenarioEdge] = Field(default_factory=list)
    entry_node: str
    outcome_criteria: list[ScenarioOutcomeCriterion] = Field(default_factory=list)
    metadata: dict[str, Any] = Field(default_factory=dict)

    @cached_property
    def _exits(self) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        for number, edge in sorted(enumerate(self.edges), key=lambda item: not item[1].is_conditional):
            own = found.setdefault(edge.source, [])
            if not own or self.edges[own[-1]].is_conditional:
                own.append(number)
        return found

    def exits(self, node: str) -> list[int]:
        """The numbers of the edges to try from a node: the conditional ones in order, and then the first plain one."""
        return self._exits.get(node, [])

    def reached_from(self, node: str) -> set[str]:
        """The nodes that one or more edges lead to from this one."""
        targets = defaultdict(list)
        for edge in self.edges:
            targets[edge.source].append(edge.target)
        reached, frontier = set[str](), [node]
        while frontier:
            new = set(targets[frontier.pop()]) - reached
            reached.update(new)
            frontier += new
        return reached

    def functions(self) -> Iterator[tuple[str, Code, int]]:
        parts: list[Any] = [*self.nodes.values(), *self.edges, *self.outcome_criteria]
        return (found for part in parts for found in functions_of(part))

    @property
    def reads_verdicts(self) -> bool:
        """Whether anything in it depends on how a turn was graded."""
        is_conditional = any(
            "ConditionalGroundTruth" in (n.question.answer_template or "") for n in self.nodes.values()
        )
        has_logic = self.outcome_criteria or any(edge.is_conditional for edge in self.edges) or any(self.functions())
        return bool(has_logic or is_conditional)

    def check(self) -> None:
        """Raise InputError, which is a ValueError, unless it can be run. This runs none of its code."""
        if problems := list(self._graph_problems()) or list(self._other_problems()):
            raise InputError(listing([f'scenario "{self.name}": {problem}' for problem in dict.fromkeys(problems)]))

    def _graph_problems(self) -> Iterator[str]:
        named = [
            self.entry_node,
            *(edge.source for edge in self.edges),
            *(e.target for e in self.edges if e.target != END),
        ]
        yield from self._unknown(named)
        reached = {self.entry_node, *self.reached_from(self.entry_node)}
        if unreachable := [node for node in self.nodes if node not in reached]:
            yield f"no edge leads from the entry to {some_of(unreachable)}, so that is unreachable"
        for node, exits in self._exits.items():
            if self.edges[exits[-1]].is_conditional:
                yield f'the node "{node}" has only conditional edges. Add a plain one, for when no condition holds.'

    def _unknown(self, nodes: Iterable[str]) -> Iterator[str]:
        return (f'it has no node "{n}". Its nodes are {some_of(self.nodes)}.' for n in nodes if n not in self.nodes)

    def _other_problems(self) -> Iterator[str]:
        for edge in self.edges:
            for check in edge.checks:
                yield from self._path_problems(check.field, edge.source)
        for criterion in self.outcome_criteria:
            for part in parts_of(criterion.check) if criterion.check else ():
                yield from (f'the outcome "{criterion.name}": {problem}' for problem in self._check_problems(part))
        for name, count in Counter(criterion.name for criterion in self.outcome_criteria).items():
            yield from [f'two outcomes are named "{name}"'] * (count > 1)
        for name, code, arguments in self.functions():
            yield from (f"{name} {problem}" for problem in raised_by(lambda: code.check(arguments)))  # noqa: B023

    def _path_problems(self, path: str, source: str) -> Iterator[str]:
        """A misspelt path would be false for every model, and send all of them the same way."""
        root, _, rest = path.partition(".")
        if root == "node_results":
            source, *found = re.split(r"\.(?=verify_result$|parsed\.|rubric\.)", rest, maxsplit=1)
            yield from self._unknown([source]) if found else ()
            root, _, rest = found[0].partition(".") if found else ("", "", "")
            if root in ("rubric", "verify_result"):
                return
        if root == "node_visits":
            yield from self._unknown([rest])
        elif root == "parsed" and rest:
            yield from self._field_problems(rest, [source])
        elif (root, bool(rest)) != ("accumulated", True) and path not in ("verify_result", "turn", "current_node"):
            yield f'a condition reads "{path}", which is not one of {_PATHS}'

    def _field_problems(self, path: str, nodes: Iterable[str]) -> Iterator[str]:
        name, known = path.partition(".")[0], [node for node in nodes if node in self.nodes]
        templates = [self.nodes[node].question.answer_template or "" for node in known]
        # A template that extends an imported class may have fields that its source does not name.
        declaration = re.compile(rf"(?m)(?:^|[:;])\s*{re.escape(name)}\s*:")
        if known and not any(declaration.search(t) or (t and "BaseAnswer)" not in t) for t in templates):
            yield f'no template of {some_of(known)} has the field "{name}"'

    def _check_problems(self, check: Check) -> Iterator[str]:
        match check:
            case CountTurns() | FirstMatchIndex():
                yield from self._unknown(check.nodes)
            case ResultCheck(field=name) if name not in _OF_A_RUN:
                yield f'a conversation has no "{name}". It has status, turn_count and path.'
            case TurnCheck():
                yield from self._turn_problems(check.scope, check.field)
            case CrossTurnCheck():
                yield from self._turn_problems(check.source_turn, check.source_field)
                yield from self._turn_problems(check.target_turn, check.target_field)

    def _turn_problems(self, scope: object, path: str) -> Iterator[str]:
        (root, _, rest), nodes = path.partition("."), scope.nodes if isinstance(scope, AtNodes) else []
        yield from self._unknown(nodes)
        if root == "parsed" and rest:
            yield from self._field_problems(rest, nodes or self.nodes)
        elif root not in _OF_A_TURN:
            yield f'a turn has no "{path}". Name verify_result, raw_response or parsed.FIELD.'


def plain_conversation(name: str, turns: Sequence[StoredQuestion]) -> ScenarioDefinition:
    """A scenario that asks all these in order, however many they are."""
    ids = [str(number) for number in range(1, len(turns) + 1)]
    return ScenarioDefinition(
        name=name,
        nodes={
            node: ScenarioNode(node_id=node, question=turn.as_question()) for node, turn in zip(ids, turns, strict=True)
        },
        edges=[ScenarioEdge(source=source, target=target) for source, target in pairwise(ids)],
        entry_node=ids[0],
        metadata={OWN_TURN_LIMIT: len(turns)},
    )


@dataclass(frozen=True)
class Script:
    """A scenario as a run has it. It holds no key: the models that its nodes name go by their numbers in the run."""

    scenario: ScenarioDefinition
    questions: dict[str, StoredQuestion]
    answerers: dict[str, int]
    judges: dict[str, int]
    turn_limit: int
    fingerprint: str

    def target(self, edge: int | None) -> str:
        """The node that an edge leads to. A conversation that has taken none is at the entry."""
        return self.scenario.entry_node if edge is None else self.scenario.edges[edge].target
