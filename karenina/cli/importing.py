"""`karenina import`."""

import posixpath
import shlex
from collections import defaultdict
from collections.abc import Sequence

from karenina.cli.terminal import say, table, warn
from karenina.display import counted, opening
from karenina.exceptions import InputError
from karenina.importing.cells import quoted
from karenina.importing.importer import Imported, import_with
from karenina.importing.options import Options
from karenina.schemas.problems import some_of
from karenina.storage import files

_EXAMPLES = 3
_LONGEST_READING = 60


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
    _show_columns(imported)
    _show_checks(imported)
    for warning in imported.warnings:
        warn(warning)
    say(f"Saved {counted(len(imported.checks), 'question')} to {output}.")
    say(f"Next: karenina verify {shlex.quote(output)} --preset PRESET.json --output results.json")


def _show_columns(imported: Imported) -> None:
    roles = imported.roles
    found: dict[str, Sequence[str | None]] = {
        "Sheet": [imported.part],
        "Question": [roles.context, roles.question],
        "Options": [roles.choices] if roles.choices else roles.options,
        "Answer": [roles.answer],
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
    for place, text, check in imported.checks:
        by_kind[check.kind].append((place, text, check))
    lines = []
    for kind, checks in by_kind.items():
        # Rows that are checked in different ways say more than the first three would.
        examples = {(found[2].primitive, found[2].description): found for found in reversed(checks)}
        chosen = [found for found in checks if examples[found[2].primitive, found[2].description] is found]
        for at, (place, text, check) in enumerate(chosen[:_EXAMPLES]):
            reading = opening(check.reading, _LONGEST_READING)
            lines.append([*(("", "") if at else (kind, len(checks))), place, quoted(text), reading])
    say()
    table(["type", "questions", "example", "answer", "passes"], lines, names=5)
    say()
    if by_words := sum(check.is_by_words for _, _, check in imported.checks):
        verb = "passes" if by_words == 1 else "pass"
        say(f'{counted(by_words, "answer")} {verb} only on the same words: "Shakespeare" fails "William Shakespeare".')
        say("To have the judge compare just those by meaning, import again with --text-by meaning --overwrite.")
        say()
