"""`karenina submit`, against a real cluster of three nodes, and against stand-ins for clusters that do not fit."""

import json
import os
import re
import signal
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib import metadata
from pathlib import Path

import psutil
import pytest

from karenina.cli.app import app
from karenina.cli.submit import Command, staged, submit
from karenina.exceptions import KareninaError
from tests.support.model_server import hang, status
from tests.support.runs import check_whole, karenina, model, preset, start, sums, wait_for
from tests.support.s3 import free_port
from tests.support.sheets import ADDER, PNG, outcomes

INPUTS = ["sums.jsonld", "--preset", "preset.json"]
RUN = [*INPUTS, "--output", "s3://runs/out.json", "--progressive-save"]
RAY = metadata.version("ray")


@pytest.fixture(autouse=True)
def inputs(folder, server):
    sums(2, "sums.jsonld")
    preset(server)


def to(cluster, *arguments):
    return ["submit", "--address", cluster.dashboard, *arguments]


def test_a_run_spreads_over_the_nodes_and_lands_on_s3(cluster, server, s3):
    cluster.reach(s3)
    sums(40, "my $(sums).jsonld")
    Path("presets").mkdir()
    preset(server, judges=("judge-a", "judge-b"), path="presets/two.json")
    Path(".env").write_text("MARKER_KEY=marker-of-a-secret\n")
    server.latency = 0.5
    name = "-it's; $(a) `name`"
    arguments = ["my $(sums).jsonld", "--preset", "two", "--output", f"{s3.url}/out.json", f"--run-name={name}"]
    # Ray's client would prefer RAY_ADDRESS to --address.
    environment = os.environ | cluster.environment | {"RAY_ADDRESS": f"http://127.0.0.1:{free_port()}"}

    done = karenina(*to(cluster, "--", *arguments, "--progressive-save", "--async-workers", 4), env=environment)

    document = json.loads(s3.fs.cat(f"{s3.url}/out.json"))
    check_whole(document, 80)
    assert [server.calls(name) for name in ("adder", "judge-a", "judge-b")] == [40, 40, 40]
    assert {row["metadata"]["run_name"] for row in document["results"]} == {name}
    assert "2 nodes did the work" in done.stdout
    assert not re.search("INFO|WARNING|Warning|entrypoint", done.said), done.said
    ray_files = Path(cluster.environment["RAY_AUTH_TOKEN_PATH"]).parent
    assert not list(ray_files.rglob(".env"))


@pytest.mark.slow
def test_a_sheet_goes_with_its_function_images_and_prompt(cluster, server, folder):
    Path("data/img").mkdir(parents=True)
    Path("data/img/a.png").write_bytes(PNG)
    Path("data/quiz.csv").write_text(
        "q,image,answer\n" + "".join(f"{n} plus 1?,img/a.png,{n + 1}\n" for n in range(40))
    )
    Path("terse.txt").write_text("Be terse.")
    Path("adder.py").write_text(ADDER)
    Path("app.py").write_text(
        "import adder, base64, time\n"
        "def answer(question, messages):\n"
        "    system, user = messages\n"
        f"    assert base64.b64decode(user['content'][0]['image_url']['url'].split(',')[1]) == {PNG!r}\n"
        "    assert system['content'] == 'Be terse.'\n"
        "    time.sleep(0.5)\n"
        "    return adder.answer(question)\n"
    )
    arguments = ["data/quiz.csv", "--model", "app.py:answer", "--system-prompt", "terse.txt", "-o", folder / "out.json"]
    done = karenina(*to(cluster, "--", *arguments, "--async-workers", 4), env=os.environ | cluster.environment)
    assert "2 nodes did the work" in done.stdout
    assert outcomes("out.json") == {"app.py:answer": [True] * 40}


def test_the_jobs_exit_code_is_passed_on(cluster, server, folder):
    server.script = lambda request: status(401, "a \x1b[2J bad key")
    arguments = ["verify", *INPUTS, "--output", folder / "out.json", "--engine", "inline"]
    done = karenina(*to(cluster, "--", *arguments), env=os.environ | cluster.environment, code=1)
    assert "bad key" in done.stdout
    assert "\x1b" not in done.said
    assert "a disk that outlives that node" in done.stderr
    assert "without --progressive-save" in done.stderr


