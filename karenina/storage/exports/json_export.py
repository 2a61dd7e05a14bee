"""Results as JSON. A run's export has a head line and then one row a line, so it can be streamed and diffed."""

import json
from collections.abc import Iterable
from typing import IO

from karenina.schemas.json_model import to_standard_json
from karenina.schemas.verification.result import VerificationResult
from karenina.storage.exports.head import Head

CLOSE_RESULTS = b"\n]}"
_OPEN_RESULTS = b',"results":['
_MAX_HEAD_BYTES = 64 * 1024**2


def write(file: IO[bytes], lines: Iterable[bytes], head: Head) -> None:
    file.write(to_standard_json(head).removesuffix(b"}") + _OPEN_RESULTS)
    for index, line in enumerate(lines):
        file.write(b",\n" if index else b"\n")
        file.write(line.rstrip())
    file.write(CLOSE_RESULTS + b"\n")


def read_head(file: IO[bytes]) -> Head | None:
    """All that precedes the rows, leaving the file at the first of them. None if it is laid out some other way."""
    line = file.readline(_MAX_HEAD_BYTES).rstrip()
    return _object(line + b"]}") if line.endswith(_OPEN_RESULTS) else None


def read_tail(file: IO[bytes]) -> Head | None:
    """All that follows the rows, from a file that is among them. None if it is laid out some other way."""
    return tail_from(next((line for line in file if not line.startswith(b"{")), b""), file)


def tail_from(closing: bytes, file: IO[bytes]) -> Head | None:
    """The same, given the line after the last row."""
    return _object(b'{"results":[' + closing + file.read()) if closing.startswith(b"]") else None


def _object(data: bytes) -> Head | None:
    try:
        found: Head = json.loads(data)
    except (ValueError, RecursionError):
        return None
    return found


def api_json(rows: Iterable[VerificationResult]) -> str:
    """The rows as a bare array, each numbered from 1 in `row_index`."""
    numbered = [{**row.model_dump(), "row_index": index} for index, row in enumerate(rows, 1)]
    return to_standard_json(numbered, indent=2).decode()
