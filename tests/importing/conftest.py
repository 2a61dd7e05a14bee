import csv

import pytest

from karenina.grading.templates.template import compile_template
from karenina.importing import import_table


class Sheet:
    """Rows, imported from a CSV file. `passes` runs a row's template on what a judge read."""

    def __init__(self, path, rows, header=("question", "answer"), **options):
        with path.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([header, *rows])
        self.benchmark = import_table(path, **options)
        self.questions = [self.benchmark.get_question(name) for name in self.benchmark.get_question_ids()]
        self.templates = [compile_template(question["answer_template"]) for question in self.questions]
        self.truths = [template.ground_truth()["answer"] for template in self.templates]

    def passes(self, value, at=0):
        template = self.templates[at]
        verdict = template.verify(template.read({"answer": value}), "")
        assert verdict.error is None
        return verdict.passed


@pytest.fixture(scope="session")
def sheet(tmp_path_factory):
    path = tmp_path_factory.mktemp("sheets") / "t.csv"
    return lambda *rows, **options: Sheet(path, rows, **options)


@pytest.fixture(scope="session")
def column(sheet):
    return lambda *answers, **options: sheet(*((f"Q{n}?", text) for n, text in enumerate(answers)), **options)
