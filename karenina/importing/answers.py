"""Deciding what kind of answer each row has. The column is read first, since one cell often cannot say."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta
from decimal import Decimal
from functools import cached_property
from typing import Any

from karenina.importing.cells import CellError, Rounded, cleaned, quoted, text_of, unpacked
from karenina.importing.columns import Naming, readings
from karenina.importing.options import ChoiceBy, Options
from karenina.matching import Kind, Truth, kind_of, truth_of
from karenina.matching.numbers import DateOrder, Mark, Number, Tolerance, Written, days_of, figures, whole_date, written
from karenina.matching.replies import boxes, in_figures
from karenina.matching.words import IN_ORDER, TRUTHS, Choices, by_text, is_symbol, several_labels
from karenina.schemas.primitives import AnswerMatch
from karenina.schemas.validation import some_of

_AS_WRITTEN = "The final answer alone, in the response's own words."
_YES_OR_NO = "True if the response answers yes or true, and false if it answers no or false."
_ONE_OPTION = "The option that the response chooses. Null if it chooses several, or none."
_OPTIONS = "All the options that the response chooses."


@dataclass(frozen=True, slots=True)
class Check:
    """How one answer is checked. `reading` tells the user what passes, and `doubt` what was a close call."""

    truth: Truth
    match: AnswerMatch
    reading: str
    doubt: str | None = None

    def source(self) -> str:
        """The template. A cell's text goes into it only by `repr`, and the judge is never told the answer."""
        annotation, description = "str", _AS_WRITTEN
        if isinstance(self.truth, bool):
            annotation, description = "bool", _YES_OR_NO
        elif self.match.options:
            annotation, description = f"Literal[{', '.join(map(repr, self.match.options))}]", _ONE_OPTION
            if isinstance(self.truth, list):
                annotation, description = f"list[{annotation}]", _OPTIONS
        given = self.match.model_dump(exclude_defaults=True, mode="json")
        return (
            "class Answer(BaseAnswer):\n"
            f"    answer: {annotation} = VerifiedField(\n"
            f"        description={description!r},\n"
            f"        ground_truth={self.truth!r},\n"
            f"        verify_with=AnswerMatch({', '.join(f'{name}={value!r}' for name, value in given.items())}),\n"
            "    )\n"
        )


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


