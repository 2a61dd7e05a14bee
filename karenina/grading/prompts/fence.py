"""Quoting other people's text in a prompt."""

from karenina.schemas.text import md5_hex


def fence(label: str, text: str) -> str:
    """Put `text`, unchanged, between tags that do not occur in it. The same text always gets the same tags."""
    mark = md5_hex(text)[:8]
    while mark in text:
        mark = md5_hex(mark + text)[:8]
    return f"<{label}-{mark}>\n{text}\n</{label}-{mark}>"
