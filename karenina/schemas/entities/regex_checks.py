"""The checks that a template lists in `self.regex`."""

import re
from collections.abc import Callable, Mapping
from typing import Any

_MATCH_TYPES: dict[str, Callable[[list[Any], Any], bool]] = {
    "exact": lambda matches, expected: matches == [expected],
    "contains": lambda matches, expected: expected in matches,
    "count": lambda matches, expected: len(matches) == expected,
    "all": lambda matches, expected: all(item in matches for item in expected),
}


def run_regex_checks(checks: Mapping[str, Any], trace: str) -> dict[str, Any]:
    """`success`, and each check's `results` and `details`. A malformed check fails, with an `error` in its details."""
    results: dict[str, bool] = {}
    details: dict[str, dict[str, Any]] = {}
    for name, check in checks.items():
        results[name], details[name] = _run(check, trace)
    return {"success": all(results.values()), "results": results, "details": details}


def _run(check: Any, trace: str) -> tuple[bool, dict[str, Any]]:
    details: dict[str, Any] = {"matches_found": [], "match_count": 0}
    try:
        pattern, expected, match_type = check["pattern"], check["expected"], check.get("match_type", "exact")
        details |= {"pattern": pattern, "expected": expected, "match_type": match_type}
        matches = re.findall(pattern, trace)
        details |= {"matches_found": matches, "match_count": len(matches)}
        if match_type not in _MATCH_TYPES:
            raise ValueError(f"match_type must be one of {', '.join(_MATCH_TYPES)}")
        return bool(_MATCH_TYPES[match_type](matches, expected)), details
    except Exception as error:  # noqa: BLE001 - the check is the user's, and may hold anything.
        return False, details | {"error": f"{type(error).__name__}: {error}"}
