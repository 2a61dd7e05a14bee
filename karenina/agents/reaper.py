"""Killing the processes that carry a mark. Also a script, for when their owner is dead, so it imports none of ours."""

import sys
from contextlib import suppress

import psutil


def kill_marked(variable: str) -> None:
    """Kill each process that has `variable` in its environment, and its descendants, which may have dropped it."""
    killed: set[psutil.Process] = set()
    # One may fork between the search and its death, so search until nothing new turns up.
    while found := _marked(variable) - killed:
        for process in found:
            with suppress(psutil.Error):
                process.kill()
        killed |= found


def _marked(variable: str) -> set[psutil.Process]:
    found: set[psutil.Process] = set()
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if process not in found and variable in process.environ():
                found |= {process, *process.children(recursive=True)}
    return found


if __name__ == "__main__":
    kill_marked(sys.argv[1])
