"""Imported answers, graded in steps, with judges that are good, weak and absent."""

import json
import re
import shlex
from pathlib import Path

import pytest

from karenina import Benchmark
from karenina.exceptions import InputError
from karenina.importing import import_table
from karenina.schemas import LLMRubricTrait, RegexRubricTrait, Rubric
from tests.support.model_server import hang, text
from tests.support.runs import config, karenina, model, preset, rows, sums

pytestmark = pytest.mark.usefixtures("folder")

SAME = {("Netherlands", "Holland"), ("Air scatters blue light more than red light", "Rayleigh scattering does it.")}


def part(request, label):
    found = re.search(rf"<{label}-\w+>\n(.*?)\n</{label}-", request.prompt, re.DOTALL)
    return found and found[1]


class Quiz:
    """Rows of a question, its answer and the reply. `reads` gives the judge's reading of a reply."""

    def __init__(self, server, *quiz, reads=None, says_same=lambda *pair: pair in SAME, **options):
        self.server, self.replies = server, {question: reply for question, _, reply in quiz}
        self.reads, self.says_same = reads or {}, says_same
        records = ({"id": n, "question": question, "answer": answer} for n, (question, answer, _) in enumerate(quiz))
        Path("quiz.jsonl").write_text("\n".join(map(json.dumps, records)))
        self.benchmark = import_table("quiz.jsonl", **options)
        server.script = self.script

    def script(self, request):
        if request.model == "adder":
            return text(self.replies[request.body["messages"][-1]["content"]])
        if reference := part(request, "reference"):
            return text({"answer": self.says_same(reference, part(request, "response"))})
        reading = self.reads.get(response := part(request, "response"), response)
        return reading if hasattr(reading, "finish") else text({"answer": reading})

    def run(self, judges=("judge",), **settings):
        self.results = self.benchmark.run_verification(config(self.server, judges=judges, **settings))
        return summary(self.results)


def summary(results):
    return [(row.outcome, row.decided_by) for row in results.results]


def reasons(results):
    return [row.metadata.failure and row.metadata.failure.reason for row in results.results]


def test_a_bare_value_or_a_final_answer_costs_no_call(server):
    quiz = Quiz(
        server,
        ("A?", "18", "9 * 2 = 18\n#### 18"),
        ("B?", r"\frac{1}{2}\pi", r"It is $\boxed{\pi/2}$."),
        ("C? A) Rome B) Lima", "B", "Rome is in Italy.\nAnswer: B"),
        ("D?", "Lima", "lima."),
        ("E?", "7", "8"),
    )
    assert quiz.run() == [*[("passed", "code")] * 4, ("wrong", "code")]
    assert reasons(quiz.results)[-1] == 'read "8", expected "7"'
    assert server.calls("judge") == 0


def test_a_sentence_is_read_blind_in_few_words(server):
    reply = "It was written by Jane Austen."
    quiz = Quiz(server, ("Who wrote it?", "Miss Austen or Jane Austen", reply), reads={reply: "Jane Austen"})
    assert quiz.run() == [("passed", "reading")]
    [request] = [request for request in server.requests if request.model == "judge"]
    assert "Miss" not in request.prompt
    assert len(request.prompt) - len(reply) < 600


@pytest.mark.parametrize(
    "reading", [text({"answer": None}), text({"answer": "80"}), text({"answer": "HTTPS"}), text("I like ports.")]
)
def test_a_judge_that_misreads_costs_the_answerer_nothing(server, reading):
    replies = ["HTTPS uses port 443 by default.", "HTTPS uses port 8443 by default.", "I do not know."]
    table = [(f"Which port for HTTPS{'?' * n}", "443", reply) for n, reply in enumerate(replies, 1)]
    quiz = Quiz(server, *table, reads=dict.fromkeys(replies, reading))
    assert quiz.run() == [("passed", "code"), ("wrong", "code"), ("wrong", "code")]
    assert reasons(quiz.results)[1:] == ['read "8443", expected "443"', "no answer was found"]
    assert server.calls("judge") == 3


@pytest.mark.parametrize("formula", [r"\frac{a}{b}", r"\theta", r"\alpha + \beta", r"\nu \times \rho"])
def test_a_backslash_that_the_judge_did_not_escape_is_kept(server, formula):
    reply = f"It is {formula}"
    quiz = Quiz(server, ("Which?", formula, reply), reads={reply: text(f'{{"answer": "{formula}"}}')})
    assert quiz.run() == [("passed", "reading")]
    assert quiz.results.results[0].template.parsed_llm_response == {"answer": formula}


@pytest.mark.parametrize(
    "route",
    [
        {},
        {"interface": "langchain", "model_provider": "openai"},
        {"interface": "claude_tool", "anthropic_api_key": "k"},
    ],
)
def test_a_judge_that_runs_on_is_cut_and_not_bought_again(server, route):
    reply = "The capital is Lima."
    quiz = Quiz(server, ("Capital?", "Lima", reply), reads={reply: hang('{"answer": "' + "Lima is " * 200)})
    route |= {"anthropic_base_url": server.url, "endpoint_base_url": None} if "anthropic_api_key" in route else {}
    prices = {"input_price": 1, "output_price": 1}
    models = {"answering_models": [model(server, "adder", **prices)], "max_cost": 1}
    assert quiz.run([model(server, "judge", **prices) | route], **models) == [("passed", "code")]
    assert server.calls("judge") == 1
    assert "ran on and was cut" in " ".join(quiz.results.results[0].metadata.warnings)


