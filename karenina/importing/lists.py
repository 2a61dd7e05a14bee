"""Answers of several items."""

import inspect
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal

from karenina.importing.checks import Check, literal
from karenina.importing.meanings import meaning_check
from karenina.importing.texts import ARTICLE, SHORTEST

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
_MENTIONS_ORDER = re.compile(r"(?<!any )(?<!particular )\b(order(?! to\b| does)|sequence)\b", re.IGNORECASE)

_UNORDERED = "a list that passes in any order. If the order counts, give it the type ordered-list"
_ALL_NEEDED = "several values, all of which a response must give. If one is enough, give it the type any-of"
_TWO = "an answer that was read as a list of two. If it is one name, give it the type text"


def folded(item: str) -> str:
    """Less its case, its Latin accents and the punctuation of words."""
    text = unicodedata.normalize("NFD", item.lower())
    text = re.sub(r"(?<=[a-z])[\u0300-\u036f.,!'\u2019]+", "", text)
    text = re.sub(r"(?<=[a-z])[-\u2013](?=[a-z])", " ", text)
    text = re.sub(r"(?<=[a-z])[-\u2013](?=[0-9])", "", text)
    return unicodedata.normalize("NFC", " ".join(text.split()))


# SetContainment compares items as they are, so a template carries its own copy of the function.
_FOLDING = (
    "import re\nimport unicodedata\nfrom typing import Annotated\n\nfrom pydantic import AfterValidator\n\n\n"
    f"{inspect.getsource(folded)}\n\n"
)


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
    is_asked = bool(_SEVERAL.search(question) or _IN_ORDER.search(question))
    if are_numbers or re.search(r"[;|\n]", text):
        return "|" not in text[0] + text[-1] and (are_numbers or is_asked or len(items) > 2)
    if "," not in text:
        return bool(re.search(r"\b(two|both|list)\b", question, re.IGNORECASE))
    if ", " not in text and re.search(r"\d,\d", text):  # 1,3-butadiene
        return False
    return is_asked or (len(items) > 2 and not all(item[0].isupper() for item in items))


def may_be_list(text: str) -> bool:
    return bool(re.search(r"\w(?:; |, [^,]+(?:, | and | & ))\w", text))


def is_ordered(text: str, question: str) -> bool:
    return text[:1] + text[-1:] == "()" or bool(_IN_ORDER.search(question))


def list_doubt(check: Check, text: str, question: str, items: Sequence[str]) -> str | None:
    if check.kind != "list":
        return None
    if _MENTIONS_ORDER.search(question):
        return _UNORDERED
    if not check.is_by_words:
        return None
    if not _SEVERAL.search(question):
        return _ALL_NEEDED
    return _TWO if len(items) == 2 and not re.search(r"[;\[]", text) else None


def list_check(items: list[str], numbers: list[Decimal] | None, *, ordered: bool) -> Check:
    check = _of_numbers(numbers) if numbers else _of_words(items)
    if not numbers and len({_item(item) for item in items}) < len(set(items)):
        # Folded, AA, Aa and aa would be one item.
        return meaning_check("; ".join(items), "ordered-list" if ordered else "list")
    if ordered:
        description, reading = f"{check.description} Keep the response's order.", f"{literal(check.truth)} in order"
        return replace(check, kind="ordered-list", description=description, primitive="OrderedMatch()", reading=reading)
    if numbers and len(set(numbers)) < len(numbers):
        # A set would take 2, 3 for the factors 2, 2, 3.
        description = f"{check.description} Go from the least to the greatest, with each as often as it occurs."
        return replace(check, description=description, truth=_floats(sorted(numbers)), primitive="OrderedMatch()")
    return check


def _floats(numbers: list[Decimal]) -> list[Decimal]:
    """OrderedMatch compares text, and the judge's 2 is "2.0" by then."""
    return [Decimal(repr(float(number))) for number in numbers]


def _of_numbers(numbers: list[Decimal]) -> Check:
    values, description = _floats(numbers), "The numbers that the response gives as its final answer."
    return Check("list", "list[float]", description, values, "SetContainment()", f"{literal(values)} in any order")


def _of_words(items: list[str]) -> Check:
    values, annotation = [_item(item) for item in items], "list[Annotated[str, AfterValidator(folded)]]"
    description = f"The items that the response gives as its final answer, one an entry, each {SHORTEST}."
    check = Check("list", annotation, description, values, "SetContainment()", f"{literal(values)} in any order")
    return replace(check, preamble=_FOLDING, is_by_words=True)


def _item(text: str) -> str:
    return folded(ARTICLE.sub("", text))
