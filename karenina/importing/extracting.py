"""Reading a table's named columns as questions, without templates."""

from collections.abc import Mapping, Sequence

from karenina.exceptions import InputError
from karenina.files import Location
from karenina.importing.cells import Row, as_json, text_of
from karenina.importing.options import Options
from karenina.importing.tables import errors_of, read_table
from karenina.schemas.columns import find_column
from karenina.schemas.entities.question import Question
from karenina.schemas.validation import some_of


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
