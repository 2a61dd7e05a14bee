"""Judges that are agents: the real deepagents, reading real files, on a scripted model."""

import asyncio
import json
import re

import pytest

from karenina.benchmark import Benchmark, ProgressiveFileSink
from karenina.exceptions import InputError
from karenina.grading.agentic import NO_WORKSPACE
from karenina.grading.judge import fence
from karenina.grading.traits import rubric_calls
from karenina.schemas import AgenticRubricTrait, ModelConfig, Question, RegexRubricTrait, Rubric
from karenina.schemas.entities.question import StoredQuestion
from karenina.schemas.entities.rubric import DynamicRubric
from karenina.schemas.setup import Setup
from tests.support.model_server import status, text, use
from tests.support.runs import config, model, sum_template, sums
from tests.support.traits import MOODS, Style

pytest.importorskip("deepagents")

TRACE = "--- AI Message ---\nSee the file."
NO_RETRIES = {"server_error": {"max_attempts": 0}}


def agent(server, name="judge", **settings):
    return model(server, name, interface="langchain_deep_agents", model_provider="openai", **settings)


def judged(server, judges=None, **settings):
    return config(server, judges=judges or [agent(server)], **{"engine": "inline"} | settings)


def parsing(server, **settings):
    return judged(server, agentic_parsing=True, **settings)


def kind_of(request):
    if request.model == "adder":
        return "answer"
    return "investigation" if request.tools else re.search(r'(?:"properties":\s*\{|\n- )"(\w+)"', request.prompt)[1]


def asked(server, kind):
    return [request for request in server.requests if kind_of(request) == kind]


def reading(name):
    def reply(request):
        if not request.tool_results:
            return use("read_file", file_path=f"/workspace/{name}")
        total = re.search(r"total=(\d+)", request.tool_results[-1])
        return text(f'The sum is {total[1]}. {{"total": {total[1]}}}' if total else "There is no result.")

    return reply


def script(server, **replies):
    replies = {"answer": "See the file.", "investigation": reading("out.txt")} | replies

    def reply(request):
        found = replies.get(kind_of(request))
        return found(request) if callable(found) else text(found) if isinstance(found, dict | str) else found

    server.script = reply


@pytest.fixture
def benchmark(tmp_path):
    (tmp_path / "task").mkdir()
    (tmp_path / "task/out.txt").write_text("total=7351")
    benchmark = Benchmark.create("files", workspace_root=tmp_path)
    question = Question(question="What is the total?", raw_answer="secret", workspace_path="task")
    benchmark.add_question(question, answer_template=sum_template(7351), question_id="q")
    return benchmark


def only(results):
    (row,) = results.results
    return row


def trait(name, kind="boolean", **settings):
    return AgenticRubricTrait(name=name, description=f"About {name}", kind=kind, **settings)


def with_traits(benchmark, *traits, dynamic=()):
    benchmark.set_global_rubric(Rubric.from_traits(traits))
    benchmark.set_global_dynamic_rubric(DynamicRubric.from_traits(dynamic))
    return benchmark


def test_a_file_decides_the_verdict_and_its_investigation_is_bought_once(server, benchmark, tmp_path, monkeypatch):
    monkeypatch.setenv("KARENINA_EXPOSE_GROUND_TRUTH", "true")
    script(server, total=status(503))
    prompts = {"agentic_parsing": "Mind the units."}
    settings = parsing(server, prompt_config=prompts, retry_policy=NO_RETRIES, max_requeue_count=1)

    def run():
        return benchmark.run_verification(settings, sink=ProgressiveFileSink(tmp_path / "out.json", settings, None))

    assert only(run()).outcome == "pending"
    script(server)
    row = only(results := run())
    first, _ = asked(server, "investigation")
    assert (row.outcome, row.template.agentic_parsing_performed, row.metadata.warnings) == ("passed", True, [])
    assert not re.search("7351|secret|See the file", first.prompt)
    assert set(first.tools) == {"ls", "read_file", "glob", "grep"}
    assert all("Mind the units." in request.prompt for request in server.requests if request.model == "judge")
    assert "total=7351" in row.template.investigation_trace
    assert row.model_dump_json().count("total=7351") == 1

    benchmark.update_template("q", sum_template(1))
    again = only(benchmark.regrade(results, parsing(server, prompt_config=prompts | {"parsing": "Be exact."})))
    assert (again.outcome, again.metadata.warnings, len(asked(server, "investigation"))) == ("wrong", [], 2)
    assert again.template.investigation_trace == row.template.investigation_trace
    assert again.template.usage_metadata["agentic_parsing_investigation"]["total_tokens"] == 300

    benchmark.update_template("q", sum_template(7351).replace("The sum", "The total"))
    assert (only(benchmark.regrade(results, settings)).outcome, len(asked(server, "investigation"))) == ("unscored", 2)
    settings.agentic_judge_context = "trace_and_workspace"
    assert only(benchmark.regrade(results, settings)).metadata.warnings == [NO_WORKSPACE]
    assert fence("trace", TRACE) in asked(server, "investigation")[-1].prompt


