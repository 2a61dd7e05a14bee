"""The driver, a lane or the sink dies, or the run is told to stop."""

import asyncio
import json
import os
import re
import signal
import sys
import time
from pathlib import Path

import pytest

from karenina import Benchmark
from karenina.benchmark import ProgressiveFileSink
from karenina.engine.lane import GRACE_SECONDS, CallGuard
from tests.support.faults import family, is_alive, kill_driver, on_ray, titled
from tests.support.model_server import hang, text
from tests.support.runs import check_whole, config, karenina, preset, start, sum_template, sums, wait_for

JUDGES = ["judge", "judge-2"]


@pytest.mark.parametrize("place", ["local", pytest.param("remote", marks=pytest.mark.slow)], indirect=True)
def test_killing_the_driver_again_and_again(server, place):
    sums(250, "sums.jsonld")
    preset(server, judges=JUDGES)
    server.latency, allowance = 0.2, 0
    resume = ["verify", "--resume", place.state]
    for command, calls in ((place.command(8), 200), ([*resume, *on_ray(12)], 450)):
        with start(*command) as run:
            wait_for(lambda calls=calls: server.calls() >= calls)
            allowance += kill_driver(run, server, place.flush_seconds)
        assert place.export() is None

    # Long answers, so that the export takes a while. The summary is printed just before it.
    server.latency = 0
    server.script = lambda call: (
        text(f"{'. ' * 50_000}The sum is 0. [ref:{call.number}]") if call.model == "adder" else None
    )
    with start(*place.command(32, engine="inline")) as run:
        assert any("pass rate" in line for line in run.stdout)
        time.sleep(0.03)
        kill_driver(run, server, 0)
    bought = server.calls()
    assert 0 <= bought - 750 <= allowance

    karenina(*resume)
    check_whole(place.export(), 500)
    karenina(*place.command(8))
    assert (server.calls(), place.names()) == (bought, ["out.json"])


@pytest.mark.parametrize("place", [pytest.param("local", marks=pytest.mark.slow), "remote"], indirect=True)
def test_a_lane_and_the_sink_die_and_the_run_goes_on(server, place):
    sums(150, "sums.jsonld")
    preset(server, judges=JUDGES)
    server.latency, server.holds = 0.1, lambda call: call.number >= 420
    with start(*place.command(8)) as run:

        def kill(title, after_calls):
            wait_for(lambda: server.calls() >= after_calls)
            wait_for(lambda: titled(run, title))[0].kill()

        kill("ray::CoordinatorActor", 90)
        kill("ray::lane", 200)
        # A lane and the sink that die together take both copies of a result. Here they die one at a time.
        server.latency = 1
        place.wait_for_a_flush()
        server.latency = 0.1
        kill("ray::CoordinatorActor", 300)
        server.holds = None
        said = run.communicate()[0]
    assert run.returncode == 0, said
    assert said.splitlines()[1:3] == ["A lane was lost. Its work goes to the other lanes.", ""]
    check_whole(place.export(), 300)
    # A dead sink costs nothing. A dead lane costs the calls of the units that it held.
    assert server.calls() - 450 <= 8 * 3


def test_a_sink_that_cannot_be_kept_alive_ends_the_run_with_one_message(server, local):
    sums(20, "sums.jsonld")
    preset(server)
    server.holds = lambda call: call.number >= 10
    fragile = "from karenina.engine import on_ray; on_ray._COORDINATOR_RESTARTS = 0; import karenina.__main__"
    with start(*local.command(4), command=[sys.executable, "-c", fragile]) as run:
        wait_for(lambda: server.calls() >= 14)
        titled(run, "ray::CoordinatorActor")[0].kill()
        said = run.communicate()[0].splitlines()
    assert (run.returncode, len(said)) == (1, 4), said
    assert said[1].startswith("Error: the process that saves results could not be kept alive")
    assert said[3] == f"To resume: karenina verify --resume {local.state}"


