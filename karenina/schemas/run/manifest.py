"""The triples of a run, as a grid. Triples and units are numbers, so an index of millions stays small."""

import random
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple, TypeAlias

from karenina.exceptions import InputError

MAX_TRIPLES = 50_000_000
"""The driver's index of a run takes about 100 bytes a triple."""

TaskKey: TypeAlias = tuple[str, str, str, int | None]
"""Question id, answerer key, judge key, replicate."""

UnitKey: TypeAlias = tuple[str, str, int | None]
"""Question id, answerer key, replicate."""


class Place(NamedTuple):
    """Where a unit lies in the grid."""

    question: int
    answerer: int
    replicate: int | None


class Manifest:
    """Questions by answerers by replicates by judges, less the triples that are skipped."""

    def __init__(
        self, questions: Sequence[str], answerers: Sequence[str], judges: Sequence[str], replicates: int
    ) -> None:
        self.questions, self.answerers, self.judges = list(questions), list(answerers), list(judges)
        self.replicates = replicates
        self.unit_count = len(questions) * len(answerers) * replicates
        if self.unit_count * max(len(judges), 1) > MAX_TRIPLES:
            raise InputError(
                f"the run has more than the limit of {MAX_TRIPLES:,} triples. "
                "Lower replicate_count, or split the questions or the models between several runs."
            )
        self.planned = bytearray(b"\1") * (self.unit_count * len(judges))
        self._question_at = {key: index for index, key in enumerate(questions)}
        self._answerer_at = {key: index for index, key in enumerate(answerers)}
        self._judge_at = {key: index for index, key in enumerate(judges)}

    def __len__(self) -> int:
        return self.planned.count(1)

    def planned_for(self, answerer: int, judge: int) -> int:
        stride = len(self.answerers) * self.replicates * len(self.judges)
        firsts = (self.triple(self._unit_at(0, answerer, replicate), judge) for replicate in range(self.replicates))
        return sum(self.planned[first::stride].count(1) for first in firsts)

    def skip(self, keys: Iterable[TaskKey]) -> None:
        self._mark(keys, 0)

    def keep_only(self, keys: Iterable[TaskKey]) -> None:
        self.planned = bytearray(len(self.planned))
        self._mark(keys, 1)

    def _mark(self, keys: Iterable[TaskKey], planned: int) -> None:
        for key in keys:
            if (triple := self.find_triple(key)) is not None:
                self.planned[triple] = planned

    def find_unit(self, key: UnitKey) -> int | None:
        question, answerer = self._question_at.get(key[0]), self._answerer_at.get(key[1])
        # A run's only replicate has no number, and is the first of a run that has more.
        replicate = key[2] or 1
        if question is None or answerer is None or not 1 <= replicate <= self.replicates:
            return None
        return self._unit_at(question, answerer, replicate - 1)

    def find_triple(self, key: TaskKey) -> int | None:
        unit, judge = self.find_unit((key[0], key[1], key[3])), self._judge_at.get(key[2])
        return None if unit is None or judge is None else self.triple(unit, judge)

    def _unit_at(self, question: int, answerer: int, replicate: int) -> int:
        return (question * len(self.answerers) + answerer) * self.replicates + replicate

    def triple(self, unit: int, judge: int) -> int:
        return unit * len(self.judges) + judge

    def split(self, triple: int) -> tuple[int, int]:
        """A triple's unit and judge."""
        return divmod(triple, len(self.judges))

    def place(self, unit: int) -> Place:
        pair, replicate = divmod(unit, self.replicates)
        question, answerer = divmod(pair, len(self.answerers))
        return Place(question, answerer, replicate + 1 if self.replicates > 1 else None)

    def unit_key(self, unit: int) -> UnitKey:
        question, answerer, replicate = self.place(unit)
        return self.questions[question], self.answerers[answerer], replicate

    def task_key(self, triple: int) -> TaskKey:
        unit, judge = self.split(triple)
        question, answerer, replicate = self.unit_key(unit)
        return question, answerer, self.judges[judge], replicate

    def ordered(self, ordering: str, answerer_ids: Sequence[str], judge_ids: Sequence[str]) -> list[int]:
        """The planned triples in a `task_ordering`. The same run always gets the same order, even at random."""
        if ordering in ("generation_order", "random"):
            pairs = [(q, a) for q in range(len(self.questions)) for a in range(len(self.answerers))]
            triples = list(self._planned_in(pairs, range(len(self.judges))))
            if ordering == "random":
                random.Random(len(triples)).shuffle(triples)
            return triples
        questions, judges = _by_name(self.questions), _by_name(judge_ids)
        runs = [self._planned_in([(q, a) for q in questions], judges) for a in _by_name(answerer_ids)]
        rounds: Iterable[Iterable[int | None]] = runs if ordering == "prefix_cache" else zip_longest(*runs)
        return [triple for batch in rounds for triple in batch if triple is not None]

    def _planned_in(self, pairs: Iterable[tuple[int, int]], judges: Sequence[int]) -> Iterator[int]:
        width = len(self.judges)
        for question, answerer in pairs:
            first = self._unit_at(question, answerer, 0) * width
            for judge in judges:
                triples = range(first + judge, first + self.replicates * width, width)
                yield from filter(self.planned.__getitem__, triples)


def _by_name(names: Sequence[str]) -> list[int]:
    return sorted(range(len(names)), key=names.__getitem__)


def task_id(key: TaskKey) -> str:
    """A task key as text, the way biocypher/karenina writes it."""
    return "\t".join([*key[:3], *([f"rep{key[3]}"] if key[3] else [])])


def parse_task_id(text: str) -> TaskKey:
    # Split from the right, since a question id may hold tabs.
    head, _, last = text.rpartition("\t")
    replicate = int(last[3:]) if last.startswith("rep") and last[3:].isdecimal() else None
    question, answerer, judge = (text if replicate is None else head).rsplit("\t", 2)
    return question, answerer, judge, replicate
