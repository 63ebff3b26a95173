"""What the views show of events, and of stored messages."""

from types import SimpleNamespace

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from cast import KEY, assistant, fenced, proxy, runner
from convo.agentchat import initiate_group_chat
from convo.agentchat.group import AgentTarget, OnCondition, StringLLMCondition
from convo.agentchat.group.patterns import DefaultPattern
from convo.io._items import Code, CodeRun, Handoff, NewFile, Notice, Question, Reply, ToolCall, UserTurn
from convo.io._shown_text import ModelText, model_text
from convo.io._view import View, items_of
from convo.runtime import _events as events
from convo.runtime._chart_files import files_to_show
from convo.runtime._secrets import MASK, remember_secret
from convo.testing import tool_call

BOT = SimpleNamespace(name="bot")
DISPLAYED = ["0123456789abcdef.png", "fedcba9876543210.png"]


def watched(run):
    view = View()
    with events.watching(view.feed):
        return view, run()


def facts(items):
    return [(type(each), {name: value for name, value in vars(each).items() if name != "id"}) for each in items]


def sent(text):
    return events.MessageSent(agent=BOT, recipient="user", message={"content": text})


def deltas(text, kind=events.TokenDelta):
    return [kind(agent=BOT, text=character) for character in text]


def fed(*happenings):
    view = View("user")
    return view, [change for event in happenings for change in view.feed(event)]


def test_events_and_the_history_give_the_same_items():
    user = runner()
    user.register_function({"echo": lambda text: text})
    script = [tool_call("echo", text="北京"), fenced("print(1); exit(3)"), "Hmm.", "Done. TERMINATE"]
    view, result = watched(lambda: user.initiate_chat(assistant(script), message="Go"))
    assert [type(each) for each in view.items] == [UserTurn, ToolCall, Reply, CodeRun, Reply, Reply]
    _, call, _, run, _, last = view.items
    assert (call.arguments, call.output, call.succeeded) == ('{"text": "北京"}', "北京", True)
    assert (run.unseen_code, run.output, run.exit_code, last.text) == ([], "1", 3, "Done.")
    assert facts(items_of(result.chat_history)) == facts(view.items)
    usage = result.cost["usage_including_cached_inference"]
    assert (view.totals.tokens, view.totals.cost) == (usage["scripted"]["total_tokens"], usage["total_cost"])


@pytest.mark.parametrize(
    ("reply", "unseen"),
    [
        (fenced("open('a.txt', 'w')"), []),
        ("Run this: ```python\nopen('a.txt', 'w')```", [Code("python", "open('a.txt', 'w')")]),
    ],
)
def test_an_approval_has_the_code_only_if_the_reply_did_not_show_it(reply, unseen):
    user = runner(human_input_mode="ALWAYS")
    user.get_human_input = lambda prompt: ""
    view, _ = watched(lambda: user.initiate_chat(assistant([reply + "\nTERMINATE"]), message="Go"))
    question, run, file = view.items[2:]
    assert isinstance(question, Question) and isinstance(file, NewFile)
    assert (question.prompt, question.unseen_code, run.unseen_code, file.name) == (
        "Run this code?",
        unseen,
        [],
        "a.txt",
    )


def test_a_handoff_shows_as_one_item_and_the_hidden_executor_as_none():
    desk, billing = assistant([tool_call("transfer_to_billing_1")], "desk"), assistant(["Paid."], "billing")
    desk.handoffs.add_llm_condition(OnCondition(target=AgentTarget(billing), condition=StringLLMCondition("Bills")))
    pattern = DefaultPattern(initial_agent=desk, agents=[desk, billing])
    view, (result, *_) = watched(lambda: initiate_group_chat(pattern, "My bill"))
    expected = [(UserTurn, "user"), (Handoff, "desk"), (Reply, "billing")]
    for items in (view.items, items_of(result.chat_history)):
        assert [(type(each), each.speaker) for each in items] == expected and items[1].target == "billing"


