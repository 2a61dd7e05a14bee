"""Benchmarks as JSON-LD checkpoints, in the format of biocypher/karenina. Loading one runs none of its code."""

import gc
import json
import os
import posixpath
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, FiniteFloat, RootModel
from pydantic.alias_generators import to_camel

from karenina.encoding import to_json
from karenina.exceptions import InputError
from karenina.files import Location, folder_of, read_json, relative_to, seen_from, write_bytes
from karenina.schemas.entities.question import BenchmarkData, Example, IdMaker, StoredQuestion, Turn, Unknown, now
from karenina.schemas.entities.rubric import (
    TRAIT_CLASSES,
    CallableRubricTrait,
    DynamicRubric,
    JudgedTrait,
    LLMRubricTrait,
    NonEmpty,
    RegexRubricTrait,
    Rubric,
    Trait,
    trait_type,
)
from karenina.schemas.validation import parse
from karenina.storage.scenarios import stored

T = TypeVar("T")

FORMAT_VERSION = {"benchmark_format_version": "3.0.0-jsonld"}
CUSTOM_PREFIX = "custom_"
LANGUAGE = "Python"
CONTEXT = {
    "@version": 1.1,
    "@vocab": "https://schema.org/",
    "karenina": "urn:karenina:vocab:",
    "dataFeedElement": {"@id": "dataFeedElement", "@container": "@set"},
    "item": {"@id": "item", "@type": "@id"},
    "acceptedAnswer": {"@id": "acceptedAnswer", "@type": "@id"},
    "rating": {"@id": "contentRating", "@container": "@set"},
    "additionalProperty": {"@id": "additionalProperty", "@container": "@set"},
    "hasPart": {"@id": "hasPart", "@container": "@set"},
    "keywords": {"@id": "keywords", "@container": "@set"},
}


def template_name(question_text: str) -> str:
    return f"{question_text[:30]}... Answer Template"


