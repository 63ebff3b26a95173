"""What the shared clients do on real sockets: reuse, proxies, certificates, cancellation, odd servers and exit."""

import asyncio
import base64
import gzip
import json
import select
import socket
import socketserver
import ssl
import subprocess
import sys
import threading
from contextlib import suppress
from urllib.parse import urlsplit

import openai
import pytest
import trustme

import convo
from cast import KEY
from convo.models import _connections, _http, _transport
from convo.models._faults import may_be_billed

BODY = json.dumps({"model": "gpt-4o", "choices": [{"message": {"content": "ok"}, "finish_reason": "stop"}]}).encode()
OK = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(BODY), BODY)


class Server(socketserver.ThreadingTCPServer):
    """Calls `answer(handler)` for each request, and closes the connection if that returns False."""

    daemon_threads, request_queue_size = True, 128

    def __init__(self, answer, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.answer, self.heads, self.connections, self.closed = answer, [], 0, threading.Semaphore(0)
        self.port = self.server_address[1]
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}/v1"
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)

    def process_request(self, request, address):
        self.connections += 1
        super().process_request(request, address)

    def close_request(self, request):
        super().close_request(request)
        self.closed.release()


class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        with suppress(OSError):
            while head := b"\n".join(iter(lambda: self.rfile.readline().strip(), b"")).decode():
                self.head = head
                self.server.heads.append(head)
                self.body = self.rfile.read(int((head.lower().partition("content-length:")[2] or "0").split()[0]))
                if self.server.answer(self) is False:
                    return


def sending(data, *, stay=True):
    return lambda handler: handler.request.sendall(data) or stay


def as_proxy(handler):
    """Answers a plain request itself, and tunnels a CONNECT to its port on this machine."""
    method, target = handler.head.split()[:2]
    if method != "CONNECT":
        return handler.request.sendall(OK)
    with socket.create_connection(("127.0.0.1", urlsplit(f"//{target}").port)) as upstream:
        handler.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        other = {upstream: handler.request, handler.request: upstream}
        while data := (ready := select.select(other, [], [])[0][0]).recv(2**16):
            other[ready].sendall(data)
    return False


@pytest.fixture
def listen():
    servers = []

    def start(answer, tls=None):
        servers.append(server := Server(answer, tls))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return server

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture(autouse=True)
def fresh_clients(monkeypatch):
    """The clients read the environment once."""
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    _connections.sync_pool.cache_clear()
    _transport.tls_context.cache_clear()
    yield
    _connections.sync_pool.cache_clear()
    _transport.tls_context.cache_clear()


@pytest.fixture
def private_tls(tmp_path):
    """A server's context, and the file of the authority that signed its certificate."""
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1", "models.test").configure_cert(context)
    authority.cert_pem.write_to_path(path := tmp_path / "authority.pem")
    return context, str(path)


def client_of(url, **settings):
    return convo.OpenAIWrapper(**{"model": "gpt-4o", "api_key": KEY, "base_url": url, "max_retries": 0, **settings})


@pytest.fixture
def ask(drive):
    return lambda url, **settings: drive(client_of(url, **settings)).create(prompt="Hi.").choices[0].message.content


def test_sync_calls_share_a_connection_and_need_no_httpcore(listen):
    server = listen(sending(OK))
    for _ in range(3):
        client_of(server.url).create(prompt="Hi.")
    assert (len(server.heads), server.connections) == (3, 1)
    assert isinstance(_connections.sync_pool()._transport, _transport.SyncTransport)


def test_concurrent_calls_reuse_their_connections_and_close_them_with_the_loop(listen):
    together = threading.Barrier(20)
    server = listen(lambda handler: (together.wait(30), handler.request.sendall(OK)))

    async def rounds():
        for _ in range(3):
            await asyncio.gather(*(client_of(server.url).a_create(prompt="Hi.") for _ in range(20)))

    asyncio.run(rounds())
    assert (len(server.heads), server.connections) == (60, 20)
    assert all("aiohttp" not in head for head in server.heads)
    assert all(server.closed.acquire(timeout=30) for _ in range(20))


