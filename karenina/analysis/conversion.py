"""Writing results that exist in another format."""

import json
from collections.abc import Iterator
from typing import NamedTuple

from pydantic import ValidationError

from karenina.analysis.sources import Source, source_at
from karenina.exceptions import InputError
from karenina.schemas.problems import parse
from karenina.schemas.results import Outcome
from karenina.schemas.verification import VerificationResult
from karenina.storage import files
from karenina.storage.exports import check_format, write_rows
from karenina.storage.exports.head import head_of_rows, says_incomplete
from karenina.storage.journal.heads import RowHead, read_head
from karenina.storage.journal.journal import STATE_SUFFIX


class Converted(NamedTuple):
    rows: int
    is_incomplete: bool


def convert(results: str, output: str, *, overwrite: bool = False) -> Converted:
    """Copy an export, or what an unfinished run has saved so far, to the format that `output`'s suffix names."""
    kind = check_format(output)
    _check_output(results, output, overwrite=overwrite)
    source = source_at(results)
    outcomes = list(_outcomes(source))
    known = source.head()
    head = head_of_rows(outcomes) | {key: value for key, value in known.items() if value}
    try:
        write_rows(output, kind, source.lines, head)
    except ValidationError:
        _name_bad_row(source)
        raise
    return Converted(len(outcomes), says_incomplete(head))


def _check_output(results: str, output: str, *, overwrite: bool) -> None:
    if files.is_same(output, results.removesuffix(STATE_SUFFIX)):
        raise InputError(f"{output}: is where these results are kept. Choose another output.")
    if files.exists(output + STATE_SUFFIX):
        raise InputError(f"{output}: is the output of an unfinished run. Choose another output.")
    if not overwrite and files.exists(output):
        raise InputError(f"{output}: exists. Choose another output, or replace it with --overwrite.")


def _outcomes(source: Source) -> Iterator[Outcome]:
    for number, line in enumerate(source.lines(), 1):
        yield (read_head(line, RowHead) or _checked(line, f"{source.name}, row {number}")).outcome


def _name_bad_row(source: Source) -> None:
    for number, line in enumerate(source.lines(), 1):
        _checked(line, f"{source.name}, row {number}")


def _checked(line: bytes, place: str) -> VerificationResult:
    try:
        row = json.loads(line)
    except (ValueError, RecursionError):
        raise InputError(f"{place}: is not a whole result row") from None
    return parse(VerificationResult, row, place)
