"""Guardrails, and the hooks before and after a tool call."""

import json

import pytest

import convo
from cast import bot, names, texts, thinker
from convo.agentchat import initiate_group_chat, run_group_chat
from convo.agentchat.group import AgentTarget, TerminateTarget
from convo.agentchat.group.guardrails import Guardrail, GuardrailResult, LLMGuardrail, RegexGuardrail
from convo.agentchat.group.patterns import DefaultPattern
from convo.testing import ScriptedModel, tool_call

CARD = "4111 1111 1111 1111"


def cards(**options):
    return RegexGuardrail("cards", r"\d{4}( \d{4}){3}", activation_message="No cards.", **options)


def verdict(activated, why="Because."):
    return json.dumps({"activated": activated, "justification": why})


def test_an_input_guardrail_skips_the_model_and_hands_on(drive):
    desk, officer = thinker([], "desk"), bot("officer", "I take over.")
    desk.register_input_guardrail(cards(target=AgentTarget(officer)))
    manager = DefaultPattern(desk, [desk, officer]).manager()
    history = drive(bot("user")).initiate_chat(manager, message=f"Use {CARD}.").chat_history
    assert names(history) == ["user", "desk", "officer"]
    assert history[1]["content"].startswith("No cards.") and CARD not in history[1]["content"]


@pytest.mark.parametrize("in_group", [False, True])
def test_a_hit_on_input_that_leads_nowhere_ends_the_chat(drive, in_group):
    desk, user, other = thinker([], "desk"), bot("user", "Again."), thinker([], "other")
    desk.register_input_guardrail(cards())
    partner = convo.GroupChatManager(convo.GroupChat([user, desk, other])) if in_group else desk
    result = drive(user).initiate_chat(partner, message=CARD)
    assert (result.stop_reason, len(result.chat_history)) == ("guardrail", 2)


@pytest.mark.parametrize(("target", "expected"), [(None, "max_turns"), (TerminateTarget(), "guardrail")])
def test_an_output_guardrail_replaces_only_a_reply_that_trips_it(drive, target, expected):
    desk = thinker(["Hello.", f"It is {CARD}.", "Goodbye."], "desk")
    desk.register_output_guardrail(cards(target=target))
    result = drive(bot("user", "More.")).initiate_chat(desk, message="Hi.", max_turns=3)
    assert result.stop_reason == expected and texts(result.chat_history)[1] == "Hello."
    assert texts(result.chat_history)[3].startswith("No cards.") and CARD not in str(desk.chat_messages)


def guard_by_hook(agent, serve):
    agent.register_hook("process_message_before_send", lambda message, **_: message.replace(CARD, "No cards."))


def guard_by_pattern(agent, serve):
    agent.register_output_guardrail(cards())


def guard_by_model(agent, serve):
    judge = serve([verdict(True, f"It has {CARD}.")])
    agent.register_output_guardrail(LLMGuardrail("cards", "It has a card.", None, judge.config(), "No cards."))


@pytest.mark.parametrize("guard", [guard_by_hook, guard_by_model, guard_by_pattern])
@pytest.mark.parametrize("way", ["chat_events", "run", "transcript", "nested"])
def test_text_that_may_be_replaced_reaches_no_event_and_no_screen(serve, capsys, guard, way):
    config = serve([{"content": f"It is {CARD}.", "reasoning_content": f"Say {CARD}."}]).config(stream=True)
    desk = convo.ConversableAgent("desk", llm_config=config)
    if way == "nested":
        inner, desk = desk, bot("desk")
        desk.register_reply(convo.Agent, lambda _, messages, sender, config: (True, inner.generate_reply(messages)))
    guard(desk, serve)
    if way == "run":
        seen = [event.model_dump() for event in desk.run("Card?").events]
    elif way == "transcript":
        seen = bot("user").initiate_chat(desk, message="Card?", max_turns=1)
    else:
        seen = [event.to_dict() for event in bot("user").chat_events(desk, message="Card?", max_turns=1)]
    everything = f"{seen}{capsys.readouterr()}"
    assert "4111 " not in everything and "No cards." in everything


