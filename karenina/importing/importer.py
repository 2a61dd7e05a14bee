"""From a table to a benchmark, to questions without templates, or to people's labels."""

import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import takewhile
from typing import Any, NamedTuple, TypeVar, TypeVarTuple, get_args

from karenina import files
from karenina.analysis.labels import Label
from karenina.benchmark import Benchmark
from karenina.encoding import fingerprint
from karenina.exceptions import InputError
from karenina.files import Location, folder_of, relative_to
from karenina.importing.answers import AnswerCell, Check, Column, final_answer, tolerance_of, with_accepted
from karenina.importing.cells import CellError, Rounded, Row, Table, as_json, quoted, text_of, unpacked
from karenina.importing.columns import Roles, choices_beside, find_roles, holds_files, mostly, named, with_choices
from karenina.importing.inputs import CodeTask, attachments_in, chat_in, code_task, criteria_in, rubric_of
from karenina.importing.options import ChoiceBy, Options
from karenina.importing.tables import errors_of, read_table, table_name
from karenina.matching import Kind
from karenina.matching.words import Choices, by_label, choices_in
from karenina.schemas.columns import find_column, key
from karenina.schemas.entities.question import BenchmarkData, Chat, IdMaker, Question, StoredQuestion
from karenina.schemas.scenario.definition import plain_conversation
from karenina.schemas.validation import listing, some_of
from karenina.storage.checkpoint import collector_paused
from karenina.storage.scenarios import OF_SCENARIOS

T = TypeVar("T")
Given = TypeVarTuple("Given")

_KINDS: dict[str, Kind] = {key(kind): kind for kind in get_args(Kind)}
_KINDS |= dict.fromkeys(["numeric", "int", "integer", "float"], "number")
_KINDS |= dict.fromkeys(["bool", "yesno", "truefalse"], "boolean")
_KINDS |= {
    "multiplechoice": "choice",
    "mcq": "choice",
    "maths": "math",
    "formula": "math",
    "string": "text",
    "str": "text",
}
_MARKS_A_GAP = re.compile(r"(?i:nan|n/a|n\.a\.|<na>|tb[acd]|todo)|NA|\?+|[-\u2013\u2014]+")  # Na is sodium.
_ASSERTION = re.compile(
    r"(?:not-)?(?:is-(?:json|sql|xml|html)$|(?:fn|javascript|python|eval|grade|llm-rubric|regex|equals|starts-with"
    r"|i?contains(?:-\w+)?|similar(?:\([\d.]+\))?): ?\S)|file://\S+\.(?:py|js)$"
)
# Up to this share of a table's rows may be left out, so that one odd row in thousands does not block the rest.
_MOST_LEFT_OUT = 0.01
_CONTRADICTED = "a question that another row answers differently, and was left out. Keep the right one alone"
_NUMBER = re.compile(r"\d+(\.\d*)?")
_FAILED_FORMULA = re.compile(r"#(?:N/A|(?:DIV/0|REF|VALUE|NUM|NULL|SPILL)!|NAME\?)")


class Example(NamedTuple):
    """How one row was read. `check` is None where tests or criteria grade the answer."""

    place: str
    kind: str
    answer: str
    check: Check | None


@dataclass(frozen=True, slots=True)
class Imported:
    """A benchmark, and how it was made."""

    checkpoint: BenchmarkData
    part: str | None
    roles: Roles
    kept: list[str]
    examples: list[Example]
    warnings: list[str]

    @property
    def benchmark(self) -> Benchmark:
        benchmark = Benchmark(self.checkpoint.name)
        benchmark._checkpoint = self.checkpoint
        return benchmark


@collector_paused()
def import_with(location: Location, options: Options, table: Table | None = None) -> Imported:
    """Read the table at `location`. One that is in memory goes by that name."""
    if options.tolerance is not None:
        tolerance_of(options.tolerance)
    try:
        with errors_of(location):
            table = table or read_table(location, options)
            roles = find_roles(table, options, folder_of(location))
    except RecursionError as error:
        raise InputError(f"{location}: is nested too deeply") from error
    # A "type" column often holds subjects. It is ours only if most of its values are.
    has_types = mostly(table, roles.type, lambda cell: key(text_of(cell)) in _KINDS)
    kind = _ImportOfTurns if roles.conversation else _Import
    return kind(location, table, roles if has_types else replace(roles, type=None), options).run()


