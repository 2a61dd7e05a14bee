"""Running the Claude interfaces' agents, and keeping the real CLI where only loopback exists."""

import subprocess
import sys
from functools import cache

import psutil

from karenina.agents import run_agent
from karenina.agents.session import AgentTask
from karenina.models.model import Model
from karenina.models.types import Meter
from karenina.schemas import ModelConfig, VerificationConfig
from karenina.schemas.messages import ToolResultContent
from tests.support.gates import OpenGate
from tests.support.runs import QUICK_RETRIES

KEY = "dummy-key-0123456789"
# What `ip link set lo up` does, on machines without `ip`.
_RAISE_LOOPBACK = (
    "import fcntl, os, socket, struct, sys;"
    "fcntl.ioctl(socket.socket(), 0x8914, struct.pack('16sH22x', b'lo', 0x41));"
    "os.execvp(sys.argv[1], sys.argv[1:])"
)


def has_only_loopback():
    return [name for name, link in psutil.net_if_stats().items() if "up" in link.flags.split(",")] == ["lo"]


@cache
def isolation():
    """What to put before a command so that it has only loopback, or None if this machine allows no such thing."""
    for options in (["--net"], ["--net", "--map-root-user"]) if sys.platform == "linux" else ():
        prefix = ["env", "unshare", *options, sys.executable, "-c", _RAISE_LOOPBACK]
        if subprocess.run([*prefix, "true"], capture_output=True).returncode == 0:
            return prefix
    return None


def claude(server, interface, name="adder", **settings):
    usual = {"id": name, "model_name": name, "anthropic_base_url": server.url, "anthropic_api_key": KEY}
    return usual | {"interface": interface} | settings


def open_model(settings):
    config = ModelConfig(**settings)
    run = VerificationConfig(answering_models=[config], parsing_models=[config], retry_policy=QUICK_RETRIES)
    return Model(config, run, None, OpenGate())


async def work(settings, meter=None, **errand):
    """The transcript of one errand."""
    model = open_model(settings)
    usual = {"system": "Be brief.", "prompt": "What is 1 plus 2?", "max_turns": 25, "seconds": 120}
    try:
        return await run_agent(model, AgentTask(**usual | errand), meter or Meter(), "answer")
    finally:
        await model.close()


def results(transcript):
    return [block for message in transcript.messages for block in message.blocks(ToolResultContent)]
