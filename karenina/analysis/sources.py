"""Where rows come from: an export, a live run's journal, or a result set."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from pydantic import RootModel

from karenina.driver.export import export_info
from karenina.driver.resuming import is_finished, load_saved_run
from karenina.schemas.problems import parse
from karenina.schemas.verification import VerificationResult
from karenina.storage import files
from karenina.storage.exports import read_head_metadata, read_lines
from karenina.storage.exports.head import Head, head_of_run
from karenina.storage.exports.info import Untried
from karenina.storage.exports.reader import read_all_but_rows
from karenina.storage.journal.journal import STATE_SUFFIX


@dataclass(frozen=True)
class Source:
    name: str
    lines: Callable[[], Iterable[bytes]]
    """Gives each row's JSON, the same on every call."""
    untried: Sequence[Untried] = ()
    head: Callable[[], Head] = dict
    """Gives all that is known of the rows' run, which may be nothing."""


def source_at(location: files.Location) -> Source:
    """An export, or the journal of a run that is unfinished. That is read as it is now, and may still be growing."""
    name = str(location)
    if not name.endswith(STATE_SUFFIX) and not files.exists(name) and files.exists(name + STATE_SUFFIX):
        name += STATE_SUFFIX
    if name.endswith(STATE_SUFFIX) and not is_finished(name):
        saved = load_saved_run(name)
        plan, record = saved.plan(), saved.read_record()
        info = export_info(plan, record)
        return Source(name, lambda: record.all_lines(plan.order), info.untried, lambda: head_of_run(info))
    name = name.removesuffix(STATE_SUFFIX)
    missing = parse(RootModel[list[Untried]], read_head_metadata(name).get("untried") or [], f"{name}, untried").root
    return Source(name, lambda: read_lines(name), missing, lambda: read_all_but_rows(name))


def source_of(rows: Sequence[VerificationResult]) -> Source:
    return Source("the result set", lambda: (row.to_line() for row in rows))