@dataclass(frozen=True, slots=True)
class _Item:
    """A row that can be used. Its `answer` is None if it has only criteria."""

    row: Row
    chat: Chat
    answer: AnswerCell | CodeTask | None
    criteria: list[str]
    asked: str
    """All that tells its question from another, which may have the same text."""


class _Import:
    def __init__(self, location: Location, table: Table, roles: Roles, options: Options) -> None:
        self._location, self._table, self._roles, self._options = location, table, roles, options
        self._folder = folder_of(location)
        self._problems: list[tuple[int, str]] = []
        self._doubts: defaultdict[str, list[str]] = defaultdict(list)
        self._ids: dict[str, str] = {}
        self._id_maker = IdMaker()
        self._spellings: dict[str, str] = {}
        self._examples: dict[tuple[str, ...], Example] = {}
        named_ones = options.answerers.named if options.answerers else ()
        self._named = [c for name in named_ones if (c := find_column(table.columns, name)) and c not in roles.responses]
        filled = {name for row in table.rows for name in row.cells}
        hidden = {roles.answer, roles.accepted, roles.tests, roles.criteria, *roles.test_setup, *roles.files}
        shown = {roles.question, roles.id, roles.context, roles.conversation, *roles.keywords}
        self._kept = [name for name in table.columns if name in filled - hidden - shown - {*roles.responses}]
        # A run's prompts and functions may want any column, and they get no second chance to read the table.
        wanted = (filled - hidden - {roles.question}) | {*roles.responses, *self._named} - hidden
        self._stored = [name for name in table.columns if name in wanted] if options.answerers else self._kept
        name = options.name or posixpath.splitext(table_name(location))[0]
        rubric = rubric_of(options.criteria, are_shared=True)
        self._checkpoint = BenchmarkData(name=name, description="", global_rubric=rubric)

    def run(self) -> Imported:
        items = {at: item for at, row in enumerate(self._table.rows) if (item := self._tried(at, self._item, row))}
        classes = self._table.classes.get(self._roles.answer or "", [])
        likely: ChoiceBy | None = "from-0" if self._roles.options and self._roles.options[0].endswith("0") else None
        cells = [item.answer for item in items.values() if isinstance(item.answer, AnswerCell)]
        column = Column(cells, self._options, classes, likely, self._table.has_semicolons)
        checks: dict[int, Check | None] = {}
        readings: defaultdict[str, set[str]] = defaultdict(set)
        for at, item in items.items():
            if not isinstance(item.answer, AnswerCell):
                checks[at] = None
            elif check := self._tried(at, column.check, item.answer):
                checks[at] = check
                readings[item.asked].add(check.reading.casefold())
        for at, check in checks.items():
            if len(readings[items[at].asked]) > 1:
                self._doubts[_CONTRADICTED].append(items[at].row.place)
            else:
                self._tried(at, self._add, items[at], check)
        # A conversation that lacked a turn would be another conversation.
        if len(self._problems) > _MOST_LEFT_OUT * len(self._table.rows) * (not self._roles.conversation):
            raise InputError(listing([f"{self._location}, {problem}" for _, problem in sorted(self._problems)]))
        if not self._examples:
            raise InputError(f"{self._location}: has no row with a question and one answer")
        examples = list(self._examples.values())
        return Imported(self._checkpoint, self._table.part, self._roles, self._kept, examples, list(self._warnings()))

    def _tried(self, at: int, step: Callable[[*Given], T], *given: *Given) -> T | None:
        """The step's result, or None if the row has a problem, which is noted."""
        try:
            return step(*given)
        except CellError as error:
            self._problems.append((at, f"{self._table.rows[at].place}: {error.message}"))
            return None

    def _item(self, row: Row) -> _Item | None:
        if row.fault:
            raise CellError(row.fault)
        roles, cells, kind = self._roles, row.cells, self._kind(row)
        chat = chat_in(cells.get(roles.question) if roles.question else self._made_question(row))
        value = None if roles.tests in cells else final_answer(cells.get(roles.answer or ""), chat.text, kind)
        value = with_accepted(value, cells.get(roles.accepted or ""))
        criteria = criteria_in(cells.get(roles.criteria or ""))
        needs_none = value is None and (
            roles.tests in cells or criteria or self._options.criteria or roles.conversation
        )
        lack = _lack("question", chat.text or None, None) or (None if needs_none else _lack("answer", value, kind))
        if lack and not self._options.skip_incomplete:
            raise CellError(f"{lack}, or leave such rows out with --skip-incomplete.")
        if lack:
            self._doubts["no question or no answer, and was left out"].append(row.place)
            return None
        beside = choices_beside(row, roles)
        text = "\n\n".join(filter(None, [text_of(cells.get(roles.context or "")), with_choices(chat.text, beside)]))
        answer: AnswerCell | CodeTask | None = None
        if roles.tests and roles.tests in cells:
            setup, entry_point = [cells.get(name) for name in roles.test_setup], cells.get(roles.entry_point or "")
            answer = code_task(text, cells[roles.tests], setup, text_of(entry_point) or None)
        elif value is not None:
            own = beside or choices_in(chat.text)
            choices = own or self._earlier_choices(row, value)
            are_apart = bool(beside or (choices and not own))
            answer = AnswerCell(row.place, text, _own(value, kind), choices, are_apart, kind, self._tolerance(row))
        files = [*chat.attachments, *(cells.get(name) for name in roles.files)]
        chat = Chat(chat.earlier, answer.question if answer else text, attachments_in(files, self._folder))
        others = [chat.earlier, chat.attachments, [text_of(cells.get(name)) for name in self._named]]
        return _Item(row, chat, answer, criteria, chat.text + (fingerprint(others) if any(others) else ""))

    def _earlier_choices(self, row: Row, value: Any) -> Choices:
        return {}

    def _made_question(self, row: Row) -> str | None:
        """Where a prompt makes the question, it is the cells that go into it. So it outlasts a change of the prompt."""
        assert self._options.answerers
        if not self._named:
            return self._options.answerers.prompt
        return (
            "\n".join(
                f"{name}: {text_of(row.cells[name])}"
                for name in self._stored
                if name in self._named and name in row.cells
            )
            or None
        )

    def _kind(self, row: Row) -> Kind | None:
        name = text_of(row.cells.get(self._roles.type or ""))
        if name and key(name) not in _KINDS:
            raise CellError(f"{quoted(name)} is not a type. Use {', '.join(get_args(Kind))}.")
        return _KINDS[key(name)] if name else self._options.type

    def _tolerance(self, row: Row) -> str | None:
        given = row.cells.get(self._roles.tolerance or "", self._options.tolerance)
        return None if given is None else tolerance_of(given)

    def _add(self, item: _Item, check: Check | None) -> None:
        row, roles, entries = item.row, self._roles, self._checkpoint.entries
        question_id = text_of(row.cells.get(roles.id or ""))
        first_with_id = self._ids.setdefault(question_id, row.place) if question_id else row.place
        tests = item.answer.source() if isinstance(item.answer, CodeTask) else ""
        whole = (item.asked, tests, *item.criteria, *(text_of(row.cells.get(name)) for name in roles.responses))
        if whole in self._examples:
            self._doubts["the question and answer of an earlier row, and was left out"].append(row.place)
            return
        if first_with_id != row.place or question_id in entries:
            raise CellError(f"repeats the id {quoted(question_id)} of {first_with_id}. Change it, or give --id-column.")
        self._examples[whole] = _example(item, check, self._options)
        if check and check.doubt:
            self._doubts[check.doubt].append(row.place)
        words = (word for name in roles.keywords for word in _keywords(row.cells.get(name)))
        keywords = [self._spellings.setdefault(word.casefold(), word) for word in words]
        earlier, text, attachments = item.chat
        beside = [earlier, [relative_to(self._folder, name) for name in attachments]]
        question_id = question_id or self._id_maker.unused(text, entries, fingerprint(beside) if any(beside) else "")
        entries[question_id] = StoredQuestion(
            id=question_id,
            text=text,
            raw_answer=text_of(row.cells.get(roles.answer or "")) or (self._examples[whole].answer if check else ""),
            template=check.source() if check else tests,
            keywords=list(dict.fromkeys(keywords)) or None,
            rubric=rubric_of(item.criteria, are_shared=False),
            custom_metadata={name: self._cell(row, name) for name in self._stored if name in row.cells} or None,
            earlier_messages=earlier or None,
            attachments=attachments or None,
        )

    def _cell(self, row: Row, name: str) -> Any:
        """A prompt or an answer has a cell as its author saw it."""
        is_text = name in self._named or name in self._roles.responses
        return (
            text_of(row.cells[name])
            if is_text and isinstance(row.cells[name], Rounded | Decimal)
            else as_json(row.cells[name])
        )

    def _warnings(self) -> Iterator[str]:
        yield from (f"left out {problem}" for _, problem in sorted(self._problems))
        for doubt, places in self._doubts.items():
            more = f" and {len(places) - 3:,} more" if len(places) > 3 else ""
            yield f"{', '.join(places[:3])}{more}{': each has' if len(places) > 1 else ' has'} {doubt}."
        passages = [name for name in named(self._kept, ["context", "passage"]) if name not in self._named]
        if passages and not self._roles.context:
            yield f'models will not see the column "{passages[0]}". --context-column puts it before the question.'
        for name in (name for name in self._kept if holds_files(name) and name not in self._named):
            yield f'models will not see the column "{name}". If it names images or PDFs, give it to --image-column.'
        checks = (example.check for example in self._examples.values())
        if self._options.tolerance is not None and not any(check and check.match.tolerance for check in checks):
            yield "--tolerance changed nothing, since no answer is a single number."


