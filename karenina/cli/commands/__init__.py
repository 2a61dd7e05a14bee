"""What each command takes. A command imports its work only when it runs, so that --help is quick."""

import typer


def family(description: str) -> typer.Typer:
    """A command with commands under it. Typed alone it shows them, as `karenina` does."""

    def show_help(context: typer.Context) -> None:
        if context.invoked_subcommand is None:
            typer.echo(context.get_help())

    return typer.Typer(help=description, callback=show_help, invoke_without_command=True)
