"""What the command line and the Python API ask of the driver."""

from collections.abc import Sequence
from dataclasses import dataclass

from karenina.driver.prior import Prior
from karenina.schemas.checkpoint import Checkpoint
from karenina.schemas.entities.rubric import Rubric
from karenina.schemas.run.manifest import TaskKey
from karenina.schemas.verification import VerificationConfig, VerificationResult


@dataclass(frozen=True, kw_only=True)
class Job:
    checkpoint: Checkpoint
    config: VerificationConfig
    benchmark_path: str | None = None
    question_ids: Sequence[str] | None = None
    """None is every finished question, or all those of a resumed run."""
    run_name: str | None = None
    output: str | None = None
    journal: str | None = None
    """What a saved run's sidecars are named after. None is the output, or without one a temporary folder."""
    is_progressive: bool = False
    """Pending rows are no error and are exported, and repeating the finished run does nothing."""
    resumes: bool = False
    """The journal's state says which triples there are, and the journal holds their replayed and manual answers."""
    overwrite: bool = False
    workspace_root: str | None = None
    """None is the saved run's, or else the benchmark's folder."""
    retries_agents: bool = False
    keeps_journal: bool = False
    exports_partial: bool = True
    """These three are as AgenticProgressiveFileSink sets them."""
    prior: Prior | None = None
    exported_rubric: Rubric | None = None
    done_elsewhere: frozenset[TaskKey] = frozenset()
    rows_elsewhere: Sequence[VerificationResult] = ()
    """What the caller's own sinks hold: triples to skip, and rows whose answers their other judges must grade."""
