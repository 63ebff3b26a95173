"""Calls that a model writes between markers: the parsers, their aggregator, and the agents that use them."""

import asyncio
import json

import pytest

import convo
from cast import texts
from convo.layers.actions import PythonInterpreter
from convo.layers.agents import Agent, AgentForInternLM, AsyncAgentForInternLM
from convo.layers.agents.aggregator import InternLMToolAggregator
from convo.layers.agents.stream import INTERPRETER_CN, META_CN, PLUGIN_CN
from convo.layers.llms import GPTAPI, BaseLLM
from convo.layers.memory import NoneMemory
from convo.layers.prompts.parsers import InterpreterParser, MixedToolParser, PluginParser, ToolParser
from convo.layers.schema import AgentMessage
from convo.testing import ScriptedModel

PLUGIN, CODE, END = "<|action_start|><|plugin|>\n", "<|action_start|><|interpreter|>\n", "<|action_end|>\n"
CALL = {"name": "double", "parameters": {"n": 4}}
DOUBLE = f"Twice.{PLUGIN}{json.dumps(CALL)}{END}"


def double(n: int) -> int:
    """Doubles a number."""
    return n * 2


def test_the_default_agent_teaches_and_runs_plugins_and_code(call):
    model = ScriptedModel([f"{DOUBLE}It gave 9.", f"{CODE}print(8 + 1){END}", "Nine."])
    agent = AgentForInternLM(model.llm_config, [double], {"type": PythonInterpreter}, "Be exact.")
    assert call(agent, "Go", session_id=2).content == "Nine."
    system, *rest = model.requests[2]["messages"]
    assert all(text in system["content"] for text in ("Be exact.", "Doubles a number.", PLUGIN, CODE))
    assert texts(rest) == ["Go", DOUBLE, "8", f"{CODE}print(8 + 1){END}", "9"]
    assert [each["role"] for each in rest] == ["user", "assistant", "user", "assistant", "user"]
    assert agent.get_steps(2)[:3] == [
        {"role": "thought", "content": "Twice."},
        {"role": "tool", "content": CALL, "name": "plugin"},
        {"role": "environment", "content": "8", "name": "plugin"},
    ]
    assert list(json.loads(json.dumps(agent.state_dict(2)))) == ["version", "memory", "agent.memory"]


def test_a_broken_call_goes_back_to_the_model_and_max_turn_ends_with_the_last_result():
    model = ScriptedModel([f'{PLUGIN}{{"name": "dou', DOUBLE])
    agent = AsyncAgentForInternLM(model.llm_config, [double], max_turn=2)
    reply = asyncio.run(agent("Go"))
    assert (reply.sender, reply.content, agent.get_steps()[-1]["content"]) == ("AsyncActionExecutor", "8", "8")
    assert "cut off" in model.requests[1]["messages"][-1]["content"]
    assert CODE not in model.requests[0]["messages"][0]["content"]


def test_a_short_memory_keeps_a_call_with_its_result(call):
    model = ScriptedModel([DOUBLE, "Eight.", "Yes."])
    agent = AgentForInternLM(model.llm_config, [double], memory=NoneMemory())
    call(agent, "Go")
    call(agent, "Sure?")
    assert [texts(each["messages"])[1:] for each in model.requests[1:]] == [["Go", DOUBLE, "8"], ["Sure?"]]


def test_a_finish_condition_decides_and_a_missing_executor_is_named():
    model = ScriptedModel(["Hmm.", "DONE", f"{CODE}1{END}"])
    agent = AgentForInternLM(model.llm_config, [double], finish_condition=lambda reply: reply.content == "DONE")
    assert (agent("Go").content, texts(model.requests[1]["messages"])[1:]) == ("DONE", ["Go", "Hmm."])
    with pytest.raises(convo.ExecutorError, match="interpreter="):
        agent("More")


@pytest.mark.parametrize(("finish_reason", "status"), [("stop", 1), ("length", -1)])
def test_a_stop_word_closes_the_code_but_the_token_limit_does_not(call, serve, finish_reason, status):
    server = serve(["Hi.", {"content": "So:\n```python\nprint(1)", "finish_reason": finish_reason}])
    llm = GPTAPI("gpt-4o", api_base=server.config()["base_url"], key="none", stop_words=["<eos>"])
    agent = Agent(llm, output_format=ToolParser("code", begin="```python\n", end="\n```\n"))
    call(agent, "Hello")
    llm.gen_params["stop_words"].append("```\n")
    assert call(agent, "Go").formatted == {
        "tool_type": "code",
        "thought": "So:\n",
        "action": "print(1)",
        "status": status,
    }
    assert server.requests[1]["stop"] == ["<eos>", "```\n"]


def test_a_mixed_parser_takes_the_first_call_and_writes_it_back():
    parsers = [PluginParser(template=PLUGIN_CN, prompt="[]"), {"type": InterpreterParser, "template": INTERPRETER_CN}]
    parser = MixedToolParser(template=META_CN, parsers=parsers)
    assert parser.format_response(parser.parse_response(f"a{CODE}1{END}{DOUBLE}")) == f"a{CODE}1{END}"
    assert parser.format_response(parser.parse_response(DOUBLE.removesuffix(END))) == DOUBLE
    assert parser.parse_response("plain") == {"tool_type": None, "thought": "plain", "action": None, "status": 0}
    assert parser.parse_response(f"{PLUGIN}[1]{END}")["status"] == -1
    assert all(text in parser.format_instruction() for text in (META_CN, PLUGIN, CODE))


def test_an_own_back_end_gets_the_environment_s_role_and_the_examples():
    class Recorder(BaseLLM):
        def chat(self, inputs, **settings):
            seen.extend((each["role"], each["content"]) for each in inputs)
            return "ok"

    steps = [("user", "q"), ("thought", "Twice."), ("tool", CALL), ("environment", "8"), ("language", "Eight.")]
    example = [
        {"role": role, "content": content} | ({"name": "plugin"} if role == "tool" else {}) for role, content in steps
    ]
    seen, aggregator = [], InternLMToolAggregator(environment_begin="<", environment_end=">", few_shot=[example])
    Agent(Recorder(), output_format=PluginParser(), aggregator=aggregator)(AgentMessage(sender="tool", content=3))
    assert seen == [
        ("user", "q"),
        ("assistant", DOUBLE),
        ("environment", "<8>"),
        ("assistant", "Eight."),
        ("environment", "<3>"),
    ]


def test_a_parser_of_ones_own_sees_the_reasoning_when_there_are_stop_words():
    class Whole(ToolParser):
        def parse_response(self, data):
            return super().parse_response(data) | {"whole": data}

    model = ScriptedModel(["<think>Easy.</think>Four."])
    agent = Agent(model.llm_config, output_format=Whole("python"))
    assert agent("2 + 2?", stop_words=["<end>"]).formatted["whole"] == "<think>Easy.</think>Four."
