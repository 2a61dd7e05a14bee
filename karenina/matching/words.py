"""Answers in words: names, terms and sentences, lettered options, classes, yes or no, and lists of items."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from operator import attrgetter
from string import ascii_uppercase

from karenina.matching import replies
from karenina.matching.numbers import figures
from karenina.matching.replies import Expected, Found, Mention, Word, in_figures, keys, narrowed, plain, words

IN_ORDER = re.compile(
    r"\b(sort(?! of)|sorted|rank|arrange|respectively|chronological\w*|alphabetical\w*|ascending|descending|"
    r"coordinates|from \w+est to|in (?!any )(\w+ )?order(?! to\b| (?-i:[A-Z]))|in sequence|"
    r"(order|sequence) (of(?! magnitude)|the|these|them))\b",
    re.IGNORECASE,
)
"""Finds that a question asks for its items in an order."""

_LONGEST_TERM = 6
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
    return len(text.split()) > _LONGEST_TERM or bool(_ENDS_A_SENTENCE.search(text))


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


class ListedText(Text):
    """An item of a list. A reply to a list is put in figures, so "Two and a Half Men" may have become "2.5 Men"."""

    def mentions(self, reply: str) -> list[Mention]:
        return super().mentions(reply) or (self._in_figures.mentions(reply) if self._in_figures else [])

    @cached_property
    def _in_figures(self) -> Text | None:
        text = figures(self.text)
        return None if text == self._folded else Text(text, self.question, is_prose=self.is_prose)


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
