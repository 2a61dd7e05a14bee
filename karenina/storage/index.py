"""Reading a live or saved run: where each triple's row lies, and the counts of outcomes and tokens."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import chain, compress, count
from typing import NamedTuple, TypeVar

from karenina.schemas.results import Outcome
from karenina.schemas.run import Answer, EarlyStop, Grid
from karenina.schemas.usage import Spend, check_counts
from karenina.schemas.verification import ModelIdentity, VerificationResult
from karenina.schemas.verification.result_components import stages_of
from karenina.storage.journal import Journal, append_all
from karenina.storage.logs import Log, Span, has_checksum, mark_of, verified
from karenina.storage.rows import AnswerSummary, RowSummary, TurnSummary, identity_of, read_summary

S = TypeVar("S", AnswerSummary, RowSummary)


class _Spans:
    """It takes no memory until it holds something, which most never do in a dry run."""

    def __init__(self, size: int) -> None:
        self._size, self._starts, self._lengths = size, array("q"), array("I")

    def __getitem__(self, index: int) -> Span | None:
        return Span(self._starts[index], self._lengths[index]) if self._lengths and self._lengths[index] else None

    def __setitem__(self, index: int, span: Span) -> None:
        if not self._lengths:
            self._starts, self._lengths = array("q", [0]) * self._size, array("I", [0]) * self._size
        self._starts[index], self._lengths[index] = span

    def items(self) -> Iterator[tuple[int, Span]]:
        for index in compress(count(), self._lengths):
            yield index, Span(self._starts[index], self._lengths[index])


class TurnAnswer(NamedTuple):
    digest: int
    span: Span
    needs_reading: bool


class SavedTurns(NamedTuple):
    """A conversation's final rows, with the mark of the last and the edge that it took."""

    spans: tuple[Span, ...] = ()
    mark: str = ""
    edge: int | None = None


