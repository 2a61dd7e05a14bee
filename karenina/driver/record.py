"""The driver's view of a journal: what is durable, counted."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import chain

from karenina.driver.tally import Tally
from karenina.schemas.results import Outcome
from karenina.schemas.results.usage import stages_of
from karenina.schemas.run.answer import Answer
from karenina.schemas.run.manifest import Manifest
from karenina.schemas.token_counts import check_counts
from karenina.schemas.verification.result import VerificationResult
from karenina.storage.journal.heads import RowHead, read_head
from karenina.storage.journal.journal import Journal, append_all
from karenina.storage.journal.ledger import Ledger
from karenina.storage.journal.log import Log, Span

_DELETE_IT = "Delete that line, and resuming does its work again."
_START_AFRESH = "Extend the prior results afresh, with --overwrite."


class Record:
    def __init__(self, journal: Journal, manifest: Manifest) -> None:
        self.journal, self.ledger, self.tally = journal, Ledger(manifest), Tally(manifest)
        self._prior: list[Span | int] = []
        """For each prior row in order: where it lies if it is kept, or else the triple whose new row replaces it."""

    def catch_up(self) -> None:
        """Index a saved run in order to go on with it. Only the lines that it will build on are read in full."""
        self.index()
        with closing(self.journal):
            self._check_lines()

    def _check_lines(self) -> None:
        ledger, journal = self.ledger, self.journal
        for unit, span in ledger.answers.items():
            if ledger.open_triples(unit):
                _check(journal.answers, span, Answer.check_line, _DELETE_IT)
        for triple, span in ledger.rows.items():
            if ledger.is_open(triple) or not ledger.has_answer(ledger.manifest.split(triple)[0]):
                _check(journal.rows, span, _check_row, _DELETE_IT)
        for triple, span in ledger.priors.items():
            if ledger.is_open(triple):
                _check(journal.prior, span, _check_row, _START_AFRESH)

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
            if (head := read_head(line, RowHead)) is None:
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
            yield from self.lines([item]) if isinstance(item, int) else [self.journal.prior.read(item)]
        yield from self.lines(triple for triple in order if triple not in self.tally.before)

    def lines(self, triples: Iterable[int]) -> Iterator[bytes]:
        """The rows of these triples. One that was never tried has none."""
        return (self.journal.rows.read(span) for triple in triples if (span := self.ledger.rows[triple]))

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
        ledger = self.ledger
        found = ((ledger.manifest.find_triple(row.task_key), row) for row in rows if row.outcome is not Outcome.PENDING)
        if new := [row for triple, row in found if triple is not None and ledger.is_open(triple)]:
            with self.journal.writing():
                append_all(self.journal.rows, (row.to_line() for row in new))
            self.index()
        return bool(new)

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


def _check(log: Log, span: Span, check: Callable[[bytes], None], advice: str) -> None:
    try:
        check(log.read(span))
    except (ValueError, RecursionError):
        raise log.damaged(span, advice) from None


def _check_row(line: bytes) -> None:
    check_counts(*stages_of(VerificationResult.model_validate_json(line)).values())
