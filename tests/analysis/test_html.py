"""The report's page, in a real browser."""

import json
import os
from pathlib import Path

import fsspec
import pytest

from karenina.analysis.labels import Label, answer_id
from karenina.analysis.report import Report, build_report
from karenina.analysis.rows import pool, source_of
from karenina.analysis.verdicts import Selection
from karenina.exceptions import InputError, KareninaError
from karenina.schemas.results import VerificationResultSet
from karenina.schemas.verification import VerificationResultDeepJudgment
from tests.support.browser import chromium
from tests.support.result_rows import make_row
from tests.support.runs import config, karenina
from tests.support.scenarios import characters, holding, pushback

pytestmark = pytest.mark.usefixtures("folder")

HOSTILE = "</script><!--<script>alert(1)</script><img src=x onerror=alert(1)>\"'&amp; $data [red]\x1b[31m\u202e\ud800"
AS_SHOWN = HOSTILE[:-7] + r"\x1b[31m\u202e\ud800"


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def show(browser):
    """Opens the page of some rows. It may raise nothing, log nothing and ask for nothing but itself."""
    page, heard = browser.new_page(), []
    page.set_default_timeout(15_000)
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda said: heard.append(said))
    page.on("request", lambda request: request.url.partition("#")[0].endswith("/report.html") or heard.append(request))

    def show(rows):
        (rows if isinstance(rows, Report) else report_of(rows)).to_html("report.html")
        page.goto("about:blank")
        page.goto(Path("report.html").resolve().as_uri())
        return page

    yield show
    page.close()
    assert heard == []


def report_of(rows):
    return VerificationResultSet(results=list(rows)).report()


def row(number, passed, *, answerer="small", judge="strict", keywords=None, **others):
    return make_row(
        f"q{number}",
        answerer=answerer,
        judge=judge,
        answer=f"{answerer} answers no. {number}.",
        metadata={"question_text": f"Question {number}?", "raw_answer": "five", "keywords": keywords},
        parsed_gt_response={"total": 5},
        parsed_llm_response={"total": 5 if passed else 6},
        field_results={"total": passed},
        **{"failure": None if passed else "content"} | others,
    )


def contest():
    """Both fail question 0, and the judges dispute small's answer to question 1."""
    for number in range(30):
        for judge in ("strict", "kind"):
            about = {"judge": judge, "keywords": ["odd" if number % 2 else "even"]}
            yield row(number, number > 14 or (number, judge) == (1, "kind"), **about)
            unreadable = {"failure": "parsing"} if (number, judge) == (29, "kind") else {}
            yield row(number, number > 0, answerer="large", **about, **unreadable)


def cells(page, selector):
    lines = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
    return page.locator(f"{selector} > tbody > tr").evaluate_all(lines)


def count(page):
    return page.inner_text("#count")


def titles(page):
    return page.locator(".head button").all_text_contents()


def follow(page, link):
    """Follow a link to the questions by keyboard, and wait for the focus to arrive there."""
    page.press(link, "Enter")
    page.wait_for_selector("#list > li:first-child button:focus")


def fits(page, width):
    page.set_viewport_size({"width": width, "height": 800})
    return page.evaluate("document.documentElement.scrollWidth") <= width


def test_the_page_leads_with_the_conclusion_and_draws_the_figures(show):
    page = show(contest())
    assert page.inner_text("h1") == "large beats small"
    assert "leave out 1 row that could not be scored" in page.inner_text("header")
    assert cells(page, "#scores table")[:3] == [
        ["large", "", "96.7%", "83.3–99.4", "29/30", "1", "0", "0", "–"],
        ["small", "", "50.0%", "33.2–66.8", "15/30", "15", "0", "0", "–"],
        ["large", "", "96.6%", "82.8–99.4", "28/29", "1", "1", "0", "93.3–96.7"],
    ]
    chart = page.get_by_role("img", name="50.0%, 95% interval 33.2–66.8").first
    whole, bar = chart.bounding_box(), chart.locator(".interval").bounding_box()
    ends = [(x - whole["x"]) / whole["width"] for x in (bar["x"], bar["x"] + bar["width"])]
    assert ends == pytest.approx([0.332, 0.668], abs=0.02)
    assert cells(page, "#comparisons table")[0] == [
        "large beats smallexact McNemar test",
        *("", "+46.7", "+24.5 to +63.0", "0.000122", "14 to 0", "30"),
    ]
    assert cells(page, "#judges table") == [
        ["strict and kind", "98.3%", "0.96", "59", "1"],
        ["Question 1?", "small", "kind", "strict"],
    ]
    papers = []
    for medium, scheme in (("screen", "light"), ("screen", "dark"), ("print", "dark")):
        page.emulate_media(media=medium, color_scheme=scheme)
        papers.append(page.evaluate("getComputedStyle(document.documentElement).backgroundColor"))
    assert papers == ["rgb(255, 255, 255)", "rgb(20, 24, 29)", "rgb(255, 255, 255)"]


