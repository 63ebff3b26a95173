"""A run that an earlier release stored is sent the text that it was sent then."""

import collections
import types

import pytest

from convo.layers.agents import Agent
from convo.layers.schema import ActionReturn, AgentMessage
from convo.testing import ScriptedModel

Point = collections.namedtuple("Point", "x y")


@pytest.mark.parametrize(
    ("content", "earlier", "now"),
    [
        (Point(1, 2), "[1, 2]", '{"x": 1, "y": 2}'),
        ({None: range(2)}, '{"None": "range(0, 2)"}', '{"null": [0, 1]}'),
        (types.SimpleNamespace(a=1), "namespace(a=1)", '{"a": 1}'),
        (ActionReturn(result=Point(1, 2)), "[1, 2]", '{"x": 1, "y": 2}'),
        (ActionReturn(result=[{"type": "text", "content": "a"}]), '[{"type": "text", "content": "a"}]', "a"),
        (ActionReturn(errmsg="<Box at 0x7f0000000000>"), "Error: <Box at 0x7f0000000000>", "Error: <Box>"),
    ],
)
def test_data_has_the_text_of_the_runs_edition(content, earlier, now, monkeypatch):
    model = ScriptedModel(lambda _: "Noted.")
    for edition in (3, 4):
        monkeypatch.setattr("convo.runtime._gate.PROMPT_EDITION", edition)
        Agent(model.llm_config)(AgentMessage(content=content))
    assert [each["messages"][-1]["content"] for each in model.requests] == [earlier, now]
