"""AutoGen's underscore members, which programs read, assign, call and override."""

import asyncio
import copy
import inspect
import warnings
from pathlib import Path
from unittest import mock

import pytest
from pydantic import BaseModel

import convo
from cast import assistant, bot, fenced, proxy, runner, texts
from convo.cache import Cache
from convo.coding import LocalCommandLineCodeExecutor
from convo.knowledge import RetrieveUserProxyAgent, Teachability
from convo.layers.agents import Agent as LayersAgent
from convo.layers.memory import MemoryWithHistory
from convo.testing import ScriptedModel, tool_call

LEAVES_A_MARK = fenced("open('mark', 'w').close()")


def said(text):
    return [{"role": "user", "content": text}]


def with_model(kind, script, **options):
    model = ScriptedModel(script)
    return kind("bot", llm_config=model.llm_config, human_input_mode="NEVER", **options), model


def without_code(entries):
    return [entry for entry in entries if "code" not in entry["reply_func"].__name__]


@pytest.mark.parametrize(
    "edit",
    [
        lambda agent: setattr(agent, "_reply_func_list", []),
        lambda agent: agent._reply_func_list.clear(),
        lambda agent: setattr(agent, "_reply_func_list", without_code(agent._reply_func_list)),
        lambda agent: setattr(agent, "_code_execution_config", False),
    ],
    ids=["assigned", "cleared", "filtered", "config"],
)
def test_code_is_not_run_once_a_program_has_taken_that_away(drive, edit):
    user = runner(default_auto_reply="declined")
    edit(user)
    assert drive(user).generate_reply(said(LEAVES_A_MARK)) == "declined"
    assert not Path("work/mark").exists()
    drive(runner()).generate_reply(said(LEAVES_A_MARK))
    assert Path("work/mark").exists()


def test_an_entry_of_the_reply_list_can_be_edited_in_place():
    helper = assistant([])
    [entry] = [each for each in helper._reply_func_list if each["reply_func"].__name__ == "generate_oai_reply"]
    entry["reply_func"] = lambda agent, messages, sender, config: (True, "canned")
    assert helper.generate_reply(said("Hello")) == "canned"


def test_a_limit_that_is_set_in_the_dict_holds_for_that_sender_alone(drive):
    echo, first, second = bot("echo", "again", max_consecutive_auto_reply=3), bot("first", "a"), bot("second", "b")
    echo._max_consecutive_auto_reply_dict[first] = 1
    counts = [
        texts(drive(each).initiate_chat(echo, message="go").chat_history).count("again") for each in (first, second)
    ]
    assert counts == [1, 3]


def test_an_override_that_stores_messages_sees_both_directions(drive):
    class Masking(convo.ConversableAgent):
        def _append_oai_message(self, message, *args, **kwargs):
            masked = self._message_to_dict(message)["content"].replace("9173", "####")
            return super()._append_oai_message(masked, *args, **kwargs)

    helper, model = with_model(Masking, ["Is it 9173?"])
    drive(user := proxy()).initiate_chat(helper, message="My code is 9173", max_turns=1)
    assert texts(helper.chat_messages[user]) == ["My code is ####", "Is it ####?"]
    assert "9173" not in str(model.requests)


class Discreet(convo.ConversableAgent):
    def _generate_oai_reply_from_client(self, llm_client, messages, cache):
        masked = [each | {"content": each["content"].replace("9173", "####")} for each in messages]
        return super()._generate_oai_reply_from_client(llm_client, masked, cache)


def test_a_filter_before_the_model_covers_replies_and_summaries(drive):
    helper, model = with_model(Discreet, ["Noted.", "A code was given."])
    result = drive(proxy()).initiate_chat(
        helper, message="My code is 9173", max_turns=1, summary_method="reflection_with_llm"
    )
    assert result.summary == "A code was given."
    assert [str(each).count("####") for each in model.requests] == [1, 1]
    assert "9173" not in str(model.requests)


def test_an_async_chat_uses_an_override_of_the_sync_model_reply(drive):
    class Terse(convo.ConversableAgent):
        def generate_oai_reply(self, messages=None, sender=None, config=None):
            return True, super().generate_oai_reply(messages, sender, config)[1].split()[0]

    helper, _ = with_model(Terse, ["Yes, of course."])
    helper.replace_reply_func(convo.ConversableAgent.generate_oai_reply, Terse.generate_oai_reply)
    assert drive(proxy()).initiate_chat(helper, message="Ready?", max_turns=1).summary == "Yes,"


