"""Keeping secrets out of stored settings, wherever in a URL or in free-form options they sit."""

import re
from collections.abc import Mapping
from typing import Any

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


def masked(value: object, name: str = "") -> Any:
    """A JSON-ready copy with the mask in place of each secret, and of each live object, which may hold one."""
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
            return {str(key): masked(inner, str(key)) for key, inner in value.items()}
        case (str(key), inner) if name == "header":
            return [key, masked(inner, key)]
        case list() | tuple():
            return [masked(inner, "header" if name.endswith("headers") else "") for inner in value]
    return MASK


def without_masks(value: Any) -> Any:
    """Drop what `masked` hid, so that a mask is never sent in place of a key."""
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


def _names_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(name)) and not _HARMLESS_NAME.search(name)


def _masked_url(url: str) -> str:
    url = _USER_INFO.sub(rf"\1{MASK}@", url)
    return _PARAMETER.sub(lambda found: f"{found[1]}={MASK}" if _names_secret(found[1]) else found[0], url)


def _is_mask(value: object) -> bool:
    return isinstance(value, str) and value == MASK


def _is_masked_pair(value: object) -> bool:
    return isinstance(value, list) and len(value) == 2 and _is_mask(value[1])
