import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

import convo
from cast import assistant, names, proxy, texts
from convo.layers.agents import (
    Agent,
    AsyncAgent,
    AsyncStreamingAgent,
    FewshotAggregator,
    FuncCall,
    Sequential,
    StreamingAgent,
)
from convo.layers.hooks import Hook
from convo.layers.prompts.parsers import JSONParser
from convo.layers.schema import AgentMessage
from convo.testing import ScriptedModel, tool_call
from model_server import Fault

SAMPLE = Path(__file__).with_name("state_v1.json")


def echo(mark="!"):
    return ScriptedModel(lambda request: request["messages"][-1]["content"] + mark)


def remembered(agent, session_id=0):
    return [each.content for each in agent.memory.get_memory(session_id)]


class Editor(Agent):
    def __init__(self):
        super().__init__()
        self.writer = Agent(echo("w").llm_config, name="writer")
        self.critics = [Agent(echo("c").llm_config, name="critic")]

    def forward(self, message, session_id):
        return self.critics[0](self.writer(message, session_id=session_id), session_id=session_id)


def test_hooks_run_outside_the_memory(call):
    class Stamp(Hook):
        def before_agent(self, agent, message, session_id):
            assert remembered(agent, session_id) == []
            message[0].content += " in"

        async def after_agent(self, agent, message, session_id):
            return f"{message.content} out"

    agent, given = Agent(echo().llm_config), AgentMessage(content="hi")
    handle = agent.register_hook(Stamp())
    assert call(agent, given, session_id="s").content == "hi in! out"
    assert remembered(agent, "s") == ["hi in", "hi in!"]
    assert given.content == "hi"
    handle.remove()
    assert call(agent, "bye", session_id="s").content == "bye!"


def test_examples_come_first_and_messages_in_a_row_are_merged(call):
    model, shots = echo(), [{"role": "user", "content": "q"}, {"role": "assistant", "content": "a"}]
    agent = Agent(model.llm_config, "Rules.", aggregator=FewshotAggregator(shots))
    call(agent, "one", AgentMessage(sender="bob", content={"n": 2}), temperature=0.3)
    call(agent, "three")
    assert texts(model.requests[1]["messages"]) == ["Rules.", "q", "a", 'one\n{"n": 2}', 'one\n{"n": 2}!', "three"]
    assert [each.get("temperature") for each in model.requests] == [0.3, None]


def test_a_reply_that_does_not_parse_is_kept(call):
    agent = Agent(ScriptedModel(['{"a": 1}', "no"]).llm_config, output_format=JSONParser())
    assert call(agent, "x").formatted == {"a": 1}
    reply = call(agent, "y")
    assert (reply.content, reply.formatted) == ("no", None)
    assert "not valid JSON" in reply.extra_info["parse_error"]


def test_sequential_agents_with_one_name_do_not_take_each_other_for_themselves(call):
    second = echo("2")
    chain = Sequential(Agent(echo("1").llm_config), AsyncAgent(second.llm_config))
    assert call(chain, "x", session_id=7).content == "x12"
    assert second.requests[0]["messages"] == [{"role": "user", "content": "x1"}]
    assert remembered(chain[-1], 7) == ["x1", "x12"]
    assert list(chain.state_dict()) == ["version", "memory", "0.memory", "1.memory"]


def test_nested_agents_are_saved_loaded_and_reset(call):
    editor = Editor()
    assert call(editor, "x", session_id="s").content == "xwc"
    assert json.loads(json.dumps(editor.state_dict("s"))) == json.loads(SAMPLE.read_text())
    editor.reset("s")
    assert (remembered(editor, "s"), remembered(editor.writer, "s")) == ([], ["x", "xw"])
    editor.reset("s", recursive=True)
    assert remembered(editor.critics[0], "s") == []


def test_a_stored_state_of_the_first_format_loads():
    editor = Editor()
    editor.load_state_dict(json.loads(SAMPLE.read_text()), session_id=3)
    editor("y", session_id=3)
    assert remembered(editor.critics[0], 3) == ["xw", "xwc", "yw", "ywc"]


@pytest.mark.parametrize(
    ("change", "problem"),
    [({"version": 2}, "Upgrade"), ({"other.memory": []}, "another agent"), ({"critics.0.memory": [{}]}, "damaged")],
)
def test_a_bad_state_changes_nothing(change, problem):
    editor = Editor()
    editor("mine")
    with pytest.raises(convo.ConfigError, match=problem):
        editor.load_state_dict(json.loads(SAMPLE.read_text()) | change)
    assert remembered(editor) == ["mine", "minewc"]


