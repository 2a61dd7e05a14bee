"""The interface `claude_agent_sdk`: the `claude` CLI, driven by its SDK."""

import asyncio
import logging
import os
import re
import secrets
import shlex
import stat
import sys
import tempfile
from collections import deque
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, cast

import claude_agent_sdk as sdk
from aiohttp import web
from claude_agent_sdk import McpSdkServerConfig, SandboxSettings, SdkMcpTool, create_sdk_mcp_server

from karenina.agents import claude_program, sandbox_problem
from karenina.agents.session import Session, SessionOverError, Tool, ToolError
from karenina.agents.shell import Shell, clean_environment, memory_slot, open_shell, owned_processes
from karenina.models.anthropic import ClaudeTransport
from karenina.models.sdk import Json, as_stream, traced
from karenina.models.types import CallError
from karenina.schemas.messages import Message, ToolUseContent

_LARGEST_REQUEST = 64 * 2**20
_PASSED_ON = ("anthropic-", "x-app", "x-claude-", "user-agent")
_REPORT_SECONDS = 5


class Relay:
    """The local server through which the CLI calls its model. It keeps the trace, in the order that the CLI reports."""

    def __init__(self, session: Session, transport: ClaudeTransport, names: dict[str, str]) -> None:
        self.token = secrets.token_urlsafe(32)
        self.is_waiting = False
        self._session, self._transport, self._names = session, transport, names
        self._unreported: tuple[str, Message] | None = None
        self._awaited: set[str] = set()
        self._reports = asyncio.Event()

    @asynccontextmanager
    async def listening(self) -> AsyncIterator[str]:
        """Gives its URL."""
        app = web.Application(client_max_size=_LARGEST_REQUEST)
        app.router.add_post("/v1/messages", self._handle)
        runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.01)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            yield f"http://127.0.0.1:{runner.addresses[0][1]}"
        finally:
            await runner.cleanup()
            # The CLI keeps quiet about a last reply that is empty.
            if self._unreported and not self._session.is_over:
                self._session.record(self._unreported[1])

    def report_reply(self, message_id: str | None) -> None:
        """The CLI reports a reply block by block, makes some up itself, and leaves out its summaries."""
        if self._unreported and self._unreported[0] == message_id:
            self._session.record(self._unreported[1])
            self._unreported = None

    def report_result(self, call_id: str, text: str, is_error: bool) -> None:
        if not self._session.is_over:
            self._session.record(Message.tool_result(call_id, text, is_error))
        self._awaited.discard(call_id)
        self._reports.set()

    async def _handle(self, request: web.Request) -> web.Response:
        offered = request.headers.get("x-api-key", "")
        if not (offered.isascii() and secrets.compare_digest(offered, self.token)):
            raise web.HTTPUnauthorized
        body = await request.json()
        headers = {name.lower(): text for name, text in request.headers.items() if name.lower().startswith(_PASSED_ON)}
        await self._catch_up()
        try:
            message = await self._turn(body, headers)
        except SessionOverError:
            raise web.HTTPBadRequest from None
        if body.get("stream"):
            return web.Response(text=as_stream(message), content_type="text/event-stream")
        return web.json_response(message)

    async def _catch_up(self) -> None:
        """Wait for the CLI to report its tools' results: a request can overtake them, and end the session."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_REPORT_SECONDS):
                while self._awaited:
                    self._reports.clear()
                    await self._reports.wait()

    async def _turn(self, body: Json, headers: dict[str, str]) -> Json:
        # The CLI would ask again after a refusal, perhaps of another model, but the refusal is this model's answer.
        if self._session.transcript.finish == "refusal":
            raise SessionOverError
        self.is_waiting = True
        message = await self._session.turn(lambda _, draft: self._transport.exchange(body, draft, headers))
        self.is_waiting = False
        said = traced(message, self._names)
        self._unreported = (message.setdefault("id", f"msg_{self._session.turns}"), said)
        self._awaited = {call.id for call in said.blocks(ToolUseContent)}
        return message


_MEGABYTES = 512
_LONGEST_REPORT = 64 * 2**20
_LONGEST_TMPDIR = 30
_NO_SANDBOX = "Sandbox is required but failed to initialize"
_DETACH = "import os, sys; os.setsid(); os.execv(sys.argv[1], sys.argv[1:])"
_A_DAY_MS = str(24 * 3600 * 1000)
_SWITCHES = {
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "CLAUDE_CODE_DISABLE_BUNDLED_SKILLS": "1",
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
    "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1",
    "ENABLE_TOOL_SEARCH": "false",
    # Retries and timeouts are ours, and the relay may wait long for the run's limits.
    "CLAUDE_CODE_MAX_RETRIES": "0",
    "API_FORCE_IDLE_TIMEOUT": "0",
    "API_TIMEOUT_MS": _A_DAY_MS,
    "CLAUDE_STREAM_FIRST_BYTE_TIMEOUT_MS": _A_DAY_MS,
    "CLAUDE_STREAM_IDLE_TIMEOUT_MS": _A_DAY_MS,
}

# The SDK logs what it also raises, and takes our ending of the CLI for an accident.
logging.getLogger("claude_agent_sdk").addHandler(logging.NullHandler())


async def run(session: Session) -> None:
    transport = cast("ClaudeTransport", await session.model.transport())
    if not session.is_read_only and (problem := await asyncio.to_thread(sandbox_problem, session.config)):
        raise session.model.guard.refuse(problem)
    async with AsyncExitStack() as stack:
        await stack.enter_async_context(memory_slot(session, _MEGABYTES))
        servers = {"tools": session.tools} if session.tools else {}
        if session.runtime.is_container and not session.is_read_only:
            servers["container"] = [container_bash(await stack.enter_async_context(open_shell(session)))]
        names = {name_in_cli(name, tool): tool.name for name, tools in servers.items() for tool in tools}
        relay = Relay(session, transport, names)
        url = await stack.enter_async_context(relay.listening())
        scratch = stack.enter_context(_scratch_folder())
        options = _options(session, servers, Path(scratch))
        if options.sandbox:
            stack.enter_context(without_leftovers(session.folder))
        # Innermost, so that the CLI is dead before the SDK closes it, which would give it seconds to go on working.
        with owned_processes() as mark:
            options.env |= mark | {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": relay.token}
            await _converse(session, relay, options, stack)


def _scratch_folder() -> tempfile.TemporaryDirectory[str]:
    """The sandbox keeps sockets there, and the path of a socket must be short."""
    parent = None if len(tempfile.gettempdir()) <= _LONGEST_TMPDIR else "/tmp"
    return tempfile.TemporaryDirectory(prefix="claude-", dir=parent, ignore_cleanup_errors=True)


def _options(session: Session, servers: dict[str, list[Tool]], scratch: Path) -> sdk.ClaudeAgentOptions:
    folder, scratch = session.folder.resolve(), scratch.resolve()
    has_bash = not session.is_read_only and not session.runtime.is_container
    commands = ["Bash"] if has_bash else []
    is_sandboxed = has_bash and session.runtime.sandbox_enabled
    # A command line has no room for a long prompt, and every user of the machine can read it.
    (system := scratch / "system.txt").write_text(session.task.system, encoding="utf-8", errors="replace")
    environment = _environment(session, scratch)
    return sdk.ClaudeAgentOptions(
        cli_path=_launcher(scratch),
        model=session.config.model_name,
        system_prompt={"type": "file", "path": str(system)},
        # Or a question that starts with a slash would be a command, and one with "@/etc/passwd" would read that file.
        verbatim_prompts=True,
        cwd=folder,
        env=environment,
        setting_sources=[],
        skills=[],
        extra_args={"no-session-persistence": None},
        tools=[*READING, *(() if session.is_read_only else WRITING), *commands],
        mcp_servers={name: serve(name, tools) for name, tools in servers.items()},
        strict_mcp_config=True,
        permission_mode="acceptEdits",
        allowed_tools=[*commands, *(f"mcp__{name}" for name in servers)],
        hooks={"PreToolUse": [_guard(session, folder, Path(environment["CLAUDE_CONFIG_DIR"]))]},
        sandbox=sandbox(folder, scratch, session.task.private) if is_sandboxed else None,
        max_buffer_size=_LONGEST_REPORT,
    )


def _launcher(scratch: Path) -> Path:
    """Starts the CLI in a session of its own. It would take the terminal's Ctrl+C for the end of its answer."""
    command = shlex.join([sys.executable, "-IS", "-c", _DETACH, str(claude_program())])
    (script := scratch / "claude").write_text(f'#!/bin/sh\nexec {command} "$@"\n', encoding="utf-8")
    script.chmod(0o700)
    return script


