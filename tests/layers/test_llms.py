import asyncio
import socket
import sys

import pytest

import convo
from cast import KEY
from convo.layers.agents import Agent, FuncCall
from convo.layers.llms import GPTAPI, BaseAPIModel, BaseModel, HFTransformer, VllmModel
from convo.testing import tool_call
from model_server import Fault


def url_of(server):
    return server.config()["base_url"]


def dialog(text):
    return [{"role": "user", "content": text}]


def test_batches_keep_their_order(serve):
    llm = GPTAPI("gpt-4o", api_base=url_of(serve(lambda request: request["messages"][0]["content"] * 2)))
    texts = [str(number) for number in range(20)]
    doubled = [text * 2 for text in texts]
    assert llm.chat([dialog(text) for text in texts]) == llm.generate(texts) == doubled
    assert asyncio.run(llm.achat([dialog(text) for text in texts])) == doubled
    assert (llm.generate("a"), llm.chat([])) == ("aa", [])


def test_lagent_s_other_names_and_several_keys(serve):
    server = serve([Fault(401), "a b", "c"])
    llm = GPTAPI(model_type="gpt-4o", key=["one", "two"], api_base=f"{url_of(server)}/chat/completions", top_p=0.5)
    assert list(llm.stream_chat(dialog("hi"), max_new_tokens=9)) == [
        (1, "a ", None),
        (1, "a b", None),
        (0, "a b", None),
    ]
    assert (server.paths[1], server.requests[1]["max_tokens"]) == ("/v1/chat/completions", 9)
    llm.gen_params["top_p"] = 0.1
    llm.chat("again")
    assert [request["top_p"] for request in server.requests] == [0.5, 0.5, 0.1]


def test_a_chat_around_a_server_runs_and_is_counted_once(call, serve):
    class Loud(GPTAPI):
        def chat(self, inputs, **settings):
            return super().chat(inputs, **settings).upper()

    with convo.budget(calls=5) as budget:
        assert call(Agent(Loud("gpt-4o", api_base=url_of(serve(["hi"])))), "x").content == "HI"
    assert budget.spent.calls == 1


def test_without_a_vllm_server_the_error_gives_the_command(call, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))  # held, and not listening
        port = ours.getsockname()[1]
        llm = VllmModel("my models/big", tp=4, base_url=f"http://127.0.0.1:{port}/v1", retry=0)
        with pytest.raises(
            convo.ModelError, match=f"vllm serve 'my models/big' --tensor-parallel-size 4 --port {port}"
        ):
            call(Agent(llm), "hi")
    assert llm.config["api_key"] == "EMPTY"


def test_a_back_end_may_define_generate_and_gets_its_settings(call):
    class Own(BaseModel):
        async def generate(self, prompt, **settings):
            return f"{prompt} {settings}"

    reply = call(Agent(Own(stop_words=["."], cache_seed=None), "Rules"), "hi", max_new_tokens=5)
    assert reply.content == "system: Rules\n\nuser: hi\n\nassistant: {'max_new_tokens': 5, 'stop_words': ['.']}"


def test_an_async_back_end_runs_on_the_caller_s_loop_and_may_call_tools():
    class Own(BaseAPIModel):
        async def chat(self, messages, tools):
            loops.add(asyncio.get_running_loop())
            return messages[-1]["content"] if len(messages) > 1 else tool_call(tools[0]["function"]["name"])

    async def main():
        outcome = await FuncCall(Own(), [convo.Tool(lambda: "pong", name="ping")]).achat("hi")
        return outcome.response, loops == {asyncio.get_running_loop()}

    loops = set()
    assert asyncio.run(main()) == ("pong", True)


def test_an_api_back_end_is_retried_after_a_lost_connection():
    class Own(BaseAPIModel):
        def chat(self, messages):
            if faults:
                raise faults.pop()
            return "up"

    faults = [ConnectionError("reset")]
    assert Own(retry=1).chat("hi") == "up"
    faults = [ConnectionError("reset")]
    with pytest.raises(convo.ModelError, match="ConnectionError: reset"):
        Own(retry=0).chat("hi")


def test_any_object_with_chat_is_a_model_and_any_agent_can_use_a_model():
    plain = type("Plain", (), {"chat": lambda self, messages: "plain"})()
    llm = Agent(plain).llm
    assert convo.AssistantAgent("a", llm_config={"config_list": [llm.config]}).generate_reply(dialog("hi")) == "plain"


def test_a_back_end_that_is_incomplete_says_so(monkeypatch):
    with pytest.raises(NotImplementedError, match="must define chat"):
        BaseModel().generate("hi")
    with pytest.raises(convo.ConvoError, match="must answer with text"):
        type("Mute", (BaseModel,), {"chat": lambda self, messages: None})().chat("hi")
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(convo.MissingExtraError, match="'transformers' extra"):
        HFTransformer("acme/any").chat("hi")
