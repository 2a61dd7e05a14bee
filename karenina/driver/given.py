"""Answers that a run is given rather than buys. They go into its journal first, so a resume needs no other file."""

from collections.abc import Iterable, Iterator, Sequence

from karenina.schemas.checkpoint import Entry
from karenina.schemas.replay import ReplayEntry
from karenina.schemas.run.answer import ANSWER_STAGE, Answer
from karenina.schemas.run.manifest import Manifest
from karenina.schemas.run.setup import Seat, Setup
from karenina.schemas.verification import VerificationResult


def answers_in(rows: Iterable[VerificationResult], manifest: Manifest) -> Iterator[tuple[int, Answer]]:
    seen = set()
    for row in rows:
        question, answerer, _, replicate = row.task_key
        unit = manifest.find_unit((question, answerer, replicate))
        if unit is not None and unit not in seen and (answer := Answer.from_row(row, bought=False)):
            seen.add(unit)
            yield unit, answer


def given_answers(setup: Setup, questions: Sequence[Entry], manifest: Manifest) -> Iterator[tuple[int, Answer]]:
    """Each unit that the replay store or the manual traces settle, with its answer or the reason for having none."""
    store = setup.config.replay_store
    if store is None and not any(seat.model.manual_traces for seat in setup.answerers):
        return
    for unit in range(manifest.unit_count):
        question, answerer, replicate = manifest.place(unit)
        if answer := _given(setup, setup.answerers[answerer], questions[question], replicate):
            yield unit, answer


def _given(setup: Setup, answerer: Seat, question: Entry, replicate: int | None) -> Answer | None:
    store = setup.config.replay_store
    if store and (entry := store.find(question.id, answerer.identity.display_string, replicate)):
        return _replayed(entry)
    if traces := answerer.model.manual_traces:
        if trace := traces.get(question.text):
            # The work was done elsewhere, and the workspace holds it as it is.
            files = "" if setup.config.agentic_parsing else None
            return Answer(trace=trace.text, bought=False, messages=trace.messages, metrics=trace.metrics, files=files)
        return _missing("the manual traces have none for this question")
    if store and store.miss_policy == "strict":
        if answerer.model.interface == "taskeval":
            return _missing("no output was logged for this scope")
        return _missing(f"the strict replay store has no entry for this question and {answerer}")
    return None


def _replayed(entry: ReplayEntry) -> Answer:
    # A captured entry holds the usage of its whole row, by stage.
    usage = entry.usage_metadata or {}
    return Answer(
        trace=entry.raw_trace,
        bought=False,
        messages=entry.trace_messages or [],
        usage=usage.get(ANSWER_STAGE) or (usage if "input_tokens" in usage else None),
        metrics=entry.agent_metrics,
        parsed_fields=entry.parsed_answer_fields,
        verdict=entry.verify_result,
    )


def _missing(reason: str) -> Answer:
    return Answer(trace="", bought=False, missing=reason)
