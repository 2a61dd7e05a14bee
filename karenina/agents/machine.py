"""What the lanes of one machine share: its memory, its locks, and its processes.

It is also the script that kills what a dead lane leaves behind, so it imports none of ours.
"""

import fcntl
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO


def try_to_lock(path: Path, until: ExitStack) -> bool:
    file: IO[bytes] = path.open("ab", buffering=0)
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        return False
    until.enter_context(file)
    return True


def node_megabytes(root: Path = Path("/")) -> int:
    """The machine's memory, or the lowest limit of this process's cgroup and those above it."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for file in _limit_files(root):
        with suppress(OSError, ValueError):  # No limit is "max", or no file.
            limits.append(int(file.read_text()))
    return min(limits) // 2**20


def _limit_files(root: Path) -> Iterator[Path]:
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, path = line.split(":", 2)
        group = Path(path.lstrip("/"))
        for level in (group, *group.parents):
            if not controllers:
                yield root / "sys/fs/cgroup" / level / "memory.max"
            elif "memory" in controllers.split(","):
                yield root / "sys/fs/cgroup/memory" / level / "memory.limit_in_bytes"


def kill_marked(variable: str) -> None:
    """Kill each process that has `variable` in its environment, and its descendants, which may have dropped it."""
    import psutil  # It comes with the agents extra, which the rest of this module does without.

    def marked() -> set[psutil.Process]:
        found: set[psutil.Process] = set()
        for pid in psutil.pids():
            with suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                if process not in found and variable in process.environ():
                    found |= {process, *process.children(recursive=True)}
        return found

    killed: set[psutil.Process] = set()
    # One may fork between the search and its death, so search until nothing new turns up.
    while found := marked() - killed:
        for process in found:
            with suppress(psutil.Error):
                process.kill()
        killed |= found


if __name__ == "__main__":
    kill_marked(sys.argv[1])
