"""A journal line's checksum. It is the last key of the line's object, which readers that do not know it ignore."""

import hashlib
import zlib

_KEY = b',"crc32":"'
_END = b'"}\n'
_DIGITS = 8
_LENGTH = len(_KEY) + _DIGITS + len(_END)


def with_checksum(line: bytes) -> bytes:
    """`line` is a JSON object that has a key, and then a newline."""
    body = line[:-2]
    return b"%s%s%08x%s" % (body, _KEY, zlib.crc32(body), _END)


def has_checksum(line: bytes) -> bool:
    """The lines of 1.0 and of biocypher/karenina have none."""
    return _KEY in line[-_LENGTH - _DIGITS :]


def verified(line: bytes) -> bytes | None:
    """The line without its checksum, or None if it is damaged."""
    body = line[:-_LENGTH]
    # The digits come first, since a line whose only damage is in their key is otherwise taken for one that has none.
    if line[-_DIGITS - len(_END) : -len(_END)] == b"%08x" % zlib.crc32(body):
        return body + b"}\n"
    return None if has_checksum(line) else line


def mark_of(line: bytes) -> str:
    """Names a stored line, wherever in its log it lies."""
    return hashlib.blake2b(line, digest_size=8).hexdigest()
