"""What an agent's child processes get: an environment without keys, and an end."""

import os
import subprocess
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from karenina.adapters.agents import reaper

_HARMLESS = {"PATH", "LANG", "LANGUAGE", "TZ", "TERM", "TMPDIR", "USER", "LOGNAME", "SSL_CERT_FILE", "SSL_CERT_DIR"}
# Ray kills a lane's children with it, but not its grandchildren: hence the subshell, which ":" keeps from being exec'd.
_WATCH = '(read -r _ || exec "$@"); :'


def clean_environment() -> dict[str, str]:
    """What programs need in order to run. It has no HOME, since keys are kept there too."""
    kept = {name: value for name, value in os.environ.items() if name in _HARMLESS or name.startswith("LC_")}
    return {"PATH": os.defpath, **kept}


def new_mark() -> str:
    """The name of a variable. Names differ, rather than values, so that a process can carry several marks."""
    return f"KARENINA_OWNED_{uuid.uuid4().hex.upper()}"


@contextmanager
def owned_processes() -> Iterator[dict[str, str]]:
    """Gives variables for a child's environment. Whatever carries them dies with this block, or with this process."""
    mark = new_mark()
    # The watcher's input ends without a line only if this process has died.
    with subprocess.Popen(
        ["/bin/sh", "-c", _WATCH, "karenina-watcher", sys.executable, "-P", reaper.__file__, mark],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=clean_environment() | {"PYTHONPATH": str(Path(psutil.__file__).parents[1])},
        cwd="/",
        start_new_session=True,
    ) as watcher:
        try:
            yield {mark: "1"}
        finally:
            reaper.kill_marked(mark)
            watcher.communicate(b"\n")
