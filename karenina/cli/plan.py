"""What a run says before it starts."""

from karenina.cli.terminal import say, warn
from karenina.display import counted
from karenina.driver.backlog import Backlog
from karenina.driver.engines import cluster_address, workers_of
from karenina.driver.job import Job
from karenina.driver.output import standing_at
from karenina.driver.plan import Plan
from karenina.driver.run import Run
from karenina.driver.takeover import Takeover
from karenina.driver.tally import Tally
from karenina.storage import files
from karenina.storage.exports.standing import Standing

_MANY_CALLS = 200


def headline(tally: Tally, backlog: Backlog) -> str:
    return f"Plan  {counted(tally.total, 'triple')}: {tally.done:,} saved, {backlog.triples:,} to run"


def show_plan(run: Run) -> None:
    job, backlog = run.job, run.backlog
    say(headline(run.tally, backlog) + (f" {_how(run)}" if backlog.triples else ""))
    if taken := _taken_over(run.takeover):
        say(f"      {taken}")
    if backlog.given or run.plan.prior:
        say(f"      {_reuse(run)}")
    show_unscored_rubric(job, run.plan)
    if workers_of(job.config) == 2 and backlog.calls.total() >= _MANY_CALLS:
        say("      Two workers are slow for a run of this size. Add: --async-workers auto")
    for warning in backlog.warnings:
        warn(warning)
    if job.output and not job.overwrite and not (run.tally.done or run.takeover.export) and files.size(job.output):
        _warn_of_earlier(job.output, standing_at(job.output, run.plan))


def _taken_over(takeover: Takeover) -> str:
    sentences = [
        takeover.export and f"Goes on from the rows of {takeover.export}.",
        takeover.added and f"Adds {counted(takeover.added, 'question')}.",
        takeover.reshaped and f"Does {counted(takeover.reshaped, 'row')} again, with the new max_tokens.",
    ]
    return " ".join(sentence for sentence in sentences if isinstance(sentence, str))


def _warn_of_earlier(output: str, standing: Standing) -> None:
    if standing.is_cut:
        warn(f"{output} is cut short, so this run starts afresh. The file will be kept under a dated name.")
    elif not standing.is_of_job:
        hint = "" if standing.is_of_run else " If only a template has changed, karenina regrade keeps the answers."
        warn(f"{output} exists, and this run starts afresh. The file will be kept under a dated name.{hint}")


def show_unscored_rubric(job: Job, plan: Plan) -> None:
    if job.prior or job.resumes or "evaluation_mode" in job.config.model_fields_set:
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
    answers = sum(backlog.calls[seat.number] for seat in run.plan.setup.answerers)
    kept = f"{counted(run.tally.kept, 'row')} unchanged and " if run.plan.prior else ""
    judging = "about " * backlog.is_rough + counted(backlog.calls.total() - answers, "judge call")
    bought = f"{counted(answers, 'answer')} and {judging}"
    possible = backlog.possible_calls.total()
    more = f", and up to {possible:,} where the judge's view has changed" if possible else ""
    return f"Reuses {kept}{counted(backlog.given, 'answer')}. Buys {bought}{more}."
