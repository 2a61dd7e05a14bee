"""A report, as the command line and the Python API give it."""

from collections.abc import Sequence

from karenina import files
from karenina.analysis.conclusions import Conclusions, conclusions_from
from karenina.analysis.html import check_destination, page_of
from karenina.analysis.html.notebook import report_html
from karenina.analysis.rows import RowSource, pool


class Report(Conclusions):
    """What `karenina report` concludes from a set of rows."""

    def to_html(self, location: files.Location) -> None:
        """Write the report to a path or URL, as one page that works offline."""
        check_destination(location, [source.name for source in self.pool.sources])
        files.write_bytes(location, page_of(self))

    def _repr_html_(self) -> str:
        return report_html(self)


def build_report(sources: Sequence[RowSource]) -> Report:
    return Report(**vars(conclusions_from(pool(sources))))