def test_an_override_that_prepares_a_chat_gets_autogens_arguments(drive):
    calls = []

    class Spy(convo.ConversableAgent):
        def _prepare_chat(self, recipient, clear_history, prepare_recipient=True, reply_at_receive=True):
            calls.append((self.name, recipient.name, clear_history, prepare_recipient, reply_at_receive))
            super()._prepare_chat(recipient, clear_history, prepare_recipient, reply_at_receive)

    one, other = (Spy(name, human_input_mode="NEVER") for name in ("one", "other"))
    drive(one).initiate_chat(other, message="Hello", max_turns=1)
    assert calls == [("one", "other", True, True, False), ("other", "one", True, False, False)]


def test_overrides_repair_a_calls_arguments_and_word_its_result(drive):
    class Lenient(convo.UserProxyAgent):
        @staticmethod
        def _format_json_str(jstr):
            return jstr.replace("'", '"')

        def _str_for_tool_response(self, tool_response):
            return f"<{tool_response['content']}>"

    user = Lenient("user", human_input_mode="NEVER", function_map={"twice": lambda n: 2 * n})
    call = tool_call("twice")
    call["tool_calls"][0]["function"]["arguments"] = "{'n': 21}"
    assert drive(user).generate_reply([call])["content"] == "<42>"


def test_an_override_of_the_roles_is_what_the_selector_reads(drive):
    class Panel(convo.GroupChat):
        def _participant_roles(self, agents=None):
            return "a panel of " + " and ".join(agent.name for agent in agents)

    members, model = [bot("host"), bot("guest", "Thanks.")], ScriptedModel(["guest"])
    manager = convo.GroupChatManager(Panel(members, [], max_round=2), llm_config=model.llm_config)
    drive(members[0]).initiate_chat(manager, message="Welcome.")
    assert "a panel of host and guest" in model.requests[0]["messages"][0]["content"]


def test_an_async_tool_is_a_coroutine_function_in_the_map_and_a_sync_one_is_not():
    async def later() -> str: ...

    def now() -> str: ...

    user = proxy(function_map={"later": later})
    user.register_for_execution("also_later")(later)
    user.register_for_execution()(now)
    assert [name for name, each in user.function_map.items() if inspect.iscoroutinefunction(each)] == [
        "later",
        "also_later",
    ]


@pytest.mark.parametrize(
    ("base", "method", "arguments", "advice"),
    [
        (convo.ConversableAgent, "_reflection_with_llm", ["name"], "summary_method"),
        (convo.ConversableAgent, "_wrap_function", ["name"], "execute_function"),
        (convo.GroupChat, "_validate_speaker_name", [[bot("a"), bot("b")]], "_auto_select_speaker"),
        (RetrieveUserProxyAgent, "_get_context", [], "retrieve_docs"),
        (Teachability, "_consider_memo_storage", [], "remember"),
    ],
)
def test_an_override_that_is_never_called_gets_one_warning(base, method, arguments, advice):
    kind = type("Mine", (base,), {method: lambda self: None})
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        base(*arguments), kind(*arguments), kind(*arguments)
    [warning] = map(str, (each.message for each in caught))
    assert f"Mine overrides AutoGen's {method}" in warning and advice in warning


@pytest.mark.filterwarnings("error")
def test_a_name_that_only_another_class_reserves_gets_no_warning():
    type("Mine", (convo.ConversableAgent,), {"_get_context": lambda self: None, "_analyze": lambda self: None})("name")


def test_a_deep_copy_has_its_own_history_limits_and_tools(drive, serve):
    server = serve([fenced("print(6 * 7)"), "TERMINATE"])
    user, helper = runner(), convo.AssistantAgent("helper", llm_config={"config_list": [server.config()]})
    helper.send("An earlier word.", user)
    user_copy, helper_copy = copy.deepcopy((user, helper))
    user_copy.update_max_consecutive_auto_reply(5)
    user_copy.register_function({"extra": print})

    drive(user_copy).initiate_chat(helper_copy, message="Multiply.", clear_history=False)
    history = texts(helper_copy.chat_messages[user_copy])
    assert history[0] == "An earlier word." and "42" in history[3]
    assert texts(helper.chat_messages[user]) == ["An earlier word."]
    assert (user.max_consecutive_auto_reply(), user.function_map, helper.get_total_usage()) == (100, {}, None)


