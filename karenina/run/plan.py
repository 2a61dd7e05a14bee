"""Turning a job into a plan: its triples, their order, and the fingerprints of what shapes them. It runs no code."""

import hashlib
import os
import posixpath
import uuid
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from karenina import files
from karenina.answering import answers_in, given_answers
from karenina.encoding import to_json
from karenina.exceptions import InputError, raised_by
from karenina.grading.traits import searches, traits_of
from karenina.interfaces import APPS, RECORDED
from karenina.models.providers import batch_provider, find_price
from karenina.run.extend import extension_of, to_save
from karenina.run.job import Job, Prior, input_problems, with_functions
from karenina.run.scripts import node_configs, question_of, scoring_rubrics, script_problems, with_script
from karenina.schemas.config import ModelConfig
from karenina.schemas.config.models import NO_JUDGE
from karenina.schemas.config.secrets import masked
from karenina.schemas.entities.question import BenchmarkData, StoredQuestion
from karenina.schemas.entities.rubric import AgenticRubricTrait
from karenina.schemas.run import Answer, Grid, RunState
from karenina.schemas.scenario.definition import ScenarioDefinition
from karenina.schemas.setup import Outline, RunModel, Setup, question_fingerprint, rubric_fingerprint
from karenina.schemas.validation import flag, refuse, some_of
from karenina.schemas.verification import VerificationConfig, VerificationResult
from karenina.storage.scenarios import scenarios_of


@dataclass(frozen=True)
class Plan(Outline):
    """A run with its questions, and what is already known of it."""

    questions: list[StoredQuestion]
    prior: Prior | None = None
    earlier: Iterable[VerificationResult] = ()
    """Rows that the caller's sinks hold, whose answers are used again."""

    @cached_property
    def turns(self) -> list[StoredQuestion]:
        """All that may be asked: the questions, or the scenarios' nodes."""
        return [turn for question in self.questions for turn in question.turns]

    def given(self) -> Iterator[tuple[int, Answer]]:
        """The answers that need not be bought, each with its unit."""
        yield from answers_in(self.earlier, self.grid)
        yield from given_answers(self.setup, self.questions, self.grid)


def make_plan(job: Job, saved: RunState | None) -> Plan:
    """The plan of a job. One that resumes follows the `saved` grid; `check_same_run` compares the rest."""
    if job.config.parsing_only:
        raise InputError('"parsing_only" is for TaskEval. A benchmark run needs answerers: turn it off.')
    if job.prior and job.checkpoint.scenarios:
        raise InputError(_NO_EXTENSION)
    followed = saved if job.resumes else None
    if job.prior and not followed:
        job = extension_of(job.prior).with_defaults(job)
    if not job.config.parsing_models:
        job = replace(job, config=job.config.model_copy(update={"parsing_models": [NO_JUDGE]}))
    ids = list(followed.questions) if followed else job.question_ids
    job, setup, questions = (_with_scenarios if job.checkpoint.scenarios else _with_questions)(job, ids, saved)
    grid = followed.grid() if followed else _grid(job, setup, questions, saved)
    state = _state(job, setup, questions, grid)
    state.workspace_root = _workspace_root(job, saved)
    if saved:
        kept = {"created_at", "start_time", "job_id", "workspaces", *(["given_fingerprint"] if followed else [])}
        state = state.model_copy(update=saved.model_dump(include=kept))
    return Plan(setup, grid, state, questions, job.prior, job.rows_elsewhere)


_NO_EXTENSION = (
    "conversations cannot be extended or regraded, as a new verdict may take another path. Make the change, and run "
    "them again to the same output: every answer and reading that still fits is kept."
)
_Prepared = tuple[Job, Setup, list[StoredQuestion]]


def _with_questions(job: Job, ids: Sequence[str] | None, saved: RunState | None) -> _Prepared:
    chosen, every = _chosen(job.checkpoint, ids), job.checkpoint.entries.values()
    job = replace(job, config=with_functions(_scoring_what_is_open(job.config, chosen)))
    setup = with_batches(_setup(job, saved, every, ()), chosen)
    questions = _attached(job, chosen)
    refuse(input_problems(setup, questions, every))
    return job, setup, questions


def _with_scenarios(job: Job, ids: Sequence[str] | None, saved: RunState | None) -> _Prepared:
    known = {scenario.name: scenario for scenario in scenarios_of(job.checkpoint)}
    if len(known) < len(job.checkpoint.scenarios or ()):
        raise InputError("two scenarios of the benchmark have the same name. Rename one.")
    if (unknown := [name for name in ids or () if name not in known]) or ids == []:
        raise InputError(f"the benchmark has no scenario named {some_of(unknown) or 'so'}. It has {some_of(known)}.")
    chosen = [known[name] for name in dict.fromkeys(ids or known)]
    refuse(problem for scenario in chosen for problem in raised_by(scenario.check))
    turns = _attached(job, [question_of(node) for scenario in chosen for node in scenario.nodes.values()])
    job = replace(job, config=with_functions(scoring_rubrics(job.config, job.checkpoint, turns)))
    setup = with_batches(_setup(job, saved, turns, chosen), turns)
    remaining = iter(turns)
    questions = [with_script(scenario, remaining, setup) for scenario in chosen]
    refuse([*input_problems(setup, turns, turns), *script_problems(setup, [q.script for q in questions if q.script])])
    return job, setup, questions


