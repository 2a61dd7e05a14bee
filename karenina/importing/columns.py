"""Which column is which."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from string import ascii_lowercase, ascii_uppercase
from typing import Any

from karenina.exceptions import InputError
from karenina.importing.cells import CellError, Row, Table, quoted, text_of, unpacked
from karenina.importing.inputs import looks_like_files, looks_like_tests
from karenina.importing.options import Answerers, ChoiceBy, Options
from karenina.matching.words import Choices, by_label, by_text, choices_in
from karenina.schemas.columns import ANSWER, columns_in, find_column, key, lack_of
from karenina.schemas.validation import some_of

# The likelier name comes first.
QUESTION = ["question", "questions", "questiontext", "questionstem", "prompt", "problem", "query", "q", "input"]
QUESTION += ["messages"]
_ACCEPTED = ["correctanswers", "acceptedanswers", "acceptableanswers", "alternativeanswers", "otheranswers", "aliases"]
# In word problems such as SVAMP's, the question cannot be answered without its body.
_CONTEXT = ["body"]
# Columns that hold checks for another program to run, and what to say of each.
_FOREIGN = {
    "__expected": "promptfoo's assertions",
    "instruction_id_list": "IFEval's checks of format",
}
CHOICES = ["choices", "options", "answerchoices", "answeroptions"]
KEYWORDS = ["keywords", "keyword", "tags", "tag", "category", "categories", "topic", "topics", "subject", "domain"]
_ID = ["id", "questionid", "qid", "uid", "uuid", "itemid"]
_OPTION_PREFIXES = ("", "option", "choice", "answer", "opt", "op")
_TESTS = ["tests", "test", "testlist", "unittests", "testcases", "testcode"]
_TEST_SETUP = ["testimports", "testsetupcode"]
_CONVERSATION = ["conversation", "conversationid"]
_LONGEST_NAME = 80
_CRITERIA = ["criteria", "criterion"]
_IMAGES = re.compile(r"(image|img|picture|photo|screenshot|pdf)s?(path|url|file|filename|bytes)?s?\d*")
_FILES = re.compile(r"(file|attachment|document|figure|scan)s?(path|url|name)?s?\d*")
# The names that mean something else in a table without tests.
_IN_CODE = {"question": ["text", "instruction", "task"], "id": ["taskid"], "answer": ["canonicalsolution", "code"]}


@dataclass(frozen=True, slots=True)
class Roles:
    """The names of the columns that mean something.

    `accepted` has further right answers, and `options` one column for each option of a choice. There is no `question`
    if a prompt makes one from other columns, and no `answer` if `tests` or criteria take its place.
    """

    question: str | None
    answer: str | None
    accepted: str | None
    id: str | None
    keywords: list[str]
    context: str | None
    type: str | None
    tolerance: str | None
    choices: str | None
    options: list[str]
    files: list[str]
    tests: str | None
    test_setup: list[str]
    entry_point: str | None
    criteria: str | None
    responses: list[str]
    conversation: str | None


def holds_files(name: str) -> bool:
    return bool(_IMAGES.fullmatch(key(name)) or _FILES.fullmatch(key(name)))


def named(columns: Sequence[str], usual: Sequence[str]) -> list[str]:
    """The columns with one of these names, likeliest first. Nested ones, such as `data.question`, come last."""
    keys = [[key(column) for column in columns], [key(column.rpartition(".")[2]) for column in columns]]
    found = (columns[at] for each in keys for name in usual if name in each for at in _positions(each, name))
    return list(dict.fromkeys(found))


def _positions(keys: list[str], name: str) -> list[int]:
    return [at for at, item in enumerate(keys) if item == name]


def is_header(names: Sequence[str], options: Options) -> bool:
    question, answer = _candidates(names, options, is_code=bool(tests := _given(names, options.tests_column, _TESTS)))
    if options.answerers and options.answerers.prompt:
        question += [*named(names, list(map(key, options.answerers.named))), *filter(holds_files, names)]
    answer += [*tests, *named(names, _CRITERIA)]
    return bool(question and (options.criteria or (answer and len({*question, *answer}) > 1)))


def _candidates(columns: Sequence[str], options: Options, *, is_code: bool) -> tuple[list[str], list[str]]:
    taken = [] if options.answer_column else [*_option_columns(columns), *_responses(columns, options)]
    others = [name for name in columns if name not in taken]
    return (
        _given(columns, options.question_column, QUESTION + _IN_CODE["question"] * is_code),
        _given(others, options.answer_column, _IN_CODE["answer"] * is_code + ANSWER),
    )


def _responses(columns: Sequence[str], options: Options) -> list[str]:
    names = options.answerers.responses if options.answerers else ()
    return [column for name in names if (column := find_column(columns, name))]


def _given(columns: Sequence[str], name: str | None, usual: Sequence[str]) -> list[str]:
    if name is None:
        return named(columns, usual)
    return [name] if name in columns else named(columns, [key(name)])


def find_roles(table: Table, options: Options, folder: str) -> Roles:
    columns = table.columns
    tests = [name for name in _given(columns, options.tests_column, _TESTS) if _is_of_tests(table, name, options)]
    _refuse_foreign_checks(columns, options)
    questions, answers = _candidates(columns, options, is_code=bool(tests))
    found = {
        "question": questions,
        "answer": [name for name in answers if name not in questions[:1]],
        "id": _given(columns, options.id_column, _ID + _IN_CODE["id"] * bool(tests)),
        "keywords": _given(columns, options.keywords_column, KEYWORDS),
        "context": _given(columns, options.context_column, _CONTEXT),
        "tests": tests,
        "conversation": _given(columns, options.conversation_column, _CONVERSATION),
    }
    criteria = _first(named(columns, _CRITERIA))
    answerers = options.answerers or Answerers()
    needed = {
        "question": not answerers.prompt or "question" in columns_in(answerers.prompt),
        "answer": not (tests or criteria or options.criteria),
    }
    problems = [problem for role, names in found.items() if (problem := _problem(role, names, options, needed))]
    problems += [f'has no column "{n}" for --image-column.' for n in options.image_column if not _given(columns, n, [])]
    for name in () if questions or needed["question"] else answerers.named:
        if name not in answerers.responses and find_column(columns, name) is None:
            raise InputError(lack_of(name, columns))
    if problems:
        raise InputError(f"{' '.join(problems)} The columns are {some_of(columns, 20)}.")
    question, answer, responses = _first(questions), _first(found["answer"]), _responses(columns, options)
    rest = [name for name in columns if name not in (question, answer, *responses)]
    return Roles(
        question=question,
        answer=answer,
        accepted=None if options.answer_column else _first(named(rest, _ACCEPTED)),
        id=_first(found["id"]),
        keywords=[name for name in found["keywords"] if name in rest],
        context=_first([name for name in found["context"] if name in rest]),
        type=_first(named(rest, ["answertype", "type"])),
        tolerance=_first(named(rest, ["tolerance"])),
        choices=_first(named(rest, CHOICES)),
        options=_option_columns(rest),
        files=[name for name in file_columns(table, options, folder) if name in rest],
        tests=_first(tests),
        test_setup=named(rest, _TEST_SETUP) if tests else [],
        entry_point=_first(named(rest, ["entrypoint"])) if tests else None,
        criteria=criteria,
        responses=responses,
        conversation=_first(
            [n for n in found["conversation"] if options.conversation_column or (n in rest and _groups_rows(table, n))]
        ),
    )


def _groups_rows(table: Table, column: str) -> bool:
    """A "conversation" may also be a text that the questions are about."""
    names = [text_of(row.cells[column]) for row in table.rows if column in row.cells]
    is_short = all(len(name) <= _LONGEST_NAME and "\n" not in name for name in names)
    return is_short and (len(set(map(str.casefold, names))) < len(names) or 0 < len(names) < len(table.rows))


def mostly(table: Table, column: str | None, holds: Callable[[Any], bool]) -> bool:
    """Whether more than half of a column's filled cells are so."""
    cells = [row.cells[column] for row in table.rows if column in row.cells]
    return 2 * sum(map(holds, cells)) > len(cells)


