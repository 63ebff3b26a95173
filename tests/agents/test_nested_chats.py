import asyncio

import pytest
from counting import growth, spy

import convo
from cast import assistant, bot, proxy, texts
from convo.agentchat.contrib.society_of_mind_agent import SocietyOfMindAgent
from convo.testing import ScriptedModel, tool_call


def chat(recipient, message=None, **options):
    return {"recipient": recipient, "message": message, "max_turns": 1, **options}


def team(*members):
    return convo.GroupChatManager(convo.GroupChat(list(members), max_round=len(members) + 1), "team")


def openings(results):
    return [result.chat_history[0]["content"] for result in results]


def spent(result):
    return result.cost["usage_including_cached_inference"]["total_cost"]


def test_summaries_are_carried_into_later_chats():
    user = proxy()
    results = user.initiate_chats(
        [
            chat(bot("a", "A"), "one"),
            chat(bot("b", "B"), "two", carryover="Given"),
            chat(bot("c", "C"), "three", finished_chat_indexes_to_exclude_from_carryover=[0]),
            chat(bot("d", "D"), lambda sender, recipient, context: f"{sender.name} {context['carryover']}"),
        ]
    )
    assert openings(results) == ["one", "two\nContext: \nGiven\nA", "three\nContext: \nB", "user ['A', 'B', 'C']"]
    assert user.get_chat_results(1).summary == "B"


def test_async_chats_overlap_and_wait_only_for_their_prerequisites():
    both_started = asyncio.Barrier(2)

    async def meet(recipient, messages, sender, config):
        await asyncio.wait_for(both_started.wait(), 30)
        return True, recipient.name.upper()

    a, b = bot("a"), bot("b")
    for each in (a, b):
        each.register_reply(convo.Agent, meet)
    queue = [
        chat(bot("c"), "three", chat_id=3, prerequisites=[2, 1]),
        chat(a, "one", chat_id=1),
        chat(b, "two", chat_id=2),
    ]
    results = asyncio.run(proxy().a_initiate_chats(queue))
    assert openings(results[n] for n in (1, 2, 3)) == ["one", "two", "three\nContext: \nB\nA"]


def test_a_list_of_chats_takes_linear_steps_besides_joining_its_carryover():
    def job(size):
        queue = [chat(bot("analyst", "Checked."), "Go.", sender=bot("user"), silent=True)] * size
        return lambda: convo.initiate_chats(queue)

    assert growth(job, 20) < 11
    assert job(3)()[-1].chat_history[0]["content"] == "Go.\nContext: \nChecked.\nChecked."


def test_an_async_chat_is_woken_once_however_many_it_waits_for(monkeypatch):
    analyst = assistant(lambda request: "Checked.")
    queue = [chat(analyst, "Go.", chat_id=number, prerequisites=range(number), silent=True) for number in range(30)]
    waits = spy(monkeypatch, asyncio.Event, "wait")
    results = asyncio.run(bot("user").a_initiate_chats(queue))
    assert len(waits) == 30 and results[29].chat_history[0]["content"].count("Checked.") == 29


def test_async_chats_of_one_pair_do_not_mix():
    echo = assistant(lambda request: request["messages"][-1]["content"].upper())
    results = asyncio.run(proxy().a_initiate_chats([chat(echo, word, chat_id=word) for word in "xyz"]))
    assert [texts(result.chat_history) for result in results.values()] == [["x", "X"], ["y", "Y"], ["z", "Z"]]