def decoded(value: object) -> object:
    """A stored structure, which may be plain JSON or a string that holds JSON."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError) as error:
        raise ValueError(f"should be JSON, or a string that holds JSON ({error})") from None


MaybeEncoded = Annotated[T | None, BeforeValidator(decoded)]


class Node(BaseModel):
    model_config = ConfigDict(extra="allow", alias_generator=to_camel, defer_build=True)

    type: Any = Field(default=None, alias="@type")


class PropertyValue(Node):
    name: str
    value: Any = None


class NodeWithProperties(Node):
    additional_property: list[PropertyValue] | None = None

    def properties(self) -> dict[str, Any]:
        """Values by name. The last of a repeated name wins."""
        return {node.name: node.value for node in self.additional_property or ()}

    def unknown_keys(self, *path: str) -> Unknown:
        """The keys of this node and of its properties that are not ours, given the path that leads here."""
        found: Unknown = {path: self.model_extra} if self.model_extra else {}
        for node in self.additional_property or ():
            if node.model_extra:
                found[*path, "additionalProperty", node.name] = node.model_extra
        return found


class Rating(NodeWithProperties):
    name: str
    description: str | None = None
    best_rating: FiniteFloat
    worst_rating: FiniteFloat
    additional_type: str


class AnswerNode(Node):
    text: str


class SoftwareSourceCode(Node):
    name: str
    text: str
    programming_language: str | None = LANGUAGE


class QuestionNode(NodeWithProperties):
    text: NonEmpty
    accepted_answer: AnswerNode
    has_part: SoftwareSourceCode
    rating: list[Rating] | None = None
    keywords: list[str] | None = None


class QuestionProperties(BaseModel):
    """The properties of a Question that karenina interprets, apart from the custom ones."""

    model_config = ConfigDict(extra="allow", defer_build=True)

    finished: bool | None = False
    author: MaybeEncoded[dict[str, Any]] = None
    sources: MaybeEncoded[list[dict[str, Any]]] = None
    few_shot_examples: MaybeEncoded[list[Example]] = None
    answer_notes: str | None = None
    workspace_path: str | None = None
    earlier_messages: MaybeEncoded[list[Turn]] = None
    attachments: MaybeEncoded[list[NonEmpty]] = None


class DataFeedItem(Node):
    id: str | None = Field(default=None, alias="@id")
    date_created: str
    date_modified: str
    item: QuestionNode
    keywords: list[str] | None = None


class DataFeed(NodeWithProperties):
    context: Any = Field(alias="@context")
    id: str | None = Field(default=None, alias="@id")
    name: NonEmpty
    description: str | None = None
    version: str | None = None
    creator: str | dict[str, Any] | None = None
    date_created: str
    date_modified: str
    rating: list[Rating] | None = None
    data_feed_element: list[DataFeedItem]
    has_part: list[dict[str, Any]] | None = None


def without_nulls(node: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in node.items() if value is not None}


def property_nodes(values: Mapping[str, Any]) -> list[dict[str, Any]]:
    return [without_nulls({"@type": "PropertyValue", "name": name, "value": value}) for name, value in values.items()]


def restore(node: dict[str, Any], unknown: Unknown) -> dict[str, Any]:
    """Put back what was not interpreted, wherever its place still exists."""
    # Shortest path first, since a restored property may have keys of its own to restore.
    for path in sorted(unknown, key=len):
        place = _follow(node, path)
        if isinstance(place, dict):
            place.update(unknown[path])
        elif place is not None:
            written = {known["name"] for known in place}
            place.extend(added for added in property_nodes(unknown[path]) if added["name"] not in written)
    return node


def _follow(place: Any, path: tuple[str, ...]) -> Any:
    for step in path:
        place = _named(place, step) if isinstance(place, list) else place.get(step)
        if place is None:
            break
    return place


def _named(nodes: Iterable[dict[str, Any]], name: str) -> dict[str, Any] | None:
    return next((node for node in nodes if node["name"] == name), None)


Scope = Literal["Global", "QuestionSpecific"]

_SUFFIXES = {
    "llm": "LLMRubricTrait",
    "regex": "RegexTrait",
    "callable": "CallableTrait",
    "metric": "MetricRubricTrait",
    "agentic": "AgenticRubricTrait",
}
_SCALAR_LLM = "RubricTrait"
_DYNAMIC = "DynamicRubricTrait"
_TYPES = {suffix: name for name, suffix in _SUFFIXES.items()} | {_SCALAR_LLM: "llm"}

_DYNAMIC_TYPE = "dynamic_trait_type"
_STRUCTURES = ("classes", "metrics", "tp_instructions", "tn_instructions")
_ON_THE_RATING = {"name", "description"}
_BARE: dict[type[Trait], dict[str, Any]] = {
    CallableRubricTrait: {"kind": "boolean", "callable_code": b""},
    RegexRubricTrait: {"pattern": ""},
}


def _read_trait(rating: Rating, scope: Scope, source: str) -> tuple[Trait, dict[str, Any]]:
    """The trait, and the properties that are none of its settings."""
    others = rating.properties()
    trait_class = _class_of(rating, others.pop(_DYNAMIC_TYPE, None), scope, source)
    settings = {name: others.pop(name) for name in trait_class.model_fields.keys() - _ON_THE_RATING & others.keys()}
    if not rating.properties():
        # biocypher/karenina loads such a trait. With nothing to run, it is left without a score.
        settings = _BARE.get(trait_class, {}) | settings
    if issubclass(trait_class, JudgedTrait | CallableRubricTrait):
        settings |= _implied_by_scale(rating, settings)
    return parse_trait(trait_class, settings | {"name": rating.name, "description": rating.description}, source), others


def parse_trait(trait_class: type[Trait], fields: dict[str, Any], source: str) -> Trait:
    for name in _STRUCTURES:
        if name in fields:
            try:
                fields = fields | {name: decoded(fields[name])}
            except ValueError as error:
                raise InputError(f"{source}, {name}: {error}") from None
    return parse(trait_class, fields, source, context={"stored": True})


def _class_of(rating: Rating, dynamic_type: object, scope: Scope, source: str) -> type[Trait]:
    stated = rating.additional_type.removeprefix("karenina:")
    if scope == "Global" and stated.startswith("QuestionSpecific"):
        raise InputError(f"{source}: a question's trait is among the global ones. Move it to its question's rating.")
    suffix = stated.removeprefix("Global").removeprefix("QuestionSpecific")
    if suffix == _DYNAMIC:
        if (name := str(dynamic_type or "llm")) in TRAIT_CLASSES:
            return TRAIT_CLASSES[name]
        raise InputError(f"{source}: unknown {_DYNAMIC_TYPE} {name!r}. Use one of {', '.join(TRAIT_CLASSES)}.")
    if suffix not in _TYPES:
        raise InputError(
            f"{source}: unknown additionalType {rating.additional_type!r}. "
            f"Use karenina:{scope} followed by one of {', '.join([*_TYPES, _DYNAMIC])}."
        )
    return TRAIT_CLASSES[_TYPES[suffix]]


def _implied_by_scale(rating: Rating, settings: dict[str, Any]) -> dict[str, Any]:
    """The kind and the bounds, where the properties leave them to bestRating and worstRating."""
    kind = settings.get("kind")
    if kind is None:
        kind = "literal" if settings.get("classes") else _kind_of_scale(rating.best_rating, rating.worst_rating)
    if kind != "score":
        return {"kind": kind}
    bounds = {"min_score": rating.worst_rating, "max_score": rating.best_rating}
    return {"kind": kind} | {name: bound for name, bound in bounds.items() if settings.get(name) is None}


def _kind_of_scale(best: float, worst: float) -> str:
    return "boolean" if (best, worst) == (1, 0) else "score"


def read_ratings(
    ratings: list[Rating], scope: Scope, source: str, path: tuple[str, ...]
) -> tuple[Rubric | None, DynamicRubric | None, Unknown]:
    """The rubric and the dynamic rubric in a list of ratings, which is found at `path`."""
    static: list[Trait] = []
    dynamic: list[Trait] = []
    unknown: Unknown = {}
    for rating in ratings:
        trait, others = _read_trait(rating, scope, f"{source}, trait {rating.name!r}")
        (dynamic if rating.additional_type.endswith(_DYNAMIC) else static).append(trait)
        unknown |= rating.unknown_keys(*path, rating.name)
        if others:
            unknown[*path, rating.name, "additionalProperty"] = others
    return (
        parse(Rubric, Rubric.by_type(static), source) if static else None,
        parse(DynamicRubric, DynamicRubric.by_type(dynamic), source) if dynamic else None,
        unknown,
    )


def write_ratings(
    rubric: Rubric | None, dynamic_rubric: DynamicRubric | None, scope: Scope, *, deep_judgment: bool
) -> list[dict[str, Any]] | None:
    ratings = [
        _rating(trait, scope + _suffix(trait), _settings(trait, deep_judgment=deep_judgment))
        for trait in (rubric.traits if rubric else ())
    ]
    ratings += [
        _rating(trait, scope + _DYNAMIC, _settings(trait, deep_judgment=True) | {_DYNAMIC_TYPE: trait_type(trait)})
        for trait in (dynamic_rubric.traits if dynamic_rubric else ())
    ]
    return ratings or None


def _rating(trait: Trait, additional_type: str, settings: dict[str, Any]) -> dict[str, Any]:
    best, worst = _scale(trait)
    return without_nulls(
        {
            "@type": "Rating",
            "name": trait.name,
            "description": trait.description,
            "bestRating": float(best),
            "worstRating": float(worst),
            "additionalType": f"karenina:{additional_type}",
            "additionalProperty": property_nodes(settings),
        }
    )


def _suffix(trait: Trait) -> str:
    is_scalar_llm = isinstance(trait, LLMRubricTrait) and trait.kind in ("boolean", "score")
    return _SCALAR_LLM if is_scalar_llm else _SUFFIXES[trait_type(trait)]


def _scale(trait: Trait) -> tuple[float, float]:
    match trait:
        case JudgedTrait(kind="score" | "literal") | CallableRubricTrait(kind="score"):
            return trait.max_score or 0, trait.min_score or 0
        case JudgedTrait(is_template_kind=True):
            return 0, 0
    return 1, 0


def _settings(trait: Trait, *, deep_judgment: bool) -> dict[str, Any]:
    # A null higher_is_better is written, since leaving it out would read as true.
    settings = {
        name: value
        for name, value in trait.model_dump(exclude=_ON_THE_RATING).items()
        if value not in (None, []) or name == "higher_is_better"
        if deep_judgment or not name.startswith("deep_judgment_")
    }
    if isinstance(trait, LLMRubricTrait):
        # biocypher/karenina writes neither of these, so they appear only where they would otherwise be lost.
        if not trait.include_ground_truth:
            del settings["include_ground_truth"]
        if trait.kind == _kind_of_scale(*_scale(trait)) and not trait.classes:
            del settings["kind"]
    return settings


_LEGACY_TRAITS = {f"global_{name}_rubric_traits": TRAIT_CLASSES[name] for name in ("regex", "callable", "metric")}


class _LegacyTraits(RootModel[MaybeEncoded[list[dict[str, Any]]]], defer_build=True):
    """Older files keep some global traits in the root's properties."""


