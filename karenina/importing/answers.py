"""Deciding what kind of answer each row has. The column is read first, since one cell often cannot say."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from karenina.importing.cells import CellError, Rounded, cleaned, quoted, text_of, unpacked
from karenina.importing.checks import Check
from karenina.importing.choices import Naming, readings
from karenina.importing.dates import Orders, serial_date
from karenina.importing.lists import asks_for_all, is_ordered, list_doubt, looks_like_list, split, words_to_sort
from karenina.importing.numbers import Marks, as_negative, closeness_doubt, rounding_of
from karenina.importing.options import ChoiceBy, Options
from karenina.matching.choices import TRUTHS, Choices, by_text, several_labels
from karenina.matching.closeness import Number
from karenina.matching.kinds import Kind, Truth, kind_of, truth_of
from karenina.matching.numbers import figures, written
from karenina.matching.replies import boxes
from karenina.matching.texts import is_symbol
from karenina.schemas.primitives import AnswerMatch
from karenina.schemas.problems import some_of

_LETTERS = {"y": True, "t": True, "n": False, "f": False}
_FLAGS = _LETTERS | {"1": True, "0": False}
_LISTS = ("list", "ordered-list")
_MOST_CLASSES = 26
_LAST_LINE = re.compile(r"(?:(?:^|\s)####|\n(?:A|Answer|Final answer):) *([^\n]+)\Z")
_ASKS_WHEN = re.compile(r"(?:^|[.\n] ?)when (?:did|was|is|were|will|does)\b|\b(?:what|which) date\b", re.IGNORECASE)
_ASKS_INTERVAL = re.compile(r"\$.+\$|\\[(\[]|\b(?:interval|range|domain|vector|coordinates)\b", re.IGNORECASE)

_PARTS = "one answer or several, which the judge compares by meaning. To settle it, give the type list, any-of or text"
_CASE = "a symbol, which code passes only in the same letter case"
_STRAY = "an answer that was read as text, in a column of numbers. If it is a number, write it alone"
_MARK = "a number such as 1,234 or 1.234, read with a decimal point. If the comma is decimal, give --decimal comma"
_PAIR = "a decimal comma, as in 3,5. If it is a list, give --decimal point"
_AS_SHOWN = "digits that the cell's format hides, so what rounds to the number shown passes. If they count, show them"
_NO_OPTIONS = "a letter for an answer, but no options in the question or in columns named A, B, C"
_BITS = "1 or 0 for an answer, read as a number. If they mean yes and no, give --type boolean"


@dataclass(frozen=True, slots=True)
class Several:
    """Answers that a file keeps apart itself, so none is split again. `are_all_needed` is None if it does not say."""

    texts: list[str]
    are_all_needed: bool | None = None

    def __str__(self) -> str:
        return "; ".join(self.texts)


@dataclass(frozen=True, slots=True)
class Item:
    """A row's answer, with what bears on it. `must_choose` means that its options had columns of their own."""

    place: str
    question: str
    value: Any
    choices: Choices
    must_choose: bool
    kind: Kind | None
    tolerance: str | None

    @property
    def text(self) -> str:
        return text_of(self.value)


def final_answer(cell: Any, question: str, kind: Kind | None) -> Any:
    """The answer within a worked solution, a list or a nested record."""
    is_interval = isinstance(cell, str) and not re.search("[\"']", cell) and _ASKS_INTERVAL.search(question)
    match value := cell if (kind in ("text", "math") and isinstance(cell, str)) or is_interval else unpacked(cell):
        case {"text": wordings} | {"value": wordings}:
            parts = [part if isinstance(part, list) else [part] for part in (wordings, value.get("aliases"))]
            return _several([*parts[0], *parts[1]], are_all_needed=False)
        case dict() if isinstance(cell, dict):
            raise CellError(f"the answer has the parts {some_of(value)}. Put the one to check in a column of its own.")
        case [_, *_]:
            return _several(value)
        case str() if kind != "text" and (found := _LAST_LINE.findall(value)) and not boxes(found[-1]):
            return cleaned(found[-1])
        case str() if kind != "text" and (found := list(dict.fromkeys(content for _, _, content in boxes(value)))):
            return _several(found, are_all_needed=True)
    return cell


def with_accepted(answer: Any, cell: Any) -> Any:
    """An answer together with those from a column of other accepted ones."""
    if cell is None:
        return answer
    others = value if isinstance(value := unpacked(cell), list) else re.split(r"[;|\n]", text_of(cell))
    return _several([*(answer.texts if isinstance(answer, Several) else [answer]), *others], are_all_needed=False)


def _several(values: Sequence[Any], are_all_needed: bool | None = None) -> Several | None:
    texts = list(filter(None, map(text_of, values)))
    return Several(texts, are_all_needed) if texts else None


