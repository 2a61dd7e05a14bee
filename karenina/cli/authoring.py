"""The commands that write a benchmark: `import` from a table, and `generate` with a model."""

import posixpath
import re
import shlex
from collections import defaultdict
from collections.abc import Sequence

from karenina import files
from karenina.benchmark import Benchmark
from karenina.benchmark.authoring.answers import Backup, Draft, Drafter
from karenina.benchmark.contents import has_template
from karenina.cli.terminal import labelled, say, table, warn
from karenina.display import counted, opening
from karenina.evaluating import Lineup
from karenina.exceptions import InputError, KareninaError
from karenina.importing.cells import quoted
from karenina.importing.importer import Example, Imported, import_with
from karenina.importing.options import Options
from karenina.importing.tables import is_table
from karenina.schemas import VerificationConfig
from karenina.schemas.entities.question import StoredQuestion
from karenina.schemas.validation import parse, some_of
from karenina.schemas.verification.config import read_preset_config
from karenina.storage.attachments import reaches_outside
from karenina.storage.scenarios import attachments_of

_EXAMPLES = 3
_LONGEST_READING = 60
_WITHOUT_A_CHECK = {
    "code": "code that gets through its tests",
    "open-ended": "a judge scores each criterion",
    "ungraded": "anything",
}


def import_to(location: str, output: str, options: Options, *, overwrite: bool) -> None:
    if files.is_same(location, output):
        raise InputError(f"{output}: is the table itself. Choose another output.")
    stem, suffix = posixpath.splitext(output)
    if suffix.lower() not in (".jsonld", ".json"):
        raise InputError(f"{output}: a benchmark's name ends in .jsonld. Give --output {shlex.quote(stem + '.jsonld')}")
    if not overwrite and files.exists(output):
        raise InputError(f"{output}: already exists. Add --overwrite to replace it, or choose another output.")
    try:
        imported = import_with(location, options)
    except InputError as error:
        raise InputError(f"{error.message}\nNothing was written.") from error
    imported.benchmark.save(output)
    show_reading(imported)
    named = attachments_of(imported.checkpoint)
    if any(reaches_outside(name, files.folder_of(output)) for name in named):
        warn(f"some images or PDFs are outside the folder of {output}, so running it takes --allow-outside-files.")
    scenarios = imported.checkpoint.scenarios
    saved = counted(len(scenarios), "conversation") if scenarios else counted(len(imported.examples), "question")
    say(f"Saved {saved} to {output}.")
    say(f"Next: karenina verify {shlex.quote(output)} --model PROVIDER:NAME")


def show_reading(imported: Imported) -> None:
    _show_columns(imported)
    _show_checks(imported)
    for warning in imported.warnings:
        warn(warning)


def _show_columns(imported: Imported) -> None:
    roles = imported.roles
    found: dict[str, Sequence[str | None]] = {
        "Sheet": [imported.part],
        "Turns of": [roles.conversation],
        "Question": [roles.context, roles.question],
        "Options": [roles.choices] if roles.choices else roles.options,
        "Files": roles.files,
        "Answer": [roles.answer, roles.accepted],
        "Tests": [*roles.test_setup, roles.tests],
        "Criteria": [roles.criteria],
        "Responses": roles.responses,
        "Type": [roles.type],
        "Tolerance": [roles.tolerance],
        "Id": [roles.id],
        "Keywords": roles.keywords,
        "Also kept": imported.kept,
    }
    for role, columns in found.items():
        if names := [name for name in columns if name]:
            say(f"{role:<10} {some_of(names, 8)}")


def _show_checks(imported: Imported) -> None:
    by_kind = defaultdict(list)
    for example in imported.examples:
        by_kind[example.kind].append(example)
    lines = []
    for kind, listed in by_kind.items():
        # Rows that are checked in different ways say more than the first three would.
        examples: dict[object, Example] = {}
        for found in listed:
            way = found.check and (found.check.match.tolerance, re.sub(r"[\w .,-]+", "", found.answer))
            examples.setdefault(way, found)
        for at, (place, _, text, check) in enumerate(list(examples.values())[:_EXAMPLES]):
            reading = opening(check.reading, _LONGEST_READING) if check else _WITHOUT_A_CHECK[kind]
            lines.append([*(("", "") if at else (kind, len(listed))), place, quoted(text), reading])
    say()
    table(["type", "questions", "example", "answer", "passes"], lines, names=5)
    say()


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
    if benchmark._checkpoint.scenarios:
        raise InputError("this benchmark holds conversations. Templates are generated only for single questions.")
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
