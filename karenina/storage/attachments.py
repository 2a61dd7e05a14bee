"""Reading and checking the images and PDFs of a run's questions, on the driver."""

import hashlib
import http.client
import posixpath
import re
import tempfile
import urllib.request
import uuid
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote, urlsplit

from karenina import files
from karenina.exceptions import InputError, KareninaError
from karenina.schemas.config.secrets import masked
from karenina.schemas.entities.question import Attachment, StoredQuestion
from karenina.schemas.validation import refuse

MAX_BYTES = 20 * 1000**2
"""For all the files of one question. In base64 they then fit in a request to any provider."""

_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF....WEBP",
    "application/pdf": rb"%PDF-",
}
_AT_ONCE = 16
_FETCH_SECONDS = 30
_TOO_LARGE = f"more than the limit of {MAX_BYTES // 1000**2} MB. Make it smaller."


def media_type_of(data: bytes) -> str | None:
    """By the file's first bytes, since its name may lie."""
    return next((kind for kind, signature in _SIGNATURES.items() if re.match(signature, data)), None)


class AttachmentStore:
    """Reads each file once. What is not on this machine's disk is kept in a temporary folder, for lanes to ask for."""

    def __init__(self) -> None:
        self.paths: dict[str, Path] = {}
        """Each file by its digest."""
        self._read: dict[str, Attachment | str] = {}

    @cached_property
    def _folder(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory(prefix="karenina-attachments-")

    def close(self) -> None:
        if folder := vars(self).pop("_folder", None):
            folder.cleanup()
        self._read.clear()

    def attach(self, questions: Sequence[StoredQuestion], confined_to: str | None) -> list[StoredQuestion]:
        """The questions with their `files`. Raises one InputError that lists the files that cannot be sent."""
        named = {name: entry.id for entry in reversed(questions) for name in entry.attachments or ()}
        if not named:
            return list(questions)
        if confined_to and (outside := [name for name in named if reaches_outside(name, confined_to)]):
            fix = "If you trust the benchmark with your files, add --allow-outside-files"
            refuse(
                f'question "{named[n]}": {masked(n)} is outside the folder of the benchmark. {fix}.' for n in outside
            )
        new = [name for name in reversed(named) if name not in self._read]
        with ThreadPoolExecutor(_AT_ONCE) as threads:
            self._read |= zip(new, threads.map(self._checked, new, [Path(self._folder.name)] * len(new)), strict=True)
        refuse(f'question "{named[n]}": {why}' for n in reversed(named) if isinstance(why := self._read[n], str))
        attached = [self._with_files(entry) if entry.attachments else entry for entry in questions]
        heavy = (entry for entry in attached if sum(file.size for file in entry.files) > MAX_BYTES)
        refuse(f'question "{entry.id}": its files together hold {_TOO_LARGE}' for entry in heavy)
        return attached

    def _with_files(self, entry: StoredQuestion) -> StoredQuestion:
        found = (self._read[name] for name in entry.attachments or ())
        return replace(entry, attachments=None, files=tuple(file for file in found if isinstance(file, Attachment)))

    def _checked(self, location: str, folder: Path) -> Attachment | str:
        """The file, or what is wrong with it."""
        try:
            data = checked_bytes(location)
        except InputError as error:
            return error.message
        digest, media_type = hashlib.sha256(data).hexdigest(), str(media_type_of(data))
        self.paths[digest] = path = Path(location) if location.startswith("/") else folder / uuid.uuid4().hex
        if path.parent == folder:
            with files.explained(path, "write"):
                path.write_bytes(data)
        name = posixpath.basename(unquote(urlsplit(location).path) if "://" in location else location)
        name = name if name and not location.startswith("data:") else f"attachment.{media_type.partition('/')[2]}"
        return Attachment(name, media_type, len(data), digest)


def checked_bytes(location: str) -> bytes:
    """An image's or a PDF's bytes. Raises InputError if it is missing, too large, or of another kind."""
    shown = "the file in its row" if location.startswith("data:") else masked(location)
    try:
        data = _first_bytes(location)
    except (KareninaError, OSError, ValueError, http.client.HTTPException) as error:
        raise InputError(f"{shown}: cannot read it: {str(error).rpartition('cannot read it: ')[2]}") from None
    if len(data) > MAX_BYTES:
        raise InputError(f"{shown}: holds {_TOO_LARGE}")
    if media_type_of(data) is None:
        raise InputError(f"{shown}: is not a PNG, JPEG, GIF, WebP or PDF file. Convert it to one of those.")
    return data


def _first_bytes(location: str) -> bytes:
    if location.startswith(("http://", "https://", "data:")):
        # Many sites refuse Python's own name for itself.
        request = urllib.request.Request(location.replace(" ", "%20"), headers={"User-Agent": "karenina"})
        with urllib.request.urlopen(request, timeout=_FETCH_SECONDS) as response:
            data: bytes = response.read(MAX_BYTES + 1)
            if len(data) <= MAX_BYTES and getattr(response, "length", None):
                raise OSError("the download broke off")
            return data
    if (path := files.local_path(location)) and path.exists() and not path.is_file():
        raise OSError("it is not a file")
    with files.reading(location) as file, files.explained(location, "read"):
        return file.read(MAX_BYTES + 1)


def reaches_outside(location: str, folder: str) -> bool:
    """Whether it would be read with the user's own rights, from elsewhere than the folder. Links are followed."""
    if location.startswith(("http://", "https://", "data:")):
        return False
    path, top = files.local_path(location), files.local_path(folder)
    if path and top:
        return not path.resolve().is_relative_to(top.resolve())
    return not location.startswith(f"{folder}/") or ".." in location.split("/") or "::" in location