class _ImportOfTurns(_Import):
    """Rows that share a conversation are its turns: in the order of a column "turn", or else as they stand."""

    def __init__(self, location: Location, table: Table, roles: Roles, options: Options) -> None:
        super().__init__(location, table, replace(roles, id=None), options)
        self._turns: defaultdict[str, list[Row]] = defaultdict(list)
        self._names: dict[str, str] = {}
        self._entries: dict[int, StoredQuestion] = {}

    def run(self) -> Imported:
        for at, row in enumerate(self._table.rows):
            if name := self._tried(at, self._name, row):
                self._turns[name].append(row)
        order = next(iter(named(self._table.columns, ["turn", "turnnumber", "turnindex", "turnid"])), "")
        for name, rows in self._turns.items():
            lacking = [row for row in rows if not _NUMBER.fullmatch(text_of(row.cells.get(order)))]
            if 0 < len(lacking) < len(rows):
                raise InputError(f'{self._location}: only some rows of "{name}" have a number in the column {order}')
            if not lacking:
                numbered = {float(text_of(row.cells[order])): row for row in rows}
                if len(numbered) < len(rows):
                    raise InputError(f'{self._location}: the conversation "{name}" has the same {order} on two rows')
                rows[:] = map(numbered.__getitem__, sorted(numbered))
        imported = super().run()
        whole = {name: rows for name, rows in self._turns.items() if all(id(row) in self._entries for row in rows)}
        if not whole:
            raise InputError(f"{self._location}: has no conversation that is whole")
        self._checkpoint.entries, self._checkpoint.custom_properties = {}, dict(OF_SCENARIOS)
        self._checkpoint.scenarios = [
            plain_conversation(name, [self._entries[id(row)] for row in rows]) for name, rows in whole.items()
        ]
        if broken := [name for name in self._turns if name not in whole]:
            imported.warnings.append(f"left out the whole of the conversations {some_of(broken)}, which lack a turn.")
        return imported

    def _name(self, row: Row) -> str:
        if not (name := text_of(row.cells.get(self._roles.conversation or ""))):
            raise CellError(
                "names no conversation. Fill it in on every row, and give a lone question a name of its own."
            )
        return self._names.setdefault(unicodedata.normalize("NFKC", name).casefold().rstrip("."), name)

    def _item(self, row: Row) -> _Item | None:
        # Turns such as "Are you sure?" repeat, with other answers, and none of them is a mistake.
        return (item := super()._item(row)) and replace(item, asked=row.place)

    def _earlier_choices(self, row: Row, value: Any) -> Choices:
        """The options that an earlier turn gave, if the answer is the letter of one."""
        before = takewhile(lambda other: other is not row, self._turns[self._name(row)])
        offered = [
            choices_beside(r, self._roles) or choices_in(text_of(r.cells.get(self._roles.question or "")))
            for r in before
        ]
        choices = next(filter(None, reversed(offered)), {})
        return choices if isinstance(value, str) and by_label(value, choices) else {}

    def _add(self, item: _Item, check: Check | None) -> None:
        super()._add(item, check)
        self._entries[id(item.row)] = next(reversed(self._checkpoint.entries.values()))


