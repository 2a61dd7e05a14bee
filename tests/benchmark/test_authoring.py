import hashlib
import json
from pathlib import Path

import pytest

from karenina import Benchmark
from karenina.exceptions import InputError
from karenina.schemas.entities import BaseAnswer, DynamicRubric, Question, RegexRubricTrait, Rubric, VerifiedField
from karenina.schemas.primitives import NumericExact

TEMPLATE = """
class Answer(BaseAnswer):
    total: int = VerifiedField(description="The sum", ground_truth=5, verify_with=NumericExact())
"""


class Seven(BaseAnswer):
    total: int = VerifiedField(description="The sum", ground_truth=7, verify_with=NumericExact())


def trait(name):
    return RegexRubricTrait(name=name, pattern="x", summary="an x")


def rubric(*names, kind=Rubric):
    return kind.from_traits(map(trait, names))


@pytest.fixture
def bench():
    bench = Benchmark.create("Sums")
    bench.add_question("2 + 3?", "5", TEMPLATE, question_id="a")
    bench.add_question("3 + 4?", "7", question_id="b", finished=False)
    return bench


@pytest.fixture
def reloaded(tmp_path):
    return lambda bench: Benchmark.load(bench.save(tmp_path / "bench"))


def test_a_new_benchmark_is_empty():
    bench = Benchmark.create("New")
    assert (bench.description, bench.version, bench.creator) == ("", "0.1.0", "Karenina Benchmarking System")
    assert bench.id.startswith("urn:uuid:karenina-checkpoint-")
    assert (bench.is_empty, bench.is_complete, bench.get_progress(), len(bench)) == (True, False, 0, 0)


def test_create_and_load_give_the_subclass(bench, tmp_path):
    class Mine(Benchmark):
        pass

    assert type(Mine.create("New")) is type(Mine.load(bench.save(tmp_path / "b"))) is Mine


def test_details_can_be_set_and_are_saved(bench, reloaded):
    bench.name, bench.description, bench.version, bench.creator, bench.id = list("ndvci")
    again = reloaded(bench)
    assert [again.name, again.description, again.version, again.creator, again.id] == list("ndvci")


@pytest.mark.parametrize(("detail", "value"), [("name", ""), ("name", None), ("version", 1.0)])
def test_a_detail_that_would_not_load_again_is_refused(detail, value):
    with pytest.raises(InputError, match=f"benchmark's {detail}"):
        Benchmark(**{"name": "B", detail: value})


def test_a_person_as_creator_reads_as_the_name(bench, tmp_path):
    path = Path(bench.save(tmp_path / "b"))
    path.write_text(json.dumps(json.loads(path.read_text()) | {"creator": {"@type": "Person", "name": "Ann"}}))
    assert Benchmark.load(path).creator == "Ann"


def test_the_workspace_root_is_not_saved(bench, tmp_path):
    bench.set_workspace_root("tasks")
    path = bench.save(tmp_path / "b")
    assert bench.workspace_root == Path("tasks")
    assert Benchmark.load(path).workspace_root is None
    assert Benchmark.load(path, workspace_root=tmp_path).workspace_root == tmp_path


def test_a_question_comes_back_as_it_was_added(bench, reloaded):
    given = {
        "question": "Où \ud83d?",
        "raw_answer": "",
        "answer_template": TEMPLATE,
        "author": {"name": "Ann"},
        "sources": [{"url": "https://example.org"}],
        "custom_metadata": {"level": [1]},
        "few_shot_examples": [{"question": "1 + 1?", "answer": "2"}],
        "answer_notes": "Any unit",
    }
    question_id = bench.add_question(**given)
    found = reloaded(bench).get_question(question_id)
    assert found.pop("date_created") <= found.pop("date_modified")
    assert found == given | {"id": question_id, "question_rubric": None, "keywords": [], "workspace_path": None}


def test_a_dict_holds_the_arguments(bench):
    bench.add_question({"question": "1 + 1?", "raw_answer": "2", "question_id": "c", "finished": False})
    assert (bench["c"]["raw_answer"], bench.finished_count) == ("2", 1)


def test_questions_can_be_copied_between_benchmarks(bench):
    bench.set_question_rubric("a", rubric("r"))
    other = Benchmark("Copy")
    for question in bench:
        other.add_question(question)
    assert list(other) == list(bench)
    assert not other.has_template("b")


