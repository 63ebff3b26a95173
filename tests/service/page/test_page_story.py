"""An analyst's afternoon, with a real kernel. Set CONVO_SCREENSHOTS to a folder to keep pictures of it."""

import os
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from cast import fenced
from convo.coding._sandbox import sandbox_problem
from needs import needs
from sample_workbooks import workbook

pytestmark = pytest.mark.xdist_group("page-story")

TEAM = """
agents:
  - name: data_scientist
  - name: analyst
    type: user_proxy
executor: {type: jupyter, sandbox: true}
"""
SALES = [
    ["Sales export, first quarter"],
    [],
    ["Region", "Month", "Revenue"],
    ["North", "Jan", "1.250,50"],
    ["North", "Feb", "2.100,00"],
    ["South", "Jan", "980,25"],
    ["South", "Feb", "1.430,00"],
    ["West", "Jan", "1.720,00"],
    ["West", "Feb", "2.310,75"],
    ["Total", "", "9.791,50"],
]
CHART = """import pandas as pd

sales = pd.read_csv({path!r})
totals = sales.groupby("Region")["Revenue"].sum()
print(totals.to_string())
chart = totals.plot.bar(title="Revenue by region", rot=0, figsize=(6, 2.4))
chart.figure.savefig("revenue.png", bbox_inches="tight")"""
HAND_OVER = """([type, bytes, name]) => {
  const data = new DataTransfer();
  data.items.add(new File([new Uint8Array(bytes)], name));
  const options = { bubbles: true, cancelable: true, dataTransfer: data, clipboardData: data };
  document.querySelector("#scroll").dispatchEvent(new (type === "drop" ? DragEvent : ClipboardEvent)(type, options));
}"""


def script(model):
    clean_copy = re.search(r"\.clean/[\w.-]+\.csv", model.requests[0]["messages"][-1]["content"])[0]
    yield f"I will total the revenue by region, and chart it.\n\n{fenced(CHART.format(path=clean_copy))}"
    yield "**West** leads, with 4,030.75. I left out the export's own *Total* row. TERMINATE"
    yield fenced('print(f"{totals.max() / totals.sum():.1%}")')
    yield "West has **41.2%**.\n\n| Region | Revenue |\n|---|--:|\n| West | 4,030.75 |\n| All | 9,791.50 |\n\nTERMINATE"
    yield fenced("print(totals.idxmin())")
    yield fenced(f'import pandas as pd\nprint(pd.read_csv({clean_copy!r}).groupby("Region").Revenue.sum().idxmin())')
    yield "South sold least. TERMINATE"


def photograph(page, name):
    if folder := os.environ.get("CONVO_SCREENSHOTS"):
        for size, (width, height) in {"phone": (390, 800), "wide": (1200, 1420)}.items():
            page.set_viewport_size({"width": width, "height": height})
            for scheme in ("dark", "light"):
                page.emulate_media(color_scheme=scheme)
                page.screenshot(path=Path(folder, f"{name}-{size}-{scheme}.png"))


def test_a_workbook_a_chart_a_follow_up_and_a_crash(open_site):
    needs("the sandbox", sandbox_problem())
    site = open_site([], team=TEAM)
    page, model, status = site.page, site.model, site.page.locator("#status")
    model.play(script(model))
    expect(page.locator("#message")).to_be_focused()
    page.evaluate(HAND_OVER, ["drop", list(workbook({"Q1": SALES})), "Q1 sales.xlsx"])
    page.evaluate(HAND_OVER, ["paste", list(b"not this one"), "notes.txt"])
    photograph(page, "welcome")
    site.press("Remove notes.txt")
    site.send("Which region sold most? Chart it.")
    site.press("Approve")
    expect(status).to_have_text("Finished")
    expect(page.locator("#turns img")).to_have_count(1)
    expect(page.get_by_role("img", name="revenue.png")).to_be_visible()
    expect(page.locator("#turns .chip")).to_have_text(["Q1 sales.xlsx", "revenue.png"])
    assert not site.server.files("notes.txt")
    assert model.requests[1]["messages"][-1]["content"][-1]["image_url"]["url"].startswith("data:image/png")

    site.send("What share of the total is that?")
    expect(page.locator(".question")).to_be_visible()
    photograph(page, "approval")
    site.press("Approve")
    expect(page.locator(".output").last).to_have_text("41.2%")
    expect(status).to_have_text("Finished")
    assert "restarted" not in str(model.requests[-1])
    page.locator(".steps > summary").last.click()
    expect(page.locator(".steps li .figures").first).to_have_text(re.compile(r"110 tokens · \$0.0020 · [\d.]+ m?s"))
    page.locator(".steps li summary").last.click()
    expect(page.locator(".prompt pre").last).to_contain_text("41.2%")
    photograph(page, "steps")

    site.send("And which sold least?")
    expect(page.locator(".question")).to_be_visible()
    site.server.kill()
    expect(page.get_by_role("alert")).to_contain_text("connection to the server was lost")
    site.server.start()
    site.press("Approve")
    expect(page.locator(".output").last).to_contain_text("variables and imports of earlier blocks are gone")
    site.press("Approve")
    expect(page.locator(".output").last).to_have_text("South")
    expect(status).to_have_text("Finished")
    photograph(page, "crash")

    page.reload()
    expect(page.get_by_text("South sold least.")).to_be_visible()
    expect(page.locator("#turns img")).to_have_count(1)
    shown = page.locator("#turns").text_content()
    assert shown.count("savefig") == 1 and "TERMINATE" not in shown and "Notes on the files" not in shown