@pytest.mark.slow
def test_ctrl_c_leaves_the_job_running_and_says_so(cluster, server, folder):
    server.script = lambda request: hang()
    arguments = [*INPUTS, "--output", folder / "out.json", "--progressive-save", "--engine", "inline"]
    with start(*to(cluster, "--", *arguments), env=os.environ | cluster.environment) as following:
        wait_for(lambda: server.in_flight == 2)
        following.send_signal(signal.SIGINT)
        said = following.communicate()[0]
    assert following.returncode == 130, said
    assert re.search(r"Interrupted. Job (\S+) goes on.*\n.*\nTo stop it: ray job stop --address \S+ \1\n$", said), said
    assert server.in_flight == 2


@pytest.mark.parametrize("token", [{}, {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "0" * 64}], ids=["none", "wrong"])
def test_a_bad_token_is_explained(cluster, token):
    [line] = karenina(*to(cluster, "--", *RUN), env=os.environ | token, code=1).said.splitlines()
    assert "is missing or wrong. Set RAY_AUTH_TOKEN" in line


def test_the_local_cluster_stays_on_loopback_and_cleans_up(cluster):
    """The last test on this module's cluster."""
    processes = psutil.Process(cluster.process.pid).children(recursive=True)
    pids = {process.pid for process in processes}
    listening = {c.laddr.ip for c in psutil.net_connections() if c.status == "LISTEN" and c.pid in pids}
    assert {ip.removeprefix("::ffff:") for ip in listening} == {"127.0.0.1"}
    assert cluster.stop() == 0
    assert not Path(cluster.environment["RAY_AUTH_TOKEN_PATH"]).parent.exists()
    wait_for(lambda: not any(process.is_running() for process in processes), seconds=20)


@pytest.fixture
def no_token(monkeypatch):
    """In this process, Ray keeps the first mode that it reads, so the check itself is replaced."""
    monkeypatch.setenv("RAY_AUTH_MODE", "disabled")
    monkeypatch.setattr("ray.dashboard.modules.dashboard_sdk.get_auth_headers_if_auth_enabled", lambda headers: {})


@contextmanager
def dashboard(ray=RAY, log=None, code=0):
    """The part of the Jobs API that precedes following. Yields its URL and the jobs that it was sent."""
    jobs = []
    everything = {
        "ray_version": ray,
        "type": "SUBMISSION",
        "entrypoint": "",
        "status": "FAILED" if code else "SUCCEEDED",
        "driver_exit_code": code,
    }

    class Handler(BaseHTTPRequestHandler):
        def reply(self, body):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def do_GET(self):
            said = log or f"karenina {metadata.version('karenina')}\n"
            self.reply({"logs": said} if self.path.endswith("/logs") else everything)

        def do_POST(self):
            jobs.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
            self.reply({"job_id": "a", "submission_id": "a"})

        def do_DELETE(self):
            self.reply({"deleted": True})

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{http.server_port}", jobs
        finally:
            http.shutdown()


def test_no_wait_prints_the_id_and_sends_no_key(no_token):
    with dashboard() as (url, jobs):
        environment = os.environ | {"KARENINA_ENDPOINT_API_KEY": "marker-of-a-secret"}
        done = karenina("submit", "--address", url, "--no-wait", "--", *RUN, env=environment)
    job = jobs[-1]["submission_id"]
    assert done.stdout == f"{job}\n"
    assert done.stderr.splitlines() == [
        f"To follow it: ray job logs --follow --address {url} {job}",
        f"To stop it: ray job stop --address {url} {job}",
    ]
    assert list(jobs[-1]["runtime_env"]) == ["working_dir"]
    assert "marker" not in json.dumps(jobs)


