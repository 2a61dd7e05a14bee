"""The questions of a run, from a checkpoint or straight from a table."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import datetime
from typing import Any

from karenina import files
from karenina.exceptions import InputError
from karenina.importing.importer import Imported, import_with
from karenina.importing.inputs import rubric_of
from karenina.importing.options import Answerers, Options
from karenina.importing.tables import is_table, read_records
from karenina.run.job import Job, Prior
from karenina.schemas import Rubric, VerificationConfig
from karenina.schemas.entities.question import BenchmarkData
from karenina.schemas.validation import parse
from karenina.storage.checkpoint import load_checkpoint

Records = Iterable[Mapping[str, Any]]


def job_from(
    source: files.Location | Records | BenchmarkData,
    config: VerificationConfig,
    table_options: Mapping[str, Any],
    prior: Prior | None = None,
) -> tuple[Job, Imported | None]:
    """A job with no output yet, and how its table was read if it has one. `table_options` are those of an import."""
    location = os.fspath(source) if isinstance(source, str | os.PathLike) else None
    options, imported = Options(**table_options, answerers=_answerers(config)), None
    if isinstance(source, BenchmarkData):
        checkpoint = _with_criteria(source, table_options, "the benchmark")
    elif not isinstance(source, str | os.PathLike):
        checkpoint = (imported := import_with("the rows", options, read_records(source))).checkpoint
    elif is_table(source):
        imported = import_with(source, options)
        checkpoint = _dated(imported.checkpoint, source) if prior else imported.checkpoint
    else:
        checkpoint = _with_criteria(load_checkpoint(source), table_options, str(location))
    has_criteria = options.criteria or (imported and imported.roles.criteria)
    if has_criteria and "evaluation_mode" not in config.model_fields_set and not (prior and prior.kind == "rubric"):
        config = config.model_copy(update={"evaluation_mode": "template_and_rubric"})
    given = dict(table_options) or None
    return Job(
        checkpoint=checkpoint, config=config, benchmark_path=location, table_options=given, prior=prior
    ), imported


def _answerers(config: VerificationConfig) -> Answerers:
    models = config.answering_models
    return Answerers(
        named=[name for model in models for name in model.named_columns],
        responses=[model.response_column for model in models if model.response_column],
        prompt=next(filter(None, (model.prompt_template for model in models)), None),
    )


def _with_criteria(checkpoint: BenchmarkData, table_options: Mapping[str, Any], name: str) -> BenchmarkData:
    if others := [f"--{option.replace('_', '-')}" for option in table_options if option != "criteria"]:
        raise InputError(f"{name}: is a checkpoint, not a table. Leave out {', '.join(others)}.")
    if (added := rubric_of(Options(**table_options).criteria, are_shared=True)) is None:
        return checkpoint
    traits = [*(checkpoint.global_rubric.traits if checkpoint.global_rubric else ()), *added.traits]
    return replace(checkpoint, global_rubric=parse(Rubric, Rubric.by_type(traits), "--criteria"))


def _dated(checkpoint: BenchmarkData, location: files.Location) -> BenchmarkData:
    """An extension takes up the questions that are newer than its rows. A table's are as old as its file."""
    is_dated = not os.fspath(location).startswith(("http://", "https://"))
    saved = datetime.fromtimestamp(files.modified(location) if is_dated else 0).isoformat()
    return replace(checkpoint, entries={name: replace(e, date_created=saved) for name, e in checkpoint.entries.items()})
