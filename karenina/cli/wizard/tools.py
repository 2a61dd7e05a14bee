"""An answerer's MCP servers."""

from urllib.parse import urlsplit

from karenina.cli.editing import changed
from karenina.cli.prompts import ask, confirm, required
from karenina.cli.terminal import note
from karenina.exceptions import InputError
from karenina.schemas import ModelConfig
from karenina.schemas.config.withholding import storable
from karenina.storage.project import McpPreset, list_mcp_presets, load_mcp_preset


def ask_tools(model: ModelConfig) -> ModelConfig:
    if not confirm("Give it MCP tools?", bool(model.mcp_urls_dict)):
        return changed(model, mcp_urls_dict=None, mcp_tool_filter=None, mcp_tool_description_overrides=None)
    held = (model.mcp_urls_dict or {}).items()
    servers = {name: url for name, url in held if confirm(f"Keep the server {name} ({storable(url)})?", True)}
    filters = [model.mcp_tool_filter] if servers else []
    while not servers or confirm("Add another MCP server?", False):
        name, server = _ask_server(servers)
        servers[name] = server.url
        filters.append(server.tools)
    # One filter covers every server, so it would hide all the tools of a server that has none.
    suggested = ", ".join(tool for tools in filters for tool in tools or ()) if all(filters) else "all"
    allowed = ask("Tools to allow (all, or names with commas)", suggested, _names)
    return changed(model, mcp_urls_dict=servers, mcp_tool_filter=allowed)


def _ask_server(servers: dict[str, str]) -> tuple[str, McpPreset]:
    def find(text: str) -> tuple[str, McpPreset]:
        server = load_mcp_preset(presets[text]) if text in presets else McpPreset(url=text)
        parts = urlsplit(server.url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise InputError("an MCP server has an http or https URL, such as http://localhost:3000/mcp")
        return text if text in presets else f"server-{len(servers) + 1}", server

    def unused(name: str) -> str:
        if name in servers:
            raise InputError(f'another server has the name "{name}"')
        return required(name)

    if presets := list_mcp_presets():
        note(f"  MCP presets: {', '.join(presets)}")
    name, server = ask("MCP server's URL" + (", or a preset" if presets else ""), "", find)
    return ask("Its name", name, unused), server


def _names(text: str) -> list[str] | None:
    return None if text.lower() == "all" else list(filter(None, map(str.strip, text.split(",")))) or None