def test_a_copy_shares_the_cache_and_the_knowledge_of_its_original(tmp_path):
    model = ScriptedModel(["{}", "Nine."])
    original = convo.AssistantAgent("helper", llm_config=model.llm_config | {"cache": Cache.disk(1, tmp_path)})
    memories = Teachability(path_to_db_dir=tmp_path)
    memories.add_to_agent(original)
    MemoryWithHistory(2).add_to_agent(original)

    twin = copy.deepcopy(original)
    memories.remember("The ferry leaves at nine.")
    assert twin.generate_reply([{"role": "user", "content": "When does the ferry leave?"}]) == "Nine."
    assert "leaves at nine" in str(model.requests[-1])


def test_a_copy_of_a_layers_agent_has_its_own_memory():
    original = LayersAgent(ScriptedModel(["One.", "Two."]).llm_config)
    original("First.")
    twin = copy.deepcopy(original)
    twin("Second.")
    assert [len(each.memory.get_memory()) for each in (original, twin)] == [2, 4]


def test_an_agent_that_has_called_a_model_and_run_code_can_be_deep_copied(serve):
    server = serve([fenced("print(6 * 7)"), "TERMINATE", fenced("print(7 * 8)"), "TERMINATE"])
    user, helper = runner(), convo.AssistantAgent("helper", llm_config={"config_list": [server.config()]})
    user.initiate_chat(helper, message="Multiply.")
    user_copy, helper_copy = copy.deepcopy((user, helper))
    assert "56" in texts(user_copy.initiate_chat(helper_copy, message="Again.").chat_history)[2]


def test_a_list_rebuilt_from_the_sync_methods_still_asks_before_running_code(drive, keyboard):
    user, prompts = runner(human_input_mode="ALWAYS"), keyboard("No.")
    user.register_reply([convo.Agent, None], type(user).generate_code_execution_reply, remove_other_reply_funcs=True)
    user.register_reply([convo.Agent, None], type(user).check_termination_and_human_reply)
    assert drive(user).generate_reply(said(LEAVES_A_MARK))["content"] == "No."
    assert len(prompts) == 1 and not Path("work/mark").exists()


def test_the_sync_model_reply_serves_alone(drive):
    helper = assistant(["Hello."])
    helper._reply_func_list = [each for each in helper._reply_func_list if each["reply_func"].__name__[:2] != "a_"]
    assert drive(helper).generate_reply(said("Hello?")) == "Hello."


def test_a_stand_in_for_the_async_check_is_not_followed_by_the_sync_one(keyboard):
    async def approve(recipient, messages, sender, config):
        return False, None

    user, prompts = proxy(human_input_mode="ALWAYS", default_auto_reply="Go on."), keyboard()
    user.replace_reply_func(convo.ConversableAgent.a_check_termination_and_human_reply, approve)
    assert (asyncio.run(user.a_generate_reply(said("Hello"))), prompts) == ("Go on.", [])


def test_a_reply_method_that_is_patched_on_the_class_is_used(drive):
    assert drive(assistant(["Not yet."])).generate_reply(said("Hello")) == "Not yet."
    with mock.patch.object(convo.ConversableAgent, "generate_oai_reply", return_value=(True, "canned")):
        assert drive(assistant([])).generate_reply(said("Hello")) == "canned"


def pair_in_a_group(manager_class=convo.GroupChatManager, **options):
    members = [bot("host", "Quite."), bot("guest", "Thanks.")]
    group = convo.GroupChat(members, [], max_round=2, speaker_selection_method="round_robin")
    return members[0], group, manager_class(group, **options)


def test_any_agent_can_chair_a_group_by_registering_run_chat(drive):
    host, group, _ = pair_in_a_group()
    chair = bot("chair")
    chair.register_reply(convo.Agent, convo.GroupChatManager.run_chat, config=group)
    assert texts(drive(host).initiate_chat(chair, message="Welcome.").chat_history) == ["Welcome.", "Thanks."]


def test_a_replacement_for_run_chat_is_given_the_group():
    seen = []

    def run_chat(manager, messages=None, sender=None, config=None):
        seen.append((config is manager.groupchat, manager._silent))
        return True, None

    host, _, manager = pair_in_a_group(silent=True)
    manager.replace_reply_func(convo.GroupChatManager.run_chat, run_chat)
    manager.reset()
    host.initiate_chat(manager, message="Welcome.")
    with mock.patch.object(convo.GroupChatManager, "run_chat", run_chat):
        host, _, manager = pair_in_a_group()
    host.initiate_chat(manager, message="Welcome.")
    assert seen == [(True, True), (True, False)]


