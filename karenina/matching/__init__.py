"""Finding an expected answer in a reply, by code alone. `expected_answer` is the way in."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

from karenina.matching.formulas import Formula, is_formula
from karenina.matching.numbers import Date, DateOrder, Mark, Number, Tolerance, Written, days_of, whole_date, written
from karenina.matching.replies import Expected, in_figures, plain
from karenina.matching.words import TRUTHS, AnyAccepted, Choice, EveryItem, ListedText, Text, YesOrNo, is_prose

Kind = Literal["number", "boolean", "date", "choice", "math", "list", "ordered-list", "any-of", "text", "meaning"]
Truth: TypeAlias = bool | float | str | list[str]

_IN_LATEX = re.compile(r"\$?\\(?:text\w*|mbox|mathrm)\s*\{([^{}\\]*)\}\$?")
_ASKS_WHETHER = re.compile(r"(?:is|are|was|were|do|does|did|can|could|has|have|will|would|should) ", re.IGNORECASE)
_ASKS_WHAT = re.compile(r"(?:What|Which)\b[^.?]*\?$")
_ASKS_VERSION = re.compile(r"\bversion\b", re.IGNORECASE)
_ASKS_SUM = re.compile(r"\d|probab|chance|fraction|ratio\b|proportion|simpl|\\", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class MatchRules:
    """What a table, or its user, says about an answer beyond its own text. Without a `kind`, the text decides."""

    kind: Kind | None = None
    tolerance: str | None = None
    decimal: Mark = "point"
    date_order: DateOrder | None = None
    options: Sequence[str] = ()


def expected_answer(truth: Truth, question: str, rules: MatchRules) -> Expected:
    """The ground truth, as something to find in a reply. Raises ValueError if it is not of the rules' kind."""
    if isinstance(truth, bool):
        return YesOrNo(truth, question)
    texts = truth if isinstance(truth, list) else [str(truth)]
    if not texts:
        raise ValueError("it has no items")
    if rules.kind == "choice":
        if not set(texts) <= set(rules.options):
            raise ValueError("it is not among the options")
        return Choice(texts, question, rules.options)
    if rules.kind in ("list", "ordered-list"):
        items = [_item(text, question, rules) for text in texts]
        return EveryItem(items, question, is_ordered=rules.kind == "ordered-list")
    own = replace(rules, kind=None) if rules.kind == "any-of" else rules
    accepted = [_single(text, question, own) for text in texts]
    return accepted[0] if len(accepted) == 1 else AnyAccepted(accepted, question)


def kind_of(text: str, question: str, mark: Mark = "point") -> Kind:
    """The kind of one answer that is neither a list nor an option."""
    text = _unwrapped(text)
    if truth_of(text, question) is not None:
        return "boolean"
    if whole_date(in_figures(plain(text))):
        return "date"
    if (number := written(text, question)) and _is_value(number, text, question):
        return "math" if number.is_pair and mark == "point" else "number"
    if is_formula(plain(text), question) and not _ASKS_VERSION.search(question):
        return "math"
    return "meaning" if is_prose(text) else "text"


def truth_of(text: str, question: str) -> bool | None:
    # "Yes, it is" answers a question, and "Yes, Minister" may be a title.
    word = re.split(r"[,;.] | - ", plain(text))[0] if _ASKS_WHETHER.match(question) else text
    truth = TRUTHS.get(word.lower().rstrip(".!"))
    # NO is also a gas, and No an element.
    return None if word.lower() == "no" and _ASKS_WHAT.match(question) else truth


def _is_value(number: Written, text: str, question: str) -> bool:
    """Whether what looks like a number stands for its value."""
    if number.is_address or not all(-300 < value.adjusted() < 300 for value in number.values.values()):
        return False
    if "." in text and _ASKS_VERSION.search(question):  # Version 3.10 is not version 3.1.
        return False
    if re.fullmatch(r"\d+[A-Za-z]", text) and is_formula(text, question):
        return False
    # 9/11 may be a day, 110/71 a blood pressure, and 50/50 is no way to write 1.
    is_pair = re.fullmatch(r"\d+/\d\d+", text) and not _ASKS_SUM.search(question)
    return not is_pair and (number.is_reduced or "frac" in text or bool(_ASKS_SUM.search(question)))


def _unwrapped(text: str) -> str:
    """The words of \\text{Sunday}."""
    return found[1].strip() if (found := _IN_LATEX.fullmatch(text)) else text


def _item(text: str, question: str, rules: MatchRules) -> Expected:
    kind = kind_of(text, question, rules.decimal)
    item = _single(text, question, replace(rules, kind="text" if kind == "boolean" else None))
    return ListedText(item.text, question, is_prose=item.is_prose) if isinstance(item, Text) else item


def _single(text: str, question: str, rules: MatchRules) -> Expected:
    if rules.kind not in ("math", "meaning"):
        text = _unwrapped(text)
    kind = rules.kind or kind_of(text, question, rules.decimal)
    if kind == "boolean" and (truth := truth_of(text, question)) is not None:
        return YesOrNo(truth, question)
    if kind == "number" and (number := written(text, any_unit=True)):
        tolerance = None if rules.tolerance is None else Tolerance.read(rules.tolerance)
        return Number(text, question, number, rules.decimal, tolerance)
    if kind == "date" and (found := whole_date(in_figures(plain(text)))):
        days = days_of(found, rules.date_order)
        if len(days) == 1:
            return Date(text, question, days[0], rules.date_order)
    if kind == "math":
        return Formula(text, question)
    if rules.kind in (None, "text", "meaning"):
        return Text(text, question, is_prose=kind == "meaning")
    raise ValueError(f"it is not of the type {kind}")
