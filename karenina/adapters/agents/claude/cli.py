"""The interface `claude_agent_sdk`: the `claude` CLI, driven by its SDK."""

import asyncio
import logging
import os
import shlex
import sys
import tempfile
from collections import deque
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import claude_agent_sdk as sdk

from karenina.adapters.agents.claude import cli_tools
from karenina.adapters.agents.claude.cli_tools import READING, WRITING
from karenina.adapters.agents.claude.relay import Relay
from karenina.adapters.agents.memory import memory_slot
from karenina.adapters.agents.needs import claude_program, sandbox_problem
from karenina.adapters.agents.port import Tool
from karenina.adapters.agents.processes import clean_environment, owned_processes
from karenina.adapters.agents.session import Session
from karenina.adapters.agents.shell import open_shell
from karenina.adapters.claude.transport import ClaudeTransport
from karenina.adapters.port import CallError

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
        raise session.model.gate.refuse(problem)
    async with AsyncExitStack() as stack:
        await stack.enter_async_context(memory_slot(session, _MEGABYTES))
        servers = {"tools": session.tools} if session.tools else {}
        if session.runtime.is_container and not session.is_read_only:
            servers["container"] = [cli_tools.container_bash(await stack.enter_async_context(open_shell(session)))]
        names = {cli_tools.name_in_cli(name, tool): tool.name for name, tools in servers.items() for tool in tools}
        relay = Relay(session, transport, names)
        url = await stack.enter_async_context(relay.listening())
        scratch = stack.enter_context(_scratch_folder())
        options = _options(session, servers, Path(scratch))
        if options.sandbox:
            stack.enter_context(cli_tools.without_leftovers(session.folder))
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
    (system := scratch / "system.txt").write_text(session.errand.system, encoding="utf-8", errors="replace")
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
        mcp_servers={name: cli_tools.serve(name, tools) for name, tools in servers.items()},
        strict_mcp_config=True,
        permission_mode="acceptEdits",
        allowed_tools=[*commands, *(f"mcp__{name}" for name in servers)],
        hooks={"PreToolUse": [_guard(session, folder, Path(environment["CLAUDE_CONFIG_DIR"]))]},
        sandbox=cli_tools.sandbox(folder, scratch, session.errand.private) if is_sandboxed else None,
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
            cli_tools.objection, use["tool_name"], use["tool_input"], folder, config, session.runtime.read_max_bytes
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
        raise session.model.gate.refuse(f"the claude CLI cannot start: {why}")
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
                    raise session.fail(session.model.gate.refuse(session.model.redactor.line(text)))
                relay.report_result(block.tool_use_id, text, bool(block.is_error))


def _text_of(content: str | list[dict[str, Any]]) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(block.get("text", f"[{block.get('type')} left out]") for block in content)
