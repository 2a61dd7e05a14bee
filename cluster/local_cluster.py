#!/usr/bin/env python3
"""Start a Ray cluster of several nodes on this machine, on loopback only. Ctrl+C stops it and removes its files.

The head has no CPU, so lanes run on the worker nodes. Every node inherits this shell's environment.
"""

import argparse
import os
import secrets
import shlex
import signal
import site
import socket
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any
from unittest import mock

# Ray reads these as it is imported. Left alone it listens on the LAN, and reports to Ray's makers.
SWITCHES = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
}
NO_TPU = {"TPU": 0}  # Detecting TPUs asks a metadata address.
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

USAGE = """\
The cluster is up. In another shell, and a folder where you have run karenina init:

  export {variables}
  karenina submit --address {dashboard} -- quiz.csv --model app.py:answer --output "$PWD/out.json" --progressive-save
  karenina verify quiz.csv --model app.py:answer --output out.json --ray-address {address}

Type "add" for another worker node, or "kill NUMBER" to crash one. Ctrl+C stops the cluster."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=2, help="worker nodes (default: 2)")
    parser.add_argument("--cpus", type=int, default=1, help="CPUs of each worker node (default: 1)")
    options = parser.parse_args()
    if options.nodes < 0 or options.cpus < 1:
        parser.error("--nodes must be 0 or more, and --cpus 1 or more")
    for number in STOP_SIGNALS:
        signal.signal(number, stop)
    # In /tmp, because the paths of Ray's sockets must be short.
    with tempfile.TemporaryDirectory(prefix="ray-", dir="/tmp", ignore_cleanup_errors=True) as folder:
        run(Path(folder), options.nodes, options.cpus)


def stop(*_: object) -> None:
    for number in STOP_SIGNALS:  # A second Ctrl+C must not cut the cleaning short.
        signal.signal(number, signal.SIG_IGN)
    sys.exit()


def run(folder: Path, nodes: int, cpus: int) -> None:
    access = prepare(folder)
    from ray.cluster_utils import Cluster

    cluster = Cluster()
    try:
        start_head(cluster, folder)
        workers = [add_worker(cluster, cpus, wait=False) for _ in range(nodes)]
        cluster.wait_for_nodes()
        variables = shlex.join(f"{name}={value}" for name, value in access.items())
        dashboard = f"http://{cluster.webui_url}"
        print(USAGE.format(variables=variables, dashboard=dashboard, address=cluster.address), flush=True)
        with suppress(OSError):  # Under nohup there is no input.
            for line in sys.stdin:
                print(obey(line.split(), cluster, workers, cpus), flush=True)
        signal.pause()
    finally:
        kill_descendants()


def kill_descendants() -> None:
    """Ray's own shutdown leaves workers and jobs, and so their model calls, running for a while."""
    import psutil  # Ray brings it.

    processes = psutil.Process().children(recursive=True)
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    psutil.wait_procs(processes, timeout=5)


def prepare(folder: Path) -> dict[str, str]:
    """Set the nodes' environment. Returns the variables that a client needs."""
    token = folder / "token"
    token.write_text(secrets.token_hex(32))
    access = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN_PATH": str(token), "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    for name in ("RAY_AUTH_TOKEN", "RAY_ADDRESS"):
        os.environ.pop(name, None)
    # Jobs look for the karenina command on PATH.
    path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    os.environ.update(SWITCHES | access, RAY_TMPDIR=str(folder), PATH=path)
    return access


def start_head(cluster: Any, folder: Path) -> None:
    from ray._private.node import Node

    # The dashboard probes cloud metadata addresses unless its home has this file. Jobs keep the real home.
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    in_other_home = mock.patch.dict(os.environ, HOME=str(folder), PYTHONUSERBASE=site.getuserbase())
    with mock.patch.object(Node, "start_api_server", in_other_home(Node.start_api_server)):
        cluster.add_node(
            num_cpus=0,
            resources=NO_TPU,
            no_monitor=True,
            include_dashboard=True,
            dashboard_host="127.0.0.1",
            dashboard_port=free_port(),
            dashboard_agent_listen_port=free_port(),
        )


def add_worker(cluster: Any, cpus: int, *, wait: bool) -> Any:
    return cluster.add_node(num_cpus=cpus, resources=NO_TPU, wait=wait)


def obey(words: list[str], cluster: Any, workers: list[Any], cpus: int) -> str:
    alive = {str(number): node for number, node in enumerate(workers, 1) if node in cluster.worker_nodes}
    match words:
        case ["add"]:
            workers.append(add_worker(cluster, cpus, wait=True))
            return f"Added node {len(workers)}."
        case ["kill", number] if number in alive:
            cluster.remove_node(alive[number], allow_graceful=False)
            return f"Killed node {number}."
    return f'Type "add" or "kill NUMBER". The worker nodes are: {", ".join(alive) or "none"}.'


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


if __name__ == "__main__":
    main()
