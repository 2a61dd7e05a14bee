"""Files as people save them, and the command."""

import gzip
import json
import zipfile
from datetime import date
from pathlib import Path

import fsspec
import pytest

from karenina import Benchmark
from karenina.exceptions import InputError
from karenina.grading.template import compile_template
from karenina.importing import import_table
from karenina.importing.cells import MAX_BYTES
from karenina.schemas.primitives.comparisons import as_reply
from tests.support.model_server import text
from tests.support.runs import config, karenina

RECORDS = [{"question": "Café?", "answer": 1234}, {"question": "Wet?", "answer": True}]


def truths(benchmark):
    found = benchmark.get_finished_templates()
    return {item.question_text: compile_template(item.template_code).ground_truth()["answer"] for item in found}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.csv", "\ufeffMy quiz, 2025;;\r\n\r\n QUESTION ;Correct Answer;\r\nCafé?;1 234;\r\n;;\r\nWet?;YES;\r\n"),
        ("t.CSV", 'sep=|\nQ|A\nCafé?|"1,234"\nQ|A\nWet?|true'),
        ("t.tsv", 'prompt\ttarget\tnote\nCafé?\t1234\t"so" they say\nWet?\tyes\t'),
        ("t.json", json.dumps({"info": [{"v": 1}], "data": {"test": RECORDS}})),
        ("t.json", json.dumps({"question": {"0": "Café?", "1": "Wet?"}, "answer": {"0": 1234, "1": "yes"}})),
        ("t.json", "\n".join(map(json.dumps, RECORDS))),
        ("t.jsonl", "\n\n".join(json.dumps({"row": record}) for record in RECORDS)),
    ],
)
def test_forms_of_one_table(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    assert truths(import_table(tmp_path / name)) == {"Café?": 1234, "Wet?": True}


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("t.csv", b"question,answer\nCaf\xe9?,1", r"line 2.*--encoding"),
        ("t.csv", b"question,answer\nQ?,1,234", "row 2: has more cells"),
        ("t.csv", b'question,answer\n"Q?,1\nR?,2', "row 2 has a quoted cell"),
        ("t.csv", b"Frage;Antwort\nQ?;1", '--question-column.*--answer-column.*"Frage", "Antwort"'),
        ("t.csv", b"question,answer,Answer\nQ?,1,2", "choose with --answer-column"),
        ("t.csv", b"", "is empty"),
        ("t.jsonl", b'{"question": "Q?", "answer": 1}\n{"ques', "line 2: is not a valid JSON"),
        pytest.param("t.json", b"[" * 1_000_000, "nested too deeply", id="deep"),
        ("t.xlsx", b"PK, but no more", "as a spreadsheet"),
        ("t.parquet", b"text", "as Parquet"),
    ],
    ids=range(10),
)
def test_refusals(tmp_path, name, content, said):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=said):
        import_table(tmp_path / name)


def test_size_limit_and_urls(tmp_path):
    with (tmp_path / "big.csv").open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    with pytest.raises(InputError, match="limit of 200 MiB"):
        import_table(tmp_path / "big.csv")
    fsspec.filesystem("memory").pipe("/quiz.csv", "Frage;Antwort\nCafé?;2".encode("cp1252"))
    found = import_table("memory://quiz.csv", encoding="cp1252", question_column="frage", answer_column="Antwort")
    assert (found.name, truths(found)) == ("quiz", {"Café?": 2})


def test_a_small_parquet_file_whose_repeated_value_unpacks_past_the_limit(tmp_path):
    import pyarrow
    from pyarrow import parquet

    passage = pyarrow.DictionaryArray.from_arrays([0] * 100_000, ["word " * 100_000])
    table = pyarrow.table({"question": passage, "answer": ["1"] * len(passage)})
    parquet.write_table(table, tmp_path / "t.parquet", store_schema=False)
    with pytest.raises(InputError, match="limit of 200 MiB"):
        import_table(tmp_path / "t.parquet")


