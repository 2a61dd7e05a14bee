"""What a release stored opens, whole, in every later one. `record.py` made the files, and they never change."""

import csv
import io
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from unittest.mock import ANY

import pyarrow.parquet as parquet
import pytest
from typer.testing import CliRunner

from karenina import Benchmark
from karenina.analysis import load_report
from karenina.benchmark import DBSink, ResultsIOManager, VerificationConfig
from karenina.cli.app import app
from karenina.replay import ReplayStore
from tests.support.batch_server import Job
from tests.support.scenarios import characters, check_conversations
from tests.support.workspaces import files_in, working

OUTCOMES = [("q0", "passed"), ("q1", "passed"), ("q2", "wrong")]

load = ResultsIOManager.load_result_set_from_json


RELEASES = ["1.0", "1.1"]
since_1_1 = pytest.mark.parametrize("stored", RELEASES[1:], indirect=True)


@pytest.fixture(autouse=True, params=RELEASES)
def stored(folder, request):
    shutil.copytree(Path(__file__).with_name(request.param), folder, dirs_exist_ok=True)


def read(path):
    return json.loads(Path(path).read_text(encoding="utf-8"))


def cells(text):
    return list(csv.DictReader(io.StringIO(text, newline="")))


def as_stored(rows):
    return [json.loads(row.model_dump_json()) for row in rows]


def outcomes(rows):
    return [(row.metadata.question_id, row.outcome) for row in rows]


