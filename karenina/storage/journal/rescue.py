"""The rows of a journal, read without its state."""

import os
from collections.abc import Iterator
from contextlib import closing

from karenina.exceptions import MissingFileError
from karenina.schemas.results.outcome import Outcome
from karenina.schemas.run.manifest import TaskKey
from karenina.storage.files import Location
from karenina.storage.journal.checksums import verified
from karenina.storage.journal.heads import RowHead, read_head
from karenina.storage.journal.journal import ROWS_SUFFIX, Journal
from karenina.storage.journal.log import Span


def is_row_log(location: Location) -> bool:
    return os.fspath(location).endswith(ROWS_SUFFIX)


def final_rows(location: Location) -> Iterator[bytes]:
    """Each triple's last final row. It has several only where the state had set the earlier ones aside."""
    with closing(Journal(os.fspath(location).removesuffix(ROWS_SUFFIX))) as journal:
        log, spans = journal.rows, dict[TaskKey, Span]()
        log.refresh()
        if not log.size():
            raise MissingFileError(f"{location}: is missing or empty")
        for span, line in log.lines(0, log.size()):
            if (head := read_head(verified(line) or b"", RowHead)) and head.outcome is not Outcome.PENDING:
                spans[head.task_key] = span
        yield from (row.rstrip() for span in spans.values() if (row := verified(log.read(span))))
