"""Answers of several items."""

import re
from collections.abc import Sequence

from karenina.matching.kinds import Kind
from karenina.matching.words import in_figures

_SEVERAL = re.compile(
    r"\b(list|enumerate|all|both|two|three|four|five|six|seven|"
    r"(what|which|who) (are|were)|(which|what|name the) \w{2,}[^su\W]s)\b",
    re.IGNORECASE,
)
_IN_ORDER = re.compile(
    r"\b(sort(?! of)|sorted|rank|arrange|respectively|chronological\w*|alphabetical\w*|ascending|descending|"
    r"coordinates|from \w+est to|in (?!any )(\w+ )?order(?! to\b| (?-i:[A-Z]))|in sequence|"
    r"(order|sequence) (of(?! magnitude)|the|these|them))\b",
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
    """Separators are not enough for words: "Paris, France" is one place, and "carbon dioxide; CO2" one gas."""
    if len(items) < 2 or any(len(item.split()) > 5 or item.count("(") != item.count(")") for item in items):
        return False
    if _COMMA_OF_A_DATE.search(text) or any(item.count('"') % 2 for item in items):
        return False
    is_asked = bool(_SEVERAL.search(question) or _IN_ORDER.search(question))
    if are_numbers or re.search(r"[;|\n]", text):
        return "|" not in text[0] + text[-1] and (are_numbers or is_asked or len(items) > 2)
    if "," not in text:
        return bool(re.search(r"\b(two|both|list)\b", question, re.IGNORECASE))
    if ", " not in text and re.search(r"\d,\d", text):  # 1,3-butadiene
        return False
    return is_asked or (len(items) > 2 and not all(item[0].isupper() for item in items))


def is_ordered(text: str, question: str) -> bool:
    return text[:1] + text[-1:] == "()" or bool(_IN_ORDER.search(question))


def asks_for_all(question: str, count: int, *, are_numbers: bool) -> bool:
    """Whether a question plainly wants every one of so many answers, which are otherwise ways to give one."""
    counted = rf"(?i)(?:^|[.?:] )(?:name|give|which|what|who)(?: are| were)?(?: the)? {count} (?!or\b)[a-z]"
    if _ASKS_FOR_ALL.search(question) or re.search(counted, in_figures(question)):
        return True
    return are_numbers and bool(_ASKS_FOR_VALUES.search(question))


def words_to_sort(text: str, question: str) -> list[str]:
    """The words of an answer that puts the question's own words in order, with only spaces between them."""
    items = text.split()
    is_asked = len(items) > 1 and "," not in text and _IN_ORDER.search(question)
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
