import pytest

import convo
from cast import assistant, fenced, proxy, runner, texts
from convo.layers.agents import Agent, FuncCall
from convo.layers.memory import Memory, MemoryWithHistory, NoneMemory, SummaryMemory, VectorMemory
from convo.testing import ScriptedModel, tool_call
from needs import needs_the_local_embedder

FACTS = ["My cat is called Miso.", "我的车是蓝色的。", "Lunch was soup.", "Trains run late."]


def pinging(request):
    return "ok" if request["messages"][-1]["role"] == "tool" else tool_call("ping")


def ping() -> str:
    """Answers."""
    return "pong"


def last_request(model):
    return texts(each for each in model.requests[-1]["messages"] if each["role"] != "system")


@pytest.mark.parametrize(
    ("memory", "earlier"),
    [(NoneMemory, ""), (MemoryWithHistory(1), "b"), ({"type": MemoryWithHistory, "max_history": 5}, "ab")],
)
def test_a_window_keeps_whole_rounds(memory, earlier, chat):
    model = ScriptedModel(pinging)
    agent = FuncCall(model.llm_config, [ping], memory=memory)
    for text in "abc":
        chat(agent, text, "s")
    assert last_request(model) == [*(each for text in earlier for each in (text, "", "pong", "ok")), "c", "", "pong"]
    assert agent.memory.get_memory() == []


def test_a_summary_takes_the_place_of_old_rounds_and_is_stored(call):
    model, writer = ScriptedModel(lambda _: "ok"), ScriptedModel([RuntimeError("down"), "first", "second"])
    agent = Agent(model.llm_config, memory=SummaryMemory(writer.llm_config, max_history=2, keep=1))
    for text in "abc":
        call(agent, text)
    with pytest.raises(RuntimeError):
        call(agent, "d")
    call(agent, "e")
    assert writer.requests[1]["messages"][0]["content"].startswith(
        "user: a\n\nAgent: ok\n\nuser: b\n\nAgent: ok\n\nCon"
    )
    assert last_request(model) == ["Summary of the conversation so far:\nfirst\nc", "ok", "d\ne"]
    agent.load_state_dict(agent.state_dict(), "copy")
    for text in "fg":
        call(agent, text, session_id="copy")
    assert "first" in writer.requests[2]["messages"][0]["content"]


def asked_after_the_facts(memory, question, call):
    model = ScriptedModel(lambda _: "ok")
    agent = Agent(model.llm_config, memory=memory)
    for session_id, facts in (("other", ["My cat is called Rex."]), (0, FACTS)):
        for text in (*facts, "Fine.", "Good."):
            call(agent, text, session_id=session_id)
    agent.load_state_dict(agent.state_dict())
    call(agent, question)
    return last_request(model)[::2]


@pytest.mark.parametrize(("question", "fact"), [("Name of the cat?", FACTS[0]), ("车是什么颜色的?", FACTS[1])])
def test_old_rounds_are_recalled_by_keyword_from_their_own_session(question, fact, call):
    assert asked_after_the_facts(VectorMemory(top_k=1, max_history=1), question, call) == [fact, "Good.", question]


@pytest.mark.slow
def test_old_rounds_are_recalled_by_meaning():
    needs_the_local_embedder()
    memory = VectorMemory(top_k=1, max_history=0, embedding_model="all-MiniLM-L6-v2")
    assert asked_after_the_facts(memory, "Any pets?", Agent.__call__) == [FACTS[0], "Any pets?"]


def test_a_memory_of_one_s_own_is_copied_for_each_session():
    class Tally(Memory):
        def __init__(self):
            super().__init__()
            self.added = []

        def add(self, messages):
            self.added.append(messages)
            super().add(messages)

    agent = Agent(ScriptedModel(lambda _: "ok").llm_config, memory=(mine := Tally()))
    for session_id in (0, 1, 1):
        agent("hi", session_id=session_id)
    assert (len(mine.added), len(agent.memory.get(1).added)) == (2, 4)


@pytest.mark.parametrize(
    ("memory", "shown"),
    [
        (NoneMemory(), []),
        (MemoryWithHistory(1), ["soup", None, "pong", "ok"]),
        (VectorMemory(top_k=1, max_history=0), ["cat food", None, "pong", "ok"]),
    ],
)
def test_on_a_conversable_agent_calls_stay_with_their_results(memory, shown, drive):
    agent, user = assistant(pinging), proxy()
    convo.register_function(ping, caller=agent, executor=user)
    memory.add_to_agent(agent)
    for text in ("cat food", "soup", "cat"):
        drive(user).initiate_chat(agent, message=text, max_turns=2, clear_history=False)
    assert last_request(agent.model) == [*shown, "cat", None, "pong"]
    assert len(agent.chat_messages[user]) == 12
    drive(user).initiate_chat(agent, message="cat", max_turns=1)
    assert last_request(agent.model) == ["cat"]


def test_a_conversable_agent_summarises_once_with_its_own_model(drive):
    agent, user = assistant(["1", "2", "in short", "3"]), proxy()
    convo.register_function(ping, caller=agent, executor=user)
    SummaryMemory(max_history=1, keep=0).add_to_agent(agent)
    for text in "abc":
        drive(user).initiate_chat(agent, message=text, max_turns=1, clear_history=False)
    assert "tools" not in agent.model.requests[2]
    assert texts(agent.model.requests[3]["messages"][1:]) == ["Summary of the conversation so far:\nin short", "c"]


def test_code_quoted_in_a_summary_is_not_run():
    user = runner(default_auto_reply="Next.")
    SummaryMemory(ScriptedModel(lambda _: fenced("print(1)")).llm_config, max_history=0, keep=0).add_to_agent(user)
    result = user.initiate_chat(assistant(["Hm.", "TERMINATE"]), message="Go")
    assert texts(result.chat_history) == ["Go", "Hm.", "Next.", "TERMINATE"]
