"""What is left to do for each unit, given what the sink holds and which models have stopped."""

from karenina.engine.messages import Loan, Packed, RowLine
from karenina.engine.sink import Sink
from karenina.grading.history import History
from karenina.grading.rows import crashed_row
from karenina.grading.subject import Subject
from karenina.schemas.run.answer import Answer
from karenina.schemas.run.setup import Setup


class Agenda:
    def __init__(self, setup: Setup, questions: dict[int, Packed], sink: Sink) -> None:
        self._setup, self._questions, self._sink, self._manifest = setup, questions, sink, sink.ledger.manifest
        self.stopped: dict[int, str] = {}
        """Why each seat's model is called no more."""
        self.deferred: set[int] = set()
        """The pending triples that wait for the next resume."""

    def answerer_of(self, unit: int) -> int:
        return self._manifest.place(unit).answerer

    def has_work(self, unit: int) -> bool:
        if self._sink.ledger.has_answer(unit):
            return bool(self._live_triples(unit))
        # Answers go on when a judge has stopped, and wait in the journal for it.
        return self.answerer_of(unit) not in self.stopped and bool(self._open_triples(unit))

    def loan(self, unit: int, *, suspect: bool) -> Loan:
        place, triples = self._manifest.place(unit), self._live_triples(unit)
        return Loan(
            unit,
            place,
            self._questions[place.question],
            triples,
            self._sink.answer_of(unit),
            {judge: rows for judge, triple in triples.items() if any(rows := self._sink.history_of(triple))},
            suspect=suspect,
        )

    def condemn(self, unit: int) -> None:
        """Give a unit that kills its lane a final, unscored row for each judge."""
        place, line = self._manifest.place(unit), self._sink.answer_of(unit)
        question = self._questions[place.question]
        subject = Subject(self._setup, question.unpack(), place, question.fingerprint)
        answer = Answer.from_line(line) if line else None
        for judge, triple in self._sink.ledger.open_triples(unit).items():
            row = crashed_row(subject, self._setup.judges[judge], answer)
            row = History.from_lines(*self._sink.history_of(triple)).merged(row, self._setup)
            self._sink.add_row(RowLine(triple, row.outcome, self._sink.ledger.digests[unit], row.to_line()))

    def _open_triples(self, unit: int) -> dict[int, int]:
        triples = self._sink.ledger.open_triples(unit)
        return {j: triple for j, triple in triples.items() if triple not in self.deferred} if self.deferred else triples

    def _live_triples(self, unit: int) -> dict[int, int]:
        triples, judges = self._open_triples(unit), self._setup.judges
        return {judge: triple for judge, triple in triples.items() if judges[judge].number not in self.stopped}
