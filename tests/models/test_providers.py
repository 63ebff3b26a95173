"""What each kind of server is sent, and how its replies are read. The client is real; its transport is scripted."""

from types import SimpleNamespace

import httpx2
import openai
import pytest
from pydantic import BaseModel

import convo
from cast import KEY, bot, proxy, texts
from model_server import Fault, tool_call
from scripted_wire import TOOLS, USAGE, Wire, completion, delta, events_of, response, said

AZURE = {"api_type": "azure", "base_url": "https://x.openai.azure.com/"}


@pytest.mark.parametrize(
    ("settings", "url"),
    [
        ({}, "https://api.openai.com/v1/chat/completions"),
        (
            {"api_type": "anthropic", "base_url": "https://api.anthropic.com/v1/"},
            "https://api.anthropic.com/v1/chat/completions",
        ),
        ({"api_type": "google"}, "https://generativelanguage.googleapis.com/v1beta/openai/chat/completions"),
        ({"api_type": "ollama", "client_host": "box:1"}, "http://box:1/v1/chat/completions"),
        (
            {"api_type": "bedrock", "aws_region": "eu-west-1"},
            "https://bedrock-runtime.eu-west-1.amazonaws.com/openai/v1/chat/completions",
        ),
        (AZURE, "https://x.openai.azure.com/openai/v1/chat/completions"),
        (
            AZURE | {"api_version": "2024-02-01", "model": "gpt-4.1"},
            "https://x.openai.azure.com/openai/deployments/gpt-4.1/chat/completions?api-version=2024-02-01",
        ),
    ],
)
def test_each_api_type_has_its_address(settings, url):
    wire = Wire(completion())
    assert wire.ask(**settings).choices[0].message.content == "ok"
    [request] = wire.requests
    assert str(request.url) == url and KEY in request.headers.get("authorization", request.headers.get("api-key"))
    assert set(wire.bodies[0]) == {"model", "messages"}


def test_azure_deployments_named_for_autogen_are_found():
    wire = Wire(httpx2.Response(404, json={"error": {"code": "DeploymentNotFound"}}), completion())
    wire.ask(**AZURE, api_version="2024-02-01", model="gpt-4.1")
    assert "/deployments/gpt-41/" in wire.requests[1].url.path


def test_openais_key_goes_to_no_other_vendor(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with pytest.raises(convo.ModelError, match="GROQ_API_KEY"):
        Wire().ask(api_type="groq", api_key=None)
    with pytest.raises(convo.ModelError, match="Bedrock API key"):
        Wire().ask(api_type="bedrock", api_key=None, aws_access_key="a", aws_secret_key="b")


@pytest.mark.parametrize(
    ("settings", "sent"),
    [
        ({"model": "o3", "max_tokens": 5, "n": 1}, {"max_completion_tokens": 5}),
        ({"api_type": "ollama", "max_completion_tokens": 5, "hide_tools": "never"}, {"max_tokens": 5}),
        ({"top_k": 3, "extra_body": {"min_p": 0.1}, "tools": [], "tool_choice": "auto"}, {"top_k": 3, "min_p": 0.1}),
    ],
)
def test_options_suit_the_server(settings, sent):
    wire = Wire(completion())
    wire.ask(**settings)
    assert {key: value for key, value in wire.bodies[0].items() if key not in ("model", "messages")} == sent


@pytest.mark.parametrize(
    ("settings", "path"),
    [
        ({"model": "gpt-6-sol", "tools": TOOLS}, "responses"),
        ({"model": "gpt-5.4", "tools": TOOLS, "reasoning_effort": "low"}, "responses"),
        ({"model": "gpt-5-pro"}, "responses"),
        ({"api_type": "responses"}, "responses"),
        ({"model": "gpt-5.4", "tools": TOOLS}, "completions"),
        ({"model": "gpt-6-sol"}, "completions"),
        ({"model": "gpt-6-sol", "tools": TOOLS, "reasoning_effort": "none"}, "completions"),
        ({"model": "gpt-6-sol", "tools": TOOLS, "base_url": "http://gateway.test/v1"}, "completions"),
    ],
)
def test_the_responses_api_is_chosen_where_it_is_needed(settings, path):
    wire = Wire(response(said("ok")) if path == "responses" else completion())
    assert wire.ask(**settings).choices[0].message.content == "ok" and wire.requests[0].url.path.endswith(path)


def test_a_tool_round_on_the_responses_api_returns_the_reasoning(drive):
    reasoning = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "opaque"}
    call = {"type": "function_call", "call_id": "c1", "name": "f", "arguments": "{}"}
    wire = Wire(response(reasoning, call), response(said("Done. TERMINATE")))
    helper = bot("helper", system_message="s", llm_config=wire.entry(model="gpt-6-sol", tools=TOOLS, max_tokens=9))
    result = drive(proxy(function_map={"f": lambda: "out"})).initiate_chat(helper, message="Go.")
    body = wire.bodies[1]
    assert body["input"][2:] == [reasoning, call, {"type": "function_call_output", "call_id": "c1", "output": "out"}]
    assert (body["store"], body["max_output_tokens"], body["tools"][0]["name"]) == (False, 9, "f")
    assert result.cost["usage_including_cached_inference"]["gpt-6-sol"]["total_tokens"] == 20


