"""What an agent needs of the machine that it runs on. Light to import, so that the driver can check early."""

import shutil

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
    return _of_servers(config) or _of_runtime(config.interface, config.agent_runtime or AgentRuntimeConfig())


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
