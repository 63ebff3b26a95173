"""A real Chromium, on a real `convo serve` with a scripted model."""

import asyncio
import contextlib
import functools
import json
import os
import re
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from model_server import Fault, ModelServer
from needs import needs

PATIENCE_MS = 30_000
TOKENS = tuple(f"page-test-token-{number:02}" for number in range(50))

# The assistant's name is markup, as any name may be.
TEAM = """
agents:
  - name: <u>
    tools: [tools.py:price, tools.py:order]
  - name: analyst
    type: user_proxy
    {proxy}
executor: local
"""
TOOLS = '''
from convo.tools import Tool


def price(item: str) -> str:
    """The price of an item."""
    return f"{item} costs 7"


def _order(item: str) -> str:
    """Order an item."""
    return f"ordered {item}"


order = Tool(_order, name="order", requires_approval=True)
'''


class InterruptedModel(ModelServer):
    """A streamed reply waits at the word HOLD until `go_on` is set, and breaks off at the word BREAK."""

    def __init__(self):
        super().__init__(lambda body: next(self.script, Fault(400, "script_exhausted")))
        self.go_on = threading.Event()

    def play(self, script):
        self.script = iter(script)
        self.requests.clear()
        self.go_on.clear()

    def __enter__(self):
        with ThreadPoolExecutor() as pool:  # Playwright's event loop has this thread
            return pool.submit(super().__enter__).result()

    async def connection(self, reader, writer):
        await super().connection(reader, _InterruptedWriter(writer, self.go_on))


class _InterruptedWriter:
    def __init__(self, writer, go_on):
        self.writer, self.go_on, self.close = writer, go_on, writer.close

    def write(self, response):
        self.response = response

    async def drain(self):
        for piece in self.response.splitlines(keepends=True):
            if b'"BREAK' in piece:
                raise ConnectionError
            if b'"HOLD' in piece:
                while not self.go_on.is_set():
                    await asyncio.sleep(0.02)
            self.writer.write(piece)
        await self.writer.drain()


class Server:
    """Tests share one, each with a token of its own. One that kills it starts it again."""

    def __init__(self, folder, model, team):
        self.folder, self.model, self.port = folder, model, 0
        self.unused_tokens = iter(TOKENS)
        (folder / "team.yaml").write_text(team)
        (folder / "tools.py").write_text(TOOLS)
        (folder / "models.json").write_text(json.dumps([model.config(price=[0.01, 0.1])]))
        self.start()

    def start(self, tokens=TOKENS):
        command = [sys.executable, "-m", "convo", "serve", "--team", "team.yaml", "--config", "models.json"]
        command += ["--allow-unisolated", "--max-runs", "1", "--port", str(self.port)]
        env = os.environ | {"CONVO_API_TOKENS": ",".join(tokens), "CONVO_HOME": str(self.folder / "home")}
        env["CONVO_LIMIT_REQUEST_BYTES"] = "5000"
        env["CONVO_LIMIT_ATTACHMENT_BYTES"] = "100000"
        log = self.folder / "log"
        with log.open("w") as stderr:
            self.process = subprocess.Popen(command, cwd=self.folder, env=env, stderr=stderr)
        while not (address := re.search(r"(http://127\.0\.0\.1:(\d+))\n", log.read_text())):
            assert self.process.poll() is None, log.read_text()
            time.sleep(0.05)
        self.url, self.port = f"{address[1]}/", int(address[2])

    def kill(self):
        self.process.kill()
        self.process.wait()

    def files(self, name):
        return list((self.folder / "home").rglob(name))


class Site:
    """A tab that is open on a server."""

    def __init__(self, server, page):
        self.server, self.page, self.model, self.url = server, page, server.model, server.url
        self.token = next(server.unused_tokens)

    def sign_in(self, token=None):
        self.page.get_by_label("Access token").fill(token or self.token)
        self.page.keyboard.press("Enter")

    def send(self, text, *, approve=True):
        self.page.get_by_label("Approve code before it runs").set_checked(approve)
        self.page.get_by_role("textbox", name="Message").fill(text)
        self.page.locator("#send").click()

    def press(self, name):
        self.page.get_by_role("button", name=name, exact=True).click()


@pytest.fixture(scope="module")
def browser():
    """Not for the whole session: Playwright keeps an event loop running, which `asyncio.run` would refuse."""
    # The shell is the same engine without the browser's own windows, which cost more to open than the page does.
    path = shutil.which("chromium-headless-shell") or shutil.which("chromium") or shutil.which("chromium-browser")
    needs("Chromium", None if path else "it is not on the PATH")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright, contextlib.closing(playwright.chromium.launch(executable_path=path)) as made:
        yield made


@pytest.fixture(scope="module")
def server_for(tmp_path_factory):
    @functools.cache
    def start(team):
        server = Server(tmp_path_factory.mktemp("server"), stack.enter_context(InterruptedModel()), team)
        stack.callback(server.kill)
        return server

    with contextlib.ExitStack() as stack:
        yield start


@pytest.fixture
def open_site(browser, server_for):
    """`open_site(script)` gives a signed-in `Site`. The test fails if the page throws, or calls on another host."""
    faults = []

    def note_refusal(message):
        if "Content Security Policy" in message.text:
            faults.append(message.text)

    def note_request(site, request):
        if site.token in request.url or not request.url.startswith((site.url, "data:", "blob:")):
            faults.append(request.url)

    def open_(script, *, proxy="", team=None, sign_in=True, **screen):
        page = stack.enter_context(contextlib.closing(browser.new_context(**screen))).new_page()
        site = Site(server_for(team or TEAM.format(proxy=proxy)), page)
        site.model.play(script)
        stack.callback(site.model.go_on.set)
        page.set_default_timeout(PATIENCE_MS)
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("console", note_refusal)
        page.on("request", lambda request: note_request(site, request))
        page.goto(site.url)
        if sign_in:
            site.sign_in()
        return site

    with contextlib.ExitStack() as stack:
        yield open_
    assert not faults
