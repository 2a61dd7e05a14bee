"""What an agent needs of the machine that it runs on. Light to import, so that the driver can check early."""

import shutil
import subprocess
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from karenina.exceptions import InputError
from karenina.extras import require
from karenina.schemas.config import AgentRuntimeConfig, ModelConfig

_PACKAGES = {"claude_agent_sdk": ("claude_agent_sdk", "psutil"), "langchain_deep_agents": ("deepagents", "psutil")}
_BACKENDS = {
    "claude_agent_sdk": ("native", "container"),
    "langchain_deep_agents": ("filesystem", "local_shell", "container"),
}


def agent_problem(config: ModelConfig) -> str | None:
    try:
        require("agents", f'the interface "{config.interface}"', *_PACKAGES.get(config.interface, ()))
        if config.mcp_urls_dict:
            require("agents", '"mcp_urls_dict"', "mcp")
    except InputError as error:
        return error.message
    if config.interface == "claude_agent_sdk" and claude_program() is None:
        return "the claude CLI is not in its SDK or on the PATH. Run: npm install -g @anthropic-ai/claude-code"
    return _of_servers(config) or _of_runtime(config.interface, config.agent_runtime or AgentRuntimeConfig())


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


def _of_servers(config: ModelConfig) -> str | None:
    for name, url in (config.mcp_urls_dict or {}).items():
        if not url.startswith(("http://", "https://")):
            return f'the MCP server "{name}" should have an http or https URL, such as http://localhost:8000/mcp.'
    return None


def _of_runtime(interface: str, runtime: AgentRuntimeConfig) -> str | None:
    if interface not in _BACKENDS:
        return None
    if not runtime.is_container:
        is_known = runtime.backend in (None, *_BACKENDS[interface])
        return None if is_known else f'"{interface}" has the backends {", ".join(_BACKENDS[interface])}. Choose one.'
    if not runtime.container_image:
        return 'the backend "container" needs "container_image".'
    if shutil.which(runtime.container_runtime) is None:
        return f'the backend "container" needs {runtime.container_runtime}, which is not on the PATH. Install it.'
    return None
