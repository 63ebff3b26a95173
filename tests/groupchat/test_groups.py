import random

import pytest

import convo
from cast import assistant, bot, fenced, names, proxy, runner, texts
from convo.testing import ScriptedModel, tool_call
from model_server import Fault


def bots(members="abc"):
    return [bot(name, f"from {name}") for name in members]


def manage(members, selector=None, name="chat_manager", **options):
    """A manager whose model, if there is a script for one, is its `.model`. With none, the members take turns."""
    model = None if selector is None else ScriptedModel(selector, model="selector", price=(1, 1))
    group = convo.GroupChat(members, **{"max_round": 4, **options})
    manager = convo.GroupChatManager(group, name, llm_config=model.llm_config if model else False)
    manager.model = model
    return manager


def start(drive, manager, **options):
    return drive(manager.groupchat.agents[0]).initiate_chat(manager, **{"message": "Go", **options})


def order(manager):
    return "".join(names(manager.groupchat.messages))


def allowed(graph):
    return {"allowed_or_disallowed_speaker_transitions": graph, "speaker_transitions_type": "allowed"}


def test_everyone_hears_everything_from_their_own_side(drive):
    manager = manage(members := bots(), speaker_selection_method="round_robin")
    result = start(drive, manager)
    assert (order(manager), result.stop_reason, result.summary) == ("abca", "max_round", "from a")
    for member in members:
        heard = member.chat_messages[manager]
        assert texts(heard) == ["Go", "from b", "from c", "from a"]
        assert all((message["role"] == "assistant") == (message["name"] == member.name) for message in heard)


def test_random_selection_respects_the_ban_on_repeats(drive):
    random.seed(1)
    manager = manage(bots(), speaker_selection_method="random", allow_repeat_speaker=False, max_round=40)
    start(drive, manager)
    assert {order(manager)[n : n + 2] for n in range(39)} == {"ab", "ac", "ba", "bc", "ca", "cb"}


def test_manual_selection_takes_a_number_or_a_name_and_else_asks_the_model(drive, keyboard):
    keyboard("9", "3", "b", "")
    manager = manage(bots(), ["b"], speaker_selection_method="manual")
    start(drive, manager)
    assert order(manager) == "acbb"


def test_function_gives_an_agent_a_method_or_the_end(drive):
    members = bots()
    choices = iter([members[2], "round_robin", "auto", None])
    manager = manage(members, ["c"], speaker_selection_method=lambda last, group: next(choices), max_round=9)
    assert (start(drive, manager).stop_reason, order(manager)) == ("no_speaker", "acac")


def test_function_that_gives_a_stranger_is_refused(drive):
    with pytest.raises(ValueError, match="'stranger', which is not one of"):
        start(drive, manage(bots(), speaker_selection_method=lambda last, group: bot("stranger")))


@pytest.mark.parametrize(
    ("answer", "chosen"),
    [
        (r"code\_reviewer", "code_reviewer"),
        ("**Code Reviewer**", "code_reviewer"),
        ("I think the coder should go next, as nothing is encoded yet.", "coder"),
        ('{"next": "coder_2"}', "coder_2"),
        ("下一位发言者是coder。", "coder"),
        ("请测试工程师发言", "测试工程师"),
        ("应该由工程师来回答", "工程师"),
        (r'"\u5de5\u7a0b\u5e08"', "工程师"),
        ("<think>coder or coder_2?</think>code_reviewer", "code_reviewer"),
    ],
)
def test_selector_finds_the_name(drive, answer, chosen):
    members = bots(["user", "idle", "coder", "coder_2", "code_reviewer", "工程师", "测试工程师"])
    assert names(start(drive, manage(members, [answer], max_round=2)).chat_history) == ["user", chosen]


def test_selector_is_asked_again_after_several_names(drive):
    manager = manage(bots(), ["b or c", "c"], max_round=2, select_speaker_auto_multiple_template="One of {agentlist}")
    start(drive, manager)
    assert order(manager) == "ac"
    assert texts(manager.model.requests[1]["messages"][-2:]) == ["b or c", "One of ['a', 'b', 'c']"]


