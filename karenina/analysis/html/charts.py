"""Estimates with their error bars, one to a line of a table."""

from collections.abc import Iterable
from dataclasses import dataclass

from karenina.analysis.html.markup import Html, joined, tag
from karenina.analysis.html.text import MINUS, span
from karenina.display import percent

Range = tuple[float | None, float | None]


@dataclass(frozen=True)
class Scale:
    """Positions are percentages, so a chart takes the width that it is given and its text keeps its size."""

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
        """`said` is what the picture says, for those who cannot see it. The `allowed` range is a band behind it."""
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
    """Nothing, unless rows without a verdict can move the rate."""
    return Html() if least == most else tag("small", f"range {span(least, most)}")


def around_zero(ends: Iterable[float]) -> Scale:
    furthest = max(map(abs, ends))
    reach = next(reach for reach in (0.01, 0.02, 0.04, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.8, 1) if reach >= furthest)
    return Scale(-reach, reach, "Chart of the difference and its interval, against zero")