def _environment(session: Session, scratch: Path) -> dict[str, str]:
    config = os.environ.get("CLAUDE_CONFIG_DIR")
    own = {
        # The CLI's shell would run the user's profile, which often sets keys.
        "HOME": str(scratch),
        "TMPDIR": str(scratch),
        "CLAUDE_CODE_TMPDIR": str(scratch),
        "CLAUDE_CONFIG_DIR": str(Path(config).resolve() if config else scratch / "config"),
        "CLAUDE_CODE_MAX_OUTPUT_TOKENS": str(session.config.max_tokens),
        # Every call is priced, and limited, as one to this model.
        "ANTHROPIC_DEFAULT_HAIKU_MODEL": session.config.model_name,
    }
    # The SDK passes on this process's whole environment, and can only be made to overwrite it.
    return dict.fromkeys(os.environ, "") | clean_environment() | _SWITCHES | own


def _guard(session: Session, folder: Path, config: Path) -> sdk.HookMatcher:
    async def check(use: Any, _id: str | None, _context: sdk.HookContext) -> sdk.HookJSONOutput:
        why = await asyncio.to_thread(
            objection, use["tool_name"], use["tool_input"], folder, config, session.runtime.read_max_bytes
        )
        if why is None:
            return {}
        return {
            "hookSpecificOutput": {
                "hookEventName": "PreToolUse",
                "permissionDecision": "deny",
                "permissionDecisionReason": why,
            }
        }

    return sdk.HookMatcher("|".join(READING + WRITING), [check], on_failure="block")


