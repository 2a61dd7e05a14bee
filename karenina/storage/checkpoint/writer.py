"""From a Checkpoint to a checkpoint file."""

import os
import posixpath
from typing import Any

from karenina.schemas.checkpoint import Checkpoint, Entry
from karenina.schemas.entities.question import now
from karenina.schemas.text import to_json
from karenina.storage.checkpoint import nodes
from karenina.storage.checkpoint.nodes import property_nodes, restore, without_nulls
from karenina.storage.checkpoint.ratings import write_ratings
from karenina.storage.files import Location, write_bytes


def save_checkpoint(checkpoint: Checkpoint, location: Location, save_deep_judgment_config: bool = False) -> str:
    """Write atomically, and return where: any suffix but `.json` becomes `.jsonld`."""
    stem, suffix = posixpath.splitext(os.fspath(location))
    target = stem + (suffix if suffix.lower() in (".json", ".jsonld") else ".jsonld")
    checkpoint.date_modified = now()
    write_bytes(target, to_json(_feed(checkpoint, deep_judgment=save_deep_judgment_config), indent=2) + b"\n")
    return target


def _feed(checkpoint: Checkpoint, *, deep_judgment: bool) -> dict[str, Any]:
    feed = {
        "@context": nodes.CONTEXT,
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
        "dataFeedElement": [_item(entry, deep_judgment=deep_judgment) for entry in checkpoint.entries.values()],
        "hasPart": checkpoint.scenarios,
        "additionalProperty": property_nodes(nodes.FORMAT_VERSION | checkpoint.custom_properties),
    }
    return restore(without_nulls(feed), checkpoint.unknown)


def _item(entry: Entry, *, deep_judgment: bool) -> dict[str, Any]:
    question = {
        "@type": "Question",
        "text": entry.text,
        "acceptedAnswer": {"@type": "Answer", "text": entry.raw_answer},
        "hasPart": {
            "@type": "SoftwareSourceCode",
            "name": nodes.template_name(entry.text),
            "text": entry.template,
            "programmingLanguage": nodes.LANGUAGE,
        },
        "rating": write_ratings(entry.rubric, entry.dynamic_rubric, "QuestionSpecific", deep_judgment=deep_judgment),
        "additionalProperty": property_nodes(_properties(entry)),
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


def _properties(entry: Entry) -> dict[str, Any]:
    known = {
        "finished": entry.finished,
        "author": _encoded(entry.author),
        "sources": _encoded(entry.sources),
        "few_shot_examples": _encoded(entry.few_shot_examples),
        "answer_notes": entry.answer_notes,
        "workspace_path": entry.workspace_path,
    }
    custom = {nodes.CUSTOM_PREFIX + name: value for name, value in (entry.custom_metadata or {}).items()}
    return without_nulls(known) | custom


def _encoded(structure: object) -> str | None:
    return None if structure is None else to_json(structure).decode()
