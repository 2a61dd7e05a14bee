"""What the tutorials of biocypher/karenina call."""

import json
import logging
from datetime import datetime

import pytest

from karenina import Benchmark, DBConfig
from karenina.adapters.manual.traces import ManualTraces
from karenina.analysis import load_report
from karenina.benchmark import ResultsIOManager
from karenina.benchmark.task_eval import TaskEval
from karenina.exceptions import InputError
from karenina.schemas import (
    CallableRubricTrait,
    FewShotConfig,
    LLMRubricTrait,
    MetricRubricTrait,
    RegexRubricTrait,
    Rubric,
    VerificationConfig,
    VerificationResultSet,
)
from karenina.schemas.verification import VerificationResultDeepJudgment
from tests.support.result_rows import make_row, marked
from tests.support.runs import config, sum_template, sums

pytestmark = pytest.mark.usefixtures("folder")


def test_traits_say_what_they_can_score():
    def llm(kind, **settings):
        return LLMRubricTrait(name="t", kind=kind, **settings)

    tone, values = llm("literal", classes={"curt": "Curt.", "kind": "Kind."}), [True, -1, 0, 1, 5, 6, "1"]
    taken = [
        [value for value in values if trait.validate_score(value)] for trait in (llm("boolean"), llm("score"), tone)
    ]
    assert repr(taken) == "[[True], [1, 5], [-1, 0, 1]]"
    assert (tone.get_class_names(), llm("score").get_class_names()) == (["curt", "kind"], [])
    assert (tone.get_class_index("kind"), tone.get_class_index("rude")) == (1, -1)
    metric = {"name": "m", "metrics": ["f1"], "tp_instructions": ["a"], "tn_instructions": ["b"]}
    assert MetricRubricTrait(**metric).get_required_buckets() == {"tp", "fn", "fp"}
    assert "tn" in MetricRubricTrait(**metric, evaluation_mode="full_matrix").get_required_buckets()
    with pytest.warns(UserWarning, match="runs the code"):
        assert CallableRubricTrait.from_callable("c", str.isupper, "boolean").deserialize_callable()("A")
    with pytest.warns(UserWarning, match="runs the code"), pytest.raises(RuntimeError, match="cannot be loaded"):
        CallableRubricTrait(name="c", kind="boolean", callable_code=b"x").deserialize_callable()


def test_a_task_shows_its_logs_and_counts_traits_by_their_better_end(server):
    task = TaskEval("t")
    task.log("The sum is 2.", step_id="add")
    task.log_trace("Done.", target="global")
    task.add_template(sum_template(2))
    worst = CallableRubricTrait.from_callable("depth", lambda _: 1, "score", min_score=1, max_score=5)
    absent = RegexRubricTrait(name="swears", pattern="damn", higher_is_better=False)
    task.add_rubric(Rubric.from_traits([worst, absent]))
    task.add_rubric(Rubric.from_traits([absent]), step_id="add")
    assert [event.trace_messages is None for event in task.global_logs] == [True, False]
    assert {step: len(events) for step, events in task.step_logs.items()} == {"add": 1}

    result = task.evaluate(config(server))
    assert datetime.fromisoformat(result.timestamp).year >= 2026
    assert result.global_eval.get_summary_stats() == {
        "traces_total": 1,
        "traces_passed": 1,
        "results_total": 1,
        "success_rate": 100,
        "template_verification_total": 1,
        "template_verification_passed": 1,
        "rubric_traits_total": 2,
        "rubric_traits_passed": 1,
    }
    assert result.per_step["add"].get_summary_stats()["traces_passed"] == 1
    assert result.global_eval.format_verification_results(indent="> ").startswith(
        "> template_1: passed\n>   read: total=2"
    )
    assert "logs" not in json.loads(result.export_json(include_logs=False))["global_eval"]


def test_views_filter_and_sum_up_their_rows():
    rubric = {"llm_trait_scores": {"kind": True}, "regex_trait_scores": {"cites": False}}
    scored = make_row(
        "q9", answerer="large", rubric=rubric, embedding_check_performed=True, embedding_similarity_score=0.5
    )
    scored.deep_judgment = VerificationResultDeepJudgment(deep_judgment_performed=True)
    results = VerificationResultSet(results=[*marked("+-?"), scored])
    templates = results.get_template_results()
    assert [row.metadata.question_id for row in templates.filter(question_ids=[], failed_only=True)] == ["q1"]
    assert list(templates.filter(answering_models=["openai_endpoint:large"], passed_only=True)) == [scored]
    assert templates.get_template_summary() == {
        "num_results": 3,
        "num_questions": 3,
        "num_passed": 2,
        "num_failed": 1,
        "pass_rate": 2 / 3,
        "num_with_embedding": 1,
        "num_with_regex": 0,
        "num_with_abstention": 0,
    }
    assert templates.aggregate_embedding_scores() == {"q9": 0.5}
    summary = results.get_rubrics_results().get_trait_summary()
    assert (summary["num_results"], summary["llm_traits"], summary["regex_traits"]) == (1, ["kind"], ["cites"])
    assert results.get_judgment_results().get_results_with_judgment() == [scored]
    assert (scored.rubric.get_trait_by_name("cites"), scored.rubric.get_trait_by_name("x")) == ((False, "regex"), None)


