"""Extending and regrading, as ordinary plans: the prior rows decide which triples are run, and give their answers."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from karenina.driver.job import Job
from karenina.driver.prior import Facts, Prior
from karenina.driver.token_limits import other_changes
from karenina.exceptions import InputError
from karenina.schemas.checkpoint import Checkpoint, Entry
from karenina.schemas.config.models import NO_JUDGE
from karenina.schemas.problems import some_of
from karenina.schemas.results import Outcome
from karenina.schemas.run.manifest import Manifest
from karenina.schemas.run.setup import Setup
from karenina.schemas.run.shaping import question_fingerprint
from karenina.schemas.run.state import SavedExtension
from karenina.schemas.template_source import template_id
from karenina.schemas.verification import ModelIdentity, VerificationConfig, VerificationResult
from karenina.storage.journal.journal import Journal


def with_defaults(job: Job, prior: Prior) -> Job:
    """The job with the prior's questions and name, unless it has its own. Extending templates adds new questions."""
    if not prior.facts:
        raise InputError(f"{prior.source}: is empty, so there is nothing to extend")
    if job.config.replay_store is not None:
        raise InputError("an extension takes its answers from the prior results, so replay_store must not be set")
    names = {row.run_name for row in prior.facts}
    if not job.run_name and (len(names) > 1 or None in names):
        raise InputError(f"{prior.source}: its rows have no run name, or several. Give a run_name (--run-name).")
    ids = dict.fromkeys(row.key[0] for row in prior.facts)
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
        {seat.identity for seat in setup.answerers} - {row.answerer for row in prior.facts}
        or {seat.identity for seat in setup.judges} - {row.judge for row in prior.facts}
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


def narrow(manifest: Manifest, prior: Prior, setup: Setup, questions: Sequence[Entry]) -> None:
    """Leave in the manifest only the triples that get a new row."""
    if prior.kind == "template":
        manifest.skip(row.key for row in prior.facts)
    elif prior.kind == "rubric":
        manifest.keep_only(row.key for row in prior.facts if row.answer_digest and row.outcome is not Outcome.PENDING)
    else:
        manifest.keep_only(row.key for row in _outdated(prior, setup, questions))


def _outdated(prior: Prior, setup: Setup, questions: Sequence[Entry]) -> Iterator[Facts]:
    entries = {entry.id: entry for entry in questions}
    is_all = prior.rereads or bool(prior.changed_checks(setup)[0])
    marks = {entry.id: question_fingerprint(entry, setup.config) for entry in questions}
    answerers, judges = ({seat.identity: seat for seat in seats} for seats in (setup.answerers, setup.judges))
    for row in prior.facts:
        if (entry := entries.get(row.key[0])) is None:
            continue
        now = setup.fingerprints(marks[entry.id], answerers[row.answerer], judges[row.judge])
        is_current = row.template_id == template_id(entry.template) and _is_alike(row.fingerprints, now)
        if is_all or not is_current or row.outcome in (Outcome.UNSCORED, Outcome.PENDING):
            yield row


def _is_alike(before: dict[str, str], now: dict[str, str]) -> bool:
    """A run whose max_tokens was changed has rows under each limit, and a scored one stands under either."""
    if before in ({}, now):
        return True
    seats = ("answerer", "judge")
    is_rest_same = all(before.get(name) == mark for name, mark in now.items() if name not in seats)
    return is_rest_same and not any(other_changes(before.get(role, ""), now[role]) for role in seats)


def to_save(prior: Prior, checkpoint: Checkpoint, questions: Sequence[Entry]) -> SavedExtension:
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

    def with_rubrics(entry: Entry) -> Entry:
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