@pytest.mark.parametrize("is_async", [False, True])
def test_a_connection_that_the_server_closed_meanwhile_is_not_used(listen, is_async):
    may_close = threading.Semaphore(0)
    server = listen(lambda handler: handler.request.sendall(OK) or not may_close.acquire(timeout=30))
    client = client_of(server.url)

    async def twice():
        for _ in range(2):
            await client.a_create(prompt="Hi.") if is_async else client.create(prompt="Hi.")
            may_close.release()
            assert server.closed.acquire(timeout=30)  # this blocks the loop, which so cannot notice

    asyncio.run(twice())
    assert server.connections == 2


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"organization": "org-1", "stream": True},
        {"default_headers": {"authorization": "Token t", "X-A": "1", "host": "front"}, "extra_headers": {"x-a": "2"}},
    ],
)
def test_a_server_gets_the_same_request_directly_as_through_the_sdk(ask, listen, monkeypatch, settings):
    seen = []

    def note(handler):
        line, *headers = handler.head.splitlines()
        about_the_client = ("x-stainless", "user-agent", "accept-encoding", "connection")
        seen.append(
            (line, sorted(h for h in map(str.lower, headers) if not h.startswith(about_the_client)), handler.body)
        )
        handler.request.sendall(OK)

    url = listen(note).url.replace("/v1", "/a%20b/v1")
    ask(url, **settings)
    monkeypatch.setattr(_http, "_can_send_directly", lambda *_: False)
    ask(url, **settings)
    direct, through_sdk = seen
    assert direct == through_sdk


def test_an_async_call_returns_a_cookie(listen):
    server = listen(sending(OK.replace(b"\r\n", b"\r\nSet-Cookie: node=a/7=; Path=/\r\n", 1)))
    client = client_of(server.url)

    async def twice():
        for _ in range(2):
            await client.a_create(prompt="Hi.")

    asyncio.run(twice())
    assert ["Cookie: node=a/7=" in head for head in server.heads] == [False, True]


def test_a_redirect_to_another_server_withholds_the_key(ask, listen):
    moved = listen(sending(OK))
    first = listen(sending(b"HTTP/1.1 308 Moved\r\nContent-Length: 0\r\nLocation: %s/x\r\n\r\n" % moved.url.encode()))
    assert ask(first.url) == "ok"
    assert KEY not in moved.heads[0] and f"127.0.0.1:{moved.port}" in moved.heads[0]


def test_a_redirect_to_https_on_the_same_host_keeps_the_key_and_the_address(ask, listen, private_tls, monkeypatch):
    context, authority = private_tls
    target = b"https://me:word@models.test/v1/x?signed=%7E%3A"
    plain = listen(sending(b"HTTP/1.1 308 Moved\r\nContent-Length: 0\r\nLocation: %s\r\n\r\n" % target))
    secure = listen(sending(OK), context)
    ports, look_up = {80: plain.port, 443: secure.port}, socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, port, *a, **k: look_up("127.0.0.1", ports[port], *a, **k))
    monkeypatch.setenv("SSL_CERT_FILE", authority)
    assert ask("http://models.test/v1") == "ok"
    assert KEY in secure.heads[0] and secure.heads[0].startswith("POST /v1/x?signed=%7E%3A ")


@pytest.mark.parametrize("target", [b"/again", b"ftp://127.0.0.1/x?token=hidden"])
def test_a_redirect_that_leads_nowhere_is_a_connection_error(ask, listen, target):
    with pytest.raises(openai.APIConnectionError) as caught:
        ask(listen(sending(b"HTTP/1.1 307 Moved\r\nContent-Length: 0\r\nLocation: %s\r\n\r\n" % target)).url)
    assert "hidden" not in str(caught.value)