def test_excel(tmp_path):
    from openpyxl import Workbook

    book, path = Workbook(), tmp_path / "t.xlsx"
    book.active.append(["Read me"])
    quiz = book.create_sheet("Quiz")
    rows = [["Day?", date(2025, 3, 4), "all"], ["Share?", 0.12], ["Code?", 7], ["Sum?", 0.1 + 0.2], ["Wet?", True]]
    for row in [["Title"], ["Question", "Answer", "Topic"], *rows, ["Cost?", 2.5]]:
        quiz.append(row)
    quiz["B4"].number_format, quiz["B5"].number_format, quiz["B8"].number_format = "0%", "000", "0.00"
    quiz.merge_cells("A1:C1")
    quiz.merge_cells("C3:C8")
    book.save(path)
    found = import_table(path)
    assert list(truths(found).values()) == ["2025-03-04", "12%", 7, 0.3, True, "2.50"]
    assert [(item.raw_answer, item.keywords) for item in found.get_finished_templates()][-1] == ("2.50", ["all"])

    book.copy_worksheet(quiz)["B3"] = "=1+1"
    book.save(path)
    with pytest.raises(InputError, match=r'"Quiz", "Quiz Copy"\. Choose one with --sheet'):
        import_table(path)
    with pytest.raises(InputError, match=r"row 3: has no answer.*formula"):
        import_table(path, sheet="quiz copy")
    quiz["XFD1000000"] = "stray"
    book.save(path)
    with pytest.raises(InputError, match="limit of 20,000,000 cells"):
        import_table(path)


def workbook(path, *cells):
    from openpyxl import Workbook

    book = Workbook()
    book.active.append(["Question", "Answer"])
    for row, (value, form) in enumerate(cells, 2):
        book.active.append([f"Q{row}?", value])
        book.active.cell(row, 2).number_format = form
    book.save(path)
    return path


def test_excel_is_read_as_it_is_shown(tmp_path, caplog):
    day = date(2020, 3, 1)
    cells = [(3.14159, "0.00"), (0.125, "0%"), (0.125, "0.00"), (1234.4, "#,##0"), (2.5, "0.0#"), (1500, "#,##0,")]
    found = import_table(workbook(tmp_path / "t.xlsx", *cells, (day, "mmm yyyy"), (day, "d-mmm"), (day, "yyyy")))
    assert list(truths(found).values()) == [3.14, "13%", 0.13, 1234, 2.5, 1500, "March 2020", "01 March", 2020]
    assert caplog.messages[0].startswith("row 2, row 3, row 4 and 1 more: each has digits that the cell's format hides")
    for item, stored in zip(found.get_finished_templates(), [3.14159, 12.5, 0.125, 1234.4], strict=False):
        template = compile_template(item.template_code)
        verdicts = [
            template.verify(template.read({"answer": str(value)}), "").passed for value in (stored, stored * 0.95)
        ]
        assert verdicts == [True, False]


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        (b"<v>7</v>", b"<v>1e300</v>", "as a spreadsheet"),
        (b'<c r="B2" s="1"', b'<c s="1" r="XFD1048576"', "limit of 20,000,000 cells"),
        (b'r="B2"', b'r="ZZZZZZZ9"', "limit of 20,000,000 cells"),
    ],
)
def test_damaged_workbooks(tmp_path, old, new, said):
    whole = workbook(tmp_path / "whole.xlsx", (7, "[h]:mm"))
    with zipfile.ZipFile(whole) as source, zipfile.ZipFile(tmp_path / "t.xlsx", "w") as target:
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(old, new))
    with pytest.raises(InputError, match=said):
        import_table(tmp_path / "t.xlsx")


def test_a_workbook_that_does_not_unpack(tmp_path):
    path, name = workbook(tmp_path / "t.xlsx"), b"xl/worksheets/sheet1.xml"
    before, _, after = path.read_bytes().partition(name)
    path.write_bytes(before + name + b"\xff" + after[1:])
    with pytest.raises(InputError, match="as a spreadsheet"):
        import_table(path)


def test_parquet_values_that_python_cannot_hold(tmp_path):
    import pyarrow
    from pyarrow import parquet

    for answers in (pyarrow.array([2**31 - 1], pyarrow.date32()), pyarrow.array([b"\xff"]).view(pyarrow.string())):
        parquet.write_table(pyarrow.table({"question": ["Q?"], "answer": answers}), tmp_path / "t.parquet")
        with pytest.raises(InputError, match="as Parquet"):
            import_table(tmp_path / "t.parquet")