def _own(value: Any, kind: Kind | None) -> Any:
    if isinstance(value, str) and kind != "text" and _ASSERTION.match(value):
        fix = "Write the answer itself, or give it the type text"
        raise CellError(f"{quoted(value)} is another program's check, which karenina cannot run. {fix}.")
    return value


def _example(item: _Item, check: Check | None, options: Options) -> Example:
    match item.answer:
        case AnswerCell(text=text) if check:
            return Example(item.row.place, str(check.match.kind), text, check)
        case CodeTask(tests=tests):
            return Example(item.row.place, "code", tests[max(tests.find("assert"), 0) :], None)
    criteria = "; ".join([*options.criteria, *item.criteria])
    return Example(item.row.place, "open-ended" if criteria else "ungraded", criteria, None)


def _lack(role: str, value: Any, kind: Kind | None) -> str | None:
    if value is None:
        return f"has no {role}. Fill it in (a formula needs its value saved by a spreadsheet program)"
    if isinstance(value, str) and kind != "text" and _MARKS_A_GAP.fullmatch(value):
        return f'has "{value}" for its {role}. Fill it in (if that is the answer, give it the type text)'
    if role == "question" and isinstance(value, str) and key(value) in ("total", "grandtotal"):
        return "is a total, not a question. Delete it"
    if isinstance(value, str) and kind != "text" and _FAILED_FORMULA.fullmatch(value):
        return f"has the spreadsheet error {value} for its {role}. Correct it"
    return None


