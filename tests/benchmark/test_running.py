import asyncio
import os
from pathlib import Path

import pytest

from karenina.benchmark import Benchmark, CompositeSink, InMemorySink, ProgressiveFileSink, ResultSink
from karenina.exceptions import VerificationBatchError
from karenina.replay import ReplayEntry, ReplayKey, ReplayStore, capture_from_result_set
from karenina.schemas import FewShotConfig, PromptConfig, VerificationConfig, VerificationResultSet
from karenina.schemas.results import Outcome
from tests.support.model_server import cut_off, hang, status, text
from tests.support.runs import check_whole, config, export, model, offline, sum_template, sums

pytestmark = pytest.mark.usefixtures("folder")


def answering(reply):
    return lambda request: None if request.model.startswith("judge") else reply


def one_question(template):
    benchmark = Benchmark.create("one")
    benchmark.add_question("What is 1 plus 1?", "2", template)
    return benchmark


def replaying(entries, policy="fall_through"):
    return ReplayStore(policy, [(ReplayKey(question_id=name), ReplayEntry(**entry)) for name, entry in entries.items()])


def test_rows_come_back_in_plan_order_and_are_stored(server):
    benchmark, seen = sums(2), []
    settings = config(server, ["b", "a"], replicate_count=2, task_ordering="prefix_cache")
    results = benchmark.run_verification(settings, progress_callback=lambda percent, _: seen.append(percent))
    order = [(row.metadata.answering.model_name, row.metadata.question_id, row.metadata.replicate) for row in results]
    assert order == [(name, question, n) for name in "ab" for question in ("q0", "q1") for n in (1, 2)]
    assert results[0].metadata.raw_answer == "1"
    assert results[0].template.usage_metadata["total"]["total_tokens"] == 300
    assert len(benchmark.get_verification_results(run_name=results[0].metadata.run_name)) == 8
    assert seen == [12.5 * step for step in range(9)]
    assert os.listdir(os.environ["TMPDIR"]) == []


def test_it_runs_inside_a_running_loop(server):
    async def cell():
        return sums(2).run_verification(config(server))

    assert [row.outcome for row in asyncio.run(cell())] == [Outcome.PASSED] * 2


def test_prompts_hold_examples_and_instructions_but_no_ground_truth(server):
    benchmark = Benchmark.create("shots")
    examples = [{"question": "One?", "answer": "1"}]
    benchmark.add_question("What is 1 plus 1?", "secret", sum_template(987654), few_shot_examples=examples)
    prompts = PromptConfig(generation="Show no work.", parsing="Digits only.")
    [row] = benchmark.run_verification(config(server, few_shot_config=FewShotConfig(), prompt_config=prompts))
    answer, judge = server.requests
    assert answer.prompt.endswith("Show no work.\n\nQuestion: One?\nAnswer: 1\n\nQuestion: What is 1 plus 1?\nAnswer:")
    assert "Digits only." in judge.prompt
    assert not any(hidden in str(judge.body) for hidden in ("987654", "secret", "One?"))
    assert (row.metadata.few_shot_example_count, row.outcome) == (1, Outcome.WRONG)


@pytest.mark.parametrize("reply", [text("<think>cat</think>dog"), text("dog", reasoning="cat")])
def test_reasoning_is_kept_but_not_graded(server, reply):
    server.script = answering(reply)
    template = """class Answer(BaseAnswer):
    cat: bool = VerifiedField(description="cat", ground_truth=True, verify_with=TraceContains(substring="cat"))"""
    [row] = one_question(template).run_verification(config(server))
    assert ("cat" in row.template.raw_llm_response, row.outcome, server.calls()) == (True, Outcome.WRONG, 1)


