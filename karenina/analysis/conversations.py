"""How conversations went: their outcomes, the paths that they took, and tables of both."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from msgspec.structs import replace

from karenina.analysis.frames import frame_of
from karenina.analysis.rows import PooledRows, ReportQuestion, ReportRow, cluster_of, is_numbered
from karenina.analysis.scores import Pair, TraitComparison, TraitScore, trait_comparisons, trait_scores
from karenina.display import counted, path_of
from karenina.schemas.results import Outcome
from karenina.schemas.scenario.state import ScenarioExecutionResult

if TYPE_CHECKING:
    import pandas as pd

ALL_PASSED = "every graded turn passed"
"""The outcome of a conversation that has no criteria of its own."""

_Turns = Sequence[ReportRow]
_WORST_FIRST = (Outcome.WRONG, Outcome.PENDING, Outcome.UNSCORED, Outcome.PASSED)


@dataclass(frozen=True, kw_only=True)
class PathCount:
    """So many of an answerer's conversations, `of` all that have ended before one judge, took this path."""

    answerer: str
    judge: str
    path: list[str]
    status: str | None
    """None in an export of biocypher/karenina, which does not tell the endings apart."""
    conversations: int
    of: int
    example: str
    """The question id of the last turn of one of them."""

    @property
    def in_words(self) -> str:
        way = counted(len(self.path), "turn") if is_numbered(self.path) else path_of(self.path)
        return way + f" ({str(self.status).replace('_', ' ')})" * (self.status not in (None, "completed"))


def conversations_of(rows: Iterable[ReportRow]) -> list[list[ReportRow]]:
    """The turns of each conversation, in order."""
    found = defaultdict(list)
    for row in (row for row in rows if row.turn):
        found[row.question.scenario, row.answerer, row.replicate, row.judge].append(row)
    return [sorted(turns, key=lambda row: len(row.question.path)) for turns in found.values()]


def has_ended(turns: _Turns) -> bool:
    last = turns[-1]
    return bool(last.turn and last.turn.is_last) and last.outcome is not Outcome.PENDING


def _cut_short(turns: _Turns) -> Outcome | None:
    """What stands for the turns that were never asked. None if it ended by the answerer's own doing."""
    if not has_ended(turns):
        return Outcome.PENDING
    ending = turns[-1].turn and turns[-1].turn.ending
    return Outcome.UNSCORED if ending and ending.status == "error" else None


def _worst(turns: _Turns) -> Outcome | None:
    """Whether every graded turn passed, as an outcome. None if there is nothing to grade."""
    outcomes = {row.outcome for row in turns if row.is_rated} | {_cut_short(turns)}
    return next((each for each in _WORST_FIRST if each in outcomes), None)


def outcomes_of(turns: _Turns) -> dict[str, bool | float] | None:
    """None where an outage or an unreadable judge leaves them unknown."""
    if _cut_short(turns):
        return None
    if (ending := turns[-1].turn and turns[-1].turn.ending) and ending.outcomes:
        return dict(ending.outcomes)
    if (worst := _worst(turns)) in (Outcome.PASSED, Outcome.WRONG):
        return {ALL_PASSED: worst is Outcome.PASSED}
    return None if worst else {}


def outcome_figures(pooled: PooledRows, labels: Mapping[str, str]) -> tuple[list[TraitScore], list[TraitComparison]]:
    """Each outcome's rate or mean, and its comparisons. They are worked out as a trait's, with a row a conversation."""
    # One that broke off without a pending row is among the untried.
    begun = (t for t in conversations_of(pooled.rows) if has_ended(t) or t[-1].outcome is Outcome.PENDING)
    found = [(turns[-1], outcomes_of(turns)) for turns in begun]
    scenarios: dict[str, set[str | None]] = defaultdict(set)
    for last, outcomes in found:
        for name in outcomes or ():
            scenarios[name].add(last.question.scenario)
    unknown = {last.question.scenario for last, _ in found} - {s for own in scenarios.values() for s in own}
    scores, comparisons = list[TraitScore](), list[TraitComparison]()
    for name, own in scenarios.items():
        pairs: dict[Pair, list[ReportRow]] = defaultdict(list)
        for last, outcomes in found:
            if (scenario := last.question.scenario) in own or (outcomes is None and scenario in unknown):
                unit = ReportQuestion(cluster_of(last, is_only_one=len(own) == 1), "", None, (), "")
                value = (outcomes or {}).get(name)
                pairs[last.answerer, last.judge].append(
                    replace(last, question=unit, conversation=None, traits={name: value})
                )
        figures = list(trait_scores(pairs, pooled.untried))
        scores += figures
        comparisons += trait_comparisons(pairs, figures, labels)
    return scores, comparisons


