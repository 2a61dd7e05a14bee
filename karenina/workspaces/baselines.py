"""Each question's workspace as it is before any answer, packed once on the driver's node."""

import posixpath
import shutil
import tarfile
import tempfile
import uuid
from pathlib import Path
from typing import NamedTuple

from karenina.exceptions import InputError
from karenina.schemas.text import fingerprint
from karenina.storage import files
from karenina.workspaces.archive import pack, place_in
from karenina.workspaces.scan import size_of, snapshot

LARGEST_BYTES = 2 << 30


class Baseline(NamedTuple):
    archive: Path
    fingerprint: str


class Baselines:
    """`root` is a folder or a URL. The archives last until it is closed."""

    def __init__(self, root: str | None) -> None:
        self._root = root
        self._spool = Path(tempfile.gettempdir(), f"karenina-baselines-{uuid.uuid4().hex[:12]}")
        self._packed: dict[str, Baseline] = {}

    def get(self, path: str) -> Baseline:
        if path not in self._packed:
            location = self.locate(path)
            self._spool.mkdir(mode=0o700, exist_ok=True)
            with files.explained(location, "read"), tempfile.TemporaryDirectory(dir=self._spool) as scratch:
                self._packed[path] = self._pack(location, files.local_path(location) or _fetch(location, Path(scratch)))
        return self._packed[path]

    def locate(self, path: str) -> str:
        """Where the workspace is. Raises InputError unless that is a folder inside the root."""
        if self._root is None:
            raise InputError(f'its workspace "{path}" needs a root. Pass workspace_root to the Benchmark.')
        relative = posixpath.normpath(path.replace("\\", "/"))
        location = posixpath.join(self._root, relative)
        root, folder = files.local_path(self._root), files.local_path(location)
        is_outside = relative.split("/")[0] in ("", ".", "..") or "\0" in path
        if is_outside or (root and folder and root.resolve() not in folder.resolve().parents):
            raise InputError(f'its workspace_path "{path}" should name a folder inside the root, {self._root}')
        if not (folder.is_dir() if folder else files.exists(location)):
            raise InputError(f"its workspace is not there: {location}. Name the root with --workspace-root.")
        return location

    def close(self) -> None:
        shutil.rmtree(self._spool, ignore_errors=True)

    def _pack(self, location: str, folder: Path) -> Baseline:
        _check_size(location, size_of(folder))
        items = snapshot(folder)
        for name, item in items.items():
            if item.kind == "refused":
                raise InputError(f"{location}/{name} cannot be part of a workspace: {item.mark}")
        path = self._spool / f"{len(self._packed)}.tar"
        with tarfile.open(path, "w") as archive:
            pack(folder, items, archive)
        return Baseline(path, fingerprint(list(items.items())))


def _fetch(url: str, folder: Path) -> Path:
    fs, prefix = files.filesystem(url)
    found = {key: about["size"] for key, about in fs.find(prefix, detail=True).items() if not key.endswith("/")}
    _check_size(url, sum(found.values()))
    for key in found:
        path = place_in(folder.resolve(), posixpath.relpath(key, prefix))
        path.parent.mkdir(parents=True, exist_ok=True)
        fs.get_file(key, str(path))
    return folder


def _check_size(location: str, size: int) -> None:
    if size > LARGEST_BYTES:
        raise InputError(f"{location}: is larger than a workspace's limit of {LARGEST_BYTES >> 30} GiB")
