"""Running an agent's commands, on this machine or in a container."""

import asyncio
import math
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import uuid
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import psutil

from karenina.agents import machine
from karenina.agents.machine import kill_marked, node_megabytes, try_to_lock
from karenina.agents.session import Session
from karenina.schemas.config import AgentRuntimeConfig

WORKSPACE = "/workspace"
# A docker container outlives a killed client. Its input does not, so the command is killed when that ends.
_LAUNCH = (
    "exec 3<&0 </dev/null; (read -r _ <&3; kill -s KILL $$) >/dev/null 2>&1 & "
    'exec "$(command -v bash || echo sh)" -c -- "$1" 3<&-'
)
# Named one by one, since others with these prefixes add mounts and variables to the container.
_ENGINE_VARIABLES = re.compile(
    r"HOME|XDG_RUNTIME_DIR|DOCKER_(HOST|CONTEXT|CONFIG|CERT_PATH|TLS|TLS_VERIFY|API_VERSION|DEFAULT_PLATFORM)"
    r"|(APPTAINER|SINGULARITY)_(CACHEDIR|TMPDIR|CONFIGDIR)"
)


@dataclass(frozen=True, slots=True)
class Container:
    """The command lines of the container engines. Each shell command gets a container of its own."""

    runtime: AgentRuntimeConfig
    folder: Path
    scratch: Path
    """An empty folder of the host, for the engine's use."""
    is_read_only: bool

    @property
    def is_docker(self) -> bool:
        return self.runtime.container_runtime == "docker"

    @property
    def failure_code(self) -> int:
        """What the engine exits with when it fails itself. A command may exit with it too."""
        return 125 if self.is_docker else 255

    def command(self, script: str, name: str) -> list[str]:
        """Runs `script` for as long as its standard input stays open."""
        start = self._docker(name) if self.is_docker else self._apptainer()
        return [self.runtime.container_runtime, *start, "-c", _LAUNCH, "sh", script]

    def removal(self, name: str) -> list[str] | None:
        """The command that removes a container. Only docker needs one: the others' end with their command."""
        return ["docker", "rm", "--force", name] if self.is_docker else None

    def _docker(self, name: str) -> list[str]:
        return [
            *("run", "--rm", "--interactive", "--init", f"--name={name}"),
            *(f"--user={os.getuid()}:{os.getgid()}", "--cap-drop=ALL", "--security-opt=no-new-privileges"),
            f"--network={self.runtime.container_network}",
            *(f"--add-host={host}" for host in self.runtime.container_add_hosts),
            _mount(self.folder, WORKSPACE, self.is_read_only),
            *(f"--workdir={WORKSPACE}", "--env=HOME=/tmp", "--entrypoint=sh"),
            *("--", self.runtime.container_image or ""),
        ]

    def _apptainer(self) -> list[str]:
        # Only root may make a bridge, so "bridge" is the host's network. Without a workdir, /tmp holds just 64 MB.
        return [
            *("exec", "--containall", "--cleanenv", f"--workdir={self.scratch}"),
            *(("--net", "--network=none") if self.runtime.container_network == "none" else ()),
            *([_mount(self._hosts_file(), "/etc/hosts", True)] if self.runtime.container_add_hosts else []),
            _mount(self.folder, WORKSPACE, self.is_read_only),
            f"--pwd={WORKSPACE}",
            *("--", _apptainer_image(self.runtime.container_image or ""), "sh"),
        ]

    def _hosts_file(self) -> Path:
        """Does what docker's --add-host does."""
        lines = ["127.0.0.1 localhost", "::1 localhost"]
        for entry in self.runtime.container_add_hosts:
            host, _, address = entry.partition("=" if "=" in entry else ":")
            lines.append(f"{'127.0.0.1' if address == 'host-gateway' else address.strip('[]')} {host}")
        file = self.scratch / "hosts"
        if not file.exists():
            file.write_text("\n".join(lines) + "\n")
        return file


def engine_environment() -> dict[str, str]:
    """What the engine's client needs to find its daemon and its images. The container gets none of it."""
    settings = {name: value for name, value in os.environ.items() if _ENGINE_VARIABLES.fullmatch(name)}
    return clean_environment() | settings


def _mount(source: Path, target: str, is_read_only: bool) -> str:
    """All three engines read this as a line of CSV, which can hold a path with commas, colons and quotes."""
    quoted = str(source.absolute()).replace('"', '""')
    return f'--mount=type=bind,"source={quoted}",destination={target}{",readonly" if is_read_only else ""}'


def _apptainer_image(image: str) -> str:
    """The image as Apptainer names it. A name that is neither a file nor a URL means what it does to docker."""
    is_file = image.startswith(("/", ".")) or image.endswith((".sif", ".simg", ".img"))
    has_source = "://" in image or image.startswith(("docker-daemon:", "docker-archive:", "oci:", "oci-archive:"))
    return image if is_file or has_source else f"docker://{image}"


MAX_OUTPUT_BYTES = 100_000
TIMED_OUT, NOT_STARTED = 124, 126
_MEGABYTES = 512
_START_SECONDS = 900
"""Long enough to pull an image."""
_REMOVAL_SECONDS = 10
_PIPE_BYTES = 2**20


