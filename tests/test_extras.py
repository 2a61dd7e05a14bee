"""Without its extra, each feature says which to install, before any call. All the rest works."""

import subprocess
import sys
from importlib.metadata import distribution, packages_distributions

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from karenina import embeddings
from karenina.benchmark.verification.sinks import DBSink
from karenina.exceptions import InputError
from karenina.schemas import VerificationResultSet
from tests.support.result_rows import make_row
from tests.support.runs import config, model, sums

pytestmark = pytest.mark.usefixtures("folder")


@pytest.mark.parametrize(
    ("module", "extra", "of_model", "of_run"),
    [
        ("mcp", "agents", {"mcp_urls_dict": {"a": "http://127.0.0.1:9/mcp"}}, {}),
        ("claude_agent_sdk", "agents", {"interface": "claude_agent_sdk"}, {}),
        ("deepagents", "agents", {"interface": "langchain_deep_agents", "model_provider": "openai"}, {}),
        ("onnxruntime", "embeddings", {}, {"embedding_check_enabled": True}),
        ("tavily", "search", {}, {"deep_judgment_mode": "full", "deep_judgment_search_enabled": True}),
    ],
)
def test_a_run(server, monkeypatch, module, extra, of_model, of_run):
    embeddings._embedder.cache_clear()  # An earlier test may have loaded the model.
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=rf"pip install '\.\[{extra}\]'"):
        sums(1).run_verification(config(server, [model(server, "adder", **of_model)], **of_run))
    assert server.calls() == 0


@pytest.mark.parametrize(
    ("module", "extra", "feature"),
    [
        ("pandas", "dataframes", lambda rows: rows.get_template_results().to_dataframe()),
        ("sqlalchemy", "db", lambda rows: DBSink("runs.db", "sums", "june").store(rows)),
    ],
)
def test_results(monkeypatch, module, extra, feature):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=rf"pip install '\.\[{extra}\]'"):
        feature(VerificationResultSet(results=[make_row()]))


def installed_with(name, extras, found):
    """The distributions that come with one, by their own metadata."""
    for extra in {"", *extras} - found.setdefault(canonicalize_name(name), set()):
        found[canonicalize_name(name)].add(extra)
        for needed in map(Requirement, distribution(name).requires or ()):
            if not needed.marker or needed.marker.evaluate({"extra": extra}):
                installed_with(needed.name, needed.extras, found)
    return found


PLAIN_INSTALL = """
import importlib, pkgutil, sys
from importlib.machinery import PathFinder

class Absent:
    def find_spec(self, name, path, target):
        # Ray brings its own copies of some packages.
        if name in sys.argv and "/ray/" not in repr(PathFinder.find_spec(name)):
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, Absent())
import karenina
for module in pkgutil.walk_packages(karenina.__path__, "karenina."):
    try:
        module.name.endswith("__main__") or importlib.import_module(module.name)
    except ModuleNotFoundError:
        print(module.name)
print(len(karenina.evaluate([{"question": "Say HI", "answer": "hi"}], models=[lambda question: "hi"])))
"""


def test_a_plain_install_lacks_only_the_modules_of_the_extras():
    plain = installed_with("karenina", (), {})
    absent = [
        name for name, of in packages_distributions().items() if plain.keys().isdisjoint(map(canonicalize_name, of))
    ]
    done = subprocess.run([sys.executable, "-c", PLAIN_INSTALL, *absent], capture_output=True, text=True)
    agents = [f"karenina.agents.{name}" for name in ("claude_cli", "deep", "mcp", "shell")]
    assert done.stdout.split() == [*agents, "karenina.storage.database", "1"], done.stderr
