"""Reading people's labels from a sheet."""

from karenina import files
from karenina.analysis.labels import Label
from karenina.exceptions import InputError
from karenina.importing.cells import Table, text_of
from karenina.importing.options import Options
from karenina.importing.tables import read_table
from karenina.schemas.columns import find_column
from karenina.schemas.validation import some_of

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
