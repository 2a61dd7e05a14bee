"""The command that converts results."""

from typing import Annotated

import typer

app = typer.Typer()


@app.command()
def export(
    results: Annotated[
        str, typer.Argument(help="A JSON or Parquet export, or an unfinished run's .state or .results.jsonl file.")
    ],
    output: Annotated[str, typer.Argument(help="The file to write: .parquet, .csv or .json.")],
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the output if it exists.")] = False,
) -> None:
    """Convert results to Parquet, CSV or JSON.

    karenina export results.json results.parquet
    """
    from karenina.analysis.conversion import convert
    from karenina.cli.terminal import say, warn
    from karenina.display import counted

    done = convert(results, output, overwrite=overwrite)
    if done.is_incomplete:
        warn(f"{results} is of an unfinished run, so {output} is marked incomplete")
    say(f"Saved {counted(done.rows, 'result')} to {output}.")
