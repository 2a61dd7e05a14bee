"""The files that an answerer left, written out to a folder or a URL."""

import posixpath
import re
import tempfile
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path

from karenina.storage import files
from karenina.workspaces.archive import Unpacked, from_text, place_in, remove, unpack

_LONGEST_NAME_BYTES = 180


def safe_name(text: str) -> str:
    """`text` as one component of a path."""
    name = re.sub(r"[^\w.-]", "_", text).encode()[:_LONGEST_NAME_BYTES].decode(errors="ignore")
    return name.strip("._") or "question"


def trace_file(question_id: str) -> str:
    """Where in a workspace a judge is given the answer's trace."""
    return f"traces/{safe_name(question_id)}_trace.txt"


def write_text(folder: Path, name: str, text: str) -> None:
    """Write a file in a workspace, whatever an agent has left in its way."""
    path = folder.resolve() / name
    if path.parent.is_symlink() or path.parent.is_file():
        remove(path.parent)
    path = place_in(folder.resolve(), name)
    path.parent.mkdir(exist_ok=True)
    remove(path)
    path.write_text(text, encoding="utf-8", errors="replace")


@dataclass(frozen=True)
class FinalFiles:
    baseline: Path | None
    """None leaves only what the answerer produced."""
    changes: str
    texts: dict[str, str] = field(default_factory=dict)

    def apply_to(self, folder: Path, excludes: Sequence[str] = ()) -> Unpacked:
        with self.baseline.open("rb") if self.baseline else nullcontext() as baseline:
            done = unpack([baseline, from_text(self.changes)], folder, excludes)
        for name, text in self.texts.items():
            write_text(folder, name, text)
        done.files.update(self.texts)
        return done

    def save_as(self, location: str, excludes: Sequence[str] = ()) -> Unpacked:
        """Write a new folder, in place of what a killed run left under its name."""
        with files.explained(location, "write"):
            if folder := files.local_path(location):
                remove(folder)
                folder.mkdir()
                return self.apply_to(folder, excludes)
            with tempfile.TemporaryDirectory() as scratch:
                return _upload(Path(scratch), self.apply_to(Path(scratch), excludes), location)


def _upload(folder: Path, done: Unpacked, url: str) -> Unpacked:
    fs, prefix = files.filesystem(url)
    for name in sorted(done.files):
        if (folder / name).is_symlink():
            done.files.remove(name)
            done.refused[name] = "it is a link, which an object store cannot hold"
        else:
            fs.put_file(str(folder / name), posixpath.join(prefix, name))
    return done
