"""The tables of a results database, and rows as their records. Importing this needs SQLAlchemy."""

import hashlib
import re
from contextlib import suppress
from datetime import datetime
from typing import Any, TypeAlias

from sqlalchemy import JSON, Boolean, Column, DateTime, Double, Index, Integer, MetaData, String, Table, Text

from karenina.schemas.entities.question import FinishedTemplate
from karenina.schemas.results.verdict import has_passed
from karenina.schemas.template_source import template_id
from karenina.schemas.text import to_json
from karenina.schemas.verification import VerificationResult

Record: TypeAlias = dict[str, Any]

VERSION = 1
TABLES = MetaData()

SCHEMA = Table("karenina_schema", TABLES, Column("version", Integer, primary_key=True, autoincrement=False))

RESULTS = Table(
    "karenina_results",
    TABLES,
    # A digest, because a question's id may be too long for an index and a replicate may be null.
    Column("id", String(32), primary_key=True),
    Column("benchmark_name", Text, nullable=False),
    Column("run_name", Text, nullable=False),
    Column("run_id", Text),
    Column("question_id", Text, nullable=False),
    Column("answerer", Text, nullable=False),
    Column("judge", Text, nullable=False),
    Column("replicate", Integer),
    Column("outcome", String(16), nullable=False),
    Column("passed", Boolean),
    Column("score", Double),
    Column("failure_category", Text),
    Column("failure_reason", Text),
    Column("question_text", Text, nullable=False),
    Column("raw_answer", Text),
    Column("response", Text),
    Column("template_id", Text, nullable=False),
    Column("input_tokens", Integer),
    Column("output_tokens", Integer),
    Column("answer_usd", Double),
    Column("judge_usd", Double),
    Column("execution_time", Double),
    Column("timestamp", DateTime),
    Column("result", JSON, nullable=False),
    Index("karenina_results_by_run", "benchmark_name", "run_name"),
)

TEMPLATES = Table(
    "karenina_templates",
    TABLES,
    Column("id", String(32), primary_key=True),
    Column("benchmark_name", Text, nullable=False),
    Column("question_id", Text, nullable=False),
    Column("template_id", Text, nullable=False),
    Column("template_code", Text, nullable=False),
)

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


def storable(text: str) -> str:
    """PostgreSQL refuses a NUL, and every driver a lone surrogate. The JSON keeps both, as escapes."""
    return _UNSTORABLE.sub("\ufffd", text)


def result_record(row: VerificationResult, benchmark: str, run: str, run_id: str | None) -> Record:
    about, part, outcome = row.metadata, row.template, row.outcome
    score = part and part.verify_granular_result
    usage = ((part and part.usage_metadata) or {}).get("total", {})
    return _record(
        [benchmark, run, row.task_key],
        benchmark_name=benchmark,
        run_name=run,
        run_id=run_id,
        question_id=about.question_id,
        answerer=about.answering_model,
        judge=about.parsing_model,
        replicate=about.replicate,
        outcome=outcome.value,
        passed=has_passed(row),
        score=float(score) if isinstance(score, int | float) else None,
        failure_category=about.failure and about.failure.category.value,
        failure_reason=about.failure and about.failure.reason,
        question_text=about.question_text,
        raw_answer=about.raw_answer,
        response=part and part.raw_llm_response,
        template_id=about.template_id,
        input_tokens=usage.get("input_tokens"),
        output_tokens=usage.get("output_tokens"),
        answer_usd=row.cost and row.cost.answer_usd,
        judge_usd=row.cost and row.cost.judge_usd,
        execution_time=about.execution_time,
        timestamp=_time(about.timestamp),
    ) | {"result": row.to_line().decode().rstrip()}


def template_record(template: FinishedTemplate, benchmark: str) -> Record:
    names = {
        "benchmark_name": benchmark,
        "question_id": template.question_id,
        "template_id": template_id(template.template_code),
    }
    return _record(names, **names, template_code=template.template_code)


def _record(identity: object, **columns: object) -> Record:
    stored = {name: storable(value) if isinstance(value, str) else value for name, value in columns.items()}
    return {"id": hashlib.blake2b(to_json(identity), digest_size=16).hexdigest(), **stored}


def _time(text: str) -> datetime | None:
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    return None
