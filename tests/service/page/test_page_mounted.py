"""The page under a prefix in the user's own app, and the API from another site's page."""

import contextlib
import http.server
import threading
from pathlib import Path

import pytest
from playwright.sync_api import expect

import convo
from cast import assistant, fenced

pytestmark = pytest.mark.xdist_group("page-mounted")

CALL = """async ([url, token]) => {
  const headers = { Authorization: `Bearer ${token}`, "Content-Type": "application/json", "Idempotency-Key": "k" };
  try {
    const started = await fetch(`${url}/runs`, { method: "POST", headers, body: '{"message": "Go."}' });
    if (!started.ok) return started.status;
    return await (await fetch(`${url}/runs/${(await started.json()).id}/events`, { headers })).text();
  } catch {
    return "blocked";
  }
}"""


def writer(folder):
    def script(request):
        return "All done. TERMINATE" if request["messages"][2:] else fenced("open('a.txt', 'w').write('hello')")

    user = convo.UserProxyAgent("user", code_execution_config={"work_dir": folder, "use_docker": False})
    return user, assistant(script)


@pytest.fixture
def page(browser):
    with contextlib.closing(browser.new_context()) as context:
        yield context.new_page()


def test_the_page_works_under_a_prefix_and_leaves_its_hosts_storage_alone(app, page):
    client, faults = app(writer, mount_at="/tools/team"), []
    page.goto(client.url.removesuffix("tools/team"))
    page.evaluate("sessionStorage.setItem('basket', '3')")
    page.on("pageerror", faults.append)
    page.on("response", lambda response: response.status >= 400 and faults.append(response.url))
    page.goto(client.url)
    page.get_by_label("Access token").fill(client.token)
    page.keyboard.press("Enter")
    page.get_by_role("textbox", name="Message").fill("Write it.")
    page.locator("#chooser").set_input_files({"name": "given #1.txt", "mimeType": "text/plain", "buffer": b"1"})
    page.locator("#send").click()
    page.get_by_role("button", name="Approve", exact=True).click()
    expect(page.locator("#status")).to_have_text("Finished")
    page.reload()
    expect(page.locator(".message").get_by_text("All done.")).to_be_visible()
    with page.expect_download() as download:
        page.get_by_role("button", name="Download a.txt").click()
    assert Path(download.value.path()).read_text() == "hello"
    expect(page.get_by_role("button", name="Download given #1.txt")).to_have_count(1)
    page.locator("#sign-out").click()
    expect(page.get_by_label("Access token")).to_be_visible()
    assert page.url == f"{client.url}/" and page.evaluate("({...sessionStorage})") == {"basket": "3"}
    assert not faults


@contextlib.contextmanager
def site():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def test_only_an_allowed_site_can_call_the_api(app, page):
    with site() as allowed, site() as other:
        client = app(writer, mount_at="/team", allow_origins=[allowed])
        page.goto(other)
        assert page.evaluate(CALL, [client.url, client.token]) == "blocked" and not client.get("/runs").json()["runs"]
        page.goto(allowed)
        assert page.evaluate(CALL, [client.url, "wrong"]) == 401
        assert "All done." in page.evaluate(CALL, [client.url, client.token])
