import re
from pathlib import Path

import pytest

from karenina.grading.template import compile_template

PAGE = Path(__file__).parents[3] / "docs/benchmarks.md"
TEMPLATES = re.findall(r"```python\n(from karenina\.schemas.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize(
    ("index", "fields", "trace"),
    [(0, {"city": "Lima"}, "Lima [1]"), (1, {"symbol": "W"}, ""), (2, {"factors": [13, 7]}, "7 x 13 = 91")],
)
def test_the_manuals_templates_pass_a_right_answer(index, fields, trace):
    template = compile_template(TEMPLATES[index])
    assert template.verify(template.read(fields, "q"), trace).passed