def test_a_question_object_brings_its_hash_and_fields(bench):
    question = Question(
        question="1 + 1?",
        raw_answer="2",
        keywords=["easy"],
        workspace_path="w",
        answer_notes="Its own",
        question_rubric=rubric("r"),
        question_dynamic_rubric=rubric("d", kind=DynamicRubric),
    )
    question_id = bench.add_question(question, answer_template=TEMPLATE, answer_notes="Given")
    found = bench[question_id]
    assert question_id == hashlib.md5(b"1 + 1?").hexdigest()
    assert (found["keywords"], found["workspace_path"], found["answer_notes"]) == (["easy"], "w", "Given")
    assert bench.get_question_rubric(question_id) == rubric("r")
    assert bench.get_question_dynamic_rubric(question_id) == rubric("d", kind=DynamicRubric)
    with pytest.raises(ValueError, match="already exists"):
        bench.add_question(question)
    assert bench.add_question(question, question_id="mine") == "mine"


def test_repeated_text_gets_numbered_ids_also_after_loading(bench, reloaded):
    first, second = bench.add_question("Again?", "Yes"), bench.add_question("Again?", "Yes")
    assert (second, reloaded(bench).add_question("Again?", "Yes")) == (f"{first}-1", f"{first}-2")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"raw_answer": None}, '"raw_answer" is missing'),
        ({"raw_answer": 5}, "raw_answer: Input should be a valid string"),
        ({"question": ""}, "question: cannot be empty"),
        ({"question": {"question": "Q", "autor": {}}}, 'Did you mean "author"'),
        ({"question_id": "a"}, "'a' already exists"),
        ({"question_id": "c", "answer_template": "class Answer("}, "question 'c': "),
        ({"answer_template": dict}, "source or a subclass of BaseAnswer"),
        ({"few_shot_examples": [{"question": "Q"}]}, r"few_shot_examples\[0\]"),
    ],
)
def test_a_bad_question_is_refused_and_not_added(bench, arguments, message):
    with pytest.raises(InputError, match=message):
        bench.add_question(**{"question": "Q", "raw_answer": "A"} | arguments)
    assert bench.get_question_ids() == ["a", "b"]


def test_what_goes_in_and_comes_out_is_a_copy(bench):
    metadata, given = {"tags": ["x"]}, rubric("r")
    bench.add_question("Q", "A", question_id="c", custom_metadata=metadata)
    bench.set_global_rubric(given)
    for held in (metadata["tags"], bench["c"]["custom_metadata"]["tags"], given.regex_traits):
        held.clear()
    bench.get_global_rubric().regex_traits.clear()
    assert (bench["c"]["custom_metadata"], bench.get_global_rubric()) == ({"tags": ["x"]}, rubric("r"))


def test_a_benchmark_is_a_sequence_of_questions(bench, reloaded):
    bench = reloaded(bench)
    bench.add_question("Q", "A", question_id="c")
    assert [question["id"] for question in bench] == bench.get_all_questions(ids_only=True) == ["a", "b", "c"]
    assert [bench["a"], bench[1], bench[-1]] == bench[:] == bench.get_all_questions()
    assert ("a" in bench, "z" in bench, len(bench), bench.question_count) == (True, False, 3, 3)
    with pytest.raises(IndexError):
        bench[3]


def test_an_unknown_id_is_a_value_error(bench):
    for use in (bench.get_question, bench.get_template, bench.get_question_rubric, bench.__getitem__):
        with pytest.raises(ValueError, match="not found: 'z'"):
            use("z")


def test_progress_counts_finished_questions(bench):
    assert (bench.finished_count, bench.get_progress(), bench.is_complete, bench.is_empty) == (1, 50, False, False)
    assert repr(bench) == "<Benchmark 'Sums' 0.1.0: 1 of 2 finished>"
    done = Benchmark("Done")
    done.add_question("Q", "A")
    assert done.is_complete


def test_the_placeholder_is_no_template(bench, reloaded):
    bench = reloaded(bench)
    assert [bench.has_template(question_id) for question_id in "abz"] == [True, False, False]
    assert bench.get_template("a") == TEMPLATE
    with pytest.raises(ValueError, match="has no template"):
        bench.get_template("b")


def test_a_class_is_stored_as_its_source(bench):
    before = bench["b"]["date_modified"]
    bench.update_template("b", Seven)
    bench.add_question("Q", "A", Seven, question_id="c")
    assert bench.get_template("b") == bench.get_template("c")
    assert "ground_truth=7" in bench.get_template("b")
    assert bench["b"]["date_modified"] > before


def test_a_class_without_source_is_refused(bench):
    with pytest.raises(InputError, match="capture_answer_source"):
        bench.add_answer_template("b", type("Made", (BaseAnswer,), {"__module__": "nowhere"}))


