"""Answers in words, alone or in lists."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal

from karenina.importing.checks import Check, literal
from karenina.importing.options import Kind
from karenina.schemas.primitives.normalizers import apply_normalizers

MOST_WORDS = 12

_STRICT = ["lowercase", "collapse_whitespace"]
_LOOSE = ["lowercase", "remove_punctuation", "collapse_whitespace"]
_TYPOGRAPHY = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014", "''\"\"--")
_ARTICLE = re.compile(r"^(?:the|an?) (?!(?:major|minor|flat|sharp|positive|negative|and|or)\b)(?=\w\w)", re.IGNORECASE)
# Without its marks, C++ would be C, and 1.2.3 would be 12.3.
_MEANINGFUL = re.compile(r"[#$%*+/<=>@\[\\\]^_{|}~]|\d[-.,:]\d|(?<!\w)[-.]\w|\w\(|-$")
_SEVERAL = re.compile(
    r"\b(list|enumerate|all|both|two|three|four|five|six|seven|"
    r"(what|which|who) (are|were)|(which|what|name the) \w+[^su\W]s)\b",
    re.IGNORECASE,
)
_IN_ORDER = re.compile(
    r"\b(sort(?! of)|sorted|rank|arrange|sequence|respectively|chronological\w*|alphabetical\w*|ascending|"
    r"descending|coordinates|(?<!any )(?<!no particular )order(?! to\b| does)|from \w+est to)\b",
    re.IGNORECASE,
)
_SHORTEST = "with no leading article, closing full stop or explanation"
_FOLDED = "list[Annotated[str, StringConstraints(to_lower=True, strip_whitespace=True)]]"


def text_check(texts: Sequence[str]) -> Check:
    """Passes any of `texts`. Other spellings take a SynonymMap, which only the rows that need one are given."""
    truth = texts[0]
    is_strict = any(_MEANINGFUL.search(text) or len(text.rstrip(".")) < 3 for text in texts)
    names = _STRICT if is_strict or not all(apply_normalizers(_LOOSE, text) for text in texts) else _LOOSE
    target = apply_normalizers(names, truth)
    others = {apply_normalizers(names, form) for text in texts for form in _spellings(text, names is _STRICT)}
    synonyms = dict.fromkeys(sorted(others - {target, ""}), target)
    steps = [*map(repr, names), *([f"SynonymMap(mapping={synonyms!r})"] if synonyms else [])]
    description = (
        "The response's final answer: only the name, term or expression that the question asks for, spelled as in "
        f"the response, {_SHORTEST}."
    )
    kind: Kind = "any-of" if len(texts) > 1 else "text"
    return Check(kind, "str", description, truth, f"ExactMatch(normalize=[{', '.join(steps)}])", " or ".join(texts))


def _spellings(text: str, is_strict: bool) -> set[str]:
    forms = {text, text.translate(_TYPOGRAPHY), text.removesuffix(".")}
    forms |= {_ARTICLE.sub("", form) for form in forms}
    if is_strict:
        tight = {re.sub(r" ?([-+*/=<>^,]) ?", r"\1", form) for form in forms}
        return forms | tight | {re.sub(r"(?<=[\w)])([-+=<>])(?=[\w(])", r" \1 ", form) for form in tight}
    for form in list(forms):
        if remark := re.fullmatch(r"([^()]+) \(([^()]+)\)", form):
            forms |= {remark[1], remark[2]} if remark[2].isupper() or remark[1].isupper() else {remark[1]}
    forms |= {form.replace("-", " ") for form in forms}
    # Only Latin accents: in other scripts a mark makes another word.
    return forms | {re.sub("(?<=[A-Za-z])[\u0300-\u036f]+", "", unicodedata.normalize("NFD", form)) for form in forms}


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
    """Commas are not enough for words: "Paris, France" is one place."""
    if len(items) < 2 or any(len(item.split()) > 5 or item.count("(") != item.count(")") for item in items):
        return False
    if are_numbers or re.search(r"[;|\n]", text):
        return "|" not in text[0] + text[-1]
    if "," not in text:
        return bool(re.search(r"\b(two|both|list)\b", question, re.IGNORECASE))
    is_name = not re.search(r", ", text) and bool(re.search(r"\d,\d", text))  # 1,3-butadiene
    return not is_name and (len(items) > 2 or bool(_SEVERAL.search(question)))


def is_ordered(text: str, question: str) -> bool:
    return text[:1] + text[-1:] == "()" or bool(_IN_ORDER.search(question))


def list_check(items: list[str], numbers: list[Decimal] | None, *, ordered: bool) -> Check:
    values: list[str] | list[Decimal]
    if numbers:
        # OrderedMatch compares text, and the judge's 2 is "2.0" by then.
        values, annotation = [Decimal(repr(float(number))) for number in numbers], "list[float]"
        description = "The numbers that the response gives as its final answer"
    else:
        # SetContainment compares items as they are, so the field's type lowers them.
        values, annotation = [_item(item) for item in items], _FOLDED
        description = f"The items that the response gives as its final answer, one an entry, each {_SHORTEST}"
    check = Check("list", annotation, f"{description}.", values, "SetContainment()", f"{literal(values)} in any order")
    if ordered:
        reading = f"{literal(values)} in order"
        description += ", in the response's order."
        return replace(check, kind="ordered-list", description=description, primitive="OrderedMatch()", reading=reading)
    if numbers and len(set(numbers)) < len(numbers):
        # A set would take 2, 3 for the factors 2, 2, 3.
        ascending = sorted(Decimal(value) for value in values)
        description += ", from the least to the greatest, each as often as it occurs."
        return replace(check, description=description, truth=ascending, primitive="OrderedMatch()")
    return check


def _item(text: str) -> str:
    text = _ARTICLE.sub("", " ".join(text.translate(_TYPOGRAPHY).split())).lower()
    return text.removesuffix(".") if text.count(".") == 1 and len(text) > 1 else text
