"""From a checkpoint file to a Checkpoint."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pydantic import RootModel

from karenina.exceptions import InputError
from karenina.schemas.checkpoint import Checkpoint, Entry, IdMaker, Unknown
from karenina.schemas.entities.rubric import TRAIT_CLASSES, Rubric, Trait
from karenina.schemas.problems import parse
from karenina.storage.checkpoint import nodes
from karenina.storage.checkpoint.ratings import parse_trait, read_ratings
from karenina.storage.files import Location, read_json

_LEGACY_TRAITS = {f"global_{name}_rubric_traits": TRAIT_CLASSES[name] for name in ("regex", "callable", "metric")}


class _LegacyTraits(RootModel[nodes.MaybeEncoded[list[dict[str, Any]]]], defer_build=True):
    """Older files keep some global traits in the root's properties."""


@contextmanager
def _collector_paused() -> Iterator[None]:
    # Loading makes many objects and no cycles. Searching them for cycles would triple its time.
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_collector_paused()
def load_checkpoint(location: Location) -> Checkpoint:
    """Raises MissingFileError, or an InputError that names the place of what is malformed."""
    source = str(location)
    feed = _read_feed(location)
    properties = {name: value for name, value in feed.properties().items() if name not in nodes.FORMAT_VERSION}
    rubric, dynamic_rubric, unknown = read_ratings(feed.rating or [], "Global", source, ("rating",))
    unknown |= feed.unknown_keys()
    if feed.context != nodes.CONTEXT:
        unknown[()] = unknown.get((), {}) | {"@context": feed.context}
    return Checkpoint(
        name=feed.name,
        description=feed.description,
        version=feed.version,
        creator=feed.creator,
        id=feed.id,
        date_created=feed.date_created,
        date_modified=feed.date_modified,
        entries=_read_entries(feed.data_feed_element, source),
        global_rubric=_with_legacy_traits(rubric, properties, source),
        global_dynamic_rubric=dynamic_rubric,
        custom_properties={name: value for name, value in properties.items() if name not in _LEGACY_TRAITS},
        scenarios=feed.has_part,
        unknown=unknown,
    )


def _read_feed(location: Location) -> nodes.DataFeed:
    data = read_json(location)
    if not isinstance(data, dict) or "dataFeedElement" not in data:
        raise InputError(
            f'{location}: not a benchmark checkpoint, as it has no "dataFeedElement". '
            "Give a file that Benchmark.save wrote."
        )
    feed = parse(nodes.DataFeed, data, str(location))
    if feed.has_part and feed.data_feed_element:
        raise InputError(f"{location}: holds both questions and scenarios (hasPart). Put them in separate files.")
    return feed


def _with_legacy_traits(rubric: Rubric | None, properties: dict[str, Any], source: str) -> Rubric | None:
    current = rubric.traits if rubric else []
    legacy: list[Trait] = []
    for name, trait_class in _LEGACY_TRAITS.items():
        if name in properties:
            for index, fields in enumerate(parse(_LegacyTraits, properties[name], f"{source}, {name}").root or ()):
                renamed = {"invert_result" if key == "invert" else key: value for key, value in fields.items()}
                legacy.append(parse_trait(trait_class, renamed, f"{source}, {name}[{index}]"))
    added = [trait for trait in legacy if trait not in current]
    return parse(Rubric, Rubric.by_type(current + added), source) if added else rubric


def _read_entries(items: list[nodes.DataFeedItem], source: str) -> dict[str, Entry]:
    ids = IdMaker()
    taken = {item.id for item in items if item.id}
    entries: dict[str, Entry] = {}
    for index, item in enumerate(items):
        place = f"{source}, dataFeedElement[{index}]"
        question_id = item.id or ids.unused(item.item.text, taken)
        if question_id in entries:
            first = list(entries).index(question_id)
            raise InputError(
                f"{place}: its @id {question_id!r} is also that of dataFeedElement[{first}]. "
                "Give each question its own, or remove this one to have one made."
            )
        taken.add(question_id)
        entries[question_id] = _read_entry(item, question_id, place)
    return entries


def _read_entry(item: nodes.DataFeedItem, question_id: str, place: str) -> Entry:
    question = item.item
    known = parse(nodes.QuestionProperties, question.properties(), place)
    custom, others = _split_custom(known.model_extra or {})
    rubric, dynamic_rubric, unknown = read_ratings(question.rating or [], "QuestionSpecific", place, ("item", "rating"))
    return Entry(
        id=question_id,
        text=question.text,
        raw_answer=question.accepted_answer.text,
        template=question.has_part.text,
        finished=bool(known.finished),
        keywords=_keywords(item),
        few_shot_examples=known.few_shot_examples,
        rubric=rubric,
        dynamic_rubric=dynamic_rubric,
        workspace_path=known.workspace_path,
        answer_notes=known.answer_notes,
        author=known.author,
        sources=known.sources,
        custom_metadata=custom or None,
        date_created=item.date_created,
        date_modified=item.date_modified,
        unknown=unknown | _unknown_in(item, others),
    )


def _split_custom(properties: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    custom, others = {}, {}
    for name, value in properties.items():
        if name.startswith(nodes.CUSTOM_PREFIX):
            custom[name.removeprefix(nodes.CUSTOM_PREFIX)] = value
        else:
            others[name] = value
    return custom, others


def _keywords(item: nodes.DataFeedItem) -> list[str] | None:
    # Older files keep them on the item.
    if item.keywords:
        return list(dict.fromkeys([*(item.item.keywords or ()), *item.keywords]))
    return item.item.keywords


def _unknown_in(item: nodes.DataFeedItem, other_properties: dict[str, Any]) -> Unknown:
    question, code = item.item, item.item.has_part
    code_keys = dict(code.model_extra or {})
    if code.name != nodes.template_name(question.text):
        code_keys["name"] = code.name
    if code.programming_language not in (nodes.LANGUAGE, None):
        code_keys["programmingLanguage"] = code.programming_language
    places = {
        (): item.model_extra,
        ("item", "acceptedAnswer"): question.accepted_answer.model_extra,
        ("item", "hasPart"): code_keys,
        ("item", "additionalProperty"): other_properties,
    }
    return question.unknown_keys("item") | {path: found for path, found in places.items() if found}
