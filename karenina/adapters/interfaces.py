"""Which transport and which agent serve each interface. They are imported only when they are needed."""

from importlib import import_module
from typing import TYPE_CHECKING

from karenina.adapters.port import Transport
from karenina.adapters.settings import base_url, is_claude, options_of, parser_url, provider_of, transport_options
from karenina.schemas.config import ModelConfig
from karenina.schemas.problems import some_of

if TYPE_CHECKING:
    from karenina.adapters.agents.session import Agent

_AGENTS = {
    "langchain_deep_agents": "langchain.deep_agent",
    "claude_tool": "claude.tool_runner",
    "claude_agent_sdk": "claude.cli",
}


def open_transport(config: ModelConfig, key: str | None) -> Transport:
    """Imports take up to several seconds, so call this in a thread."""
    if is_claude(config):
        return _open_claude(config, key)
    options = transport_options(config)
    if provider := provider_of(config) or (config.is_agent and "openai"):
        from karenina.adapters.langchain.transport import LangChainTransport

        return LangChainTransport(provider, config.model_name, base_url(config), key, options)
    from karenina.adapters.endpoint.transport import EndpointTransport

    return EndpointTransport(config.model_name, base_url(config) or "", key, options)


def load_agent(config: ModelConfig) -> "Agent":
    """The first call imports the agent's library, which takes seconds."""
    module = _AGENTS.get(config.interface, "langchain.mcp_agent")
    agent: Agent = import_module(f"karenina.adapters.agents.{module}").run
    return agent


def _open_claude(config: ModelConfig, key: str | None) -> Transport:
    from karenina.adapters.claude.transport import ClaudeTransport
    from karenina.adapters.endpoint.transport import EndpointTransport

    parser = EndpointTransport(config.model_name, url, key, {}) if (url := parser_url(config)) else None
    ignored = sorted((config.extra_kwargs or {}).keys() - options_of(config).keys())
    warnings = [f'the interface "{config.interface}" ignores {some_of(ignored)} in extra_kwargs'] if ignored else []
    return ClaudeTransport(config.model_name, base_url(config), key, parser, warnings)
