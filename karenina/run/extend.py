"""Extending and regrading, as ordinary plans: the prior rows decide which triples are run, and give their answers."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from karenina.exceptions import InputError
from karenina.run.job import Job, Prior, PriorRow
from karenina.schemas.config.models import NO_JUDGE
from karenina.schemas.entities import MetricRubricTrait
from karenina.schemas.entities.question import BenchmarkData, StoredQuestion
from karenina.schemas.entities.source import template_id
from karenina.schemas.results import Outcome
from karenina.schemas.run import Grid, SavedExtension
from karenina.schemas.setup import RULES, RunModel, Setup, changed_items, other_changes, question_fingerprint
from karenina.schemas.validation import listing, some_of
from karenina.schemas.verification import ModelIdentity, VerificationConfig, VerificationResult
from karenina.storage.journal import Journal


def with_defaults(job: Job, prior: Prior) -> Job:
    """The job with the prior's questions and name, unless it has its own. Extending templates adds new questions."""
    if not prior.facts:
        raise InputError(f"{prior.source}: is empty, so there is nothing to extend")
    if job.config.replay_store is not None:
        raise InputError("an extension takes its answers from the prior results, so replay_store must not be set")
    names = {row.run_name for row in prior.facts}
    if not job.run_name and (len(names) > 1 or None in names):
        raise InputError(f"{prior.source}: its rows have no run name, or several. Give a run_name (--run-name).")
    ids = dict.fromkeys(row.key.question for row in prior.facts)
    unknown = [name for name in ids if name not in job.checkpoint.entries]
    if unknown and (job.question_ids is None or len(unknown) == len(ids)):
        raise InputError(
            f'{prior.source}: is not of the benchmark "{job.checkpoint.name}", which lacks {some_of(unknown)}'
        )
    return replace(
        job,
        config=_effective(job.config, prior),
        run_name=job.run_name or names.pop(),
        question_ids=[*ids, *_added_questions(job, prior, ids)] if job.question_ids is None else job.question_ids,
    )


def _added_questions(job: Job, prior: Prior, known: Collection[str]) -> list[str]:
    """A new model is not sent the questions that the prior's run chose to leave out, which may be nearly all."""
    if prior.kind != "template":
        return []
    missing = [entry for entry in job.checkpoint.entries.values() if entry.finished and entry.id not in known]
    if not _adds_models(job.config, prior):
        return [entry.id for entry in missing]
    # Both are local times, and a row's is cut to the second.
    began = min(row.timestamp for row in prior.facts).replace(" ", "T")
    return [entry.id for entry in missing if entry.date_created[: len(began)] > began]


def _adds_models(config: VerificationConfig, prior: Prior) -> bool:
    """Or replicates."""
    setup = Setup(config, "")
    return bool(
        {model.identity for model in setup.answerers} - {row.answerer for row in prior.facts}
        or {model.identity for model in setup.judges} - {row.judge for row in prior.facts}
        or config.replicate_count > prior.fan_out
    )


def _effective(config: VerificationConfig, prior: Prior) -> VerificationConfig:
    has_rows_of_code = any(row.judge == ModelIdentity.from_model_config(NO_JUDGE) for row in prior.facts)
    if has_rows_of_code and prior.kind != "template" and NO_JUDGE not in config.parsing_models:
        config = config.model_copy(update={"parsing_models": [NO_JUDGE, *config.parsing_models]})
    if prior.kind == "regrade":
        return config.model_copy(update={"replicate_count": max(config.replicate_count, prior.fan_out)})
    if prior.kind == "template":
        return config
    if config.evaluation_mode == "template_and_rubric":
        raise InputError(
            'extending a rubric keeps the verdicts. Use the evaluation mode "rubric_only", not "template_and_rubric".'
        )
    unused = dict.fromkeys(["abstention_enabled", "sufficiency_enabled", "embedding_check_enabled"], False)
    return config.model_copy(update=unused | {"evaluation_mode": "rubric_only", "agentic_parsing": False})


def narrow(grid: Grid, prior: Prior, setup: Setup, questions: Sequence[StoredQuestion]) -> None:
    """Leave in the manifest only the triples that get a new row."""
    if prior.kind == "template":
        grid.skip(row.key for row in prior.facts)
    elif prior.kind == "rubric":
        grid.keep_only(row.key for row in prior.facts if row.answer_digest and row.outcome is not Outcome.PENDING)
    else:
        grid.keep_only(row.key for row in _outdated(prior, setup, questions))


