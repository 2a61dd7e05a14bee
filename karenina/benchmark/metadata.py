"""What is recorded about a benchmark and about each of its questions."""

import json
import re
from copy import deepcopy
from typing import Any

from karenina.benchmark.contents import BenchmarkContents
from karenina.benchmark.entries import as_whole_dict, has_rubric, has_template
from karenina.exceptions import InputError
from karenina.schemas.entities.question import Question
from karenina.schemas.problems import parse
from karenina.schemas.template_source import placeholder_template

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
    """Values are copied on the way in and out."""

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
        """Returns whether the question had it."""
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
        """Returns whether the benchmark had it."""
        found = name in self._checkpoint.custom_properties
        self._checkpoint.custom_properties.pop(name, None)
        return found


def _as_saved(name: str, value: object) -> Any:
    """A copy, as saving and loading would give it back."""
    try:
        return json.loads(json.dumps(value, allow_nan=False))
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} cannot be saved: {error}. Use text, numbers, booleans, lists and dicts.") from None
