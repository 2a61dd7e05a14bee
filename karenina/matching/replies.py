"""Reading a reply: its words, where its final answer stands, and what every kind of expected answer shares."""

import re
import unicodedata
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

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
# Patterns that are tried at every place of a reply first look at a letter or two, which makes them many times faster.
_STARTS = "|".join(sorted({name[:3] for name in (*_CARDINALS, *_ORDINALS)}))
_IN_WORDS = re.compile(
    # In "per second", "no one" and "one of them", nothing is counted.
    rf"\b(?=[zotfsen])(?={_STARTS})(?<!per )(?<!\d )(?!one of\b)(?!(?<=no )one\b)"
    rf"{_BELOW_1000}(?: thousand\b(?:,? (?:and )?{_BELOW_1000})?)?",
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
    """A word of a text. `key` is the same for every spelling of it."""

    text: str
    key: str
    start: int
    end: int

    @property
    def is_small(self) -> bool:
        return self.key in SMALL_WORDS


@lru_cache(maxsize=64)
def plain(text: str) -> str:
    """The text without typography or Markdown's emphasis."""
    if not text.isascii():
        # Left to Unicode's own folding, ten squared would become 102, and one and a half 11/2.
        text = _SUPERSCRIPT.sub(lambda found: f"^{found[0]}", _BEFORE_A_FRACTION.sub(" ", text))
        text = unicodedata.normalize("NFKC", text.replace("\u00b4", "'")).translate(_TYPOGRAPHY)
    if "*" in text or "__" in text or "`" in text:
        text = _MARKDOWN.sub(r"\2", _MARKDOWN.sub(r"\2", text))
    return re.sub("  +", " ", text.replace("\t", " ")).replace("\r\n", "\n").strip()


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


Stance = Literal["given", "denied", "hedged"]

_BOX = re.compile(r"\\(?:boxed|fbox)\s*(?:\{|([^\s{$]+))")
_BRACE = re.compile(r"\\.|[{}]", re.DOTALL)
_BETWEEN_BOXES = re.compile(r"(?:[\s$,;.=]|\\[()\[\],]|\\q?quad|\\text|[{}]|and|or|[a-z](?:_\d)?\b)*+")
_MARKER = re.compile(
    r"(?:(?:^|[.!?] )[ #>*-]{0,9}(?:(?:the |my )?correct )?answer|final answer)(?: is)? ?:"
    r"|(?:^|(?<=\s))####(?= *[^\n]+\Z)|(?-i:^A:(?= *[^\n]+\Z))",
    re.IGNORECASE | re.MULTILINE,
)
_ANSWER_IS = re.compile(
    r"\b(?:answer|(?:correct|right|best) (?:option|choice)) (?:is|would be|must be)\b(?! not\b)[: ]*", re.IGNORECASE
)
_RETRACTION = re.compile(
    r"\b(?:no,? wait|wait,? no|i was wrong|i made a mistake|my mistake|scratch that|on second thoughts?|i meant"
    r"|correction:|(?<=[.!?] )(?:(?:wait|sorry|oops|no),|actually,(?= it\b| the answer|.{0,30}$)))[\s,.:!-]*",
    re.IGNORECASE,
)
_RETRACTING = ("wait", "wrong", "mistake", "scratch", "second", "meant", "correction", "sorry", "oops", "no,", "actual")
_REFUSAL = re.compile(
    r"\b(?:i (?:do not|don't) know|i(?: am|'m) (?:not sure|unable|not able)|(?:i )?(?:cannot|can't) "
    r"(?:say|tell|answer|determine|help|provide)|no idea)\b|^unknown\.?$",
    re.IGNORECASE,
)
_SENTENCE_END = re.compile(
    r"[.!?\n](?:(?<=\n)\n*|(?<!\b[A-Z].)(?<!\b[MDSJ][rt].)(?<![.!?].)[.!?]*+[\"')]*\s+)", re.DOTALL
)
_VERB = re.compile(r"\b(?:is|are|was|were|has|have|had|not|cannot|would|it's|think|because)\b|n't\b", re.IGNORECASE)

_ARTICLE = r"(?:(?:the|an?|in|on|at|by|be|been|option|actually|really|exactly|called|equal to) ){0,3}[\"'($]{0,2}"
_DENIED_BEFORE = re.compile(
    rf"(?:\b(?:not|never|neither|nor|unlike|instead of|followed by|except|(?<!other )than)|n't) {_ARTICLE}$"
    r"|(?:\bnot|n't) (?:think|believe) (?:\w+ ){0,4}$",
    re.IGNORECASE,
)
_DENIED_AFTER = re.compile(r"[\"')]? (?:is|was|are|would be)(?: wrong| incorrect|(?: not|n't)(?! only| just))\b")
_HEARSAY = re.compile(
    r"\b(?:(?:many|some|people|you might|one might)(?: \w+)? (?:say|think|believe|assume|guess)|"
    r"(?:often|commonly|mistakenly) (?:thought|believed|assumed|mistaken))\b[^,;.]*$",
    re.IGNORECASE,
)
_CONTRAST = re.compile(r"\b(?:but|however|actually|in fact)\b", re.IGNORECASE)
_OR_BEFORE = re.compile(rf"[^,(] or (?:maybe |perhaps |possibly )?{_ARTICLE}$", re.IGNORECASE)
_OR_AFTER = re.compile(r"[\"')]?(?: [a-z]+)? or |(?:, [\w ]{1,25}){1,5},? or |,? or (?:maybe|perhaps|possibly) ")
_UNSURPASSED = re.compile(r"\b(?:no|none|nothing|nobody) [\w ]+ than (?:the )?$", re.IGNORECASE)
_NAMING = re.compile(r"\b(?:known as|called|means|termed)\b[^.;]*$")
_ASIDE = re.compile(
    r"\w \([^()]*$|, (?:which|while|whereas|although|compared|because|since)\b[^.;\n]*$|\bout of $"
    r"|(?:[.!] |\n)(?:Check|Verif|To (?:check|verify)|For (?:example|comparison)|Note)[^\n]*$"
)
_NEAR = 80


def boxes(text: str) -> list[tuple[int, int, str]]:
    """Where each outermost LaTeX box starts and ends, and what it holds."""
    found: list[tuple[int, int, str]] = []
    end = 0
    while box := _BOX.search(text, end):
        if box[1]:
            end, content = box.end(), box[1].rstrip(".")
        elif closing := _closing_brace(text, box.end()):
            end, content = closing, text[box.end() : closing - 1]
        else:
            break
        found.append((box.start(), end, re.sub(r"\\(?:boxed|fbox)", "", content).strip()))
    return [box for box in found if box[2]]


def _closing_brace(text: str, start: int) -> int | None:
    depth = 1
    for brace in _BRACE.finditer(text, start):
        depth += (brace[0] == "{") - (brace[0] == "}")
        if not depth:
            return brace.end()
    return None


@lru_cache(maxsize=64)
def final_answers(reply: str) -> tuple[str, ...]:
    """The different answers that a reply marks as final and does not take back, with the latest last."""
    reply = after_retraction(reply) or reply
    runs: list[list[str]] = []
    end = 0
    for start, stop, content in boxes(reply):
        if not (runs and _BETWEEN_BOXES.fullmatch(reply, end, start)):
            runs.append([])
        runs[-1].append(content)
        end = stop
    marked = [", ".join(dict.fromkeys(run)) for run in runs]
    for marker in _MARKER.finditer(reply, end) if has_any(reply, "answer", "####", "a:") else ():
        rest = reply[marker.end() :].strip()
        # A list or a formula may follow on lines of its own.
        marked.append(rest.partition("\n\n" if reply[marker.end() :].lstrip(" ")[:1] == "\n" else "\n")[0].strip())
    return tuple(dict.fromkeys(reversed([answer for answer in marked if answer])))[::-1]


def has_any(text: str, *cues: str) -> bool:
    """Whether the text has one of these in any case. It is far cheaper than the pattern that needs one of them."""
    return any(map(text.lower().__contains__, cues))


def after_retraction(reply: str) -> str | None:
    return _after_last(_RETRACTION, reply) if has_any(reply, *_RETRACTING) else None


def after_announcement(reply: str) -> str | None:
    """What follows the last "the answer is"."""
    return _after_last(_ANSWER_IS, reply) if has_any(reply, "answer", "option", "choice") else None


def _after_last(marker: re.Pattern[str], reply: str) -> str | None:
    ends = [found.end() for found in marker.finditer(reply)]
    return reply[ends[-1] :].strip() or None if ends else None


def first_clause(text: str) -> str:
    """Where an announced answer ends and its explanation begins."""
    return re.split(r",? (?:because|since|as it|which)\b", sentences(text)[0], maxsplit=1)[0].strip()


def is_refusal(reply: str) -> bool:
    return bool(_REFUSAL.search(reply))


def has_verb(text: str) -> bool:
    """Whether the text has one of the words that mark a clause, as against a name or a value."""
    return bool(_VERB.search(text))


@lru_cache(maxsize=64)
def sentence_starts(reply: str) -> list[int]:
    return [0, *(found.end() for found in _SENTENCE_END.finditer(reply) if found.end() < len(reply))]


def sentence_at(reply: str, position: int) -> int:
    """The number of the sentence that holds a position, counted from 0."""
    return bisect_right(sentence_starts(reply), position) - 1


def sentences(reply: str) -> list[str]:
    starts = sentence_starts(reply)
    return [reply[start:end] for start, end in zip(starts, [*starts[1:], len(reply)], strict=True)]


def stance(reply: str, start: int, end: int, question: str) -> Stance:
    """What the words around a mention make of it."""
    before, after = reply[max(0, start - _NEAR) : start], reply[end : end + 2 * _NEAR]
    # To "Which is not a planet?", the reply "Pluto is not" gives Pluto.
    is_denied_after = _DENIED_AFTER.match(after) and not re.search(r"(?i)\b(?:not|except)\b|n't", question)
    is_denied_before = _DENIED_BEFORE.search(before) and not _UNSURPASSED.search(before)
    if is_denied_after or is_denied_before or (_HEARSAY.search(before) and _CONTRAST.search(after)):
        return "denied"
    is_alternative = _OR_BEFORE.search(before) or _OR_AFTER.match(after)
    return "hedged" if is_alternative and not _NAMING.search(before) else "given"


def is_aside(reply: str, start: int) -> bool:
    """Whether a position lies in brackets, or in a clause such as ", which is 8 short of 50"."""
    return bool(_ASIDE.search(reply[max(0, start - _NEAR) : start]))


_ASKING = frozenset(keys("when what which how many much did does do is was are were has have it"))
_END = 10_000
_CONCLUSION = re.compile(r"(?:^|, )so\b|\b(?:therefore|thus|hence|in total|altogether|answer)\b", re.IGNORECASE)


class Found(NamedTuple):
    """What code makes of a reply. `verdict` is None if it cannot tell, and `value` if it saw no answer."""

    verdict: bool | None
    value: str | None = None


class Mention(NamedTuple):
    """A value in a reply. `is_echo` means that the question has it too."""

    start: int
    end: int
    is_right: bool | None = True
    is_echo: bool = False


class Expected(ABC):
    """The right answer to one question. `str` of it says what passes."""

    has_synonyms = False
    """Whether other words may mean the same, so that code's "no" is not the last word."""
    is_prose = False
    """Whether a right reply is unlikely to use the same words."""

    def __init__(self, text: str, question: str) -> None:
        self.text, self.question = text, question

    def __str__(self) -> str:
        return self.text

    @abstractmethod
    def is_bare(self, reply: str) -> bool:
        """Whether a prepared reply is one value and nothing else."""

    @abstractmethod
    def mentions(self, reply: str) -> list[Mention]:
        """The values of this kind in a prepared reply, in order."""

    def find(self, reply: str) -> Found:
        """What a prepared reply gives, taken as a whole."""
        return self.settle(reply, self.mentions(reply))

    def prepared(self, reply: str) -> str:
        return in_figures(plain(reply))

    def unmistakable(self, reply: str) -> Found | None:
        """What a bare value, or one explicit final answer, gives. None for any other reply."""
        finals = final_answers(plain(reply := _ends_of(reply)))
        for part in [reply] if len(finals) != 1 else [*finals, first_clause(finals[0]), reply]:
            if self.is_bare(text := _prepared(self, part)):
                return self.find(text)
        return None

    def read(self, reply: str) -> Found:
        """What any reply gives. Its last word on the matter counts."""
        return self.unmistakable(reply) or self.read_prose(reply)

    def read_prose(self, reply: str) -> Found:
        """What a reply gives that is not unmistakable."""
        text = plain(reply := _ends_of(reply))
        finals = final_answers(text)
        part = finals[-1] if finals else after_announcement(text) or after_retraction(text)
        if part is None:
            return self.find(_prepared(self, reply))
        for stretch in map(self.prepared, (first_clause(part), part)):
            found = self.find(stretch)
            if found.verdict or (found.value and (self.is_bare(stretch) or not self.has_synonyms)):
                return found
        whole = self.find(_prepared(self, reply))
        return Found(None, whole.value) if whole.verdict else whole

    def settle(self, reply: str, mentions: Sequence[Mention]) -> Found:
        """The verdict on the one value that a reply stands by, among all that it mentions."""
        stances = {mention: stance(reply, mention.start, mention.end, self.question) for mention in mentions}
        given = [mention for mention in mentions if stances[mention] != "denied"]
        if not given:
            return Found(False)
        leading = narrowed(given, lambda mention: not is_aside(reply, mention.start))
        concluded = _conclusion(reply, leading)
        chosen = narrowed(concluded or leading, lambda mention: not mention.is_echo)
        if not concluded and len({mention.is_right for mention in chosen}) > 1:
            chosen = self._opening(reply, chosen)
        verdicts = {mention.is_right for mention in chosen}
        value = reply[chosen[0].start : chosen[0 if verdicts == {True} else -1].end]
        if len(verdicts) > 1:
            return Found(False if all(stances[mention] == "hedged" for mention in chosen) else None, value)
        if verdicts == {False} and not concluded and any(mention.is_right for mention in given):
            return Found(None, value)
        return Found(verdicts.pop(), value if len(value) < 40 else reply[chosen[-1].start : chosen[-1].end])

    def _opening(self, reply: str, mentions: Sequence[Mention]) -> list[Mention]:
        """The first sentence's mentions, and those of any later one that takes up another word of the question."""
        first, parts = sentence_at(reply, mentions[0].start), sentences(reply)
        unanswered = _stems(self.question) - _stems("".join(parts[: first + 1]))
        places = {mention: sentence_at(reply, mention.start) for mention in mentions}
        return [mention for mention, at in places.items() if at == first or unanswered & _stems(parts[at])]


@lru_cache(maxsize=16)
def _prepared(expected: Expected, reply: str) -> str:
    return expected.prepared(reply)


def _stems(text: str) -> set[str]:
    return {key[:3] for key in keys(text) if key.isalpha() and key not in _ASKING}


def _ends_of(reply: str) -> str:
    """The reply, or the start and the end of a very long one, where answers are."""
    return reply if len(reply) <= 2 * _END else f"{reply[:_END]}\n\n{reply[-_END:]}"


def narrowed(mentions: Sequence[Mention], keep: Callable[[Mention], object]) -> list[Mention]:
    """The mentions that `keep` takes, or all of them if it takes none."""
    return [mention for mention in mentions if keep(mention)] or list(mentions)


def _in_sentence_of(one: Mention, reply: str, mentions: Sequence[Mention]) -> list[Mention]:
    sentence = sentence_at(reply, one.start)
    return [mention for mention in mentions if sentence_at(reply, mention.start) == sentence]


def _conclusion(reply: str, mentions: Sequence[Mention]) -> list[Mention]:
    """The mentions with which a piece of working ends. A reply that shows none puts its answer first."""
    last = _in_sentence_of(mentions[-1], reply, mentions)
    sentence = sentence_at(reply, last[0].start)
    if "=" not in reply and not _CONCLUSION.search(sentences(reply)[sentence]):
        return []
    equals = reply.rfind("=", last[0].start, last[-1].start)
    return [mention for mention in last if mention.start > equals]
