"""Append-only logs of lines, on a disk or in an object store, and the lease on an object store's output."""

import fcntl
import hashlib
import json
import os
import re
import secrets
import socket
import threading
import time
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

from karenina import files
from karenina.display import log
from karenina.exceptions import InputError, OutputBusyError, StorageError
from karenina.files import Version, explained, sync_folder


class LogGoneError(StorageError):
    """The log was deleted or moved, which waiting does not mend."""


class Span(NamedTuple):
    """Where a line lies in a log."""

    start: int
    length: int


class Log:
    """An append-only file of lines. Anyone may read it, but only the process that took it over may append."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._descriptor: int | None = None
        self._end = 0

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_descriptor": None}

    @property
    def location(self) -> str:
        return str(self.path)

    def size(self) -> int:
        return self.path.stat().st_size if self.path.exists() else 0

    def refresh(self) -> None:
        """Make everything that is stored readable here."""

    def take_over(self) -> None:
        with explained(self.location, "write"):
            self._descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT, 0o666)
            # The coordinator of a killed run can outlive its driver by a moment. This waits for it.
            fcntl.flock(self._descriptor, fcntl.LOCK_EX)
            sync_folder(self.path.parent)
            self._end = self.size()
        if self._end and self.read(Span(self._end - 1, 1)) != b"\n":
            self.append(b"\n")

    def append(self, data: bytes) -> None:
        """Return once `data` is durable. After an error, the same call may be made again."""
        assert self._descriptor is not None, "take_over() comes first"
        with explained(self.location, "write"):
            written = 0
            while written < len(data):
                # By position, so that a second try overwrites what a full disk cut short.
                written += os.pwrite(self._descriptor, memoryview(data)[written:], self._end + written)
            os.fsync(self._descriptor)
            # A file that was deleted can still be written to, and nobody will ever read it.
            if not self.path.exists() or not os.path.samestat(os.fstat(self._descriptor), self.path.stat()):
                raise self._gone()
        self._end += len(data)

    def read(self, span: Span) -> bytes:
        if self._descriptor is None:
            with self._reading():
                self._descriptor = os.open(self.path, os.O_RDONLY)
        return os.pread(self._descriptor, span.length, span.start)

    def lines(self, start: int, end: int) -> Iterator[tuple[Span, bytes]]:
        """The whole lines between two positions."""
        if start >= end:
            return
        with self._reading():
            file = self.path.open("rb", buffering=1 << 18)
        with file:
            file.seek(start)
            for line in file:
                if start + len(line) > end or not line.endswith(b"\n"):
                    return
                yield Span(start, len(line)), line
                start += len(line)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        with explained(self.location, "read"):
            try:
                yield
            except FileNotFoundError:
                raise self._gone() from None

    def _gone(self) -> "LogGoneError":
        return LogGoneError(f"{self.location}: was deleted or moved while the run was using it")

    def damaged(self, span: Span, advice: str) -> InputError:
        """The error for a line that cannot be used."""
        number = 1 + sum(1 for _ in self.lines(0, span.start))
        return InputError(f"{self.location}, line {number}: is damaged. {advice}")

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def delete(self) -> None:
        self.close()
        with explained(self.location, "delete"):
            self.path.unlink(missing_ok=True)


_SEGMENT = re.compile(r"\d{8}\.jsonl")
_DOWNLOADS_AT_ONCE = 16


class SegmentLog(Log):
    """A log in an object store, as numbered segments. It is read from a local copy, which the run's processes share."""

    def __init__(self, url: str, spool: Path) -> None:
        super().__init__(spool)
        self._url = url
        self._last = 0

    @property
    def location(self) -> str:
        return self._url

    def refresh(self) -> None:
        sizes = self._segments()
        self._last = int(max(sizes, default="0").removesuffix(".jsonl"))
        have, self._end = self.size(), sum(sizes.values())
        starts = dict(zip(sizes, accumulate(sizes.values(), initial=0), strict=False))
        missing = [name for name in sizes if starts[name] + sizes[name] > have]
        for first in range(0, len(missing), _DOWNLOADS_AT_ONCE):
            names = missing[first : first + _DOWNLOADS_AT_ONCE]
            self._spool(starts[names[0]], b"".join(files.read_all([f"{self._url}/{name}" for name in names])))

    def take_over(self) -> None:
        """Write the next segment, so that an earlier writer finds its next number taken, and stops."""
        # Readers skip it as a blank line, and its random spaces tell this writer's segment from any other's.
        fence = bytes(secrets.choice(b" \t") for _ in range(48)) + b"\n"
        self.refresh()
        while not self._put(fence):
            self.refresh()

    def append(self, data: bytes) -> None:
        # If another run has finished and deleted the segments, our next number is free again.
        if not files.exists(self._segment(self._last)) or not self._put(data):
            raise OutputBusyError(f"{self._url}: {TAKEN_OVER}")

    def delete(self) -> None:
        super().delete()
        files.delete_all([f"{self._url}/{name}" for name in self._segments()])

    def _put(self, data: bytes) -> bool:
        if not files.make_ours(self._segment(self._last + 1), data):
            return False
        self._spool(self._end, data)
        self._last, self._end = self._last + 1, self._end + len(data)
        return True

    def _spool(self, start: int, data: bytes) -> None:
        with files.explained(self.path, "write"):
            self.path.touch()
            with self.path.open("r+b") as file:
                file.seek(start)
                file.write(data)

    def _segments(self) -> dict[str, int]:
        return {name: size for name, size in sorted(files.listing(self._url).items()) if _SEGMENT.fullmatch(name)}

    def _segment(self, number: int) -> str:
        return f"{self._url}/{number:08}.jsonl"


