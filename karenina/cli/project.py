"""A project's folder: `karenina init`, its defaults, and the commands for its presets."""

import json
import os
import shlex
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from karenina import files
from karenina.cli.config import describe, read_workers
from karenina.cli.options import DOTENV, assignment, merge_dotenv, read_dotenv
from karenina.cli.terminal import InputEndedError, ask, changed, confirm, edit, heading, required, say, table
from karenina.display import counted
from karenina.encoding import to_json
from karenina.exceptions import InputError, KareninaError
from karenina.files import exists, explained, read_json, write_bytes
from karenina.models.providers import PROVIDERS
from karenina.schemas import ModelConfig
from karenina.schemas.config.models import SMALL_OPENAI, Name
from karenina.schemas.config.secrets import masked_address
from karenina.schemas.validation import Settings, flag, parse
from karenina.schemas.verification.config import (
    WORKERS_VARIABLE,
    find_preset,
    find_to_delete,
    list_presets,
    load_preset,
    presets_folder,
)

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


_PRESETS, _ASYNC = "KARENINA_PRESETS_DIR", "KARENINA_ASYNC_ENABLED"
_VARIABLES = {_PRESETS: "presets", MCP_FOLDER_VARIABLE: "mcp_presets", _ASYNC: "true", WORKERS_VARIABLE: "2"}

_DOTENV = """\
# karenina reads this file when it is run in this folder. Real environment variables outrank it.
# Keep it out of version control.

# Where presets are looked for, once you save some.
{presets}
{mcp_presets}

# How many questions are asked at once: a number, or auto. Unset, it is auto with --model or a cluster, and else 2.
{is_async}
{workers}

# Keys. Remove the # before those that you fill in.
# OPENAI_API_KEY=
# ANTHROPIC_API_KEY=
# GOOGLE_API_KEY=
# OPENROUTER_API_KEY=
# KARENINA_ENDPOINT_API_KEY=
# TAVILY_API_KEY=
"""


_EXAMPLE = {
    "quiz.csv": """\
question,answer
What is the capital of Peru?,Lima
What is the capital of Kenya?,Nairobi
What is the capital of Australia?,Canberra
Is a whale a mammal?,yes
""",
    "app.py": '''\
"""Replace this with a call to your own application."""

CAPITALS = {"Peru": "Lima", "Kenya": "Nairobi", "Australia": "Sydney"}


def answer(question: str) -> str:
    return next((city for country, city in CAPITALS.items() if country in question), "Yes")
''',
}
"""A project that runs as it is. A file that is already there is never replaced."""


@dataclass(frozen=True)
class _Contents:
    """What `init` writes to a project's files. None leaves that file as it is."""

    defaults: Defaults | None
    variables: dict[str, str] | None


def set_up(location: str, *, advanced: bool, force: bool) -> None:
    """Ask about a new project and write its files. Nothing is written until every question is answered."""
    if (folder := files.local_path(location)) is None:
        raise InputError(f"{location}: init sets up a folder on this machine. Give a path.")
    for path in (folder / DEFAULTS, folder / DOTENV):
        if files.exists(path) and path.is_dir():
            raise InputError(f"{path}: is a folder, where a file belongs. Rename it, or choose another --dir.")
    held = _VARIABLES | read_dotenv(folder / DOTENV)
    contents = _contents(folder, held, advanced=advanced, force=force)
    files.make_folder(folder)
    for name, text in _EXAMPLE.items():
        if not (is_there := files.exists(folder / name)):
            write_bytes(folder / name, text.encode())
        say(f"{'Kept' if is_there else 'Wrote':<8}{folder / name}")
    _hide_from_git(folder / ".gitignore")
    if contents.defaults:
        save_defaults(contents.defaults, folder / DEFAULTS)
    say(f"{'Wrote' if contents.defaults else 'Kept':<8}{folder / DEFAULTS}")
    if contents.variables:
        merge_dotenv(folder / DOTENV, _dotenv_text(contents.variables), _VARIABLES)
    say(f"{'Wrote' if contents.variables else 'Kept':<8}{folder / DOTENV}")
    there = "" if files.is_same(folder, ".") else f"cd {shlex.quote(str(folder))} && "
    say(f"\nTry it, with no key: {there}karenina verify quiz.csv --model app.py:answer")
    say(f"To compare that with a model, put its key in {folder / DOTENV} and add: --model openai:{SMALL_OPENAI}")


def _hide_from_git(path: Path) -> None:
    """Add .env to what git ignores, since it will hold keys."""
    with explained(path, "write"), path.open("a+b") as file:
        file.seek(0)
        if b".env" not in (held := file.read()).splitlines():
            file.write(b"\n" * (held[-1:] not in (b"", b"\n")) + b".env\n")
            say(f"{'Added' if held else 'Wrote':<8}{'.env to ' if held else ''}{path}")


