"""Words and figures as the page shows them."""

import re

DASH, MINUS = "\N{EN DASH}", "\N{MINUS SIGN}"

_INVISIBLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def visible(text: str) -> str:
    """Spell out what a browser would hide or obey: terminal escapes, changes of direction and lone surrogates."""
    return _INVISIBLE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def cut(text: str, most: int) -> str:
    """The middle goes, since an answer's conclusion is at its end."""
    if len(text) <= most * 1.1:
        return text
    return f"{text[: most // 2]} [… {len(text) - most:,} characters left out …] {text[-most // 2 :]}"


def opening(text: str, most: int = 140) -> str:
    """The start of a text, on one line."""
    line = " ".join(text.split())
    return line if len(line) <= most else f"{line[: most - 1]}…"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def percent(fraction: float | None) -> str:
    return DASH if fraction is None else f"{fraction:.1%}"


def span(low: float | None, high: float | None) -> str:
    return DASH if low is None or high is None else f"{100 * low:.1f}{DASH}{100 * high:.1f}"


def points(fraction: float) -> str:
    return f"{100 * fraction:+z.1f}".replace("-", MINUS)


def money(dollars: float | None) -> str:
    if dollars is None:
        return "unknown"
    return f"${dollars:,.2f}" if dollars >= 1 or not dollars else f"${dollars:.4f}" if dollars >= 1e-4 else "< $0.0001"
