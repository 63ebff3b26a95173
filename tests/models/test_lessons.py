"""A server says what it refuses; convo asks again, remembers, and warns once."""

import httpx2
import pytest
from pydantic import BaseModel, Field, HttpUrl, create_model

import convo
from convo.layers.agents import Agent
from convo.layers.prompts.parsers import ChainOfThoughtParser
from scripted_wire import TOOLS, Wire, claude_says, completion, delta, events_of, refusal, response, said

CALL = {"id": "functions.f:0", "function": {"name": "f", "arguments": "{}"}}
HISTORY = [
    {"role": "system", "content": "Rules."},
    {"role": "user", "name": "ann", "content": "Go."},
    {"role": "assistant", "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": CALL["id"], "content": "7"},
    {"role": "user", "name": "bob", "content": ""},
    {"role": "system", "content": "Sum up."},
    {"role": "assistant", "content": "Well,"},
]
GATEWAY = {"base_url": "http://gateway.test/v1"}


def roles(body):
    return [message["role"] for message in body["messages"]]


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("temperature", "Unsupported value: 'temperature' does not support 0.5 with this model."),
        ("temperature", "`temperature` may only be set to 1 when thinking is enabled."),
        ("top_p", "`temperature` and `top_p` cannot both be specified for this model."),
        ("temperature", "temperature is no longer supported."),
        ("temperature", "This model does not accept the temperature parameter."),
        ("temperature", "temperature cannot be set for reasoning models."),
        ("temperature", "`temperature` isn't a valid argument."),
        ("temperature", "temperature is not supported. Use top_p instead."),
        ("top_p", "top_p must be 1 when using greedy sampling."),
        ("top_p", "`top_p` must be greater than or equal to 0.95 or unset when thinking is enabled."),
        ("presence_penalty", "Argument not supported on this model: presencePenalty"),
        ("presence_penalty", "Penalty is not enabled for this model"),
        ("seed", 'Invalid JSON payload received. Unknown name "seed": Cannot find field.'),
    ],
)
def test_a_refused_setting_is_left_out_from_then_on(setting, words, caplog):
    given = {"temperature": 0.5, "top_p": 0.9, "presence_penalty": 1, "seed": 1, "max_tokens": 9}
    wire = Wire(refusal(words), completion(), completion())
    entry = wire.entry(**given)
    for _ in range(2):
        convo.OpenAIWrapper(**entry).create(prompt="Hi.")
    assert [given.keys() - body.keys() for body in wire.bodies] == [set(), {setting}, {setting}]
    assert caplog.text.count(f"leaving out {setting}") == 1 and words.rstrip(".") in caplog.text


def test_several_refusals_in_one_validation_error_are_all_learned():
    def server(body):
        extra = [name for name in ("seed", "top_k") if name in body]
        detail = [{"type": "extra_forbidden", "loc": ["body", name], "msg": "Extra inputs"} for name in extra]
        return httpx2.Response(422, json={"message": {"detail": detail}}) if extra else completion()

    assert Wire(server, server, server).ask(seed=1, top_k=4).choices[0].message.content == "ok"


def test_a_refused_stop_is_applied_to_the_reply():
    wire = Wire(refusal("Unsupported parameter: 'stop'", param="stop"), completion("Action: f\nObservation: made up"))
    assert wire.ask(stop=["Observation:"]).choices[0].message.content == "Action: f\n"


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"temperature": 7}, "Invalid 'temperature': decimal above maximum value. Expected a value <= 2."),
        ({"max_tokens": 9**9}, "max_tokens is too large: this model allows at most 4096."),
        ({"max_tokens": 9**9}, "Unsupported value: max_tokens must be at most 4096."),
        ({"max_tokens": 9, "api_type": "anthropic"}, "Unsupported parameter: max_tokens."),
        ({"temperature": 7}, "Unsupported value: temperature must be between 0 and 2."),
        ({"reasoning_effort": "high"}, "Unsupported parameter: 'reasoning_effort'."),
        ({"response_format": {"type": "json_object"}}, "response_format is not supported."),
        ({"tools": TOOLS}, "This model does not support tools."),
    ],
)
def test_what_the_caller_relies_on_is_never_dropped(settings, words):
    wire = Wire(refusal(words))
    with pytest.raises(convo.ModelError, match=words.rstrip(".")):
        wire.ask(**settings)
    assert len(wire.requests) == 1


