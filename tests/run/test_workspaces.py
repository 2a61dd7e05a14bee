"""Runs in which an agent writes files, judges read them, and they are captured."""

import asyncio
import json
import os
import re
from pathlib import Path

import pytest

from karenina import Benchmark
from karenina.benchmark import AgenticProgressiveFileSink
from karenina.exceptions import InputError
from karenina.schemas import VerificationConfig
from tests.support.faults import kill_driver, on_ray
from tests.support.model_server import hang, status, text
from tests.support.runs import check_whole, export, karenina, rows, start, verify_arguments, wait_for
from tests.support.workspaces import ORIGINAL, PRODUCED, agentic_preset, deep, files_in, tasks, working

CAPTURE = ["--workspace-output-mode", "produced", "--workspace-output-exclude", "*.log"]
UNTOUCHED = {name.removeprefix("task/"): content for name, content in ORIGINAL.items()}

pytestmark = pytest.mark.usefixtures("folder")


def configured(server, **others):
    server.script = working
    return VerificationConfig.from_preset(agentic_preset(server, **others))


def entries(folder="workspaces"):
    return json.loads(Path(folder, "manifest.json").read_text())["entries"]


@pytest.mark.slow
def test_two_judges_find_the_file_on_a_worker_node_and_it_is_captured_on_s3(server, s3, cluster):
    tasks(2)
    s3.fs.pipe({f"{s3.url}/root/{name}": content.encode() for name, content in ORIGINAL.items()})
    agentic_preset(server, judges=["judge", "judge-2"])
    server.script = working
    where = ["--ray-address", cluster.address, "--workspace-root", f"{s3.url}/root", *on_ray(2)]
    # The driver's node has no CPU for a lane, and the others have no access to the store.
    karenina(*verify_arguments(*CAPTURE, *where, output=f"{s3.url}/out.json"), env=os.environ | cluster.environment)

    results = json.loads(s3.fs.cat_file(f"{s3.url}/out.json"))["results"]
    assert [row["template"]["verify_result"] for row in results] == [True] * 4
    folders = [f"workspaces/{row['metadata']['question_id']}__{row['metadata']['result_id']}" for row in results]
    captured = {name for name in s3.names() if name.startswith("workspaces/q")}
    assert captured == {f"{folder}/{name}" for folder in folders for name in PRODUCED}
    assert len(json.loads(s3.fs.cat_file(f"{s3.url}/workspaces/manifest.json"))["entries"]) == 4


def test_a_killed_run_resumes_with_the_same_files_and_one_entry_for_each_row(server):
    tasks(3)
    agentic_preset(server, judges=["judge", "judge-2"])
    server.script = lambda request: hang() if request.model == "judge-2" else working(request)
    manifest = Path("workspaces/manifest.jsonl")
    with start(*verify_arguments(*CAPTURE, "--progressive-save", *on_ray(3))) as run:
        wait_for(lambda: manifest.exists() and manifest.read_text().count("\n") == 3)
        kill_driver(run, server, 0)
    manifest.write_text(manifest.read_text()[:-40])
    server.script = working

    Path("task/notes.txt").write_text("edited")
    assert '"task" have changed' in karenina("verify", "--resume", "out.json.state", code=1).stderr
    Path("task/notes.txt").write_text(ORIGINAL["task/notes.txt"])
    karenina("verify", "--resume", "out.json.state", "--engine", "inline")

    check_whole(export(), 6)
    assert all(row["template"]["verify_result"] for row in rows())
    assert server.calls("writer") == 3 * 2
    assert sorted(entry["result_id"] for entry in entries()) == sorted(row["metadata"]["result_id"] for row in rows())
    assert [json.loads(line) for line in manifest.read_text().splitlines()] == entries()
    assert {(entry["status"], entry["copied_file_count"]) for entry in entries()} == {("captured", 2)}
    assert all(set(files_in(entry["destination"])) == PRODUCED for entry in entries())
    assert files_in("task") == UNTOUCHED


