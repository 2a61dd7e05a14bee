"""Choosing questions by id and by position."""

import re
from collections.abc import Iterator

from karenina.cli.options import Selection
from karenina.cli.terminal import warn
from karenina.exceptions import InputError
from karenina.schemas.checkpoint import Checkpoint
from karenina.schemas.problems import some_of

# Word processors turn a hyphen into an en dash.
_PART = re.compile(r"(\d{1,18})(?:\s*[-\N{EN DASH}]\s*(\d{1,18}))?", re.ASCII)


def select_questions(checkpoint: Checkpoint, selection: Selection) -> list[str] | None:
    """The ids chosen, in the benchmark's order, or None for no choice. Positions count what the ids leave."""
    if not selection.given():
        return None
    ids = [entry.id for entry in checkpoint.entries.values() if entry.finished]
    if selection.question_ids is not None:
        ids = _with_ids(ids, selection.question_ids)
    if selection.questions is not None:
        ids = [ids[position] for position in positions(selection.questions, len(ids))]
    return ids


def _with_ids(finished: list[str], text: str) -> list[str]:
    wanted = set(filter(None, map(str.strip, text.split(","))))
    chosen = [question_id for question_id in finished if question_id in wanted]
    unknown = sorted(wanted.difference(chosen))
    if not chosen:
        raise InputError(f"--question-ids: no finished question has the id {some_of(unknown) or 'given'}")
    if unknown:
        warn(f"--question-ids: left out {some_of(unknown)}, which no finished question has as its id")
    return chosen


def positions(text: str, count: int) -> list[int]:
    """The positions that a list such as "0,2,5-7" names, sorted, each once."""
    found: list[int] = []
    for span in sorted(_spans(text, count), key=lambda span: span.start):
        found += range(max(span.start, found[-1] + 1 if found else 0), span.stop)
    if not found:
        raise InputError("--questions: names no question. Write positions and ranges, such as 0,2,5-7.")
    return found


def _spans(text: str, count: int) -> Iterator[range]:
    for part in filter(None, map(str.strip, text.split(","))):
        if not (found := _PART.fullmatch(part)):
            raise InputError(f'--questions: "{part}" is not a position from 0, or a range such as 5-10')
        first, last = int(found[1]), int(found[2] or found[1])
        if first > last:
            raise InputError(f'--questions: the range "{part}" is reversed. Write {last}-{first}.')
        if last >= count:
            raise InputError(f"--questions: {last} is out of range. There are {count} to choose from, counted from 0.")
        yield range(first, last + 1)
