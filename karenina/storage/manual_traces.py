"""The file of manual traces: a JSON object from the MD5 of a question's text to its answer."""

from pathlib import Path

from karenina.exceptions import ManualTraceError
from karenina.files import Location, exists, local_path, read_json
from karenina.schemas.recorded import ManualTraces

__all__ = ["load_manual_traces"]


def load_manual_traces(location: Location) -> ManualTraces:
    """Read the file at `location` or, failing that, under `./traces`."""
    location = _find(location)
    data = read_json(location)
    if not isinstance(data, dict) or not data:
        raise ManualTraceError(f'{location}: holds no traces. Expected {{"<MD5 of the question>": "<answer>", ...}}.')
    for name, trace in data.items():
        if not isinstance(trace, str):
            raise ManualTraceError(f"{location}: the trace of {name[:80]!r} should be text, in double quotes")
    traces = ManualTraces()
    try:
        traces.register_traces(data)
    except ManualTraceError as error:
        raise ManualTraceError(f"{location}: {error}") from error
    return traces


def _find(location: Location) -> Location:
    path = local_path(location)
    if path and not exists(path) and exists(other := Path("traces", path)):
        return other
    return location
