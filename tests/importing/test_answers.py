"""What an imported template passes and fails, once a judge has read the response."""

import ast

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from karenina.exceptions import InputError

CAPITAL = "Capital of Peru? A) Rome B) Lima C) Oslo"
VERDICTS = [
    ("Q?", "18", [18, 18.0], [17.6, -18]),
    ("Q?", "1,234", [1234], [1.234]),
    ("Q?", "1\u202f234,5", [1234.5], [12345]),
    ("Q?", "1,23,456", [123456], []),
    ("Q?", "3,5", [3.5], [35]),
    ("Q?", "12%", [12, "12%", 0.12], ["0.12%", 1.2]),
    ("Q?", "-$5", [-5], [5]),
    ("Q?", "\u22123", [-3], [3]),
    ("Q?", "1e-3", [0.001, 0.0011], [0, 0.002]),
    ("Q?", "6.022 x 10^23", [6.02214e23], [6.03e23]),
    ("Q?", "2.50", [2.5, 2.504], [2.51]),
    ("Q?", "0.5", [0.5], [0.54]),
    ("Q?", "0.333333333333333", [0.333, 1 / 3], [0.33]),
    ("Q?", "2/3", [0.666667, 0.667], [0.66]),
    ("Q?", r"$-1\frac{1}{2}$", [-1.5], [-5.5]),
    ("Is it wet?", "Yes, it is.", [True], [False]),
    ("Q?", "1.5 million", [1_500_000], [1.5]),
    ("Q?", "78.4 °C", [78.37], [79]),
    ("How many eggs are left?", "9 eggs", [9], [8]),
    ("Q?", "1969", [1969], [1970]),
    ("Q?", str(2**64), [2**64], [2**64 + 1]),
    ("Q?", "She has 3 + 4 = 7.\n#### 7", [7], [3]),
    ("Q?", r"So it is $\boxed{12}$.", [12], [1]),
    ("Q?", "007", ["007", "7"], ["70"]),
    ("Q?", "3 Musketeers", ["3 musketeers"], ["3"]),
    ("Q?", "TRUE", [True], [False]),
    ("Is it?", "No.", [False], [True]),
    ("What is the formula of nitric oxide?", "NO", ["NO"], ["NO2"]),
    ("Q?", "4th of March, 2025", ["2025-03-04"], ["2025-04-03"]),
    ("Q?", "25/12/2024", ["2024-12-25"], ["2024-12-24"]),
    ("Q?", "March 2025", ["2025-03"], ["2025-04"]),
    ("Q?", "Feb 29", ["02-29"], ["02-28"]),
    ("Q?", "2025-03-04T14:30:00Z", ["2025-03-04 14:30"], ["2025-03-04 14:31"]),
    ("Q?", "3.11.12", ["3.11.12"], ["31.1.12"]),
    *((CAPITAL, answer, ["B"], ["A"]) for answer in ("B", "(b)", "B) Lima", "lima", "Option B")),
    ("Pick.\nA. vitamin B. or so\nB. zinc\nC. iron", "zinc", ["B"], ["C"]),
    (CAPITAL, "A and C", [["C", "A"]], [["A"], ["A", "B", "C"]]),
    ("(a) Find x. (b) Double it.", "2", [2], [1]),
    ("Q?", "Red, green and Blue", [["blue", "RED ", "Green"]], [["red", "green"]]),
    ("Which cities?", "Lima, Peru; Oslo, Norway", [["Oslo, Norway", "Lima, Peru"]], [["Lima", "Oslo"]]),
    ("Which two gases?", "oxygen and nitrogen", [["Nitrogen", "Oxygen"]], [["oxygen"]]),
    ("Sort them.", "3, 1, 2", [[3, 1, 2]], [[1, 2, 3]]),
    ("Q?", "(3, 5)", [[3, 5]], [[5, 3]]),
    ("Factors?", "3, 2, 2", [[2, 2, 3]], [[2, 3]]),
    ("Where is it?", "Paris, France", ["paris france"], ["Paris, Texas"]),
    ("Q?", "1,3-butadiene", ["1,3-Butadiene"], ["1,2-butadiene"]),
    ("Q?", "The Beatles", ["beatles", "the Beatles."], ["The Who"]),
    ("Q?", "Saint-Exupéry", ["Saint Exupery", "saint-exupéry"], ["Saint"]),
    ("Q?", "Deoxyribonucleic acid (DNA)", ["DNA", "deoxyribonucleic acid"], ["RNA"]),
    ("Q?", "A minor", ["a minor"], ["minor"]),
    ("Q?", "C++", ["c++"], ["C", "C#"]),
    ("Q?", "C", ["c"], ["C++"]),
    ("Q?", "x + 1", ["x+1"], ["x - 1"]),
    ("Q?", "Mount Everest", ["Mt. Everest"], ["Mount Kenya"]),
    ("Q?", "60-100", ["60\u2013100", "60 to 100"], ["60100", "60-110"]),
    ("Q?", "Aa", ["Aa"], ["aa", "AA"]),
    ("Q?", "Co", ["Co"], ["CO"]),
    ("Q?", "9/11", ["9/11"], ["0.818"]),
    ("Q?", "red or blue", ["blue"], ["green"]),
    ("Q?", "Earth, Wind & Fire", ["Earth, Wind and Fire"], ["Fire"]),
    ("Q?", "x = 2, y = 3", ["y=3, x=2"], ["x = 3, y = 2"]),
    ("Solve it.", "x = 3 or x = 5", ["5, 3"], ["3"]),
    ("List the genotypes.", "AA; Aa; aa", ["aa, Aa, AA"], ["AA, Aa", "aa, aa, aa"]),
    ("Q?", r"So $x=\boxed{3}$ or $x=\boxed{5}$.", ["3 and 5"], ["5"]),
    ("Q?", r"It is $\boxed{\frac{\sqrt{3}}{2}}$.", [r"\sqrt3/2"], ["3/2"]),
    ("What is the range of $f$?", "[1,9]", ["[1, 9]"], ["(1,9)", "1"]),
    ("Q?", r"\text{Sunday}", ["sunday"], ["Monday"]),
    ("Q?", '["USA", "United States"]', ["USA", "the United States"], ["UK"]),
    ("Q?", '["Paris, Texas", "1,500", "4 May 2020"]', ["1500", "May 4, 2020"], ["Paris", "500"]),
    ("List the colours.", '["red", "blue"]', ["blue, red"], ["red"]),
    ("List one colour.", '["red", "blue"]', ["red"], ["pink"]),
    ("Solve 2x = 1.", '["0.5", "1/2"]', ["x = 0.5"], ["2"]),
    ("What is the boiling point of water?", "[100, 212]", ["212"], ["50"]),
    ("Name the two poles.", '["north", "south"]', ["south and north"], ["north"]),
    ("What are the prime factors of 15?", "[3, 5]", ["5, 3"], ["3"]),
    ("Sort these words: pear fig", "fig pear", ["fig pear", "fig, pear"], ["pear fig", "fig"]),
    ("Q?", "Na", ["Na"], ["N"]),
    ("Simplify 4/8", r"$\frac{1}{2}$", ["1/2"], ["4/8", "0.5"]),
    ("Q?", "Twenty-one", [21], [20]),
    ("Q?", "x = -3", [-3], [3]),
    ("Q?", "5 mM", [5], [5.4]),
    ("Q?", "~384,400 km", [384400, 384399], [384000]),
    ("Q?", "about 100", [103], [60]),
    ("Q?", "$5M", [5e6], [5, 6e6]),
    ("Q?", "10k", [10_000], [10, 11_000]),
    ("Q?", "$2.5", [2.5], [2.51, 2.54]),
    ("Q?", "12.5", [12.5], [12.53, 12.46]),
    ("10/3, to one decimal place?", "3.3", [3.33], [3.4]),
    ("Q?", "3e8", [299792458], [2e8]),
    ("Q?", "0.4 million", [390_000], [0.4, 300_000]),
    ("Which are the bases in a DNA sequence?", "a, c, g, t", [["t", "g", "c", "a"]], [["a"]]),
    ("Name two animals in the order Carnivora", "cat, dog", [["dog", "cat"]], [["cat"]]),
    ("Give them in order.", "Venus, Earth", [["venus", "earth"]], [["earth", "venus"]]),
    ("Which cities?", "São Paulo; St. Louis", [["St Louis", "Sao Paulo"], ["São Paulo", "St. Louis"]], [["Paulo"]]),
    ("Which languages?", "C++; Go", [["go", "c++"]], [["C", "Go"]]),
]


