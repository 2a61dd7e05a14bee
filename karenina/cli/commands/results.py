"""The commands that read results."""

from typing import Annotated

import typer

app = typer.Typer()


@app.command()
def report(
    results: Annotated[list[str], typer.Argument(help="Exports, or the .state file of a run that is going on.")],
    as_json: Annotated[bool, typer.Option("--json", "-j", help="Print JSON.")] = False,
    html: Annotated[
        str | None, typer.Option(metavar="FILE", help="Also write a page that works offline, to a path or URL.")
    ] = None,
) -> None:
    """Say how the models did, which of them differ, and how far the judges agree.

    karenina report results.json --html report.html
    """
    from karenina.cli.report import report as show

    show(results, as_json=as_json, html=html)
