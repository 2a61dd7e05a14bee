"""Printing. Text from users and models is shown as it is, and never acts on the terminal."""

import io
import math
import os
import re
import sys
from collections.abc import Iterable, Sequence
from typing import TextIO

from rich.console import Console
from rich.table import Table
from rich.text import Text

_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_PIPE_WIDTH = 10_000


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Nobody is reading, as after `| head`. That must not end a run that is being paid for."""
        self.quiet = True
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())


def _console(stream: TextIO) -> Console:
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(errors="backslashreplace")
    width = None if stream.isatty() else _PIPE_WIDTH
    return _Console(stderr=stream is sys.stderr, markup=False, highlight=False, emoji=False, width=width)


out, err = _console(sys.stdout), _console(sys.stderr)


def plain(text: str, style: str = "") -> Text:
    return Text(_UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text), style)


def say(text: str = "", style: str = "") -> None:
    out.print(plain(text, style), soft_wrap=True)


def note(text: str) -> None:
    err.print(plain(text), soft_wrap=True)


def warn(text: str) -> None:
    err.print(Text("Warning: ", "yellow") + plain(text), soft_wrap=True)


def complain(text: str) -> None:
    err.print(Text("Error: ", "bold red") + plain(text), soft_wrap=True)


def table(header: Sequence[str], rows: Iterable[Sequence[object]], *, names: int = 1) -> None:
    """The first `names` columns are text, and the rest are figures."""
    grid = Table(box=None, pad_edge=False, header_style="bold")
    for index, title in enumerate(header):
        grid.add_column(
            plain(title), justify="left" if index < names else "right", overflow="fold", no_wrap=index >= names
        )
    for row in rows:
        grid.add_row(*(plain(f"{cell:,}" if isinstance(cell, int) else str(cell)) for cell in row))
    out.print(grid)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def percent(fraction: float | None) -> str:
    return "-" if fraction is None else f"{fraction:.1%}"


def span(low: float | None, high: float | None) -> str:
    return "-" if low is None or high is None else f"{100 * low:.1f}-{100 * high:.1f}"


def money(dollars: float) -> str:
    """Cents, or enough digits that a small cost does not look like none."""
    return (
        f"${dollars:,.2f}"
        if dollars >= 1 or not dollars
        else f"${dollars:.{max(4, 1 - math.floor(math.log10(dollars)))}f}"
    )
