"""The driver's view of a journal: what is durable, counted."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import chain

from karenina.driver.damage import check_row, is_sound
from karenina.driver.tally import Tally
from karenina.schemas.results import Outcome
from karenina.schemas.run.answer import Answer
from karenina.schemas.run.manifest import Manifest
from karenina.schemas.verification.result import VerificationResult
from karenina.storage.journal.checksums import verified
from karenina.storage.journal.heads import AnswerHead, RowHead, read_head
from karenina.storage.journal.journal import Journal, append_all
from karenina.storage.journal.ledger import Ledger
from karenina.storage.journal.log import Log, Span

_NOWHERE = Span(0, 0)
_RESUME = "Resuming does its work again."
_START_AFRESH = "Extend the prior results afresh, with --overwrite."


class Record:
    def __init__(self, journal: Journal, manifest: Manifest, set_aside: Iterable[str] = ()) -> None:
        self.journal, self.ledger, self.tally = journal, Ledger(manifest, set_aside), Tally(manifest)
        self._prior: list[Span | int] = []
        """For each prior row in order: where it lies if it is kept, or else the triple whose new row replaces it."""

    def catch_up(self) -> None:
        """Index a saved run in order to go on with it."""
        self.index()
        with closing(self.journal):
            for triple, span in self.ledger.priors.items():
                if self.ledger.is_open(triple) and not is_sound(self.journal.prior.read(span), check_row):
                    raise self.journal.prior.damaged(span, _START_AFRESH)

    def index(self) -> None:
        """Count all that is stored."""
        self.journal.refresh()
        if not self._prior:
            self._index_prior()
        # Rows are measured first: each is written after its answer, so none is then read without it.
        rows_end = self.journal.rows.size()
        self.follow(self.journal.answers.size(), rows_end)

    def follow(self, answers_end: int, rows_end: int, on_row: Callable[[int, bytes], None] | None = None) -> None:
        for unit, answer in self.ledger.follow_answers(self.journal.answers, answers_end):
            self.tally.add_answer(unit, answer)
        for triple, row, line in self.ledger.follow_rows(self.journal.rows, rows_end):
            self.tally.add_row(triple, row)
            if on_row and self.ledger.final[triple]:
                on_row(triple, line)

    def _index_prior(self) -> None:
        manifest = self.ledger.manifest
        for span, line in self.journal.prior.lines(0, self.journal.prior.size()):
            if not line.strip():
                continue
            # No crash tears this log, and a row that was skipped would be missing from the export.
            if (head := read_head(verified(line) or b"", RowHead)) is None:
                raise self.journal.prior.damaged(span, _START_AFRESH)
            triple = manifest.find_triple(head.task_key)
            if triple is None or not manifest.planned[triple]:
                self._prior.append(span)
                self.tally.keep_row(head)
            else:
                self._prior.append(triple)
                self.ledger.priors[triple], self.tally.before[triple] = span, head.outcome

    def all_lines(self, order: Iterable[int]) -> Iterator[bytes]:
        """The run's rows as they are exported: those of the prior in their order, and then the others in `order`."""
        for item in self._prior:
            yield from self.lines([item]) if isinstance(item, int) else [_read(self.journal.prior, item, _START_AFRESH)]
        yield from self.lines(triple for triple in order if triple not in self.tally.before)

    def lines(self, triples: Iterable[int]) -> Iterator[bytes]:
        """The rows of these triples. One that was never tried has none."""
        return (_read(self.journal.rows, span, _RESUME) for triple in triples if (span := self.ledger.rows[triple]))

    def add_answers(self, answers: Iterable[tuple[int, Answer]]) -> None:
        """Store the answers of units that have none. Only while no sink is running."""
        ledger = self.ledger
        new = (a.to_line(ledger.manifest.unit_key(unit)) for unit, a in answers if not ledger.has_answer(unit))
        if (first := next(new, None)) is None:
            return
        with self.journal.writing():
            append_all(self.journal.answers, chain([first], new))
        self.index()

    def add_rows(self, rows: Iterable[VerificationResult]) -> bool:
        """Store the final rows of triples that are open, and say whether there were any."""
        new = (line for _, line in self._new_rows(rows))
        if (first := next(new, None)) is None:
            return False
        with self.journal.writing():
            append_all(self.journal.rows, chain([first], new))
        self.index()
        return True

    def assume(self, answers: Iterable[tuple[int, Answer]], rows: Iterable[VerificationResult]) -> None:
        """Count these as stored, and write nothing. Only for a preview, since they cannot be read back."""
        for unit, answer in answers:
            if head := read_head(answer.to_line(self.ledger.manifest.unit_key(unit)), AnswerHead):
                self.ledger.note_answer(unit, head.digest, _NOWHERE)
                self.tally.add_answer(unit, head)
        for triple, line in self._new_rows(rows):
            if row := read_head(line, RowHead):
                self.ledger.note_row(triple, row.outcome, _NOWHERE)
                self.tally.add_row(triple, row)

    def _new_rows(self, rows: Iterable[VerificationResult]) -> Iterator[tuple[int, bytes]]:
        for row in rows:
            triple = self.ledger.manifest.find_triple(row.task_key)
            if triple is not None and self.ledger.is_open(triple) and row.outcome is not Outcome.PENDING:
                yield triple, row.to_line()

    def add_prior(self, rows: Iterable[VerificationResult]) -> None:
        log = self.journal.prior
        with closing(log):
            log.take_over()
            append_all(log, (row.to_line() for row in rows))
        self._index_prior()

    def answers_only_in_rows(self) -> Iterator[tuple[int, Answer]]:
        """Answers that a row graded and the answers file lacks. biocypher/karenina keeps no such file."""
        ledger, manifest = self.ledger, self.ledger.manifest
        for unit in range(manifest.unit_count):
            if not ledger.has_answer(unit):
                lines = self.lines(manifest.triple(unit, judge) for judge in range(len(manifest.judges)))
                answers = (Answer.from_row(VerificationResult.model_validate_json(line), bought=True) for line in lines)
                if answer := next(filter(None, answers), None):
                    yield unit, answer


def _read(log: Log, span: Span, advice: str) -> bytes:
    if (line := verified(log.read(span))) is None:
        raise log.damaged(span, advice)
    return line
