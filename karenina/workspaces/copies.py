"""A unit's workspace on the node that runs it. The answerer and each judge get a copy of their own."""

import asyncio
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from karenina.workspaces.archive import differences, from_text, pack_as_text, unpack
from karenina.workspaces.scan import Snapshot, snapshot

# The changes are saved with the answer, in one line of the journal.
_LARGEST_BYTES = 100 << 20


class Changes(NamedTuple):
    text: str | None
    refused: dict[str, str]
    too_large: str | None = None
    """Why there is no `text`."""


@dataclass(frozen=True, slots=True)
class Workspace:
    fetch: Callable[[int], Awaitable[bytes]]
    """Gives the next piece of the baseline's archive from a position, and nothing at its end."""

    @asynccontextmanager
    async def copy(self, changes: str = "") -> AsyncIterator[Path]:
        """A fresh folder that holds the baseline and the changes, until the block ends."""
        with tempfile.TemporaryDirectory(prefix="karenina-workspace-", ignore_cleanup_errors=True) as scratch:
            folder = Path(scratch).resolve()  # noqa: ASYNC240 (a local path)
            with tempfile.TemporaryFile() as baseline:
                while piece := await self.fetch(baseline.tell()):
                    baseline.write(piece)
                layers = [baseline if baseline.tell() else None, from_text(changes)]
                baseline.seek(0)
                await asyncio.to_thread(unpack, layers, folder)
            yield folder


def changes_in(folder: Path, before: Snapshot) -> Changes:
    # An agent with a shell can delete the folder itself, or leave a link in its place.
    changed = differences(before, snapshot(folder) if folder.is_dir() and not folder.is_symlink() else {})
    refused = {name: item.mark for name, item in changed.items() if item.kind == "refused" and item.mark}
    sizes = {name: (folder / name).lstat().st_size for name, item in changed.items() if item.kind == "file"}
    if sum(sizes.values()) <= _LARGEST_BYTES:
        return Changes(pack_as_text(folder, changed), refused)
    limit, largest = _LARGEST_BYTES >> 20, max(sizes, key=sizes.__getitem__)
    return Changes(None, refused, f"the agent wrote more than the limit of {limit} MiB. Its largest file is {largest}")
