"""Scoring output that was produced elsewhere."""

from karenina.benchmark.task_eval.results import StepEval, TaskEvalResult
from karenina.benchmark.task_eval.scope import LogEvent
from karenina.benchmark.task_eval.task import TaskEval

__all__ = ["LogEvent", "StepEval", "TaskEval", "TaskEvalResult"]
