"""Every vendor accepts every history, whichever models had a hand in it."""

import copy
import json
from itertools import pairwise

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import convo
from cast import bot, proxy
from convo.models import _vendors
from convo.models._dialects import Dialect
from convo.models._fitting import shortened
from convo.models._wire import to_wire
from scripted_wire import Wire, claude_says, completion, response, said
from vendor_rules import VENDORS, messages_turns, problem_for, responses_items

TOOLS = [{"type": "function", "function": {"name": "f", "parameters": {"type": "object", "required": []}}}]
CALL_IDS = ["call_PTLP8xhu3uwZk4l3nlnrrJha", "chatcmpl-tool-" + "0a" * 16, "functions.f:0", "Ab3dE6gh9", "0", ""]


def reply_of(vendor, text, call_ids):
    """A reply in the vendor's protocol, with reasoning that only it may see again."""
    _, rules, added = VENDORS[vendor]
    private = f"private to <{vendor}>"
    if messages_turns in rules:
        uses = [{"type": "tool_use", "id": each, "name": "f", "input": {}} for each in call_ids]
        return claude_says({"type": "thinking", "thinking": private, "signature": "s"}, text, *uses)
    if responses_items in rules:
        calls = [{"type": "function_call", "call_id": each, "name": "f", "arguments": "{}"} for each in call_ids]
        return response({"type": "reasoning", "summary": [], "encrypted_content": private}, said(text), *calls)
    calls = [{"id": each, "function": {"name": "f", "arguments": "{}"}} for each in call_ids]
    return completion({"content": text, "tool_calls": calls} | dict.fromkeys(added, private))


def ask(vendor, history, reply, tools):
    """The body that `vendor` is sent for `history`, and its reply as a message."""
    wire = Wire(reply)
    answer = wire.ask(history, **VENDORS[vendor][0], tools=TOOLS if tools else None, price=[0, 0])
    return wire.bodies[0], answer.choices[0].message.model_dump(exclude_none=True)


words = st.sampled_from(["", " ", "Yes.", "A longer line."])
speakers = st.sampled_from(["poet", "critic", "Q A", "甲"])
human_turns = st.fixed_dictionaries(
    {"role": st.sampled_from(["user", "user", "system"]), "content": words}, optional={"name": speakers}
)
model_turns = st.tuples(
    st.sampled_from(list(VENDORS)), words, st.lists(st.sampled_from(CALL_IDS), max_size=2), st.booleans(), st.booleans()
)


@settings(derandomize=True, max_examples=200, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(human_turns | model_turns, max_size=7), st.sampled_from(list(VENDORS)))
def test_a_history_passes_from_any_vendor_to_any_other(turns, last):
    history = [{"role": "system", "content": "Rules."}]
    for turn in [*turns, (last, "Done.", [], True, True)]:
        if isinstance(turn, dict):
            history.append(turn)
            continue
        vendor, text, call_ids, has_tools, is_answered = turn
        before = copy.deepcopy(history)
        body, message = ask(vendor, history, reply_of(vendor, text, call_ids), has_tools)
        assert problem_for(vendor, body) is None, (vendor, body)
        assert history == before
        assert not [other for other in VENDORS if other != vendor and f"<{other}>" in json.dumps(body)]
        history.append(message | {"name": "assistant"})
        for call in message.get("tool_calls", ()) if is_answered else ():
            history.append({"role": "tool", "tool_call_id": call["id"], "content": text})


def test_every_vendor_has_rules():
    tested = {entry.get("api_type", "openai") for entry, _, _ in VENDORS.values()}
    assert {vendor.name for vendor in _vendors.VENDORS} - tested == {"local"}


@pytest.mark.parametrize("vendor", ["google", "mistral", "deepseek", "groq", "azure", "qwen-on-vllm"])
def test_the_rules_refuse_a_history_that_was_not_adapted(vendor):
    call = {"id": CALL_IDS[1], "function": {"name": "f", "arguments": "{}"}}
    history = [{"role": "user", "name": "a", "content": ""}, {"tool_calls": [call]}, {"role": "system", "content": "x"}]
    assert problem_for(vendor, {"messages": to_wire(history, Dialect())})


def without_cache_markers(value):
    if isinstance(value, dict):
        return {key: without_cache_markers(item) for key, item in value.items() if key != "cache_control"}
    return [without_cache_markers(item) for item in value] if isinstance(value, list) else value


@pytest.mark.parametrize("vendor", VENDORS)
def test_each_request_in_a_group_begins_as_the_last_one_did(vendor):
    wire = Wire(*(reply_of(vendor, f"Line {number}.", []) for number in range(4)))
    poet, critic, user = bot("poet", llm_config=wire.entry(**VENDORS[vendor][0])), bot("critic", "More."), proxy()
    turns = iter([poet, poet, critic, poet, critic, critic, poet])
    group = convo.GroupChat([user, poet, critic], [], 8, speaker_selection_method=lambda *_: next(turns))
    user.initiate_chat(convo.GroupChatManager(group, llm_config=False), message="A poem.", silent=True)
    sent = [without_cache_markers(body.get("messages") or body["input"]) for body in wire.bodies]
    assert [problem_for(vendor, body) for body in wire.bodies] == [None] * 4
    assert all(later[: len(earlier)] == earlier for earlier, later in pairwise(sent))
    assert "critic" in json.dumps(sent[-1])


def test_a_shortened_request_keeps_its_beginning_for_several_turns():
    history = [{"role": ("user", "assistant")[turn % 2], "content": f"{turn:3} " + "x" * 96} for turn in range(100)]
    first_kept = [shortened(history[:length], 3100)[1]["content"] for length in range(60, 100)]
    assert len(set(first_kept)) <= 5


def test_a_reply_that_was_begun_for_the_model_is_left_for_it_to_continue():
    history = [{"role": "user", "content": "Count."}, {"role": "assistant", "content": "1, 2,"}]
    body, _ = ask("qwen-on-vllm", history, completion(), tools=False)
    assert body["messages"] == history


def test_messages_stored_by_the_first_release_still_get_their_reasoning_back():
    added = {"provider": "api.deepseek.com", "message": {"reasoning_content": "hm"}}
    history = [{"role": "user", "content": "Go."}, {"role": "assistant", "content": "Yes.", "provider_fields": added}]
    body, _ = ask("deepseek", history, completion(), tools=False)
    assert body["messages"][1]["reasoning_content"] == "hm"


def test_a_tuple_and_a_tool_with_no_arguments_are_offered_in_a_form_that_all_take():
    def place(point: tuple[float, str]) -> str:
        return "ok"

    def now() -> str:
        return "noon"

    wire = Wire(completion())
    helper = bot("b", llm_config=wire.entry())
    for function in (place, now):
        helper.register_for_llm(description="A tool.")(function)
    stored = copy.deepcopy(helper.llm_config["tools"])
    helper.generate_reply([{"role": "user", "content": "Go."}])
    first, second = (tool["function"]["parameters"] for tool in wire.bodies[0]["tools"])
    assert first["properties"]["point"]["items"] == {"anyOf": [{"type": "number"}, {"type": "string"}]}
    assert "required" not in second and helper.llm_config["tools"] == stored
