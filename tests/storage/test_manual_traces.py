import json
from pathlib import Path

import pytest

from karenina.encoding import md5_hex
from karenina.exceptions import InputError, MissingFileError
from karenina.storage.manual_traces import load_manual_traces

HASH = md5_hex("Why?")


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_traces_folder_is_the_second_place_to_look():
    Path("traces").mkdir()
    with pytest.raises(MissingFileError, match=r"^t\.json"):
        load_manual_traces("t.json")
    Path("traces/t.json").write_text(json.dumps({HASH: "There."}))
    assert load_manual_traces("t.json").get("Why?").text == "There."
    Path("t.json").write_text(json.dumps({HASH: "Here \ud83d"}))
    assert load_manual_traces("t.json").get("Why?").text == "Here \ud83d"


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({}, "holds no traces"),
        (["Because."], "holds no traces"),
        ({"Why?": "Because."}, "'Why.' is not a question hash"),
        ({HASH: 5}, f"the trace of '{HASH}' should be text"),
        ({HASH: ""}, f"the trace of '{HASH}' is blank"),
    ],
)
def test_a_bad_file_is_named_with_its_entry(data, message):
    Path("t.json").write_text(json.dumps(data))
    with pytest.raises(InputError, match=f"^t.json: {message}"):
        load_manual_traces("t.json")


def test_the_originals_file_is_read(samples):
    assert load_manual_traces(samples / "manual_traces.json").get("What is 7 plus 8?").text == "The sum is 16."
