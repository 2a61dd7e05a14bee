"""How a run went, or how it stands: verdicts, tokens, cost, and the causes of missing rows."""

import posixpath
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence

from karenina.analysis.ranges import RANGE_LEGEND, allowed
from karenina.analysis.statistics import Count, pass_rate
from karenina.cli.terminal import say, table
from karenina.display import amount, counted, money, opening, percent, span
from karenina.driver.run import Ending, Run
from karenina.driver.tally import Spend, Tally
from karenina.grading.reasons import NEEDS_A_JUDGE
from karenina.schemas.config.masking import MASK, masked_command
from karenina.schemas.results import Outcome
from karenina.schemas.results.causes import SPENT_TOKENS, in_words
from karenina.schemas.run.setup import Seat, Setup
from karenina.schemas.verification import ModelIdentity

_MOST_CAUSES = 3
_MOST_FLIPS = 50
_LONGEST_QUESTION = 50


def show_summary(run: Run, ending: Ending) -> None:
    show_tally(run.plan.setup, run.tally)
    if run.plan.setup.extension == "regrade":
        _show_flips(run)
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
    header = ["answerer", "judge", "passed", "wrong", "unscored", "pending", "pass rate", "95% CI", "range"]
    rows = list(_scores(setup, tally))
    if setup.config.evaluation_mode == "rubric_only" and setup.extension != "rubric":
        # No template was checked, so there is no pass rate.
        header = [*header[:2], "scored", "failed a check", *header[4:6]]
    elif not any(row[-1] for row in rows):
        header.remove("range")
    table(header, (row[: len(header)] for row in rows), names=2)
    if "range" in header:
        say(RANGE_LEGEND, "dim")
    for line in _unanswered(setup, tally):
        say(line)
    say()
    if spent := [
        _tokens(seat, spend) for seat, spend in zip(setup.seats, tally.spend, strict=False) if spend != Spend()
    ]:
        total = [["total", "", "", "", _cost(tally.spend)]] if tally.dollars and len(spent) > 1 else []
        table(["model", "role", "tokens in", "tokens out", "cost"], spent + total, names=2)
        say()


def resume_hint(state: str, access: Sequence[str] = ()) -> str:
    """`access` are the flags that bring the keys again."""
    hint = f"To resume: karenina verify --resume {shlex.join([state, *access])}"
    return f"{hint}\nPut the key in place of {MASK}." if MASK in hint else hint


def suggest_a_judge(run: Run, typed: Sequence[str]) -> None:
    """The command that has a judge settle what code could not. It reaches the judge as it does the first answerer."""
    setup, output = run.plan.setup, str(run.job.output)
    if not (run.tally.unscored[NEEDS_A_JUDGE] and all(seat.is_no_judge for seat in setup.judges)):
        return
    model, (stem, suffix) = setup.answerers[0].model, posixpath.splitext(output)
    route = ["--parsing-provider", model.model_provider or "PROVIDER"]
    if model.interface == "openai_endpoint":
        route = ["--parsing-base-url", model.endpoint_base_url or "URL"]
    elif model.interface not in ("langchain", "langchain_deep_agents", "manual") and "--interface" in typed:
        route = []
    words = [output, str(run.job.benchmark_path), *(typed or ["--preset", "PRESET.json"]), *route]
    command = shlex.join([*masked_command(words), "--parsing-model", "JUDGE", "--output", f"{stem}-judged{suffix}"])
    say(f"To add a judge, without buying the answers again: karenina extend template {command}")
    if "PROVIDER" in route:
        say("For a judge on your own server, give --parsing-base-url URL in place of the provider.")


def _show_flips(run: Run) -> None:
    plan, tally = run.plan, run.tally
    say(f"{counted(len(tally.flips), 'verdict')} flipped.")
    rows = []
    for triple in sorted(tally.flips)[:_MOST_FLIPS]:
        unit, judge = plan.manifest.split(triple)
        question, answerer, replicate = plan.manifest.place(unit)
        asked = opening(plan.questions[question].text, _LONGEST_QUESTION) + (
            f" (replicate {replicate})" if replicate else ""
        )
        models = plan.setup.answerers[answerer], plan.setup.judges[judge]
        rows.append([asked, *(seat.identity.label for seat in models), tally.before[triple], tally.flips[triple]])
    if rows:
        table(["question", "answerer", "judge", "was", "now"], rows, names=5)
    if len(tally.flips) > _MOST_FLIPS:
        say(f"and {len(tally.flips) - _MOST_FLIPS:,} more")
    say()


def _models(setup: Setup, tally: Tally) -> dict[str, ModelIdentity]:
    return tally.models | {seat.identity.canonical_key: seat.identity for seat in setup.seats}


def _unanswered(setup: Setup, tally: Tally) -> Iterator[str]:
    causes = tally.causes()
    for key, model in _models(setup, tally).items():
        if counts := causes.get(key):
            times = counted(counts.total(), "time")
            yield f"{model.label} gave no answer {times}, which counts as wrong: {in_words(counts)}."
    if any(counts[SPENT_TOKENS] for counts in causes.values()):
        yield "Raise max_tokens and repeat the command to ask again only those that ran out of tokens."


def _scores(setup: Setup, tally: Tally) -> Iterator[list[object]]:
    models = _models(setup, tally)
    for (answerer, judge), counts in tally.outcomes().items():
        passes, scored = tally.passes[answerer, judge], tally.scored[answerer, judge]
        rate, low, high = pass_rate([Count(passes[question], n) for question, n in scored.items()]) or (None,) * 3
        missing = counts[Outcome.UNSCORED] + counts[Outcome.PENDING]
        yield [
            models[answerer].label,
            models[judge].label,
            *(counts[outcome] for outcome in (Outcome.PASSED, Outcome.WRONG, Outcome.UNSCORED, Outcome.PENDING)),
            percent(rate),
            span(low, high),
            span(*allowed(passes.total(), scored.total(), missing)) if missing else "",
        ]


def _tokens(seat: Seat, spend: Spend) -> list[str]:
    def shown(count: int) -> str:
        if spend.unknown:
            return f"at least {count:,}" if count else "unknown"
        return amount(count, is_estimate=bool(spend.estimated))

    return [seat.identity.label, seat.role, shown(spend.input_tokens), shown(spend.output_tokens), _cost([spend])]


def _cost(spends: Sequence[Spend]) -> str:
    dollars = sum(spend.dollars for spend in spends)
    if not any(spend.unknown or spend.unpriced for spend in spends):
        return money(dollars, is_estimate=any(spend.estimated for spend in spends))
    return f"at least {money(dollars)}" if dollars else "unknown"


def _commonest(label: str, causes: Counter[str]) -> Iterator[str]:
    shown = causes.most_common(_MOST_CAUSES)
    for cause, count in shown:
        yield f"{count:,} {label}: {' '.join(cause.split())}"
    if rest := causes.total() - sum(count for _, count in shown):
        yield f"{rest:,} more {label}, for other causes that the rows give"
