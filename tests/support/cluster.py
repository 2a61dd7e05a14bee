"""A real Ray cluster on loopback, from cluster/local_cluster.py: a head with no CPU, and two 1-CPU worker nodes.

The fixture `cluster` lasts for a module, so a test that kills a node adds one before it ends.

    karenina("verify", ..., "--ray-address", cluster.address, env=os.environ | cluster.environment)
    karenina("submit", "--address", cluster.dashboard, "--", ..., env=os.environ | cluster.environment)
    cluster.kill_node()   # SIGKILL to the oldest worker node, or to the one numbered. `cluster.nodes` lists them.
    cluster.add_node()    # Returns its number, once it has joined.
    cluster.reach(s3)     # Until this is called, no node or job has the S3 server's address or keys.
"""

import os
import re
import shlex
import signal
import subprocess
import sys
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.support.faults import titled

RAYLET = str(Path(find_spec("ray").origin).parent / "core/src/ray/raylet/raylet")
SCRIPT = Path(__file__).parents[2] / "cluster" / "local_cluster.py"


class Cluster:
    def __init__(self, process, folder):
        self.process, self.folder, self.nodes = process, folder, [1, 2]
        self.usage = self._read_until("Ctrl+C")
        self.address = re.search(r"--ray-address (\S+)", self.usage)[1]
        self.dashboard = re.search(r"--address (\S+)", self.usage)[1]
        self.environment = dict(pair.split("=", 1) for pair in shlex.split(re.search("export (.*)", self.usage)[1]))

    def kill_node(self, number=None):
        number = number or self._oldest_without_a_driver()
        self.nodes.remove(number)
        self._tell(f"kill {number}", "Killed node")

    def add_node(self):
        self.nodes.append(int(re.search(r"Added node (\d+)", self._tell("add", "Added node"))[1]))
        return self.nodes[-1]

    def reach(self, s3):
        settings = (
            f"{name} = {s3.environment[name.upper()]}" for name in ("aws_access_key_id", "aws_secret_access_key")
        )
        lines = ["[default]", *settings, "region = us-east-1", f"endpoint_url = {s3.environment['AWS_ENDPOINT_URL']}"]
        (self.folder / "aws").write_text("\n".join(lines))

    def stop(self):
        """Ctrl+C. Returns the script's exit code."""
        self.process.send_signal(signal.SIGINT)
        return self.process.wait(30)

    def _oldest_without_a_driver(self):
        """Older versions of Ray join a driver to any node of its machine. The coordinator is then on that one too."""
        raylets = sorted(titled(self.process, RAYLET), key=lambda raylet: raylet.create_time())[1:]
        taken = {actor.ppid() for actor in titled(self.process, "ray::CoordinatorActor")}
        return next(number for number, raylet in zip(self.nodes, raylets, strict=True) if raylet.pid not in taken)

    def _tell(self, command, reply):
        print(command, file=self.process.stdin, flush=True)
        return self._read_until(reply)

    def _read_until(self, words):
        said = ""
        while words not in said:
            line = self.process.stdout.readline()
            assert line, f"the cluster ended:\n{said}{(self.folder / 'stderr').read_text()}"
            said += line
        return said


@contextmanager
def running_cluster(folder):
    environment = os.environ | {"AWS_CONFIG_FILE": str(folder / "aws")}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        (folder / "stderr").open("w") as log,
        subprocess.Popen([sys.executable, SCRIPT], cwd=folder, env=environment, stderr=log, **pipes) as process,
    ):
        try:
            yield Cluster(process, folder)
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, loopback_only):
    with running_cluster(tmp_path_factory.mktemp("cluster")) as running:
        yield running
