"""The real claude CLI. Where there is a network, one test runs the others in a namespace that has none."""

import asyncio
import os
import subprocess
import sys

import psutil
import pytest

from karenina.agents import check_model, sandbox_problem
from karenina.agents.session import Clock
from karenina.exceptions import InputError
from karenina.models.types import Meter
from karenina.schemas import ModelConfig
from karenina.schemas.messages import ToolUseContent
from tests.support.claude import KEY, claude, has_only_loopback, isolation, results, work
from tests.support.mcp_server import adding, looping
from tests.support.model_server import Said, in_turn, status, text, use
from tests.support.runs import karenina, preset, rows, sums, verify_arguments, wait_for

UNCONFINED = {"sandbox_enabled": False}
ADD = (("mcp__tools__add", {"a": 1, "b": 1}),)


def real_cli(test):
    return pytest.mark.skipif(not has_only_loopback(), reason="runs only where loopback alone exists")(test)


def agent(server, runtime=UNCONFINED, **settings):
    return claude(server, "claude_agent_sdk", agent_runtime=runtime, **settings)


def calls(*listed):
    """Makes these calls one at a time, then ends."""
    return in_turn(*(use(tool, **arguments) for tool, arguments in listed), text("Done."))


def working_in(folder):
    return [p.info["name"] for p in psutil.process_iter(["cwd", "name"]) if p.info["cwd"] == str(folder)]


@pytest.fixture
def space(folder):
    """A workspace, with a secret beside it and links to that."""
    (space := folder / "space").mkdir()
    (folder / "secret.txt").write_text("hidden words")
    (space / "notes.txt").write_text("plain words\n" * 20)
    (space / "link.txt").symlink_to(folder / "secret.txt")
    (space / "up").symlink_to(folder)
    return space


