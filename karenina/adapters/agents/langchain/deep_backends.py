"""What a deep agent's built-in tools work on: the workspace's files, and perhaps a shell."""

from dataclasses import replace
from pathlib import Path, PurePosixPath

from deepagents.backends import FilesystemBackend
from deepagents.backends.local_shell import DEFAULT_EXECUTE_TIMEOUT
from deepagents.backends.protocol import DeleteResult, ExecuteResponse, ReadResult, SandboxBackendProtocol

from karenina.adapters.agents.shell import Shell


class Files(FilesystemBackend):
    """The files in `folder`, and no others. They are shown under `mount`, so that tools and commands agree on paths."""

    def __init__(self, folder: Path, mount: str, read_max_bytes: int | None) -> None:
        super().__init__(folder, virtual_mode=True)
        self.mount = PurePosixPath(mount)
        self._read_max_bytes = read_max_bytes

    def read(self, file_path: str, offset: int = 0, limit: int = 2000) -> ReadResult:
        result = super().read(file_path, offset, limit)
        return _capped(result, self._read_max_bytes) if self._read_max_bytes else result

    def delete(self, file_path: str) -> DeleteResult:
        try:
            if self._resolve_path(file_path) == self.cwd:
                return DeleteResult(error="The workspace itself cannot be deleted.")
        except (OSError, RuntimeError) as error:
            return DeleteResult(error=str(error))
        return super().delete(file_path)

    def _resolve_path(self, key: str) -> Path:
        """Raises OSError, which the tools tell the model. The base class's ValueError would end the run."""
        # deepagents puts a slash before a relative path, so whatever is not under the mount is taken as relative.
        path = PurePosixPath("/", key.lstrip("/"))
        try:
            real = (self.cwd / path.relative_to(self.mount if path.is_relative_to(self.mount) else "/")).resolve()
        except ValueError:
            raise OSError("the path holds a character that no path has") from None
        if not real.is_relative_to(self.cwd):
            raise PermissionError("the path leads out of the workspace")
        # Opening a pipe would block its thread for good.
        if real.exists() and not (real.is_file() or real.is_dir()):
            raise PermissionError("the path is neither a file nor a folder")
        return real

    def _to_virtual_path(self, path: Path) -> str:
        return str(self.mount / path.resolve().relative_to(self.cwd))


class FilesAndShell(Files, SandboxBackendProtocol):
    def __init__(self, folder: Path, shell: Shell, read_max_bytes: int | None) -> None:
        super().__init__(folder, shell.workspace, read_max_bytes)
        self._shell = shell

    @property
    def id(self) -> str:
        return str(self.cwd)

    async def aexecute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        output = await self._shell.run(command, DEFAULT_EXECUTE_TIMEOUT if timeout is None else timeout or None)
        return ExecuteResponse(output.text, output.code, output.truncated)


def _capped(result: ReadResult, most: int) -> ReadResult:
    """As many whole lines as fit, so that the model can read on from the next."""
    if result.file_data is None:
        return result
    data = result.file_data["content"].encode()
    if result.file_data["encoding"] == "base64":
        is_over = len(data.rstrip(b"=")) * 3 // 4 > most
        return (
            ReadResult(error=f"The file is larger than the {most} bytes that one read may return.")
            if is_over
            else result
        )
    if len(data) <= most or result.start_line is None:
        return result
    start = data[:most].decode(errors="ignore")
    text = start[: start.rfind("\n") + 1] or f"{start} [line cut at {most} bytes]\n"
    end = result.start_line + text.count("\n") - 1
    more = end if end != result.total_lines else None
    return replace(result, file_data={**result.file_data, "content": text}, end_line=end, next_offset=more)