@pytest.mark.parametrize(
    ("reply", "settings", "outcome", "category", "caveats"),
    [
        (cut_off("The sum is 1."), {}, "passed", None, ["partial_content"]),
        (cut_off("The sum"), {"allow_partial_trace_scoring": False}, "wrong", "content", ["partial_content"]),
        (cut_off("<think>The sum is 1."), {}, "wrong", "content", ["partial_content"]),
        (text(None), {}, "wrong", "content", []),
        (status(400, "maximum context length is 8 tokens"), {}, "unscored", "unexpected_error", []),
        (hang("The sum is 1."), {"request_timeout": 0.5}, "pending", "timeout", ["retries_used"]),
        (status(500), {"max_requeue_count": 1}, "pending", "server_error", ["retries_used"]),
    ],
)
def test_how_an_answer_can_end(server, only_hangs_time_out, reply, settings, outcome, category, caveats):
    server.script = answering(reply)
    for row in sums(1).run_verification(config(server, judges=["judge", "judge-2"], **settings)):
        failure = row.metadata.failure
        assert (row.outcome, failure and failure.category, row.metadata.caveats) == (outcome, category, caveats)


def test_an_unreadable_judge_leaves_the_row_unscored(server):
    server.script = lambda request: cut_off('{"total": 1') if request.model == "judge" else None
    [row] = sums(1).run_verification(config(server))
    assert (row.outcome, row.metadata.failure.category, server.calls("judge")) == ("unscored", "parsing", 3)
    assert row.template.verify_result is None


def test_a_broken_template_costs_no_call(server):
    [row] = one_question("class Answer(BaseAnswer):\n    x: int = Missing()").run_verification(config(server))
    assert (row.outcome, row.metadata.failure.category, server.calls()) == ("unscored", "template_validation", 0)


def test_unknown_ids_and_parsing_only_are_refused(server):
    with pytest.raises(ValueError, match='"q9"'):
        sums(1).run_verification(config(server), question_ids=["q0", "q9"])
    with pytest.raises(ValueError, match="parsing_only"):
        sums(1).run_verification(config(server, parsing_only=True))
    assert server.calls() == 0


def test_replay_buys_only_what_it_lacks(server):
    store = replaying(
        {
            "q0": {"raw_trace": "x", "parsed_answer_fields": {"total": 1}},
            "q1": {"raw_trace": "x", "verify_result": False},
            "q2": {"raw_trace": "The sum is 3."},
            "q3": {"raw_trace": "The sum is 4.", "parsed_answer_fields": {"total": "many"}},
        }
    )
    results = sums(5).run_verification(config(server, replay_store=store))
    assert [row.template.verify_result for row in results] == [True, False, True, True, True]
    assert (server.calls("adder"), server.calls("judge")) == (1, 3)

    store.miss_policy = "strict"
    results = sums(5).run_verification(config(server, replay_store=store, replay_parse_on_hydration_mismatch="strict"))
    assert [row.metadata.failure.stage for row in results[3:]] == ["ParseTemplate", "GenerateAnswer"]
    assert [row.outcome for row in results[3:]] == ["unscored"] * 2


def test_a_captured_run_replays_without_a_key(server):
    first = sums(3).run_verification(config(server, ["adder-wrong"]))
    store = capture_from_result_set(first)
    again = sums(3).run_verification(config(server, ["adder-wrong"], [offline("gpt")], replay_store=store))
    assert [row.template.parsed_llm_response for row in again] == [{"total": n} for n in (2, 3, 4)]
    assert server.calls() == 6


def test_a_replayed_run_is_saved_and_loaded():
    benchmark = sums(2, "sums.jsonld")
    store = replaying({f"q{n}": {"raw_trace": "1", "parsed_answer_fields": {"total": 1}} for n in range(2)}, "strict")
    settings = VerificationConfig(answering_models=[offline("a")], parsing_models=[offline("j")], replay_store=store)
    sink = ProgressiveFileSink(Path("out.json"), settings, "sums.jsonld")
    results = benchmark.run_verification(settings, run_name="saved", sink=sink)
    assert VerificationResultSet.model_validate_json(Path("out.json").read_text()).results == results.results
    assert (sorted(os.listdir()), sink.completed_count, sink.total_tasks) == (["out.json", "sums.jsonld"], 2, 2)
    assert benchmark.run_verification(settings, sink=sink).results == results.results


