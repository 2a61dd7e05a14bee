"""From a table to a benchmark."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, get_args

from karenina.benchmark import Benchmark
from karenina.exceptions import InputError
from karenina.files import Location
from karenina.importing.answers import AnswerCell, Check, Column, final_answer, tolerance_of, with_accepted
from karenina.importing.cells import CellError, Row, Table, as_json, quoted, text_of, unpacked
from karenina.importing.columns import Roles, choices_beside, find_roles, key, named, with_choices
from karenina.importing.options import ChoiceBy, Options
from karenina.importing.tables import read_table, table_name
from karenina.matching import Kind
from karenina.matching.choices import choices_in
from karenina.schemas.validation import listing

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
_FAILED_FORMULA = re.compile(r"#(?:N/A|(?:DIV/0|REF|VALUE|NUM|NULL|SPILL)!|NAME\?)")


@dataclass(frozen=True, slots=True)
class Imported:
    """A benchmark, and how it was made. `checks` has each question's row, answer and check."""

    benchmark: Benchmark
    part: str | None
    roles: Roles
    kept: list[str]
    checks: list[tuple[str, str, Check]]
    warnings: list[str]


def import_with(location: Location, options: Options) -> Imported:
    if options.tolerance is not None:
        tolerance_of(options.tolerance)
    try:
        table = read_table(location, options)
        roles = find_roles(table.columns, options)
    except InputError as error:
        raise InputError(f"{location}: {error.message.removeprefix(f'{location}: ')}") from error
    except RecursionError as error:
        raise InputError(f"{location}: is nested too deeply") from error
    return _Import(location, table, _with_type_column(roles, table), options).run()


def _with_type_column(roles: Roles, table: Table) -> Roles:
    """A "type" column often holds subjects. It is ours only if most of its values are."""
    values = [key(text_of(row.cells[roles.type])) for row in table.rows if roles.type in row.cells]
    return roles if 2 * sum(value in _KINDS for value in values) > len(values) else replace(roles, type=None)


