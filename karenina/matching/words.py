"""Folding text, so that two spellings of the same words are equal."""

import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

SMALL_WORDS = frozenset(("the", "a", "an", "of", "in", "on", "at", "to", "by", "for", "from", "with", "as", "and"))

_TYPOGRAPHY = str.maketrans(
    dict.fromkeys("\u2018\u2019\u201a\u02bc\u2032", "'")
    | dict.fromkeys("\u201c\u201d\u201e\u00ab\u00bb", '"')
    | dict.fromkeys("\u2010\u2011\u2012\u2013\u2212", "-")
    | dict.fromkeys("\ufeff\u200b\u200e\u200f\u2060\u00ad", "")
    | {"\u2014": " - ", "\u2044": "/", "\u3002": ". ", "\u266f": "#", "\u266d": " flat"}
)
_SUPERSCRIPT = re.compile("[\u207b\u2070\u00b9\u00b2\u00b3\u2074-\u2079]+")
_BEFORE_A_FRACTION = re.compile("(?<=\\d)(?=[\u00bc-\u00be\u2150-\u215e])")
_MARKDOWN = re.compile(r"(?<![\w*)])(\*{1,3}|__|`+)(?=\S)((?:(?!\1).){1,500})(?<=\S)\1(?![\w*])")

_ONES = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen"
_ONES += " seventeen eighteen nineteen"
_NTHS = "first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth thirteenth fourteenth"
_NTHS += " fifteenth sixteenth seventeenth eighteenth nineteenth"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_ORDINALS = {word: at for at, word in enumerate(_NTHS.split(), 1)}
_ORDINALS |= {f"{word[:-1]}ieth": 10 * at for at, word in enumerate(_TENS.split(), 2)}
_CARDINALS = {word: at for at, word in enumerate(_ONES.split())}
_CARDINALS |= {word: 10 * at for at, word in enumerate(_TENS.split(), 2)}
_BELOW_100 = (
    rf"(?:(?:{_TENS.replace(' ', '|')})[- ](?:{'|'.join([*_ONES.split()[1:10], *_NTHS.split()[:9]])})"
    rf"|{'|'.join([*_CARDINALS, *_ORDINALS])})\b"
)
_BELOW_1000 = rf"{_BELOW_100}(?: hundred\b(?: (?:and )?{_BELOW_100})?)?"
_IN_WORDS = re.compile(
    # In "per second", "no one" and "one of them", nothing is counted.
    rf"\b(?<!per )(?<!\d )(?!one of\b)(?!(?<=no )one\b){_BELOW_1000}(?: thousand\b(?:,? (?:and )?{_BELOW_1000})?)?",
    re.IGNORECASE | re.ASCII,
)

_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_LETTER = rf"[^\x00-/:-@\[-`{{-\xbf\xd7\xf7\u2000-\u2bff\u3000-\u303f\ufe0f\U0001f000-\U0001faff{_UNSPACED}]"
_WORD = re.compile(
    rf"(?:(?<![\w)-])-)?\d+(?:[.,:]\d+)*(?:st|nd|rd|th)?(?!{_LETTER})"
    rf"|(?:[A-Za-z]\.){{2,}}(?:[A-Z]\b)?|[A-Z]\.[A-Z]\b|[{_UNSPACED}&]"
    rf"|{_LETTER}+(?:'{_LETTER}+)*(?:[+#]+(?![\w+#])|-(?=[.,;]?(?:\n|$)))?"
)
_NUMERAL = re.compile(r"(-?)0*(\d+|\d{1,3}(?:,\d{3})+)(?:st|nd|rd|th)?")
_ROMAN_UNITS = ["", "i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix"]
_ROMAN = {"x" * (number // 10) + _ROMAN_UNITS[number % 10]: str(number) for number in range(1, 40)}
_LATIN = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "æ": "ae", "œ": "oe", "\u0131": "i"})
_SHORT_FORMS = {"&": "and", "mount": "mt", "saint": "st", "street": "st", "foot": "ft", "feet": "ft"}
_SHORT_FORMS |= {"doctor": "dr", "junior": "jr", "senior": "sr", "versus": "vs"}


class Word(NamedTuple):
    """`key` is the same for every spelling of the word."""

    text: str
    key: str
    start: int
    end: int

    @property
    def is_small(self) -> bool:
        return self.key in SMALL_WORDS


def plain(text: str) -> str:
    """The text without typography or Markdown's emphasis."""
    if not text.isascii():
        # Left to Unicode's own folding, ten squared would become 102, and one and a half 11/2.
        text = _SUPERSCRIPT.sub(lambda found: f"^{found[0]}", _BEFORE_A_FRACTION.sub(" ", text))
        text = unicodedata.normalize("NFKC", text.replace("\u00b4", "'")).translate(_TYPOGRAPHY)
    text = _MARKDOWN.sub(r"\2", _MARKDOWN.sub(r"\2", text))
    return re.sub(r"[ \t]{2,}|\t", " ", text).replace("\r\n", "\n").strip()


def in_figures(text: str) -> str:
    """The text with twenty-one as 21, and sixth as 6th."""
    return _IN_WORDS.sub(_figure, text)


def _figure(found: re.Match[str]) -> str:
    total, names = 0, re.findall(r"[a-z]+", found[0].lower())
    for name in names:
        if name == "hundred":
            total += 99 * (total % 100)
        elif name == "thousand":
            total *= 1000
        else:
            total += _CARDINALS.get(name) or _ORDINALS.get(name, 0)
    return f"{total}{names[-1][-2:] if names[-1] in _ORDINALS else ''}"


@lru_cache(maxsize=256)
def words(text: str) -> tuple[Word, ...]:
    """The words of a text that is already plain and in figures."""
    return tuple(Word(found[0], _key(found[0]), *found.span()) for found in _WORD.finditer(text))


def keys(text: str) -> list[str]:
    """The folded words of any text, without the small ones."""
    return [word.key for word in words(in_figures(plain(text))) if not word.is_small]


@lru_cache(maxsize=16384)
def _key(word: str) -> str:
    if numeral := _NUMERAL.fullmatch(word):
        return numeral[1] + numeral[2].replace(",", "")
    if word[-1].isdigit() and not word[0].isalpha():
        return word.removesuffix(":00")
    # Only Latin accents are dropped: in other scripts a mark makes another word.
    key = re.sub("(?<=[a-z])[\u0300-\u036f]+", "", unicodedata.normalize("NFD", word.casefold().translate(_LATIN)))
    key = key.replace("'", "").replace(".", "")
    if key in _ROMAN and key != "x":
        return _ROMAN[key]
    key = _SHORT_FORMS.get(key, key)
    return re.sub(r"(?<=\w{3})(?:(?<!s)s|(?<=[sx])es|(?<=[cs]h)es)$", "", re.sub(r"(?<=\w\w)ies$", "y", key))
