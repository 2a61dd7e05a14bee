"""Answers that are chosen or listed: lettered options, classes, yes or no, and lists of items."""

import re
from collections.abc import Mapping, Sequence
from string import ascii_uppercase

from karenina.matching import replies
from karenina.matching.numbers import figures
from karenina.matching.replies import Expected, Found, Mention, keys, narrowed, plain, words

Choices = dict[str, str]
"""Each option's text, by its label."""

TRUTHS = {"yes": True, "true": True, "no": False, "false": False}

_MARKER = re.compile(r"(?:^|(?<=[\s?:]))[(\[]?([A-Za-z])(?:[)\]]|[.:](?=\s))\s*")
_MOST_RUNS = 5
_LABELLED = re.compile(
    r"(?:(?:option|choice|answer):? )?[(\[]?(\w)(?:[)\].:]+\s*(.*)| - (.*)| \((.*)\)\.?)?", re.IGNORECASE | re.DOTALL
)
_LABEL_IN_TEXT = re.compile(
    r"(?<![\w)])\((\w)\)|\b(?i:option|choice|letter) (\w)\b|^(\w)[.):] "
    # A capital that opens a sentence may be an article, and one after a noun part of a name, as in vitamin C.
    r"|(?:(?<=\bis )|(?<='s )|(?<=\bbe )|(?<=\bor )|(?<=\band )|(?<=\bnot )|(?<=[:,] )"
    r"|(?<=choose )|(?<=pick )|(?<=with )|(?<=oth ))"
    r"(?!I [a-z]|A (?!and|or|is|because)[a-z])([A-Z])(?![\w'+-]|\.\w)|^([A-Z])(?= (?:is|and|or|because)\b|,|$)",
    re.MULTILINE,
)
# A word that stands by itself, and does not answer a question that the reply has put to itself.
_YES_OR_NO = re.compile(
    r"(?<!\? )\b(?:(?P<denial>not )?(?P<word>true|false|yes|no)|yep|yeah|nope)"
    r"(?= ?(?:[-.,;:!)\"\n]|$|or\b|it\b|because\b))(?!-\w)",
    re.IGNORECASE,
)
_AUXILIARIES = frozenset(keys("is are was were do does did can could has have will would should it"))


def choices_in(text: str) -> Choices:
    """Options written into a text, as in "A) Rome B) Lima"."""
    markers = list(_MARKER.finditer(text))
    on_own_lines = [
        found for found in markers if not text[max(0, found.start() - 4) : found.start()].rpartition("\n")[2].strip()
    ]
    return _longest_run(text, on_own_lines) or _longest_run(text, markers)


def _longest_run(text: str, markers: list[re.Match[str]]) -> Choices:
    runs: list[list[re.Match[str]]] = []
    for found in markers:
        if found[1] in "Aa":
            runs.append([found])
        for run in runs[-_MOST_RUNS:]:
            # The same brackets each time, so that the end of "vitamin B." opens no option.
            if ord(found[1]) == ord(run[-1][1]) + 1 and _style(found) == _style(run[0]):
                run.append(found)
    run = max(reversed(runs), key=len, default=[])
    if len(run) < 2:
        return {}
    ends = [*(found.start() for found in run[1:]), len(text)]
    texts = (text[found.end() : end].partition("\n")[0].strip(" ,;") for found, end in zip(run, ends, strict=True))
    return dict(zip(ascii_uppercase, texts, strict=False))


def _style(marker: re.Match[str]) -> str:
    return marker[0].replace(marker[1], "").strip()


def by_label(text: str, choices: Mapping[str, str]) -> str | None:
    """The option that all of a text names by its label, as "(b)" and "B) Lima" do."""
    if (named := _LABELLED.fullmatch(text)) and (label := named[1].upper()) in choices:
        rest = named[2] or named[3] or named[4]
        return label if not rest or _folded(rest) == _folded(choices[label]) else None
    return None


def by_text(text: str, choices: Mapping[str, str]) -> str | None:
    """The one option whose content is all of a text."""
    same = [label for label, option in choices.items() if option == text]
    same = same or [label for label, option in choices.items() if _folded(option) == _folded(text)]
    return same[0] if len(same) == 1 else None


def several_labels(text: str, choices: Mapping[str, str]) -> list[str]:
    """The labels of "A and C" or of "AC", if the text has nothing else."""
    several = sorted(set(re.findall(r"[^\s,;.|&/\[\]()\"']+", text.upper())) - {"AND"})
    if len(several) == 1 and text.isupper() and len(set(text)) == len(text):
        several = sorted(text)
    return several if len(several) > 1 and all(label in choices for label in several) else []


def _folded(text: str) -> str:
    return " ".join(figures(text).casefold().split()).rstrip(".")


