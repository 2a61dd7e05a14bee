import os
import re

import psutil
import pytest
from langchain.agents import create_agent

from karenina.agents import run_agent
from karenina.agents.session import AgentTask
from karenina.models.types import Meter
from karenina.schemas.messages import ToolResultContent
from tests.support.mcp_server import adding
from tests.support.model_server import in_turn, status, text, use
from tests.support.routes import KEY, on
from tests.support.runs import config, model, sums

DEEP = {"interface": "langchain_deep_agents"}
READING = {"ls", "read_file", "glob", "grep"}


@pytest.fixture
def route():
    return "openai"


@pytest.fixture
def workspace(folder):
    (folder / "data.txt").write_text("one\ntwo\nthree\n")
    return folder


@pytest.fixture
def work(server, connect, workspace):
    """What each of `calls` returned to an agent in the workspace."""

    async def run(*calls, is_judging=False, **runtime):
        server.script = in_turn(*calls)
        task = AgentTask(system="", prompt="Go.", max_turns=25, seconds=60, workspace=workspace, is_judging=is_judging)
        transcript = await run_agent(connect(**DEEP, agent_runtime=runtime), task, Meter(), "answer")
        assert (transcript.error, transcript.messages[-1].text[:7]) == (None, "The sum")
        return [result for message in transcript.messages for result in message.blocks(ToolResultContent)]

    return run


@pytest.fixture
def ask(server, mcp, folder):
    def run(script, judge="judge", **settings):
        server.script = lambda request: None if request.model == "judge" else script(request)
        agent = model(server, "agent", **DEEP, model_provider="openai", mcp_urls_dict={"sums": mcp.url}) | settings
        (row,) = sums(1).run_verification(config(server, [agent], [judge], engine="inline")).results
        return row

    return run


def test_an_mcp_tool_decides_the_verdict(ask, server, mcp):
    first = in_turn(use("fail"), use("add", a=0, b=1))
    row = ask(lambda request: first(request) or adding(request), mcp_tool_filter=["add", "fail"])
    assert row.template.verify_result
    assert set(server.requests[0].tools) == READING | {"write_file", "edit_file", "delete", "task", "add", "fail"}
    assert (mcp.calls, row.template.agent_metrics["suspect_failed_tools"]) == ([("fail",), ("add", 0, 1)], ["fail"])
    mcp.off = 1
    assert ask(adding).metadata.failure.category == "content"


def test_effort_makes_answerers_and_judges_think(ask, server):
    settings = DEEP | {"model_provider": "anthropic", "endpoint_base_url": None, "extra_kwargs": {"effort": "low"}}
    settings |= {"anthropic_base_url": server.url, "anthropic_api_key": KEY}
    refusal = status(400, "`temperature` may only be set to 1 when thinking is enabled")
    row = ask(
        lambda request: refusal if "temperature" in request.body else adding(request),
        model(server, "judge", **settings),
        **settings,
    )
    assert row.template.verify_result
    assert {
        (request.model, request.body["thinking"]["type"], request.body["output_config"]["effort"])
        for request in server.requests
    } == {("agent", "adaptive", "low"), ("judge", "adaptive", "low")}


def test_a_subagent_is_metered_recorded_and_limited(ask, server):
    def delegating(request):
        if "task" in request.tools and not request.tool_results:
            return use("task", description="What is 0 plus 1?", subagent_type="general-purpose")
        return adding(request)

    row = ask(delegating)
    assert row.template.verify_result
    assert row.template.usage_metadata["answer_generation"]["total_tokens"] == 4 * 150
    assert row.template.agent_metrics["tool_call_counts"] == {"task": 1, "add": 1}
    assert row.template.raw_llm_response.count("--- Tool Message") == 2
    row = ask(delegating, agent_middleware={"limits": {"model_call_limit": 2}})
    assert (row.metadata.failure.category, server.calls("agent")) == ("recursion_limit", 4 + 2)


def test_a_subagent_at_langgraphs_step_limit_has_reached_a_limit(ask, monkeypatch):
    def impatient(*arguments, **options):
        return create_agent(*arguments, **options).with_config(recursion_limit=1)

    monkeypatch.setattr("deepagents.middleware.subagents.create_agent", impatient)
    row = ask(in_turn(use("task", description="Add.", subagent_type="general-purpose")))
    assert row.metadata.failure.category == "recursion_limit"


@on("openai", "anthropic")
async def test_summaries_are_metered_and_stay_out_of_the_workspace(server, connect, workspace):
    turns = in_turn(*[use("ls", "word " * 6000, path="/")] * 3)
    server.script = lambda request: turns(request) if request.tools else text("In brief.")
    task = AgentTask(system="", prompt="Go.", max_turns=4, seconds=60, workspace=workspace)
    transcript = await run_agent(connect(**DEEP, max_context_tokens=24_000), task, meter := Meter(), "answer")
    assert (transcript.error, transcript.limit_reached, len(transcript.messages)) == (None, False, 7)
    assert "In brief." in server.requests[-1].prompt
    assert len(meter.bought) == server.calls() > 4
    assert os.listdir(workspace) == ["data.txt"]


