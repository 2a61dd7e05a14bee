"""An index of a journal: how each triple stands, and where its row and its answer lie."""

from array import array
from collections.abc import Iterable, Iterator
from itertools import compress, count

from karenina.schemas.results.outcome import Outcome
from karenina.schemas.run.manifest import Manifest
from karenina.storage.journal.checksums import mark_of, verified
from karenina.storage.journal.heads import AnswerHead, RowHead, read_head
from karenina.storage.journal.log import Log, Span


class _Spans:
    def __init__(self, size: int) -> None:
        self._starts, self._lengths = array("q", [0]) * size, array("q", [0]) * size

    def __getitem__(self, index: int) -> Span | None:
        return Span(self._starts[index], self._lengths[index]) if self._lengths[index] else None

    def __setitem__(self, index: int, span: Span) -> None:
        self._starts[index], self._lengths[index] = span

    def items(self) -> Iterator[tuple[int, Span]]:
        for index in compress(count(), self._lengths):
            yield index, Span(self._starts[index], self._lengths[index])


class Ledger:
    """The first final row of a triple wins, as does the first answer of a unit. A pending row only says why."""

    def __init__(self, manifest: Manifest, set_aside: Iterable[str] = ()) -> None:
        self.manifest, self._set_aside = manifest, frozenset(set_aside)
        self.final = bytearray(len(manifest.planned))
        self.rows = _Spans(len(manifest.planned))
        self.priors = _Spans(len(manifest.planned))
        """In an extension, the rows that the new ones replace."""
        self.answers = _Spans(manifest.unit_count)
        self.digests = array("q", [0]) * manifest.unit_count
        self.already_read = bytearray(manifest.unit_count)
        """Units whose answer comes with a parse or a verdict."""
        self.rows_end = self.answers_end = 0

    @property
    def completed(self) -> int:
        return self.final.count(1)

    def is_open(self, triple: int) -> bool:
        return bool(self.manifest.planned[triple]) and not self.final[triple]

    def open_triples(self, unit: int) -> dict[int, int]:
        """The triple that each of a unit's judges still owes."""
        first = self.manifest.triple(unit, 0)
        return {judge: first + judge for judge in range(len(self.manifest.judges)) if self.is_open(first + judge)}

    def has_answer(self, unit: int) -> bool:
        return bool(self.digests[unit])

    def note_answer(self, unit: int, digest: int, span: Span, *, needs_reading: bool = True) -> None:
        self.digests[unit], self.answers[unit], self.already_read[unit] = digest, span, not needs_reading

    def note_row(self, triple: int, outcome: Outcome, span: Span) -> None:
        self.rows[triple], self.final[triple] = span, outcome is not Outcome.PENDING

    def follow_answers(self, log: Log, end: int) -> Iterator[tuple[int, AnswerHead]]:
        """Index the answers up to `end`, yielding each new one with its unit."""
        for span, line in log.lines(self.answers_end, end):
            self.answers_end = span.start + span.length
            head = read_head(self._content(line), AnswerHead)
            if head and (unit := self.manifest.find_unit(head.unit)) is not None and not self.has_answer(unit):
                self.note_answer(unit, head.digest, span, needs_reading=head.needs_reading)
                yield unit, head

    def follow_rows(self, log: Log, end: int) -> Iterator[tuple[int, RowHead, bytes]]:
        """Index the rows up to `end`, yielding each one that counts with its triple."""
        for span, line in log.lines(self.rows_end, end):
            self.rows_end = span.start + span.length
            head = read_head(content := self._content(line), RowHead)
            if head and (triple := self.manifest.find_triple(head.task_key)) is not None and self.is_open(triple):
                self.note_row(triple, head.outcome, span)
                yield triple, head, content

    def _content(self, line: bytes) -> bytes:
        """Empty for a line that does not count."""
        return b"" if self._set_aside and mark_of(line) in self._set_aside else verified(line) or b""