def check_kept(then, now, where="$"):
    """All that was stored is still there. A later release may add keys."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert key in now, f"{where}.{key} is lost"
            check_kept(value, now[key], f"{where}.{key}")
    elif isinstance(then, list):
        assert len(now) == len(then), where
        for index, pair in enumerate(zip(then, now, strict=True)):
            check_kept(*pair, f"{where}[{index}]")
    else:
        assert now == then, where


def karenina(*arguments):
    done = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert done.exit_code == 0, done.output


def point_preset_at(server):
    preset = read("preset.json")
    for model in (*preset["config"]["answering_models"], *preset["config"]["parsing_models"]):
        model["endpoint_base_url"] = server.url
    Path("preset.json").write_text(json.dumps(preset))
    return VerificationConfig.from_preset("preset.json")


def resume(server):
    point_preset_at(server)
    karenina("verify", "--resume", "interrupted.json.state", "--preset", "preset.json")
    return load("interrupted.json")


def test_checkpoint():
    benchmark = Benchmark.load("sums.jsonld")
    assert (benchmark.name, benchmark.version, benchmark.creator) == ("sums", "1.2.3", "Zoë")
    assert benchmark.get_all_custom_properties() == {"licence": {"name": "CC0"}}
    first = {
        "question": "What is 0 plus 1?",
        "raw_answer": "1",
        "keywords": ["easy", "größe"],
        "author": {"name": "Ada"},
        "sources": [{"title": "Arithmetic"}],
        "custom_metadata": {"level": 1},
        "few_shot_examples": [{"question": "What is 5 plus 5?", "answer": "10"}],
        "answer_notes": "A whole number",
    }
    check_kept(first, benchmark["q0"])
    assert [(q["id"], q["workspace_path"]) for q in benchmark.get_unfinished_questions()] == [("draft", "task")]
    own = map(benchmark.get_question_rubric, ["q0", "q1", "draft"])
    rubrics = benchmark.get_global_rubric(), benchmark.get_global_dynamic_rubric(), *own
    assert {trait.name: type(trait).__name__ for rubric in rubrics for trait in rubric.traits} == {
        **dict.fromkeys(["clear", "depth", "tone", "steps"], "LLMRubricTrait"),
        **dict.fromkeys(["cites", "digits"], "RegexRubricTrait"),
        "ascii": "CallableRubricTrait",
        "coverage": "MetricRubricTrait",
        "tidy": "AgenticRubricTrait",
    }
    assert benchmark.validate() == (True, "Benchmark is valid")
    check_kept(read("sums.jsonld") | {"dateModified": ANY}, read(benchmark.save("again.jsonld")))


def test_preset():
    config = VerificationConfig.from_preset("preset.json")
    assert [(model.id, model.temperature, model.system_prompt) for model in config.answering_models] == [
        ("adder", 0.5, "Add.")
    ]
    check_kept(read("preset.json")["config"], read(config.save_preset("again", presets_dir=".")["filepath"])["config"])


@pytest.mark.parametrize("name", ["results.json", "results.parquet", "rows.json"])
def test_export(name):
    results = load(name)
    assert outcomes(results) == OUTCOMES
    assert results[0].rubric.llm_trait_scores == {"clear": True, "depth": 1, "tone": 1, "steps.count": 1}
    assert results[1].rubric.metric_trait_scores == {"coverage": {"recall": 1.0}}
    check_kept(read("results.json")["results"], as_stored(results))
    assert [(score.passed, score.scored) for score in load_report(name).scores] == [(2, 3)]


def test_the_tables_keep_their_columns():
    assert load("results.parquet").metadata["job_id"] == read("results.json")["metadata"]["job_id"]
    karenina("export", "results.json", "again.parquet")
    then, now = (parquet.read_table(name).to_pylist() for name in ("results.parquet", "again.parquet"))
    check_kept([line | {"row_json": ANY} for line in then], now)
    karenina("export", "results.parquet", "again.csv")
    then, now = (cells(Path(name).read_text(encoding="utf-8")) for name in ("results.csv", "again.csv"))
    assert [line["success"] for line in then] == ["True", "True", "False"]
    check_kept([line | {"export_timestamp": ANY, "karenina_version": ANY} for line in then], now)
    now = ResultsIOManager.export_to_csv(load("rows.json"), Benchmark.load("sums.jsonld").get_global_rubric())
    check_kept(cells(Path("rows.csv").read_text(encoding="utf-8")), cells(now))


def test_an_export_is_extended_without_buying_its_answers_again(server):
    config = point_preset_at(server)
    config.parsing_models.append(config.parsing_models[0].model_copy(update={"id": "judge-2", "model_name": "judge-2"}))
    extended = Benchmark.load("sums.jsonld").extend_template(load("results.json"), config)
    assert outcomes(extended) == OUTCOMES * 2
    check_kept(read("results.json")["results"], as_stored(extended[:3]))
    assert {request.model for request in server.requests} == {"judge-2"}


def test_an_interrupted_run_buys_only_what_it_lacks(server):
    row = read("interrupted.json.results.jsonl")
    # The checksum belongs to the journal's line, not to the row.
    row.pop("crc32", None)
    answers = [json.loads(line) for line in Path("interrupted.json.answers.jsonl").read_bytes().splitlines()]
    results = resume(server)
    assert outcomes(results) == [("q0", "passed"), ("q1", "passed"), ("q2", "passed")]
    check_kept([row], as_stored(results[:1]))
    assert [row.template.raw_llm_response for row in results[:2]] == sorted(answer["trace"] for answer in answers)
    assert ["2 plus" in request.prompt for request in server.requests if request.model == "adder"] == [True]
    assert not any("0 plus" in request.prompt for request in server.requests)
    assert not list(Path().glob("interrupted.json.*"))


def test_a_judge_finds_the_files_of_a_stored_answer_and_the_capture_grows(server, monkeypatch):
    monkeypatch.chdir("agentic")
    [captured] = read("workspaces/manifest.json")["entries"]
    server.script = working
    assert outcomes([*load("results.json"), *resume(server)]) == OUTCOMES[:2]
    assert server.calls("writer") == 0
    old, new = read("workspaces/manifest.json")["entries"]
    check_kept(captured, old)
    assert files_in(new["destination"]) == {
        "notes.txt": "done",
        "out/result.txt": "The sum is 2",
        "out/run.log": "noise",
    }


def test_replay_store(server):
    config = point_preset_at(server)
    config.replay_store, config.evaluation_mode = ReplayStore.load("replay.json"), "template_only"
    assert outcomes(Benchmark.load("sums.jsonld").run_verification(config)) == OUTCOMES
    assert server.calls() == 0
    config.replay_store.save("again.json")
    check_kept(read("replay.json")["entries"], read("again.json")["entries"])


def test_database():
    def records(table):
        with closing(sqlite3.connect("results.sqlite")) as database:
            database.row_factory = sqlite3.Row
            return [dict(record) for record in database.execute(f"SELECT * FROM {table} ORDER BY question_id")]

    before = records("karenina_results"), records("karenina_templates")
    results = DBSink("results.sqlite").get_result_set()
    check_kept(read("results.json")["results"], as_stored(results))
    # Storing the same run again replaces its records, and adds none.
    templates = Benchmark.load("sums.jsonld").get_finished_templates()
    DBSink("results.sqlite", "sums", run_id="first", templates=templates).store(results)
    check_kept([record | {"result": ANY} for record in before[0]], records("karenina_results"))
    check_kept(before[1], records("karenina_templates"))


@since_1_1
def test_a_conversation_opens_and_is_replayed(server, monkeypatch):
    monkeypatch.chdir("conversation")
    benchmark, results, config = Benchmark.load("sums.jsonld"), load("results.json"), point_preset_at(server)
    check_kept(read("sums.jsonld") | {"dateModified": ANY}, read(benchmark.save("again.jsonld")))
    check_kept(read("results.json")["results"], as_stored(results))
    config.replay_store = ReplayStore.load("replay.json")
    for [run] in (results.scenario_results, benchmark.run_verification(config).scenario_results):
        assert (run.path, run.outcome_results) == (["ask", "push", "insist"], {"held": True, "right": 3})
    assert server.calls() == 0


@since_1_1
def test_an_interrupted_conversation_goes_on_from_its_saved_turns(server, monkeypatch):
    monkeypatch.chdir("conversation")
    server.script = characters
    assert [row.outcome for row in resume(server)] == ["passed"] * 3
    check_conversations(read("interrupted.json"), 1)
    assert (server.calls("adder"), server.calls("judge")) == (1, 2)


@since_1_1
def test_an_interrupted_run_of_a_sheet_buys_only_what_it_lacks(server, monkeypatch):
    monkeypatch.chdir("sheet")
    assert [row.outcome for row in resume(server)] == ["passed"] * 2
    assert ["1 plus" in request.prompt for request in server.requests] == [True]


@since_1_1
def test_a_batch_that_was_sent_is_collected_and_not_sent_again(batches, monkeypatch):
    monkeypatch.chdir("batched")
    batches.jobs.append(Job(**read("provider.json")))
    assert [row.outcome for row in resume(batches)] == ["passed"] * 3
    assert sorted(model for model, _ in batches.bought().elements()) == ["adder"] * 2 + ["judge"] * 2
    assert [job.lines[0]["body"]["model"] for job in batches.jobs] == ["adder", "judge"]
