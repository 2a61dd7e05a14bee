"""A key is neither stored nor printed, wherever it sits, and the printed resume command brings it again."""

import json
from pathlib import Path

import pytest

from karenina.cli.app import app
from karenina.cli.submit import Command, staged
from karenina.exceptions import InputError
from karenina.schemas import VerificationConfig
from tests.support.model_server import status
from tests.support.runs import check_whole, export, model, preset, sums

KEY = "Zx9fK2mQ7vLp"
VERIFY = "verify sums.jsonld --preset ../keys.json --output out.json --progressive-save"
PLACES = {
    "key": lambda _: {"endpoint_api_key": KEY},
    "query": lambda url: {"endpoint_base_url": f"{url}/v1?code={KEY}"},
    "path": lambda url: {"endpoint_base_url": f"{url}/{KEY}/v1"},
    "header": lambda _: {"extra_kwargs": {"default_headers": {"X-Config": json.dumps({"virtual": KEY})}}},
    "default_query": lambda _: {"extra_kwargs": {"default_query": {"code": KEY}}},
    "list": lambda _: {"extra_kwargs": {"extra_body": {"api_keys": [KEY], "top_k": 3}}},
    "json_text": lambda _: {"extra_kwargs": {"extra_body": {"user": json.dumps({"api_key": KEY})}}},
    "body": lambda _: {"extra_kwargs": {"extra_body": {"api_key": KEY, "top_k": 3}}},
}


def sent(request):
    return f"{request.path} {list(request.headers.values())} {request.body}"


def written():
    return "".join(path.read_text() for path in Path().rglob("*") if path.is_file())


@pytest.fixture
def stopped(folder, server, typed):
    """Run until the server, which quotes the key, refuses. Returns what was printed."""

    def is_refused(call):
        return call.model != "judge" and call.number >= 3

    def run(settings, flags=""):
        sums(4, "sums.jsonld")
        preset(server, [model(server, "adder", **settings)], path="../keys.json")
        server.script = lambda call: status(401, f"{KEY} is bad, at {call.path}") if is_refused(call) else None
        printed = typed(f"{VERIFY} {flags}", code=1)
        server.script = None
        return printed.out + printed.err

    return run


def resume_in(said):
    return said.partition("To resume: karenina ")[2].splitlines()[0]


@pytest.mark.parametrize("place", PLACES)
def test_a_key_is_kept_nowhere_and_the_printed_command_resumes(server, typed, stopped, place):
    said = stopped(PLACES[place](server.url))
    said += typed("preset show ../keys.json").out + typed("verify-status out.json.state").out
    assert KEY not in said + written() + repr(VerificationConfig.from_preset("../keys.json"))
    assert resume_in(said).endswith("--preset ../keys.json")
    typed(resume_in(said))
    check_whole(export(), 4)
    assert all(KEY in sent(request) for request in server.requests if request.model == "adder")


def test_the_printed_command_resumes_models_and_pacing_that_flags_gave(server, typed, stopped):
    flags = f"--answering-model a --answering-model b --answering-base-url {server.url}/moved --async-workers 3"
    command = resume_in(stopped({"endpoint_api_key": KEY}, flags))
    assert "--async-workers 3" in command
    assert typed(command).err == ""
    check_whole(export(), 8)
    assert all(KEY in sent(r) and r.path.startswith("/moved") for r in server.requests if r.model != "judge")


def test_a_withheld_setting_is_never_dropped_or_changed_on_a_resume(server, typed, stopped):
    stopped({"extra_kwargs": {"persona": "a careful chemist"}})
    calls = server.calls()
    refusal = typed("verify --resume out.json.state", code=1).err
    assert "extra_kwargs.persona may hold a key, and so was not stored" in refusal
    preset(server, [model(server, "adder", extra_kwargs={"persona": KEY})], path="../keys.json")
    refusal = typed("verify --resume out.json.state --preset ../keys.json", code=1).err
    assert ("extra_kwargs.persona was" in refusal, KEY in refusal, server.calls()) == (True, False, calls)


def test_what_is_known_or_declared_safe_resumes_without_the_preset(server, typed, stopped):
    schema = {"properties": {"key": {"description": "The musical key"}}}
    options = {"persona": "a careful chemist", "reasoning_effort": "medium", "extra_body": {"guided_json": schema}}
    command = resume_in(stopped({"extra_kwargs": options, "safe_to_store": ["persona"]}))
    assert "--preset" not in command
    typed(command)
    body = next(request.body for request in reversed(server.requests) if request.model == "adder")
    assert (body["persona"], body["reasoning_effort"], body["guided_json"]) == ("a careful chemist", "medium", schema)


@pytest.mark.parametrize("pasted", [KEY, f"gsk_{KEY}", "a3f9" * 8, "AKIA4RTY8WNB2MQ7VLP4"])
def test_a_key_pasted_as_a_variables_name_is_refused_unquoted(folder, server, typed, pasted):
    sums(1, "sums.jsonld")
    preset(server, [model(server, "adder", endpoint_api_key_env=pasted)], path="../keys.json")
    refusal = typed(VERIFY, code=1).err
    VerificationConfig.from_preset("../keys.json").save_preset("copy")
    assert "should name an environment variable" in refusal
    assert pasted not in refusal + typed("preset show ../keys.json").out + written()


@pytest.mark.parametrize("place", PLACES)
def test_a_key_is_not_submitted(folder, server, tmp_path, place):
    sums(1, "sums.jsonld")
    preset(server, [model(server, "adder", **PLACES[place](server.url))], path="../keys.json")
    with pytest.raises(InputError, match="holds a key") as refusal:
        staged(Command.parse(app, VERIFY.split()), tmp_path / "stage")
    assert KEY not in refusal.value.message


def test_a_resume_says_which_options_lack_an_evident_key(typed, stopped):
    stopped({"extra_kwargs": {"extra_body": {"api_key": KEY}}})
    assert "without what looked like a key in extra_kwargs (extra_body)" in typed("verify --resume out.json.state").err


@pytest.mark.parametrize("ending", [f"/v1?code={KEY}", f"/{KEY}/v1"])
def test_a_key_in_a_typed_url_is_left_for_the_user_to_fill_in(server, stopped, ending):
    said = stopped({}, f"--answering-base-url {server.url}{ending}")
    assert KEY not in said + written()
    assert said.count("Put the key in place of **********.") == 1
