"""Scoring an answer on its rubric, and what can be known of that before any call."""

from karenina.grading.rubrics.problems import lack_of_agents, rubric_problems
from karenina.grading.rubrics.scoring import score_rubric
from karenina.grading.rubrics.selection import rubric_calls, traits_of

__all__ = ["lack_of_agents", "rubric_calls", "rubric_problems", "score_rubric", "traits_of"]
