"""The command lines of the container engines. Each shell command gets a container of its own."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from karenina.adapters.agents.processes import clean_environment
from karenina.schemas.config import AgentRuntimeConfig

WORKSPACE = "/workspace"
# A docker container outlives a killed client. Its input does not, so the command is killed when that ends.
_LAUNCH = (
    "exec 3<&0 </dev/null; (read -r _ <&3; kill -s KILL $$) >/dev/null 2>&1 & "
    'exec "$(command -v bash || echo sh)" -c -- "$1" 3<&-'
)
# Named one by one, since others with these prefixes add mounts and variables to the container.
_ENGINE_VARIABLES = re.compile(
    r"HOME|XDG_RUNTIME_DIR|DOCKER_(HOST|CONTEXT|CONFIG|CERT_PATH|TLS|TLS_VERIFY|API_VERSION|DEFAULT_PLATFORM)"
    r"|(APPTAINER|SINGULARITY)_(CACHEDIR|TMPDIR|CONFIGDIR)"
)


@dataclass(frozen=True, slots=True)
class Container:
    runtime: AgentRuntimeConfig
    folder: Path
    scratch: Path
    """An empty folder of the host, for the engine's use."""
    is_read_only: bool

    @property
    def is_docker(self) -> bool:
        return self.runtime.container_runtime == "docker"

    @property
    def failure_code(self) -> int:
        """What the engine exits with when it fails itself. A command may exit with it too."""
        return 125 if self.is_docker else 255

    def command(self, script: str, name: str) -> list[str]:
        """Runs `script` for as long as its standard input stays open."""
        start = self._docker(name) if self.is_docker else self._apptainer()
        return [self.runtime.container_runtime, *start, "-c", _LAUNCH, "sh", script]

    def removal(self, name: str) -> list[str] | None:
        """Only docker needs one: the others' containers are descendants of their command."""
        return ["docker", "rm", "--force", name] if self.is_docker else None

    def _docker(self, name: str) -> list[str]:
        return [
            *("run", "--rm", "--interactive", "--init", f"--name={name}"),
            *(f"--user={os.getuid()}:{os.getgid()}", "--cap-drop=ALL", "--security-opt=no-new-privileges"),
            f"--network={self.runtime.container_network}",
            *(f"--add-host={host}" for host in self.runtime.container_add_hosts),
            _mount(self.folder, WORKSPACE, self.is_read_only),
            *(f"--workdir={WORKSPACE}", "--env=HOME=/tmp", "--entrypoint=sh"),
            *("--", self.runtime.container_image or ""),
        ]

    def _apptainer(self) -> list[str]:
        # Only root may make a bridge, so "bridge" is the host's network. Without a workdir, /tmp holds just 64 MB.
        return [
            *("exec", "--containall", "--cleanenv", f"--workdir={self.scratch}"),
            *(("--net", "--network=none") if self.runtime.container_network == "none" else ()),
            *([_mount(self._hosts_file(), "/etc/hosts", True)] if self.runtime.container_add_hosts else []),
            _mount(self.folder, WORKSPACE, self.is_read_only),
            f"--pwd={WORKSPACE}",
            *("--", _apptainer_image(self.runtime.container_image or ""), "sh"),
        ]

    def _hosts_file(self) -> Path:
        """Does what docker's --add-host does."""
        lines = ["127.0.0.1 localhost", "::1 localhost"]
        for entry in self.runtime.container_add_hosts:
            host, _, address = entry.partition("=" if "=" in entry else ":")
            lines.append(f"{'127.0.0.1' if address == 'host-gateway' else address.strip('[]')} {host}")
        file = self.scratch / "hosts"
        if not file.exists():
            file.write_text("\n".join(lines) + "\n")
        return file


def engine_environment() -> dict[str, str]:
    """What the engine's client needs to find its daemon and its images. The container gets none of it."""
    settings = {name: value for name, value in os.environ.items() if _ENGINE_VARIABLES.fullmatch(name)}
    return clean_environment() | settings


def _mount(source: Path, target: str, is_read_only: bool) -> str:
    """All three engines read this as a line of CSV, which can hold a path with commas, colons and quotes."""
    quoted = str(source.absolute()).replace('"', '""')
    return f'--mount=type=bind,"source={quoted}",destination={target}{",readonly" if is_read_only else ""}'


def _apptainer_image(image: str) -> str:
    """A name that is neither a file nor a URL means what it does to docker."""
    is_file = image.startswith(("/", ".")) or image.endswith((".sif", ".simg", ".img"))
    has_source = "://" in image or image.startswith(("docker-daemon:", "docker-archive:", "oci:", "oci-archive:"))
    return image if is_file or has_source else f"docker://{image}"
