"""`karenina review`: a sheet of answers for people to label, and asking for the labels one by one."""

import csv
import io
import posixpath
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from karenina import files
from karenina.analysis.labels import FEWEST_LABELS, answer_id, drawn
from karenina.analysis.rows import answer_text, pool, source_at
from karenina.analysis.selection import Selection
from karenina.analysis.verdicts import in_full
from karenina.cli.terminal import InputEndedError, ask, labelled, one_of, say, warn
from karenina.display import counted, shortened, visible
from karenina.exceptions import InputError
from karenina.importing.cells import text_of
from karenina.importing.labels import AT_RANDOM, BY_HAND, COLUMNS, labels_in, read_sheet
from karenina.schemas.columns import find_column
from karenina.storage.export_tables import cell
from karenina.storage.journal import STATE_SUFFIX

_USUAL_SAMPLE = 100
# Excel holds 32,767 characters in a cell.
_LONGEST_CELL = 28_000
_REPLIES = ("yes", "no", "skip", "back", "quit")

_Line = dict[str, str]


@dataclass
class _Sheet:
    location: str
    columns: list[str]
    lines: list[_Line]
    unlabelled: list[_Line]

    def save(self) -> None:
        text = io.StringIO()
        csv.writer(text).writerows([self.columns, *([cell(line.get(c)) for c in self.columns] for line in self.lines)])
        # Without the byte-order mark, Excel would not read it as UTF-8.
        files.write_bytes(self.location, text.getvalue().encode("utf-8-sig"))

    def add(self, lines: Iterable[_Line]) -> None:
        # An answer that was picked by hand is drawn all the same, or the sample would lack just those.
        held = {(line.get("answer_id"), line.get("picked")) for line in self.lines}
        new = [line for line in lines if (line["answer_id"], line["picked"]) not in held]
        self.columns += [name for name in COLUMNS if name not in self.columns]
        self.lines += new
        self.unlabelled += new


def review(
    results: str,
    output: str | None,
    selection: Selection,
    *,
    sample: int | None,
    seed: int | None,
    is_interactive: bool,
    encoding: str | None,
) -> None:
    output = output or f"{posixpath.splitext(results.removesuffix(STATE_SUFFIX))[0]}-labels.csv"
    sheet = _sheet_at(output, encoding, is_interactive=is_interactive)
    if not sheet.lines or sample or seed is not None or selection != Selection():
        held = len(sheet.lines)
        sheet.add(_lines(results, selection, sample or _USUAL_SAMPLE, seed or 0))
        sheet.save()
        how = "picked by hand" if selection.is_by_hand else "drawn at random"
        say(f"Saved {counted(len(sheet.lines) - held, 'answer')} to {output}, {how}.")
    if is_interactive:
        _ask_each(sheet)
    else:
        say('In its column "correct", write yes or no for each answer.')
    say(f"Then: karenina report {shlex.quote(results)} --labels {shlex.quote(output)}")


def _sheet_at(output: str, encoding: str | None, *, is_interactive: bool) -> _Sheet:
    """The sheet to go on with. Nothing that a person has typed is ever replaced."""
    if not output.lower().endswith(".csv"):
        raise InputError(f"{output}: the sheet is written as CSV, so give it a name such as labels.csv")
    if not files.exists(output) or not files.size(output):
        return _Sheet(output, [], [], [])
    try:
        table = read_sheet(output, encoding, "strict" if is_interactive else "replace")
        labels = labels_in(table, output)
    except InputError as error:
        raise InputError(f"{error.message}\nThe file is left as it is. Mend it, or choose another --output.") from None
    names = {find_column(table.columns, name): name for name in COLUMNS}
    lines = [{names.get(name, name): text_of(value) for name, value in row.cells.items()} for row in table.rows]
    if is_interactive:
        blank = [line for line, label in zip(lines, labels, strict=True) if label.correct is None and label.question_id]
        return _Sheet(output, [names.get(name, name) for name in table.columns], lines, blank)
    if any(line.get("correct") or line.keys() - set(COLUMNS) or not line.get("answer_id") for line in lines):
        raise InputError(
            f"{output}: has labels or notes, so it is not replaced. "
            "Choose another --output, or go on with this one: add --interactive"
        )
    return _Sheet(output, [], [], [])


def _lines(results: str, selection: Selection, size: int, seed: int) -> Iterator[_Line]:
    pooled = pool([source_at(results)])
    chosen = [row for rows in selection.of(pooled) for row in rows]
    if not (rows := drawn(chosen, size, seed, every_replicate=selection.is_by_hand)):
        raise InputError(f"{results}: has no answer to label" + " that meets these conditions" * selection.is_by_hand)
    questions, answerers = len({row.question.id for row in rows}), len({row.answerer for row in chosen})
    if not selection.is_by_hand and questions < FEWEST_LABELS:
        warn(
            f"the sample has {counted(questions, 'question')}, each with the answers of "
            f"{counted(answerers, 'answerer')}. Corrected figures need {FEWEST_LABELS} questions."
        )
    answers = {id(row): answer_text(detail.answer) for row, detail in in_full(pooled.sources, rows)}
    for row in rows:
        picked = BY_HAND if selection.is_by_hand else AT_RANDOM
        texts = row.question.id, row.question.text, row.question.expected or "", answers[id(row)]
        cells = *(shortened(visible(text), _LONGEST_CELL) for text in texts), "", picked, answer_id(row)
        yield dict(zip(COLUMNS, cells, strict=True))


def _ask_each(sheet: _Sheet) -> None:
    lines, at = sheet.unlabelled, 0
    while at < len(lines):
        say(f"\n{at + 1:,} of {len(lines):,}", "bold")
        for name in ("question", "expected", "answer"):
            labelled(name.capitalize(), lines[at].get(name) or "(none)")
        try:
            reply = ask("Is the answer correct?", "", _reply, hint="yes, no, skip, back, quit")
        except InputEndedError:
            break
        if reply == "quit":
            break
        if reply in ("yes", "no"):
            lines[at]["correct"] = reply
            sheet.save()
        at = max(0, at - 1) if reply == "back" else at + 1
    left = sum(line.get("correct") not in ("yes", "no") for line in lines)
    say(
        f"\nSaved {counted(len(lines) - left, 'new label')}."
        + f" {left:,} left: repeat the command to go on." * bool(left)
    )


def _reply(text: str) -> str:
    # A spreadsheet's 1 and 0 would otherwise be taken for places in the list.
    return one_of(_REPLIES, {"1": "yes", "0": "no"}.get(text, "" if text.isdigit() else text))
