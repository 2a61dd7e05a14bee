"""The command that makes a benchmark from a table."""

from dataclasses import dataclass
from typing import Annotated

import typer

from karenina.cli.groups import Group, option, with_groups
from karenina.importing.options import ChoiceBy, Options, TextBy
from karenina.matching.dates import DateOrder
from karenina.matching.kinds import Kind
from karenina.matching.numbers import Mark

app = typer.Typer()


@dataclass(frozen=True)
class Layout(Group):
    title = "The table"

    sheet: str | None = option("--sheet", "The sheet, or the list in a JSON file, if several hold questions.")
    encoding: str | None = option("--encoding", "For text that is not UTF-8, such as cp1252 or utf-16.")
    question_column: str | None = option("--question-column", "The column of questions.")
    answer_column: str | None = option("--answer-column", "The column of right answers.")
    id_column: str | None = option("--id-column", "The column of question ids.")
    keywords_column: str | None = option("--keywords-column", "The column of keywords.")
    context_column: str | None = option("--context-column", "A column of text to put before each question.")
    skip_incomplete: bool = option("--skip-incomplete", "Leave out rows that lack a question or an answer.", False)


@dataclass(frozen=True)
class Answers(Group):
    title = "The answers"

    type: Kind | None = option("--type", 'The type of every answer that a "type" column does not give.')
    tolerance: str | None = option("--tolerance", "How far off a number may be: a distance (0.5) or a share (1%).")
    decimal: Mark | None = option("--decimal", "The decimal mark, which settles 1,234 and 1.234.")
    date_order: DateOrder | None = option("--date-order", "Day or month first, which settles 03/04/2025.")
    choice_by: ChoiceBy | None = option("--choice-by", "How answers name an option: its label, text or position.")
    text_by: TextBy | None = option(
        "--text-by", "Whether text passes on the same meaning (the default), or only the same words."
    )


@app.command("import")
@with_groups
def import_(
    table: Annotated[str, typer.Argument(help="A CSV, TSV, Excel, JSON, JSONL or Parquet file: a path or URL.")],
    output: Annotated[str, typer.Option("--output", "-o", help="The benchmark to write (.jsonld).")],
    layout: Layout,
    answers: Answers,
    name: Annotated[str | None, typer.Option(help="The benchmark's name, if not the table's.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the output if it exists.")] = False,
) -> None:
    """Make a benchmark from a table of questions and answers, with no model call.

    karenina import questions.xlsx --output questions.jsonld
    """
    from karenina.cli.importing import import_to

    import_to(table, output, Options(name=name, **layout.given(), **answers.given()), overwrite=overwrite)
