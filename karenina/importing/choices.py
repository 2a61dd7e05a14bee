"""Multiple choice: finding a question's options, and the one that its answer means."""

import re
from collections.abc import Iterable, Sequence
from string import ascii_uppercase
from typing import Any

from karenina.importing.cells import CellError, Row, quoted, text_of, unpacked
from karenina.importing.checks import Check
from karenina.importing.columns import Roles
from karenina.importing.options import ChoiceBy

Choices = dict[str, str]
"""Each option's text, by its label."""

_MARKER = re.compile(r"(?:^|(?<=[\s?:]))[(\[]?([A-Za-z])(?:[)\]]|[.:](?=\s))\s*")
_MOST_RUNS = 5
_LABELLED = re.compile(
    r"(?:(?:option|choice|answer):? )?[(\[]?(\w)(?:[)\].:]+\s*(.*)| - (.*))?", re.IGNORECASE | re.DOTALL
)


def choices_in(text: str) -> Choices:
    """Options written into a text, as in "A) Rome B) Lima"."""
    markers = list(_MARKER.finditer(text))
    on_own_lines = [
        found for found in markers if not text[max(0, found.start() - 4) : found.start()].rpartition("\n")[2].strip()
    ]
    return _longest_run(text, on_own_lines) or _longest_run(text, markers)


def _longest_run(text: str, markers: list[re.Match[str]]) -> Choices:
    runs: list[list[re.Match[str]]] = []
    for found in markers:
        if found[1] in "Aa":
            runs.append([found])
        for run in runs[-_MOST_RUNS:]:
            # The same brackets each time, so that the end of "vitamin B." opens no option.
            if ord(found[1]) == ord(run[-1][1]) + 1 and _style(found) == _style(run[0]):
                run.append(found)
    run = max(reversed(runs), key=len, default=[])
    if len(run) < 2:
        return {}
    ends = [*(found.start() for found in run[1:]), len(text)]
    texts = (text[found.end() : end].partition("\n")[0].strip(" ,;") for found, end in zip(run, ends, strict=True))
    return dict(zip(ascii_uppercase, texts, strict=False))


def _style(marker: re.Match[str]) -> str:
    return marker[0].replace(marker[1], "").strip()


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
    if (named := _LABELLED.fullmatch(text)) and (label := named[1].upper()) in choices:
        rest = named[2] or named[3]
        if not rest or _plain(rest) == _plain(choices[label]):
            found["label"] = label
    same = [label for label, option in choices.items() if option == text]
    same = same or [label for label, option in choices.items() if _plain(option) == _plain(text)]
    if len(same) == 1:
        found["text"] = same[0]
    positions = {str(at): label for at, label in enumerate(choices)}
    if text in positions:
        found["from-0"] = positions[text]
    if re.fullmatch(r"[0-9]{1,2}", text) and str(int(text) - 1) in positions:
        found["from-1"] = positions[str(int(text) - 1)]
    return found


def _plain(text: str) -> str:
    return " ".join(text.casefold().split()).rstrip(".")


class Naming:
    """How a column as a whole names the right option: only the ways that fit every row are believed."""

    def __init__(self, answers: Iterable[tuple[str, Choices]], given: ChoiceBy | None) -> None:
        self.given = given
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
        if len(set((shared or found).values())) > 1 or (found and not shared and "text" not in found):
            ways = ", or ".join(f"--choice-by {way} if it is {label}" for way, label in (shared or found).items())
            raise CellError(f"the column does not settle which option {quoted(text)} means. Give {ways}.")
        return next(iter((shared or found).values()), None)


def choice_check(text: str, choices: Choices, naming: Naming) -> Check | None:
    """None if the answer is not among the options."""
    labels = f"Literal[{', '.join(map(repr, choices))}]"
    if label := naming.label(text, choices):
        description = (
            "The label of the option that the response chooses. If it gives only an option's content, that option's "
            "label in the question. Null if it chooses several, or something that is not an option."
        )
        return Check("choice", labels, description, label, "LiteralMatch()", f"{label} of {', '.join(choices)}")
    several = sorted(set(re.findall(r"[^\s,;|&/\[\]()\"']+", text.upper())) - {"AND"})
    if len(several) == 1 and text.isupper() and len(set(text)) == len(text):
        several = sorted(text)
    if len(several) > 1 and all(label in choices for label in several):
        description = "The labels, in the question, of all the options that the response chooses."
        return Check("choice", f"list[{labels}]", description, several, "SetContainment()", " and ".join(several))
    return None


def class_check(text: str, classes: Sequence[str]) -> Check | None:
    """For a column whose answers all come from a few words, such as yes, no and maybe."""
    truth = next((name for name in classes if _plain(name) == _plain(text)), None)
    if truth is None:
        return None
    description = "The one of these that the response's final answer amounts to. Null if it is none of them."
    annotation = f"Literal[{', '.join(map(repr, classes))}]"
    return Check("choice", annotation, description, truth, "LiteralMatch()", f"{truth} of {', '.join(classes)}")