@dataclass(frozen=True)
class AnswerCell:
    """A row's answer, with what bears on it. `must_choose` means that its options had columns of their own."""

    place: str
    question: str
    value: Any
    choices: Choices
    must_choose: bool
    kind: Kind | None
    tolerance: str | None

    @cached_property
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
        self,
        items: Sequence[AnswerCell],
        options: Options,
        classes: Sequence[str],
        likely: ChoiceBy | None,
        semicolons: bool,
    ) -> None:
        self._free = free = [item for item in items if not item.must_choose]
        typed = [i for i in free if i.kind in (None, "number") and isinstance(i.value, str | Several)]
        self._marks = DecimalMarks(((i.place, text) for i in typed for text in _texts(i)), options.decimal)
        self._orders = Orders((t for i in free if i.kind in (None, "date") for t in _texts(i)), options.date_order)
        self._naming = Naming(((i.text, i.choices) for i in items if i.choices), options.choice_by, likely)
        self._semicolons = semicolons
        self._by_words = options.text_by == "words"
        self._only_dates = all(re.fullmatch(r"\d{5}|\d+([-/.])\d+\1\d+", item.text) for item in free)
        words = {_word(item.text) for item in items if not item.choices}
        self._flags = _LETTERS if len(words) > 1 and words <= {*TRUTHS, *_LETTERS} else {}
        self._classes = ["yes", "no", "maybe"] if "maybe" in words and words <= {"yes", "no", "maybe"} else classes
        self._chosen = sorted({_word(i.text) for i in items if i.kind == "choice" and not i.choices})
        self._doubt = (
            _BITS if words == {"0", "1"} else _NO_OPTIONS if len(words) > 1 and words <= set("abcde") else None
        )

    @cached_property
    def _mostly_numbers(self) -> bool:
        return 4 * sum(bool(written(item.text)) for item in self._free) > 3 * len(self._free)

    def check(self, item: AnswerCell) -> Check:
        try:
            check = self._choice(item) or self._several(item) or self._single(item)
        except CellError:
            raise
        except ValueError as error:
            fix = 'Correct it, or use a "type" column'
            raise CellError(f"{quoted(item.value)} is not of the type {item.kind}. {fix}.") from error
        return replace(check, doubt=None if item.kind else check.doubt or self._doubt)

    def _check(self, item: AnswerCell, truth: Truth, kind: Kind, doubt: str | None = None, **rules: Any) -> Check:
        by_words = item.kind == "text" or (self._by_words and kind in ("text", "any-of", *_LISTS))
        match = AnswerMatch(kind=kind, synonyms=not by_words, **rules)
        expected = match.expected(truth, item.question)
        if isinstance(expected, Number) and not match.tolerance:
            doubt = doubt or closeness_doubt(expected)
        if isinstance(expected, Number) and kind == "number" and (number := expected.as_plain_number()) is not None:
            truth = number
        return Check(truth, match, f"the meaning of {truth}" if kind == "meaning" else str(expected), doubt)

    def _choice(self, item: AnswerCell) -> Check | None:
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

    def _several(self, item: AnswerCell) -> Check | None:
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

    def _roots(self, item: AnswerCell) -> Check | None:
        """To "Solve", the answer "x = 3 or x = 5" has two parts, and not two wordings."""
        texts = item.text.split(" or ")
        are_values = len(texts) > 1 and all(kind_of(text, item.question) in ("number", "math") for text in texts)
        if are_values and ("=" in item.text or asks_for_all(item.question, len(texts), are_numbers=True)):
            return self._list(item, texts, "list")
        return None

    def _is_pair(self, item: AnswerCell) -> bool:
        number = written(item.text)
        return bool(number and number.is_pair and self._marks.mark(number, item.text) == "point")

    def _list(self, item: AnswerCell, texts: list[str], kind: Kind, doubt: str | None = None) -> Check:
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

    def _single(self, item: AnswerCell) -> Check:
        try:
            return self._typed(item)
        except CellError:
            if not isinstance(item.value, Several) or item.kind:
                raise
            return self._check(item, item.text, "text")

    def _typed(self, item: AnswerCell) -> Check:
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

    def _unambiguous(self, item: AnswerCell) -> str:
        """The answer, unless it is what a spreadsheet may have made of something else."""
        day = serial_date(item.text)
        if day and (_ASKS_WHEN.search(item.question) or (self._only_dates and not self._mostly_numbers)):
            raise CellError(f"{item.text} may be a spreadsheet's number for {day}. Give it the type date or number.")
        if negative := as_negative(item.text):
            raise CellError(f"{quoted(item.value)} may mean {negative}. Give it the type number if so, or else text.")
        return item.text

    def _number(self, item: AnswerCell, text: str) -> Check:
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


def _texts(item: AnswerCell) -> list[str]:
    return item.value.texts if isinstance(item.value, Several) else [item.text]


def _word(text: str) -> str:
    return text.lower().rstrip(".!")


_SEVERAL = re.compile(
    r"\b(list|enumerate|all|both|two|three|four|five|six|seven|"
    r"(what|which|who) (are|were)|(which|what|name the) \w{2,}[^su\W]s)\b",
    re.IGNORECASE,
)
_ASKS_FOR_ALL = re.compile(
    r"(?:^|[.?:,] |\n)"
    r"(?:list(?! (?:of|one|any|an?)\b)|enumerate|sort|rank|arrange"
    r"|(?:name|give|find|select|what are) (?:all|both|every))\b",
    re.IGNORECASE,
)
_ASKS_FOR_VALUES = re.compile(r"\b(?:solve|roots|solutions|factors|divisors|coordinates|what are)\b", re.IGNORECASE)
_COMMA_OF_A_DATE = re.compile(r"(?:[A-Za-z]{3},? \d\d?|\d [A-Z][a-z]+),(?: and)? \d{4}\b")
_MENTIONS_ORDER = re.compile(r"(?<!any )(?<!particular )\b(order(?! to\b| does)|sequence)\b", re.IGNORECASE)

_UNORDERED = "a list that passes in any order. If the order counts, give it the type ordered-list"
_ALL_NEEDED = "several values, all of which a response must give. If one is enough, give it the type any-of"
_TWO = "an answer that was read as a list of two. If it is one name, give it the type text"


