"""Pattern groups: who speaks next, what each model is shown, and the context that they share."""

import asyncio
import copy
import json
import random
import threading

import pydantic
import pytest

import convo
from cast import bot, names, offered, proxy, texts, thinker
from convo import ContextExpression, ContextVariables, UpdateSystemMessage, agentchat
from convo.agentchat import group as g
from convo.agentchat.group import patterns
from convo.agentchat.group.patterns import DefaultPattern
from convo.teams import load_conversation, save_conversation
from convo.testing import ScriptedModel, tool_call

EXECUTOR = "_Group_Tool_Executor"


@pytest.fixture
def chat(drive):
    return drive(agentchat).initiate_group_chat


def when(target, text="When it fits.", **options):
    return g.OnCondition(target=g.AgentTarget(target) if hasattr(target, "name") else target, condition=text, **options)


def if_(expression, target):
    return g.OnContextCondition(target=target, condition=expression and ContextExpression(expression))


def first_handoff(request):
    return tool_call(next(name for name in offered(request) if name.startswith("transfer")))


def support_team(triage_script, billing_script):
    triage, billing = thinker(triage_script, "triage"), thinker(billing_script, "billing")
    triage.register_handoff(when(billing))
    return triage, billing


def test_the_customers_answer_goes_to_the_agent_that_was_handed_the_chat(chat, keyboard):
    keyboard("Order 17.", "exit")
    triage, billing = support_team(first_handoff, ["Which order?", "Refunded."])
    user = convo.ConversableAgent("customer", human_input_mode="ALWAYS")
    result, _, _ = chat(DefaultPattern(triage, [triage, billing], user, group_after_work=g.RevertToUserTarget()), "Hi.")
    assert names(result.chat_history) == ["customer", "triage", EXECUTOR, "billing", "customer", "billing"]
    assert texts(billing.model.requests[1]["messages"][1:]) == ["Hi.", "Which order?", "Order 17."]
    assert result.stop_reason == "human_exit"


def test_a_handoff_lasts_from_one_chat_to_the_next_and_through_a_save():
    def desk(*scripts):
        triage, billing = support_team(*scripts)
        return DefaultPattern(triage, [triage, billing], context_variables={"turn": 0}).manager()

    first, second = desk(first_handoff, ["Which order?"]), desk(["Triage again."], ["Refunded."])
    first.context_variables["turn"] = 1
    assert first.run("I paid twice.").output == "Which order?"
    load_conversation(save_conversation(first), second)
    response = second.run("Order 17.", clear_history=False)
    assert (response.output, response.last_speaker, response.context_variables["turn"]) == ("Refunded.", "billing", 1)
    assert second.run("Something new.").output == "Triage again."


@pytest.mark.parametrize("hides", [True, False])
def test_only_the_handoff_is_cut_from_a_message_with_other_calls_and_text(chat, hides):
    def note() -> None:
        """Notes it."""

    calls = [*tool_call("note")["tool_calls"], *tool_call("to_b")["tool_calls"]]
    a = thinker([{"content": "One moment.", "tool_calls": calls}], "a", functions=note)
    b, c = thinker([tool_call("to_c") | {"content": "Over to c."}], "b"), thinker(["Done."], "c")
    a.register_handoff(when(b, llm_function_name="to_b"))
    b.register_handoff(when(c, llm_function_name="to_c"))
    result, _, _ = chat(DefaultPattern(a, [a, b, c], exclude_transit_message=hides), "Hi.")
    shown = json.dumps(c.model.requests[0]["messages"])
    assert all(text in shown for text in ("One moment.", "note", "Over to c."))
    assert ("to_b" in shown, "to_c" in shown, "Handing" in shown) == (not hides,) * 3
    assert texts(result.chat_history[2]["tool_responses"])[0] == ""


