"""The commands with which people read answers: `show` explains verdicts, and `review` asks for labels."""

import csv
import io
import posixpath
import shlex
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import groupby, islice

from karenina import files
from karenina.analysis.conversations import conversations_of
from karenina.analysis.labels import FEWEST_LABELS, answer_id, drawn
from karenina.analysis.rows import (
    ReportRow,
    answer_text,
    is_numbered,
    pool,
    report_row,
    short_names,
    source_at,
    superseded,
)
from karenina.analysis.verdicts import (
    Selection,
    answers_in,
    ending_of,
    fields_of,
    in_full,
    reasoning_of,
    reasons_of,
    traits_of,
    with_answer,
)
from karenina.cli.terminal import InputEndedError, ask, labelled, note, one_of, out, say, warn
from karenina.display import counted, opening, shortened, visible
from karenina.exceptions import InputError, StorageError
from karenina.importing.cells import text_of
from karenina.importing.importer import AT_RANDOM, BY_HAND, COLUMNS, labels_in, read_sheet
from karenina.schemas.columns import find_column
from karenina.schemas.results import Outcome
from karenina.storage.export_tables import cell
from karenina.storage.index import JournalReader
from karenina.storage.journal import STATE_SUFFIX, is_claimed
from karenina.storage.rows import RowInFull, read_summary
from karenina.storage.saved_run import load_saved_run

USUAL_COUNT = 20
_LONGEST_TEXT = 2000
_BRIEF = 160
_START_SECONDS = 10
_ANSWERS_A_PASS = 2000
_STYLES = {Outcome.PASSED: "bold blue", Outcome.WRONG: "bold red"}

_Judged = Sequence[tuple[ReportRow, RowInFull]]
"""An answer's rows, one for each judge."""


def show(locations: Sequence[str], selection: Selection, count: int | None, *, follow: bool) -> None:
    if follow and len(locations) > 1:
        raise InputError("--follow watches one run, so name only its output")
    if follow and _has_begun(output := locations[0].removesuffix(STATE_SUFFIX)):
        _Follower(output, selection).follow(USUAL_COUNT if count is None else count)
        return
    pooled = pool([source_at(location) for location in dict.fromkeys(locations)])
    chosen = _whole_conversations(selection.of(pooled), pooled.rows)
    names = short_names({name for row in pooled.rows for name in (row.answerer, row.judge)})
    shown = chosen[: USUAL_COUNT if count is None else count or None]
    for start in range(0, len(shown), _ANSWERS_A_PASS):
        part = shown[start : start + _ANSWERS_A_PASS]
        details = {id(row): detail for row, detail in in_full(pooled.sources, (row for rows in part for row in rows))}
        for rows in part:
            if out.quiet:
                return
            print_answer([(row, details[id(row)]) for row in rows], names, is_whole=bool(selection.ids))
    for source in (source for source in pooled.sources if source.is_superseded):
        warn(superseded(source))
    every = _whole_conversations(list(answers_in(pooled.rows).values()), pooled.rows)
    total = counted(len(every), "conversation" if any(row.turn for row in pooled.rows[:1]) else "answer")
    more = f" These are the first {len(shown):,}. For all, add: -n 0" * (len(shown) < len(chosen))
    note(f"Found {len(chosen):,} of {total}.{more}" + " The run has ended, so there is nothing to follow." * follow)


def _whole_conversations(answers: list[list[ReportRow]], rows: Sequence[ReportRow]) -> list[list[ReportRow]]:
    """The answers, with all the rows of a conversation in place of any turn of it."""
    conversations = defaultdict(list)
    for row in (row for row in rows if row.turn):
        conversations[row.question.scenario, row.answerer, row.replicate].append(row)
    firsts = (own[0] for own in answers if own[0].turn)
    chosen = dict.fromkeys((row.question.scenario, row.answerer, row.replicate) for row in firsts)
    return [*(own for own in answers if not own[0].turn), *(conversations[key] for key in chosen)]


def _has_begun(output: str) -> bool:
    """Whether the output has a journal. One that was started together with this command gets a moment to write it."""
    deadline = time.monotonic() + _START_SECONDS
    while not files.exists(output + STATE_SUFFIX):
        if time.monotonic() > deadline or (files.exists(output) and not is_claimed(output)):
            return False
        time.sleep(0.2)
    return True


def print_answer(judged: _Judged, names: Mapping[str, str], *, is_whole: bool = False) -> None:
    """Print one answer's rows, or those of a conversation: once for each path that its judges took."""
    (first, own), text = judged[0], str if is_whole else partial(shortened, most=_LONGEST_TEXT)
    whose = names[first.answerer] + f", replicate {first.replicate}" * bool(own.metadata.replicate)
    if not first.turn:
        say(f"{first.question.id}  ({whose})", "bold")
        _print_turn(judged, names, text)
        say()
        return
    details, paths = {id(row): detail for row, detail in judged}, defaultdict(list)
    for turns in conversations_of(row for row, _ in judged):
        paths[turns[-1].question.path].append(turns)
    for path, of_judges in paths.items():
        say(f"{first.question.scenario}  ({whose})", "bold")
        for number, rows in enumerate(zip(*of_judges, strict=False), 1):
            say(f"Turn {number}" + f": {rows[0].question.path[-1]}" * (not is_numbered(path)), "underline")
            _print_turn([(row, details[id(row)]) for row in rows], names, text)
        say()


