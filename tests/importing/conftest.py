import csv

import pytest

from karenina.grading.template import compile_template
from karenina.importing import import_table
from karenina.schemas.primitives.comparisons import as_reply


def value_of(template):
    """A number or a date as it was understood, and any other ground truth as it is."""
    _, match, truth = template.one_answer()
    expected = match.expected(truth)
    return float(expected.value) if match.kind == "number" else str(expected) if match.kind == "date" else truth


class Sheet:
    """Rows, imported from a CSV file. `passes` says whether code passes a reply to one of them."""

    def __init__(self, path, rows, header=("question", "answer"), **options):
        with path.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([header, *rows])
        self.benchmark = import_table(path, **options)
        self.questions = [self.benchmark.get_question(name) for name in self.benchmark.get_question_ids()]
        self.templates = [compile_template(question["answer_template"]) for question in self.questions]
        self.truths = [template.ground_truth()["answer"] for template in self.templates]
        self.kinds = [template.one_answer()[1].kind for template in self.templates]
        self.values = list(map(value_of, self.templates))

    def passes(self, value, at=0):
        _, match, truth = self.templates[at].one_answer()
        return bool(match.expected(truth, self.questions[at]["question"]).read(as_reply(value)).verdict)


@pytest.fixture(scope="session")
def sheet(tmp_path_factory):
    path = tmp_path_factory.mktemp("sheets") / "t.csv"
    return lambda *rows, **options: Sheet(path, rows, **options)


@pytest.fixture(scope="session")
def column(sheet):
    return lambda *answers, **options: sheet(*((f"Q{n}?", text) for n, text in enumerate(answers)), **options)
