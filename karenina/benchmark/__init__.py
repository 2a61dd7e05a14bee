"""Writing, running and extending benchmarks from Python."""

from karenina.benchmark.authoring.answers import TemplateProgressEvent
from karenina.benchmark.benchmark import Benchmark
from karenina.benchmark.post_hoc import PostHocJudgment, ResultRowKey, evaluate_rubric_on_results
from karenina.benchmark.running import ResultsIOManager
from karenina.benchmark.task_eval import TaskEval
from karenina.benchmark.verification.sinks import (
    AgenticProgressiveFileSink,
    CompositeSink,
    DBSink,
    InMemorySink,
    ProgressiveFileSink,
    ResultSink,
)
from karenina.schemas import (
    FinishedTemplate,
    ModelConfig,
    VerificationConfig,
    VerificationResult,
    VerificationResultSet,
)
from karenina.schemas.verification.config import DBConfig

__all__ = [
    "AgenticProgressiveFileSink",
    "Benchmark",
    "CompositeSink",
    "DBConfig",
    "DBSink",
    "FinishedTemplate",
    "InMemorySink",
    "ModelConfig",
    "PostHocJudgment",
    "ProgressiveFileSink",
    "ResultRowKey",
    "ResultSink",
    "ResultsIOManager",
    "TaskEval",
    "TemplateProgressEvent",
    "VerificationConfig",
    "VerificationResult",
    "VerificationResultSet",
    "evaluate_rubric_on_results",
]
