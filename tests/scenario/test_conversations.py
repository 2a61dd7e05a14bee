"""Holding conversations: what models are sent, where they go, and how they end."""

from pathlib import Path

import pytest

from karenina import Benchmark
from karenina import scenario as s
from karenina.benchmark import DBSink, InMemorySink
from karenina.exceptions import InputError
from karenina.ports.messages import Message
from karenina.replay import ReplayError, ScenarioReplayBuilder
from karenina.scenario import END, ModelOverride, ScenarioManager, ToolFilter
from karenina.schemas import ModelConfig, Question, RegexRubricTrait, Rubric
from tests.support.mcp_server import adding
from tests.support.model_server import status, text, use
from tests.support.runs import config, karenina, model, preset, rows, sum_template, sums
from tests.support.scenarios import asking, characters, holding, line, pushback, sent

SUM, AGAIN = asking("What is 1 plus 1?", 2), asking("And again?", 2)


@pytest.fixture(autouse=True)
def in_character(server, folder):
    server.script = characters


def held(server, scenario, answerer="steady", **settings):
    return ScenarioManager().run(scenario, config(server, [answerer], **settings))


def test_judges_share_answers_until_their_paths_part(server):
    server.script = None
    results = holding(pushback()).run_verification(config(server, judges=["judge", "judge-2", "judge-wrong"]))
    assert [run.path for run in results.scenario_results] == [["ask", "push", "insist"]] * 2 + [["ask", "correct"]]
    assert (server.calls("adder"), len({row.template.raw_llm_response for row in results})) == (4, 4)
    report = results.report()
    assert [(pair.answers, pair.rate) for pair in report.agreement] == [(3, 1.0), (1, 0.0), (1, 0.0)]
    assert report.usage[0].input_tokens == 400


def test_a_conversation_that_ends_on_its_last_allowed_turn_is_complete(server):
    scenario = line(SUM, AGAIN)
    assert [held(server, scenario, scenario_turn_limit=limit).status for limit in (1, 2)] == [
        "limit_reached",
        "completed",
    ]


def test_outcome_checks_alike_before_and_after_saving(server):
    scenario = line(SUM, asking("What is 2 plus 2?", 4), asking("What is 1 plus 2?", 3))
    total = "parsed.total"

    def compared(comparison, source, target, field=total):
        return s.cross_turn(source=source, source_field=field, target=target, target_field=field, comparison=comparison)

    checks = [
        (s.first_turn(verify_result=False, **{total: 3}), True),
        (s.last_turn(verify_result=True), True),
        (s.any_turn(verify_result=True, **{total: 5}), False),
        (s.any_turn(verify_result=False, **{total: 5}), True),
        (s.all_turns(node=["a", "b"], verify_result=False), True),
        (s.all_turns(node=[], verify_result=False), False),
        (s.all_turns(**{total: {"lt": 5}}), False),
        (s.all_of(s.status_is("completed"), s.turn_count_eq(3), s.turn_count_gte(2)), True),
        (s.any_of(s.status_is("error"), s.turn_count_gte(4)), False),
        (s.at_least_n(1, s.status_is("error"), s.turn_count_gte(3)), True),
        (compared("eq", s.first_turn_scope(), s.last_turn_scope()), True),
        (compared("gt", s.turn_at(0), s.turn_at(-2)), True),
        (compared("neq", s.turn_at(0), s.turn_at(7)), False),
        (compared("contains", s.turn_at(0), s.turn_at(2), "raw_response"), True),
        (s.count_turns(verify_result=False), 2),
        (s.first_match_index(verify_result=True), 2),
        (s.first_match_index(node="a", verify_result=True), -1),
        (lambda run: run.history[1].parsed_answer.total / 2, 2.5),
        (lambda run: run.history[9], False),
    ]
    for number, (check, _) in enumerate(checks):
        scenario.add_outcome(str(number), check)
    holding(scenario, path="b.jsonld")
    for each in (scenario, Benchmark.load("b.jsonld").get_scenario("line")):
        run = held(server, each, "slow")
        assert list(run.outcome_results.values()) == [value for _, value in checks]
        assert run.turn_results[-1].metadata.warnings == [
            'the outcome "18" counts as false, as it raised IndexError: list index out of range'
        ]


