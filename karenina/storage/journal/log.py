"""An append-only file of lines."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from karenina.exceptions import InputError, StorageError
from karenina.storage.files import explained, sync_folder


class LogGoneError(StorageError):
    """Waiting does not mend this."""


class Span(NamedTuple):
    """Where a line lies in a log."""

    start: int
    length: int


class Log:
    """Anyone may read a log. Only the process that took it over may append, until it closes it."""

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
            # The sink of a killed run can outlive its driver by a moment. This waits for it.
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