@pytest.mark.parametrize(
    ("unfit", "message"),
    [
        ({"ray": "2.40.0"}, f"runs Ray 2.40.0, and this machine has {RAY}"),
        ({"log": "karenina 0.0.1\n"}, "has karenina 0.0.1. Install karenina"),
        ({"log": "sh: karenina: not found\n", "code": 127}, "has no karenina command"),
        ({"log": "Traceback\nImportError: typer\n", "code": 1}, "cannot run karenina (ImportError: typer)"),
        ({"ray": None}, "no Ray dashboard answers"),
    ],
)
def test_a_cluster_that_does_not_fit_is_sent_no_run(no_token, unfit, message):
    with dashboard(**unfit) as (url, jobs), pytest.raises(KareninaError, match=re.escape(message)):
        submit(app, url, RUN, wait=True)
    assert {job["entrypoint"] for job in jobs} <= {"karenina --version"}


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray.job_submission", None)
    with pytest.raises(KareninaError, match=r"pip install '\.\[cluster\]'"):
        submit(app, f"127.0.0.1:{free_port()}", RUN, wait=True)


def test_a_bad_flag_is_caught_here():
    done = karenina("submit", "--address", f"127.0.0.1:{free_port()}", "--", *RUN, "--asinc-workers", 3, code=1)
    assert "No such option: --asinc-workers" in done.said


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (RUN, "no Ray dashboard answers at http://127.0.0.1:"),
        (INPUTS, "without --output, the results would vanish"),
        ([*INPUTS, "--output", "out.json"], "--output out.json: would vanish"),
        ([*INPUTS, "--output", "file://out.json"], "would vanish"),
        ([*INPUTS, "--output", "memory://out.json"], "would vanish"),
        ([*INPUTS, "--run-root", "runs"], "--run-root runs: would vanish"),
        (["--resume", "out.json.state"], "--resume out.json.state: would vanish"),
        ([*RUN, "--replay", "absent.json"], "absent.json: cannot read it"),
        ([*RUN, "--replay", ".env"], "never sent"),
        ([*RUN, "--parsing-base-url", "http://me:word@127.0.0.1/v1"], "--parsing-base-url holds a secret"),
        ([*RUN, "--ray-address", "127.0.0.1:1"], "Remove --ray-address"),
        (["verify-status", "s3://runs/out.json.state"], "is not a run"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(KareninaError, match=re.escape(message)):
        submit(app, f"127.0.0.1:{free_port()}", arguments, wait=True)


@pytest.mark.parametrize(
    ("settings", "place"),
    [
        ({"endpoint_api_key": "marker"}, "endpoint_api_key"),
        ({"endpoint_base_url": "http://127.0.0.1/v1?key=marker"}, "endpoint_base_url"),
        ({"extra_kwargs": {"headers": [["X-Api-Key", "marker"]]}}, "extra_kwargs.headers"),
        ({"mcp_urls_dict": {"tools": "http://me:marker@127.0.0.1"}}, "mcp_urls_dict.tools"),
    ],
)
def test_a_preset_with_a_key_is_refused(server, tmp_path, settings, place):
    preset(server, [model(server, "adder", **settings)])
    with pytest.raises(KareninaError, match=re.escape(f"holds a key, in config.answering_models[0].{place}.")) as error:
        staged(Command.parse(app, RUN), tmp_path / "stage")
    assert "marker" not in error.value.message


def test_only_local_inputs_are_staged(server, tmp_path):
    harmless = {
        "endpoint_api_key": "**********",
        "endpoint_api_key_env": "MY_KEY",
        "system_prompt": "Basic arithmetic",
        "mcp_urls_dict": {"auth": "http://127.0.0.1"},
    }
    preset(server, [model(server, "adder", **harmless)])
    Path(".env").write_text("A=b")
    stage = tmp_path / "stage"
    command = Command.parse(app, staged(Command.parse(app, [*RUN, "--replay", "s3://runs/replay.json"]), stage).words())
    assert sorted(path.name for path in stage.rglob("*") if path.is_file()) == ["preset.json", "sums.jsonld"]
    assert (stage / command.values["benchmark_path"][0]).read_bytes() == Path("sums.jsonld").read_bytes()
    assert command.values["replay"] == ["s3://runs/replay.json"]
    assert command.switches == ("--progressive-save",)