def _print_turn(judged: _Judged, names: Mapping[str, str], text: Callable[[str], str]) -> None:
    first = with_answer([row for row, _ in judged])
    own = next(detail for row, detail in judged if row is first)
    labelled("Question", text(first.question.text))
    labelled("Expected", text(first.question.expected or ""))
    labelled("Answer", text(answer_text(own.answer)) or "(none)")
    for row, detail in judged:
        if row.outcome is not Outcome.RUBRIC_ONLY or row.traits or not row.turn:
            verdict = f"{row.outcome.replace('_', ' ')}, by {names[row.judge]}"
            labelled("Verdict", verdict, _STYLES.get(row.outcome, "bold"))
        labelled("Read", text("\n".join(_readings(row, detail))))
        labelled("Why", text("\n".join(reasons_of(row, detail))))
        labelled("Judge", text("\n".join(f"On {subject}: {said}" for subject, said in reasoning_of(detail))))
        labelled("Traits", text("\n".join(f"{name}: {score}" for name, score in traits_of(row))))
        ending = [f"{name}: {value}" if at else value for at, (name, value) in enumerate(ending_of(row))]
        labelled("Ended", text("\n".join(ending)))


def _readings(row: ReportRow, detail: RowInFull) -> Iterator[str]:
    fields = list(fields_of(detail))
    for field in fields:
        is_news = field.expected not in (None, row.question.expected) and not field.matches
        mark = {True: " (matches)", False: " (differs)", None: ""}[field.matches] * (len(fields) > 1)
        if field.read not in (None, answer_text(detail.answer)) or len(fields) > 1:
            name = f"{field.name}: " * (len(fields) > 1 or field.name != "answer")
            yield f"{name}{field.read or 'nothing'}{mark}" + f", expected {field.expected}" * is_news


def show_failures(lines: Iterable[bytes], wrong: int, output: str | None) -> None:
    """A few wrong rows in brief, out of so many, and the command that shows the rest."""
    rows = (detail for line in lines if (detail := read_summary(line, RowInFull)) and detail.outcome is Outcome.WRONG)
    details = [next(own) for _, own in groupby(rows, lambda detail: detail.task_key)]
    say(f"Wrong, {len(details)} of {counted(wrong, 'row')}:" if len(details) < wrong else "Wrong:")
    for detail in details:
        row, answer = report_row(detail), " ".join(answer_text(detail.answer).split())
        say(f"{row.question.id}  ({detail.answerer.label})", "bold")
        labelled("Question", opening(row.question.text, _BRIEF))
        labelled("Expected", opening(row.question.expected or "", _BRIEF))
        labelled("Answer", shortened(answer, _BRIEF) or "(none)")
        labelled("Why", opening(next(reasons_of(row, detail), ""), _BRIEF))
    if output:
        say(f"To read them in full: karenina show {shlex.quote(output)} --wrong")
    say()


class _Follower:
    """Prints a live run's answers as their rows are saved."""

    def __init__(self, output: str, selection: Selection) -> None:
        self._output, saved = output, load_saved_run(output + STATE_SUFFIX)
        self._reader = JournalReader(saved.journal, grid := saved.state.grid(), saved.state.set_aside)
        setup = saved.outline().setup
        self._names = short_names(model.identity.display_string for model in setup.models)
        self._selection = selection.among(grid.questions, (model.identity.display_string for model in setup.answerers))
        self._waiting: dict[int, list[int]] = defaultdict(list)
        """The saved triples of the answers that some judge has yet to grade."""

    def follow(self, earlier: int) -> None:
        journal = self._reader.journal
        # A run that finishes deletes its journal, perhaps in the middle of a read.
        with suppress(StorageError, OSError):
            self._print(list(islice(self._chosen(reversed(self._new())), earlier or None))[::-1])
            while is_claimed(self._output) and files.exists(journal.state_location) and not out.quiet:
                time.sleep(max(0.5, journal.flush_seconds))
                self._print(self._chosen(self._new()))
        if out.quiet:
            return
        if files.exists(journal.state_location):
            self._print(self._chosen(self._new()))
            note(f"The run has stopped, with {counted(self._reader.tally.pending, 'triple')} pending.")
        elif files.exists(self._output) and not self._output.lower().endswith(".csv"):
            self._print_the_last()
            note("The run has finished.")
        else:
            note("The run has ended, and its last rows cannot be shown.")

    def _new(self) -> list[list[int]]:
        """The triples of each answer that all its judges have graded since the last look."""
        reader, grid = self._reader, self._reader.index.grid
        reader.follow(lambda triple, _: self._waiting[grid.split(triple)[0]].append(triple))
        return [self._waiting.pop(unit) for unit in list(self._waiting) if not reader.index.open_triples(unit)]

    def _chosen(self, answers: Iterable[list[int]]) -> Iterator[_Judged]:
        for triples in answers:
            details = [
                detail
                for line in self._reader.lines(dict.fromkeys(triples))
                if (detail := read_summary(line, RowInFull))
            ]
            if self._takes(judged := [(report_row(detail), detail) for detail in details]):
                yield judged

    def _takes(self, judged: _Judged) -> bool:
        selection, texts = self._selection, {row.unit: answer_text(detail.answer) for row, detail in judged}
        answers = answers_in(row for row, _ in judged).items()
        return any(selection.takes(rows) and selection.finds(rows[0], texts[unit]) for unit, rows in answers)

    def _print_the_last(self) -> None:
        """The rows that were saved after the last look are now only in the export."""
        index, last = self._reader.index, defaultdict(list)
        for line in source_at(self._output).lines():
            detail = read_summary(line, RowInFull)
            triple = index.grid.find_triple(detail.task_key) if detail else None
            if detail and triple is not None and index.open_triples(index.grid.split(triple)[0]):
                last[detail.task_key.unit].append((report_row(detail), detail))
        self._print(filter(self._takes, last.values()))

    def _print(self, answers: Iterable[_Judged]) -> None:
        for judged in answers:
            print_answer(judged, self._names, is_whole=bool(self._selection.ids))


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
