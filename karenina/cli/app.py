"""The `karenina` program: what each command takes, and how it ends.

A command imports its work only when it runs, so that --help is quick.
"""

import logging
import sys
from collections.abc import Callable
from typing import Annotated, Any, Literal, NoReturn

import typer
from typer.core import TyperGroup

import karenina
from karenina.cli.options import (
    AnswerOptions,
    Choosing,
    Criteria,
    Gating,
    LabelSheets,
    Layout,
    ReportOutput,
    Resuming,
    RunOptions,
    Wizard,
    preset_names,
    with_groups,
)
from karenina.display import log
from karenina.exceptions import KareninaError
from karenina.importing.options import Options

# In the order of use. Each fits on a line of 80 columns.
_SUMMARIES = {
    "init": "Make a small project that runs.",
    "import": "Make a benchmark from a table of questions and answers.",
    "generate": "Have a model write templates for answers of several parts.",
    "verify": "Have models answer a table or a benchmark, and grade them.",
    "verify-status": "Show how far a saved run has got.",
    "show": "Read the answers, and why they passed or failed.",
    "report": "Compare the models, or gate a build on a baseline.",
    "review": "Draw answers for people to label, to check the judge.",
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
    from karenina.cli.options import load_dotenv

    load_dotenv()


def main() -> NoReturn:
    try:
        log.addHandler(_Notes())
        log.setLevel(logging.INFO)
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


# What each command takes. A command imports its work only when it runs, so that --help is quick.


def family(description: str) -> typer.Typer:
    """A command with commands under it. Typed alone it shows them, as `karenina` does."""

    def show_help(context: typer.Context) -> None:
        if context.invoked_subcommand is None:
            typer.echo(context.get_help())

    return typer.Typer(help=description, callback=show_help, invoke_without_command=True)


@app.command("import")
@with_groups
def import_(
    table: Annotated[str, typer.Argument(help="A CSV, TSV, Excel, JSON, JSONL or Parquet file: a path or URL.")],
    output: Annotated[str, typer.Option("--output", "-o", help="The benchmark to write (.jsonld).")],
    layout: Layout,
    answers: AnswerOptions,
    criteria: Criteria,
    name: Annotated[str | None, typer.Option(help="The benchmark's name, if not the table's.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the output if it exists.")] = False,
) -> None:
    """Make a benchmark from a table of questions and answers, with no model call.

    karenina import questions.xlsx --output questions.jsonld
    """
    from karenina.cli.authoring import import_to

    options = Options(name=name, **layout.given(), **answers.given(), **criteria.given())
    import_to(table, output, options, overwrite=overwrite)


@app.command()
def generate(
    benchmark_path: Annotated[str, typer.Argument(help="The checkpoint (.jsonld). It is never changed.")],
    output: Annotated[str, typer.Option("--output", "-o", help="The new benchmark to write (.jsonld).")],
    *,
    model: Annotated[str | None, typer.Option(help="The model that writes: PROVIDER:NAME or NAME@URL.")] = None,
    preset: Annotated[str | None, typer.Option(help="A preset, for its limits and its first judge.")] = None,
    question_ids: Annotated[str | None, typer.Option(help="Only these questions, with commas between.")] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Also for questions that have a template.")] = False,
    max_cost: Annotated[float | None, typer.Option(help="Stop once this command has spent so many dollars.")] = None,
) -> None:
    """Have a model write templates for answers of several parts. If it is interrupted, repeat it.

    karenina generate bench.jsonld --model openai:gpt-6-luna --output parts.jsonld
    """
    from karenina.cli.authoring import drafting_config, generate_to

    generate_to(benchmark_path, output, drafting_config(model, preset, max_cost), question_ids, replaces=replace)


@app.command()
@with_groups
def verify(
    benchmark_path: Annotated[
        str | None, typer.Argument(help="A table of questions, or a checkpoint (.jsonld). Not needed with --resume.")
    ] = None,
    *,
    options: RunOptions,
    resuming: Resuming,
    wizard: Wizard,
) -> None:
    """Have models or your own code answer the questions, grade the answers, and compare. To resume, repeat it.

    karenina verify quiz.csv --model openai:gpt-6-luna --model ollama:qwen3 --model app.py:answer

    karenina verify quiz.csv --model ollama:qwen3 --system-prompt terse.txt --system-prompt chatty.txt

    karenina verify tickets.csv --response-column reply --criteria "Is polite" --judge openai:gpt-6-luna
    """
    from karenina.cli.verify import resume_run, start_run

    if resuming.resume:
        resume_run(resuming.resume, benchmark_path, wizard, options)
    else:
        start_run(benchmark_path, wizard, options)


PriorExport = Annotated[str, typer.Argument(help="The JSON or Parquet export of a finished run. It is never changed.")]
Checkpoint = Annotated[str, typer.Argument(help="The table of questions, or the checkpoint (.jsonld).")]


def _extension(kind: Literal["template", "rubric"], description: str) -> Callable[..., None]:
    def command(prior: PriorExport, benchmark_path: Checkpoint, options: RunOptions) -> None:
        from karenina.cli.verify import extend_run

        extend_run(kind, prior, benchmark_path, options)

    example = f"karenina extend {kind} june.json bench.jsonld --preset p.json --output july.json"
    command.__doc__ = f"{description}\n\n{example}"
    return with_groups(command)


extend_app = family("Add to a finished run, without buying its answers again.")
extend_app.command("template")(_extension("template", "Add new questions, and the preset's new models or replicates."))
extend_app.command("rubric")(_extension("rubric", "Score the stored answers with the benchmark's rubrics."))
app.add_typer(extend_app, name="extend")


@app.command()
@with_groups
def regrade(
    prior: PriorExport,
    benchmark_path: Checkpoint,
    options: RunOptions,
    reread: Annotated[bool, typer.Option("--reread", help="Ask the judge afresh, and pay for that again.")] = False,
) -> None:
    """Grade the stored answers again, after correcting a template or upgrading karenina.

    karenina regrade june.json bench.jsonld --preset p.json --output july.json
    """
    from karenina.cli.verify import extend_run

    extend_run("regrade", prior, benchmark_path, options, reread=reread)


@app.command()
def verify_status(
    state: Annotated[str, typer.Argument(help="The run's .state file, or its output.")],
    show_tasks: Annotated[bool, typer.Option("--show-tasks", "-t", help="List the pending triples.")] = False,
    show_questions: Annotated[bool, typer.Option("--show-questions", "-q", help="List the pending questions.")] = False,
    as_json: Annotated[bool, typer.Option("--json", "-j", help="Print JSON.")] = False,
) -> None:
    """Show how far a saved run has got, and whether it is still running.

    karenina verify-status results.json.state
    """
    from karenina.cli.status import show_status

    show_status(state, tasks=show_tasks, questions=show_questions, as_json=as_json)


@app.command("submit")
def submit_(
    arguments: Annotated[
        list[str], typer.Argument(help="After --, what you would give to verify.", metavar="-- ARGUMENTS")
    ],
    address: Annotated[str, typer.Option(metavar="URL", help="The cluster's dashboard, such as http://head:8265.")],
    no_wait: Annotated[bool, typer.Option("--no-wait", help="Return once the job is sent.")] = False,
) -> None:
    """Send a run and its local input files to a Ray cluster, follow its log, and exit with its code.

    karenina submit --address http://head:8265 -- bench.jsonld --preset p.json --output s3://bucket/run.json
    """
    from karenina.cli import submit

    raise typer.Exit(submit.submit(app, address, arguments, wait=not no_wait))


Results = Annotated[list[str], typer.Argument(help="Exports, or the .state file of a run that is going on.")]


@app.command("show")
@with_groups
def show_(
    results: Results,
    choosing: Choosing,
    count: Annotated[
        int | None, typer.Option("--limit", "-n", metavar="N", min=0, help="How many to show: 20, or 0 for all.")
    ] = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on showing a live run's new answers.")] = False,
) -> None:
    """Show the question, the answer, what was read in it, what was expected, and why it passed or failed.

    karenina show results.json --wrong
    """
    from karenina.analysis.verdicts import Selection
    from karenina.cli.show import show

    show(results, Selection(**choosing.given()), count, follow=follow)


@app.command()
@with_groups
def report(results: Results, written: ReportOutput, gating: Gating, labels: LabelSheets) -> None:
    """Say how the models did, which of them differ, and how far the judges can be trusted.

    karenina report results.json --html report.html

    karenina report now.json --baseline last.json --markdown summary.md
    """
    from karenina.cli.report import report as show

    show(results, written, gating, labels)


@app.command()
@with_groups
def review(
    results: Annotated[str, typer.Argument(help="An export, or the .state file of a run. It is never changed.")],
    choosing: Choosing,
    sample: Annotated[int | None, typer.Option(metavar="N", min=1, help="How many answers. Default: 100.")] = None,
    output: Annotated[
        str | None, typer.Option("--output", "-o", metavar="FILE", help="The sheet. Default: RESULTS-labels.csv.")
    ] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="Another number draws another sample.")] = None,
    interactive: Annotated[
        bool, typer.Option("--interactive", "-i", help="Ask for each missing label here, and save it at once.")
    ] = False,
    encoding: Annotated[str | None, typer.Option(help="For going on with a sheet that is not UTF-8.")] = None,
) -> None:
    """Draw a random sample of answers for people to label, without the verdicts. Then: report --labels.

    karenina review results.json --sample 100 --output labels.csv
    """
    from karenina.analysis.verdicts import Selection
    from karenina.cli.show import review as draw

    selection = Selection(**choosing.given())
    draw(results, output, selection, sample=sample, seed=seed, is_interactive=interactive, encoding=encoding)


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
    from karenina.analysis.rows import convert
    from karenina.cli.terminal import say, warn
    from karenina.display import counted

    done = convert(results, output, overwrite=overwrite)
    if done.is_incomplete:
        warn(f"{results} is of an unfinished run, so {output} is marked incomplete")
    say(f"Saved {counted(done.rows, 'result')} to {output}.")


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
    """Start a project: a sheet, a function that answers it, .env for keys, and the wizard's defaults.json.

    karenina init --dir my-benchmarks
    """
    from karenina.cli.project import set_up

    set_up(folder, advanced=advanced, force=force)


@preset_app.command("list")
def list_() -> None:
    """List the presets in KARENINA_PRESETS_DIR, or ./presets."""
    from karenina.cli.project import show_presets

    show_presets()


@preset_app.command()
def show(name: PresetName) -> None:
    """Print a preset's settings as JSON, without keys, and a summary."""
    from karenina.cli.project import show_preset

    show_preset(name)


@preset_app.command()
def delete(name: PresetName, yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False) -> None:
    """Delete a preset, after asking."""
    from karenina.cli.project import delete_preset

    delete_preset(name, asks=not yes)
