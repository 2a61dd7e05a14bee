"""The text of the generated pages. The meanings of settings and variables are in meanings.toml."""

import inspect
import json
import os
import re
import tomllib
from enum import Enum
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin
from unittest import mock

import typer.main
from pydantic import BaseModel, JsonValue, SecretStr

from karenina.cli.app import app
from karenina.schemas import VerificationConfig
from karenina.schemas.config.functions import FunctionFiles, LiveFunction
from karenina.schemas.validation import Settings
from tests.manual.python_reference import sections

MEANINGS = tomllib.loads(Path(__file__).with_name("meanings.toml").read_text(encoding="utf-8"))
NOTICE = "<!-- Written by `python -m tests.manual`, from {}. Do not edit. -->"
NOUNS = {str: "text", SecretStr: "text", Path: "text", int: "integer", float: "number", bool: "boolean", Any: "any"}
BOUNDS = {"gt": ">", "ge": "≥", "le": "≤"}


def table(header, rows):
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in [header, *rows]]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def document(*parts):
    return "\n\n".join(parts) + "\n"


def leaves(group, words=()):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from leaves(command, (*words, name))
        else:
            yield " ".join((*words, name)), command


def usage(parameter):
    if parameter.param_type_name == "argument":
        name = parameter.metavar or parameter.name.upper() + "..." * (parameter.nargs == -1)
        return name if parameter.required else f"[{name}]"
    flags = ", ".join(parameter.opts + parameter.secondary_opts)
    if parameter.is_flag:
        return flags
    kind = parameter.type_descriptor.annotation
    choices = "|".join(sorted(get_args(kind))) if get_origin(kind) is Literal else None
    return f"{flags} {parameter.metavar or choices or NOUNS.get(kind, 'text').upper()}"


def options(parameters):
    def meaning(parameter):
        default = f" Default: `{parameter.default}`." if parameter.default else ""
        return (parameter.help or "").replace("*", r"\*") + default

    return table(["Argument", "Meaning"], [(f"`{usage(item)}`", meaning(item)) for item in parameters])


def command_section(name, command, described):
    """`described` has the first command to show each table of options, so that no table is shown twice."""
    needed = [item for item in command.params if item.required or item.param_type_name == "argument"]
    words = sorted((re.sub(r", -\w", "", usage(item)) for item in needed), key=lambda word: word.startswith("-- "))
    paragraphs = inspect.cleandoc(command.help).split("\n\n")
    examples = [text for text in paragraphs if text.startswith("karenina ")]
    yield f"## {name}"
    yield f"`{' '.join(['karenina', name, *words])}`"
    yield from (text for text in paragraphs if text not in examples)
    if examples:
        yield "\n".join(["```bash", *examples, "```"])
    panels, shared = {}, {}
    for parameter in command.params:
        panels.setdefault(parameter.rich_help_panel, []).append(parameter)
    for title, parameters in panels.items():
        text = options(parameters)
        if title is None:
            yield text
        elif (first := described.setdefault(text, name)) == name:
            yield f"### {title}\n\n{text}"
        else:
            shared.setdefault(first, []).append(title)
    for first, titles in shared.items():
        yield f"It also takes these options of [{first}](#{first.replace(' ', '-')}): {', '.join(titles)}."


def cli_page():
    program, described = typer.main.get_command(app), {}
    return document(
        "# Command line",
        NOTICE.format("the commands' own help"),
        "Every command takes `--help`. See also\n"
        "[how flags and presets combine](setup.md#how-flags-and-presets-combine), and the "
        "[exit codes](running.md#outcomes).",
        options(program.params),
        *(part for name, command in leaves(program) for part in command_section(name, command, described)),
    )


def type_name(kind, found, constraints=()):
    """Adds to `found` the classes of settings that it names. Python's own names differ by version."""
    origin, arguments = get_origin(kind), get_args(kind)
    if kind in (JsonValue, LiveFunction, FunctionFiles):
        return "JSON" if kind is JsonValue else "callable"
    if origin is Annotated:
        return type_name(arguments[0], found, [*constraints, *arguments[1:]])
    if origin in (Union, UnionType):
        names = {type_name(item, found, constraints) for item in arguments if item is not NoneType} - {"any"}
        return " or ".join(sorted(names) + ["null"] * (NoneType in arguments))
    if origin is Literal or (origin is None and isinstance(kind, type) and issubclass(kind, Enum)):
        return ", ".join(sorted(f"`{value}`" for value in arguments or kind))
    if origin in (list, frozenset, tuple, dict):
        inner = "" if origin is tuple else type_name(arguments[-1], found)
        inner = f"({inner})" if " or " in inner else inner
        return {list: "list of ", frozenset: "set of ", tuple: "tuple", dict: "map to "}[origin] + inner
    if kind in NOUNS:
        limits = [item for rule in constraints for item in getattr(rule, "metadata", [rule])]
        bounds = [f"{BOUNDS[key]} {getattr(item, key)}" for item in limits for key in BOUNDS if hasattr(item, key)]
        return f"{NOUNS[kind]} {', '.join(bounds)}".strip()
    if not issubclass(kind, Settings):
        return f"`{kind.__name__}`"
    found += [] if kind in found else [kind]
    return f"[{kind.__name__}](#{kind.__name__.lower()})"


def default_of(field):
    if field.is_required():
        return "required"
    with mock.patch.dict(os.environ, clear=True):
        value = field.get_default(call_default_factory=True)
    given = value.model_dump(exclude_unset=True) if isinstance(value, BaseModel) else value
    return "its defaults" if isinstance(value, BaseModel) and not given else f"`{json.dumps(given)}`"


def config_page():
    found, sections = [VerificationConfig], []
    for kind in found:  # It grows as the types are named.
        meanings = MEANINGS.get(kind.__name__, {})
        unmatched = meanings.keys() ^ kind.model_fields.keys()
        assert not unmatched, f"Add to, or remove from, [{kind.__name__}] in meanings.toml: {sorted(unmatched)}"
        rows = [
            (f"`{name}`", type_name(field.annotation, found, field.metadata), default_of(field), meanings[name])
            for name, field in kind.model_fields.items()
        ]
        sections += [f"## {kind.__name__}", table(["Setting", "Type", "Default", "Meaning"], rows)]
    variables = [(", ".join(f"`{name}`" for name in names.split()), text) for names, text in MEANINGS["env"].items()]
    return document(
        "# Settings",
        NOTICE.format("the classes and tests/manual/meanings.toml"),
        "The `config` of a [preset](formats.md#presets) is a [VerificationConfig](#verificationconfig), and each of "
        "its models a\n[ModelConfig](#modelconfig). In Python, the classes take the same names as arguments. An "
        "unknown name is an error.\n[Environment variables](#environment-variables) are listed last.",
        *sections,
        "## Environment variables",
        "The command line also reads them from [`.env`](setup.md#env). One that stands for a setting counts only if "
        "no flag or\npreset gives that setting, and is ignored if it is blank or a number out of range. True is "
        "`true`, `1` or `yes`.",
        table(["Variable", "Meaning"], variables),
    )


def python_page():
    return document(
        "# Python reference",
        NOTICE.format("the code"),
        "These are the [public names](compatibility.md#what-is-public). To learn how they fit together, start with\n"
        "[benchmarks](benchmarks.md).",
        *sections(),
    )


GENERATED = {"docs/cli.md": cli_page, "docs/config.md": config_page, "docs/python.md": python_page}
