"""What the terminal shows of a run: its plan, its estimate, its progress and its summary."""

import math
import posixpath
import shlex
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import compress
from typing import Any

from karenina import files
from karenina.analysis.scores import RANGE_LEGEND, allowed
from karenina.analysis.stats import Count, pass_rate, sequential_rate
from karenina.cli.terminal import note, say, table, warn
from karenina.display import amount, counted, money, opening, percent, span
from karenina.encoding import to_json
from karenina.grading.reading import NEEDS_A_JUDGE
from karenina.interfaces import APPS, transport_name
from karenina.models.providers import options_of
from karenina.run.execute import Ending, Run, cluster_address, workers_of
from karenina.run.job import Job
from karenina.run.open import preview
from karenina.run.plan import Plan
from karenina.run.preflight import (
    ANSWER_TOKENS,
    JUDGE_PROMPT_TOKENS,
    JUDGE_REPLY_TOKENS,
    Backlog,
    Estimate,
    estimate,
    problems_of_models,
)
from karenina.run.resume import Takeover
from karenina.schemas.config.secrets import MASK, lacks_secrets, masked_command
from karenina.schemas.results import Outcome
from karenina.schemas.results.failure import SPENT_TOKENS, in_words
from karenina.schemas.run import task_id
from karenina.schemas.setup import Outline, Setup
from karenina.schemas.usage import Spend
from karenina.schemas.verification import ModelIdentity, VerificationResult
from karenina.schemas.verification.result_components import TaskKey
from karenina.storage.batches import Ledger
from karenina.storage.exports import ExportStatus, check_format
from karenina.storage.index import JournalReader, Tally
from karenina.storage.journal import STATE_SUFFIX, is_claimed
from karenina.storage.saved_run import SavedRun, is_finished, load_saved_run, status_at, untried

_MANY_CALLS = 200


def headline(plan: Plan, tally: Tally, backlog: Backlog) -> str:
    total = counted(tally.total, "conversation" if plan.setup.has_scenarios else "triple")
    return f"Plan  {total}: {tally.done:,} saved, {backlog.triples:,} to run"


def show_plan(run: Run) -> None:
    job, backlog = run.job, run.backlog
    say(headline(run.plan, run.tally, backlog) + (f" {_how(run)}" if backlog.triples else ""))
    if taken := _taken_over(run.takeover):
        say(f"      {taken}")
    if turns := run.tally.pending and run.plan.setup.has_scenarios and run.tally.answers_bought:
        say(f"      Has {counted(turns, 'answer')} already, to use wherever the same is asked.")
    if backlog.given or run.plan.prior:
        say(f"      {_reuse(run)}")
    show_unscored_rubric(job, run.plan)
    _show_thrift(run.plan.setup)
    direct = sum(calls for model, calls in backlog.calls.items() if model not in run.plan.setup.batched)
    if workers_of(job.config) == 2 and direct >= _MANY_CALLS:
        say("      Two workers are slow for a run of this size. Add: --async-workers auto")
    for warning in backlog.warnings:
        warn(warning)
    if job.output and not job.overwrite and not (run.tally.done or run.takeover.export) and files.size(job.output):
        _warn_of_earlier(job.output, status_at(job.output, run.plan))


def _show_thrift(setup: Setup) -> None:
    if batched := dict.fromkeys(model.identity.label for model in setup.models if model.number in setup.batched):
        say(f"      In batches, at half price: {', '.join(batched)}.")
    if setup.config.stops_early:
        say("      Asks the questions in a random order, and stops once it knows enough.")


def _taken_over(takeover: Takeover) -> str:
    sentences = [
        takeover.export and f"Goes on from the rows of {takeover.export}.",
        takeover.added and f"Adds {counted(takeover.added, 'question')}.",
        takeover.reshaped and f"Does {counted(takeover.reshaped, 'row')} again, with the new max_tokens.",
    ]
    return " ".join(sentence for sentence in sentences if isinstance(sentence, str))