@pytest.mark.parametrize("names", [("max_tokens", "max_completion_tokens"), ("max_completion_tokens", "max_tokens")])
def test_a_token_limit_is_renamed_and_never_dropped(names):
    both = "Unsupported parameter: 'max_tokens' or 'max_completion_tokens'."
    wire = Wire(refusal(both), completion())
    wire.ask(**{names[0]: 9})
    assert wire.bodies[1][names[1]] == 9 and names[0] not in wire.bodies[1]
    stubborn = Wire(*[lambda _: refusal(both)] * 3)
    with pytest.raises(convo.ModelError):
        stubborn.ask(**{names[0]: 9})
    assert len(stubborn.requests) == 2 and all(body.keys() & set(names) for body in stubborn.bodies)


def test_a_guess_that_did_not_help_is_forgotten(caplog):
    wire = Wire(refusal("Unknown tool property 'temperature'."), refusal("Still wrong."), completion())
    client = convo.OpenAIWrapper(**wire.entry(temperature=0))
    with pytest.raises(convo.ModelError, match="Still wrong"):
        client.create(prompt="Hi.")
    client.create(prompt="Hi.")
    assert "temperature" in wire.bodies[2] and "leaving out" not in caplog.text


@pytest.mark.parametrize(
    ("words", "is_mended"),
    [
        ("System message must be at the beginning.", lambda body: "system" not in roles(body)[1:]),
        ("System role not supported", lambda body: "system" not in roles(body)),
        ("The conversation must end with a user message.", lambda body: roles(body)[-1] == "user"),
        ("Unexpected role 'user' after role 'tool'", lambda body: roles(body)[3:5] == ["tool", "assistant"]),
        ("Conversation roles must alternate user/assistant", lambda body: roles(body)[4:] == ["user", "assistant"]),
        ("text content blocks must be non-empty", lambda body: body["messages"][4]["content"]),
        ("Tool call id was x but must be a-z", lambda body: body["messages"][3]["tool_call_id"].isalnum()),
        ("Function call is missing a thought_signature", lambda body: "skip_thought" in str(body)),
        ("The `reasoning_content` must be passed back", lambda body: "reasoning_content" in body["messages"][2]),
        ("'messages.1': property 'name' is unsupported", lambda body: body["messages"][1]["content"] == "ann: Go."),
        ("Unrecognized request argument: stream_options", lambda body: "stream_options" not in body),
        ("Your organization must be verified to stream this model.", lambda body: "stream" not in body),
    ],
)
@pytest.mark.parametrize("status", [400, 500])
def test_a_rule_about_the_history_is_learned(words, is_mended, status):
    wire = Wire(refusal(words, status), completion())
    wire.ask(HISTORY, **GATEWAY, stream=True)
    assert [bool(is_mended(body)) for body in wire.bodies] == [False, True]


def test_reasoning_that_is_refused_is_left_out_of_that_request_only():
    thought = {"type": "reasoning", "summary": [], "encrypted_content": "sealed"}
    replies = [response(thought, said("A.")), refusal("The encrypted content could not be verified.")]
    wire = Wire(*replies, response(said("B.")), response(said("C.")))
    client = convo.OpenAIWrapper(**wire.entry(api_type="responses"))
    history = [HISTORY[1], client.create(messages=HISTORY[1:2]).choices[0].message, HISTORY[1]]
    for _ in range(2):
        client.create(messages=history)
    assert ["sealed" in str(body) for body in wire.bodies] == [False, True, False, True]


def test_a_versioned_azure_entry_moves_to_the_route_that_has_responses():
    wire = Wire(refusal("It does not work.", code="OperationNotSupported"), response(said("ok")))
    wire.ask(api_type="azure", base_url="https://x.openai.azure.com", api_version="2024-10-21", model="gpt-5-codex")
    assert str(wire.requests[1].url) == "https://x.openai.azure.com/openai/v1/responses"


def test_a_missing_azure_deployment_keeps_its_name():
    wire = Wire(*[lambda _: refusal("No such deployment.", 404, code="DeploymentNotFound")] * 2, completion())
    client = convo.OpenAIWrapper(**wire.entry(api_type="azure", base_url="https://x.openai.azure.com", model="gpt-4.1"))
    with pytest.raises(convo.ModelError, match=r"gpt-4\.1 at"):
        client.create(prompt="Hi.")
    client.create(prompt="Hi.")
    assert [body["model"] for body in wire.bodies] == ["gpt-4.1", "gpt-41", "gpt-4.1"]


