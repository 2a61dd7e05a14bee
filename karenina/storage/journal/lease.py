"""One writer to an output in an object store. The lease keeps runs apart; the segments' numbers fence them."""

import json
import logging
import os
import socket
import threading
import time
import uuid
from contextlib import suppress

from karenina.exceptions import OutputBusyError, StorageError
from karenina.storage import files, objects
from karenina.storage.objects import Version

TAKEN_OVER = "another run has taken over this output, or its files were deleted, so this one stops"
LAPSE_SECONDS = 15.0
_RENEW_SECONDS = 2.0
_LOOK_SECONDS = 0.5

_log = logging.getLogger("karenina")


class Lease:
    def __init__(self, output: str) -> None:
        self._output, self._url = output, f"{output}.lock"
        self._owner = {"owner": uuid.uuid4().hex, "host": socket.gethostname(), "pid": os.getpid()}
        self._renewing = threading.Lock()
        self._released = threading.Event()
        self.is_lost = False

    def acquire(self) -> None:
        held = None
        while not objects.make_ours(self._url, self._fresh(), held):
            held = self._outwait(objects.read(self._url))
        if objects.put_if(self._url, self._fresh(), None):
            _log.warning("%s: this store ignores conditional writes, so two runs could both write here", self._output)
        threading.Thread(target=self._keep, daemon=True).start()

    def check(self) -> None:
        """Renew the lease, or raise if another run has taken it. One that only lapsed is still ours."""
        with self._renewing:
            if self._released.is_set():
                return
            held = objects.read(self._url)
            if not (self._is_ours(held) and objects.put_if(self._url, self._fresh(), held)):
                # A renewal of ours that seemed to fail may have landed in between.
                self.is_lost |= not self._is_ours(objects.read(self._url))
        if self.is_lost:
            raise OutputBusyError(f"{self._output}: {TAKEN_OVER}")

    def release(self) -> None:
        self._released.set()
        # If the store is down, the lease lapses by itself, and nobody should wait for that here.
        removal = threading.Thread(target=self._remove, daemon=True)
        removal.start()
        removal.join(_RENEW_SECONDS)

    def _remove(self) -> None:
        with self._renewing, suppress(StorageError):
            if self._is_ours(objects.read(self._url)):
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
        renewed_at = _read(held).get("renewed_at")
        age = max(time.time() - renewed_at, 0) if isinstance(renewed_at, int | float) else LAPSE_SECONDS
        left = max(LAPSE_SECONDS - age, 3 * _RENEW_SECONDS)
        _log.info("Another run has claimed %s. Waiting up to %.0f s to see if it is still alive.", self._output, left)
        deadline = time.monotonic() + left
        while time.monotonic() < deadline:
            time.sleep(_LOOK_SECONDS)
            if (now := objects.read(self._url)) is None:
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


def _read(held: Version) -> dict[str, object]:
    with suppress(ValueError, TypeError):
        return dict(json.loads(held.data))
    return {}
