"""Places to save a run, and ways to hurt it."""

import json
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest

from tests.support.runs import verify_arguments, wait_for


@dataclass
class Place:
    output: str
    flush_seconds: float
    s3: object = None

    @property
    def state(self):
        return f"{self.output}.state"

    def command(self, workers, *more, engine="ray"):
        flags = ["--progressive-save", "--engine", engine, "--async-workers", str(workers)]
        return verify_arguments(*flags, *more, output=self.output)

    def export(self):
        if "out.json" not in self.names():
            return None
        return json.loads(self.s3.fs.cat_file(self.output) if self.s3 else Path(self.output).read_bytes())

    def wait_for_a_flush(self):
        """Return once all that the sink holds now is stored. The first write to end may have begun earlier."""
        for _ in range(2):
            before = self._rows_size()
            wait_for(lambda before=before: self._rows_size() > before)

    def _rows_size(self):
        rows = f"{self.output}.results.jsonl"
        return self.s3.fs.du(rows) if self.s3 else Path(rows).stat().st_size

    def names(self):
        return self.s3.names() if self.s3 else sorted(path.name for path in Path().glob("*out.json*"))


@pytest.fixture
def local(folder):
    return Place("out.json", 0.25)


@pytest.fixture
def remote(folder, s3):
    return Place(f"{s3.url}/out.json", 2.0, s3)


@pytest.fixture(params=["local", "remote"])
def place(request):
    return request.getfixturevalue(request.param)


def on_ray(workers):
    return ["--engine", "ray", "--async-workers", str(workers)]


def family(run):
    with suppress(psutil.Error):
        return psutil.Process(run.pid).children(recursive=True)
    return []


def titled(run, title):
    """The run's own Ray processes whose title starts so."""
    found = []
    for process in family(run):
        with suppress(psutil.Error, IndexError):
            found += [process] * process.cmdline()[0].startswith(title)
    return found


def is_alive(process):
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def kill_driver(run, server, flush_seconds):
    """kill -9. Returns how many calls that may cost: those in flight, and the replies of two flush intervals."""
    children = family(run)
    # Ray's agents would spend a minute trying to report its death.
    agents = titled(run, "ray::DashboardAgent") + titled(run, "ray::RuntimeEnvAgent")
    run.kill()
    killed_at = time.time()
    run.wait()
    for agent in agents:
        with suppress(psutil.Error):
            agent.kill()
    wait_for(lambda: not any(map(is_alive, children)))
    since = killed_at - 2 * flush_seconds
    return sum(call.at <= killed_at and (call.replied_at or killed_at) >= since for call in server.requests)
