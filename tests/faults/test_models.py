"""A model is down, flaky, or refuses us."""

import os
import random
import shutil
from pathlib import Path

import pytest

from tests.support.faults import on_ray
from tests.support.model_server import drop, hang, status
from tests.support.runs import check_whole, export, karenina, model, preset, rows, sums


def test_answers_wait_for_a_judge_that_is_down(server, local):
    sums(30, "sums.jsonld")
    preset(server, judges=["judge", "judge-down"], max_requeue_count=1)
    server.script = lambda call: status(503) if call.model == "judge-down" else None
    karenina(*local.command(8, engine="inline"))
    assert (server.calls("adder"), export()["metadata"]["job_summary"]["is_complete"]) == (30, False)

    # From another folder, with everything moved, and with the journal as a run leaves it just before its export.
    server.script = None
    Path("out.json").unlink()
    shutil.copytree(".", "../moved")
    Path("sums.jsonld").unlink()
    Path("../moved/out.json").mkdir()
    assert "is a folder" in karenina("verify", "--resume", "../moved/out.json.state", code=1).stderr
    Path("../moved/out.json").rmdir()
    os.link("../moved/out.json.results.jsonl", "rows")
    karenina("verify", "--resume", "../moved/out.json.state", *on_ray(3))
    check_whole(export("../moved/out.json"), 60)
    assert (server.calls("adder"), server.calls("judge")) == (30, 30)

    calls = server.calls()
    Path("rows").replace("out.json.results.jsonl")
    done = karenina("verify", "../moved/sums.jsonld", "--resume", "out.json.state", *on_ray(3))
    assert ("60 saved, 0 to run" in done.stdout, server.calls()) == (True, calls)
    assert rows() == rows("../moved/out.json")


@pytest.mark.slow
def test_a_flaky_server_leaves_nothing_pending(server, local):
    chance, hung = random.Random(0), []

    def flaky(call):
        if "What is 7 plus" in call.prompt and not hung:
            hung.append(call)
            return hang()
        draw = chance.random()
        return status(chance.choice([500, 502, 503])) if draw < 0.1 else drop() if draw < 0.12 else None

    sums(1000, "sums.jsonld")
    preset(server, judges=["judge", "judge-2"], request_timeout=4)
    server.script = flaky
    karenina(*local.command(32, "--strict"))
    check_whole(export(), 2000)
    assert export()["metadata"]["job_summary"]["successful_count"] == 2000
    timed_out = {row["metadata"]["question_id"] for row in rows() if row["metadata"]["retry_counts"]["timeout"]["used"]}
    assert timed_out == {"q7"}


def test_a_refused_key_or_spent_credit_stops_that_model_and_no_key_is_written(server, local, monkeypatch):
    marker = "sk-marker-4f1c9a7e2b"
    broke = {"error": {"message": "You exceeded your current quota", "type": "insufficient_quota"}}

    def refusing(call):
        if call.model == "locked":
            return status(401, f"Incorrect API key provided: {marker}-1")
        return status(429, broke) if call.model == "judge-broke" and server.calls("judge-broke") > 10 else None

    sums(40, "sums.jsonld")
    answerers = ["adder", model(server, "locked", endpoint_api_key=f"{marker}-1")]
    judges = ["judge", model(server, "judge-broke", extra_kwargs={"default_headers": {"x-api-key": f"{marker}-2"}})]
    preset(server, answerers, judges, path="../keys.json")
    monkeypatch.setenv("KARENINA_ENDPOINT_API_KEY", f"{marker}-3")
    server.script, server.latency = refusing, 0.05
    done = karenina(*local.command(6, "--preset", "../keys.json"), code=1)
    [locked, spent] = done.stderr.splitlines()
    assert locked.startswith('Error: answerer "openai_endpoint:locked" was stopped')
    assert spent.startswith('Error: judge "openai_endpoint:judge-broke" was stopped')
    assert server.calls("locked") <= 6
    assert server.calls("judge-broke") <= 10 + 6
    assert (server.calls("adder"), server.calls("judge")) == (40, 40)

    folders = [".", os.environ["TMPDIR"], os.environ["RAY_TMPDIR"], os.environ["HOME"] + "/.ray"]
    written = [path for folder in folders for path in Path(folder).rglob("*") if path.is_file()]
    assert len(written) > 20
    assert not [path for path in written if marker.encode() in path.read_bytes()]
    assert marker not in done.said

    server.script = None
    karenina("verify", "--resume", local.state, "--preset", "../keys.json", "--engine", "inline")
    check_whole(export(), 160)
    assert server.calls("adder") == 40
    last = {call.model: call.headers for call in server.requests}
    assert (last["locked"]["authorization"], last["judge-broke"]["x-api-key"]) == (f"Bearer {marker}-1", f"{marker}-2")
