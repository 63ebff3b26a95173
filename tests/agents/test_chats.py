"""How a chat between two agents runs and ends, under both drivers."""

import asyncio
import json
import threading
from pathlib import Path
from unittest import mock

import pytest

import convo
from cast import assistant, bot, fenced, names, proxy, runner, texts
from convo.testing import ScriptedModel, ScriptExhausted, tool_call


@pytest.mark.parametrize(
    ("reply", "summary"),
    [
        ("It is 3. TERMINATE", "It is 3. "),
        ("It is 3.\n\n**TERMINATE**\n", "It is 3.\n\n\n"),
        ("It is 3. TERMINATE.", "It is 3. "),
        ("答案是三TERMINATE", "答案是三"),
        ("TERMINATE", "Add."),
    ],
)
def test_a_model_ends_the_chat_with_the_stop_word(drive, reply, summary):
    result = drive(proxy()).initiate_chat(assistant([reply]), message="Add.")
    assert (result.stop_reason, result.summary, len(result.chat_history)) == ("terminated", summary, 2)


@pytest.mark.parametrize(
    "reply", ["The sign is INDETERMINATE", "TERMINATE is what I will say later", "Do not terminate"]
)
def test_other_uses_of_the_word_do_not(drive, reply):
    result = drive(proxy(default_auto_reply="Go on.")).initiate_chat(assistant([reply, "TERMINATE"]), message="Add.")
    assert texts(result.chat_history) == ["Add.", reply, "Go on.", "TERMINATE"]


def test_a_task_an_auto_reply_or_a_result_may_end_with_the_stop_word(drive):
    coder = assistant(["Thinking.", fenced("print('now TERMINATE')"), "Done. TERMINATE"])
    user = runner(default_auto_reply="Go on, or say TERMINATE")
    assert len(drive(user).initiate_chat(coder, message="When done, say TERMINATE").chat_history) == 6


@pytest.mark.parametrize("max_turns", [None, 5])
def test_code_beside_the_stop_word_runs_first(drive, max_turns):
    coder = assistant([fenced("1 / 0") + "\nTERMINATE", fenced("print(6 * 7)") + "\nTERMINATE"])
    result = drive(runner()).initiate_chat(coder, message="Go.", max_turns=max_turns)
    assert "ZeroDivisionError" in result.chat_history[2]["content"]
    assert (result.stop_reason, len(result.chat_history)) == ("terminated", 5)
    assert result.summary == "exitcode: 0 (execution succeeded)\nCode output: \n42\n"


@pytest.mark.parametrize("language", ["json", "sql"])
def test_a_block_that_cannot_run_does_not_delay_the_end(drive, language):
    result = drive(runner()).initiate_chat(assistant([fenced("[1]", language) + "\nTERMINATE"]), message="Go.")
    assert (result.stop_reason, len(result.chat_history)) == ("terminated", 2)


def test_own_predicate_replaces_the_rule_and_runs_no_code(drive):
    coder = assistant(["Hm. TERMINATE", fenced("open('ran', 'w')") + " DONE"])
    user = runner(is_termination_msg=lambda message: message["content"].endswith("DONE"))
    assert len(drive(user).initiate_chat(coder, message="Go.").chat_history) == 4
    assert not Path("work/ran").exists()


def test_half_a_program_never_runs_and_the_model_is_told(drive):
    coder = assistant(["```python\nopen('ran', 'w')\nprint(1", "TERMINATE"])
    result = drive(runner()).initiate_chat(coder, message="Go.")
    assert "did not run" in result.chat_history[2]["content"] and not Path("work/ran").exists()


def test_a_second_empty_reply_to_a_model_ends_the_chat(drive):
    result = drive(proxy()).initiate_chat(assistant(lambda request: "Anything else?"), message="Hi.")
    assert texts(result.chat_history) == ["Hi.", "Anything else?", "", "Anything else?"]
    assert result.stop_reason == "idle"


def test_every_end_has_its_reason(drive):
    def reason(sender, recipient, **options):
        return drive(sender).initiate_chat(recipient, message="Hi.", **options).stop_reason

    assert reason(bot("a"), bot("b"), max_turns=3) == "max_turns"
    assert reason(bot("a"), bot("b", max_consecutive_auto_reply=2)) == "max_auto_replies"
    assert reason(bot("a"), bot("b", None)) == "no_reply"
    assert reason(bot("a"), bot("b", "TERMINATE"), max_turns=1) == "terminated"


def test_a_recipient_who_stops_is_not_asked_again_under_max_turns(drive):
    result = drive(bot("a", "x")).initiate_chat(bot("b", "y", max_consecutive_auto_reply=1), message="Hi.", max_turns=9)
    assert names(result.chat_history) == ["a", "b", "a"]


