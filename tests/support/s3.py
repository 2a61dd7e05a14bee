"""A real S3 server on loopback: MinIO if it is on PATH, else moto. A relay in front of it can be switched off."""

import os
import shutil
import socket
import subprocess
import sys
import threading
import uuid
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import pytest

from tests.support.runs import wait_for

KEY, SECRET = "testing", "testing-secret"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Relay:
    """Passes TCP through and counts the bytes sent. While `down`, it cuts every connection."""

    def __init__(self, port):
        self.down, self.sent = False, 0
        self._target = port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                store = socket.create_connection(("127.0.0.1", self._target))
                for end in (client, store):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                for source, sink, counts in ((client, store, True), (store, client, False)):
                    threading.Thread(target=self._pump, args=(source, sink, counts), daemon=True).start()

    def _pump(self, source, sink, counts):
        with suppress(OSError):
            while (data := source.recv(1 << 18)) and not self.down:
                self.sent += len(data) * counts
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
        source.close()


@dataclass
class Store:
    url: str
    environment: dict
    fs: object
    relay: Relay

    def names(self):
        return sorted(name.removeprefix(self.url.removeprefix("s3://") + "/") for name in self.fs.find(self.url))


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def running_store(folder, kind):
    """The port of a server with the bucket `runs`, and a file system on it."""
    import s3fs

    port = free_port()
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    if kind == "minio":
        command = ["minio", "server", "--quiet", "--address", f"127.0.0.1:{port}", str(folder)]
    switches = {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET}
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=os.environ | switches, **quiet) as process:
        try:
            wait_for(lambda: is_listening(port))
            fs = s3fs.S3FileSystem(
                key=KEY, secret=SECRET, endpoint_url=f"http://127.0.0.1:{port}", use_listings_cache=False
            )
            fs.mkdir("runs")
            yield port, fs
        finally:
            process.kill()


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory, loopback_only):
    with running_store(tmp_path_factory.mktemp("s3"), "minio" if shutil.which("minio") else "moto") as running:
        yield running


@pytest.fixture
def s3(s3_server, monkeypatch):
    """An empty prefix. The variables that reach it are set, for this process and those it starts."""
    import s3fs

    port, fs = s3_server
    relay = Relay(port)
    environment = {
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{relay.port}",
    }
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    s3fs.S3FileSystem.clear_instance_cache()
    yield Store(f"s3://runs/{uuid.uuid4().hex[:8]}", environment, fs, relay)
    relay.close()
