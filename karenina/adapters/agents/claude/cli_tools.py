"""The tools that the Claude CLI offers its model, and what they may reach."""

import os
import re
import stat
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any

from claude_agent_sdk import McpSdkServerConfig, SandboxSettings, SdkMcpTool, create_sdk_mcp_server

from karenina.adapters.agents.port import Tool, ToolError
from karenina.adapters.agents.shell import Shell

READING, WRITING = ("Read", "Glob", "Grep"), ("Write", "Edit")
_COMMAND_SECONDS = 120
_COMMAND = {
    "type": "object",
    "properties": {
        "command": {"type": "string"},
        "timeout": {"type": "number", "exclusiveMinimum": 0, "description": "In milliseconds. By default 120000."},
    },
    "required": ["command"],
}
_LINES_IN_A_READ = 2000


def name_in_cli(server: str, tool: Tool) -> str:
    return f"mcp__{server}__{re.sub(r'[^a-zA-Z0-9_-]', '_', tool.name)}"


def serve(server: str, tools: list[Tool]) -> McpSdkServerConfig:
    return create_sdk_mcp_server(server, tools=list(map(_served, tools)))


def _served(tool: Tool) -> SdkMcpTool[Any]:
    async def call(arguments: dict[str, Any]) -> dict[str, Any]:
        try:
            return {"content": [{"type": "text", "text": await tool.call(arguments)}]}
        except ToolError as error:
            return {"content": [{"type": "text", "text": str(error)}], "is_error": True}

    # The SDK takes a schema without these two keys for a table of Python types.
    return SdkMcpTool(tool.name, tool.description, {"type": "object", "properties": {}} | tool.schema, call)


def container_bash(shell: Shell) -> Tool:
    async def call(arguments: dict[str, Any]) -> str:
        output = await shell.run(arguments["command"], arguments.get("timeout", 0) / 1000 or _COMMAND_SECONDS)
        if output.code:
            raise ToolError(f"Exit code {output.code}\n{output.text}")
        return output.text

    description = (
        "Runs a shell command in a container, starting in the workspace directory. The container knows that "
        f"directory as {shell.workspace}, unlike the other tools, so give commands relative paths."
    )
    return Tool("Bash", description, _COMMAND, call)


def sandbox(folder: Path, scratch: Path, private: Iterable[str]) -> SandboxSettings:
    """Commands get no network and write only to these two folders.

    Left to itself, the sandbox lets them read nearly everything: the user's keys, the benchmark with its answers, and
    other agents' workspaces.
    """
    places = (Path.home(), Path.cwd(), Path(tempfile.gettempdir()), scratch.parent, *map(Path, private))
    hidden = {path.resolve() for path in places if path.is_dir()} - {Path("/")}
    on_path = [Path(entry) for entry in os.get_exec_path()]
    installed = [
        Path(sys.prefix),
        Path(sys.base_prefix),
        *on_path,
        *(path.with_name("lib") for path in on_path if path.name),
    ]
    programs = {path.resolve() for path in installed if path.is_absolute() and path.is_dir()}
    needed = {
        path for path in programs if hidden & set(path.parents) and not any(h.is_relative_to(path) for h in hidden)
    }
    return {
        "enabled": True,
        "failIfUnavailable": True,
        "allowUnsandboxedCommands": False,
        "network": {"allowedDomains": [], "strictAllowlist": True},
        "filesystem": {
            "denyRead": sorted(map(str, hidden)),
            "allowRead": sorted(map(str, {folder, scratch, *needed})),
        },
    }


@contextmanager
def without_leftovers(folder: Path) -> Iterator[None]:
    """The sandbox mounts over the names of settings files. Its empty mount points are not the agent's work."""
    before = set(folder.iterdir())
    try:
        yield
    finally:
        with suppress(OSError):
            for path in set(folder.iterdir()) - before:
                _remove_if_placeholder(path)


def _remove_if_placeholder(path: Path, *, is_the_clis: bool = False) -> None:
    with suppress(OSError):
        facts = path.lstat()
        if stat.S_ISREG(facts.st_mode) and not facts.st_size and not facts.st_mode & stat.S_IWUSR:
            path.unlink()
        elif stat.S_ISDIR(facts.st_mode) and (is_the_clis or path.name == ".claude"):
            for inner in path.iterdir():
                _remove_if_placeholder(inner, is_the_clis=True)
            path.rmdir()


def objection(tool: str, arguments: dict[str, Any], folder: Path, config: Path, max_bytes: int | None) -> str | None:
    """Why a file tool may not make this call. `config` is where the CLI keeps output that is too long to show."""
    named = str(arguments.get("file_path") or arguments.get("path") or ".").strip()
    pattern = str(arguments.get("pattern", "")).strip() if tool == "Glob" else ""
    path = folder / named / pattern
    # The CLI drops "link/.." unread, where the system would follow the link.
    targets = [Path(os.path.realpath(spelling)) for spelling in (path, os.path.normpath(path), folder / named)]
    is_inside = all(target.is_relative_to(folder) for target in targets)
    is_output = tool in READING and all(t.is_relative_to(config) and "tool-results" in t.parts for t in targets)
    if not (is_inside or is_output) or named.startswith("~") or pattern.startswith("~") or ".." in pattern:
        return f"Only files inside {folder} can be used."
    if tool == "Read" and max_bytes and _bytes_asked_for(targets[0], arguments, max_bytes) > max_bytes:
        return f"One read may take at most {max_bytes} bytes. Ask for fewer lines with offset and limit, or use Grep."
    return None


def _bytes_asked_for(path: Path, arguments: dict[str, Any], max_bytes: int) -> int:
    if not path.is_file() or path.stat().st_size <= max_bytes:
        return 0
    first = max(int(arguments.get("offset") or 1) - 1, 0)
    with path.open("rb") as file:
        return sum(map(len, islice(file, first, first + int(arguments.get("limit") or _LINES_IN_A_READ))))
