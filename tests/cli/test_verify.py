import csv
import json
import os
import pty
import shutil
import subprocess
from pathlib import Path

import pytest
from typer.main import get_command

from karenina.cli.app import app
from karenina.encoding import md5_hex
from tests.support.model_server import status, text
from tests.support.runs import COMMAND, check_whole, export, karenina, model, preset, rows, sums, verify_arguments

pytestmark = pytest.mark.usefixtures("folder")


@pytest.fixture
def ready(server, folder):
    sums(4, "sums.jsonld")
    preset(server)


def test_a_run_says_what_it_did(server):
    sums(3, "sums.jsonld")
    preset(server, ["adder", "adder-wrong"], ["judge", "judge-2"])
    done = karenina(*verify_arguments())
    assert done.stderr == ""
    too_close = (
        "adder and adder-wrong are too close to call: adder leads by 100.0 points (95% CI -10.1 to 100.0, p = 0.25)."
        " If the gap is as large as it looks, about 3 more questions would settle it."
    )
    failures = [
        f"q{n}  (adder-wrong)\n  Question  What is {n} plus 1?\n  Expected  {n + 1}\n"
        f"  Answer    The sum is {n + 2}.\n  Why       read {n + 2}, expected {n + 1}"
        for n in range(3)
    ]
    assert [line.partition(" [ref:")[0].rstrip() for line in done.stdout.splitlines()] == [
        "Plan  12 triples: 0 saved, 12 to run inline, 2 workers",
        "",
        "answerer     judge    passed  wrong  unscored  pending  pass rate      95% CI",
        "adder        judge         3      0         0        0     100.0%  43.9-100.0",
        "adder        judge-2       3      0         0        0     100.0%  43.9-100.0",
        "adder-wrong  judge         0      3         0        0       0.0%    0.0-56.1",
        "adder-wrong  judge-2       0      3         0        0       0.0%    0.0-56.1",
        "",
        "model        role      tokens in  tokens out     cost",
        "adder        answerer        300         150  unknown",
        "adder-wrong  answerer        300         150  unknown",
        "judge        judge           600         300  unknown",
        "judge-2      judge           600         300  unknown",
        "",
        *(f"{too_close} (Judge: {judge})" for judge in ("judge", "judge-2")),
        "",
        "Wrong, 3 of 6 rows:",
        *"\n".join(failures).splitlines(),
        "To read them in full: karenina show out.json --wrong",
        "",
        "Saved 12 results to out.json.",
        "Next: karenina report out.json --html report.html",
    ]
    check_whole(export(), 12)
    assert {row["metadata"]["run_name"] for row in rows()} == {"cli-verification"}
    assert sorted(os.listdir()) == ["out.json", "preset.json", "sums.jsonld"]
    assert os.listdir(os.environ["TMPDIR"]) == []


def test_flags_alone_and_csv(server):
    sums(6, "sums.jsonld")
    flags = (
        f"--interface openai_endpoint --answering-model adder --parsing-model judge --answering-base-url {server.url}"
    )
    flags += f" --parsing-base-url {server.url} --temperature 0.7 --run-name june --replicate-count 2 --verbose"
    done = karenina("verify", "sums.jsonld", *flags.split(), "--questions", "0, 3-4,,3", "--output", "out.csv")
    with Path("out.csv").open() as file:
        found = [(r["question_id"], r["replicate"], r["answering_model"], r["run_name"]) for r in csv.DictReader(file)]
    assert found == [(q, n, "openai_endpoint:adder (answering-1)", "june") for q in ("q0", "q3", "q4") for n in "12"]
    assert {(r.model, r.body["temperature"]) for r in server.requests} == {("adder", 0.7), ("judge", 0.1)}
    assert "6/6 (100%)" in done.stderr