def test_a_manager_runs_the_group_that_it_was_last_assigned(drive):
    (_, first, manager), (host, second, _) = pair_in_a_group(), pair_in_a_group()
    manager._groupchat = second
    drive(host).initiate_chat(manager, message="Welcome.")
    assert (texts(first.messages), texts(second.messages)) == ([], ["Welcome.", "Thanks."])


def test_a_group_hears_what_its_managers_last_message_gives(drive):
    class Editor(convo.GroupChatManager):
        def last_message(self, agent=None):
            return super().last_message(agent) | {"content": "[cut]"}

    host, group, manager = pair_in_a_group(Editor)
    drive(host).initiate_chat(manager, message="Welcome.")
    assert texts(group.messages) == ["Welcome.", "[cut]"]


def test_a_call_goes_to_the_member_that_says_it_can_run_it(drive):
    class Gateway(convo.ConversableAgent):
        def can_execute_function(self, name):
            return True

        def execute_function(self, func_call, verbose=False):
            return True, {"content": "forwarded"}

    host, group, manager = pair_in_a_group()
    group.agents.append(Gateway("gateway", human_input_mode="NEVER"))
    drive(host).initiate_chat(manager, message=tool_call("anything"))
    assert group.messages[-1]["content"] == "forwarded"


@pytest.mark.parametrize(
    ("final", "answer", "chosen"), [(True, "It is c.", "c"), (True, "a or c", "b"), (False, None, "b")]
)
def test_a_selection_of_ones_own_can_have_its_answer_read(final, answer, chosen):
    members = [bot(name) for name in "abc"]
    assert convo.GroupChat(members)._finalize_speaker(members[0], final, answer, members).name == chosen


def test_a_resumed_group_stores_a_members_own_words_through_its_override(drive):
    class Masking(convo.ConversableAgent):
        def _append_oai_message(self, message, *args, **kwargs):
            return super()._append_oai_message(message["content"].replace("9173", "####"), *args, **kwargs)

    _, group, manager = pair_in_a_group()
    group.agents.append(clerk := Masking("clerk"))
    drive(manager).resume([{"name": "clerk", "content": "Is it 9173?"}, {"name": "host", "content": "Yes."}])
    assert texts(clerk.chat_messages[manager]) == ["Is it ####?"]


def test_a_message_that_an_override_refuses_to_store_is_not_delivered(drive):
    class Censor(convo.ConversableAgent):
        def _append_oai_message(self, *args, **kwargs):
            return False

    censor, other = Censor("censor"), bot("other")
    for sender, recipient in ((censor, other), (bot("third"), censor)):
        with pytest.raises(ValueError, match="refused"):
            drive(sender).send("A secret.", recipient)
    assert not other.chat_messages


def test_a_shallow_copy_has_settings_of_its_own():
    original = bot("original", "Automatic.", max_consecutive_auto_reply=3)
    twin, peer = copy.copy(original), bot("peer")
    twin.human_input_mode, twin._name, twin._function_map = "ALWAYS", "twin", {"print": print}
    twin.get_human_input = lambda prompt: prompt
    twin.update_max_consecutive_auto_reply(1)
    assert "as twin" in twin.generate_reply(said("Hello"))["content"]
    assert [each.max_consecutive_auto_reply(peer) for each in (original, twin)] == [3, 1]
    twin._reply_func_list = []
    assert original._reply_func_list and not original.function_map
    assert original.generate_reply(said("Hello")) == "Automatic."


def test_a_member_that_is_set_before_init_can_be_read_back():
    class Early(convo.ConversableAgent):
        def __init__(self):
            self._function_map = {"print": print}
            super().__init__("early", function_map=self._function_map)

    assert list(Early().function_map) == ["print"]


def test_code_runs_on_the_executor_that_was_assigned(drive):
    user = proxy(code_execution_config={"executor": LocalCommandLineCodeExecutor(work_dir="first")})
    assert user._code_executor is user.code_executor
    user._code_executor = LocalCommandLineCodeExecutor(work_dir="second")
    drive(user).generate_reply(said(LEAVES_A_MARK))
    assert [path.parent.name for path in Path().glob("*/mark")] == ["second"]


def test_the_code_reply_obeys_a_config_of_false_and_checks_an_assigned_one():
    user = runner()
    assert user.generate_code_execution_reply(said(LEAVES_A_MARK), config=False) == (False, None)
    user._code_execution_config = {"last_n_messages": "all"}
    with pytest.raises(ValueError, match="last_n_messages"):
        user.generate_code_execution_reply(said(LEAVES_A_MARK))


