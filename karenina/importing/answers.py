"""Deciding what kind of answer each row has. The column is read first, since one cell often cannot say."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

from karenina.importing.cells import CellError, cleaned, quoted, text_of, unpacked
from karenina.importing.checks import Check
from karenina.importing.choices import Choices, Naming, choice_check, class_check, readings
from karenina.importing.closeness import Tolerance, fraction_check, number_check
from karenina.importing.dates import Orders, date_check, serial_date
from karenina.importing.lists import is_ordered, list_check, list_doubt, looks_like_list, may_be_list, split
from karenina.importing.meanings import is_free_form, is_prose, meaning_check
from karenina.importing.numbers import Marks, as_negative, plain, written
from karenina.importing.options import Kind, Options
from karenina.importing.texts import is_symbol, text_check
from karenina.schemas.problems import some_of

_WORDS = {"yes": True, "true": True, "no": False, "false": False}
_LETTERS = {"y": True, "t": True, "n": False, "f": False}
_FLAGS = _WORDS | _LETTERS | {"1": True, "0": False}
_MOST_CLASSES = 26
_LAST_LINE = re.compile(r"(?:(?:^|\s)####|\n(?:A|Answer|Final answer):) *([^\n]+)\Z")
_ASKS_WHEN = re.compile(r"(?:^|[.\n] ?)when (?:did|was|is|were|will|does)\b|\b(?:what|which) date\b", re.IGNORECASE)
_ASKS_WHETHER = re.compile(r"(?:is|are|was|were|do|does|did|can|could|has|have|will|would|should) ", re.IGNORECASE)
_BOXED = re.compile(r"\\boxed\{((?:[^{}]|\{[^{}]*\})+)\}")
_ASKS_FORM = re.compile(
    r"\b(simplify|simplest|reduce|lowest terms|as an? (\w+ )?fraction|mixed number)\b", re.IGNORECASE
)
_ASKS_SUM = re.compile(r"\d|probab|chance|fraction|ratio\b|proportion", re.IGNORECASE)

_SLASH = "two numbers with a slash, which the judge compares by meaning. If it is a fraction, give it the type number"
_PARTS = "one answer or several, which the judge compares by meaning. To settle it, give the type list, any-of or text"
_CASE = "a symbol, which passes only in the same letter case. If it is a word, give it the type meaning"
_COMMA = "a comma in an answer that was read as one text. If it is a list, separate the items with semicolons"
_STRAY = "an answer that was read as text, in a column of numbers. If it is a number, write it alone"
_FORMULA = "a formula, which only the same spelling will match. To take other forms, give it the type meaning"
_MARK = "a number such as 1,234 or 1.234, read with a decimal point. If the comma is decimal, give --decimal comma"
_PAIR = "a decimal comma, as in 3,5. If it is a list, give --decimal point"
_NO_OPTIONS = "a letter for an answer, but no options in the question or in columns named A, B, C"
_BITS = "1 or 0 for an answer, read as a number. If they mean yes and no, give --type boolean"


@dataclass(frozen=True, slots=True)
class Item:
    """A row's answer, with what bears on it. `must_choose` means that its options had columns of their own."""

    place: str
    question: str
    value: Any
    choices: Choices
    must_choose: bool
    kind: Kind | None
    tolerance: Tolerance | None

    @property
    def text(self) -> str:
        return text_of(self.value)


def final_answer(cell: Any, kind: Kind | None) -> tuple[Any, Kind | None]:
    """The answer within a worked solution or a nested record. Several wordings of it make the kind `any-of`."""
    match value := cell if kind == "text" else unpacked(cell):
        case {"text": wordings} | {"value": wordings}:
            parts = [part if isinstance(part, list) else [part] for part in (wordings, value.get("aliases"))]
            given = [*parts[0], *parts[1]]
            texts = list(dict.fromkeys(filter(None, map(text_of, given))))
            return (texts, kind or "any-of") if len(texts) > 1 else ("".join(texts) or None, kind)
        case dict() if isinstance(cell, dict):
            raise CellError(f"the answer has the parts {some_of(value)}. Put the one to check in a column of its own.")
        case [only] if kind not in ("list", "ordered-list"):
            return cleaned(only), kind
        case [_, *_]:
            return value, kind
        case str() if kind != "text" and (found := _LAST_LINE.findall(value) or _BOXED.findall(value)):
            return cleaned(found[-1]), kind
    return cell, kind


