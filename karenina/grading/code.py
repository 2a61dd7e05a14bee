"""Grading code: finding it in a reply, running it against its tests, and saying why it failed.

It runs under bubblewrap, with no network, no keys, none of the user's files, and limits on the rest.
"""

import ast
import asyncio
import marshal
import os
import platform
import re
import resource
import secrets
import shutil
import signal
import site
import subprocess
import sys
import tempfile
import textwrap
import warnings
from collections.abc import AsyncIterator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager
from functools import cache, lru_cache
from pathlib import Path
from types import CodeType
from typing import Any, NamedTuple

from karenina import failures
from karenina.agents.machine import node_megabytes, try_to_lock
from karenina.display import opening
from karenina.failures import GradingError
from karenina.grading import sandbox_runner
from karenina.grading.case import Case
from karenina.grading.template import Template
from karenina.schemas.primitives.trace import PassesTests, test_results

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


_LONGEST_REPLY = 200_000
_FENCED = re.compile(r"^([ \t]*)(`{3,}|~{3,})[ \t]*(\w*)[^\n`]*\n(.*?)(?:\2[ \t]*$|\Z)", re.MULTILINE | re.DOTALL)
_DEFINES = re.compile(r"^(?:(?:async )?def \w+ *\(|class \w+|\w+ *= *lambda\b)", re.MULTILINE)
_STARTS_CODE = re.compile(rf"{_DEFINES.pattern}|^(?:import \w|from [\w.]+ import |@\w)", re.MULTILINE)
_DEFINES_NO_TEST = re.compile(rf"(?!(?:async )?def test|class Test)(?:{_DEFINES.pattern})", re.MULTILINE)
_ONLY_IMPORTS = re.compile(r"(?:(?:import|from) .*\n|\s)+")
_SETS_A_NAME = re.compile(r"^(\w+)(?:: [^=\n]+)? *=[^=]", re.MULTILINE)
_INLINE = re.compile(r"`(def \w+ *\([^`]+)`")
_PYTHON = ("", "python", "python3", "py", "py3")


@asynccontextmanager
async def tests_run(case: Case, template: Template) -> AsyncIterator[str | None]:
    """Run the tests, since a template cannot await them. It may be checked within the block, which gets any fault."""
    faults = {id(tests): await _fault_of(case.final_message or "", tests) for tests in template.code_tests}
    token = test_results.set({number: fault is None for number, fault in faults.items()})
    try:
        yield next(filter(None, faults.values()), None)
    finally:
        test_results.reset(token)


async def _fault_of(reply: str, tests: PassesTests) -> str | None:
    try:
        checks = _watched(tests.tests)
    except SyntaxError as error:
        raise GradingError(failures.invalid_template(f"its tests are not valid Python: {error}")) from None
    if len(reply) > _LONGEST_REPLY:
        return f"the reply is longer than the limit of {_LONGEST_REPLY:,} characters"
    try:
        programs = _programs(reply, tests)
    except SyntaxError as error:
        has_code = _FENCED.search(reply) or _STARTS_CODE.search(reply)
        return f"the code has a syntax error: {error.msg}" if has_code else "the reply holds no code"
    try:
        ending = await run_confined([*programs, ("tests", checks)], tests.seconds, tests.megabytes)
    except SandboxError as error:
        failure = failures.unexpected(failures.VERIFYING, f"the sandbox for its code cannot start: {error}")
        raise GradingError(failures.deferred(failure)) from None
    if isinstance(ending, Exit):
        if ending.is_out_of_time:
            return f"the code ran for more than {tests.seconds} s"
        return f"the code exited with code {ending.code} before the tests had finished"
    return ending and _reason(ending, tests)


def is_check(node: ast.AST) -> bool:
    """Whether it is an assert, a raise, or a call such as `self.assertEqual`."""
    called = getattr(node.func, "attr", getattr(node.func, "id", "")) if isinstance(node, ast.Call) else ""
    return isinstance(node, ast.Assert | ast.Raise) or called.startswith(("assert", "fail", "raises"))


@lru_cache(maxsize=64)
def _watched(tests: str) -> CodeType:
    """The tests, made to record that a function with a check in it was entered. Unchecked code must not pass."""

    def mark(scope: ast.Module | ast.FunctionDef | ast.AsyncFunctionDef, node: ast.AST) -> None:
        for child in list(ast.iter_child_nodes(node)):
            if is_check(child):
                scopes[id(scope)] = scope
            mark(child if isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef) else scope, child)

    _compiled(tests, "tests")
    scopes: dict[int, ast.Module | ast.FunctionDef | ast.AsyncFunctionDef] = {}
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(tests)
    mark(tree, tree)
    for scope in scopes.values():
        scope.body.insert(len(scope.body) if scope is tree else 0, ast.parse("__checked__.add(1)").body[0])
    # Tests that check by means unknown here are taken at their word.
    tree.body += [] if scopes else ast.parse("__checked__.add(1)").body
    return _compiled(tree, "tests")