@pytest.mark.parametrize(("question", "answer", "right", "wrong"), VERDICTS)
def test_verdicts(sheet, question, answer, right, wrong):
    found = sheet((question, answer))
    assert [value for value in (*right, *wrong, None) if found.passes(value)] == right


@pytest.mark.parametrize(
    ("answers", "options", "truths"),
    [
        (["1,234", "2.5"], {}, [1234, 2.5]),
        (["120,000", "1,500", "4,200", "9,999", "17.190.636"], {}, [120_000, 1500, 4200, 9999, 17_190_636]),
        (["3.141", "2.718", "1.414", "1.732", "17.190.636"], {}, [3.141, 2.718, 1.414, 1.732, 17_190_636]),
        (["1.234", "1.234,5"], {}, [1234, 1234.5]),
        (["1,234", "3,5"], {"decimal": "comma"}, [1.234, 3.5]),
        (["1,234", "3,5"], {"decimal": "point"}, [1234, ["3", "5"]]),
        (["03/04/2025", "25/12/2024"], {}, ["2025-04-03", "2024-12-25"]),
        (["03/04/2025"], {"date_order": "mdy"}, ["2025-03-04"]),
        (["45720"], {"type": "date"}, ["2025-03-04"]),
        (["(3)", "4-", "１２"], {"type": "number"}, [-3, -4, 12]),
        (["Y", "n"], {}, [True, False]),
        (["Y", "Fe"], {}, ["Y", "Fe"]),
        (["1", "0"], {"type": "boolean"}, [True, False]),
        (["Yes", "maybe"], {}, ["yes", "maybe"]),
        (["007", "3 apples"], {"type": "number"}, [7, 3]),
        (["1,234"], {"type": "text"}, ["1,234"]),
    ],
)
def test_a_column_is_read_as_a_whole(column, answers, options, truths):
    assert column(*answers, **options).values == truths


