"""The text of docs/python.md: every public name, from the code's own signatures and docstrings."""

import ast
import enum
import inspect
import re
import textwrap
from itertools import groupby

from karenina.schemas.validation import Settings
from tests.released.surface import described, exported, signature


def summary(value):
    """The docstring, on one line. One that is only inherited says nothing of the value itself."""
    value = getattr(value, "fget", None) or getattr(value, "__func__", value)
    is_code = inspect.isclass(value) or inspect.isfunction(value)
    return " ".join(((is_code and value.__doc__) or "").split())


def returns(function):
    """Its result's type as the source spells it, which is the same in every version of Python."""
    function = inspect.unwrap(getattr(function, "__func__", function))
    if not inspect.isfunction(function) or function.__code__.co_filename.startswith("<"):
        return ""
    written = getattr(ast.parse(textwrap.dedent(inspect.getsource(function))).body[0], "returns", None)
    text = ast.unparse(written).strip("'") if written else "None"
    return "" if text == "None" else f" -> {text}"


def section(path, value, homes):
    name = path.rpartition(".")[2]
    if not inspect.isclass(value):
        yield f"### {name}"
        if inspect.isfunction(value):
            yield f"`{name}{signature(value)}{returns(value)}`. {summary(value)}"
        else:
            yield "A constant or a type."
        return
    bases = [base.__name__ for base in value.__bases__ if id(base) in homes or base.__module__ == "builtins"]
    yield f"### {name}"
    extended = " and ".join(f"`{base}`" for base in bases if base != "object")
    yield summary(value) + (f" Extends {extended}." if extended else "")
    fields, methods = [], []
    for line in described(path, value, homes):
        if found := re.fullmatch(rf"{re.escape(path)}\.(\w+)(.*)", line):
            member, rest = found.groups()
            if rest.startswith("("):
                call = re.sub(r"^\((self|cls)(, )?| \w+method$", lambda part: "(" * bool(part[1]), rest)
                method = inspect.getattr_static(value, member)
                shown = f"`{name if member == '__init__' else member}{call}{returns(method)}`"
                methods.append(f"- {shown} {summary(method)}".rstrip())
            elif not (issubclass(value, Settings) and rest.startswith(" field")):
                fields.append(f"`{member}{''.join(rest.partition(' = ')[1:]).replace(' = ', '=', 1)}`")
    if issubclass(value, Settings) and name != "DBConfig":
        yield f"Its fields are in [Settings](config.md#{name.lower()})."
    if fields:
        yield f"{'Values' if issubclass(value, enum.Enum) else 'Fields and properties'}: {', '.join(fields)}."
    if methods:
        yield "\n".join(methods)


def sections():
    homes = {id(value): path for path, value in reversed(list(exported()))}
    for module, names in groupby(exported(), key=lambda item: item[0].rpartition(".")[0]):
        names = [(path, value) for path, value in names if not path.endswith("__version__")]
        yield f"## {module}"
        if also := [f"`{path.rpartition('.')[2]}`" for path, value in names if homes[id(value)] != path]:
            yield f"From above, it offers {', '.join(also)}."
        for path, value in names:
            if homes[id(value)] == path:
                yield from section(path, value, homes)
