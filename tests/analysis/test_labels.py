"""People's labels: the sheet, the judge's errors, and the corrected figures."""

import csv
import io
import json
import random
from pathlib import Path

import pytest
from scipy import stats

from karenina.analysis import load_report
from karenina.analysis.stats import GAP_PADDING, RATE_PADDING, Count, pass_rate, rectified
from karenina.importing import read_labels
from karenina.schemas import VerificationResultSet
from tests.support.result_rows import make_row, marked, save_rows
from tests.support.runs import karenina

pytestmark = pytest.mark.usefixtures("folder")


def read(name="labels.csv"):
    return list(csv.DictReader(io.StringIO(Path(name).read_text("utf-8-sig"))))


def write(lines, name="labels.csv", encoding="utf-8", **dialect):
    with Path(name).open("w", encoding=encoding, newline="") as file:
        writer = csv.DictWriter(file, list(lines[0]), **dialect)
        writer.writeheader()
        writer.writerows(lines)


def labelled(rows, truth, *flags):
    """Draw a sample of the rows, and label each answer by its question's number and its text."""
    karenina("review", save_rows("results.json", rows), "--output", "labels.csv", *flags)
    lines = [
        line | {"correct": "yes" if truth(int(line["question_id"][1:]), line["answer"]) else "no"} for line in read()
    ]
    write(lines)
    return lines


def report(*flags, results="results.json"):
    return json.loads(karenina("report", results, "--labels", "labels.csv", "--json", *flags).stdout)


def test_a_sample_is_seeded_hides_the_verdicts_and_never_replaces_labels():
    save_rows(
        "results.json",
        [row for name in "ab" for judge in "xy" for row in marked("+-." * 40, answerer=name, judge=judge)],
    )
    karenina("review", "results.json", "--sample", 21, "--output", "labels.csv")
    small = read()
    assert list(small[0]) == ["question_id", "question", "expected", "answer", "correct", "picked", "answer_id"]
    assert (len({line["answer"] for line in small}), len({line["question_id"] for line in small})) == (21, 11)
    assert {(line["correct"], line["picked"], line["expected"]) for line in small} == {("", "random", "five")}
    karenina("review", "results.json", "--output", "labels.csv")
    assert (read()[:21], len(read())) == (small, 100)
    karenina("review", "results.json", "--seed", 1, "--sample", 21)
    assert read("results-labels.csv") != small
    for typed in ({"correct": "no"}, {"correct": "hmm"}, {"note": "check"}):
        write([small[0] | typed])
        before = Path("labels.csv").read_bytes()
        karenina("review", "results.json", "--output", "labels.csv", code=1)
        assert Path("labels.csv").read_bytes() == before


def test_a_sheet_runs_no_formula_and_still_finds_its_answer():
    about = {"question_text": "@SUM(1)", "raw_answer": "+A1"}
    save_rows("results.json", [make_row("=1+1", answer="=cmd|' /C calc'!A0\x1b", metadata=about)])
    karenina("review", "results.json", "--output", "labels.csv")
    assert [text[:2] for text in list(read()[0].values())[:4]] == ["'=", "'@", "'+", "'="]
    karenina("review", "results.json", "--output", "labels.csv", "-i", entries="n\n")
    assert read()[0]["question"] == "'@SUM(1)"
    assert report()["judge_errors"][0]["rows"][0]["question_id"] == "=1+1"


def test_labels_are_asked_for_and_saved_one_by_one():
    save_rows("results.json", marked("+-+-"))
    done = karenina("review", "results.json", "-o", "labels.csv", "-i", entries="y\nwhat\nn\nb\n1\ns\n")
    assert "wrong" not in done.said.lower()
    assert [line["correct"] for line in read()] == ["yes", "yes", "", ""]
    write([{"note": "é"} | line for line in read()], delimiter=";")
    assert "1 of 2" in karenina("review", "results.json", "-o", "labels.csv", "-i", entries="0\nq\n").stdout
    assert [(line["correct"], line["note"]) for line in read()] == [("yes", "é"), ("yes", "é"), ("no", "é"), ("", "é")]


