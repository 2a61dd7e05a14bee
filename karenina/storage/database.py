"""Writing result rows to a SQL database and reading them back. Importing this needs SQLAlchemy."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any, TypeAlias

import sqlalchemy as sql
from sqlalchemy import JSON, Boolean, Column, DateTime, Double, Index, Integer, MetaData, String, Table, Text
from sqlalchemy.exc import ArgumentError, NoSuchModuleError, SQLAlchemyError

from karenina import files
from karenina.encoding import to_json
from karenina.exceptions import InputError, MissingFileError, StorageError
from karenina.schemas.config.secrets import MASK
from karenina.schemas.entities.answer import template_id
from karenina.schemas.entities.question import FinishedTemplate
from karenina.schemas.results import Outcome
from karenina.schemas.verification import VerificationResult
from karenina.schemas.verification.config import DBConfig
from karenina.schemas.verification.result_components import has_passed, row_key

# The tables of a results database, and rows as their records. Importing this needs SQLAlchemy.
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
        [benchmark, run, row_key(row)],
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


# Below the 999 parameters that a statement may have in older SQLite.
_MOST_IDS = 900
_CONNECT_SECONDS = 10


class Database:
    """Each method is one transaction on a connection of its own, so none goes stale in a long run."""

    def __init__(self, config: DBConfig) -> None:
        self._shown, self._url = config.shown, _url_of(config)
        self._file, self._may_create = _file_of(self._url), config.auto_create
        try:
            options = _options(self._url) | ({"poolclass": sql.QueuePool, **config.pool} if config.pool else {})
            # The JSON is text already.
            self._engine = sql.create_engine(self._url, json_serializer=str, echo=config.echo, **options)
        except NoSuchModuleError:
            raise InputError(f"{self._shown}: SQLAlchemy knows no database {self._url.drivername!r}") from None
        except ImportError as error:
            raise InputError(f"{self._shown}: its driver, {error.name}, is missing. Install it with pip.") from None
        except (ArgumentError, ValueError) as error:
            raise InputError(f"{self._shown}: {self._reason(error)}") from None

    def prepare(self) -> None:
        """Make the tables that are missing, and raise unless rows can be written."""
        if self._file:
            files.make_folder(self._file.parent)
        try:
            self._create()
        except StorageError:
            # Another run may have been making the same tables.
            self._create()

    def _create(self) -> None:
        with self._transaction("write to") as connection:
            is_ours = self._has_our_tables(connection)
            if not (is_ours or self._may_create):
                raise InputError(f"{self._shown}: has no tables of karenina's, and auto_create is off")
            TABLES.create_all(connection)
            if not is_ours:
                connection.execute(SCHEMA.insert().values(version=VERSION))
            connection.execute(RESULTS.delete().where(RESULTS.c.id == ""))

    def write_results(self, records: Sequence[Record]) -> None:
        """Each replaces the row that its triple has in its run, except that a pending row never replaces a final."""
        with self._transaction("write to") as connection:
            for batch in _batches(records):
                pending = [record["id"] for record in batch if record["outcome"] == Outcome.PENDING]
                query = sql.select(RESULTS.c.id).where(
                    RESULTS.c.id.in_(pending), RESULTS.c.outcome != Outcome.PENDING.value
                )
                final = set(connection.scalars(query))
                _replace(connection, RESULTS, [record for record in batch if record["id"] not in final])

    def write_templates(self, records: Sequence[Record]) -> None:
        with self._transaction("write to") as connection:
            for batch in _batches(records):
                _replace(connection, TEMPLATES, batch)

    def runs(self) -> list[tuple[str, str]]:
        """The benchmark's name and the run's, for each run."""
        if self._file and not self._file.exists():
            raise MissingFileError(f"{self._shown}: no such database")
        with self._transaction("read") as connection:
            query = sql.select(RESULTS.c.benchmark_name, RESULTS.c.run_name).distinct()
            return sorted(map(tuple, connection.execute(query))) if self._has_our_tables(connection) else []

    def read_results(self, benchmark: str, run: str) -> list[VerificationResult]:
        of_run = RESULTS.c.benchmark_name == storable(benchmark), RESULTS.c.run_name == storable(run)
        with self._transaction("read") as connection:
            lines = connection.scalars(sql.select(sql.cast(RESULTS.c.result, sql.Text)).where(*of_run))
            rows = list(map(VerificationResult.model_validate_json, lines))
        return sorted(
            rows, key=lambda row: (*row.task_key[:3], row.metadata.replicate or 0, row.metadata.scenario_turn)
        )

    def _has_our_tables(self, connection: sql.Connection) -> bool:
        version = connection.scalar(SCHEMA.select()) if sql.inspect(connection).has_table(SCHEMA.name) else None
        if version not in (None, VERSION):
            raise InputError(
                f"{self._shown}: its tables are of version {version}, and this karenina knows version {VERSION}. "
                "Use the karenina that made them, or another database."
            )
        return version is not None

    @contextmanager
    def _transaction(self, action: str) -> Iterator[sql.Connection]:
        try:
            with self._engine.begin() as connection:
                yield connection
        except (SQLAlchemyError, OSError) as error:
            # Not chained: a driver's error may quote the URL.
            raise StorageError(f"cannot {action} the database {self._shown}: {self._reason(error)}") from None

    def _reason(self, error: Exception) -> str:
        # The driver's own words, since SQLAlchemy adds the statement and its rows.
        reason = " ".join(str(getattr(error, "orig", None) or error).split())
        options = self._url.normalized_query
        hidden = [
            value for name in options if "pass" in name.lower() or "pwd" in name.lower() for value in options[name]
        ]
        for secret in filter(None, [self._url.password, *hidden]):
            reason = reason.replace(secret, MASK)
        return reason


def _url_of(config: DBConfig) -> sql.URL:
    if config.is_path:
        return sql.URL.create("sqlite", database=_anchored(config.storage_url))
    try:
        url = sql.make_url(config.storage_url)
    except (ArgumentError, ValueError):
        url = None
    # What follows an @ in a password is taken for the host, which errors name.
    if url is None or "@" in (url.host or "") or (url.password and "@" in (url.database or "")):
        raise InputError(
            f"{config.shown}: should be a URL such as postgresql://user:password@host:5432/name. "
            "In a password, write @ as %40."
        )
    return url.set(database=_anchored(str(url.database))) if _file_of(url) else url


def _anchored(path: str) -> str:
    """The path made absolute, so that the file stays the same when the program changes its folder."""
    return path if path == ":memory:" else str(Path(path).expanduser().absolute())


def _is_in_memory(url: sql.URL) -> bool:
    return url.get_backend_name() == "sqlite" and url.database in (None, "", ":memory:")


def _file_of(url: sql.URL) -> Path | None:
    is_file = url.get_backend_name() == "sqlite" and not _is_in_memory(url) and "uri" not in url.query
    return Path(str(url.database)) if is_file else None


def _options(url: sql.URL) -> dict[str, Any]:
    if _is_in_memory(url):  # It lasts only as long as its connection.
        return {"poolclass": sql.StaticPool, "connect_args": {"check_same_thread": False}}
    waits_long = url.get_driver_name().startswith("psycopg") and "connect_timeout" not in url.query
    return {"poolclass": sql.NullPool, "connect_args": {"connect_timeout": _CONNECT_SECONDS} if waits_long else {}}


def _batches(records: Sequence[Record]) -> Iterator[Sequence[Record]]:
    distinct = list({record["id"]: record for record in records}.values())
    return (distinct[start : start + _MOST_IDS] for start in range(0, len(distinct), _MOST_IDS))


def _replace(connection: sql.Connection, table: sql.Table, records: Sequence[Record]) -> None:
    # Every database spells an upsert differently, and all of them can do this.
    if records:
        connection.execute(table.delete().where(table.c.id.in_([record["id"] for record in records])))
        connection.execute(table.insert(), records)
