"""A report, as the command line and the Python API give it."""

from collections.abc import Sequence
from dataclasses import replace

from karenina import files
from karenina.analysis.conclusions import Conclusions, conclusions_from, conclusions_with_labels
from karenina.analysis.gate import gate_of
from karenina.analysis.html import check_destination, page_of
from karenina.analysis.html.notebook import report_html
from karenina.analysis.labels import Label, Labelled
from karenina.analysis.markdown import markdown_of
from karenina.analysis.rows import RowSource, pool
from karenina.exceptions import InputError


class Report(Conclusions):
    """What `karenina report` concludes from a set of rows."""

    def to_html(self, location: files.Location) -> None:
        """Write the report to a path or URL, as one page that works offline."""
        check_destination(location, [source.name for source in self.pool.sources])
        files.write_bytes(location, page_of(self))

    def to_markdown(self) -> str:
        """A summary for a pull request."""
        return markdown_of(self)

    def _repr_html_(self) -> str:
        return report_html(self)


def build_report(
    sources: Sequence[RowSource],
    *,
    labels: Sequence[Label] = (),
    baseline: RowSource | None = None,
    max_drop: float | None = None,
    min_pass_rate: float | None = None,
) -> Report:
    """The thresholds are fractions."""
    if max_drop is not None and baseline is None:
        raise InputError("--max-drop needs a run to compare with. Add --baseline FILE.")
    for name, value in (("max_drop", max_drop), ("min_pass_rate", min_pass_rate)):
        if value is not None and not 0 <= value <= 1:
            raise InputError(f"{name} is a fraction from 0 to 1, not {value}")
    found = conclusions_with_labels(pool(sources), labels) if labels else conclusions_from(pool(sources))
    if baseline or min_pass_rate is not None:
        before = pool([baseline]) if baseline else None
        if before and labels:
            (earlier := Labelled(before, labels)).check_against(Labelled(found.pool, labels))
            before = earlier.overruling()
        found = replace(found, gate=gate_of(found.pool, found.scores, before, max_drop, min_pass_rate))
    return Report(**vars(found))