def _contents(folder: Path, held: dict[str, str], *, advanced: bool, force: bool) -> _Contents:
    defaults = variables = None
    if force or _may_write(folder / DEFAULTS, "Overwrite it?"):
        defaults = _ask_defaults(folder / DEFAULTS) if advanced else Defaults()
    if force or _may_write(folder / DOTENV, "Overwrite its folders and workers? Keys and other lines are kept."):
        variables = _ask_variables(held) if advanced else _VARIABLES
    return _Contents(defaults, variables)


def _may_write(path: Path, question: str) -> bool:
    try:
        return not files.exists(path) or confirm(f"{path} exists. {question}", False)
    except InputEndedError:
        raise InputError(f"{path} exists, and there was no answer. To overwrite it unasked, add --force.") from None


def _ask_defaults(path: Path) -> Defaults:
    try:
        defaults = load_defaults(path)
    except KareninaError:  # It is about to be replaced.
        defaults = Defaults()
    heading("The model that the wizard suggests")
    defaults = edit(defaults, "default_interface", "Interface")
    interface = defaults.default_interface
    if interface.startswith("langchain"):
        defaults = changed(defaults, default_provider=ask("Provider", defaults.default_provider, _provider))
    if interface == "openai_endpoint":
        url = ask("Endpoint URL", defaults.default_endpoint_base_url or "", _url)
        defaults = changed(defaults, default_endpoint_base_url=url)
    return edit(defaults, "default_model", "Model name")


def _provider(text: str) -> str:
    if (name := text.lower().replace("-", "_")) not in PROVIDERS:
        raise InputError(f"choose one of {', '.join(PROVIDERS)}")
    return name


def _url(text: str) -> str:
    changed(ModelConfig(id="any", model_name="any", interface="openai_endpoint"), endpoint_base_url=required(text))
    if masked_address(text) != text:
        raise InputError("this URL holds a secret, and defaults.json is not private. Put the key in .env instead.")
    return text


def _ask_variables(held: dict[str, str]) -> dict[str, str]:
    heading("Folders and workers")
    variables = {
        _PRESETS: ask("Folder of presets", held[_PRESETS], _folder),
        MCP_FOLDER_VARIABLE: ask("Folder of MCP presets", held[MCP_FOLDER_VARIABLE], _folder),
        _ASYNC: str(is_async := confirm("Run several units at once?", flag(held[_ASYNC]))).lower(),
    }
    workers = held[WORKERS_VARIABLE]
    if is_async:
        workers = str(ask("Workers (a number, or auto)", workers, read_workers))
    return variables | {WORKERS_VARIABLE: workers}


def _folder(text: str) -> str:
    if not text.isprintable():
        raise InputError("a folder's name should hold no control characters")
    files.local_path(text)  # It raises for the home of an unknown user.
    return text


def _dotenv_text(variables: dict[str, str]) -> str:
    presets, mcp_presets, is_async, workers = (assignment(name, variables[name]) for name in _VARIABLES)
    # Set, even to 2, it would hold a whole cluster to that many.
    if variables[WORKERS_VARIABLE] == _VARIABLES[WORKERS_VARIABLE]:
        workers = f"# {workers}"
    return _DOTENV.format(presets=presets, mcp_presets=mcp_presets, is_async=is_async, workers=workers)


def show_presets() -> None:
    if not (presets := list_presets()):
        say(f'No presets found in the folder "{presets_folder()}". Save one: karenina verify BENCHMARK --interactive')
        return
    times = (time.strftime("%Y-%m-%d %H:%M", time.localtime(files.modified(file))) for file in presets.values())
    table(["name", "modified"], zip(presets, times, strict=True), names=2)
    say(f'\nTotal: {counted(len(presets), "preset")} in the folder "{presets_folder()}".')


def show_preset(name: str) -> None:
    location = find_preset(name)
    config = load_preset(location)
    say(json.dumps(config.to_stored(), indent=2, ensure_ascii=False))
    say(f"\nSummary of {location}", "bold")
    for line in describe(config):
        say(line)


def delete_preset(name: str, *, asks: bool) -> None:
    location = find_to_delete(name)
    try:
        is_wanted = not asks or confirm(f"Delete {location}?", False)
    except InputEndedError as error:
        raise InputError(f"{error.message}. To delete without being asked, add --yes.") from None
    if is_wanted:
        files.delete(location)
    say(f"{'Deleted' if is_wanted else 'Kept'} {location}.")
