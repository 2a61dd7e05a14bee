"""An answer, as the journal keeps it and as every judge of its unit receives it."""

import hashlib
import json
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import msgspec

from karenina.schemas.results.failure import ANSWERING_STAGE, GAVE_UP_STAGE
from karenina.schemas.results.outcome import Outcome
from karenina.schemas.run.manifest import UnitKey
from karenina.schemas.text import quick_json
from karenina.schemas.token_counts import check_counts
from karenina.schemas.verification.result import VerificationResult

ANSWER_STAGE = "answer_generation"
FILTERED = "the provider refused or filtered the answer"

Finish = Literal["stop", "length", "declined", "refusal", "timeout"]
"""`declined` is the model's own refusal to answer, and `refusal` its provider's filter."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Answer:
    """`bought` is false for an answer that the run was given: replayed, manual, or from an earlier run."""

    trace: str
    bought: bool
    messages: list[dict[str, Any]] = field(default_factory=list)
    finish: Finish = "stop"
    usage: dict[str, Any] | None = None
    usage_unavailable: bool = False
    metrics: dict[str, Any] | None = None
    retries: dict[str, int] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    seconds: float = 0.0
    parsed_fields: dict[str, Any] | None = None
    verdict: bool | None = None
    """A replay store may also hold what a judge read, or only what came of it."""
    missing: str | None = None
    """Why there is no answer, and none may be bought."""
    files: str | None = None
    """What the answerer changed in its workspace, as a packed archive in base64. None if it had no workspace."""

    @property
    def digest(self) -> int:
        """Tells two answers to one unit apart. Never 0, which stands for no answer."""
        found = hashlib.blake2b((self.trace + (self.files or "")).encode("utf-8", "surrogatepass"), digest_size=6)
        return int.from_bytes(found.digest()) + 1

    @property
    def is_partial(self) -> bool:
        return self.finish in ("length", "timeout")

    @property
    def limit_reached(self) -> bool:
        return bool(self.metrics and self.metrics.get("limit_reached"))

    @property
    def is_out_of_time(self) -> bool:
        """Whether it is an agent's, and was stopped by its time limit."""
        return self.finish == "timeout" and self.metrics is not None

    @property
    def needs_reading(self) -> bool:
        return not self.parsed_fields and self.verdict is None and self.missing is None

    def to_line(self, key: UnitKey) -> bytes:
        body = {name: getattr(self, name) for name in self.__slots__}
        return quick_json({"unit": key, "digest": self.digest, "needs_reading": self.needs_reading, **body}) + b"\n"

    @classmethod
    def from_line(cls, line: bytes) -> Self:
        data = json.loads(line)
        return cls(**{name: data[name] for name in cls.__slots__ if name in data})

    @classmethod
    def check_line(cls, line: bytes) -> None:
        """Raise ValueError unless the line is a whole answer. `from_line` takes that on trust, to be quick."""
        check_counts(msgspec.convert(json.loads(line), cls).usage or {})

    @classmethod
    def from_row(cls, row: VerificationResult, *, bought: bool) -> Self | None:
        """The answer that a row graded, if it holds one."""
        part = row.template
        if part is None or not part.raw_llm_response.strip():
            return None
        failure = row.metadata.failure
        if failure and failure.stage in (ANSWERING_STAGE, GAVE_UP_STAGE) and row.outcome is Outcome.PENDING:
            return None
        limit = {"limit_reached": True} if part.recursion_limit_reached else {}
        return cls(
            trace=part.raw_llm_response,
            bought=bought,
            messages=part.trace_messages,
            finish="timeout" if part.response_timeout_partial else _finish_of(row),
            usage=(part.usage_metadata or {}).get(ANSWER_STAGE),
            metrics=(part.agent_metrics or {}) | limit or None,
        )


def _finish_of(row: VerificationResult) -> Finish:
    about = row.metadata
    if FILTERED in about.warnings:
        return "refusal"
    if about.failure and (about.failure.details or {}).get("cause") == "refusal":
        return "declined"
    return "length" if "partial_content" in about.caveats else "stop"