@contextmanager
def collector_paused() -> Iterator[None]:
    # Loading makes many objects and no cycles. Searching them for cycles would triple its time.
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@collector_paused()
def load_checkpoint(location: Location) -> BenchmarkData:
    """Read a benchmark. Raises MissingFileError, or an InputError that names the place of what is malformed."""
    source, folder = str(location), folder_of(location)
    feed = _read_feed(location)
    properties = {name: value for name, value in feed.properties().items() if name not in FORMAT_VERSION}
    rubric, dynamic_rubric, unknown = read_ratings(feed.rating or [], "Global", source, ("rating",))
    unknown |= feed.unknown_keys()
    if feed.context != CONTEXT:
        unknown[()] = unknown.get((), {}) | {"@context": feed.context}
    return BenchmarkData(
        name=feed.name,
        description=feed.description,
        version=feed.version,
        creator=feed.creator,
        id=feed.id,
        date_created=feed.date_created,
        date_modified=feed.date_modified,
        entries=_read_entries(feed.data_feed_element, source, folder),
        global_rubric=_with_legacy_traits(rubric, properties, source),
        global_dynamic_rubric=dynamic_rubric,
        custom_properties={name: value for name, value in properties.items() if name not in _LEGACY_TRAITS},
        scenarios=None if feed.has_part is None else [*feed.has_part],
        folder=folder,
        unknown=unknown,
    )