def _attached(job: Job, questions: Sequence[StoredQuestion]) -> list[StoredQuestion]:
    return job.attachments.attach(questions, None if job.config.allow_outside_files else job.checkpoint.folder)


def _scoring_what_is_open(config: VerificationConfig, questions: Sequence[StoredQuestion]) -> VerificationConfig:
    """An open-ended question has only its rubric to be graded by."""
    are_open = [question.is_open_ended for question in questions]
    if not any(are_open):
        return config
    if not config.rubric_enabled and "evaluation_mode" in config.model_fields_set:
        raise InputError('some questions have criteria and no answer. Leave out the evaluation mode "template_only".')
    is_all = all(are_open) or config.evaluation_mode == "rubric_only"
    return config.model_copy(update={"evaluation_mode": "rubric_only" if is_all else "template_and_rubric"})


def _setup(
    job: Job, saved: RunState | None, questions: Iterable[StoredQuestion], scenarios: Sequence[ScenarioDefinition]
) -> Setup:
    exposes = flag(os.environ.get("KARENINA_EXPOSE_GROUND_TRUTH", ""))
    trait_configs, of_nodes = _trait_configs(job, questions), node_configs(scenarios, job.config)
    models = [*job.config.answering_models, *job.config.parsing_models, *trait_configs, *(m for _, m in of_nodes)]
    return Setup(
        job.config,
        job.run_name or (saved.run_name if saved else None) or f"run_{uuid.uuid4().hex[:8]}",
        job.checkpoint.global_rubric,
        job.checkpoint.global_dynamic_rubric,
        saved.exposes_ground_truth if saved and job.resumes and not saved.is_upgraded else exposes,
        job.prior.kind if job.prior else None,
        {number: price for number, price in enumerate(map(find_price, models)) if price},
        rereads=bool(job.prior and job.prior.rereads),
        retries_agents=job.retries_agents,
        trait_configs=trait_configs,
        has_scenarios=bool(scenarios),
        node_configs=of_nodes,
        private_folders=_private_folders(job, saved),
    )


def _private_folders(job: Job, saved: RunState | None) -> tuple[str, ...]:
    beside = [posixpath.dirname(files.absolute(file)) for file in (job.benchmark_path, job.output, job.journal) if file]
    folders = filter(None, [*beside, _workspace_root(job, saved), job.config.workspace_output_dir])
    return tuple(files.absolute(folder) for folder in folders if files.local_path(folder))


def _trait_configs(job: Job, questions: Iterable[StoredQuestion]) -> tuple[ModelConfig, ...]:
    checkpoint, found = job.checkpoint, list[ModelConfig]()
    if job.config.rubric_enabled:
        own = (rubric for entry in questions for rubric in (entry.rubric, entry.dynamic_rubric))
        for rubric in filter(None, (checkpoint.global_rubric, checkpoint.global_dynamic_rubric, *own)):
            for trait in rubric.agentic_traits:
                if trait.model_override and trait.model_override not in found:
                    found.append(trait.model_override)
    return tuple(found)


def _workspace_root(job: Job, saved: RunState | None) -> str | None:
    if not job.config.agentic_parsing:
        return None
    if job.workspace_root:
        return files.absolute(job.workspace_root)
    beside = posixpath.dirname(files.absolute(job.benchmark_path)) if job.benchmark_path else None
    if saved is None or saved.workspace_root is None:
        return beside
    # A root that was the benchmark's folder has moved with the benchmark.
    was_beside = saved.workspace_root == posixpath.dirname(saved.benchmark_path or "")
    return beside if was_beside and beside else saved.workspace_root


def _chosen(checkpoint: BenchmarkData, ids: Sequence[str] | None) -> list[StoredQuestion]:
    entries = checkpoint.entries
    if unknown := [question_id for question_id in ids or () if question_id not in entries]:
        raise InputError(f"the benchmark has no question with the id {some_of(unknown)}")
    chosen = [e for e in entries.values() if e.finished] if ids is None else [entries[i] for i in dict.fromkeys(ids)]
    if not chosen:
        if ids is not None:
            raise InputError("no question was chosen, so there is nothing to run")
        raise InputError("no finished templates found, so there is nothing to run. Mark questions as finished.")
    return chosen


