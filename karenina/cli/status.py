"""`karenina verify-status`."""

import sys
import time
from collections.abc import Iterator
from itertools import compress
from typing import Any

from karenina.cli.summary import resume_hint, show_causes, show_tally
from karenina.cli.terminal import say
from karenina.driver.record import Record
from karenina.driver.resuming import SavedRun, load_saved_run
from karenina.schemas.config.withholding import lacks_secrets
from karenina.schemas.run.manifest import TaskKey, task_id
from karenina.schemas.text import to_json


def show_status(state_location: str, *, tasks: bool, questions: bool, as_json: bool) -> None:
    saved = load_saved_run(state_location)
    record = saved.read_record()
    if as_json:
        sys.stdout.buffer.write(to_json(_as_data(state_location, saved, record), indent=2) + b"\n")
        return
    state, tally = saved.state, record.tally
    say(f"Progress   {tally.done:,} of {tally.total:,} triples ({_percent(record):g}%), {tally.pending:,} pending")
    say(f"Benchmark  {state.benchmark_path or 'not saved'}\nOutput     {saved.output or 'none'}")
    say(f"Started    {state.created_at}\nUpdated    {state.last_updated_at}\nReplicates {state.replicate_count}")
    show_tally(saved.plan().setup, tally)
    show_causes(tally)
    if questions:
        say("\n  ".join(["Pending questions:", *dict.fromkeys(key[0] for key in _pending(record))]) + "\n")
    if tasks:
        say("\n  ".join(["Pending triples:", *map(task_id, _pending(record))]) + "\n")
    needs_preset = lacks_secrets(state.config)
    say(resume_hint(state_location, ["--preset", "PRESET.json"] if needs_preset else []))


def _as_data(state_location: str, saved: SavedRun, record: Record) -> dict[str, Any]:
    state, tally, manifest, config = saved.state, record.tally, record.ledger.manifest, saved.config
    completed = list(map(manifest.task_key, compress(range(len(manifest.planned)), record.ledger.final)))
    pending = list(_pending(record))
    open_questions = dict.fromkeys(key[0] for key in pending)
    return {
        "state_file": state_location,
        "output_path": saved.output,
        "benchmark_path": state.benchmark_path,
        "progress": {
            "total_tasks": tally.total,
            "completed_count": tally.done,
            "pending_count": tally.pending,
            "progress_percent": _percent(record),
        },
        "timing": {
            "created_at": state.created_at,
            "last_updated_at": state.last_updated_at,
            "elapsed_seconds": time.time() - state.start_time,
        },
        "config": {
            "answering_models": [model.model_name for model in config.answering_models],
            "parsing_models": [model.model_name for model in config.parsing_models],
            "replicate_count": state.replicate_count,
        },
        "files": {"tmp_file_exists": bool(saved.journal.rows.size()), "tmp_file_size": saved.journal.rows.size()},
        "completed_question_ids": list(dict.fromkeys(key[0] for key in completed if key[0] not in open_questions)),
        "pending_question_ids": list(open_questions),
        "completed_task_ids": list(map(task_id, completed)),
        "pending_task_ids": list(map(task_id, pending)),
    }


def _pending(record: Record) -> Iterator[TaskKey]:
    manifest = record.ledger.manifest
    return map(manifest.task_key, filter(record.ledger.is_open, range(len(manifest.planned))))


def _percent(record: Record) -> float:
    return round(100 * record.tally.done / max(record.tally.total, 1), 1)
