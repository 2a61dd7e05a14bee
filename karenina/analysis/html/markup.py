"""The pieces of the page: escaped text, tables and charts."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape
from itertools import islice
from urllib.parse import urlencode

from karenina import display
from karenina.display import counted, percent, shortened, visible

# Building HTML. Every string is escaped unless it came from here.
_LONGEST_TEXT = 1000
_UNFOLDED = 12


class Html(str):
    __slots__ = ()


def joined(parts: Iterable[str]) -> Html:
    return Html("".join(part if isinstance(part, Html) else _escaped(part) for part in parts))


def _escaped(text: str) -> str:
    return escape(visible(shortened(text, _LONGEST_TEXT)))


def tag(name: str, *children: str, **attributes: object) -> Html:
    """An element. `name` may carry classes, as in `td.figure`, and an underscore in an attribute is a hyphen."""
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
    rest: Html | None = None,
) -> Html:
    """A table whose rows have names, a chart if there is an `axis`, and figures.

    `total` includes the rows left out, and `rest` is a link to all of them.
    """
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
        tag("p.aside", f"Not listed: {missing:,} more. ", rest or "") if missing else "",
    )


def _row(columns: Sequence[tuple[str, str]], cells: Sequence[str], *, is_labelled: bool) -> Html:
    others = (
        tag(f"td.{style}", cell, **({"data_label": label} if is_labelled and style != "chart" else {}))
        for (style, label), cell in zip(columns[1:], cells[1:], strict=True)
    )
    return tag("tr", tag("th.name", cells[0], scope="row"), *others)


def link(*text: str, **view: object) -> Html:
    """A link to the questions, as the page's script filters them by the `view`."""
    return tag("a", *text, href=f"#questions?{urlencode(view)}")


DASH, MINUS = "\N{EN DASH}", "\N{MINUS SIGN}"


def span(low: float | None, high: float | None) -> str:
    return display.span(low, high, DASH)


def points(fraction: float) -> str:
    return f"{100 * fraction:+z.1f}".replace("-", MINUS)


Range = tuple[float | None, float | None]


@dataclass(frozen=True)
class Scale:
    """A chart's axis. Positions are percentages, so a chart takes any width and its text keeps its size."""

    start: float
    end: float
    title: str
    unit: str = ""

    def axis(self) -> Html:
        labels = (
            tag("text", f"{100 * tick:z.3g}{self.unit}".replace("-", MINUS), x=self._x(tick), y="65%")
            for tick in self._ticks()
        )
        return joined([tag("span.unseen", self.title), tag("svg", *labels, aria_hidden="true")])

    def bar(
        self,
        value: float,
        low: float,
        high: float,
        said: str,
        *,
        is_hollow: bool = False,
        allowed: Range = (None, None),
    ) -> Html:
        """A dot with its interval, over a band for the `allowed` range. `said` is for those who cannot see it."""
        grid = (self._upright("zero" if self.start < tick == 0 else "grid", tick) for tick in self._ticks())
        return tag(
            "svg.hollow" if is_hollow else "svg",
            *grid,
            self._band(*allowed),
            tag("line.interval", x1=self._x(low), x2=self._x(high), y1="50%", y2="50%"),
            *(tag("rect.cap", x=self._x(end), y="50%", width=2, height=14) for end in (low, high)),
            tag("circle", cx=self._x(value), cy="50%", r=4),
            role="img",
            aria_label=said,
        )

    def _band(self, least: float | None, most: float | None) -> Html:
        if least is None or most is None or least == most:
            return Html()
        return tag("rect.allowed", x=self._x(least), y="50%", width=self._x(self.start + most - least), height=10)

    def _upright(self, kind: str, value: float) -> Html:
        return tag(f"line.{kind}", x1=self._x(value), x2=self._x(value), y2="100%")

    def _ticks(self) -> list[float]:
        return [self.start + (self.end - self.start) * step / 4 for step in range(5)]

    def _x(self, value: float) -> str:
        return f"{100 * (value - self.start) / (self.end - self.start):.4g}%"


RATES = Scale(0, 1, "Chart of the rate and its interval", "%")


def rate_bar(rate: float | None, low: float | None, high: float | None, allowed: Range = (None, None)) -> Html:
    if rate is None or low is None or high is None:
        return Html()
    return RATES.bar(rate, low, high, f"{percent(rate)}, 95% interval {span(low, high)}", allowed=allowed)


def range_note(least: float | None, most: float | None) -> Html:
    """The note that gives a rate's range, or nothing if no row without a verdict can move it."""
    return Html() if least == most else tag("small", f"range {span(least, most)}")


def around_zero(ends: Iterable[float]) -> Scale:
    furthest = max(map(abs, ends))
    reach = next(reach for reach in (0.01, 0.02, 0.04, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.8, 1) if reach >= furthest)
    return Scale(-reach, reach, "Chart of the difference and its interval, against zero")
