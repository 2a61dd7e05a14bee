"""Answers that pass on the same words."""

import re
import unicodedata
from collections.abc import Sequence

from karenina.importing.checks import Check
from karenina.importing.options import Kind
from karenina.schemas.primitives.normalizers import apply_normalizers

ARTICLE = re.compile(r"^(?:the|an?) (?!(?:major|minor|flat|sharp|positive|negative|and|or)\b)(?=\w\w)", re.IGNORECASE)
SHORTEST = "with no leading article, closing full stop or explanation"

_STRICT = ["lowercase", "collapse_whitespace"]
_LOOSE = ["lowercase", "remove_punctuation", "collapse_whitespace"]
_TYPOGRAPHY = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014", "''\"\"--")
# Without its marks, C++ would be C, and 1.2.3 would be 12.3.
_MEANINGFUL = re.compile(r"[#$%*+/<=>@\[\\\]^_{|}~]|\d[-.,:]\d|(?<!\w)[-.]\w|\w\(|-$")
_RANGE = re.compile(r"(\d[\d.,]*)(?: ?[-\u2013\u2014] ?| to )(\d[\d.,]*)(%| \D+)?")
_RANGE_FORMS = ("{}-{}", "{}\u2013{}", "{} \u2013 {}", "{} to {}", "from {} to {}", "between {} and {}")
_SHORT_FORMS = [("Mount", "Mt"), ("Saint", "St")]
# Co is not CO, nor is the genotype AaBb aabb.
_SYMBOL = re.compile(r"[A-Z][A-Za-z]|(?=.*[a-z])(?:[A-Z][a-z]?\d*){2,6}|(?i:(?:([a-z])\1){1,6})")


def text_check(texts: Sequence[str]) -> Check:
    """Passes any of `texts`. Other spellings take a SynonymMap, which only the rows that need one are given."""
    truth = texts[0]
    is_strict = any(_MEANINGFUL.search(text) or _RANGE.fullmatch(text) or len(text.rstrip(".")) < 3 for text in texts)
    names = _STRICT if is_strict or not all(apply_normalizers(_LOOSE, text) for text in texts) else _LOOSE
    if len(texts) == 1 and is_symbol(truth):
        names = ["collapse_whitespace"]
    target = apply_normalizers(names, truth)
    others = {apply_normalizers(names, form) for text in texts for form in _spellings(text, names is _STRICT)}
    synonyms = dict.fromkeys(sorted(others - {target, ""}), target)
    steps = [*map(repr, names), *([f"SynonymMap(mapping={synonyms!r})"] if synonyms else [])]
    description = (
        "The response's final answer: only the name, term or expression that the question asks for, spelled as in "
        f"the response, {SHORTEST}."
    )
    kind: Kind = "any-of" if len(texts) > 1 else "text"
    primitive = f"ExactMatch(normalize=[{', '.join(steps)}])"
    return Check(kind, "str", description, truth, primitive, " or ".join(texts), is_by_words=True)


def is_symbol(text: str) -> bool:
    return bool(_SYMBOL.fullmatch(text))


def _spellings(text: str, is_strict: bool) -> set[str]:
    forms = {text, text.translate(_TYPOGRAPHY), text.removesuffix(".")}
    forms |= {ARTICLE.sub("", form) for form in forms}
    if span := _RANGE.fullmatch(text):
        forms |= {form.format(span[1], span[2]) + (span[3] or "") for form in _RANGE_FORMS}
    if is_strict:
        tight = {re.sub(r" ?([-+*/=<>^,]) ?", r"\1", form) for form in forms}
        return forms | tight | {re.sub(r"(?<=[\w)])([-+=<>])(?=[\w(])", r" \1 ", form) for form in tight}
    for form in list(forms):
        if remark := re.fullmatch(r"([^()]+) \(([^()]+)\)", form):
            forms |= {remark[1], remark[2]} if remark[2].isupper() or remark[1].isupper() else {remark[1]}
    for long, short in _SHORT_FORMS:
        forms |= {re.sub(rf"\b(?:{long}|{short})\b\.?", word, form) for form in forms for word in (long, short)}
    forms |= {form.replace("-", " ") for form in forms}
    # Only Latin accents: in other scripts a mark makes another word.
    return forms | {re.sub("(?<=[A-Za-z])[\u0300-\u036f]+", "", unicodedata.normalize("NFD", form)) for form in forms}