def test_only_typed_flags_override_a_preset(server, monkeypatch):
    sums(4, "sums.jsonld")
    monkeypatch.setenv("KARENINA_ASYNC_MAX_WORKERS", "7")
    preset(server, [model(server, "adder", system_prompt="Be brief."), "other"], replicate_count=2, async_max_workers=3)
    assert "16 to run inline, 3 workers" in karenina(*verify_arguments()).stdout
    done = karenina(*verify_arguments("--answering-model", "third", "--no-async", "--question-ids", "q1,nope"))
    assert "2 to run inline, 1 worker" in done.stdout
    assert 'left out "nope"' in done.stderr
    assert {(r["metadata"]["answering"]["model_name"], r["metadata"]["answering_system_prompt"]) for r in rows()} == {
        ("third", "Be brief.")
    }


def test_dotenv_ranks_below_real_variables(ready, server, monkeypatch):
    Path(".env").write_bytes(b"\xef\xbb\xbfKARENINA_ENDPOINT_API_KEY=from-file\r\nKARENINA_ASYNC_MAX_WORKERS=9\r\n")
    monkeypatch.setenv("KARENINA_ASYNC_MAX_WORKERS", "3")
    assert "3 workers" in karenina(*verify_arguments()).stdout
    assert server.requests[0].headers["authorization"] == "Bearer from-file"


def test_manual_traces(ready, server):
    Path("traces.json").write_text(json.dumps({md5_hex(f"What is {n} plus 1?"): "The sum is 2." for n in range(3)}))
    done = karenina(*verify_arguments("--interface", "manual", "--manual-traces", "traces.json"))
    assert [row["template"]["verify_result"] for row in rows()] == [False, True, False, None]
    assert "1 unscored: the manual traces have none for this question" in done.stdout
    assert (server.calls(), server.calls("judge")) == (3, 3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("verify", "name a benchmark"),
        ("verify nowhere.jsonld --preset preset.json", "nowhere.jsonld: cannot read it"),
        ("verify sums.jsonld --preset typo.json", 'typo.json, parsing_models[0]: unknown key "temprature". Did you'),
        ("verify sums.jsonld --interface langchain", "--answering-model, --answering-provider"),
        ("verify sums.jsonld --interface openrouter --answering-model m --parsing-id j", "required: --parsing-model"),
        ("verify sums.jsonld --preset keyless.json", "Set the environment variable OPENAI_API_KEY"),
        ("{} --engine spark", "'--engine'"),
        ("{} --temperature 3", "'--temperature'"),
        ("{} --questions 2-9", "9 is out of range"),
        ("{} --output out.txt", "End the name with"),
        ("{} --output no/out.json", "its folder does not exist"),
        ("{} --output preset.json", "is also an input"),
        ("{} --progressive-save", "needs --output"),
        ("{} --interface manual", "--manual-traces FILE"),
        ("verify --resume out.json.state", "no such state file"),
    ],
)
def test_bad_input_is_refused_before_any_call(ready, server, arguments, message):
    preset(server, judges=[model(server, "judge", temprature=1)], path="typo.json")
    preset(server, judges=[{"id": "j", "model_name": "j", "model_provider": "openai"}], path="keyless.json")
    before = sorted(os.listdir())
    done = karenina(*arguments.format("verify sums.jsonld --preset preset.json").split(), code=1)
    assert done.stderr.startswith("Error: ")
    assert message in done.stderr
    assert (done.stdout, server.calls(), sorted(os.listdir()), os.listdir(os.environ["TMPDIR"])) == ("", 0, before, [])


def test_pending_rows_and_exit_codes(ready, server):
    server.script = lambda request: status(503) if "What is 2 plus" in request.prompt else None
    plain = karenina(*verify_arguments(), code=1)
    assert not Path("out.json").exists()
    assert "1 pending: " in plain.stdout

    karenina(*verify_arguments("--progressive-save", output="kept.json"))
    assert export("kept.json")["metadata"]["job_summary"]["is_complete"] is False
    assert rows("kept.json")[2]["metadata"]["failure"]["category"] == "server_error"
    karenina("verify", "--resume", "kept.json.state", "--strict", code=1)
    progress = json.loads(karenina("verify-status", "kept.json.state", "--json").stdout)
    assert (progress["progress"]["pending_count"], progress["pending_question_ids"]) == (1, ["q2"])

    server.script, before = None, server.calls()
    karenina(*plain.stdout.rpartition("To resume: karenina ")[2].split())
    check_whole(export(), 4)
    assert (server.calls() - before, os.listdir(os.environ["TMPDIR"])) == (2, [])


