"""Running an agent to its end, and checking beforehand that this machine can. Each library is imported late."""

import shutil
import subprocess
import sys
import tempfile
from contextlib import AsyncExitStack
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from karenina.agents.session import AgentTask, Clock, Session, SessionOverError, Transcript
from karenina.exceptions import InputError, require
from karenina.interfaces import INTERFACES
from karenina.models.model import Model
from karenina.models.providers import check_ready
from karenina.models.types import CallError, Meter
from karenina.schemas.config import AgentRuntimeConfig, ModelConfig

if TYPE_CHECKING:
    from karenina.agents.session import Agent


async def run_agent(model: Model, task: AgentTask, meter: Meter, stage: str) -> Transcript:
    """Run an agent to its end. It raises nothing: the transcript says what went wrong, and keeps what came before."""
    with tempfile.TemporaryDirectory(prefix="karenina-agent-", ignore_cleanup_errors=True) as scratch:
        folder = task.workspace or Path(scratch).resolve()  # noqa: ASYNC240 (a local path)
        session = Session(model, task, meter, stage, folder, Clock(task.seconds))
        async with AsyncExitStack() as servers:
            # Caught within the stack: the MCP client would wrap an error that passed through it in a group.
            try:
                await model.transport()
                if model.config.mcp_urls_dict and not task.is_judging:
                    from karenina.agents.mcp import connect

                    session.tools = await connect(session, servers)
                await _work(session)
            except CallError as error:
                session.fail(error)
    return session.transcript


async def _work(session: Session) -> None:
    try:
        async with session.clock.ticking():
            await load_agent(session.config)(session)
    except SessionOverError:
        pass
    except CallError as error:
        session.fail(error)
    except TimeoutError:
        _time_out(session)
    except Exception as error:  # noqa: BLE001 (each library has errors of its own, and they cost only this agent's run)
        session.fail(CallError("rejected", session.model.redactor.line(f"the agent failed: {error!r}")))


def _time_out(session: Session) -> None:
    if session.is_over:
        return
    if session.turns:
        session.transcript.finish = "timeout"
    else:
        session.fail(CallError("timeout", f"timed out: the agent did not start within {session.task.seconds:g} s"))


def check_model(config: ModelConfig, *, need_key: bool = True, answers: bool = False) -> None:
    """Raise InputError unless the model could be called here with its tools, as an answerer if it `answers`."""
    if not (problem := _agent_problem(config)):
        check_ready(config, need_key=need_key)
    if problem := problem or (sandbox_problem(config) if answers else None):
        raise InputError(f'model "{config.id}": {problem}')


def prepare_agent(config: ModelConfig) -> None:
    """Import the agent's library, if the model has one. Raises InputError if it cannot run here."""
    if config.is_agent:
        check_model(config, need_key=False)
        load_agent(config)


def _agent_problem(config: ModelConfig) -> str | None:
    try:
        require("agents", f'the interface "{config.interface}"', *INTERFACES[config.interface].packages)
        if config.mcp_urls_dict:
            require("agents", '"mcp_urls_dict"', "mcp")
    except InputError as error:
        return error.message
    if config.interface == "claude_agent_sdk" and claude_program() is None:
        return "the claude CLI is not in its SDK or on the PATH. Run: npm install -g @anthropic-ai/claude-code"
    return _server_problem(config) or _runtime_problem(config.interface, config.agent_runtime or AgentRuntimeConfig())


def claude_program() -> str | None:
    """The CLI that came with the SDK, whose wheels for some platforms have none, else the one on the PATH."""
    sdk = find_spec("claude_agent_sdk")
    bundled = sdk and sdk.origin and shutil.which("claude", path=Path(sdk.origin).with_name("_bundled"))
    return bundled or shutil.which("claude")


def sandbox_problem(config: ModelConfig) -> str | None:
    """Why the Claude CLI could not sandbox this answerer's commands here. macOS has a sandbox of its own."""
    runtime = config.agent_runtime or AgentRuntimeConfig()
    has_commands = config.interface == "claude_agent_sdk" and runtime.access_mode != "read_only"
    if not has_commands or runtime.is_container or not runtime.sandbox_enabled or sys.platform != "linux":
        return None
    otherwise = 'or set "sandbox_enabled" to false in "agent_runtime" to let the agent run commands unconfined.'
    bwrap = shutil.which("bwrap")
    if not bwrap or not shutil.which("socat"):
        return f"its sandbox needs bwrap and socat on the PATH. Run: apt install bubblewrap socat, {otherwise}"
    if complaint := _complaint_of(bwrap):
        return f"its sandbox cannot start ({complaint}). Allow user namespaces on this machine, {otherwise}"
    return None


@cache
def _complaint_of(bwrap: str) -> str | None:
    """Where bubblewrap may not run, as in most containers, the CLI starts all the same and every command fails."""
    unshared = ("--unshare-user", "--unshare-pid", "--unshare-net")
    trial = [bwrap, *unshared, "--ro-bind", "/", "/", "--proc", "/proc", "true"]
    try:
        done = subprocess.run(trial, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", check=False)
    except OSError as error:
        return str(error)
    return (done.stderr.strip() or f"exit code {done.returncode}") if done.returncode else None


def _server_problem(config: ModelConfig) -> str | None:
    for name, url in (config.mcp_urls_dict or {}).items():
        if not url.startswith(("http://", "https://")):
            return f'the MCP server "{name}" should have an http or https URL, such as http://localhost:8000/mcp.'
    return None


def _runtime_problem(interface: str, runtime: AgentRuntimeConfig) -> str | None:
    if not (backends := INTERFACES[interface].backends):
        return None
    if not runtime.is_container:
        is_known = runtime.backend in (None, *backends)
        return None if is_known else f'"{interface}" has the backends {", ".join(backends)}. Choose one.'
    if not runtime.container_image:
        return 'the backend "container" needs "container_image".'
    if shutil.which(runtime.container_runtime) is None:
        return f'the backend "container" needs {runtime.container_runtime}, which is not on the PATH. Install it.'
    return None


def load_agent(config: ModelConfig) -> "Agent":
    """The first call imports the agent's library, which takes seconds."""
    agent: Agent = import_module(f"karenina.agents.{INTERFACES[config.interface].agent}").run
    return agent
