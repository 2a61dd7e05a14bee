"""No engine runs here: these check the command that is built."""

import csv
import os
from pathlib import Path

import pytest

from karenina.agents.shell import Container, engine_environment
from karenina.schemas.config import AgentRuntimeConfig

SCRIPT = "echo '$(id)'; --privileged"


def built(scratch, folder="/data/q1", read_only=False, **settings):
    runtime = AgentRuntimeConfig(**{"backend": "container", "container_image": "python:3.12"} | settings)
    *start, flag, _, name, script = Container(runtime, Path(folder), scratch, read_only).command(SCRIPT, "box")
    assert (flag, name, script) == ("-c", "sh", SCRIPT)
    return start


def test_docker(tmp_path):
    assert built(tmp_path, container_add_hosts=["db:10.0.0.2"]) == [
        *("docker", "run", "--rm", "--interactive", "--init", "--name=box", f"--user={os.getuid()}:{os.getgid()}"),
        *("--cap-drop=ALL", "--security-opt=no-new-privileges", "--network=bridge", "--add-host=db:10.0.0.2"),
        '--mount=type=bind,"source=/data/q1",destination=/workspace',
        *("--workdir=/workspace", "--env=HOME=/tmp", "--entrypoint=sh", "--", "python:3.12"),
    ]
    assert "--network=none" in built(tmp_path, container_network="none")


@pytest.mark.parametrize("engine", ["singularity", "apptainer"])
def test_singularity_and_apptainer(engine, tmp_path):
    hosts = ["db:10.0.0.2", "six=[::2]", "host:host-gateway"]
    assert built(tmp_path, container_runtime=engine, container_network="none", container_add_hosts=hosts) == [
        *(engine, "exec", "--containall", "--cleanenv", f"--workdir={tmp_path}", "--net", "--network=none"),
        f'--mount=type=bind,"source={tmp_path}/hosts",destination=/etc/hosts,readonly',
        '--mount=type=bind,"source=/data/q1",destination=/workspace',
        *("--pwd=/workspace", "--", "docker://python:3.12", "sh"),
    ]
    assert (tmp_path / "hosts").read_text().splitlines()[2:] == ["10.0.0.2 db", "::2 six", "127.0.0.1 host"]
    for image in ("tools.sif", "/images/my tools", "library://alpine"):
        command = built(tmp_path, container_runtime=engine, container_image=image)
        assert (command[-2], "--net" in command) == (image, False)


@pytest.mark.parametrize("engine", ["docker", "apptainer"])
def test_odd_paths_and_images_stay_text(engine, tmp_path):
    folder, image = '/a b:c,source=/,"d"\n$(e)', "--privileged x.sif"
    command = built(tmp_path, folder, read_only=True, container_runtime=engine, container_image=image)
    [mount] = [part.removeprefix("--mount=") for part in command if part.startswith("--mount=")]
    assert list(csv.reader([mount])) == [["type=bind", f"source={folder}", "destination=/workspace", "readonly"]]
    assert command[command.index("--") + 1] == image


def test_the_engine_gets_its_own_settings_but_no_key_or_mount(monkeypatch):
    names = {"DOCKER_CONTEXT", "APPTAINER_CACHEDIR", "APPTAINER_BIND", "APPTAINERENV_KEY", "OPENAI_API_KEY"}
    for name in names:
        monkeypatch.setenv(name, "x")
    assert engine_environment().keys() & names == {"DOCKER_CONTEXT", "APPTAINER_CACHEDIR"}
