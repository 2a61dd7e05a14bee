"""The files of a working folder from which the wizard takes its suggestions."""

import os
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from karenina.schemas.config.models import Name
from karenina.schemas.config.suggested import SMALL_OPENAI
from karenina.schemas.problems import parse
from karenina.schemas.settings import Settings
from karenina.schemas.text import to_json
from karenina.storage.files import exists, explained, read_json, write_bytes

DEFAULTS = Path("defaults.json")
MCP_FOLDER_VARIABLE = "MCP_PRESETS_DIR"


class Defaults(Settings):
    """The model to suggest where no flag or preset names one."""

    default_interface: Literal[
        "langchain", "openrouter", "openai_endpoint", "claude_tool", "claude_agent_sdk", "langchain_deep_agents"
    ] = "langchain"
    default_provider: str = "openai"
    default_model: Name = SMALL_OPENAI
    default_endpoint_base_url: str | None = ""


class McpPreset(BaseModel):
    url: str
    tools: list[str] | None = None


def load_defaults(path: Path = DEFAULTS) -> Defaults:
    return parse(Defaults, read_json(path), str(path)) if exists(path) else Defaults()


def save_defaults(defaults: Defaults, path: Path) -> None:
    write_bytes(path, to_json(defaults.model_dump(), indent=2) + b"\n")


def list_mcp_presets() -> dict[str, Path]:
    folder = Path(os.environ.get(MCP_FOLDER_VARIABLE) or "mcp_presets").expanduser()
    with explained(folder, "list"):
        return {file.stem: file for file in sorted(folder.glob("*.json"))}


def load_mcp_preset(path: Path) -> McpPreset:
    return parse(McpPreset, read_json(path), str(path))
