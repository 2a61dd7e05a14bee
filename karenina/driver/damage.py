"""Setting aside the damaged lines of a saved run, so that their work is done again."""

import json
from collections.abc import Callable

from karenina.driver.saved_lines import SavedLines
from karenina.schemas.results.usage import stages_of
from karenina.schemas.run.answer import Answer
from karenina.schemas.token_counts import check_counts
from karenina.schemas.verification import VerificationResult
from karenina.storage.journal.checksums import has_checksum, mark_of, verified
from karenina.storage.journal.log import Log


def set_aside_damage(lines: SavedLines, *, has_workspaces: bool) -> int:
    """Returns how many lines were damaged."""
    answers = _damaged(lines, lines.journal.answers, _check_answer)
    rows = _damaged(lines, lines.journal.rows, check_row)
    lines.aside.update(answers, rows)
    if answers:
        lines.set_aside(_units_without_answer(lines, has_workspaces=has_workspaces))
    return len(answers) + len(rows)


def check_row(line: bytes) -> None:
    """Raise ValueError unless the line is a whole row."""
    check_counts(*stages_of(VerificationResult.model_validate_json(line)).values())


def is_sound(line: bytes, check: Callable[[bytes], None]) -> bool:
    """A line that has no checksum is read in full, by `check`."""
    if (content := verified(line)) is None:
        return False
    try:
        if not has_checksum(line):
            check(content)
    except (ValueError, RecursionError):
        return False
    return True


def _damaged(lines: SavedLines, log: Log, check: Callable[[bytes], None]) -> list[str]:
    return [mark_of(line) for line in lines.stored(log) if not is_sound(line, check)]


def _check_answer(line: bytes) -> None:
    Answer.check_line(line)
    if Answer.from_line(line).digest != json.loads(line).get("digest"):
        raise ValueError("its text is not the one that was stored")


def _units_without_answer(lines: SavedLines, *, has_workspaces: bool) -> set[int]:
    """Those whose rows cannot give their answer back. A row never holds what the answer did to its workspace."""
    with_rows, answered = set(), {unit for unit, _ in lines.answers()}
    for triple, row in lines.rows():
        with_rows.add(unit := lines.manifest.split(triple)[0])
        if not has_workspaces and Answer.from_row(row, bought=True):
            answered.add(unit)
    return with_rows - answered
