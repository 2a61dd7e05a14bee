import json
import os
import re
from pathlib import Path

import pytest

from karenina.benchmark.task_eval import TaskEval
from karenina.exceptions import VerificationBatchError
from karenina.ports.messages import Message, ToolUseContent
from karenina.schemas import CallableRubricTrait, LLMRubricTrait, Question, RegexRubricTrait, Rubric
from karenina.schemas.entities import BaseAnswer, DynamicRubric, VerifiedField
from karenina.schemas.primitives import NumericExact
from tests.manual.pages import blocks
from tests.support.model_server import status, text
from tests.support.runs import config, model, preset, sum_template

pytestmark = pytest.mark.usefixtures("folder")

CLEAR = Rubric(llm_traits=[LLMRubricTrait(name="clear", description="Is it clear?", kind="boolean")])


class Three(BaseAnswer):
    total: int = VerifiedField(description="The sum", ground_truth=3, verify_with=NumericExact())


def judging(server, judges=("judge",), **others):
    return config(server, (), judges, parsing_only=True, **others)


def matching(pattern):
    return Rubric(regex_traits=[RegexRubricTrait(name="matches", pattern=pattern)])


def only_row(scope):
    [row] = scope.rows
    return row


def two_runs():
    task = TaskEval()
    task.log("The sum is 3.", "step")
    task.add_template(Three)
    task.add_rubric(CLEAR, "step")
    return task


@pytest.mark.slow
def test_a_logged_tool_result_decides_the_verdict_on_ray(server):
    task = TaskEval()
    for step, total in {"right": 3, "wrong": 4}.items():
        call = Message.assistant(tool_calls=[ToolUseContent("1", "add", {"a": 1, "b": 2})])
        task.log_trace([call, Message.tool_result("1", f"The sum is {total}."), Message.assistant("Done.")], step)
        task.add_question({"id": "sum", "question": "Add them.", "answer_template": Three}, step)
    result = task.evaluate(judging(server, ("judge", "judge-2"), engine="ray"), run_name="june")

    right, wrong = map(only_row, result.per_step.values())
    assert (right.template.verify_result, wrong.template.verify_result, result.global_eval) == (True, False, None)
    about = wrong.metadata
    assert (about.question_id, about.run_name, about.answering_model) == ("sum", "june", "taskeval:user-provided")
    assert wrong.template.agent_metrics["tools_used"] == ["add"]
    assert result.per_step["wrong"].failed_questions == {}
    assert [request.model for request in server.requests] == ["judge", "judge"]


def test_the_manuals_example(server, capsys):
    preset(server)
    [code] = blocks("docs/agents.md", "python")
    exec(code, {})
    assert capsys.readouterr().out == code.rpartition("# ")[2]
    assert not list(Path(os.environ["TMPDIR"]).glob("karenina-run-*"))


def test_each_scope_has_its_own_logs_and_mode(server):
    present = text({"results": [{"trait_name": "clear", "present": True}]})
    server.script = lambda request: present if "'present'" in str(request.schema) else None
    short = CallableRubricTrait.from_callable("short", lambda said: False, "boolean")
    task = TaskEval(callable_registry={"short": lambda said: "Only here" in said})
    task.log("The sum is 3.", "a")
    task.log("Only here.", "b", target="step")
    task.log_trace("Everywhere but b.", "b", target="global")
    task.log("Nothing scores this.", "idle", target="step")
    asked = task.add_question(Question(question="Add them.", raw_answer="3", answer_template=sum_template(3)))
    task.add_rubric(matching("Only here"))
    task.add_template(Three, "a")
    task.add_question("Say where.", "b")
    task.add_rubric(Rubric(callable_traits=[short]), "b")
    task.add_dynamic_rubric(DynamicRubric(llm_traits=CLEAR.llm_traits), "b")
    task.add_template(Three, "silent")
    result = task.evaluate(judging(server), answering_model="mine")

    assert list(result.per_step) == ["a", "b", "silent"]
    whole, a, b = map(only_row, (result.global_eval, result.per_step["a"], result.per_step["b"]))
    modes = [row.metadata.evaluation_mode for row in (whole, a, b)]
    assert modes == ["template_and_rubric", "template_only", "rubric_only"]
    assert (whole.metadata.question_id, whole.metadata.answering_model) == (asked, "taskeval:mine")
    assert [item["content"] for item in whole.template.trace_messages] == ["The sum is 3.", "Everywhere but b."]
    assert (whole.rubric.regex_trait_scores, a.rubric) == ({"matches": False}, None)
    assert b.rubric.get_all_trait_scores() == {"clear": True, "short": True}
    assert result.per_step["silent"].failed_questions == {"template_1": ["no output was logged for this scope"]}
    assert result.summary() == "2 of 2 passed, 3 trait scores, 1 unscored"


