"""A log in an object store, where appending would rewrite the object: numbered segments that never change."""

import re
import secrets
from itertools import accumulate
from pathlib import Path

from karenina.exceptions import OutputBusyError
from karenina.storage import files, objects
from karenina.storage.journal.lease import TAKEN_OVER
from karenina.storage.journal.log import Log

_SEGMENT = re.compile(r"\d{8}\.jsonl")
_DOWNLOADS_AT_ONCE = 16


class SegmentLog(Log):
    """Its lines are read from a local copy, the spool, which the driver and the sink share."""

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
            self._spool(starts[names[0]], b"".join(objects.read_all([f"{self._url}/{name}" for name in names])))

    def take_over(self) -> None:
        """Write the next segment, so that an earlier writer finds its next number taken, and stops."""
        # A blank line, but unlike any other writer's.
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
        objects.delete_all([f"{self._url}/{name}" for name in self._segments()])

    def _put(self, data: bytes) -> bool:
        if not objects.make_ours(self._segment(self._last + 1), data):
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
        return {name: size for name, size in sorted(objects.listing(self._url).items()) if _SEGMENT.fullmatch(name)}

    def _segment(self, number: int) -> str:
        return f"{self._url}/{number:08}.jsonl"