def _warn_of_earlier(output: str, standing: ExportStatus) -> None:
    if standing.is_cut:
        warn(f"{output} is cut short, so this run starts afresh. The file will be kept under a dated name.")
    elif not standing.is_of_job:
        warn(f"{output} exists, and this run starts afresh. The file will be kept under a dated name.")


def show_unscored_rubric(job: Job, plan: Plan) -> None:
    if job.prior or job.resumes or plan.setup.has_scenarios or "evaluation_mode" in job.config.model_fields_set:
        return
    own = (rubric for question in plan.questions for rubric in (question.rubric, question.dynamic_rubric))
    rubrics = (job.checkpoint.global_rubric, job.checkpoint.global_dynamic_rubric, *own)
    if any(rubric and rubric.traits for rubric in rubrics):
        say("      The benchmark's rubric will not be scored. To score it, add: --evaluation-mode template_and_rubric")


def _how(run: Run) -> str:
    workers, address = workers_of(run.job.config), cluster_address(run.job.config)
    engine = "inline" if run.engine == "inline" else f"on Ray at {address}" if address else "on Ray"
    return f"{engine}, {'workers as the models allow' if workers == 'auto' else counted(workers, 'worker')}"


def _reuse(run: Run) -> str:
    backlog = run.backlog
    answers = sum(backlog.calls[model.number] for model in run.plan.setup.answerers)
    kept = f"{counted(run.tally.kept, 'row')} unchanged and " if run.plan.prior else ""
    judging = "about " * backlog.is_rough + counted(backlog.calls.total() - answers, "judge call")
    bought = f"{counted(answers, 'answer')} and {judging}"
    possible = backlog.possible_calls.total()
    more = f", and up to {possible:,} where the judge's view has changed" if possible else ""
    return f"Reuses {kept}{counted(backlog.given, 'answer')}. Buys {bought}{more}."


def show_estimate(job: Job) -> None:
    if (found := preview(job)) is None:
        say(f"{job.output} already holds this run, complete. There would be no call.")
        return
    plan, reader, backlog = found
    say(headline(plan, reader.tally, backlog))
    if backlog.given:
        say(f"      Reuses {counted(backlog.given, 'answer')}.")
    show_unscored_rubric(job, plan)
    _show_thrift(plan.setup)
    for warning in dict.fromkeys([*backlog.warnings, *problems_of_models(plan, backlog, need_keys=True)]):
        warn(warning)
    if estimates := estimate(plan, reader, backlog, backlog.calls + backlog.possible_calls):
        _show(estimates)
    if reader.tally.dollars + sum(item.dollars or 0 for item in estimates) > (plan.setup.config.max_cost or math.inf):
        warn("this would pass the budget, where the run would stop")
    if plan.setup.config.agentic_parsing or any(item.model.config.is_agent for item in estimates):
        warn("an agent is counted as one call. It makes one for each turn, with a longer prompt each time.")
    if reader.journal.has_batches():
        say("The run has sent batches. What they hold is counted here, but will not be bought again.")
    sure, possible = backlog.calls.total(), backlog.possible_calls.total()
    if possible:
        where = "on the longest paths" if plan.setup.has_scenarios else "where the judge's view has changed"
        say(f"{possible:,} of these calls are made only {where}.")
    if possible and plan.setup.has_scenarios and len(plan.setup.judges) > 1:
        say("Where judges take different paths, each path needs answers of its own, beyond these.")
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
        [e.model.identity.label, e.model.role, e.calls, e.input_tokens, e.output_tokens, money(e.dollars)]
        for e in estimates
    ]
    say()
    table(["model", "role", "calls", "tokens in", "tokens out", "cost"], [*rows, ["total", *[""] * 4, total]], names=2)
    say("\nThese are estimates, and count no retry.")
    if any(item.is_measured for item in estimates):
        say("Where this run has already called a model, its tokens are the averages so far.")
    if not all(item.is_measured for item in estimates):
        say(
            f"They assume 4 characters a token, answers of {ANSWER_TOKENS} tokens (or max_tokens, if that is less), "
            f"and judge calls with {JUDGE_PROMPT_TOKENS} tokens of instructions and replies of {JUDGE_REPLY_TOKENS}. "
            "A reasoning model can write ten times that."
        )


