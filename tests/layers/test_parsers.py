import json
from contextlib import suppress

import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from convo.layers.prompts.parsers import (
    ActionParser,
    ChainOfThoughtParser,
    JSONParser,
    ParseError,
    RegexParser,
    StrParser,
    ToolParser,
)


class Score(pydantic.BaseModel):
    points: int


@pytest.mark.parametrize(
    ("parser", "text", "parsed"),
    [
        (JSONParser(), 'Here: {"a": [1]} Enjoy.', {"a": [1]}),
        (JSONParser(), "<think>{</think>```json\n[1]\n```", [1]),
        (JSONParser(schema=Score), '{"points": "3"}', Score(points=3)),
        (RegexParser(r"(?P<n>\d+) kg"), "about 12 kg", {"n": "12"}),
        (RegexParser(r"(\d)-(\d)"), "2-1", ["2", "1"]),
        (ChainOfThoughtParser(), "Add.\nFinal Answer: 3\nor so", {"thought": "Add.", "answer": "3\nor so"}),
        (ChainOfThoughtParser(), "<think>Add.</think> 3", {"thought": "Add.", "answer": "3"}),
        (ToolParser(), "Hi", {"tool_type": None, "thought": "Hi", "action": None, "status": 0}),
        (ToolParser(), "<tool>\nrm -r", {"tool_type": "tool", "thought": "", "action": "rm -r", "status": -1}),
        (
            ToolParser(validate=json.loads),
            "<tool>\n{</tool>",
            {"tool_type": "tool", "thought": "", "action": "{", "status": -1},
        ),
    ],
)
def test_what_is_parsed(parser, text, parsed):
    assert parser.parse_response(text) == parsed


@pytest.mark.parametrize(
    ("parser", "text"),
    [
        (JSONParser(), "3 is my answer"),
        (JSONParser(), '{"a": {"b": 1}, '),
        (JSONParser(schema=Score), '{"points": "many"}'),
        (RegexParser(r"\d"), "none"),
        (ChainOfThoughtParser(), "Hmm."),
        (ActionParser(), "{'action': 'f'}"),
        (ActionParser(), '{"action": "run", "args": {"step": {"action": "inner"}'),
    ],
)
def test_what_is_refused(parser, text):
    with pytest.raises(ParseError):
        parser.parse_response(text)


def test_a_template_may_show_json():
    assert StrParser('Say {"a": {n}}', n=1).format_instruction() == 'Say {"a": 1}'


PIECES = [
    '{"action": ',
    '"f"',
    "}",
    "[",
    "```",
    "\nAction: ",
    "\nAction Input:",
    "\nAnswer:",
    "<think>",
    "</think>",
    "x",
]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(PIECES)).map("".join))
def test_no_reply_raises_anything_but_a_parse_error(text):
    for parser in (ActionParser(), ChainOfThoughtParser(), ToolParser(begin="```", end="```")):
        with suppress(ParseError):
            assert parser.parse_response(text).keys() & {"action", "answer"}
