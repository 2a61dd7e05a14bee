"""The real embedding model, and benchmarks whose judge finds what a test tells it to."""

from pathlib import Path

import pytest

from karenina import Benchmark
from karenina.embeddings import check_embedder
from karenina.exceptions import InputError
from tests.support.model_server import text

MODEL, HUB_ID = "all-MiniLM-L6-v2", "Xenova/all-MiniLM-L6-v2"
STAGES = {"abstention_detected": "abstention", "sufficient": "sufficiency", "equivalent": "equivalence"}


@pytest.fixture(scope="session", name="embedder")
def embedder_folder(loopback_only):
    """The model's folder in the hub's cache. It is downloaded if it is not there."""
    try:
        check_embedder(MODEL)
    except InputError as error:
        pytest.skip(error.message)
    from huggingface_hub import try_to_load_from_cache

    return Path(try_to_load_from_cache(HUB_ID, "tokenizer.json")).parent


def thing_template(primitive="ExactMatch()", more=""):
    field = f'VerifiedField(description="The vehicle", ground_truth="car", verify_with={primitive})'
    return f"class Answer(BaseAnswer):\n    thing: str = {field}\n{more}"


def vehicles(template=None):
    benchmark = Benchmark.create("vehicles")
    benchmark.add_question("What has four wheels?", "car", template or thing_template(), question_id="q")
    return benchmark


def stage_of(request):
    if not request.model.startswith("judge"):
        return "answer"
    return next((stage for key, stage in STAGES.items() if f'"{key}"' in request.prompt), "parse")


def stages(server):
    return [stage_of(request) for request in server.requests]


def asked(server, stage):
    [request] = [request for request in server.requests if stage_of(request) == stage]
    return request


def finding(thing, *, abstains=False, sufficient=True, equivalent=True, **replies):
    """A script whose judge finds `thing`. `replies` replace those of whole stages."""
    usual = {
        "answer": text("It is what you drive."),
        "abstention": text({"reasoning": "On abstention.", "abstention_detected": abstains}),
        "sufficiency": text({"reasoning": "On sufficiency.", "sufficient": sufficient}),
        "parse": text({"thing": thing}),
        "equivalence": text({"reasoning": "On meaning.", "equivalent": equivalent}),
    }
    return lambda request: (usual | replies)[stage_of(request)]
