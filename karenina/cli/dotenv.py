"""The `.env` file, whose variables rank below the real ones."""

import io
import os
import re
from collections.abc import Collection
from pathlib import Path

import dotenv
from dotenv.parser import Binding, parse_stream

from karenina.display import log
from karenina.exceptions import InputError
from karenina.files import explained, replacing

DOTENV = Path(".env")
_PRIVATE = 0o600


def load_dotenv(*, warns: bool = True) -> None:
    statements = _statements(DOTENV)
    for broken in (statement.original for statement in statements if statement.error and warns):
        # The line is not quoted, since it may hold a key. The parser's count starts at the blank lines before it.
        line = broken.line + broken.string[: -len(broken.string.lstrip()) or None].count("\n")
        log.warning("%s, line %d: is not NAME=value, and is skipped", DOTENV, line)
    if text := "".join(statement.original.string for statement in statements if not statement.error):
        dotenv.load_dotenv(stream=io.StringIO(text), override=False)


def read_dotenv(path: Path) -> dict[str, str]:
    return {statement.key: statement.value for statement in _statements(path) if statement.key and statement.value}


def assignment(name: str, value: str) -> str:
    if re.fullmatch(r"[\w./:~-]+", value):
        return f"{name}={value}"
    escaped = value.replace("\\", "\\\\").replace("'", "\\'")
    return f"{name}='{escaped}'"


def merge_dotenv(path: Path, text: str, replaces: Collection[str]) -> None:
    """Write the text, for its owner's eyes only. After it comes all that the file held, but for those variables."""
    ours = set(text.splitlines())
    held = (statement.original.string.strip() for statement in _statements(path) if statement.key not in replaces)
    kept = "".join(f"{line}\n" for line in held if line not in ours)
    with explained(path, "write"):
        path.touch(_PRIVATE)
        path.chmod(_PRIVATE)
    with replacing(path) as file:
        os.fchmod(file.fileno(), _PRIVATE)
        file.write((f"{text}\n{kept}" if kept else text).encode())


def _statements(path: Path) -> list[Binding]:
    with explained(path, "read"):
        # Some people give this name to their virtual environment.
        if not path.is_file():
            return []
        try:
            text = path.read_text("utf-8-sig")
        except UnicodeError:
            text = "\0"
    if "\0" in text:
        raise InputError(f"{path}: not UTF-8 text. Save it as UTF-8.")
    return list(parse_stream(io.StringIO(text)))
