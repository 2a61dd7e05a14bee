import json
import os
import re
from pathlib import Path
from unittest.mock import patch

import pytest
from typer.testing import CliRunner

from karenina.cli.app import app
from karenina.cli.options import load_dotenv, read_dotenv
from karenina.cli.project import load_defaults
from karenina.schemas.verification.config import presets_folder
from tests.support.runs import karenina

ENV = Path(".env")


@pytest.fixture(autouse=True)
def own_environment(folder):
    with patch.dict(os.environ):
        yield


def init(*arguments, typed=None):
    return CliRunner().invoke(app, ["init", *arguments], input=typed)


def test_a_new_folder():
    assert "cd 'my work' &&" in init("-d", "my work").stdout
    made = Path("my work")
    assert sorted(os.listdir(made)) == [".env", ".gitignore", "app.py", "defaults.json", "quiz.csv"]
    assert json.loads((made / "defaults.json").read_text()) == {
        "default_interface": "langchain",
        "default_provider": "openai",
        "default_model": "gpt-6-luna",
        "default_endpoint_base_url": "",
    }
    assert (made / ENV).stat().st_mode & 0o777 == 0o600
    assert read_dotenv(made / ENV) == {
        "KARENINA_PRESETS_DIR": "presets",
        "MCP_PRESETS_DIR": "mcp_presets",
        "KARENINA_ASYNC_ENABLED": "true",
    }


def test_the_project_runs_as_it_says_and_its_files_are_never_replaced():
    command = re.search("no key: karenina (.+)", init().stdout)[1]
    assert "75.0%" in karenina(*command.split()).said
    Path("quiz.csv").write_text("mine")
    assert "Kept    quiz.csv" in init("--force").stdout
    assert Path("quiz.csv").read_text() == "mine"


def test_overwriting_is_asked_for_and_keeps_keys():
    old = '# mine\nexport OPENAI_API_KEY=secret\nKARENINA_ASYNC_MAX_WORKERS=9\nPEM="a\n\nb"'
    ENV.write_text(old)
    assert "add --force" in init().exception.message
    assert os.listdir() == [".env"]
    assert "Kept    .env" in init(typed="n\n").stdout
    assert ENV.read_text() == old
    assert "secret" not in init("--force").output
    merged = ENV.read_text()
    assert merged.endswith('\n# mine\nexport OPENAI_API_KEY=secret\nPEM="a\n\nb"\n')
    assert ("KARENINA_ASYNC_MAX_WORKERS" in read_dotenv(ENV), ENV.stat().st_mode & 0o777) == (False, 0o600)
    init(typed="y\ny\n")
    assert ENV.read_text() == merged


def test_advanced_values_are_read_back():
    model = ["openai_endpoint", "nowhere", "http://me:pw@127.0.0.1:9", "http://127.0.0.1:9", "qwen"]
    done = init("-a", typed="\n".join([*model, "Jo's #1", "", "", "0", "auto", ""]))
    assert (done.exit_code, done.stderr.count("Error:")) == (0, 3)
    load_dotenv()
    assert (presets_folder(), os.environ["KARENINA_ASYNC_MAX_WORKERS"]) == ("Jo's #1", "auto")
    assert (load_defaults().default_model, load_defaults().default_endpoint_base_url) == ("qwen", "http://127.0.0.1:9")


def test_a_faulty_dotenv_is_explained_without_quoting_it(caplog):
    ENV.write_text("KARENINA_A=1\n\n\nmy key is secret\nKARENINA_B=${KARENINA_A}2\n")
    load_dotenv()
    assert (caplog.messages, os.environ["KARENINA_B"]) == ([".env, line 4: is not NAME=value, and is skipped"], "12")
    ENV.write_text("KARENINA_A=1", "utf-16")
    assert "not UTF-8" in init("-f").exception.message
    assert CliRunner().invoke(app, ["--version"]).exit_code == 0
    ENV.unlink()
    ENV.mkdir()
    assert "is a folder" in init("-f").exception.message


def test_the_keys_are_added_once_to_what_git_ignores():
    Path(".gitignore").write_text("*.pyc")
    init("--force"), init("--force")
    assert Path(".gitignore").read_text() == "*.pyc\n.env\n"
