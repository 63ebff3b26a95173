"""Token counts that a server or a client leaves out."""

import pytest

import convo
from convo.testing import ScriptedModel, tool_call
from scripted_wire import Wire, completion

PROMPT = [{"role": "user", "content": "预算" * 50}]


def counts(answer):
    return answer.usage.prompt_tokens, answer.usage.completion_tokens


@pytest.mark.parametrize("empty", [0, None, -1, "many", True, [], "NaN"])
def test_each_count_that_says_nothing_is_estimated(empty):
    def reported(**usage):
        return counts(Wire(completion("很紧" * 10, usage)).ask(PROMPT))

    assert reported(prompt_tokens=empty, completion_tokens=empty, total_tokens=empty) == (100, 20)
    assert reported(prompt_tokens=7, completion_tokens=empty, total_tokens=7) == (7, 20)
    assert reported(prompt_tokens=empty, completion_tokens=7, total_tokens=7) == (100, 7)
    assert reported(prompt_tokens=empty, completion_tokens=7, total_tokens=10) == (3, 7)
    assert reported(prompt_tokens=empty, completion_tokens=empty, total_tokens=500) == (100, 400)


@pytest.mark.parametrize(
    ("usage", "estimated"),
    [
        (None, ["prompt_tokens", "completion_tokens"]),
        ({"prompt_tokens": 7}, ["completion_tokens"]),
        ({"completion_tokens": 7, "total_tokens": 7}, ["prompt_tokens"]),
        ({"total_tokens": 500}, None),
        ({"prompt_tokens": 7, "completion_tokens": 7}, None),
    ],
)
def test_estimates_are_marked_unless_a_total_bears_them_out(usage, estimated):
    assert getattr(Wire(completion("Yes.", usage)).ask(PROMPT).usage, "estimated", None) == estimated


def test_the_estimate_covers_tools_images_calls_and_every_choice():
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 40_000}}
    tools = [{"type": "function", "function": {"name": "f", "description": "预算" * 100}}]
    reply = completion(tool_call("f", text="word" * 100) | {"content": "Here."}, usage=None)
    reply["choices"] *= 3
    prompt, completed = counts(Wire(reply).ask([{"role": "user", "content": [image]}], tools=tools, n=3))
    assert 965 < prompt < 1050 and 300 < completed < 400


def test_a_cost_of_nothing_beside_empty_counts_is_not_believed():
    reply = completion("很紧" * 10, {"prompt_tokens": 0, "completion_tokens": 0, "cost": 0})
    assert Wire(reply).ask(PROMPT, price=1).cost == pytest.approx(0.12)


def test_a_scripted_model_keeps_its_own_counts():
    client = convo.OpenAIWrapper(**ScriptedModel([tool_call("f", x=1)]).config)
    client.create(messages=PROMPT)
    assert client.total_usage_summary["scripted"]["total_tokens"] == 1
