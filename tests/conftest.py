"""Fixtures for every test, and the switches that keep the suite on loopback."""

import os
import re
import shutil
import signal
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

pytest_plugins = [
    f"tests.support.{name}"
    for name in ("faults", "cluster", "model_server", "mcp_server", "routes", "s3", "batch_server")
]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

FOREIGN = re.compile(
    r"(OPENAI|ANTHROPIC|OPENROUTER|GOOGLE|GEMINI|CLAUDE|TAVILY|LANGSMITH|LANGCHAIN|OTEL|AWS|FSSPEC|RAY|EMBEDDING|AUTOSAVE)_"
    r"|(OLLAMA|VLLM)_"
    r"|KARENINA_(?!REFERENCE_DIR)|(HTTPS?|ALL)_PROXY",
    re.IGNORECASE,
)

# These start Ray again and again. Begun late, one of their files would keep the suite waiting on a single core.
SLOW_FOLDERS = ["faults", "run", "engine", "cli", "manual", "agents", "models"]


def pytest_addoption(parser):
    parser.addoption("--record", action="store_true", help="Write tests/released/pinned.json again.")


def pytest_collection_modifyitems(items):
    def turn(item):
        folder = item.path.relative_to(Path(__file__).parent).parts[0]
        return [*SLOW_FOLDERS, folder].index(folder)

    items.sort(key=turn)


@pytest.fixture(scope="session", autouse=True)
def loopback_only(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    # Ray's head node probes cloud metadata addresses unless this file exists.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    if (cache := Path.home() / ".cache").is_dir():
        (home / ".cache").symlink_to(cache)
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if FOREIGN.match(name)]:
            patch.delenv(name)
        patch.setenv("HOME", str(home))
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_USAGE_STATS_REPORT_URL", "http://127.0.0.1:9/")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        # At their usual low priority, Ray's workers would starve behind the tests that run beside them.
        patch.setenv("RAY_worker_niceness", "0")
        patch.setenv("ORT_DISABLE_TELEMETRY", "1")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield


@pytest.fixture(scope="session", autouse=True)
def interruptible():
    """A shell starts a background job with Ctrl+C ignored, and the commands under test would inherit that."""
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def reference():
    """A folder with `samples/`, written by biocypher/karenina, and `tools/`."""
    folder = os.environ.get("KARENINA_REFERENCE_DIR")
    if not folder:
        pytest.skip("KARENINA_REFERENCE_DIR is not set")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def samples(reference):
    return reference / "samples"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty working folder. Temporary journals go to one of their own."""
    work, temporary = tmp_path / "work", tmp_path / "tmp"
    work.mkdir()
    temporary.mkdir()
    monkeypatch.chdir(work)
    monkeypatch.setenv("TMPDIR", str(temporary))
    monkeypatch.setattr("tempfile.tempdir", str(temporary))
    # Ray's socket paths must be short.
    monkeypatch.setenv("RAY_TMPDIR", ray_folder := tempfile.mkdtemp(dir="/tmp"))
    yield work
    shutil.rmtree(ray_folder, ignore_errors=True)
