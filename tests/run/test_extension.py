"""Extending and regrading."""

import json
import shutil
from pathlib import Path

import pytest

from karenina import Benchmark
from karenina.benchmark import InMemorySink, ProgressiveFileSink
from karenina.replay import ReplayStore
from karenina.schemas import LLMRubricTrait, MetricRubricTrait, RegexRubricTrait, Rubric, VerificationResultSet
from tests.support.faults import kill_driver, on_ray
from tests.support.model_server import status
from tests.support.runs import (
    check_whole,
    config,
    export,
    karenina,
    model,
    preset,
    rows,
    start,
    sum_template,
    sums,
    verify_arguments,
    wait_for,
)

pytestmark = pytest.mark.usefixtures("folder")

TAGGED = RegexRubricTrait(name="tagged", pattern=r"\[ref:")
CLEAR = LLMRubricTrait(name="clear", description="It is clear.", kind="boolean")


def bought(server):
    """The answer calls and the judge calls since this was last asked."""
    judged = sum(call.model.startswith("judge") for call in server.requests)
    counts = server.calls() - judged, judged
    server.counted, before = counts, getattr(server, "counted", (0, 0))
    return counts[0] - before[0], counts[1] - before[1]


def extension(words, *more, prior="prior.json", output="out.json"):
    return [*words.split(), prior, "sums.jsonld", "--preset", "preset.json", "--output", output, *more]


def with_rubric(benchmark, *traits):
    benchmark.set_global_rubric(Rubric.from_traits(traits))
    benchmark.save("sums.jsonld")
    return benchmark


def test_each_axis_buys_only_what_is_new(server):
    benchmark = sums(5)
    prior = benchmark.run_verification(config(server), run_name="first")
    before = prior.model_dump()
    bought(server)

    judged = benchmark.extend_template(prior, config(server, judges=["judge-wrong"]), run_name="second")
    assert bought(server) == (0, 5)
    assert [row.template.verify_result for row in judged] == [True] * 5 + [False] * 5
    assert {row.metadata.run_name for row in judged} == {"second"}

    assert len(benchmark.extend_template(prior, config(server, replicate_count=3))) == 15
    assert (bought(server), prior.model_dump()) == ((10, 10), before)


def test_all_axes_at_once_on_ray_equal_a_joint_run(server):
    sums(6, "sums.jsonld")
    preset(server)
    karenina(*verify_arguments(output="prior.json"))
    untouched = Path("prior.json").read_bytes()
    preset(server, ["adder", "adder-wrong"], ["judge", "judge-wrong"], replicate_count=3)
    bought(server)
    done = karenina(*extension("extend template", *on_ray(4)))
    assert "Reuses 6 rows unchanged and 6 answers. Buys 30 answers and 66 judge calls." in done.stdout
    assert bought(server) == (30, 66)
    check_whole(export(), 72)
    assert rows()[:6] == [row | {"metadata": row["metadata"] | {"replicate": 1}} for row in rows("prior.json")]
    assert "Nothing was called" in karenina(*extension("extend template")).stdout
    assert "is also an input" in karenina(*extension("extend template", output="prior.json"), code=1).stderr
    assert Path("prior.json").read_bytes() == untouched

    def shape(path):
        loaded = VerificationResultSet.model_validate_json(Path(path).read_text())
        return {row.task_key: row.outcome for row in loaded}

    karenina(*verify_arguments(output="joint.json"))
    assert shape("out.json") == shape("joint.json")


def test_a_failed_answer_is_bought_and_a_lost_one_is_an_error(server):
    server.script = lambda call: status(400, "context length exceeded") if "What is 0" in call.prompt else None
    benchmark, two = sums(3), config(server, judges=["judge", "judge-2"])
    prior = benchmark.run_verification(config(server))
    server.script = None
    bought(server)
    assert [row.outcome for row in benchmark.extend_template(prior, two)] == ["unscored"] + ["passed"] * 5
    assert bought(server) == (1, 3)

    for row in prior:
        row.template.raw_llm_response = ""
    with pytest.raises(ValueError, match="2 of its 3 rows were graded but no longer hold their answer"):
        benchmark.extend_template(prior, two)


