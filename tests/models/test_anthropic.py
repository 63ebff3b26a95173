"""Anthropic's own protocol, directly and on Bedrock and Vertex. Every request is checked against the SDK's types."""

import asyncio
import base64
import json
import struct
import zlib

import httpx2
import openai
import pytest
from pydantic import BaseModel, ValidationError

import convo
from cast import KEY, bot, proxy
from scripted_wire import TOOLS, Wire, claude_says, completion, events_of, refusal
from vendor_rules import anthropic_sdk_types, problem_for

THINKING = {"type": "thinking", "thinking": "Look it up.", "signature": "signed"}
USE = {"type": "tool_use", "id": "toolu_1", "name": "f", "input": {"n": 1}}
AWS = {"aws_access_key": "AKIAMADEUP", "aws_secret_key": "made-up-secret-key", "aws_region": "eu-west-1"}
GCP = {"gcp_project_id": "shop", "gcp_region": "europe-west1", "gcp_auth_token": "made-up-token"}


class Claude(Wire):
    def __call__(self, request):
        assert problem_for("anthropic", json.loads(request.content)) is None
        return super().__call__(request)

    def entry(self, **settings):
        return super().entry(**{"api_type": "anthropic", "model": "claude-sonnet-4-5", **settings})


def stream_events(*blocks, stop_reason="end_turn"):
    yield {"type": "message_start", "message": claude_says(stop_reason=None)}
    for index, block in enumerate(blocks):
        fields = {"thinking": ["thinking", "signature"], "text": ["text"], "tool_use": ["input"]}[block["type"]]
        empty = {name: {} if name == "input" else "" for name in fields}
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        for name in fields:
            kind, key, text = f"{name}_delta", name, block[name]
            if name == "input":
                kind, key, text = "input_json_delta", "partial_json", json.dumps(text)
            for part in (text[:3], text[3:]):
                yield {"type": "content_block_delta", "index": index, "delta": {"type": kind, key: part}}
        yield from ({"type": "content_block_stop", "index": index}, {"type": "ping"}, {"type": "new_kind"})
    yield {"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": {"output_tokens": 40}}
    yield {"type": "message_stop"}


def test_the_check_against_the_sdks_types_can_fail():
    body = {"model": "m", "max_tokens": 1, "messages": [{"role": "user", "content": [{"type": "text", "text": "x"}]}]}
    assert anthropic_sdk_types(body) is None and anthropic_sdk_types(body | {"stop": ["x"]})
    with pytest.raises(ValidationError):
        anthropic_sdk_types(body | {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]})


@pytest.mark.parametrize(
    ("settings", "url"),
    [
        ({}, "https://api.anthropic.com/v1/messages"),
        ({"api_type": "messages", "base_url": "http://box.test"}, "http://box.test/v1/messages"),
        ({"api_type": "messages", "base_url": "http://box.test/a/v1/"}, "http://box.test/a/v1/messages"),
        ({"api_type": "messages", "base_url": "http://box.test/v1/messages?a=1"}, "http://box.test/v1/messages?a=1"),
        ({"api_key": lambda: KEY, "default_query": {"b": 2}}, "https://api.anthropic.com/v1/messages?b=2"),
    ],
)
def test_the_address_and_the_key(settings, url):
    claude = Claude(claude_says("ok"))
    assert claude.ask(**settings).choices[0].message.content == "ok"
    [request] = claude.requests
    assert (str(request.url), request.headers["x-api-key"]) == (url, KEY)
    assert request.headers["anthropic-version"] and "authorization" not in request.headers


def test_the_key_does_not_follow_a_redirect():
    claude = Claude(httpx2.Response(307, headers={"location": "http://other.test/v1/messages"}))
    client = httpx2.Client(transport=httpx2.MockTransport(claude), follow_redirects=True)
    with pytest.raises(convo.ModelError, match="set base_url"):
        claude.ask(http_client=client)
    assert len(claude.requests) == 1


def test_settings_are_translated():
    claude = Claude(claude_says("ok"))
    given = {"stop": "END", "seed": 1, "temperature": 1.5, "max_completion_tokens": 99, "reasoning_effort": "high"}
    claude.ask(**given, tools=TOOLS, tool_choice="required", parallel_tool_calls=False, cache_control=False)
    assert claude.bodies[0] == {
        "model": "claude-sonnet-4-5",
        "max_tokens": 99,
        "temperature": 1,
        "stop_sequences": ["END"],
        "thinking": {"type": "adaptive"},
        "output_config": {"effort": "high"},
        "tools": [{"name": "f", "input_schema": {"type": "object", "properties": {}}}],
        "tool_choice": {"type": "any", "disable_parallel_tool_use": True},
        "messages": [{"role": "user", "content": [{"type": "text", "text": "Hi."}]}],
    }