class JournalIndex:
    """Where each answer and row lies. A triple's first final row wins, as does a unit's first answer.

    A conversation is one triple, with an answer and a row for each turn. It is final once its last turn is.
    """

    def __init__(self, grid: Grid, set_aside: Iterable[str] = ()) -> None:
        self.grid, self._set_aside = grid, frozenset(set_aside)
        self.final = bytearray(len(grid.planned))
        self.rows = _Spans(len(grid.planned))
        self.priors = _Spans(len(grid.planned))
        """In an extension, the rows that the new ones replace."""
        self.answers = _Spans(grid.unit_count)
        self.digests = array("q", [0]) * grid.unit_count
        self.already_read = bytearray(grid.unit_count)
        """Units whose answer comes with a parse or a verdict."""
        self.turns: dict[int, SavedTurns] = {}
        """By triple. `rows` then has only the pending row of the turn after them, if there is one."""
        self.turn_answers: dict[int, dict[str, TurnAnswer]] = {}
        self.turns_without_answer: list[Span] = []
        self.rows_end = self.answers_end = 0
        self.discarded: list[AnswerSummary | RowSummary] = []
        """The lines that were passed over because they are set aside. They were paid for all the same."""

    @property
    def completed(self) -> int:
        return self.final.count(1)

    def is_open(self, triple: int) -> bool:
        return bool(self.grid.planned[triple]) and not self.final[triple]

    def open_flags(self) -> bytes:
        """`is_open` of every triple, at once."""
        return (int.from_bytes(self.grid.planned) & ~int.from_bytes(self.final)).to_bytes(len(self.final))

    def open_triples(self, unit: int) -> dict[int, int]:
        """The triple that each of a unit's judges still owes."""
        first = self.grid.triple(unit, 0)
        return {judge: first + judge for judge in range(len(self.grid.judges)) if self.is_open(first + judge)}

    def has_answer(self, unit: int) -> bool:
        return bool(self.digests[unit])

    def digest_of(self, unit: int, turn: str | None) -> int:
        """That of the unit's answer, or of a turn's. 0 if there is none."""
        if turn is None:
            return self.digests[unit]
        return found.digest if (found := self.turn_answers.get(unit, {}).get(turn)) else 0

    def turns_of(self, triple: int) -> SavedTurns:
        return self.turns.get(triple, _NO_TURNS)

    def takes(self, triple: int, turn: TurnSummary | None) -> bool:
        """Whether a row would count. A turn's must follow the very row that is stored before it."""
        return self.is_open(triple) and (turn is None or turn.follows == self.turns_of(triple).mark)

    def note_answer(self, unit: int, turn: str | None, digest: int, span: Span, *, needs_reading: bool = True) -> None:
        if turn is None:
            self.digests[unit], self.answers[unit], self.already_read[unit] = digest, span, not needs_reading
        else:
            self.turn_answers.setdefault(unit, {})[turn] = TurnAnswer(digest, span, needs_reading)

    def note_row(self, triple: int, turn: TurnSummary | None, outcome: Outcome, span: Span) -> None:
        if turn is None or outcome is Outcome.PENDING:
            self.rows[triple], self.final[triple] = span, outcome is not Outcome.PENDING
        else:
            self.turns[triple] = SavedTurns((*self.turns_of(triple).spans, span), turn.mark, turn.edge)
            self.rows[triple], self.final[triple] = _NOWHERE, bool(turn.ending)

    def spans_of(self, triple: int) -> tuple[Span, ...]:
        last = self.rows[triple]
        return (*self.turns_of(triple).spans, last) if last else self.turns_of(triple).spans

    def follow_answers(self, log: Log, end: int) -> Iterator[tuple[int, AnswerSummary]]:
        """Index the answers up to `end`, yielding each new one with its unit."""
        for span, line in log.lines(self.answers_end, end):
            self.answers_end = span.start + span.length
            head, _ = self._read(line, AnswerSummary)
            if head and (unit := self.grid.find_unit(head.unit)) is not None and not self.digest_of(unit, head.turn):
                self.note_answer(unit, head.turn, head.digest, span, needs_reading=head.needs_reading)
                yield unit, head

    def follow_rows(self, log: Log, end: int) -> Iterator[tuple[int, RowSummary, bytes]]:
        """Index the rows up to `end`, yielding each one that counts with its triple."""
        for span, line in log.lines(self.rows_end, end):
            self.rows_end = span.start + span.length
            head, content = self._read(line, RowSummary)
            if (
                not head
                or (triple := self.grid.find_triple(head.task_key)) is None
                or not self.takes(triple, head.turn)
            ):
                continue
            if head.metadata.scenario_id:
                if not (head.turn and self.digest_of(self.grid.split(triple)[0], head.turn.asked)):
                    self.turns_without_answer.append(span)
                if not head.turn:  # A turn of biocypher/karenina does not say where it led, so only its answer is kept.
                    continue
            self.note_row(triple, head.turn, head.outcome, span)
            yield triple, head, content

    def _read(self, line: bytes, kind: type[S]) -> tuple[S | None, bytes]:
        """A line's summary, or None if it does not count, and the line without its checksum."""
        head = read_summary(content := verified(line) or b"", kind)
        if head and self._set_aside and mark_of(line) in self._set_aside:
            # Without a checksum it may have been set aside as damaged, and then its figures mean nothing.
            self.discarded += [head] * has_checksum(line)
            return None, content
        return head, content


_NOWHERE, _NO_TURNS = Span(0, 0), SavedTurns()
_RESUME = "Resuming does its work again."
_START_AFRESH = "Extend the prior results afresh, with --overwrite."


