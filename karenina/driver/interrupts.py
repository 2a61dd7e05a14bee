"""Ctrl+C and SIGTERM ask a run to halt. They do not break into it, so what it holds can be saved."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

# A second signal breaks in only after the first has had its time, as when the storage hangs.
_INSISTING_SECONDS = 3.0


class Interrupts:
    def __init__(self, *, may_wait: bool = False) -> None:
        """With `may_wait`, a first Ctrl+C waits for the calls in flight, and any further signal ends that."""
        self.signal: int | None = None
        self.is_waiting = False
        self._may_wait = may_wait
        self._first_at = 0.0

    @contextmanager
    def caught(self) -> Iterator[None]:
        with ExitStack() as restore:
            if threading.current_thread() is threading.main_thread():
                # Under nohup, closing the terminal is ignored, and must stay so.
                hang_up = [signal.SIGHUP] if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN else []
                for number in (signal.SIGINT, signal.SIGTERM, *hang_up):
                    restore.callback(signal.signal, number, signal.signal(number, self._note) or signal.SIG_DFL)
            yield

    def _note(self, number: int, _frame: object) -> None:
        if self.signal is None or self.is_waiting:
            self.is_waiting = self._may_wait and self.signal is None and number == signal.SIGINT
            self.signal, self._first_at = number, time.monotonic()
        elif time.monotonic() - self._first_at > _INSISTING_SECONDS:
            raise KeyboardInterrupt