def _read_feed(location: Location) -> DataFeed:
    data = read_json(location)
    if not isinstance(data, dict) or "dataFeedElement" not in data:
        raise InputError(
            f'{location}: not a benchmark checkpoint, as it has no "dataFeedElement". '
            "Give a file that Benchmark.save wrote."
        )
    feed = parse(DataFeed, data, str(location))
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


def _read_entries(items: list[DataFeedItem], source: str, folder: str) -> dict[str, StoredQuestion]:
    ids = IdMaker()
    taken = {item.id for item in items if item.id}
    entries: dict[str, StoredQuestion] = {}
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
        entries[question_id] = _read_entry(item, question_id, place, folder)
    return entries


def _read_entry(item: DataFeedItem, question_id: str, place: str, folder: str) -> StoredQuestion:
    question = item.item
    custom, named = _split_custom(question.properties())
    known = parse(QuestionProperties, named, place)
    rubric, dynamic_rubric, unknown = read_ratings(question.rating or [], "QuestionSpecific", place, ("item", "rating"))
    return StoredQuestion(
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
        earlier_messages=known.earlier_messages,
        attachments=known.attachments and [seen_from(folder, name) for name in known.attachments],
        date_created=item.date_created,
        date_modified=item.date_modified,
        unknown=unknown | _unknown_in(item, known.model_extra or {}),
    )


