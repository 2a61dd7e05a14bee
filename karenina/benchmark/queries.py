"""The part of `Benchmark` that finds questions, and describes them and itself."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from typing import Any, Literal

from karenina.benchmark import contents
from karenina.benchmark.contents import (
    BenchmarkContents,
    as_dict,
    as_whole_dict,
    has_rubric,
    has_template,
    rubric_as_dict,
    rubric_problem,
    template_problem,
)
from karenina.encoding import to_json
from karenina.exceptions import InputError, raised_by
from karenina.files import Location, write_bytes
from karenina.run.scripts import question_of
from karenina.schemas.entities.answer import placeholder_template
from karenina.schemas.entities.question import Question, StoredQuestion, now
from karenina.schemas.validation import listing, parse
from karenina.storage.export_tables import cell
from karenina.storage.scenarios import scenarios_of

# Finding and counting a benchmark's questions. Results are dicts as `get_question` gives them, in order.
_FIELDS = tuple(as_whole_dict(StoredQuestion(id="", text="", raw_answer="", template="")))


class Queries(BenchmarkContents):
    """The methods that find questions. A field is a key of a question's dict, or a path such as `author.name`."""

    def get_finished_questions(self, ids_only: bool = False) -> list[str] | list[dict[str, Any]]:
        return self._listed(lambda entry: entry.finished, ids_only)

    def get_unfinished_questions(self, ids_only: bool = False) -> list[str] | list[dict[str, Any]]:
        return self._listed(lambda entry: not entry.finished, ids_only)

    def filter_questions(
        self,
        finished: bool | None = None,
        has_template: bool | None = None,
        has_rubric: bool | None = None,
        author: str | None = None,
        custom_filter: Callable[[dict[str, Any]], object] | None = None,
    ) -> list[dict[str, Any]]:
        """The questions that meet every condition given. `has_rubric` is about their own, and `author` is a name."""

        def fits(entry: StoredQuestion) -> bool:
            return (
                finished in (None, entry.finished)
                and (has_template is None or has_template == contents.has_template(entry))
                and has_rubric in (None, contents.has_rubric(entry))
                and author in (None, (entry.author or {}).get("name"))
                and (custom_filter is None or bool(custom_filter(as_whole_dict(entry))))
            )

        return self._where(fits)

    def get_questions_by_author(self, author: str) -> list[dict[str, Any]]:
        return self.filter_questions(author=author)

    def get_questions_with_rubric(self) -> list[dict[str, Any]]:
        return self.filter_questions(has_rubric=True)

    def filter_by_metadata(
        self, field_path: str, value: Any, match_mode: Literal["exact", "in", "contains", "regex"] = "exact"
    ) -> list[dict[str, Any]]:
        """The questions whose field matches. One that is a list, as `keywords` is, matches if an item does."""
        _check_field(field_path)
        matches = _matcher(value, match_mode)

        def fits(entry: StoredQuestion) -> bool:
            found = _field(as_whole_dict(entry), field_path)
            return matches(found) or (isinstance(found, list) and any(map(matches, found)))

        return self._where(fits)

    def filter_by_custom_metadata(self, match_all: bool = True, **criteria: Any) -> list[dict[str, Any]]:
        """The questions whose `custom_metadata` has all these values, or any of them."""
        enough = all if match_all else any
        return self._where(
            lambda entry: enough(item in (entry.custom_metadata or {}).items() for item in criteria.items())
        )

    def search_questions(
        self,
        query: str | Sequence[str],
        match_all: bool = True,
        fields: Sequence[str] | None = None,
        case_sensitive: bool = False,
        regex: bool = False,
    ) -> list[dict[str, Any]]:
        """The questions whose text, or whose `fields`, hold a phrase, or all or any of several."""
        flags, enough = re.NOFLAG if case_sensitive else re.IGNORECASE, all if match_all else any
        patterns = [_pattern(term if regex else re.escape(term), flags) for term in _several(query)]
        paths = list(map(_check_field, _several(fields or "question")))

        def fits(entry: StoredQuestion) -> bool:
            question = as_whole_dict(entry)
            texts = [text for path in paths for text in _texts(_field(question, path))]
            return enough(any(map(pattern.search, texts)) for pattern in patterns)

        return self._where(fits)

    def count_by_field(self, field_path: str, questions: Iterable[Mapping[str, Any]] | None = None) -> dict[Any, int]:
        """How many questions have each value, commonest first. A list counts for each item, and no value as None."""
        _check_field(field_path)
        ids = self.get_question_ids() if questions is None else [question["id"] for question in questions]
        counts = Counter[Any]()
        for question_id in ids:
            found = _field(as_whole_dict(self._entry(question_id)), field_path)
            values = (found or [None]) if isinstance(found, list) else [found]
            counts.update(dict.fromkeys(map(_hashable, values), 1))
        return dict(counts.most_common())

    def _where(self, fits: Callable[[StoredQuestion], bool]) -> list[dict[str, Any]]:
        return [as_dict(entry) for entry in self._checkpoint.entries.values() if fits(entry)]

    def _listed(self, fits: Callable[[StoredQuestion], bool], ids_only: bool) -> list[str] | list[dict[str, Any]]:
        if ids_only:
            return [entry.id for entry in self._checkpoint.entries.values() if fits(entry)]
        return self._where(fits)


