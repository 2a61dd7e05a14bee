"""Whether a benchmark and a config fit the prior rows that they are to extend."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from karenina.driver.prior import Prior
from karenina.driver.token_limits import other_changes
from karenina.exceptions import InputError
from karenina.schemas.checkpoint import Checkpoint, Entry
from karenina.schemas.entities import MetricRubricTrait
from karenina.schemas.problems import listing, some_of
from karenina.schemas.results import Outcome
from karenina.schemas.run.setup import Seat, Setup
from karenina.schemas.run.shaping import RULES, changed_items
from karenina.schemas.template_source import template_id


def check_extension(prior: Prior, setup: Setup, checkpoint: Checkpoint, questions: Sequence[Entry]) -> None:
    problems = [
        *_of_rows(prior),
        *_of_shape(prior, setup),
        *_of_questions(prior, checkpoint),
        *_of_settings(prior, setup),
        *_of_checks(prior, setup),
        *(_of_rubric(prior, setup, questions) if prior.kind == "rubric" else ()),
    ]
    if problems:
        raise InputError(listing([f"{prior.source}: {problem}" for problem in problems]) + "\nNothing was run.")


def _of_rows(prior: Prior) -> Iterator[str]:
    if lost := sum(row.lost_its_answer for row in prior.facts):
        yield (
            f"{lost:,} of its {len(prior.facts):,} rows were graded but no longer hold their answer "
            "(template.raw_llm_response), which would have to be bought again. Use the run's own JSON export."
        )
    triples = Counter((*row.key[:3], row.key[3] or 1) for row in prior.facts)
    if repeated := sum(count > 1 for count in triples.values()):
        yield f"{repeated:,} triples have several rows, as if it held several runs. Give it one run."


def _of_shape(prior: Prior, setup: Setup) -> Iterator[str]:
    may_grow = prior.kind == "template"
    for field, seats, known in (
        ("answering_models", setup.answerers, {row.answerer for row in prior.facts}),
        ("parsing_models", setup.judges, {row.judge for row in prior.facts}),
    ):
        listed = {seat.identity for seat in seats}
        if (missing := known - listed) and not (may_grow and field == "parsing_models"):
            names = some_of(sorted(model.display_string for model in missing))
            yield f"the config's {field} lacks {names}. List every model of these rows, under the id that it has there."
        if (extra := listed - known) and not may_grow:
            names = some_of(sorted(model.display_string for model in extra))
            yield f"has no rows of {names}, which {field} lists. Extend the template with new models first."
    count = setup.config.replicate_count
    if count < prior.fan_out or (count > prior.fan_out and not may_grow):
        yield f"replicate_count is {count}, and must be {'at least ' * may_grow}{prior.fan_out}, as in these rows"


def _of_questions(prior: Prior, checkpoint: Checkpoint) -> Iterator[str]:
    seen = dict.fromkeys((row.key[0], row.question_text, row.template_id) for row in prior.facts)
    known = [(entry, text, mark) for name, text, mark in seen if (entry := checkpoint.entries.get(name))]
    if reworded := {entry.id: None for entry, text, _ in known if entry.text != text}:
        yield f"its answers are to another wording of the questions {some_of(reworded)}"
    edited = {entry.id: None for entry, _, mark in known if template_id(entry.template) != mark}
    if edited and prior.kind != "regrade":
        yield f"the templates of {some_of(edited)} have changed since. Bring it up to date with: karenina regrade"


def _of_settings(prior: Prior, setup: Setup) -> Iterator[str]:
    """A regrade may change how answers are judged, but nothing may change how they were obtained."""
    seats: dict[tuple[str, str], Seat] = {(seat.role, seat.identity.canonical_key): seat for seat in setup.seats}
    changed: dict[str, set[str]] = defaultdict(set)
    kinds = {(row.key[1:3], tuple(row.fingerprints.items()), row.is_cut_off) for row in prior.facts if row.fingerprints}
    for keys, marks, is_cut_off in kinds:
        before = dict(marks)
        for role, key in zip(("answerer", "judge"), keys, strict=True):
            if (seat := seats.get((role, key))) and (role == "answerer" or prior.kind != "regrade"):
                compare = changed_items if is_cut_off and role == "answerer" else other_changes
                changed[str(seat)].update(compare(before.get(role, seat.fingerprint), seat.fingerprint))
    for who, names in changed.items():
        if names:
            yield f"when its rows were made, {who} had another {', '.join(sorted(names))}. Set that back."


def _of_checks(prior: Prior, setup: Setup) -> Iterator[str]:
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


def _of_rubric(prior: Prior, setup: Setup, questions: Sequence[Entry]) -> Iterator[str]:
    from karenina.grading.rubrics import traits_of

    if not any(rubric and rubric.traits for rubric in (setup.global_rubric, *(entry.rubric for entry in questions))):
        yield "the benchmark has no global or question rubric to score it with"
        return
    traits = {entry.id: traits_of(setup, entry) for entry in questions}
    if metrics := {trait.name for own in traits.values() for trait in own if isinstance(trait, MetricRubricTrait)}:
        yield f"metric traits cannot be added to a finished run: {some_of(sorted(metrics))}"
    scored = {(row.key[0], row.traits) for row in prior.facts}
    if clashes := {
        trait.name for question, names in scored for trait in traits.get(question, ()) if trait.name in names
    }:
        names = some_of(sorted(clashes))
        yield f"already has the traits {names}. Rename them, or list the new ones in the config's rubric_trait_names."
