"""The shape of a checkpoint file: schema.org nodes, any of which may hold keys that are not ours."""

import json
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, FiniteFloat
from pydantic.alias_generators import to_camel

from karenina.schemas.checkpoint import Unknown
from karenina.schemas.entities.question import Example
from karenina.schemas.entities.traits import NonEmpty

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
    """Structures are stored either as plain JSON or as a string that holds JSON."""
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


class Answer(Node):
    text: str


class SoftwareSourceCode(Node):
    name: str
    text: str
    programming_language: str | None = LANGUAGE


class Question(NodeWithProperties):
    text: NonEmpty
    accepted_answer: Answer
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


class DataFeedItem(Node):
    id: str | None = Field(default=None, alias="@id")
    date_created: str
    date_modified: str
    item: Question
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