_MOST_CAUSES = 3
_MOST_FLIPS = 50
# Conclusions need every row in memory, so those of a larger run are left to `karenina report`.
_MOST_CONCLUDED = 10_000
_LONGEST_QUESTION = 50


def show_summary(run: Run, ending: Ending, output: str) -> None:
    show_tally(run.plan, run.tally)
    if any(counts[SPENT_TOKENS] for counts in run.tally.causes().values()):
        say(_token_advice(run))
    if run.plan.setup.extension == "regrade":
        _show_flips(run)
    if run.tally.done and (
        run.tally.early_stop or run.tally.kept + max(run.tally.total, run.tally.rows) <= _MOST_CONCLUDED
    ):
        _show_conclusions(run)
    if run.tally.first_wrong:
        _show_failures(run, output)
    show_causes(run.tally, ending.problems)
    _show_tracebacks(run)
    if len(ending.nodes) > 1:
        say(f"{len(ending.nodes)} nodes did the work: {', '.join(f'{n:,}' for n in ending.nodes.values())} rows.")


def _show_conclusions(run: Run) -> None:
    setup = run.plan.setup
    if len(setup.answerers) > 1 or setup.has_scenarios or setup.config.rubric_enabled or run.tally.early_stop:
        from karenina.analysis.rows import RowSource
        from karenina.cli.report import show_conclusions

        show_conclusions(
            RowSource("the run", run.lines, untried(run.plan, run.reader), early_stop=run.tally.early_stop)
        )


def _show_failures(run: Run, output: str) -> None:
    from karenina.cli.show import show_failures

    wrong = sum(counts[Outcome.WRONG] for counts in run.tally.outcomes().values())
    lines = run.reader.lines(sorted(run.tally.first_wrong.values()))
    show_failures(lines, wrong, None if check_format(output) == "csv" else output)


def _show_tracebacks(run: Run) -> None:
    """One for each function that failed. Every pending row holds its own."""
    shown: set[int] = set()
    for triple in run.tally.pending_reasons:
        model = run.plan.setup.answerers[run.plan.grid.place(run.plan.grid.split(triple)[0]).answerer]
        if model.config.interface == "function" and model.number not in shown:
            about = VerificationResult.model_validate_json([*run.reader.lines([triple])][-1]).metadata
            if traceback := about.failure and (about.failure.details or {}).get("traceback"):
                shown.add(model.number)
                note(f'\n{model.identity.label} failed on "{opening(about.question_text, 80)}":\n{traceback}\n')


def show_causes(tally: Tally, already_said: Sequence[str] = ()) -> None:
    pending_reasons = Counter(
        why for why in tally.pending_reasons.values() if not any(why.rstrip("…") in s for s in already_said)
    )
    for label, causes in (("unscored", tally.unscored), ("pending", pending_reasons), ("warned", tally.warnings)):
        for line in _commonest(label, causes):
            say(line)


