"""Comparing two formulas by value, in a process of its own.

SymPy takes a second to load, and can work for ever on a formula such as 9^9^9^9, where no thread could stop it.
"""

import atexit
import json
import subprocess
import sys
import threading
from contextlib import suppress
from functools import lru_cache
from pathlib import Path


class _Worker:
    """The process, which starts on first use and again after a formula has ended it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[str] | None = None
        atexit.register(self._close)

    def ask(self, expected: str, given: str) -> bool | None:
        with self._lock:
            if self._process is None or self._process.poll() is not None:
                self._start()
            reply = self._exchange(json.dumps([expected, given]))
            if not reply:
                self._close()
        verdict: bool | None = json.loads(reply or "null")
        return verdict

    def _start(self) -> None:
        self._close()
        command = [sys.executable, "-P", str(Path(__file__).with_name("algebra_worker.py"))]
        # In a session of its own it is spared Ctrl+C, and ends when its input closes.
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, start_new_session=True
        )
        if not self._exchange(json.dumps(["1", "1"])):
            raise RuntimeError("math-verify could not be started")

    def _exchange(self, line: str) -> str:
        assert self._process and self._process.stdin and self._process.stdout  # noqa: PT018
        with suppress(BrokenPipeError):
            print(line, file=self._process.stdin, flush=True)
        return self._process.stdout.readline()

    def _close(self) -> None:
        if process := self._process:
            self._process = None
            process.kill()
            process.communicate()


_WORKER = _Worker()


@lru_cache(maxsize=4096)
def are_equal(expected: str, given: str) -> bool | None:
    """Whether two pieces of LaTeX have the same value. None if that takes too much time or memory to find out."""
    return _WORKER.ask(expected, given)