class CommandOutput(NamedTuple):
    text: str
    """Standard output and error, as they came."""
    code: int
    truncated: bool


@asynccontextmanager
async def open_shell(session: Session) -> AsyncIterator["Shell"]:
    """The session's shell. A local one can write anywhere, so do not offer it to a read-only agent."""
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

    async def run(self, command: str, seconds: float | None = None) -> CommandOutput:
        """Run a command. After `seconds` it is killed with all that it started, and its code is 124."""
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
            raise session.fail(session.model.guard.refuse(reason))

    async def _run(self, command: str, seconds: float | None) -> CommandOutput:
        mark = new_mark()
        try:
            process = self._start(command, mark)
        except (OSError, ValueError) as error:  # Too long, or with a null character, or its folder was deleted.
            return CommandOutput(f"The command could not start: {error}", NOT_STARTED, False)
        capture = _ProcessOutput(process, self._pipes)
        try:
            code = await _exit_code(process, seconds)
        finally:
            if process.returncode is None:
                await self._kill(process, mark)
            if process.stdin:
                process.stdin.close()
        text = capture.text()
        if code is None:
            return CommandOutput(f"{text}\n[Timed out after {seconds:g} s.]".lstrip("\n"), TIMED_OUT, capture.is_cut)
        return CommandOutput(text, code, capture.is_cut)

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
    """The exit code as a shell reports it, or None if the process is still running after `seconds`."""
    pause = 0.001
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while process.poll() is None:  # noqa: ASYNC110 (a thread for each wait would starve the pool)
                await asyncio.sleep(pause := min(pause * 1.5, 0.05))
    code = process.poll()
    return code if code is None or code >= 0 else 128 - code


class _ProcessOutput:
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


_HARMLESS = {"PATH", "LANG", "LANGUAGE", "TZ", "TERM", "TMPDIR", "USER", "LOGNAME", "SSL_CERT_FILE", "SSL_CERT_DIR"}
# Ray kills a lane's children with it, but not its grandchildren: hence the subshell, which ":" keeps from being exec'd.
_WATCH = '(read -r _ || exec "$@"); :'


def clean_environment() -> dict[str, str]:
    """What programs need in order to run. It has no HOME, since keys are kept there too."""
    kept = {name: value for name, value in os.environ.items() if name in _HARMLESS or name.startswith("LC_")}
    return {"PATH": os.defpath, **kept}


def new_mark() -> str:
    """The name of a variable. Names differ, rather than values, so that a process can carry several marks."""
    return f"KARENINA_OWNED_{uuid.uuid4().hex.upper()}"


@contextmanager
def owned_processes() -> Iterator[dict[str, str]]:
    """Gives variables for a child's environment. Whatever carries them dies with this block, or with this process."""
    mark = new_mark()
    # The watcher's input ends without a line only if this process has died.
    with subprocess.Popen(
        ["/bin/sh", "-c", _WATCH, "karenina-watcher", sys.executable, "-P", machine.__file__, mark],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=clean_environment() | {"PYTHONPATH": str(Path(psutil.__file__).parents[1])},
        cwd="/",
        start_new_session=True,
    ) as watcher:
        try:
            yield {mark: "1"}
        finally:
            machine.kill_marked(mark)
            watcher.communicate(b"\n")


_SHARE_MEGABYTES = 256
_PART_FOR_AGENTS = 0.6
"""The rest is for Ray, the lanes and the system."""
_POLL_SECONDS = 0.1

_slots_held: Counter[int] = Counter()


@asynccontextmanager
async def memory_slot(session: Session, megabytes: int) -> AsyncIterator[None]:
    """Wait until the node has room for a process of this size.

    Memory is dealt out in shares, each a locked file, so all lanes see the same ones and a dead lane holds none.
    """
    with ExitStack() as locks:
        with session.clock.stopped():
            await _take_shares(session, megabytes, locks)
        _slots_held[id(session)] += 1
        try:
            yield
        finally:
            _slots_held.subtract([id(session)])
            if not _slots_held[id(session)]:
                del _slots_held[id(session)]


async def _take_shares(session: Session, megabytes: int, locks: ExitStack) -> None:
    folder = Path(tempfile.gettempdir(), f"karenina-memory-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)  # noqa: ASYNC240 (a local path)
    shares = max(1, int(node_megabytes() * _PART_FOR_AGENTS / _SHARE_MEGABYTES))
    missing = min(shares, math.ceil(megabytes / _SHARE_MEGABYTES))
    # One command at a time gathers its shares of memory, or two could each hold half and wait for the other's.
    with ExitStack() as door:
        is_at_door = False
        while True:
            # A session that waited while it held a slot could be waiting for itself. It takes what is free.
            is_inside = id(session) in _slots_held
            is_at_door = is_at_door or try_to_lock(folder / "door", door)
            for share in range(shares if is_at_door or is_inside else 0):
                if missing and try_to_lock(folder / str(share), locks):
                    missing -= 1
            if is_inside or not missing:
                return
            await asyncio.sleep(_POLL_SECONDS)
