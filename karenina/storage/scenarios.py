"""Scenarios as a checkpoint holds them, in the format of biocypher/karenina. Reading one runs none of its code."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from pydantic import BaseModel
from pydantic.alias_generators import to_snake

from karenina.encoding import plain_data
from karenina.exceptions import InputError, raised_by
from karenina.files import relative_to, seen_from
from karenina.schemas import primitives
from karenina.schemas.entities.question import BenchmarkData
from karenina.schemas.primitives import scope
from karenina.schemas.scenario import checks
from karenina.schemas.scenario.definition import ScenarioDefinition
from karenina.schemas.scenario.types import Code, ScenarioEdge, ScenarioNode, ScenarioOutcomeCriterion, StateCheck
from karenina.schemas.validation import check_depth, listing, parse

_CLASSES: dict[str, type[BaseModel]] = {
    to_snake(name): value
    for module in (primitives, scope, checks)
    for name, value in [*vars(module).items(), ("StateCheck", StateCheck)]
    if isinstance(value, type) and issubclass(value, BaseModel) and name != "InOneTurn"
}
# biocypher/karenina has no such check. It reads an AllOf, and passes over the mark.
_ONE_TURN = "in_one_turn"
OF_SCENARIOS = {"benchmark_type": "scenario"}
"""The property that marks a checkpoint of scenarios."""
_NESTED = ("verify_with", "scope", "source_turn", "target_turn", "conditions")


def name_of(scenario: ScenarioDefinition | dict[str, Any]) -> str:
    return scenario.name if isinstance(scenario, ScenarioDefinition) else str(scenario.get("name"))


def scenarios_of(checkpoint: BenchmarkData) -> list[ScenarioDefinition]:
    """A file's scenarios are parsed only now, so that one which we cannot run still loads and saves as it was."""
    return [
        item if isinstance(item, ScenarioDefinition) else _read(item, checkpoint.folder or ".")
        for item in checkpoint.scenarios or ()
    ]


def attachments_of(checkpoint: BenchmarkData) -> list[str]:
    nodes = (node.question for scenario in scenarios_of(checkpoint) for node in scenario.nodes.values())
    lists = [*(entry.attachments for entry in checkpoint.entries.values()), *(node.attachments for node in nodes)]
    return [name for names in lists for name in names or ()]


def _read(data: dict[str, Any], folder: str) -> ScenarioDefinition:
    place = f'scenario "{name_of(data)}"'
    check_depth(data, place)
    with _shaped(place):
        given = {
            "name": data.get("name"),
            "description": data.get("description") or "",
            "entry_node": data["entryNode"],
            "nodes": {name: _read_node(name, node, folder) for name, node in data["nodes"].items()},
            "edges": [_read_edge(edge, place) for edge in data.get("edges") or ()],
            "outcome_criteria": [_read_criterion(item, place) for item in data.get("outcomeCriteria") or ()],
            "metadata": data.get("metadata") or {},
        }
    return parse(ScenarioDefinition, given, place, context={"stored": True})


