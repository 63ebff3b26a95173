"""A team's conversation, saved as JSON and loaded into new agents."""

import enum
import json
import os
import subprocess
import sys
from datetime import date
from pathlib import Path

import pytest
from PIL import Image

import convo
from cast import KEY, assistant, bot, proxy, texts
from convo.runtime._context import ContextVariables
from convo.runtime._secrets import remember_secret
from convo.teams import load_conversation, load_team, save_conversation
from convo.testing import tool_call

SAMPLE = Path(__file__).with_name("conversation-1.json")


def counter(name):
    """Its reply shows how much it remembers."""
    return assistant(lambda request: f"{name} has read {len(request['messages']) - 1}", name)


def manage(*members, **options):
    group = convo.GroupChat(
        list(members), messages=[], max_round=len(members) + 1, speaker_selection_method="round_robin"
    )
    return convo.GroupChatManager(group, **options)


def pair():
    def add(a: int, b: int) -> int:
        """Add."""
        return a + b

    user = proxy(max_consecutive_auto_reply=1)
    helper = assistant(lambda request: "Three." if request["messages"][2:] else tool_call("add", a=1, b=2))
    convo.register_function(add, caller=helper, executor=user)
    return user, helper


def group():
    user = bot("user", "More.")
    return user, manage(user, counter("ann"), counter("bob"))


def nested():
    """An outsider talks to it. Both managers have the default name, and so do a member of each group."""
    return proxy(), manage(counter("ann"), manage(counter("ann"), counter("bob")))


def talk(agents, drive=lambda agent: agent):
    return drive(agents[0]).initiate_chat(agents[1], message="Go.", clear_history=False, silent=True, max_turns=2)


def state(agent):
    members = getattr(getattr(agent, "groupchat", None), "agents", [])
    histories = sorted(json.dumps(history, sort_keys=True) for history in agent.chat_messages.values() if history)
    return histories, members and list(agent.groupchat.messages), [state(member) for member in members]


def sharing(agents, **values):
    context = ContextVariables(values)
    for agent in agents:
        agent.context_variables = context
    return context


@pytest.mark.parametrize("build", [pair, group, nested])
def test_a_loaded_team_goes_on_as_the_first_does(build, drive):
    first, second = build(), build()
    talk(first, drive)
    load_conversation(save_conversation(*first), *reversed(second))
    assert list(map(state, second)) == list(map(state, first))
    assert texts(talk(second, drive).chat_history) == texts(talk(first, drive).chat_history)
    assert list(map(state, second)) == list(map(state, first))


def test_another_process_goes_on_with_it():
    talk(team := nested())
    program = (
        "import sys; from test_conversations import *; team = nested(); "
        "load_conversation(sys.stdin.buffer.read(), *team); print(texts(talk(team).chat_history))"
    )
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(SAMPLE.parent), *sys.path])}
    saved = save_conversation(*team)
    output = subprocess.check_output([sys.executable, "-c", program], input=saved, text=True, env=environment)
    assert output.strip() == str(texts(talk(team).chat_history))


def test_the_first_format_still_loads():
    """Never make the sample again: add another."""
    team, expected = nested(), nested()
    context = sharing(team)
    load_conversation(SAMPLE.read_text(), *team)
    inner = team[1].groupchat.agents[1]
    assert context.to_dict() == {"tier": "gold", "orders": [7, {"paid": None}]}
    assert texts(inner.groupchat.messages) == texts(
        talk(expected) and expected[1].groupchat.agents[1].groupchat.messages
    )
    assert texts(talk(team).chat_history) == texts(talk(expected).chat_history)


def test_a_team_from_a_file_is_saved_whole(configure):
    server = configure(lambda body: "Noted. TERMINATE")
    Path("team.yaml").write_text("agents: [{name: helper}, {name: user, type: user_proxy, human_input_mode: never}]")
    with load_team("team.yaml").build() as first, load_team("team.yaml").build() as second:
        first.run("I am Ada.", silent=True)
        load_conversation(json.loads(save_conversation(first)), second)
        second.run("Who am I?", silent=True)
    assert texts(server.requests[-1]["messages"])[1:] == ["I am Ada.", "Noted. TERMINATE", "Who am I?"]