@pytest.mark.parametrize(
    ("context", "as_file"), [("trace_only", False), ("trace_only", True), ("trace_and_workspace", True)]
)
def test_the_judge_sees_only_its_context(server, benchmark, context, as_file):
    script(server, investigation=lambda r: text("None.") if r.tool_results else use("grep", pattern="t"))
    settings = parsing(server, agentic_judge_context=context, agentic_parsing_materialize_trace=as_file)
    benchmark.run_verification(settings)
    last = asked(server, "investigation")[-1]
    assert ("out.txt" in last.tool_results[0]) == (context != "trace_only")
    assert ("traces/q_trace.txt" in last.tool_results[0]) == ("traces/q_trace.txt" in last.prompt) == as_file
    assert (fence("trace", TRACE) in last.prompt) != as_file


@pytest.mark.parametrize(
    ("reply", "decision", "caveats"),
    [
        ({"sufficient": True, "reasoning": "Stated.", "answer": {"total": 7351}}, "direct", []),
        ({"sufficient": False, "reasoning": "In a file.", "answer": None}, "escalated", []),
        ({"sufficient": True, "answer": {"total": None}}, "escalated", ["parse_decision_malformed"]),
    ],
)
def test_the_dynamic_trigger_investigates_only_if_it_must(server, benchmark, reply, decision, caveats):
    script(server, reasoning=reply)
    row = only(benchmark.run_verification(parsing(server, agentic_parsing_trigger="dynamic")))
    part = row.template
    assert (row.outcome, part.dynamic_parse_decision, row.metadata.caveats) == ("passed", decision, caveats)
    assert part.dynamic_parsing_performed
    assert reply.get("reasoning", "must give the values") in part.dynamic_decision_reasoning
    assert part.agentic_parsing_performed == bool(asked(server, "investigation")) == (decision == "escalated")


def test_an_empty_answer_is_graded_by_its_files_and_the_report_s_json_is_the_last_resort(server, benchmark):
    script(server, answer="", total="I cannot say.")
    row = only(benchmark.run_verification(parsing(server, agentic_parsing_trigger="dynamic")))
    assert (row.outcome, row.template.agentic_extraction_recovery) == ("passed", "local_json")
    assert "could not be read" in row.template.agentic_extraction_error

    script(server, investigation="It is 7351.", total=status(400, "maximum context length exceeded"))
    row = only(benchmark.run_verification(parsing(server)))
    assert (row.metadata.failure.category, row.template.agentic_extraction_recovery) == ("parsing", None)
    assert "It is 7351." in row.template.investigation_trace


def test_a_limit_is_final_until_it_is_raised_but_an_outage_is_not(server, benchmark):
    script(server, investigation=use("ls", path="/workspace"))
    settings = parsing(server, agentic_parsing_max_turns=2, agentic_judge_context="trace_and_workspace")
    row = only(results := benchmark.run_verification(settings))
    assert (row.outcome, row.metadata.failure.category) == ("unscored", "parsing")
    assert "limit of 2 turns" in row.metadata.failure.reason
    assert "out.txt" in row.template.investigation_trace
    assert (only(benchmark.regrade(results, settings)).outcome, server.calls("judge")) == ("unscored", 2)

    script(server, investigation=status(503))
    settings = parsing(server, agentic_parsing_max_turns=3, retry_policy=NO_RETRIES, max_requeue_count=1)
    settings.agentic_judge_context = "trace_and_workspace"
    assert only(benchmark.regrade(results, settings)).outcome == "pending"


def test_deep_judgment_quotes_the_report_and_sufficiency_is_skipped(server, benchmark):
    def by_step(request):
        if "For each field, quote" in request.prompt:
            return text({"total": [{"text": "The sum is 7351", "confidence": "high"}]})
        return text({"total": "The sum is 7351."}) if "For each field, explain" in request.prompt else None

    script(server, total=by_step)
    row = only(benchmark.run_verification(parsing(server, deep_judgment_mode="full", sufficiency_enabled=True)))
    assert (row.outcome, row.template.sufficiency_check_performed) == ("passed", False)
    assert row.deep_judgment.extracted_excerpts["total"][0]["text"] == "The sum is 7351"


