"""Counting a run's outcomes and tokens as its journal grows."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from karenina.schemas.results.causes import cause_of
from karenina.schemas.results.outcome import Outcome
from karenina.schemas.run.answer import ANSWER_STAGE
from karenina.schemas.run.manifest import Manifest
from karenina.schemas.verification import ModelIdentity
from karenina.storage.journal.heads import AnswerHead, RowHead, Tokens, identity_of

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
