"""The commands that set up a folder to work in."""

import typer

app = typer.Typer()
