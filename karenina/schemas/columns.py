"""A sheet's columns by name: which hold the ground truth, and how a prompt names the others."""

import difflib
import re
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any

from karenina.encoding import to_json
from karenina.schemas.validation import some_of

# The likelier name comes first: a table with "solution" and "answer" has its working in the former.
ANSWER = [
    *("correctanswer", "bestanswer", "finalanswer", "groundtruth", "expectedanswer", "goldanswer", "referenceanswer"),
    *("rightanswer", "answerkey", "correctoption", "correctchoice", "answer", "rawanswer", "answers", "answertext"),
    *("expected", "expectedoutput", "gold", "target", "correct", "reference", "truth", "label", "solution", "ideal"),
    *("output", "correctanswers", "acceptedanswers", "a"),
]
_NAMES_THE_TRUTH = re.compile(r"(answers?|solutions?|explanation|rationale|aliases|tests|testlist|criteria)\d*$")
_WORD_OF_TRUTH = re.compile(
    r"\b(expected|gold|golden|truth|correct|ideal|solutions?|answers?(?! (type|format))"
    r"|(reference|target) (output|response|reply|text|label))\b"
)

_NAME = r"[^\W\d][\w .-]{0,79}?"
_IN_DOUBLE_BRACES, _IN_BRACES = re.compile(rf"\{{\{{ *({_NAME}) *\}}\}}"), re.compile(rf"\{{({_NAME})\}}")


@lru_cache(maxsize=4096)
def key(name: str) -> str:
    """A name less its case, spaces, punctuation and any remark in brackets."""
    return re.sub(r"\([^()]*\)$|[\W_]", "", name.casefold()) or name


def find_column(columns: Collection[str], name: str) -> str | None:
    """The column that a user means by `name`."""
    return name if name in columns else next((column for column in columns if key(column) == key(name)), None)


def gives_away(column: str) -> bool:
    """Whether a column's name says that it holds an answer, or the way to one. "A" is likelier an option."""
    names = key(column), key(column.rpartition(".")[2])
    words = re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", column).lower()
    is_named = any((name != "a" and name in ANSWER) or _NAMES_THE_TRUTH.search(name) for name in names)
    return is_named or bool(_WORD_OF_TRUTH.search(words))


def as_text(value: Any) -> str:
    return "" if value is None else value if isinstance(value, str) else to_json(value).decode()


def _placeholders(template: str) -> re.Pattern[str]:
    """A template that has {{name}} anywhere takes single braces as text, which LaTeX and code need."""
    return _IN_DOUBLE_BRACES if _IN_DOUBLE_BRACES.search(template) else _IN_BRACES


@lru_cache(maxsize=256)
def columns_in(template: str) -> list[str]:
    return list(dict.fromkeys(_placeholders(template).findall(template)))


def only_column_in(text: str) -> str | None:
    """The column's name, if the text is one placeholder and no more."""
    return found[1] if (found := _placeholders(text).fullmatch(text)) else None


def filled(template: str, cells: Mapping[str, Any]) -> str:
    """The template with each column's cell in its place. A cell's own braces stay as they are."""
    return _placeholders(template).sub(lambda found: as_text(cell_of(cells, found[1])), template)


def cell_of(cells: Mapping[str, Any], name: str) -> Any:
    return cells.get(find_column(cells, name) or name)


def lack_of(name: str, columns: Collection[str], template: str = "the prompt") -> str:
    """What to say of a placeholder that names none of the columns."""
    as_text = "If those braces are only text, write the real columns in two, as {{question}}."
    if gives_away(name):
        return f'{template} names "{name}", and an answerer is never shown the ground truth. {as_text}'
    fix = instead(name, columns)
    return (
        f'{template} names the column "{name}", which the sheet lacks or uses for grading. {fix}'
        + f" {as_text}" * fix.endswith(".")
    )


def instead(name: str, columns: Collection[str]) -> str:
    close = difflib.get_close_matches(name, columns, n=1)
    return f'Did you mean "{close[0]}"?' if close else f"You can name {some_of(columns, 20)}."
