"""The agent of `langchain_deep_agents`: deepagents' loop, with its file tools, its subagent and perhaps a shell."""

from typing import Any

from deepagents import FilesystemMiddleware, create_deep_agent
from deepagents.backends import CompositeBackend, StateBackend
from deepagents.middleware.subagents import GENERAL_PURPOSE_SUBAGENT
from deepagents.middleware.summarization import DEEPAGENTS_DEFAULT_SUMMARY_PROMPT, create_summarization_middleware
from langchain.agents.middleware import AgentMiddleware
from langchain_core.language_models import BaseChatModel

from karenina.adapters.agents.langchain.deep_backends import Files, FilesAndShell
from karenina.adapters.agents.langchain.summaries import context_size, summarizer
from karenina.adapters.agents.langchain.turns import Turns, langchain_tool, run_graph, transport_of
from karenina.adapters.agents.session import Session
from karenina.adapters.agents.shell import open_shell
from karenina.adapters.langchain.transport import LangChainTransport
from karenina.schemas.problems import some_of

# Where deepagents puts long tool results and summarised history. It is kept in memory, and out of the workspace.
_NOTES = "/.agent/"


class _NoSubagents(AgentMiddleware[Any, Any]):
    """deepagents swaps a middleware of its own for one of the same name."""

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
        system_prompt=session.errand.system or None,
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
        raise session.model.gate.refuse(problem)