def show_tally(plan: Outline, tally: Tally) -> None:
    setup = plan.setup
    say()
    header = ["answerer", "judge", "passed", "wrong", "unscored", "pending", "pass rate", "95% CI", "range"]
    unrated = sum(each[Outcome.RUBRIC_ONLY] for each in tally.outcomes().values())
    is_unrated = setup.config.evaluation_mode == "rubric_only" and (setup.extension != "rubric" or bool(unrated))
    rows = list(_scores(setup, tally, counts_unrated=is_unrated))
    if is_unrated:
        # No template was checked, so there is no pass rate.
        header = [*header[:2], "scored", "failed a check", *header[4:6]]
    elif not any(row[-1] for row in rows):
        header.remove("range")
    table(header, (row[: len(header)] for row in rows), names=2)
    if "range" in header:
        say(RANGE_LEGEND, "dim")
    if plan.state.has_scenarios:
        say(
            "These count turns"
            + f", apart from {counted(unrated, 'ungraded one')}" * bool(unrated and not is_unrated)
            + "."
            + " Only pending counts conversations." * bool(tally.pending)
        )
    elif unrated and not is_unrated:
        say(f"Not in the pass rates: {counted(unrated, 'row')} with criteria and no right answer.")
    for line in _unanswered(setup, tally):
        say(line)
    say()
    if spent := [
        *(
            _tokens(model.identity.label, model.role, spend)
            for model, spend in zip(setup.models, tally.spend, strict=False)
            if spend != Spend() and model.config.interface not in APPS
        ),
        *(_tokens(*model, spend) for model, spend in tally.node_spend.items()),
    ]:
        total = [["total", "", "", "", _cost(tally.spends)]] if tally.dollars and len(spent) > 1 else []
        table(["model", "role", "tokens in", "tokens out", "cost"], spent + total, names=2)
        say()


def resume_hint(state: str, access: Sequence[str] = ()) -> str:
    """The command that resumes a run. `access` are the flags that bring the keys again."""
    hint = f"To resume: karenina verify --resume {shlex.join([state, *access])}"
    return f"{hint}\nPut the key in place of {MASK}." if MASK in hint else hint


def suggest_a_judge(run: Run, output: str, typed: Sequence[str]) -> None:
    """The command that has a judge settle what code could not. It reaches the judge as it does the first answerer."""
    setup = run.plan.setup
    if not (run.tally.unscored[NEEDS_A_JUDGE] and all(judge.is_no_judge for judge in setup.judges)):
        return
    if setup.has_scenarios:
        say("To have a judge settle those turns, repeat the command with --judge PROVIDER:NAME. The answers are kept.")
        return
    model, (stem, suffix) = setup.answerers[0].config, posixpath.splitext(output)
    route = ["--parsing-provider", model.model_provider or "PROVIDER"]
    if model.interface == "openai_endpoint":
        route = ["--parsing-base-url", model.endpoint_base_url or "URL"]
    elif transport_name(model.interface) not in ("langchain", None) and "--interface" in typed:
        route = []
    route += ["--parsing-model", "JUDGE"]
    if {"--model", "--response-column"} & set(typed):
        route = ["--judge", "PROVIDER:NAME"]
    words = [output, str(run.job.benchmark_path), *(typed or ["--preset", "PRESET.json"]), *route]
    command = shlex.join([*masked_command(words), "--output", f"{stem}-judged{suffix}"])
    say(f"To add a judge, without buying the answers again: karenina extend template {command}")
    if "PROVIDER" in route:
        say("For a judge on your own server, give --parsing-base-url URL in place of the provider.")


def _show_flips(run: Run) -> None:
    plan, tally = run.plan, run.tally
    say(f"{counted(len(tally.changed_outcomes), 'verdict')} flipped.")
    rows = []
    for triple in sorted(tally.changed_outcomes)[:_MOST_FLIPS]:
        unit, judge = plan.grid.split(triple)
        question, answerer, replicate = plan.grid.place(unit)
        asked = opening(plan.questions[question].text, _LONGEST_QUESTION) + (
            f" (replicate {replicate})" if replicate else ""
        )
        models = plan.setup.answerers[answerer], plan.setup.judges[judge]
        rows.append(
            [asked, *(model.identity.label for model in models), tally.before[triple], tally.changed_outcomes[triple]]
        )
    if rows:
        table(["question", "answerer", "judge", "was", "now"], rows, names=5)
    if len(tally.changed_outcomes) > _MOST_FLIPS:
        say(f"and {len(tally.changed_outcomes) - _MOST_FLIPS:,} more")
    say()