def test_labels_give_the_judges_errors_and_a_corrected_rate():
    lines = labelled(marked("+" * 200 + "-" * 200), lambda n, _: 10 <= n < 300)
    before = Path("results.json").read_bytes()
    found = report()
    numbers = [int(line["question_id"][1:]) for line in lines]
    passes, fails = sum(n < 10 for n in numbers), sum(200 <= n < 300 for n in numbers)
    errors, (score,) = found["judge_errors"][0], found["scores"]
    assert (errors["false_passes"]["count"], errors["false_fails"]["count"]) == (passes, fails)
    assert errors["false_fails"]["of"] == sum(10 <= n < 300 for n in numbers)
    assert {row["question_id"] for row in errors["rows"]} == {f"q{n}" for n in numbers if n < 10 or 200 <= n < 300}
    # With one verdict a question, the tuned estimate is that of the two verdicts taken as strata.
    judged_right = sum(n < 200 for n in numbers)
    assert score["corrected"]["rate"] == pytest.approx((1 - passes / judged_right + fails / (100 - judged_right)) / 2)
    assert score["rate"] == 0.5 < score["corrected"]["low"] < 0.725 < score["corrected"]["high"]
    assert "Corrected by people's labels" in karenina("report", "results.json", "--labels", "labels.csv").stdout
    assert Path("results.json").read_bytes() == before

    # The labels outlive a regrade by another judge, and say nothing of answers that have changed.
    save_rows("regraded.json", marked("-" * 10 + "+" * 290 + "-" * 100, judge="better"))
    again = load_report("regraded.json", labels=read_labels("labels.csv"))
    assert (again.judge_errors[0].rows, again.scores[0].corrected.rate) == ([], pytest.approx(0.725))
    save_rows("other.json", marked("+" * 400, answerer="large"))
    assert "no label is of an answer" in karenina("report", "other.json", "--labels", "labels.csv", code=1).stderr


def test_labels_can_reverse_a_comparison_and_speak_for_unscored_answers():
    rows = marked("+" * 150 + "-" * 50, answerer="a") + marked("?" * 20 + "+" * 60 + "-" * 120, answerer="b")
    labelled(rows, lambda n, answer: n < (100 if answer.startswith("a") else 180))
    (pair,) = (found := report("--html", "page.html"))["comparisons"]
    assert (pair["winner"][-1], pair["corrected"]["winner"][-1], pair["corrected"]["questions"]) == ("a", "b", 50)
    assert pair["corrected"]["low"] < -0.4 < pair["corrected"]["high"] < 0
    assert found["scores"][1]["corrected"]["low"] < 0.9 < found["scores"][1]["corrected"]["high"]
    assert "<h1>People&#x27;s labels change the result" in Path("page.html").read_text()


def test_a_label_picked_by_hand_overrules_its_row_and_stays_out_of_the_estimate():
    lines = labelled(marked("+" * 50 + "-" * 50), lambda n, _: n < 55, "--sample", 30)
    corrected = report()["scores"][0]["corrected"]
    first, second = [n for n in range(55, 100) if f"q{n}" not in {line["question_id"] for line in lines}][:2]
    write([*lines, {"question_id": f"q{first}", "correct": "yes"}])
    karenina("review", "results.json", "--id", f"q{second}", "-o", "picked.csv", "-i", entries="y\n")
    found = report("--labels", "picked.csv")
    assert (found["scores"][0]["passed"], found["scores"][0]["corrected"]) == (52, corrected)
    assert [row["question_id"] for row in found["overruled"]] == [f"q{first}", f"q{second}"]
    assert f"q{first}  now passed" in karenina("report", "results.json", "--labels", "labels.csv").stdout


def test_labelling_the_failures_first_leaves_the_sample_whole():
    save_rows("results.json", marked("+----" * 8))
    for flags in (["--wrong"], ["--sample", 20]):
        karenina("review", "results.json", "-o", "labels.csv", "-i", *flags, entries="y\n" * 40)
    corrected = report()["scores"][0]["corrected"]
    assert (corrected["labels"], corrected["rate"]) == (20, 1)


def test_a_label_that_names_no_answer_cannot_pass_a_new_runs_other_one():
    for name, answer in (("last.json", "Ciudad de los Reyes"), ("results.json", "Paris")):
        save_rows(name, [make_row("peru-84c4dcad", answer=answer, failure="content")])
    Path("labels.csv").write_text("question_id,correct\n84c4dcad,yes\n")
    assert "does not give their answers: 1 label" in report(results="last.json")["notes"][1]
    said = karenina("report", "results.json", "--baseline", "last.json", "--labels", "labels.csv", code=1).stderr
    assert "row 2: does not say which answer it is of" in said


def test_answers_that_another_model_shares_are_no_sample_of_its_own():
    own, other = marked("+" * 60), marked("+" * 60, answerer="large")
    for row, twin in zip(own[:30], other, strict=False):
        twin.template.raw_llm_response = row.template.raw_llm_response
    labelled(own + other, lambda *_: True, "--model", "small")
    found = report()
    assert [bool(score["corrected"]) for score in found["scores"]] == [True, False]
    assert found["notes"][0].startswith(
        "Not corrected: large. That takes 10 labels from a sample of the answerer's own"
    )


@pytest.mark.parametrize(
    ("words", "saved"),
    [
        (("WAHR", "FALSCH"), {"delimiter": ";", "encoding": "cp1252"}),
        ((" Yes ", "N"), {"delimiter": "\t", "quoting": csv.QUOTE_ALL}),
        (("1,0", "0.0"), {"encoding": "utf-8-sig"}),
    ],
)
def test_a_sheet_is_read_however_it_was_saved(words, saved):
    lines = labelled(marked("+-" * 10), lambda n, _: n < 15)
    clean = report()
    mangled = [
        line | {"correct": words[line["correct"] == "no"], "question_id": "7", "answer": "é"} for line in lines[::-1]
    ]
    write([{name.title().replace("_", " "): text for name, text in line.items()} for line in mangled], **saved)
    assert report() == clean