def test_a_config_is_made_from_overrides(server):
    def models(made):
        return [
            (m.id, m.model_name, m.model_provider, m.temperature) for m in made.answering_models + made.parsing_models
        ]

    new = VerificationConfig.from_overrides(
        answering_model="claude-x", parsing_model="gpt-x", parsing_id="j", abstention=True
    )
    assert models(new) == [("claude-x", "claude-x", "anthropic", 0.1), ("j", "gpt-x", "openai", 0.1)]
    changes = {"temperature": 0, "async_workers": 7, "abstention": None, "deep_judgment_rubric_max_excerpts": 2}
    changed = VerificationConfig.from_overrides(new, answering_model="gpt-y", **changes)
    assert models(changed) == [("gpt-y", "gpt-y", "openai", 0), ("j", "gpt-x", "openai", 0)]
    assert (changed.async_max_workers, changed.abstention_enabled, new.async_max_workers) == (7, True, 2)
    assert changed.deep_judgment_rubric_max_excerpts_default == 2
    with pytest.raises(InputError, match="abstension"):
        VerificationConfig.from_overrides(abstension=True)

    traces = ManualTraces(benchmark := sums(1))
    traces.register_trace("What is 0 plus 1?", "The sum is 1.", map_to_id=True)
    [row] = benchmark.run_verification(VerificationConfig.from_overrides(config(server), manual_traces=traces))
    assert (row.outcome, server.calls("adder")) == ("passed", 0)


def test_examples_are_chosen_by_index_hash_or_number(server):
    pool = [{"question": f"Q{n}?", "answer": str(n)} for n in range(4)]
    by_hash = FewShotConfig.from_hash_selections({"q": [FewShotConfig.generate_example_hash("Q2?"), "absent"]})
    by_index, by_number = (
        FewShotConfig.from_index_selections({"q": [3, 9]}),
        FewShotConfig.k_shot_for_questions({"q": 1}),
    )
    assert by_hash.resolve_examples_for_question(question_id="q", available_examples=pool) == [pool[2]]
    assert by_index.resolve_examples_for_question("q", pool) == [pool[3]]
    assert by_index.validate_selections({"q": pool}) == ['question "q": it has no example 9']
    assert [(own.mode, own.k) for own in map(by_number.get_effective_config, "qr")] == [("k-shot", 1), ("k-shot", 3)]
    run = config(server, few_shot_config=by_number)
    assert (run.get_few_shot_config(), run.is_few_shot_enabled()) == (by_number, True)
    assert not config(server).is_few_shot_enabled()


def test_a_benchmark_gives_its_questions_and_its_health():
    benchmark = sums(4)
    benchmark.update_question_metadata("q1", author={"name": "Ada"}, keywords=["easy", "sum"])
    benchmark.set_question_rubric("q1", Rubric.from_traits([RegexRubricTrait(name="r", pattern="x")]))
    question = benchmark.get_question_as_object("q1")
    question.raw_answer = "changed"
    assert (question.question_rubric.traits[0].name, benchmark["q1"].acceptedAnswer.text) == ("r", "2")
    assert [(item.id, item.text, item["id"]) for item in benchmark[:1]] == [("q0", "What is 0 plus 1?", "q0")]
    assert benchmark[0].hasPart.text == benchmark.get_template("q0")
    found = benchmark.get_questions_by_author("Ada"), benchmark.get_questions_with_rubric()
    assert [
        [item["id"] for item in each] for each in (*found, benchmark.filter_by_metadata("keywords", "easy", "in"))
    ] == [["q1"]] * 3
    assert (benchmark.get_health_report()["health_score"], benchmark.toggle_finished("q0")) == (100, False)
    health = benchmark.get_health_report()
    assert (health["health_score"], health["health_status"], len(health["recommendations"])) == (82, "good", 1)
    assert (health["readiness"]["all_finished"], benchmark.check_readiness()["unfinished_count"]) == (False, 1)
    assert Benchmark.create("none").get_health_report()["health_status"] == "critical"
    with pytest.raises(ValueError, match="absent"):
        benchmark.toggle_finished("absent")


def test_a_database_takes_its_options(server, caplog):
    remote = DBConfig(storage_url="postgresql+psycopg://host/name", pool_size=2)
    assert (remote.dialect, remote.is_sqlite, remote.pool["pool_size"]) == ("postgresql", False, 2)
    assert (DBConfig(storage_url="a.db", pool_size=2).pool, DBConfig(storage_url="sqlite:///a.db").is_sqlite) == (
        {},
        True,
    )
    with pytest.raises(ValueError, match="cannot be off"):
        DBConfig(auto_commit=False)
    with pytest.raises(InputError, match="auto_create is off"):
        sums(1).run_verification(config(server, db_config=DBConfig(storage_url="a.db", auto_create=False)))
    assert server.calls() == 0
    engine_log = logging.getLogger("sqlalchemy.engine.Engine")
    try:
        sums(1).run_verification(config(server, db_config=DBConfig(storage_url="a.db", auto_create=True, echo=True)))
    finally:
        engine_log.handlers.clear()
    assert "CREATE TABLE" in caplog.text


def test_traits_that_have_nothing_to_run_load_and_get_no_score(samples, server):
    Benchmark.load(samples / "no_callable_code.jsonld").save("again.jsonld")
    rows = Benchmark.load("again.jsonld").run_verification(config(server, evaluation_mode="template_and_rubric"))
    warnings = " ".join(warning for row in rows for warning in row.metadata.warnings)
    assert {row.outcome for row in rows} <= {"passed", "wrong"}
    assert not any(row.rubric.regex_trait_scores or row.rubric.callable_trait_scores for row in rows)
    assert ("has no pattern" in warnings, "has no function" in warnings) == (True, True)


def test_every_turn_of_an_exported_scenario_is_counted_and_its_results_are_kept(samples):
    export = samples / "scenarios" / "looping.export.json"
    report = load_report(export)
    assert (report.rows, [(score.passed, score.scored) for score in report.scores]) == (8, [(1, 1), (1, 3), (0, 4)])
    assert len(ResultsIOManager.load_result_set_from_json(export).scenario_results) == 3