def test_a_responses_stream_must_finish(capsys):
    text = {"type": "response.output_text.delta", "delta": "Hel"}
    whole = events_of(text, {"type": "response.completed", "response": response(said("Hello"))})
    assert Wire(whole).ask(api_type="responses", stream=True).choices[0].message.content == "Hello"
    assert capsys.readouterr().out == "Hel\n"
    with pytest.raises(openai.APIError, match="ended before"):
        Wire(events_of(text)).ask(api_type="responses", stream=True)


def test_added_fields_go_back_to_their_provider_only(drive):
    call = {"id": "c", "function": {"name": "f", "arguments": "{}"}, "extra_content": {"signature": "s"}}
    first = Wire(completion({"tool_calls": [call], "reasoning_content": "hm"}), httpx2.Response(400))
    second = Wire(completion("TERMINATE"))
    entries = [first.entry(base_url="http://one.test"), second.entry(base_url="http://two.test")]
    drive(proxy(function_map={"f": dict})).initiate_chat(bot("b", llm_config={"config_list": entries}), message="Go.")
    returned = first.bodies[1]["messages"][2]
    assert (returned["reasoning_content"], returned["tool_calls"][0]["extra_content"]) == ("hm", {"signature": "s"})
    assert set(second.bodies[0]["messages"][2]) == {"role", "content", "tool_calls"}
    assert "signature" not in second.requests[0].content.decode()


def test_a_streamed_chat_prints_what_a_plain_one_does(drive, serve, capsys, events):
    printed = []
    for stream in (False, True):
        helper = bot("helper", llm_config=serve(["Two words.\nTERMINATE"]).config(stream=stream))
        result = drive(proxy()).initiate_chat(helper, message="Go.")
        printed.append(capsys.readouterr().out)
    assert printed[0] == printed[1]
    assert result.cost["usage_including_cached_inference"]["gpt-4o"]["total_tokens"] == 110
    assert [details["text"] for name, details in events if name == "token_delta"] == ["Two ", "words.\n", "TERMINATE"]


@pytest.mark.parametrize("index", [{}, {"index": 0}])
def test_streamed_calls_stay_apart_without_a_usable_index(index):
    pieces = [
        {"id": "a", "function": {"name": "f", "arguments": '{"n"'}},
        {"function": {"arguments": ": 1}"}},
        {"id": "b", "function": {"name": "f", "arguments": "{}"}},
    ]
    running = [delta(tool_calls=[piece | index]) | {"usage": USAGE} for piece in pieces]
    answer = Wire(events_of(*running, delta("stop"))).ask(stream=True)
    assert [call.function.arguments for call in answer.choices[0].message.tool_calls] == ['{"n": 1}', "{}"]
    assert answer.usage.total_tokens == 1100


def test_a_stream_that_breaks_off_is_asked_again(capsys):
    wire = Wire(events_of(delta(content="Half")), events_of(delta(content="Whole"), delta("stop")))
    assert wire.ask(stream=True, max_retries=1).choices[0].message.content == "Whole"
    assert "DISCARDED" in capsys.readouterr().out


@pytest.mark.parametrize("stream", [False, True])
def test_a_reply_past_the_limit_is_refused(drive, serve, monkeypatch, stream):
    monkeypatch.setattr(convo.limits, "reply_bytes", 1000)
    server = serve(["x" * 2000])
    with pytest.raises(convo.LimitError, match=r"1,000 bytes.*reply_bytes"):
        drive(convo.OpenAIWrapper(**server.config(stream=stream))).create(prompt="Hi.")
    assert len(server.requests) == 1


def test_prices_come_from_the_list_or_the_entry(caplog):
    cached = USAGE | {"prompt_tokens_details": {"cached_tokens": 1000}}
    assert Wire(completion()).ask().cost == pytest.approx(0.0035)
    assert Wire(completion(usage=cached)).ask().cost == pytest.approx(0.00225)
    assert Wire(completion(usage=USAGE | {"total_tokens": 1500})).ask(price=[1, 2]).cost == pytest.approx(2)
    assert Wire(completion(model="homemade")).ask(model="homemade").cost == 0 and "homemade" in caplog.text