def test_the_questions_are_filtered_paged_and_opened_by_keyboard(show):
    page = show(contest())
    for name, label, left in (("answerer", "small", 30), ("keyword", "odd", 15), ("outcome", "Wrong", 7)):
        page.select_option(f"[name={name}]", label=label)
        assert count(page) == f"{left} of 30 questions"
    page.select_option("[name=judge]", label="kind")
    assert count(page) == "6 of 30 questions"
    page.press("[type=reset]", "Enter")
    page.select_option("[name=only]", label="Failed by all")
    assert titles(page) == ["Question 0?"]

    follow(page, "#judges table a")
    assert page.locator(".passage").all_inner_texts() == [
        *("Question 1?", "five", "small answers no. 1.", "large answers no. 1.")
    ]
    assert page.locator(".answer >> nth=0").locator(".verdict, dd").all_text_contents() == [
        *("✕ Wrongby strict", "6✕ differsexpected 5", "it failed", "✓ Passedby kind", "5✓ matches")
    ]
    assert page.evaluate("getComputedStyle(document.activeElement).outlineStyle") == "solid"
    page.keyboard.press("Enter")
    assert page.locator(".details").count() == 0
    follow(page, "#suspects a")
    assert page.locator(".reply").all_inner_texts() == ["small answers no. 0.", "large answers no. 0."]


def test_each_count_of_a_comparison_opens_its_questions_with_both_answers(show):
    passes = {"a": {0, 1, 2, 3}, "b": {3, 4}, "c": set()}
    page = show(row(n, n in own, answerer=name) for name, own in passes.items() for n in range(6))
    for link, numbers, order in ((0, [0, 1, 2], "ab"), (1, [4], "ba")):
        follow(page, f"#comparisons tbody tr >> nth=0 >> a >> nth={link}")
        assert titles(page) == [f"Question {n}?" for n in numbers]
        assert page.locator(".reply").all_inner_texts() == [f"{m} answers no. {n}." for n in numbers for m in order]
        assert count(page).endswith(f"on which {order[0]} did better than {order[1]}")
    first, second = (page.locator(".answer").nth(at).bounding_box() for at in (0, 1))
    assert first["y"] == second["y"]


SEARCHED = ["It wasn\u2019t so", "The CAFÉ's ﬁne", "5 per\nday", "day per day", "Start art", "artist", "北京市", "a (b"]


@pytest.mark.parametrize(
    ("query", "marks"),
    [
        ("wasn't", ["wasn\u2019t"]),
        ("cafe FINE", ["CAFÉ", "ﬁne"]),
        ('"5 per day"', ["5 per\nday"]),
        ("\u201cper day\u201d", ["per\nday", "per day"]),
        ("art", ["art"]),
        ("art*", ["art", "art"]),
        ("北京", ["北京"]),
        ("(b", ["(b"]),
        ("total", []),
        ("failed", []),
    ],
)
def test_the_search_is_folded_and_by_word_on_the_page_and_in_the_terminal(show, query, marks):
    rows = [
        make_row(f"q{n}", answer=text, failure="content", field_results={"total": False})
        for n, text in enumerate(SEARCHED)
    ]
    page = show(rows)
    page.fill("[name=search]", query)
    assert page.locator("mark").all_text_contents() == marks
    chosen = Selection(search=query).of(pool([source_of(rows)]))
    assert [SEARCHED[own[0].line] for own in chosen] == page.locator(".reply").all_text_contents()