def _check_field(path: str) -> str:
    if path.partition(".")[0] not in _FIELDS:
        raise InputError(
            f"a question has no field {path!r}. It has {', '.join(_FIELDS)}. "
            f'One of your own is "custom_metadata.{path}".'
        )
    return path


def _field(value: object, path: str) -> Any:
    if isinstance(value, list):
        return [_field(item, path) for item in value]
    if not isinstance(value, dict):
        return None
    # A key may hold a dot itself, as a spreadsheet's "Ref. no" does.
    first, _, rest = path.partition(".")
    return value[path] if path in value else _field(value.get(first), rest)


def _matcher(wanted: Any, mode: str) -> Callable[[Any], bool]:
    match mode:
        case "exact":
            return lambda found: bool(found == wanted)
        case "in":
            among = list(wanted) if isinstance(wanted, list | tuple | set | frozenset) else [wanted]
            return lambda found: found in among
        case "contains" | "regex" if isinstance(wanted, str):
            pattern = _pattern(wanted if mode == "regex" else re.escape(wanted))
            return lambda found: any(map(pattern.search, _texts(found)))
    raise InputError(
        f'match_mode should be "exact", "in", or "contains" or "regex" with text, not {mode!r} with {wanted!r:.60}'
    )


def _pattern(source: str, flags: re.RegexFlag = re.NOFLAG) -> re.Pattern[str]:
    try:
        return re.compile(source, flags)
    except re.error as error:
        raise InputError(f"{source!r} is not a regular expression: {error}") from None


def _texts(value: object) -> list[str]:
    if isinstance(value, dict | list):
        return [text for inner in (value.values() if isinstance(value, dict) else value) for text in _texts(inner)]
    return [] if value is None else [str(value)]


def _several(given: str | Sequence[str]) -> Sequence[str]:
    return [given] if isinstance(given, str) else given


def _hashable(value: object) -> object:
    return to_json(value, sort_keys=True).decode() if isinstance(value, dict | list) else value


_EDITABLE = (
    "question",
    "raw_answer",
    "keywords",
    "author",
    "sources",
    "custom_metadata",
    "few_shot_examples",
    "answer_notes",
    "workspace_path",
)
# A checkpoint keeps these among the custom properties, and loading it interprets them.
_RESERVED = re.compile(r"benchmark_(format_version|type)|global_(regex|callable|metric)_rubric_traits")


class Metadata(BenchmarkContents):
    """The methods that get and set metadata. Values are copied on the way in and out."""

    def get_question_metadata(self, question_id: str) -> dict[str, Any]:
        """What `get_question` gives, with `finished`, `has_template` and `has_rubric` in place of code and rubric."""
        entry = self._entry(question_id)
        fields = as_whole_dict(entry)
        kept = {name: fields[name] for name in ("id", *_EDITABLE, "date_created", "date_modified", "finished")}
        return kept | {"has_template": has_template(entry), "has_rubric": has_rubric(entry)}

    def update_question_metadata(self, question_id: str, **changes: Any) -> None:
        """Replace the fields that are named. The question keeps its id, even if its text changes.

        Changing `raw_answer` leaves the template's ground truth as it is, and that is what decides the verdict. To
        change the right answer, also call `update_template`.
        """
        entry = self._entry(question_id)
        if unknown := [name for name in changes if name not in _EDITABLE]:
            raise InputError(
                f"update_question_metadata cannot set {unknown[0]!r}. It takes {', '.join(_EDITABLE)}. "
                "For a field of your own, use set_question_custom_property."
            )
        given = {name: _as_saved(name, value) for name, value in changes.items()}
        fields = {"question": entry.text, "raw_answer": entry.raw_answer} | given
        parse(Question, fields | {"keywords": given.get("keywords") or []}, f"question {question_id!r}")
        if "question" in given:
            given["text"] = given.pop("question")
            if not has_template(entry):  # The placeholder quotes the text.
                given["template"] = placeholder_template(given["text"])
        self._change(entry, **given)

    def get_question_author(self, question_id: str) -> dict[str, Any] | None:
        return deepcopy(self._entry(question_id).author)

    def set_question_author(self, question_id: str, author: dict[str, Any] | None) -> None:
        self.update_question_metadata(question_id, author=author)

    def get_question_sources(self, question_id: str) -> list[dict[str, Any]] | None:
        return deepcopy(self._entry(question_id).sources)

    def set_question_sources(self, question_id: str, sources: list[dict[str, Any]] | None) -> None:
        self.update_question_metadata(question_id, sources=sources)

    def get_question_custom_property(self, question_id: str, name: str) -> Any:
        """One value of the question's `custom_metadata`, or None."""
        return deepcopy((self._entry(question_id).custom_metadata or {}).get(name))

    def set_question_custom_property(self, question_id: str, name: str, value: Any) -> None:
        custom = self._entry(question_id).custom_metadata or {}
        self.update_question_metadata(question_id, custom_metadata=custom | {name: value})

    def remove_question_custom_property(self, question_id: str, name: str) -> bool:
        """Remove one value of the question's `custom_metadata`, and return whether it was there."""
        entry = self._entry(question_id)
        custom = entry.custom_metadata or {}
        if name in custom:
            self._change(entry, custom_metadata={key: custom[key] for key in custom if key != name} or None)
        return name in custom

    def get_custom_property(self, name: str) -> Any:
        """A property of the whole benchmark, or None."""
        return deepcopy(self._checkpoint.custom_properties.get(name))

    def get_all_custom_properties(self) -> dict[str, Any]:
        return deepcopy(self._checkpoint.custom_properties)

    def set_custom_property(self, name: str, value: Any) -> None:
        if not isinstance(name, str) or _RESERVED.fullmatch(name):
            raise InputError(f"{name!r} cannot name a custom property: it is not text, or the file format uses it")
        self._checkpoint.custom_properties[name] = _as_saved(name, value)

    def remove_custom_property(self, name: str) -> bool:
        """Remove a property of the whole benchmark, and return whether it was there."""
        found = name in self._checkpoint.custom_properties
        self._checkpoint.custom_properties.pop(name, None)
        return found


