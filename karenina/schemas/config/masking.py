"""The mask, which takes the place of a key and reads as none."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from itertools import pairwise
from typing import Any

from karenina.schemas.config.known_safe import is_safe_segment, is_safe_text

MASK = "**********"

_SECRET_NAME = re.compile(
    r"(key|token|secret|pass(word|wd|phrase)|credentials?|auth|authori[sz]ation|cookies?|signature|\bsig|jwt)$"
    r"|access.?key",
    re.IGNORECASE,
)
# These shape the answer, so masking them would change a resumed run.
_HARMLESS_NAME = re.compile(r"(cache.?key|(\b|_)(bos|eos|pad|unk|sep|stop|start|end)_token)$", re.IGNORECASE)
_SECRET_VALUE = re.compile(r"(Bearer \S+|Basic [\w+/]{8,}=*|sk-[\w-]{8,})$")
_URL = re.compile(r"\s*[a-z][a-z0-9+.-]*://", re.IGNORECASE)
_USER_INFO = re.compile(r"^([^/]*//)[^/?]*@")
_PARAMETER = re.compile(r"(?<=[?&])([^?&=#]+)=[^&#]*")
_PATH = re.compile(r"^([^/]*//[^/?#]*)([^?#]*)")
_ANY_PARAMETER = re.compile(r"(?<=[?&#])(?:([^?&=#]+)=)?([^&#]*)")


def masked(text: str | None) -> Any:
    """A location or a typed word, fit to show. A URL keeps only the parameters that are known to be safe."""
    shown = masked_by_sight(text)
    if not (shown and is_url(shown)):
        return shown
    return with_parameters(shown, lambda value, name: value if is_safe_text(value, name) else MASK)


def masked_address(text: str) -> str:
    """Like `masked`, for what may be a server's address, whose path can hold a key too."""
    shown: str = masked(text)
    is_http = shown.startswith(("http://", "https://"))
    return with_segments(shown, lambda segment: segment if is_safe_segment(segment) else MASK) if is_http else shown


def masked_command(words: Iterable[str]) -> list[str]:
    return [masked_address(word) if flag.endswith("-url") else masked(word) for flag, word in pairwise(["", *words])]


def with_segments(url: str, change: Callable[[str], str]) -> str:
    return _PATH.sub(lambda found: found[1] + "/".join(map(change, found[2].split("/"))), url)


def is_url(text: str) -> bool:
    return bool(_URL.match(text))


def with_parameters(url: str, change: Callable[[str, str], str]) -> str:
    """`change` is given each value in the query or the fragment, and its name, which may be empty."""
    address = re.split(r"[?#]", url)[0]
    return address + _ANY_PARAMETER.sub(
        lambda found: (f"{found[1]}=" if found[1] else "") + change(found[2], found[1] or ""), url.removeprefix(address)
    )


def masked_by_sight(value: object, name: str = "", *, spares: Callable[[str], bool] = lambda _: False) -> Any:
    """A JSON-ready copy with the mask in place of each evident key, and of each live object, which may hold one.

    This misses keys, so it is never enough for storing. Fingerprints are made from it, so its rules must not change.
    Plain data is left alone under a name that `spares` accepts.
    """
    if spares(name) and _is_plain(value):
        return json.loads(json.dumps(value))
    if value is None or isinstance(value, bool):
        return value
    if _names_secret(name):
        return MASK
    match value:
        case str() if _URL.match(value):
            return _masked_url(value)
        case str():
            return MASK if _SECRET_VALUE.match(value) else value
        case int() | float():
            return value
        case Mapping():
            return {str(key): masked_by_sight(inner, str(key), spares=spares) for key, inner in value.items()}
        case (str(key), inner) if name == "header":
            return [key, masked_by_sight(inner, key)]
        case list() | tuple():
            return [
                masked_by_sight(inner, "header" if name.endswith("headers") else "", spares=spares) for inner in value
            ]
    return MASK


def without_masks(value: Any) -> Any:
    """Drop what was masked, so that a mask is never sent in place of a key."""
    match value:
        case str() if MASK in value and _URL.match(value):
            address, _, query = value.replace(f"//{MASK}@", "//").partition("?")
            kept = "&".join(part for part in query.split("&") if not part.endswith(f"={MASK}"))
            return f"{address}?{kept}" if kept else address
        case dict():
            return {key: without_masks(inner) for key, inner in value.items() if not _is_mask(inner)}
        case list():
            return [without_masks(inner) for inner in value if not _is_mask(inner) and not _is_masked_pair(inner)]
    return value


def _is_plain(value: object) -> bool:
    try:
        json.dumps(value)
    except (TypeError, ValueError):
        return False
    return True


def _names_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(name)) and not _HARMLESS_NAME.search(name)


def _masked_url(url: str) -> str:
    url = _USER_INFO.sub(rf"\1{MASK}@", url)
    return _PARAMETER.sub(lambda found: f"{found[1]}={MASK}" if _names_secret(found[1]) else found[0], url)


def _is_mask(value: object) -> bool:
    return isinstance(value, str) and value == MASK


def _is_masked_pair(value: object) -> bool:
    return isinstance(value, list) and len(value) == 2 and _is_mask(value[1])
