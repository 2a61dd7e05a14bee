"""Paths and URLs: reading, replacing, and the conditional writes of object stores."""

import glob
import json
import os
import posixpath
import shutil
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NamedTuple, Self, TypeAlias, TypeVar

from karenina.exceptions import InputError, KareninaError, MissingFileError, OutputBusyError, StorageError, install_hint

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem


# Reading and writing whole files. A location is a local path or an fsspec URL; callers need not know which.
Location: TypeAlias = str | os.PathLike[str]

MAX_JSON_BYTES = 2 * 1024**3


def local_path(location: Location) -> Path | None:
    """The path on this machine, or None for a URL of some other file system."""
    text = os.fspath(location).removeprefix("file://")
    return None if "://" in text else Path(os.path.expanduser(text))  # noqa: PTH111 (no error for ~nobody)


def absolute(location: Location) -> str:
    """A spelling of the location that does not depend on the working directory."""
    path = local_path(location)
    return os.path.abspath(path) if path else os.fspath(location)  # noqa: PTH100 (symlinks stay as they are)


def folder_of(location: Location) -> str:
    """The folder or URL that a file is in."""
    return posixpath.dirname(absolute(location) if local_path(location) else os.fspath(location).partition("?")[0])


def seen_from(folder: str, name: str) -> str:
    """Where a path or URL leads, which a file in `folder` gives. A sheet from Windows has backslashes."""
    if name.startswith("data:") or not local_path(name):
        return name
    path = os.fspath(local_path(name.replace("\\", "/")) or "")
    return absolute(posixpath.join(folder, path))


def relative_to(folder: str, location: str) -> str:
    """How a file in `folder` gives a location, so that the two can be moved together."""
    if local_path(folder) and location.startswith("/"):
        return os.path.relpath(location, folder)
    return location.removeprefix(f"{folder}/")


def filesystem(url: Location) -> tuple["AbstractFileSystem", str]:
    """The file system behind a URL, and the path within it."""
    from fsspec.config import conf
    from fsspec.core import url_to_fs

    # A cached listing would hide what another process wrote.
    options: dict[str, Any] = {"use_listings_cache": False}
    if os.fspath(url).startswith("s3://"):
        # One retry, for the 5xx that s3fs gives up on. With botocore's four inside s3fs's own, a request to a
        # dead store takes six minutes.
        options["config_kwargs"] = {"retries": {"max_attempts": 1}} | conf.get("s3", {}).get("config_kwargs", {})
    try:
        found: tuple[AbstractFileSystem, str] = url_to_fs(os.fspath(url), **options)
    except ImportError as error:
        fix = install_hint("s3") if os.fspath(url).startswith("s3") else error
        raise InputError(f"{url}: the package for this kind of URL is missing. {fix}") from error
    except ValueError as error:
        raise InputError(f"{url}: {error}") from error
    return found


@contextmanager
def explained(location: Location, action: str) -> Iterator[None]:
    """Turn whatever a file system raises into an error that names the location."""
    try:
        yield
    except KareninaError:
        raise
    except FileNotFoundError as error:
        missing = "file or folder" if local_path(location) else "bucket" if action == "write" else "object or bucket"
        raise MissingFileError(f"{location}: cannot {action} it: no such {missing}") from error
    except OSError as error:
        cause = str(error.strerror or error)
        if isinstance(error, PermissionError) and not local_path(location):
            cause = f"{cause.rstrip('.')}. Check the credentials."
        raise StorageError(f"{location}: cannot {action} it: {cause}") from error
    except Exception as error:
        # Each fsspec backend lets its own client's errors through, with no base class in common.
        if local_path(location):
            raise
        raise StorageError(f"{location}: cannot {action} it: {error}") from error


def exists(location: Location) -> bool:
    with explained(location, "read"):
        if path := local_path(location):
            return path.exists()
        fs, inner = filesystem(location)
        return bool(fs.exists(inner))


def size(location: Location) -> int:
    """0 for a file that does not exist."""
    with explained(location, "read"), suppress(FileNotFoundError):
        if path := local_path(location):
            return path.stat().st_size
        fs, inner = filesystem(location)
        return int(fs.size(inner))
    return 0


def modified(location: Location) -> float:
    with explained(location, "read"):
        if path := local_path(location):
            return path.stat().st_mtime
        fs, inner = filesystem(location)
        return float(fs.modified(inner).timestamp())


@contextmanager
def reading(location: Location) -> Iterator[IO[bytes]]:
    with explained(location, "read"):
        if path := local_path(location):
            file = path.open("rb")
        else:
            fs, inner = filesystem(location)
            file = fs.open(inner, "rb")
    with file:
        yield file


def read_json(location: Location) -> Any:
    with reading(location) as file, explained(location, "read"):
        if file.seekable():
            if file.seek(0, os.SEEK_END) > MAX_JSON_BYTES:
                raise InputError(f"{location}: is larger than the limit of {MAX_JSON_BYTES >> 30} GiB")
            file.seek(0)
        data = file.read()
    try:
        return json.loads(data)
    except json.JSONDecodeError as error:
        found = f"line {error.lineno}, column {error.colno}: {error.msg}" if data.strip() else "the file is empty"
        raise InputError(f"{location}: not valid JSON ({found})") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{location}: not UTF-8 text (byte {error.start}). Save it as UTF-8.") from error
    except (RecursionError, ValueError) as error:
        raise InputError(f"{location}: its JSON is nested too deeply, or holds an absurdly long number") from error


@contextmanager
def replacing(location: Location) -> Iterator[IO[bytes]]:
    """Write a file that appears whole and durable, or not at all."""
    path = local_path(location)
    with explained(location, "write"), _replacing_local(path) if path else _uploading(location) as file:
        yield file


