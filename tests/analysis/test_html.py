"""The report's page, in a real browser."""

import json
import os
from pathlib import Path

import fsspec
import pytest

from karenina.exceptions import InputError, KareninaError
from karenina.schemas.results import VerificationResultSet
from tests.support.browser import chromium
from tests.support.result_rows import make_row
from tests.support.runs import karenina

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
    page.on("request", lambda request: request.url.endswith("/report.html") or heard.append(request))

    def show(rows):
        report_of(rows).to_html("report.html")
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


def fits(page, width):
    page.set_viewport_size({"width": width, "height": 800})
    return page.evaluate("document.documentElement.scrollWidth") <= width


def test_the_page_leads_with_the_conclusion_and_draws_the_figures(show):
    page = show(contest())
    assert page.inner_text("h1") == "large beats small"
    assert "leave out 1 row that could not be scored" in page.inner_text("header")
    assert cells(page, "#scores table")[:3] == [
        ["large", "", "96.7%", "83.3–99.4", "29/30", "0", "0", "–"],
        ["small", "", "50.0%", "33.2–66.8", "15/30", "0", "0", "–"],
        ["large", "", "96.6%", "82.8–99.4", "28/29", "1", "0", "93.3–96.7"],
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


def test_the_answers_are_filtered_paged_and_opened_by_keyboard(show):
    page = show(contest())
    page.press("#next", "Enter")
    page.keyboard.press("Enter")
    assert (page.inner_text("#position"), page.locator(".answer").count()) == ("Page 3 of 3", 10)
    for name, label, left in (("answerer", "small", 30), ("keyword", "odd", 15), ("outcome", "Wrong", 7)):
        page.select_option(f"[name={name}]", label=label)
        assert count(page) == f"{left} of 60 answers"
    page.select_option("[name=judge]", label="kind")
    assert count(page) == "6 of 60 answers"
    page.press("[type=reset]", "Enter")
    page.press("[name=suspect]", "Space")
    assert count(page) == "2 of 60 answers"
    page.press("[type=reset]", "Enter")
    page.fill("[name=search]", "LARGE 17.")
    assert count(page) == "1 of 60 answers"

    page.press("#judges a", "Enter")
    assert count(page) == "2 of 60 answers (one question only)"
    assert page.locator(".details .passage").all_inner_texts() == ["Question 1?", "five", "small answers no. 1."]
    assert cells(page, ".readings") == [
        ["total", "5", "6✕ differs", "5✓ matches"],
        ["Outcome", "", "✕ Wrong", "✓ Passed"],
        ["Reasons", "", "Content: it failed", ""],
    ]
    assert page.evaluate("getComputedStyle(document.activeElement).outlineStyle") == "solid"
    page.keyboard.press("Enter")
    assert page.locator(".details").count() == 0
    page.keyboard.press("Tab")
    page.keyboard.press("Space")
    assert page.inner_text(".reply") == "large answers no. 1."
    page.press("#suspects a", "Enter")
    assert page.inner_text(".reply") == "small answers no. 0."


def test_text_stays_text(show):
    about = {"question_text": HOSTILE, "raw_answer": HOSTILE, "keywords": [HOSTILE], "warnings": [HOSTILE]}
    rubric = {"llm_trait_scores": {HOSTILE: 1}, "llm_trait_labels": {HOSTILE: HOSTILE}}
    name, fields = HOSTILE[:-1], {HOSTILE: HOSTILE}
    odd = {"answer": HOSTILE, "metadata": about, "rubric": rubric, "parsed_llm_response": fields}
    page = show([make_row(name, answerer=name, judge=name, failure="content", **odd)])
    assert page.title() == page.inner_text("h1") == f"{AS_SHOWN[:-6]} has a pass rate of 0.0%"
    assert cells(page, "#suspects table") == [[AS_SHOWN, AS_SHOWN, AS_SHOWN, "1 of 1"]]
    page.click(".answer")
    assert page.locator(".passage").all_inner_texts() == [AS_SHOWN] * 3
    assert cells(page, ".readings")[0] == [AS_SHOWN, "", AS_SHOWN]
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)
    assert not set(page.content()) & set("\x1b\u202e")
    assert page.get_attribute("meta[http-equiv]", "content").startswith("default-src 'none';")


def test_a_page_too_small_for_all_keeps_what_tells_most_and_says_so(show, monkeypatch):
    monkeypatch.setattr("karenina.analysis.html.answers.MOST_BYTES", 60_000)
    rows = [row(n, n % 2 == (name == "a"), answerer=name) for name in "ab" for n in range(400)]
    rows += [make_row("long", answerer="b", failure="parsing", answer=f"Start{'x' * 1_000_000}End")]
    rows += [row(399, False, answerer="a", judge="kind")]
    page = show(rows)
    kept = json.loads(page.text_content("#data"))["answers"]
    assert len(page.text_content("#data")) < 65_000
    assert [answer["id"] for answer in kept[:2]] == ["q399", "long"]
    assert f"holds {len(kept) + 1} of the 802 rows" in page.inner_text("#omissions")
    assert f"({400 - (len(kept) - 52)} wrong, 349 passed" in page.inner_text("#omissions")
    assert sum(answer["answerer"] == kept[0]["answerer"] for answer in kept) == pytest.approx(len(kept) / 2, abs=1)
    assert kept[1]["answer"] == f"Start{'x' * 2995} [… 994,008 characters left out …] {'x' * 2997}End"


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
    page.click(".answer >> nth=0")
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
        *("Scored by rubric alone", "Rubric", "Cost and time", "Answers", "Method")
    ]
    assert cells(page, "#rubric table") == [["polite", "75.0%30.1–95.4 · 4 rows"], ["depth", "1.50mean of 4 rows"]]
    page.click(".answer >> nth=0")
    assert cells(page, ".readings")[:2] == [["Outcome", "", "◇ Rubric only"], ["Trait: polite", "", "yes"]]


@pytest.mark.parametrize(
    ("passes", "said"),
    [
        ({"strict": (2, 12)}, "it leads by 83.3 points (95% CI 40.6 to 100.0, p = 0.00195)"),
        ({"strict": (5, 6)}, "<h1>a and b are too close to call"),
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
