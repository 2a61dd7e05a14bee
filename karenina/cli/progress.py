"""A run's progress: a bar in a terminal, and a line now and then in a log."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import NamedTuple

from rich.console import Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from karenina.cli.terminal import err, note, plain
from karenina.display import money, pace
from karenina.engine.messages import PoolStatus, Status
from karenina.run.execute import Run

_BAR_SECONDS = 0.2
_LINE_SECONDS = 5.0
_QUIET_SECONDS = 60.0
# A rate is taken over at least this long and this many rows, so that it is steady where each row takes minutes.
_RATE_WINDOW_SECONDS = 30.0
_RATE_WINDOW_ROWS = 20


class _Sample(NamedTuple):
    at: float
    done: int
    pools: list[PoolStatus]


class _Progress:
    """A run's progress. Rates are recent ones, which say more about the time left than those since the start."""

    def __init__(self, run: Run, seconds: float, show: Callable[["_Progress"], None]) -> None:
        self._run, self._seconds, self._show = run, seconds, show
        self._samples: deque[_Sample] = deque()
        self._began = time.monotonic()

    def update(self, status: Status) -> None:
        now, samples = time.monotonic(), self._samples
        if samples and now - samples[-1].at < self._seconds and not (status.finished and samples[-1].done < self.done):
            return
        samples.append(_Sample(now, self.done, status.pools))
        while now - samples[0].at > _RATE_WINDOW_SECONDS and samples[1].done <= self.done - _RATE_WINDOW_ROWS:
            samples.popleft()
        self._show(self)

    @property
    def done(self) -> int:
        return self._run.tally.done

    def headline(self) -> str:
        tally, rate = self._run.tally, self._rate(self.done - self._samples[0].done)
        so_far = f"{tally.done:,}/{tally.total:,} ({tally.done / tally.total:.0%})"
        if not rate:
            return f"{so_far}  no new row in {timedelta(seconds=round(self.seconds))}"
        noun = "conversations" if self._run.plan.setup.has_scenarios else "rows"
        return f"{so_far}  {pace(rate, noun)}  {timedelta(seconds=round(tally.pending / rate))} left"

    @property
    def seconds(self) -> float:
        return self._samples[-1].at - self._began

    def models(self) -> Iterator[str]:
        setup = self._run.plan.setup
        for index, (pool, now) in enumerate(zip(setup.pools, self._samples[-1].pools, strict=True)):
            if now.replies or now.in_flight or now.throttled:
                rate = self._rate(now.replies - self._samples[0].pools[index].replies)
                limit = f" of {now.limit:,}" if now.limit else ""
                spent = money(now.dollars, is_estimate=self._run.tally.has_estimates)
                cost = spent if pool.models[0] in setup.prices else "cost unknown"
                name = setup.models[pool.models[0]].config.model_name
                load = f"{now.in_flight:,}{limit} in flight, {now.throttled:,} throttled"
                yield f"  {name}: {pace(rate, 'calls')}, {load}, {cost}"

    def bar(self) -> RenderableType:
        line = Table.grid(padding=(0, 2))
        line.add_row(ProgressBar(self._run.tally.total, self.done, width=30), plain(self.headline()))
        return Group(line, *(plain(model, "dim") for model in self.models()))

    def _rate(self, count: int) -> float:
        return max(count, 0) / max(self._samples[-1].at - self._samples[0].at, 1e-3)


@contextmanager
def showing_progress(run: Run, *, verbose: bool) -> Iterator[Callable[[Status], None]]:
    """Yields the function to give each status."""
    if err.is_terminal:
        with Live(console=err, auto_refresh=False, transient=True) as live:
            yield _Progress(run, _BAR_SECONDS, lambda progress: live.update(progress.bar(), refresh=True)).update
    elif verbose:
        yield _Progress(run, _LINE_SECONDS, _print).update
    else:
        # A short run stays silent, and a long one shows that it has not hung.
        yield _Progress(
            run, _QUIET_SECONDS, lambda found: _print(found) if found.seconds > _QUIET_SECONDS else None
        ).update


def _print(progress: _Progress) -> None:
    note("\n".join([f"Progress  {progress.headline()}", *progress.models()]))