def _outdated(prior: Prior, setup: Setup, questions: Sequence[StoredQuestion]) -> Iterator[PriorRow]:
    entries = {entry.id: entry for entry in questions}
    is_all = prior.rereads or bool(prior.changed_checks(setup)[0])
    marks = {entry.id: question_fingerprint(entry, setup.config) for entry in questions}
    answerers, judges = ({model.identity: model for model in models} for models in (setup.answerers, setup.judges))
    for row in prior.facts:
        if (entry := entries.get(row.key.question)) is None:
            continue
        now = setup.fingerprints(marks[entry.id], answerers[row.answerer], judges[row.judge])
        is_current = row.template_id == template_id(entry.template) and _is_alike(row.fingerprints, now)
        if is_all or not is_current or row.outcome in (Outcome.UNSCORED, Outcome.PENDING):
            yield row


def _is_alike(before: dict[str, str], now: dict[str, str]) -> bool:
    """A run whose max_tokens was changed has rows under each limit, and a scored one stands under either."""
    if before in ({}, now):
        return True
    models = ("answerer", "judge")
    is_rest_same = all(before.get(name) == mark for name, mark in now.items() if name not in models)
    return is_rest_same and not any(other_changes(before.get(role, ""), now[role]) for role in models)


def to_save(prior: Prior, checkpoint: BenchmarkData, questions: Sequence[StoredQuestion]) -> SavedExtension:
    return SavedExtension(
        kind=prior.kind,
        rereads=prior.rereads,
        global_rubrics=(checkpoint.global_rubric, checkpoint.global_dynamic_rubric),
        question_rubrics={q.id: (q.rubric, q.dynamic_rubric) for q in questions if q.rubric or q.dynamic_rubric},
    )


def as_saved(job: Job, saved: SavedExtension, journal: Journal) -> Job:
    """A job that resumes an extension, with the prior rows and the rubrics of its journal."""

    def rows() -> Iterator[VerificationResult]:
        lines = journal.prior.lines(0, journal.prior.size())
        return (VerificationResult.model_validate_json(line) for _, line in lines if line.strip())

    def with_rubrics(entry: StoredQuestion) -> StoredQuestion:
        rubric, dynamic = saved.question_rubrics.get(entry.id, (None, None))
        return replace(entry, rubric=rubric, dynamic_rubric=dynamic)

    journal.prior.refresh()
    checkpoint = replace(
        job.checkpoint,
        entries={name: with_rubrics(entry) for name, entry in job.checkpoint.entries.items()},
        global_rubric=saved.global_rubrics[0],
        global_dynamic_rubric=saved.global_rubrics[1],
    )
    prior = Prior(saved.kind, rows, journal.prior.location, saved.rereads)
    return replace(job, checkpoint=checkpoint, prior=prior, config=_effective(job.config, prior))


def check_extension(prior: Prior, setup: Setup, checkpoint: BenchmarkData, questions: Sequence[StoredQuestion]) -> None:
    problems = [
        *_row_problems(prior),
        *_model_list_problems(prior, setup),
        *_question_problems(prior, checkpoint),
        *_model_setting_problems(prior, setup),
        *_check_problems(prior, setup),
        *(_rubric_problems(prior, setup, questions) if prior.kind == "rubric" else ()),
    ]
    if problems:
        raise InputError(listing([f"{prior.source}: {problem}" for problem in problems]) + "\nNothing was run.")


def _row_problems(prior: Prior) -> Iterator[str]:
    if lost := sum(row.lost_its_answer for row in prior.facts):
        yield (
            f"{lost:,} of its {len(prior.facts):,} rows were graded but no longer hold their answer "
            "(template.raw_llm_response), which would have to be bought again. Use the run's own JSON export."
        )
    triples = Counter(row.numbered_key for row in prior.facts)
    if repeated := sum(count > 1 for count in triples.values()):
        yield f"{repeated:,} triples have several rows, as if it held several runs. Give it one run."


def _model_list_problems(prior: Prior, setup: Setup) -> Iterator[str]:
    may_grow = prior.kind == "template"
    for field, models, known in (
        ("answering_models", setup.answerers, {row.answerer for row in prior.facts}),
        ("parsing_models", setup.judges, {row.judge for row in prior.facts}),
    ):
        listed = {model.identity for model in models}
        if (missing := known - listed) and not (may_grow and field == "parsing_models"):
            names = some_of(sorted(identity.display_string for identity in missing))
            yield f"the config's {field} lacks {names}. List every model of these rows, under the id that it has there."
        if (extra := listed - known) and not may_grow:
            names = some_of(sorted(identity.display_string for identity in extra))
            yield f"has no rows of {names}, which {field} lists. Extend the template with new models first."
    count = setup.config.replicate_count
    if count < prior.fan_out or (count > prior.fan_out and not may_grow):
        yield f"replicate_count is {count}, and must be {'at least ' * may_grow}{prior.fan_out}, as in these rows"


