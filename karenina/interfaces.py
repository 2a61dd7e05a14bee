"""The interfaces through which a model can be reached, one to a line. It imports no pydantic, so --help can use it."""

from typing import Literal, NamedTuple, TypeAlias

InterfaceName: TypeAlias = Literal[
    "langchain",
    "openrouter",
    "openai_endpoint",
    "claude_agent_sdk",
    "claude_tool",
    "langchain_deep_agents",
    "function",
    "http",
    "manual",
    "taskeval",
]
ENDPOINT_KEY = "KARENINA_ENDPOINT_API_KEY"


class Interface(NamedTuple):
    """How an interface is served. Modules are named by text, so that they are imported only when they are needed."""

    transport: Literal["langchain", "openai", "anthropic", "function", "http"] | None
    """The module in `karenina.models` that makes its plain calls. None if its answers are only ever given."""
    agent: str = "langchain"
    """The module in `karenina.agents` that runs it with tools."""
    url: str | None = None
    keys: tuple[str, ...] = ()
    """The variables that may hold its key. The first one that is set counts."""
    backends: tuple[str, ...] = ()
    """Where its own file and shell tools can run. Only an interface that has some can work in a workspace."""
    packages: tuple[str, ...] = ()
    """What it needs of the `agents` extra."""


INTERFACES: dict[str, Interface] = {
    "langchain": Interface("langchain"),
    "openrouter": Interface("openai", url="https://openrouter.ai/api/v1", keys=("OPENROUTER_API_KEY",)),
    "openai_endpoint": Interface("openai", keys=(ENDPOINT_KEY,)),
    "claude_agent_sdk": Interface(
        "anthropic",
        "claude_cli",
        keys=("ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN", "ANTHROPIC_AUTH_TOKEN"),
        backends=("native", "container"),
        packages=("claude_agent_sdk", "psutil"),
    ),
    "claude_tool": Interface("anthropic", "claude_tools", keys=("ANTHROPIC_API_KEY",)),
    "langchain_deep_agents": Interface(
        "langchain", "deep", backends=("filesystem", "local_shell", "container"), packages=("deepagents", "psutil")
    ),
    "function": Interface("function"),
    "http": Interface("http"),
    "manual": Interface(None),
    "taskeval": Interface(None),
}
DEEP_INTERFACES = tuple(name for name, interface in INTERFACES.items() if interface.backends)
RECORDED = tuple(name for name, interface in INTERFACES.items() if interface.transport is None)
APPS = ("function", "http")
"""Those of a user's own application, which has its own prompt, settings and bill."""
CANNOT_JUDGE = (*RECORDED, *APPS)


def transport_name(interface: str) -> str | None:
    return INTERFACES[interface].transport