@pytest.mark.parametrize("through_sdk", [False, True])
def test_compressed_replies_streams_and_errors_are_decoded(ask, listen, through_sdk):
    def answering(status, kind, body):
        head = f"HTTP/1.1 {status} X\r\nContent-Encoding: gzip\r\nContent-Type: {kind}\r\n\r\n"
        return listen(sending(head.encode() + gzip.compress(body), stay=False)).url

    settings = {"extra_query": {"a": 1}} if through_sdk else {}
    events = b"data: %s\n\ndata: [DONE]\n\n" % BODY.replace(b"message", b"delta")
    assert ask(answering(200, "application/json", BODY), **settings) == "ok"
    assert ask(answering(200, "text/event-stream", events), stream=True, **settings) == "ok"
    with pytest.raises(openai.BadRequestError, match="too odd"):
        ask(answering(400, "application/json", b'{"error": {"message": "too odd"}}'), **settings)


def test_a_certificate_is_trusted_only_through_its_authority(ask, listen, private_tls, monkeypatch):
    context, authority = private_tls
    server = listen(sending(OK), context)
    with pytest.raises(openai.APIConnectionError, match="CERTIFICATE_VERIFY_FAILED"):
        ask(server.url)
    monkeypatch.setenv("SSL_CERT_FILE", authority)
    _transport.tls_context.cache_clear()
    assert ask(server.url) == "ok"
    with pytest.raises(openai.APIConnectionError, match="mismatch"):
        ask(server.url.replace("127.0.0.1", "localhost"))
    assert len(server.heads) == 1


@pytest.mark.parametrize("variable", ["HTTP_PROXY", "all_proxy"])
def test_a_proxy_gets_the_request_and_its_password(ask, listen, monkeypatch, variable):
    proxy, server = listen(as_proxy), listen(sending(OK))
    monkeypatch.setenv(variable, f"http://me:p%40ss@127.0.0.1:{proxy.port}")
    assert ask(server.url) == "ok"
    [head] = proxy.heads
    assert head.startswith(f"POST {server.url}/chat/completions ")
    assert base64.b64encode(b"me:p@ss").decode() in head
    assert not server.heads


@pytest.mark.parametrize("proxy_has_tls", [False, True])
def test_https_is_tunnelled_so_neither_end_sees_the_others_secret(ask, listen, private_tls, monkeypatch, proxy_has_tls):
    context, authority = private_tls
    proxy, server = listen(as_proxy, context if proxy_has_tls else None), listen(sending(OK), context)
    monkeypatch.setenv("SSL_CERT_FILE", authority)
    monkeypatch.setenv("HTTPS_PROXY", proxy.url.removesuffix("/v1").replace("//", "//me:word@"))
    assert ask(server.url) == "ok"
    [to_proxy], [to_server] = proxy.heads, server.heads
    assert to_proxy.startswith("CONNECT") and "proxy-authorization" in to_proxy.lower() and KEY not in to_proxy
    assert KEY in to_server and "proxy-authorization" not in to_server.lower()


@pytest.mark.parametrize("exempt", ["127.0.0.1", "other.test,127.0.0.0/8", "*"])
def test_no_proxy_is_heeded(ask, listen, monkeypatch, exempt):
    proxy, server = listen(as_proxy), listen(sending(OK))
    monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{proxy.port}")
    monkeypatch.setenv("NO_PROXY", exempt)
    assert (ask(server.url), len(server.heads), proxy.heads) == ("ok", 1, [])


def test_a_proxys_refusal_is_named_without_its_password(ask, listen, monkeypatch):
    proxy = listen(sending(b"HTTP/1.1 407 Who are you\r\nContent-Length: 0\r\n\r\n", stay=False))
    monkeypatch.setenv("HTTPS_PROXY", f"http://me:open-sesame@127.0.0.1:{proxy.port}")
    with pytest.raises(openai.APIConnectionError, match="407 Who are you") as caught:
        ask(f"https://127.0.0.1:{proxy.port}/v1")
    assert "open-sesame" not in str(caught.value)


