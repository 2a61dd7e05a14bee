"""The files of one run."""

import posixpath
import shlex
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from karenina.exceptions import InputError
from karenina.schemas.run.state import RunState
from karenina.storage import files
from karenina.storage.journal.checksums import verified, with_checksum
from karenina.storage.journal.heads import RowHead, read_head
from karenina.storage.journal.log import Log
from karenina.storage.journal.segments import SegmentLog
from karenina.storage.journal.spool import spool_folder
from karenina.storage.journal.state_file import read_state, write_state
from karenina.storage.objects import PATIENCE_SECONDS

STATE_SUFFIX = ".state"
ROWS_SUFFIX = ".results.jsonl"
_DISK_PATIENCE_SECONDS = 15.0
_BATCH_BYTES = 16 << 20


class Journal:
    """The sidecars of `base`. A journal exists when its state does: that is written last and deleted first."""

    def __init__(self, base: str) -> None:
        self.base = files.absolute(base)
        self.state_location = self.base + STATE_SUFFIX
        self._spool = None if files.local_path(base) else spool_folder(self)
        self.rows, self.answers = self._log(ROWS_SUFFIX.removeprefix(".")), self._log("answers.jsonl")
        self.prior = self._log("prior.jsonl")
        """The rows that an extension starts from. They are written once, before the state."""
        # Each flush to an object store is an object, and a request to pay for.
        self.flush_seconds = 2.0 if self._spool else 0.25
        self.patience_seconds = PATIENCE_SECONDS if self._spool else _DISK_PATIENCE_SECONDS
        self._logs = (self.answers, self.rows, self.prior)

    @property
    def is_remote(self) -> bool:
        return self._spool is not None

    def _log(self, name: str) -> Log:
        location = f"{self.base}.{name}"
        return SegmentLog(location, self._spool / name) if self._spool else Log(Path(location))

    def read_state(self) -> RunState | None:
        if not files.exists(self.state_location):
            return None
        try:
            state = read_state(self.state_location)
        except InputError as error:
            if next(self.row_heads(), None) is None:
                raise
            raise InputError(f"{error.message}\n{self.way_to_rows()}") from None
        if state.run_name is None:  # biocypher/karenina keeps the name only in the rows.
            state.run_name = next((head.metadata.run_name for head in self.row_heads()), None)
        return state

    def way_to_rows(self) -> str:
        """What to do when the rows have no state that can be read."""
        rescued = shlex.quote(f"{posixpath.splitext(self.base)[0]}-rescued.json")
        return (
            f"The rows can still be exported: karenina export {shlex.quote(self.rows.location)} {rescued}\n"
            f"To buy only the rest: karenina extend template {rescued} BENCHMARK --preset PRESET --output NEW.json"
        )

    def row_heads(self) -> Iterator[RowHead]:
        self.rows.refresh()
        lines = (verified(line) or b"" for _, line in self.rows.lines(0, self.rows.size()))
        return filter(None, (read_head(line, RowHead) for line in lines))

    def write_state(self, state: RunState) -> int:
        return write_state(self.state_location, state)

    def refresh(self) -> None:
        for log in self._logs:
            log.refresh()

    def take_over(self) -> None:
        for log in (self.answers, self.rows):
            log.take_over()

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Be the writer for a moment, while no sink is."""
        try:
            self.take_over()
            yield
        finally:
            self.close()

    def close(self) -> None:
        for log in self._logs:
            log.close()

    def delete(self) -> None:
        files.delete(self.state_location)
        files.remove_drafts(self.state_location)
        for log in self._logs:
            log.delete()


def append_all(log: Log, lines: Iterable[bytes]) -> None:
    """Append any number of lines, each with its checksum, in batches that memory can hold."""
    batch = bytearray()
    for line in lines:
        batch += with_checksum(line)
        if len(batch) >= _BATCH_BYTES:
            log.append(bytes(batch))
            batch.clear()
    if batch:
        log.append(bytes(batch))