def test_images_and_documents():
    urls = ("data:image/png;base64,AAAA", "https://example.com/a.png")
    parts = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    parts.append({"type": "file", "file": {"filename": "a.pdf", "file_data": "data:application/pdf;base64,BBBB"}})
    claude = Claude(claude_says("ok"))
    claude.ask([{"role": "user", "content": parts}])
    assert [(block["type"], *block["source"].values()) for block in claude.bodies[0]["messages"][0]["content"]] == [
        ("image", "base64", "image/png", "AAAA"),
        ("image", "url", urls[1]),
        ("document", "base64", "application/pdf", "BBBB"),
    ]


@pytest.mark.parametrize("stream", [False, True])
def test_a_tool_loop_returns_its_thinking_whole_and_in_order(drive, stream, events):
    blocks = [THINKING, {"type": "text", "text": "One moment."}, USE, USE | {"id": "toolu_2", "input": {"n": 0}}]
    first = events_of(*stream_events(*blocks, stop_reason="tool_use")) if stream else claude_says(*blocks)
    claude = Claude(first, claude_says("Done."))
    helper = bot("b", llm_config=claude.entry(tools=TOOLS, stream=stream))
    result = drive(proxy(function_map={"f": lambda n: 1 // n})).initiate_chat(helper, message="Go.", max_turns=2)
    _, own, results = claude.bodies[1]["messages"]
    assert own["content"] == blocks and result.summary == "Done."
    assert [(each["tool_use_id"], "is_error" in each) for each in results["content"]] == [
        ("toolu_1", False),
        ("toolu_2", True),
    ]
    assert "".join(each["text"] for name, each in events if name == "reasoning_delta") == "Look it up."


@pytest.mark.parametrize("change", ["nothing", "system", "task", "reply", "key"])
def test_thinking_is_dropped_once_anything_before_it_has_changed(change):
    claude = Claude(claude_says(THINKING, "Yes."), claude_says("ok"))
    history = [{"role": "system", "content": "Rules."}, {"role": "user", "content": "Go."}]
    history.append(claude.ask(history).choices[0].message.model_dump())
    if change in (places := ["system", "task", "reply"]):
        history[places.index(change)]["content"] = "Edited."
    claude.ask([*history, {"role": "user", "content": "More."}], api_key="another-key" if change == "key" else KEY)
    assert (THINKING in claude.bodies[1]["messages"][1]["content"]) is (change == "nothing")


def test_a_call_that_the_limit_cut_short_does_not_run():
    claude, ran = Claude(claude_says(USE, stop_reason="max_tokens"), claude_says("Sorry.")), []
    user = proxy(function_map={"f": lambda n=0: ran.append(n)})
    user.initiate_chat(bot("b", llm_config=claude.entry(tools=TOOLS)), message="Go.", max_turns=2)
    assert not ran and "cut off" in str(claude.bodies[1])


def test_the_older_form_of_a_call_works():
    claude = Claude(claude_says("ok"))
    call = {"role": "assistant", "content": None, "function_call": {"name": "f", "arguments": "{}"}}
    history = [{"role": "user", "content": "Go."}, call, {"role": "function", "name": "f", "content": "7"}]
    claude.ask(history, functions=[TOOLS[0]["function"]])
    assert [turn["content"][0]["type"] for turn in claude.bodies[0]["messages"]] == ["text", "tool_use", "tool_result"]


def test_structured_output():
    class City(BaseModel):
        name: str

    claude = Claude(claude_says(THINKING, '{"name": "Oslo"}'))
    assert claude.ask(response_format=City).choices[0].message.content == '{"name": "Oslo"}'
    assert claude.bodies[0]["output_config"]["format"]["schema"]["additionalProperties"] is False


def test_caching_is_on_and_is_counted_and_priced(events):
    usage = {"input_tokens": 100, "cache_read_input_tokens": 9000, "cache_creation_input_tokens": 900}
    claude = Claude(
        claude_says("ok", usage=usage | {"output_tokens": 50, "output_tokens_details": {"thinking_tokens": 20}})
    )
    assert claude.ask().cost == pytest.approx((100 * 3 + 9000 * 0.3 + 900 * 3.75 + 50 * 15) / 1e6)
    assert claude.bodies[0]["cache_control"] == {"type": "ephemeral"}
    counts = {"prompt_tokens": 10_000, "cached_tokens": 9000, "cache_write_tokens": 900, "reasoning_tokens": 20}
    assert dict(events)["model_call_finished"].items() >= counts.items()


def test_a_paused_turn_is_resumed_and_counted_whole():
    search = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}
    wire = Wire(claude_says("Searching. ", search, stop_reason="pause_turn"), claude_says("Found."))
    answer = wire.ask(api_type="anthropic")
    assert (answer.choices[0].message.content, answer.usage.total_tokens) == ("Searching. Found.", 20)
    assert wire.bodies[1]["messages"][-1]["content"][-1] == search


def test_a_refusal_is_shown(caplog):
    refused = claude_says(stop_reason="refusal", stop_details={"type": "refusal", "explanation": "Not this."})
    assert Claude(refused).ask(max_retries=2).choices[0].message.content == "Not this." and "Not this" in caplog.text


@pytest.mark.parametrize(
    "broken",
    [
        httpx2.Response(529, json={"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}),
        events_of(*list(stream_events({"type": "text", "text": "Half"}))[:-2]),
        events_of({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}),
    ],
)
def test_a_failure_is_the_same_kind_of_error_as_any_vendors_and_falls_back(broken):
    with pytest.raises(openai.APIError):
        Claude(broken).ask(stream=True)
    entries = [Claude(broken).entry(stream=True), Wire(completion("Spare.")).entry()]
    assert convo.OpenAIWrapper(config_list=entries).create(prompt="Hi.").choices[0].message.content == "Spare."


def aws_frames(events):
    """AWS's binary framing of a stream."""

    def frame(event):
        fields = {":message-type": "event", ":event-type": "chunk", ":content-type": "application/json"}
        headers = b"".join(
            struct.pack(f">B{len(k)}sBH", len(k), k.encode(), 7, len(v)) + v.encode() for k, v in fields.items()
        )
        payload = json.dumps({"bytes": base64.b64encode(json.dumps(event).encode()).decode()}).encode()
        prelude = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
        message = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + payload
        return message + struct.pack(">I", zlib.crc32(message))

    body = b"".join(map(frame, events))
    return httpx2.Response(200, content=body, headers={"content-type": "application/vnd.amazon.eventstream"})


BEDROCK_URL = "https://bedrock-runtime.eu-west-1.amazonaws.com/model/claude-sonnet-4-5/invoke"
VERTEX_URL = "https://europe-west1-aiplatform.googleapis.com/v1/projects/shop/locations/europe-west1/publishers/"


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("settings", "url", "signature"),
    [
        (AWS | {"api_type": "bedrock"}, BEDROCK_URL, "AWS4-HMAC-SHA256 Credential=AKIAMADEUP/"),
        (AWS, BEDROCK_URL, "AWS4-HMAC-SHA256 Credential=AKIAMADEUP/"),
        ({"api_type": "bedrock", "aws_region": "eu-west-1", "api_key": KEY}, BEDROCK_URL, f"Bearer {KEY}"),
        (GCP | {"api_type": "vertex"}, VERTEX_URL, "Bearer made-up-token"),
        (GCP, VERTEX_URL, "Bearer made-up-token"),
    ],
)
def test_claude_on_a_cloud(settings, url, signature, stream, is_async):
    pieces = list(stream_events({"type": "text", "text": "Hello."}))
    claude = Claude(
        (aws_frames(pieces) if url == BEDROCK_URL else events_of(*pieces)) if stream else claude_says("Hello.")
    )
    own = {"http_client": httpx2.AsyncClient(transport=httpx2.MockTransport(claude))} if is_async else {}
    client = convo.OpenAIWrapper(**claude.entry(**{"api_key": None, "stream": stream} | settings | own))
    answer = asyncio.run(client.a_create(prompt="Hi.")) if is_async else client.create(prompt="Hi.")
    [request], [body] = claude.requests, claude.bodies
    assert answer.choices[0].message.content == "Hello." and answer.cost > 0
    assert str(request.url).startswith(url) and request.headers["authorization"].startswith(signature)
    assert "cache_control" in body["messages"][-1]["content"][-1] and "cache_control" not in body


def test_bedrock_takes_credentials_from_the_environment(monkeypatch):
    for name, value in {"ACCESS_KEY_ID": "AKIAFROMENV", "SECRET_ACCESS_KEY": "x" * 20, "REGION": "us-east-2"}.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    claude = Claude(claude_says("ok"))
    claude.ask(api_type="bedrock", api_key=None)
    assert "AKIAFROMENV/" in claude.requests[0].headers["authorization"] and "us-east-2" in claude.requests[0].url.host


def test_a_clouds_errors_are_understood_and_hold_no_key():
    history = [{"role": ("user", "assistant")[turn % 2], "content": "word " * 200} for turn in range(11)]
    too_long = httpx2.Response(400, json={"message": "Input is too long for requested model."})
    denied = httpx2.Response(403, json={"message": f"Not for {AWS['aws_secret_key']}."})
    claude = Claude(too_long, denied)
    with pytest.raises(openai.PermissionDeniedError, match="Not for") as caught:
        claude.ask(history, **AWS, api_key=None)
    assert len(claude.bodies[1]["messages"]) < 11 and AWS["aws_secret_key"] not in str(caught.value)


@pytest.mark.parametrize(
    ("settings", "told"),
    [
        ({"api_type": "vertex"}, "set gcp_project_id"),
        ({"api_type": "vertex", "model": "gemini-3-pro"}, 'use api_type "google"'),
        ({"api_type": "bedrock", "aws_region": "eu-west-1", "aws_profile_name": "nobody"}, "nobody.*set AWS_PROFILE"),
    ],
)
def test_a_cloud_entry_that_lacks_something_says_what(settings, told):
    with pytest.raises(convo.ModelError, match=told):
        Claude().ask(**settings, api_key=None)


@pytest.mark.parametrize("cloud", [AWS, GCP], ids=["bedrock", "vertex"])
def test_thinking_goes_back_on_a_cloud_where_the_system_text_is_marked_for_caching(cloud):
    claude = Claude(claude_says(THINKING, USE), claude_says(THINKING, USE | {"id": "toolu_2"}), claude_says("Done."))
    helper = bot("b", llm_config=claude.entry(**cloud, api_key=None, tools=TOOLS))
    proxy(function_map={"f": lambda n: n}).initiate_chat(helper, message="Go.", max_turns=3)
    assert "cache_control" in claude.bodies[2]["system"][-1]
    assert [turn["content"][0] for turn in claude.bodies[2]["messages"][1::2]] == [THINKING, THINKING]


def test_a_token_that_a_cloud_found_by_itself_is_hidden_in_errors(monkeypatch):
    token = "made-up-session-token-0123"
    for name, value in {"ACCESS_KEY_ID": "AKIAOTHER", "SECRET_ACCESS_KEY": "y" * 20, "SESSION_TOKEN": token}.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    claude = Claude(httpx2.Response(403, json={"message": f"Wrong signature for x-amz-security-token:{token}"}))
    with pytest.raises(openai.PermissionDeniedError, match="Wrong signature") as caught:
        claude.ask(api_type="bedrock", api_key=None, aws_region="ap-south-1")
    assert claude.requests[0].headers["x-amz-security-token"] == token
    assert token not in f"{caught.value} {caught.value.body}"


@pytest.mark.parametrize(("stop", "sent"), [("\n", None), (["\n", "END"], ["END"])])
def test_a_blank_stop_string_is_applied_to_the_reply(stop, sent):
    claude = Claude(claude_says("One.\nTwo."))
    assert claude.ask(stop=stop).choices[0].message.content == "One."
    assert claude.bodies[0].get("stop_sequences") == sent


def test_refused_stop_sequences_are_applied_to_the_reply():
    claude = Claude(refusal("stop_sequences is not supported."), claude_says("One. END Two."))
    assert claude.ask(stop=" END").choices[0].message.content == "One."


@pytest.mark.parametrize("cost", [0.25, 0])
@pytest.mark.parametrize("stream", [False, True])
def test_a_cost_that_the_server_reports_is_the_cost(stream, cost):
    usage, pieces = {"output_tokens": 3, "cost": cost}, list(stream_events({"type": "text", "text": "Hello."}))
    pieces[-2]["usage"] = usage
    assert Claude(events_of(*pieces) if stream else claude_says("Hello.", usage=usage)).ask(stream=stream).cost == cost


def test_what_is_cached_for_an_hour_costs_more_to_write():
    by_time = {"ephemeral_5m_input_tokens": 400, "ephemeral_1h_input_tokens": 600}
    usage = {"cache_creation_input_tokens": 1000, "cache_creation": by_time, "output_tokens": 1}
    assert Claude(claude_says("ok", usage=usage)).ask().cost == pytest.approx((400 * 3.75 + 600 * 6 + 15) / 1e6)
