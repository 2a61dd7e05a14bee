"""One writer to an output."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

from karenina.exceptions import OutputBusyError, StorageError
from karenina.storage.files import explained, local_path
from karenina.storage.journal.lease import Lease


class FileClaim:
    """A lock that the operating system drops when its holder dies."""

    is_lost = False

    def __init__(self, output: Path) -> None:
        self._output, self._path = output, output.with_name(output.name + ".lock")
        self._descriptor = -1

    def acquire(self) -> None:
        if not self._output.parent.is_dir():
            raise StorageError(f"{self._output}: its folder does not exist. Create it, or choose another output.")
        if self._output.is_dir():
            raise StorageError(f"{self._output}: is a folder. Name a file, such as results.json.")
        with explained(self._output, "write"):
            while not self._lock():
                os.close(self._descriptor)

    def _lock(self) -> bool:
        self._descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(self._descriptor)
            raise OutputBusyError(
                f"{self._output}: another run is writing to it. Wait for that run, or choose another output."
            ) from None
        # The last holder may have removed the file between our opening and locking it.
        return os.fstat(self._descriptor).st_nlink > 0

    def check(self) -> None:
        """Raise if the claim was lost, which a lock cannot be."""

    def release(self) -> None:
        self._path.unlink(missing_ok=True)
        os.close(self._descriptor)


Claim: TypeAlias = FileClaim | Lease


@contextmanager
def claimed(output: str) -> Iterator[Claim]:
    """Be the only run that writes to `output`. Taking the claim also shows that it can be written."""
    path = local_path(output)
    claim = FileClaim(path) if path else Lease(output)
    claim.acquire()
    try:
        yield claim
    finally:
        claim.release()