def _keywords(cell: Any) -> list[str]:
    value = unpacked(cell)
    return list(filter(None, map(text_of, value if isinstance(value, list) else re.split(r"[,;|\n]", text_of(value)))))


def extract_questions_from_file(
    file_path: Location,
    question_column: str,
    answer_column: str,
    sheet_name: str | None = None,
    author_name_column: str | None = None,
    author_email_column: str | None = None,
    author_affiliation_column: str | None = None,
    url_column: str | None = None,
    keywords_columns: Sequence[Mapping[str, str]] | None = None,
    answer_notes_column: str | None = None,
    custom_metadata_columns: Sequence[str] | None = None,
    *,
    encoding: str = Options.encoding,
) -> list[Question]:
    """The rows that have a question and an answer, from any table that can be imported. Other columns may be missing.

    Each of `keywords_columns` has a "column", and may have a "separator" other than a comma.
    """
    options = Options(sheet=sheet_name, question_column=question_column, answer_column=answer_column, encoding=encoding)
    with errors_of(file_path):
        table = read_table(file_path, options)
    if missing := [name for name in (question_column, answer_column) if not find_column(table.columns, name)]:
        raise InputError(f"{file_path}: has no column {some_of(missing)}. Its columns are {some_of(table.columns)}.")
    if broken := next((row for row in table.rows if row.fault), None):
        raise InputError(f"{file_path}, {broken.place}: {broken.fault}")

    def cell(row: Row, name: str | None) -> object:
        return row.cells.get(find_column(table.columns, name) or "") if name else None

    def question_in(row: Row) -> Question:
        about = {"name": author_name_column, "email": author_email_column, "affiliation": author_affiliation_column}
        author = {role: text for role, name in about.items() if (text := text_of(cell(row, name)))}
        kept = {"url": url_column} | {name: name for name in custom_metadata_columns or ()}
        metadata = {role: as_json(value) for role, name in kept.items() if (value := cell(row, name)) is not None}
        lists = (
            text_of(cell(row, each["column"])).split(each.get("separator", ",")) for each in keywords_columns or ()
        )
        return Question(
            question=text_of(cell(row, question_column)),
            raw_answer=text_of(cell(row, answer_column)),
            keywords=sorted({word.strip() for words in lists for word in words} - {""}),
            answer_notes=text_of(cell(row, answer_notes_column)) or None,
            author={"@type": "Person", **author} if author else None,
            custom_metadata=metadata or None,
        )

    required = (question_column, answer_column)
    return [question_in(row) for row in table.rows if all(text_of(cell(row, name)) for name in required)]


