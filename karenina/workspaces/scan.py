"""What a folder holds. No link is followed, and none that leads outside is kept."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

from karenina.workspaces.excludes import CACHES, is_excluded


class Item(NamedTuple):
    """`mark` is a file's SHA-256, a link's target, or why the item is refused."""

    kind: Literal["folder", "file", "link", "refused"]
    mark: str = ""


Snapshot: TypeAlias = dict[str, Item]


def snapshot(folder: Path) -> Snapshot:
    """By relative path, each folder before its contents. Caches and virtual environments are left out."""
    root = folder.resolve()
    return {name: _item(entry, root) for name, entry in _walk(root, "")}


def size_of(folder: Path) -> int:
    """The bytes in the folder's files, without reading one."""
    return sum(entry.stat(follow_symlinks=False).st_size for _, entry in _walk(folder, ""))


def _walk(folder: Path, prefix: str) -> Iterator[tuple[str, os.DirEntry[str]]]:
    with os.scandir(folder) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    for entry in entries:
        is_folder = entry.is_dir(follow_symlinks=False)
        if not is_excluded(entry.name, CACHES, is_folder=is_folder):
            yield prefix + entry.name, entry
            if is_folder and os.access(entry, os.R_OK | os.X_OK):
                yield from _walk(Path(entry), f"{prefix}{entry.name}/")


def _item(entry: os.DirEntry[str], root: Path) -> Item:
    if entry.is_symlink():
        target = Path(os.path.realpath(entry))
        if not target.is_relative_to(root):
            return Item("refused", "it is a link that leads outside the workspace")
        # Relative, so that it stays inside each copy too.
        return Item("link", os.path.relpath(target, Path(entry).parent))
    if not (entry.is_dir() or entry.is_file()):
        return Item("refused", "it is neither a file, a folder nor a link")
    if not os.access(entry, os.R_OK):
        return Item("refused", "it may not be read")
    if entry.is_dir():
        return Item("folder")
    with Path(entry).open("rb") as file:
        return Item("file", hashlib.file_digest(file, "sha256").hexdigest())
