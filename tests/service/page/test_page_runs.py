"""Starting, watching and steering runs."""

from pathlib import Path

import pytest
from playwright.sync_api import expect

from model_server import Fault, tool_call

pytestmark = pytest.mark.xdist_group("page-runs")  # or every worker would start a browser and servers

CHART = """I will plot it.

```python
import matplotlib.pyplot as plt

plt.figure(figsize=(4, 2), dpi=100)
plt.bar(["Jan", "Feb"], [3, 5])
plt.savefig("sales.png")
open("top #1 & more.csv", "w").write("Feb,5")
print("best month:", "Feb")
```"""


def python(code):
    return f"```python\n{code}\n```"


def test_a_chart_is_approved_drawn_shown_and_downloaded(open_site):
    site = open_site([CHART, "**February** sold most.\n\n| Month | Sales |\n|---|---|\n| Feb | 5 |\n\nTERMINATE"])
    page = site.page
    expect(page.get_by_label("Approve code before it runs")).to_be_checked()
    site.send("Chart the months.")
    expect(page.locator(".question h2")).to_have_text("Run this code?")
    expect(page.locator("#turns pre")).to_have_text(CHART.split("```")[1].removeprefix("python"))
    expect(page.locator("#status")).to_have_text("Needs you")
    expect(page.locator(".tok-kn").first).not_to_have_css("color", "rgb(28, 33, 40)")
    assert not site.server.files("sales.png")

    site.press("Approve")
    expect(page.locator("#status")).to_have_text("Finished")
    expect(page.get_by_text("best month: Feb")).to_have_count(1)
    expect(page.get_by_role("img", name="sales.png")).to_have_js_property("naturalWidth", 400)
    expect(page.locator("strong")).to_have_text("February")
    expect(page.locator("td")).to_have_text(["Feb", "5"])
    expect(page.locator("#usage")).to_have_text("220 tokens · $0.0040")
    with page.expect_download() as download:
        site.press("Download top #1 & more.csv")
    assert download.value.suggested_filename == "top #1 & more.csv"
    assert Path(download.value.path()).read_text() == "Feb,5"


def test_refused_code_does_not_run_and_the_model_hears_why(open_site):
    site = open_site([python("open('ran', 'w')"), "As you wish. TERMINATE"])
    site.send("Try it.")
    site.page.get_by_label("Why not?").fill("It writes a file.")
    site.page.keyboard.press("Enter")
    expect(site.page.locator("#status")).to_have_text("Finished")
    assert not site.server.files("ran")
    assert "It writes a file." in site.model.requests[-1]["messages"][-1]["content"]


def test_tool_calls_are_shown_approved_and_refused(open_site):
    script = [tool_call("price", item="tea"), tool_call("order", item="tea"), "TERMINATE"]
    site = open_site([*script, tool_call("order", item="jam"), tool_call("order", item="figs"), "TERMINATE"])
    page, question = site.page, site.page.locator(".question pre")
    site.send("Buy tea.")
    expect(question).to_have_text('price({"item": "tea"})')
    site.press("Approve")
    expect(question).to_have_text('order({"item": "tea"})')
    site.press("Refuse")
    expect(page.locator("#status")).to_have_text("Finished")
    expect(page.get_by_text("tea costs 7")).to_have_count(1)

    site.send("Now jam, or figs.", approve=False)  # this tool asks in any case
    expect(question).to_have_text('order({"item": "jam"})')
    page.get_by_label("Why not?").fill("yes")
    site.press("Refuse")
    expect(question).to_have_text('order({"item": "figs"})')
    site.press("Approve")
    expect(page.get_by_text("ordered ")).to_have_text(["ordered figs"])


def test_a_team_that_asks_a_person_gets_a_reply(open_site):
    site = open_site(["Which year?", "Thank you. TERMINATE"], proxy="human_input_mode: always")
    site.send("Sum the sales.")
    site.page.get_by_role("textbox", name="Reply").fill("2024")
    site.press("Send reply")
    expect(site.page.locator("#status")).to_have_text("Finished")
    assert site.model.requests[-1]["messages"][-1]["content"] == "2024"


def test_tokens_stream_and_those_of_a_failed_attempt_are_dropped(open_site):
    site = open_site(["A false start HOLD BREAK", Fault(-1)])
    site.send("Say something.")
    expect(site.page.locator("[aria-busy] .tail")).to_have_text("A false start")
    site.model.go_on.set()
    expect(site.page.get_by_text("A false start")).to_have_count(0)
    expect(site.page.locator("#status")).to_have_text("Running")

    site.press("Stop")
    expect(site.page.get_by_text("This run was stopped.")).to_be_visible()
    expect(site.page.locator("#send")).to_be_enabled()