class Column:
    """The answers of a table. `classes` are the only ones possible, if the file says so."""

    def __init__(
        self, items: Sequence[Item], options: Options, classes: Sequence[str], likely: ChoiceBy | None, semicolons: bool
    ) -> None:
        free = [item for item in items if not item.must_choose]
        typed = [i for i in free if i.kind in (None, "number") and isinstance(i.value, str | Several)]
        self._marks = Marks(((i.place, text) for i in typed for text in _texts(i)), options.decimal)
        self._orders = Orders((t for i in free if i.kind in (None, "date") for t in _texts(i)), options.date_order)
        self._naming = Naming(((i.text, i.choices) for i in items if i.choices), options.choice_by, likely)
        self._semicolons = semicolons
        self._by_words = options.text_by == "words"
        self._mostly_numbers = 4 * sum(bool(written(item.text)) for item in free) > 3 * len(free)
        self._only_dates = all(re.fullmatch(r"\d{5}|\d+([-/.])\d+\1\d+", item.text) for item in free)
        words = {_word(item.text) for item in items if not item.choices}
        self._flags = _LETTERS if len(words) > 1 and words <= {*TRUTHS, *_LETTERS} else {}
        self._classes = ["yes", "no", "maybe"] if "maybe" in words and words <= {"yes", "no", "maybe"} else classes
        self._chosen = sorted({_word(i.text) for i in items if i.kind == "choice" and not i.choices})
        self._doubt = (
            _BITS if words == {"0", "1"} else _NO_OPTIONS if len(words) > 1 and words <= set("abcde") else None
        )

    def check(self, item: Item) -> Check:
        try:
            check = self._choice(item) or self._several(item) or self._single(item)
        except CellError:
            raise
        except ValueError as error:
            fix = 'Correct it, or use a "type" column'
            raise CellError(f"{quoted(item.value)} is not of the type {item.kind}. {fix}.") from error
        return replace(check, doubt=None if item.kind else check.doubt or self._doubt)

    def _check(self, item: Item, truth: Truth, kind: Kind, doubt: str | None = None, **rules: Any) -> Check:
        by_words = item.kind == "text" or (self._by_words and kind in ("text", "any-of", *_LISTS))
        match = AnswerMatch(kind=kind, synonyms=not by_words, **rules)
        expected = match.expected(truth, item.question)
        if isinstance(expected, Number) and not match.tolerance:
            doubt = doubt or closeness_doubt(expected)
        if isinstance(expected, Number) and kind == "number" and (number := expected.as_plain_number()) is not None:
            truth = number
        return Check(truth, match, f"the meaning of {truth}" if kind == "meaning" else str(expected), doubt)

    def _choice(self, item: Item) -> Check | None:
        if item.kind not in (None, "choice"):
            return None
        if not item.choices:
            if item.kind and not self._classes and not 1 < len(self._chosen) <= _MOST_CLASSES:
                raise CellError("has no options. Write them into the question as A) ... B) ..., or in columns A, B, C.")
            classes = self._classes or (self._chosen if item.kind else ())
            name = by_text(item.text, {name: name for name in classes})
            return self._check(item, name, "choice", options=classes) if name else None
        # "(a) Find x. (b) Double it." has parts, not options, and its answer of 2 is no position.
        is_position = item.text.isdigit() and "text" not in readings(item.text, item.choices)
        if is_position and not (item.must_choose or item.kind or self._naming.given):
            return None
        if right := self._naming.label(item.text, item.choices) or several_labels(item.text, item.choices):
            return self._check(item, right, "choice", options=list(item.choices))
        labels = {self._naming.label(text, item.choices) for text in _texts(item)} if len(_texts(item)) > 1 else set()
        if len(labels) == 1 and (label := labels.pop()):
            return self._check(item, label, "choice", options=list(item.choices))
        if item.must_choose or re.fullmatch(r"[A-Z]", item.text):
            raise CellError(f"{quoted(item.value)} names no single one of the options {', '.join(item.choices)}")
        return None

    def _several(self, item: Item) -> Check | None:
        stored = item.value if isinstance(item.value, Several) else None
        if item.kind in ("any-of", *_LISTS):
            return self._list(item, stored.texts if stored else split(item.text), item.kind)
        if not item.kind and (sorted_words := words_to_sort(item.text, item.question)):
            return self._list(item, sorted_words, "ordered-list")
        texts = stored.texts if stored else split(item.text) if not item.kind else []
        if len(texts) < 2:
            return self._roots(item) if not item.kind else None
        are_numbers = all((number := written(text)) and not number.unit for text in texts)
        kind: Kind = "ordered-list" if is_ordered(item.text, item.question) else "list"
        if stored:
            needed = stored.are_all_needed
            if needed is None:
                values = {number.value("point") if (number := written(text)) else text for text in texts}
                needed = len(values) > 1 and asks_for_all(item.question, len(texts), are_numbers=are_numbers)
            return self._list(item, texts, kind if needed and not item.kind else item.kind or "any-of")
        is_one = kind_of(item.text, item.question, "comma") in ("number", "date", "boolean") and not self._is_pair(item)
        is_formula = kind_of(item.text, item.question) == "math" and (item.text[0] in "([{" or not are_numbers)
        if is_one or is_formula or not looks_like_list(item.text, item.question, texts, are_numbers):
            return None
        return self._list(item, texts, kind, list_doubt(kind, item.text, item.question, texts, are_numbers=are_numbers))

    def _roots(self, item: Item) -> Check | None:
        """To "Solve", the answer "x = 3 or x = 5" has two parts, and not two wordings."""
        texts = item.text.split(" or ")
        are_values = len(texts) > 1 and all(kind_of(text, item.question) in ("number", "math") for text in texts)
        if are_values and ("=" in item.text or asks_for_all(item.question, len(texts), are_numbers=True)):
            return self._list(item, texts, "list")
        return None

    def _is_pair(self, item: Item) -> bool:
        number = written(item.text)
        return bool(number and number.is_pair and self._marks.mark(number, item.text) == "point")

    def _list(self, item: Item, texts: list[str], kind: Kind, doubt: str | None = None) -> Check:
        if not texts:
            raise CellError(f"{quoted(item.value)} has no items")
        kinds = {kind_of(text, item.question) for text in texts}
        has_unknowns = len({text.partition("=")[0].strip() for text in texts if "=" in text}) > 1
        if kind in _LISTS and ("math" in kinds or has_unknowns) and kinds <= {"math", "number"}:
            return self._check(item, ", ".join(texts), "math")
        rules: dict[str, Any] = {"date_order": self._orders.order} if "date" in kinds else {}
        if kinds & {"number", "math"}:
            rules |= {"decimal": self._marks.for_items(), "tolerance": item.tolerance}
        return self._check(item, texts if kind in _LISTS else list(dict.fromkeys(texts)), kind, doubt, **rules)

    def _single(self, item: Item) -> Check:
        try:
            return self._typed(item)
        except CellError:
            if not isinstance(item.value, Several) or item.kind:
                raise
            return self._check(item, item.text, "text")

    def _typed(self, item: Item) -> Check:
        text, question = item.text, item.question
        truth = (_FLAGS if item.kind else self._flags).get(_word(text))
        truth = truth_of(text, "Is it?" if item.kind else question) if truth is None else truth
        if truth is not None and item.kind in (None, "boolean"):
            return self._check(item, truth, "boolean")
        kind = item.kind or kind_of(self._unambiguous(item), question, "comma")
        if kind == "date":
            self._orders.check(text := serial_date(text) or text)
            return self._check(item, text, kind, date_order=self._orders.order)
        if kind == "number":
            return self._number(item, as_negative(text) or text)
        if kind == "text" and not item.kind and re.search(r"\w; \w", text):
            return self._check(item, text, "meaning", _PARTS)
        doubt = _STRAY if self._mostly_numbers and "\\" not in text else _CASE if is_symbol(text) else None
        return self._check(item, text, kind, doubt if kind == "text" else None)

    def _unambiguous(self, item: Item) -> str:
        """The answer, unless it is what a spreadsheet may have made of something else."""
        day = serial_date(item.text)
        if day and (_ASKS_WHEN.search(item.question) or (self._only_dates and not self._mostly_numbers)):
            raise CellError(f"{item.text} may be a spreadsheet's number for {day}. Give it the type date or number.")
        if negative := as_negative(item.text):
            raise CellError(f"{quoted(item.value)} may mean {negative}. Give it the type number if so, or else text.")
        return item.text

    def _number(self, item: Item, text: str) -> Check:
        number = written(figures(text), any_unit=True)
        if number is None or not isinstance(item.value, str | Several | Rounded):
            return self._check(item, text, "number", tolerance=item.tolerance)
        if isinstance(item.value, Rounded):
            doubt = None if item.tolerance else _AS_SHOWN
            return self._check(item, text, "number", doubt, tolerance=item.tolerance or rounding_of(number, "point"))
        mark = self._marks.mark(number, text)
        if number.is_pair and mark == "point" and not item.kind:
            return self._check(item, text, "math")
        is_guess = self._marks.is_guess(number) and "\\" not in text and (self._semicolons or "," in number.digits)
        doubt = _MARK if is_guess else _PAIR if number.is_pair and not self._marks.given else None
        return self._check(item, text, "number", doubt, tolerance=item.tolerance, decimal=mark)


def _texts(item: Item) -> list[str]:
    return item.value.texts if isinstance(item.value, Several) else [item.text]


def _word(text: str) -> str:
    return text.lower().rstrip(".!")
