import asyncio
import fcntl
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import uvloop

from karenina.agents import shell as memory
from karenina.agents.machine import node_megabytes
from karenina.agents.session import AgentTask, Clock, Session, SessionOverError
from karenina.agents.shell import MAX_OUTPUT_BYTES, Container, memory_slot, open_shell
from karenina.models.model import Model
from karenina.models.types import Meter
from karenina.schemas import VerificationConfig
from tests.support.gates import OpenGate
from tests.support.runs import offline, wait_for

pytestmark = pytest.mark.usefixtures("folder")

# A daemon in a session of its own, and a child that has dropped its environment.
STRAYS = "(setsid sleep 300 & echo $! >> pids); env -i sleep 300 & echo $! >> pids; echo started; touch ready; wait"
# Notes its arguments, and runs what follows the image here.
ENGINE = """#!/bin/sh
cd "$(dirname "$0")/.."
echo "$1 $2 $3 $4 $5" >> calls
[ "$1" = rm ] && exit 0
[ -e down ] && echo "Cannot connect to the daemon" >&2 && exit 125
while [ "$1" != -- ]; do shift; done
shift 2
exec sh "$@"
"""


def session(**runtime):
    config = offline("agent", interface="langchain_deep_agents", agent_runtime=runtime)
    model = Model(config, VerificationConfig(parsing_models=[config], parsing_only=True), None, OpenGate())
    task = AgentTask(system="", prompt="", max_turns=1, seconds=60)
    return Session(model, task, Meter(), "answer", Path.cwd(), Clock(60))


def strays():
    found = []
    for pid in map(int, Path("pids").read_text().split()):
        try:
            found += [pid] * (psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
        except psutil.NoSuchProcess:
            continue
    return found


async def cancel_when_ready(shell):
    running = asyncio.create_task(shell.run(STRAYS))
    await asyncio.to_thread(wait_for, Path("ready").exists, 20)
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    wait_for(lambda: not strays(), 5)


@pytest.fixture
def contained(folder, monkeypatch):
    (folder / "bin").mkdir()
    (folder / "bin/docker").write_text(ENGINE)
    (folder / "bin/docker").chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder / 'bin'}:{os.environ['PATH']}")
    return session(backend="container", container_image="tools")


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run])
def test_commands(run, folder, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")

    async def commands():
        async with open_shell(session()) as shell:
            assert shell.workspace == str(folder)
            said = await shell.run(r"cat; pwd; echo oh > /dev/stderr; printf '\377'; exit 3")
            assert said == (f"{folder}\noh\n\ufffd", 3, False)
            variables = (await shell.run("env")).text
            assert "sk-secret" not in variables
            assert f"HOME={Path.home()}\n" not in variables
            long = await shell.run("echo first; yes | head -c 3000000; echo last")
            assert (long.text[:6], long.text[-5:], long.truncated) == ("first\n", "last\n", True)
            assert len(long.text) < MAX_OUTPUT_BYTES + 100
            assert [(await shell.run(command)).code for command in ("kill -9 $$", "a\0b")] == [137, 126]
            assert await shell.run("setsid sleep 300 & echo $! > pids") == ("", 0, False)
            assert strays()

    run(commands())
    wait_for(lambda: not strays(), 5)


async def test_a_timeout_or_a_cancellation_kills_all_that_the_command_started():
    async with open_shell(session()) as shell:
        await cancel_when_ready(shell)
        assert await shell.run(STRAYS, 3) == ("started\n\n[Timed out after 3 s.]", 124, False)
        wait_for(lambda: not strays(), 5)


def test_nothing_outlives_an_owner_that_is_killed_with_its_children():
    owner = (
        "import subprocess, sys\n"
        "from karenina.agents.shell import clean_environment, owned_processes\n"
        "with owned_processes() as mark:\n"
        "    subprocess.run(['sh', '-c', '(' + sys.argv[1] + '); :'], env=clean_environment() | mark)\n"
    )
    with subprocess.Popen([sys.executable, "-c", owner, STRAYS]) as lane:
        wait_for(Path("ready").exists)
        assert len(strays()) == 2
        for process in [psutil.Process(lane.pid), *psutil.Process(lane.pid).children()]:
            process.kill()
    wait_for(lambda: not strays(), 20)


async def test_a_container_is_removed_when_its_command_is_cancelled(contained):
    async with open_shell(contained) as shell:
        assert shell.workspace == "/workspace"
        assert await shell.run("cat; echo \"it's\" '$HOME'; exit 125") == ("it's $HOME\n", 125, False)
        await cancel_when_ready(shell)
    *_, started, removed = (line.split() for line in Path("calls").read_text().splitlines())
    assert removed == ["rm", "--force", started[-1].removeprefix("--name=")]


def test_a_contained_command_dies_when_its_input_ends(contained, folder):
    command = Container(contained.runtime, folder, folder, False).command("exec sleep 300", "box")
    assert subprocess.run(command, input=b"", timeout=20).returncode == -9


@pytest.mark.parametrize("from_the_start", [True, False])
async def test_an_engine_that_is_down_stops_the_model(contained, from_the_start):
    async def work():
        async with open_shell(contained) as shell:
            assert not from_the_start
            Path("down").touch()
            await shell.run("true")

    if from_the_start:
        Path("down").touch()
    with pytest.raises(SessionOverError):
        await work()
    error = contained.transcript.error
    assert error.kind == "stopped"
    assert error.message == 'docker cannot start the image "tools": Cannot connect to the daemon'


@pytest.mark.parametrize(("megabytes", "most"), [(512, 2), (10**6, 1)])
async def test_slots_fit_the_memory_and_a_session_may_ask_twice(megabytes, most, monkeypatch):
    monkeypatch.setattr(memory, "node_megabytes", lambda: 2200)
    monkeypatch.setattr(memory, "_POLL_SECONDS", 0.005)
    inside, crowds = set(), []

    async def agent(own):
        async with memory_slot(own, megabytes):
            inside.add(id(own))
            await asyncio.sleep(0.02)
            async with memory_slot(own, megabytes):
                crowds.append(len(inside))
            inside.remove(id(own))

    await asyncio.wait_for(asyncio.gather(*(agent(session()) for _ in range(5))), 20)
    assert (len(crowds), max(crowds)) == (5, most)


async def test_waiting_for_another_lanes_slot_is_not_the_agents_time(folder, monkeypatch):
    monkeypatch.setattr(memory, "node_megabytes", lambda: 1)
    own = session()
    async with memory_slot(own, 1):
        [share] = Path(os.environ["TMPDIR"]).glob("karenina-memory-*/0")
    own.clock = Clock(0.3)
    with share.open() as other_lane:
        fcntl.flock(other_lane, fcntl.LOCK_EX | fcntl.LOCK_NB)
        asyncio.get_running_loop().call_later(0.5, other_lane.close)
        async with own.clock.ticking(), memory_slot(own, 1):
            assert other_lane.closed


@pytest.mark.parametrize(
    ("membership", "file"), [("0::/job/step", "job/memory.max"), ("4:cpu,memory:/job", "memory/memory.limit_in_bytes")]
)
def test_a_cgroups_limit_counts(membership, file, folder):
    contents = {"proc/self/cgroup": membership, "sys/fs/cgroup/job/step/memory.max": "max"}
    for path, content in (contents | {f"sys/fs/cgroup/{file}": 300 * 2**20}).items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(f"{content}\n")
    assert node_megabytes(folder) == 300
