"""What an export says about the run that it comes from."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from pydantic import BaseModel

from karenina.schemas.verification.model_identity import ModelIdentity

if TYPE_CHECKING:
    from karenina.schemas.entities.rubric import Rubric
    from karenina.schemas.verification.config import VerificationConfig


class Untried(BaseModel):
    """How many of two models' triples have no row in an incomplete export."""

    answering: ModelIdentity
    parsing: ModelIdentity
    count: int


@dataclass(frozen=True)
class ExportInfo:
    config: "VerificationConfig"
    global_rubric: "Rubric | None"
    job_id: str
    start_time: float
    """Seconds since the epoch, like `end_time`."""
    end_time: float
    total: int
    """The rows in the export."""
    successful: int
    """Those without a failure."""
    is_complete: bool
    run_fingerprint: str
    """Tells this run from any other that might be written to the same place."""
    fingerprints: dict[str, str]
    untried: Sequence[Untried] = ()


def export_timestamp() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%d %H:%M:%S UTC")