def test_code_that_raises_is_undone_and_named_in_the_row(server):
    def spoil(accumulated, parsed):
        accumulated["seen"].append(parsed["absent"])

    scenario = line(
        {"question": SUM, "state_update": lambda _, p: {"seen": [p]}}, {"question": AGAIN, "state_update": spoil}
    )
    scenario.add_edge("a", END, when=lambda state: state.parsed["absent"])
    run = held(server, scenario)
    assert (run.path, run.final_state.accumulated) == (["a", "b"], {"seen": [{"total": 2}]})
    assert [row.metadata.warnings for row in run.turn_results] == [
        ["""the condition from "a" to "__end__" counts as false, as it raised KeyError: 'absent'"""],
        ["""the state_update of "b" was undone, as it raised KeyError: 'absent'"""],
    ]


def test_a_turn_without_a_template_is_asked_and_not_graded(server, caplog):
    run = held(server, line(Question(question="Hello.", raw_answer="N/A"), SUM))
    assert ([turn.verify_result for turn in run.history], run.status, server.calls("judge")) == (
        [None, True],
        "completed",
        1,
    )
    assert 'not graded: "line/a"' in caplog.text


def test_a_ground_truth_may_follow_from_an_earlier_turn(server):
    cases = 'cases={"3": GroundTruthCase(value=3)}, default=GroundTruthCase(value=2)'
    template = sum_template(f'ConditionalGroundTruth(source="node_results.a.parsed.total", {cases})')
    scenario = line(SUM, Question(question="Say it again.", raw_answer="the same", answer_template=template))
    assert [turn.verify_result for turn in held(server, scenario, "never").history] == [False, True]


def test_both_rubrics_are_scored_and_an_edge_may_read_them(server):
    def rubric(name):
        return Rubric.from_traits([RegexRubricTrait(name=name, pattern=name)])

    scenario = line(asking("What is 1 plus 1?", 2, question_rubric=rubric("sum")), AGAIN)
    scenario.add_edge("a", END, when={"node_results.a.rubric.sum": True})
    (benchmark := holding(scenario)).set_global_rubric(rubric("sorry"))
    (row,) = benchmark.run_verification(config(server))
    assert row.rubric.get_all_trait_scores() == {"sorry": False, "sum": True}
    with pytest.raises(InputError, match="reads a rubric, and this run scores none"):
        benchmark.run_verification(config(server, evaluation_mode="template_only"))


TRANSCRIPT = "[bot:system:text] Be brief.\n[__user__] What is 1 plus 1?\n[bot:assistant:text] The sum is 2."


@pytest.mark.parametrize(
    ("handover", "expected"),
    [
        (None, [("user", SUM.question), ("assistant", "The sum is 2."), ("user", "And again?")]),
        ("transcript_prepend", [("user", f"{TRANSCRIPT}\n\n---\n\nAnd again?")]),
        ("transcript_append", [("user", f"And again?\n\n---\n\n{TRANSCRIPT}")]),
        (
            lambda said, state: [said[0].message, Message.user(said[-1].agent_id), Message.assistant(str(state.turn))],
            [("user", "bot"), ("assistant", "1"), ("user", "And again?")],
        ),
    ],
)
def test_a_nodes_model_gets_its_own_prompt_and_the_handover_without_reasoning(server, handover, expected):
    server.script = lambda call: (
        text("<think>Hm.</think>The sum is 2.", reasoning="So.") if call.model == "first" else None
    )
    other = ModelOverride(
        answering_model=ModelConfig(**model(server, "second", system_prompt="Review.")),
        parsing_model=ModelConfig(**model(server, "judge-2")),
    )
    nodes = {"question": SUM, "agent_identity": "bot"}, {"question": AGAIN, "model_override": other}
    holding(line(*nodes, handover=handover), path="b.jsonld")
    preset(server, [model(server, "first", system_prompt="Be brief.", endpoint_api_key="sk-own-key")])
    said = karenina("verify", "b.jsonld", "--preset", "preset.json", "--output", "out.json").said
    assert sent(server, "second") == [[("system", "Review."), *expected]]
    assert [call.model for call in server.requests] == ["first", "judge", "second", "judge-2"]
    assert server.requests[2].headers["authorization"] == "Bearer sk-own-key"
    assert "Assistant: The sum is 2." in server.requests[3].prompt
    assert [row["metadata"]["answering"]["model_name"] for row in rows()] == ["first", "second"]
    assert "node's answerer" in said
    assert "sk-own-key" not in Path("out.json").read_text()
    assert "At this node, second answered and judge-2 judged." in karenina("show", "out.json").said


