import os
import re
import select
import shutil
import socket
import sys
import threading

import pytest

from karenina import embeddings
from karenina.exceptions import InputError
from karenina.grading import pipeline
from karenina.schemas.primitives import SemanticMatch
from karenina.schemas.results.failure import Outcome
from tests.support.embeddings import (
    HUB_ID,
    MODEL,
    asked,
    embedder_folder,  # noqa: F401
    finding,
    stages,
    thing_template,
    vehicles,
)
from tests.support.model_server import status
from tests.support.runs import config, karenina, preset, rows, verify_arguments

pytestmark = pytest.mark.usefixtures("folder", "embedder")

CHECK = {"embedding_check_enabled": True}
SEMANTIC = thing_template("SemanticMatch(threshold=0.8)")


def run(server, script, template=None, **settings):
    server.script = script
    [row] = vehicles(template).run_verification(config(server, engine="inline", **settings)).results
    return row


def with_verify(*lines):
    return "class Answer(BaseAnswer):\n    thing: str\n    def verify(self):\n" + "".join(
        f"        {line}\n" for line in lines
    )


def test_a_synonym_is_overridden_and_its_field_results_stay(server):
    row = run(server, finding("automobile"), **CHECK)
    found = row.template
    assert (found.verify_result, row.metadata.failure, row.metadata.caveats) == (True, None, ["embedding_override"])
    assert (found.embedding_check_performed, found.embedding_override_applied) == (True, True)
    assert (found.embedding_similarity_score, found.embedding_model_used) == (pytest.approx(0.946, abs=0.002), MODEL)
    assert (found.field_results, found.verify_granular_result) == ({"thing": False}, 0.0)
    assert "embedding_check" in found.usage_metadata
    fixed, material = (message["content"] for message in asked(server, "equivalence").body["messages"])
    assert "automobile" not in fixed
    assert re.findall(r"<(\w+)-\w+>\n(.*)\n</", material) == [
        ("question", "What has four wheels?"),
        ("expected", '{"thing": "car"}'),
        ("found", '{"thing": "automobile"}'),
    ]


@pytest.mark.parametrize(
    ("script", "settings", "calls"),
    [
        (finding("automobile", equivalent=False), {}, 1),
        (finding("photosynthesis"), {}, 0),
        (finding("automobile"), {"embedding_check_threshold": 0.99}, 0),
        (finding("automobile", equivalence=status(400)), {}, 2),  # With a schema, then without.
        (finding("automobile", equivalent="no"), {}, 3),
    ],
    ids=["judge says no", "far apart", "high threshold", "call refused", "reply unreadable"],
)
def test_a_wrong_answer_stays_wrong(server, script, settings, calls):
    row = run(server, script, **CHECK, **settings)
    assert (row.outcome, row.template.verify_result, row.metadata.caveats) == (Outcome.WRONG, False, [])
    assert (row.template.embedding_check_performed, row.template.embedding_override_applied) == (True, False)
    assert stages(server).count("equivalence") == calls


def test_a_right_answer_is_not_checked(server):
    row = run(server, finding("car"), **CHECK)
    assert (row.template.verify_result, row.template.embedding_check_performed) == (True, False)


def test_regex_checks_must_still_hold(server):
    hook = '    def ground_truth(self):\n        self.regex = {"cites": {"pattern": "doi", "expected": "doi"}}\n'
    row = run(server, finding("automobile"), thing_template(more=hook), **CHECK)
    assert (row.template.embedding_override_applied, row.template.verify_result) == (True, False)


def test_nothing_is_close_to_no_ground_truth(server):
    row = run(server, finding("car"), with_verify("return False"), **CHECK, embedding_check_threshold=0.0)
    assert (row.template.embedding_similarity_score, stages(server)) == (0.0, ["answer", "parse"])


@pytest.mark.parametrize(("thing", "passes"), [("automobile", True), ("banana", False)])
def test_semantic_match_embeds_off_the_loop(server, monkeypatch, thing, passes):
    threads, real = [], embeddings.similarity

    def watched(*arguments):
        threads.append(threading.current_thread().name)
        return real(*arguments)

    monkeypatch.setattr(embeddings, "similarity", watched)
    monkeypatch.setattr(pipeline, "similarity", watched)
    row = run(server, finding(thing), SEMANTIC)
    assert (row.template.verify_result, row.template.field_results) == (passes, {"thing": passes})
    assert (threads, stages(server)) == (["embeddings_0"], ["answer", "parse"])


