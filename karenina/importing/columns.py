"""Which column is which."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from string import ascii_lowercase

from karenina.exceptions import InputError
from karenina.importing.options import Options
from karenina.schemas.problems import some_of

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
