"""The agent of `langchain_deep_agents`: deepagents' loop, with its file tools, its subagent and perhaps a shell."""

from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from deepagents import FilesystemMiddleware, create_deep_agent
from deepagents.backends import CompositeBackend, FilesystemBackend, StateBackend
from deepagents.backends.local_shell import DEFAULT_EXECUTE_TIMEOUT
from deepagents.backends.protocol import DeleteResult, ExecuteResponse, ReadResult, SandboxBackendProtocol
from deepagents.middleware.subagents import GENERAL_PURPOSE_SUBAGENT
from deepagents.middleware.summarization import DEEPAGENTS_DEFAULT_SUMMARY_PROMPT, create_summarization_middleware
from langchain.agents.middleware import AgentMiddleware
from langchain_core.language_models import BaseChatModel

from karenina.agents.langchain import Turns, context_size, langchain_tool, run_graph, summarizer, transport_of
from karenina.agents.session import Session
from karenina.agents.shell import Shell, open_shell
from karenina.models.langchain import LangChainTransport
from karenina.schemas.validation import some_of


class Files(FilesystemBackend):
    """The files in `folder`, and no others. They are shown under `mount`, so that tools and commands agree on paths."""

    def __init__(self, folder: Path, mount: str, read_max_bytes: int | None) -> None:
        super().__init__(folder, virtual_mode=True)
        self.mount = PurePosixPath(mount)
        self._read_max_bytes = read_max_bytes

    def read(self, file_path: str, offset: int = 0, limit: int = 2000) -> ReadResult:
        result = super().read(file_path, offset, limit)
        return _capped(result, self._read_max_bytes) if self._read_max_bytes else result

    def delete(self, file_path: str) -> DeleteResult:
        try:
            if self._resolve_path(file_path) == self.cwd:
                return DeleteResult(error="The workspace itself cannot be deleted.")
        except (OSError, RuntimeError) as error:
            return DeleteResult(error=str(error))
        return super().delete(file_path)

    def _resolve_path(self, key: str) -> Path:
        """The file's path, or an OSError for the model to read. The base class's ValueError would end the run."""
        # deepagents puts a slash before a relative path, so whatever is not under the mount is taken as relative.
        path = PurePosixPath("/", key.lstrip("/"))
        try:
            real = (self.cwd / path.relative_to(self.mount if path.is_relative_to(self.mount) else "/")).resolve()
        except ValueError:
            raise OSError("the path holds a character that no path has") from None
        if not real.is_relative_to(self.cwd):
            raise PermissionError("the path leads out of the workspace")
        # Opening a pipe would block its thread for good.
        if real.exists() and not (real.is_file() or real.is_dir()):
            raise PermissionError("the path is neither a file nor a folder")
        return real

    def _to_virtual_path(self, path: Path) -> str:
        return str(self.mount / path.resolve().relative_to(self.cwd))


class FilesAndShell(Files, SandboxBackendProtocol):
    def __init__(self, folder: Path, shell: Shell, read_max_bytes: int | None) -> None:
        super().__init__(folder, shell.workspace, read_max_bytes)
        self._shell = shell

    @property
    def id(self) -> str:
        return str(self.cwd)

    async def aexecute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        output = await self._shell.run(command, DEFAULT_EXECUTE_TIMEOUT if timeout is None else timeout or None)
        return ExecuteResponse(output.text, output.code, output.truncated)


def _capped(result: ReadResult, most: int) -> ReadResult:
    """The result cut to as many whole lines as fit, so that the model can read on from the next."""
    if result.file_data is None:
        return result
    data = result.file_data["content"].encode()
    if result.file_data["encoding"] == "base64":
        is_over = len(data.rstrip(b"=")) * 3 // 4 > most
        return (
            ReadResult(error=f"The file is larger than the {most} bytes that one read may return.")
            if is_over
            else result
        )
    if len(data) <= most or result.start_line is None:
        return result
    start = data[:most].decode(errors="ignore")
    text = start[: start.rfind("\n") + 1] or f"{start} [line cut at {most} bytes]\n"
    end = result.start_line + text.count("\n") - 1
    more = end if end != result.total_lines else None
    return replace(result, file_data={**result.file_data, "content": text}, end_line=end, next_offset=more)


# Where deepagents puts long tool results and summarised history. It is kept in memory, and out of the workspace.
_NOTES = "/.agent/"


class _NoSubagents(AgentMiddleware[Any, Any]):
    """Turns subagents off, by taking the name of deepagents' own middleware."""

    name = "SubAgentMiddleware"


async def run(session: Session) -> None:
    runtime = session.runtime
    if session.is_read_only or runtime.backend in (None, "filesystem"):
        return await _work(session, Files(session.folder, "/workspace", runtime.read_max_bytes))
    async with open_shell(session) as shell:
        return await _work(session, FilesAndShell(session.folder, shell, runtime.read_max_bytes))


async def _work(session: Session, files: Files) -> None:
    transport = await transport_of(session)
    chat = await _sized_chat(session, transport)
    backend = CompositeBackend(files, {_NOTES: StateBackend()}, artifacts_root=_NOTES)
    reading: Any = ["ls", "read_file", "glob", "grep"]
    file_tools = FilesystemMiddleware(backend=backend, tools=reading if session.is_read_only else None)
    _check_names(session, {"task", *(tool.name for tool in file_tools.tools)})
    summarize = summarizer(session, transport, DEEPAGENTS_DEFAULT_SUMMARY_PROMPT)
    middleware: list[AgentMiddleware[Any, Any]] = [
        create_summarization_middleware(chat, backend, summarizer=summarize),
        Turns(session, transport),
    ]
    agent = create_deep_agent(
        chat,
        [langchain_tool(tool) for tool in session.tools],
        system_prompt=session.task.system or None,
        backend=backend,
        middleware=[*middleware, file_tools, _NoSubagents()] if session.is_read_only else middleware,
        # The subagent that deepagents would add by itself calls the model directly.
        subagents=[{**GENERAL_PURPOSE_SUBAGENT, "middleware": list(middleware)}],
    )
    await run_graph(session, agent, session.prompt(str(files.mount)))


async def _sized_chat(session: Session, transport: LangChainTransport) -> BaseChatModel:
    """deepagents summarises when the context in the model's profile, less `max_tokens`, is nearly full."""
    chat = transport.chat
    profile = chat.profile or {}
    if not (size := await context_size(session, transport) or profile.get("max_input_tokens")):
        return chat
    room = min(session.config.max_tokens, size // 8)
    return chat.model_copy(update={"profile": {**profile, "max_input_tokens": size}, "max_tokens": room})


def _check_names(session: Session, built_in: set[str]) -> None:
    if taken := [tool.name for tool in session.tools if tool.name in built_in]:
        problem = f"deepagents has its own {some_of(taken)}, as does an MCP server. Leave that out of mcp_tool_filter."
        raise session.model.guard.refuse(problem)
