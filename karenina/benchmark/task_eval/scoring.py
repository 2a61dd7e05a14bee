"""Scopes as ordinary runs whose answers are given: one run for the questions with a template, one for the rest."""

import time
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from karenina.benchmark.entries import has_template
from karenina.benchmark.listeners import log
from karenina.benchmark.running import check_config, raise_if_interrupted
from karenina.benchmark.task_eval.results import StepEval
from karenina.benchmark.task_eval.scope import Functions, MergeStrategy, Scope, traits_of
from karenina.driver.engines import cluster_address
from karenina.driver.job import Job
from karenina.driver.opening import open_run, preview
from karenina.driver.readiness import check_readiness
from karenina.exceptions import InputError, KareninaError, VerificationBatchError
from karenina.schemas import CallableRubricTrait, ModelConfig, VerificationConfig, VerificationResult
from karenina.schemas.checkpoint import Checkpoint, Entry
from karenina.schemas.problems import some_of
from karenina.schemas.replay import ReplayEntry, ReplayKey, ReplayStore
from karenina.schemas.results import Outcome
from karenina.schemas.traces import agent_metrics, render_trace, to_trace_dicts

_LEAST = 1e-9
"""What is left of a budget or a time limit that is used up, since neither may be 0."""


class _Item(NamedTuple):
    scope: Scope
    entry: Entry
    answer: ReplayEntry | None


def run_config(config: VerificationConfig, answering_model: ModelConfig | str | None) -> VerificationConfig:
    check_config(config)
    if unusable := [
        name for name in ("agentic_parsing", "replay_store", "skip_triples", "db_config") if getattr(config, name)
    ]:
        raise InputError(f"TaskEval scores its logs and has no workspace, so it cannot use {some_of(unusable)}")
    if isinstance(answering_model, ModelConfig):
        names = answering_model.model_dump(include={"id", "model_name", "system_prompt"})
    else:
        names = dict.fromkeys(["id", "model_name"], answering_model or "user-provided")
    changes: dict[str, Any] = {
        "answering_models": [ModelConfig(interface="taskeval", **names)],
        "answerer_concurrency_limits": None,
        "parsing_models": config.parsing_models[:1],
        "parsing_only": False,
    }
    # Any log may hold the outcome, not only the last.
    if "use_full_trace_for_template" not in config.model_fields_set:
        changes["use_full_trace_for_template"] = True
    return config.model_copy(update=changes)


def score(
    scopes: Sequence[Scope], config: VerificationConfig, strategy: MergeStrategy, functions: Functions, name: str | None
) -> dict[str | None, StepEval]:
    items = _items(scopes, strategy, functions)
    _check_names(items, config, functions)
    jobs = list(_jobs(items, config, name or f"taskeval_{uuid.uuid4().hex[:8]}"))
    for job in jobs[1:]:  # Its problems must be found before the first job is paid for.
        if found := preview(job):
            check_readiness(found[0], found[2], need_keys=not cluster_address(config))
    rows, problem = _run(jobs)
    evals = {item.scope.step_id: StepEval(logs=list(item.scope.logs)) for item in items.values()}
    for key, (scope, entry, _) in items.items():
        own = evals[scope.step_id].verification_results[entry.id] = rows.get(key, [])
        for row in own:
            row.metadata.question_id = entry.id
            if not traits_of(entry):
                row.metadata.evaluation_mode = "template_only"
    if problem:
        paid_for = {row.metadata.result_id: row for own in rows.values() for row in own}
        done = {key for key, own in rows.items() if sum(map(_is_final, own)) == config.replicate_count}
        errors = [(item.entry.id, KareninaError(problem)) for key, item in items.items() if key not in done]
        raise VerificationBatchError(problem, paid_for, list(errors))
    return evals


def _is_final(row: VerificationResult) -> bool:
    return row.outcome is not Outcome.PENDING


