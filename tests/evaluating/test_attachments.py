"""Images and PDFs: their way to the answerer, and what is refused before any call."""

import base64
import functools
import http.server
import json
import re
import threading
from pathlib import Path

import pyarrow
import pytest
from pyarrow import parquet

from karenina.storage import attachments
from tests.support.model_server import status
from tests.support.routes import KEY, ROUTES, on
from tests.support.runs import karenina, model, preset, rows
from tests.support.sheets import ADDER, PDF, PNG

pytestmark = pytest.mark.usefixtures("folder")


def sheet(*cells, path="quiz.csv"):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text("question,image,answer\n" + "".join(f"What is this?,{c},{n}\n" for n, c in enumerate(cells)))
    return path


def received(request):
    return [base64.b64decode(data) for data in re.findall(r'(?:base64,|"data": ")([^"]+)', json.dumps(request.body))]


@on("endpoint", "openai", "anthropic", "claude")
def test_the_exact_bytes_reach_the_server_and_stay_out_of_the_rows(server, route):
    Path("a.png").write_bytes(PNG)
    Path("b.pdf").write_bytes(PDF)
    settings = preset(server, [model(server, "m", endpoint_api_key=KEY) | ROUTES[route]], [])
    karenina("verify", sheet("a.png; b.pdf"), "--preset", settings)
    [request] = server.requests
    assert received(request) == [PNG, PDF]
    kinds = [part["type"] for part in request.body["messages"][-1]["content"]]
    assert kinds == (["image", "document", "text"] if request.is_anthropic else ["image_url", "file", "text"])
    assert base64.b64encode(PNG).decode()[:40] not in Path("quiz-results.json").read_text()
    [row] = rows("quiz-results.json")
    assert [file["name"] for file in row["template"]["conversation_context"][-1]["attachments"]] == ["a.png", "b.pdf"]


def test_paths_urls_and_parquet_bytes_are_all_sent(server):
    Path("data/img").mkdir(parents=True)
    for name in "ab":
        Path(f"data/img/{name} 1.png").write_bytes(PNG + name.encode())
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory="data")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as site:
        threading.Thread(target=site.serve_forever, args=[0.01]).start()
        cells = "img\\a 1.png", f"http://127.0.0.1:{site.server_port}/img/b 1.png"
        try:
            karenina("verify", sheet(*cells, path="data/quiz.csv"), "--model", f"m@{server.url}")
        finally:
            site.shutdown()
    images = [{"bytes": PNG + name, "path": None} for name in (b"c", b"d")]
    parquet.write_table(pyarrow.table({"image": images, "label": [1, 2]}), "digits.parquet")
    karenina("verify", "digits.parquet", "--model", f"m@{server.url}", "--prompt", "Which digit is this?")
    assert sorted(map(received, server.requests)) == [[PNG + name] for name in (b"a", b"b", b"c", b"d")]


def test_a_changed_file_refuses_a_resume_and_a_regrade(server):
    for name in "ab":
        Path(f"{name}.png").write_bytes(PNG + name.encode())
    flags = [sheet("a.png", "b.png"), "--model", f"m@{server.url}", "--no-async"]
    server.script = lambda request: status(401) if request.number == 1 else None
    karenina("verify", *flags, code=1)
    Path("a.png").write_bytes(PNG)
    assert "questions or their files were edited" in karenina("verify", *flags, code=1).stderr
    Path("a.png").write_bytes(PNG + b"a")
    karenina("verify", *flags)
    Path("a.png").write_bytes(PNG)
    assert "messages, files or cells" in karenina("regrade", "quiz-results.json", *flags, "-o", "2.json", code=1).stderr
    assert server.calls() == 3


def test_a_file_that_changes_during_the_run_is_not_sent(server):
    for name in "ab":
        Path(f"{name}.png").write_bytes(PNG + name.encode())
    server.script = lambda _: [Path(f"{name}.png").write_bytes(PNG + b"x") for name in "ab"] and None
    said = karenina("verify", sheet("a.png", "b.png"), "--model", f"m@{server.url}", "--no-async", code=1).stdout
    assert ("has changed since the run began" in said, server.calls()) == (True, 1)


def test_files_that_cannot_be_sent_are_all_named_before_any_call(server):
    Path("big.png").write_bytes(PNG + bytes(attachments.MAX_BYTES))
    Path("old.bmp").write_bytes(b"BM")
    Path("fine.png").write_bytes(PNG)
    flags = [sheet("fine.png", "gone.png", "big.png", "old.bmp"), "--model", f"m@{server.url}"]
    said = karenina("verify", *flags, code=1).stderr
    problems = r"gone.png: cannot read it: no such.*big.png: holds more than.*old.bmp: is not a PNG"
    assert re.search(problems, said, re.DOTALL)
    assert server.calls() == 0


@pytest.mark.parametrize("cell", ["../secret.png", "link.png", "{here}/secret.png"])
def test_a_checkpoint_stays_in_its_folder_unless_it_is_let_out(server, folder, cell):
    Path("secret.png").write_bytes(PNG)
    sheet(cell.format(here=folder), path="data/quiz.csv")
    Path("data/link.png").symlink_to("../secret.png")
    assert "--allow-outside-files" in karenina("import", "data/quiz.csv", "-o", "data/b.jsonld").stderr
    command = ["verify", "data/b.jsonld", "--model", f"m@{server.url}"]
    assert "is outside the folder of the benchmark" in karenina(*command, code=1).stderr
    assert server.calls() == 0
    karenina(*command, "--allow-outside-files")
    assert received(server.requests[0]) == [PNG]


def test_a_checkpoint_moves_with_its_files(server):
    sheet("a.png", path="data/quiz.csv")
    Path("data/a.png").write_bytes(PNG)
    karenina("import", "data/quiz.csv", "-o", "data/b.jsonld")
    Path("data").rename("moved")
    karenina("verify", "moved/b.jsonld", "--model", f"m@{server.url}")
    assert received(server.requests[0]) == [PNG]


def test_a_function_must_ask_for_the_messages_that_hold_them():
    Path("a.png").write_bytes(PNG)
    Path("app.py").write_text(ADDER + "def look(messages): return messages[-1]['content'][0]['image_url']['url'][:14]")
    assert "would never see" in karenina("verify", sheet("a.png"), "--model", "app.py:answer", code=1).stderr
    karenina("verify", "quiz.csv", "--model", "app.py:look", "--progressive-save")
    assert "data:image/png" in rows("quiz-results.json")[0]["template"]["raw_llm_response"]


def test_a_column_of_descriptions_is_only_kept():
    assert 'Also kept  "image"' in karenina("import", sheet("a red square"), "-o", "b.jsonld").stdout


def test_files_that_are_there_are_never_left_unsent(server):
    Path("a").write_bytes(PNG)
    karenina("verify", sheet("a"), "--model", f"m@{server.url}")
    assert received(server.requests[0]) == [PNG]
    for name in ("a.png", "b.mp3", "c.mp3"):
        Path(name).write_bytes(PNG if name == "a.png" else b"ID3")
    Path("mixed.csv").write_text("question,file_name,answer\nA?,a.png,1\nB?,b.mp3,1\nC?,c.mp3,1\n")
    assert "b.mp3" in karenina("verify", "mixed.csv", "--model", f"m@{server.url}", code=1).stderr
    assert server.calls() == 1