def _is_of_tests(table: Table, column: str, options: Options) -> bool:
    """A "test" may be a blood test, or the name of a split."""
    return bool(options.tests_column) or (not options.answer_column and mostly(table, column, looks_like_tests))


def file_columns(table: Table, options: Options, folder: str) -> list[str]:
    given = [column for name in options.image_column for column in _given(table.columns, name, [])[:1]]
    return given or [name for name in table.columns if _is_of_files(table, name, folder)]


def _is_of_files(table: Table, column: str, folder: str) -> bool:
    """An "image" may be a description, and a "file" the source of a question."""

    def is_there(cell: Any) -> bool:
        return os.path.isfile(os.path.join(folder, text_of(cell)))  # noqa: PTH113, PTH118 (any text)

    is_of_images = bool(_IMAGES.fullmatch(key(column)))
    named_as_files = partial(looks_like_files, any_url=is_of_images)
    if is_of_images:
        return mostly(table, column, lambda cell: named_as_files(cell) or is_there(cell))
    cells = [row.cells[column] for row in table.rows if column in row.cells] if holds_files(column) else []
    return bool(cells) and (mostly(table, column, named_as_files) or any(map(is_there, filter(named_as_files, cells))))


def _refuse_foreign_checks(columns: Sequence[str], options: Options) -> None:
    for name in columns:
        checks = _FOREIGN.get(name.rstrip("0123456789"))
        if checks and options.answer_column in (None, name):
            raise InputError(
                f'its column "{name}" holds {checks}, which karenina cannot run. '
                "If another column has the answers themselves, name it with --answer-column."
            )