def test_a_models_verdict_is_paid_for_recorded_and_explained():
    def program(script):
        desk, judge = thinker([], "desk"), ScriptedModel(script, price=(1, 1))
        desk.register_input_guardrail(LLMGuardrail("topic", "It is off topic.", llm_config=judge.llm_config))
        with convo.durable("guarded"):
            response = desk.run("Write a poem.")
            return response.output, response.stop_reason, response.cost.usage_including_cached_inference.total_cost

    output, reason, cost = program([verdict(True, "It asks for a poem.")])
    assert "It asks for a poem." in output and reason == "guardrail" and cost > 0
    assert program([]) == (output, reason, cost)


def test_a_guardrail_that_cannot_judge_lets_nothing_through():
    desk = thinker([f"It is {CARD}."], "desk")
    desk.register_output_guardrail(LLMGuardrail("cards", "A card.", llm_config=ScriptedModel(lambda _: "Hm.").config))
    with pytest.raises(convo.ModelError):
        desk.run("Card?").output  # noqa: B018
    assert CARD not in str(desk.chat_messages)


def test_a_guardrail_of_ones_own_may_be_async_and_the_first_hit_counts():
    class Short(Guardrail):
        async def check(self, context):
            return GuardrailResult(activated=len(context) > int(self.condition), justification="Too long.")

    desk = bot("desk", "Twelve chars")
    desk.register_output_guardrails([Short("a", "20"), Short("b", "10"), Short("c", "5")])
    result, _, _ = initiate_group_chat(DefaultPattern(desk, [desk]), "Hi.")
    assert "'b'" in result.summary and "Too long." in result.summary


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: RegexGuardrail("bad", "("),
        lambda: LLMGuardrail("no model", "Anything."),
        lambda: RegexGuardrail("class", "x", TerminateTarget),
        lambda: bot("a").register_input_guardrail(len),
        lambda: convo.GroupChatManager(convo.GroupChat([bot("a")])).register_output_guardrail(cards()),
    ],
)
def test_a_guardrail_that_could_not_work_is_refused(mistake):
    with pytest.raises((TypeError, ValueError), match=r"guard|target"):
        mistake()


@pytest.fixture
def bank():
    """`bank(script)` is an agent that can pay. Its `paid` lists the payments."""

    def make(script, **options):
        def pay(amount: int) -> str:
            """Pays."""
            agent.paid.append(amount)
            return f"Paid {amount} with {CARD}"

        agent = thinker(script, "bank", functions=convo.Tool(pay, **options))
        agent.paid = []
        return agent

    return make


def capped(call):
    return {"amount": min(call.arguments["amount"], 50)}


async def capped_in_place(call):
    call.arguments["amount"] = 50


@pytest.mark.parametrize("hook", [capped, capped_in_place])
def test_a_hook_changes_the_arguments_before_a_person_sees_them(bank, keyboard, hook):
    agent, prompts = bank([tool_call("pay", amount=900), "Done."], requires_approval=True), keyboard("yes")
    agent.register_hook("before_tool_call", hook)
    messages = agent.run("Pay.").messages
    assert agent.paid == [50] and "50" in prompts[0] and "900" not in prompts[0]
    assert "900" in messages[1]["tool_calls"][0]["function"]["arguments"]


def test_hooks_of_the_caller_and_the_runner_both_see_a_call_and_may_refuse_it(bank, drive):
    agent, user, seen = bank([[tool_call("pay", amount=900), tool_call("pay", amount=5)], "Done."]), bot("user"), []

    def limit(call):
        if call.arguments["amount"] > 100:
            raise convo.RefuseCall("Over the limit.")

    agent.tools[0].register_for_execution(user)
    agent.register_hook("before_tool_call", lambda call: seen.append((call.agent.name, call.name)))
    user.register_hook("before_tool_call", limit)
    history = drive(user).initiate_chat(agent, message="Pay.", max_turns=2).chat_history
    assert agent.paid == [5] and seen == [("bank", "pay")] * 2
    assert "Over the limit." in history[2]["tool_responses"][0]["content"]


def test_arguments_that_a_hook_cannot_read_do_not_get_past_it(bank):
    broken = {"content": None, "tool_calls": [{"function": {"name": "pay", "arguments": "{amount: 900}"}}]}
    agent = bank([broken, "Done."])
    agent._format_json_str = lambda text: text.replace("amount", '"amount"')
    agent.register_hook("before_tool_call", capped)
    assert "did not run" in agent.run("Pay.").messages[2]["content"] and agent.paid == []