def test_an_automatic_reply_is_not_the_users_and_a_limit_is_named():
    user = proxy(default_auto_reply="Go on.", max_consecutive_auto_reply=1)
    view, _ = watched(lambda: user.initiate_chat(assistant(["A", "B"]), message="Go"))
    notices = [each.text for each in view.items if isinstance(each, Notice)]
    assert notices == ["Go on.", "Stopped at the limit on automatic replies."]


def test_neither_the_stop_word_nor_a_key_shows_in_part():
    remember_secret(KEY)
    text = f"Use {KEY} now.\n\n**TERMINATE**"
    view, changes = fed(*deltas("Say TERMINATE soon", events.ReasoningDelta), *deltas(text), sent(text))
    [reply] = view.items
    assert "".join(each.text for each in changes if each.kind == "text") == reply.text == f"Use {MASK} now."
    assert reply.reasoning == "Say soon"
    assert fed(*deltas("TERMINATE"), sent("TERMINATE"))[1] == []


def test_a_report_that_a_model_makes_up_is_not_shown_as_a_run():
    text = "exitcode: 0 (execution succeeded)\nCode output: 42"
    assert [type(each) for each in fed(*deltas(text), sent(text))[0].items] == [Reply]


def test_an_interrupt_keeps_the_reply_so_far():
    view, _ = fed(*deltas("So far. TERMI"))
    assert [(kind, item.text) for kind, item, _ in view.finish()] == [("finished", "So far.")]


@pytest.mark.parametrize("between", [[events.ModelAttemptFailed(agent=BOT, model="m", cause="cut")], []])
def test_a_failed_or_rewritten_draft_is_dropped(between):
    view, changes = fed(*deltas("Wrong words"), *between, sent("Right."))
    assert [each.kind for each in changes] == ["added", "text", "dropped", "added", "finished"]
    assert [each.text for each in view.items] == ["Right."]


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("完成TERMINATE。", "完成"),
        ("**Done TERMINATE**", "**Done**"),
        ("TERMINATED and TERMINATE_ALL", "TERMINATED and TERMINATE_ALL"),
        (fenced("print('TERMINATE')") + " TERMINATE", fenced("print('TERMINATE')")),
        (fenced("a = 1\nTERMINATE"), fenced("a = 1\n")),
    ],
)
def test_the_stop_word_goes_and_the_rest_stays(text, shown):
    assert model_text(text) == shown


@settings(deadline=None)
@example(["```", "\n", "TERMINATE", "字", "。"])
@given(st.lists(st.sampled_from(["TERMINATE", "TERM", "\n", " ", "```", "*", ".", "。", "字", "x"])))
def test_shown_text_does_not_depend_on_the_pieces(pieces):
    text, stream = "".join(pieces), ModelText()
    assert "".join(map(stream.feed, text)) + stream.finish() == model_text(text)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["a.png", DISPLAYED[0], "t.csv"], {"a.png": True, "t.csv": False}),
        (["a.png", *DISPLAYED], {"a.png": False, DISPLAYED[0]: True, DISPLAYED[1]: True}),
    ],
)
def test_a_chart_that_was_saved_and_displayed_is_drawn_once(names, expected):
    assert files_to_show(names) == expected


def test_a_result_whose_call_is_not_in_the_history_still_shows():
    [call] = items_of([{"role": "tool", "tool_call_id": "1", "content": "42"}])
    assert call.output == "42"


@pytest.mark.parametrize("earlier", [[], ["```python\nprint(1)\n```"]])
def test_a_report_that_a_model_makes_up_is_shown_as_its_words(earlier):
    view = View()
    view.add_message({"content": "Go."}, "user")
    for text in [*earlier, "exitcode: 0 (execution succeeded)\nCode output: 1\nTERMINATE"]:
        view.add_message({"content": text}, "assistant")
    assert {type(item).__name__ for item in view.items[1:]} == {"Reply"} and "TERMINATE" not in view.items[-1].text
