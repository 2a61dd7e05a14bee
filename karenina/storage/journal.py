"""The files of one run."""

import fcntl
import os
import posixpath
import shlex
import shutil
import tempfile
import time
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeAlias

from pydantic import BaseModel, ConfigDict

from karenina import files
from karenina.encoding import to_json
from karenina.exceptions import InputError, MissingFileError, OutputBusyError, StorageError
from karenina.files import PATIENCE_SECONDS, Location, explained, local_path, read_json, write_bytes
from karenina.schemas.results.failure import Outcome
from karenina.schemas.run import Grid, RunState, Seconds, parse_task_id
from karenina.schemas.setup import Setup
from karenina.schemas.validation import check_depth, parse
from karenina.schemas.verification.config import VerificationConfig
from karenina.schemas.verification.result_components import TaskKey
from karenina.storage.logs import Lease, Log, SegmentLog, Span, verified, with_checksum
from karenina.storage.rows import RowSummary, read_summary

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
        self.batches = self._log("batches.jsonl")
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

    def row_heads(self) -> Iterator[RowSummary]:
        self.rows.refresh()
        lines = (verified(line) or b"" for _, line in self.rows.lines(0, self.rows.size()))
        return filter(None, (read_summary(line, RowSummary) for line in lines))

    def write_state(self, state: RunState) -> int:
        """Replace the state file, and return the bytes written."""
        write_bytes(self.state_location, data := to_json(state.model_dump()) + b"\n")
        return len(data)

    def refresh(self) -> None:
        for log in self._logs:
            log.refresh()

    def take_over(self) -> None:
        for log in (self.answers, self.rows):
            log.take_over()

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Be the writer for a moment, while no coordinator is."""
        try:
            self.take_over()
            yield
        finally:
            self.close()

    def close(self) -> None:
        for log in (*self._logs, self.batches):
            log.close()

    def delete(self) -> None:
        files.delete(self.state_location)
        files.remove_drafts(self.state_location)
        for log in (*self._logs, self.batches):
            log.delete()

    def has_batches(self) -> bool:
        self.batches.refresh()
        return self.batches.size() > 0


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
        # Whoever asks if a run is alive holds the lock for an instant, which is no reason to refuse this one.
        if not any(_locks(self._descriptor, fcntl.LOCK_EX, after=seconds) for seconds in (0, 0.02, 0.1)):
            os.close(self._descriptor)
            raise OutputBusyError(
                f"{self._output}: another run is writing to it. Wait for that run, or choose another output."
            )
        # The last holder may have removed the file between our opening and locking it.
        return os.fstat(self._descriptor).st_nlink > 0

    def is_held(self) -> bool:
        with explained(self._path, "read"), suppress(FileNotFoundError), self._path.open("rb") as file:
            return not _locks(file.fileno(), fcntl.LOCK_SH)
        return False

    def check(self) -> None:
        """Raise if the claim was lost, which a lock cannot be."""

    def release(self) -> None:
        self._path.unlink(missing_ok=True)
        os.close(self._descriptor)


def _locks(descriptor: int, kind: int, after: float = 0) -> bool:
    time.sleep(after)
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


Claim: TypeAlias = FileClaim | Lease


def _claim_of(output: str) -> Claim:
    return FileClaim(path) if (path := local_path(output)) else Lease(output)


def is_claimed(output: str) -> bool:
    """Whether a run that writes to `output` is alive."""
    return _claim_of(output).is_held()


@contextmanager
def claimed(output: str) -> Iterator[Claim]:
    """Be the only run that writes to `output`. Taking the claim also shows that it can be written."""
    claim = _claim_of(output)
    claim.acquire()
    try:
        yield claim
    finally:
        claim.release()


class _StateOfOriginal(BaseModel):
    model_config = ConfigDict(defer_build=True)

    created_at: str
    last_updated_at: str
    start_time: Seconds | None = None
    benchmark_path: str
    output_path: str
    config: dict[str, Any]
    task_manifest: list[str]


def read_state(location: str) -> RunState:
    data = read_json(location)
    version = data.get("format_version") if isinstance(data, dict) else None
    if version == "2.0":
        return _upgrade(parse(_StateOfOriginal, data, location), location)
    if version != "3.0":
        raise InputError(
            f"{location}: not a state file that this karenina can read (format_version {version!r}, not 2.0 or 3.0). "
            "An unfinished run leaves one named <output>.state."
        )
    state = parse(RunState, data, location)
    grid = len(state.questions) * len(state.answerers) * len(state.judges) * state.replicate_count
    axes = state.answerers, state.judges, state.replicate_count
    if not grid or len(state.planned) != grid or axes != _axes(config_of(state, location)):
        raise InputError(f"{location}: is damaged: its questions and models do not fit its planned triples")
    return state


def config_of(state: RunState | _StateOfOriginal, location: str) -> VerificationConfig:
    check_depth(state.config, f"{location}, config")
    return parse(VerificationConfig, state.config, f"{location}, config", context={"stored": True})


def state_for_tasks(tasks: Sequence[TaskKey], config: VerificationConfig, **facts: Any) -> RunState:
    """A state for a run known only by its list of triples, so without fingerprints."""
    grid = Grid(list(dict.fromkeys(task.question for task in tasks)), *_axes(config))
    grid.keep_only(tasks)
    return RunState(
        run_name=None,
        config=config.to_stored(),
        answerers=grid.answerers,
        judges=grid.judges,
        replicate_count=grid.replicates,
        questions=dict.fromkeys(grid.questions),
        planned=bytes(grid.planned),
        total_tasks=len(grid),
        **facts,
    )


def _axes(config: VerificationConfig) -> tuple[list[str], list[str], int]:
    """The answerers' keys, the judges' keys and the number of replicates."""
    setup = Setup(config, "")
    answerers, judges = (
        [model.identity.canonical_key for model in models] for models in (setup.answerers, setup.judges)
    )
    return answerers, judges, config.replicate_count


def _upgrade(old: _StateOfOriginal, location: str) -> RunState:
    config = config_of(old, location)
    try:
        tasks = set(keys := [parse_task_id(text) for text in old.task_manifest])
    except ValueError:
        raise InputError(f"{location}, task_manifest: holds an entry that is not a task key") from None
    facts = old.model_dump(exclude={"config", "task_manifest"}, exclude_none=True)
    try:
        state = state_for_tasks(keys, config, job_id=f"progressive-{int(old.start_time or 0)}", **facts)
    except InputError as error:
        raise InputError(f"{location}: {error}") from None
    if not tasks or state.total_tasks != len(tasks):
        raise InputError(f"{location}, task_manifest: is empty, or names models that its config lacks")
    return state


def is_row_log(location: Location) -> bool:
    return os.fspath(location).endswith(ROWS_SUFFIX)


def final_rows(location: Location) -> Iterator[bytes]:
    """Each triple's or turn's last final row. It has several only where the state had set the earlier ones aside."""
    with closing(Journal(os.fspath(location).removesuffix(ROWS_SUFFIX))) as journal:
        log, spans = journal.rows, dict[tuple[TaskKey, int | None], Span]()
        log.refresh()
        if not log.size():
            raise MissingFileError(f"{location}: is missing or empty")
        for span, line in log.lines(0, log.size()):
            if (head := read_summary(verified(line) or b"", RowSummary)) and head.outcome is not Outcome.PENDING:
                spans[head.task_key, head.metadata.scenario_turn] = span
        yield from (row.rstrip() for span in spans.values() if (row := verified(log.read(span))))


_PREFIX = "karenina-spool-"
_LOCKED_WITHIN_SECONDS = 5


def spool_folder(owner: object) -> Path:
    """A new folder, removed along with its `owner`."""
    _sweep()
    folder = tempfile.mkdtemp(prefix=_PREFIX)
    lock = os.open(folder, os.O_RDONLY)
    fcntl.flock(lock, fcntl.LOCK_EX)
    weakref.finalize(owner, _remove, folder, lock)
    return Path(folder)


def _remove(folder: str | Path, lock: int) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    os.close(lock)


def _sweep() -> None:
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError):  # It is in use, gone, or another user's.
            if time.time() - folder.stat().st_mtime > _LOCKED_WITHIN_SECONDS:
                _remove_if_abandoned(folder)


def _remove_if_abandoned(folder: Path) -> None:
    lock = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        shutil.rmtree(folder)
    finally:
        os.close(lock)
