"""Offering functions to a model, and running its calls."""

import asyncio
import dataclasses
import datetime
import decimal
import enum
import functools
import itertools
import json
import sys
import threading
from pathlib import Path
from typing import Annotated

import jsonschema
import pytest
from pydantic import BaseModel, Field

import convo
from cast import KEY, assistant, proxy
from convo.function_utils import get_function_schema
from convo.testing import tool_call


class Colour(enum.Enum):
    RED = "red"


class Point(BaseModel):
    x: int


class Shape(BaseModel):
    corners: list[Point]


@dataclasses.dataclass
class Pair:
    left: int
    right: Path


class Plain:
    def __init__(self):
        self.size, self._hidden = 2, 3


@pytest.fixture
def answers(drive):
    """`answers(function, {...}, {...})` is what the model is told for calls with those arguments."""

    def run(function, *arguments, user=None, **options):
        helper, user = assistant([[tool_call("f", **each) for each in arguments], "TERMINATE"]), user or proxy()
        convo.register_function(function, caller=helper, executor=user, name="f", description="A tool.", **options)
        drive(user).initiate_chat(helper, message="Go.")
        return [message["content"] for message in helper.model.requests[1]["messages"] if message["role"] == "tool"]

    return run


def test_schema_comes_from_hints_fields_and_the_docstring():
    def draw(shape: Shape, colour: "Colour", size: Annotated[int, "In pixels"] = 3, alpha: float = Field(1, le=1)):
        """Draw a shape.

        Args:
            colour: The pen's colour.
        """

    function = get_function_schema(draw)["function"]
    schema, described = function["parameters"], function["parameters"]["properties"]
    assert (function["description"], schema["required"]) == ("Draw a shape.", ["shape", "colour"])
    assert described["colour"]["description"] == "The pen's colour."
    assert described["size"] == {"type": "integer", "default": 3, "description": "In pixels"}
    assert (described["alpha"]["maximum"], described["alpha"]["default"]) == (1, 1)
    jsonschema.validate({"shape": {"corners": [{"x": 1}]}, "colour": "red"}, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"shape": {"corners": [{"x": "one"}]}, "colour": "red"}, schema)


def test_what_cannot_be_described_is_refused():
    def bare(a: int): ...

    def locked(lock: threading.Event): ...

    helper = assistant([])
    with pytest.raises(ValueError, match="description or a docstring"):
        helper.register_for_llm()(bare)
    with pytest.raises(TypeError, match=r"type hints.*: a"):
        helper.register_for_llm(name="f", description="d")(lambda a: a)
    with pytest.raises(TypeError, match="cannot supply 'lock'"):
        helper.register_for_llm(description="d")(locked)
    with pytest.raises(ValueError, match="Invalid name"):
        helper.register_for_llm(name="two words", description="d")(bare)
    assert "tools" not in helper.llm_config


def test_arguments_are_coerced(answers):
    def f(day: datetime.date, /, shape: Shape, colour: Colour, code: str, limit: int = 5, step: int = Field(2)) -> str:
        return f"{day.year} {shape.corners[0].x} {colour.name} {code!r} {limit} {step}"

    sent = {"day": "2026-01-02", "shape": '{"corners": [{"x": "7"}]}', "colour": "red", "code": 90210, "limit": None}
    assert answers(f, sent) == ["2026 7 RED '90210' 5 2"]


def test_bad_arguments_are_all_named_and_nothing_runs(answers):
    def f(count: int, city: str) -> None:
        pytest.fail("it ran")

    [answer] = answers(f, {"count": "many", "town": "Oslo"})
    assert answer.startswith("Error: ") and all(f"{name}: " in answer for name in ("count", "city", "town"))


def test_the_model_cannot_change_what_was_bound(answers):
    def f(text: str, account: str) -> str:
        return account

    good, bad = answers(functools.partial(f, account="mine"), {"text": "a"}, {"text": "a", "account": "theirs"})
    assert good == "mine" and bad.startswith("Error: ")


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (None, "null"),
        ({"城市": {1}}, '{"城市": [1]}'),
        (datetime.date(2026, 1, 2), "2026-01-02"),
        (decimal.Decimal("1.10"), "1.10"),
        ([Point(x=1)], '[{"x": 1}]'),
        (Pair(1, Path("a")), '{"left": 1, "right": "a"}'),
        (Plain(), '{"size": 2}'),
        (b"\xff", r"b'\xff'"),
        (float("nan"), "NaN"),
    ],
)
def test_any_result_becomes_useful_text(answers, value, text):
    assert answers(lambda: value, {}) == [text]


def test_an_endless_result_is_cut(answers):
    [answer] = answers(lambda: itertools.count(), {})
    assert answer.startswith("[0, 1, 2") and len(answer) < convo.limits.output_bytes + 500


@pytest.mark.parametrize(
    ("fail", "text"),
    [
        (lambda: {}["id"], "Error: KeyError('id')"),
        (lambda: sys.exit(2), "Error: SystemExit(2)"),
        (lambda: int("x"), "Error: invalid literal for int() with base 10: 'x'"),
    ],
)
def test_a_failure_goes_to_the_model(answers, fail, text):
    assert answers(fail, {}) == [text]


