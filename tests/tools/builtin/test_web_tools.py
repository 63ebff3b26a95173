"""Every URL here, and every redirect, leads to a loopback server that the test has started."""

import base64
import gzip
import json
import logging
import shutil
import socket
import ssl
import subprocess
import threading
import time
import tracemalloc
from urllib.parse import parse_qs, urlsplit

import pytest

import convo
from cast import KEY, assistant, proxy
from convo.testing import tool_call
from convo.tools.builtin import fetch_tool, search_tool
from needs import needs
from sample_documents import pdf

PAGE = """<html><head><meta charset="gb18030"><title>Tea</title><style>p {}</style><script>run()</script>
<body><nav>Menu</nav><h1>绿茶 &amp; more</h1><p>See <a href="../prices">the prices</a>.<img src="x" alt="A cup">
<p hidden>Unseen</p><table><tr><th>Kind</th></tr><tr><td>Green</td></tr></table><pre>a_b  *  2</pre>"""


@pytest.fixture
def fetch():
    return fetch_tool(allow_private=["127.0.0.1"])


@pytest.fixture
def resolve(monkeypatch):
    """`resolve(a, b)` answers the first look-up of any name with the addresses `a` and the next with `b`."""

    def script(*answers):
        waiting = list(answers)
        monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: [(2, 1, 6, "", (at, 0)) for at in waiting.pop(0)])
        return waiting

    return script


def test_a_model_searches_and_then_reads(site, fetch, drive):
    url = site.page("/tea/green", PAGE.encode("gb18030"))
    site.page("/search", json.dumps({"results": [{"title": "Tea", "url": url, "content": "All\nabout it"}]}))
    calls = [tool_call("search_web", query="tea"), tool_call("fetch_page", url=url)]
    agent, user = assistant([*calls, "TERMINATE"]), proxy()
    for tool in (search_tool(site.url), fetch):
        assert tool.idempotent
        convo.register_function(tool, caller=agent, executor=user)
    history = drive(user).initiate_chat(agent, message="Go.").chat_history
    assert history[2]["content"] == f"1. Tea\n{url}\nAll about it"
    assert history[4]["content"].split("\n\n") == [
        "Title: Tea",
        "# 绿茶 & more",
        f"See [the prices]({site.url}/prices).A cup",
        "| Kind |\n| --- |\n| Green |",
        "```\na_b  *  2\n```",
    ]


def test_a_private_address_is_refused_before_any_request(site, resolve):
    resolve(["127.0.0.1"], ["127.0.0.1"])
    for url in (site.url, f"http://site.test:{site.server_port}"):
        with pytest.raises(PermissionError, match="private address"):
            fetch_tool()(url)
    assert not site.requests


def test_every_redirect_is_checked(site, start_site, fetch):
    other = start_site("127.0.0.2")
    site.page("/second", "", status=307, Location=other.page("/", "Arrived"))
    url = site.page("/first", "", status=302, Location="second")
    with pytest.raises(PermissionError, match="private address"):
        fetch(url)
    assert not other.requests
    assert fetch_tool(allow_private=["127.0.0.0/30"])(url) == f"[Redirected to {other.url}/]\nArrived"
    with pytest.raises(ValueError, match="http://"):
        fetch(site.page("/ftp", "", status=302, Location=site.url.replace("http", "ftp")))
    with pytest.raises(ConnectionError, match="10 redirects"):
        fetch(site.page("/loop", "", status=301, Location="/loop"))


def test_it_connects_to_the_address_that_it_checked(site, start_site, fetch, resolve, monkeypatch):
    go_between = start_site()
    monkeypatch.setenv("http_proxy", go_between.url)
    monkeypatch.setenv("no_proxy", "")
    site.page("/", "Here")
    unused = resolve(["127.0.0.1"], ["127.0.0.1"])
    assert fetch(f"http://site.test:{site.server_port}/") == "Here"
    assert len(unused) == 1
    assert site.requests[0].headers["Host"] == f"site.test:{site.server_port}"
    assert not go_between.requests