def test_a_stopped_model_raises_with_what_was_done(server):
    server.script = lambda request: status(401) if request.model == "locked" else None
    benchmark = sums(3)
    with pytest.raises(VerificationBatchError, match="locked") as raised:
        benchmark.run_verification(config(server, ["adder", "locked"]))
    assert sum(row.outcome == "passed" for row in raised.value.partial_results.values()) == 3
    assert sorted(question for question, _ in raised.value.errors) == ["q0", "q1", "q2"]

    server.script = None
    state = raised.value.message.partition("resume_verification('")[2].removesuffix("')")
    assert [row.outcome for row in benchmark.resume_verification(state)] == ["passed"] * 6
    assert server.calls("adder") == 3


def test_a_batch_timeout_keeps_what_was_done(server):
    server.script = lambda request: hang() if "What is 2" in request.prompt else None
    with pytest.raises(VerificationBatchError, match="batch_timeout_seconds") as raised:
        sums(3).run_verification(config(server, batch_timeout_seconds=4))
    assert (len(raised.value.partial_results), [question for question, _ in raised.value.errors]) == (2, ["q2"])


def test_sinks_hear_of_every_row_whatever_another_raises(server, caplog):
    class Broken(InMemorySink):
        def on_result(self, result):
            raise OSError("disk on fire")

    server.script = lambda request: status(401) if request.model == "judge-2" else None
    settings, memory = config(server, judges=["judge", "judge-2"]), InMemorySink()
    sink = CompositeSink([Broken(), memory, ProgressiveFileSink("out.json", settings, None)])
    assert isinstance(sink, ResultSink)
    sums(3).run_verification(settings, sink=sink)
    assert len(memory.completed_triples()) == 3
    assert "disk on fire" in caplog.text

    server.script = None
    assert len(sums(3).run_verification(settings, sink=sink)) == len(memory.results) == 6
    check_whole(export(), 6)
    assert (server.calls("adder"), server.calls("judge")) == (3, 3)


def test_a_sink_of_ones_own_resumes_on_the_answers_that_it_holds(server):
    memory = InMemorySink()
    sums(2).run_verification(config(server), sink=memory)
    added = sums(2).run_verification(config(server, judges=["judge", "judge-2"]), sink=memory)
    assert ([row.metadata.parsing.model_name for row in added], server.calls("adder")) == (["judge-2"] * 2, 2)


def test_a_progressive_sink_can_be_driven_by_hand(server):
    class Forwarding:
        def __getattr__(self, name):
            return getattr(inner, name)

    settings = config(server, [model(server, "adder", id="tab-free")])
    server.script = lambda request: status(500) if "What is 1" in request.prompt else None
    inner = ProgressiveFileSink("out.json", settings, None)
    sums(3).run_verification(settings, sink=Forwarding())
    assert (inner.completed_count, inner.total_tasks, inner.state_path.exists()) == (2, 3, True)
    server.script = None
    sums(3).run_verification(settings, sink=Forwarding())
    check_whole(export(), 3)
    assert os.listdir() == ["out.json"]


def test_what_a_sink_already_holds_is_exported_unless_it_is_stale(server):
    memory, settings = InMemorySink(), config(server)
    sums(3).run_verification(settings, question_ids=["q1"], sink=memory)
    with pytest.raises(ValueError, match="has another system_prompt"):
        sums(3).run_verification(config(server, [model(server, "adder", system_prompt="Guess.")]), sink=memory)
    sums(3).run_verification(settings, sink=CompositeSink([ProgressiveFileSink("out.json", settings, None), memory]))
    check_whole(export(), 3)
    assert (server.calls(), len(memory.results)) == (6, 3)
