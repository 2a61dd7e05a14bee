"""Templates that a model drafts, questions from named columns, and rubrics over stored rows."""

import ast
import json
import threading
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from karenina import Benchmark
from karenina.benchmark import evaluate_rubric_on_results
from karenina.benchmark.authoring.answers import generate_answer_template
from karenina.benchmark.authoring.questions import extract_questions_from_file
from karenina.exceptions import InputError, KareninaError
from karenina.grading.drafts import Part, checked, source_of_draft
from karenina.grading.template import compile_template
from karenina.schemas import LLMRubricTrait, ModelConfig, RegexRubricTrait, Rubric
from karenina.schemas.entities.question import Question
from tests.support.model_server import in_turn, status, text
from tests.support.runs import QUICK_RETRIES, config, model, sum_template, sums
from tests.support.scenarios import holding, pushback

pytestmark = pytest.mark.usefixtures("folder")

QUESTION, REFERENCE = "Who painted it, when, in which colours, and is it signed?", "Vermeer, 1665, blue and gold. Yes"
PARTS = [
    ("painter", "Who painted it?", "Vermeer"),
    ("year", "When was it painted?", "1665"),
    ("colours", "Which colours has it?", "blue", "gold"),
    ("signed", "Is it signed, yes or no?", "Yes"),
]


def parts(*rows):
    return [Part(name=name, question=question, values=values) for name, question, *values in rows]


def reply(*rows):
    return text({"parts": [part.model_dump() for part in parts(*rows)]})


def by_house(call):
    number = call.prompt.partition("House ")[2].split()[0]
    return reply(("owner", "Who owns it?", "Ada"), ("rooms", "How many rooms has it?", f"{number}0"))


def houses(count=3):
    benchmark = Benchmark.create("my houses")
    for n in range(1, count + 1):
        benchmark.add_question(f"Who owns House {n} and how large is it?", f"Ada, {n}0 rooms", question_id=f"h{n}")
    benchmark.save("houses.jsonld")
    return benchmark


def writer(server, **settings):
    return ModelConfig(**model(server, "writer", retry_policy=QUICK_RETRIES, **settings))


class TestDrafts:
    @pytest.mark.parametrize(
        ("change", "passes"),
        [
            ({}, True),
            ({"painter": "Johannes Vermeer", "colours": ["Gold", "Blue"], "year": "1,665"}, True),
            ({"painter": "Rembrandt"}, False),
            ({"year": "1666"}, False),
            ({"year": None}, False),
            ({"colours": ["blue"]}, False),
            ({"signed": False}, False),
        ],
    )
    def test_every_part_must_be_right_in_any_spelling(self, change, passes):
        template = compile_template(source_of_draft(checked(parts(*PARTS), QUESTION, REFERENCE)))
        read = {"painter": "Vermeer", "year": "1665", "colours": ["blue", "gold"], "signed": True} | change
        assert template.verify(template.read(read), "").passed is passes

    @pytest.mark.parametrize(
        ("rows", "problem"),
        [
            ([], "from 1 to 8"),
            ([("painter", "Who painted it?", "Rembrandt")], "not in the response"),
            ([("painter", "Was it Vermeer?", "Vermeer")], "give no value away"),
            ([("is_vermeer", "Who painted it?", "Vermeer")], "give no value away"),
            ([PARTS[0], ("year", "When did Vermeer paint it?", "1665")], "give no value away"),
            ([PARTS[0], ("year", "Who painted it?", "1665")], "a question of its own"),
            ([("painter", "Who painted it?", " ")], "not in the response"),
        ],
    )
    def test_a_draft_that_does_not_hold_is_refused(self, rows, problem):
        with pytest.raises(ValueError, match=problem):
            checked(parts(*rows), QUESTION, REFERENCE)

    @pytest.mark.parametrize(
        ("question", "reference", "row", "problem"),
        [
            ("Who wrote it?", "Ada", ("author", "Who wrote it? The answer is Ada.", "Ada"), "give no value away"),
            ("Is it Rome or Oslo?", "Oslo", ("city", "Does it say Oslo or not?", "Oslo"), "give no value away"),
            ("When?", "1818", ("year1818", "When was it?", "1818"), "give no value away"),
            ("How many?", "2.5 million people", ("count", "How many?", "2.5"), "piece of a number"),
            ("How tall?", "8,849 metres, in Nepal", ("height", "How tall?", "8,849"), "lacks its unit"),
            ("How cold?", "-89.2 °C", ("cold", "How cold?", "89.2"), "piece of a number|not in the response"),
            ("Who won?", "Spain beat Italy", ("teams", "Who won, and who lost?", "Spain", "Italy"), "two facts"),
            ("List them in order.", "Mars, Venus", ("planets", "Which planets?", "Mars", "Venus"), "order counts"),
        ],
    )
    def test_a_draft_that_would_misgrade_is_refused(self, question, reference, row, problem):
        with pytest.raises(ValueError, match=problem):
            checked(parts(row), question, reference)

    @pytest.mark.parametrize(
        ("reference", "value"),
        [
            ("2.5 million people", "2.5 million"),
            ("From 1914-1918", "1918"),
            ("On 20 July 1969", "1969"),
            ("On 1969-07-20", "1969"),
            ("It has eight", "8"),
            ("It is 8,849 metres", "8,849 metres"),
            ("Apollo 11, in 1969", "Apollo 11"),
        ],
    )
    def test_a_whole_number_is_taken(self, reference, value):
        assert checked(parts(("fact", "What is it?", value)), "What?", reference)

    def test_a_list_keeps_the_order_that_is_asked_for(self):
        draft = checked(parts(("planets", "Which, in order?", "Mars", "Venus")), "List them in order.", "Mars, Venus")
        template = compile_template(source_of_draft(draft))
        readings = ({"planets": planets} for planets in (["Mars", "Venus"], ["Venus", "Mars"]))
        assert [template.verify(template.read(read), "").passed for read in readings] == [True, False]

    def test_a_question_may_name_its_choices(self):
        draft = parts(("larger", "Is Mars or Venus larger?", "Venus"))
        assert checked(draft, "Which is larger, Mars or Venus?", "Venus") == draft

    @given(
        st.lists(
            st.tuples(
                st.text() | st.sampled_from(["id", "str", "class", "verify", "model_config", "copy", "a", "part_2_a"]),
                st.text().map("Why {}?".format),
                st.text() | st.just("'); import os #"),
            ),
            min_size=1,
            max_size=4,
        )
    )
    def test_no_text_of_the_models_becomes_code(self, rows):
        source = source_of_draft(parts(*rows))
        calls = [node.func.id for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call)]
        assert sorted(calls) == ["AnswerMatch"] * len(rows) + ["VerifiedField"] * len(rows)
        assert len(compile_template(source).judge_schema()["properties"]) == len(rows)