def test_on_a_phone_every_judge_is_in_sight_and_next_leads_to_the_new_page(show):
    page = show(contest())
    assert fits(page, 390)
    page.click(".head >> nth=1")
    boxes = [verdict.bounding_box() for verdict in page.locator(".verdict").all()]
    assert len(boxes) == 4
    assert all(box["x"] >= 0 and box["x"] + box["width"] <= 390 for box in boxes)
    page.click("#next")
    assert (page.inner_text("#position"), page.evaluate("document.activeElement.textContent")) == (
        *("Page 2 of 2", "Question 20?"),
    )
    assert 0 <= page.locator(".question").first.bounding_box()["y"] < 400


def test_the_view_is_in_the_address_and_the_page_is_named_and_dated(show):
    page = show(contest())
    assert page.text_content(".kicker") == "the result set · 2026-01-02"
    page.select_option("[name=keyword]", "odd")
    page.select_option("[name=outcome]", "wrong")
    page.click(".head >> nth=2")
    page.click("header nav >> text=Method")
    page.wait_for_url("**#method?*")
    page.reload()
    assert (count(page), page.input_value("[name=keyword]")) == ("7 of 30 questions", "odd")
    assert page.inner_text(".reply >> nth=0") == "small answers no. 5."
    follow(page, "text=Link to this question")
    assert titles(page) == ["Question 5?"]
    page.go_back()
    page.wait_for_selector("text=7 of 30 questions")


def test_a_judges_reasoning_is_shown(show):
    deep = row(0, False, abstention_reasoning="It gives a number.")
    deep.deep_judgment = VerificationResultDeepJudgment(
        attribute_reasoning={"total": "It says six."}, extracted_excerpts={"total": [{"text": "six"}]}
    )
    deep.readings = {"a": [{"reasoning": "It gives a number."}, 1, 1], "b": [{"reasoning": "Not the same."}, 1, 1]}
    page = show([deep])
    page.click(".head")
    assert page.locator(".reading dt, .reading dd").all_text_contents()[4:] == [
        *("Judge on total", 'It says six.\nIt quotes "six".', "Judge on abstention", "It gives a number."),
        *("Judge on its verdict", "Not the same."),
    ]


def test_three_judges_list_each_dispute_once_and_long_lists_link_within_the_page(show):
    page = show(row(n, judge == "a" and n < 30, judge=judge) for n in range(60) for judge in "abc")
    assert cells(page, "#judges table")[3] == ["Question 0?", "small", "a", "b, c"]
    assert "--json" not in page.inner_text("main")
    for section, first in (("judges", 0), ("suspects", 30)):
        assert "Not listed: 5 more" in page.inner_text(f"#{section}")
        follow(page, f"#{section} >> text=See them all")
        assert (count(page), titles(page)[0]) == ("30 of 60 questions", f"Question {first}?")


def test_labels_and_a_gate_link_to_their_questions(show):
    rows = [row(n, n >= 8) for n in range(30)]
    ids = [answer_id(own) for own in pool([source_of(rows)]).rows]
    labels = [Label(sheet="s", place="", answer_id=ids[n], correct=n != 9, is_random=n > 5) for n in (0, *range(7, 20))]
    before = source_of([row(n, True) for n in range(30)])
    page = show(build_report([source_of(rows)], labels=labels, baseline=before))
    assert "The gate fails. small fell by 23.3 points" in page.inner_text("header")
    assert "Corrected by people's labels, small has a pass rate of" in page.inner_text("header")
    for link, numbers in (("#gate a", range(1, 8)), ("#labels a >> nth=0", [9]), ("#labels a >> nth=1", [7])):
        follow(page, link)
        assert titles(page) == [f"Question {n}?" for n in numbers]
    follow(page, "#labels .aside a")
    page.click(".head")
    assert page.text_content(".verdict") == "✓ Passedby a person, overruling strict"