def _as_saved(name: str, value: object) -> Any:
    """A copy, as saving and loading would give it back."""
    try:
        return json.loads(json.dumps(value, allow_nan=False))
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} cannot be saved: {error}. Use text, numbers, booleans, lists and dicts.") from None


_COLUMNS = ("id", "question", "raw_answer", "keywords", "finished", "has_template", "author", "answer_notes")


_HEALTH = {90: "excellent", 75: "good", 50: "fair", 25: "poor", 0: "critical"}
_ADVICE = {
    "has_questions": "Add some questions.",
    "all_have_templates": "Give every question a template.",
    "all_finished": "Mark the questions that are ready as finished.",
    "templates_valid": "Mend the templates that validate_templates() names.",
    "rubrics_valid": "Mend the rubrics that validate_rubrics() names.",
}


class Overview(BenchmarkContents):
    """The methods that check and describe the whole benchmark. Checking templates runs their code."""

    def validate(self) -> tuple[bool, str]:
        """Check every template, and that each question's rubrics fit with the global ones."""
        scenarios = scenarios_of(self._checkpoint)
        entries = [
            *self._checkpoint.entries.values(),
            *(question_of(n) for each in scenarios for n in each.nodes.values()),
        ]
        found = ((template_problem(entry), rubric_problem(entry, self._checkpoint)) for entry in entries)
        problems = [problem for pair in found for problem in pair if problem]
        problems += (problem for scenario in scenarios for problem in raised_by(scenario.check))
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
        """What stands in the way of a run, and `ready_for_verification`, which is true if nothing does."""
        entries = self._checkpoint.entries.values()
        obstacles = {
            "missing_templates": [entry.id for entry in entries if not has_template(entry)],
            "unfinished_questions": [entry.id for entry in entries if not entry.finished],
            "template_errors": self.validate_templates()[1],
            "rubric_errors": self.validate_rubrics()[1],
        }
        is_ready = not self.is_empty and not any(obstacles.values())
        clear = ("all_have_templates", "all_finished", "templates_valid", "rubrics_valid")
        counts = ("missing_templates_count", "unfinished_count", "template_errors_count", "rubric_errors_count")
        return {
            "ready_for_verification": is_ready,
            "has_questions": not self.is_empty,
            **obstacles,
            **{name: not found for name, found in zip(clear, obstacles.values(), strict=True)},
            **{name: len(found) for name, found in zip(counts, obstacles.values(), strict=True)},
        }

    def get_health_report(self) -> dict[str, Any]:
        """How near the benchmark is to a run: a `health_score` up to 100, its word, and `recommendations`."""
        ready = self.check_readiness()
        points = {"templates_valid": 25, "rubrics_valid": 15, "all_finished": 10}
        finished = len(self) - ready["unfinished_count"]
        earned = 20 + 30 * finished // max(len(self), 1) + sum(points[key] for key in points if ready[key])
        score = earned if ready["has_questions"] else 0
        return {
            "health_score": score,
            "health_status": next(word for least, word in _HEALTH.items() if score >= least),
            "recommendations": [advice for key, advice in _ADVICE.items() if not ready[key]],
            "readiness": ready,
            "statistics": self.get_summary(),
            "timestamp": now(),
        }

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


def _values(entry: StoredQuestion, custom: list[str]) -> list[object]:
    author = entry.author and entry.author.get("name", entry.author)
    known = entry.id, entry.text, entry.raw_answer, ", ".join(entry.keywords or ()), entry.finished
    return [*known, has_template(entry), author, entry.answer_notes, *map((entry.custom_metadata or {}).get, custom)]
