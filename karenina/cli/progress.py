"""Progress: a bar on a terminal, and a line now and then in a pipe."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from karenina.cli.terminal import err, note, plain
from karenina.driver.run import Run

_BAR_SECONDS = 0.2
_LINE_SECONDS = 5.0
_RATE_WINDOW_SECONDS = 30.0


class _Pace:
    """The recent rate, which says more about the time left than the rate since the start."""

    def __init__(self, run: Run) -> None:
        self._tally = run.tally
        self._samples: deque[tuple[float, int]] = deque()

    def sample(self) -> None:
        now = time.monotonic()
        self._samples.append((now, self._tally.done))
        while now - self._samples[0][0] > _RATE_WINDOW_SECONDS and self._samples[1][1] < self._tally.done:
            self._samples.popleft()

    def __str__(self) -> str:
        tally, (since, done_then) = self._tally, self._samples[0]
        rate = (tally.done - done_then) / max(time.monotonic() - since, 1e-3)
        left = timedelta(seconds=round(tally.pending / rate)) if rate else "?"
        return (
            f"{tally.done:,}/{tally.total:,} ({tally.done / max(tally.total, 1):.0%})  {rate:,.1f} rows/s  {left} left"
        )


@contextmanager
def showing_progress(run: Run, *, verbose: bool) -> Iterator[Callable[[], None]]:
    """Yields the function to call whenever the run may have advanced."""
    pace = _Pace(run)
    if err.is_terminal:
        with Live(console=err, auto_refresh=False, transient=True) as live:
            yield _every(_BAR_SECONDS, pace, lambda: live.update(_bar(run, pace), refresh=True))
    elif verbose:
        yield _every(_LINE_SECONDS, pace, lambda: note(f"Progress  {pace}"))
        pace.sample()
        note(f"Progress  {pace}")
    else:
        yield lambda: None


def _every(seconds: float, pace: _Pace, show: Callable[[], None]) -> Callable[[], None]:
    due = 0.0

    def update() -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + seconds
            pace.sample()
            show()

    return update


def _bar(run: Run, pace: _Pace) -> RenderableType:
    line = Table.grid(padding=(0, 2))
    line.add_row(ProgressBar(run.tally.total, run.tally.done, width=30), plain(str(pace)))
    return line
