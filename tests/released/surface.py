"""What karenina makes public, as text: a line for each name, member, field, argument and flag.

A line holds nothing that depends on the version of Python or on where the code lives, so annotations and internal
base classes are left out.
"""

import dataclasses
import enum
import importlib
import inspect
import re
import typing
from functools import cached_property
from pathlib import Path

import typer
from pydantic import BaseModel

from karenina.cli.app import app
from karenina.importing.options import Options

SNAPSHOT = Path(__file__).with_name("api.txt")

# A name is described under the first of these that offers it.
MODULES = [
    f"karenina{suffix}"
    for suffix in (
        "",
        ".exceptions",
        ".schemas",
        ".schemas.config",
        ".schemas.config.models",
        ".schemas.primitives",
        ".schemas.primitives.comparisons",
        ".schemas.primitives.normalizers",
        ".schemas.primitives.scope",
        ".schemas.primitives.trace",
        ".schemas.entities",
        ".schemas.entities.answer",
        ".schemas.entities.composition",
        ".schemas.entities.conditional",
        ".schemas.entities.question",
        ".schemas.entities.rubric",
        ".schemas.entities.verified_field",
        ".schemas.verification",
        ".schemas.verification.config",
        ".schemas.verification.model_identity",
        ".schemas.verification.result_components",
        ".schemas.results",
        ".schemas.results.failure",
        ".benchmark",
        ".benchmark.authoring.answers",
        ".benchmark.authoring.questions",
        ".benchmark.task_eval",
        ".benchmark.verification.sinks",
        ".scenario",
        ".scenario.sugar",
        ".schemas.scenario",
        ".schemas.scenario.checks",
        ".schemas.scenario.definition",
        ".schemas.scenario.state",
        ".schemas.scenario.types",
        ".adapters.manual",
        ".analysis",
        ".analysis.frames",
        ".importing",
        ".ports.messages",
        ".replay",
        ".storage",
        ".storage.manual_traces",
        ".utils.retry_policy",
    )
]
# Members that one part of karenina calls on another. They are not promised, so the reference leaves them out.
_INTERNAL = re.compile(
    r".*\.(by_type|case_for|cells|credit|delay|for_category|for_trait|holds|is_agent|is_container|is_path|shown"
    r"|Failure\.(is_pending|is_deferred|cause)|timeout_for|to_line|to_stored|top_score|with_manual_traces|Report\.pool|ReplayStore\.find)"
    r"|.*\.(accepts|holds_at|turns|exits|functions|reached_from|reads_verdicts|value_at|visits|(All|Any)Turns?\.nodes)"
    r"|.*\.(ScenarioDefinition\.check|ScenarioEdge\.(checks|is_\w+)|ScenarioOutcomeCriterion\.value|ScenarioState\.record)"
    r"|.*\.((TurnRecord|ScenarioExecutionResult)\.of|(CountTurns|FirstMatchIndex)\.(count|nodes))"
)
_PROTOCOLS = {"__contains__", "__getitem__", "__iter__", "__len__"}
_OF_PYDANTIC = {"model_config", "model_dump_json", "model_post_init", "model_validate_json"}


def exported():
    """Each public path, with what it names."""
    for module in map(importlib.import_module, MODULES):
        offered = (name for name, value in vars(module).items() if name[0] != "_" and not inspect.ismodule(value))
        for name in sorted(getattr(module, "__all__", offered)):
            yield f"{module.__name__}.{name}", getattr(module, name)


def lines():
    homes = {id(value): path for path, value in reversed(list(exported()))}
    for path, value in exported():
        if homes[id(value)] != path:
            yield f"{path} is {homes[id(value)]}"
        elif inspect.isclass(value):
            yield from described(path, value, homes)
        else:
            yield path + (signature(value) if inspect.isfunction(value) else "")
    # Its signature only says **options.
    options = (field for field in dataclasses.fields(Options) if field.repr)
    yield from (f"karenina.importing.import_table option {field.name} = {field.default!r}" for field in options)
    yield from _command("karenina", typer.main.get_command(app))