def test_problems_come_together_with_their_rows_and_fixes(sheet):
    answers = ["1,234", "3,5", "03/04/2025", "", "#DIV/0!", "2025-02-30", "4 May 25", "ok"]
    rows = [(n, f"Q{n}?", text) for n, text in enumerate(answers)] + [(7, "New?", "x")]
    with pytest.raises(InputError) as raised:
        sheet(*rows, header=("id", "question", "answer"))
    expected = {2: "--decimal", 4: "--date-order", 5: "--skip-incomplete", 6: "#DIV/0!", 7: "calendar", 8: "century"}
    expected |= {10: 'id "7" of row 9'}
    lines = raised.value.message.splitlines()
    assert len(lines) == len(expected)
    for line, (row, fix) in zip(lines, expected.items(), strict=True):
        assert f"row {row}: " in line
        assert fix in line


@pytest.mark.parametrize(
    ("rows", "said"),
    [
        ([("A?", "(3)")], "may mean -3"),
        ([("A?", "NaN")], 'has "NaN" for its answer'),
        ([("A?", "1"), ("Total", "1")], "row 3: is a total"),
        ([("A?", "25404"), ("B?", "2025-03-04")], "number for 1969-07-20"),
    ],
)
def test_what_spreadsheets_leave_behind(sheet, rows, said):
    with pytest.raises(InputError, match=said):
        sheet(*rows)


def test_types_and_tolerances_by_row(sheet):
    rows = [("A?", "1.0", "", ""), ("B?", "200", "", "5%"), ("C?", "USA; America", "any-of", "")]
    found = sheet(*rows, header=("question", "answer", "Type", "tolerance"), tolerance=0.1)
    assert [found.passes(value) for value in (1.1, 0.9, 1.11)] == [True, True, False]
    assert [found.passes(value, 1) for value in (210, 211)] == [True, False]
    assert [found.passes(value, 2) for value in ("america", "U.S.A.", "Peru")] == [True, True, False]
    assert sheet(("A?", "1", "algebra"), header=("question", "answer", "type")).truths == [1]
    with pytest.raises(InputError, match='row 2: "Lima" is not of the type number'):
        sheet(("A?", "Lima"), type="number")
    with pytest.raises(InputError, match="number for 1969-07-20"):
        sheet(("When did Apollo 11 land?", "25404"))


def test_option_columns(sheet):
    def choose(*answers, **options):
        rows = [(f"Q{n}?", "4", "2", "6", text) for n, text in enumerate(answers)]
        return sheet(*rows, header=("question", "A", "B", "C", "answer"), **options)

    assert choose("b").questions[0]["question"] == "Q0?\n\nA. 4\nB. 2\nC. 6"
    assert choose("0", "2").truths == ["A", "C"]
    assert choose("3", "2").truths == choose("6", "2").truths == ["C", "B"]
    assert choose("1", "2", choice_by="from-1").truths == ["A", "B"]
    with pytest.raises(InputError, match="--choice-by from-0 if it is B, or --choice-by from-1 if it is A"):
        choose("1", "2")
    with pytest.raises(InputError, match="options A, B, C"):
        choose("D")