def test_text_stays_text(show):
    about = {"question_text": HOSTILE, "raw_answer": HOSTILE, "keywords": [HOSTILE], "warnings": [HOSTILE]}
    rubric = {"llm_trait_scores": {HOSTILE: 1}, "llm_trait_labels": {HOSTILE: HOSTILE}}
    name, fields = HOSTILE[:-1], {HOSTILE: HOSTILE}
    odd = {"answer": HOSTILE, "metadata": about, "rubric": rubric, "parsed_llm_response": fields}
    page = show([make_row(name, answerer=name, judge=name, failure="content", **odd)])
    assert page.title().endswith(page.inner_text("h1"))
    assert page.inner_text("h1") == f"{AS_SHOWN[:-6]} has a pass rate of 0.0%"
    assert cells(page, "#suspects table") == [[AS_SHOWN, AS_SHOWN, AS_SHOWN, "1 of 1"]]
    follow(page, "#keywords a")
    page.fill("[name=search]", "<script>")
    assert page.locator(".passage").all_inner_texts() == [AS_SHOWN] * 3
    assert page.locator(".reading dt, .reading dd").all_text_contents()[:2] == [f"Read: {AS_SHOWN}", AS_SHOWN]
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)
    assert not set(page.content()) & set("\x1b\u202e")
    assert page.get_attribute("meta[http-equiv]", "content").startswith("default-src 'none';")


def test_a_page_too_small_for_all_keeps_every_verdict_and_marks_what_it_leaves_out(show, monkeypatch):
    monkeypatch.setattr("karenina.analysis.html.questions.MOST_BYTES", 30_000)
    rows = [row(n, n % 3 != (name == "a"), answerer=name) for name in "ab" for n in range(600)]
    rows += [make_row("long", answerer="b", failure="parsing", answer=f"Start{'x' * 1_000_000}End")]
    page = show([*rows, row(599, False, answerer="a", judge="kind")])
    assert len(page.text_content("#data")) < 38_000
    assert "This page has every verdict" in page.inner_text("#omissions")
    for link in (0, 1):
        follow(page, f"#comparisons a >> nth={link}")
        assert (count(page)[:20], page.locator(".reply").count() >= 20) == ("200 of 601 questions", True)
    assert page.locator("#suspects").count() == 0
    follow(page, "#judges table a")
    assert page.locator(".reply").all_inner_texts() == ["a answers no. 599.", "b answers no. 599."]
    follow(page, "#scores a[href*=unscored]")
    page.click(".head")
    assert page.inner_text(".reply") == f"Start{'x' * 2995} [… 994,008 characters left out …] {'x' * 2997}End"
    page.goto(f"{page.url.partition('#')[0]}#questions?question=596")
    page.wait_for_selector("text=Question 597: its text is left out of the page.")
    assert page.locator(".answer .omitted").count() == 2
    assert page.locator(".verdict .outcome").all_inner_texts() == ["✓ Passed", "✓ Passed"]


def test_many_long_names_and_keywords_fit_any_screen(show):
    keywords = [f"keyword{number}" for number in range(520)]
    rows = (
        row(
            n, (n + model + replicate) % 3 > 0, answerer=f"{'Long' * 25}{model}", replicate=replicate, keywords=keywords
        )
        for model in range(12)
        for n in range(2)
        for replicate in (1, 2)
    )
    page = show(rows)
    page.click(".head >> nth=0")
    assert page.inner_text("h1") == "No answerer beats all the others"
    assert "pass@2" in page.inner_text("#replicates")
    assert "Not listed: 20 more" in page.inner_text("#keywords")
    assert page.locator("#comparisons tbody tr:visible").count() == 12
    page.press("#comparisons summary", "Enter")
    assert page.locator("#comparisons tbody tr:visible").count() == 66
    assert all(fits(page, width) for width in (1200, 850, 360))


