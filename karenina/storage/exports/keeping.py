"""Keeping a file under a dated name, before something else takes its place."""

import itertools
import os
import posixpath
import shutil
import time
from contextlib import suppress

from karenina.storage import files

_BLOCK_BYTES = 1 << 20


def keep_dated(location: str) -> str:
    """Returns the copy's location, which bears the time that the file was written. The file itself stays."""
    stem, suffix = posixpath.splitext(location)
    stem += time.strftime("_%Y%m%d_%H%M%S", time.localtime(files.modified(location)))
    numbers = itertools.count(2)
    name = stem + suffix
    while files.exists(name):
        if _are_alike(location, name):  # An earlier try got this far.
            return name
        name = f"{stem}_{next(numbers)}{suffix}"
    _copy(location, name)
    return name


def _copy(location: str, name: str) -> None:
    if (path := files.local_path(location)) and (copy := files.local_path(name)):
        # A link needs no room on the disk, but not every file system has them.
        with suppress(OSError):
            os.link(path.resolve(), copy)
            files.sync_folder(copy.parent)
            return
    with files.reading(location) as source, files.replacing(name) as target:
        shutil.copyfileobj(source, target, _BLOCK_BYTES)


def _are_alike(one: str, other: str) -> bool:
    if files.size(one) != files.size(other):
        return False
    with files.reading(one) as first, files.reading(other) as second, files.explained(one, "read"):
        return all(block == second.read(len(block)) for block in iter(lambda: first.read(_BLOCK_BYTES), b""))
