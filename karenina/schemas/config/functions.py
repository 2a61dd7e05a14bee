"""A user's function as an answerer: where its code is, what it takes, and its digest. None of it is run here."""

import ast
import difflib
import dis
import inspect
import os
import pickle
import re
import site
import sys
import sysconfig
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from importlib.machinery import PathFinder
from itertools import takewhile
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from karenina.encoding import fingerprint
from karenina.exceptions import InputError, MissingFileError
from karenina.files import explained
from karenina.schemas.validation import some_of

_MAY_ASK_FOR = ("messages", "metadata")
_NAMES_A_KEY = re.compile(r"(?i)(key|token|secret|password)$|^__(?!call|init|wrapped)")


@dataclass(frozen=True)
class FunctionFiles:
    """A function in a file, with the user's own modules that the file imports, so that any node can run it."""

    path: str
    module: str
    name: str
    folder: str
    """The working folder that it is run in."""
    roots: tuple[str, ...]
    """The folders that its imports are sought in."""
    sources: dict[str, bytes] = field(repr=False)
    is_installed: bool
    takes: list[str]
    """Which of `messages` and `metadata` it asks for."""

    @property
    def digest(self) -> str:
        return _digest_of(self.sources)


@dataclass(frozen=True)
class LiveFunction:
    """A callable that was given in Python. Pickled, it takes its module along unless that is installed."""

    call: Callable[..., Any]

    @property
    def takes(self) -> list[str]:
        return [name for name in _MAY_ASK_FOR if name in inspect.signature(self.call).parameters]

    @property
    def digest(self) -> str:
        return fingerprint(list(_parts_of(self.call, set())))

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle

        code = _innermost(self.call)
        modules = [inspect.getmodule(code)] if _own_file(code) else []
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
        try:
            return _unpickled, (cloudpickle.dumps(self.call),)
        finally:
            for module in modules:
                cloudpickle.unregister_pickle_by_value(module)

    def __deepcopy__(self, _memo: object) -> "LiveFunction":
        return self


def _parts_of(value: Any, seen: set[int]) -> Iterator[object]:
    """What shapes a callable's answers: its code, and the plain values and code of the user's that it refers to.

    A script or notebook also holds the run's own settings, so of such a file only what the callable uses counts.
    Lists, dicts and other objects are left out, since they may be caches and counters that a run itself changes.
    """
    if value is None or isinstance(value, str | bytes | int | float):
        yield repr(value)
    elif isinstance(value, tuple):
        yield from (part for item in value for part in _parts_of(item, seen))
    elif id(value) not in seen and (callable(value) or inspect.ismodule(value)):
        seen.add(id(value))
        yield from _code_of(value)
        for name, used in _used_by(value):
            if not _NAMES_A_KEY.search(name):
                yield from _parts_of(used, seen)


def _code_of(value: Any) -> Iterator[object]:
    if path := _own_file(value):
        yield _digest_of(_imported_from(path, [path.parent, Path.cwd()]))
    elif inspect.isfunction(value):
        for code in _nested(value.__code__):
            constants = (sorted(map(repr, c)) if isinstance(c, frozenset) else c for c in code.co_consts)
            yield code.co_code.hex(), code.co_names, [repr(c) for c in constants if not isinstance(c, CodeType)]


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    yield from (inner for item in code.co_consts if isinstance(item, CodeType) for inner in _nested(item))


def _used_by(value: Any) -> Iterator[tuple[str, object]]:
    if isinstance(value, partial):
        yield from [("", value.func), ("", value.args), *value.keywords.items()]
    elif inspect.isfunction(value):
        yield from _names_in(value)
    elif inspect.isclass(value):
        yield from (vars(value).items() if value.__module__ == "__main__" else ())
    elif not inspect.ismodule(value):
        holder = getattr(value, "__self__", value)
        # An object's whole numbers are as likely to be counters as settings, and None is often filled in later.
        own = (item for item in getattr(holder, "__dict__", {}).items() if not isinstance(item[1], int | None))
        yield from [("", getattr(value, "__func__", None)), ("", type(holder)), *own]


def _names_in(function: FunctionType) -> Iterator[tuple[str, object]]:
    steps = [step for code in _nested(function.__code__) for step in dis.get_instructions(code)]
    changing = {step.argval for step in steps if step.opname in ("STORE_GLOBAL", "STORE_DEREF")}
    read = (step.argval for step in steps if step.opname == "LOAD_GLOBAL" and function.__module__ == "__main__")
    found = {name: function.__globals__.get(name) for name in read} | (function.__kwdefaults__ or {})
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # It has no value yet.
            found[name] = cell.cell_contents
    yield from [("", function.__defaults__), *(item for item in found.items() if item[0] not in changing)]


def _unpickled(data: bytes) -> LiveFunction:
    return LiveFunction(pickle.loads(data))


def name_of(call: Callable[..., Any]) -> str:
    return str(_innermost(call).__name__).strip("<>")


def _innermost(call: Any) -> Any:
    """The function behind a decorator or a partial, or the class of an object that can be called."""
    call = inspect.unwrap(call)
    return _innermost(call.func) if isinstance(call, partial) else call if hasattr(call, "__name__") else type(call)