@pytest.mark.parametrize("answer", ["", "Nobody.", "b and c", "TERMINATE", tool_call("pick"), {"content": None}])
def test_useless_answers_never_stop_the_group(drive, answer):
    manager = manage(bots(), lambda request: answer, max_round=3)
    start(drive, manager)
    assert (order(manager), len(manager.model.requests)) == ("abc", 6)


def test_selectors_request_is_shortened_when_it_overflows(drive, serve):
    server = serve(lambda body: "c" if len(str(body)) < 5000 else Fault(400, "context_length_exceeded"))
    members = [bot(name, name * 900) for name in "abc"]
    manager = manage(members, max_round=9, select_speaker_auto_llm_config=server.config())
    result = start(drive, manager, message="The task")
    assert texts(result.chat_history) == ["The task"] + ["c" * 900] * 8
    system, task, *recent, question = texts(server.requests[-1]["messages"])
    assert "['a', 'b', 'c']" in system
    assert "['a', 'b', 'c']" in question
    assert task == "The task"
    assert 0 < len(recent) < 7


def test_graph_binds_the_selector_and_a_missing_key_ends_the_chat(drive):
    members = a, b, c, d = bots("abcd")
    manager = manage(members, ["d", "c"], max_round=9, **allowed({a: [b, c], c: [d]}))
    assert (start(drive, manager).stop_reason, order(manager)) == ("no_speaker", "acd")


def test_empty_list_of_allowed_successors_sets_no_limit(drive):
    members = a, b, _ = bots()
    manager = manage(members, ["c"], max_round=3, **allowed({a: [b], b: []}))
    start(drive, manager)
    assert order(manager) == "abc"


def test_disallowed_transitions_are_never_taken(drive):
    members = a, b, c = bots()
    graph = {a: [b], c: [a, b, c]}
    manager = manage(members, allowed_or_disallowed_speaker_transitions=graph, speaker_transitions_type="disallowed")
    assert (start(drive, manager).stop_reason, order(manager)) == ("no_speaker", "ac")


def test_introductions_reach_the_members_but_not_the_record(drive):
    expert = assistant(["Hello"], "b", description="Knows tax law.")
    manager = manage([bot("a"), expert], send_introductions=True, max_round=2)
    start(drive, manager)
    assert "b: Knows tax law." in expert.model.requests[0]["messages"][1]["content"]
    assert texts(manager.groupchat.messages) == ["Go", "Hello"]


def test_subclass_picks_the_speakers(drive):
    class Backwards(convo.GroupChat):
        def select_speaker(self, last_speaker, selector):
            return self.agents[self.agents.index(last_speaker) - 1]

        async def a_select_speaker(self, last_speaker, selector):
            return self.select_speaker(last_speaker, selector)

    manager = convo.GroupChatManager(Backwards(bots(), max_round=4))
    start(drive, manager)
    assert order(manager) == "acba"


def test_calls_split_among_members_are_answered_in_one_message(drive):
    caller = assistant([[tool_call("left"), tool_call("right"), tool_call("made_up")], "TERMINATE"], "b")
    owners = [bot("l", function_map={"left": lambda: "L"}), bot("r", function_map={"right": lambda: "R"})]
    manager = manage([bot("a"), caller, bot("c"), *owners], lambda request: "b", max_round=9)
    start(drive, manager)
    left, right, made_up = [each for each in caller.model.requests[1]["messages"] if each["role"] == "tool"]
    assert (order(manager), left["content"], right["content"]) == ("ablb", "L", "R")
    assert made_up["content"].startswith("Error: Function made_up not found")


def test_tool_hands_over_whatever_the_graph_says(drive):
    user, triage, sales, refunds = bot("u"), assistant([tool_call("transfer")], "t"), bot("s"), bot("r", "Refunded")
    convo.register_function(lambda: refunds, caller=triage, executor=user, name="transfer", description="Refunds")
    manager = manage([user, triage, sales, refunds], **allowed({user: [triage], triage: [sales], sales: [refunds]}))
    result = start(drive, manager)
    assert (order(manager), texts(result.chat_history[2:])) == ("utur", ["Handing over to r.", "Refunded"])


