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
from karenina.importing.cells import quoted
from karenina.importing.importer import Example, Imported, import_with
from karenina.importing.options import Options
from karenina.schemas.validation import some_of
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
