"""Answers of several items: all of them, or any one."""

import re
from collections.abc import Sequence

from karenina.matching import replies
from karenina.matching.expected import Expected, Found, Mention
from karenina.matching.numbers import figures
from karenina.matching.words import keys, plain, words

_SEPARATOR = re.compile(r"[,;\n|]|\b(?:and|or|then)\b|&")
_BULLET = re.compile(r"^ *(?:[-*•]|\d{1,2}[.)]) +", re.MULTILINE)
_LEAD_IN = re.compile(r": |\b(?:so|therefore|thus|gives|yields|get)\b|^(?:In|For|With|Of) [\w ]+, ")
_HOURS_AND = re.compile(r"(hours?),? (?:and )?(?=\d+ minute)")
_MOST_WORDS = 3


class AnyAccepted(Expected):
    """Passes a reply that any one of the accepted answers passes."""

    def __init__(self, accepted: Sequence[Expected], question: str) -> None:
        super().__init__(" or ".join(item.text for item in accepted), question)
        self.accepted = accepted
        self.has_synonyms = any(item.has_synonyms for item in accepted)
        self.is_prose = 2 * sum(item.is_prose for item in accepted) >= len(accepted)

    def prepared(self, reply: str) -> str:
        return plain(reply)

    def is_bare(self, reply: str) -> bool:
        return any(item.is_bare(item.prepared(reply)) for item in self.accepted)

    def mentions(self, reply: str) -> list[Mention]:
        return sorted(mention for item in self.accepted for mention in item.mentions(reply) if mention.is_right)

    def find(self, reply: str) -> Found:
        findings = []
        for item in self.accepted:
            if (found := item.find(item.prepared(reply))).verdict:
                return found
            # That a reply lacks one long wording, among short ones, leaves nothing open.
            findings.append(found._replace(verdict=False) if item.is_prose and not self.is_prose else found)
        sides = re.split(r",? or ", reply)
        if 1 < len(sides) < 5 and all(self.find(side).verdict for side in sides):
            return Found(True, reply)
        is_open = self.is_prose or any(found.verdict is None for found in findings)
        return Found(None if is_open else False, next((found.value for found in findings if found.value), None))


class EveryItem(Expected):
    """Passes a reply that lists every item and no other."""

    def __init__(self, items: Sequence[Expected], question: str, *, is_ordered: bool) -> None:
        super().__init__("; ".join(item.text for item in items), question)
        self.items, self.is_ordered = items, is_ordered
        # Words that the question hands over to be sorted have no synonyms.
        self.has_synonyms = any(item.has_synonyms for item in items) and not set(keys(self.text)) <= set(keys(question))
        self.is_prose = any(item.is_prose for item in items)

    def __str__(self) -> str:
        return f"{self.text} {'in order' if self.is_ordered else 'in any order'}"

    def prepared(self, reply: str) -> str:
        # Among items, "2 hours, 30 minutes" is two of them, unless an expected one has both.
        is_one = any(_HOURS_AND.search(item.text) for item in self.items)
        text = _BULLET.sub("", figures(reply if is_one else _HOURS_AND.sub(r"\1; ", reply)))
        # Among items, 3,5 is two of them, unless the expected ones have commas of their own.
        return text if re.search(r"\d,\d", self.text) else re.sub(r"(?<=\d),(?=-?\d(?!\d\d\b))", ", ", text)

    def is_bare(self, reply: str) -> bool:
        own = set(keys(self.text))
        others = [key for key in keys(reply) if key not in own]
        is_clause = others and (replies.has_verb(reply) or re.search(r"[:?]|\w\w[.!] ", reply))
        return (
            bool(reply) and len(others) <= _MOST_WORDS and not is_clause and set(others).isdisjoint(keys(self.question))
        )

    def mentions(self, reply: str) -> list[Mention]:
        """A place of its own for each item, in the items' order. Empty if one is missing."""
        taken: dict[int, Mention] = {}
        # The longest choose first, so that "York" does not take the place of "New York".
        for at, item in sorted(enumerate(self.items), key=lambda pair: -len(pair[1].text)):
            free = (
                mention
                for mention in item.mentions(reply)
                if mention.is_right
                and replies.stance(reply, mention.start, mention.end, self.question) != "denied"
                and not any(mention.start < other.end and other.start < mention.end for other in taken.values())
            )
            if (mention := min(free, key=lambda mention: mention.end - mention.start, default=None)) is None:
                return []
            taken[at] = mention
        return [taken[at] for at in range(len(self.items))]

    def find(self, reply: str) -> Found:
        # Working may name the items many times. The last sentence that has them all is the answer.
        sentences = replies.sentences(reply)[:-12:-1]
        parts = [*(part for sentence in sentences for part in (_LEAD_IN.split(sentence)[-1], sentence)), reply]
        text, mentions = next(((part, found) for part in parts if (found := self.mentions(part))), (reply, []))
        if not mentions:
            return Found(None if self.is_prose else False, None if replies.is_refusal(reply) else reply)
        in_place = sorted(mentions)
        if (self.is_ordered and mentions != in_place) or _has_another_item(text, in_place):
            return Found(False if len(replies.sentence_starts(text)) == 1 or self.is_bare(text) else None, text.strip())
        return Found(True, text[in_place[0].start : in_place[-1].end])


def _has_another_item(text: str, mentions: Sequence[Mention]) -> bool:
    """Whether something as short as an item stands in the same row as those that were found."""
    marked = text
    for mention in reversed(mentions):
        marked = f"{marked[: mention.start]}\0{marked[mention.end :]}"
    marked = re.sub(r"\([^()\0]*\)", "", marked)
    first, last = marked.index("\0"), marked.rindex("\0")
    # After "a and b", or "a, b", a comma and a phrase in small letters begin a remark.
    remark = r"|^\0,(?! and)" if re.search(r"(?:\band|&) \W*$", marked[:last]) else r"|, (?!and|or)[a-z]+ [a-z]"
    after = re.split(rf"[.!?]|\n\n{remark}", marked[last:].replace('"', ""))[0] or "\0"
    row = re.split(r"[:.!?]\s|\n\n", marked[:first])[-1] + marked[first:last] + after
    pieces = _SEPARATOR.split(row)
    if len(pieces) == 1 and not replies.has_verb(row):
        pieces = row.split()
    if "\0" not in pieces[0] and len(pieces) > 1 and replies.has_verb(pieces[1]):
        pieces = pieces[1:]  # An opening such as "Well," is no item.
    for at, piece in enumerate(pieces):
        # The first item may close a clause, as in "They are pink".
        own = re.split(r"\b(?:is|are|were|include)\b", piece)[-1] if not at else piece
        count = sum(not word.is_small and word.key not in ("respectively", "order", "that") for word in words(own))
        if "\0" not in piece and 0 < count <= _MOST_WORDS and not replies.has_verb(own):
            return True
    return False
