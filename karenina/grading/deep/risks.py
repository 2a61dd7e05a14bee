"""Checking quotes against a search."""

from collections.abc import Iterable
from dataclasses import replace

from karenina.adapters.search import SearchError, search
from karenina.grading.case import Case
from karenina.grading.deep.excerpts import Excerpt, Risk, Schema, object_of
from karenina.grading.memory import Reading
from karenina.schemas.messages import Message

_LEVELS = ["none", "low", "medium", "high"]

# The justification comes first, so that the risk can follow from it.
RISK: Schema = object_of({"justification": {"type": "string"}, "risk": {"type": "string", "enum": _LEVELS}})


def read_risk(given: object) -> Risk:
    if not isinstance(given, dict) or (level := str(given.get("risk", "")).lower()) not in _LEVELS:
        raise ValueError(f'each "risk" must be one of {", ".join(_LEVELS)}')
    return Risk(level, str(given.get("justification") or ""))


def worst(excerpts: Iterable[Excerpt]) -> str | None:
    return max((excerpt.risk.level for excerpt in excerpts if excerpt.risk), key=_LEVELS.index, default=None)


async def searched(case: Case, tool: object, excerpt: Excerpt) -> Excerpt:
    """The excerpt with its search results, or as it was if the search fails."""
    # Results change from day to day. Unless they are remembered, every later call would be paid for again.
    memory = case.judge.memory
    key = memory.key([Message.system("search"), Message.user(excerpt.text)])
    reading = memory.recall(key) or (Reading(*memory.kept[key]) if key in memory.kept else None)
    if reading is None:
        setup = case.subject.setup
        try:
            results = await search(tool, excerpt.text, key=setup.search_key, seconds=setup.config.request_timeout)
        except SearchError as error:
            case.judge.meter.warn(f"a search failed: {error}")
            return excerpt
        # Another trait may have searched for the same quote meanwhile, and only one result can be remembered.
        reading = Reading(*memory.kept[key]) if key in memory.kept else Reading.of({"results": results}, [])
    memory.keep(key, reading)
    return replace(excerpt, search_results=reading.value["results"])
