"""Containers, chains, async twins, and parts that are described by dicts."""

import asyncio
import json

import pydantic
import pytest

import convo
from convo.layers.agents import (
    Agent,
    AgentDict,
    AgentList,
    AsyncAgent,
    AsyncReAct,
    AsyncStreamingSequential,
    Sequential,
    StreamingSequential,
)
from convo.layers.llms import GPTAPI, AsyncBaseAPILLM, AsyncBaseLLM, AsyncGPTAPI
from convo.layers.memory import Memory
from convo.layers.prompts import JSONParser, PromptTemplate
from convo.layers.utils import create_object, filter_suffix
from convo.testing import ScriptedModel


def adding(mark):
    return Agent(ScriptedModel(lambda request: request["messages"][-1]["content"] + mark).llm_config, name=mark)


def remembered(agent):
    return [each.content for each in agent.memory.get_memory()]


def test_containers_nest_and_are_saved_loaded_and_reset():
    def office():
        agent = Agent()
        agent.teams = AgentDict({"sales": AgentList([adding("a")])})
        agent.teams["sales"].append(adding("b"))
        return agent

    first, second = office(), office()
    assert [each("x").content for each in first.teams["sales"]] == ["xa", "xb"]
    state = json.loads(json.dumps(first.state_dict()))
    assert list(state) == ["version", "memory", "teams.sales.0.memory", "teams.sales.1.memory"]
    second.load_state_dict(state)
    second.reset(keypath="teams.sales.0")
    assert [remembered(each) for each in second.teams["sales"]] == [[], ["x", "xb"]]
    second.reset(recursive=True)
    assert second.teams.state_dict() == {"version": 1, "sales.0.memory": [], "sales.1.memory": []}
    with pytest.raises(KeyError, match=r"teams\.sales\.1"):
        second.reset(keypath="teams.support")


def test_a_container_refuses_what_is_no_agent_and_stays_as_it_was():
    agents, named = AgentList([adding("a")]), AgentDict()
    with pytest.raises(TypeError, match="plain list"):
        agents[:] = [adding("b"), "c"]
    with pytest.raises(KeyError, match="no dot"):
        named["a.b"] = agents[0]
    assert ([each.name for each in agents + agents[:1]], len(named)) == (["a", "a"], 0)


def test_a_chain_grows_and_stops_where_it_is_told(call):
    chain = Sequential([("first", adding("a"))])
    chain.add_agent("second", adding("b"))
    assert [call(chain, "x", exit_at=last).content for last in (None, 0, 2)] == ["xab", "xa", "xaba"]
    assert Sequential(AgentList([chain["second"], chain[0]]))("y").content == "yba"


def test_the_streaming_chains_stream_when_called(serve):
    async def gathered():
        return [each.content async for each in AsyncStreamingSequential(Agent(config))("go")]

    config = serve(lambda _: "a b").config()
    streamed = [each.content for each in StreamingSequential(Agent(config))("go")]
    assert streamed == asyncio.run(gathered()) == ["a ", "a b", "a b"]


def test_an_async_model_is_awaited_and_serves_any_agent(serve):
    async def main():
        streamed = [text async for _, text, _ in llm.stream_chat("hi", session_id=3)]
        return await llm.chat([{"role": "user", "content": "hi"}], 3), await llm.generate(["x", "y"]), streamed[0]

    server = serve(lambda _: "a b")
    llm = AsyncGPTAPI("gpt-4o", api_base=server.config()["base_url"], key="none", proxies={})
    assert asyncio.run(main()) == ("a b", ["a b", "a b"], "a ")
    assert Agent(llm)("hi").content == "a b"
    assert not {"session_id", "proxies"} & {key for request in server.requests for key in request}


def test_json_mode_asks_for_json(serve):
    server = serve(["{}"])
    GPTAPI("gpt-4o", api_base=server.config()["base_url"], key="none", json_mode=True).chat("JSON, please")
    assert server.requests[0]["response_format"] == {"type": "json_object"}


def test_an_own_async_back_end_may_need_the_session_or_only_generate():
    class Chatting(AsyncBaseAPILLM):
        async def chat(self, inputs, session_id, **settings):
            return f"session {session_id}"

    class Generating(AsyncBaseLLM):
        async def generate(self, inputs, session_ids=None, **settings):
            return inputs.upper()

    assert asyncio.run(AsyncAgent(Chatting("own"))("hi", session_id=7)).content == "session 7"
    assert asyncio.run(Generating().chat("hi")) == "USER: HI\n\nASSISTANT:"


def test_react_takes_lagent_s_template_and_formats():
    class Finish(pydantic.BaseModel):
        conclusion: str

    action = {"action": {"name": "PythonInterpreter", "parameters": {"command": "def solution():\n    return 2 ** 5"}}}
    model = ScriptedModel([json.dumps(action), '{"conclusion": "32"}'])
    agent = AsyncReAct(
        llm=model.llm_config,
        actions=[{"type": "lagent.actions.PythonInterpreter"}],
        template=PromptTemplate("Tools: {action_info}\n{output_format}"),
        output_format=JSONParser("End with {finish_format}", finish_format=Finish),
        hooks=[{"type": "lagent.hooks.ActionPreprocessor"}],
    )
    assert asyncio.run(agent("Go")).formatted == {"conclusion": "32"}
    system, *_, observed = (each["content"] for each in model.requests[1]["messages"])
    assert system.startswith('Tools: {"description"') and '"required": ["conclusion"]' in system
    assert observed == "Observation: 32"


def test_a_described_memory_serves_each_session_and_can_be_edited():
    model = ScriptedModel(lambda request: str(len(request["messages"])))
    agent = Agent(model.llm_config, memory={"type": "lagent.memory.Memory", "recent_n": 3})
    assert [agent(text, session_id=1).content for text in "abc"] == ["1", "3", "3"]
    memory = agent.memory.memory_map[1]
    memory.delete([0, 1, -1])
    agent.update_memory("d", session_id=1)
    memory.load({"content": "e"}, overwrite=False)
    assert [each.content for each in memory.memory] == ["b", "3", "c", "d", "e"]


def test_the_helpers():
    described = {"type": Memory, "recent_n": 2}
    assert (create_object(described).recent_n, described["type"], create_object(3)) == (2, Memory, 3)
    assert create_object({"type": "json.dumps", "indent": 0})([1]) == "[\n1\n]"
    assert filter_suffix(["a<1>b<2>", "c"], ["<2>", "<1>"]) == ["a", "c"]


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda: create_object({"model": "gpt-4o"}), 'needs a "type"'),
        (lambda: create_object({"type": "GPTAPI"}), "full path"),
        (lambda: create_object({"type": "lagent.llms.Nothing"}), "full path"),
        (lambda: create_object({"type": 3}), "must be a class"),
        (lambda: Agent(aggregator={"few_shot": []}), "DefaultAggregator"),
        (lambda: Sequential(adding("a"))("x", exit_at=-1), "0 or more"),
        (lambda: GPTAPI(proxies={"https": "http://proxy"}), "HTTPS_PROXY"),
        (lambda: PromptTemplate("{a}").format(b=1), "no value for 'a'"),
    ],
)
def test_a_mistake_says_what_to_change(mistake, advice):
    with pytest.raises(convo.ConvoError, match=advice):
        mistake()