class JournalReader:
    """Reads a live or saved journal, and counts what is durable."""

    def __init__(self, journal: Journal, grid: Grid, set_aside: Iterable[str] = ()) -> None:
        self.journal, self.index, self.tally = journal, JournalIndex(grid, set_aside), Tally(grid)
        self._prior: list[Span | int] = []
        """For each prior row in order: where it lies if it is kept, or else the triple whose new row replaces it."""

    def catch_up(self) -> None:
        """Index a saved run in order to go on with it."""
        self.follow()
        with closing(self.journal):
            for triple, span in self.index.priors.items():
                if self.index.is_open(triple) and not is_sound(self.journal.prior.read(span), check_row):
                    raise self.journal.prior.damaged(span, _START_AFRESH)

    def follow(self, on_row: Callable[[int, bytes], None] | None = None) -> None:
        """Count all that was stored since the last call. It needs no claim, so it can follow a live run."""
        self.journal.refresh()
        if not self._prior:
            self._index_prior()
        # Rows are measured first: each is written after its answer, so none is then read without it.
        rows_end = self.journal.rows.size()
        self.read_up_to(self.journal.answers.size(), rows_end, on_row)

    def read_up_to(self, answers_end: int, rows_end: int, on_row: Callable[[int, bytes], None] | None = None) -> None:
        for _, answer in self.index.follow_answers(self.journal.answers, answers_end):
            self.tally.add_answer(answer)
        for triple, row, line in self.index.follow_rows(self.journal.rows, rows_end):
            self.tally.add_row(triple, row)
            if on_row and row.outcome is not Outcome.PENDING:
                on_row(triple, line)
        while self.index.discarded:
            self.tally.add_spend(self.index.discarded.pop())

    def _index_prior(self) -> None:
        grid = self.index.grid
        for span, line in self.journal.prior.lines(0, self.journal.prior.size()):
            if not line.strip():
                continue
            # No crash tears this log, and a row that was skipped would be missing from the export.
            if (head := read_summary(verified(line) or b"", RowSummary)) is None:
                raise self.journal.prior.damaged(span, _START_AFRESH)
            triple = grid.find_triple(head.task_key)
            if triple is None or not grid.planned[triple]:
                self._prior.append(span)
                self.tally.keep_row(head)
            else:
                self._prior.append(triple)
                self.index.priors[triple], self.tally.before[triple] = span, head.outcome

    def all_lines(self, order: Iterable[int]) -> Iterator[bytes]:
        """The run's rows as they are exported: those of the prior in their order, and then the others in `order`."""
        for item in self._prior:
            yield from self.lines([item]) if isinstance(item, int) else [_read(self.journal.prior, item, _START_AFRESH)]
        yield from self.lines(triple for triple in order if triple not in self.tally.before)

    def lines(self, triples: Iterable[int]) -> Iterator[bytes]:
        """The rows of these triples. One that was never tried has none."""
        return (_read(self.journal.rows, span, _RESUME) for triple in triples for span in self.index.spans_of(triple))

    def add_answers(self, answers: Iterable[tuple[int, Answer]]) -> None:
        """Store the answers of units that have none. Only while no coordinator is running."""
        index = self.index
        new = (a.to_line(index.grid.unit_key(unit)) for unit, a in answers if not index.digest_of(unit, a.turn))
        if (first := next(new, None)) is None:
            return
        with self.journal.writing():
            append_all(self.journal.answers, chain([first], new))
        self.follow()

    def add_rows(self, rows: Iterable[VerificationResult]) -> bool:
        """Store the final rows of triples that are open, and say whether there were any."""
        new = (line for _, line in self._new_rows(rows))
        if (first := next(new, None)) is None:
            return False
        with self.journal.writing():
            append_all(self.journal.rows, chain([first], new))
        self.follow()
        return True

    def assume(self, answers: Iterable[tuple[int, Answer]], rows: Iterable[VerificationResult]) -> None:
        """Count these as stored, and write nothing. Only for a preview, since they cannot be read back."""
        for unit, answer in answers:
            if head := read_summary(answer.to_line(self.index.grid.unit_key(unit)), AnswerSummary):
                self.index.note_answer(unit, head.turn, head.digest, _NOWHERE)
                self.tally.add_answer(head)
        for triple, line in self._new_rows(rows):
            if (row := read_summary(line, RowSummary)) and self.index.takes(triple, row.turn):
                self.index.note_row(triple, row.turn, row.outcome, _NOWHERE)
                self.tally.add_row(triple, row)

    def _new_rows(self, rows: Iterable[VerificationResult]) -> Iterator[tuple[int, bytes]]:
        for row in rows:
            triple = self.index.grid.find_triple(row.task_key)
            if triple is not None and self.index.is_open(triple) and row.outcome is not Outcome.PENDING:
                yield triple, row.to_line()

    def add_prior(self, rows: Iterable[VerificationResult]) -> None:
        log = self.journal.prior
        with closing(log):
            log.take_over()
            append_all(log, (row.to_line() for row in rows))
        self._index_prior()

    def answers_only_in_rows(self) -> Iterator[tuple[int, Answer]]:
        """Answers that a row graded and the answers file lacks. biocypher/karenina keeps no such file."""
        index, grid = self.index, self.index.grid
        for span in index.turns_without_answer:
            row = VerificationResult.model_validate_json(_read(self.journal.rows, span, _RESUME))
            if (unit := grid.find_unit(row.task_key.unit)) is not None and (
                answer := Answer.from_row(row, bought=True)
            ):
                yield unit, answer
        for unit in range(grid.unit_count):
            if not (index.has_answer(unit) or unit in index.turn_answers):
                lines = self.lines(grid.triple(unit, judge) for judge in range(len(grid.judges)))
                answers = (Answer.from_row(VerificationResult.model_validate_json(line), bought=True) for line in lines)
                if answer := next(filter(None, answers), None):
                    yield unit, answer


