import csv
import io
import json

import pytest

from karenina import Benchmark
from karenina.exceptions import InputError
from karenina.schemas import Question, RegexRubricTrait, Rubric
from karenina.schemas.entities import DynamicRubric
from tests.support.result_rows import make_row
from tests.support.runs import sum_template
from tests.support.traits import every_trait

CITES = RegexRubricTrait(name="cites", description="Cites a source", pattern=r"\[\d\]")


@pytest.fixture
def bench():
    bench = Benchmark.create("quiz")
    a = {"keywords": ["sums", "easy"], "author": {"name": "Ada"}, "custom_metadata": {"level": 1, "Ref. no": "x"}}
    b = {"keywords": ["sums"], "finished": False, "custom_metadata": {"level": 2}}
    bench.add_questions(
        [
            {"id": "a", "question": "What is 1+1?", "raw_answer": "2", "answer_template": sum_template(2), **a},
            {"id": "b", "question": "What is 2+2?", "raw_answer": "4", **b},
            {"id": "c", "question": "Capital of Peru?", "raw_answer": "Lima", "sources": [{"name": "Atlas"}]},
        ]
    )
    bench.add_question_rubric_trait("c", CITES)
    return bench


def ids(questions):
    return "".join(question["id"] for question in questions)


def test_a_batch_is_all_or_nothing_and_positions_follow_removals(bench):
    with pytest.raises(InputError, match=r"no question was added.*questions\[1\].*raw_answer"):
        bench.add_questions([Question(question="Fine?", raw_answer="yes"), {"question": "No answer?"}])
    with pytest.raises(InputError, match="not found: 'z'"):
        bench.mark_unfinished_batch(["a", "z"])
    assert (ids(bench[:]), bench.get_finished_questions(ids_only=True)) == ("abc", ["a", "c"])
    bench.mark_finished_batch(["b"])
    bench.mark_unfinished("a")
    assert ids(bench.get_unfinished_questions()) == "a"
    assert (bench.remove_question("a"), bench.remove_question("a")) == (True, False)
    bench.add_question("Again?", "yes", question_id="a")
    assert (ids(bench[:]), bench[0]["id"]) == ("bca", "b")
    assert (bench.clear_questions(), bench[:], bench.is_empty) == (3, [], True)


def test_filters_searches_and_counts(bench):
    found = [
        (bench.filter_questions(finished=True, has_template=False), "c"),
        (bench.filter_questions(has_rubric=False, author="Ada"), "a"),
        (bench.filter_questions(custom_filter=lambda question: not question["finished"]), "b"),
        (bench.filter_by_metadata("keywords", "sums"), "ab"),
        (bench.filter_by_metadata("custom_metadata.Ref. no", "x"), "a"),
        (bench.filter_by_metadata("custom_metadata.level", {2, 3}, "in"), "b"),
        (bench.filter_by_metadata("sources.name", "tla", "contains"), "c"),
        (bench.filter_by_metadata("raw_answer", r"^\d$", "regex"), "ab"),
        (bench.filter_by_custom_metadata(level=2, other=[]), ""),
        (bench.filter_by_custom_metadata(match_all=False, level=2, other=[]), "b"),
        (bench.search_questions("1+1"), "a"),
        (bench.search_questions(["WHAT", "2"]), "b"),
        (bench.search_questions(["what", "Peru"], match_all=False, case_sensitive=True), "c"),
        (bench.search_questions("^(lima|easy)", fields=["raw_answer", "keywords"], regex=True), "ac"),
    ]
    assert [ids(questions) for questions, _ in found] == [expected for _, expected in found]
    assert bench.count_by_field("keywords") == {"sums": 2, "easy": 1, None: 1}
    assert bench.count_by_field("finished", bench.search_questions("what")) == {True: 1, False: 1}
    assert bench.count_by_field("author") == {None: 2, '{"name": "Ada"}': 1}


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda b: b.count_by_field("level"), "custom_metadata.level"),
        (lambda b: b.filter_by_metadata("id", "a", "fuzzy"), "match_mode"),
        (lambda b: b.search_questions("(", regex=True), "not a regular expression"),
        (lambda b: b.add_questions({"question": "One?"}), "use add_question"),
        (lambda b: b.update_question_metadata("a", level=3), "set_question_custom_property"),
        (lambda b: b.update_question_metadata("a", question=""), "question 'a', question"),
        (lambda b: b.set_question_author("a", "Ada"), "author"),
        (lambda b: b.set_question_custom_property("a", "when", object()), "cannot be saved"),
        (lambda b: b.set_custom_property("benchmark_format_version", 1), "file format"),
        (lambda b: b.apply_global_template("class Answer("), "line 1"),
    ],
)
def test_misuse_is_explained_and_changes_nothing(bench, misuse, message):
    before = bench.to_dict()
    with pytest.raises(InputError, match=message):
        misuse(bench)
    assert bench.to_dict() == before


