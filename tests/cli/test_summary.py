"""The summary of a run whose rows are made to order."""

from types import SimpleNamespace

from karenina.cli.status import show_tally
from karenina.cli.terminal import out
from karenina.schemas.run import Grid
from karenina.storage.index import Tally
from karenina.storage.rows import RowSummary, read_summary
from tests.support.result_rows import make_row


def summary(rows, kept=(), mode="template_only"):
    grid = Grid(*(list(dict.fromkeys(row.task_key[part] for row in rows)) for part in range(3)), 1)
    tally = Tally(grid)
    for row in rows:
        tally.add_row(grid.find_triple(row.task_key), read_summary(row.to_line(), RowSummary))
    for row in kept:
        tally.keep_row(read_summary(row.to_line(), RowSummary))
    models = {model.canonical_key: model for row in rows for model in (row.metadata.answering, row.metadata.parsing)}
    models = [SimpleNamespace(identity=model) for model in models.values()]
    config = SimpleNamespace(evaluation_mode=mode, stops_early=False)
    setup = SimpleNamespace(models=models, config=config, extension=None)
    with out.capture() as said:
        show_tally(SimpleNamespace(setup=setup, state=SimpleNamespace(has_scenarios=False)), tally)
    return [" ".join(line.split()) for line in said.get().splitlines() if line]


def test_unscored_and_pending_rows_give_a_range():
    rows = [make_row(f"q{n}", failure=failure) for n, failure in enumerate([None, "content", "parsing", "timeout"])]
    assert summary([*rows, *(make_row(f"q{n}", answerer="large") for n in range(4))]) == [
        "answerer judge passed wrong unscored pending pass rate 95% CI range",
        "small strict 1 1 1 1 50.0% 9.5-90.5 25.0-75.0",
        "large strict 4 0 0 0 100.0% 51.0-100.0",
        "A range is the rate if all unscored and pending rows were wrong, up to the rate if they all passed.",
    ]


def test_each_answerers_causes_are_counted_once_an_answer():
    def rows(answerer, *causes):
        about = {"answerer": answerer, "failure": "content"}
        return [
            make_row(f"q{n}", judge=judge, details=cause and {"cause": cause}, **about)
            for n, cause in enumerate(causes)
            for judge in "jk"
        ]

    assert summary(rows("a", "spent_tokens", "empty", "spent_tokens", None), rows("b", "timeout", "refusal"))[5:] == [
        "b gave no answer 2 times, which counts as wrong: 1 refused, 1 out of time.",
        "a gave no answer 3 times, which counts as wrong: 1 empty, 2 out of tokens.",
    ]
    assert summary(rows("a", "empty"))[3:] == ["a gave no answer 1 time, which counts as wrong: 1 empty."]


def test_a_rubric_alone_has_no_rate_and_no_range():
    about = {"verify_result": None, "metadata": {"evaluation_mode": "rubric_only"}}
    rows = [make_row(f"q{n}", failure=failure, **about) for n, failure in enumerate([None, "abstention", "timeout"])]
    assert summary(rows, mode="rubric_only") == [
        "answerer judge scored failed a check unscored pending",
        "small strict 1 1 0 1",
    ]