def _read(log: Log, span: Span, advice: str) -> bytes:
    if (line := verified(log.read(span))) is None:
        raise log.damaged(span, advice)
    return line


# Messages that quote a model can all differ, and memory must not grow with them.
_MOST_MESSAGES = 1000


_FIRST_WRONG = 3


class Tally:
    """The counts of a run's outcomes and tokens, kept up as its journal grows."""

    def __init__(self, grid: Grid) -> None:
        self._grid = grid
        self.total = len(grid)
        self.done = self.rows = 0
        """The final triples, and the final rows. A conversation is one triple with a row for each turn."""
        self.answers_bought = 0
        self.spend = [Spend() for _ in (*grid.answerers, *grid.judges)]
        """By model. An answer counts once, however many judges read it, and only if this run bought it."""
        self.node_spend: dict[tuple[str, str], Spend] = defaultdict(Spend)
        """That of the models which scenarios' nodes name, by label and role."""
        self.early_stop: EarlyStop | None = None
        self.first_wrong: dict[int, int] = {}
        """A triple for each of the first few questions that were answered wrongly."""
        self.unscored: Counter[str] = Counter()
        self.warnings: Counter[str] = Counter()
        self.pending_reasons: dict[int, str] = {}
        """Why each triple that was tried is still pending."""
        self.kept = 0
        """The prior rows that an extension carries over as they are. They are not among the `total`."""
        self.before: dict[int, Outcome] = {}
        self.changed_outcomes: dict[int, Outcome] = {}
        """The outcome of each prior row that is replaced, and the new one where that differs."""
        self.models: dict[str, ModelIdentity] = {}
        """Those of the kept rows, which the config need not list."""
        self._outcomes: dict[tuple[str, str], Counter[Outcome]] = defaultdict(Counter)
        self.scored: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
        self.passes: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
        """The rows of each answerer and judge by question, which an interval needs."""
        self._done_by_pair: Counter[tuple[str, str]] = Counter()
        self._unanswered: dict[str, dict[object, str]] = defaultdict(dict)

    @property
    def pending(self) -> int:
        return self.total - self.done

    @property
    def spends(self) -> list[Spend]:
        return [*self.spend, *self.node_spend.values()]

    @property
    def dollars(self) -> float:
        return sum(spend.dollars for spend in self.spends)

    @property
    def has_estimates(self) -> bool:
        return any(spend.estimated for spend in self.spends)

    @property
    def successful(self) -> int:
        """The rows without a failure."""
        return sum(counts[Outcome.PASSED] + counts[Outcome.RUBRIC_ONLY] for counts in self._outcomes.values())

    def add_spend(self, head: AnswerSummary | RowSummary) -> None:
        """Count what a line of the journal was paid for."""
        if isinstance(head, AnswerSummary):
            if head.bought:
                spent = Spend.of(head.usage or {}) + Spend(uncounted=head.usage_unavailable)
                self._spend("answerer", head.unit.answerer, head.by, spent)
            return
        own = head.metadata.answering, head.metadata.parsing
        answerer, judge = (None if a == b else identity_of(a).label for a, b in zip(own, head.run_models, strict=True))
        # A row of biocypher/karenina has no fingerprints, and does not say which of its calls were bought for it.
        if bought := [head.bought] if head.bought else head.judging if head.fingerprints is None else []:
            self._spend("judge", head.task_key.judge, judge, Spend.of(*bought))
        if head.lost:
            self._spend("answerer", head.task_key.answerer, answerer, Spend.of(head.lost))

    def _spend(self, role: str, model: str, named_by_node: str | None, spent: Spend) -> None:
        answerers, judges = self._grid.answerers, self._grid.judges
        if named_by_node:
            self.node_spend[named_by_node, f"node's {role}"] += spent
        else:
            self.spend[answerers.index(model) if role == "answerer" else len(answerers) + judges.index(model)] += spent

    def add_answer(self, head: AnswerSummary) -> None:
        self.answers_bought += head.bought
        self.add_spend(head)

    def add_row(self, triple: int, head: RowSummary) -> None:
        unit, judge = self._grid.split(triple)
        self.add_spend(head)
        outcome, reason = head.outcome, head.metadata.failure.reason if head.metadata.failure else ""
        if outcome is Outcome.PENDING:
            self.pending_reasons[triple] = reason
            return
        is_finished = not head.turn or bool(head.turn.ending)
        self.done, self.rows = self.done + is_finished, self.rows + 1
        self.pending_reasons.pop(triple, None)
        pair = self._grid.answerers[self._grid.place(unit).answerer], self._grid.judges[judge]
        # With one scenario, each of its conversations is a draw of its own. Otherwise replicates are not independent.
        is_own_draw = head.turn and len(self._grid.questions) == 1
        self._add_outcome(pair, str(unit) if is_own_draw else self._grid.unit_key(unit).question, outcome)
        self._add_cause(pair[0], head)
        self._done_by_pair[pair] += is_finished
        if self.before.get(triple, outcome) is not outcome:
            self.changed_outcomes[triple] = outcome
        if outcome is Outcome.WRONG and len(self.first_wrong) < _FIRST_WRONG:
            self.first_wrong.setdefault(self._grid.place(unit).question, triple)
        if outcome is Outcome.UNSCORED:
            _count(self.unscored, reason)
        for warning in head.metadata.warnings:
            _count(self.warnings, warning)

    def leave_out(self, triples: Iterable[int]) -> None:
        """Take open triples out of the run."""
        for triple in triples:
            self._grid.planned[triple] = 0
            self.total -= 1
            self.pending_reasons.pop(triple, None)

    def keep_row(self, head: RowSummary) -> None:
        question, answerer, judge, _ = head.task_key
        self.kept += 1
        self._add_outcome((answerer, judge), question, head.outcome)
        self._add_cause(answerer, head)
        self.models[answerer], self.models[judge] = map(identity_of, (head.metadata.answering, head.metadata.parsing))

    def outcomes(self) -> dict[tuple[str, str], Counter[Outcome]]:
        """The count of each outcome, by the keys of answerer and judge, for every pair that has triples."""
        grid = self._grid
        pending = {
            (answerer, judge): grid.planned_for(row, column) - self._done_by_pair[answerer, judge]
            for row, answerer in enumerate(grid.answerers)
            for column, judge in enumerate(grid.judges)
        }
        pairs = dict.fromkeys([*pending, *self._outcomes])
        counts = {pair: self._outcomes[pair] + Counter({Outcome.PENDING: pending.get(pair, 0)}) for pair in pairs}
        return {pair: found for pair, found in counts.items() if found}

    def causes(self) -> dict[str, Counter[str]]:
        """Why each answerer gave no answer, by its key. An answer counts once, however many judges there are."""
        return {answerer: Counter(units.values()) for answerer, units in self._unanswered.items()}

    def _add_cause(self, answerer: str, head: RowSummary) -> None:
        about = head.metadata
        if about.failure and (cause := about.failure.cause):
            self._unanswered[answerer][head.task_key.question, about.scenario_path, about.replicate or 1] = cause

    def _add_outcome(self, pair: tuple[str, str], question: str, outcome: Outcome) -> None:
        self._outcomes[pair][outcome] += 1
        if outcome is Outcome.PASSED:
            self.passes[pair][question] += 1
        if outcome is Outcome.PASSED or outcome is Outcome.WRONG:
            self.scored[pair][question] += 1


def _count(counts: Counter[str], message: str) -> None:
    counts[message if message in counts or len(counts) < _MOST_MESSAGES else "other causes"] += 1


def check_row(line: bytes) -> None:
    """Raise ValueError unless the line is a whole row."""
    check_counts(*stages_of(VerificationResult.model_validate_json(line)).values())


def is_sound(line: bytes, check: Callable[[bytes], None]) -> bool:
    """Whether a line is undamaged. One that has no checksum is read in full, by `check`."""
    if (content := verified(line)) is None:
        return False
    try:
        if not has_checksum(line):
            check(content)
    except (ValueError, RecursionError):
        return False
    return True
