"""The forms in which introductions to AutoGen build groups, hierarchies and tools."""

from typing import Literal

import pytest

import convo
from cast import assistant, fenced, names, proxy, runner, texts
from convo import GroupChat, GroupChatManager
from convo.testing import ScriptedModel, tool_call


def crew(*roles):
    return [assistant(lambda request, role=role: f"{role} has spoken", role) for role in roles]


def test_outsider_hands_a_task_to_a_group_whose_model_picks_the_speakers(drive):
    members = [*crew("builder", "planner"), assistant(["验收通过。TERMINATE"], "checker")]
    group = GroupChat(agents=members, messages=[], max_round=8)
    manager = GroupChatManager(groupchat=group, llm_config=ScriptedModel(["planner", "builder", "checker"]).llm_config)
    result = drive(proxy()).initiate_chat(manager, message="做一个购物车")
    assert (names(result.chat_history), result.summary) == (["user", "planner", "builder", "checker"], "验收通过。")


def test_manager_with_no_model_goes_round_the_table(drive):
    manager = GroupChatManager(groupchat=GroupChat(agents=crew("a", "b", "c"), messages=[], max_round=5))
    assert names(drive(proxy()).initiate_chat(manager, message="Go").chat_history[1:]) == ["a", "b", "c", "a"]


def test_manager_takes_the_selection_function(drive):
    members = builder, planner, _ = crew("builder", "planner", "checker")

    def alternate(last_speaker, groupchat):
        return builder if last_speaker is planner else planner

    group = GroupChat(agents=members, messages=[], max_round=4)
    manager = GroupChatManager(groupchat=group, speaker_selection_method=alternate)
    result = drive(proxy()).initiate_chat(manager, message="Go")
    assert names(result.chat_history[1:]) == ["planner", "builder", "planner"]


def test_code_review_in_which_the_test_really_runs(drive):
    programmer = assistant([fenced("# filename: halve.py\ndef halve(n):\n    return n / 2")], "programmer")
    tester = assistant([fenced("from halve import halve\nprint('half:', halve(9))") + "\nTERMINATE"], "tester")
    picks = ScriptedModel(["programmer", "machine", "reviewer", "tester"])
    group = GroupChat(agents=[programmer, *crew("reviewer"), tester, runner("machine")], messages=[])
    manager = GroupChatManager(groupchat=group, llm_config=picks.llm_config)
    result = drive(proxy()).initiate_chat(manager, message="Write, review and test halve().")
    assert ("half: 4.5" in result.summary, result.stop_reason) == (True, "terminated")


@pytest.fixture
def departments():
    def department(name, verdict):
        head = assistant(lambda request: f"{verdict} {request['messages'][1]['content']} TERMINATE", f"{name}_head")
        return GroupChatManager(GroupChat([*crew(f"{name}_staff"), head], messages=[]), name=name)

    return {"engineering": department("engineering", "Built"), "sales": department("sales", "Sold")}


def check_delegation(result, ceo, departments):
    assert texts(ceo.model.requests[1]["messages"][-2:]) == ["Built a kettle ", "Sold a thousand "]
    assert (len(result.chat_history), result.summary, result.stop_reason) == (4, "We launch. ", "terminated")
    everyone = [ceo, *(member for manager in departments.values() for member in manager.groupchat.agents)]
    total = sum(agent.get_total_usage()["total_cost"] for agent in everyone)
    assert result.cost["usage_including_cached_inference"]["total_cost"] == pytest.approx(total)


def test_ceo_delegates_through_a_function_that_starts_a_chat(drive, departments):
    orders = [
        tool_call("ask", message="a kettle", to="engineering"),
        tool_call("ask", message="a thousand", to="sales"),
    ]
    ceo, board = assistant([orders, "We launch. TERMINATE"], "CEO"), proxy()

    def ask(message: str, to: Literal["engineering", "sales"]) -> str:
        """Give a department a task."""
        return ceo.initiate_chat(departments[to], message=message).summary

    convo.register_function(ask, caller=ceo, executor=board)
    check_delegation(drive(board).initiate_chat(ceo, message="Launch a product."), ceo, departments)


def test_ceo_delegates_to_groups_as_tools(drive, departments):
    orders = [tool_call("engineering", task="a kettle"), tool_call("sales", task="a thousand")]
    ceo, board = assistant([orders, "We launch. TERMINATE"], "CEO"), proxy()
    for manager in departments.values():
        convo.register_function(manager.as_tool(), caller=ceo, executor=board)
    check_delegation(drive(board).initiate_chat(ceo, message="Launch a product."), ceo, departments)


def test_function_map_alone_offers_and_runs_the_functions(drive, serve):
    def get_tide(harbour: str) -> str:
        """查询港口的潮位。"""
        return f"{harbour}正在涨潮"

    def get_fare(route: str) -> float:
        """查询船票价格。"""
        return 88.5

    calls = [
        {"type": "tool_code", "function": {"name": "get_tide", "arguments": '{"harbour": "青岛"}'}},
        {"type": "tool_code", "function": {"name": "get_fare", "arguments": '{"route": "A1"}'}},
    ]
    server = serve([{"content": None, "tool_calls": calls}, "可以出发。TERMINATE"])
    user = proxy(is_termination_msg=lambda message: message.get("content", "").rstrip().endswith("TERMINATE"))
    user.register_function(function_map={"get_tide": get_tide, "get_fare": get_fare})
    helper = convo.AssistantAgent("helper", llm_config={"config_list": [server.config()]})
    result = drive(user).initiate_chat(helper, message="潮位和票价？")
    tide, fare = (tool["function"] for tool in server.requests[0]["tools"])
    assert (tide["description"], fare["parameters"]["required"]) == ("查询港口的潮位。", ["route"])
    assert texts(server.requests[1]["messages"][-2:]) == ["青岛正在涨潮", "88.5"]
    assert result.summary == "可以出发。"