def test_threads_neither_mix_sessions_nor_interleave_within_one():
    agent = Agent(echo().llm_config)
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda n: agent(str(n), session_id=n % 2).content, range(24)))
    assert replies == [f"{n}!" for n in range(24)]
    said = remembered(agent, 1)
    assert sorted(map(int, said[::2])) == list(range(1, 24, 2))
    assert said[1::2] == [f"{text}!" for text in said[::2]]


def test_tasks_in_one_session_go_in_order_and_a_cancelled_one_frees_it():
    class Slow(AsyncAgent):
        async def forward(self, message, session_id):
            if message.content == "stuck":
                await asyncio.Event().wait()
            return await super().forward(message, session_id=session_id)

    async def main():
        stuck, *rest = [asyncio.create_task(agent(text)) for text in ("stuck", "a", "b")]
        await asyncio.sleep(0)
        assert (await agent("other", session_id=1)).content == "other!"
        with pytest.raises(convo.ConvoError, match="async form"):
            Agent.__call__(agent, "would block the loop")
        stuck.cancel()
        await asyncio.gather(*rest)

    agent = Slow(echo().llm_config)
    asyncio.run(main())
    assert remembered(agent) == ["stuck", "a", "stuck\na!", "b", "b!"]


def test_a_stream_grows_through_nested_agents_and_ends_with_the_reply(stream, serve):
    config = serve([Fault(500, headers={"retry-after": "0"}), "a b", "c d"]).config()
    chain = Sequential(Agent(config, name="one"), Agent(config, name="two"))
    seen = [(each.sender, each.content, each.stream_state) for each in stream(chain, "go")]
    assert seen == [("one", "a ", 1), ("one", "a b", 1), ("two", "c ", 1), ("two", "c d", 1), ("two", "c d", 0)]
    assert remembered(chain) == ["go", "c d"]


def test_leaving_a_stream_stops_the_call_and_frees_its_session(serve):
    class Endless(Agent):
        def forward(self, message):
            while message.content == "go":
                self.llm.chat("more")
            return "free"

    agent = Endless(serve(lambda _: "a b").config())
    with closing(agent.stream("go")) as replies:
        assert next(replies).content == "a "
    assert agent("next").content == "free"


def test_the_streaming_classes_stream_when_called(serve):
    async def gathered():
        return [each.content async for each in AsyncStreamingAgent(config)("go")]

    config = serve(lambda _: "a b").config()
    assert [each.content for each in StreamingAgent(config)("go")] == asyncio.run(gathered()) == ["a ", "a b", "a b"]


def test_an_agent_sits_in_a_group_and_starts_afresh_with_each_chat(drive):
    model = ScriptedModel([tool_call("double", n=4), "It is 8.", "Done. TERMINATE", "Hello again. TERMINATE"])
    solver = FuncCall(model.llm_config, [convo.Tool(lambda n: n * 2, name="double")], name="solver")
    user = proxy(default_auto_reply="Go on.")
    group = convo.GroupChat([user, solver, assistant(["Sure?"])], speaker_selection_method="round_robin")
    manager = convo.GroupChatManager(group)
    result = drive(user).initiate_chat(manager, message="Double 4.")
    assert names(group.messages) == ["user", "solver", "assistant", "user", "solver"]
    assert texts(model.requests[2]["messages"])[-2:] == ["It is 8.", "assistant: Sure?\nuser: Go on."]
    assert (result.stop_reason, result.summary) == ("terminated", "Done. ")
    drive(user).initiate_chat(manager, message="New task.")
    assert texts(model.requests[3]["messages"]) == ["user: New task."]
    assert remembered(solver) == []


def test_an_agent_answers_bare_messages_and_serves_as_a_tool(drive):
    agent = Agent(echo().llm_config, "Echoes.", name="echo")
    assert drive(agent).generate_reply([{"role": "user", "content": "a"}]) == "a!"
    assert agent.as_tool()("b") == "b!"
    assert convo.gather_usage_summary([agent])["usage_including_cached_inference"]["scripted"]["completion_tokens"] == 2


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda: Agent("gpt-4o"), "GPTAPI"),
        (lambda: Agent()("hi"), "no model"),
        (lambda: Agent(echo().llm_config)(), "nothing to answer"),
        (lambda: Agent(echo().llm_config)(["a", "b"]), "separate arguments"),
        (lambda: Agent(memory="window"), "MemoryWithHistory"),
        (lambda: Agent(output_format=JSONParser), "parse_response"),
        (lambda: Agent(system_prompt=["be nice"]), "role"),
        (lambda: Agent(hooks=[print]), "before_agent"),
        (lambda: Sequential(), "one or more"),
        (lambda: FuncCall(echo().llm_config, max_turn=0), "at least 1"),
    ],
)
def test_a_mistake_says_what_to_change(mistake, advice):
    with pytest.raises(convo.ConvoError, match=advice):
        mistake()
