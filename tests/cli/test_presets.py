import json
import re
from pathlib import Path

import pytest
from typer.testing import CliRunner

from karenina.cli.app import app
from tests.support.runs import config, model, preset

pytestmark = pytest.mark.usefixtures("folder")


def run(*arguments, typed=None):
    return CliRunner().invoke(app, ["preset", *arguments], input=typed)


def test_list_and_show(server, monkeypatch):
    assert "No presets found" in run("list").stdout
    monkeypatch.setenv("KARENINA_PRESETS_DIR", "mine")
    config(server).save_preset("Quick Run")
    secrets = {"endpoint_api_key": "secret", "extra_kwargs": {"default_headers": {"x-api-key": "secret"}}}
    keyed = model(server, "[red]a", endpoint_base_url="http://me:secret@127.0.0.1:9", **secrets)
    preset(server, [keyed], path="mine/keyed.json", abstention_enabled=True)
    assert re.fullmatch(
        r"name +modified *\nkeyed +\d{4}-.*\nquick-run +\d{4}-.*\n\nTotal: 2 presets.*\n", run("list").stdout
    )
    shown = run("show", "keyed")
    settings, _, summary = shown.stdout.partition("\nSummary")
    assert json.loads(settings)["abstention_enabled"] is True
    assert ("secret" in shown.output, "[red]a" in summary, "Features    abstention" in summary) == (False, True, True)
    assert "It has: keyed, quick-run" in run("show", "other").exception.message


def test_delete_asks_and_deletes_only_presets(server):
    file = Path(config(server).save_preset("one")["filepath"])
    Path("presets/broken.json").write_text("{")
    Path("results.json").write_text('{"results": []}')
    assert "Kept" in run("delete", "one", typed="\n").stdout
    assert "add --yes" in run("delete", "one").exception.message
    assert "not a preset" in run("delete", "results.json", "--yes").exception.message
    assert file.exists()
    assert "Deleted" in run("delete", "one", typed="what\ny\n").stdout
    run("delete", "broken", "-y")
    assert [path.name for path in Path().rglob("*.json")] == ["results.json"]
