"""The commands that set up a folder to work in."""

from typing import Annotated

import typer

from karenina.cli.commands import family
from karenina.cli.completion import preset_names

app = typer.Typer()
preset_app = family("List, show and delete saved settings. The wizard of verify --interactive saves them.")
app.add_typer(preset_app, name="preset")

PresetName = Annotated[
    str, typer.Argument(help="A preset's file, or its name in the presets folder.", autocompletion=preset_names)
]


@app.command()
def init(
    folder: Annotated[str, typer.Option("--dir", "-d", metavar="DIR", help="Where. It is made if need be.")] = ".",
    advanced: Annotated[bool, typer.Option("--advanced", "-a", help="Ask for each value.")] = False,
    force: Annotated[bool, typer.Option("--force", "-f", help="Overwrite without asking. Keys are kept.")] = False,
) -> None:
    """Set up a folder to work in: .env for keys, the wizard's defaults.json, and folders.

    karenina init --dir my-benchmarks
    """
    from karenina.cli.init import set_up

    set_up(folder, advanced=advanced, force=force)


@preset_app.command("list")
def list_() -> None:
    """List the presets in KARENINA_PRESETS_DIR, or ./presets."""
    from karenina.cli.presets import show_presets

    show_presets()


@preset_app.command()
def show(name: PresetName) -> None:
    """Print a preset's settings as JSON, without keys, and a summary."""
    from karenina.cli.presets import show_preset

    show_preset(name)


@preset_app.command()
def delete(name: PresetName, yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False) -> None:
    """Delete a preset, after asking."""
    from karenina.cli.presets import delete_preset

    delete_preset(name, asks=not yes)