def _own_file(code: Any) -> Path | None:
    module = inspect.getmodule(code)
    file = module and module.__name__ != "__main__" and getattr(module, "__file__", None)
    return Path(file) if file and file.endswith(".py") and not _is_installed(Path(file)) else None


def _digest_of(sources: dict[str, bytes]) -> str:
    """Without the paths, so that the files may be moved."""
    return fingerprint(sorted(source.decode("latin-1") for source in sources.values()))


def names_a_function(text: str) -> bool:
    """Whether the text is FILE.py:NAME, or MODULE:NAME for a module that exists."""
    place, _, name = text.rpartition(":")
    if place.endswith(".py"):
        return True
    is_dotted = all(part.isidentifier() for part in (*place.split("."), *name.split(".")))
    return is_dotted and ("." in place or _file_of(place, [Path.cwd(), *map(Path, sys.path)]) is not None)


def find_function(spec: str, folder: str | None = None) -> FunctionFiles:
    """The function that `app.py:answer` or `package.module:name` names, seen from `folder` or else from here."""
    place, _, name = spec.rpartition(":")
    if not place or not name:
        raise InputError(f"{spec}: name the file and the function in it, as in app.py:answer")
    here = next((Path(f).absolute() for f in (folder, Path.cwd()) if f and _locate(place, Path(f))), Path.cwd())
    if (path := _locate(place, here)) is None:
        what = "file" if place.endswith(".py") else "module, here or among the installed packages"
        raise MissingFileError(f"{spec}: there is no such {what}. Write it as in app.py:answer, from this folder.")
    root, parts = path.parent, [] if path.stem == "__init__" else [path.stem]
    while (root / "__init__.py").is_file():
        root, parts = root.parent, [root.name, *parts]
    is_installed = _is_installed(path)
    roots = [] if is_installed else list(dict.fromkeys([root, here]))
    sources = _imported_from(path, roots)
    module = ".".join(parts) if place.endswith(".py") else place
    takes = _takes(spec, _parsed(path, sources[str(path)]), name)
    return FunctionFiles(str(path), module, name, str(here), tuple(map(str, roots)), sources, is_installed, takes)


def _locate(place: str, folder: Path) -> Path | None:
    if not place.endswith(".py"):
        return _file_of(place, [folder, *map(Path, sys.path)])
    path = Path(os.path.normpath(folder / Path(place).expanduser()))
    return path if path.is_file() else None


def _file_of(module: str, roots: Sequence[Path]) -> Path | None:
    """A module's source file. Unlike `find_spec`, this does not import the packages above it."""
    places, origin = [str(root.absolute()) for root in roots], ""
    for part in module.split("."):
        PathFinder.invalidate_caches()
        if (found := PathFinder.find_spec(part, places)) is None:
            return None
        places, origin = list(found.submodule_search_locations or ()), found.origin or ""
    return Path(origin) if origin.endswith(".py") else None


def _is_installed(path: Path) -> bool:
    places = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib")]
    return any(map(path.is_relative_to, places))


def _imported_from(first: Path, roots: Sequence[Path]) -> dict[str, bytes]:
    """The file's source, and that of each module under `roots` which it imports, directly or not."""
    sources: dict[str, bytes] = {}
    waiting = [first]
    while waiting:
        if str(path := waiting.pop()) not in sources:
            with explained(path, "read"):
                sources[str(path)] = path.read_bytes()
            with suppress(InputError):  # A broken module that is never really imported does no harm.
                waiting += _imports(path, _parsed(path, sources[str(path)]), roots) if roots else ()
    return sources


def _imports(path: Path, tree: ast.Module, roots: Sequence[Path]) -> Iterator[Path]:
    yield from takewhile(Path.is_file, (package / "__init__.py" for package in path.parents))
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            level, package = getattr(node, "level", 0), getattr(node, "module", None)
            for alias in node.names:
                parts = [*(package.split(".") if package else ()), *alias.name.split(".")]
                for root in path.parents[level - 1 : level] if level else roots:
                    stems = [root.joinpath(*parts[: length + 1]) for length in range(len(parts))]
                    files = (file for stem in stems for file in (stem / "__init__.py", Path(f"{stem}.py")))
                    yield from filter(Path.is_file, files)


def _parsed(path: Path, source: bytes) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError) as error:
        line = f", line {error.lineno}" if isinstance(error, SyntaxError) and error.lineno else ""
        raise InputError(f"{path}{line}: is not valid Python: {getattr(error, 'msg', error)}") from None


def _takes(spec: str, tree: ast.Module, name: str) -> list[str]:
    """Raises InputError if the file plainly has no such function. One that is no plain `def` may ask for anything."""
    defined = {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)}
    if node := defined.get(name):
        parameters = {inner.arg for inner in ast.walk(node.args) if isinstance(inner, ast.arg)}
        return [name for name in _MAY_ASK_FOR if name in parameters]
    words = {getattr(node, key, None) for node in ast.walk(tree) for key in ("name", "asname")}
    words |= {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    if words.isdisjoint({name.partition(".")[0], "*", "__getattr__"}):
        close = difflib.get_close_matches(name, defined, n=1)
        has = f"It has {some_of(defined)}." if defined else f"Add: def {name}(question): return ..."
        raise InputError(f'{spec}: there is no function "{name}". ' + (f'Did you mean "{close[0]}"?' if close else has))
    return list(_MAY_ASK_FOR)
