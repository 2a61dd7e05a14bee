"""Making a benchmark from a table of questions and answers, with no model call."""

from typing import TYPE_CHECKING, Any

from karenina.display import log
from karenina.exceptions import InputError
from karenina.importing.options import Options

if TYPE_CHECKING:
    from karenina.analysis.labels import Label
    from karenina.benchmark import Benchmark
    from karenina.files import Location


__all__ = ["import_table", "read_labels"]


def read_labels(sheet: "Location", encoding: str | None = None) -> "list[Label]":
    """The lines of a sheet of people's labels, for `load_report`. It may be any kind of table that can be imported."""
    from karenina.importing.importer import labels_in, read_sheet

    # Ids and labels are ASCII, so they are read rightly even where Excel has saved the texts in a code page.
    if labels := labels_in(read_sheet(sheet, encoding, "replace"), str(sheet)):
        return labels
    raise InputError(f"{sheet}: has no line under its header")


def import_table(table: "Location", **options: Any) -> "Benchmark":
    """Read a CSV, TSV, Excel, JSON, JSONL or Parquet file, and give each question a template.

    `options` are the flags of `karenina import`, such as `answer_column="gold"` or `tolerance="1%"`. One InputError
    lists the rows that cannot be read. Close calls are logged as warnings. Nothing is saved.
    """
    from karenina.importing.importer import import_with

    imported = import_with(table, Options(**options))
    for warning in imported.warnings:
        log.warning(warning)
    return imported.benchmark
