"""A folder, or the changes to one, as a tar archive. As in container images, a device entry marks what is gone."""

import asyncio
import base64
import hashlib
import io
import json
import os
import posixpath
import re
import shutil
import tarfile
import tempfile
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple, TypeAlias

from karenina import files
from karenina.encoding import fingerprint, to_json
from karenina.exceptions import InputError

# What a folder holds. No link is followed, and none that leads outside is kept.


class FileRecord(NamedTuple):
    """One item of a workspace. `mark` is a file's SHA-256, a link's target, or why the item is refused."""

    kind: Literal["folder", "file", "link", "refused"]
    mark: str = ""


Snapshot: TypeAlias = dict[str, FileRecord]


def snapshot(folder: Path) -> Snapshot:
    """A folder's items by relative path, each folder before its contents, without caches and virtual environments."""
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


def _item(entry: os.DirEntry[str], root: Path) -> FileRecord:
    if entry.is_symlink():
        target = Path(os.path.realpath(entry))
        if not target.is_relative_to(root):
            return FileRecord("refused", "it is a link that leads outside the workspace")
        # Relative, so that it stays inside each copy too.
        return FileRecord("link", os.path.relpath(target, Path(entry).parent))
    if not (entry.is_dir() or entry.is_file()):
        return FileRecord("refused", "it is neither a file, a folder nor a link")
    if not os.access(entry, os.R_OK):
        return FileRecord("refused", "it may not be read")
    if entry.is_dir():
        return FileRecord("folder")
    with Path(entry).open("rb") as file:
        return FileRecord("file", hashlib.file_digest(file, "sha256").hexdigest())


_TYPES = {"folder": tarfile.DIRTYPE, "file": tarfile.REGTYPE, "link": tarfile.SYMTYPE, "refused": tarfile.CHRTYPE}
_GONE = FileRecord("refused")


@dataclass
class Unpacked:
    files: set[str] = field(default_factory=set)
    refused: dict[str, str] = field(default_factory=dict)
    """Why each of these paths is not in the archive."""


def differences(before: Snapshot, now: Snapshot) -> Snapshot:
    gone = dict.fromkeys(sorted(before.keys() - now.keys(), reverse=True), _GONE)
    return gone | {name: item for name, item in now.items() if before.get(name) != item}


def pack(folder: Path, items: Snapshot, archive: tarfile.TarFile) -> None:
    for name, item in items.items():
        info = tarfile.TarInfo(name)
        info.type = _TYPES[item.kind]
        if item.kind != "file":
            info.linkname = item.mark
            archive.addfile(info)
            continue
        status = (folder / name).lstat()
        info.size, info.mode = status.st_size, status.st_mode & 0o777
        with (folder / name).open("rb") as file:
            archive.addfile(info, file)


def pack_as_text(folder: Path, items: Snapshot) -> str:
    """The items as an archive in text, for a journal's line. No items give no text."""
    if not items:
        return ""
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz", compresslevel=3) as archive:
        pack(folder, items, archive)
    return base64.b64encode(packed.getbuffer()).decode()


def from_text(text: str) -> IO[bytes] | None:
    return io.BytesIO(base64.b64decode(text)) if text else None


def unpack(layers: Iterable[IO[bytes] | None], folder: Path, excludes: Iterable[str] = ()) -> Unpacked:
    """Apply archives to a folder, in order."""
    root, done = folder.resolve(), Unpacked()
    for layer in filter(None, layers):
        with tarfile.open(fileobj=layer) as archive:
            for info in archive:
                if not is_excluded(info.name, excludes, is_folder=info.isdir()):
                    _apply(archive, info, root, done)
    return done


def _apply(archive: tarfile.TarFile, info: tarfile.TarInfo, root: Path, done: Unpacked) -> None:
    path = place_in(root, info.name)
    if not (info.isdir() and path.is_dir() and not path.is_symlink()):
        remove(path)
    done.files.discard(info.name)
    if info.ischr():
        done.refused |= {info.name: info.linkname} if info.linkname else {}
        return
    (path if info.isdir() else path.parent).mkdir(parents=True, exist_ok=True)
    if info.issym():
        path.symlink_to(info.linkname)
    elif source := archive.extractfile(info):
        with path.open("xb") as file:
            shutil.copyfileobj(source, file)
        path.chmod(info.mode & 0o777 | 0o600)
    done.files |= set() if info.isdir() else {info.name}


