"""Reading a live or saved run: where each triple's row lies, and the counts of outcomes and tokens."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import chain, compress, count

from karenina.schemas.results import Outcome
from karenina.schemas.results.failure import cause_of
from karenina.schemas.run import ANSWER_STAGE, Answer, Manifest
from karenina.schemas.usage import check_counts
from karenina.schemas.verification import ModelIdentity, VerificationResult
from karenina.schemas.verification.result_components import stages_of
from karenina.storage.journal import Journal, append_all
from karenina.storage.logs import Log, Span, has_checksum, mark_of, verified
from karenina.storage.rows import AnswerHead, RowHead, Tokens, identity_of, read_head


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


_NOWHERE = Span(0, 0)
_RESUME = "Resuming does its work again."
_START_AFRESH = "Extend the prior results afresh, with --overwrite."


class Record:
    """The driver's view of a journal: what is durable, counted."""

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


# Messages that quote a model can all differ, and memory must not grow with them.
_MOST_MESSAGES = 1000


@dataclass(slots=True)
class Spend:
    """What one model was paid for. `unknown` counts the calls whose server reported no usage."""

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    unknown: int = 0
    estimated: int = 0
    dollars: float = 0.0
    unpriced: int = 0
    """The tokens whose price was unknown."""

    def add(self, tokens: Tokens) -> None:
        self.calls += tokens.calls
        self.input_tokens += tokens.input_tokens or 0
        self.output_tokens += tokens.output_tokens or 0
        self.unknown += tokens.uncounted
        self.estimated += tokens.estimated
        self.dollars += tokens.cost_usd or 0.0
        if tokens.cost_usd is None:
            self.unpriced += (tokens.input_tokens or 0) + (tokens.output_tokens or 0)


class Tally:
    """Counting a run's outcomes and tokens as its journal grows."""

    def __init__(self, manifest: Manifest) -> None:
        self._manifest = manifest
        self.total = len(manifest)
        self.done = 0
        self.answers_bought = 0
        self.spend = [Spend() for _ in (*manifest.answerers, *manifest.judges)]
        """By seat. An answer counts once, however many judges read it, and only if this run bought it."""
        self.unscored: Counter[str] = Counter()
        self.warnings: Counter[str] = Counter()
        self.excuses: dict[int, str] = {}
        """Why each triple that was tried is still pending."""
        self.kept = 0
        """The prior rows that an extension carries over as they are. They are not among the `total`."""
        self.before: dict[int, Outcome] = {}
        self.flips: dict[int, Outcome] = {}
        """The outcome of each prior row that is replaced, and the new one where that differs."""
        self.models: dict[str, ModelIdentity] = {}
        """Those of the kept rows, which the config need not list."""
        self._outcomes: dict[tuple[str, str], Counter[Outcome]] = defaultdict(Counter)
        self.scored: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
        self.passes: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
        """The rows of each answerer and judge by question, which an interval needs."""
        self._done_by_pair: Counter[tuple[str, str]] = Counter()
        self._unanswered: dict[str, dict[tuple[str, int], str]] = defaultdict(dict)

    @property
    def pending(self) -> int:
        return self.total - self.done

    @property
    def dollars(self) -> float:
        return sum(spend.dollars for spend in self.spend)

    @property
    def has_estimates(self) -> bool:
        return any(spend.estimated for spend in self.spend)

    @property
    def passed(self) -> int:
        return sum(counts[Outcome.PASSED] for counts in self._outcomes.values())

    def add_answer(self, unit: int, head: AnswerHead) -> None:
        if head.bought:
            self.answers_bought += 1
            spend = self.spend[self._manifest.place(unit).answerer]
            spend.add(head.usage or Tokens())
            spend.unknown += head.usage_unavailable

    def add_row(self, triple: int, head: RowHead) -> None:
        unit, judge = self._manifest.split(triple)
        self._add_judging(self.spend[len(self._manifest.answerers) + judge], head)
        if head.lost:
            self.spend[self._manifest.place(unit).answerer].add(head.lost)
        outcome, reason = head.outcome, head.metadata.failure.reason if head.metadata.failure else ""
        if outcome is Outcome.PENDING:
            self.excuses[triple] = reason
            return
        self.done += 1
        self.excuses.pop(triple, None)
        pair = self._manifest.answerers[self._manifest.place(unit).answerer], self._manifest.judges[judge]
        self._add_outcome(pair, self._manifest.unit_key(unit)[0], outcome)
        self._add_cause(pair[0], head)
        self._done_by_pair[pair] += 1
        if self.before.get(triple, outcome) is not outcome:
            self.flips[triple] = outcome
        if outcome is Outcome.UNSCORED:
            _count(self.unscored, reason)
        for warning in head.metadata.warnings:
            _count(self.warnings, warning)

    def keep_row(self, head: RowHead) -> None:
        question, answerer, judge, _ = head.task_key
        self.kept += 1
        self._add_outcome((answerer, judge), question, head.outcome)
        self._add_cause(answerer, head)
        self.models[answerer], self.models[judge] = map(identity_of, (head.metadata.answering, head.metadata.parsing))

    def outcomes(self) -> dict[tuple[str, str], Counter[Outcome]]:
        """By the keys of answerer and judge, for every pair that has triples."""
        manifest = self._manifest
        pending = {
            (answerer, judge): manifest.planned_for(row, column) - self._done_by_pair[answerer, judge]
            for row, answerer in enumerate(manifest.answerers)
            for column, judge in enumerate(manifest.judges)
        }
        pairs = dict.fromkeys([*pending, *self._outcomes])
        counts = {pair: self._outcomes[pair] + Counter({Outcome.PENDING: pending.get(pair, 0)}) for pair in pairs}
        return {pair: found for pair, found in counts.items() if found}

    def causes(self) -> dict[str, Counter[str]]:
        """By the answerer's key, why it gave no answer. An answer counts once, however many judges there are."""
        return {answerer: Counter(units.values()) for answerer, units in self._unanswered.items()}

    def _add_cause(self, answerer: str, head: RowHead) -> None:
        about = head.metadata
        if about.failure and (cause := cause_of(about.failure.category, about.failure.details)):
            self._unanswered[answerer][about.question_id, about.replicate or 1] = cause

    def _add_outcome(self, pair: tuple[str, str], question: str, outcome: Outcome) -> None:
        self._outcomes[pair][outcome] += 1
        if outcome is Outcome.PASSED:
            self.passes[pair][question] += 1
        if outcome is Outcome.PASSED or outcome is Outcome.WRONG:
            self.scored[pair][question] += 1

    @staticmethod
    def _add_judging(spend: Spend, head: RowHead) -> None:
        if head.bought:
            spend.add(head.bought)
        elif head.fingerprints is None and head.template:  # A row of biocypher/karenina.
            stages = head.template.usage_metadata or {}
            for stage in stages.keys() - {ANSWER_STAGE, "total"}:
                spend.add(stages[stage])


def _count(counts: Counter[str], message: str) -> None:
    counts[message if message in counts or len(counts) < _MOST_MESSAGES else "other causes"] += 1


def check_row(line: bytes) -> None:
    """Raise ValueError unless the line is a whole row."""
    check_counts(*stages_of(VerificationResult.model_validate_json(line)).values())


def is_sound(line: bytes, check: Callable[[bytes], None]) -> bool:
    """A line that has no checksum is read in full, by `check`."""
    if (content := verified(line)) is None:
        return False
    try:
        if not has_checksum(line):
            check(content)
    except (ValueError, RecursionError):
        return False
    return True
