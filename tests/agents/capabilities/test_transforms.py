import copy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import convo
from cast import assistant, bot, fenced, proxy, runner, texts
from convo.agentchat.contrib.capabilities import transforms_util
from convo.agentchat.contrib.capabilities.transform_messages import TransformMessages
from convo.agentchat.contrib.capabilities.transforms import (
    MessageHistoryLimiter,
    MessageTokenLimiter,
    TextMessageCompressor,
    TextMessageContentName,
)
from convo.agents.capabilities._helpers import tokens_in
from convo.models._dialects import Dialect
from convo.models._wire import to_wire
from convo.testing import ScriptedModel
from model_server import tool_call

IMAGE = {"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}


def said(content, role="user", **fields):
    return {"role": role, "content": content, **fields}


def part(text):
    return {"type": "text", "text": text}


def exchange(form, *outputs):
    """A call and its results, in one of the three forms that histories have."""
    if form == "function":
        call = said(None, "assistant", function_call={"name": "f", "arguments": "{}"})
        return [call, said(outputs[0], "function", name="f")]
    calls = [tool_call("f")["tool_calls"][0] for _ in outputs]
    results = [said(output, "tool", tool_call_id=call["id"]) for call, output in zip(calls, outputs, strict=True)]
    bundled = [said("\n\n".join(outputs), "tool", tool_responses=results)]
    return [said(None, "assistant", tool_calls=calls), *(bundled if form == "bundled" else results)]


def add(agent, *transforms):
    TransformMessages(transforms=transforms).add_to_agent(agent)
    return agent


def double(n: int):
    return n * 2


class FirstWord:
    def __init__(self):
        self.calls = []

    def compress_text(self, text, **params):
        self.calls.append((text, params))
        return {"compressed_prompt": text.split()[0]}


class Own:
    def __init__(self, function):
        self.apply_transform = function


words = st.integers(1, 9).map(lambda count: " ".join(["word"] * count))
forms = st.sampled_from(["function", "bundled", "separate"])
turns = st.builds(lambda text: [said(text)], words) | st.builds(exchange, forms, words, words)
limiters = st.builds(MessageHistoryLimiter, st.integers(1, 8), st.booleans()) | st.builds(
    MessageTokenLimiter, st.none() | st.integers(0, 9), st.none() | st.integers(0, 40)
)


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.lists(turns, min_size=1, max_size=6), limiters)
def test_limiters_keep_calls_whole_and_the_history_untouched(history_turns, limiter):
    history = [message for turn in history_turns for message in turn]
    before = copy.deepcopy(history)
    kept = limiter.apply_transform(history)

    def outline(messages):
        return [(each["role"], each.get("tool_call_id"), each.get("tool_calls")) for each in messages]

    assert history == before
    remaining = outline(kept)
    for turn in map(outline, history_turns):
        if remaining[: len(turn)] == turn:
            remaining = remaining[len(turn) :]
    assert not remaining
    assert outline(kept)[-len(history_turns[-1]) :] == outline(history_turns[-1])
    if getattr(limiter, "_max_tokens", None) is not None:
        assert tokens_in(kept) <= limiter._max_tokens


@pytest.mark.parametrize(
    ("limit", "keep_first", "kept"), [(None, False, "abcde"), (3, False, "cde"), (3, True, "ade"), (1, True, "ae")]
)
def test_history_limiter(limit, keep_first, kept):
    assert texts(MessageHistoryLimiter(limit, keep_first).apply_transform([*map(said, "abcde")])) == list(kept)


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({"max_tokens_per_message": 2}, ["a b", "e f", "h i"]),
        ({"max_tokens": 7}, ["a", "e f g", "h i j"]),
        ({"max_tokens": 6}, ["e f g", "h i j"]),
        ({"max_tokens": 2}, ["h i"]),
        ({"max_tokens_per_message": 1, "min_tokens": 10}, ["a", "e", "h"]),
        ({"max_tokens_per_message": 1, "min_tokens": 11}, ["a b c d", "e f g", "h i j"]),
        ({"max_tokens_per_message": 1, "filter_dict": {"role": ["user"]}}, ["a b c d", "e", "h i j"]),
        ({"max_tokens": 7, "filter_dict": {"role": ["user"]}}, ["e f g", "h i j"]),
        (
            {"max_tokens_per_message": 1, "filter_dict": {"role": ["user"]}, "exclude_filter": False},
            ["a", "e f g", "h"],
        ),
    ],
)
def test_token_limiter(options, kept):
    history = [said("a b c d"), said("e f g", "assistant"), said("h i j")]
    assert texts(MessageTokenLimiter(**options).apply_transform(history)) == kept


def test_token_limiter_cuts_what_the_server_gets_and_keeps_images():
    history = [said([part("x " * 50), IMAGE]), *exchange("bundled", "a b c d e f g", "ok")]
    sent = to_wire(MessageTokenLimiter(4).apply_transform(history), Dialect())
    assert texts(sent) == [[part("x x x x"), IMAGE], None, "a b c", "ok"]


def test_names():
    history = [said("hi", name="a"), said("a:\nhi", name="a"), said("", name="a"), said("5", "function", name="f")]
    assert texts(TextMessageContentName().apply_transform(history)) == ["a:\nhi", "a:\nhi", "", "5"]
    at_end = TextMessageContentName("end", " ({name})").apply_transform([said([part("hi"), IMAGE], name="b")])
    assert texts(at_end) == [[part("hi"), IMAGE, part(" (b)")]]