def test_a_result_is_reviewed_before_any_event_or_journal_has_it(bank, events, tmp_path):
    agent = bank([tool_call("pay", amount=5), "Done."])
    agent.register_hook("after_tool_call", lambda call, result: result.replace(CARD, "a card"))
    with convo.durable("reviewed"):
        assert agent.run("Pay.").messages[2]["content"] == "Paid 5 with a card"
    assert CARD not in f"{events}{(tmp_path / '.convo/runs/reviewed/journal.jsonl').read_text()}"


@pytest.mark.parametrize(("moment", "paid"), [("before_tool_call", []), ("after_tool_call", [1])])
def test_a_hook_stops_every_chat_around_it_and_a_replay_stops_there_too(bank, moment, paid):
    def stop(*_):
        raise convo.StopRun("A person will look at this.")

    def program(outer_script, inner_script):
        inner = bank(inner_script)
        inner.register_hook(moment, stop)

        def delegate() -> str:
            """Has the bank pay."""
            return inner.run("Pay.").output

        with convo.durable("stopped"):
            response = thinker(outer_script, functions=delegate).run("Go.")
            assert (response.stop_reason, response.summary) == ("stopped", "A person will look at this.")
        return inner.paid

    assert program([tool_call("delegate")], [[tool_call("pay", amount=1), tool_call("pay", amount=2)]]) == paid
    assert program([], []) == []


def test_a_broken_hook_is_raised_and_the_tool_does_not_run_again(bank):
    def program(script, hook):
        agent = bank(script)
        agent.register_hook("after_tool_call", hook)
        with convo.durable("broken"):
            return agent.run("Pay.").messages[2]["content"], agent.paid

    with pytest.raises(ZeroDivisionError):
        program([tool_call("pay", amount=5)], lambda call, result: 1 / 0)
    assert program(["Done."], lambda call, result: result) == ("Error: the call ran, but its result is withheld.", [])


def test_a_hook_that_returns_false_is_not_taken_to_allow_the_call(bank):
    agent = bank([tool_call("pay", amount=5)])
    agent.register_hook("before_tool_call", lambda call: False)
    with pytest.raises(TypeError, match="RefuseCall"):
        agent.run("Pay.").output  # noqa: B018
    assert agent.paid == []


@pytest.mark.parametrize("guard", [guard_by_pattern, guard_by_hook])
def test_a_call_that_puts_an_answer_in_form_is_guarded_too(guard):
    desk = thinker([f"It is {CARD}.", json.dumps({"value": [CARD]})], "desk")
    guard(desk, None)
    response = run_group_chat(DefaultPattern(desk, [desk]), "Card?", output_type=list[str])
    try:
        seen = response.output
    except convo.ModelError as error:
        seen = error
    assert "No cards." in str(seen) and CARD not in str(seen)


def test_a_reflection_is_guarded_too():
    desk = thinker(["Hello.", f"The card was {CARD}."], "desk")
    desk.register_output_guardrail(cards())
    with pytest.warns(UserWarning, match="No cards"):
        assert desk.run("Hi.", summary_method="reflection_with_llm").summary == "Hello."


@pytest.mark.parametrize("in_group", [False, True])
def test_after_a_stop_the_next_chat_knows_which_calls_ran(bank, in_group):
    agent = bank([[tool_call("pay", amount=1), tool_call("pay", amount=2), tool_call("pay", amount=3)], "Done."])
    runner = DefaultPattern(agent, [agent]).manager() if in_group else agent

    def stop_at_two(call, result):
        if call.arguments["amount"] == 2:
            raise convo.StopRun("Enough.")

    runner.register_hook("after_tool_call", stop_at_two)
    assert runner.run("Pay.").stop_reason == "stopped" and agent.paid == [1, 2]
    assert runner.run("Well?", clear_history=False).output == "Done."
    first, second, third = texts(agent.model.requests[1]["messages"])[3:6]
    assert first.startswith("Paid 1") and "Enough." in second and "before this call" in third
