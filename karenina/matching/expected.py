"""What every kind of expected answer has in common."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

from karenina.matching import replies
from karenina.matching.words import in_figures, keys, plain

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
        finals = replies.final_answers(plain(reply := _ends_of(reply)))
        for text in map(
            self.prepared, [reply] if len(finals) != 1 else [*finals, replies.first_clause(finals[0]), reply]
        ):
            if self.is_bare(text):
                return self.find(text)
        return None

    def read(self, reply: str) -> Found:
        """What any reply gives. Its last word on the matter counts."""
        if found := self.unmistakable(reply):
            return found
        text = plain(reply := _ends_of(reply))
        finals = replies.final_answers(text)
        part = finals[-1] if finals else replies.after_announcement(text) or replies.after_retraction(text)
        if part is None:
            return self.find(self.prepared(reply))
        for stretch in map(self.prepared, (replies.first_clause(part), part)):
            found = self.find(stretch)
            if found.verdict or (found.value and (self.is_bare(stretch) or not self.has_synonyms)):
                return found
        whole = self.find(self.prepared(reply))
        return Found(None, whole.value) if whole.verdict else whole

    def settle(self, reply: str, mentions: Sequence[Mention]) -> Found:
        """The verdict on the one value that a reply stands by, among all that it mentions."""
        stances = {mention: replies.stance(reply, mention.start, mention.end, self.question) for mention in mentions}
        given = [mention for mention in mentions if stances[mention] != "denied"]
        if not given:
            return Found(False)
        leading = narrowed(given, lambda mention: not replies.is_aside(reply, mention.start))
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
        first, sentences = replies.sentence_at(reply, mentions[0].start), replies.sentences(reply)
        unanswered = _stems(self.question) - _stems("".join(sentences[: first + 1]))
        places = {mention: replies.sentence_at(reply, mention.start) for mention in mentions}
        return [mention for mention, at in places.items() if at == first or unanswered & _stems(sentences[at])]


def _stems(text: str) -> set[str]:
    return {key[:3] for key in keys(text) if key.isalpha() and key not in _ASKING}


def _ends_of(reply: str) -> str:
    """A very long reply is read at its start and its end, where answers are."""
    return reply if len(reply) <= 2 * _END else f"{reply[:_END]}\n\n{reply[-_END:]}"


def narrowed(mentions: Sequence[Mention], keep: Callable[[Mention], object]) -> list[Mention]:
    """The mentions that `keep` takes, or all of them if it takes none."""
    return [mention for mention in mentions if keep(mention)] or list(mentions)


def _in_sentence_of(one: Mention, reply: str, mentions: Sequence[Mention]) -> list[Mention]:
    sentence = replies.sentence_at(reply, one.start)
    return [mention for mention in mentions if replies.sentence_at(reply, mention.start) == sentence]


def _conclusion(reply: str, mentions: Sequence[Mention]) -> list[Mention]:
    """The mentions with which a piece of working ends. A reply that shows none puts its answer first."""
    last = _in_sentence_of(mentions[-1], reply, mentions)
    sentence = replies.sentence_at(reply, last[0].start)
    if "=" not in reply and not _CONCLUSION.search(replies.sentences(reply)[sentence]):
        return []
    equals = reply.rfind("=", last[0].start, last[-1].start)
    return [mention for mention in last if mention.start > equals]
