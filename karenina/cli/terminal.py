"""Printing. Text from users and models is shown as it is, and never acts on the terminal."""

import io
import os
import sys
from collections.abc import Iterable, Sequence
from typing import TextIO

from rich.console import Console
from rich.table import Table
from rich.text import Text

from karenina.display import visible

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
    return Text(visible(text), style)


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
