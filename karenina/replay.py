"""Running a benchmark on recorded answers."""

from karenina.analysis.result_set import capture_from_result_set
from karenina.exceptions import ReplayError, ReplayMissError, ReplayPersistenceError
from karenina.schemas.recorded import ReplayEntry, ReplayKey, ReplayMissPolicy, ReplayStore, dump, load

__all__ = [
    "ReplayEntry",
    "ReplayError",
    "ReplayKey",
    "ReplayMissError",
    "ReplayMissPolicy",
    "ReplayPersistenceError",
    "ReplayStore",
    "capture_from_result_set",
    "dump",
    "load",
]
