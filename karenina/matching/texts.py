"""Names, terms and sentences: answers that pass on the same words."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import cached_property
from operator import attrgetter

from karenina.matching import replies
from karenina.matching.replies import Expected, Found, Mention, Word, in_figures, plain, words

_MOST_WORDS = 6
_MOST_BETWEEN = 2
_LONG_REPLY = 120
_ENDS_A_SENTENCE = re.compile(r" \S+ [a-z]{3,}[.!]$|^(?:It|They|[Bb]ecause) [a-z]")
# Co is not CO, nor is the genotype AaBb aabb.
_SYMBOL = re.compile(r"[A-Z][A-Za-z]|(?=.*[a-z])(?:[A-Z][a-z]?\d*){2,6}|(?i:(?:([a-z])\1){1,6})")
# O(n) is not in O(n log n), though its words are.
_CODE = re.compile(r"[<=>\\^_{|}~@]|\w[(\[]|^[-.]+[A-Za-z]")
# With one of these before it, a name is another thing's name.
_QUALIFIERS = frozenset(("north", "south", "east", "west", "new", "non", "anti", "vice", "semi", "ex"))
# Sodium chloride is not sodium.
_COMPOUND = re.compile(r" [a-z]*(?:oxide|[fr]ide|dide|mide|(?:sulf|sulph|nitr|carbon|phosph|chlor)[ai]te)\b")
_TITLES = re.compile(
    r"^(?:Sir|Dame|Lord|Lady|Dr|Mrs?|Ms|Professor|President|King|Queen|General|Captain|Pope)\.? (?=\S+ [A-Z\d])"
    r"|,? Jr\.?$"
)
_NAME = re.compile(r"(?!The )[A-Z]\S+(?: (?:[A-Z]\S*|d[aei]|v[ao]n|der|la|le)){0,3} [A-Z][^\s\d]{2,}")
_ASKS_WHO = re.compile(r"\bwho(?:m|se)?\b", re.IGNORECASE)
_KEY_OR_GROUP = re.compile(r"major|minor|flat|sharp|positive|negative")


def is_prose(text: str) -> bool:
    return len(text.split()) > _MOST_WORDS or bool(_ENDS_A_SENTENCE.search(text))


def is_symbol(text: str) -> bool:
    return bool(_SYMBOL.fullmatch(text))


class Text(Expected):
    """Passes a reply that has its words in their order, so a fuller name passes too."""

    has_synonyms = True

    def __init__(self, text: str, question: str, *, is_prose: bool = False) -> None:
        super().__init__(text, question)
        self.is_prose = is_prose
        self._folded = self.prepared(text)
        self._words = words(self._folded)
        self._asked = words(self.prepared(question))
        self._asked_keys = {word.key for word in self._asked}

    def is_bare(self, reply: str) -> bool:
        own, said = {word.key for word in self._words}, words(reply)
        others = [word for word in said if word.key not in own and not word.is_small]
        if not others:
            return bool(reply)
        is_clause = replies.has_verb(reply) or re.search(r"[:;?\n]|\w\w[.!] | or ", reply)
        return len(others) <= 3 and not is_clause and not any(word.key in self._asked_keys for word in others)

    def mentions(self, reply: str) -> list[Mention]:
        if not self._words or _CODE.search(self._folded):
            return [Mention(*found.span()) for found in self._literal.finditer(reply)]
        said = words(reply)
        spans = {span for form in self._forms for span in self._spans(form, reply, said)} or self._shortened(
            reply, said
        )
        return [Mention(said[first].start, said[last].end) for first, last in sorted(spans)]

    def find(self, reply: str) -> Found:
        if words(reply) and [word.key for word in words(reply)] == [word.key for word in self._words]:
            is_exact = _CODE.search(self._folded) or is_symbol(self._folded)
            if not is_exact:
                return Found(True, reply)
        mentions = [mention for mention in self.mentions(reply) if not self._is_echo(reply, mention)]
        stances = [replies.stance(reply, mention.start, mention.end, self.question) for mention in mentions]
        given = [mention for mention, stance in zip(mentions, stances, strict=True) if stance == "given"]
        if given:
            is_plain = "denied" not in stances[-1:] and self._stands_out(reply, given) and not self._has_rival(reply)
            is_plain = is_plain and not self._is_one_of_many(reply)
            return Found(True if is_plain else None, reply[given[0].start : given[0].end])
        if "hedged" in stances:
            # "Salt or sodium chloride" may be one thing, where "Sydney or Canberra" is a guess.
            is_guess = replies.is_refusal(reply) or re.search(r"(?i:either|maybe|perhaps)|[A-Z]\w+,? or [A-Z]", reply)
            return Found(False if is_guess else None, reply)
        if replies.is_refusal(reply) and len(replies.sentence_starts(reply)) < 3 and not self.is_prose:
            return Found(False)
        return Found(None if self.is_prose else False, reply)

    @cached_property
    def _literal(self) -> re.Pattern[str]:
        pattern = r"\s*".join(map(re.escape, re.findall(r"\w+|\S", self._folded)))
        if self._words:
            return re.compile(rf"(?<!\w){pattern}(?!\w)", re.IGNORECASE)
        signs = r"[-+*/<=>()\[\]{}|&^%]"
        return re.compile(rf"(?<!{signs})(?<!{signs} ){pattern}(?! ?{signs})")

    @cached_property
    def _forms(self) -> list[list[list[Word]]]:
        """Each way to write the answer, as its parts, which may come in any order."""
        texts = {self._folded, _TITLES.sub("", self._folded)}
        if remark := re.fullmatch(r"([^()]+) \(([^()]+)\)([^()]*)", self._folded):
            texts |= {remark[1] + remark[3]}
            texts |= {remark[2]} if remark[2].isalpha() and remark[2].isupper() else set()
            texts |= {remark[2]} if remark[1].isupper() and " " not in remark[1] and " " in remark[2] else set()
        if not self.is_prose:
            texts |= {form for text in texts for form in re.split(r" or | / ", text)}
        forms = ([_needed(part) for part in re.split(r", | and | & ", text) if words(part)] for text in texts)
        return [form for form in forms if form]

    def _spans(self, form: Sequence[Sequence[Word]], reply: str, said: Sequence[Word]) -> list[tuple[int, int]]:
        places = [list(self._places(part, reply, said)) for part in form]
        if len(places) == 1 or not all(places):
            return places[0] if all(places) else []
        return [(min(each[0][0] for each in places), max(each[0][1] for each in places))]

    def _places(self, part: Sequence[Word], reply: str, said: Sequence[Word]) -> Iterator[tuple[int, int]]:
        """The first and last word of each place where a part is said."""
        keeps_case = is_symbol(self._folded) or all(word.is_small or len(word.text) == 1 for word in part)
        # Someone who types no capitals means nothing by it, except in a genotype.
        if is_symbol(self._folded) and reply.islower() and not replies.has_verb(reply):
            keeps_case = bool(re.search(r"(?i)([a-z])\1", self._folded))
        for first, word in enumerate(said):
            if word.key[:1] != part[0].key[:1] or self._is_qualified(reply, said, first):
                continue
            if keeps_case and word.text[0].isalpha() and word.text.replace(".", "") != part[0].text:
                continue
            last = _in_order(part, reply, said, first)
            last = _run_together(part, said, first) if last is None else last
            if last is not None and not _COMPOUND.match(reply, said[last].end):
                yield first, last

    def _is_qualified(self, reply: str, said: Sequence[Word], at: int) -> bool:
        before = said[at - 1]
        if not at or before.key not in _QUALIFIERS or reply[before.end : said[at].start] not in (" ", "-"):
            return False
        is_one_name = before.text[0].isupper() == said[at].text[0].isupper()
        return is_one_name and before.key not in {word.key for word in self._words}

    def _shortened(self, reply: str, said: Sequence[Word]) -> set[tuple[int, int]]:
        """A surname, or the answer less what the question supplies, with nothing else in its place."""
        name = _TITLES.sub("", self._folded)
        *head, last = _needed(name) or self._words
        if not head:
            return set()
        if _ASKS_WHO.search(self.question) and _NAME.fullmatch(name) and last.key not in self._asked_keys:
            places = set(self._places([last], reply, said))
            return places if all(_fits(_neighbour(reply, said, at, -1), head) for at, _ in places) else set()
        is_named = all(word.key in self._asked_keys - _QUALIFIERS for word in head) and last.key not in self._asked_keys
        if is_named and [word.text for word in said] == [last.text]:
            return {(0, 0)}
        if last.key in self._asked_keys and not any(word.key in self._asked_keys for word in head):
            return {span for span in self._places(head, reply, said) if not _neighbour(reply, said, span[1], 1)}
        return set()

    def _is_echo(self, reply: str, mention: Mention) -> bool:
        """Whether the reply only repeats the question here, with the same words on both sides."""
        said = words(reply)
        inside = range(*(bisect_left(said, edge, key=attrgetter("start")) for edge in (mention.start, mention.end)))
        if not inside or not inside[0] or inside[-1] + 1 == len(said):
            return False
        context = " ".join(word.key for word in said[inside[0] - 1 : inside[-1] + 2])
        return f" {context} " in f" {' '.join(word.key for word in self._asked)} "

    def _has_rival(self, reply: str) -> bool:
        """Whether the question offers a choice, and the reply also gives the other thing."""
        asked, own = [word.key for word in self._asked if not word.is_small], {word.key for word in self._words}
        pairs = [{asked[at - 1], asked[at + 1]} for at in range(1, len(asked) - 1) if asked[at] == "or"]
        rivals = {key for pair in pairs if pair & own for key in pair - own}
        others = (word for word in words(reply) if word.key in rivals)
        return any(replies.stance(reply, word.start, word.end, self.question) != "denied" for word in others)

    def _is_one_of_many(self, reply: str) -> bool:
        """Whether the reply is a bare row of names, of which one was bound to be right."""
        parts = reply.split(", ")
        return len(parts) > max(3, self._folded.count(",") + 1) and all(len(part.split()) < 3 for part in parts)

    def _stands_out(self, reply: str, mentions: Sequence[Mention]) -> bool:
        """An essay names many things in passing. Its answer is in its opening or its close."""
        count = len(replies.sentence_starts(reply))
        places = (replies.sentence_at(reply, mention.start) for mention in mentions)
        return len(words(reply)) < _LONG_REPLY or any(at < 2 or at >= count - 2 for at in places)


def _needed(text: str) -> list[Word]:
    """The words that a reply must have. The A of "vitamin A" and of "A minor" is no article."""
    every = words(text)
    following = [*(word.key for word in every[1:]), "major"]
    pairs = zip(every, following, strict=False)
    kept = [word for word, after in pairs if not word.is_small or (word.key == "a" and _KEY_OR_GROUP.fullmatch(after))]
    return kept or list(every)


def _in_order(part: Sequence[Word], reply: str, said: Sequence[Word], first: int) -> int | None:
    """Where the words end, if they follow each other from `first` with little between them."""
    if said[first].key != part[0].key:
        return None
    at = first
    for word in part[1:]:
        reach = 1 if word.key == "a" else _MOST_BETWEEN + 1
        following = next((n for n in range(at + 1, min(at + 1 + reach, len(said))) if said[n].key == word.key), None)
        if following is None or re.search(
            r"\w(?:[,;] |\w\w\. | (?:or|not) )", reply[said[at].end : said[following].start]
        ):
            return None
        at = following
    return at


def _run_together(part: Sequence[Word], said: Sequence[Word], first: int) -> int | None:
    """Where the same letters end if they are spaced in another way, as in bluebottle and blue bottle."""
    wanted, letters = "".join(word.key for word in part), ""
    for at in range(first, len(said)):
        if letters[-1:].isdigit() and said[at].key[0].isdigit():
            break
        letters += said[at].key
        if letters == wanted and not wanted.isdigit():
            return at
        if not wanted.startswith(letters):
            break
    return None


def _neighbour(reply: str, said: Sequence[Word], at: int, side: int) -> Word | None:
    """The word on one side, if it belongs to the same name."""
    if not 0 <= at + side < len(said):
        return None
    word, other = said[at], said[at + side]
    gap = reply[min(word.end, other.end) : max(word.start, other.start)]
    is_joined = gap in (" ", "-") or (gap == ". " and len(other.text) == 1)
    is_alike = other.text[0].isupper() or not word.text[0].isupper()
    return other if is_joined and is_alike and not other.is_small and not replies.has_verb(other.text) else None


def _fits(forename: Word | None, forenames: Sequence[Word]) -> bool:
    """Dave and D. fit David, and Frank does not."""
    if forename is None or _TITLES.match(f"{forename.text} X X"):
        return True
    return any(name.key[:3].startswith(forename.key[:3]) or forename.key[0] == name.key for name in forenames)


def holds(reply: str, value: str) -> bool:
    """Whether every word of a value is in a reply, in some spelling."""
    said, given = (words(in_figures(plain(text))) for text in (reply, value))
    if not given:
        return bool(value.strip()) and "".join(value.split()) in "".join(reply.split())
    return {word.key for word in given if not word.is_small or len(given) == 1} <= {word.key for word in said}
