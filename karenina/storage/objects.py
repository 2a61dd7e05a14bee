"""Small objects in an object store, written on a condition. Errors are those of `files.explained`."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple, TypeVar

from karenina.exceptions import OutputBusyError, StorageError
from karenina.storage.files import delete, explained, filesystem

T = TypeVar("T")

PATIENCE_SECONDS = 60.0

_AT_ONCE = 16
_LOST_RACE = ("PreconditionFailed", "NoSuchKey")
_CONFLICT_WAITS = (0.1, 0.4, 1.5)


class Version(NamedTuple):
    """`tag` is None in a store that has no ETags."""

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
