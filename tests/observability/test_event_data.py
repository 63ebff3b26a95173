"""Every event has a complete JSON form."""

import base64
import dataclasses
import enum
import io
import json
from datetime import date
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace

import numpy
import pytest
from PIL import Image
from pydantic import BaseModel

import convo
from cast import KEY, bot, proxy
from convo.events import ChatFinished, Event, ModelCallStarted
from convo.observability import log_json
from convo.runtime._secrets import MASK, remember_secret


class City(BaseModel):
    name: str
    size: float = 0


class Note:
    def __init__(self):
        self.text, self.api_key, self._private = "hello", "short", 1


class Broken:
    def __repr__(self):
        raise RuntimeError


@dataclasses.dataclass
class Point:
    x: int


CYCLE = []
CYCLE.append(CYCLE)
FORMS = [
    (float("nan"), None),
    (City, City.model_json_schema()),
    (City(name="Oslo", size=float("inf")), {"name": "Oslo", "size": None}),
    (Note(), {"text": "hello", "api_key": MASK}),
    (Point(1), {"x": 1}),
    (Broken(), "<<non-serializable: Broken>>"),
    (CYCLE, ["<<non-serializable: list>>"]),
    ({1: (2,), None: {3}, KEY: f"a {KEY}"}, {"1": [2], "null": [3], MASK: f"a {MASK}"}),
    (b"\xff" + KEY.encode(), base64.b64encode(b"\xff" + MASK.encode()).decode()),
    ("half \ud83d", "half ?"),
    ([date(2030, 1, 2), Decimal("1.5"), Path("a"), enum.Enum("Colour", "red").red], ["2030-01-02", "1.5", "a", 1]),
    (numpy.array([1.0, numpy.nan]), [1.0, None]),
    ([len, Point, bot("b")], ["len", "Point", "b"]),
    ((each for each in [1]), "<generator object <genexpr>>"),
    (2**20_000, hex(2**20_000)),
]


def kinds(base=Event):
    """Every kind that convo defines. `StepStarted` and the like have no name, and are never sent."""
    for kind in base.__subclasses__():
        if hasattr(kind, "name") and kind.__module__.startswith("convo."):
            yield kind
        yield from kinds(kind)


def strictly(data):
    return json.loads(json.dumps(data, allow_nan=False, ensure_ascii=False).encode())


def summary_of(value):
    return ChatFinished(agent=None, stop_reason=None, total_tokens=0, cost=0, error=None, summary=value).to_dict()


@pytest.mark.parametrize("kind", list(kinds()), ids=lambda kind: kind.__name__)
def test_every_field_of_every_event_is_there_whatever_it_holds(kind):
    remember_secret(KEY)
    names = [each.name for each in dataclasses.fields(kind) if each.init and each.name != "agent"]
    event = kind(agent=SimpleNamespace(name="ann"), **{name: [value for value, _ in FORMS] for name in names})
    expected = {name: [form for _, form in FORMS] for name in names if not name.startswith("_")}
    data = event.to_dict()
    assert strictly(data) == data == {"event": kind.name, "agent": "ann", **expected}


def test_an_image_becomes_a_data_url():
    heading, _, content = summary_of(Image.new("CMYK", (3, 2)))["summary"].partition(",")
    assert heading == "data:image/png;base64" and Image.open(io.BytesIO(base64.b64decode(content))).size == (3, 2)


def test_nesting_has_an_end():
    deep = []
    for _ in range(5000):
        deep = [deep]
    assert "non-serializable" in json.dumps(summary_of(deep))


def test_a_real_chat_holds_no_key_and_its_log_has_the_same_data(serve):
    config = serve(['{"name": "Oslo"}']).config(api_key=KEY, extra_headers={"X-Pass": "hunter2"}, response_format=City)
    with log_json(log := io.StringIO(), include_text=True):
        events = list(proxy().chat_events(convo.AssistantAgent("a", llm_config=config), message=KEY, max_turns=1))
    text = json.dumps([strictly(event.to_dict()) for event in events])
    assert KEY not in text and "hunter2" not in text
    [call] = [event for event in events if isinstance(event, ModelCallStarted)]
    assert "City" in json.dumps(call.to_dict()["options"]) and "messages" not in call.to_dict(include_text=False)
    [line] = [json.loads(line) for line in log.getvalue().splitlines() if "model_call_started" in line]
    assert list(line)[:4] == ["time", "event", "agent", "chat_id"] and line["options"] == call.to_dict()["options"]