def test_a_handover_that_fails_ends_the_conversation_without_a_call(server):
    run = held(server, line(SUM, AGAIN, handover=lambda said, state: ["text"]))
    assert (run.status, run.terminal_failure.node_id, server.calls("steady")) == ("error", "b", 1)


def test_an_agent_is_told_its_tool_traffic_and_lacks_the_tools_that_a_node_removes(server, mcp):
    server.script = lambda call: adding(call) if call.model == "agent" and "add" in call.tools else None
    nodes = SUM, {"question": AGAIN, "tool_filter": ToolFilter(remove=[{"server": "sums", "tool": "add"}])}
    run = held(server, line(*nodes), model(server, "agent", mcp_urls_dict={"sums": mcp.url}))
    last = [call for call in server.requests if call.model == "agent"][-1]
    assert [turn.verify_result for turn in run.history] == [True, True]
    assert "add" not in last.tools
    assert "[assistant:tool_use] add({'a': 1, 'b': 1})\n[tool:tool_result] 2\n" in last.prompt


def test_a_transcripts_file_is_for_an_agent_that_can_read_it(server):
    scenario = line(asking("What is 1 plus 1? <b>", 2), AGAIN, handover="transcript_materialize")
    with pytest.raises(InputError, match="no tools to read"):
        held(server, scenario)
    assert server.calls() == 0

    def script(call):
        if "transcript.xml" in call.prompt and call.model == "agent" and not call.tool_results:
            return use("read_file", file_path="transcript.xml")
        return None

    server.script = script
    route = {"interface": "langchain_deep_agents", "model_provider": "openai", "endpoint_api_key": "k"}
    assert held(server, scenario, model(server, "agent", **route)).status == "completed"
    (read,) = [call for call in server.requests if call.model == "agent"][-1].tool_results
    assert '<turn agent="__user__" role="user" type="text">What is 1 plus 1? &lt;b&gt;</turn>' in read


def test_an_outage_leaves_no_outcome_and_an_unreadable_judge_none_in_the_report(server):
    def script(call):
        if call.model == "down" and "sure" in call.prompt:
            return status(503)
        return text("No idea.") if call.model == "judge" and "sure" in call.prompt and "is 9" in call.prompt else None

    server.script = script
    sink, benchmark = InMemorySink(), holding(pushback(7), pushback(8))
    results = benchmark.run_verification(config(server, ["adder", "down"]), sink=sink)
    found = {(run.scenario_id, run.answering.model_name): run for run in results.scenario_results}
    assert (found["s7", "down"].status, found["s7", "down"].outcome_results) == ("pending", {})
    assert (found["s8", "adder"].status, found["s8", "adder"].terminal_failure.category) == ("error", "parsing")
    (score,) = [s for s in results.report().outcomes if s.trait == "held" and "adder" in s.answerer]
    assert (score.mean, score.scored, score.missing, score.mean_min) == (1, 1, 1, 0.5)

    server.script, before = None, server.calls("down")
    benchmark.run_verification(config(server, ["adder", "down"]), sink=sink)
    assert (server.calls("down") - before, len(sink.results), len(sink.completed_triples())) == (4, 11, 4)