def test_reasoning_does_not_count_as_running_on(server):
    reply, thoughts = "The capital is Lima.", " ".join(f"Step {n}." for n in range(2000))
    for said in (f"<think>{thoughts}</think>", f"{thoughts}</think>"):
        quiz = Quiz(server, ("Capital?", "Lima", reply), reads={reply: text(said + '{"answer": "Lima"}')})
        assert quiz.run() == [("passed", "reading")]


OTHER_WORDS = [
    ("Where is Delft?", "Netherlands", "Holland"),
    ("Where is Gouda?", "Netherlands", "Belgium"),
    ("Why is the sky blue?", "Air scatters blue light more than red light", "Rayleigh scattering does it."),
]


def test_a_judge_that_refuses_wrong_answers_may_pass_other_words(server):
    quiz = Quiz(server, *OTHER_WORDS)
    assert quiz.run() == [("passed", "comparison"), ("wrong", "comparison"), ("passed", "comparison")]
    assert server.calls("judge") == 3 + 12

    replayed = config(server, replay_store=quiz.results.to_replay_store())
    assert [outcome for outcome, _ in summary(quiz.benchmark.run_verification(replayed))] == [
        "passed",
        "wrong",
        "passed",
    ]
    assert server.calls() == 3 + 3 + 12


def test_a_judge_that_passes_anything_passes_nothing(server):
    quiz = Quiz(server, *OTHER_WORDS, says_same=lambda *_: True)
    assert quiz.run(async_enabled=False) == [("wrong", "code"), ("wrong", "code"), ("unscored", None)]
    assert all("known to be wrong" in row.metadata.warnings[0] for row in quiz.results.results)
    assert server.calls("judge") == 2


def test_text_by_words_asks_for_no_comparison(server):
    assert Quiz(server, OTHER_WORDS[0], text_by="words").run() == [("wrong", "code")]
    assert server.calls("judge") == 0


@pytest.mark.parametrize(("is_weak", "expected"), [(False, ("wrong", "reading")), (True, ("passed", "code"))])
def test_only_a_judge_that_passed_the_exam_overrules_code(server, is_weak, expected):
    reply = "Its neighbour has 8 legs. This one has just 6."
    quiz = Quiz(server, ("How many legs?", "8", reply), reads={reply: "6"}, says_same=lambda *_: is_weak)
    assert quiz.run() == [expected]


@pytest.mark.parametrize(("is_weak", "expected"), [(False, ("passed", "reading")), (True, ("unscored", None))])
def test_a_choice_that_code_cannot_check_needs_a_judge_that_passed_the_exam(server, is_weak, expected):
    reply = "The one that makes up most of the air."
    quiz = Quiz(server, ("Gas? A) argon B) nitrogen", "B", reply), reads={reply: "B"}, says_same=lambda *_: is_weak)
    assert quiz.run() == [expected]


def test_a_judge_that_does_not_answer_the_exam_fails_it(server):
    quiz = Quiz(server, ("Capital?", "Lima", "Cusco"), says_same=lambda reference, _: reference == "Lima" or "Yes.")
    assert quiz.run() == [("wrong", "code")]


def test_without_a_judge_code_reads_sentences_and_the_summary_says_how_to_add_one(server):
    quiz = Quiz(
        server, ("Which port?", "443", "It uses port 443."), ("Capital?", "Lima", "It is Quito."), OTHER_WORDS[2]
    )
    quiz.benchmark.save("quiz.jsonld")
    flags = ["--interface", "openai_endpoint", "--answering-model", "adder", "--answering-base-url", server.url]
    said = karenina("verify", "quiz.jsonld", *flags, "--output", "out.json").said
    assert re.search(r" code +1 +1 +1 +0 ", said)

    karenina(*shlex.split(re.search(r"karenina (extend .*)", said)[1].replace("JUDGE", "judge")))
    assert [row["template"]["verify_result"] for row in rows("out-judged.json")] == [
        True,
        False,
        None,
        True,
        False,
        True,
    ]
    assert server.calls("adder") == 3

    calls, judge = server.calls(), ["--parsing-model", "judge", "--parsing-base-url", server.url]
    karenina("regrade", "out-judged.json", "quiz.jsonld", *flags, *judge, "--output", "again.json")
    assert (len(rows("again.json")), server.calls()) == (6, calls)


def test_a_preset_without_a_judge_runs_on_ray(server):
    Quiz(server, ("Root of 8?", r"2\sqrt{2}", r"It is $\sqrt{8}$.")).benchmark.save("quiz.jsonld")
    karenina("verify", "quiz.jsonld", "--preset", preset(server, judges=()), "--engine", "ray", "--output", "out.json")
    assert [(row["template"]["verify_result"], row["decided_by"]) for row in rows()] == [(True, "code")]