def test_misfits_are_named_before_any_call(server):
    benchmark = with_rubric(sums(2), TAGGED)
    prior = benchmark.run_verification(config(server, replicate_count=2, evaluation_mode="template_and_rubric"))
    bought(server)

    def refused(extend, message, rows=prior, **settings):
        with pytest.raises(ValueError, match=message):
            extend(rows, config(server, **{"replicate_count": 2} | settings))

    template, rubric = benchmark.extend_template, benchmark.extend_rubric
    refused(template, "is empty", VerificationResultSet(results=[]))
    refused(template, "several rows", VerificationResultSet(results=prior.results * 2))
    refused(template, "replay_store", replay_store=ReplayStore())
    refused(template, 'answering_models lacks "openai_endpoint:adder"', answerers=["other"])
    refused(template, "must be at least 2", replicate_count=1)
    refused(template, "adder.* had another temperature", answerers=[model(server, "adder", temperature=1)])
    refused(template, "the run had another abstention_enabled", abstention_enabled=True)
    refused(sums(1).extend_template, 'is not of the benchmark "sums", which lacks "q1"')
    refused(rubric, 'already has the traits "tagged"')
    refused(rubric, "template_and_rubric", evaluation_mode="template_and_rubric")
    refused(rubric, "must be 2", replicate_count=3)
    refused(rubric, 'no rows of "openai_endpoint:other"', answerers=["adder", "other"])
    refused(sums(2).extend_rubric, "no global or question rubric")
    metric = MetricRubricTrait(name="cover", metrics=["recall"], tp_instructions=["a"])
    refused(with_rubric(sums(2), metric).extend_rubric, 'metric traits .* "cover"')
    benchmark.update_template("q1", sum_template(9))
    refused(template, 'the templates of "q1" have changed')
    assert bought(server) == (0, 0)


def test_a_rubric_is_added_beside_the_old_scores_and_verdicts(server):
    benchmark, settings = with_rubric(sums(3), CLEAR), config(server, ["adder-wrong"])
    prior = benchmark.extend_rubric(benchmark.run_verification(settings), settings)
    assert bought(server) == (3, 6)
    assert prior[0].template.usage_metadata["total"]["input_tokens"] == 300

    sink = InMemorySink()
    merged = with_rubric(benchmark, TAGGED).extend_rubric(prior, settings, question_ids=["q1"], sink=sink)
    assert [row.rubric.get_all_trait_scores() for row in merged] == [
        {"clear": True},
        {"clear": True, "tagged": True},
        {"clear": True},
    ]
    assert ({row.outcome for row in merged}, sink.results, bought(server)) == ({"wrong"}, [merged[1]], (0, 0))
    assert all(row.rubric.regex_trait_scores for row in benchmark.extend_rubric(prior, settings, sink=sink))


def test_regrading_asks_the_judge_only_what_it_has_not_been_asked(server):
    benchmark = with_rubric(sums(4), CLEAR)
    benchmark.update_template("q1", sum_template(99))
    benchmark.save("sums.jsonld")
    preset(server, evaluation_mode="template_and_rubric", abstention_enabled=False)
    karenina(*verify_arguments(output="prior.json"))
    bought(server)

    benchmark.update_template("q1", sum_template(2))
    benchmark.save("sums.jsonld")
    said = karenina(*extension("regrade", *on_ray(2))).stdout
    assert "Reuses 3 rows unchanged and 1 answer. Buys 0 answers and 0 judge calls, and up to 2 where" in said
    assert "1 verdict flipped. question answerer judge was now What is 1 plus 1? adder judge wrong passed" in " ".join(
        said.split()
    )
    assert [new == old for new, old in zip(rows(), rows("prior.json"), strict=True)] == [True, False, True, True]
    assert (rows()[1]["rubric"]["llm_trait_scores"], bought(server)) == ({"clear": True}, (0, 0))

    benchmark.update_template("q2", sum_template(3).replace("The sum", "The total"))
    benchmark.save("sums.jsonld")
    assert "0 verdicts flipped" in karenina(*extension("regrade", prior="out.json", output="again.json")).stdout
    assert bought(server) == (0, 1)


