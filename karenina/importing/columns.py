"""Which column is which."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from string import ascii_lowercase, ascii_uppercase
from typing import Any

from karenina.exceptions import InputError
from karenina.importing.cells import CellError, Row, quoted, text_of, unpacked
from karenina.importing.options import ChoiceBy, Options
from karenina.matching.choices import Choices, by_label, by_text, choices_in
from karenina.schemas.validation import some_of

# The likelier name comes first: a table with "solution" and "answer" has its working in the former.
QUESTION = ["question", "questions", "questiontext", "questionstem", "prompt", "problem", "query", "q", "input"]
ANSWER = [
    *(
        "correctanswer",
        "bestanswer",
        "finalanswer",
        "groundtruth",
        "expectedanswer",
        "goldanswer",
        "referenceanswer",
        "rightanswer",
    ),
    *("answerkey", "correctoption", "correctchoice", "answer", "rawanswer", "answers", "answertext", "expected"),
    *("expectedoutput", "gold", "target", "correct", "reference", "truth", "label", "solution", "ideal", "output"),
    *("correctanswers", "acceptedanswers", "a"),
]
_ACCEPTED = ["correctanswers", "acceptedanswers", "acceptableanswers", "alternativeanswers", "otheranswers", "aliases"]
# In word problems such as SVAMP's, the question cannot be answered without its body.
_CONTEXT = ["body"]
# Columns that hold checks for another program to run, and what to say of each.
_FOREIGN = {
    "__expected": "promptfoo's assertions",
    "instruction_id_list": "IFEval's checks of format",
    "entry_point": "tests that run a model's code",
}
CHOICES = ["choices", "options", "answerchoices", "answeroptions"]
KEYWORDS = ["keywords", "keyword", "tags", "tag", "category", "categories", "topic", "topics", "subject", "domain"]
_ID = ["id", "questionid", "qid", "uid", "uuid", "itemid"]
_OPTION_PREFIXES = ("", "option", "choice", "answer", "opt", "op")


@dataclass(frozen=True, slots=True)
class Roles:
    """The names of the columns that mean something.

    `accepted` has further right answers, and `options` one column for each option of a choice.
    """

    question: str
    answer: str
    accepted: str | None
    id: str | None
    keywords: list[str]
    context: str | None
    type: str | None
    tolerance: str | None
    choices: str | None
    options: list[str]


def key(name: str) -> str:
    """A name less its case, spaces, punctuation and any remark in brackets."""
    return re.sub(r"\([^()]*\)$|[\W_]", "", name.casefold()) or name


def named(columns: Sequence[str], usual: Sequence[str]) -> list[str]:
    """The columns with one of these names, likeliest first. Nested ones, such as `data.question`, come last."""
    keys = [[key(column) for column in columns], [key(column.rpartition(".")[2]) for column in columns]]
    found = (columns[at] for each in keys for name in usual if name in each for at in _positions(each, name))
    return list(dict.fromkeys(found))


def _positions(keys: list[str], name: str) -> list[int]:
    return [at for at, item in enumerate(keys) if item == name]


def is_header(names: Sequence[str], options: Options) -> bool:
    question, answer = _candidates(names, options)
    return bool(question and answer and len({*question, *answer}) > 1)


def _candidates(columns: Sequence[str], options: Options) -> tuple[list[str], list[str]]:
    taken = [] if options.answer_column else _option_columns(columns)
    others = [name for name in columns if name not in taken]
    return _given(columns, options.question_column, QUESTION), _given(others, options.answer_column, ANSWER)


def _given(columns: Sequence[str], name: str | None, usual: Sequence[str]) -> list[str]:
    if name is None:
        return named(columns, usual)
    return [name] if name in columns else named(columns, [key(name)])


def find_roles(columns: Sequence[str], options: Options) -> Roles:
    _refuse_foreign_checks(columns, options)
    questions, answers = _candidates(columns, options)
    found = {
        "question": questions,
        "answer": [name for name in answers if name not in questions[:1]],
        "id": _given(columns, options.id_column, _ID),
        "keywords": _given(columns, options.keywords_column, KEYWORDS),
        "context": _given(columns, options.context_column, _CONTEXT),
    }
    problems = [problem for role, names in found.items() if (problem := _problem(role, names, options))]
    if problems:
        raise InputError(f"{' '.join(problems)} The columns are {some_of(columns, 20)}.")
    question, answer = questions[0], found["answer"][0]
    rest = [name for name in columns if name not in (question, answer)]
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
    )


def _refuse_foreign_checks(columns: Sequence[str], options: Options) -> None:
    for name in columns:
        checks = _FOREIGN.get(name.rstrip("0123456789"))
        if checks and options.answer_column in (None, name):
            raise InputError(
                f'its column "{name}" holds {checks}, which karenina cannot run. '
                "If another column has the answers themselves, name it with --answer-column."
            )


def _problem(role: str, names: list[str], options: Options) -> str | None:
    given = getattr(options, f"{role}_column")
    if not names and given is not None:
        return f'has no column "{given}" for --{role}-column.'
    if not names and role in ("question", "answer"):
        return f"has no {role} column with a usual name: give --{role}-column."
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
