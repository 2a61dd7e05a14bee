"""How long a server's headers ask us to wait."""

import re
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime

_LONGEST_RESET = 60.0
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}


def wait_asked_for(status: int, headers: Mapping[str, str]) -> float | None:
    return _retry_after(headers) or (_reset(headers) if status == 429 else None)


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        if re.fullmatch(r"\d+(\.\d+)?", value := headers.get(name, "")):
            return float(value) * unit
    try:
        return max(0.0, parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time())
    except (ValueError, OverflowError):
        return None


def _reset(headers: Mapping[str, str]) -> float | None:
    """When OpenAI's used-up allowance is full again. Part of it returns sooner, hence the cap."""
    waits = [
        sum(float(number) * _SECONDS[unit] for number, unit in re.findall(r"(\d+(?:\.\d+)?)(ms|s|m|h)", reset))
        for allowance in ("requests", "tokens")
        if headers.get(f"x-ratelimit-remaining-{allowance}") == "0"
        and (reset := headers.get(f"x-ratelimit-reset-{allowance}"))
    ]
    return min(max(waits), _LONGEST_RESET) if waits else None
