"""Building, saving and loading scenarios."""

import json
import re
import threading
from pathlib import Path

import pytest

from karenina import Benchmark
from karenina.exceptions import InputError
from karenina.scenario import END, ModelOverride, Scenario, ScenarioOutcomeCriterion, any_turn, last_turn, sugar
from karenina.schemas import ModelConfig, RegexRubricTrait, Rubric
from karenina.schemas.scenario.state import ScenarioState
from tests.support.runs import config, karenina, preset, sums
from tests.support.scenarios import asking, holding, line, pushback

SUM = asking("What is 1 plus 1?", 2)


def branching(when):
    scenario = line(SUM, SUM)
    scenario.add_edge("a", END, when=when)
    return scenario


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda s: s.set_entry("x"), 'no node "x"'),
        (lambda s: s.add_edge("a", "x"), 'no node "x"'),
        (lambda s: s.add_node("c", question=SUM), "unreachable"),
        (lambda s: s.add_node("a", question=SUM), "already exists"),
        (lambda s: s.add_node("c", question=SUM, agent_identity="__user__"), "reserved"),
        (lambda s: s.add_edge("b", END, when={"turn": 1}), "only conditional edges"),
        (lambda s: s.add_edge("a", END, when={"verify_reslut": True}), 'reads "verify_reslut"'),
        (lambda s: s.add_edge("a", END, when={"parsed.totl": 1}), 'has the field "totl"'),
        (lambda s: s.add_edge("a", END, when={"parsed.sum": 1}), 'has the field "sum"'),
        (lambda s: s.add_edge("a", END, when={"node_results.x.verify_result": True}), 'no node "x"'),
        (lambda s: s.add_edge("a", END, when={"node_results.a.result": True}), 'reads "node_results.a.result"'),
        (lambda s: s.add_edge("a", END, when={"node_visits.x": 1}), 'no node "x"'),
        (lambda s: s.add_edge("a", END, when={"turn": {"above": 1}}), "cannot be compared"),
        (lambda s: s.add_edge("a", END, when={}), "is empty"),
        (lambda s: s.add_edge("a", END, when="lambda s: s.turn >"), "not one Python expression"),
        (lambda s: s.add_edge("a", END, when="lambda s: s.turn > limit"), 'uses "limit"'),
        (lambda s: s.add_edge("a", END, when=lambda a, b: True), "function of 1"),
        (lambda s: s.add_edge("a", END, when=lambda s, lock=threading.Lock(): True), "pickled"),  # noqa: B008
        (lambda s: s.add_edge("a", "b", handover="transcript"), "transcript_prepend"),
        (lambda s: s.add_outcome("o", any_turn(node="x", verify_result=True)), 'no node "x"'),
        (lambda s: s.add_outcome("o", last_turn(passed=True)), 'a turn has no "passed"'),
        (lambda s: s.add_outcome("o", sugar.all_of(sugar.count_turns())), "Condition"),
        (lambda s: [s.add_outcome("o", sugar.count_turns()) for _ in range(2)], "two outcomes"),
    ],
)
def test_what_could_not_run_is_refused(change, complaint):
    scenario = line(SUM, SUM)
    with pytest.raises(ValueError, match=re.escape(complaint)):
        _ = change(scenario), scenario.validate()


def test_a_scenario_needs_an_entry_and_warns_of_an_edge_that_is_never_taken():
    with pytest.raises(ValueError, match="no entry"):
        Scenario("s").validate()
    (scenario := line(SUM, SUM)).add_edge("a", END)
    with pytest.warns(UserWarning, match="only the first"):
        scenario.validate()


STATE = ScenarioState(
    turn=2,
    current_node="a",
    verify_result=False,
    parsed={"total": 5},
    node_visits={"a": 2},
    accumulated={"seen": ["x", "y"], "name": " Ada", "deep": {"er": 1}},
    node_results={"a": {"verify_result": False, "parsed": {"total": 5}, "rubric": {"style.tone": 3}}},
)


@pytest.mark.parametrize(
    ("when", "holds"),
    [
        ({"verify_result": False}, True),
        ({"turn": 2}, True),
        ({"current_node": "b"}, False),
        ({"parsed.total": {"gt": 5}}, False),
        ({"parsed.total": {"gte": 5}}, True),
        ({"parsed.total": {"lt": 5}}, False),
        ({"parsed.total": {"lte": 5}}, True),
        ({"parsed.total": {"eq": 5}}, True),
        ({"accumulated.name": "ada"}, True),
        ({"accumulated.seen": ["y", "x"]}, True),
        ({"accumulated.deep.er": 1}, True),
        ({"accumulated.absent": {"gt": 0}}, False),
        ({"accumulated.absent": "none"}, False),
        ({"accumulated.absent": None}, True),
        ({"accumulated.name": {"gt": 0}}, False),
        ({"node_visits.b": 0}, True),
        ({"node_results.b.verify_result": False}, False),
        ({"node_results.a.rubric.style.tone": 3}, True),
        ([{"turn": 2}, {"node_results.a.parsed.total": 4}], False),
        ("lambda s: s.node_visits['a'] == 2", True),
    ],
)
def test_conditions_hold_alike_before_and_after_saving(when, holds, folder):
    benchmark = holding(branching(when), path="b.jsonld")
    for each in (benchmark, Benchmark.load("b.jsonld")):
        assert each.get_scenario("line").edges[-1].is_open(STATE) is holds


LIMIT = 1


def is_late(state: ScenarioState, slack: int = 1) -> bool:
    """Whether it has gone on for long."""
    return state.turn >= LIMIT + slack


