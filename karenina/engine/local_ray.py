"""A Ray of our own, on loopback only. Left to its defaults, Ray listens on the LAN and probes cloud addresses."""

import logging
import os
import secrets
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

# Ray reads these as it is imported, and so do the processes that it starts.
# Under `uv run`, Ray would otherwise upload the current folder and build it again for each worker.
NO_UV_UPLOAD = {"RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}
_SWITCHES = {
    **NO_UV_UPLOAD,
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_MODE": "token",
    # Other users of this machine could reach the ports.
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
}
# The API server is what probes the cloud. The other two serve autoscaling and logs, and only slow the start.
_UNWANTED_PROCESSES = ("start_api_server", "start_monitor", "start_log_monitor")


def is_running() -> bool:
    """Whether the caller has started Ray, or connected to it."""
    return "ray" in sys.modules and bool(sys.modules["ray"].is_initialized())


@contextmanager
def local_ray() -> Iterator[None]:
    with mock.patch.dict(os.environ, _SWITCHES):
        import ray

        try:
            _start()
            yield
        finally:
            ray.shutdown(wait_for_processes=True)


def init_quietly(**options: Any) -> None:
    import ray
    from ray._private import worker
    from ray._private.authentication_test_utils import reset_auth_token_state

    # Ray keeps the first mode and token that a process sees, which may be those of another cluster.
    reset_auth_token_state()
    # The listener would print a page about each worker that dies, which the supervisor reports in a line.
    with warnings.catch_warnings(action="ignore"), mock.patch.object(worker, "listen_error_messages"):
        ray.init(log_to_driver=False, logging_level=logging.ERROR, **options)


def _start() -> None:
    from ray._private import node, ray_constants, utils

    with (
        mock.patch.multiple(node.Node, **dict.fromkeys(_UNWANTED_PROCESSES, mock.DEFAULT)),
        # Its agent then loads no dashboard modules, which takes a second.
        mock.patch.object(utils, "get_dashboard_dependency_error", ImportError),
        # For a caller who imported Ray before the switches were set.
        mock.patch.multiple(ray_constants, ENABLE_RAY_CLUSTER=False, RAY_ENABLE_UV_RUN_RUNTIME_ENV=False),
    ):
        init_quietly(
            address="local",
            include_dashboard=False,
            resources={"TPU": 0},  # Detecting TPUs asks a metadata address.
        )