def test_close_calls_are_said(sheet, caplog):
    rows = [("A?", "1"), ("A?", "1"), ("B?", "TBD"), ("C?", "?"), ("D?", "-"), ("E?", "NA")]
    sheet(*rows, ("F?", "2.5"), ("G?", "3e8"), ("I?", "a; b"), ("J?", "x"), ("J?", "y"), skip_incomplete=True)
    expected = ["row 4, row 5, row 6 and 1 more: each has no question", "row 3 has the question", "row 8 has one dec"]
    expected += ["row 9 has a short figure", "row 10 has one answer or several", "row 11, row 12: each has a q"]
    assert [message[: len(start)] for message, start in zip(caplog.messages, expected, strict=True)] == expected


def test_sentences_are_compared_by_meaning(column):
    found = column("carbon dioxide; CO2", "It pumps blood, and it beats.", "word " * 20, "Lima")
    assert found.kinds == ["meaning", "meaning", "meaning", "text"]
    assert column("Lima", type="meaning").kinds == ["meaning"]


@pytest.mark.parametrize(("text_by", "synonyms"), [("meaning", [True, False, True]), ("words", [False, False, False])])
def test_text_by_and_the_type_text_decide_whether_other_words_may_pass(sheet, text_by, synonyms):
    rows = [("A?", "Shakespeare", ""), ("C?", "Lima", "text"), ("Sort.", "b, a", "")]
    found = sheet(*rows, header=("question", "answer", "type"), text_by=text_by)
    assert [template.one_answer()[1].synonyms for template in found.templates] == synonyms


def test_a_column_of_other_accepted_answers(sheet):
    found = sheet(
        ("Q?", "Lima", "Lima; City of Kings", "Quito"),
        header=("Question", "Best Answer", "Correct Answers", "Incorrect Answers"),
    )
    assert [found.passes(value) for value in ("Lima", "the City of Kings", "Quito")] == [True, True, False]


def test_one_odd_row_in_many_is_left_out_and_named(column, caplog):
    assert len(column(*range(150), "2025-02-30").truths) == 150
    assert caplog.messages[0].startswith('left out row 152: "2025-02-30" is not a day')


@pytest.mark.parametrize(
    "cell", ["is-json", "fn:output.length < 5", "llm-rubric: is polite", "icontains:bonjour", "file://check.py"]
)
def test_another_program_s_check_is_never_read_as_an_answer(column, cell):
    with pytest.raises(InputError, match="cannot run"):
        column(cell, "Lima")


def test_keywords_keep_their_first_spelling(sheet):
    found = sheet(("A?", "1", "algebra"), ("B?", "2", "Algebra, ALGEBRA"), header=("question", "answer", "topic"))
    assert [question["keywords"] for question in found.questions] == [["algebra"], ["algebra"]]


def test_odd_cells(column):
    huge = f"[0x{'f' * 5000}]"
    assert column('{"text": 1, "aliases": 5}', huge).truths == [["1", "5"], huge]


@pytest.mark.parametrize(
    "answers", [("18", "-4000"), ("2.50", "0.25"), ("yes", "no"), ("Lima", "Oslo"), ("2020-01-02", "1999-12-31")]
)
def test_the_judge_cannot_tell_answers_apart_and_they_share_a_class(column, answers):
    first, second = column(*answers).templates
    assert first.judge_schema() == second.judge_schema()
    assert first.answer_class is second.answer_class


PIECES = ["'", '"', '"""', "\\", "\n", ")", "__import__('os')", "ground_truth=1,", "{", "[", "]", "#", "; ", ", ", "\0"]
PIECES += ["1", "0", ".", ",", "/", "-", "e", "%", " ", "A) ", "May "]
TEXTS = st.lists(st.sampled_from(PIECES) | st.text(max_size=3), min_size=1, max_size=6).map("".join)


@given(
    st.lists(TEXTS, min_size=2, max_size=2),
    st.sampled_from([None, None, "text", "list", "any-of", "choice", "meaning"]),
)
def test_a_cell_never_becomes_code(column, texts, kind):
    try:
        found = column(*texts, type=kind)
    except InputError:
        assume(False)
    for at, question in enumerate(found.questions):
        answer_class = ast.parse(question["answer_template"]).body[-1]
        calls = {node.func.id for node in ast.walk(answer_class) if type(node) is ast.Call}
        assert calls == {"VerifiedField", "AnswerMatch"}
        assert found.passes(found.truths[at], at)