def test_a_reload_in_mid_run_loses_nothing(open_site):
    site = open_site([python("print(6 * 7)"), "It is HOLD forty-two. TERMINATE"])
    page = site.page
    site.send("Multiply.")
    expect(page.locator(".question")).to_be_visible()
    page.reload()
    site.press("Approve")
    expect(page.locator("[aria-busy] .tail")).to_have_text("It is")
    page.locator("#message").fill("Half typed")
    before = page.locator("#turns").text_content()

    page.reload()
    expect(page.locator("#turns")).to_have_text(before)
    expect(page.locator("#message")).to_have_value("Half typed")
    site.model.go_on.set()
    expect(page.locator("#status")).to_have_text("Finished")
    expect(page.locator(".message").last).to_contain_text("forty-two")
    expect(page.locator(".message")).to_have_count(3)


def test_conversations_go_on_and_are_browsed_searched_and_deleted(open_site):
    site = open_site(["One. TERMINATE", "Two. TERMINATE", Fault(400, "no_such_model")])
    page, titles = site.page, site.page.locator("#sessions .task")
    for task, answer in (("First", "One."), ("Second", "Two.")):
        site.send(task)
        expect(page.locator("#announcer")).to_have_text(answer)
    assert "First" in str(site.model.requests[1]["messages"])
    site.press("New chat")
    expect(page.locator("#welcome")).to_be_visible()
    site.send("Third")
    expect(page.get_by_text("This run failed.")).to_be_visible()
    assert "First" not in str(site.model.requests[2]["messages"])

    page.reload()
    expect(titles).to_have_text(["Third", "First"])
    page.get_by_role("link", name="First").click()
    expect(page.locator(".message > p, .blocks p")).to_have_text(["First", "One.", "Second", "Two."])
    expect(page.locator("#usage")).to_have_text("220 tokens · $0.0040")
    page.go_back()
    expect(page.locator("#title")).to_have_text("Third")

    page.get_by_label("Search conversations").fill("two")
    expect(titles).to_have_text(["First"])
    page.get_by_label("Search conversations").fill("")
    for choice in ("Keep", "Delete"):
        site.press("Delete Third")
        site.press(choice)
    expect(titles).to_have_text(["First"])
    expect(page.locator("#welcome")).to_be_visible()


def test_a_long_history_comes_a_page_at_a_time(open_site):
    site = open_site(["Done. TERMINATE"] * 82, sign_in=False)
    for number in range(82):
        body = {"message": f"Task {number}", "session_id": f"s{max(number, 50)}"}
        site.page.request.post(f"{site.url}chat", data=body, headers={"Authorization": f"Bearer {site.token}"})
    site.sign_in()
    expect(site.page.locator("#sessions a")).to_have_count(30)
    site.press("Show older")
    expect(site.page.locator("#sessions .task")).to_have_text([f"Task {number}" for number in (*range(81, 50, -1), 0)])
    site.page.get_by_role("link", name="Task 0").click()
    expect(site.page.locator(".message")).to_have_count(102)
    expect(site.page.locator(".turn").last).to_be_in_viewport()


def test_reasoning_is_folded_and_output_shows_as_it_is_written(open_site):
    code = "import os, time\nprint('early', flush=True)\nwhile not os.path.exists('go'): time.sleep(0.02)\nprint(2)"
    site = open_site([f"<think>Let me see.</think>{python(code)}", "TERMINATE"])
    page = site.page
    site.send("Wait.", approve=False)
    expect(page.locator(".output")).to_have_text("early")
    expect(page.get_by_text("Let me see.")).to_be_hidden()
    page.get_by_text("Reasoning").click()
    expect(page.get_by_text("Let me see.")).to_be_visible()
    for folder in (site.server.folder / "home/service/work").iterdir():
        (folder / "go").touch()
    expect(page.locator(".output")).to_have_text("early 2")


def test_a_phone_and_a_keyboard_are_enough(open_site):
    wide = python(f"print('{'wide' * 80}')")
    site = open_site([wide, f"{'long' * 80} TERMINATE"], viewport={"width": 360, "height": 640}, color_scheme="dark")
    page, keys = site.page, site.page.keyboard
    expect(page.locator("#message")).to_be_focused()
    keys.type("Print it.")
    keys.press("Enter")
    expect(page.locator(".question")).to_be_focused()
    keys.press("Enter")  # a stray one approves nothing
    keys.press("Tab")
    expect(page.get_by_role("button", name="Approve")).to_be_focused()
    keys.press("Enter")
    expect(page.locator("#status")).to_have_text("Finished")
    expect(page.locator(".blocks").last).to_be_in_viewport()
    for part in ("html", "#scroll"):
        expect(page.locator(part)).to_have_js_property("scrollWidth", 360)

    expect(page.locator("#history")).to_be_hidden()
    site.press("Conversations")
    page.get_by_role("link", name="Print it.").click()
    expect(page.locator(".blocks").last).to_be_in_viewport()