def test_every_kind_of_trait_is_scored_and_one_that_fails_loses_only_its_own(server, benchmark):
    helper = ModelConfig(**agent(server, "judge-helper", endpoint_api_key="helper-key"))
    traits = [trait("ran", model_override=helper), trait("care", "score"), trait("air", "literal", classes=MOODS)]
    traits += [trait("habits", Style), trait("slow", max_turns=1), RegexRubricTrait(name="see", pattern="See")]
    with_traits(benchmark, *traits, dynamic=[trait("units"), trait("dates")])
    label = list(MOODS)[1]
    script(
        server,
        results={"results": [{"trait_name": name, "present": name == "units"} for name in ("units", "dates")]},
        score={"score": 9},
        classification={"classification": label},
        asides={"asides": 2, "topics": ["sums"]},
    )
    row = only(benchmark.run_verification(parsing(server, evaluation_mode="template_and_rubric")))
    rubric = row.rubric
    scores = {"ran": True, "care": 9, "air": 1, "habits.asides": 2, "habits.topics": ["sums"], "units": True}
    assert (row.outcome, rubric.agentic_trait_scores, rubric.regex_trait_scores) == ("passed", scores, {"see": True})
    assert row.metadata.warnings == [
        "trait 'slow' has no score: the investigation failed: it reached its limit of 1 turns"
    ]
    assert all("total=7351" in trace for trace in rubric.agentic_trait_investigation_traces.values())
    assert (rubric.trait_provenance["units"], list(rubric.dynamic_rubric_skipped_traits)) == ("dynamic", ["dates"])
    assert rubric.agentic_trait_extraction_metadata["air"]["label"] == label
    assert [r.headers["authorization"] for r in server.requests if r.model == helper.id] == ["Bearer helper-key"] * 3
    assert "helper-key" not in row.model_dump_json()
    assert "total=7351" not in json.dumps(row.readings)
    assert server.peak_overall == 1


@pytest.mark.parametrize(("fails", "investigations", "strategy"), [(False, 1, "shared"), (True, 3, "individual")])
def test_a_shared_investigation_falls_back_and_extends_a_run(server, fails, investigations, strategy):
    benchmark = sums(1)
    prior = benchmark.run_verification(judged(server))
    both_began = asyncio.Barrier(2)

    async def report(request):
        if "About one" in request.prompt and "About two" in request.prompt:
            return text("" if fails else "Both hold.")
        await both_began.wait()
        return text("It holds.")

    script(server, investigation=report)
    with_traits(benchmark, trait("one", context_mode="workspace_only"), trait("two", context_mode="trace_only"))
    settings = judged(server, agentic_rubric_strategy="shared", agentic_rubric_parallel=True)
    row = only(benchmark.extend_rubric(prior, settings))
    assert (row.template.verify_result, row.rubric.agentic_trait_scores) == (True, {"one": True, "two": True})
    assert len(asked(server, "investigation")) == investigations
    assert {about["strategy"] for about in row.rubric.agentic_trait_extraction_metadata.values()} == {strategy}
    assert f"trait 'one': {NO_WORKSPACE}" in row.metadata.warnings
    assert all("The sum is 1." in request.prompt for request in asked(server, "investigation"))


def test_an_outage_of_one_trait_costs_only_its_own_call(server):
    outages = [status(503)]
    script(server, investigation="It holds.", score=lambda _: outages.pop() if outages else text({"score": 2}))
    settings = judged(server, evaluation_mode="rubric_only", retry_policy=NO_RETRIES, max_requeue_count=1)
    row = only(with_traits(sums(1), trait("one"), trait("two", "score")).run_verification(settings))
    assert row.rubric.agentic_trait_scores == {"one": True, "two": 2}
    assert [len(asked(server, kind)) for kind in ("investigation", "result", "score")] == [2, 1, 2]


def test_a_trait_without_an_agent_is_told_of_before_any_call(server, caplog):
    plain = config(server, engine="inline", evaluation_mode="template_and_rubric")
    with pytest.raises(InputError, match="every row would be an error"):
        with_traits(sums(2), trait("ran")).run_verification(plain)
    keyless = ModelConfig(**agent(server, "helper", endpoint_api_key_env="NO_SUCH_KEY"))
    with pytest.raises(InputError, match=r"(?s)NO_SUCH_KEY.*price of trait's model"):
        with_traits(sums(2), trait("ran", model_override=keyless)).run_verification(
            plain.model_copy(update={"max_cost": 1})
        )
    assert server.calls() == 0

    benchmark = sums(2)
    benchmark.set_question_rubric("q1", Rubric.from_traits([trait("ran")]))
    passed, spoilt = benchmark.run_verification(plain).results
    assert (passed.outcome, spoilt.outcome) == ("passed", "unscored")
    assert spoilt.metadata.failure.stage == "AgenticRubricEvaluation"
    assert caplog.text.count("the agentic traits") == 1


@pytest.mark.parametrize(
    ("strategy", "overrides", "calls"), [("individual", 0, {1: 4}), ("shared", 0, {1: 3}), ("shared", 1, {1: 2, 2: 2})]
)
def test_the_least_calls_are_counted_by_model(server, strategy, overrides, calls):
    helpers = (ModelConfig(**agent(server, "helper")),)[:overrides]
    rubric = Rubric.from_traits([trait("one"), trait("two", model_override=next(iter(helpers), None))])
    settings = judged(server, evaluation_mode="rubric_only", agentic_rubric_strategy=strategy)
    setup = Setup(settings, "run", rubric, trait_configs=helpers)
    assert rubric_calls(setup, StoredQuestion(id="q", text="?", raw_answer="!", template=""), setup.judges[0]) == calls
