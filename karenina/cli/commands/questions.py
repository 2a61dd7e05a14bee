"""The command that makes a benchmark from a table."""

import typer

app = typer.Typer()