def _reason(error: Raised, tests: PassesTests) -> str:
    if error.kind == "ModuleNotFoundError" and error.part == "tests":
        raise GradingError(failures.invalid_template(f"its tests need a package: {error.message}"))
    if error.kind == "NothingCheckedError":
        raise GradingError(failures.invalid_template("its tests ran no check. Add a line that calls them."))
    if error.kind == "MemoryError":
        return f"the code needed more than {tests.megabytes:,} MB of memory"
    if error.kind == "SystemExit":
        return "the code exited before the tests had finished"
    if error.kind == "OSError" and "File too large" in error.message:
        return f"the code printed or wrote more than {LARGEST_FILE >> 20} MB"
    line = opening("".join(tests.tests.split("\n")[error.line - 1 : error.line]), 200) if error.line else ""
    if error.kind == "AssertionError" and error.part != "reply":
        return f"a test failed: {line}"
    raised = opening(f"{error.kind}: {error.message}".removesuffix(": "), 200)
    return f"the code raised {raised}" + (f", in the test: {line}" if line else "")


def _programs(reply: str, tests: PassesTests) -> list[tuple[str, CodeType]]:
    """The reply's code, after the start that the question gave. Raises SyntaxError if no reading of it compiles."""
    errors = []
    for parts in _readings(reply, tests):
        try:
            return [(part, _compiled(source, part)) for part, source in parts]
        except SyntaxError as error:
            errors.append(error)
    raise errors[0]


def _readings(reply: str, tests: PassesTests) -> Iterator[list[tuple[str, str]]]:
    start, name = tests.starter_code, re.escape(tests.entry_point or "")
    for code in code_in(reply):
        if not start:
            yield [("reply", code)]
        elif re.search(rf"^(?:(?:async )?def {name} *\(|class {name}\b|{name} *=[^=])", code, re.MULTILINE):
            # The start may hold imports and helpers that the reply takes for granted.
            yield from ([("start", start + ending), ("reply", code)] for ending in ("", "\n    pass"))
        else:
            # A body alone, whose first line may have lost its indentation to trimming.
            yield from ([("reply", f"{start}\n{body}")] for body in (f"    {code}", textwrap.indent(code, "    ")))


def code_in(reply: str) -> Iterator[str]:
    """What may be the reply's code, the likeliest first. A block that only shows how to use it is left out."""
    found = [match for match in _FENCED.finditer(reply) if match[3].lower() in _PYTHON]
    if blocks := [textwrap.dedent(match[4]).strip() + "\n" for match in found]:
        defines = _DEFINES_NO_TEST if any(map(_DEFINES_NO_TEST.search, blocks)) else _DEFINES
        defining = "".join(filter(defines.search, blocks))
        needed = set(re.findall(r"\w+", defining)) - set(re.findall(r"(\w+)(?:: [^=\n]+)? *=[^=]", defining))
        needed -= set(re.findall(r"\w+", " ".join(re.findall(r"\b(?:def \w+ *\(.*|for .* in )", defining))))
        kept = [
            block
            for block in blocks
            if defines.search(block) or _ONLY_IMPORTS.fullmatch(block) or needed & set(_SETS_A_NAME.findall(block))
        ]
        # A later definition replaces an earlier one, so a first attempt need not even compile.
        yield from ("\n".join(kept[first:]) for first in range(min(len(kept), 10)))
        yield from [] if any(map(_DEFINES.search, kept)) else blocks[:1]
        return
    yield reply
    yield from _INLINE.findall(reply)[:1]
    if start := _STARTS_CODE.search(reply):
        code = reply[start.start() :]
        yield code
        # The prose after it begins at the margin, after a blank line.
        ends = [gap.start() for gap in re.finditer(r"\n\n(?=[A-Z][\w']*[,:]? \w)", code)]
        yield from (code[:end] for end in ends[:10])


def _compiled(source: str | ast.Module, part: str) -> CodeType:
    try:
        with warnings.catch_warnings(action="ignore"):
            return compile(source, part, "exec", dont_inherit=True, optimize=0)
    except (ValueError, RecursionError, MemoryError) as error:
        raise SyntaxError(str(error) or "it nests too deeply") from None