TAKEN_OVER = "another run has taken over this output, or its files were deleted, so this one stops"
LAPSE_SECONDS = 15.0
_RENEW_SECONDS = 2.0
_LOOK_SECONDS = 0.5


class Lease:
    """One writer to an output in an object store. The lease keeps runs apart; the segments' numbers fence them."""

    def __init__(self, output: str) -> None:
        self._output, self._url = output, f"{output}.lock"
        self._owner = {"owner": uuid.uuid4().hex, "host": socket.gethostname(), "pid": os.getpid()}
        self._renewing = threading.Lock()
        self._released = threading.Event()
        self.is_lost = False

    def acquire(self) -> None:
        held = None
        while not files.make_ours(self._url, self._fresh(), held):
            held = self._outwait(files.read(self._url))
        if files.put_if(self._url, self._fresh(), None):
            log.warning("%s: this store ignores conditional writes, so two runs could both write here", self._output)
        threading.Thread(target=self._keep, daemon=True).start()

    def check(self) -> None:
        """Renew the lease, or raise if another run has taken it. One that only lapsed is still ours."""
        with self._renewing:
            if self._released.is_set():
                return
            held = files.read(self._url)
            if not (self._is_ours(held) and files.put_if(self._url, self._fresh(), held)):
                # A renewal of ours that seemed to fail may have landed in between.
                self.is_lost |= not self._is_ours(files.read(self._url))
        if self.is_lost:
            raise OutputBusyError(f"{self._output}: {TAKEN_OVER}")

    def is_held(self) -> bool:
        """Whether anyone has renewed it lately, by the holder's clock."""
        return (held := files.read(self._url)) is not None and _age(held) < LAPSE_SECONDS

    def release(self) -> None:
        self._released.set()
        # If the store is down, the lease lapses by itself, and nobody should wait for that here.
        removal = threading.Thread(target=self._remove, daemon=True)
        removal.start()
        removal.join(_RENEW_SECONDS)

    def _remove(self) -> None:
        with self._renewing, suppress(StorageError):
            if self._is_ours(files.read(self._url)):
                files.delete(self._url)

    def _keep(self) -> None:
        while not self._released.wait(_RENEW_SECONDS) and not self.is_lost:
            with suppress(StorageError):
                self.check()

    def _outwait(self, held: Version | None) -> Version | None:
        """Return the lease once it has lapsed or gone. Raises if its holder renews it."""
        if held is None:
            return None
        # Its holder's clock can only shorten the wait to a few renewals, since that clock may be wrong.
        left = max(LAPSE_SECONDS - _age(held), 3 * _RENEW_SECONDS)
        log.info("Another run has claimed %s. Waiting up to %.0f s to see if it is still alive.", self._output, left)
        deadline = time.monotonic() + left
        while time.monotonic() < deadline:
            time.sleep(_LOOK_SECONDS)
            if (now := files.read(self._url)) is None:
                return None
            if now.data != held.data:
                holder = f"process {_read(now).get('pid')} on {_read(now).get('host')}"
                raise OutputBusyError(
                    f"{self._output}: another run is writing to it ({holder}). Wait for it, or choose another output."
                )
        return held

    def _fresh(self) -> bytes:
        return json.dumps(self._owner | {"renewed_at": time.time()}).encode()

    def _is_ours(self, held: Version | None) -> bool:
        return held is not None and _read(held).get("owner") == self._owner["owner"]


def _age(held: Version) -> float:
    renewed_at = _read(held).get("renewed_at")
    return max(time.time() - renewed_at, 0) if isinstance(renewed_at, int | float) else LAPSE_SECONDS


def _read(held: Version) -> dict[str, object]:
    with suppress(ValueError, TypeError):
        return dict(json.loads(held.data))
    return {}


# A journal line's checksum. It is the last key of the line's object, which readers that do not know it ignore.
_KEY = b',"crc32":"'
_END = b'"}\n'
_DIGITS = 8
_LENGTH = len(_KEY) + _DIGITS + len(_END)


def with_checksum(line: bytes) -> bytes:
    """The line with its checksum added. It must be a JSON object that has a key, and then a newline."""
    body = line[:-2]
    return b"%s%s%08x%s" % (body, _KEY, zlib.crc32(body), _END)


def has_checksum(line: bytes) -> bool:
    """The lines of 1.0 and of biocypher/karenina have none."""
    return _KEY in line[-_LENGTH - _DIGITS :]


def verified(line: bytes) -> bytes | None:
    """The line without its checksum, or None if it is damaged."""
    body = line[:-_LENGTH]
    # The digits come first, since a line whose only damage is in their key is otherwise taken for one that has none.
    if line[-_DIGITS - len(_END) : -len(_END)] == b"%08x" % zlib.crc32(body):
        return body + b"}\n"
    return None if has_checksum(line) else line


def mark_of(line: bytes) -> str:
    """Names a stored line, wherever in its log it lies."""
    return hashlib.blake2b(line, digest_size=8).hexdigest()