def test_metadata_is_saved_and_a_clone_is_apart(bench, tmp_path):
    twin, before = bench.clone(), bench.to_dict()
    twin.update_question_metadata("b", question="What is 3+3?", raw_answer="6", keywords=None)
    twin.set_question_author("b", {"name": "Bo"})
    twin.set_question_sources("b", [{"name": "Primer"}])
    twin.set_question_custom_property("b", "tags", ("x",))
    twin.set_custom_property("licence", {"name": "CC0"})
    assert [twin.remove_question_custom_property("b", "level") for _ in range(2)] == [True, False]
    loaded = Benchmark.load(twin.save(tmp_path / "twin"))
    assert (loaded.to_dict(), bench.to_dict()) == (twin.to_dict(), before)
    about = loaded.get_question_metadata("b")
    assert (about["question"], about["custom_metadata"], about["has_template"]) == (
        "What is 3+3?",
        {"tags": ["x"]},
        False,
    )
    assert (loaded.get_question_author("b"), loaded.get_question_sources("b")) == ({"name": "Bo"}, [{"name": "Primer"}])
    assert (loaded.get_question_custom_property("b", "tags"), loaded.get_custom_property("licence")) == (
        ["x"],
        {"name": "CC0"},
    )
    assert (loaded.remove_custom_property("licence"), loaded.get_all_custom_properties()) == (True, {})


def test_readiness_names_each_obstacle(bench):
    bench.add_question("Broken?", "yes", "class Answer(BaseAnswer):\n    total: int = missing", "d")
    bench.set_global_dynamic_rubric(DynamicRubric.from_traits([CITES.model_copy(update={"summary": "citing"})]))
    found = bench.check_readiness()
    assert (found["missing_templates"], found["unfinished_questions"]) == (["b", "c"], ["b"])
    assert [problem[:12] for problem in found["template_errors"] + found["rubric_errors"]] == [
        "question 'd'",
        "question 'c'",
    ]
    assert (bench.validate_templates(), bench.validate_rubrics()) == (
        (False, found["template_errors"]),
        (False, found["rubric_errors"]),
    )
    counts = [bench.get_summary()[f"{name}_count"] for name in ("question", "finished", "has_template", "has_rubric")]
    assert (counts, found["ready_for_verification"]) == ([4, 3, 2, 1], False)
    assert bench.apply_global_template(sum_template(4)) == ["b", "c"]
    bench.add_global_rubric_trait(CITES)
    assert (bench.clear_global_rubric(), bench.clear_global_rubric(), bench.clear_all_rubrics()) == (True, False, 2)
    bench.remove_question("d")
    bench.mark_finished("b")
    assert bench.check_readiness()["ready_for_verification"]


def test_to_dict_is_json_that_add_questions_takes(bench):
    bench.set_question_rubric("a", Rubric.from_traits(every_trait()))
    questions, other = json.loads(json.dumps(bench.to_dict()))["questions"], Benchmark.create("other")
    other.add_questions(questions)
    assert other.to_dict()["questions"] == bench.to_dict()["questions"]


def test_csv_cells_stay_text(bench, tmp_path):
    bench.update_question_metadata(
        "b", question='=1+1,"\r\n\ud83d', raw_answer="-4", custom_metadata={"id": 0, "@x": [1]}
    )
    text = bench.to_csv(tmp_path / "quiz.csv")
    header, a, b, _ = csv.reader(io.StringIO(text))
    assert header[-4:] == ["level", "Ref. no", "custom_metadata.id", "'@x"]
    assert a == ["a", "What is 1+1?", "2", "sums, easy", "True", "True", "Ada", "", "1", "x", "", ""]
    assert (b[1:3], b[-2:]) == (["'=1+1,\"\r\n\\ud83d", "-4"], ["0", "[1]"])
    assert (tmp_path / "quiz.csv").read_bytes() == text.encode()


def test_stored_rows_are_cleared_by_question_and_run(bench):
    for name in ("one", "two"):
        bench.store_verification_results([make_row("a"), make_row("b")], name)
    assert (bench.clear_verification_results(["a"], "one"), len(bench.get_verification_results())) == (1, 3)
    assert (bench.clear_verification_results(), bench.get_verification_results()) == (3, {})


def test_what_is_out_of_scope_says_so(bench):
    for name in ("save_to_db", "load_from_db", "optimize"):
        for asked in (bench, Benchmark):
            with pytest.raises(AttributeError, match=f"{name} is out of scope"):
                getattr(asked, name)
    for asked in (bench, Benchmark):
        with pytest.raises(AttributeError, match="has no attribute 'sav'"):
            _ = asked.sav
