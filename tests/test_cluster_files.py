"""What can be checked of cluster/ and its manual without Docker, Kubernetes, AWS or Slurm."""

import json
import re
import shlex
import shutil
import subprocess
from importlib import metadata, resources
from pathlib import Path

import jsonschema
import pytest
import yaml

from karenina.cli.app import app
from karenina.cli.submit import Command

ROOT = Path(__file__).parents[1]
FOLDER = ROOT / "cluster"


def test_the_launcher_file_fits_rays_schema():
    schema = json.loads((resources.files("ray") / "autoscaler" / "ray-schema.json").read_text())
    launcher = yaml.safe_load((FOLDER / "aws.yaml").read_text())
    jsonschema.validate(launcher, schema)
    assert launcher["head_node_type"] in launcher["available_node_types"]


@pytest.mark.skipif(not shutil.which("shellcheck"), reason="shellcheck is not on PATH")
def test_the_slurm_script_passes_shellcheck():
    done = subprocess.run(["shellcheck", FOLDER / "slurm.sh"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_the_rayjob_takes_its_keys_from_a_secret():
    spec = yaml.safe_load((FOLDER / "rayjob.yaml").read_text())["spec"]
    [head] = spec["rayClusterSpec"]["headGroupSpec"]["template"]["spec"]["containers"]
    assert head["envFrom"] == [{"secretRef": {"name": "karenina-keys"}}]
    assert "runtimeEnvYAML" not in spec


@pytest.mark.parametrize(("name", "before"), [("Dockerfile", "rayproject/ray:"), ("rayjob.yaml", 'rayVersion: "')])
def test_the_ray_version_is_the_one_in_use(name, before):
    assert f"{before}{metadata.version('ray').rpartition('.')[0]}." in (FOLDER / name).read_text()


@pytest.mark.parametrize(
    "name",
    ["cluster/aws.yaml", "cluster/rayjob.yaml", "cluster/slurm.sh", "cluster/local_cluster.py", "docs/clusters.md"],
)
def test_every_karenina_command_parses(name):
    text = (ROOT / name).read_text()
    if name.endswith("rayjob.yaml"):
        text = yaml.safe_load(text)["spec"]["entrypoint"]
    text = text.replace("\\\n", " ").replace("sbatch cluster/slurm.sh", "karenina verify")
    lines = re.findall(r"^[# ]*(?:exec )?karenina (.+)", text, re.MULTILINE)
    assert lines
    for words in map(shlex.split, lines):
        command = Command.parse(app, words)
        assert command.names == (words[0],)
        if words[0] == "submit":
            assert Command.parse(app, command.values["arguments"]).names == ("verify",)
