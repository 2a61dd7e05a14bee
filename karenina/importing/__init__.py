"""Making a benchmark from a table of questions and answers, with no model call."""

from typing import TYPE_CHECKING, Any

from karenina.display import log
from karenina.importing.options import Options

if TYPE_CHECKING:
    from karenina.benchmark import Benchmark
    from karenina.files import Location


__all__ = ["import_table"]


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
