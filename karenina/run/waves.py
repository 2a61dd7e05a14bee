"""A run that may stop early asks its questions in waves, in a random order, and ends once the answer is known.

Only whole waves count, since short answers come back first and would flatter whoever gives them.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations

from karenina.analysis.stats import ALPHA, Count, lead_p_value, sequential_rate
from karenina.display import counted, log
from karenina.run.plan import Plan
from karenina.schemas.run import EarlyStop, place_in_order
from karenina.storage.index import JournalReader

# A wave has at least so many questions, and adds this share to those before it. Batches are slow, so theirs are few.
_DIRECT, _BATCHED = (10, 0.15), (200, 1.0)


def stopping_problems(plan: Plan) -> Iterator[str]:
    setup, config = plan.setup, plan.setup.config
    if config.stops_early and (plan.state.output_path or "").lower().endswith(".csv"):
        yield "a CSV file cannot say that its run stopped early, nor be gone on from. Save it as .json or .parquet."
    if config.stop_when_decided and len(setup.answerers) < 2:
        yield "--stop-when-decided compares answerers, and this run has one. Add another, or use --stop-at-margin."
    if config.stops_early and config.evaluation_mode == "rubric_only":
        yield "stopping early goes by pass rates, and this run scores only a rubric"
    if config.stops_early and setup.extension:
        yield "an extension or a regrade cannot stop early. To add a model so, repeat the verify command with it."


class Waves:
    """Gives the units of each wave in turn, and drops each answerer once enough is known of it."""

    def __init__(self, plan: Plan, reader: JournalReader, units: Sequence[int], begun: Iterable[int]) -> None:
        """`begun` are the units with calls that are paid for. They are finished whatever is decided, or lost."""
        self._plan, self._tally, self._index, self._config = plan, reader.tally, reader.index, plan.setup.config
        grid, seed = plan.grid, self._config.stop_seed
        self._rated = {at for at, question in enumerate(plan.questions) if not question.is_open_ended}
        self._order = sorted(range(len(grid.questions)), key=lambda at: place_in_order(seed, grid.questions[at]))
        self._units: dict[int, list[int]] = defaultdict(list)
        for unit in units:
            self._units[grid.place(unit).question].append(unit)
        fewest, self._growth = _BATCHED if plan.setup.batched else _DIRECT
        workers = self._config.async_max_workers if isinstance(self._config.async_max_workers, int) else 0
        self._begun, self._has_given_begun = set(begun), False
        self._fewest = max(fewest, workers // (len(grid.answerers) * grid.replicates))
        self._asked = [0] * len(grid.answerers)
        """How many questions of the order count for each answerer."""
        self._active = set(range(len(grid.answerers)))
        self.is_over = False

    def next(self) -> list[int]:
        """The next units to run, once those before them have been. Empty when there are no more."""
        while not self.is_over:
            start = max(self._asked)
            settled = set(filter(self._is_settled, self._active)) if 0 < start < len(self._order) else set()
            self._active -= settled
            for answerer in sorted(settled) if self._active else ():
                name = self._plan.setup.answerers[answerer].identity.label
                log.info("Enough is known of %s after %s, so it is asked no more.", name, counted(start, "question"))
            self.is_over = not self._active or start == len(self._order)
            end = min(len(self._order), start + max(self._fewest, round(self._growth * start)))
            for answerer in self._active:
                self._asked[answerer] = end
            wave = (unit for question in self._order[start:end] for unit in self._units.get(question, ()))
            wanted = (unit for unit in wave if self._plan.grid.place(unit).answerer in self._active)
            if units := list(filter(self._index.open_triples, wanted)):
                return units
        last, self._has_given_begun = [] if self._has_given_begun else sorted(self._begun), True
        return list(filter(self._index.open_triples, last))

    def _bounds(self, answerer: int, judge: str, questions: int) -> Iterator[tuple[Count, Count]]:
        """Each question's count if its rows without a verdict are all wrong, and if they all pass."""
        grid = self._plan.grid
        passes, scored = (own[grid.answerers[answerer], judge] for own in (self._tally.passes, self._tally.scored))
        for question in (grid.questions[at] for at in self._order[:questions] if at in self._rated):
            unknown = grid.replicates - scored[question]
            yield Count(passes[question], grid.replicates), Count(passes[question] + unknown, grid.replicates)

    def _is_settled(self, answerer: int) -> bool:
        grid, margin = self._plan.grid, self._config.stop_at_margin
        pairs = list(combinations(range(len(grid.answerers)), 2)) if self._config.stop_when_decided else []
        return all(
            all(self._is_decided(*pair, judge, len(pairs)) for pair in pairs if answerer in pair)
            and (margin is None or self._is_known(answerer, judge, margin / 100))
            for judge in grid.judges
        )

    def _is_decided(self, a: int, b: int, judge: str, pairs: int) -> bool:
        both, replicates = min(self._asked[a], self._asked[b]), self._plan.grid.replicates
        sides = [list(self._bounds(answerer, judge, both)) for answerer in (a, b)]
        return any(
            lead_p_value((own[0].passed - theirs[1].passed) / replicates for own, theirs in zip(*order, strict=True))
            < ALPHA / pairs
            for order in (sides, sides[::-1])
        )

    def _is_known(self, answerer: int, judge: str, margin: float) -> bool:
        bounds = list(self._bounds(answerer, judge, self._asked[answerer]))
        worst, best = (sequential_rate([own[side] for own in bounds]) for side in (0, 1))
        return bool(worst and best and max(best.value - worst.low, best.high - worst.value) <= margin)

    def close(self) -> None:
        """If every row of the waves is final, take the other triples out of the run, which is then complete."""
        grid, seed = self._plan.grid, self._config.stop_seed
        if not self._tally.pending:
            self.next()  # A halt may have come between the last wave and its verdict.
        ranks = {question: rank for rank, question in enumerate(self._order)}
        unasked: list[int] = []
        for triple in filter(self._index.is_open, self._plan.order):
            place = grid.place(unit := grid.split(triple)[0])
            if ranks[place.question] < self._asked[place.answerer] or unit in self._begun or not self.is_over:
                return
            unasked.append(triple)
        self._tally.leave_out(unasked)
        last = (place_in_order(seed, grid.questions[self._order[asked - 1]]) for asked in self._asked)
        names = [model.identity.display_string for model in self._plan.setup.answerers]
        self._tally.early_stop = EarlyStop(
            when_decided=self._config.stop_when_decided,
            margin=self._config.stop_at_margin,
            seed=seed,
            questions=len(self._order),
            asked=dict(zip(names, self._asked, strict=True)),
            last=dict(zip(names, last, strict=True)),
        )