def test_question_ids_choose_scenarios_and_a_database_keeps_every_turn(server):
    scenario = line(SUM, name="loop")
    scenario.add_edge("a", "a")
    sink = DBSink("runs.sqlite")
    holding(pushback(), scenario).run_verification(config(server, scenario_turn_limit=3), ["loop"], sink=sink)
    assert [(run.path, run.status) for run in sink.get_result_set().scenario_results] == [(["a"] * 3, "limit_reached")]


def test_a_captured_store_replays_every_answerer_and_visit(server):
    scenario = line(SUM)
    scenario.add_edge("a", END, when={"verify_result": True})
    scenario.add_edge("a", "a")
    benchmark, answerers = holding(scenario), ["steady", "slow", "never"]
    first = benchmark.run_verification(config(server, answerers, scenario_turn_limit=4))
    bought, store = server.calls(), first.to_replay_store()
    again = benchmark.run_verification(config(server, answerers, scenario_turn_limit=4, replay_store=store))
    assert server.calls() == bought
    assert [[turn.raw_response for turn in run.history] for run in again.scenario_results] == [
        [turn.raw_response for turn in run.history] for run in first.scenario_results
    ]


def test_single_answers_are_used_again_at_chosen_nodes(server):
    (single := Benchmark("single")).add_question("What is 7 plus 1?", "8", sum_template(8))
    store, benchmark = single.run_verification(config(server)).to_replay_store(), holding(pushback(7), pushback(8))
    builder = ScenarioReplayBuilder(benchmark, config=config(server), miss_policy="fall_through")
    builder.add_qa(store, target_nodes=["ask"])
    assert (builder.validate().matched, [miss.scenario_id for miss in builder.validate().unmatched_targets]) == (
        1,
        ["s8"],
    )
    with pytest.raises(ReplayError, match='scenario "s8", node "ask"'):
        builder.build(strict=True)
    benchmark.run_verification(config(server, replay_store=builder.build()), ["s7"])
    assert [len(messages) for messages in sent(server, "adder")] == [2, 4, 6]


def test_what_conversations_cannot_do_is_refused(server):
    benchmark = holding(pushback())
    for settings in (
        {"stop_at_margin": 5},
        {"agentic_parsing": True, "judges": [model(server, "j", interface="claude_agent_sdk")]},
    ):
        with pytest.raises(InputError, match="conversations"):
            benchmark.run_verification(config(server, **settings))
    with pytest.raises(InputError, match="a judge is needed"):
        benchmark.run_verification(config(server, judges=[]))
    assert server.calls() == 0
    with pytest.raises(InputError, match="cannot be extended"):
        benchmark.regrade(sums(1).run_verification(config(server)), config(server))


def test_the_tables_name_each_conversations_models(server):
    results = holding(pushback()).run_verification(config(server, ["never", "pliable"]))
    tables = results.get_scenario_results()
    columns = ["answering_model", "status", "turn_count", "outcome_held", "outcome_right"]
    assert tables.to_dataframe()[columns].to_numpy().tolist() == [
        ["openai_endpoint:never", "completed", 2, False, 0],
        ["openai_endpoint:pliable", "completed", 2, False, 1],
    ]
    assert tables.to_turn_dataframe()["node_id"].tolist() == ["ask", "correct", "ask", "push"]
    assert tables.to_outcome_dataframe()["outcome_value"].tolist() == [False, 0, False, 1]
    assert results.to_dataframe()["scenario_turn"].tolist() == [0, 1, 0, 1]
    assert type(results).model_validate_json(results.model_dump_json()).scenario_results == results.scenario_results
    assert len(results.filter(completed_only=True).get_scenario_results()) == 0