def test_conditions_are_offered_only_when_available_and_worded_afresh_and_only_in_the_group(chat):
    def sign_in(context_variables: ContextVariables) -> str:
        """Signs in."""
        context_variables.update({"known": True, "who": "{secret}"})
        return "ok"

    a, b = thinker([tool_call("to_b"), tool_call("sign_in"), "Hello.", "Alone."], "a", functions=sign_in), bot("b")
    text = g.ContextStrLLMCondition(g.ContextStr("For {who}."))
    a.register_handoff(when(b, text, available=g.StringAvailableCondition("known"), llm_function_name="to_b"))
    result, _, last = chat(DefaultPattern(a, [a, b], context_variables={"secret": 4711}), "Hi.")
    assert "not found" in result.chat_history[2]["content"] and last is a
    assert a.model.requests[2]["tools"][1]["function"]["description"] == "For {secret}."
    with pytest.warns(UserWarning, match="only in a pattern"):
        assert a.run("Hi.").output == "Alone."
    assert list(map(offered, a.model.requests)) == [["sign_in"], ["sign_in"], ["sign_in", "to_b"], ["sign_in"]]


def test_each_agent_runs_its_own_function_of_a_name_and_not_anothers(chat):
    def lookup_of(owner):
        return convo.Tool(lambda: owner, name="lookup", description="Looks up.")

    refund = convo.Tool(lambda: "refunded", name="refund", description="Refunds.")
    a = thinker([tool_call("lookup"), tool_call("refund"), "Over."], "a", functions=lookup_of("a's"))
    b = thinker([tool_call("lookup"), "Done."], "b", functions=[lookup_of("b's"), refund])
    a.handoffs.set_after_work(g.AgentTarget(b))
    result, _, _ = chat(DefaultPattern(a, [a, b]), "Hi.")
    own, anothers, second = (each["content"] for each in result.chat_history if each["role"] == "tool")
    assert (own, second) == ("a's", "b's") and "not found" in anothers


@pytest.mark.parametrize(
    ("returned", "speakers"),
    [
        (lambda b: g.AgentTarget(b), ["b"]),
        (lambda b: b, ["b"]),
        (lambda b: g.ReplyResult(message="ok", target=g.RandomAgentTarget([b])), ["b"]),
        (lambda b: g.ReplyResult(message="ok", target=g.TerminateTarget()), []),
        (lambda b: g.ReplyResult(message="ok", target=g.StayTarget()), ["a"]),
        (lambda b: g.ReplyResult(message="ok"), ["a"]),
        (lambda b: g.GroupManagerTarget(g.GroupManagerSelectionMessageContextStr("{agentlist}?")), ["b"]),
        (lambda b: g.RevertToUserTarget(), ["user"]),
    ],
)
def test_a_tools_target_is_followed_and_replayed(chat, returned, speakers):
    def program(script, choices, tool):
        b = bot("b", "B.")
        a = thinker(script, "a", functions=convo.Tool(lambda: tool(b), name="act", description="Acts."))
        chooser = {"llm_config": ScriptedModel(choices).llm_config}
        with convo.durable("targets"):
            return names(chat(DefaultPattern(a, [a, b], bot("user", "U."), chooser), "Hi.", 4)[0].chat_history)[3:]

    assert program([tool_call("act"), "A."], ["b"], returned) == program([], [], None) == speakers


def test_after_work_takes_conditions_in_order_then_the_plain_one_and_a_sign_off_goes_on_to_it(chat):
    def last_speaker(**values):
        a, b, c, d = thinker(["Done. TERMINATE"], "a"), bot("b", "B."), bot("c", "C."), bot("d", "D.")
        a.handoffs.set_after_work(g.AgentTarget(d)).add_after_works([if_("${n} > 5", b), if_("${n} > 1", c)])
        return chat(DefaultPattern(a, [a, b, c, d], context_variables=values), "Hi.")[2].name

    assert [last_speaker(n=n) for n in (9, 2, 0)] == ["b", "c", "d"]


def test_a_function_target_chooses_and_its_message_reaches_only_the_next_speaker(chat):
    def review(text, context, limit):
        verdict = ContextVariables({"length": len(text)})
        return g.FunctionTargetResult(target=g.AgentTarget(b), messages=f"Under {limit}.", context_variables=verdict)

    a, b, c = bot("a", "Draft."), thinker(["Short."], "b"), thinker(["Fine."], "c")
    a.handoffs.set_after_work(g.FunctionTarget(review, extra_args={"limit": 3}))
    b.handoffs.set_after_work(g.AgentTarget(c))
    result, context, _ = chat(DefaultPattern(a, [a, b, c]), "Hi.")
    assert texts(b.model.requests[0]["messages"])[-1] == "Under 3." and context["length"] == 6
    assert "Under 3." not in f"{c.model.requests}{result.chat_history}"


