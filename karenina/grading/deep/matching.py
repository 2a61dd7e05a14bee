"""Whether a quote really is in a text."""

from bisect import bisect_left


def collapsed(text: str) -> str:
    return " ".join(text.split())


def match(quote: str, text: str, threshold: float) -> float | None:
    """The share of `quote` that is one unbroken run of `text`, or None if under `threshold`. Both are `collapsed`."""
    if not quote or quote in text:
        score = 1.0 if quote else 0.0
    else:
        score = _longest_run(quote, text, max(int(threshold * len(quote)) - 1, 0)) / len(quote)
    return score if score >= threshold else None


def _longest_run(quote: str, text: str, floor: int) -> int:
    """The length of the longest common substring, or `floor` if that is more.

    difflib gives the same, but takes seconds on a long text. This costs about one `in` per place that could beat
    the best so far.
    """
    best, start = floor, 0
    while start + best < len(quote):
        if quote[start : start + best + 1] in text:
            best = _longest_prefix(quote[start:], text)
        start += 1
    return best


def _longest_prefix(quote: str, text: str) -> int:
    return bisect_left(range(1, len(quote) + 1), True, key=lambda length: quote[:length] not in text)