def _grid(job: Job, setup: Setup, questions: Sequence[StoredQuestion], saved: RunState | None) -> Grid:
    grid = Grid(
        [question.id for question in questions],
        [model.identity.canonical_key for model in setup.answerers],
        [model.identity.canonical_key for model in setup.judges],
        setup.config.replicate_count,
    )
    if job.prior:
        extension = extension_of(job.prior)
        extension.check(setup, job.checkpoint, questions)
        extension.narrow(grid, setup, questions)
    if saved and job.done_elsewhere and len(saved.planned) == len(grid.planned):
        # The other sinks have since been fed by this very run, so only what they held at its start is skipped.
        return saved.grid()
    grid.skip([*job.done_elsewhere, *(setup.config.skip_triples or ())])
    return grid


def _state(job: Job, setup: Setup, questions: Sequence[StoredQuestion], grid: Grid) -> RunState:
    benchmark = files.absolute(job.benchmark_path) if job.benchmark_path else None
    captures = job.config.workspace_output_dir and files.absolute(job.config.workspace_output_dir)
    return RunState(
        job_id=str(uuid.uuid4()),
        run_name=setup.run_name,
        benchmark_path=masked(benchmark),
        benchmark_nearby=_nearby(benchmark, job.journal),
        benchmark_name=job.checkpoint.name,
        table_options=job.table_options,
        output_path=job.output,
        beside_output=job.output is not None and job.journal == job.output,
        is_progressive=job.is_progressive,
        # A resume may well be on another machine, where this cluster is out of reach.
        config=job.config.model_copy(update={"ray_address": None, "workspace_output_dir": captures}).to_stored(),
        exposes_ground_truth=setup.exposes_ground_truth,
        extension=to_save(job.prior, job.checkpoint, questions) if job.prior else None,
        answerers=grid.answerers,
        judges=grid.judges,
        replicate_count=grid.replicates,
        questions={question.id: question_fingerprint(question, job.config) for question in questions},
        rubric_fingerprint=rubric_fingerprint(setup.global_rubric, setup.global_dynamic_rubric, job.config),
        given_fingerprint=_given_fingerprint(given_answers(setup, questions, grid), job.prior),
        has_scenarios=setup.has_scenarios,
        planned=bytes(grid.planned),
        total_tasks=len(grid),
    )


def _nearby(benchmark: str | None, journal: str | None) -> str | None:
    if benchmark and journal and files.local_path(benchmark) and files.local_path(journal):
        return os.path.relpath(benchmark, posixpath.dirname(journal))
    return None


def _given_fingerprint(answers: Iterator[tuple[int, Answer]], prior: Prior | None) -> str:
    digest = hashlib.blake2b(prior.fingerprint.encode() if prior else b"", digest_size=8)
    for unit, answer in answers:
        digest.update(
            to_json([unit, answer.digest, answer.parsed_fields, answer.verdict, *filter(None, [answer.turn])])
        )
    return digest.hexdigest()


def with_batches(setup: Setup, questions: Collection[StoredQuestion]) -> Setup:
    """The setup with its batched models, at their batch prices. Raises InputError for one that cannot be."""
    called = [model for model in (*setup.answerers, *setup.judges) if model.config.interface not in RECORDED]
    chosen = [model for model in called if (setup.config.batch if model.config.batch is None else model.config.batch)]
    # The user's own application has no price to halve, so it runs directly beside models that have one.
    chosen = [model for model in chosen if model.config.batch or model.config.interface not in APPS] or chosen
    fix = 'Run it directly: leave out --batch, or give it "batch": false in a preset.'
    refuse(
        [
            f"{model} cannot go in a batch: {why}. {fix}"
            for model in chosen
            for why in _hindrance(setup, model, questions)
        ]
    )
    if setup.config.batch and not chosen:
        refuse(["--batch: none of this run's models takes batches"])
    numbers = frozenset(model.number for model in chosen)
    prices = {number: price.in_a_batch() if number in numbers else price for number, price in setup.prices.items()}
    return replace(setup, batched=numbers, prices=prices) if numbers else setup


def _hindrance(setup: Setup, model: RunModel, questions: Collection[StoredQuestion]) -> Iterator[str]:
    """A unit is run again after each batch, so whatever else it buys or does would be repeated."""
    config, is_judge = setup.config, model.role == "judge"
    if model.config.interface in APPS:
        yield "it is your own function or endpoint"
    elif model.config.is_agent or (is_judge and config.agentic_parsing):
        yield "it is an agent, each of whose turns would wait for another batch"
    elif batch_provider(model.config) is None:
        yield "only OpenAI, Anthropic and servers with OpenAI's Batch API take them"
    elif is_judge and config.deep_judgment_mode == "full" and config.deep_judgment_search_enabled:
        yield "its searches would be made again for each batch"
    elif is_judge and config.rubric_enabled:
        for question in questions:
            traits = traits_of(setup, question)
            if searches(config, question.id, traits) or any(isinstance(t, AgenticRubricTrait) for t in traits):
                yield "the rubric has an agent or a search, which would be run again for each batch"
                return
