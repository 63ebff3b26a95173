"""What the model is told of a result or a failure."""

import asyncio
import collections
import dataclasses
import enum
import functools
import itertools
import json
import sqlite3
import threading
import types
import weakref
from typing import Any, NamedTuple

import attrs
import numpy
import pytest
from pydantic import BaseModel, ConfigDict

import convo
from cast import KEY
from convo.runtime._context import ContextVariables
from convo.runtime._plain_data import plain_data
from convo.tools import Tool, serialize_to_str


class Slotted:
    __slots__ = ("__weakref__", "_secret", "size", "unset")

    def __init__(self):
        self.size, self._secret = 2, 3


class Guarded:
    _size = 2

    @property
    def size(self):
        return self._size

    @property
    def broken(self):
        raise RuntimeError


class Shelf:
    def __iter__(self):
        return iter(["tea"])


class Pair(NamedTuple):
    left: Any


@attrs.define
class Crate:
    holds: Any
    pin: str = attrs.field(default="4711", repr=False)


@dataclasses.dataclass(slots=True)
class Box:
    holds: Any


class Holder(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True)
    holds: Slotted | bytes


class Kind(enum.Enum):
    ODD = Slotted()


class Named:
    def __repr__(self):
        return f"Named({id(self):#x}, {object()})"


@pytest.mark.parametrize(
    ("value", "plain"),
    [
        (Slotted(), {"size": 2}),
        (Guarded(), {"size": 2}),
        (Shelf(), ["tea"]),
        (Pair(Slotted()), {"left": {"size": 2}}),
        (Crate(Box(Slotted())), {"holds": {"holds": {"size": 2}}}),
        (Holder(holds=Slotted()), {"holds": {"size": 2}}),
        (Holder(holds=b"\xff"), {"holds": r"b'\xff'"}),
        (Kind.ODD, {"size": 2}),
        (types.SimpleNamespace(run=len), {"run": "<function len>"}),
        (set("cab"), ["a", "b", "c"]),
        ([b"tea", b"\xff", memoryview(b"jam")], ["tea", r"b'\xff'", "jam"]),
        (types.MappingProxyType({1: collections.deque([range(2)])}), {"1": [[0, 1]]}),
        ({"a": Slotted()}.values(), [{"size": 2}]),
        ({object(): 1, object(): 2}, {"<object>": 1, "<object> (2)": 2}),
        ([functools.partial(print), Shelf().__iter__], ["<function print>", "<function __iter__>"]),
        (numpy.array([Slotted()]), [{"size": 2}]),
        (ContextVariables({"a": 1}), {"a": 1}),
    ],
)
def test_values_are_shown_alone_or_nested(value, plain):
    assert json.loads(serialize_to_str(value)) == plain
    assert json.loads(serialize_to_str({"nested": [value]})) == {"nested": [plain]}


@pytest.mark.parametrize(
    "value",
    [
        object(),
        lambda: 1,
        Named(),
        Slotted,
        threading.Lock(),
        threading.Event(),
        weakref.ref(Slotted()),
        compile("1", "file", "eval"),
        numpy.random.default_rng(),
        ValueError(object()),
    ],
)
def test_no_address_reaches_the_model(told, value):
    assert "0x" not in told(lambda: value) + told(lambda: {"in": [value]})


def test_no_address_is_in_a_failure(told):
    def fail():
        raise ValueError(f"{object()} and {fail} differ at 0x00ff00ff")

    assert told(fail) == f"Error: <object object> and <function {fail.__qualname__}> differ at 0x00ff00ff"
    assert told(lambda: {}[object()]) == "Error: KeyError(<object object>)"


def test_text_is_never_changed(told):
    assert told(lambda: "<Foo object at 0x7f0000000000>") == "<Foo object at 0x7f0000000000>"


def test_an_objects_key_is_hidden(told):
    convo.OpenAIWrapper(model="gpt-4o", api_key=KEY)
    assert told(lambda: types.SimpleNamespace(key=KEY)) == '{"key": "[key hidden]"}'


@pytest.mark.parametrize("read", [sqlite3.Cursor.fetchall, lambda cursor: cursor])
def test_rows_keep_every_column(told, read):
    def orders():
        database = sqlite3.connect(":memory:")
        database.row_factory = sqlite3.Row
        return read(database.execute("SELECT 1 AS id, 'tea' AS item, 2 AS id"))

    assert json.loads(told(orders)) == [{"id": 1, "item": "tea", "id (3)": 2}]


def test_cycles_and_endless_parts_come_to_an_end():
    ring = [Slotted()]
    ring.append(ring)
    assert serialize_to_str(ring) == '[{"size": 2}, "..."]'
    friends = [types.SimpleNamespace() for _ in range(30)]
    for each in friends:
        each.friends = list(friends)
    assert serialize_to_str(friends).startswith('[{"friends": ["...", {"friends"')
    assert serialize_to_str([(itertools.count() for _ in itertools.count())]).startswith("[[[0, 1, 2")


def test_generators_give_what_they_yield_and_are_closed(told):
    closed = []

    def count():
        try:
            yield from itertools.count()
        finally:
            closed.append("sync")

    async def a_count():
        try:
            for number in itertools.count():
                yield number
        finally:
            closed.append("async")

    async def hand_on():
        return a_count()

    assert all(told(each).startswith("[0, 1, 2") for each in (count, a_count, hand_on))
    assert closed == ["sync", "async", "async"]


def test_retries_and_time_limits_cover_a_generators_body(told):
    tries = []

    def flaky():
        tries.append(None)
        yield 1 / (len(tries) - 1)

    async def stuck():
        yield 1
        await asyncio.Event().wait()

    assert told(Tool(flaky, retries=1)) == "[1.0]"
    assert "timed out" in told(Tool(stuck, timeout=0.1))


def test_events_and_results_lose_the_same_addresses():
    class Fault:
        def __str__(self):
            return f"Fault({id(self):#x}) at 0x10, in {object()}"

    assert plain_data(Fault()) == serialize_to_str(Fault()) == "Fault() at 0x10, in <object object>"


@pytest.mark.parametrize("key", [KEY, "short-key"])
def test_a_config_hides_its_keys_in_a_result_and_in_an_event(told, key):
    config = convo.LLMConfig(model="gpt-4o", api_key=key, default_headers={"X-Auth": key})
    shown = {"config_list": [{"model": "gpt-4o", "api_key": "[key hidden]", "default_headers": "[key hidden]"}]}
    assert json.loads(told(lambda: config)) == plain_data(config) == shown
    assert json.loads(told(lambda: [config])) == [shown]


def test_the_last_rows_of_a_long_result_are_whole():
    shop = {"name": "Ada's", "days": ["Monday"]}
    rows = [{"id": number, "tags": (), "shop": shop} for number in range(40_000)]
    assert json.loads(serialize_to_str(rows))[-1] == {"id": 39_999, "tags": [], "shop": shop}
    assert serialize_to_str(collections.deque(range(40_000))).endswith("39999]")
    assert json.loads(serialize_to_str([itertools.count(), shop, shop]))[1:] == [shop, shop]