def _problem(role: str, names: list[str], options: Options, needed: dict[str, bool]) -> str | None:
    given = getattr(options, f"{role}_column")
    if not names and given is not None:
        return f'has no column "{given}" for --{role}-column.'
    if not names and needed.get(role):
        otherwise = ", or --criteria if there is no right answer" * (role == "answer")
        return f"has no {role} column with a usual name: give --{role}-column{otherwise}."
    if role != "keywords" and len(names) > 1 and key(names[0]) == key(names[1]):
        return f'has both "{names[0]}" and "{names[1]}": choose with --{role}-column.'
    return None


def _first(names: list[str]) -> str | None:
    return names[0] if names else None


def _option_columns(columns: Sequence[str]) -> list[str]:
    """A run such as A, B, C or option_1, option_2."""
    by_key = {key(name): name for name in columns}
    for prefix in _OPTION_PREFIXES:
        numbered = [[str(n) for n in range(start, 26)] for start in (0, 1)] if prefix else []
        for labels in (list(ascii_lowercase), *numbered):
            length = next((at for at, label in enumerate(labels) if prefix + label not in by_key), len(labels))
            if length > 1:
                return [by_key[prefix + label] for label in labels[:length]]
    return []


def choices_beside(row: Row, roles: Roles) -> Choices:
    """Options in columns of their own."""
    cell = unpacked(row.cells.get(roles.choices or ""))
    match cell:
        case {"text": list(texts), "label": list(labels)}:
            return _labelled(labels, texts)
        case [{"text": _, "label": _}, *_] if all(isinstance(item, dict) for item in cell):
            return _labelled([item.get("label") for item in cell], [item.get("text") for item in cell])
        case dict():
            return _labelled(cell, cell.values())
        case list():
            return _lettered(cell)
        case str():
            separator = next((mark for mark in "\n|;" if mark in cell), ",")
            return choices_in(cell.replace(separator, "\n") if separator != "," else cell) or _lettered(
                cell.split(separator)
            )
    return _lettered([row.cells.get(name) for name in roles.options])


def _lettered(items: Sequence[Any]) -> Choices:
    if len(items) > len(ascii_uppercase):
        raise CellError(f"has {len(items)} options, and there are letters for {len(ascii_uppercase)}")
    already = choices_in("\n".join(map(text_of, items)))
    return already if len(already) == len(items) else _labelled(ascii_uppercase, items)


def _labelled(labels: Iterable[Any], items: Iterable[Any]) -> Choices:
    pairs = zip(map(text_of, labels), map(text_of, items), strict=False)
    return {label.upper(): text for label, text in pairs if text}


def with_choices(question: str, choices: Choices) -> str:
    """The question as the answerer must see it."""
    if not choices or choices_in(question).keys() == choices.keys():
        return question
    return "\n".join([question, "", *(f"{label}. {text}" for label, text in choices.items())])


def readings(text: str, choices: Choices) -> dict[ChoiceBy, str]:
    """The label that an answer stands for, under each way of naming an option that it fits."""
    found: dict[ChoiceBy, str] = {}
    if label := by_label(text, choices):
        found["label"] = label
    if label := by_text(text, choices):
        found["text"] = label
    positions = {str(at): label for at, label in enumerate(choices)}
    if text in positions:
        found["from-0"] = positions[text]
    if re.fullmatch(r"[0-9]{1,2}", text) and str(int(text) - 1) in positions:
        found["from-1"] = positions[str(int(text) - 1)]
    return found


class Naming:
    """How a column as a whole names the right option: only the ways that fit every row are believed.

    `likely` is the way that the names of the options' columns suggest, as choice0 and choice1 do.
    """

    def __init__(self, answers: Iterable[tuple[str, Choices]], given: ChoiceBy | None, likely: ChoiceBy | None) -> None:
        self.given, self._likely = given, likely
        self._ways: dict[bool, set[ChoiceBy]] = {}
        for text, choices in answers:
            if found := readings(text, choices):
                self._ways.setdefault(text.isdigit(), set(found)).intersection_update(found)

    def label(self, text: str, choices: Choices) -> str | None:
        found = readings(text, choices)
        if self.given:
            return found.get(self.given)
        shared = {way: label for way, label in found.items() if way in self._ways.get(text.isdigit(), ())}
        if "label" in (shared or found):
            return found["label"]
        if self._likely in shared:
            return shared[self._likely]
        if len(set((shared or found).values())) > 1 or (found and not shared and "text" not in found):
            ways = ", or ".join(f"--choice-by {way} if it is {label}" for way, label in (shared or found).items())
            raise CellError(f"the column does not settle which option {quoted(text)} means. Give {ways}.")
        return next(iter((shared or found).values()), None)