def split(text: str) -> list[str]:
    """The items, by the strongest separator that the text has."""
    if text[:1] + text[-1:] in ("[]", "()", "{}"):
        text = text[1:-1]
    separator = next((mark for mark in ("\n", ";", "|", ", ") if mark in text), ",")
    items = text.split(separator)
    if "," in separator and len(items[-1]) < 200:
        items[-1:] = re.split(r"(?:^| )(?:and|&) ", items[-1], maxsplit=1)
    bare = (re.sub(r"^(?:[-*•]|\d+[.)]|and) ", "", item.strip()).strip(" ,;") for item in items)
    return [item for item in bare if item]


def looks_like_list(text: str, question: str, items: Sequence[str], are_numbers: bool) -> bool:
    """Whether a cell is a list. Separators are not enough for words: "Paris, France" is one place."""
    if len(items) < 2 or any(len(item.split()) > 5 or item.count("(") != item.count(")") for item in items):
        return False
    if _COMMA_OF_A_DATE.search(text) or any(item.count('"') % 2 for item in items):
        return False
    is_asked = bool(_SEVERAL.search(question) or IN_ORDER.search(question))
    if are_numbers or re.search(r"[;|\n]", text):
        return "|" not in text[0] + text[-1] and (are_numbers or is_asked or len(items) > 2)
    if "," not in text:
        return bool(re.search(r"\b(two|both|list)\b", question, re.IGNORECASE))
    if ", " not in text and re.search(r"\d,\d", text):  # 1,3-butadiene
        return False
    return is_asked or (len(items) > 2 and not all(item[0].isupper() for item in items))


def is_ordered(text: str, question: str) -> bool:
    return text[:1] + text[-1:] == "()" or bool(IN_ORDER.search(question))


def asks_for_all(question: str, count: int, *, are_numbers: bool) -> bool:
    """Whether a question plainly wants every one of so many answers, which are otherwise ways to give one."""
    counted = rf"(?i)(?:^|[.?:] )(?:name|give|which|what|who)(?: are| were)?(?: the)? {count} (?!or\b)[a-z]"
    if _ASKS_FOR_ALL.search(question) or re.search(counted, in_figures(question)):
        return True
    return are_numbers and bool(_ASKS_FOR_VALUES.search(question))


def words_to_sort(text: str, question: str) -> list[str]:
    """The words of an answer that puts the question's own words in order, with only spaces between them."""
    items = text.split()
    is_asked = len(items) > 1 and "," not in text and IN_ORDER.search(question)
    return items if is_asked and set(items) <= set(re.split(r"[\s,]+|[.?]$", question)) else []


def list_doubt(kind: Kind, text: str, question: str, items: Sequence[str], *, are_numbers: bool) -> str | None:
    if kind != "list":
        return None
    if _MENTIONS_ORDER.search(question):
        return _UNORDERED
    if are_numbers:
        return None
    if not _SEVERAL.search(question):
        return _ALL_NEEDED
    return _TWO if len(items) == 2 and not re.search(r"[;\[]", text) else None


_AS_EXACT = "one decimal, read as exact: 2.5 fails 2.54. If it was rounded, write ~2.5 or give it a tolerance"
_AS_ROUNDED = "a short figure, read as rounded: 3e8 takes 2.6e8, 2.5 km 2.54. If it is exact, give it a tolerance of 0"


class DecimalMarks:
    """A column's decimal mark. It is a point, unless enough cells say otherwise."""

    def __init__(self, cells: Iterable[tuple[str, str]], given: Mark | None) -> None:
        self.given = given
        self._examples: dict[str, str] = {}
        signs: Counter[str] = Counter()
        for place, text in cells:
            if sign := _evidence(text):
                signs[sign] += 1
                self._examples.setdefault(sign, f"{quoted(text)} in {place}")
        for_point, for_comma = signs["point"] + signs["list"], signs["comma"] + signs["grouped by points"]
        self._is_guess = not (given or signs["point"] or for_comma)
        self._mark = given
        # One cell in many is a slip, or is from another country. It must not turn 120,000 into 120.
        if not given and for_comma <= (for_point + signs["either"] + 16) // 20:
            self._mark = "point" if for_comma else None
        elif not given and signs["grouped by points"] and for_comma >= max(20 * for_point, min(signs["either"], 2)):
            self._mark = "comma"

    def mark(self, number: Written, text: str) -> Mark:
        """The decimal mark of a number. Raises CellError if the column does not settle what it is worth."""
        if self._mark:
            return self._mark if number.is_ambiguous or number.is_pair else _only_mark(number)
        rival = self._examples.get("comma") or self._examples.get("grouped by points")
        if number.is_ambiguous and rival:
            raise CellError(
                f"{quoted(text)} is ambiguous beside {rival}. Give --decimal point if it is "
                f"{number.values['point']:f}, or --decimal comma if it is {number.values['comma']:f}."
            )
        if number.is_pair and (rival := self._examples.get("point") or self._examples.get("list")):
            raise CellError(
                f"{quoted(text)} is one number or a list of two, beside {rival}. "
                "Give --decimal comma for a number, or --decimal point for a list."
            )
        return _only_mark(number)

    def for_items(self) -> Mark:
        return self._mark or "point"

    def is_guess(self, number: Written) -> bool:
        return number.is_ambiguous and self._is_guess