def test_a_certificate_is_checked_against_the_name(start_site, fetch, resolve, monkeypatch):
    needs("openssl", not shutil.which("openssl") and "it is not installed")
    make = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out site.pem -subj /CN=site.test -addext"
    subprocess.run([*make.split(), "subjectAltName=DNS:site.test"], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("site.pem", "key.pem")
    url = start_site(tls=tls).page("/", "Secure")
    monkeypatch.setenv("SSL_CERT_FILE", "site.pem")
    resolve(["127.0.0.1"], ["127.0.0.1"])
    assert fetch(url.replace("127.0.0.1", "site.test")) == "Secure"
    with pytest.raises(ConnectionError, match=r"(?i)mismatch"):
        fetch(url.replace("127.0.0.1", "other.test"))


def test_size_is_counted_after_decompression(site):
    fetch = fetch_tool(allow_private=["127.0.0.1"], max_bytes=1000)
    packed = gzip.compress(b"a" * 60_000_000)
    url = site.page("/", packed, "text/plain", Content_Encoding="gzip")
    fetch(site.page("/warm", "Imports are done"))
    tracemalloc.start()
    text = fetch(url)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert text == "[Cut: only the first 1,000 bytes of this page were read.]\n" + "a" * 1000
    assert peak < 15_000_000
    with pytest.raises(ConnectionError, match="more than once"):
        fetch(site.page("/twice", gzip.compress(packed), Content_Encoding="gzip, gzip"))


@pytest.mark.parametrize("opening", [b"HTTP/1.0 200 OK\r\nSlow: ", b"HTTP/1.0 200 OK\r\n\r\n"], ids=["head", "body"])
def test_a_reply_that_trickles_is_stopped_and_hung_up_on(site, opening):
    hung_up = threading.Event()

    def trickle(out):
        try:
            out.write(opening)
            while out.write(b"a"):
                time.sleep(0.02)
        finally:
            hung_up.set()

    site.pages["/"] = trickle
    with pytest.raises(TimeoutError, match="limit of 1 s"):
        fetch_tool(allow_private=["127.0.0.1"], timeout=1)(site.url)
    assert hung_up.wait(30)


def test_other_kinds_of_page(site, fetch):
    assert fetch(site.page("/", "café".encode("cp1252"), "text/plain; charset=windows-1252")) == "café"
    assert fetch(site.page("/", '{"a": "<b>"}', "application/json; charset=nonsense")) == '{"a": "<b>"}'
    assert fetch(site.page("/", "<div>" * 2000 + "Deep")) == "Deep"
    assert "JavaScript" in fetch(site.page("/", "<script>draw()</script>"))
    start = int(fetch(url := site.page("/", "a" * 40_000 + "end")).rpartition("start=")[2].strip(".]"))
    assert fetch(url, start) == "a" * (40_000 - start) + "end"
    with pytest.raises(ValueError, match="image/png"):
        fetch(site.page("/", "PNG", "image/png"))
    with pytest.raises(ConnectionError, match="404"):
        fetch(site.url + "/absent")
    site.pages["/"] = lambda out: None
    with pytest.raises(ConnectionError, match="disconnected"):
        fetch(site.url)


def test_a_document_is_read_whole_or_not_at_all(site, fetch):
    url = site.page("/report", pdf("Tea is up."), "application/octet-stream")
    assert fetch(url) == "[Page 1]\nTea is up."
    with pytest.raises(convo.LimitError, match=r"/report is past .* 100 bytes"):
        fetch_tool(allow_private=["127.0.0.1"], max_bytes=100)(url)


def test_a_cut_inside_a_character_spoils_only_that_one(site):
    url = site.page("/", "绿茶" * 100, "text/plain")
    assert fetch_tool(allow_private=["127.0.0.1"], max_bytes=301)(url).endswith("绿茶" * 50 + "\ufffd")


@pytest.mark.parametrize("path", ["/searx", "/searx/", "/searx/search"])
def test_a_query_stays_text_and_the_servers_settings_are_kept(site, monkeypatch, caplog, path):
    caplog.set_level(logging.DEBUG)
    site.page("/searx/search", json.dumps({"results": [{"url": f"{site.url}/{n}", "title": None} for n in range(5)]}))
    monkeypatch.setenv("SEARXNG_URL", site.url.replace("//", f"//me:{KEY}@") + path + "?language=de")
    result = search_tool(max_results=2)(query := "茶 & format=html#\r\nA: b")
    assert result == f"1. {site.url}/0\n2. {site.url}/1\n[Cut after 2 of 5 results.]"
    [request] = site.requests
    assert parse_qs(urlsplit(request.path).query) == {"language": ["de"], "q": [query], "format": ["json"]}
    assert base64.b64decode(request.headers["Authorization"].split()[1]).decode() == f"me:{KEY}"
    assert KEY not in caplog.text


def test_search_failures_say_what_to_change(site, monkeypatch):
    search = search_tool(site.url)
    for status, body, problem in [(403, "", "search.formats"), (302, "", "not followed"), (200, "<p>", "not SearXNG")]:
        site.page("/search", body, status=status, Location="/search")
        with pytest.raises(ConnectionError, match=problem):
            search("tea")
    site.page("/search", json.dumps({"results": [], "unresponsive_engines": [["brave", "timeout"]]}))
    assert "did not answer" in search("tea")
    monkeypatch.delenv("SEARXNG_URL", raising=False)
    with pytest.raises(convo.ConvoError, match="SEARXNG_URL"):
        search_tool()