def _question_problems(prior: Prior, checkpoint: BenchmarkData) -> Iterator[str]:
    seen = dict.fromkeys((row.key.question, row.question_text, row.template_id) for row in prior.facts)
    known = [(entry, text, mark) for name, text, mark in seen if (entry := checkpoint.entries.get(name))]
    if reworded := {entry.id: None for entry, text, _ in known if entry.text != text}:
        yield f"its answers are to another wording of the questions {some_of(reworded)}"
    edited = {entry.id: None for entry, _, mark in known if template_id(entry.template) != mark}
    if edited and prior.kind != "regrade":
        yield f"the templates of {some_of(edited)} have changed since. Bring it up to date with: karenina regrade"


def _model_setting_problems(prior: Prior, setup: Setup) -> Iterator[str]:
    """A regrade may change how answers are judged, but nothing may change how they were obtained."""
    models: dict[tuple[str, str], RunModel] = {
        (model.role, model.identity.canonical_key): model for model in setup.models
    }
    changed: dict[str, set[str]] = defaultdict(set)
    kinds = {
        ((row.key.answerer, row.key.judge), tuple(row.fingerprints.items()), row.is_cut_off)
        for row in prior.facts
        if row.fingerprints
    }
    for keys, marks, is_cut_off in kinds:
        before = dict(marks)
        for role, key in zip(("answerer", "judge"), keys, strict=True):
            if (model := models.get((role, key))) and (role == "answerer" or prior.kind != "regrade"):
                compare = changed_items if is_cut_off and role == "answerer" else other_changes
                changed[str(model)].update(compare(before.get(role, model.fingerprint), model.fingerprint))
    for who, names in changed.items():
        if names:
            yield f"when its rows were made, {who} had another {', '.join(sorted(names))}. Set that back."


def _check_problems(prior: Prior, setup: Setup) -> Iterator[str]:
    changed, dropped = prior.changed_checks(setup)
    if prior.kind == "template" and changed:
        yield f"when its rows were made, the run had another {', '.join(sorted(changed))}. Set that back."
    if prior.kind != "regrade":
        return
    if forgotten := dropped - setup.config.model_fields_set:
        names = ", ".join(sorted(forgotten))
        yield f"its rows were graded with {names}. Give the same options again, or turn them off in so many words."
    if setup.config.evaluation_mode == "rubric_only" and any(row.has_verdict for row in prior.facts):
        yield 'has verdicts, which a regrade in the mode "rubric_only" would erase. To add scores, use: extend rubric'


def warnings_about(prior: Prior, setup: Setup) -> Iterator[str]:
    if prior.kind == "regrade":
        if changed := prior.changed_checks(setup)[0]:
            yield f"every row is graded again, since these settings have changed: {', '.join(sorted(changed))}"
        return
    if any(row.fingerprints and row.fingerprints.get("rules") != RULES for row in prior.facts):
        yield "the prior rows were graded by an earlier release's rules. Bring them up to date with: karenina regrade"
    if pending := sum(row.outcome is Outcome.PENDING for row in prior.facts):
        yield f"{pending:,} prior rows are pending, and stay so. Resume their run first, or regrade the result."
    if prior.kind == "template" and not setup.config.rubric_enabled and any(row.traits for row in prior.facts):
        yield 'the prior rows have rubric scores, and the new ones get none without the mode "template_and_rubric"'


def _rubric_problems(prior: Prior, setup: Setup, questions: Sequence[StoredQuestion]) -> Iterator[str]:
    from karenina.grading.traits import traits_of

    if not any(rubric and rubric.traits for rubric in (setup.global_rubric, *(entry.rubric for entry in questions))):
        yield "the benchmark has no global or question rubric to score it with"
        return
    traits = {entry.id: traits_of(setup, entry) for entry in questions}
    if metrics := {trait.name for own in traits.values() for trait in own if isinstance(trait, MetricRubricTrait)}:
        yield f"metric traits cannot be added to a finished run: {some_of(sorted(metrics))}"
    scored = {(row.key.question, row.traits) for row in prior.facts}
    if clashes := {
        trait.name for question, names in scored for trait in traits.get(question, ()) if trait.name in names
    }:
        names = some_of(sorted(clashes))
        yield f"already has the traits {names}. Rename them, or list the new ones in the config's rubric_trait_names."
