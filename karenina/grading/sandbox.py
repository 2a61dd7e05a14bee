"""Running a model's Python under bubblewrap: no network, no keys, none of the user's files, and limits on the rest."""

import asyncio
import marshal
import os
import platform
import resource
import secrets
import shutil
import signal
import site
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager
from functools import cache, lru_cache
from pathlib import Path
from types import CodeType
from typing import Any, NamedTuple

from karenina.agents.machine import node_megabytes, try_to_lock
from karenina.grading import sandbox_runner

LARGEST_FILE = 16 << 20
"""Of each file that the code writes, and of what it prints."""
_SCRATCH_BYTES = 64 << 20
_USUAL_MEGABYTES = 2048
_SYSTEM = ("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib", "/usr/share/zoneinfo", "/etc/ld.so.cache")


class SandboxError(Exception):
    """The sandbox did not start, which says nothing about the code."""


class Raised(NamedTuple):
    """An exception, the `part` of the program that raised it, and the line of the tests that led there, or 0."""

    kind: str
    message: str
    part: str
    line: int


class Exit(NamedTuple):
    """The process ended before its tests did."""

    code: int
    is_out_of_time: bool


Programs = Sequence[tuple[str, CodeType]]


async def run_confined(programs: Programs, seconds: int, megabytes: int) -> Raised | Exit | None:
    """Run the parts in one namespace. None means that all went well. Raises SandboxError."""
    loop = asyncio.get_running_loop()
    async with _slot(loop):
        while True:
            is_new, sandbox = (False, _idle.pop()) if _idle else (True, _Sandbox())
            try:
                return await loop.run_in_executor(_waiting_threads(), sandbox.run, programs, seconds, megabytes)
            except SandboxError:
                if is_new:  # An idle one may have ended by itself.
                    raise
            finally:
                sandbox.release()


@asynccontextmanager
async def _slot(loop: asyncio.AbstractEventLoop) -> AsyncIterator[None]:
    """All lanes of a node together run one program for each core, so that none is short of time or memory."""
    folder = Path(tempfile.gettempdir(), f"karenina-sandbox-{os.getuid()}")
    async with _turns(loop):
        folder.mkdir(mode=0o700, exist_ok=True)  # noqa: ASYNC240 (a local path)
        with ExitStack() as lock:
            while not any(try_to_lock(folder / str(slot), lock) for slot in range(_slots())):  # noqa: ASYNC110
                await asyncio.sleep(0.01)
            yield


@cache
def _slots() -> int:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else 1
    return max(1, min(cores, node_megabytes() // _USUAL_MEGABYTES))


@lru_cache(maxsize=8)
def _turns(_loop: asyncio.AbstractEventLoop) -> asyncio.Semaphore:
    """A lane's own queue, so that few of its units look for a free slot at once."""
    return asyncio.Semaphore(_slots())


@cache
def _waiting_threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_slots())


class _Sandbox:
    """A sandbox with `sandbox_runner` in it. It ends with the thread that made it, or after a while without work."""

    def __init__(self) -> None:
        pipes: dict[str, Any] = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        try:
            self._process = subprocess.Popen(_command(), env=_environment(), start_new_session=True, **pipes)
        except OSError as error:
            raise SandboxError(str(error)) from None
        self._is_reusable = False

    def run(self, programs: Programs, seconds: int, megabytes: int) -> Raised | Exit | None:
        token, process, self._is_reusable = secrets.token_hex(16).encode(), self._process, False
        assert process.stdin
        assert process.stdout
        limits = {
            resource.RLIMIT_CPU: (seconds, seconds + 1),
            resource.RLIMIT_AS: (megabytes << 20,) * 2,
            resource.RLIMIT_FSIZE: (LARGEST_FILE,) * 2,
            resource.RLIMIT_NOFILE: (64, 64),
            resource.RLIMIT_CORE: (0, 0),
        }
        try:
            marshal.dump((seconds, token, list(limits.items()), list(programs)), process.stdin)
            process.stdin.flush()
            code, report, self._is_reusable = marshal.load(process.stdout)
        except (OSError, EOFError, ValueError):
            process.kill()
            raise SandboxError(_last_line(process.communicate()[1]) or f"exit code {process.returncode}") from None
        before, *after = report.split(token)
        if not after:
            raise SandboxError(_last_line(before) or f"exit code {code}")
        if len(after) == 1:
            return Exit(code, -code in (signal.SIGXCPU, signal.SIGKILL))
        ending = marshal.loads(after[-1])
        return Raised(*ending) if ending else None

    def release(self) -> None:
        if self._is_reusable:
            _idle.append(self)
        else:
            self._process.kill()
            self._process.wait()


_idle: list[_Sandbox] = []


def _last_line(said: bytes) -> str:
    return said.decode(errors="replace").strip().rpartition("\n")[2]


def sandbox_problem() -> str | None:
    """Why code cannot be run here, from a trial."""
    try:
        with ExitStack() as stack:
            stack.callback((trial := _Sandbox()).release)
            trial.run([], 10, _USUAL_MEGABYTES)
    except SandboxError as error:
        said = str(error)
        fix = ". Allow user namespaces on this machine, or in its container." if said.startswith("bwrap:") else ""
        return f"running a reply's code needs a sandbox, which cannot start: {said}{fix}"
    return None


def _command() -> list[str]:
    """The sandbox holds Python, its packages and the system's libraries, and can write only to a small /tmp."""
    if sys.platform != "linux" or platform.machine() not in sandbox_runner.CALLS:
        raise SandboxError("it takes Linux with bubblewrap, on x86-64 or ARM64. Run this on such a machine or cluster.")
    if (bwrap := shutil.which("bwrap")) is None:
        raise SandboxError("bwrap is not on the PATH. Run: apt install bubblewrap (or: dnf install bubblewrap)")
    python, packages = os.path.realpath(sys.executable), site.getsitepackages()
    shown = [*_SYSTEM, f"{sys.base_prefix}/lib", f"{sys.base_prefix}/lib64", python, *packages]
    return [
        *(bwrap, "--unshare-all", "--unshare-user", "--as-pid-1", "--die-with-parent", "--cap-drop", "ALL"),
        *(["--size", str(_SCRATCH_BYTES)] if _takes_a_size(bwrap) else []),
        *("--tmpfs", "/tmp", "--chdir", "/tmp", "--dev", "/dev"),
        *(word for path in dict.fromkeys(shown) for word in ("--ro-bind-try", path, path)),
        *("--remount-ro", "/dev", "--remount-ro", "/"),
        *("--", python, "-S", "-B", "-c", Path(sandbox_runner.__file__).read_text("utf-8"), *packages),
    ]


@cache
def _takes_a_size(bwrap: str) -> bool:
    """Before version 0.7 it does not, and only each file's size is limited."""
    return "--size" in subprocess.run([bwrap, "--help"], capture_output=True, text=True, check=False).stdout


def _environment() -> dict[str, str]:
    # With a fixed hash seed, the order of a set cannot change a verdict. Each thread of NumPy would reserve memory.
    fixed = {"PYTHONHASHSEED": "0", "PYTHONUTF8": "1", "OMP_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "1", "HOME": "/tmp"}
    needed = {"LD_LIBRARY_PATH": os.environ["LD_LIBRARY_PATH"]} if "LD_LIBRARY_PATH" in os.environ else {}
    return fixed | needed | {"PYTHONHOME": sys.base_prefix}