COLUMNS = ("question_id", "question", "expected", "answer", "correct", "picked", "answer_id")
AT_RANDOM, BY_HAND = "random", "by hand"

# Spreadsheets write TRUE and FALSE in their user's language.
_YES = "yes y true t 1 correct right pass passed ok ✓ ✔ ✅ ☑ ja oui sí si sim wahr vrai verdadero verdadeiro vero waar"
_NO = "no n false f 0 incorrect wrong fail failed ✗ ✘ ❌ nein non não nee falsch faux falso onwaar"
_UNSURE = "? - \N{EN DASH} \N{EM DASH} n/a #n/a na nan null none skip unsure"
_WORDS = {word: said for words, said in ((_YES, True), (_NO, False), (_UNSURE, None)) for word in words.split()}


def read_sheet(location: files.Location, encoding: str | None = None, errors: str = "strict") -> Table:
    options = Options(question_column="question_id", answer_column="correct", encoding=encoding or "utf-8-sig")
    try:
        table = read_table(location, options, errors)
    except InputError as error:
        raise error if error.message.startswith(str(location)) else InputError(f"{location}: {error.message}") from None
    for name in ("question_id", "correct"):
        if find_column(table.columns, name) is None:
            raise InputError(f'{location}: has no column "{name}". Its columns are {some_of(table.columns, 10)}.')
    return table


def labels_in(table: Table, sheet: str) -> list[Label]:
    """One for each of the table's rows."""
    named = {name: find_column(table.columns, name) for name in (*COLUMNS, "answerer", "model")}
    if twin := next((name for name in table.columns if name == f"{named['correct']} (2)"), None):
        raise InputError(f'{sheet}: has two columns "{twin.removesuffix(" (2)")}". Keep one.')
    labels = []
    for row in table.rows:
        if row.fault:
            raise InputError(f"{sheet}, {row.place}: {row.fault}")
        cells = {name: text_of(row.cells.get(column or "")) for name, column in named.items()}
        word, picked = _plain(cells["correct"]), _plain(cells["picked"])
        if not (cells["question_id"] or cells["answer_id"]):
            # A line with no id is a total or a remark, unless it has a text that its label is about.
            if word and (cells["answer"] or cells["question"]):
                raise InputError(f"{sheet}, {row.place}: has a label but no question_id")
            word = picked = ""
        if word and word not in _WORDS:
            raise InputError(f'{sheet}, {row.place}: "{cells["correct"][:40]}" is no label. Write yes, no or nothing.')
        if picked not in ("", AT_RANDOM, f"at {AT_RANDOM}", BY_HAND, "hand"):
            raise InputError(f'{sheet}, {row.place}: "picked" should be "{AT_RANDOM}", "{BY_HAND}" or empty')
        labels.append(
            Label(
                sheet=sheet,
                place=row.place,
                correct=_WORDS.get(word),
                is_random=picked.endswith(AT_RANDOM),
                question_id=cells["question_id"],
                answer_id=cells["answer_id"],
                answer=cells["answer"] or None,
                answerer=cells["answerer"] or cells["model"],
            )
        )
    return labels


def _plain(cell: str) -> str:
    word = " ".join(cell.casefold().split()).strip("'\".\ufe0f")
    return word[0] if word[:2] in ("0.", "0,", "1.", "1,") and not word[2:].strip("0") else word