def test_no_length_of_chat_recurses_even_through_overrides(drive):
    class Watcher(convo.ConversableAgent):
        def receive(self, *args, **kwargs):
            return super().receive(*args, **kwargs)

        async def a_send(self, *args, **kwargs):
            return await super().a_send(*args, **kwargs)

    a, b = (Watcher(name, human_input_mode="NEVER", max_consecutive_auto_reply=1500) for name in "ab")
    assert len(drive(a).initiate_chat(b, message="Hi.", silent=True).chat_history) == 3001


def test_a_bare_send_asks_for_one_reply(drive):
    a, b = bot("a", "again"), bot("b", "pong")
    drive(a).send("quiet", b)
    drive(a).send({"content": "ping"}, b, request_reply=True)
    assert [(m["role"], m["content"]) for m in b.chat_messages[a]] == [
        ("user", "quiet"),
        ("user", "ping"),
        ("assistant", "pong"),
    ]


def test_history_is_a_live_list_and_a_result_is_a_snapshot(drive):
    user, helper = proxy(), assistant(["one", "two"])
    first = drive(user).initiate_chat(helper, message="secret", max_turns=1)
    held = helper.chat_messages[user]
    held[0]["content"] = "edited"
    drive(user).initiate_chat(helper, message="more", max_turns=1, clear_history=False)
    assert texts(held) == ["edited", "one", "more", "two"] and all(type(message) is dict for message in held)
    assert texts(helper.model.requests[1]["messages"][1:]) == ["edited", "one", "more"]
    assert texts(first.chat_history) == ["secret", "one"]


def test_cost_is_that_of_this_chat_and_includes_its_summary(drive):
    user, helper = proxy(), assistant(["a b", "c d e", "f"], system_message="s")
    drive(user).initiate_chat(helper, message="q", max_turns=1)
    result = drive(user).initiate_chat(helper, message="q", max_turns=1, summary_method="reflection_with_llm")
    assert result.summary == "f"
    assert result.cost["usage_including_cached_inference"]["scripted"]["completion_tokens"] == 4
    assert convo.gather_usage_summary([user, helper])["usage_including_cached_inference"] == helper.get_total_usage()
    assert helper.get_total_usage()["scripted"]["completion_tokens"] == 6


def test_openings_and_summaries_may_be_functions(drive):
    result = drive(bot("a")).initiate_chat(
        bot("b", "ok"),
        message=lambda sender, recipient, context: f"{sender.name}{recipient.name}{context['topic']}",
        topic="!",
        max_turns=1,
        summary_method=lambda sender, recipient, args: args["prefix"] + recipient.last_message(sender)["content"],
        summary_args={"prefix": "> "},
    )
    assert (result.chat_history[0]["content"], result.summary) == ("ab!", "> ok")


@pytest.mark.parametrize(
    ("mistake", "error"),
    [
        ({"summary_method": "last"}, ValueError),
        ({"summary_method": "reflection_with_llm"}, ValueError),
        ({"carryover": 3}, convo.InvalidCarryOverType),
    ],
)
def test_a_mistake_in_starting_a_chat_loses_no_history(drive, mistake, error):
    a, b = bot("a"), bot("b", "ok")
    drive(a).initiate_chat(b, message="first", max_turns=1)
    with pytest.raises(error, match=next(iter(mistake))):
        drive(a).initiate_chat(b, message="second", **mistake)
    assert texts(a.chat_messages[b]) == ["first", "ok"]


def test_each_kind_of_trigger(drive):
    friend, stranger = proxy("friend"), bot("stranger")
    triggers = [convo.UserProxyAgent, "friend", friend, lambda sender: sender is friend, ["nobody", friend]]
    for trigger in triggers:
        host = bot("host", "usual")
        host.register_reply(trigger, lambda recipient, messages, sender, config: (True, "special"))
        replies = [drive(host).generate_reply([{"content": "Hi."}], sender) for sender in (friend, stranger)]
        assert replies == ["special", "usual"], trigger
    host.register_reply(["friend", None], lambda messages, sender, config: "for no sender")
    assert drive(host).generate_reply([{"content": "Hi."}]) == "for no sender"
    host.register_reply("friend", lambda messages, sender, config: None)
    with pytest.raises(convo.SenderRequired):
        drive(host).generate_reply([{"content": "Hi."}])


def test_positions_count_as_in_autogen(drive):
    early, late = assistant(["from the model"]), assistant(["from the model"])
    early.register_reply([convo.Agent, None], lambda *_, **__: (True, "mine"), position=2)
    late.register_reply([convo.Agent, None], lambda *_, **__: (True, "mine"), position=8)
    assert drive(early).generate_reply([{"content": "TERMINATE"}]) is None
    assert drive(early).generate_reply([{"content": "Hi."}]) == "mine"
    assert drive(late).generate_reply([{"content": "Hi."}]) == "from the model"


def test_reset_restores_a_reply_functions_config():
    def count(recipient, messages, sender, config):
        config["n"] += 1
        return True, str(config["n"])

    agent = bot("a")
    agent.register_reply(None, count, config={"n": 0})
    before = [agent.generate_reply([{"content": "x"}]) for _ in range(2)]
    agent.reset()
    assert [*before, agent.generate_reply([{"content": "x"}])] == ["1", "2", "1"]


