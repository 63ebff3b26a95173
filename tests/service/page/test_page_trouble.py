"""Wrong tokens, limits, lost connections, and text that would like to be markup."""

import pytest
from playwright.sync_api import Error, expect

pytestmark = pytest.mark.xdist_group("page-trouble")  # or every worker would start a browser and servers

MARKUP = '<script>window.ran = 1</script><img src="/bait" onerror="window.ran = 1"><a href="/bait">here</a>'

# It waits until its server is killed.
COUNT_AND_WAIT = """```python
import os, time
print(file=open("tries", "a"), flush=True)
parent = os.getppid()
for _ in range(600):
    if os.getppid() != parent:
        break
    time.sleep(0.1)
```"""


def test_the_token_is_checked_and_stays_in_its_tab(open_site):
    site = open_site([], sign_in=False)
    page = site.page
    for wrong in ("wrong", "错误"):
        page.reload()
        site.sign_in(wrong)
        expect(page.get_by_role("alert")).to_contain_text("does not accept that token")
    site.sign_in()
    expect(page.get_by_text("No conversations yet.")).to_be_visible()
    assert page.context.storage_state() == {"cookies": [], "origins": []}
    other_tab = page.context.new_page()
    other_tab.goto(site.url)
    expect(other_tab.get_by_label("Access token")).to_be_visible()

    site.press("Forget the token")
    expect(page.get_by_label("Access token")).to_be_visible()
    assert page.evaluate("sessionStorage.length") == 0


def test_limits_are_explained_and_the_message_is_kept(open_site):
    site = open_site(["Thinking HOLD on. TERMINATE"])
    page = site.page
    site.send("x" * 6000)
    expect(page.get_by_role("alert")).to_contain_text("too long for this server")
    page.locator("#chooser").set_input_files({"name": "big.csv", "mimeType": "text/csv", "buffer": b"x" * 5_000_000})
    site.send("Read it.")
    expect(page.get_by_role("alert")).to_have_text("big.csv was not uploaded. It is too large for this server.")
    expect(page.locator("#message")).to_have_value("Read it.")
    site.press("Remove big.csv")
    site.send("First")
    expect(page.locator("#status")).to_have_text("Running")
    site.press("New chat")
    site.send("Second")
    expect(page.get_by_role("alert")).to_contain_text("too many runs or requests")
    expect(page.locator("#message")).to_have_value("Second")


def test_sending_again_after_a_lost_answer_starts_no_second_run(open_site):
    site = open_site(["Done. TERMINATE"] * 2)

    def lose_the_answer(route):
        route.fetch()
        route.abort()

    site.page.route("**/runs", lose_the_answer, times=1)
    site.send("Once only.")
    expect(site.page.get_by_role("alert")).to_contain_text("cannot be reached")
    site.press("Send")
    expect(site.page.locator("#status")).to_have_text("Finished")
    assert len(site.model.requests) == 1


def test_the_page_outlives_the_server_and_settles_a_step_in_doubt(open_site):
    site = open_site([COUNT_AND_WAIT, "Noted. TERMINATE"])
    page = site.page
    site.send("Work.", approve=False)
    for tries, choice in ((1, "Retry"), (2, "Skip")):
        while [len(path.read_text()) for path in site.server.files("tries")] != [tries]:
            page.wait_for_timeout(50)
        site.server.kill()
        expect(page.get_by_role("alert")).to_contain_text("connection to the server was lost")
        site.server.start()
        expect(page.locator("#status")).to_have_text("In doubt")
        expect(page.get_by_role("alert")).to_have_count(0)
        expect(page.locator(".question pre")).to_contain_text("os.getppid()")
        site.press(choice)
    expect(page.locator("#status")).to_have_text("Finished")
    [tries] = site.server.files("tries")
    assert len(tries.read_text()) == 2
    expect(page.locator("pre", has_text="os.getppid()")).to_have_count(1)
    expect(page.get_by_text("cut short by a crash")).to_have_count(1)


def test_a_token_that_stops_working_leads_back_to_the_same_run(open_site):
    site = open_site(["```python\nprint(1)\n```"])
    site.send("Wait for me.")
    expect(site.page.locator(".question")).to_be_visible()
    site.server.kill()
    site.server.start(tokens=["another-token"])
    expect(site.page.get_by_role("alert")).to_contain_text("does not accept that token")
    site.server.kill()
    site.server.start()
    site.sign_in()
    expect(site.page.locator("#turns pre")).to_have_text("print(1)")
    expect(site.page.locator(".question")).to_be_visible()


def test_markup_from_anywhere_stays_text(open_site):
    name = "<img src=x onerror=ran=1>"
    svg = f'<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9">{MARKUP.partition("<img")[0]}</svg>'
    code = f"print({MARKUP!r})  # \u202e\u200b\nopen({name + '.svg'!r}, 'w').write({svg!r})\nopen('a.html', 'w')"
    shapes = ["{}", "# {}", "- {}", "1. {}", "**{}**", "`{}`", "| {} |\n|-|"]
    reply = "\n\n".join([*(shape.format(MARKUP) for shape in shapes), "![a](/bait) [b](/bait)"])
    site = open_site([f"```python\n{code}\n```", f"{reply} HOLD TERMINATE"])
    page, requests = site.page, []
    page.on("request", lambda request: requests.append(request.url))

    def check_nothing_came_alive():
        expect(page.locator("body script, body u, #turns a, #app img:not(.picture, .brand img)")).to_have_count(0)
        assert page.evaluate("window.ran") is None
        assert not [url for url in requests if url.endswith(("/bait", "/x"))]

    site.send(MARKUP)
    expect(page.locator("#turns pre")).to_contain_text("\\u202eU+200B")
    check_nothing_came_alive()
    site.press("Approve")
    expect(page.locator("[aria-busy]")).to_contain_text("b (/bait)")
    check_nothing_came_alive()
    site.model.go_on.set()
    expect(page.locator("#status")).to_have_text("Finished")
    expect(page.get_by_role("img", name=f"{name}.svg")).to_have_js_property("naturalWidth", 9)
    assert sorted(page.locator(".file button").all_text_contents()) == [f"{name}.svg", "a.html"]
    last = page.locator(".message").last
    expect(last.locator(".speaker")).to_have_text("<u>")
    assert last.text_content().count(MARKUP) == len(shapes)
    expect(page.locator("#sessions .task")).to_have_text(MARKUP)
    check_nothing_came_alive()
    with pytest.raises(Error, match="TrustedHTML"):
        page.evaluate("document.body.innerHTML = 'refused'")


def test_only_the_pages_own_files_are_served(open_site):
    site = open_site([], sign_in=False)
    assert "default-src 'none'" in site.page.request.get(site.url).headers["content-security-policy"]
    for name in ("__init__.py", "..%2F__init__.py", "%00"):
        assert site.page.request.get(f"{site.url}page/{name}").status in (401, 404)
