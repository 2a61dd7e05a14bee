"""Words and figures as the page shows them."""

from karenina import display

DASH, MINUS = "\N{EN DASH}", "\N{MINUS SIGN}"


def cut(text: str, most: int) -> str:
    """The middle goes, since an answer's conclusion is at its end."""
    if len(text) <= most * 1.1:
        return text
    return f"{text[: most // 2]} [… {len(text) - most:,} characters left out …] {text[-most // 2 :]}"


def span(low: float | None, high: float | None) -> str:
    return display.span(low, high, DASH)


def points(fraction: float) -> str:
    return f"{100 * fraction:+z.1f}".replace("-", MINUS)