def test_a_failure_shows_no_key(answers):
    def leak():
        raise RuntimeError(f"refused {KEY}")

    convo.OpenAIWrapper(model="gpt-4o", api_key=KEY)
    assert answers(leak, {}) == ["Error: refused [key hidden]"]


def test_retries_are_bounded(answers):
    tries = []

    def flaky(succeed_at: int) -> str:
        tries.append(succeed_at)
        if tries.count(succeed_at) < succeed_at:
            raise ConnectionError("not yet")
        return "there"

    assert answers(flaky, {"succeed_at": 2}, {"succeed_at": 3}, retries=1) == ["there", "Error: not yet"]
    assert len(tries) == 4


def test_a_sync_tool_times_out(answers):
    release = threading.Event()
    assert answers(lambda: release.wait(), {}, timeout=0.05) == ["Error: f timed out after 0.05 s."]
    release.set()


def test_an_async_tool_is_cancelled_at_its_timeout(answers):
    stopped = threading.Event()

    async def forever():
        try:
            await asyncio.Event().wait()
        finally:
            stopped.set()

    assert "timed out" in answers(forever, {}, timeout=0.3)[0] and stopped.wait(30)


def test_calls_can_run_side_by_side_with_answers_in_order(answers):
    second_done = threading.Event()

    def meet(number: int) -> int:
        assert second_done.wait(30) if number == 1 else second_done.set() is None
        return number

    assert answers(meet, {"number": 1}, {"number": 2}, user=proxy(parallel_tools=True)) == ["1", "2"]


def test_sync_chats_run_calls_in_turn_on_the_callers_thread():
    threads = []
    user = proxy(function_map={"f": lambda: threads.append(threading.current_thread())})
    user.initiate_chat(assistant([[tool_call("f"), tool_call("f")], "TERMINATE"]), message="Go.")
    assert threads == [threading.current_thread()] * 2


def test_only_the_register_function_method_offers_tools_to_a_partner(drive):
    def weather(city):
        """The weather in a city."""
        return f"mild in {city}"

    offering, keeping = proxy(), proxy(function_map={"weather": weather})
    offering.register_function({"weather": weather})
    keeping.register_for_execution("forecast")(weather)
    helper = assistant([tool_call("weather", city="Oslo"), "TERMINATE", "TERMINATE"])
    assert drive(offering).initiate_chat(helper, message="Go.").chat_history[2]["content"] == "mild in Oslo"
    drive(keeping).initiate_chat(helper, message="Go.")
    assert helper.model.requests[0]["tools"][0]["function"]["description"] == "The weather in a city."
    assert "tools" not in helper.model.requests[2]


def test_a_model_with_tools_of_its_own_is_offered_no_others():
    user, helper = proxy(), assistant(["TERMINATE"])
    user.register_function({"theirs": lambda: 1})
    helper.register_for_llm(name="own", description="d")(lambda: 1)
    user.initiate_chat(helper, message="Go.")
    assert [tool["function"]["name"] for tool in helper.model.requests[0]["tools"]] == ["own"]


def test_the_older_function_protocol_with_stacked_decorators(drive):
    call = {"content": None, "function_call": {"name": "double", "arguments": '{"n": 4}'}}
    user, helper = proxy(), assistant([call, "TERMINATE"])

    @user.register_for_execution()
    @helper.register_for_llm(name="double", description="Twice.", api_style="function")
    def twice(n: int) -> int:
        return 2 * n

    drive(user).initiate_chat(helper, message="Go.")
    assert helper.model.requests[0]["functions"][0]["name"] == "double"
    assert helper.model.requests[1]["messages"][-1] == {"role": "function", "name": "double", "content": "8"}
    helper.update_function_signature("double", is_remove=True)
    assert "functions" not in helper.llm_config


def test_an_override_of_execute_function_guards_both_kinds_of_chat(answers):
    class Guarded(convo.UserProxyAgent):
        def execute_function(self, func_call, verbose=False):
            if json.loads(func_call["arguments"])["n"] < 0:
                return False, {"content": "refused"}
            return super().execute_function(func_call, verbose)

    def same(n: int) -> int:
        return n

    assert answers(same, {"n": -1}, {"n": 1}, user=Guarded("user", human_input_mode="NEVER")) == ["refused", "1"]


def test_a_call_cut_off_before_its_arguments_does_not_run(drive):
    cut = {"content": None, "tool_calls": [{"function": {"name": "wipe", "arguments": ""}}], "finish_reason": "length"}
    user = proxy(function_map={"wipe": lambda only="everything": pytest.fail("it ran")})
    result = drive(user).initiate_chat(assistant([cut, "TERMINATE"]), message="Go.")
    assert "cut off" in result.chat_history[2]["content"]


def test_a_chat_interrupted_inside_a_tool_can_go_on(serve):
    def interrupted():
        raise KeyboardInterrupt

    server = serve([tool_call("f"), "Carrying on."])
    user, helper = proxy(function_map={"f": interrupted}), convo.AssistantAgent("a", llm_config=server.config())
    with pytest.raises(KeyboardInterrupt):
        user.initiate_chat(helper, message="Go.")
    assert user.initiate_chat(helper, message="Again.", clear_history=False, max_turns=1).summary == "Carrying on."