def _models(setup: Setup, tally: Tally) -> dict[str, ModelIdentity]:
    return tally.models | {model.identity.canonical_key: model.identity for model in setup.models}


def _unanswered(setup: Setup, tally: Tally) -> Iterator[str]:
    causes = tally.causes()
    for key, model in _models(setup, tally).items():
        if counts := causes.get(key):
            times = counted(counts.total(), "time")
            yield f"{model.label} gave no answer {times}, which counts as wrong: {in_words(counts)}."


def _token_advice(run: Run) -> str:
    """What to do about answers that ran out of tokens. Only some runs can be repeated without buying all again."""
    job, limits = run.job, {"max_tokens", "max_completion_tokens"}
    is_in_options = any(limits & options_of(model).keys() for model in job.config.answering_models)
    if job.prior or is_in_options or (check_format(str(job.output)) == "csv" and not run.tally.pending):
        return "A higher max_tokens gives more room. Here that takes a new run, which buys every answer again."
    repeat = "repeat the command" + " without --overwrite" * job.overwrite
    return f"Raise max_tokens (--max-tokens) and {repeat} to ask again only those that ran out of tokens."


def _scores(setup: Setup, tally: Tally, *, counts_unrated: bool) -> Iterator[list[object]]:
    models = _models(setup, tally)
    for (answerer, judge), counts in tally.outcomes().items():
        passes, scored = tally.passes[answerer, judge], tally.scored[answerer, judge]
        interval = sequential_rate if setup.config.stops_early or tally.early_stop else pass_rate
        rate, low, high = interval([Count(passes[question], n) for question, n in scored.items()]) or (None,) * 3
        missing = counts[Outcome.UNSCORED] + counts[Outcome.PENDING]
        yield [
            models[answerer].label,
            models[judge].label,
            counts[Outcome.PASSED] + counts[Outcome.RUBRIC_ONLY] * counts_unrated,
            *(counts[outcome] for outcome in (Outcome.WRONG, Outcome.UNSCORED, Outcome.PENDING)),
            percent(rate),
            span(low, high),
            span(*allowed(passes.total(), scored.total(), missing)) if missing else "",
        ]


def _tokens(model: str, role: str, spend: Spend) -> list[str]:
    def shown(count: int) -> str:
        if spend.uncounted:
            return f"at least {count:,}" if count else "unknown"
        return amount(count, is_estimate=bool(spend.estimated))

    return [model, role, shown(spend.input_tokens), shown(spend.output_tokens), _cost([spend])]


def _cost(spends: Sequence[Spend]) -> str:
    dollars = sum(spend.dollars for spend in spends)
    if not any(spend.uncounted or spend.unpriced for spend in spends):
        return money(dollars, is_estimate=any(spend.estimated for spend in spends))
    return f"at least {money(dollars)}" if dollars else "unknown"


def _commonest(label: str, causes: Counter[str]) -> Iterator[str]:
    shown = causes.most_common(_MOST_CAUSES)
    for cause, count in shown:
        yield f"{count:,} {label}: {' '.join(cause.split())}"
    if rest := causes.total() - sum(count for _, count in shown):
        yield f"{rest:,} more {label}, for other causes that the rows give"