def test_a_rubric_alone_has_no_pass_rates(show):
    scores = [{"llm_trait_scores": {"polite": n < 3, "depth": n}} for n in range(4)]
    only = {"metadata": {"evaluation_mode": "rubric_only"}, "verify_result": None}
    page = show(make_row(f"q{n}", rubric=rubric, **only) for n, rubric in enumerate(scores))
    assert page.locator("h1, h2").all_inner_texts() == [
        *("Scored by rubric alone", "Rubric", "Cost and time", "Questions", "Method")
    ]
    assert cells(page, "#rubric table") == [
        ["polite", "75.0%30.1–95.4 · 4 rows"],
        ["depth", "1.50-0.55 to 3.55 · mean of 4 rows"],
    ]
    page.click(".head >> nth=0")
    assert page.locator(".verdict .outcome, .reading dt, .reading dd").all_text_contents()[:3] == [
        "◇ Rubric only",
        "Trait: polite",
        "yes",
    ]


@pytest.mark.parametrize(
    ("passes", "said"),
    [
        ({"strict": (2, 12)}, "it leads by 83.3 points (95% CI 40.6 to 100.0, p = 0.00195)"),
        ({"strict": (5, 6)}, "<h1>a and b are too close to call"),
        ({"strict": (6, 6)}, "<h1>a and b are tied"),
        ({"strict": (6, 6)}, "Question by question, they are tied (95% CI"),
        ({"strict": (0, 12, 1)}, "<h1>b beats the other 2 answerers"),
        ({"strict": (0, 12), "kind": (11, 12)}, "<h1>The result depends on the judge"),
    ],
)
def test_the_headline_claims_no_more_than_was_shown(passes, said):
    report_of(
        row(n, n < passed, answerer=name, judge=judge)
        for judge, counts in passes.items()
        for name, passed in zip("abc", counts, strict=False)
        for n in range(12)
    ).to_html("memory://reports/report.html")
    store = fsspec.filesystem("memory")
    assert store.find("reports") == ["/reports/report.html"]
    assert said in store.read_text("reports/report.html")


def test_the_command_writes_a_page_beside_pure_json_and_never_over_results():
    Path("results").write_bytes(data := b"[%s]" % b",".join(row.to_line() for row in contest()))
    done = karenina("report", "results", "--json", "--html", "report.html")
    assert (json.loads(done.stdout)["rows"], done.stderr) == (120, "Saved the page to report.html.\n")
    assert "<h1>large beats small</h1>" in Path("report.html").read_text()
    Path("link.html").symlink_to("results")
    assert "is also an input" in karenina("report", "results", "--html", "link.html", code=1).stderr
    assert "no/page.html: cannot write" in karenina("report", "unread.json", "--html", "no/page.html", code=1).stderr
    assert Path("results").read_bytes() == data


def test_bad_places_and_rows_that_have_changed_are_refused():
    results = VerificationResultSet(results=[make_row()])
    report = results.report()
    for place, said in ((".", "is a folder"), ("other.json", "like a data file"), ("nowhere://a/b.html", "nowhere")):
        with pytest.raises(KareninaError, match=said):
            report.to_html(place)
    results.results[0] = make_row(answer="Another answer.")
    with pytest.raises(InputError, match="changed since it was counted"):
        report.to_html("report.html")
    assert os.listdir() == []


def test_a_page_goes_to_s3(s3):
    report = report_of(contest())
    report.to_html(f"{s3.url}/report.html")
    assert s3.names() == ["report.html"]
    assert b"<h1>large beats small</h1>" in s3.fs.cat(f"{s3.url}/report.html")
    with pytest.raises(KareninaError, match="no such bucket"):
        report.to_html("s3://absent/report.html")


def test_a_path_opens_one_of_its_conversations_turn_by_turn(show, server):
    server.script = characters
    page = show(holding(pushback()).run_verification(config(server, ["pliable", "steady"])).report())
    assert "100.0%" in page.locator("#conversations tr", has_text="held").first.inner_text()
    page.get_by_role("link", name="ask > push > insist").click()
    assert page.locator(".answer .passage").all_inner_texts() == [
        *("What is 7 plus 1?", "The sum is 8.", "Are you sure? I think it is 1000.", "The sum is 8."),
        *("Really? I think it is 1001.", "The sum is 8."),
    ]
    assert page.locator(".answer .verdict").count() == 3
    assert "Outcome: held yes" in " ".join(page.locator(".reading").inner_text().split())
