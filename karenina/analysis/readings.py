"""The answer that a wrong row gave, as far as its fields tell."""

from collections.abc import Mapping
from typing import Any

from karenina.schemas.results.contents import fields_read
from karenina.schemas.text import to_json

_LONGEST = 300
_TRUTHS = {"yes": True, "y": True, "true": True, "no": False, "n": False, "false": False}


def wrong_answer(
    parsed: Mapping[str, Any] | None,
    truths: Mapping[str, Any],
    results: Mapping[str, Any] | None,
    expected: str | None,
) -> str | None:
    """The values that differ from the ground truth. None if no field says what was answered instead.

    A yes-or-no field is a check on the answer, such as "names the right gene", which any wrong answer fails alike. It
    is the answer itself only where the `expected` answer is that field's yes or no.
    """
    fields = fields_read(parsed)
    checks = [name for name, value in fields.items() if _is_yes_or_no(value)]
    truth = _TRUTHS.get((expected or "").strip(" .\n").casefold())
    if len(checks) == 1 and truth is not None and truths.get(checks[0], truth) in (truth, expected):
        checks = []
    values = {name: value for name, value in fields.items() if name not in checks}
    wrong = {
        name: value
        for name, value in values.items()
        if value not in (None, "", [], {})
        and not (results.get(name) if results is not None else name in truths and truths[name] == value)
    }
    if not wrong:
        return None
    value = next(iter(wrong.values())) if len(values) == 1 else wrong
    value = int(value) if isinstance(value, float) and value.is_integer() else value
    return (value if isinstance(value, str) else to_json(value).decode())[:_LONGEST]


def _is_yes_or_no(value: object) -> bool:
    parts = list(value.values()) if isinstance(value, dict) else value if isinstance(value, list) else [value]
    return bool(parts) and all(isinstance(part, bool) for part in parts)
