"""The command that converts results."""

from typing import Annotated

import typer

app = typer.Typer()


@app.command()
def export(
    results: Annotated[str, typer.Argument(help="A JSON or Parquet export, or the .state file of an unfinished run.")],
    out: Annotated[str, typer.Argument(help="The file to write: .parquet, .csv or .json.")],
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace OUT if it exists.")] = False,
) -> None:
    """Convert results to Parquet, CSV or JSON.

    karenina export results.json results.parquet
    """
    from karenina.cli.export import export as write

    write(results, out, overwrite=overwrite)
