"""The index of a capture folder. Several runs may use the folder in turn, so their entries are kept."""

import json
import posixpath
import time
from contextlib import suppress
from typing import Any

from karenina.schemas.text import to_json
from karenina.storage import files

# An object store cannot append, so there the whole file is written again, and less often as it grows.
_REMOTE_GROWTH = 1.1


class CaptureManifest:
    def __init__(self, folder: str) -> None:
        self._lines, self._whole = (posixpath.join(folder, name) for name in ("manifest.jsonl", "manifest.json"))
        self.entries: dict[str, dict[str, Any]] = {}
        """By result id."""
        self._saved = 0
        self._read()

    def add(self, entry: dict[str, Any]) -> None:
        self.entries[entry["result_id"]] = entry
        path = files.local_path(self._lines)
        if path and self._saved == len(self.entries) - 1 > 0:
            with files.explained(path, "write"), path.open("ab") as file:
                file.write(to_json(entry) + b"\n")
            self._saved += 1
        elif len(self.entries) > self._saved * _REMOTE_GROWTH or path:
            self.save()

    def save(self) -> None:
        files.write_bytes(self._lines, b"".join(to_json(entry) + b"\n" for entry in self.entries.values()))
        self._saved = len(self.entries)

    def compact(self) -> None:
        self.save()
        now = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime())
        document = {"format_version": "1.0", "generated_at": now, "entries": list(self.entries.values())}
        files.write_bytes(self._whole, json.dumps(document, indent=2).encode())

    def _read(self) -> None:
        """Nothing counts as saved yet, so the first new entry rewrites the file without a line that was torn."""
        if files.exists(self._lines):
            with files.reading(self._lines) as file:
                for line in file:
                    with suppress(ValueError, LookupError, TypeError, RecursionError):
                        entry = json.loads(line)
                        self.entries[entry["result_id"]] = entry