def test_an_async_reply_function_needs_an_async_chat():
    async def slowly(recipient, messages, sender, config):
        await asyncio.sleep(0)
        return True, "async"

    strict, lenient = bot("strict"), bot("lenient", "usual")
    strict.register_reply(convo.Agent, slowly)
    lenient.register_reply(convo.Agent, slowly, ignore_async_in_sync_chat=True)
    with pytest.raises(RuntimeError, match="a_initiate_chat"):
        bot("a").initiate_chat(strict, message="Hi.")
    assert bot("a").initiate_chat(lenient, message="Hi.", max_turns=1).summary == "usual"
    assert asyncio.run(bot("a").a_initiate_chat(strict, message="Hi.", max_turns=1)).summary == "async"


def test_hooks_before_sending(drive):
    async def stamp(sender, message, recipient, silent):
        return f"{message}!"

    a = bot("a")
    a.register_hook("process_message_before_send", lambda sender, message, recipient, silent: message.upper())
    a.register_hook("a_process_message_before_send", stamp)
    result = drive(a).initiate_chat(bot("b"), message="hi", max_turns=1)
    assert result.chat_history[0]["content"] == ("HI!" if drive.is_async else "HI")


def test_a_sync_chat_stays_on_the_callers_thread_with_no_loop():
    seen = []

    def look(request):
        seen.append((threading.current_thread(), asyncio._get_running_loop()))
        return "TERMINATE"

    proxy().initiate_chat(assistant(look), message="Hi.")
    assert seen == [(threading.current_thread(), None)]


def test_stop_iteration_in_a_reply_function_reaches_a_sync_caller():
    b = bot("b")
    b.register_reply(convo.Agent, lambda messages, sender, config: next(iter(())))
    with pytest.raises(StopIteration):
        bot("a").initiate_chat(b, message="Hi.")


def test_concurrent_chats_keep_their_own_results():
    async def one(number):
        helper = assistant(["x " * number + "TERMINATE"], system_message="")
        return await proxy().a_initiate_chat(helper, message="q", silent=True)

    async def main():
        return await asyncio.gather(*map(one, range(30)))

    tokens = [r.cost["usage_including_cached_inference"]["scripted"]["completion_tokens"] for r in asyncio.run(main())]
    assert tokens == list(range(1, 31))


def test_subclass_can_replace_how_code_runs(drive):
    class Dry(convo.UserProxyAgent):
        def run_code(self, code, **kwargs):
            return 0, f"{kwargs['lang']}: {code}", None

    user = Dry("user", human_input_mode="NEVER")
    assert drive(user).generate_reply([{"role": "user", "content": fenced("x()")}]).endswith("\npython: x()")


def test_a_patched_client_is_honoured(drive):
    helper = convo.AssistantAgent("a", llm_config={"model": "gpt-4o", "api_key": "unused"})
    response = convo.OpenAIWrapper(**ScriptedModel(["patched"]).llm_config).create(prompt="x")
    with mock.patch.object(convo.OpenAIWrapper, "create", return_value=response):
        assert drive(helper).generate_reply([{"role": "user", "content": "Hi."}]) == "patched"


def test_assistant_finds_the_config_list_or_warns(serve):
    with pytest.warns(UserWarning, match="no model"):
        convo.AssistantAgent("a").generate_reply([{"content": "Hi."}])
    Path("OAI_CONFIG_LIST.json").write_text(json.dumps([serve(["found"]).config()]))
    assert convo.AssistantAgent("a").generate_reply([{"content": "Hi."}]) == "found"


def test_the_scripted_model_says_when_it_runs_out():
    with pytest.raises(ScriptExhausted, match="request 2"):
        proxy().initiate_chat(assistant([tool_call("f")]), message="Hi.")


def test_terminal_controls_from_a_model_are_shown_not_obeyed(capsys):
    result = proxy().initiate_chat(assistant(["\x1b[2Jgone\x07 TERMINATE"]), message="Hi.")
    assert "\\x1b[2Jgone\\x07" in capsys.readouterr().out and result.summary.startswith("\x1b")


def test_effects_become_events_and_a_failing_callback_is_harmless(drive, events):
    stop = convo.register_event_callback(lambda agent, name, **details: 1 / 0)
    try:
        drive(runner()).initiate_chat(assistant([fenced("print(1)"), "TERMINATE"]), message="Go.")
    finally:
        stop()
    model_call = ["model_call_started", "model_call_finished", "message_sent"]
    code_run = ["code_run_started", "code_run_finished", "message_sent"]
    assert [name for name, _ in events if name != "code_output_delta"] == [
        "chat_started",
        "message_sent",
        *model_call,
        *code_run,
        *model_call,
        "chat_finished",
    ]