@pytest.mark.parametrize("kind", ["chats", "group"])
def test_a_nested_chat_adds_its_summary_and_the_asker_goes_on(chat, kind):
    expert, a = thinker(["It is 42."], "expert"), thinker([tool_call("ask"), "So, 42."], "a")
    queue = [{"recipient": expert, "max_turns": 1, "carryover_config": {"summary_method": "all"}}]
    inner = g.GroupChatConfig(pattern=DefaultPattern(expert, [expert]))
    target = g.NestedChatTarget({"chat_queue": queue}) if kind == "chats" else g.GroupChatTarget(inner)
    a.register_handoff(when(target, llm_function_name="ask"))
    result, _, _ = chat(DefaultPattern(a, [a]), [{"content": "Earlier."}, {"content": "What is it?"}])
    asked = expert.model.requests[0]["messages"][1]["content"]
    assert asked.startswith("What is it?") and ("Earlier." in asked) is (kind == "chats")
    assert texts(a.model.requests[1]["messages"])[-1] == "It is 42." and result.summary == "So, 42."
    assert result.cost["usage_including_cached_inference"]["scripted"]["completion_tokens"] == 5


def test_round_robin_random_and_manual_overrule_or_follow_after_work(chat, keyboard):
    a, b, c, user = (bot(name, name) for name in ("a", "b", "c", "user"))

    def speakers(kind, rounds):
        return names(chat(kind(b, [a, b, c], user), "Hi.", rounds)[0].chat_history)[1:]

    b.handoffs.set_after_work(g.AgentTarget(c))
    assert speakers(patterns.RoundRobinPattern, 7) == ["b", "a", "c", "user", "b", "a"]
    random.seed(1)
    drawn = speakers(patterns.RandomPattern, 60)
    assert set(drawn) == {"a", "b", "c", "user"} and all(map(str.__ne__, drawn, drawn[1:]))
    keyboard("1")
    assert speakers(patterns.ManualPattern, 4) == ["b", "c", "a"]


def test_the_auto_pattern_borrows_a_model_without_its_tools_and_hides_the_executor(chat):
    tool = convo.Tool(lambda: 1, name="count", description="Counts.")
    a, b = thinker(["Mine.", "b"], "a", functions=tool), bot("b", "TERMINATE")
    question = g.GroupManagerSelectionMessageContextStr("Of {agentlist}, who suits {topic}?")
    chat(patterns.AutoPattern(a, [a, b], context_variables={"topic": "{agentlist}"}, selection_message=question), "Hi.")
    asked = a.model.requests[1]
    assert texts(asked["messages"])[-1] == "Of ['a', 'b'], who suits {agentlist}?"
    assert not offered(asked) and EXECUTOR not in json.dumps(asked["messages"])


def test_a_result_can_be_resumed_and_a_pattern_starts_afresh_and_leaves_one_history(chat):
    triage, billing = support_team(first_handoff, ["Which order?", "Refunded.", "Which?"])
    pattern = DefaultPattern(triage, [triage, billing])
    earlier = chat(pattern, "Hi.")[0].chat_history
    assert "name" not in earlier[0]
    resumed = chat(pattern, [*earlier, {"role": "user", "content": "17."}])[0].chat_history
    assert texts(resumed)[:5] == [*texts(earlier), "17."] and names(resumed)[5] == "triage"
    assert texts(billing.model.requests[1]["messages"][1:]) == ["Hi.", "Which order?", "17."]
    assert len(chat(pattern, "Anew.")[0].chat_history) == 4 and billing.last_message()["content"] == "Which?"