def test_half_a_surrogate_pair_can_be_sent_back(drive, serve):
    server = serve(["broken \ud83d", "TERMINATE"])
    result = drive(proxy()).initiate_chat(bot("b", llm_config=server.config()), message="Go.")
    assert result.stop_reason == "terminated" and len(server.requests) == 2


class City(BaseModel):
    name: str
    people: int


def test_structured_output_is_validated_and_corrected(drive, serve):
    server = serve(['{"name": "Oslo"}', '```json\n{"name": "Oslo", "people": 7}\n```'])
    result = drive(proxy()).initiate_chat(
        bot("b", llm_config=server.config(response_format=City)), message="?", max_turns=1
    )
    assert City.model_validate_json(result.summary) == City(name="Oslo", people=7) and len(result.chat_history) == 2
    assert server.requests[0]["response_format"]["json_schema"]["schema"]["required"] == ["name", "people"]
    assert "people: Field required" in server.requests[1]["messages"][-1]["content"]
    assert result.cost["usage_including_cached_inference"]["gpt-4o"]["total_tokens"] == 220


def test_structured_output_gives_up_and_caches_no_bad_reply(serve):
    server = serve(lambda body: "No.")
    client = convo.OpenAIWrapper(**server.config(response_format=City, cache_seed=1))
    for _ in range(2):
        with pytest.raises(convo.ModelError, match="in 3 tries"):
            client.create(prompt="?")
    assert len(server.requests) == 6


def test_structured_output_leaves_room_for_tools(serve):
    server = serve([tool_call("f"), '{"name": "Oslo", "people": 7}'])
    helper = bot("b", llm_config=server.config(response_format=City, tools=TOOLS))
    result = proxy(function_map={"f": lambda: 7}).initiate_chat(helper, message="?", max_turns=2)
    assert texts(result.chat_history)[2:] == ["7", '{"name": "Oslo", "people": 7}']


def test_a_filter_passes_the_question_to_the_next_entry(serve):
    entries = [serve([reply]).config() for reply in ("no", "yes", Fault(400))]
    client = convo.OpenAIWrapper(config_list=entries)
    answer = client.create(
        prompt="?", filter_func=lambda context, response: response.choices[0].message.content == "yes"
    )
    assert (client.extract_text_or_completion_object(answer), answer.config_id) == (["yes"], 1)


def test_a_custom_client_must_be_registered_and_survives_new_tools():
    class Echo(convo.testing.ScriptedModel):
        def __init__(self, config):
            super().__init__([config["greeting"]])

    helper = bot("b", llm_config={"model": "m", "model_client_cls": "Echo", "greeting": "Hello."})
    with pytest.raises(RuntimeError, match=r"register_model_client\(Echo\)"):
        helper.generate_reply([{"content": "Hi."}])
    helper.register_model_client(Echo)
    helper.update_tool_signature(TOOLS[0], is_remove=False)
    assert helper.generate_reply([{"content": "Hi."}]) == "Hello."


class Painter:
    """A custom client whose response holds no message."""

    def __init__(self, config):
        pass

    def create(self, params):
        return SimpleNamespace(picture=b"png")

    def message_retrieval(self, response):
        return []

    def cost(self, response):
        return 0.25

    @staticmethod
    def get_usage(response):
        return {}


PAINTER = {"model": "paint", "model_client_cls": "Painter"}


def test_create_returns_a_custom_response_with_no_message_unless_another_entry_can_answer(drive, serve):
    alone = convo.OpenAIWrapper(**PAINTER)
    with_spare = convo.OpenAIWrapper(config_list=[PAINTER, serve(["Words."]).config()])
    for client in (alone, with_spare):
        client.register_model_client(Painter)
    assert drive(alone).create(prompt="An owl.").picture == b"png"
    assert alone.total_usage_summary["total_cost"] == 0.25
    assert drive(with_spare).create(prompt="An owl.").choices[0].message.content == "Words."


@pytest.mark.parametrize("settings", [{}, {"filter_func": lambda context, response: True}])
def test_an_agent_needs_a_message_from_a_custom_client(drive, settings):
    agent = bot("a", llm_config=PAINTER | settings)
    agent.register_model_client(Painter)
    with pytest.raises(convo.ModelError, match="no message"):
        drive(agent).generate_reply([{"role": "user", "content": "An owl."}])
