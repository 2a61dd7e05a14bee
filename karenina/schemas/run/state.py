"""What `<output>.state` holds: enough to resume a run from any folder or machine."""

import base64
import time
import zlib
from contextlib import suppress
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import BaseModel, Field, PlainSerializer, PlainValidator

from karenina.schemas.entities.rubric import DynamicRubric, Rubric
from karenina.schemas.run.manifest import MAX_TRIPLES, Manifest


def _unpack(value: object) -> bytes:
    if isinstance(value, bytes | bytearray):
        return bytes(value)
    stream = zlib.decompressobj()
    with suppress(zlib.error, ValueError):
        flags = stream.decompress(base64.b64decode(str(value)), MAX_TRIPLES + 1)
        if stream.eof and not flags.translate(None, b"\0\1"):
            return flags
    raise ValueError("is damaged")


TripleSet: TypeAlias = Annotated[
    bytes, PlainValidator(_unpack), PlainSerializer(lambda flags: base64.b64encode(zlib.compress(flags)).decode())
]
"""A byte for each triple of the grid, compressed."""

Seconds: TypeAlias = Annotated[float, Field(ge=0, lt=1e11)]
"""Since the epoch."""

ExtensionKind: TypeAlias = Literal["template", "rubric", "regrade"]


class SavedExtension(BaseModel):
    """The rubrics are kept because they may exist only in the memory of the program that began the run."""

    kind: ExtensionKind
    rereads: bool = False
    global_rubrics: tuple[Rubric | None, DynamicRubric | None]
    question_rubrics: dict[str, tuple[Rubric | None, DynamicRubric | None]]


def utc_now() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


class RunState(BaseModel):
    format_version: Literal["3.0"] = "3.0"
    created_at: str = Field(default_factory=utc_now)
    last_updated_at: str = Field(default_factory=utc_now)
    start_time: Seconds = Field(default_factory=time.time)
    job_id: str
    run_name: str | None
    benchmark_path: str | None
    benchmark_nearby: str | None = None
    """The benchmark's path from the state's folder, which still holds when both are moved."""
    output_path: str | None
    beside_output: bool = True
    """If so, the output is found from the state's own location, so the two can be moved together."""
    is_progressive: bool = True
    """In 1.0, every run whose journal was beside its output was."""
    config: dict[str, Any]
    exposes_ground_truth: bool = False
    extension: SavedExtension | None = None
    workspace_root: str | None = None
    workspaces: dict[str, str] = Field(default_factory=dict)
    """The fingerprint of each workspace's files, by its path. The journal holds only what answerers changed."""

    answerers: list[str]
    judges: list[str]
    replicate_count: int
    questions: dict[str, str | None]
    """Each question's fingerprint, by id. A state of biocypher/karenina has none."""
    rubric_fingerprint: str | None = None
    given_fingerprint: str | None = None
    """Of the replayed and manual answers, which the journal holds."""
    set_aside: list[str] = Field(default_factory=list)
    """The marks of the journal's lines that no longer count: damaged ones, and those that another max_tokens shaped."""
    planned: TripleSet
    completed: TripleSet = b""
    total_tasks: int
    completed_count: int = 0

    @property
    def is_upgraded(self) -> bool:
        """Whether this was read from a state of biocypher/karenina."""
        return None in self.questions.values()

    def manifest(self) -> Manifest:
        manifest = Manifest(list(self.questions), self.answerers, self.judges, self.replicate_count)
        manifest.planned = bytearray(self.planned)
        return manifest

    def advanced(self, completed: bytes) -> Self:
        news = {"completed": completed, "completed_count": completed.count(1), "last_updated_at": utc_now()}
        return self.model_copy(update=news)
