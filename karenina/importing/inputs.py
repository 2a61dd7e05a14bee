"""What a row gives beside its question and answer: earlier messages, images and PDFs, and criteria."""

import base64
import re
from collections.abc import Sequence
from typing import Any

from karenina.display import opening
from karenina.exceptions import InputError
from karenina.files import seen_from
from karenina.importing.cells import CellError, text_of, unpacked
from karenina.schemas.entities.question import Chat, read_chat
from karenina.schemas.entities.rubric import LLMRubricTrait, Rubric
from karenina.storage.attachments import media_type_of

_MEDIA_SUFFIX = r"png|jpe?g|gif|webp|pdf|bmp|tiff?|svg|heic|avif"
_NAMES_A_FILE = re.compile(rf"(?i)^data:[\w/+.-]+;base64,|\.(?:{_MEDIA_SUFFIX})(?:\?\S*)?$")
_BETWEEN_FILES = re.compile(rf"(?i)\s*\n\s*|(\.(?:{_MEDIA_SUFFIX}))\s*[;|,]\s*")
_LONGEST_NAME = 60


def chat_in(cell: Any) -> Chat:
    """A question, which may be a list of messages, or such a list spelt out in a cell."""
    value = unpacked(cell, longest=None) if isinstance(cell, str) and cell.startswith("[") else cell
    if not (isinstance(value, list) and value and isinstance(value[0], dict) and value[0].keys() & {"role", "from"}):
        if isinstance(cell, list | dict):
            raise CellError("the question is not text or messages. Name another column with --question-column.")
        return Chat([], text_of(cell), [])
    try:
        chat = read_chat(value)
    except InputError as error:
        raise CellError(error.message) from None
    return chat._replace(text=text_of(chat.text))


def attachments_in(cell: Any, folder: str) -> list[str]:
    """Each file's location. Bytes become a data URL, so that a checkpoint can hold them."""
    match unpacked(cell):
        case bytes(data) | {"bytes": bytes(data)}:
            return [
                f"data:{media_type_of(data) or 'application/octet-stream'};base64,{base64.b64encode(data).decode()}"
            ]
        case {"path": str(name)} | {"url": str(name)} | {"src": str(name)}:
            return [seen_from(folder, name)]
        case list(items):
            return [location for item in items for location in attachments_in(item, folder)]
        case None | {"bytes": None}:
            return []
    text = text_of(cell)
    names = [text] if text.startswith("data:") else _BETWEEN_FILES.sub(r"\1\n", text).split("\n")
    # Windows puts quotes around a path that is copied.
    return [seen_from(folder, name.strip('"')) for name in names if name]


def looks_like_files(cell: Any, *, any_url: bool) -> bool:
    match unpacked(cell):
        case bytes() | {"bytes": bytes()}:
            return True
        case [first, *_] | {"path": first} | {"url": first} | {"src": first}:
            return looks_like_files(first, any_url=any_url)
    text = text_of(cell).strip('"')
    return bool(_NAMES_A_FILE.search(text)) or (any_url and text.startswith(("http://", "https://")))


def criteria_in(cell: Any) -> list[str]:
    """One criterion a line, or a list of them."""
    items = value if isinstance(value := unpacked(cell), list) else text_of(cell).split("\n")
    return list(filter(None, (re.sub(r"^(?:[-*•]|\d+[.)]) +", "", text_of(item)) for item in items)))


def rubric_of(criteria: Sequence[str], *, are_shared: bool) -> Rubric | None:
    """A trait for each criterion. Those of a column differ by row, so they go by their place and are added up so."""
    traits: dict[str, LLMRubricTrait] = {}
    for number, text in enumerate(dict.fromkeys(criteria), 1):
        # A dot would separate a trait from its fields.
        name = opening(text.replace(".", " "), _LONGEST_NAME).replace("...", "…") if are_shared else ""
        name = name if name and name not in traits else f"{name} criterion {number}".strip()
        description = f"True if the response meets this criterion, and false if it does not: {text}"
        traits[name] = LLMRubricTrait(name=name, description=description, kind="boolean")
    return Rubric.from_traits(list(traits.values())) if traits else None
