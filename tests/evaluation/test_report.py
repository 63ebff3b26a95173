import shutil
from pathlib import Path

from bs4 import BeautifulSoup

import convo
from cast import KEY, fenced
from convo.evaluation import write_report
from convo.testing import ScriptedModel

MARKUP = '</dd></details><script>alert(1)</script><img src="http://127.0.0.1:9/x" onerror="alert(1)">'


def page_of(*arguments):
    write_report("report.html", *arguments)
    return BeautifulSoup(Path("report.html").read_text(), "html.parser")


def test_it_has_charts_and_transcripts_in_which_text_stays_text(monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", KEY)
    given = [{"task": f"{MARKUP} {KEY}", "answer": MARKUP}]
    model = ScriptedModel(
        ["No.", fenced("print(6 * 7)"), f"{MARKUP} ![](http://127.0.0.1:9/y) TERMINATE"], model=MARKUP
    )
    old = convo.evaluate(given, name="old", llm_config=model.llm_config, alone=True)
    new = convo.evaluate(given, name="new", llm_config=model.llm_config, judge=lambda *_: (True, MARKUP))
    page = page_of(new, new.compare(old))
    [case] = page.select("details.case")
    assert "passed (gained)" in case.summary.text and case.select_one(".convo-output").text.strip() == "42"
    assert case.text.count(MARKUP) >= 4 and "within noise" in page.text and KEY not in str(page)
    assert not page.select("script, link, [src], [onerror]")
    assert [len(chart.select("rect")) for chart in page.select("svg")] == [2, 1]
    assert case.select_one(page.select_one("svg a")["href"])


def test_results_outlive_their_journals():
    found = convo.evaluate([{"task": "Six?", "answer": 6}], llm_config=ScriptedModel(["6"]).llm_config, alone=True)
    shutil.rmtree(".convo/runs")
    text = page_of(found).text
    assert "100.0%" in text and "There is no transcript" in text