def test_functions_are_saved_with_what_they_capture(folder):
    names, least = {"a", "b"}, 2
    early, late = (lambda s: s.turn < least), (lambda s: s.turn >= least and s.current_node in names)
    functions = [
        early,
        late,
        is_late,
        lambda s: bool(re.match("a", s.current_node)) and any(n == least for n in s.node_visits.values()),
        lambda s, least=3: (lambda n: n >= least)(s.turn),
    ]
    scenario = line({"question": SUM, "state_update": lambda acc, parsed: {**acc, "n": least}}, SUM)
    for function in functions:
        scenario.add_edge("a", END, when=function)
    holding(scenario, path="b.jsonld")
    loaded = Benchmark.load("b.jsonld").get_scenario("line")
    assert [edge.is_open(STATE) for edge in loaded.edges[1:]] == [False, True, True, True, False]
    assert loaded.nodes["a"].state_update({}, {}) == {"n": 2}


def with_steps(state):
    turn = state.turn
    return turn > 1


@pytest.mark.parametrize(
    ("function", "why"),
    [
        (with_steps, "more than one return"),
        (lambda s: is_late(s), "uses is_late"),
        (lambda s: s.turn > NEVER_SET, 'uses "NEVER_SET"'),  # noqa: F821
        (eval("lambda s: 1"), "cannot be found"),
    ],
)
def test_a_function_that_cannot_be_saved_is_refused_then(function, why, folder):
    benchmark = holding(branching(function))
    with pytest.raises(InputError, match=f'the edge from "a" to "__end__" cannot be saved: .*{why}'):
        benchmark.save("b.jsonld")
    assert not list(folder.iterdir())


def test_loading_and_a_dry_run_run_no_code(folder, server):
    trap = "open('ran', 'w') and (lambda *_: True)"
    scenario = line({"question": SUM, "state_update": trap}, SUM)
    scenario.add_edge("a", END, when=trap)
    scenario.add_outcome_criterion(ScenarioOutcomeCriterion(name="o", evaluate_source=trap))
    holding(scenario, path="b.jsonld")
    Benchmark.load("b.jsonld").get_scenarios()
    said = karenina("verify", "b.jsonld", "--preset", preset(server), "--dry-run").said
    assert ("2 to 4 calls ahead" in said, Path("ran").exists(), server.calls()) == (True, False, 0)


def test_a_nodes_model_is_saved_without_its_key(folder):
    own = ModelConfig(
        id="m",
        model_name="m",
        interface="openai_endpoint",
        endpoint_base_url="http://127.0.0.1:9",
        endpoint_api_key="sk-secret",
    )
    holding(line({"question": SUM, "model_override": ModelOverride(answering_model=own)}), path="b.jsonld")
    assert "sk-secret" not in Path("b.jsonld").read_text()
    assert Benchmark.load("b.jsonld").get_scenario("line").nodes["a"].model_override.answering_model.model_name == "m"


def test_a_benchmark_holds_scenarios_by_name(folder):
    benchmark = holding(pushback(1), pushback(2).validate())
    assert (len(benchmark), benchmark.scenario_count, benchmark.is_scenario_benchmark) == (2, 2, True)
    assert (repr(benchmark), benchmark.validate()[0]) == ("<Benchmark 'talks' 0.1.0: 2 scenarios>", True)
    assert benchmark.get_health_report()["health_score"] == 100
    with pytest.raises(ValueError, match="already exists"):
        benchmark.add_scenario(pushback(1))
    with pytest.raises(ValueError, match="holds questions"):
        sums(1).add_scenario(pushback(1))
    benchmark.remove_scenario("s1")
    assert [scenario.name for scenario in benchmark.clone().get_scenarios()] == ["s2"]
    benchmark.remove_scenario("s2")
    with pytest.raises(ValueError, match="not found"):
        benchmark.get_scenario("s2")
    benchmark.add_question("Q", "A")
    assert "scenario" not in Path(benchmark.save("b.jsonld")).read_text()


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda s: s.pop("entryNode"), "'entryNode' is missing"),
        (lambda s: s.update(nodes=[1]), "not laid out"),
        (lambda s: s["edges"][0]["condition"]["verify_with"].update(type="Mine"), 'of the type "Mine"'),
        (lambda s: s["edges"][0].update(target="nowhere"), 'no node "nowhere"'),
    ],
)
def test_a_malformed_scenario_loads_and_is_refused_before_any_call(change, complaint, folder, server):
    data = json.loads(Path(holding(pushback()).save("b.jsonld")).read_text())
    change(data["hasPart"][0])
    Path("b.jsonld").write_text(json.dumps(data))
    assert len(Benchmark.load("b.jsonld")) == 1
    assert complaint in karenina("verify", "b.jsonld", "--preset", preset(server), "--output", "o.json", code=1).said
    assert server.calls() == 0


def test_a_misspelt_trait_is_refused_before_any_call(folder, server):
    benchmark = holding(branching({"node_results.a.rubric.digit": True}))
    benchmark.set_global_rubric(Rubric.from_traits([RegexRubricTrait(name="digits", pattern=r"\d")]))
    with pytest.raises(InputError, match='reads the trait "digit"'):
        benchmark.run_verification(config(server))
    assert server.calls() == 0


def test_all_turns_passes_over_those_that_are_not_graded(folder, server):
    scenario = line(asking("Take note: What is 1 plus 1?"), asking("What is 2 plus 2?", 4))
    scenario.add_outcome("all right", sugar.all_turns(verify_result=True))
    [run] = holding(scenario).run_verification(config(server)).scenario_results
    assert run.outcome_results == {"all right": True}
