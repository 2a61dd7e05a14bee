"""Ctrl+C and SIGTERM ask a run to halt. They never break into it, so what it holds can be saved."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


class Interrupts:
    def __init__(self) -> None:
        self.signal: int | None = None

    @contextmanager
    def caught(self) -> Iterator[None]:
        with ExitStack() as restore:
            if threading.current_thread() is threading.main_thread():
                for number in (signal.SIGINT, signal.SIGTERM):
                    restore.callback(signal.signal, number, signal.signal(number, self._note) or signal.SIG_DFL)
            yield

    def _note(self, number: int, _frame: object) -> None:
        self.signal = self.signal or number
