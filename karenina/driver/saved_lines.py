"""The lines of a saved run's logs, read in order to decide which of them no longer count."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from karenina.schemas.results import Outcome
from karenina.schemas.run.answer import Answer
from karenina.schemas.run.manifest import Manifest
from karenina.schemas.verification import VerificationResult
from karenina.storage.journal.checksums import mark_of, verified
from karenina.storage.journal.heads import AnswerHead, RowHead, read_head
from karenina.storage.journal.journal import Journal
from karenina.storage.journal.log import Log


@dataclass
class SavedLines:
    """Setting a line aside changes no log. It takes effect, all at once, when the state that lists it is written."""

    journal: Journal
    manifest: Manifest
    aside: set[str]

    def stored(self, log: Log) -> Iterator[bytes]:
        lines = (line for _, line in log.lines(0, log.size()) if line.strip())
        return (line for line in lines if not self.aside or mark_of(line) not in self.aside)

    def answers(self) -> Iterator[tuple[int, Answer]]:
        return ((unit, Answer.from_line(line)) for unit, line in self._answer_lines())

    def rows(self) -> Iterator[tuple[int, VerificationResult]]:
        return ((triple, VerificationResult.model_validate_json(line)) for triple, _, line in self._row_lines())

    def set_aside(self, units: Collection[int], triples: Collection[int] = ()) -> int:
        """Of `units` the answer and every row, and of `triples` the rows. Returns how many final rows that was."""
        marks, final = [mark_of(line) for unit, line in self._answer_lines() if unit in units], set()
        for triple, head, line in self._row_lines():
            if triple in triples or self.manifest.split(triple)[0] in units:
                marks.append(mark_of(line))
                if head.outcome is not Outcome.PENDING:
                    final.add(triple)
        self.aside.update(marks)
        return len(final)

    def _answer_lines(self) -> Iterator[tuple[int, bytes]]:
        for line in self.stored(self.journal.answers):
            head = read_head(verified(line) or b"", AnswerHead)
            if head and (unit := self.manifest.find_unit(head.unit)) is not None:
                yield unit, line

    def _row_lines(self) -> Iterator[tuple[int, RowHead, bytes]]:
        for line in self.stored(self.journal.rows):
            head = read_head(verified(line) or b"", RowHead)
            if head and (triple := self.manifest.find_triple(head.task_key)) is not None:
                yield triple, head, line