def _only_mark(number: Written) -> Mark:
    return "point" if "point" in number.values else "comma"


def _evidence(text: str) -> str | None:
    if "," not in text and "." not in text:
        return None
    number = written(text)
    if number is None:
        return "list" if re.fullmatch(r"\d+(,\d+){2,}", text) else None
    if number.is_ambiguous:
        return "either"
    if len(number.values) > 1 or number.is_address or number.is_fraction:
        return None
    return "point" if "point" in number.values else "grouped by points" if "." in number.digits else "comma"


def as_negative(text: str) -> str | None:
    """-3 for (3) or 3-, which is what they mean in accounts, though not in a list of options or in chemistry."""
    found = re.fullmatch(r"\(([$€£]?[\d.]+(?:,\d{3})*(?:\.\d+)?)\)|([\d.,]+)-", text)
    return f"-{found[1] or found[2]}" if found else None


def tolerance_of(value: Any) -> str:
    text = text_of(value.in_full if isinstance(value, Rounded) else value)
    try:
        Tolerance.read(text)
    except ValueError as error:
        problem = f"the tolerance {quoted(value)} should be a distance such as 0.5, or a share such as 1%"
        raise CellError(problem) from error
    return text


def rounding_of(number: Written, mark: Mark) -> str:
    """The tolerance that takes whatever rounds to a number."""
    return f"{Decimal(5).scaleb(int(number.value(mark).as_tuple().exponent) - 1):f}"


def closeness_doubt(expected: Number) -> str | None:
    number, (_, digits, last) = expected.number, expected.value.as_tuple()
    if number.is_rough or number.is_fraction or not expected.margin:
        return None
    if number.is_scaled:
        return _AS_ROUNDED if len(digits) == 1 else None
    if last != -1 or number.is_money or expected.value == expected.value.to_integral():
        return None
    if expected.margin < Decimal("0.05"):
        return _AS_EXACT
    return _AS_ROUNDED if number.unit not in (None, "%") else None


class Orders:
    """Which comes first in a column as a whole, the day or the month."""

    def __init__(self, texts: Iterable[str], given: DateOrder | None) -> None:
        found = [match for text in texts if text[:1].isdigit() and (match := whole_date(text))]
        pairs = [(int(match["a"]), int(match["b"])) for match in found if "a" in match.groupdict()]
        seen: set[DateOrder] = {"dmy" if a > b else "mdy" for a, b in pairs if min(a, b) <= 12 < max(a, b) <= 31}
        self.given = given
        self.order = given or (seen.pop() if len(seen) == 1 else None)

    def check(self, text: str) -> None:
        """Raise CellError if the text looks like a date, but is not exactly one day or month."""
        if not (found := whole_date(text)):
            return
        days = days_of(found, self.order)
        if len(days) > 1:
            raise CellError(f"{quoted(text)} may have the day or the month first. Give --date-order dmy or mdy.")
        if len(found["year"] or "") == 2:
            fix = "Write the year in full, or give it the type text"
            raise CellError(f"{quoted(text)} does not say its century. {fix}.")
        if not days:
            fix = "Correct it or --date-order, or give it the type text"
            raise CellError(f"{quoted(text)} is not a day in the calendar. {fix}.")


def serial_date(text: str) -> str | None:
    """The day that a number such as 45720 stands for, in a cell that lost its date format."""
    return str(date(1899, 12, 30) + timedelta(int(text))) if re.fullmatch(r"[1-7][0-9]{4}", text) else None
