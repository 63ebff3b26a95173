"""A journal skips the search for edits in a history that only the engine has held, and in no other."""

import pytest

import convo
from cast import assistant, proxy
from convo.journal import DriftError
from convo.testing import tool_call

TURNS = 6


def echo(request):
    return f"Reply {len(request['messages'])}"


def amend(messages, edit):
    if len(messages) > 6:
        messages[2]["content"] += edit


def by_reply_function(helper, user, edit):
    helper.register_reply(convo.Agent, lambda _, messages, sender, config: amend(messages, edit))


def by_hook(helper, user, edit):
    helper.register_hook("process_all_messages_before_reply", lambda messages: amend(messages, edit) or messages)


def by_override(helper, user, edit):
    def amending(method):
        return lambda messages, sender: amend(messages, edit) or method(messages, sender)

    helper.generate_reply, helper.a_generate_reply = amending(helper.generate_reply), amending(helper.a_generate_reply)


def from_the_other_agent(reach):
    """The edit begins late, when the history has been private for some calls."""

    def arrange(helper, user, edit):
        def meddle(_, messages, sender, config):
            if len(messages) > 6:
                reach(helper, user, edit)

        user.register_reply(convo.Agent, meddle)

    return arrange


def by_kept_list(helper, user, edit):
    kept = helper.chat_messages_for_summary(user)
    from_the_other_agent(lambda *_: amend(kept, edit))(helper, user, edit)


def by_predicate(helper, user, edit):
    helper._is_termination_msg = lambda message: message.update(content=message["content"] + edit)


WAYS = {
    "reply function": by_reply_function,
    "hook": by_hook,
    "override": by_override,
    "kept list": by_kept_list,
    "predicate": by_predicate,
    "chat_messages": from_the_other_agent(lambda helper, user, edit: amend(helper.chat_messages[user], edit)),
    "summary list": from_the_other_agent(
        lambda helper, user, edit: amend(helper.chat_messages_for_summary(user), edit)
    ),
    "cleared": from_the_other_agent(lambda helper, user, edit: edit and helper.clear_history(user)),
    "trimmed": from_the_other_agent(lambda helper, user, edit: edit and helper.clear_history(user, 2)),
    "system message": from_the_other_agent(lambda helper, _, edit: helper.update_system_message(f"Be brief{edit}")),
}


@pytest.mark.parametrize("way", WAYS)
def test_an_edit_is_drift_however_the_program_reached_the_history(drive, way):
    def chat(edit):
        user, helper = proxy(default_auto_reply="More."), assistant(echo)
        WAYS[way](helper, user, edit)
        drive(user).initiate_chat(helper, message="Go.", max_turns=TURNS, silent=True)
        return len(helper.model.requests)

    for calls in (TURNS, 0):
        with convo.durable("job"):
            assert chat("") == calls
    with pytest.raises(DriftError), convo.durable("job"):
        chat("!")


def kept_by_the_predicate(edit):
    kept = []
    helper = assistant(echo, is_termination_msg=lambda message: kept.append(message) or amend(kept * 2, edit))
    return proxy(default_auto_reply="More."), helper, "Go."


def kept_in_the_opening(edit):
    parts = [{"type": "text", "text": "Go."}]

    def meddle(message):
        if message["content"] == "Reply 6":
            parts[0]["text"] += edit

    return proxy(default_auto_reply="More.", is_termination_msg=meddle), assistant(echo), {"content": parts}


def shared_with_the_peer(edit):
    def meddle(messages):
        if len(messages) > 6:
            messages[1]["tool_calls"][0]["id"] += edit
        return messages

    user, helper, _ = pair_with_tools(TURNS)
    user.register_hook("process_all_messages_before_reply", meddle)
    return user, helper, "Go."


@pytest.mark.parametrize("cast", [kept_by_the_predicate, kept_in_the_opening, shared_with_the_peer])
def test_an_edit_to_what_a_history_shares_reaches_the_model_and_is_drift(cast):
    def last_request(edit):
        user, helper, opening = cast(edit)
        user.initiate_chat(helper, message=opening, max_turns=TURNS, silent=True)
        return str(helper.model.requests[-1:])

    with convo.durable("job"):
        assert "XYZ" in last_request("XYZ")
    with convo.durable("job", replay_only=True):
        last_request("XYZ")
    with pytest.raises(DriftError), convo.durable("job"):
        last_request("")


def pair_with_tools(turns):
    user, helper = proxy(), assistant(lambda _: tool_call("ping"), is_termination_msg=lambda message: False)
    convo.register_function(lambda: "pong", caller=helper, executor=user, name="ping", description="Ping.")
    return user, helper, {"max_turns": turns}
