"""Result rows made to order."""

from pathlib import Path

from karenina.schemas.results import Failure
from karenina.schemas.verification import (
    ModelIdentity,
    VerificationResult,
    VerificationResultMetadata,
    VerificationResultRubric,
    VerificationResultTemplate,
)

TIMESTAMP = "2026-01-02 03:04:05"


def save_rows(name, rows):
    Path(name).write_bytes(b"[%s]" % b",".join(row.to_line() for row in rows))
    return name


def marked(verdicts, *, answerer="small", first=0, **about):
    """A row for each character: passed, wrong, unscored or pending. A space is a question with no row."""
    failures = {"+": None, "-": "content", "?": "parsing", ".": "timeout"}
    return [
        make_row(
            f"q{n}",
            answerer=answerer,
            failure=failures[mark],
            answer="" if mark == "." else f"{answerer} answers no. {n}.",
            metadata={"question_text": f"Question {n}?", "raw_answer": "five"},
            **about,
        )
        for n, mark in enumerate(verdicts, first)
        if mark != " "
    ]


def make_row(
    question="q1",
    *,
    answerer="small",
    judge="strict",
    replicate=None,
    answer="The sum is 5.",
    failure=None,
    details=None,
    rubric=None,
    metadata=None,
    **template,
):
    """A row that passed, or that failed in the category `failure`. Other keywords are fields of its template."""
    answering, parsing = (ModelIdentity(interface="openai_endpoint", model_name=name) for name in (answerer, judge))
    verdict = {None: True, "content": False}.get(failure)
    about = {
        "question_id": question,
        "template_id": "t1",
        "question_text": "What is 2 plus 3?",
        "answering": answering,
        "parsing": parsing,
        "replicate": replicate,
        "execution_time": 0.5,
        "timestamp": TIMESTAMP,
        "result_id": VerificationResultMetadata.compute_result_id(question, answering, parsing, TIMESTAMP, replicate),
        "failure": failure and Failure(category=failure, stage="SomeStage", reason="it failed", details=details),
    }
    graded = {
        "raw_llm_response": answer,
        "verify_result": verdict,
        "template_verification_performed": verdict is not None,
    }
    return VerificationResult(
        metadata=VerificationResultMetadata(**about | (metadata or {})),
        template=VerificationResultTemplate(**graded | template),
        rubric=rubric and VerificationResultRubric(rubric_evaluation_performed=True, **rubric),
    )
