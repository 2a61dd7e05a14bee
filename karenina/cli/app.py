"""The `karenina` program: its commands, and how it ends."""

import logging
import sys
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperGroup

import karenina
from karenina.cli.commands import exporting, project, questions, results, runs
from karenina.exceptions import KareninaError

# In the order of use. Each fits on a line of 80 columns.
_SUMMARIES = {
    "init": "Set up a folder to work in.",
    "import": "Make a benchmark from a table of questions and answers.",
    "verify": "Run a benchmark, or resume a run.",
    "verify-status": "Show how far a saved run has got.",
    "report": "Compare the models, in the terminal or on a page.",
    "extend": "Add judges, answerers, replicates or rubrics to a run.",
    "regrade": "Grade a run's answers again, after correcting a template.",
    "export": "Convert results to Parquet, CSV or JSON.",
    "submit": "Send a run to a Ray cluster.",
    "preset": "List, show and delete saved settings.",
}


class _Commands(TyperGroup):
    """The list of commands is plain text: Rich's panels would double the time that it takes to appear."""

    def format_commands(self, _ctx: Any, formatter: Any) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_SUMMARIES.items()))

    def format_help(self, ctx: Any, formatter: Any) -> None:
        self.rich_markup_mode = None
        super().format_help(ctx, formatter)


app = typer.Typer(
    cls=_Commands,
    name="karenina",
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)


@app.callback(invoke_without_command=True)
def _karenina(
    context: typer.Context, version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False
) -> None:
    """Run LLM benchmarks: models answer, judges read the answers into templates, and code checks them."""
    if version or context.invoked_subcommand is None:
        typer.echo(f"karenina {karenina.__version__}" if version else context.get_help())
        raise typer.Exit
    from karenina.storage.dotenv import load_dotenv

    load_dotenv()


for _module in (questions, runs, results, exporting, project):
    app.add_typer(_module.app)


def main() -> NoReturn:
    try:
        logging.getLogger("karenina").addHandler(_Notes())
        logging.getLogger("karenina").setLevel(logging.INFO)
        sys.exit(app(standalone_mode=False))
    except typer.TyperException as error:
        _fail(f"{error.format_message()} See --help.")
    except KareninaError as error:
        _fail(error.message)
    except typer.Abort:
        sys.exit(130)


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from karenina.cli.terminal import note, warn

        (warn if record.levelno >= logging.WARNING else note)(record.getMessage())


def _fail(message: str) -> NoReturn:
    from karenina.cli.terminal import complain

    complain(message)
    sys.exit(1)