def test_handoff_to_a_stranger_is_refused(drive):
    user = bot("u", function_map={"transfer": lambda: bot("stranger")})
    with pytest.raises(ValueError, match="handed over to stranger"):
        start(drive, manage([user, assistant([tool_call("transfer")])]))


def test_code_that_comes_with_the_stop_word_runs_until_it_works(drive):
    coder = assistant([fenced("1 / 0") + "\nTERMINATE", fenced("print(6 * 7)") + "\nTERMINATE"], "b")
    manager = manage([bot("a"), coder, bot("c"), runner("x")], lambda request: "b", max_round=9)
    result = start(drive, manager)
    assert (order(manager), result.stop_reason) == ("abxbx", "terminated")
    assert "ZeroDivisionError" in result.chat_history[2]["content"]
    assert result.summary.split()[-1] == "42"


def test_stop_word_ends_the_group_only_from_a_model(drive):
    manager = manage([bot("a"), bot("b", "Say TERMINATE"), assistant(["Done. TERMINATE"], "c")], max_round=9)
    result = start(drive, manager, message="Finish with TERMINATE")
    assert (order(manager), result.stop_reason, result.summary) == ("abc", "terminated", "Done. ")


def test_outsider_gets_the_messages_the_conclusion_and_each_cost_once(drive, events):
    members = [assistant(["A draft"], "b"), assistant(["Approved TERMINATE", "It was approved"], "c")]
    manager = manage(members, ["b", "c", "All agreed"])
    result = drive(proxy("u")).initiate_chat(manager, message="Go", summary_method="reflection_with_llm")
    assert (texts(result.chat_history), result.summary) == (["Go", "A draft", "Approved TERMINATE"], "All agreed")
    costs = [details["cost"] for name, details in events if name == "model_call_finished"]
    assert len(costs) == 5
    assert result.cost["usage_including_cached_inference"]["total_cost"] == pytest.approx(sum(costs))
    by_agent = convo.gather_usage_summary([*members, manager])["usage_including_cached_inference"]
    assert by_agent["total_cost"] == pytest.approx(sum(costs))


def test_group_speaks_as_one_member_of_another(drive):
    inner = manage([bot("x", "Idea"), assistant(["Plan TERMINATE", "Again TERMINATE"], "y")], name="t")
    outer = manage([bot("a", "More"), inner, bot("c", "Noted")], max_round=5)
    result = start(drive, outer)
    assert (order(outer), texts(result.chat_history)) == ("atcat", ["Go", "Plan", "Noted", "More", "Again"])
    assert texts(inner.groupchat.agents[0].chat_messages[inner]).count("Noted") == 1
    assert outer.groupchat.agent_by_name("y", recursive=True) is inner.groupchat.agents[1]


def test_saved_chat_resumes_with_fresh_agents(drive):
    first = manage([bot("a"), bot("b", "Half"), assistant(["Paused TERMINATE"], "c")])
    start(drive, first)
    saved = first.messages_to_string(first.groupchat.messages)
    second = manage([bot("a", "On"), writer := assistant(["Whole TERMINATE"], "b"), bot("c")])
    speaker, message = drive(second).resume(saved, remove_termination_string=" TERMINATE")
    result = drive(speaker).initiate_chat(second, message=message, clear_history=False)
    assert texts(result.chat_history) == ["Go", "Half", "Paused", "On", "Whole TERMINATE"]
    assert [each["role"] for each in writer.model.requests[0]["messages"][1:]] == ["user", "assistant", "user", "user"]


@pytest.mark.parametrize("saved", [[], "{", [{"name": "stranger", "content": "Hi"}]])
def test_bad_saved_chat_is_refused_and_nothing_is_lost(drive, saved):
    start(drive, manager := manage(bots()))
    with pytest.raises(ValueError, match=r"one or more messages|not the JSON|stranger"):
        drive(manager).resume(saved)
    assert order(manager) == "abca"


