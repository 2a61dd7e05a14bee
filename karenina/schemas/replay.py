"""Recorded answers that stand in for model calls."""

import os
from collections.abc import Iterable
from itertools import product
from typing import Any, Literal, Self, TypeAlias, get_args

from pydantic import ConfigDict, field_validator, model_validator

from karenina.exceptions import InputError, ReplayMissError
from karenina.schemas.json_model import JsonModel
from karenina.schemas.token_counts import check_counts

ReplayMissPolicy: TypeAlias = Literal["fall_through", "strict"]

_Subject: TypeAlias = str | tuple[str, str | None] | None
_Slot: TypeAlias = tuple[_Subject, str | None, int | None, int | None]


class ReplayKey(JsonModel):
    """What an entry answers. `answering_model_id` is a display string; it and `replicate` match anything if None."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    question_id: str | None = None
    scenario_id: str | None = None
    scenario_node: str | None = None
    answering_model_id: str | None = None
    visit_index: int | None = None
    replicate: int | None = None

    @model_validator(mode="after")
    def _names_a_subject(self) -> Self:
        if self.question_id is None and (self.scenario_id is None or self.scenario_node is None):
            raise ValueError('a replay key needs a "question_id", or a "scenario_id" and a "scenario_node"')
        return self


class ReplayEntry(JsonModel):
    """A recorded answer. With parsed fields, or else a verdict, no judge is called either."""

    model_config = ConfigDict(extra="forbid", defer_build=True)

    raw_trace: str
    trace_messages: list[dict[str, Any]] | None = None
    parsed_answer_fields: dict[str, Any] | None = None
    verify_result: bool | None = None
    usage_metadata: dict[str, Any] | None = None
    agent_metrics: dict[str, Any] | None = None
    captured_model_id: str | None = None
    captured_at: str | None = None

    @field_validator("usage_metadata")
    @classmethod
    def _can_be_counted(cls, usage: dict[str, Any] | None) -> dict[str, Any] | None:
        # The journal could not read such an answer back, and the run would buy another.
        if usage:
            if not isinstance(usage.get("answer_generation") or {}, dict):
                raise ValueError('its "answer_generation" should be an object of token counts')
            check_counts(usage.get("answer_generation") or usage)
        return usage


class ReplayStore:
    """Entries by key. On a miss, a `fall_through` store lets the model answer and a `strict` one fails the row."""

    def __init__(
        self, miss_policy: ReplayMissPolicy = "fall_through", entries: Iterable[tuple[ReplayKey, ReplayEntry]] = ()
    ) -> None:
        self.miss_policy = miss_policy
        self._slots: dict[_Slot, tuple[ReplayKey, ReplayEntry]] = {}
        for key, entry in entries:
            self.register(key, entry)

    @property
    def miss_policy(self) -> ReplayMissPolicy:
        return self._miss_policy

    @miss_policy.setter
    def miss_policy(self, policy: ReplayMissPolicy) -> None:
        # A misspelt "strict" would otherwise fall through to paid calls.
        if policy not in get_args(ReplayMissPolicy):
            raise InputError(f'miss_policy must be "fall_through" or "strict", not {policy!r}')
        self._miss_policy = policy

    @property
    def entries(self) -> list[tuple[ReplayKey, ReplayEntry]]:
        """A copy of the keys and their entries, in the order that the keys were first registered."""
        return list(self._slots.values())

    def register(self, key: ReplayKey, entry: ReplayEntry) -> None:
        """Add an entry, replacing any that has the same key."""
        subject = _subject(key.question_id, key.scenario_id, key.scenario_node)
        self._slots[subject, key.answering_model_id, key.visit_index, key.replicate] = key, entry

    def find(self, question_id: str, answering_model_id: str | None, replicate: int | None) -> ReplayEntry | None:
        """The most specific entry for a question, or None whatever the miss policy."""
        return self._most_specific(question_id, answering_model_id, None, replicate)

    def lookup(
        self,
        *,
        question_id: str | None = None,
        scenario_id: str | None = None,
        scenario_node: str | None = None,
        answering_model_id: str | None = None,
        visit_index: int | None = None,
        replicate: int | None = None,
    ) -> ReplayEntry | None:
        """The most specific entry. A miss gives None, or ReplayMissError if the store is strict."""
        subject = _subject(question_id, scenario_id, scenario_node)
        entry = self._most_specific(subject, answering_model_id, visit_index, replicate)
        if entry is None and self.miss_policy == "strict":
            asked = {"question": subject, "answerer": answering_model_id, "replicate": replicate}
            what = ", ".join(f"{name} {value!r}" for name, value in asked.items() if value is not None)
            raise ReplayMissError(
                f'the strict replay store has no entry for {what}. Add one, or set its miss_policy to "fall_through".'
            )
        return entry

    def _most_specific(
        self, subject: _Subject, model: str | None, visit: int | None, replicate: int | None
    ) -> ReplayEntry | None:
        for slot in product([subject], (model, None), (visit, None), (replicate, None)):
            if found := self._slots.get(slot):
                return found[1]
        return None

    def save(self, path: str | os.PathLike[str]) -> None:
        from karenina.replay.persistence import dump

        dump(self, path)

    @staticmethod
    def load(path: str | os.PathLike[str], *, miss_policy: ReplayMissPolicy | None = None) -> "ReplayStore":
        """Read a store. `miss_policy`, if given, replaces the file's."""
        from karenina.replay.persistence import load

        return load(path, miss_policy=miss_policy)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ReplayStore) and (self.miss_policy, self._slots) == (other.miss_policy, other._slots)

    def __repr__(self) -> str:
        return f"<ReplayStore: {len(self._slots)} entries, {self.miss_policy}>"


def _subject(question_id: str | None, scenario_id: str | None, scenario_node: str | None) -> _Subject:
    return question_id if scenario_id is None else (scenario_id, scenario_node)
