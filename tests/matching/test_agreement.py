"""How often code alone agrees with the labels of real answers. docs/accuracy.md describes the sets."""

import json

import pytest

from karenina.matching import MatchRules, expected_answer

# The least agreement, and the most of the wrong answers that may pass, in percent.
FLOORS = {
    "evouna_nq": (90, 1.5),
    "evouna_tq": (91, 4),
    "nq301": (78, 5),
    "efficientqa": (86, 2),
    "sentences": (86, 6),
    "math": (98, 1),
    "math_verify": (95, 8),
    "gsm8k": (100, 0),
    "probes": (93, 7),
    "helpdesk": (86, 25),
    "hedges": (100, 0),
}


@pytest.mark.parametrize("name", FLOORS)
def test_code_agrees_with_the_labels(samples, name):
    with (samples / "labelled" / f"{name}.jsonl").open(encoding="utf-8") as lines:
        rows = list(map(json.loads, lines))
    expected = [expected_answer(row["answers"], row["question"], MatchRules("any-of")) for row in rows]
    pairs = [(each.read(row["candidate"]).verdict, row["correct"]) for each, row in zip(expected, rows, strict=True)]
    agreement = 100 * sum(verdict == label for verdict, label in pairs) / len(pairs)
    false_passes = 100 * pairs.count((True, False)) / sum(not label for _, label in pairs)
    assert agreement >= FLOORS[name][0]
    assert false_passes <= FLOORS[name][1]
