"""Keeping an investigation's trace once. Where a row shows it anyway, its reading only points there."""

from typing import Any

from karenina.schemas.verification import VerificationResult

KEY_PREFIX = "agent-"


def folded(row: VerificationResult) -> VerificationResult:
    """The row, whose readings now point to the traces that it shows."""
    for key, item in (row.readings or {}).items():
        match item:
            case [{"trace": str(trace), **rest}, *tokens] if row.readings and key.startswith(KEY_PREFIX):
                if place := next((place for place, shown in _shown(row).items() if shown == trace), None):
                    row.readings[key] = [rest | {"trace_at": place}, *tokens]
    return row


def unfolded(row: VerificationResult) -> dict[str, Any]:
    """The row's readings, each with its own trace again."""
    readings = dict(row.readings or {})
    for key, item in readings.items():
        match item:
            case [{"trace_at": str(place), **rest}, *tokens] if key.startswith(KEY_PREFIX):
                readings[key] = [rest | {"trace": _shown(row).get(place) or ""}, *tokens]
    return readings


def _shown(row: VerificationResult) -> dict[str, str | None]:
    traits = (row.rubric and row.rubric.agentic_trait_investigation_traces) or {}
    parsing = row.template.investigation_trace if row.template else None
    return {"template": parsing} | {f"rubric.{name}": trace for name, trace in traits.items()}