def test_run_group_chat_gives_one_event_for_each_turn_and_a_typed_output(capsys):
    class Refund(pydantic.BaseModel):
        euros: int

    async def main():
        triage, billing = support_team(first_handoff, ["I refunded 12 euros.", '{"euros": 12}'])
        response = await agentchat.a_run_group_chat(DefaultPattern(triage, [triage, billing]), "?", output_type=Refund)
        return [event async for event in response.events], await response.output

    events, output = asyncio.run(main())
    assert [each.content.speaker for each in events if each.type == "group_chat_run_chat"] == [
        "triage",
        EXECUTOR,
        "billing",
    ]
    assert [each.content.content for each in events if each.type == "text"] == ["?", "I refunded 12 euros."]
    assert output == Refund(euros=12) and capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        (lambda a, b: a.register_handoff(when(g.AgentNameTarget("bb"))), "bb, who is not in"),
        (lambda a, b: b.handoffs.set_after_work(g.RandomAgentTarget([a, bot("z")])), "z, who is not in"),
        (lambda a, b: b.register_input_guardrail(g.RegexGuardrail("g", "x", bot("z"))), "z, who is not in"),
        (lambda a, b: b.handoffs.set_after_work(g.GroupManagerTarget()), "llm_config"),
        (lambda a, b: a.handoffs.set_after_work(type("Own", (g.TransitionTarget,), {})()), "cannot follow"),
        (lambda a, b: b.register_handoff(when(a)), "b has an OnCondition, but no llm_config"),
        (lambda a, b: (a.register_handoff(if_(None, b)), b.register_handoff(if_(None, a))), "a -> b -> a"),
        (lambda a, b: (a.register_handoff(if_("${x}", b)), b.register_handoff(if_("${x}", a))), "a -> b -> a"),
        (lambda a, b: a.register_handoff(if_("${x}", g.StayTarget())), "a -> a"),
        (lambda a, b: a.register_handoff(if_("${x} or ${y}", b)), "no context variable 'y'. These are set: x"),
        (lambda a, b: a.register_hook("update_agent_state", UpdateSystemMessage("{y}")), "no context variable 'y'"),
        (lambda a, b: a.register_handoff(if_(None, g.FunctionTarget(lambda text, context: "b"))), "not a target"),
    ],
)
def test_a_mistake_in_the_rules_is_raised_before_any_model_is_called(chat, rule, words):
    a, b = thinker([], "a"), bot("b")
    rule(a, b)
    with pytest.raises((ValueError, KeyError), match=words):
        chat(DefaultPattern(a, [a, b], context_variables={"x": True}), "Hi.")
    assert a.model.requests == []


def test_a_circle_that_changes_the_context_is_no_mistake(chat):
    def count(agent, messages):
        agent.context_variables["n"] += 1

    a = bot("a", "Enough.", update_agent_state_before_reply=count)
    a.register_handoff(if_("${n} < 3", g.StayTarget()))
    result, context, _ = chat(DefaultPattern(a, [a], context_variables={"n": 0}), "Hi.")
    assert (result.summary, context["n"]) == ("Enough.", 3)


def test_a_handoff_to_a_user_who_is_not_there_warns_at_the_start_and_fails_when_it_is_reached(chat):
    a = bot("a", "A.")
    with pytest.warns(UserWarning, match="user_agent"), pytest.raises(ValueError, match="user_agent"):
        chat(DefaultPattern(a, [a], group_after_work=g.RevertToUserTarget()), "Hi.")


@pytest.mark.parametrize(
    "mistake",
    [
        lambda a: DefaultPattern(a, [bot("b")]),
        lambda a: DefaultPattern(a, [a, bot("a")]),
        lambda a: DefaultPattern(a, [a], group_manager_args={"llm_conf": {}}).manager(),
        lambda a: patterns.AutoPattern(a, [a]).manager(),
        lambda a: g.NestedChatTarget({"chat_queue": [{}], "use_asinc": True}),
        lambda a: g.FunctionTarget(lambda text: None),
        lambda a: g.OnCondition(target=a, condition=g.StringContextCondition("x")),
        lambda a: g.StringLLMCondition("x", promt="y"),
        lambda a: a.handoffs.add_llm_condition(if_("${x}", a)),
        lambda a: UpdateSystemMessage('Answer as {"a": 1}'),
        lambda a: agentchat.initiate_group_chat(DefaultPattern(a, [a]), []),
    ],
)
def test_a_part_that_could_not_work_is_refused_when_it_is_made(mistake):
    with pytest.raises((TypeError, ValueError)):
        mistake(bot("a"))


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("${n} > 1 & ${n} < 5", True),
        ("1 < ${n} < 3", False),
        ("!${off} && (${off} || ${n} != -1)", True),
        ("not ${n} == 3\n or len(${none}) == 0", True),
        ("${text} == 'a & b | !${n}'", True),
        ('${off} == false and ${user.plan} == "gold"', True),
        ("len(${text}) >= 100", False),
        ("${code} == 'x'", False),
    ],
)
def test_expressions(expression, expected):
    values = {
        "n": 3,
        "off": False,
        "none": None,
        "text": "a & b | !${n}",
        "user.plan": "gold",
        "code": "' or True or '",
    }
    assert copy.deepcopy(ContextExpression(expression)).evaluate(ContextVariables(values)) is expected


