"""Room in the node's memory for the agents that start processes."""

import asyncio
import fcntl
import math
import os
import tempfile
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import IO

import psutil

from karenina.adapters.agents.session import Session

_SHARE_MEGABYTES = 256
_PART_FOR_AGENTS = 0.6
"""The rest is for Ray, the lanes and the system."""
_POLL_SECONDS = 0.1

_slots_held: Counter[int] = Counter()


@asynccontextmanager
async def memory_slot(session: Session, megabytes: int) -> AsyncIterator[None]:
    """Wait until the node has room for a process of this size.

    Memory is dealt out in shares, each a locked file, so all lanes see the same ones and a dead lane holds none.
    """
    with ExitStack() as locks:
        with session.clock.stopped():
            await _take_shares(session, megabytes, locks)
        _slots_held[id(session)] += 1
        try:
            yield
        finally:
            _slots_held.subtract([id(session)])
            if not _slots_held[id(session)]:
                del _slots_held[id(session)]


async def _take_shares(session: Session, megabytes: int, locks: ExitStack) -> None:
    folder = Path(tempfile.gettempdir(), f"karenina-memory-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)  # noqa: ASYNC240 (a local path)
    shares = max(1, int(node_megabytes() * _PART_FOR_AGENTS / _SHARE_MEGABYTES))
    missing = min(shares, math.ceil(megabytes / _SHARE_MEGABYTES))
    # Only the one at the door gathers shares, or two could each wait for the other's half.
    with ExitStack() as door:
        is_at_door = False
        while True:
            # A session that waited while it held a slot could be waiting for itself. It takes what is free.
            is_inside = id(session) in _slots_held
            is_at_door = is_at_door or _lock(folder / "door", door)
            for share in range(shares if is_at_door or is_inside else 0):
                if missing and _lock(folder / str(share), locks):
                    missing -= 1
            if is_inside or not missing:
                return
            await asyncio.sleep(_POLL_SECONDS)


def _lock(path: Path, until: ExitStack) -> bool:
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
    limits = [psutil.virtual_memory().total]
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