def test_regrading_reruns_the_rows_that_failed(server):
    server.script = lambda call: status(500) if "What is 1" in call.prompt and call.model == "judge" else None
    benchmark, settings = sums(2), config(server, max_requeue_count=1)
    prior = benchmark.run_verification(settings)
    server.script = None
    bought(server)
    assert [row.outcome for row in benchmark.regrade(prior, settings)] == ["passed"] * 2
    assert bought(server) == (0, 1)


@pytest.mark.parametrize(
    ("kind", "where"), [("template", "local"), pytest.param("rubric", "remote", marks=pytest.mark.slow)]
)
def test_an_extension_that_is_killed_resumes_from_the_command_line(request, server, kind, where):
    place = request.getfixturevalue(where)
    with_rubric(sums(120), CLEAR)
    preset(server)
    karenina(*verify_arguments("--async-workers", "32", output="prior.json"))
    preset(server, judges=["judge", "judge-2"] if kind == "template" else ["judge"])
    server.latency = 0.3
    with start(*extension(f"extend {kind}", *on_ray(4), output=place.output)) as run:
        wait_for(lambda: server.calls() >= 240 + 60)
        allowance = kill_driver(run, server, place.flush_seconds)

    # The journal holds all that it needs of both.
    Path("prior.json").unlink()
    sums(120, "sums.jsonld")
    server.latency = 0
    karenina("verify", "--resume", place.state, "--engine", "inline")
    check_whole(place.export(), 240 if kind == "template" else 120)
    assert {bool(row["rubric"]) for row in place.export()["results"]} == {kind == "rubric"}
    assert (server.calls("adder"), place.names()) == (120, ["out.json"])
    assert server.calls() - 360 <= allowance


def test_a_rubric_that_was_never_saved_is_resumed(server):
    benchmark, settings = sums(2, "sums.jsonld"), config(server)
    prior = benchmark.run_verification(settings)
    benchmark.add_question_rubric_trait("q1", CLEAR)
    server.script = lambda call: status(401)
    benchmark.extend_rubric(prior, settings, sink=ProgressiveFileSink("out.json", settings, "sums.jsonld"))
    server.script = None
    karenina("verify", "--resume", "out.json.state")
    assert [row["rubric"] and row["rubric"]["llm_trait_scores"] for row in rows()] == [None, {"clear": True}]


def test_an_export_of_the_original_extends_both_ways(server, samples):
    shutil.copy(samples / "cli_results.json", "prior.json")
    settings = json.loads((samples / "preset_endpoint.json").read_text().replace("http://127.0.0.1:8765", server.url))
    Path("preset.json").write_text(json.dumps(settings))
    with_rubric(Benchmark.load(samples / "basic.jsonld"), TAGGED)
    karenina(*extension("extend rubric"))
    assert [row["rubric"]["regex_trait_scores"] for row in rows()] == [{"states_sum": True, "tagged": True}] * 12

    karenina(*extension("extend template", "--parsing-model", "judge-2", output="judged.json"))
    check_whole(export("judged.json"), 24)
    assert (rows("judged.json")[:12], bought(server)) == (rows("prior.json"), (0, 12))


def test_regrading_keeps_the_priors_checks_and_what_was_paid_for(server):
    benchmark, checked = sums(2), config(server, sufficiency_enabled=True)
    prior = with_rubric(benchmark, CLEAR).extend_rubric(benchmark.run_verification(checked), checked)
    bought(server)
    with pytest.raises(ValueError, match="graded with sufficiency_enabled"):
        benchmark.regrade(prior, config(server))
    with pytest.raises(ValueError, match="would erase"):
        benchmark.regrade(prior, checked.model_copy(update={"evaluation_mode": "rubric_only"}))

    benchmark.update_template("q0", sum_template(7))
    unchecked = benchmark.regrade(prior, config(server, sufficiency_enabled=False))
    assert [(row.outcome, row.rubric.llm_trait_scores) for row in unchecked] == [
        ("wrong", {"clear": True}),
        ("passed", {"clear": True}),
    ]
    assert "rubric_evaluation" in unchecked[0].template.usage_metadata
    again = benchmark.regrade(unchecked, checked.model_copy(update={"evaluation_mode": "template_and_rubric"}))
    assert (again[0].template.sufficiency_detected, bought(server)) == (True, (0, 0))
