"""A folder, or the changes to one, as a tar archive. As in container images, a device entry marks what is gone."""

import base64
import io
import shutil
import tarfile
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from karenina.workspaces.excludes import is_excluded
from karenina.workspaces.scan import Item, Snapshot

_TYPES = {"folder": tarfile.DIRTYPE, "file": tarfile.REGTYPE, "link": tarfile.SYMTYPE, "refused": tarfile.CHRTYPE}
_GONE = Item("refused")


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
    """For a journal's line. No items give no text."""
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