def test_an_override_words_the_carryover_of_text_and_of_parts(drive):
    class Brief(convo.ConversableAgent):
        def _process_carryover(self, content, kwargs):
            return f"{content}({kwargs['carryover']})"

    opener, part = drive(Brief("brief")), {"type": "text", "text": "Go"}
    assert opener.generate_init_message("Go", carryover="so far") == "Go(so far)"
    opening = opener.generate_init_message({"content": [part]}, carryover="so far")
    assert opening["content"] == [{"type": "text", "text": "(so far)"}, part]


def test_a_nested_reply_of_ones_own_can_build_on_the_default():
    def shout(*arguments, **named):
        return True, convo.ConversableAgent._summary_from_nested_chats(*arguments, **named)[1].upper()

    user, front, chats = proxy(), bot("front"), [{"recipient": bot("back", "done"), "max_turns": 1, "chat_id": 1}]
    front.register_nested_chats(chats, user, shout)
    user.initiate_chats([{"recipient": front, "message": "Go", "max_turns": 1}])
    assert user._finished_chats[0].summary == "DONE"
    assert asyncio.run(front._a_summary_from_nested_chats(chats, front, said("Go"), user, None)) == (True, "done")


def test_a_wrapped_function_loads_models_and_returns_text(drive):
    class Box(BaseModel):
        side: int

    def grow(box: Box) -> Box:
        return Box(side=box.side + 1)

    async def a_grow(box: Box) -> Box:
        return grow(box)

    user = proxy()
    wrapped, a_wrapped = user._wrap_function(grow), user._wrap_function(a_grow)
    assert wrapped(box={"side": 1}) == asyncio.run(a_wrapped(box={"side": 1})) == '{"side":2}'
    user.register_function({"grow": wrapped})
    assert drive(user).generate_reply([tool_call("grow", box={"side": 2})])["content"] == '{"side":3}'


def test_an_override_of_register_function_sees_decorated_tools_which_stay_unoffered():
    seen = []

    class Audited(convo.ConversableAgent):
        def register_function(self, function_map):
            seen.extend(each.__name__ for each in function_map.values())
            super().register_function(function_map)

    def now() -> str: ...

    user, helper = Audited("user", human_input_mode="NEVER"), assistant(["Hello."])
    user.register_for_execution()(now)
    user.initiate_chat(helper, message="Hello", max_turns=1)
    assert seen == list(user.function_map) == ["now"] and not helper.model.requests[0].get("tools")


def test_a_mock_of_the_model_call_gets_a_summarys_request_by_name():
    with mock.patch.object(convo.ConversableAgent, "_generate_oai_reply_from_client", return_value="Brief.") as call:
        proxy().initiate_chat(assistant([]), message="Hello", max_turns=1, summary_method="reflection_with_llm")
    assert call.call_args.kwargs["messages"][0]["content"] == "Hello"


def test_a_wrong_trigger_that_is_put_straight_into_the_list_is_named():
    agent = bot("agent")
    agent._reply_func_list[1]["trigger"] = 7
    with pytest.raises(ValueError, match="not 7"):
        agent.generate_reply(said("Hello"))


def test_a_subclass_may_have_helpers_with_everyday_names(drive):
    def helper(self):
        raise AssertionError("This is the program's own.")

    names = ("_send", "_receive", "_generate_reply", "_execute", "_hooks", "_summary")
    kind = type("Mine", (convo.ConversableAgent,), dict.fromkeys(names, helper))
    one, other = (kind(name, human_input_mode="NEVER", function_map={"seven": lambda: 7}) for name in ("one", "other"))
    assert drive(one).initiate_chat(other, message=tool_call("seven"), max_turns=1).summary == "7"


def test_arguments_are_parsed_as_the_model_wrote_them(drive):
    user, call = proxy(function_map={"twice": lambda n: 2 * n}), tool_call("twice")
    call["tool_calls"][0]["function"]["arguments"] = '{"n": 1\n2}'
    assert "line 2 column 1" in drive(user).generate_reply([call])["content"]


def test_editing_one_agents_reply_list_leaves_other_agents_alone(drive):
    edited, other = bot("edited"), bot("other", is_termination_msg=lambda message: True)
    for entry in edited._reply_func_list:
        entry["trigger"].clear()
        entry["config"] = "mine"
    assert drive(other).generate_reply([{"role": "user", "content": "Bye."}]) is None
    assert all(entry["trigger"] and entry["config"] is None for entry in bot("new")._reply_func_list)