def paths_of(rows: Iterable[ReportRow]) -> Iterator[PathCount]:
    """The commonest first, for each answerer and judge."""
    lasts: dict[Pair, list[ReportRow]] = defaultdict(list)
    for turns in filter(has_ended, conversations_of(rows)):
        lasts[turns[-1].answerer, turns[-1].judge].append(turns[-1])
    for (answerer, judge), own in lasts.items():
        ways = [(row.question.path, row.turn.ending.status if row.turn and row.turn.ending else None) for row in own]
        examples = {way: row.question.id for way, row in zip(ways[::-1], own[::-1], strict=True)}
        for (path, status), count in Counter(ways).most_common():
            example = examples[path, status]
            yield PathCount(
                answerer=answerer,
                judge=judge,
                path=list(path),
                status=status,
                conversations=count,
                of=len(own),
                example=example,
            )


def have_parted(rows: Iterable[ReportRow]) -> bool:
    """Whether conversations of one scenario took different ways, so that their turns are not the same questions."""
    ways = defaultdict(list)
    for turns in conversations_of(rows):
        ways[turns[-1].question.scenario].append((turns[-1].question.path, outcomes_of(turns) is not None))
    for own in ways.values():
        longest = max((path for path, _ in own), key=len)
        # One that was cut short may have been on the same way.
        if any(path != (longest if is_whole else longest[: len(path)]) for path, is_whole in own):
            return True
    return False


def as_wholes(pooled: PooledRows) -> PooledRows:
    """One row for each conversation, under its first question. It passes if every graded turn did."""

    def whole(turns: _Turns) -> ReportRow:
        worst = _worst(turns)
        return replace(turns[0], outcome=worst or Outcome.PASSED, is_rated=worst is not None)

    rows = [row for row in pooled.rows if not row.turn] + list(map(whole, conversations_of(pooled.rows)))
    return PooledRows(pooled.sources, rows, pooled.untried, pooled.notes)


_OF_A_RUN = "scenario_id answering_model parsing_model replicate status"


class ScenarioResults(Sequence[ScenarioExecutionResult]):
    """A result set's conversations, as tables."""

    def __init__(self, results: Sequence[ScenarioExecutionResult]) -> None:
        self.results = results

    def __len__(self) -> int:
        return len(self.results)

    def __getitem__(self, index: int) -> ScenarioExecutionResult:  # type: ignore[override]
        return self.results[index]

    def to_dataframe(self) -> "pd.DataFrame":
        """A line for each conversation, with a column `outcome_NAME` for each outcome."""
        lines = [
            run.to_dict()
            | {
                f"failure_{name}": value
                for name, value in (vars(run.terminal_failure) if run.terminal_failure else {}).items()
            }
            | {f"outcome_{name}": value for name, value in run.outcome_results.items()}
            for run in self.results
        ]
        outcomes = dict.fromkeys(f"outcome_{name}" for run in self.results for name in run.outcome_results)
        columns = f"{_OF_A_RUN} turn_count path failure_node_id failure_category failure_stage failure_reason"
        return frame_of([*columns.split(), *outcomes], lines)

    def to_turn_dataframe(self) -> "pd.DataFrame":
        """A line for each turn."""
        runs = (run.to_dict() for run in self.results)
        lines = [run | turn | {"turn": at} for run in runs for at, turn in enumerate(run["history"])]
        own = "turn node_id question_text raw_response parsed_fields verify_result verification_result_id"
        return frame_of(f"{_OF_A_RUN} {own}".split(), lines)

    def to_outcome_dataframe(self) -> "pd.DataFrame":
        """A line for each outcome of each conversation."""
        runs = (run.to_dict() for run in self.results)
        lines = [
            r | {"outcome_name": name, "outcome_value": value}
            for r in runs
            for name, value in r["outcome_results"].items()
        ]
        return frame_of(f"{_OF_A_RUN} outcome_name outcome_value".split(), lines)