def test_a_progressive_command_is_safe_to_repeat(ready, server):
    command = verify_arguments("--progressive-save")
    karenina(*command)
    assert "Nothing was called" in karenina(*command).stdout
    assert "nothing to resume" in karenina("verify", "--resume", "out.json.state").stdout
    assert server.calls() == 8
    karenina(*command, "--overwrite")
    assert server.calls() == 16
    assert "kept under a dated name" in karenina(*command, "--temperature", "1").stderr


def test_any_text_is_saved_and_stays_text(ready, server):
    nasty = "=cmd() \ud83d \x1b[31m[bold]"
    server.script = lambda request: status(400, nasty) if "What is 0" in request.prompt else text(nasty)
    done = karenina(*verify_arguments(), code=1)
    assert rows()[1]["template"]["raw_llm_response"].endswith(nasty)
    assert "\x1b" not in done.said
    assert "[bold]" in done.stdout


def test_each_run_in_a_root_has_its_own_folder_and_a_next_step_that_works(ready, typed, monkeypatch):
    monkeypatch.setattr("karenina.cli.job._DATED", "today")
    for folder in ("today_my-label", "today_my-label_2"):
        said = typed("verify sums.jsonld --preset preset.json --run-root 'my runs' --run-label my/label").out
        check_whole(export(f"my runs/{folder}/results.json"), 4)
    said += typed(f"regrade 'my runs/{folder}/results.json' sums.jsonld --preset preset.json -o again.parquet").out
    steps = [line.removeprefix("Next: karenina ") for line in said.splitlines() if line.startswith("Next: ")]
    assert ["100.0%" in typed(step).out for step in steps] == [True, True]


def test_a_terminal_gets_a_progress_bar(ready, server):
    server.latency = 0.2
    ours, theirs = pty.openpty()
    subprocess.run([*COMMAND, *verify_arguments()], stderr=theirs, env=os.environ | {"TERM": "xterm"}, check=True)
    assert b"rows/s" in os.read(ours, 1 << 16)


def test_the_state_of_the_original_resumes(samples, server):
    shutil.copytree(samples / "interrupted", "run")
    urls = ["--answering-base-url", server.url, "--parsing-base-url", server.url]
    done = karenina("verify", "--resume", "run/results.json.state", *urls, "--temperature", "1")
    assert "ignores --temperature" in done.stderr
    assert (server.calls() - server.calls("judge"), server.calls("judge")) == (7, 7)
    check_whole(export("run/results.json"), 12)
    assert sorted(os.listdir("run")) == ["basic.jsonld", "results.json"]


def test_the_sample_store_replays(samples):
    inputs = ["--preset", samples / "preset_offline.json", "--replay", samples / "full_replay.json"]
    karenina("verify", samples / "full.jsonld", *inputs, "--output", "out.json")

    def verdicts(path):
        parts = {row["metadata"]["question_id"]: row["template"] for row in rows(path)}
        return {name: (part["verify_result"], part["verify_granular_result"]) for name, part in parts.items()}

    assert verdicts("out.json") == verdicts(samples / "sink_results.json")


def test_help_imports_nothing_heavy():
    done = karenina("--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert "verify-status" in done.stdout
    assert "typer" in imported
    assert not imported & {"ray", "langchain", "langchain_core", "pydantic", "aiohttp"}


def test_help_lists_every_command_whole_in_the_order_of_use(typed, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    lines = typed("").out.partition("Commands:\n")[2].splitlines()
    names = [line.split()[0] for line in lines]
    assert names[:8] == ["init", "import", "generate", "verify", "verify-status", "show", "report", "review"]
    assert sorted(names) == sorted(get_command(app).commands)
    assert all(line.endswith(".") and "..." not in line for line in lines)
    assert ("rubric" in typed("extend").out, "delete" in typed("preset").out) == (True, True)
