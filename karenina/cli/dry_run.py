"""`--dry-run`: the calls, tokens and cost ahead."""

import math

from karenina.cli.plan import headline, show_unscored_rubric
from karenina.cli.terminal import say, table, warn
from karenina.display import counted, money
from karenina.driver.estimate import ANSWER_TOKENS, JUDGE_PROMPT_TOKENS, JUDGE_REPLY_TOKENS, Estimate, estimate
from karenina.driver.job import Job
from karenina.driver.opening import preview
from karenina.driver.readiness import problems_of_models


def show_estimate(job: Job) -> None:
    if (found := preview(job)) is None:
        say(f"{job.output} already holds this run, complete. There would be no call.")
        return
    plan, record, backlog = found
    say(headline(record.tally, backlog))
    if backlog.given:
        say(f"      Reuses {counted(backlog.given, 'answer')}.")
    show_unscored_rubric(job, plan)
    for warning in [*backlog.warnings, *problems_of_models(plan, backlog, need_keys=True)]:
        warn(warning)
    if estimates := estimate(plan, record, backlog, backlog.calls + backlog.possible_calls):
        _show(estimates)
    if record.tally.dollars + sum(item.dollars or 0 for item in estimates) > (plan.setup.config.max_cost or math.inf):
        warn("this would pass the budget, where the run would stop")
    if plan.setup.config.agentic_parsing or any(item.seat.model.is_agent for item in estimates):
        warn("an agent is counted as one call. It makes one for each turn, with a longer prompt each time.")
    sure, possible = backlog.calls.total(), backlog.possible_calls.total()
    if possible:
        say(f"{possible:,} of these calls are made only where the judge's view has changed.")
    ahead = f"{sure:,} to {sure + possible:,} calls" if possible else counted(sure, "call")
    say(f"{ahead} ahead. This was a dry run: nothing was called or written.")


def _show(estimates: list[Estimate]) -> None:
    known = [item.dollars for item in estimates if item.dollars is not None]
    total = (
        money(sum(known))
        if len(known) == len(estimates)
        else f"at least {money(sum(known))}"
        if any(known)
        else "unknown"
    )
    rows = [
        [e.seat.identity.label, e.seat.role, e.calls, e.input_tokens, e.output_tokens, money(e.dollars)]
        for e in estimates
    ]
    say()
    table(["model", "role", "calls", "tokens in", "tokens out", "cost"], [*rows, ["total", *[""] * 4, total]], names=2)
    say("\nThese are estimates, and count no retry.")
    if any(item.is_measured for item in estimates):
        say("Where this run has already called a model, its tokens are the averages so far.")
    if not all(item.is_measured for item in estimates):
        say(
            f"They assume 4 characters a token, answers of {ANSWER_TOKENS} tokens, and judge calls with "
            f"{JUDGE_PROMPT_TOKENS} tokens of instructions and replies of {JUDGE_REPLY_TOKENS}. "
            "A reasoning model can write ten times that."
        )
