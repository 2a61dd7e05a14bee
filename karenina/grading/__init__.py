"""Grading: from an answer to a row."""
