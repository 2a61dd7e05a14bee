"""Building HTML. Every string is escaped unless it came from here."""

from collections.abc import Iterable, Sequence
from html import escape
from itertools import islice

from karenina.analysis.html.text import cut
from karenina.display import counted, visible

_LONGEST_TEXT = 1000
_UNFOLDED = 12


class Html(str):
    __slots__ = ()


def joined(parts: Iterable[str]) -> Html:
    return Html("".join(part if isinstance(part, Html) else _escaped(part) for part in parts))


def _escaped(text: str) -> str:
    return escape(visible(cut(text, _LONGEST_TEXT)))


def tag(name: str, *children: str, **attributes: object) -> Html:
    """`name` may carry classes, as in `td.figure`. An underscore in an attribute's name stands for a hyphen."""
    name, *classes = name.split(".")
    given = ({"class": " ".join(classes)} if classes else {}) | attributes
    listed = "".join(f' {key.replace("_", "-")}="{_escaped(str(value))}"' for key, value in given.items())
    return Html(f"<{name}{listed}>{joined(children)}</{name}>")


def table(
    title: str,
    names: Sequence[str],
    figures: Sequence[str],
    rows: Sequence[Sequence[str]],
    *,
    axis: Html | None = None,
    total: int | None = None,
    most: int = 500,
    kind: str = "stacked",
) -> Html:
    """A row has its names, then a chart if there is an `axis`, then its figures. `total` counts rows not given too."""
    if not rows:
        return Html()
    columns = [
        *(("name", name) for name in names),
        *([("chart", axis)] if axis else []),
        *(("figure", figure) for figure in figures),
    ]
    head = tag("thead", tag("tr", *(tag(f"th.{style}", label, scope="col") for style, label in columns)))
    lines = [_row(columns, row, is_labelled=kind == "stacked") for row in rows[:most]]
    is_folded = len(lines) > _UNFOLDED * 1.5
    bodies = (
        [tag("tbody", *islice(lines, _UNFOLDED)), tag("tbody.folded", *lines[_UNFOLDED:])]
        if is_folded
        else [tag("tbody", *lines)]
    )
    missing = (total or len(rows)) - len(lines)
    return tag(
        "div.table",
        # A region that may scroll sideways must be within the keyboard's reach.
        tag("div.scroll", tag(f"table.{kind}", head, *bodies), role="group", aria_label=title, tabindex=0),
        tag("details", tag("summary", counted(len(lines) - _UNFOLDED, "more line"))) if is_folded else "",
        tag("p.aside", f"Not listed: {missing:,} more. karenina report --json has them all.") if missing else "",
    )


def _row(columns: Sequence[tuple[str, str]], cells: Sequence[str], *, is_labelled: bool) -> Html:
    others = (
        tag(f"td.{style}", cell, **({"data_label": label} if is_labelled and style != "chart" else {}))
        for (style, label), cell in zip(columns[1:], cells[1:], strict=True)
    )
    return tag("tr", tag("th.name", cells[0], scope="row"), *others)
