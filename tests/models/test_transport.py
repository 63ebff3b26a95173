"""The usual request is sent without the SDK. A server, and a program that catches errors, cannot tell."""

import subprocess
import sys

import httpx2
import openai
import pytest

import convo
from cast import KEY
from convo.models import _connections, _http, _sdk
from model_server import Fault
from scripted_wire import Wire, delta, events_of

COMPLETION = {"model": "gpt-4o", "choices": [{"message": {"content": "ok"}, "finish_reason": "stop"}]}


@pytest.fixture
def both_ways(drive, monkeypatch):
    """What `observe(ask)` gives as things are, and with every request made to go through the SDK."""

    def compare(observe, **settings):
        def ask():
            return drive(
                convo.OpenAIWrapper(**{"model": "gpt-4o", "api_key": KEY, "max_retries": 0, **settings})
            ).create(prompt="Hi.")

        with monkeypatch.context() as patch:
            patch.setattr(_sdk, "_arguments", None)  # so that the SDK cannot be what answers
            direct = observe(ask)
        monkeypatch.setattr(_http, "_can_send_directly", lambda *_: False)
        return direct, observe(ask)

    return compare


class MockedPool(httpx2.AsyncClient):
    direct = None  # test_connections.py compares what goes directly, on a real socket


@pytest.fixture
def sent(monkeypatch):
    """The requests that reach the shared pools, each of which is answered with a completion and a cookie."""
    requests = []

    def answer(request):
        requests.append(request)
        return httpx2.Response(200, json=COMPLETION, headers={"set-cookie": "node=7"})

    settings = _connections.pool_settings(connect_seconds=5) | {"transport": httpx2.MockTransport(answer)}
    pool = httpx2.Client(**settings)
    monkeypatch.setattr(_connections, "sync_pool", lambda: pool)
    monkeypatch.setattr(_connections, "_new_async_pool", lambda: MockedPool(**settings))
    for remembering in (_http._usual_url_and_headers, _http._is_plain_endpoint):
        remembering.cache_clear()
    yield requests
    _http._usual_url_and_headers.cache_clear()
    pool.close()


@pytest.mark.parametrize(
    ("settings", "environment"),
    [
        ({}, {}),
        ({"api_type": "responses", "model": "gpt-5"}, {}),
        ({"api_type": "google"}, {}),
        ({"api_type": "azure", "base_url": "https://x.openai.azure.com/"}, {}),
        ({"base_url": "http://user:word@box:8/a%20b/v1/", "timeout": 7}, {}),
        ({"organization": "org-1"}, {"OPENAI_ORG_ID": "org-2", "OPENAI_PROJECT_ID": "proj-3"}),
        ({"default_headers": {"authorization": "Token ${T}", "X-A": "1"}, "extra_headers": {"x-a": "2"}}, {"T": "t"}),
    ],
)
def test_a_request_is_what_the_sdk_would_send(both_ways, sent, monkeypatch, settings, environment):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)

    def observe(ask):
        try:
            ask()
        except convo.ModelError:
            assert settings["api_type"] == "responses"  # which takes no completion for an answer
        request = sent.pop()
        about_the_client = ("x-stainless", "user-agent", "accept-encoding", "connection", "cookie")
        headers = {name: value for name, value in request.headers.items() if not name.startswith(about_the_client)}
        return request.method, request.url, headers, request.content, request.extensions["timeout"]

    direct, through_sdk = both_ways(observe, **settings)
    assert direct == through_sdk


@pytest.mark.parametrize(
    "fault",
    [
        *(Fault(status) for status in (0, -1, 300, 400, 401, 402, 403, 404, 408, 409, 413, 422, 429, 500, 529)),
        Fault(429, "insufficient_quota", {"x-request-id": "req-1"}),
        *(
            Fault(502, body=body)
            for body in (b"", b" <h1>Bad gateway</h1>\n", b"\xff", b'[{"error": {"message": "m"}}]')
        ),
        *(Fault(400, body=body) for body in (b'{"error": "text"}', b'{"message": "m", "code": 7}', b"[" * 5000)),
    ],
    ids=lambda fault: f"{fault.status}-{(fault.body or b'')[:12]}",
)
def test_an_error_is_what_the_sdk_would_raise(both_ways, serve, fault):
    def observe(ask):
        with pytest.raises(openai.APIError) as caught:
            ask()
        error = caught.value
        assert KEY not in str(error.request.headers.raw)
        details = [getattr(error, name, None) for name in ("status_code", "code", "type", "body", "request_id")]
        return type(error), str(error), details

    server = serve(lambda _: fault)
    direct, through_sdk = both_ways(observe, **server.config(api_key=KEY, timeout=0.3 if fault.status < 0 else 60))
    assert direct == through_sdk


def test_a_redirect_is_followed(drive, serve):
    moved = serve(["here"])
    server = serve([Fault(307, headers={"Location": f"{moved.config()['base_url']}/chat/completions"})])
    assert drive(convo.OpenAIWrapper(**server.config())).create(prompt="Hi.").choices[0].message.content == "here"


def test_a_cookie_is_returned(sent):
    for _ in range(2):
        convo.OpenAIWrapper(model="gpt-4o", api_key=KEY).create(prompt="Hi.")
    assert [request.headers.get("cookie") for request in sent] == [None, "node=7"]


@pytest.mark.parametrize(
    ("settings", "environment", "expected"),
    [
        ({"api_key": lambda: "made-just-now"}, {}, "Bearer made-just-now"),
        ({"base_url": "https://custom.test/v1#x"}, {}, "/v1/chat/completions"),
        ({"extra_query": {"a": {"b": 1}}}, {}, "a%5Bb%5D=1"),
        ({"timeout": httpx2.Timeout(9, connect=2)}, {}, "'connect': 2"),
        ({"api_type": "azure", "base_url": "https://x.openai.azure.com", "api_version": "1"}, {}, "api-key"),
        ({"base_url": "https://custom.test/v1"}, {"OPENAI_CUSTOM_HEADERS": "X-Team: red"}, "red"),
    ],
)
def test_settings_that_only_the_sdk_knows_still_hold(drive, sent, monkeypatch, settings, environment, expected):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    drive(convo.OpenAIWrapper(**{"model": "gpt-4o", "api_key": KEY, **settings})).create(prompt="Hi.")
    [request] = sent
    assert expected in f"{request.url} {request.headers.raw} {request.extensions}"


def test_a_stream_can_be_read_after_a_hook_has_logged_it(drive):
    logged, wire = [], Wire(events_of(delta(content="café"), delta("stop"), "[DONE]"))
    entry = wire.entry(stream=True)
    entry["http_client"].event_hooks["response"] = [lambda response: logged.append(response.text)]
    reply = drive(convo.OpenAIWrapper(**entry)).create(prompt="Hi.")
    assert reply.choices[0].message.content == "café" and "[DONE]" in logged[0]


def test_chats_need_no_sdk_and_a_loop_left_open_ends_quietly(serve):
    program = f"""
import sys, convo
agent = convo.ConversableAgent("a", human_input_mode="NEVER", llm_config={serve(lambda _: "ok").config()})
question = [{{"role": "user", "content": "Hi."}}]
print(agent.generate_reply(question))
import asyncio
print(asyncio.new_event_loop().run_until_complete(agent.a_generate_reply(question)), "openai" in sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)
    assert (done.stdout.split(), done.stderr) == (["ok", "ok", "False"], "")