def test_every_key_of_a_message_is_kept_and_no_api_key():
    remember_secret(KEY)
    (user, helper), fresh = pair(), pair()
    message = {"content": "half \ud83d", "role": "user", "handed_to": "billing", "provider_fields": {"a": [1]}}
    picture = {"content": [{"type": "image_url", "image_url": {"url": Image.new("RGB", (1, 1))}}]}
    helper.chat_messages[user] += [message, picture, {"content": KEY}]
    load_conversation(saved := save_conversation(user, helper), *fresh)
    first, second, _ = fresh[1].chat_messages[fresh[0]]
    assert (
        first == message and second["content"][0]["image_url"]["url"].startswith("data:image/png") and KEY not in saved
    )
    helper.chat_messages[user].append({"content": KEY, "score": float("nan")})
    assert "NaN" not in (saved := save_conversation(user, helper)) and KEY not in saved


def test_loading_replaces_what_the_agents_had_with_each_other_and_nothing_else():
    empty, (user, helper), other = save_conversation(*pair()), pair(), bot("other")
    held = talk((user, helper)) and helper.chat_messages[user]
    other.send("Hello.", helper, silent=True)
    load_conversation(empty, user, helper)
    assert held == [] and held is helper.chat_messages[user] and texts(helper.chat_messages[other]) == ["Hello."]


def test_context_is_restored_into_the_live_object():
    first, second = pair(), pair()
    sharing(first, tier="gold", basket=[1.5, {"a": True}])
    live = sharing(second, tier="none", stale=1)
    load_conversation(save_conversation(*first), *second)
    assert second[0].context_variables is live and live.to_dict() == {"tier": "gold", "basket": [1.5, {"a": True}]}


def test_agents_that_share_no_context_keep_their_own():
    first, second = pair(), pair()
    for number, (saved, fresh) in enumerate(zip(first, second, strict=True)):
        saved.context_variables, fresh.context_variables = ContextVariables(number=number), ContextVariables()
    load_conversation(save_conversation(*first), *second)
    assert [agent.context_variables["number"] for agent in second] == [0, 1]


LOOP = []
LOOP.append(LOOP)


@pytest.mark.parametrize(
    "value",
    [(1,), {1: "a"}, [date.min], float("nan"), {"a"}, enum.StrEnum("Tier", "gold").gold, LOOP, f"a {KEY}", [9**9999]],
    ids=lambda value: type(value).__name__,
)
def test_a_value_that_json_would_change_is_refused(value):
    remember_secret(KEY)
    sharing(team := pair(), fine=1, odd=value)
    with pytest.raises(ValueError, match="variable 'odd' cannot be saved") as refusal:
        save_conversation(*team)
    assert KEY not in str(refusal.value)


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda text: text[:-9], "not JSON"),
        (lambda text: b"\xff\xfe\xfd", "not JSON"),
        (lambda text: "[" * 100_000, "not JSON"),
        (lambda text: "[]", "no version"),
        (lambda text: json.loads(text) | {"version": 2}, "version 2; .* Upgrade"),
        (lambda text: json.loads(text) | {"groups": {"chat_manager": ["private"]}}, "groups.chat_manager.0"),
        (lambda text: json.loads(text) | {"contexts": [{"agents": ["eve"], "values": {"a": 1}}]}, "has eve, but"),
        (lambda text: json.loads(text) | {"groups": {"ann": [{"content": "a"}]}}, "ann was saved as a group"),
        (lambda text: text.replace('"bob"', '"rob"'), "has rob, but the agents given are ann, bob"),
    ],
)
def test_what_cannot_be_loaded_changes_nothing(damage, words):
    talk(first := group())
    talk(second := group())
    talk(second)
    context, before = sharing(second, tier="gold"), list(map(state, second))
    with pytest.raises(ValueError, match=words) as refusal:
        load_conversation(damage(save_conversation(*first)), *second)
    assert list(map(state, second)) == before and context["tier"] == "gold" and "private" not in str(refusal.value)


def test_mistaken_arguments_say_what_to_give():
    talk(team := pair())
    for mistake, kind, words in [
        (save_conversation, ValueError, "Give the agents"),
        (lambda: save_conversation(team[1]), ValueError, "only with user. Give both"),
        (lambda: save_conversation(list(team)), TypeError, "argument of its own"),
        (lambda: save_conversation(group()[1].groupchat), TypeError, "its manager"),
        (lambda: load_conversation(*team), TypeError, "first argument"),
    ]:
        with pytest.raises(kind, match=words):
            mistake()
