"""Starting a Ray of our own on loopback only, or joining a cluster that is already running."""

import inspect
import logging
import os
import secrets
import socket
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import karenina
from karenina.display import log
from karenina.exceptions import KareninaError

# A Ray of our own, on loopback only. Left to its defaults, Ray listens on the LAN and probes cloud addresses.

# Ray reads these as it is imported, and so do the processes that it starts.
# Under `uv run`, Ray would otherwise upload the current folder and build it again for each worker.
NO_UV_UPLOAD = {"RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}
_SWITCHES = {
    **NO_UV_UPLOAD,
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    # Nothing reads Ray's metrics and task events, and it starts sooner if it does not wait for idle workers.
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_AUTH_MODE": "token",
    # Other users of this machine could reach the ports.
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
}
# The API server is what probes the cloud. The other two serve autoscaling and logs, and only slow the start.
_UNWANTED_PROCESSES = ("start_api_server", "start_monitor", "start_log_monitor")


@contextmanager
def with_variables(variables: Mapping[str, str]) -> Iterator[None]:
    """Afterwards the environment is as it was, whatever Ray has added to it."""
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


@contextmanager
def replacing(owner: object, **values: object) -> Iterator[None]:
    """Give these attributes other values for a while. One that this version of Ray lacks is left out."""
    before = {name: getattr(owner, name) for name in values if hasattr(owner, name)}
    try:
        for name in before:
            setattr(owner, name, values[name])
        yield
    finally:
        for name, value in before.items():
            setattr(owner, name, value)


def _nothing(*_: object, **__: object) -> None:
    """Takes the place of a function of Ray's that is not to run."""


def is_running() -> bool:
    """Whether the caller has started Ray, or connected to it."""
    return "ray" in sys.modules and bool(sys.modules["ray"].is_initialized())


@contextmanager
def local_ray() -> Iterator[None]:
    with with_variables(_SWITCHES):
        import ray

        try:
            _start()
            yield
        finally:
            can_wait = "wait_for_processes" in inspect.signature(ray.shutdown).parameters
            ray.shutdown(**{"wait_for_processes": True} if can_wait else {})


def init_quietly(**options: Any) -> None:
    import ray
    from ray._private import worker
    from ray._private.authentication_test_utils import reset_auth_token_state

    # Ray keeps the first mode and token that a process sees, which may be those of another cluster.
    reset_auth_token_state()
    # The listener would print a page about each worker that dies, which the supervisor reports in a line.
    with warnings.catch_warnings(action="ignore"), replacing(worker, listen_error_messages=_nothing):
        ray.init(log_to_driver=False, logging_level=logging.ERROR, **options)


def _start() -> None:
    import ray
    from ray._private import node, ray_constants, utils

    needed = ((node.Node, "start_api_server"), (ray_constants, "ENABLE_RAY_CLUSTER"))
    if missing := [name for owner, name in needed if not hasattr(owner, name)]:
        raise KareninaError(
            f"Ray {ray.__version__} has no {' or '.join(missing)}, without which it cannot be kept off the network. "
            "Install a version that karenina supports, join a cluster with --ray-address, or add --engine inline."
        )
    with (
        replacing(node.Node, **dict.fromkeys(_UNWANTED_PROCESSES, _nothing)),
        # Its agent then loads no dashboard modules, which takes a second.
        replacing(utils, get_dashboard_dependency_error=ImportError),
        # For a caller who imported Ray before the switches were set.
        replacing(ray_constants, ENABLE_RAY_CLUSTER=False, RAY_ENABLE_UV_RUN_RUNTIME_ENV=False),
    ):
        init_quietly(
            address="local",
            include_dashboard=False,
            resources={"TPU": 0},  # Detecting TPUs asks a metadata address.
        )


_CONNECT_SECONDS = 5
_VERSION_SECONDS = 30
_FROM_ELSEWHERE = "From elsewhere, use: karenina submit --address http://HEAD:8265 -- ARGUMENTS"


@contextmanager
def joined(address: str) -> Iterator[None]:
    _check_reachable(address)
    with with_variables(NO_UV_UPLOAD):
        import ray

        try:
            _connect(address)
            with checked():
                yield
        finally:
            ray.shutdown()


@contextmanager
def checked() -> Iterator[None]:
    import ray

    check_nodes()
    if not ray.available_resources().get("CPU"):
        log.info("The cluster has no free CPU. The run waits for one.")
    yield


def _check_reachable(address: str) -> None:
    """Ray itself would try for minutes."""
    if "://" in address:
        raise KareninaError(
            f"{address}: give the head's HOST:PORT (usually 6379), on one of the nodes. {_FROM_ELSEWHERE}"
        )
    try:
        if address != "auto":
            parts = urlsplit(f"//{address}")
            socket.create_connection((parts.hostname, parts.port or 0), _CONNECT_SECONDS).close()
    except (OSError, ValueError) as error:
        raise KareninaError(f"no Ray cluster answers at {address} ({error}). Give its head's HOST:PORT.") from None


def _connect(address: str) -> None:
    from ray.exceptions import AuthenticationError

    try:
        with muted():
            init_quietly(address=address)
    except (AuthenticationError, RuntimeError, OSError, ValueError) as error:
        # Older versions of Ray raise a bare ConnectionError over the real one.
        found = " ".join((str(error) or str(error.__context__)).split())
        if isinstance(error, AuthenticationError) or "authentication" in found.lower():
            raise KareninaError(
                f"the cluster at {address} did not accept this machine's token. Set RAY_AUTH_MODE as the cluster has "
                "it (token or disabled), and RAY_AUTH_TOKEN or RAY_AUTH_TOKEN_PATH to the cluster's token."
            ) from None
        fix = "Use the same Ray and Python, to the patch." if "ersion mismatch" in found else _FROM_ELSEWHERE
        raise KareninaError(f"cannot join the cluster at {address}: {found} {fix}") from None


@contextmanager
def muted() -> Iterator[None]:
    """Ray's C++ core prints its own account of a token or a failure, before its logging can be set up."""
    stderr = os.dup(2)
    with Path(os.devnull).open("w") as nowhere:
        os.dup2(nowhere.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)


def check_nodes() -> None:
    """Raise unless every node that could run a lane has this version of karenina."""
    import ray
    from ray.exceptions import RayError
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    # Defined here, so that Ray sends its code to nodes that could not import it.
    def installed() -> str | None:
        try:
            return str(__import__("karenina").__version__)
        except (ImportError, AttributeError):
            return None

    ask: Any = ray.remote(num_cpus=0, max_retries=0)(installed)
    here = ray.get_runtime_context().get_node_id()
    others = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU") and node["NodeID"] != here]  # type: ignore[no-untyped-call]
    pinned = (ask.options(scheduling_strategy=NodeAffinitySchedulingStrategy(n["NodeID"], soft=True)) for n in others)
    asked = {task.remote(): node["NodeManagerAddress"] for task, node in zip(pinned, others, strict=True)}
    answered, _ = ray.wait(list(asked), num_returns=len(asked), timeout=_VERSION_SECONDS) if asked else ([], [])
    for reply in answered:
        with suppress(RayError):  # A node that dies now is no worse than one that dies later.
            if (version := ray.get(reply)) != karenina.__version__:
                raise KareninaError(
                    f"the node at {asked[reply]} has {f'karenina {version}' if version else 'no karenina'}, and this "
                    f"machine has {karenina.__version__}. Install the same version on every node."
                )
