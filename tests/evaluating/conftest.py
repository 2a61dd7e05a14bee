from pathlib import Path

import pytest


@pytest.fixture
def quiz(folder):
    """Four sums, in quiz.csv."""
    Path("quiz.csv").write_text(
        "question,answer,topic\n" + "".join(f"What is {n} plus 1?,{n + 1},t{n}\n" for n in range(4))
    )
    return "quiz.csv"