async def _converse(session: Session, relay: Relay, options: sdk.ClaudeAgentOptions, stack: AsyncExitStack) -> None:
    complaints: deque[str] = deque(maxlen=3)
    result = None
    try:
        client = await stack.enter_async_context(sdk.ClaudeSDKClient(replace(options, stderr=complaints.append)))
        await client.query(session.prompt())
        async for report in client.receive_response():
            _pass_on(report, relay, session)
            result = report if isinstance(report, sdk.ResultMessage) else None
    except sdk.ProcessError as error:
        if not session.turns:
            complaints.append(f"(exit code {error.exit_code})")
        else:
            complaints = deque([f"it ended with the code {error.exit_code}"])
    except sdk.ClaudeSDKError as error:
        complaints.append(str(error))
    # The CLI calls it an error when the model refuses or keeps running out of tokens. For us those are answers.
    if result and (not result.is_error or session.transcript.finish != "stop") and not relay.is_waiting:
        return
    said = [result.result or "", *(result.errors or ())] if result else complaints
    why = session.model.redactor.line(" ".join(said)) or "it gave no reason"
    if session.is_over:
        return
    if not session.turns and not result:
        raise session.model.guard.refuse(f"the claude CLI cannot start: {why}")
    # A CLI that was killed, or that gave up on the relay, says nothing about the question.
    is_final = result and result.subtype != "error_during_execution" and not relay.is_waiting
    raise CallError("rejected" if is_final else "connection", f"the claude CLI failed: {why}")


def _pass_on(report: sdk.Message, relay: Relay, session: Session) -> None:
    if isinstance(report, sdk.AssistantMessage):
        relay.report_reply(report.message_id)
    elif isinstance(report, sdk.UserMessage):
        for block in report.content:
            if isinstance(block, sdk.ToolResultBlock):
                text = _text_of(block.content or "")
                if block.is_error and text.startswith(_NO_SANDBOX):
                    # Told of it, the model would answer without its commands, and be marked wrong.
                    raise session.fail(session.model.guard.refuse(session.model.redactor.line(text)))
                relay.report_result(block.tool_use_id, text, bool(block.is_error))


def _text_of(content: str | list[dict[str, Any]]) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(block.get("text", f"[{block.get('type')} left out]") for block in content)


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
