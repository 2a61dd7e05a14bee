"""Answers that were recorded elsewhere: replay stores and manual traces."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any, Literal, Self, TypeAlias, get_args

from pydantic import BaseModel, ConfigDict, field_validator, model_validator

from karenina.encoding import JsonModel, md5_hex, to_standard_json
from karenina.exceptions import InputError, ManualTraceError, ReplayMissError, ReplayPersistenceError
from karenina.files import Location, read_json, write_bytes
from karenina.schemas.messages import Message, ToolUseContent, agent_metrics, render_trace, text_parts, to_trace_dicts
from karenina.schemas.usage import check_counts
from karenina.schemas.validation import parse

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

    def visits(
        self, scenario: str, node: str, model: str, replicate: int | None, most: int
    ) -> dict[int | None, ReplayEntry]:
        """The entries for a node's first visits. That under None is for those which have none of their own."""
        found = {
            visit: self._most_specific((scenario, node), model, visit, replicate) for visit in (None, *range(most))
        }
        return {visit: entry for visit, entry in found.items() if entry and (visit is None or entry is not found[None])}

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

        dump(self, path)

    @staticmethod
    def load(path: str | os.PathLike[str], *, miss_policy: ReplayMissPolicy | None = None) -> "ReplayStore":
        """Read a store. `miss_policy`, if given, replaces the file's."""

        return load(path, miss_policy=miss_policy)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ReplayStore) and (self.miss_policy, self._slots) == (other.miss_policy, other._slots)

    def __repr__(self) -> str:
        return f"<ReplayStore: {len(self._slots)} entries, {self.miss_policy}>"


def _subject(question_id: str | None, scenario_id: str | None, scenario_node: str | None) -> _Subject:
    return question_id if scenario_id is None else (scenario_id, scenario_node)


_HASH = re.compile(r"[0-9a-f]{32}")


@dataclass(frozen=True, slots=True)
class ManualTrace:
    """An answer written in advance. Only one that was given as messages has `messages` and `metrics`."""

    text: str
    messages: list[dict[str, Any]] = field(default_factory=list)
    metrics: dict[str, Any] | None = None


class ManualTraces:
    """One model's traces. They are found by the hash of the question's text, so questions may have any id."""

    def __init__(self, benchmark: Iterable[Mapping[str, Any]] | None = None) -> None:
        self._questions = None if benchmark is None else {md5_hex(question["question"]) for question in benchmark}
        self._traces: dict[str, ManualTrace] = {}

    def __repr__(self) -> str:
        return f"<ManualTraces: {len(self._traces)} registered>"

    def get(self, question_text: str) -> ManualTrace | None:
        return self._traces.get(md5_hex(question_text))

    def register_trace(self, question_identifier: str, trace: str | Sequence[Any], map_to_id: bool = False) -> None:
        """Add text, or a list of Messages or LangChain messages.

        The identifier is the MD5 hex of the question's text or, with `map_to_id`, that text itself.
        """
        self.register_traces({question_identifier: trace}, map_to_id)

    def register_traces(self, traces_dict: Mapping[str, str | Sequence[Any]], map_to_id: bool = False) -> None:
        """Add all of these traces or, if one is invalid, none."""
        hash_of = self._hash_of_text if map_to_id else _checked_hash
        self._traces |= {hash_of(name): _read_trace(trace, name) for name, trace in traces_dict.items()}

    def _hash_of_text(self, text: str) -> str:
        digest = md5_hex(text)
        if self._questions is not None and digest not in self._questions:
            raise ManualTraceError(f"the benchmark has no question {text[:80]!r}. Give its exact text.")
        return digest


def _checked_hash(name: object) -> str:
    digest = str(name).strip().lower()
    if not _HASH.fullmatch(digest):
        raise ManualTraceError(
            f"{str(name)[:80]!r} is not a question hash. Use the MD5 of the question's exact text, as 32 hex digits."
        )
    return digest