class Column:
    """The answers of a table. `classes` are the only ones possible, if the file says so."""

    def __init__(self, items: Sequence[Item], options: Options, classes: Sequence[str], semicolons: bool) -> None:
        free = [item for item in items if not item.must_choose]
        self._marks = Marks(((i.place, i.value) for i in free if i.kind in (None, "number")), options.decimal)
        self._orders = Orders((i.text for i in free if i.kind in (None, "date")), options.date_order)
        self._naming = Naming(((i.text, i.choices) for i in items if i.choices), options.choice_by)
        self._semicolons = semicolons
        self._by_meaning = options.text_by == "meaning"
        self._mostly_numbers = 4 * sum(bool(written(item.value)) for item in free) > 3 * len(free)
        self._only_dates = all(re.fullmatch(r"\d{5}|\d+([-/.])\d+\1\d+", item.text) for item in free)
        words = {_word(item.text) for item in items if not item.choices}
        self._flags = _FLAGS if len(words) > 1 and words <= {*_WORDS, *_LETTERS} else _WORDS
        self._classes = ["yes", "no", "maybe"] if "maybe" in words and words <= {"yes", "no", "maybe"} else classes
        self._chosen = sorted({_word(i.text) for i in items if i.kind == "choice" and not i.choices})
        self._doubt = (
            _BITS if words == {"0", "1"} else _NO_OPTIONS if len(words) > 1 and words <= set("abcde") else None
        )

    def check(self, item: Item) -> Check:
        check = self._read(item)
        if item.kind == "text":
            return replace(check, is_by_words=False)
        return meaning_check(item.text, check.kind) if check.is_by_words and self._by_meaning else check

    def _read(self, item: Item) -> Check:
        readers: dict[Kind, Callable[[Item], Check | None]] = {
            "choice": self._choice,
            "boolean": self._boolean,
            "date": self._date,
            "number": self._number,
            "list": self._list,
            "ordered-list": self._list,
            "any-of": lambda item: text_check(_items(item)),
            "meaning": _meaning,
            "text": self._text,
        }
        for kind in [item.kind] if item.kind else ("choice", "boolean", "date", "number", "list", "meaning", "text"):
            if check := readers[kind](item):
                return replace(check, doubt=None if item.kind else check.doubt or self._doubt)
        raise CellError(f'{quoted(item.value)} is not of the type {item.kind}. Correct it, or use a "type" column.')

    def _choice(self, item: Item) -> Check | None:
        if item.choices:
            # "(a) Find x. (b) Double it." has parts, not options, and its answer of 2 is no position.
            is_position = item.text.isdigit() and "text" not in readings(item.text, item.choices)
            if is_position and not (item.must_choose or item.kind or self._naming.given):
                return None
            check = choice_check(item.text, item.choices, self._naming)
            if not check and (item.must_choose or re.fullmatch(r"[A-Z]", item.text)):
                raise CellError(f"{quoted(item.value)} names no single one of the options {', '.join(item.choices)}")
            return check
        if item.kind and not self._classes and not 1 < len(self._chosen) <= _MOST_CLASSES:
            raise CellError("has no options. Write them into the question as A) ... B) ..., or in columns A, B, C.")
        return class_check(item.text, self._classes or (self._chosen if item.kind else ()))

    def _boolean(self, item: Item) -> Check | None:
        # "Yes, it is" answers a question, and "Yes, Minister" may be a title.
        has_reason = item.kind or _ASKS_WHETHER.match(item.question)
        word = _word(re.split(r"[,;.] ", item.text)[0] if has_reason else item.text)
        truth = (_FLAGS if item.kind else self._flags).get(word)
        # NO is also a gas, and No an element.
        if truth is None or (word == "no" and not item.kind and re.match(r"(What|Which)\b[^.?]*\?$", item.question)):
            return None
        description = "True if the response's final answer is yes or true, and false if it is no or false."
        return Check("boolean", "bool", description, truth, "BooleanMatch()", "yes" if truth else "no")

    def _date(self, item: Item) -> Check | None:
        day = serial_date(item.text)
        if (
            day
            and not item.kind
            and (_ASKS_WHEN.search(item.question) or (self._only_dates and not self._mostly_numbers))
        ):
            raise CellError(f"{item.text} may be a spreadsheet's number for {day}. Give it the type date or number.")
        return date_check(day if day and item.kind else item.text, self._orders)

    def _number(self, item: Item) -> Check | None:
        negative = as_negative(item.text)
        if negative and not item.kind:
            raise CellError(f"{quoted(item.value)} may mean {negative}. Give it the type number if so, or else text.")
        number = written(negative or item.value, item.question, any_unit=bool(item.kind))
        if number is None or self._marks.is_list(number) or (number.is_code and not item.kind):
            return None
        if number.is_fraction and not item.kind:
            if _may_be_no_fraction(item):
                return replace(meaning_check(item.text), doubt=_SLASH)
            if _ASKS_FORM.search(item.question) and re.fullmatch(r"[-\d /]+", form := plain(item.text)):
                return fraction_check(form)
        check = number_check(number, self._marks.value(number, item.value), item.question, item.tolerance)
        if self._marks.is_guess(number) and (self._semicolons or "," in number.digits):
            return replace(check, doubt=_MARK)
        is_pair = "point" not in number.values and "." not in number.digits and not self._marks.given
        return replace(check, doubt=_PAIR) if is_pair else check

    def _list(self, item: Item) -> Check | None:
        items, is_stored = _items(item), isinstance(item.value, list)
        numbers = self._numbers(item.value if is_stored else items)
        is_given = item.kind or is_stored
        if not items or (not is_given and is_free_form(item.text)):
            return None
        if not (is_given or looks_like_list(item.text, item.question, items, bool(numbers))):
            return None
        ordered = item.kind == "ordered-list" if item.kind else is_ordered(item.text, item.question)
        check = list_check(items, numbers, ordered=ordered)
        return replace(check, doubt=list_doubt(check, item.text, item.question, items))

    def _numbers(self, cells: Sequence[Any]) -> list[Decimal] | None:
        found = [(number, cell) for cell in cells if (number := written(cell)) and not (number.unit or number.is_code)]
        if len(found) < len(cells) or any(number.is_fraction or "=" in str(cell) for number, cell in found):
            return None
        values = [self._marks.value(number, cell) for number, cell in found]
        return values if all(abs(value) < 2**53 for value in values) else None

    def _text(self, item: Item) -> Check:
        check = text_check([item.text])
        if self._mostly_numbers:
            return replace(check, doubt=_STRAY)
        if re.search(r"\\[a-z]|[=^]", item.text):
            return replace(check, doubt=_FORMULA)
        if is_symbol(item.text):
            return replace(check, doubt=_CASE)
        return replace(check, doubt=_COMMA) if ", " in item.text else check


def _meaning(item: Item) -> Check | None:
    if item.kind or is_prose(item.text):
        return meaning_check(item.text)
    return replace(meaning_check(item.text), doubt=_PARTS) if may_be_list(item.text) else None


def _may_be_no_fraction(item: Item) -> bool:
    """9/11 may be a day, and 110/71 a blood pressure."""
    pair = re.fullmatch(r"(\d+)/(\d+)", item.text)
    if not pair or _ASKS_FORM.search(item.question):
        return False
    is_odd = int(pair[2]) > 9 and (int(pair[1]) > int(pair[2]) or not _ASKS_SUM.search(item.question))
    return is_odd or bool(_ASKS_WHEN.search(item.question))


def _word(text: str) -> str:
    return text.lower().rstrip(".!")


def _items(item: Item) -> list[str]:
    given = map(text_of, item.value) if isinstance(item.value, list) else split(item.text)
    if not (items := list(filter(None, given))) and item.kind:
        raise CellError(f"{quoted(item.value)} has no items")
    return items
