"""Running a benchmark on recorded answers."""

from karenina.exceptions import ReplayError, ReplayHydrationError, ReplayMissError, ReplayPersistenceError
from karenina.replay.capture import capture_from_result_set
from karenina.replay.persistence import dump, load
from karenina.schemas.replay import ReplayEntry, ReplayKey, ReplayMissPolicy, ReplayStore

__all__ = [
    "ReplayEntry",
    "ReplayError",
    "ReplayHydrationError",
    "ReplayKey",
    "ReplayMissError",
    "ReplayMissPolicy",
    "ReplayPersistenceError",
    "ReplayStore",
    "capture_from_result_set",
    "dump",
    "load",
]