@contextmanager
def _shaped(place: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except KeyError as error:
        raise InputError(f"{place}: the key {error} is missing") from None
    except (TypeError, AttributeError):
        raise InputError(f"{place}: is not laid out as Benchmark.save writes a scenario") from None


def _read_node(name: str, node: dict[str, Any], folder: str) -> dict[str, Any]:
    if not (question := node.get("questionData")):
        plain = node["question"]
        question = {"question": plain["text"], "raw_answer": plain["acceptedAnswer"]["text"]}
        question["answer_template"] = (plain.get("hasPart") or {}).get("text")
    # The id follows from the text, which may have been edited.
    question = {key: value for key, value in question.items() if key != "id"}
    if question.get("attachments"):
        question["attachments"] = [seen_from(folder, file) for file in question["attachments"]]
    return {
        "node_id": name,
        "question": question,
        "model_override": node.get("modelOverride"),
        "tool_filter": node.get("toolFilter"),
        "state_update": node.get("stateUpdateSource"),
        "agent_identity": node.get("agentIdentity"),
        "metadata": node.get("metadata") or {},
    }


def _read_edge(edge: dict[str, Any], place: str) -> dict[str, Any]:
    return {
        **{name: edge.get(name) for name in ("source", "target", "handover")},
        "condition": _restored(edge.get("condition"), place, "state_check"),
        "condition_callable": edge.get("conditionSource"),
        "handover_callable": edge.get("handoverSource"),
    }


def _read_criterion(item: dict[str, Any], place: str) -> dict[str, Any]:
    check, description = _restored(item.get("check"), place), item.get("description") or ""
    return {"name": item["name"], "description": description, "check": check, "evaluate": item.get("evaluateSource")}


def _restored(data: Any, place: str, kind: str = "") -> Any:
    """A check, a scope or a primitive, of the class that its `type` names. `kind` is that of one without any."""
    if not isinstance(data, dict):
        return data and [_restored(item, place, kind) for item in data]
    if (found := _CLASSES.get(to_snake(kind := str(data.get("type", kind))))) is None:
        raise InputError(f'{place}: karenina has no check, scope or primitive of the type "{kind}"')
    given = {
        name: _restored(value, place) if name in _NESTED else value for name, value in data.items() if name != "type"
    }
    return parse(checks.InOneTurn if data.get(_ONE_TURN) else found, given, f"{place}, {kind}")


def stored(scenario: ScenarioDefinition | dict[str, Any], folder: str) -> dict[str, Any]:
    """The scenario for a file in `folder`. Raises InputError if a function of it cannot be saved."""
    if not isinstance(scenario, ScenarioDefinition):
        return scenario
    fix = "Write it as a lambda, or one return statement, that uses only its arguments and plain values."
    problems = [
        f'scenario "{scenario.name}": {name} cannot be saved: {why}. {fix}'
        for name, code, _ in scenario.functions()
        for why in raised_by(code.source)
    ]
    if problems:
        raise InputError(f"{listing(problems)}\nNothing was written.")
    return {
        "@type": "karenina:Scenario",
        "name": scenario.name,
        "description": scenario.description,
        "entryNode": scenario.entry_node,
        "nodes": {name: _stored_node(node, folder) for name, node in scenario.nodes.items()},
        "edges": [_stored_edge(edge) for edge in scenario.edges],
        "outcomeCriteria": [_stored_criterion(criterion) for criterion in scenario.outcome_criteria],
        "metadata": plain_data(scenario.metadata),
    }


def _set(keys: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: value.source() if isinstance(value, Code) else value for key, value in keys.items() if value is not None
    }


def _stored_node(node: ScenarioNode, folder: str) -> dict[str, Any]:
    question, override = node.question, node.model_override
    data = question.model_dump()
    data |= (
        {"attachments": [relative_to(folder, name) for name in question.attachments]} if question.attachments else {}
    )
    template = {"name": f"{question.question[:30]} Answer Template", "text": question.answer_template or ""}
    return _set(
        {
            "@type": "karenina:ScenarioNode",
            "nodeId": node.node_id,
            "question": {
                "@type": "Question",
                "text": question.question,
                "acceptedAnswer": {"@type": "Answer", "text": question.raw_answer},
                "hasPart": {"@type": "SoftwareSourceCode", **template, "programmingLanguage": "Python"},
            },
            "modelOverride": override and {role: model.to_stored() for role, model in override if model},
            "toolFilter": node.tool_filter and node.tool_filter.model_dump(),
            "stateUpdateSource": node.state_update,
            "questionData": data,
            "agentIdentity": node.agent_identity,
            "metadata": plain_data(node.metadata),
        }
    )


def _stored_edge(edge: ScenarioEdge) -> dict[str, Any]:
    ends = {"source": edge.source, "target": edge.target, "condition": as_data(edge.condition, is_strict=True)}
    functions = {"conditionSource": edge.condition_callable, "handoverSource": edge.handover_callable}
    return _set({**ends, "handover": edge.handover, **functions})


def _stored_criterion(criterion: ScenarioOutcomeCriterion) -> dict[str, Any]:
    check = as_data(criterion.check, is_strict=True)
    return _set(
        {
            "name": criterion.name,
            "description": criterion.description,
            "check": check,
            "evaluateSource": criterion.evaluate,
        }
    )


def as_data(value: Any, *, is_strict: bool = False) -> Any:
    """Checks, scopes and primitives as JSON data. `is_strict` refuses a class that could not be loaded again."""
    if not isinstance(value, BaseModel):
        return value and [as_data(item, is_strict=is_strict) for item in value]
    name, mark = ("AllOf", {_ONE_TURN: True}) if isinstance(value, checks.InOneTurn) else (type(value).__name__, {})
    if is_strict and not mark and _CLASSES.get(to_snake(name)) is not type(value):
        raise InputError(f"a scenario's {name} cannot be saved, as it is not one of karenina's. Use a lambda for it.")
    is_snake = isinstance(value, StateCheck) or name in scope.__all__
    own = {key: as_data(item, is_strict=is_strict) if key in _NESTED else plain_data(item) for key, item in value}
    return {"type": to_snake(name) if is_snake else name, **own, **mark}