def _read_trace(trace: object, name: str) -> ManualTrace:
    if isinstance(trace, str):
        found = ManualTrace(trace)
    elif isinstance(trace, list | tuple):
        messages = [_read_message(item, name) for item in trace]
        found = ManualTrace(render_trace(messages), to_trace_dicts(messages), agent_metrics(messages))
    else:
        raise ManualTraceError(f"the trace of {name!r} should be text or a list of messages")
    if not found.text.strip():
        raise ManualTraceError(f"the trace of {name!r} is blank. Fill it in or leave it out.")
    return found


def _read_message(item: Any, name: str) -> Message:
    if isinstance(item, Message):
        return item
    # LangChain's messages are known by their attributes, because importing it takes seconds.
    text = "\n".join(text_parts(getattr(item, "content", None)))
    match getattr(item, "type", None):
        case "system":
            return Message.system(text)
        case "human":
            return Message.user(text)
        case "ai" | "AIMessageChunk":
            calls = [ToolUseContent(call["id"] or "", call["name"], call["args"]) for call in item.tool_calls]
            return Message.assistant(text, calls, thinking=_reasoning_of(item))
        case "tool":
            return Message.tool_result(item.tool_call_id, text, is_error=item.status == "error")
    raise ManualTraceError(f"the trace of {name!r} holds a {type(item).__name__}. Use Messages or LangChain messages.")


def _reasoning_of(item: Any) -> str:
    return "\n\n".join(block["reasoning"] for block in item.content_blocks if block.get("reasoning"))


VERSION = 1


class _ReplayItem(BaseModel):
    model_config = ConfigDict(defer_build=True)

    key: ReplayKey
    entry: ReplayEntry


class _File(BaseModel):
    model_config = ConfigDict(defer_build=True)

    miss_policy: ReplayMissPolicy = "fall_through"
    entries: list[_ReplayItem]


def dump(store: ReplayStore, path: Location) -> None:
    """Write the store, replacing any file at `path` in one step."""
    entries = [{"key": key.model_dump(), "entry": entry.model_dump()} for key, entry in store.entries]
    document = {"version": VERSION, "miss_policy": store.miss_policy, "entries": entries}
    write_bytes(path, to_standard_json(document, indent=2) + b"\n")


def load(path: Location, *, miss_policy: ReplayMissPolicy | None = None) -> ReplayStore:
    """Read a store. `miss_policy`, if given, replaces the file's. Of two entries with one key, the last is kept."""
    try:
        file = _read(path)
    except InputError as error:
        raise ReplayPersistenceError(error.message) from None
    _recount_visits(file.entries)
    return ReplayStore(miss_policy or file.miss_policy, ((item.key, item.entry) for item in file.entries))


def _recount_visits(items: Sequence[_ReplayItem]) -> None:
    """biocypher/karenina counts a node's visits on from one answerer to the next, so most would never be found."""
    nodes = defaultdict(list)
    for item in (item for item in items if item.key.scenario_id and item.entry.captured_at):
        nodes[item.key.scenario_id, item.key.scenario_node, item.key.replicate].append(item)
    for own in nodes.values():
        if {item.key.visit_index for item in own} == set(range(len(own))):
            visits: Counter[str | None] = Counter()
            for item in sorted(own, key=lambda item: item.key.visit_index or 0):
                item.key = item.key.model_copy(update={"visit_index": visits[item.key.answering_model_id]})
                visits[item.key.answering_model_id] += 1


def _read(path: Location) -> _File:
    match read_json(path):
        case {"version": version, "entries": _} as document if version in (VERSION, str(VERSION)):
            return parse(_File, document, str(path))
        case {"version": version, "entries": _}:
            raise InputError(f'{path}: "version" is {version!r:.40}, but only version {VERSION} can be read')
        case {"results": _} | {"runs": _} | [{"metadata": _}, *_]:
            raise InputError(
                f"{path}: holds results, not a replay store. "
                "Make a store from them with VerificationResultSet.to_replay_store().save(path)."
            )
        case _:
            raise InputError(f'{path}: not a replay store, which looks like {{"version": {VERSION}, "entries": [...]}}')