def _items(scopes: Sequence[Scope], strategy: MergeStrategy, functions: Functions) -> dict[str, _Item]:
    """By an id that is unique in the run, though several scopes may have the same question."""
    items: dict[str, _Item] = {}
    for scope in scopes:
        messages, answer = list(scope.messages(strategy)), None
        if trace := render_trace(messages):
            dicts, metrics = to_trace_dicts(messages), agent_metrics(messages)
            answer = ReplayEntry(raw_trace=trace, trace_messages=dicts, agent_metrics=metrics)
        for entry in scope.entries(functions):
            key = entry.id
            while key in items:
                key += f" ({scope.step_id})"
            items[key] = _Item(scope, entry, answer)
    if not items:
        raise InputError(
            "there is nothing to evaluate. Attach something with add_template, add_question or add_rubric."
        )
    return items


def _check_names(items: dict[str, _Item], config: VerificationConfig, functions: Functions) -> None:
    traits = [trait for item in items.values() for trait in traits_of(item.entry)]
    if unknown := set(config.rubric_trait_names or ()) - {trait.name for trait in traits}:
        raise InputError(f"rubric_trait_names has {some_of(sorted(unknown))}, but no rubric here has such a trait")
    if unused := functions.keys() - {trait.name for trait in traits if isinstance(trait, CallableRubricTrait)}:
        log.warning("no callable trait here is named %s, so that function is not used", some_of(sorted(unused)))


def _jobs(items: dict[str, _Item], config: VerificationConfig, run_name: str) -> Iterator[Job]:
    for with_template in (True, False):
        group = {key: item for key, item in items.items() if has_template(item.entry) == with_template}
        names = {trait.name for item in group.values() for trait in traits_of(item.entry)}
        chosen = [name for name in config.rubric_trait_names or names if name in names]
        if not group or not (with_template or chosen):
            continue
        given = [(ReplayKey(question_id=key), item.answer) for key, item in group.items() if item.answer]
        changes: dict[str, Any] = {
            "evaluation_mode": ("template_and_rubric" if chosen else "template_only")
            if with_template
            else "rubric_only",
            "rubric_trait_names": config.rubric_trait_names and chosen,
            "replay_store": ReplayStore("strict", given),
        }
        if custom := config.deep_judgment_rubric_config:
            own = {key: found for key, item in group.items() if (found := custom.question_specific.get(item.entry.id))}
            changes["deep_judgment_rubric_config"] = custom.model_copy(update={"question_specific": own})
        entries = {key: replace(item.entry, id=key, finished=True, workspace_path=None) for key, item in group.items()}
        checkpoint = Checkpoint(name=run_name, entries=entries)
        yield Job(checkpoint=checkpoint, config=config.model_copy(update=changes), run_name=run_name)


def _run(jobs: Sequence[Job]) -> tuple[dict[str, list[VerificationResult]], str]:
    """The rows by question, and what cut the work short, if anything did. The jobs share one budget and time limit."""
    rows: dict[str, list[VerificationResult]] = {}
    started, dollars = time.monotonic(), 0.0
    for job in jobs:
        used = {"max_cost": dollars, "batch_timeout_seconds": time.monotonic() - started}
        left = {name: max(limit - used[name], _LEAST) for name in used if (limit := getattr(job.config, name))}
        with open_run(replace(job, config=job.config.model_copy(update=left))) as run:
            assert run
            try:
                ending = run.execute()
                for row in map(VerificationResult.model_validate_json, run.lines()):
                    rows.setdefault(row.metadata.question_id, []).append(row)
            finally:
                run.record.journal.delete()  # There is no benchmark to resume it with.
        dollars += run.tally.dollars
        raise_if_interrupted(ending)
        if job.config.max_cost and dollars >= job.config.max_cost and (ending.problems or job is not jobs[-1]):
            return rows, f"the budget is spent: ${dollars:,.4f} of ${job.config.max_cost:,g}. Raise max_cost."
        if ending.problems or ending.timed_out:
            return rows, " ".join(ending.problems) or "batch_timeout_seconds ran out"
    return rows, ""
