"""Multiple choice: finding a question's options, and the one that its answer means."""

import re
from collections.abc import Iterable, Sequence
from string import ascii_uppercase
from typing import Any

from karenina.importing.cells import CellError, Row, quoted, text_of, unpacked
from karenina.importing.columns import Roles
from karenina.importing.options import ChoiceBy
from karenina.matching.choices import Choices, by_label, by_text, choices_in


def choices_beside(row: Row, roles: Roles) -> Choices:
    """Options in columns of their own."""
    cell = unpacked(row.cells.get(roles.choices or ""))
    match cell:
        case {"text": list(texts), "label": list(labels)}:
            return _labelled(labels, texts)
        case [{"text": _, "label": _}, *_] if all(isinstance(item, dict) for item in cell):
            return _labelled([item.get("label") for item in cell], [item.get("text") for item in cell])
        case dict():
            return _labelled(cell, cell.values())
        case list():
            return _lettered(cell)
        case str():
            separator = next((mark for mark in "\n|;" if mark in cell), ",")
            return choices_in(cell.replace(separator, "\n") if separator != "," else cell) or _lettered(
                cell.split(separator)
            )
    return _lettered([row.cells.get(name) for name in roles.options])


def _lettered(items: Sequence[Any]) -> Choices:
    if len(items) > len(ascii_uppercase):
        raise CellError(f"has {len(items)} options, and there are letters for {len(ascii_uppercase)}")
    already = choices_in("\n".join(map(text_of, items)))
    return already if len(already) == len(items) else _labelled(ascii_uppercase, items)


def _labelled(labels: Iterable[Any], items: Iterable[Any]) -> Choices:
    pairs = zip(map(text_of, labels), map(text_of, items), strict=False)
    return {label.upper(): text for label, text in pairs if text}


def with_choices(question: str, choices: Choices) -> str:
    """The question as the answerer must see it."""
    if not choices or choices_in(question).keys() == choices.keys():
        return question
    return "\n".join([question, "", *(f"{label}. {text}" for label, text in choices.items())])


def readings(text: str, choices: Choices) -> dict[ChoiceBy, str]:
    """The label that an answer stands for, under each way of naming an option that it fits."""
    found: dict[ChoiceBy, str] = {}
    if label := by_label(text, choices):
        found["label"] = label
    if label := by_text(text, choices):
        found["text"] = label
    positions = {str(at): label for at, label in enumerate(choices)}
    if text in positions:
        found["from-0"] = positions[text]
    if re.fullmatch(r"[0-9]{1,2}", text) and str(int(text) - 1) in positions:
        found["from-1"] = positions[str(int(text) - 1)]
    return found


class Naming:
    """How a column as a whole names the right option: only the ways that fit every row are believed.

    `likely` is the way that the names of the options' columns suggest, as choice0 and choice1 do.
    """

    def __init__(self, answers: Iterable[tuple[str, Choices]], given: ChoiceBy | None, likely: ChoiceBy | None) -> None:
        self.given, self._likely = given, likely
        self._ways: dict[bool, set[ChoiceBy]] = {}
        for text, choices in answers:
            if found := readings(text, choices):
                self._ways.setdefault(text.isdigit(), set(found)).intersection_update(found)

    def label(self, text: str, choices: Choices) -> str | None:
        found = readings(text, choices)
        if self.given:
            return found.get(self.given)
        shared = {way: label for way, label in found.items() if way in self._ways.get(text.isdigit(), ())}
        if "label" in (shared or found):
            return found["label"]
        if self._likely in shared:
            return shared[self._likely]
        if len(set((shared or found).values())) > 1 or (found and not shared and "text" not in found):
            ways = ", or ".join(f"--choice-by {way} if it is {label}" for way, label in (shared or found).items())
            raise CellError(f"the column does not settle which option {quoted(text)} means. Give {ways}.")
        return next(iter((shared or found).values()), None)