async def test_file_tools_work_in_the_workspace(work, server, workspace):
    *_, found, listed = await work(
        use("write_file", file_path="/workspace/out/a..b.txt", content="four"),
        use("edit_file", file_path="data.txt", old_string="two", new_string="four"),
        use("grep", pattern="four"),
        use("ls", path="/workspace"),
    )
    assert server.requests[0].prompt.endswith("Workspace directory: /workspace")
    assert (workspace / "data.txt").read_text() == "one\nfour\nthree\n"
    assert set(re.findall(r"/[\w/.]+", found.content)) == {"/workspace/data.txt", "/workspace/out/a..b.txt"}
    assert re.findall(r"/[\w/.]+", listed.content) == ["/workspace/data.txt", "/workspace/out/"]


async def test_file_tools_reach_nothing_else(work, workspace, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (secret := outside / "private.txt").write_text("hidden words")
    (workspace / "door").symlink_to(outside)
    (workspace / "link").symlink_to(secret)
    os.mkfifo(workspace / "pipe")
    paths = ["/workspace/../outside/private.txt", str(secret), "link", "door/private.txt", "a\0b"]
    *refused, in_all, in_door, names = await work(
        *(use("read_file", file_path=path) for path in paths),
        *(use("write_file", file_path=path, content="x") for path in ("link", "door/new", "../new", "pipe")),
        use("edit_file", file_path="link", old_string="hidden", new_string="x"),
        *(use("delete", file_path=path) for path in ("door/private.txt", "/workspace")),
        use("ls", path="/workspace/door"),
        use("grep", pattern="hidden", output_mode="content"),
        use("grep", pattern="hidden", path="door", output_mode="content"),
        use("glob", pattern="**/*"),
    )
    assert [result.is_error for result in refused] == [True] * 13
    assert not re.search("words|private", in_all.content + in_door.content + names.content)
    assert (os.listdir(outside), secret.read_text()) == (["private.txt"], "hidden words")


@pytest.mark.parametrize("how", [{"is_judging": True}, {"access_mode": "read_only"}])
async def test_read_only_leaves_reading_and_searching(work, server, workspace, how):
    results = await work(
        use("write_file", file_path="new.txt", content="x"),
        use("delete", file_path="data.txt"),
        use("execute", command="touch new.txt"),
        use("read_file", file_path="data.txt"),
        backend="local_shell",
        **how,
    )
    assert set(server.requests[0].tools) == READING
    assert [result.is_error for result in results] == [True, True, True, False]
    assert os.listdir(workspace) == ["data.txt"]


async def test_read_max_bytes(work, workspace):
    (workspace / "line.txt").write_text("é" * 50)
    (workspace / "big.png").write_bytes(bytes(50))
    start, rest, line, image = await work(
        use("read_file", file_path="data.txt"),
        use("read_file", file_path="data.txt", offset=2),
        use("read_file", file_path="line.txt"),
        use("read_file", file_path="big.png"),
        read_max_bytes=9,
    )
    assert [re.findall("one|two|three", result.content) for result in (start, rest)] == [["one", "two"], ["three"]]
    assert (line.content.count("é"), "cut at 9 bytes" in line.content, image.is_error) == (4, True, True)


async def test_commands_and_file_tools_agree_on_paths(work, server, workspace):
    _, counted, read, _ = await work(
        use("write_file", file_path=f"{workspace}/count.sh", content="wc -l < data.txt | tee lines.txt; exit 3"),
        use("execute", command=f"sh {workspace}/count.sh", timeout=30),
        use("read_file", file_path=f"{workspace}/lines.txt"),
        use("execute", command="seq 100000"),
        backend="local_shell",
    )
    assert server.requests[0].prompt.endswith(f"Workspace directory: {workspace}")
    assert (counted.content[0], "exit code 3" in counted.content, read.is_error) == ("3", True, False)
    assert "/.agent/large_tool_results/" in server.requests[-1].tool_results[-1]
    assert sorted(os.listdir(workspace)) == ["count.sh", "data.txt", "lines.txt"]


def test_a_timeout_ends_the_command_and_keeps_the_trace(ask, folder):
    command = use("execute", command=f"echo $$ > {folder}/pid; exec sleep 60")
    row = ask(in_turn(command), mcp_urls_dict=None, agent_runtime={"backend": "local_shell"}, agent_timeout=4)
    assert row.template.response_timeout_partial
    assert "sleep 60" in row.template.raw_llm_response
    assert not psutil.pid_exists(int((folder / "pid").read_text()))