class _Import:
    def __init__(self, location: Location, table: Table, roles: Roles, options: Options) -> None:
        self._location, self._table, self._roles, self._options = location, table, roles, options
        self._problems: list[tuple[int, str]] = []
        self._doubts: defaultdict[str, list[str]] = defaultdict(list)
        self._ids: dict[str, str] = {}
        self._spellings: dict[str, str] = {}
        self._asked: dict[str, tuple[AnswerCell, Check]] = {}
        used = {roles.question, roles.answer, roles.accepted, roles.id, roles.context, *roles.keywords}
        filled = {name for row in table.rows for name in row.cells}
        self._kept = [name for name in table.columns if name in filled - used]
        self._benchmark = Benchmark.create(options.name or posixpath.splitext(table_name(location))[0])

    def run(self) -> Imported:
        items: dict[int, AnswerCell] = {}
        for at, row in enumerate(self._table.rows):
            with self._reporting(at):
                if item := self._item(row):
                    items[at] = item
        classes = self._table.classes.get(self._roles.answer, [])
        likely: ChoiceBy | None = "from-0" if self._roles.options and self._roles.options[0].endswith("0") else None
        column = Column(list(items.values()), self._options, classes, likely, self._table.has_semicolons)
        checks: dict[int, Check] = {}
        readings: defaultdict[str, set[str]] = defaultdict(set)
        for at, item in items.items():
            with self._reporting(at):
                checks[at] = column.check(item)
                readings[item.question].add(checks[at].reading.casefold())
        for at, check in checks.items():
            if len(readings[items[at].question]) > 1:
                self._doubts[_CONTRADICTED].append(items[at].place)
                continue
            with self._reporting(at):
                self._add(self._table.rows[at], items[at], check)
        if len(self._problems) > _MOST_LEFT_OUT * len(self._table.rows):
            raise InputError(listing([f"{self._location}, {problem}" for _, problem in sorted(self._problems)]))
        if not self._asked:
            raise InputError(f"{self._location}: has no row with a question and one answer")
        shown = [(item.place, item.text, check) for item, check in self._asked.values()]
        return Imported(self._benchmark, self._table.part, self._roles, self._kept, shown, list(self._warnings()))

    @contextmanager
    def _reporting(self, at: int) -> Iterator[None]:
        try:
            yield
        except CellError as error:
            self._problems.append((at, f"{self._table.rows[at].place}: {error.message}"))

    def _item(self, row: Row) -> AnswerCell | None:
        if row.fault:
            raise CellError(row.fault)
        roles, cells = self._roles, row.cells
        question, kind = cells.get(roles.question), self._kind(row)
        value = final_answer(cells.get(roles.answer), text_of(question), kind)
        value = with_accepted(value, cells.get(roles.accepted or ""))
        if isinstance(question, list | dict):
            raise CellError("the question is not text. Name another column with --question-column.")
        if lack := _lack("question", question, None) or _lack("answer", value, kind):
            if not self._options.skip_incomplete:
                raise CellError(f"{lack}, or leave such rows out with --skip-incomplete.")
            self._doubts["no question or no answer, and was left out"].append(row.place)
            return None
        if isinstance(value, str) and kind != "text" and _ASSERTION.match(value):
            fix = "Write the answer itself, or give it the type text"
            raise CellError(f"{quoted(value)} is another program's check, which karenina cannot run. {fix}.")
        beside = choices_beside(row, roles)
        choices = beside or choices_in(text_of(question))
        parts = text_of(cells.get(roles.context or "")), with_choices(text_of(question), beside)
        given = cells.get(roles.tolerance or "", self._options.tolerance)
        tolerance = None if given is None else tolerance_of(given)
        return AnswerCell(row.place, "\n\n".join(filter(None, parts)), value, choices, bool(beside), kind, tolerance)

    def _kind(self, row: Row) -> Kind | None:
        name = text_of(row.cells.get(self._roles.type or ""))
        if name and key(name) not in _KINDS:
            raise CellError(f"{quoted(name)} is not a type. Use {', '.join(get_args(Kind))}.")
        return _KINDS[key(name)] if name else self._options.type

    def _add(self, row: Row, item: AnswerCell, check: Check) -> None:
        question_id = text_of(row.cells.get(self._roles.id or ""))
        first_with_id = self._ids.setdefault(question_id, row.place) if question_id else row.place
        if item.question in self._asked:
            self._doubts["the question and answer of an earlier row, and was left out"].append(row.place)
            return
        if first_with_id != row.place or question_id in self._benchmark:
            raise CellError(f"repeats the id {quoted(question_id)} of {first_with_id}. Change it, or give --id-column.")
        self._asked[item.question] = item, check
        if check.doubt:
            self._doubts[check.doubt].append(row.place)
        words = (word for name in self._roles.keywords for word in _keywords(row.cells.get(name)))
        keywords = [self._spellings.setdefault(word.casefold(), word) for word in words]
        self._benchmark.add_question(
            {"question": item.question, "keywords": list(dict.fromkeys(keywords))},
            raw_answer=text_of(row.cells.get(self._roles.answer)) or item.text,
            answer_template=check.source(),
            question_id=question_id or None,
            finished=True,
            custom_metadata={name: as_json(row.cells[name]) for name in self._kept if name in row.cells},
        )

    def _warnings(self) -> Iterator[str]:
        yield from (f"left out {problem}" for _, problem in sorted(self._problems))
        for doubt, places in self._doubts.items():
            more = f" and {len(places) - 3:,} more" if len(places) > 3 else ""
            yield f"{', '.join(places[:3])}{more}{': each has' if len(places) > 1 else ' has'} {doubt}."
        if not self._roles.context and (passages := named(self._kept, ["context", "passage"])):
            yield f'models will not see the column "{passages[0]}". --context-column puts it before the question.'
        if self._options.tolerance is not None and not any(check.match.tolerance for _, check in self._asked.values()):
            yield "--tolerance changed nothing, since no answer is a single number."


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