@contextmanager
def _replacing_local(path: Path) -> Iterator[IO[bytes]]:
    path = path.resolve()
    draft = path.with_name(f".{path.name[:100]}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        with suppress(FileNotFoundError):
            shutil.copymode(path, draft)
        draft.replace(path)
        sync_folder(path.parent)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def _uploading(url: Location) -> Iterator[IO[bytes]]:
    # An fsspec file commits what it holds even when the block raises, so finish the bytes locally first.
    fs, inner = filesystem(url)
    with tempfile.NamedTemporaryFile() as file:
        yield file
        file.flush()
        fs.put_file(file.name, inner)


def remove_drafts(location: Location) -> None:
    """Clear away what `replacing` left when its process was killed. Only for the location's one writer."""
    if path := local_path(location):
        path = path.resolve()
        for draft in path.parent.glob(f".{glob.escape(path.name[:100])}.{'[0-9a-f]' * 8}.tmp"):
            draft.unlink(missing_ok=True)


def write_bytes(location: Location, data: bytes) -> None:
    with replacing(location) as file:
        file.write(data)


def sync_folder(folder: Path) -> None:
    """Make a file's creation or renaming survive a power cut."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def delete(location: Location) -> None:
    with explained(location, "delete"), suppress(FileNotFoundError):
        if path := local_path(location):
            path.unlink()
        else:
            fs, inner = filesystem(location)
            fs.rm_file(inner)


def make_folder(location: Location) -> None:
    """Make a local folder. An object store has none to make."""
    if path := local_path(location):
        with explained(location, "create"):
            path.mkdir(parents=True, exist_ok=True)


def is_same(one: Location, other: Location) -> bool:
    paths = local_path(one), local_path(other)
    return paths[0].resolve() == paths[1].resolve() if paths[0] and paths[1] else one == other


# Small objects in an object store, written on a condition. Errors are those of `files.explained`.
T = TypeVar("T")

PATIENCE_SECONDS = 60.0

_AT_ONCE = 16
_LOST_RACE = ("PreconditionFailed", "NoSuchKey")
_CONFLICT_WAITS = (0.1, 0.4, 1.5)


class Version(NamedTuple):
    """An object's contents and its ETag, which is None in a store that has none."""

    data: bytes
    tag: str | None


def read(url: str) -> Version | None:
    with explained(url, "read"), suppress(FileNotFoundError):
        fs, path = filesystem(url)
        # The tag first: if the object changes in between, a write that rests on this reading fails.
        tag = fs.info(path).get("ETag")
        return Version(fs.cat_file(path), tag)
    return None


def read_all(urls: Sequence[str]) -> list[bytes]:
    with ThreadPoolExecutor(_AT_ONCE) as threads:
        return list(threads.map(_read_whole, urls))


def _read_whole(url: str) -> bytes:
    with explained(url, "read"):
        fs, path = filesystem(url)
        return bytes(fs.cat_file(path))


def delete_all(urls: Sequence[str]) -> None:
    # One by one, since fsspec's bulk removal expands wildcards in names, and hides the keys that it failed on.
    with ThreadPoolExecutor(_AT_ONCE) as threads:
        list(threads.map(delete, urls))


def put_if(url: str, data: bytes, previous: Version | None) -> bool:
    """Write the object if it is still at `previous`, or with None if there is none. False if it is not."""
    with explained(url, "write"):
        for wait in _CONFLICT_WAITS:
            try:
                return _put_once(url, data, previous)
            except OSError as error:
                # A write is still under way, perhaps an earlier try of this one. Nobody has won yet.
                if _code(error) != "ConditionalRequestConflict":
                    raise
            time.sleep(wait)
        return _put_once(url, data, previous)


def _put_once(url: str, data: bytes, previous: Version | None) -> bool:
    fs, path = filesystem(url)
    try:
        if previous is None:
            fs.pipe_file(path, data, mode="create")
        else:
            fs.pipe_file(path, data, **({"IfMatch": previous.tag} if previous.tag else {}))
    except OSError as error:
        if isinstance(error, FileExistsError) or _code(error) in _LOST_RACE:
            return False
        raise
    return True


def make_ours(url: str, data: bytes, previous: Version | None = None) -> bool:
    """Like `put_if`, for data that no other writer could send. A write that is retried can lose to itself."""
    return put_if(url, data, previous) or ((found := read(url)) is not None and found.data == data)


def _code(error: OSError) -> object:
    return getattr(error.__cause__, "response", {}).get("Error", {}).get("Code")


def listing(url: str) -> dict[str, int]:
    """The size of each object directly under a prefix, by name."""
    with explained(url, "read"), suppress(FileNotFoundError):
        fs, path = filesystem(url)
        return {item["name"].rpartition("/")[2]: item["size"] for item in fs.ls(path, detail=True)}
    return {}


def patiently(step: Callable[[], T]) -> T:
    """Try a step again for as long as an outage may last."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            return step()
        except StorageError as error:
            if isinstance(error, OutputBusyError) or time.monotonic() > deadline:
                raise
        time.sleep(1)


_PREFIXES = ("AWS_", "AZURE_STORAGE_", "GOOGLE_APPLICATION_CREDENTIALS")


@dataclass(frozen=True)
class StorageAccess:
    """The settings that reach an object store. It holds keys, so it travels only as a call's argument."""

    variables: dict[str, str] = field(repr=False)
    options: dict[str, Any] = field(repr=False)

    @classmethod
    def here(cls) -> Self:
        from fsspec.config import conf

        return cls({name: value for name, value in os.environ.items() if name.startswith(_PREFIXES)}, conf)

    def adopt(self) -> None:
        from fsspec.config import conf

        os.environ.update(self.variables)
        conf.update(self.options)
