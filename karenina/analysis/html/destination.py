"""Where a page may be written."""

import tempfile
import uuid
from collections.abc import Iterable
from contextlib import suppress

from karenina.exceptions import InputError
from karenina.storage import files
from karenina.storage.journal.journal import STATE_SUFFIX

_DATA_SUFFIXES = (".json", ".jsonl", ".jsonld", ".csv", ".parquet", STATE_SUFFIX)


def check_destination(location: files.Location, inputs: Iterable[str]) -> None:
    """Refuse a place that cannot be written, or where the page would replace results."""
    if any(files.is_same(location, name) for given in inputs for name in (given, given.removesuffix(STATE_SUFFIX))):
        raise InputError(f"{location}: is also an input of this report. Choose another name, such as report.html.")
    # With its value forgotten, --html would take the first of the results for it.
    if str(location).lower().endswith(_DATA_SUFFIXES):
        raise InputError(f"{location}: is named like a data file. Give the page a name such as report.html.")
    with files.explained(location, "write"):
        if path := files.local_path(location):
            if path.exists() and not path.is_file():
                raise InputError(f"{path}: is a folder or a device. Name a file, such as report.html.")
            tempfile.TemporaryFile(dir=path.resolve().parent).close()
        else:
            fs, inner = files.filesystem(location)
            if str(location).endswith("/") or "/" not in inner:
                raise InputError(f"{location}: is a folder. Name a file in it, such as report.html.")
            fs.pipe_file(probe := f"{inner}.{uuid.uuid4().hex[:8]}.tmp", b"")
            # The page needs no right to delete.
            with suppress(PermissionError):
                fs.rm_file(probe)
