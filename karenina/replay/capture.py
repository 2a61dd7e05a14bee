"""Turning a run's rows into a replay store."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from copy import deepcopy
from datetime import UTC, datetime
from typing import Literal, TypeAlias

from karenina.exceptions import InputError
from karenina.schemas.replay import ReplayEntry, ReplayKey, ReplayStore
from karenina.schemas.results.failure import FailureGroup
from karenina.schemas.verification.result import VerificationResult
from karenina.schemas.verification.result_components import VerificationResultMetadata, VerificationResultTemplate

_Answer: TypeAlias = tuple[ReplayKey, VerificationResultTemplate]

_UNGRADED = (FailureGroup.RETRY_EXHAUSTED, FailureGroup.SYSTEM)


def capture_from_result_set(
    result_set: Iterable[VerificationResult],
    *,
    include_parsed: bool = True,
    include_agent_traces: bool = True,
    only_successful: bool = True,
    answering_model_ids: Collection[str] | None = None,
    scenario_ids: Collection[str] | None = None,
    replicate_selector: Literal["all", "first", "last"] = "all",
) -> ReplayStore:
    """A fall-through store of the rows' answers. Keys name no judge, so the last judge's row wins.

    `include_parsed=False` leaves out the parsed fields and the verdict, so that judges read the answers afresh.
    `only_successful` leaves out the rows that ended in an error; wrong answers stay. A row without an answer is never
    captured. `first` and `last` keep the lowest or highest replicate, and let it answer for every replicate.
    """
    if replicate_selector not in ("all", "first", "last"):
        raise InputError(f'replicate_selector must be "all", "first" or "last", not {replicate_selector!r}')
    rows = list(result_set)
    answers: Iterable[_Answer] = [
        (key, row.template)
        for key, row in zip(_keys([row.metadata for row in rows]), rows, strict=True)
        if row.template and row.template.raw_llm_response.strip()
        if not (only_successful and row.metadata.failure and row.metadata.failure.group in _UNGRADED)
        if _allows(answering_model_ids, key.answering_model_id) and _allows(scenario_ids, key.scenario_id)
    ]
    if replicate_selector != "all":
        answers = _one_replicate(answers, lowest=replicate_selector == "first")

    store = ReplayStore()
    now = datetime.now(UTC).isoformat()
    for key, answer in answers:
        entry = ReplayEntry(
            raw_trace=answer.raw_llm_response,
            usage_metadata=deepcopy(answer.usage_metadata),
            captured_model_id=key.answering_model_id,
            captured_at=now,
        )
        if include_parsed:
            entry.parsed_answer_fields = deepcopy(answer.parsed_llm_response)
            entry.verify_result = answer.verify_result
        if include_agent_traces:
            entry.trace_messages = deepcopy(answer.trace_messages) or None
            entry.agent_metrics = deepcopy(answer.agent_metrics)
        store.register(key, entry)
    return store


def _allows(wanted: Collection[str] | None, name: str | None) -> bool:
    return wanted is None or name in ([wanted] if isinstance(wanted, str) else wanted)


def _keys(rows: list[VerificationResultMetadata]) -> Iterator[ReplayKey]:
    """Each row's key. A scenario may reach a node several times; its visits are numbered from 0 in turn order."""
    turns: dict[object, set[int]] = defaultdict(set)
    for row in rows:
        if row.scenario_id is not None:
            turns[_place(row)].add(row.scenario_turn or 0)
    for row in rows:
        if row.scenario_id is None:
            yield ReplayKey(
                question_id=row.question_id, answering_model_id=row.answering_model, replicate=row.replicate
            )
        else:
            yield ReplayKey(
                question_id=row.question_id,
                scenario_id=row.scenario_id,
                scenario_node=row.scenario_node,
                answering_model_id=row.answering_model,
                visit_index=sum(turn < (row.scenario_turn or 0) for turn in turns[_place(row)]),
                replicate=row.replicate,
            )


def _place(row: VerificationResultMetadata) -> object:
    return row.scenario_id, row.scenario_node, row.answering_model, row.replicate


def _one_replicate(answers: Iterable[_Answer], *, lowest: bool) -> Iterable[_Answer]:
    # The winner comes last. The sort is stable, so within a replicate that is still the last judge.
    ranked = sorted(answers, key=lambda answer: answer[0].replicate or 0, reverse=lowest)
    return {key.model_copy(update={"replicate": None}): answer for key, answer in ranked}.items()
