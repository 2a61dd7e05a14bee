"""Refusing to add rows to a run whose questions or settings have changed."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from karenina.driver.plan import Plan
from karenina.driver.token_limits import TOKEN_LIMIT, grading_stands, other_changes, row_answer_stands
from karenina.exceptions import InputError
from karenina.schemas.problems import listing, some_of
from karenina.schemas.run.setup import Seat, Setup
from karenina.schemas.run.shaping import answerer_settings, changed_items, grading_settings, judge_settings
from karenina.schemas.run.state import RunState
from karenina.schemas.template_source import template_id
from karenina.storage.journal.journal import Journal
from karenina.storage.journal.state_file import config_of


def check_same_run(plan: Plan, saved: RunState, journal: Journal) -> None:
    before = Setup(config_of(saved, journal.state_location), "")
    changes = [*_of_questions(plan, saved, journal), *_of_settings(before, plan.setup)]
    if changes := changes or list(_of_inputs(plan.state, saved)):
        raise InputError(
            f"{journal.state_location}: the saved run cannot go on, or its rows would not be comparable:\n"
            + listing([f"  {change}" for change in changes])
            + "\nUndo the change, choose another output, or start afresh with --overwrite. Nothing was run."
        )


def check_earlier_rows(plan: Plan) -> None:
    """The rows that a caller's sink holds are a saved run too."""
    seats = {(seat.role, seat.identity): seat for seat in plan.setup.seats}
    questions = {question.id: question for question in plan.questions}
    changes: dict[str, None] = {}
    for row in plan.earlier:
        about = row.metadata
        if (question := questions.get(about.question_id)) is None:
            continue
        if (about.question_text, about.template_id) != (question.text, template_id(question.template)):
            changes[f'the question "{question.id}" was edited'] = None
        for role, identity in (("answerer", about.answering), ("judge", about.parsing)):
            if (seat := seats.get((role, identity))) and (before := (row.fingerprints or {}).get(role)) is not None:
                stands = (row_answer_stands if role == "answerer" else grading_stands)(row, before, seat)
                changed = (other_changes if stands else changed_items)(before, seat.fingerprint)
                changes |= {f"{seat} has another {name}": None for name in changed}
    if changes:
        raise InputError(
            f"the sink holds rows of this run from before a change:\n{listing(list(changes))}\nUse a new sink."
        )


def _of_questions(plan: Plan, saved: RunState, journal: Journal) -> Iterator[str]:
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
    """A state of biocypher/karenina has no fingerprints, but its rows hold each question's text and template id."""
    now = {question.id: (question.text, template_id(question.template)) for question in plan.questions}
    rows = (head.metadata for head in journal.row_heads())
    before = {row.question_id: (row.question_text, row.template_id) for row in rows}
    return [question_id for question_id, facts in before.items() if now.get(question_id, facts) != facts]


def _of_settings(before: Setup, now: Setup) -> Iterator[str]:
    for old, new, settings in (
        (before.answerers, now.answerers, answerer_settings),
        (before.judges, now.judges, judge_settings),
    ):
        if _names(old) != _names(new):
            yield f"the {new[0].role}s were {_names(old)}, and are now {_names(new)}"
            continue
        for was, seat in zip(old, new, strict=True):
            # The rows that another limit shaped are done again, and the others stand.
            either = settings(was.model, before.config), settings(seat.model, now.config)
            differences = _differences(*(each | {TOKEN_LIMIT: None} for each in either))
            yield from (f"{seat}: {difference}" for difference in differences)
    yield from _differences(grading_settings(before.config), grading_settings(now.config))
    if before.config.replicate_count != now.config.replicate_count:
        yield f"replicate_count was {before.config.replicate_count}, and is now {now.config.replicate_count}"


def _of_inputs(now: RunState, saved: RunState) -> Iterator[str]:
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


def _names(seats: Sequence[Seat]) -> str:
    return ", ".join(f'"{seat.identity.display_string}"' for seat in seats)


def _differences(before: Mapping[str, Any], now: Mapping[str, Any]) -> Iterator[str]:
    def shown(settings: Mapping[str, Any], name: str) -> str:
        return f"{settings[name]!r:.80}" if name in settings else "the default"

    for name in sorted(before.keys() | now.keys()):
        if (name in before, before.get(name)) != (name in now, now.get(name)):
            yield f"{name} was {shown(before, name)}, and is now {shown(now, name)}"
