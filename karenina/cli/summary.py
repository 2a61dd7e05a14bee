"""What a run says before it starts and after it ends."""

from collections import Counter
from collections.abc import Iterator, Sequence

from karenina.cli.terminal import counted, say, table, warn
from karenina.driver.engines import cluster_address, workers_of
from karenina.driver.run import Ending, Run
from karenina.driver.tally import Spend, Tally
from karenina.schemas.results import Outcome
from karenina.schemas.run.setup import Seat, Setup

_MOST_CAUSES = 3
_MANY_CALLS = 200


def show_plan(run: Run) -> None:
    tally, workers = run.tally, workers_of(run.job.config)
    address = cluster_address(run.job.config)
    engine = "inline" if run.engine == "inline" else f"on Ray at {address}" if address else "on Ray"
    how = f" {engine}, {counted(workers, 'worker')}" if run.backlog.triples else ""
    say(f"Plan  {counted(tally.total, 'triple')}: {tally.done:,} saved, {run.backlog.triples:,} to run{how}")
    if given := run.backlog.given:
        bought = sum(run.backlog.calls[seat.number] for seat in run.plan.setup.answerers)
        say(f"      {counted(given, 'answer')} given, {bought:,} to buy")
    if workers == 2 and run.backlog.calls.total() >= _MANY_CALLS:
        say("      Two workers are slow for a run of this size. Add --async-workers 32, if the providers allow it.")
    for warning in run.backlog.warnings:
        warn(warning)


def show_summary(run: Run, ending: Ending) -> None:
    show_tally(run.plan.setup, run.tally)
    show_causes(run.tally, ending.problems)
    if len(ending.nodes) > 1:
        say(f"{len(ending.nodes)} nodes did the work: {', '.join(f'{n:,}' for n in ending.nodes.values())} rows.")


def show_causes(tally: Tally, already_said: Sequence[str] = ()) -> None:
    excuses = Counter(why for why in tally.excuses.values() if not any(why in said for said in already_said))
    for label, causes in (("unscored", tally.unscored), ("pending", excuses), ("warned", tally.warnings)):
        for line in _commonest(label, causes):
            say(line)


def show_tally(setup: Setup, tally: Tally) -> None:
    say()
    table(["answerer", "judge", "passed", "wrong", "unscored", "pending", "pass rate"], _scores(setup, tally), names=2)
    say()
    if spent := [
        _tokens(seat, spend) for seat, spend in zip(setup.seats, tally.spend, strict=True) if spend != Spend()
    ]:
        table(["model", "role", "tokens in", "tokens out"], spent, names=2)
        say()


def _scores(setup: Setup, tally: Tally) -> Iterator[list[object]]:
    for row, answerer in enumerate(setup.answerers):
        for column, judge in enumerate(setup.judges):
            counts = tally.outcomes(row, column)
            scored = counts[Outcome.PASSED] + counts[Outcome.WRONG]
            rate = f"{counts[Outcome.PASSED] / scored:.1%}" if scored else "-"
            yield [answerer.label, judge.label, *counts.values(), rate]


def _tokens(seat: Seat, spend: Spend) -> list[object]:
    def shown(count: int) -> str:
        return f"{count:,}" if not spend.unknown else f"at least {count:,}" if count else "unknown"

    return [seat.label, seat.role, shown(spend.input_tokens), shown(spend.output_tokens)]


def _commonest(label: str, causes: Counter[str]) -> Iterator[str]:
    shown = causes.most_common(_MOST_CAUSES)
    for cause, count in shown:
        yield f"{count:,} {label}: {' '.join(cause.split())}"
    if rest := causes.total() - sum(count for _, count in shown):
        yield f"{rest:,} more {label}, for other causes that the rows give"
