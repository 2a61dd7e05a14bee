"""Running a benchmark on recorded answers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import NamedTuple, Protocol, Self

from karenina.analysis.result_set import capture_from_result_set
from karenina.display import log
from karenina.exceptions import InputError, ReplayError, ReplayMissError, ReplayPersistenceError
from karenina.schemas.entities.question import question_id
from karenina.schemas.recorded import ReplayEntry, ReplayKey, ReplayMissPolicy, ReplayStore, dump, load
from karenina.schemas.scenario.definition import ScenarioDefinition
from karenina.schemas.validation import listing, some_of
from karenina.schemas.verification import ModelIdentity, VerificationConfig

__all__ = [
    "ReplayEntry",
    "ReplayError",
    "ReplayKey",
    "ReplayMissError",
    "ReplayMissPolicy",
    "ReplayPersistenceError",
    "ReplayStore",
    "ScenarioReplayBuilder",
    "capture_from_result_set",
    "dump",
    "load",
]


class _HasScenarios(Protocol):
    def get_scenarios(self) -> list[ScenarioDefinition]: ...


class Unmatched(NamedTuple):
    scenario_id: str
    node_id: str
    reason: str


@dataclass
class ProjectionReport:
    """The turns that a recorded answer was found for, those that have none, and those that were given two."""

    projected_keys: list[ReplayKey] = field(default_factory=list)
    unmatched_targets: list[Unmatched] = field(default_factory=list)
    duplicate_targets: list[tuple[str, str]] = field(default_factory=list)

    @property
    def matched(self) -> int:
        return len(self.projected_keys)


class ScenarioReplayBuilder:
    """Makes a store that answers some nodes of a benchmark's scenarios from a run of single questions."""

    def __init__(
        self, benchmark: _HasScenarios, *, config: VerificationConfig, miss_policy: ReplayMissPolicy = "strict"
    ) -> None:
        self._scenarios = {scenario.name: scenario for scenario in benchmark.get_scenarios()}
        self._config, self._store, self._report = config, ReplayStore(miss_policy), ProjectionReport()
        self._taken: set[ReplayKey] = set()

    def add_qa(
        self,
        qa_store: ReplayStore,
        *,
        target_nodes: Sequence[str],
        scenarios: Sequence[str] | None = None,
        config: VerificationConfig | None = None,
    ) -> Self:
        """Use the store's answers at these nodes of these scenarios, by default of all. A later call's answers win."""
        if unknown := [name for name in scenarios or () if name not in self._scenarios]:
            raise InputError(f"the benchmark has no scenario named {some_of(unknown)}")
        for scenario in map(self._scenarios.__getitem__, scenarios or self._scenarios):
            for node in [target_nodes] if isinstance(target_nodes, str) else target_nodes:
                lacks = self._project(qa_store, scenario, node, config or self._config)
                self._report.unmatched_targets += (Unmatched(scenario.name, node, why) for why in dict.fromkeys(lacks))
        return self

    def _project(
        self, store: ReplayStore, scenario: ScenarioDefinition, name: str, config: VerificationConfig
    ) -> Iterator[str]:
        """Register the node's answers, and say what is lacking."""
        if (node := scenario.nodes.get(name)) is None:
            yield "the scenario has no such node"
            return
        own, ids = (
            node.model_override and node.model_override.answering_model,
            (question_id(node.question.question), node.question.id),
        )
        models = [
            ModelIdentity.from_model_config(m).display_string for m in ([own] if own else config.answering_models)
        ]
        # In a loop, the same answer again would never let the conversation move on.
        visit = 0 if name in scenario.reached_from(name) else None
        for model, number in product(models, range(1, config.replicate_count + 1)):
            if not (entry := next(filter(None, (store.find(question, model, number) for question in ids)), None)):
                yield f"the store has no answer of {model} to its question"
                continue
            replicate = number if config.replicate_count > 1 else None
            key = ReplayKey(
                scenario_id=scenario.name,
                scenario_node=name,
                answering_model_id=model,
                visit_index=visit,
                replicate=replicate,
            )
            if key in self._taken:
                self._report.duplicate_targets.append((scenario.name, name))
            else:
                self._report.projected_keys.append(key)
            self._taken.add(key)
            self._store.register(key, entry)

    def validate(self) -> ProjectionReport:
        return self._report

    def build(self, strict: bool = False) -> ReplayStore:
        """The store. With `strict`, a node that has no answer or two is an error, and otherwise a warning."""
        problems = [f'scenario "{s}", node "{node}": {why}' for s, node, why in self._report.unmatched_targets]
        problems += [
            f'scenario "{s}", node "{node}": was given two answers' for s, node in self._report.duplicate_targets
        ]
        if problems and strict:
            raise ReplayError(listing(problems))
        if problems:
            log.warning("%s", listing(problems))
        return ReplayStore(self._store.miss_policy, self._store.entries)