def test_a_full_capture_has_the_originals_manifest(server, samples):
    benchmark = tasks(1)
    benchmark.set_workspace_root(".")
    benchmark.run_verification(configured(server, workspace_output_mode="full", workspace_output_dir="kept"))
    [entry] = entries("kept")
    assert set(entry) == set(entries(samples / "workspaces")[1])
    assert set(files_in(entry["destination"])) == {*PRODUCED, "out/run.log", "data/kept.txt"}


def test_originals_change_only_if_copying_is_off_and_copies_stay_only_if_asked(server):
    tasks(1)
    benchmark = Benchmark.load("sums.jsonld")
    benchmark.run_verification(configured(server, workspace_cleanup=False, replicate_count=2))
    copies = sorted(Path().glob("task_run_*_rep?"))
    assert [files_in(copy)["notes.txt"] for copy in copies] == ["done", "done"]
    assert files_in("task") == UNTOUCHED
    benchmark.run_verification(configured(server, workspace_copy=False))
    assert files_in("task") == files_in(copies[0])
    assert not os.listdir(os.environ["TMPDIR"])


def test_bad_workspaces_are_refused_before_any_call(server):
    with pytest.raises(InputError, match=r'question "q0": its workspace_path "../x" should name a folder inside'):
        tasks(1, workspace="../x").run_verification(configured(server))
    said = karenina(*verify_arguments(*CAPTURE, output="out.csv"), code=1).stderr
    assert said == "Error: --workspace-output-dir is required when workspace capture is enabled without JSON output\n"
    tasks(1)
    assert "is inside its workspace" in karenina(*verify_arguments("--dry-run", output="task/out.json"), code=1).stderr
    assert server.calls() == 0


def test_a_new_judge_does_not_fail_an_answer_whose_files_are_gone(server, caplog):
    tasks(1)
    benchmark = Benchmark.load("sums.jsonld")
    prior = benchmark.run_verification(configured(server))
    extended = benchmark.extend_template(prior, configured(server, judges=["judge", "judge-2"]))
    assert [row.outcome for row in extended] == ["passed", "unscored"]
    assert server.calls("judge-2") == 0
    assert "a reused answer has no workspace" in caplog.text


def test_the_agentic_sink_leaves_a_timeout_and_an_unread_answer_for_the_next_resume(server):
    benchmark, config = tasks(2), configured(server)
    config.answering_models[0].agent_timeout = 5

    async def failing(request):
        if request.model == "writer" and "0 plus" in request.prompt:
            await asyncio.sleep(5)
        return text("no JSON") if request.model == "judge" and not request.tools else working(request)

    def run():
        sink = AgenticProgressiveFileSink("out.json", config, "sums.jsonld", trace_output_dir="traces")
        return benchmark.run_verification(config, sink=sink)

    server.script = failing
    assert [(row.outcome, row.metadata.failure.category) for row in run()] == [
        ("pending", "timeout"),
        ("pending", "parsing"),
    ]
    assert server.calls("writer") == 1 + 2
    assert "ran out of time" in Path("traces/q0/answering_trace.txt").read_text()
    server.script = working
    assert [row.outcome for row in run()] == ["passed", "passed"]
    assert server.calls("writer") == 3 + 2
    assert "The sum is 2" in Path("traces/q1/investigation_trace.txt").read_text()
    assert not Path("out.json.state").exists()


def test_the_turns_before_an_outage_count_against_the_budget(server):
    benchmark = tasks(1)
    priced = {"input_price": 1000, "output_price": 1000}
    config = configured(server, max_cost=0.2).model_dump(exclude={"db_config"})
    models = {
        "answering_models": [deep(server, "writer", **priced)],
        "parsing_models": [deep(server, "judge", **priced)],
    }
    config = VerificationConfig(**config | models)
    server.script = lambda request: status(500) if request.tool_results else working(request)
    sink = AgenticProgressiveFileSink("out.json", config, "sums.jsonld")
    [row] = benchmark.run_verification(config, sink=sink)
    assert row.outcome == "pending"
    assert re.search(r"Tool Calls:\n  write_file", row.template.raw_llm_response)
    paid = server.calls()
    benchmark.run_verification(config, sink=sink)
    assert sum(not request.tool_results for request in server.requests) == 2
    assert server.calls() == paid
