"""The commands that run a benchmark, or tell how a run stands."""

from collections.abc import Callable
from typing import Annotated, Literal

import typer

from karenina.cli.groups import with_groups
from karenina.cli.options import (
    Asking,
    DeepRubric,
    Grading,
    Models,
    Pacing,
    Recorded,
    Reporting,
    Saving,
    Selection,
    Workspaces,
)

app = typer.Typer()


@app.command()
@with_groups
def verify(
    benchmark_path: Annotated[str | None, typer.Argument(help="The checkpoint. Not needed with --resume.")] = None,
    resume: Annotated[
        str | None, typer.Option(metavar="STATE", help="Go on with a saved run, from its .state file.")
    ] = None,
    *,
    asking: Asking,
    models: Models,
    saving: Saving,
    reporting: Reporting,
    selection: Selection,
    recorded: Recorded,
    grading: Grading,
    deep_rubric: DeepRubric,
    workspaces: Workspaces,
    pacing: Pacing,
) -> None:
    """Run a benchmark, and export a row for each question, answerer, judge and replicate.

    karenina verify bench.jsonld --preset configs/openai.json --output results.json --progressive-save

    karenina verify bench.jsonld --interactive

    karenina verify --resume results.json.state
    """
    from karenina.cli import verify as command
    from karenina.cli.request import Request
    from karenina.cli.settings import Choices

    choices = Choices(models, recorded, grading, deep_rubric, workspaces, pacing)
    request = Request(asking, choices, selection, saving, reporting)
    if resume:
        command.resume(resume, benchmark_path, request)
    else:
        command.start(benchmark_path, request)


def _extension(kind: Literal["template", "rubric", "regrade"], description: str) -> Callable[..., None]:
    def command(
        prior: Annotated[str, typer.Argument(help="The JSON export of a finished run. It is never changed.")],
        benchmark_path: Annotated[str, typer.Argument(help="The checkpoint.")],
        *,
        models: Models,
        saving: Saving,
        reporting: Reporting,
        selection: Selection,
        recorded: Recorded,
        grading: Grading,
        deep_rubric: DeepRubric,
        workspaces: Workspaces,
        pacing: Pacing,
    ) -> None:
        from karenina.cli.extend import extend
        from karenina.cli.settings import Choices

        choices = Choices(models, recorded, grading, deep_rubric, workspaces, pacing)
        extend(kind, (prior, benchmark_path), choices, selection, saving, reporting)

    words = kind if kind == "regrade" else f"extend {kind}"
    command.__doc__ = f"{description}\n\nkarenina {words} june.json bench.jsonld --preset p.json --output july.json"
    return with_groups(command)


extend_app = typer.Typer(help="Add to a finished run, without buying its answers again.")
extend_app.command("template")(_extension("template", "Add the judges, answerers or replicates that the preset lists."))
extend_app.command("rubric")(_extension("rubric", "Score the stored answers with the benchmark's rubrics."))
app.add_typer(extend_app, name="extend")
app.command("regrade")(_extension("regrade", "Grade the stored answers again, after correcting a template."))


@app.command()
def verify_status(
    state: Annotated[str, typer.Argument(help="The run's .state file.")],
    show_tasks: Annotated[bool, typer.Option("--show-tasks", "-t", help="List the pending triples.")] = False,
    show_questions: Annotated[bool, typer.Option("--show-questions", "-q", help="List the pending questions.")] = False,
    as_json: Annotated[bool, typer.Option("--json", "-j", help="Print JSON.")] = False,
) -> None:
    """Show how far a saved run has got. It may still be running."""
    from karenina.cli.status import show_status

    show_status(state, tasks=show_tasks, questions=show_questions, as_json=as_json)


@app.command()
def submit(
    arguments: Annotated[
        list[str], typer.Argument(help="After --, what you would give to verify.", metavar="-- ARGUMENTS")
    ],
    address: Annotated[str, typer.Option(metavar="URL", help="The cluster's dashboard, such as http://head:8265.")],
    no_wait: Annotated[bool, typer.Option("--no-wait", help="Return once the job is sent.")] = False,
) -> None:
    """Send a run and its local input files to a Ray cluster, follow its log, and exit with its code.

    karenina submit --address http://head:8265 -- bench.jsonld --preset p.json --output s3://bucket/run.json
    """
    from karenina.cli.submit import submit as send

    raise typer.Exit(send(address, arguments, wait=not no_wait))