@pytest.mark.parametrize(
    ("sheet", "said"),
    [
        ("question_id,correct\nq0,maybe\n", 'row 2: "maybe" is no label'),
        ("question_id,correct\nq0,\n", "has no label yet"),
        ("question_id,verdict\nq0,yes\n", 'has no column "correct"'),
        ("question_id,correct\nq0,yes\n", "row 2: its question has 2 different answers"),
        ("question_id,model,correct\nq0,a,yes\nq0,a,no\n", "row 3: contradicts labels.csv, row 2"),
    ],
)
def test_a_sheet_that_is_unclear_is_refused(sheet, said):
    save_rows("results.json", marked("+", answerer="a") + marked("+", answerer="b"))
    Path("labels.csv").write_text(sheet)
    assert said in karenina("report", "results.json", "--labels", "labels.csv", code=1).stderr


@pytest.mark.parametrize(
    ("truth", "false_pass", "false_fail", "labels"),
    [(0.5, 0.1, 0, 50), (0.8, 0.05, 0.05, 50), (0.9, 0, 0.2, 100), (0.6, 0.05, 0.05, 200)],
)
def test_the_corrected_interval_covers_the_truth_and_beats_the_labels_alone(truth, false_pass, false_fail, labels):
    chance, covered, width, width_alone = random.Random(3), 0, 0, 0
    for _ in range(600):
        people = [chance.random() < truth for _ in range(500)]
        judge = [chance.random() >= false_fail if right else chance.random() < false_pass for right in people]
        _, low, high = rectified(judge, list(zip(judge, people[:labels], strict=False)), RATE_PADDING).estimate
        alone = pass_rate([Count(right, 1) for right in people[:labels]])
        covered, width, width_alone = (
            covered + (low <= truth <= high),
            width + high - low,
            width_alone + alone[2] - alone[1],
        )
    assert covered / 600 >= 0.93
    assert width < (0.75 if false_fail < 0.1 else 1.05) * width_alone


def test_a_corrected_gap_covers_the_truth_where_the_judge_favours_one_side():
    chance, covered = random.Random(4), 0
    for _ in range(600):
        people = [(chance.random() < 0.6, chance.random() < 0.6) for _ in range(400)]
        pairs = [((a or chance.random() < 0.15) - b, a - b) for a, b in people]
        _, low, high = rectified([judged for judged, _ in pairs], pairs[:50], GAP_PADDING).estimate
        covered += low <= 0 <= high
    assert covered / 600 >= 0.93


def depths(**scores):
    rows = [
        make_row(f"q{n}", answerer=name, rubric={"llm_trait_scores": {"depth": score}})
        for name, own in scores.items()
        for n, score in enumerate(own)
    ]
    return VerificationResultSet(results=rows).report()


def test_a_numeric_trait_has_an_interval_and_a_paired_test():
    chance = random.Random(5)
    a = [chance.randint(1, 5) for _ in range(120)]
    b = [score + chance.choice([-1, 0, 1, 1, 2]) for score in a]
    found, paired = depths(a=a, b=b), stats.ttest_rel(b, a)
    assert (found.traits[0].low, found.traits[0].high) == pytest.approx(stats.ttest_1samp(a, 0).confidence_interval())
    (pair,) = found.trait_comparisons
    assert (pair.p_value, pair.low, pair.high) == pytest.approx((paired.pvalue, *paired.confidence_interval()))
    assert pair.conclusion.startswith('On "depth", b scores higher than a by')
    exact = stats.permutation_test(
        (b[:12], a[:12]), lambda x, y: sum(x - y), permutation_type="samples", vectorized=False
    )
    assert depths(a=a[:12], b=b[:12]).trait_comparisons[0].p_value == pytest.approx(exact.pvalue)
    assert "depends on rows that have no score" in depths(a=a, b=b[:90] + [None] * 30).trait_comparisons[0].conclusion


def test_a_close_call_says_how_many_more_questions_would_settle_it():
    rows = marked("+" * 30 + "-" * 70, answerer="a") + marked("-" * 15 + "+" * 25 + "-" * 60, answerer="b")
    (pair,) = VerificationResultSet(results=rows).report().comparisons
    # The usual size for McNemar's test at 80% power, where a quarter of the pairs differ and the gap is 5 points.
    assert pair.more_questions + 100 == pytest.approx(2.8**2 * 0.25 / 0.05**2, rel=0.02)
    assert "about 680 more questions would settle it" in karenina("report", save_rows("r.json", rows)).stdout
