import os
import subprocess
from pathlib import Path

from tests.support.runs import COMMAND

SCRIPT = """
karenina --install-completion >/dev/null
source ~/.bashrc
[[ $(karenina --show-completion; true) == "$(cat ~/.bash_completions/karenina.sh)" ]] || echo differs
offer() { COMP_WORDS=(karenina "$@"); COMP_CWORD=$#; _karenina_completion karenina; echo "${COMPREPLY[*]}"; }
offer veri
offer verify --intera
offer verify --mode a
offer verify bench.jsonld --preset q
offer preset show ""
"""


def test_bash_completes_commands_options_and_presets(folder):
    Path(".env").write_text("KARENINA_PRESETS_DIR=mine\n")
    Path("mine").mkdir()
    for name in ("quick", "slow", "q; touch x"):
        Path(f"mine/{name}.json").write_text("{}")
    env = os.environ | {"HOME": str(folder), "PATH": f"{Path(COMMAND[0]).parent}:{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-c", SCRIPT], env=env, capture_output=True, text=True, check=True)
    assert done.stdout.splitlines() == [
        "verify verify-status",
        "--interactive",
        "advanced",
        "quick",
        "quick slow anthropic compare ollama openai openrouter vllm",
    ]
    assert done.stderr == ""
