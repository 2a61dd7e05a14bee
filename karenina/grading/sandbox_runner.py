"""The first process in a sandbox. It runs each reply's code and tests in a child, since Python is slow to start.

It imports nothing of ours. The code cannot signal or trace it, and cannot start a process that would outlive its run.
"""

import ctypes
import errno
import marshal
import os
import resource
import select
import signal
import struct
import sys
from types import CodeType
from typing import Any, NoReturn

# Each architecture's id, its `clone`, and its other calls that make a process, or memory that no limit counts.
CALLS = {"x86_64": (0xC000003E, 56, (57, 58, 29)), "aarch64": (0xC00000B7, 220, (194,))}
_CLONE3, _CLONE_THREAD, _OTHER_ABI = 435, 0x10000, 0x40000000
_SET_DUMPABLE, _SET_SECCOMP, _BY_FILTER = 4, 22, 2
_IDLE_SECONDS = 10


class NothingCheckedError(Exception):
    """The tests ended without reaching any check."""


def _run_tests_defined_in(names: dict[str, Any]) -> None:
    """Tests in the style of pytest or unittest do nothing until they are called."""
    for name, test in list(names.items()):
        if isinstance(test, type) and test.__module__ == "__main__":
            if (unittest := sys.modules.get("unittest")) and issubclass(test, unittest.TestCase):
                _run_test_case(unittest, test)
            elif "Test" in name:
                for method in filter(lambda method: method.startswith("test"), dir(test)):
                    _run_method(test(), method)
        elif name.startswith("test") and callable(test) and getattr(test, "__module__", None) == "__main__":
            _finish(test())


def _run_test_case(unittest: Any, case: type) -> None:
    errors: list[BaseException] = []
    result = unittest.TestResult()
    result.addError = result.addFailure = lambda _, error: errors.append(error[1])
    result.addSubTest = lambda _, __, error: errors.extend(error[1:2] if error else ())
    unittest.defaultTestLoader.loadTestsFromTestCase(case).run(result)
    if errors:
        raise errors[0]


def _run_method(holder: object, name: str) -> None:
    for hook in filter(None, (getattr(holder, hook, None) for hook in ("setup_class", "setup_method", "setUp"))):
        hook(*[getattr(holder, name)] * (hook.__code__.co_argcount - 1))
    _finish(getattr(holder, name)())


def _finish(result: object) -> None:
    if hasattr(result, "__await__"):
        __import__("asyncio").run(result)


def _run(programs: list[tuple[str, CodeType]]) -> None:
    # So that tests can also say `from solution import ...`.
    module = sys.modules["solution"] = type(sys)("solution")
    names, checked = vars(module), set[int]()
    for part, code in programs:
        if part == "tests":
            # The tests' own `if __name__ == "__main__"` must hold, and the reply's must not.
            names["__name__"] = "__main__"
            if "unittest" in code.co_names:
                vars(__import__("unittest"))["main"] = lambda *_, **__: None
            names["__checked__"] = checked
        try:
            exec(code, names)
        except EOFError:
            # A reply may end with a demonstration that asks for input, and there is nobody to type it.
            if part != "reply":
                raise
    _run_tests_defined_in(names)
    if not checked:
        raise NothingCheckedError


def _account_of(error: BaseException) -> tuple[str, str, str, int]:
    """Its class, its message, the part that raised it, and the last line of the tests that led there."""
    part, line, step = "", 0, error.__traceback__
    while step:
        part = step.tb_frame.f_code.co_filename
        line = step.tb_lineno if part == "tests" else line
        step = step.tb_next
    return type(error).__name__, str(error)[:500], part, line


def _prctl(option: int, value: int, pointer: Any = None) -> None:
    if ctypes.CDLL(None, use_errno=True).prctl(option, ctypes.c_ulong(value), pointer, None, None):
        raise OSError(ctypes.get_errno(), "prctl was refused")


def _forbid_processes() -> None:
    """A seccomp filter that allows threads and no new process. The limit on processes would not bind root."""
    architecture, clone, others = CALLS[os.uname().machine]
    load, equals, has_bits, give = 0x20, 0x15, 0x45, 0x06
    allow, refuse, unknown = ((give, 0, 0, v) for v in (0x7FFF0000, 0x50000 | errno.EPERM, 0x50000 | errno.ENOSYS))
    program = [
        *((load, 0, 0, 4), (equals, 1, 0, architecture), refuse),
        *((load, 0, 0, 0), (has_bits, 0, 1, _OTHER_ABI), refuse),
        *(step for call in others for step in ((equals, 0, 1, call), refuse)),
        # Its flags cannot be read here. Told that there is no such call, the C library uses `clone`.
        *((equals, 0, 1, _CLONE3), unknown),
        *((equals, 1, 0, clone), allow),
        *((load, 0, 0, 16), (has_bits, 1, 0, _CLONE_THREAD), refuse, allow),
    ]
    steps = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    _prctl(_SET_SECCOMP, _BY_FILTER, struct.pack("HP", len(program), ctypes.addressof(steps)))


def _child(report: int, token: bytes, limits: list[Any], programs: list[tuple[str, CodeType]]) -> NoReturn:
    """It writes the token once it is confined, and again when the tests end. So leaving early is never a pass."""
    write, leave, dumps = os.write, os._exit, marshal.dumps
    try:
        _forbid_processes()
        for number, stream in enumerate([os.open(os.devnull, os.O_RDONLY), *[_unnamed_file()] * 2]):
            os.dup2(stream, number)
        for limit, most in limits:
            resource.setrlimit(limit, most)
    except OSError as error:
        write(report, str(error).encode())
        leave(1)
    write(report, token)
    ending = None
    try:
        _run(programs)
    except BaseException as error:  # noqa: BLE001 (SystemExit too)
        ending = _account_of(error)
    write(report, token + dumps(ending))
    leave(0)


def _unnamed_file() -> int:
    return os.open("/tmp", os.O_TMPFILE | os.O_RDWR | os.O_APPEND)


def _run_in_child(seconds: int, *work: Any) -> tuple[int, bytes]:
    """The child's exit code, and its report."""
    report = _unnamed_file()
    if not (child := os.fork()):
        try:
            _child(report, *work)
        finally:
            os._exit(1)
    # The child's own limit is on processor time. This one is for code that sleeps or waits.
    signal.signal(signal.SIGALRM, lambda *_: os.kill(child, signal.SIGKILL))
    signal.alarm(2 * seconds)
    status = os.waitpid(child, 0)[1]
    signal.alarm(0)
    said = os.pread(report, 1 << 16, 0)
    os.close(report)
    return os.waitstatus_to_exitcode(status), said


def _scratch() -> list[object]:
    """How /tmp stands. It need not be empty, since Python may be installed below it."""
    return [os.stat("/tmp").st_mode, os.statvfs("/tmp").f_ffree, os.listdir("/tmp")]  # noqa: PTH116, PTH208 (slow import)


def _serve() -> None:
    _prctl(_SET_DUMPABLE, 0)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # A namespace's first process gets only the signals that it handles.
    sys.path, sys.argv = sys.path + sys.argv[1:], sys.argv[:1]
    before, is_clean = _scratch(), True
    while is_clean and select.select([0], [], [], _IDLE_SECONDS)[0] and sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        ending = _run_in_child(*marshal.load(sys.stdin.buffer))
        # What one reply has left behind must not reach the next.
        is_clean = _scratch() == before
        sys.stdout.buffer.write(marshal.dumps((*ending, is_clean)))
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve()