def test_one_step_without_its_text_logs_and_with_replicates(server):
    task = two_runs()
    task.log_trace("The sum is 3.", "other")
    task.log("The sum is 4.", "other")
    task.add_template(Three, "other")
    result = task.evaluate(judging(server, replicate_count=2), "other", "traces_only")
    assert (result.global_eval, list(result.per_step), result.summary()) == (None, ["other"], "2 of 2 passed")
    assert task.evaluate(judging(server), "other").summary() == "0 of 1 passed"


def test_an_outage_is_not_a_wrong_answer(server):
    server.script = lambda request: status(503) if "Is it clear?" in request.prompt else None
    result = two_runs().evaluate(judging(server, max_requeue_count=1))
    assert (result.summary(), list(result.per_step["step"].failed_questions)) == (
        "1 of 1 passed, 1 pending",
        ["rubric_only_eval"],
    )


def test_all_scopes_share_one_budget(server):
    priced = model(server, "judge", input_price=1e4, output_price=1e4)
    with pytest.raises(VerificationBatchError, match=r"spent: \$1\.50 of \$1\.00\.") as raised:
        two_runs().evaluate(judging(server, [priced], max_cost=1))
    [row] = raised.value.partial_results.values()
    assert (row.template.verify_result, server.calls()) == (True, 1)
    assert [question for question, _ in raised.value.errors] == ["rubric_only_eval"]


BROKEN = Rubric(callable_traits=[CallableRubricTrait(name="f", kind="boolean", callable_code=b"\x80")])


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda task, settings: TaskEval().evaluate(settings), "nothing to evaluate"),
        (lambda task, settings: task.evaluate(settings, "stpe"), "no step 'stpe'. The steps are: \"step\""),
        (lambda task, _: task.add_rubric(CLEAR, "step"), "the step 'step': duplicate trait name \"clear\""),
        (lambda task, _: task.add_rubric(BROKEN, "step"), "not a whole pickle"),
        (lambda task, _: task.add_question("Why?"), "nothing scores the question"),
        (lambda task, _: task.add_question({"id": "template_1", "question": "Why?"}), "already has a question"),
        (lambda task, _: task.add_template("class A(:"), "template_2"),
        (lambda task, _: task.log("x", target="step"), "needs a step_id"),
        (lambda task, _: task.log_trace([{"role": "user"}]), "takes text, or a list"),
        (lambda *_: TaskEval(merge_strategy="all"), 'one of "concatenate", "traces_only"'),
    ],
)
def test_bad_input_is_refused_before_any_call(misuse, message, server):
    task = two_runs()
    with pytest.raises(ValueError, match=message):  # noqa: PT012
        misuse(task, judging(server))
        task.evaluate(judging(server))
    assert not server.requests


def test_reports_keep_logged_text_as_text(server):
    logged = "\x1b[2J<b>hi</b>\n```\n# loud \ud800"
    task = TaskEval("<t>", {"by": "a|b\n[c](d)"})
    task.log(logged, tags=["*x*"])
    task.add_rubric(matching("hi"))
    result = task.evaluate(judging(server))

    assert result.display().splitlines() == [
        *("Task <t>: 1 trait score", r"by: a|b\n[c](d)", "", "Global", "  Log (info, *x*)"),
        *(r"  | \x1b[2J<b>hi</b>", "  | ```", r"  | # loud \ud800", "  rubric_only_eval: scored", "    matches: True"),
    ]
    assert re.split(r"\n+", result.export_markdown()) == [
        *(r"# Task \<t\>: 1 trait score", "| Metadata | Value |", "|---|---|", r"| by | a\|b\\n\[c\](d) |"),
        *("## Global", "| Question | Outcome | Details |", "|---|---|---|"),
        *(r"| rubric\_only\_eval | scored | matches: True |", r"Log (info, \*x\*)"),
        *("````text", r"\x1b[2J<b>hi</b>", "```", r"# loud \ud800", "````", ""),
    ]
    exported = json.loads(result.export_json())["global_eval"]
    assert exported["logs"][0]["text"] == logged
    assert exported["verification_results"]["rubric_only_eval"][0]["rubric"]["regex_trait_scores"] == {"matches": True}
