"""Small sheets and applications, as users write them."""

import json
from pathlib import Path

from tests.support.runs import rows

ADDER = """
import re

def answer(question):
    return str(sum(map(int, re.findall(r"\\d+", question))))
"""
PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256))
PDF = b"%PDF-1.7\n" + bytes(range(256))


def write_lines(path, *records):
    Path(path).write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def outcomes(path="quiz-results.json"):
    """Each answerer's verdicts, by its id and in the order of the questions' text."""
    found = {}
    for row in sorted(rows(path), key=lambda row: row["metadata"]["question_text"]):
        model = row["metadata"]["answering"]
        found.setdefault(model["config_id"] or model["model_name"], []).append(row["template"]["verify_result"])
    return found
