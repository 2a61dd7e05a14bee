"""Finding what a saved run needs in order to go on: its output, its benchmark, and its keys."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from karenina.display import log
from karenina.exceptions import InputError
from karenina.run.plan import Plan
from karenina.schemas.config import ModelConfig
from karenina.schemas.config.secrets import restored_options
from karenina.schemas.entities.source import template_id
from karenina.schemas.run import RunState
from karenina.schemas.setup import (
    MODEL_SETTINGS,
    TOKEN_LIMIT,
    RunModel,
    Setup,
    answerer_settings,
    changed_items,
    grading_settings,
    grading_stands,
    judge_settings,
    other_changes,
    row_answer_stands,
)
from karenina.schemas.validation import Affects, listing, names_that, some_of
from karenina.schemas.verification.config import VerificationConfig
from karenina.storage.journal import Journal, config_of


def with_access_from(config: VerificationConfig, preset: VerificationConfig) -> VerificationConfig:
    """A saved config with a preset's keys, addresses, limits and timeouts, and nothing that shapes a result."""
    offered = {_who(model): model.config for model in Setup(preset, "").models}
    saved = Setup(config, "")

    def reached(models: list[RunModel]) -> list[ModelConfig]:
        return [_reached_as(model.config, offered.get(_who(model), model.config)) for model in models]

    for model in saved.models:
        if model.is_no_judge:
            continue
        if (other := offered.get(_who(model))) is None:
            log.warning("the preset has no %s, so that keeps its saved address", model)
        elif ignored := [
            name for name in sorted(MODEL_SETTINGS) if getattr(other, name) != getattr(model.config, name)
        ]:
            log.warning("%s keeps its saved %s, whatever the preset says", model, ", ".join(ignored))
    pacing = names_that(VerificationConfig, Affects.PACE) & preset.model_fields_set
    changes: dict[str, Any] = {name: getattr(preset, name) for name in pacing}
    listed = {"answering_models": reached(saved.answerers), "parsing_models": reached(saved.judges)}
    return config.model_copy(update=changes | listed)


def _who(model: RunModel) -> tuple[str, str]:
    return model.role, model.identity.canonical_key


def _reached_as(model: ModelConfig, other: ModelConfig) -> ModelConfig:
    shaping = {name: getattr(model, name) for name in MODEL_SETTINGS}
    return other.model_copy(update=shaping | {"extra_kwargs": restored_options(model.extra_kwargs, other.extra_kwargs)})


def check_same_run(plan: Plan, saved: RunState, journal: Journal) -> None:
    before = Setup(config_of(saved, journal.state_location), "")
    changes = [*_question_changes(plan, saved, journal), *_setting_changes(before, plan.setup)]
    if changes := changes or list(_input_changes(plan.state, saved)):
        raise InputError(
            f"{journal.state_location}: the saved run cannot go on, or its rows would not be comparable:\n"
            + listing([f"  {change}" for change in changes])
            + "\nUndo the change, choose another output, or start afresh with --overwrite. Nothing was run."
        )


def check_earlier_rows(plan: Plan) -> None:
    """Raise if the rows that a caller's sink holds are from before a change."""
    models = {(model.role, model.identity): model for model in plan.setup.models}
    questions = {question.id: question for question in plan.questions}
    changes: dict[str, None] = {}
    for row in plan.earlier:
        about = row.metadata
        if (question := questions.get(about.question_id)) is None:
            continue
        if (about.question_text, about.template_id) != (question.text, template_id(question.template)):
            changes[f'the question "{question.id}" was edited'] = None
        for role, identity in (("answerer", about.answering), ("judge", about.parsing)):
            if (model := models.get((role, identity))) and (before := (row.fingerprints or {}).get(role)) is not None:
                stands = (row_answer_stands if role == "answerer" else grading_stands)(row, before, model)
                changed = (other_changes if stands else changed_items)(before, model.fingerprint)
                changes |= {f"{model} has another {name}": None for name in changed}
    if changes:
        raise InputError(
            f"the sink holds rows of this run from before a change:\n{listing(list(changes))}\nUse a new sink."
        )


def _question_changes(plan: Plan, saved: RunState, journal: Journal) -> Iterator[str]:
    now, before = plan.state.questions, saved.questions
    if saved.is_upgraded:
        edited = _edited_since_rows(plan, journal)
    else:
        edited = [question_id for question_id, mark in before.items() if now.get(question_id, mark) != mark]
    for what, ids in (
        ("edited", edited),
        ("added", [question_id for question_id in now if question_id not in before]),
        ("left out", [question_id for question_id in before if question_id not in now]),
    ):
        if ids:
            yield f"questions were {what}: {some_of(ids)}"
    if not saved.is_upgraded and saved.rubric_fingerprint != plan.state.rubric_fingerprint:
        yield "the global rubric was changed"


def _edited_since_rows(plan: Plan, journal: Journal) -> list[str]:
    """The questions that differ from their rows. A state of biocypher/karenina has no fingerprints to tell by."""
    now = {question.id: (question.text, template_id(question.template)) for question in plan.questions}
    rows = (head.metadata for head in journal.row_heads())
    before = {row.question_id: (row.question_text, row.template_id) for row in rows}
    return [question_id for question_id, summaries in before.items() if now.get(question_id, summaries) != summaries]


def _setting_changes(before: Setup, now: Setup) -> Iterator[str]:
    for old, new, settings in (
        (before.answerers, now.answerers, answerer_settings),
        (before.judges, now.judges, judge_settings),
    ):
        if _names(old) != _names(new):
            yield f"the {new[0].role}s were {_names(old)}, and are now {_names(new)}"
            continue
        for was, model in zip(old, new, strict=True):
            # The rows that another limit shaped are done again, and the others stand.
            either = settings(was.config, before.config), settings(model.config, now.config)
            differences = _differences(*(each | {TOKEN_LIMIT: None} for each in either))
            yield from (f"{model}: {difference}" for difference in differences)
    yield from _differences(grading_settings(before.config), grading_settings(now.config))
    if before.config.replicate_count != now.config.replicate_count:
        yield f"replicate_count was {before.config.replicate_count}, and is now {now.config.replicate_count}"


def _input_changes(now: RunState, saved: RunState) -> Iterator[str]:
    if saved.run_name not in (None, now.run_name):
        yield f'the run was named "{saved.run_name}", and is now named "{now.run_name}"'
    elif now.exposes_ground_truth != saved.exposes_ground_truth and not saved.is_upgraded:
        yield "KARENINA_EXPOSE_GROUND_TRUTH was changed"
    elif list(now.questions) != list(saved.questions):
        yield "the questions are in another order (--resume keeps the saved one)"
    elif now.planned != saved.planned:
        yield "other triples are skipped"
    elif not saved.is_upgraded and now.given_fingerprint != saved.given_fingerprint:
        yield "the prior results, or the replayed or manual answers, are different (--resume keeps the saved ones)"


def _names(models: Sequence[RunModel]) -> str:
    return ", ".join(f'"{model.identity.display_string}"' for model in models)


def _differences(before: Mapping[str, Any], now: Mapping[str, Any]) -> Iterator[str]:
    def shown(settings: Mapping[str, Any], name: str) -> str:
        return f"{settings[name]!r:.80}" if name in settings else "the default"

    for name in sorted(before.keys() | now.keys()):
        if (name in before, before.get(name)) != (name in now, now.get(name)):
            yield f"{name} was {shown(before, name)}, and is now {shown(now, name)}"