class TestGenerating:
    def test_the_model_is_told_what_to_mend(self, server):
        server.script = in_turn(reply(("painter", "Was it Vermeer?", "Vermeer")), reply(*PARTS))
        question = Question(question=QUESTION, raw_answer=REFERENCE, answer_notes="Any first name will do.")
        source = generate_answer_template(question, "writer", interface="openai_endpoint", endpoint_base_url=server.url)
        assert source == source_of_draft(parts(*PARTS))
        first, second = server.requests
        assert ("Any first name" in first.prompt, "give no value away" in second.prompt) == (True, True)

    def test_a_model_that_never_mends_it_gives_a_reason(self, server):
        server.script = lambda _: reply(("painter", "Who?", "Rembrandt"))
        with pytest.raises(KareninaError, match='"Rembrandt" is not in the response'):
            generate_answer_template(Question(question=QUESTION, raw_answer=REFERENCE), config=writer(server))

    def test_records_and_events(self, server):
        benchmark, events = houses(), []
        benchmark.add_answer_template("h1", sum_template(1))
        server.script = lambda call: status(503) if "House 3" in call.prompt else by_house(call)
        records = benchmark.generate_templates(["h1", "h2", "h3"], writer(server), progress_callback=events.append)
        assert [(one["success"], one["skipped"]) for one in records.values()] == [
            (True, True),
            (True, False),
            (False, False),
        ]
        assert records["h2"]["template_code"] == benchmark.get_template("h2")
        assert ("503" in records["h3"]["error"], benchmark.has_template("h3")) == (True, False)
        assert [event.event for event in events] == [
            *("job_started", "task_completed", "task_started", "task_started"),
            *("task_completed", "task_failed", "job_completed"),
        ]
        assert (events[-1].successful_count, events[-1].failed_count, events[-1].percentage) == (2, 1, 100)
        assert benchmark.generate_template_for_question("h2", writer(server))["skipped"]

    def test_an_unknown_id_costs_nothing(self, server):
        with pytest.raises(ValueError, match="not found"):
            houses().generate_templates(["h1", "nope"], writer(server))
        assert server.calls() == 0

    def test_a_cancelled_job_goes_on_from_its_backup_but_not_for_a_corrected_answer(self, server):
        server.script, cancel = by_house, threading.Event()

        def stop_at_two(event):
            if event.processed_count == 2:
                cancel.set()

        done = houses().generate_all_templates(writer(server), progress_callback=stop_at_two, cancel_event=cancel)
        assert (list(done), server.calls()) == (["h1", "h2"], 2)
        with Path("my_houses_templates_backup.jsonl").open("a") as file:
            file.write('{"torn')
        benchmark = houses()
        benchmark.update_question_metadata("h1", raw_answer="Ada has 10 rooms")
        assert all(record["success"] for record in benchmark.generate_all_templates(writer(server)).values())
        assert (server.calls(), benchmark.generate_all_templates(writer(server))) == (4, {})
        assert len(houses().generate_all_templates(writer(server))) == 3
        assert server.calls() == 4

    def test_another_file_is_never_taken_for_the_backup(self, server):
        benchmark = houses()
        before = Path("houses.jsonld").read_bytes()
        with pytest.raises(InputError, match="not a backup"):
            benchmark.generate_all_templates(writer(server), backup_path="houses.jsonld")
        assert (Path("houses.jsonld").read_bytes(), server.calls()) == (before, 0)

    def test_the_budget_stops_it(self, server):
        server.script, dear = by_house, writer(server, input_price=1000, output_price=1000)
        records = houses(9).generate_all_templates(dear, max_cost=0.4)
        made = [record for record in records.values() if record["success"]]
        assert (0 < len(made) == server.calls() < 9, "budget" in records["h9"]["error"]) == (True, True)

    def test_templates_move_between_benchmarks(self):
        sums(3).export_generated_templates("templates.json")
        other = sums(1)
        other.add_question("What is 1 plus 1?", "2", question_id="q1")
        assert other.import_generated_templates("templates.json") == {"q0": False, "q1": True, "q2": False}
        assert other.import_generated_templates("templates.json", force_overwrite=True)["q0"]
        assert other.get_template("q1") == sum_template(2)


