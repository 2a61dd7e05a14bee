"""Reading questions from a table, under the name that biocypher/karenina's tutorials import."""

from karenina.importing.importer import extract_questions_from_file

__all__ = ["extract_questions_from_file"]
