"""From a sheet and the names of some models to results, in one call."""

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

from karenina import files
from karenina.benchmark import Benchmark, ProgressiveFileSink, VerificationConfig, VerificationResultSet
from karenina.benchmark.running import ProgressCallback, run_job
from karenina.display import log
from karenina.evaluating.lineup import Lineup, ModelLike, without_default_mode
from karenina.evaluating.source import Records, job_from
from karenina.exceptions import InputError
from karenina.importing.options import Options
from karenina.schemas.validation import parse
from karenina.schemas.verification.config import read_preset_config


def evaluate(
    questions: files.Location | Records | Benchmark,
    models: ModelLike | Sequence[ModelLike] = (),
    judges: ModelLike | Sequence[ModelLike] = (),
    *,
    system_prompts: str | Sequence[str] = (),
    prompts: str | Sequence[str] = (),
    temperatures: float | Sequence[float] = (),
    max_tokens: int | None = None,
    response_columns: str | Sequence[str] = (),
    criteria: str | Sequence[str] = (),
    preset: files.Location | None = None,
    output: files.Location | None = None,
    overwrite: bool = False,
    rerun_edited: bool = False,
    progress_callback: ProgressCallback | None = None,
    **settings: Any,
) -> VerificationResultSet:
    """Do what `karenina verify` does, for a table, a checkpoint, a Benchmark, a data frame or a list of dicts.

    A model is a name as `--model` takes it, a ModelConfig, or a function. With an `output`, the same call goes on
    with an unfinished run, and returns a finished one without a call. `settings` are those of a VerificationConfig,
    such as `replicate_count`, and the options of an import, such as `answer_column`.
    """
    lineup = Lineup(
        models=_listed(models),
        judges=_listed(judges),
        response_columns=_listed(response_columns),
        system_prompts=_listed(system_prompts),
        prompts=_listed(prompts),
        temperatures=_listed(temperatures),
        max_tokens=max_tokens,
    )
    if not (lineup.models or lineup.response_columns or preset or "answering_models" in settings):
        raise InputError('name what answers, as in evaluate("quiz.csv", models=["openai:gpt-6-luna", my_function])')
    for name in sorted(settings.keys() & {"model", "judge", "system_prompt", "prompt", "temperature"}):
        raise InputError(f'evaluate takes no "{name}". Did you mean "{name}s"?')
    of_table = {item.name: settings.pop(item.name) for item in fields(Options) if item.name in settings}
    of_table |= {"criteria": _listed(criteria)} if criteria else {}
    given = (without_default_mode(read_preset_config(preset)[1]) if preset else {}) | settings
    config = parse(VerificationConfig, lineup.with_variants(lineup.with_models(given)), "evaluate")
    if isinstance(questions, Benchmark):
        job = replace(job_from(questions._checkpoint, config, of_table)[0], benchmark_path=questions._location)
    else:
        rows = questions.to_dict("records") if hasattr(questions, "to_dict") else questions
        job, imported = job_from(rows, config, of_table)
        for warning in imported.warnings if imported else ():
            log.warning(warning)
    if output and job.benchmark_path and files.is_same(output, job.benchmark_path):
        raise InputError(f"{output}: holds the questions. Choose another output.")
    sink = ProgressiveFileSink(output, config, job.benchmark_path, overwrite=overwrite) if output else None
    return run_job(replace(job, reruns_edited=rerun_edited), sink, progress_callback)


def _listed(given: object) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [given]