@pytest.mark.parametrize(
    "lines",
    [
        ['self.thing += "mobile"', 'return SemanticMatch(threshold=1).check(self.thing, "automobile")'],
        ['return all(SemanticMatch(threshold=1).check(f"car {n}", f"car {n}") for n in range(20))'],
    ],
    ids=["changes its answer", "finds a new text in every round"],
)
def test_semantic_match_in_a_templates_own_verify(server, lines):
    assert run(server, finding("auto"), with_verify(*lines)).template.verify_result is True


def test_semantic_match_in_an_answer_that_cannot_be_copied(server):
    hook = "    def ground_truth(self):\n        import math\n        self.tools = math\n"
    assert run(server, finding("automobile"), SEMANTIC + hook).template.verify_result is True


def test_a_semantic_template_keeps_its_time_limit(server, monkeypatch):
    monkeypatch.setattr("karenina.grading.template.SECONDS", 0.2)
    template = with_verify('while SemanticMatch().check(self.thing, "car"): pass', "return False")
    row = run(server, finding("car"), template)
    assert (row.outcome, "stuck" in row.metadata.failure.reason) == (Outcome.UNSCORED, True)


def test_semantic_match_by_hand():
    assert SemanticMatch().check("car", "automobile")
    assert not SemanticMatch().check("car", "banana")
    assert SemanticMatch(threshold=1).check("word " * 600 + "car \ud800", "word " * 600 + "banana")


@pytest.mark.parametrize(("template", "settings"), [(SEMANTIC, {}), (None, CHECK)], ids=["match", "check"])
def test_a_lane_without_the_model_leaves_the_row_pending(server, monkeypatch, template, settings):
    monkeypatch.setattr(embeddings, "check_embedder", lambda name: None)
    row = run(server, finding("automobile"), template, embedding_check_model="./only-on-the-driver", **settings)
    assert row.outcome is Outcome.PENDING
    assert "only-on-the-driver" in row.metadata.failure.reason


def test_the_model_that_is_named_is_the_one_loaded(server, embedder, folder):
    """This copy reads "car" as "banana", and so gives another verdict."""
    swapped = shutil.copytree(embedder, folder / "swapped", copy_function=os.symlink)
    vocabulary = (swapped / "tokenizer.json").read_text()
    (swapped / "tokenizer.json").unlink()
    other = {"car": "banana", "banana": "car"}
    (swapped / "tokenizer.json").write_text(re.sub(r'"(car|banana)":', lambda m: f'"{other[m[1]]}":', vocabulary))
    verdicts = [
        run(server, finding("automobile"), SEMANTIC, embedding_check_model=name).template.verify_result
        for name in (HUB_ID, str(swapped))
    ]
    assert verdicts == [True, False]


@pytest.mark.parametrize(("name", "cause"), [("./absent", "no such folder"), (".", "cannot be loaded")])
def test_a_model_that_cannot_be_had_is_refused_before_any_call(server, name, cause):
    with pytest.raises(InputError, match=cause):
        run(server, finding("car"), **CHECK, embedding_check_model=name)
    assert not server.requests


def test_a_missing_extra_is_refused_with_its_command(server, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(InputError, match=re.escape("pip install '.[embeddings]'")):
        run(server, finding("car"), SEMANTIC, embedding_check_model="not-yet-loaded")
    assert not server.requests


def test_a_cached_model_contacts_no_hub(server):
    server.script = finding("automobile")
    vehicles(SEMANTIC).save("sums.jsonld")
    preset(server)
    with socket.create_server(("127.0.0.1", 0)) as hub:
        environment = os.environ | {"HF_ENDPOINT": f"http://127.0.0.1:{hub.getsockname()[1]}"}
        karenina(*verify_arguments("--engine", "inline"), env=environment)
        assert select.select([hub], [], [], 0)[0] == []
    assert rows()[0]["template"]["verify_result"] is True
