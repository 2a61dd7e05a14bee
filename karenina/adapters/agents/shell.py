"""Running an agent's commands, on this machine or in a container."""

import asyncio
import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from karenina.adapters.agents.containers import WORKSPACE, Container, engine_environment
from karenina.adapters.agents.memory import memory_slot
from karenina.adapters.agents.processes import clean_environment, new_mark, owned_processes
from karenina.adapters.agents.reaper import kill_marked
from karenina.adapters.agents.session import Session

MAX_OUTPUT_BYTES = 100_000
TIMED_OUT, NOT_STARTED = 124, 126
_MEGABYTES = 512
_START_SECONDS = 900
"""Long enough to pull an image."""
_REMOVAL_SECONDS = 10
_PIPE_BYTES = 2**20


class Output(NamedTuple):
    text: str
    """Standard output and error, as they came."""
    code: int
    truncated: bool


@asynccontextmanager
async def open_shell(session: Session) -> AsyncIterator["Shell"]:
    """A local shell can write anywhere, whatever `session.is_read_only` says: do not offer it to such an agent."""
    async with memory_slot(session, _MEGABYTES):
        with ExitStack() as stack:
            scratch = Path(
                stack.enter_context(tempfile.TemporaryDirectory(prefix="karenina-shell-", ignore_cleanup_errors=True))
            )
            pipes = stack.enter_context(ExitStack())
            mark = stack.enter_context(owned_processes())
            if session.runtime.is_container:
                container = Container(session.runtime, session.folder, scratch, session.is_read_only)
                shell = Shell(session, engine_environment() | mark, pipes, container)
                await shell.check_engine()
            else:
                shell = Shell(session, clean_environment() | {"HOME": str(scratch)} | mark, pipes)
            yield shell


@dataclass(frozen=True, slots=True)
class Shell:
    _session: Session
    _environment: dict[str, str]
    _pipes: ExitStack
    _container: Container | None = None

    @property
    def workspace(self) -> str:
        """The session's folder, as commands see it. Each command starts there."""
        return WORKSPACE if self._container else str(self._session.folder)

    async def run(self, command: str, seconds: float | None = None) -> Output:
        """After `seconds`, the command and all that it started are killed, and its code is 124."""
        output = await self._run(command, seconds)
        if self._container and output.code == self._container.failure_code:
            await self.check_engine()
        return output

    async def check_engine(self) -> None:
        """Stop the model if no container starts, so that the rows stay pending and are not scored as wrong."""
        session, runtime = self._session, self._session.runtime
        with session.clock.stopped():
            output = await self._run("true", _START_SECONDS)
        if output.code:
            said = session.model.redactor.line(output.text[-400:].strip() or f"exit code {output.code}")
            reason = f'{runtime.container_runtime} cannot start the image "{runtime.container_image}": {said}'
            raise session.fail(session.model.gate.refuse(reason))

    async def _run(self, command: str, seconds: float | None) -> Output:
        mark = new_mark()
        try:
            process = self._start(command, mark)
        except (OSError, ValueError) as error:  # Too long, or with a null character, or its folder was deleted.
            return Output(f"The command could not start: {error}", NOT_STARTED, False)
        capture = _Capture(process, self._pipes)
        try:
            code = await _exit_code(process, seconds)
        finally:
            if process.returncode is None:
                await self._kill(process, mark)
            if process.stdin:
                process.stdin.close()
        text = capture.text()
        if code is None:
            return Output(f"{text}\n[Timed out after {seconds:g} s.]".lstrip("\n"), TIMED_OUT, capture.is_cut)
        return Output(text, code, capture.is_cut)

    def _start(self, command: str, mark: str) -> subprocess.Popen[bytes]:
        # Not the loop's own subprocesses: uvloop gives them sockets, on which "> /dev/stderr" fails.
        container = self._container
        return subprocess.Popen(
            container.command(command, mark) if container else [shutil.which("bash") or "/bin/sh", "-c", "--", command],
            stdin=subprocess.PIPE if container else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=self._environment | {mark: "1"},
            cwd=None if container else self._session.folder,
            start_new_session=True,
        )

    async def _kill(self, process: subprocess.Popen[bytes], mark: str) -> None:
        with suppress(OSError):
            # Or a shell that saw its child die would go on to its next command.
            os.killpg(process.pid, signal.SIGSTOP)
        kill_marked(mark)
        with suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
        if process.stdin:
            process.stdin.close()
        await _exit_code(process, _REMOVAL_SECONDS)
        if self._container and (removal := self._container.removal(mark)):
            with suppress(OSError, subprocess.TimeoutExpired):
                await asyncio.to_thread(
                    subprocess.run, removal, env=engine_environment(), capture_output=True, timeout=_REMOVAL_SECONDS
                )


async def _exit_code(process: subprocess.Popen[bytes], seconds: float | None) -> int | None:
    """As a shell reports it, or None if the process is still running after `seconds`."""
    pause = 0.001
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while process.poll() is None:  # noqa: ASYNC110 (a thread for each wait would starve the pool)
                await asyncio.sleep(pause := min(pause * 1.5, 0.05))
    code = process.poll()
    return code if code is None or code >= 0 else 128 - code


class _Capture:
    """The start and the end of what a process prints. It reads on after the exit, for jobs left in the background."""

    def __init__(self, process: subprocess.Popen[bytes], until: ExitStack) -> None:
        assert process.stdout
        self._pipe, self._loop = process.stdout, asyncio.get_running_loop()
        self._kept, self._dropped = bytearray(), 0
        os.set_blocking(self._pipe.fileno(), False)
        self._loop.add_reader(self._pipe.fileno(), self._read)
        until.callback(self._close)

    @property
    def is_cut(self) -> bool:
        return self._dropped > 0

    def text(self) -> str:
        self._read()
        half = MAX_OUTPUT_BYTES // 2
        gap = f"\n[{self._dropped:,} bytes left out]\n".encode() if self.is_cut else b""
        return (self._kept[:half] + gap + self._kept[half:]).decode(errors="replace")

    def _read(self) -> None:
        if self._pipe.closed:
            return
        with suppress(BlockingIOError):
            if not (data := os.read(self._pipe.fileno(), _PIPE_BYTES)):
                self._close()
            self._kept += data
        if (excess := len(self._kept) - MAX_OUTPUT_BYTES) > 0:
            del self._kept[MAX_OUTPUT_BYTES // 2 : MAX_OUTPUT_BYTES // 2 + excess]
            self._dropped += excess

    def _close(self) -> None:
        if not self._pipe.closed:
            self._loop.remove_reader(self._pipe.fileno())
            self._pipe.close()
