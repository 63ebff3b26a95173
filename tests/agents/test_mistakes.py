"""Slips that newcomers make. Each gets an error or a warning that says what to change."""

import asyncio
from pathlib import Path

import pytest

import convo
from cast import KEY, assistant, bot, fenced, proxy
from convo.tools import MCPServer
from convo.tools.builtin import chart_tool, table_tool


def chat(*arguments, **options):
    return proxy().initiate_chat(assistant(["TERMINATE"]), *arguments, **options)


def hooked(method):
    agent = bot("a")
    agent.register_hook(method, lambda _: None)
    agent.generate_reply([{"role": "user", "content": "Hi."}])


async def on_event(agent, name, **details):
    pass


REFUSED = {
    "as llm_config=": lambda: convo.AssistantAgent("a", {"model": "m", "api_key": KEY}),
    "as message=": lambda: chat("Hi."),
    "GroupChatManager of it": lambda: proxy().initiate_chat(convo.GroupChat([bot("a"), bot("b")]), message="Hi."),
    "takes a group": lambda: convo.GroupChatManager([bot("a"), bot("b")]),
    "Cache.disk": lambda: chat(message="Hi.", cache=True),
    "list of dicts": lambda: assistant([]).generate_reply("Hi."),
    "functions by name": lambda: proxy().register_function(print),
    "function_map is a dict": lambda: proxy(function_map=[print]),
    "list of chat ids": lambda: asyncio.run(
        proxy().a_initiate_chats([{"chat_id": 2, "recipient": bot("a"), "message": "Hi.", "prerequisites": 1}])
    ),
    "no folder or database": lambda: table_tool("data"),
    "by its name": lambda: chart_tool(".")("bar", ["a", "b"], [1, 2]),
    "as url=": lambda: MCPServer("http://127.0.0.1:9/mcp"),
}

WARNED = {
    "mean 'max_turns'": lambda: chat(message="Hi.", max_turn=1),
    "mean 'message'": lambda: chat(message="Hi.", messages="Hi."),
    "returned nothing": lambda: hooked("process_last_received_message"),
    "Return what it is given": lambda: hooked("process_all_messages_before_reply"),
    "never awaited": lambda: convo.register_event_callback(on_event)(),
    "make an executor": lambda: proxy(code_execution_config={"execution_policies": {"python": False}}),
}


@pytest.mark.parametrize("advice", REFUSED)
def test_a_mistake_is_refused_with_advice(advice):
    with pytest.raises((TypeError, ValueError, convo.ConvoError), match=advice) as caught:
        REFUSED[advice]()
    assert KEY not in str(caught.value)


@pytest.mark.parametrize("advice", WARNED)
def test_a_likely_mistake_is_pointed_out(advice):
    with pytest.warns(UserWarning, match=advice):
        WARNED[advice]()


@pytest.mark.filterwarnings("error")
def test_keywords_for_an_opening_pass_without_remark():
    assert chat(message="Hi.", problem="p", n_results=3, carryover="c", sender_name="s").stop_reason == "terminated"


def test_a_work_folder_may_start_with_a_tilde(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    user = proxy(code_execution_config={"work_dir": "~/desk"})
    user.initiate_chat(assistant([fenced("open('made', 'w')"), "TERMINATE"]), message="Go.")
    assert (tmp_path / "home/desk/made").exists() and not Path("~").exists()