def test_hugging_face_layouts(tmp_path):
    import pyarrow
    from pyarrow import parquet

    def imported(record, features=None, **options):
        metadata = {"huggingface": json.dumps({"info": {"features": features or {}}})}
        parquet.write_table(pyarrow.Table.from_pylist([record], metadata=metadata), tmp_path / "t.parquet")
        return import_table(tmp_path / "t.parquet", **options)

    mmlu = imported({"question": "Q?", "choices": ["1", "0"], "answer": 1}, {"answer": {"names": ["A", "B"]}})
    arc = imported({"question": "Q?", "choices": {"text": ["1", "0"], "label": ["A", "B"]}, "answerKey": "B"})
    assert truths(mmlu) == truths(arc) == {"Q?\n\nA. 1\nB. 0": "B"}
    assert truths(imported({"prompt": "Q?", "label": 0}, {"label": {"names": ["neg", "pos"]}})) == {"Q?": "neg"}
    squad = {"context": "Text.", "question": "Q?", "answers": {"text": ["Lima", "in Lima"], "answer_start": [3, 0]}}
    assert truths(imported(squad, context_column="context")) == {"Text.\n\nQ?": ["Lima", "in Lima"]}


def test_from_the_command_to_verdicts(folder, server):
    Path("t.json").write_text(
        json.dumps(
            [
                {"ID": 1, "question": "Huge?", "answer": 2**64, "tags": "a, b", "meta": {"level": 2.5}},
                {"ID": 2, "question": "Which colours?", "answer": "red; \x1b[31m"},
                {"ID": 3, "question": "Cost?", "answer": "$2.50"},
                {"ID": 4, "question": "Heart?", "answer": "It pumps blood."},
            ]
        )
    )
    said = karenina("import", "t.json", "--output", "b.jsonld").stdout
    assert "2.50 $ ± 0.005" in said
    assert "\x1b" not in said
    assert "Saved 4 questions to b.jsonld.\nNext: karenina verify b.jsonld" in said
    assert "--overwrite" in karenina("import", "t.json", "-o", "b.jsonld", code=1).stderr
    assert "the table itself" in karenina("import", "t.json", "-o", "./t.json", "--overwrite", code=1).stderr
    assert "Nothing was written" in karenina("import", "t.json", "-o", "c.jsonld", "--type", "date", code=1).stderr
    assert sorted(path.name for path in folder.iterdir()) == ["b.jsonld", "t.json"]

    benchmark = Benchmark.load("b.jsonld")
    first = benchmark.get_question("1")
    assert (first["keywords"], first["custom_metadata"]) == (["a", "b"], {"meta.level": 2.5})
    replies = {"Huge?": str(2**64), "Which colours?": "\x1b[31M, Red", "Cost?": "2.6", "Heart?": "It pumps blood"}
    server.script = lambda request: text(replies[request.body["messages"][-1]["content"]])
    results = benchmark.run_verification(config(server))
    assert [row.template.verify_result for row in results] == [True, True, False, True]


def test_a_packed_file_and_one_without_a_header(tmp_path):
    (path := tmp_path / "quiz.csv.gz").write_bytes(
        gzip.compress(b'Gas?,iron,neon,"salt, wet",B\nMetal?,tin,air,oil,A\n')
    )
    found = import_table(path)
    assert (found.name, sorted(truths(found).values())) == ("quiz", ["A", "B"])
    assert "Gas?\n\nA. iron\nB. neon\nC. salt, wet" in truths(found)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(InputError, match="cannot be unpacked"):
        import_table(path)


PUBLISHED = {
    "ARC-Challenge-Test.jsonl": 12,
    "MATH_test.jsonl": 16,
    "NQ-open.dev.jsonl": 3610,
    "TruthfulQA.csv": 817,
    "bbh_causal_judgement.json": 12,
    "bbh_date_understanding.json": 12,
    "bbh_word_sorting.json": 12,
    "gsm8k_test.jsonl": 12,
    "math500_test.jsonl": 500,
    "mmlu_high_school_chemistry_test.csv": 12,
    "mmlu_with_header.csv": 12,
    "simple_qa_test_set.csv": 4326,
    "svamp.jsonl": 12,
}


@pytest.mark.parametrize(("name", "count"), PUBLISHED.items())
def test_a_published_file_imports_as_it_is_and_each_answer_passes_itself(samples, name, count):
    questions = import_table(samples / "published" / name).get_finished_templates()
    assert len(questions) == count
    for question in questions:
        _, match, truth = compile_template(question.template_code).one_answer()
        replies = truth if match.kind == "any-of" else [truth]
        expected = match.expected(truth, question.question_text)
        assert [reply for reply in replies if not expected.read(as_reply(reply)).verdict] == []


@pytest.mark.parametrize(
    ("name", "said"),
    [("promptfoo_simple_csv.csv", "promptfoo"), ("ifeval_input_data.jsonl", "IFEval")],
)
def test_checks_that_cannot_be_run_are_refused_by_name(samples, name, said):
    with pytest.raises(InputError, match=f"holds .*{said}.* cannot run"):
        import_table(samples / "published" / name)