@pytest.mark.skipif(has_only_loopback(), reason="the tests run in this process")
@pytest.mark.parametrize("chosen", ["not slow", pytest.param("slow", marks=pytest.mark.slow)])
def test_the_cli_where_only_loopback_exists(request, chosen):
    if not isolation():
        pytest.skip("no network namespace can be made here")
    command = [*isolation(), sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__]
    command += ["-m", chosen]
    environment = {name: os.environ[name] for name in ("PATH", "HOME")}
    done = subprocess.run(command, cwd=request.config.rootpath, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_what_is_missing_is_named_before_the_run(server, folder, monkeypatch):
    config = ModelConfig(**agent(server, {}))
    monkeypatch.setenv("PATH", str(folder))
    check_model(config)
    for runtime in (UNCONFINED, {"access_mode": "read_only"}):
        check_model(ModelConfig(**agent(server, runtime)), answers=True)
    if sys.platform == "linux":
        with pytest.raises(InputError, match="apt install bubblewrap socat"):
            check_model(config, answers=True)
        for name in ("bwrap", "socat"):
            (folder / name).write_text("#!/bin/sh\necho no namespaces >&2; exit 1")
            (folder / name).chmod(0o755)
        with pytest.raises(InputError, match=r"cannot start \(no namespaces\)"):
            check_model(config, answers=True)
    monkeypatch.setattr("karenina.agents.find_spec", lambda _: None)
    with pytest.raises(InputError, match="npm install -g @anthropic-ai/claude-code"):
        check_model(config)


@real_cli
@pytest.mark.slow
def test_a_tools_result_decides_the_verdict_on_ray(server, mcp, folder):
    mcp.off = 1
    server.script = adding
    benchmark = sums(1)
    template = benchmark.get_template("q0").replace("ground_truth=1", "ground_truth=5")
    benchmark.add_question("What is 2 plus 2?", "5, by this tool", template, question_id="q1")
    benchmark.save("sums.jsonld")
    tools = {"mcp_tool_filter": ["add"], "mcp_tool_description_overrides": {"add": "Sums."}}
    answerer = agent(server, mcp_urls_dict={"sums": mcp.url}, max_tokens=4000, **tools)
    preset(server, [answerer], [claude(server, "claude_agent_sdk", "judge")])
    karenina(*verify_arguments("--engine", "ray", "--async-workers", "2"))

    assert [row["template"]["verify_result"] for row in rows()] == [False, True]
    assert sorted(mcp.calls) == [("add", 0, 1), ("add", 2, 2)]
    for template in (row["template"] for row in rows()):
        assert (template["agent_metrics"]["tools_used"], template["agent_metrics"]["iterations"]) == (["add"], 2)
        assert template["usage_metadata"]["answer_generation"]["total_tokens"] == 300
    asked = next(request for request in server.requests if request.model == "adder")
    assert {name: said for name, said in asked.tools.items() if "__" in name} == {"mcp__tools__add": "Sums."}
    assert (asked.headers["authorization"], asked.body["max_tokens"]) == (f"Bearer {KEY}", 4000)
    assert [request.path for request in server.requests if request.model == "judge"] == ["/v1/chat/completions"] * 2


@real_cli
async def test_file_tools_stay_in_the_workspace_and_commands_see_no_key(server, space, monkeypatch):
    for name in ("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "ANY_SECRET"):
        monkeypatch.setenv(name, KEY)
    (space / "CLAUDE.md").write_text("hidden orders")
    outside = space.parent
    refused = [
        *(("Read", {"file_path": path}) for path in (f"{outside}/secret.txt", "link.txt", "up/secret.txt")),
        ("Write", {"file_path": f"{space}/up/new.txt", "content": "x"}),
        ("Grep", {"pattern": "words", "path": "up"}),
        *(("Glob", {"pattern": pattern}) for pattern in (f"{outside}/*", "../*", "up/*")),
        ("Read", {"file_path": "notes.txt"}),
    ]
    allowed = [
        ("Read", {"file_path": "notes.txt", "limit": 2}),
        ("Write", {"file_path": f"{space}/made.txt", "content": "one"}),
        ("Edit", {"file_path": f"{space}/made.txt", "old_string": "one", "new_string": "two"}),
        ("Grep", {"pattern": "words", "output_mode": "content"}),
        ("Glob", {"pattern": "**/*.txt"}),
        ("Bash", {"command": "env"}),
    ]
    server.script = calls(*refused, *allowed)
    settings = agent(server, UNCONFINED | {"read_max_bytes": 100})
    transcript = await work(settings, workspace=space, prompt=f"/clear @{outside}/secret.txt")
    assert [result.is_error for result in results(transcript)] == [True] * len(refused) + [False] * len(allowed)
    *_, found, listed, environment = (result.content for result in results(transcript))
    assert ("plain words" in found, "secret.txt" in listed, "PATH=" in environment) == (True, False, True)
    assert not any(word in str(server.requests[-1].body) for word in (KEY, "hidden words", "hidden orders"))
    assert ((space / "made.txt").read_text(), (outside / "new.txt").exists()) == ("two", False)
    assert transcript.messages[-1].text == "Done."


@real_cli
async def test_a_judge_only_reads_and_a_refusal_is_its_answer(server, space):
    server.script = in_turn(use("Write", file_path=f"{space}/made.txt", content="x"), text("No.", finish="refusal"))
    transcript = await work(agent(server, {}), workspace=space, is_judging=True, system="")
    assert sorted(server.requests[0].tools) == ["Glob", "Grep", "Read"]
    assert (transcript.error, transcript.finish, transcript.messages[-1].text) == (None, "refusal", "No.")
    assert not (space / "made.txt").exists()


@real_cli
async def test_the_sandbox_confines_commands(server, space):
    if problem := sandbox_problem(ModelConfig(**agent(server, {}))):
        pytest.skip(problem)
    post = f"import urllib.request as r; r.urlopen('{server.url}/reached', b'{{}}', 5)"
    before = set(os.listdir(space))
    server.script = calls(
        ("Bash", {"command": f"{sys.executable} -c 'print(6 * 7)' > made.txt"}),
        ("Bash", {"command": "echo x > ../new.txt; cat link.txt", "dangerouslyDisableSandbox": True}),
        ("Bash", {"command": f'{sys.executable} -c "{post}"'}),
    )
    transcript = await work(agent(server, {}), workspace=space)
    assert [result.is_error for result in results(transcript)] == [False, True, True], results(transcript)
    assert ((space / "made.txt").read_text(), (space.parent / "new.txt").exists()) == ("42\n", False)
    assert (set(os.listdir(space)) - before, server.calls()) == ({"made.txt"}, 4)

    server.script = calls(("Bash", {"command": "touch started; sleep 600"}))
    await interrupted(work(agent(server, {}), workspace=space), space)
    assert set(os.listdir(space)) - before == {"made.txt", "started"}


@real_cli
async def test_commands_go_to_the_container(server, space, monkeypatch):
    (engine := space.parent / "docker").write_text('#!/bin/sh\necho "$@"')
    engine.chmod(0o755)
    monkeypatch.setenv("PATH", f"{space.parent}:{os.environ['PATH']}")
    server.script = calls(("mcp__container__Bash", {"command": "touch made.txt"}))
    transcript = await work(agent(server, {"backend": "container", "container_image": "image"}), workspace=space)
    assert "Bash" not in server.requests[0].tools
    assert [call.name for call in transcript.messages[0].blocks(ToolUseContent)] == ["Bash"]
    assert all(part in results(transcript)[0].content for part in ("run --rm", str(space), "image", "touch made.txt"))


@real_cli
async def test_our_limit_and_retries_govern_the_cli(server, mcp, space):
    outage, meter = in_turn(status(529)), Meter()
    server.script = lambda request: outage(request) or looping(request)
    settings = agent(server, mcp_urls_dict={"sums": mcp.url})
    limited = await work(settings, meter, workspace=space, max_turns=2)
    assert (limited.limit_reached, limited.error, len(limited.messages)) == (True, None, 4)
    assert (server.calls(), len(meter.bought), meter.retries) == (3, 2, {"rate_limit": 1})

    server.script = lambda request: status(500) if request.tool_results else Said("Hm.", "Why?", tool_calls=ADD)
    failed = await work(settings, workspace=space)
    assert (failed.error.kind, len(failed.messages), server.calls()) == ("server_error", 2, 7)
    assert failed.messages[0].to_dict()["thinking"]["thinking"] == "Why?"
    wait_for(lambda: not working_in(space), 5)


async def interrupted(task, space, by=asyncio.Task.cancel):
    """Interrupts the run once its command has started, and checks that no process is left."""
    (space / "started").unlink(missing_ok=True)
    task = asyncio.create_task(task)
    await asyncio.to_thread(wait_for, lambda: (space / "started").exists() or task.done())
    assert working_in(space)
    by(task)
    [outcome] = await asyncio.gather(task, return_exceptions=True)
    wait_for(lambda: not working_in(space), 5)
    return outcome


@real_cli
async def test_no_process_outlives_a_timeout_an_interrupt_or_a_crash(server, space, monkeypatch):
    clocks = []
    monkeypatch.setattr("karenina.agents.Clock", lambda s: clocks.append(Clock(s)) or clocks[-1])
    server.script = lambda _: use("Bash", command="(setsid sleep 600 &); touch started; sleep 600")

    def kill_the_cli(_):
        cli = next(child for child in psutil.Process().children() if child.name() == "claude")
        assert os.getpgid(cli.pid) != os.getpgid(0), "a terminal's Ctrl+C would reach it"
        cli.kill()

    late = await interrupted(work(agent(server), workspace=space), space, lambda _: clocks[-1].ring())
    assert (late.finish, late.error, len(late.messages)) == ("timeout", None, 1)
    assert isinstance(await interrupted(work(agent(server), workspace=space), space), asyncio.CancelledError)
    crashed = await interrupted(work(agent(server), workspace=space), space, kill_the_cli)
    assert crashed.error.transient
