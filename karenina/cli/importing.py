"""`karenina import`."""

import posixpath
import re
import shlex
from collections import defaultdict
from collections.abc import Sequence

from karenina import files
from karenina.cli.terminal import say, table, warn
from karenina.display import counted, opening
from karenina.exceptions import InputError
from karenina.importing.answers import Check
from karenina.importing.cells import quoted
from karenina.importing.importer import Imported, import_with
from karenina.importing.options import Options
from karenina.schemas.validation import some_of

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
        "Answer": [roles.answer, roles.accepted],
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
        by_kind[check.match.kind].append((place, text, check))
    lines = []
    for kind, checks in by_kind.items():
        # Rows that are checked in different ways say more than the first three would.
        examples: dict[object, tuple[str, str, Check]] = {}
        for found in checks:
            examples.setdefault((found[2].match.tolerance, re.sub(r"[\w .,-]+", "", found[1])), found)
        for at, (place, text, check) in enumerate(list(examples.values())[:_EXAMPLES]):
            reading = opening(check.reading, _LONGEST_READING)
            lines.append([*(("", "") if at else (kind, len(checks))), place, quoted(text), reading])
    say()
    table(["type", "questions", "example", "answer", "passes"], lines, names=5)
    say()