def test_an_older_claude_gets_a_thinking_budget_for_an_effort():
    wire = Wire(refusal("adaptive thinking is not supported on this model"), claude_says("ok"))
    wire.ask(api_type="anthropic", model="claude-sonnet-4-5", reasoning_effort="low")
    assert [body["thinking"] for body in wire.bodies] == [
        {"type": "adaptive"},
        {"type": "enabled", "budget_tokens": 2048},
    ]


class Score(BaseModel):
    value: int = Field(ge=1, le=5)


def test_a_refused_schema_goes_in_the_prompt_and_is_still_checked():
    refused = refusal("json mode cannot be combined with tool/function calling", param="response_format")
    wire = Wire(refused, completion('{"value": 9}'), completion('{"value": 3}'), completion('{"value": 3}'))
    entry = wire.entry(response_format=Score)
    assert convo.OpenAIWrapper(**entry, tools=TOOLS).create(prompt="?").choices[0].message.content == '{"value": 3}'
    assert "maximum" in wire.bodies[1]["messages"][0]["content"]
    convo.OpenAIWrapper(**entry).create(prompt="?")
    assert ["response_format" in body for body in wire.bodies] == [True, False, False, True]


@pytest.mark.parametrize(
    ("kind", "value", "strict"),
    [
        (list[Score], "[]", True),
        (int | None, "1", True),
        (set[str], "[]", False),
        (tuple[int, int], "[1, 2]", False),
        (HttpUrl, '"https://example.com/"', False),
        (list, "[]", False),
        (dict[str, int], "{}", False),
        (object, "1", False),
    ],
)
def test_strict_mode_is_claimed_only_where_it_is_allowed(kind, value, strict):
    answer, text = create_model("Answer", format=kind), f'{{"format": {value}}}'
    openai, claude = Wire(completion(text)), Wire(claude_says(text))
    openai.ask(response_format=answer)
    claude.ask(response_format=answer, api_type="anthropic")
    assert openai.bodies[0]["response_format"]["json_schema"]["strict"] is strict
    sent = claude.bodies[0].get("output_config")
    assert bool(sent) is (strict or kind == set[str])
    assert "maximum" not in str(sent) and "uniqueItems" not in str(sent)


def test_a_token_limit_is_renamed_when_the_server_only_names_the_other():
    wire = Wire(refusal("Use max_completion_tokens in place of max_tokens."), completion())
    wire.ask(max_tokens=9)
    assert wire.bodies[1]["max_completion_tokens"] == 9


def test_a_lesson_for_one_request_does_not_last_with_one_that_follows_it():
    refusals = refusal("Expected `thinking` or `redacted_thinking`."), refusal("`temperature` is deprecated.")
    wire = Wire(*refusals, claude_says("A."), claude_says("B."))
    client = convo.OpenAIWrapper(**wire.entry(api_type="anthropic", temperature=0, reasoning_effort="low"))
    for _ in range(2):
        client.create(prompt="Hi.")
    assert "thinking" not in wire.bodies[2]
    assert "thinking" in wire.bodies[3] and "temperature" not in wire.bodies[3]


def test_reasoning_that_a_server_asks_to_have_removed_is_kept_back():
    first = completion({"content": "A.", "reasoning_content": "Hm."})
    wire = Wire(first, refusal("Please remove the reasoning_content from your message."), completion())
    client = convo.OpenAIWrapper(**wire.entry(api_type="deepseek"))
    client.create(messages=[HISTORY[1], client.create(messages=HISTORY[1:2]).choices[0].message, HISTORY[1]])
    assert ["Hm." in str(body) for body in wire.bodies] == [False, True, False]


def test_a_model_that_is_denied_prompt_caching_is_asked_without_it():
    wire = Wire(refusal("Your request did not allow prompt caching.", 403), claude_says("ok"))
    wire.ask(api_type="anthropic")
    assert ["cache_control" in body for body in wire.bodies] == [True, False]


def test_text_that_was_streamed_before_an_error_is_not_followed_by_a_second_answer(capsys):
    broken = events_of(delta(content="Half"), {"error": {"code": 500, "message": "Unexpected seed state."}})
    with pytest.raises(convo.ModelError, match="seed state"):
        Wire(broken, events_of(delta("stop", content="Whole"))).ask(seed=1, stream=True)
    assert "Whole" not in capsys.readouterr().out


def test_a_layers_parser_gets_nothing_from_after_a_refused_stop():
    wire = Wire(refusal("Unsupported parameter: 'stop'"), completion("<think>Hm.</think>Oslo. END made up"))
    reply = Agent(wire.entry(stop=" END"), output_format=ChainOfThoughtParser())("?")
    assert reply.formatted == {"thought": "Hm.", "answer": "Oslo."}