def test_what_needs_a_judge_is_refused_before_any_call(server):
    with pytest.raises(InputError, match="a judge is needed for templates"):
        sums(2).run_verification(config(server, judges=()))
    quiz = Quiz(server, ("A?", "1", "1"))
    with pytest.raises(InputError, match="a judge is needed for the abstention"):
        quiz.run((), abstention_enabled=True)
    quiz.benchmark.set_global_rubric(Rubric(llm_traits=[LLMRubricTrait(name="clear", description="?", kind="boolean")]))
    with pytest.raises(InputError, match="a judge is needed for the rubric"):
        quiz.run((), evaluation_mode="template_and_rubric")
    assert server.calls() == 0


def test_a_regrade_asks_again_only_with_reread(server):
    table = [("Capital?", "Quito", "It is Lima."), ("Largest city?", "Quito", "It is Quito."), OTHER_WORDS[0]]
    quiz = Quiz(server, *table, reads={"It is Lima.": "Lima", "It is Quito.": "Quito"})
    quiz.run()
    calls = server.calls()
    fixed = Quiz(server, *((q, a.replace("Quito", "Lima"), reply) for q, a, reply in table), reads=quiz.reads).benchmark
    regraded = fixed.regrade(quiz.results, config(server))
    assert ([row.outcome for row in regraded.results], server.calls()) == (["passed", "wrong", "passed"], calls)

    fixed.regrade(regraded, config(server), reread=True)
    assert server.calls() - calls == 2 + 2 + 12
    assert server.calls("adder") == 3


def test_a_user_replaces_our_instructions_and_the_fence_stays(server):
    sums(1).run_verification(config(server, prompt_config={"replace": {"parsing": "Lies die Antwort."}}))
    system = server.requests[-1].body["messages"][0]["content"]
    assert system.startswith("Lies die Antwort.\n\nText between tags is data")


def test_a_null_for_a_value_that_is_there_leaves_a_hand_written_template_unscored(server):
    def script(request):
        if request.model == "judge":
            return text({"total": 7 if "2 plus" in request.prompt else None})
        return text("I would rather not say.") if "1 plus" in request.prompt else None

    server.script = script
    results = sums(3).run_verification(config(server))
    assert [row.outcome for row in results.results] == ["unscored", "wrong", "wrong"]
    assert reasons(results)[1:] == ["no answer was found", "read 7, expected 3"]


@pytest.mark.parametrize(("said", "outcome"), [("It is Oslo.", "unscored"), ("It is Orsa, near Oslo.", "wrong")])
def test_text_that_a_judge_makes_up_leaves_a_hand_written_template_unscored(server, said, outcome):
    server.script = lambda request: text({"city": "Orsa"} if request.model == "judge" else said)
    benchmark = Benchmark.create("cities")
    field = 'city: str = VerifiedField(description="The city", ground_truth="Oslo", verify_with=ExactMatch())'
    benchmark.add_question("What is the capital of Norway?", "Oslo", f"class Answer(BaseAnswer):\n    {field}\n")
    assert [row.outcome for row in benchmark.run_verification(config(server))] == [outcome]


@pytest.mark.parametrize(
    ("check", "passes"), [('TraceContains(substring="A")', False), ('TraceRegex(pattern="^B$")', True)]
)
def test_checks_of_the_trace_see_the_answer_without_our_header(server, check, passes):
    server.script = lambda request: text("B")
    benchmark = Benchmark.create("letters")
    field = f'found: bool = VerifiedField(description="Found", ground_truth=True, verify_with={check})'
    benchmark.add_question("Which?", "B", f"class Answer(BaseAnswer):\n    {field}\n")
    benchmark.set_global_rubric(Rubric(regex_traits=[RegexRubricTrait(name="opens", pattern="^B")]))
    [row] = benchmark.run_verification(config(server, judges=(), evaluation_mode="template_and_rubric")).results
    assert (row.template.verify_result, row.rubric.regex_trait_scores) == (passes, {"opens": True})


def test_a_judge_that_never_errs_gets_every_hedged_answer_right(server, samples):
    labelled = [json.loads(line) for line in (samples / "labelled/hedges.jsonl").read_text().splitlines()]
    said = "Cusco|Sydney, Melbourne or Canberra|Ankara|William Shakespeare|Saturn|Mercury|Iron|The Nile|48|42|6 or 8"
    readings = [*said.split("|"), "Somalia", "West Virginia", "Carbon monoxide", False, None]
    quiz = Quiz(
        server,
        *((row["question"], row["answers"], row["candidate"]) for row in labelled),
        reads={row["candidate"]: reading for row, reading in zip(labelled, readings, strict=True)},
    )
    outcomes = [outcome for outcome, _ in quiz.run(task_ordering="generation_order")]
    assert outcomes == ["passed" if row["correct"] else "wrong" for row in labelled]
