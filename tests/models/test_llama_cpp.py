"""All three protocols against a real server. Its model is tiny and slow, so replies are short."""

import pytest

import convo
from cast import bot, proxy
from cluster_servers import free_ports
from llama_server import CONTEXT, LlamaServer
from model_server import Fault, tool_call
from scripted_wire import TOOLS

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("llama")]

QUESTION = "What is the capital of France?"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with LlamaServer(tmp_path_factory.mktemp("llama")) as running:
        yield running


@pytest.fixture(params=["openai", "responses", "messages"])
def entry(request, server):
    where = {"api_type": request.param, "base_url": f"{server.url}/v1"}
    return where | {"model": "smollm2", "max_tokens": 8, "temperature": 0, "price": [0, 0], "max_retries": 0}


def speaker(llm_config):
    return bot("helper", system_message="Be brief.", llm_config=llm_config)


def test_a_chat(entry, events):
    user = proxy(default_auto_reply="What is the capital of Italy?")
    history = user.initiate_chat(speaker(entry), message=QUESTION, max_turns=2).chat_history
    assert "Paris" in history[1]["content"] and "Rome" in history[3]["content"]
    first, second = (details for name, details in events if name == "model_call_finished")
    assert first["prompt_tokens"] <= second["cached_tokens"] < second["prompt_tokens"]


def test_a_stream(entry, drive, events):
    result = drive(proxy()).initiate_chat(speaker(entry | {"stream": True}), message=QUESTION, max_turns=1)
    pieces = [details["text"] for name, details in events if name == "token_delta"]
    assert len(pieces) > 3 and "".join(pieces) == result.summary and "Paris" in result.summary
    assert dict(events)["model_call_finished"]["completion_tokens"] in (7, 8)


def test_an_overflow(entry, events):
    small_talk = [{"role": role, "content": "Nice weather today."} for role in ("user", "assistant")]
    history = [*small_talk * (CONTEXT // 18), {"role": "user", "content": QUESTION}]
    answer = convo.OpenAIWrapper(**entry).create(messages=history)
    assert "exceeds the available context size" in dict(events)["model_attempt_failed"]["cause"]
    assert answer.choices[0].message.content and answer.usage.prompt_tokens < CONTEXT


def test_a_fallback_in_the_middle_of_a_tool_loop(entry, serve):
    first = serve([tool_call("f"), Fault(503)]).config(max_retries=0)
    closed = entry | {"base_url": f"http://127.0.0.1:{free_ports(1)[0]}/v1"}
    helper = speaker({"config_list": [first, closed, entry], "tools": TOOLS})
    result = proxy(function_map={"f": lambda: "Paris"}).initiate_chat(helper, message=QUESTION, max_turns=2)
    assert result.chat_history[2]["content"] == "Paris" and result.chat_history[3]["content"]
    assert len(result.cost["usage_including_cached_inference"].keys() - {"total_cost"}) == 2