def test_a_reply_that_comes_just_after_a_halt_is_kept_though_a_template_blocks_the_lane(server, folder, monkeypatch):
    stop = CallGuard.stop

    def slow_template():
        server.holds = None
        time.sleep(GRACE_SECONDS + 0.1)

    def stop_and_block(gate, reason):
        stop(gate, reason)
        monkeypatch.setattr(CallGuard, "stop", stop)
        asyncio.get_running_loop().call_soon(slow_template)

    monkeypatch.setattr(CallGuard, "stop", stop_and_block)
    monkeypatch.setattr("karenina.engine.supervisor.HALT_SECONDS", 60)
    server.holds, server.script = (lambda _: True), lambda _: os.kill(os.getpid(), signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        sums(1).run_verification(settings := config(server), sink=ProgressiveFileSink("out.json", settings, None))
    assert "The sum is 1." in Path("out.json.answers.jsonl").read_text()


@pytest.mark.parametrize(
    ("number", "code", "cause", "where"),
    [(signal.SIGINT, 130, "Interrupted by user.", "local"), (signal.SIGTERM, 143, "Terminated.", "remote")],
)
def test_a_signal_saves_what_is_in_hand(request, server, number, code, cause, where):
    place = request.getfixturevalue(where)
    sums(100, "sums.jsonld")
    preset(server, judges=JUDGES)
    server.latency = 0.3
    server.script = lambda call: hang() if "What is 0 plus" in call.prompt else None
    with start(*place.command(6)) as run:
        wait_for(lambda: server.calls() >= 40)
        children = family(run)
        run.send_signal(number)
        said = run.communicate(timeout=30)[0]  # The call that hangs would take two minutes.
    assert run.returncode == code
    assert said.endswith(f"{cause}\nTo resume: karenina verify --resume {place.state}\n")
    wait_for(lambda: not any(map(is_alive, children)) and not server.in_flight, seconds=20)
    # A lane gives up its calls a second after it has stopped making new ones.
    abandoned = [call for call in server.requests if call.was_abandoned]
    assert server.requests[-1].at < max(call.replied_at for call in abandoned) - 0.3
    assert server.calls() < 150

    server.latency, server.script = 0, None
    karenina("verify", "--resume", place.state, "--engine", "inline")
    check_whole(place.export(), 200)
    assert server.calls() == 300 + len(abandoned)


def checking(code):
    return f"import os, re, sys\n{sum_template(2)}    def verify(self):\n        {code}\n"


def test_stuck_and_deadly_templates_cost_only_their_own_rows(server, local):
    benchmark = sums(20)
    for name, code in {
        "loop": "while True: pass",
        "regex": "return re.match('(a+)+$', 'a' * 99 + 'b')",
        "exit": "sys.exit(3)",
        "kill": "os.kill(os.getpid(), 9)",
    }.items():
        benchmark.add_question(f"What is 1 plus 1? ({name})", "2", checking(code), question_id=name)
    benchmark.save("sums.jsonld")
    preset(server, task_ordering="generation_order")
    done = karenina(*local.command(2))
    check_whole(local.export(), 24)
    failures = {row["metadata"]["question_id"]: row["metadata"]["failure"] for row in local.export()["results"]}
    assert {name: failure["reason"] for name, failure in failures.items() if failure} == {
        "loop": "the template is stuck: it was stopped after running for 10 s",
        "regex": "the template is stuck: it was stopped after running for 10 s",
        "exit": "the template's verify() raised SystemExit: 3 (template line 5)",
        "kill": "this question's code killed or froze the process that ran it",
    }
    assert "20 0 4 0 100.0%" in " ".join(done.stdout.split())
    # Each of the three deaths can cost the calls in flight.
    assert server.calls("adder") - 24 <= 3 * 2


def test_a_second_run_and_an_edited_benchmark_are_refused(server, place):
    sums(30, "sums.jsonld")
    preset(server)
    server.script = lambda call: hang() if server.calls() > 20 else None
    # The driver holds the claim, whichever the engine.
    command = place.command(4, engine="inline")
    with start(*command) as run:
        wait_for(lambda: server.calls() >= 24)
        assert "another run is writing to it" in karenina(*command, code=1).stderr
        wait_for(lambda: json.loads(karenina("verify-status", place.state, "-j").stdout)["progress"]["completed_count"])
        kill_driver(run, server, 0)
    calls = server.calls()

    edited = Benchmark.load("sums.jsonld")
    edited.update_template("q7", sum_template(-1))
    edited.save("edited.jsonld")
    refusal = karenina("verify", "edited.jsonld", "--resume", place.state, code=1).stderr
    assert 'questions were edited: "q7"' in refusal
    assert [int(wait) <= 15 for wait in re.findall(r"Waiting up to (\d+) s", refusal)] == [True] * bool(place.s3)
    assert "temperature was the default, and is now 0.5" in karenina(*command, "--temperature", "0.5", code=1).stderr
    assert server.calls() == calls

    server.script = None
    karenina("verify", "--resume", place.state, "--engine", "inline")
    check_whole(place.export(), 30)