def test_async_chats_with_one_group_do_not_mix():
    manager = team(bot("a", "A"), assistant(lambda request: request["messages"][1]["content"].upper()))
    queue = [chat(manager, word, chat_id=word, sender=proxy(word)) for word in "xy"]
    results = asyncio.run(convo.a_initiate_chats(queue))
    assert [texts(result.chat_history) for result in results.values()] == [["x", "A", "X"], ["y", "A", "Y"]]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"chat_id": 1}, "chat_id of its own"),
        ({"chat_id": 2, "prerequisites": [7]}, "names the chat 7"),
        ({"chat_id": 2, "prerequisites": [2]}, "wait for each other"),
        ({"chat_id": 2, "recipient": None}, "Chat 2 in the queue needs a recipient"),
    ],
)
def test_bad_queue_is_refused_before_any_chat(options, complaint):
    helper = assistant([])
    with pytest.raises(ValueError, match=complaint):
        asyncio.run(proxy().a_initiate_chats([chat(helper, "one", chat_id=1), chat(helper, "two") | options]))
    assert helper.model.requests == []


@pytest.mark.parametrize("use_async", [False, True])
def test_nested_chats_answer_for_their_agent_and_cost_once(drive, use_async):
    user, front = proxy(), bot("front", "Never said")
    writer, critic = assistant(["A draft"], "writer"), assistant(["A verdict"], "critic")

    def review(recipient, messages, sender, config):
        return f"Review {messages[-1]['content']} for {sender.name}"

    queue = [chat(writer, chat_id=1), chat(critic, review, chat_id=2, prerequisites=[1])]
    front.register_nested_chats(queue, trigger=user, use_async=use_async)
    result = drive(user).initiate_chat(front, message="a poem", max_turns=1)
    assert texts(result.chat_history) == ["a poem", "A verdict"]
    assert critic.model.requests[0]["messages"][-1]["content"] == "Review a poem for user\nContext: \nA draft"
    assert spent(result) == pytest.approx(sum(each.get_total_usage()["total_cost"] for each in (writer, critic)))
    assert drive(front).generate_reply([{"content": "Hi"}], bot("other")) == "Never said"


def test_nested_chat_keeps_tool_use_private(drive):
    player, rival = assistant([tool_call("move"), "I moved. TERMINATE"], "player"), bot("rival")
    board = bot("board", function_map={"move": lambda: "e4"})
    player.register_nested_chats([{"sender": board, "recipient": player}], trigger=rival)
    result = drive(rival).initiate_chat(player, message="Your turn", max_turns=1)
    assert (texts(result.chat_history), result.stop_reason) == (["Your turn", "I moved. "], "max_turns")
    assert "e4" in texts(board.chat_messages[player])


def test_member_of_a_group_holds_a_nested_chat(drive):
    asker, member = bot("asker"), bot("member")
    manager = team(asker, member)
    member.register_nested_chats([chat(assistant(["Advice TERMINATE"]))], trigger=manager)
    result = drive(asker).initiate_chat(manager, message="Go")
    assert (texts(result.chat_history), result.stop_reason) == (["Go", "Advice ", ""], "max_round")


def chain(depth):
    """An agent whose reply comes up through this many nested chats."""
    agent = bot("bottom", "Reached")
    for level in range(depth):
        agent, below = bot(f"level{level}"), agent
        agent.register_nested_chats([chat(below)], trigger=lambda sender, below=below: sender is not below)
    return agent


def test_chats_nest_32_deep_and_no_deeper(drive, monkeypatch):
    assert drive(proxy()).initiate_chat(chain(32), message="Go", max_turns=1).summary == "Reached"
    with pytest.raises(convo.LimitError, match=r"32 levels.*chat_depth"):
        drive(proxy()).initiate_chat(chain(33), message="Go", max_turns=1)
    monkeypatch.setattr(convo.limits, "chat_depth", 33)
    assert drive(proxy()).initiate_chat(chain(33), message="Go", max_turns=1).summary == "Reached"


def test_groups_as_tools_nest(drive):
    manager = team(bot("a"), bot("b", "Reached"))
    for _ in range(32):
        caller, user = assistant([tool_call("team", task="Go")]), proxy()
        convo.register_function(manager.as_tool(), caller=caller, executor=user)
        manager = team(caller, user)
    assert drive(proxy()).initiate_chat(manager, message="Go").summary == "Reached"