@pytest.mark.parametrize(
    "reply",
    [
        b"HTTP/1.0 200 OK\r\n\r\n" + BODY,
        b"HTTP/1.1 102 Processing\r\n\r\nHTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" + OK,
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\n \r\n%x\r\n%s\r\n0\r\n\r\n" % (len(BODY), BODY),
        OK.replace(b"\r\n", b"\r\nX-Trace: " + b"\xe9" * 20_000 + b"\r\n", 1),
    ],
    ids=["ended by closing", "interim statuses", "chunks", "a long header"],
)
def test_every_lawful_form_of_reply_is_read(ask, listen, reply):
    assert ask(listen(sending(reply, stay=False)).url) == "ok"


@pytest.mark.parametrize(
    "reply",
    [b"", b"SSH-2.0\r\n\r\n", OK[:-5], b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n9\r\n{"],
    ids=["nothing", "not HTTP", "short of its length", "half a chunk"],
)
def test_a_broken_reply_is_a_connection_error_that_may_be_billed(ask, listen, reply):
    with pytest.raises(openai.APIConnectionError) as caught:
        ask(listen(sending(reply, stay=False)).url)
    assert may_be_billed(caught.value)


def test_an_error_with_a_header_that_is_not_ascii_keeps_its_class(ask, listen):
    with pytest.raises(openai.AuthenticationError) as caught:
        ask(listen(sending("HTTP/1.1 401 No\r\nContent-Length: 0\r\nX-Why: refusé\r\n\r\n".encode())).url)
    assert caught.value.response.headers["x-why"] == "refusé"


def test_a_server_that_never_reads_cannot_hold_a_large_request(drive):
    with socket.create_server(("127.0.0.1", 0)) as deaf, pytest.raises(openai.APITimeoutError):
        drive(client_of(f"http://127.0.0.1:{deaf.getsockname()[1]}/v1", timeout=0.2)).create(prompt="x" * 20_000_000)


def test_a_line_break_in_a_header_is_refused_and_not_shown(ask, listen):
    server = listen(sending(OK))
    with pytest.raises(openai.APIConnectionError, match="line break") as caught:
        ask(server.url, default_headers={"X-Team": "red\r\nX-Other: hidden"})
    assert "hidden" not in str(caught.value)
    assert not server.heads


@pytest.mark.parametrize("sent_so_far", [b"", OK[:-5]], ids=["before the reply", "within it"])
def test_cancelling_a_call_closes_its_connection(listen, sent_so_far):
    arrived = threading.Event()
    server = listen(lambda handler: handler.request.sendall(OK if arrived.is_set() else sent_so_far) or arrived.set())

    async def cancel_then_ask():
        call = asyncio.create_task(client_of(server.url).a_create(prompt="Hi."))
        await asyncio.to_thread(arrived.wait, 30)
        call.cancel()
        await asyncio.wait([call])
        assert call.cancelled() and await asyncio.to_thread(server.closed.acquire, timeout=30)
        return await client_of(server.url).a_create(prompt="Hi.")

    assert asyncio.run(cancel_then_ask()).choices[0].message.content == "ok"


@pytest.mark.parametrize(
    "program",
    [
        "asyncio.run(ask())",
        "asyncio.new_event_loop().run_until_complete(ask())",
        "loop = asyncio.new_event_loop(); loop.run_until_complete(ask()); loop.close()\n"
        "asyncio.run(ask()); gc.collect()",
        "loop = asyncio.new_event_loop(); loop.run_until_complete(ask())\n"
        "if not os.fork(): gc.collect(); asyncio.run(ask()); os._exit(0)\n"
        "os.wait(); loop.run_until_complete(ask())",
    ],
    ids=["run", "left open", "closed by hand", "forked"],
)
def test_a_program_ends_quietly_however_it_leaves_its_loop(listen, program):
    url = listen(sending(OK)).url
    opening = f"""
import asyncio, gc, os, convo
config = dict(model="gpt-4o", api_key="k", base_url={url!r}, max_retries=0, timeout=20)
agent = convo.ConversableAgent("a", llm_config=config)
async def ask():
    assert await agent.a_generate_reply([dict(role="user", content="Hi.")]) == "ok"
"""
    done = subprocess.run([sys.executable, "-c", opening + program], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")