def test_compressor_sees_each_text_once(tmp_path):
    history, compressor = [said("one two"), said([part("three four"), IMAGE]), said("")], FirstWord()
    with convo.Cache.disk(cache_path_root=tmp_path) as cache:
        for _ in range(2):
            transform = TextMessageCompressor(compressor, compression_params={"rate": 1}, cache=cache)
            assert texts(transform.apply_transform(history)) == ["one", [part("three"), IMAGE], ""]
    assert compressor.calls == [("one two", {"rate": 1}), ("three four", {"rate": 1})]
    assert TextMessageCompressor(compressor, min_tokens=5).apply_transform(history) == history


@pytest.mark.parametrize(
    ("mistake", "told"),
    [
        (lambda: MessageHistoryLimiter(0), "max_messages"),
        (lambda: MessageTokenLimiter(max_tokens="9"), "whole number"),
        (lambda: MessageTokenLimiter(max_tokens=5, min_tokens=9), "min_tokens"),
        (lambda: TextMessageContentName("middle"), "position"),
        (lambda: TextMessageContentName(format_string="x"), "format_string"),
        (lambda: TransformMessages(transforms=[MessageHistoryLimiter]), "an object"),
        (lambda: add(bot("a"), Own(lambda messages: None)).generate_reply([said("x")]), "must return a list"),
    ],
)
def test_mistakes(mistake, told):
    with pytest.raises(ValueError, match=told):
        mistake()


def test_helpers():
    assert transforms_util.count_text_tokens(["a b", IMAGE, part("c")]) == 3
    assert transforms_util.is_content_text_empty([IMAGE, part("")])
    assert not transforms_util.is_tool_call_valid(exchange("bundled", "x")[1:])
    assert transforms_util.cache_key("a", 11) != transforms_util.cache_key("a1", 1)


def test_system_message_is_spared_and_changes_are_told(capsys):
    history = [said("be brief", "system"), said("a b"), said("c d")]
    pipeline = TransformMessages(transforms=[MessageHistoryLimiter(1), MessageTokenLimiter(1), MessageTokenLimiter(9)])
    assert texts(pipeline._transform_messages(history)) == ["be brief", "c"]
    assert capsys.readouterr().out == "Kept 1 of 2 messages.\nKept 1 of 2 tokens.\n"


def test_own_transform_cannot_edit_the_history_or_break_a_request(drive, serve):
    def careless(messages):
        messages[0]["content"] = "edited"
        return messages[-1:]

    server = serve([tool_call("now"), "Noon. TERMINATE"])
    helper, user = add(convo.AssistantAgent("helper", llm_config=server.config()), Own(careless)), proxy()
    convo.register_function(lambda: "noon", caller=helper, executor=user, name="now", description="The time.")
    assert drive(user).initiate_chat(helper, message="Time?").stop_reason == "terminated"
    assert server.requests[1]["messages"][1:] == [said("noon")]
    assert helper.chat_messages[user][0]["content"] == "Time?"


BUILT_IN = {
    "name first": TextMessageContentName(format_string="{name}: "),
    "name last": TextMessageContentName("end", " ({name})"),
    "tokens": MessageTokenLimiter(3, 5),
    "history": MessageHistoryLimiter(1, keep_first_message=True),
    "compressor": TextMessageCompressor(FirstWord()),
}


@pytest.mark.parametrize("transform", BUILT_IN.values(), ids=BUILT_IN)
@pytest.mark.parametrize("ending", ["TERMINATE", "That is all that there is to say. TERMINATE"])
def test_an_executor_still_runs_tools_and_code_and_stops(drive, transform, ending):
    coder = assistant([tool_call("double", n=21), fenced("print(1 + 2 + 3 + 4 + 5)"), ending])
    user = add(runner(), transform)
    convo.register_function(double, caller=coder, executor=user, description="Doubles.")
    result = drive(user).initiate_chat(coder, message="Go.")
    assert result.stop_reason == "terminated"
    assert result.chat_history[2]["content"] == "42"
    assert result.chat_history[4]["content"].split()[-1] == "15"


@pytest.mark.parametrize("text", ["I say TERMINATE only at the end", fenced('{"a": 1, "b": 2}', "json")])
def test_a_cut_neither_ends_the_chat_nor_looks_like_broken_code(text):
    user = add(runner(default_auto_reply="more"), MessageTokenLimiter(5))
    result = user.initiate_chat(assistant([text, "TERMINATE"]), message="Go.")
    assert texts(result.chat_history)[2:] == ["more", "TERMINATE"]


def test_old_code_does_not_run_again():
    user = add(runner(default_auto_reply="nothing to run"), MessageHistoryLimiter(2, keep_first_message=True))
    assert user.generate_reply([said(fenced("print(1)")), said("1", "assistant"), said("Thanks.")]) == "nothing to run"


def test_own_transform_does_change_the_code_that_runs():
    user = add(runner(), Own(lambda messages: [said(messages[-1]["content"].replace("secret", "hidden"))]))
    assert "hidden" in user.generate_reply([said(fenced("print('secret')"))])


def test_the_selector_gets_transformed_messages(drive):
    model, members = ScriptedModel(["b", "c"]), [bot(name, f"{name} speaks") for name in "abc"]
    pipeline = TransformMessages(transforms=[MessageHistoryLimiter(1), TextMessageContentName()])
    group = convo.GroupChat(members, [], max_round=3, select_speaker_transform_messages=pipeline)
    drive(members[0]).initiate_chat(convo.GroupChatManager(group, llm_config=model.llm_config), message="Go.")
    assert texts(model.requests[1]["messages"])[1:-1] == ["b:\nb speaks"]
    assert texts(group.messages) == ["Go.", "b speaks", "c speaks"]
