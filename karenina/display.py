"""Words and figures as people are shown them, on a terminal or a page."""

import logging
import math
import re
from collections.abc import Iterable
from itertools import groupby

log = logging.getLogger("karenina")
_INVISIBLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def visible(text: str) -> str:
    """Spell out what a terminal or browser would hide or obey: escapes, changes of direction and lone surrogates."""
    return _INVISIBLE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def opening(text: str, most: int = 140) -> str:
    """The start of a text, on one line."""
    line = " ".join(text.split())
    return line if len(line) <= most else f"{line[: most - 3]}..."


def shortened(text: str, most: int) -> str:
    """A long text less its middle, since an answer's conclusion is at its end."""
    if len(text) <= most * 1.1 + 30:
        return text
    return f"{text[: most // 2]} [… {len(text) - most:,} characters left out …] {text[-most // 2 :]}"


def path_of(nodes: Iterable[str]) -> str:
    """A conversation's path, with a node that repeats named once."""
    runs = ((node, len(list(visits))) for node, visits in groupby(nodes))
    return " > ".join(node + f" x{count}" * (count > 1) for node, count in runs)


def how_to_correct(*, has_conversations: bool) -> str:
    """What applies a corrected ground truth, without buying the answers again."""
    return "the same verify command" if has_conversations else "karenina regrade"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def percent(fraction: float | None) -> str:
    return "-" if fraction is None else f"{fraction:.1%}"


def span(low: float | None, high: float | None, dash: str = "-") -> str:
    return "-" if low is None or high is None else f"{100 * low:.1f}{dash}{100 * high:.1f}"


def shown_p(p: float) -> str:
    return "< 0.0001" if p < 0.0001 else f"= {p:.3g}"


def lead_of(fraction: float) -> str:
    """A gap between two rates."""
    return f"{100 * fraction:.1f} points" if round(100 * fraction, 1) or not fraction else "under 0.1 points"


def evidence_of(low: float, high: float, p: float, *, is_adjusted: bool = False, is_share: bool = True) -> str:
    ends = (f"{100 * end:z.1f}" if is_share else f"{end:z,.2f}" for end in (low, high))
    return f"(95% CI {' to '.join(ends)}, {'adjusted ' * is_adjusted}p {shown_p(p)})"


def pace(per_second: float, noun: str) -> str:
    """By the second, the minute or the hour: the first in which it comes to one or more."""
    seconds, unit = next((item for item in ((1, "s"), (60, "min")) if not 0 < per_second * item[0] < 1), (3600, "h"))
    return f"{per_second * seconds:,.1f} {noun}/{unit}"


def amount(count: int | None, *, is_estimate: bool = False) -> str:
    return "unknown" if count is None else f"{'about ' * is_estimate}{count:,}"


def money(dollars: float | None, *, is_estimate: bool = False) -> str:
    """Cents, or enough digits that a small cost does not look like none."""
    if dollars is None:
        return "unknown"
    digits = 2 if dollars >= 1 or not dollars else max(4, 1 - math.floor(math.log10(dollars)))
    return f"{'about ' * is_estimate}${dollars:,.{digits}f}"