class Choice(Expected):
    """Passes the right options, by label or by content. A class, such as "maybe", is its own label."""

    def __init__(self, right: Sequence[str], question: str, labels: Sequence[str]) -> None:
        super().__init__(" and ".join(right), question)
        self._right, self.labels = set(right), labels
        written = dict(re.findall(r"^(\w+)\. (.+)$", question, re.MULTILINE)) | choices_in(question)
        self._choices = {label: written.get(label, label) for label in labels}

    def __str__(self) -> str:
        return f"{self.text} of {', '.join(self.labels)}"

    def prepared(self, reply: str) -> str:
        return figures(reply) if "\\" in reply or "$" in reply else plain(reply)

    def is_bare(self, reply: str) -> bool:
        return bool(self._named(reply))

    def mentions(self, reply: str) -> list[Mention]:
        return [Mention(*span, label in self._right) for span, label in self._places(reply).items()]

    def find(self, reply: str) -> Found:
        if named := self._named(reply):
            return Found(set(named) == self._right, ", ".join(named))
        places = self._places(reply)
        if not places:
            # The reply may give an option in its own words.
            return Found(False if replies.is_refusal(reply) else None)
        given = {label for span, label in places.items() if replies.stance(reply, *span, self.question) != "denied"}
        if len(self._right) > 1:
            return Found(None if given > self._right else given == self._right, ", ".join(sorted(given)) or None)
        first = replies.sentences(reply)[0].strip()
        opening = self._named(first) or self._named(first.partition(". ")[0])
        # A reply that goes through the options in order has not chosen the first.
        if opening and (opening[0] != self.labels[0] or len(given) < len(self.labels)):
            return Found(set(opening) == self._right, ", ".join(opening))
        if len(given) > 2 and not re.search(r"(?i)\b(?:so|therefore|thus|hence)\b", reply):
            return Found(None)
        found = super().find(reply)
        return found._replace(value=given.pop()) if len(given) == 1 else found

    def _named(self, reply: str) -> list[str]:
        label = by_label(reply, self._choices) or by_text(reply, self._choices)
        return [label] if label else several_labels(reply, self._choices)

    def _places(self, reply: str) -> dict[tuple[int, int], str]:
        """The label for each place that names an option. Contents count only in a reply without labels."""
        named = {found.span(): "".join(found.groups("")).upper() for found in _LABEL_IN_TEXT.finditer(reply)}
        if places := {span: label for span, label in named.items() if label in self._choices}:
            return places
        # Longest first, so that "not guilty" is not also "guilty".
        contents = {self.prepared(text).rstrip(".").lower(): label for label, text in self._choices.items()}
        pattern = "|".join(map(re.escape, sorted(filter(None, contents), key=len, reverse=True)))
        matches = re.finditer(rf"(?<![\w.-])(?:{pattern})(?!\w|[.,/]\d)", reply, re.IGNORECASE)
        return {found.span(): contents[found[0].lower()] for found in matches if found[0].lower() in contents}


class YesOrNo(Expected):
    def __init__(self, truth: bool, question: str) -> None:
        super().__init__("yes" if truth else "no", question)
        self._truth = truth

    def prepared(self, reply: str) -> str:
        return figures(reply)

    def is_bare(self, reply: str) -> bool:
        return reply.lower().strip(" .!\"'") in TRUTHS

    def mentions(self, reply: str) -> list[Mention]:
        def says_yes(found: re.Match[str]) -> bool:
            return TRUTHS[found["word"].lower()] != bool(found["denial"]) if found["word"] else found[0][0] in "Yy"

        return [Mention(*found.span(), says_yes(found) == self._truth) for found in _YES_OR_NO.finditer(reply)]

    def find(self, reply: str) -> Found:
        mentions = self.mentions(reply)
        if not mentions:
            return self._restated(reply)
        opening = mentions[0]
        if not opening.start and not re.match(r"\W+(?:or|and) ", reply[opening.end :]):
            return Found(opening.is_right, reply[: opening.end])
        found = self.settle(reply, narrowed(mentions, lambda mention: mention.start > reply.rfind(" but ")))
        return found if found.value else Found(None)

    def _restated(self, reply: str) -> Found:
        """To "Is ice cold?", the reply "Ice is cold" says yes, and "Ice is not cold" says no."""
        if replies.is_refusal(reply):
            return Found(False)
        first = re.sub(r" \([^()]*\)|;.*", "", replies.sentences(reply)[0])
        asked, said = ([key for key in keys(text) if key not in _AUXILIARIES] for text in (self.question, first))
        affirmed = [key for key in said if key not in ("not", "isnt", "arent", "doesnt", "dont", "cannot", "cant")]
        if not asked or affirmed != asked:
            return Found(None)
        return Found((said == asked) == self._truth, "yes" if said == asked else "no")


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