def test_trigger_that_matches_its_own_chat_meets_the_limit(drive):
    front = bot("front")
    front.register_nested_chats([chat(bot("inner", "Again"), max_turns=2)], trigger=convo.Agent)
    with pytest.raises(convo.LimitError, match="does a trigger match"):
        drive(proxy()).initiate_chat(front, message="Go")


def test_society_deliberates_afresh_but_knows_the_outer_chat(drive):
    thinker = assistant(["First TERMINATE", "Second TERMINATE"])
    society = SocietyOfMindAgent("society", team(bot("doubter", "Hmm"), thinker))
    result = drive(bot("user", "And?")).initiate_chat(society, message="Why?", max_turns=2)
    assert texts(result.chat_history) == ["Why?", "First", "And?", "Second"]
    assert texts(thinker.model.requests[1]["messages"][1:]) == ["Why?", "First", "And?", "Hmm"]
    assert spent(result) == pytest.approx(thinker.get_total_usage()["total_cost"])


def test_society_prepares_its_reply_with_a_prompt_or_a_function(drive):
    model, question = ScriptedModel(["Polished"]), [{"role": "user", "content": "Why?"}]
    manager = team(bot("a", "A"), bot("b", "B"))
    by_prompt = SocietyOfMindAgent("society", manager, "Sum up.", llm_config=model.llm_config)
    assert drive(by_prompt).generate_reply(question) == "Polished"
    sent = [(message["role"], message["content"]) for message in model.requests[0]["messages"]]
    assert sent == [("user", "Why?"), ("user", "A"), ("user", "B"), ("system", "Sum up.")]
    by_function = SocietyOfMindAgent("society", manager, lambda agent, messages: "+".join(texts(messages)))
    assert drive(by_function).generate_reply(question) == "Why?+A+B"
    assert by_function.generate_inner_monologue_reply(question) == (True, "Why?+A+B")


def test_society_with_no_group_yet_replies_as_any_agent(drive):
    society = SocietyOfMindAgent("society", None, None, None, None, "NEVER", default_auto_reply="Alone")
    assert drive(society).generate_reply([{"content": "Why?"}]) == "Alone"
    society.update_chat_manager(team(bot("a", "A"), bot("b", "B")))
    assert drive(society).generate_reply([{"content": "Why?"}]) == "B"


def test_group_as_a_tool_takes_two_tasks_in_turn(drive):
    worker = assistant(lambda request: f"Did {request['messages'][1]['content']} TERMINATE", "worker")
    boss = assistant([[tool_call("team", task="x"), tool_call("team", task="y")], "Good. TERMINATE"], "boss")
    user = proxy()
    convo.register_function(team(bot("planner", "Plan"), worker).as_tool(), caller=boss, executor=user)
    result = drive(user).initiate_chat(boss, message="Go")
    assert texts(result.chat_history[2]["tool_responses"]) == ["Did x ", "Did y "]
    assert spent(result) == pytest.approx(sum(each.get_total_usage()["total_cost"] for each in (worker, boss)))


def test_failure_in_a_delegated_group_goes_back_to_the_model(drive):
    boss, user = assistant([tool_call("team", task="x"), "Pity. TERMINATE"]), proxy()
    broken = team(bot("planner"), assistant([RuntimeError("Out of ink")], "worker"))
    convo.register_function(broken.as_tool(), caller=boss, executor=user)
    result = drive(user).initiate_chat(boss, message="Go")
    assert "Out of ink" in result.chat_history[2]["content"]
    assert result.summary == "Pity. "


@pytest.mark.parametrize("script", [["Rook to a4.", "TERMINATE"], ["Rook to a4. TERMINATE"]])
def test_a_nested_reply_is_what_the_recipient_said_and_not_the_askers_prompt(drive, script):
    player, rival = assistant(script, "player"), bot("rival")
    player.register_nested_chats([{"sender": bot("board", "Your move."), "recipient": player}], trigger=rival)
    drive(rival).initiate_chat(player, message="Knight to f3.", max_turns=1)
    assert rival.last_message(player)["content"].strip() == "Rook to a4."