@pytest.mark.parametrize("source", ["", "class Answer(", "class Answer(BaseAnswer):\n    total: int = missing"])
def test_an_invalid_template_does_not_replace_the_old_one(bench, source):
    with pytest.raises(ValueError, match="question 'a'"):
        bench.add_answer_template("a", source)
    assert bench.get_template("a") == TEMPLATE


def test_only_validating_runs_a_template(bench, reloaded, tmp_path):
    mark = tmp_path / "ran"
    bench.add_question("Q", "A", f"open({str(mark)!r}, 'w').close()\n{TEMPLATE}", question_id="c")
    bench = reloaded(bench)
    assert bench.has_template("c")
    assert len(bench.get_finished_templates()) == 2
    assert not mark.exists()
    assert bench.validate() == (True, "Benchmark is valid")
    assert mark.exists()


def test_validate_reports_problems_together(bench):
    bench.set_global_rubric(rubric("r"))
    bench.set_question_rubric("a", rubric("r"))
    bench.set_question_dynamic_rubric("b", rubric("r", kind=DynamicRubric))
    for number in range(10):
        bench.add_question("Q", "A", TEMPLATE.replace("5", "five"), question_id=f"c{number}")
    ok, message = bench.validate()
    lines = message.splitlines()
    assert not ok
    assert lines[0].startswith("question 'a': the trait name 'r' is in both the global")
    assert lines[1].startswith("question 'b': the trait name 'r' is in both a rubric and a dynamic")
    assert lines[2].startswith("question 'c0': ")
    assert "five" in lines[2]
    assert lines[-1] == "and 2 more problems"


def test_finished_templates_keep_the_benchmarks_order(bench):
    bench.add_question("Long " * 30, "A", TEMPLATE, question_id="c")
    bench.set_question_rubric("a", rubric("r"))
    first, last = bench.get_finished_templates({"c", "b", "a"})
    assert (first.question_id, first.raw_answer, first.template_code) == ("a", "5", TEMPLATE)
    assert Rubric.model_validate(first.question_rubric) == rubric("r")
    assert last.question_preview == "Long " * 20 + "..."
    assert bench.get_finished_templates(["c"]) == [last]
    assert bench.get_finished_templates([]) == []


def test_rubrics_are_replaced_and_traits_appended(bench, reloaded):
    bench.add_global_rubric_trait(trait("old"))
    bench.set_global_rubric(rubric("g"))
    bench.add_global_rubric_trait(trait("h"))
    bench.add_question_rubric_trait("a", trait("p"))
    bench.add_question_rubric_trait("a", trait("q"))
    again = reloaded(bench)
    assert (again.get_global_rubric(), again.get_question_rubric("a")) == (rubric("g", "h"), rubric("p", "q"))
    assert again.get_question_rubric("b") is None
    with pytest.raises(InputError, match="duplicate trait name 'g'"):
        bench.add_global_rubric_trait(trait("g"))


@pytest.mark.parametrize("nothing", [None, Rubric()])
def test_a_rubric_can_be_removed(bench, nothing):
    bench.set_global_rubric(rubric("g"))
    bench.set_global_rubric(nothing)
    assert bench.get_global_rubric() is None


def test_dynamic_rubrics_outlast_reading_and_setting_the_static_ones(bench, reloaded):
    general, own = rubric("d", kind=DynamicRubric), rubric("e", kind=DynamicRubric)
    bench.set_global_dynamic_rubric(general)
    bench.set_question_dynamic_rubric("a", own)
    for _ in range(2):
        bench.set_global_rubric(rubric("g"))
        bench.set_question_rubric("a", rubric("p"))
        bench = reloaded(bench)
        assert (bench.get_global_dynamic_rubric(), bench.get_question_dynamic_rubric("a")) == (general, own)


def test_a_dynamic_rubric_is_not_taken_for_a_static_one(bench):
    with pytest.raises(InputError, match="expected a Rubric or None, not a DynamicRubric"):
        bench.set_global_rubric(rubric("d", kind=DynamicRubric))


def test_questions_cannot_join_scenarios(bench, tmp_path):
    path = Path(bench.save(tmp_path / "b"))
    path.write_text(json.dumps(json.loads(path.read_text()) | {"dataFeedElement": [], "hasPart": [{"name": "s"}]}))
    with pytest.raises(InputError, match="holds scenarios"):
        Benchmark.load(path).add_question("Q", "A")


@pytest.mark.parametrize(("name", "count", "finished"), [("basic", 4, 3), ("full", 6, 6), ("scenario", 1, 0)])
def test_the_samples_are_valid(samples, name, count, finished):
    bench = Benchmark.load(samples / f"{name}.jsonld")
    assert (len(bench), bench.finished_count, bench.validate()) == (count, finished, (True, "Benchmark is valid"))
