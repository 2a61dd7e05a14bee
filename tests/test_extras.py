"""Without its extra, each feature says which to install, before any call."""

import sys

import pytest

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