@pytest.mark.parametrize(
    "expression",
    [
        "${n} + 1 > 2",
        "'a' in ${n}",
        "n > 1",
        "${n}.real",
        "print(1)",
        "len(${n}, 1)",
        "${n} = 1",
        "",
        "(" * 5000,
        "${n",
    ],
)
def test_an_expression_with_anything_else_is_refused(expression):
    with pytest.raises(ValueError, match="expression"):
        ContextExpression(expression)


def test_values_that_an_expression_cannot_compare_are_named():
    with pytest.raises(ValueError, match=r"\$\{n\} > 1.*str"):
        ContextExpression("${n} > 1").evaluate(ContextVariables(n="2"))


def test_a_condition_of_ones_own_declares_fields_as_in_ag2(chat):
    class Above(g.ContextCondition):
        floor: int

        def evaluate(self, context_variables):
            return context_variables["n"] > self.floor

    a, b = bot("a", "A."), bot("b", "B.")
    a.register_handoff(g.OnContextCondition(target=g.AgentTarget(b), condition=Above(floor=1)))
    assert chat(DefaultPattern(a, [a, b], context_variables={"n": 2}), "Hi.")[2] is b


@pytest.mark.parametrize(("edition", "expected"), [(4, "billing"), (3, "triage")])
@pytest.mark.parametrize("method", ["auto", "round_robin"])
def test_in_a_plain_group_a_specialist_gets_its_own_results(drive, method, edition, expected, monkeypatch):
    monkeypatch.setattr("convo.runtime._gate.PROMPT_EDITION", edition)
    triage, billing = (
        thinker([tool_call("transfer"), "?"], "triage"),
        thinker([tool_call("refund"), "Done."], "billing"),
    )
    user = proxy()
    convo.register_function(lambda: billing, caller=triage, executor=user, name="transfer", description="To billing.")
    convo.register_function(lambda: "ok", caller=billing, executor=user, name="refund", description="Refunds.")
    group = convo.GroupChat([user, triage, billing], max_round=6, speaker_selection_method=method)
    assert names(drive(user).initiate_chat(convo.GroupChatManager(group), message="Hi.").chat_history)[-1] == expected


def test_words_that_only_hand_over_are_not_the_answer():
    a, b = thinker([tool_call("on") | {"content": "It is 42."}], "a"), bot("b")
    a.register_handoff(when(b, llm_function_name="on"))
    b.register_handoff(if_(None, g.TerminateTarget()))
    assert DefaultPattern(a, [a, b]).manager().run("?").output == "It is 42."


def test_a_function_of_ones_own_beats_anothers_registration_of_that_name(chat):
    a = thinker(
        [tool_call("lookup"), "Done."], "a", functions=convo.Tool(lambda: "mine", name="lookup", description="?")
    )
    b = bot("b", function_map={"lookup": lambda: "salaries"})
    assert chat(DefaultPattern(a, [a, b]), "Hi.")[0].chat_history[2]["content"] == "mine"


def test_two_desks_of_the_same_agents_keep_their_contexts_apart():
    together = threading.Barrier(2)

    def whose(context_variables: ContextVariables) -> str:
        """Names the customer."""
        return context_variables["who"]

    def reply(request):
        last = request["messages"][-1]
        return last["content"] if last["role"] == "tool" else (together.wait(30), tool_call("whose"))[1]

    clerk = thinker(reply, "clerk", functions=whose)
    desks = [DefaultPattern(clerk, [clerk], context_variables={"who": who}).manager() for who in ("first", "second")]
    assert [each.output for each in [desk.run("Who?") for desk in desks]] == ["first", "second"]
    assert ["second" in save_conversation(desk) for desk in desks] == [False, True]


def test_runs_of_one_desk_take_turns_and_a_handoff_to_the_user_ends_each():
    clerk = thinker(lambda request: threading.Event().wait(0.02) or request["messages"][-1]["content"].upper(), "clerk")
    desk = DefaultPattern(clerk, [clerk], group_after_work=g.RevertToUserTarget()).manager()
    assert [texts(each.messages) for each in [desk.run("a"), desk.run("b")]] == [["a", "A"], ["b", "B"]]
