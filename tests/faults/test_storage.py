"""The journal is torn, lags, runs out of room, or is out of reach."""

import json
import resource
import signal
import time
from pathlib import Path

from karenina.storage.logs import verified
from tests.support.faults import titled
from tests.support.model_server import hang
from tests.support.runs import check_whole, export, karenina, preset, start, sums, wait_for

JUDGES = ["judge", "judge-2"]


def test_a_full_disk_a_torn_line_and_a_lagging_state(server, local):
    sums(100, "sums.jsonld")
    preset(server, judges=JUDGES)
    server.latency, rows = 0.1, Path("out.json.results.jsonl")
    with start(*local.command(4)) as run:
        first_state = wait_for(lambda: Path(local.state).exists() and Path(local.state).read_bytes())
        wait_for(lambda: server.calls() > 60)
        # To a process, a limit on the size of files is a full disk. This one falls in the middle of a line.
        titled(run, "ray::CoordinatorActor")[0].rlimit(resource.RLIMIT_FSIZE, (rows.stat().st_size + 20_001,) * 2)
        said = run.communicate()[0]
    assert run.returncode == 1, said
    assert said.count("Error: ") == 1
    assert "results.jsonl: cannot write it" in said
    assert local.export() is None

    *stored, torn = rows.read_bytes().split(b"\n")
    assert torn
    Path(local.state).write_bytes(first_state)
    calls, server.latency = server.calls("judge") + server.calls("judge-2"), 0
    assert f"{len(stored)} saved" in karenina("verify", "--resume", local.state, "--engine", "inline").stdout
    check_whole(export(), 200)
    assert all(json.loads(verified(line + b"\n")) in export()["results"] for line in stored)
    assert server.calls("judge") + server.calls("judge-2") - calls == 200 - len(stored)


def test_an_export_that_does_not_fit_is_not_written(server, local):
    sums(10, "sums.jsonld")
    preset(server)
    server.holds = lambda _: True
    with start(*local.command(4)) as run:
        wait_for(server.calls)
        resource.prlimit(run.pid, resource.RLIMIT_FSIZE, (9000, 9000))
        server.holds = None
        said = run.communicate()[0]
    assert (run.returncode, "out.json: cannot write it" in said, local.export()) == (1, True, None)
    karenina("verify", "--resume", local.state)
    check_whole(export(), 10)
    assert server.calls() == 20


def test_s3_is_down_for_twenty_seconds(server, remote):
    sums(300, "sums.jsonld")
    preset(server, judges=JUDGES)
    server.latency = 0.2
    with start(*remote.command(4)) as run:
        wait_for(lambda: server.calls() > 90)
        remote.s3.relay.down = True
        time.sleep(16)
        paused_at = server.calls()
        time.sleep(4)
        assert server.calls() == paused_at < 900
        remote.s3.relay.down, server.latency = False, 0
        said = run.communicate()[0]
    assert run.returncode == 0, said
    check_whole(remote.export(), 600)
    assert (server.calls(), remote.names()) == (900, ["out.json"])


def test_a_run_that_slept_past_its_lease_harms_nothing(server, remote):
    sums(20, "sums.jsonld")
    preset(server)
    server.script, server.latency = (lambda call: hang() if "What is 9 " in call.prompt else None), 0.2
    command = remote.command(2, "--engine", "inline")
    with start(*command) as sleeper:
        wait_for(lambda: server.calls() > 8)
        sleeper.send_signal(signal.SIGSTOP)
        server.script, server.latency = None, 0
        try:
            karenina(*command)
        finally:
            finished = remote.export()
            sleeper.send_signal(signal.SIGCONT)
        said = sleeper.communicate()[0]
    assert (sleeper.returncode, "another run has taken over" in said) == (1, True), said
    assert (remote.export(), remote.names()) == (finished, ["out.json"])
    check_whole(finished, 20)


def test_every_input_may_be_on_s3_and_the_output_is_checked_first(server, remote):
    sums(3, f"{remote.s3.url}/sums.jsonld")
    remote.s3.fs.put_file(preset(server), f"{remote.s3.url}/preset.json")
    command = ["verify", f"{remote.s3.url}/sums.jsonld", "--preset", f"{remote.s3.url}/preset.json", "--output"]
    assert "s3://nowhere/out.json" in karenina(*command, "s3://nowhere/out.json", code=1).stderr
    assert server.calls() == 0
    karenina(*command, remote.output)
    check_whole(remote.export(), 3)
    assert remote.names() == ["out.json", "preset.json", "sums.jsonld"]