@pytest.mark.parametrize(
    ("typed", "b_keeps", "group_keeps"),
    [("clear history Next", 0, 0), ("Next CLEAR HISTORY 2", 2, 2), ("clear history b 1 Next", 1, 3)],
)
def test_person_clears_the_history(drive, keyboard, typed, b_keeps, group_keeps):
    keyboard(typed)
    members = [bot("a", human_input_mode="ALWAYS"), *bots("bc")]
    start(drive, manager := manage(members, enable_clear_history=True))
    said = ["Go", "from b", "from c"]
    assert texts(members[1].chat_messages[manager]) == [*said[3 - b_keeps :], "Next"]
    assert texts(manager.groupchat.messages) == [*said[3 - group_keeps :], "Next"]


@pytest.mark.parametrize(
    ("reply", "options", "is_warned"),
    [
        ("Here is the draft. TERMINATE", {}, True),
        ("TERMINATE", {}, False),
        ("Here is the draft. TERMINATE", {"is_termination_msg": lambda message: "draft" in message["content"]}, False),
    ],
)
def test_a_sign_off_that_leaves_a_member_unheard_is_warned_of(drive, recwarn, reply, options, is_warned):
    members = [bot("user"), assistant([reply], "writer"), bot("editor", "Shorter.")]
    manager = convo.GroupChatManager(convo.GroupChat(members, [], speaker_selection_method="round_robin"), **options)
    assert drive(members[0]).initiate_chat(manager, message="Write.").stop_reason == "terminated"
    assert any("before editor had spoken" in str(each.message) for each in recwarn) == is_warned


def test_a_program_that_counts_mentions_tells_a_name_from_a_common_word():
    group = convo.GroupChat([bot("User"), bot("Critic")])
    assert group._mentioned_agents("the user wants a critic") == {}
    assert group._mentioned_agents({"content": "Critic, the user is waiting"}) == {"Critic": 1}


def test_an_override_of_mentions_also_judges_a_name_in_the_wrong_case(drive):
    class NoCritic(convo.GroupChat):
        def _mentioned_agents(self, message_content, agents=None):
            found = super()._mentioned_agents(message_content, agents)
            return {name: count for name, count in found.items() if name != "Critic"}

    members = bots(["User", "Critic", "Writer"])
    group = NoCritic(members, max_round=2)
    manager = convo.GroupChatManager(group, llm_config=ScriptedModel(["critic", "writer"]).llm_config)
    drive(members[0]).initiate_chat(manager, message="Go.")
    assert names(group.messages) == ["User", "Writer"]


def test_a_transition_may_lead_to_an_agent_who_joins_later(drive, caplog):
    a, b, late = bots()
    graph = {a: [late, b], b: [late, a]}
    group = convo.GroupChat(
        [a, b], max_round=3, allowed_or_disallowed_speaker_transitions=graph, speaker_transitions_type="allowed"
    )
    assert "['c']" in caplog.text
    drive(a).initiate_chat(convo.GroupChatManager(group), message="Go.")
    assert names(group.messages) == ["a", "b", "a"]
    group.agents.append(late)
    drive(a).initiate_chat(convo.GroupChatManager(group), message="Go.")
    assert names(group.messages) == ["a", "b", "c"]


def test_a_subclass_can_change_the_steps_of_resume(drive):
    class Tolerant(convo.GroupChatManager):
        def _valid_resume_messages(self, messages):
            pass

        def _process_resume_termination(self, remove_termination_string, messages):
            super()._process_resume_termination(remove_termination_string="DONE", messages=messages)

    saved = [{"content": "Go.", "name": "a"}, {"content": "Hi.", "name": "gone"}, {"content": "Ok.DONE", "name": "b"}]
    speaker, last = drive(Tolerant(convo.GroupChat(bots()))).resume(saved)
    assert (speaker.name, last["content"]) == ("b", "Ok.")
