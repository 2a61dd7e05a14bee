"""`karenina generate`."""

import posixpath
import shlex

from karenina import files
from karenina.benchmark import Benchmark
from karenina.benchmark.authoring.drafting import Backup, Draft, Drafter
from karenina.benchmark.contents import has_template
from karenina.cli.terminal import labelled, say, warn
from karenina.display import counted, opening
from karenina.evaluating.lineup import Lineup
from karenina.exceptions import InputError, KareninaError
from karenina.importing.tables import is_table
from karenina.schemas import VerificationConfig
from karenina.schemas.entities.question import StoredQuestion
from karenina.schemas.validation import parse
from karenina.schemas.verification.config import read_preset_config

_BRIEF = 100


def drafting_config(model: str | None, preset: str | None, max_cost: float | None) -> VerificationConfig:
    source, settings = read_preset_config(preset) if preset else ("--model", {})
    settings = Lineup(judges=[model] if model else ()).with_models(settings)
    if not settings.get("parsing_models"):
        raise InputError("name the model that writes the templates with --model, or give a --preset that has a judge")
    settings |= {"answering_models": [], "parsing_only": True} | ({} if max_cost is None else {"max_cost": max_cost})
    return parse(VerificationConfig, settings, source, context={"stored": True})


def generate_to(path: str, output: str, config: VerificationConfig, ids: str | None, *, replaces: bool) -> None:
    if is_table(path):
        raise InputError(f"{path}: is a table. Make a benchmark with karenina import, and give that with --replace.")
    if not output.lower().endswith((".jsonld", ".json")):
        raise InputError(f"{output}: a benchmark's name ends in .jsonld")
    if files.exists(output):
        raise InputError(f"{output}: already exists. Choose another output.")
    benchmark = Benchmark.load(path)
    wanted, drafts = _wanted(benchmark, ids, replaces=replaces), list[Draft]()
    files.make_folder(files.folder_of(output))
    backup = Backup(f"{files.local_path(output) or posixpath.basename(output)}.drafts.jsonl")

    def on_draft(draft: Draft) -> None:
        drafts.append(draft)
        if source := draft.source:
            benchmark.add_answer_template(draft.question_id, source)
        if not draft.is_pending:
            _show(wanted[draft.question_id], draft)

    drafter = Drafter(config, on_draft, backup)
    drafter.draft(wanted.values())
    made = sum(bool(draft.parts) for draft in drafts)
    if pending := [draft for draft in drafts if draft.is_pending]:
        raise KareninaError(
            f"{pending[0].error}\nDrafted {made:,} of {len(wanted):,}, which are kept in {backup.path}. "
            "To go on, run the same command again."
        )
    benchmark.save(output)
    backup.path.unlink()
    say(
        f"\nSaved {counted(made, 'new template')} to {output}."
        + f" They cost ${drafter.dollars:,.4f}." * bool(drafter.dollars)
    )
    if made:
        warn("read the parts above. A fact that the model left out is not checked.")
    if made < len(wanted):
        raise KareninaError(f"no template held for {counted(len(wanted) - made, 'question')}. Try a stronger model.")
    say(f"Next: karenina verify {shlex.quote(output)} --model PROVIDER:NAME --judge PROVIDER:NAME")


def _wanted(benchmark: Benchmark, ids: str | None, *, replaces: bool) -> dict[str, StoredQuestion]:
    named = [benchmark._entry(name.strip()) for name in (ids or "").split(",") if name.strip()]
    chosen = named or [entry for entry in benchmark._checkpoint.entries.values() if not entry.is_open_ended]
    if wanted := {entry.id: entry for entry in chosen if replaces or not has_template(entry)}:
        return wanted
    raise InputError("none of these questions lacks a template. To write new ones in their place, add --replace.")


def _show(entry: StoredQuestion, draft: Draft) -> None:
    say(entry.id, "bold")
    labelled("Question", opening(entry.text, _BRIEF))
    labelled("Answer", opening(entry.raw_answer, _BRIEF))
    for part in draft.parts:
        labelled("Part", opening(f"{part.question} -> {'; '.join(part.values)}", 2 * _BRIEF))
    if draft.error:
        labelled("Failed", draft.error)