def test_questions_come_from_named_columns_as_they_were_typed():
    Path("q.csv").write_text("Q,A,By,Tags,More,Link,Level\n Agent? ,007,Ada,b; a,a,http://x,3\nSodium?,NA\nBlank?,\n")
    first, second = extract_questions_from_file(
        "q.csv",
        "Q",
        "A",
        author_name_column="By",
        author_email_column="Absent",
        url_column="Link",
        keywords_columns=[{"column": "Tags", "separator": ";"}, {"column": "More"}],
        custom_metadata_columns=["Level"],
    )
    assert (first.question, first.raw_answer, first.keywords, second.raw_answer) == ("Agent?", "007", ["a", "b"], "NA")
    assert (first.author, second.author) == ({"@type": "Person", "name": "Ada"}, None)
    assert first.custom_metadata == {"url": "http://x", "Level": "3"}
    with pytest.raises(ValueError, match="has no column"):
        extract_questions_from_file("q.csv", "Q", "Gold")


def test_a_rubric_scores_each_stored_answer_once(server):
    results = sums(3).run_verification(config(server, judges=("judge", "judge-2")))
    before, server.requests = json.dumps([row.model_dump(mode="json") for row in results]), []
    traits = [RegexRubricTrait(name="two", pattern="is 2"), LLMRubricTrait(name="clear", kind="boolean")]
    judge, rubric = ModelConfig(**model(server, "judge")), Rubric.from_traits(traits)
    judgments = list(evaluate_rubric_on_results(results, rubric, judge))
    assert [(one.key.question_id, one.scores, len(one.sibling_keys), one.error) for one in judgments] == [
        (f"q{n}", {"two": n == 1, "clear": True}, 2, None) for n in range(3)
    ]
    assert (server.calls(), json.dumps([row.model_dump(mode="json") for row in results])) == (3, before)
    hooked = evaluate_rubric_on_results(
        results,
        rubric,
        judge,
        row_filter=lambda row: row.metadata.question_id != "q1",
        text_selector=lambda row: "It is 2." if row.metadata.question_id == "q0" else None,
        rubric_factory=lambda _: Rubric.from_traits(traits[:1]),
        collapse_parser_siblings=False,
    )
    assert [one.error or one.scores for one in hooked] == [{"two": True}] * 2 + ["the row has no text to score"] * 2


def test_a_rubric_scores_each_turn_in_its_conversation_and_says_what_it_could_not_score(server):
    server.script = lambda call: text("The sum is 8.") if call.model == "adder" else None
    results = holding(pushback()).run_verification(config(server))
    server.requests, server.script = [], lambda call: text("No JSON.") if "Really?" in call.prompt else None
    rubric = Rubric.from_traits([LLMRubricTrait(name="clear", kind="boolean")])
    judgments = evaluate_rubric_on_results(results, rubric, ModelConfig(**model(server, "judge")))
    assert [one.error or one.scores for one in judgments] == [{"clear": True}] * 2 + [
        "the judge gave no score for clear"
    ]
    assert all("What is 7 plus 1?" in call.prompt for call in server.requests)
