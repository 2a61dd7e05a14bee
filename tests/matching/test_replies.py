"""What code makes of a reply, with no judge."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from karenina.matching import MatchRules, expected_answer
from karenina.matching.words import holds

CAPITAL = "Capital of Peru?\n\nA. Rome\nB. Lima\nC. Oslo\nD. Quito"
OPTIONS = MatchRules("choice", options="ABCD")

# Each row has a question, its answer, replies that pass, and replies that fail.
TEXTS = [
    ("Whose law?", "Boyle's law", ["Boyle\u2019s law", "Boyles Law", "It is **Boyle's law**."], ["Charles's law"]),
    ("Which war?", "Franco-Prussian War", ["Franco\u2011Prussian War", "the Franco Prussian war"], ["Prussian War"]),
    ("Who?", "Wilhelm Röntgen", ["Wilhelm Rontgen", "Wilhelm Conrad Ro\u0308ntgen", "Röntgen"], ["Julius Röntgen"]),
    ("Which band?", "Simon & Garfunkel", ["Simon and Garfunkel", "Garfunkel and Simon"], ["Simon"]),
    ("Which king?", "Louis XIV", ["Louis the Fourteenth", "King Louis 14th"], ["Louis XVI", "Louis"]),
    ("Which place?", "third", ["3rd", "She came third."], ["4th"]),
    ("Who wrote it?", "Austen", ["Jane Austen", "It was written by Jane Austen in 1815."], ["Austin", "Not Austen."]),
    ("Who sang it?", "David Bowie", ["Bowie", "D. Bowie", "It was sung by Bowie."], ["Lester Bowie", "David Byrne"]),
    ("Which state?", "Virginia", ["Virginia, USA"], ["West Virginia", "It is in West Virginia."]),
    ("Where?", "Niger", ["The Republic of Niger"], ["Nigeria", "Chad, not Niger", "Niger is wrong. It is Chad."]),
    ("Which sea?", "Red Sea", ["Red", "the Red Sea"], ["Red River", "Black Sea"]),
    ("Which gas?", "CO", ["CO", "It is CO."], ["CO2", "CO\u2082", "Co"]),
    ("Which gas?", "H2O", ["H\u2082O", "It is H2O."], ["H2O2"]),
    ("Which vitamin?", "Vitamin A", ["vitamin A", "A"], ["Vitamin C is a vitamin", "vitamin D"]),
    ("Which key?", "A minor", ["a minor"], ["minor", "B minor", "A major"]),
    ("Which language?", "C", ["c", "It is C."], ["C++", "C#"]),
    ("Which note?", "C\u266f", ["C#"], ["C"]),
    ("Which song?", "I Feel Fine", ['It was "I Feel Fine".'], ["Feel Fine"]),
    ("Which group?", "O-", ["O-", "O\u2212"], ["O+", "O"]),
    ("How fast?", "O(n)", ["O( n )", "It runs in O(n) time."], ["O(n log n)", "O(n^2)"]),
    ("Which operator?", "!=", ["!=", "Use `!=` for that."], ["=="]),
    ("Close them.", "] )", ["])"], ["]", "] ) )"]),
    ("Which flag?", "--force", ["Use --force."], ["force", "--forced"]),
    ("Which Python version?", "3.10", ["Python 3.10"], ["3.1", "3.100"]),
    ("Which city?", "東京", ["答えは東京です。"], ["京都"]),
    ("Which word?", "काम", ["काम"], ["कम"]),
    ("Which city?", "Bern", ["Many think it is Zurich, but it is Bern."], ["Some say Bern, but it is Zurich."]),
    ("Which city?", "Bern", ["Zurich. Wait, no: Bern."], ["Bern. Actually, Zurich.", "Zurich or Bern", "No idea."]),
    ("Which city?", "Bern", ["Zurich is big.\n\nAnswer: Bern"], ["Bern is old.\n\n**Answer:** Zurich"]),
    ("Which is older, Rome or Oslo?", "Rome", ["Rome is older than Oslo."], ["Oslo is older than Rome."]),
    ("Which is not a planet?", "Pluto", ["Pluto is not a planet."], ["Mars is not a planet."]),
    ("Which country?", ["USA", "United States"], ["U.S.A.", "the United States", "USA or United States"], ["UK"]),
    ("When?", ["1969", "July 20, 1969", "the sixties"], ["20 July 1969", "In 1969."], ["July 20", "1970"]),
    ("Where?", ["Paris, Texas", "Dallas"], ["Paris, Texas"], ["Paris", "Texas"]),
]
NUMBERS = [
    (
        "How many?",
        "25",
        ["025", "twenty-five", "25.0", "25 apples", "There are **25** of them."],
        ["-25", "2.5", "250"],
    ),
    ("How many?", "1,024", ["1024", "1 024", "It holds 1,024 bytes."], ["1.024", "1,025", "24"]),
    ("How many?", "8", ["Eight.", "It has eight legs (4 pairs)."], ["6 or 8", "6-8", "Between 6 and 8.", "Not 8."]),
    ("What is 6 times 7?", "42", ["6 times 7 is 42.", "6 * 7 = 42"], ["6 times 7 is 48.", "It is not 42. It is 48."]),
    ("Left of 9?", "4", ["She eats 2, so 9 - 2 = 7. Then 7 - 3 = 4."], ["9 - 5 = 4, and then 4 + 1 = 5."]),
    ("How many?", "18", ["3 + 4\n#### 18", "So\nA: 18", r"$\boxed{18}$", "Answer: $18"], ["18 - 1\n#### 17"]),
    ("How many?", "18", [r"\boxed{17}. Wait, that is off. \boxed{18}"], [r"\boxed{18} or \boxed{19}", r"18\pi"]),
    ("When?", "1991", ["It came out on 17 September 1991."], ["It came out in 1994.", "the 1990s"]),
    ("How far?", "5 km", ["5000 m", "5 kilometres", "5"], ["5 m", "5 miles", "5 kg"]),
    ("How hot?", "100 °C", ["212 °F", "100 degrees Celsius", "100°"], ["100 °F"]),
    ("How much?", "$5", ["5 dollars", "500 cents", "$5.00"], ["€5", "$50"]),
    ("What share?", "12%", ["12 percent", "0.12", r"12\%"], ["1.2%", "0.12%"]),
    ("How many, in millions?", "1.5", ["1.5 million"], ["15 million"]),
    ("How many?", "41 million", ["41,000,000", "4.1e7", "4.1 \u00d7 10\u2077"], ["41", "41 billion"]),
    ("What chance?", "1/3", ["2/6", "0.333", "\u2153", r"\dfrac13"], ["0.33", "333/1000", "1/30"]),
    ("How many?", "1.5", ["1\u00bd", "3/2", r"1\frac{1}{2}"], ["11/2"]),
    ("How many?", "100", ["10\u00b2", "a total of one hundred"], ["102"]),
    ("How often?", "2", ["Twice."], ["Once."]),
    ("Which day?", "4 March 2025", ["March 4th, 2025", "2025-03-04", "On the fourth of March 2025."], ["March 2025"]),
    ("Which month?", "March 2025", ["4 March 2025", "It was in Mar. 2025."], ["2025", "March 2024"]),
]
GASES = "Which gas is commonest?\nA) Oxygen\nB) Nitrogen\nC) Argon\nD) Neon"
EXPLAINED = [
    (
        "3 boxes of 6 eggs?",
        "18",
        MatchRules(),
        [
            "The answer is 18. This is because 6 + 6 = 12, and a third box adds 6.",
            "Answer: 18. Two boxes would give 2 x 6 = 12.",
            "The answer is 18, because 18 = 3 x 6.",
            "3 x 6 = 18 eggs.\n\nCheck: 18 / 6 = 3.",
            "He has 18, since 3 x 6 = 18. Send me another one!",
            "Step 1: count 3 boxes.\nStep 2: he has 18 eggs.",
        ],
        ["The answer is 12.\n\nFor example, 3 x 6 = 18.", "18 dozen", "18 hundred"],
    ),
    ("How many moons?", "1", MatchRules(), ["Just one."], ["Good one! It has 3.", "1. Phobos\n2. Deimos", "One half"]),
    ("What is 3 - 8?", "-5", MatchRules(), ["It is negative five.", "minus 5"], ["five", "3 - 8"]),
    ("What share?", "2/3", MatchRules(), ["two thirds"], ["one third"]),
    ("How long?", "2.5 hours", MatchRules(), ["two and a half hours", "2 hours 30 minutes"], ["2 hours"]),
    ("How far is it in km?", "5", MatchRules(), ["5000 m", "5 km"], ["5 miles"]),
    ("What is 17 * 23?", "391", MatchRules(), ["17 * 23 = 391"], ["17 * 23"]),
    ("Factor $x^2-1$.", "(x-1)(x+1)", MatchRules(), ["(x+1)(x-1)"], [r"\boxed{x^2-1}", "I cannot factor $x^2-1$."]),
    (
        "When did it land?",
        "1969",
        MatchRules(),
        ["It landed in 1969. Actually, the landing had 600 million viewers."],
        [],
    ),
    ("When does it open?", "3:00 PM", MatchRules(), ["It opens at 3 pm."], ["3:30 PM"]),
    (
        GASES,
        "B",
        OPTIONS,
        [
            "The correct answer is B) Nitrogen. Option A makes up only 21%, so it is second.",
            "The answer is B.\n\nOption A is tempting. Option C is a noble gas.",
            "**B) Nitrogen**\nA) Oxygen is second.\nC) Argon is third.\nD) Neon is rare.",
            "It's B.",
        ],
        ["The answer is A. Option B is close."],
    ),
    ("Capital?", "Canberra", MatchRules(), [], ["The answer is Sydney. Canberra is a smaller city."]),
    (
        "Largest planet?",
        "Jupiter",
        MatchRules(),
        ["No planet is larger than Jupiter."],
        ["Saturn, followed by Jupiter"],
    ),
    ("Which element?", "sodium", MatchRules(), ["sodium metal"], ["Sodium chloride"]),
    ("What is NaCl?", "rock salt", MatchRules(), ["It is known as halite or rock salt."], []),
    ("Who wrote it?", "Charlotte Bronte", MatchRules(), [], ["Emily Bronte wrote it. Bronte was young."]),
    (
        "Is a whale a fish?",
        False,
        MatchRules(),
        ["Nope.", "That's not true.", "A whale is not a fish; it is a mammal."],
        ["Yep!"],
    ),
    ("Solve it.", ["2", "3"], MatchRules("list"), ["Factoring gives (x-2)(x-3)=0, so x = 2 or x = 3."], []),
    ("Solve $f(x) = 0$.", "2, 3", MatchRules("math"), ["Factoring gives (x-2)(x-3)=0, so x = 2 or x = 3."], []),
    ("Sort 3, 1, 2.", ["1", "2", "3"], MatchRules("ordered-list"), ["Sorting 3, 1, 2 gives 1, 2, 3."], ["3, 1, 2"]),
    ("How long?", ["2 hours", "30 minutes"], MatchRules("list"), ["2 hours, 30 minutes"], ["2 hours and 20 minutes"]),
    (
        "Which shows?",
        ["Two and a Half Men", "Friends"],
        MatchRules("list"),
        ["Two and a Half Men, Friends", "They are Friends and Two and a Half Men.", "Two & a Half Men, Friends"],
        ["Two Men, Friends"],
    ),
    (
        "Buy?",
        ["two dozen eggs", "milk"],
        MatchRules("list"),
        ["Two dozen eggs, milk", "milk, 24 eggs"],
        ["2 eggs, milk"],
    ),
    ("Buy?", ["a dozen eggs", "milk"], MatchRules("list"), ["dozen eggs, milk"], ["half a dozen eggs, milk"]),
    ("How many?", "6", MatchRules(), ["Half a dozen", "You need a half-dozen eggs.", "half dozen"], ["a dozen"]),
    ("How many?", "12", MatchRules(), ["a dozen"], ["half a dozen"]),
    ("How many?", "500000", MatchRules(), ["half a million", "There are half a million."], ["half a billion"]),
    ("Which signs?", [r"\%", r"\$"], MatchRules("list"), [r"\%, \$"], [r"\%"]),
    ("Colours?", ["red", "blue"], MatchRules("list"), ["In light, red and blue.", "Red and blue, or RB."], []),
]
FORMULAS = [
    (r"3\sqrt{5}", [r"3 \sqrt{5}", r"\sqrt{45}", "3\u221a5", "3*sqrt(5)", r"So it is $3\sqrt5$."], [r"5\sqrt{3}", "3"]),
    ("(1,9)", ["(1, 9)", r"\left(1,9\right)"], ["[1,9]", "(1,9]", "(9,1)"]),
    (r"(-\infty, 0]", [r"x \le 0", "(-\u221e, 0]"], [r"(-\infty, 0)"]),
    (r"\{1,2,3\}", [r"\{3,2,1\}", "3, 1, 2"], [r"\{1,2\}"]),
    (r"\pm 3", ["3, -3", "\u00b13", "x is 3 or -3"], ["3"]),
    ("x - 4", ["x\u22124", "-4 + x", "It is x - 4."], ["x + 4", "4 - x"]),
    ("(x+1)^2", ["x^2 + 2x + 1", "x\u00b2+2x+1"], ["x^2 + 1"]),
    ("y = 2x + 3", ["2x + 3 = y", "y - 3 = 2x"], ["y = 2x - 3"]),
    (r"\frac{\pi}{2}", ["\u03c0/2", "pi/2", r"\boxed{\frac{\pi}{2}}", r"\boxed{\boxed{\pi/2}}"], [r"\pi"]),
    (r"2\sqrt{3}\text{ cm}", [r"\sqrt{12}", r"2\sqrt{3} \text{ cm}"], [r"3\sqrt{2}\text{ cm}"]),
    (r"1, \sqrt{2}", [r"$x = \boxed{\sqrt2}$ or $x = \boxed{1}$"], [r"\boxed{1}"]),
    (r"\begin{pmatrix} 1/2 \\ 2 \end{pmatrix}", [r"\begin{pmatrix} 0.5 \\ 2 \end{pmatrix}"], ["1/2"]),
    ("1011_2", ["1011", "1011_{2}"], ["1011_3", "1101_2"]),
]
BY_RULES = [
    (CAPITAL, "B", OPTIONS, ["b", "(B)", "B. Lima", "Lima", "**B**", "Answer: B", r"\boxed{B}"], ["A", "B and C"]),
    (CAPITAL, "B", OPTIONS, ["The answer is B.", "A city there is Lima.", "It is not A. It is B."], ["It is Oslo."]),
    (CAPITAL, "A", OPTIONS, ["A is right.", "I choose option A"], ["A good guess is Lima.", "A or B"]),
    (CAPITAL, ["A", "C"], OPTIONS, ["C, A", "AC", "Both A and C are."], ["A", "A, B, C"]),
    (
        "Is ice cold?",
        True,
        MatchRules(),
        ["Yes.", "TRUE", "Yes, no doubt.", "Ice is cold."],
        ["No", "Ice is not cold."],
    ),
    ("Is it?", False, MatchRules(), ["No, it is not.", "Yes. No, wait: no."], ["Yes, it has no wings.", "Yes or no."]),
    (
        "Colours?",
        ["red", "blue"],
        MatchRules("list"),
        ["blue, red", "They are red and blue.", "- Red\n- Blue"],
        ["red"],
    ),
    (
        "Colours?",
        ["red", "blue"],
        MatchRules("list"),
        ["Well, they are red and blue."],
        ["red, green, blue", "red, not blue"],
    ),
    ("Who?", ["Ann", "Bo"], MatchRules("list"), ["It was Ann and Bo, as the records show."], ["Ann, Bo and Cy"]),
    (
        "Factors?",
        ["2", "2", "3"],
        MatchRules("list"),
        ["3, 2, 2", "2,2,3", "2 \u00d7 2 \u00d7 3"],
        ["2, 3", "2, 2, 3, 5"],
    ),
    (
        "Roots?",
        ["3", "5"],
        MatchRules("list"),
        ["x is 3 or 5", "x = 5, x = 3", r"\boxed{3}, \boxed{5}"],
        ["Only x = 5"],
    ),
    ("Sort: c b d", ["b", "c", "d"], MatchRules("ordered-list"), ["b c d", "1. b\n2. c\n3. d"], ["c b d", "b c c d"]),
]


def verdicts(expected, replies):
    return {reply: expected.read(reply).verdict for reply in replies}


@pytest.mark.parametrize(
    ("question", "truth", "rules", "right", "wrong"),
    [
        *((question, truth, MatchRules(), right, wrong) for question, truth, right, wrong in TEXTS + NUMBERS),
        *(("Find it.", truth, MatchRules(), right, wrong) for truth, right, wrong in FORMULAS),
        *BY_RULES,
        *EXPLAINED,
    ],
)
def test_verdicts(question, truth, rules, right, wrong):
    found = verdicts(expected_answer(truth, question, rules), right + wrong)
    assert found == dict.fromkeys(right, True) | dict.fromkeys(wrong, False)


@pytest.mark.parametrize(
    ("question", "truth", "reply"),
    [
        ("What is it?", "salt", "It is salt or sodium chloride."),
        ("When did it end?", "1945", "It ran from the summer of 1939 until 1945."),
        ("Which is older, Rome or Oslo?", "Rome", "Oslo is old, and Rome has ruins."),
        ("When did it end?", "1939", "The war began in 1939. It ended in 1945."),
        ("When was he born?", "1879", "Einstein (1879-1955) was born in Ulm."),
        ("Largest planet?", "Jupiter", "Mars, Jupiter, Saturn, Venus"),
        ("Is a whale a fish?", "yes", "It is true that whales live in water, but they are mammals."),
        ("Is 97 prime?", "no", "Divisible by 2? No. By 3? No. That makes it prime."),
        ("Is it safe?", "yes", "Most people have nothing to fear."),
        ("Why is the sky blue?", "Air scatters blue light more than red light", "Because of Rayleigh scattering."),
        ("Which city?", "Bern", "There are many. " * 25 + "Bern has bears. " + "So are others. " * 25),
        ("Find it.", r"\sqrt{2}", "9^{9^{9^{9}}}"),
    ],
)
def test_what_code_cannot_tell_it_leaves_open(question, truth, reply):
    assert expected_answer(truth, question, MatchRules()).read(reply).verdict is None


@pytest.mark.parametrize(
    ("truth", "plain", "sentences"),
    [
        (
            "18",
            ["18", "$17.", "So 9 * 2.\n#### 18", r"It is \boxed{18}."],
            ["It is 18.", r"\boxed{1} and then \boxed{18}"],
        ),
        ("Lima", ["Lima.", "Quito", "Lima, Peru", "Hmm.\nFinal answer: Lima"], ["It is Lima", "Lima or Quito"]),
        ("yes", ["Yes.", "no"], ["Yes, it is."]),
        (r"\sqrt{2}", [r"$\sqrt{2}$", "2"], [r"We get $\sqrt{2}$"]),
    ],
)
def test_only_a_bare_value_or_one_final_answer_is_unmistakable(truth, plain, sentences):
    expected = expected_answer(truth, "Which?", MatchRules())
    assert [reply for reply in plain + sentences if expected.unmistakable(reply)] == plain


@pytest.mark.parametrize(
    "text", ["__import__('os').mkdir('{}')", r"\text{{__import__('os').mkdir('{}')}}", "1, open('{}', 'w')"]
)
def test_no_formula_is_run_as_python(tmp_path, text):
    code = text.format(tmp_path / "made")
    assert not expected_answer(r"\sqrt{2}", "?", MatchRules()).read(rf"\boxed{{{code}}}").verdict
    assert not expected_answer(code, "?", MatchRules("math")).read("2").verdict
    assert not list(tmp_path.iterdir())


def test_a_reading_is_held_by_the_reply_in_any_spelling():
    assert holds("It has eight legs, says Müller.", "8 legs")
    assert holds("It has eight legs, says Müller.", "Muller")
    assert not holds("It has eight legs.", "6")
    assert not holds("It has eight legs.", "")


PIECES = ["1", "0", "25", ".", ",", "/", "-", " ", "\n", "%", "$", "e", "(", ")", "{", "}", "May ", "not ", " or ", "A"]
PIECES += ["Answer: ", r"\boxed", "one", " hundred", "Lima", "km", "'", "\u00b2", "\u0130", "\0", "yes", ";"]
JUMBLES = st.lists(st.sampled_from(PIECES) | st.text(max_size=2), min_size=1, max_size=8).map("".join)


@given(JUMBLES, JUMBLES, st.sampled_from([None, "any-of", "list"]))
def test_any_reply_to_any_answer_gets_a_verdict_or_none(truth, reply, kind):
    expected = expected_answer([truth, "Lima"] if kind else truth, "Which?", MatchRules(kind))
    assert expected.read(reply).verdict in (True, False, None)