def _split_custom(properties: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    custom, others = {}, {}
    for name, value in properties.items():
        if name.startswith(CUSTOM_PREFIX):
            custom[name.removeprefix(CUSTOM_PREFIX)] = value
        else:
            others[name] = value
    return custom, others


def _keywords(item: DataFeedItem) -> list[str] | None:
    # Older files keep them on the item.
    if item.keywords:
        return list(dict.fromkeys([*(item.item.keywords or ()), *item.keywords]))
    return item.item.keywords


def _unknown_in(item: DataFeedItem, other_properties: dict[str, Any]) -> Unknown:
    question, code = item.item, item.item.has_part
    code_keys = dict(code.model_extra or {})
    if code.name != template_name(question.text):
        code_keys["name"] = code.name
    if code.programming_language not in (LANGUAGE, None):
        code_keys["programmingLanguage"] = code.programming_language
    places = {
        (): item.model_extra,
        ("item", "acceptedAnswer"): question.accepted_answer.model_extra,
        ("item", "hasPart"): code_keys,
        ("item", "additionalProperty"): other_properties,
    }
    return question.unknown_keys("item") | {path: found for path, found in places.items() if found}


def save_checkpoint(checkpoint: BenchmarkData, location: Location, save_deep_judgment_config: bool = False) -> str:
    """Write atomically, and return where: any suffix but `.json` becomes `.jsonld`."""
    stem, suffix = posixpath.splitext(os.fspath(location))
    target = stem + (suffix if suffix.lower() in (".json", ".jsonld") else ".jsonld")
    checkpoint.date_modified = now()
    feed = _feed(checkpoint, folder_of(target), deep_judgment=save_deep_judgment_config)
    write_bytes(target, to_json(feed, indent=2) + b"\n")
    return target


def _feed(checkpoint: BenchmarkData, folder: str, *, deep_judgment: bool) -> dict[str, Any]:
    feed = {
        "@context": CONTEXT,
        "@type": "DataFeed",
        "@id": checkpoint.id,
        "name": checkpoint.name,
        "description": checkpoint.description,
        "version": checkpoint.version,
        "creator": checkpoint.creator,
        "dateCreated": checkpoint.date_created,
        "dateModified": checkpoint.date_modified,
        "rating": write_ratings(
            checkpoint.global_rubric, checkpoint.global_dynamic_rubric, "Global", deep_judgment=deep_judgment
        ),
        "dataFeedElement": [_item(e, folder, deep_judgment=deep_judgment) for e in checkpoint.entries.values()],
        "hasPart": checkpoint.scenarios and [stored(scenario, folder) for scenario in checkpoint.scenarios],
        "additionalProperty": property_nodes(FORMAT_VERSION | checkpoint.custom_properties),
    }
    return restore(without_nulls(feed), checkpoint.unknown)


def _item(entry: StoredQuestion, folder: str, *, deep_judgment: bool) -> dict[str, Any]:
    question = {
        "@type": "Question",
        "text": entry.text,
        "acceptedAnswer": {"@type": "Answer", "text": entry.raw_answer},
        "hasPart": {
            "@type": "SoftwareSourceCode",
            "name": template_name(entry.text),
            "text": entry.template,
            "programmingLanguage": LANGUAGE,
        },
        "rating": write_ratings(entry.rubric, entry.dynamic_rubric, "QuestionSpecific", deep_judgment=deep_judgment),
        "additionalProperty": property_nodes(_properties(entry, folder)),
        "keywords": entry.keywords,
    }
    item = {
        "@type": "DataFeedItem",
        "@id": entry.id,
        "dateCreated": entry.date_created,
        "dateModified": entry.date_modified,
        "item": without_nulls(question),
    }
    return restore(item, entry.unknown)


def _properties(entry: StoredQuestion, folder: str) -> dict[str, Any]:
    known = {
        "finished": entry.finished,
        "author": _encoded(entry.author),
        "sources": _encoded(entry.sources),
        "few_shot_examples": _encoded(entry.few_shot_examples),
        "answer_notes": entry.answer_notes,
        "workspace_path": entry.workspace_path,
        "earlier_messages": _encoded(entry.earlier_messages),
        "attachments": _encoded(entry.attachments and [relative_to(folder, name) for name in entry.attachments]),
    }
    custom = {CUSTOM_PREFIX + name: value for name, value in (entry.custom_metadata or {}).items()}
    return without_nulls(known) | custom


def _encoded(structure: object) -> str | None:
    return None if structure is None else to_json(structure).decode()
