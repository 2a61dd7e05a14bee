"""A benchmark as a whole: its counts, whether it is ready to run, and its questions as data or a table."""

import csv
import io
from collections.abc import Iterable
from copy import deepcopy
from typing import Any

from karenina.benchmark.contents import BenchmarkContents
from karenina.benchmark.entries import as_whole_dict, has_rubric, has_template, rubric_as_dict
from karenina.benchmark.validation import rubric_problem, template_problem
from karenina.schemas.checkpoint import Entry
from karenina.schemas.problems import listing
from karenina.storage.exports.cells import cell
from karenina.storage.files import Location, write_bytes

_COLUMNS = ("id", "question", "raw_answer", "keywords", "finished", "has_template", "author", "answer_notes")


class Overview(BenchmarkContents):
    """Checking templates runs their code."""

    def validate(self) -> tuple[bool, str]:
        """Check every template, and that each question's rubrics fit with the global ones."""
        entries = self._checkpoint.entries.values()
        found = ((template_problem(entry), rubric_problem(entry, self._checkpoint)) for entry in entries)
        problems = [problem for pair in found for problem in pair if problem]
        return not problems, listing(problems) or "Benchmark is valid"

    def validate_templates(self) -> tuple[bool, list[str]]:
        """Whether every template that is there can be built, and a message for each that cannot."""
        problems = list(filter(None, map(template_problem, self._checkpoint.entries.values())))
        return not problems, problems

    def validate_rubrics(self) -> tuple[bool, list[str]]:
        """Whether each question's rubrics fit with the global ones, and a message for each whose do not."""
        entries = self._checkpoint.entries.values()
        problems = [problem for entry in entries if (problem := rubric_problem(entry, self._checkpoint))]
        return not problems, problems

    def check_readiness(self) -> dict[str, Any]:
        """`ready_for_verification` is whether there are questions, all finished, with sound templates and rubrics."""
        entries = self._checkpoint.entries.values()
        obstacles = {
            "missing_templates": [entry.id for entry in entries if not has_template(entry)],
            "unfinished_questions": [entry.id for entry in entries if not entry.finished],
            "template_errors": self.validate_templates()[1],
            "rubric_errors": self.validate_rubrics()[1],
        }
        is_ready = bool(entries) and not any(obstacles.values())
        return {"ready_for_verification": is_ready, "has_questions": bool(entries), **obstacles}

    def get_summary(self) -> dict[str, Any]:
        """The benchmark's details and counts. It runs no code."""
        checkpoint, entries = self._checkpoint, self._checkpoint.entries.values()
        return self._details() | {
            "question_count": len(self),
            "finished_count": self.finished_count,
            "has_template_count": sum(map(has_template, entries)),
            "has_rubric_count": sum(map(has_rubric, entries)),
            "has_global_rubric": bool(checkpoint.global_rubric or checkpoint.global_dynamic_rubric),
            "progress_percentage": self.get_progress(),
            "is_complete": self.is_complete,
        }

    def to_dict(self) -> dict[str, Any]:
        """The details, global rubrics and questions as plain data. `add_questions` takes its `questions`."""
        checkpoint = self._checkpoint
        return {
            **self._details(),
            "custom_properties": deepcopy(checkpoint.custom_properties),
            "global_rubric": rubric_as_dict(checkpoint.global_rubric),
            "global_dynamic_rubric": rubric_as_dict(checkpoint.global_dynamic_rubric),
            "questions": list(map(as_whole_dict, checkpoint.entries.values())),
        }

    def to_csv(self, path: Location | None = None) -> str:
        """A line for each question, with a column for each key of `custom_metadata`. Given a path, it is also saved."""
        entries = self._checkpoint.entries.values()
        custom = list(dict.fromkeys(name for entry in entries for name in entry.custom_metadata or ()))
        header = [*_COLUMNS, *(f"custom_metadata.{name}" if name in _COLUMNS else name for name in custom)]
        table = io.StringIO()
        lines: list[Iterable[object]] = [header, *(_values(entry, custom) for entry in entries)]
        csv.writer(table).writerows(map(cell, line) for line in lines)
        data = table.getvalue().encode("utf-8", "backslashreplace")
        if path is not None:
            write_bytes(path, data)
        return data.decode()

    def _details(self) -> dict[str, Any]:
        named = {name: getattr(self, name) for name in ("id", "name", "description", "version", "creator")}
        return named | {"date_created": self._checkpoint.date_created, "date_modified": self._checkpoint.date_modified}


def _values(entry: Entry, custom: list[str]) -> list[object]:
    author = entry.author and entry.author.get("name", entry.author)
    known = entry.id, entry.text, entry.raw_answer, ", ".join(entry.keywords or ()), entry.finished
    return [*known, has_template(entry), author, entry.answer_notes, *map((entry.custom_metadata or {}).get, custom)]
