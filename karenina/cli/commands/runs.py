"""The commands that run a benchmark, or tell how a run stands."""

from collections.abc import Callable
from typing import Annotated, Literal

import typer

from karenina.cli.commands import family
from karenina.cli.groups import with_groups
from karenina.cli.options import RunOptions, Wizard

app = typer.Typer()


@app.command()
@with_groups
def verify(
    benchmark_path: Annotated[
        str | None, typer.Argument(help="The benchmark's checkpoint (.jsonld). Not needed with --resume.")
    ] = None,
    resume: Annotated[
        str | None, typer.Option(metavar="STATE", help="Go on with a saved run, from its .state file.")
    ] = None,
    *,
    wizard: Wizard,
    options: RunOptions,
) -> None:
    """Run a benchmark, and export a row for each question, answerer, judge and replicate.

    karenina verify bench.jsonld --preset configs/openai.json --output results.json --progressive-save

    karenina verify bench.jsonld --interactive

    karenina verify --resume results.json.state
    """
    from karenina.cli.verify import resume_run, start_run

    if resume:
        resume_run(resume, benchmark_path, wizard, options)
    else:
        start_run(benchmark_path, wizard, options)


PriorExport = Annotated[str, typer.Argument(help="The JSON or Parquet export of a finished run. It is never changed.")]
Checkpoint = Annotated[str, typer.Argument(help="The benchmark's checkpoint (.jsonld).")]


def _extension(kind: Literal["template", "rubric"], description: str) -> Callable[..., None]:
    def command(prior: PriorExport, benchmark_path: Checkpoint, options: RunOptions) -> None:
        from karenina.cli.extend import extend_run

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
    from karenina.cli.extend import extend_run

    extend_run("regrade", prior, benchmark_path, options, reread=reread)


@app.command()
def verify_status(
    state: Annotated[str, typer.Argument(help="The run's .state file.")],
    show_tasks: Annotated[bool, typer.Option("--show-tasks", "-t", help="List the pending triples.")] = False,
    show_questions: Annotated[bool, typer.Option("--show-questions", "-q", help="List the pending questions.")] = False,
    as_json: Annotated[bool, typer.Option("--json", "-j", help="Print JSON.")] = False,
) -> None:
    """Show how far a saved run has got. It may still be running.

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

    raise typer.Exit(submit.submit(address, arguments, wait=not no_wait))