def described(path, cls, homes):
    yield f"{path} class"
    for base in cls.__mro__[1:-1]:
        if id(base) in homes or base is BaseModel or base.__module__ == "builtins":
            yield f"{path} extends {base.__name__}"
    if issubclass(cls, enum.Enum):
        yield from (f"{path}.{member.name} = {member.value!r}" for member in cls)
    own = {name: member for base in reversed(cls.__mro__) if _is_ours(base) for name, member in vars(base).items()}
    fields = dict(_fields(cls))
    constructor = own.get("__init__")
    if constructor and _is_ours(constructor) and not dataclasses.is_dataclass(cls):
        yield f"{path}.__init__{signature(constructor)}"
        fields |= dict.fromkeys(_attributes(cls), "attribute")
    yield from (f"{path}.{name} {field}" for name, field in fields.items() if _is_public(path, name))
    for name in sorted(own.keys() - fields.keys() - _OF_PYDANTIC):
        if _is_public(path, name) and not isinstance(own[name], cls):
            yield f"{path}.{name}{_member(own[name])}"


def _is_public(path, member):
    return member in _PROTOCOLS or not (member.startswith("_") or _INTERNAL.fullmatch(f"{path}.{member}"))


def _is_ours(value):
    return value.__module__.partition(".")[0] == "karenina"


def _attributes(cls):
    """Those that a constructor sets."""
    constructors = [vars(base)["__init__"] for base in cls.__mro__ if _is_ours(base) and "__init__" in vars(base)]
    source = "\n".join(map(inspect.getsource, constructors))
    targets = re.findall(r"^ +(self\.[\w., ]+?)(?::.*?)? = ", source, re.MULTILINE)
    return sorted(re.findall(r"self\.(\w+)", " ".join(targets)))


def _fields(cls):
    if issubclass(cls, BaseModel):
        for name, field in cls.model_fields.items():
            yield name, _field(field.is_required(), field.default, field.default_factory)
    elif dataclasses.is_dataclass(cls):
        for field in dataclasses.fields(cls):
            factory = None if field.default_factory is dataclasses.MISSING else field.default_factory
            yield field.name, _field(field.default is dataclasses.MISSING and not factory, field.default, factory)


def _field(is_required, default, factory):
    if is_required:
        return "field, required"
    if not factory:
        return f"field = {_shown(default)}"
    # A timestamp or an id is never the same twice.
    return f"field = {_shown(factory())}" if factory.__name__ not in ("now", "uuid4") else "field, generated"


def _member(member):
    if isinstance(member, classmethod | staticmethod):
        return f"{signature(member.__func__)} {type(member).__name__}"
    if inspect.isfunction(member):
        return signature(member)
    if isinstance(member, property | cached_property):
        return " attribute" if getattr(member, "fset", None) else " property"
    return " attribute" if hasattr(member, "__get__") else f" = {_shown(member)}"


def signature(function):
    bare = [
        parameter.replace(annotation=parameter.empty) for parameter in inspect.signature(function).parameters.values()
    ]
    return str(inspect.Signature(bare))


def _shown(value):
    if isinstance(value, BaseModel):
        changed = (f"{name}={_shown(inner)}" for name, inner in value if name in value.model_fields_set)
        return f"{type(value).__name__}({', '.join(changed)})"
    if isinstance(value, set | frozenset):
        return f"set({sorted(value)})"
    return repr(value.value if isinstance(value, enum.Enum) else value)


def _command(path, command):
    yield f"$ {path}"
    arguments = [parameter for parameter in command.params if parameter.param_type_name == "argument"]
    for position, argument in enumerate(arguments, 1):
        yield f"$ {path} argument {position}, {argument.name}: {_takes(argument)}"
    flags = {flag: p for p in command.params if p not in arguments for flag in (*p.opts, *p.secondary_opts)}
    for flag, option in sorted(flags.items()):
        name = option.opts[0]
        if flag == name:
            yield f"$ {path} {flag}: {'switch' if option.is_flag else _takes(option)}"
            yield from (f"$ {path} {flag} {choice}" for choice in _choices(option.type_descriptor.annotation))
        else:
            yield f"$ {path} {flag} {'is' if flag in option.opts else 'undoes'} {name}"
    for name, inner in sorted(getattr(command, "commands", {}).items()):
        yield from _command(f"{path} {name}", inner)


def _choices(annotation):
    if typing.get_origin(annotation) is typing.Literal:
        return sorted(typing.get_args(annotation))
    return [choice for part in typing.get_args(annotation) for choice in _choices(part)]


def _takes(parameter):
    several = ", several" if parameter.multiple or parameter.nargs != 1 else ""
    default = "" if parameter.default is None else f" = {_shown(parameter.default)}"
    return f"{'required' if parameter.required else 'optional'} value{several}{default}"
