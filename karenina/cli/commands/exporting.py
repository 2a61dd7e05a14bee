"""The command that converts results."""

import typer

app = typer.Typer()