def place_in(root: Path, name: str) -> Path:
    """Where `name` lies in the resolved folder `root`. Raises PermissionError if that is outside it."""
    path = root / name
    if path.name in ("", "..") or not (parent := path.parent.resolve()).is_relative_to(root):
        raise PermissionError(f"{name!r} leads outside the workspace")
    return parent / path.name


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


LARGEST_BYTES = 2 << 30


class Baseline(NamedTuple):
    archive: Path
    fingerprint: str


class Baselines:
    """The archives of the workspaces under `root`, a folder or a URL. They last until this is closed."""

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


# The changes are saved with the answer, in one line of the journal.
_LARGEST_BYTES = 100 << 20


class Changes(NamedTuple):
    text: str | None
    refused: dict[str, str]
    too_large: str | None = None
    """Why there is no `text`."""


@dataclass(frozen=True, slots=True)
class Workspace:
    """A unit's workspace on the node that runs it. The answerer and each judge get a copy of their own."""

    fetch: Callable[[int], Awaitable[bytes]]
    """Gives the next piece of the baseline's archive from a position, and nothing at its end."""

    @asynccontextmanager
    async def copy(self, changes: str = "") -> AsyncIterator[Path]:
        """A fresh folder that holds the baseline and the changes, until the block ends."""
        with tempfile.TemporaryDirectory(prefix="karenina-workspace-", ignore_cleanup_errors=True) as scratch:
            folder = Path(scratch).resolve()  # noqa: ASYNC240 (a local path)
            with tempfile.TemporaryFile() as baseline:
                while piece := await self.fetch(baseline.tell()):
                    baseline.write(piece)
                layers = [baseline if baseline.tell() else None, from_text(changes)]
                baseline.seek(0)
                await asyncio.to_thread(unpack, layers, folder)
            yield folder


def changes_in(folder: Path, before: Snapshot) -> Changes:
    # An agent with a shell can delete the folder itself, or leave a link in its place.
    changed = differences(before, snapshot(folder) if folder.is_dir() and not folder.is_symlink() else {})
    refused = {name: item.mark for name, item in changed.items() if item.kind == "refused" and item.mark}
    sizes = {name: (folder / name).lstat().st_size for name, item in changed.items() if item.kind == "file"}
    if sum(sizes.values()) <= _LARGEST_BYTES:
        return Changes(pack_as_text(folder, changed), refused)
    limit, largest = _LARGEST_BYTES >> 20, max(sizes, key=sizes.__getitem__)
    return Changes(None, refused, f"the agent wrote more than the limit of {limit} MiB. Its largest file is {largest}")


CACHES = (
    ".venv/",
    "venv/",
    "__pycache__/",
    ".pytest_cache/",
    ".ruff_cache/",
    ".mypy_cache/",
    ".ipynb_checkpoints/",
    "*.pyc",
)


def is_excluded(path: str, patterns: Iterable[str], *, is_folder: bool = False) -> bool:
    """A pattern matches a name or a relative path, and all below it. One that ends in a slash matches only folders."""
    parts = path.split("/")
    for pattern in patterns:
        depth = len(parts) - (pattern.endswith("/") and not is_folder)
        glob = pattern.removeprefix("./").rstrip("/")
        if any(fnmatchcase(parts[n], glob) or fnmatchcase("/".join(parts[: n + 1]), glob) for n in range(depth)):
            return True
    return False


_LONGEST_NAME_BYTES = 180


def safe_name(text: str) -> str:
    """The text as one component of a path."""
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
    """The files that an answerer left, written out to a folder or a URL."""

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


# An object store cannot append, so there the whole file is written again, and less often as it grows.
_REMOTE_GROWTH = 1.1


class CaptureManifest:
    """The index of a capture folder. Several runs may use the folder in turn, so their entries are kept."""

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
        """Read the saved entries. The first new one rewrites the file, without a line that was torn."""
        if files.exists(self._lines):
            with files.reading(self._lines) as file:
                for line in file:
                    with suppress(ValueError, LookupError, TypeError, RecursionError):
                        entry = json.loads(line)
                        self.entries[entry["result_id"]] = entry
