"""Calling a user's function, many times at once. Also the script of its own process, so it imports none of ours."""

import asyncio
import importlib.util
import inspect
import os
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial, reduce
from multiprocessing.connection import Connection
from typing import Any

_GIVEN = ("question", "messages", "metadata")

Result = dict[str, Any]
"""The `text`, or what went wrong: a `message`, a `traceback`, the error's class `names` and any HTTP `status`."""


class Caller:
    """Runs each call in a thread of its own, and all coroutines on one event loop, since clients belong to one."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._positional, self._named = function, *_wanted_by(function)
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._run_loop, daemon=True).start()

    def start(self, given: dict[str, Any], deliver: Callable[[Result], object]) -> None:
        threading.Thread(target=lambda: deliver(self._call(given)), daemon=True).start()

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._loop.stop)

    def _run_loop(self) -> None:
        self._loop.run_forever()
        self._loop.close()

    def _call(self, given: dict[str, Any]) -> Result:
        try:
            value = self._function(*map(given.get, self._positional), **{name: given[name] for name in self._named})
            if inspect.isawaitable(value):
                return asyncio.run_coroutine_threadsafe(_awaited(value), self._loop).result()
            return _returned(value)
        except BaseException as error:  # noqa: BLE001 (even sys.exit() costs only this call)
            return _raised(error)


async def _awaited(value: Any) -> Result:
    try:
        return _returned(await value)
    except BaseException as error:  # noqa: BLE001 (a SystemExit would end the loop that all calls share)
        return _raised(error)


def _wanted_by(function: Callable[..., Any]) -> tuple[list[str], list[str]]:
    """What goes in by position, and what by name. A first parameter of any other name is the question."""
    parameters = [p for p in inspect.signature(function).parameters.values() if p.kind is not p.VAR_KEYWORD]
    first = parameters[0] if parameters else None
    names = [p.name for p in parameters]
    positional = []
    if first and first.kind is not first.KEYWORD_ONLY and (first.name in _GIVEN or "question" not in names):
        positional, parameters = [first.name if first.name in _GIVEN else "question"], parameters[1:]
    lacking = [p for p in parameters if p.name not in _GIVEN and p.default is p.empty and p.kind != p.VAR_POSITIONAL]
    named = [p.name for p in parameters if p.name in _GIVEN]
    if lacking or not (positional or named):
        takes = f'the parameter "{lacking[0].name}"' if lacking else "no parameter"
        raise TypeError(f"it has {takes}. It gets the question first, and may also ask for messages or metadata.")
    return positional, named


def _returned(value: object) -> Result:
    if isinstance(value, str | int | float):
        return {"text": f"{value}"}
    what = "None" if value is None else f"a {type(value).__name__}"
    return {"message": f"it returned {what}. Return the answer as text.", "traceback": "", "names": [], "status": None}


def _raised(error: BaseException) -> Result:
    account = traceback.TracebackException.from_exception(error)
    account.stack[:] = [frame for frame in account.stack if frame.filename != __file__ and frame.filename[0] != "<"]
    status = getattr(error, "status_code", None) or getattr(getattr(error, "response", None), "status_code", None)
    return {
        "message": "".join(traceback.format_exception_only(error)).strip(),
        "traceback": "".join(account.format()).rstrip(),
        "names": [kind.__name__ for kind in type(error).__mro__],
        "status": status if type(status) is int else None,
    }


def _load(path: str | None, module: str, name: str) -> Any:
    """A lone file is loaded by its path, since its name need not be one that can be imported."""
    if path and (spec := importlib.util.spec_from_file_location(module, path)) and spec.loader:
        sys.modules.setdefault(module, loaded := importlib.util.module_from_spec(spec))
        spec.loader.exec_module(loaded)
    else:
        loaded = importlib.import_module(module)
    return reduce(getattr, name.split("."), loaded)


def _serve(parent: Connection) -> None:
    sending = threading.Lock()

    def deliver(number: int, result: Result) -> None:
        with sending, suppress(OSError):
            parent.send((number, result))

    roots, *place = parent.recv()
    sys.path[:0] = roots
    try:
        caller = Caller(_load(*place))
    except BaseException as error:  # noqa: BLE001 (the module may raise anything)
        deliver(0, _raised(error))
        return
    deliver(0, {})
    while True:
        number, given = parent.recv()
        caller.start(given, partial(deliver, number))


if __name__ == "__main__":
    try:
        _serve(Connection(int(sys.argv.pop())))
    finally:
        # The parent is done or dead. Threads that the function left running must not keep this process alive.
        os._exit(0)