def show_status(state_location: str, *, tasks: bool, questions: bool, as_json: bool) -> None:
    if not state_location.endswith(STATE_SUFFIX) and files.exists(state_location + STATE_SUFFIX):
        state_location += STATE_SUFFIX
    elif _is_a_finished_export(state_location.removesuffix(STATE_SUFFIX)):
        _show_finished(state_location.removesuffix(STATE_SUFFIX), as_json=as_json)
        return
    saved = load_saved_run(state_location)
    is_running, reader = is_claimed(saved.output or saved.journal.base), saved.read()
    names = {model.key: model.identity.label for model in saved.outline().setup.models}
    running = Ledger(saved.journal.batches, reader.index.grid).open.values()
    batches = [batch.described(names.get(batch.intent.model, batch.intent.model)) for batch in running]
    if as_json:
        data = {"is_running": is_running, "is_finished": False, "batches": batches} | _as_data(
            state_location, saved, reader
        )
        sys.stdout.buffer.write(to_json(data, indent=2) + b"\n")
        return
    state, tally = saved.state, reader.tally
    say(f"Status     {'running' if is_running else 'stopped: no process is working on it'}")
    say(f"Progress   {tally.done:,} of {tally.total:,} triples ({_percent(reader):g}%), {tally.pending:,} pending")
    say(f"Benchmark  {state.benchmark_path or 'not saved'}\nOutput     {saved.output or 'none'}")
    say(f"Started    {state.created_at}\nUpdated    {state.last_updated_at}\nReplicates {state.replicate_count}")
    show_tally(saved.outline(), tally)
    show_causes(tally)
    if batches:
        lines = ([b["id"] or "not confirmed", b["model"], b["sent_at"], b["requests"]] for b in batches)
        table(["batch not yet collected", "model", "sent", "requests"], lines, names=3)
        say("Resuming collects them. With --cancel-batches, it ends them and keeps what is done.\n")
    if questions:
        say("\n  ".join(["Pending questions:", *dict.fromkeys(key.question for key in _pending(reader))]) + "\n")
    if tasks:
        say("\n  ".join(["Pending triples:", *map(task_id, _pending(reader))]) + "\n")
    if is_running:
        say(f"To watch its answers: karenina show {shlex.quote(state_location)} --follow")
    else:
        say(resume_hint(state_location, ["--preset", "PRESET.json"] if lacks_secrets(state.config) else []))


def _is_a_finished_export(output: str) -> bool:
    return output.lower().endswith((".json", ".csv", ".parquet")) and is_finished(output + STATE_SUFFIX)


def _show_finished(output: str, *, as_json: bool) -> None:
    if as_json:
        sys.stdout.buffer.write(to_json({"is_running": False, "is_finished": True, "output_path": output}) + b"\n")
    else:
        say(f"Status     finished\nOutput     {output}")


def _as_data(state_location: str, saved: SavedRun, reader: JournalReader) -> dict[str, Any]:
    state, tally, grid, config = saved.state, reader.tally, reader.index.grid, saved.config
    completed = list(map(grid.task_key, compress(range(len(grid.planned)), reader.index.final)))
    pending = list(_pending(reader))
    open_questions = dict.fromkeys(key.question for key in pending)
    return {
        "state_file": state_location,
        "output_path": saved.output,
        "benchmark_path": state.benchmark_path,
        "progress": {
            "total_tasks": tally.total,
            "completed_count": tally.done,
            "pending_count": tally.pending,
            "progress_percent": _percent(reader),
        },
        "timing": {
            "created_at": state.created_at,
            "last_updated_at": state.last_updated_at,
            "elapsed_seconds": time.time() - state.start_time,
        },
        "config": {
            "answering_models": [model.model_name for model in config.answering_models],
            "parsing_models": [model.model_name for model in config.parsing_models],
            "replicate_count": state.replicate_count,
        },
        "files": {"tmp_file_exists": bool(saved.journal.rows.size()), "tmp_file_size": saved.journal.rows.size()},
        "completed_question_ids": list(
            dict.fromkeys(key.question for key in completed if key.question not in open_questions)
        ),
        "pending_question_ids": list(open_questions),
        "completed_task_ids": list(map(task_id, completed)),
        "pending_task_ids": list(map(task_id, pending)),
    }


def _pending(reader: JournalReader) -> Iterator[TaskKey]:
    grid = reader.index.grid
    return map(grid.task_key, filter(reader.index.is_open, range(len(grid.planned))))


def _percent(reader: JournalReader) -> float:
    return round(100 * reader.tally.done / max(reader.tally.total, 1), 1)
