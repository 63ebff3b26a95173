"""Schemas and arguments, with every annotation a string."""

from __future__ import annotations

import dataclasses
import datetime
import enum
import functools
import itertools
import json
import math
import uuid
from typing import TYPE_CHECKING, Annotated, Generic, NamedTuple, NotRequired, Optional, TypedDict, TypeVar

import jsonschema
import pytest
from pydantic import BaseModel, Field, create_model

from cast import assistant
from convo.tools import Tool, get_function_schema

if TYPE_CHECKING:
    from decimal import Decimal

T = TypeVar("T")


class Address(TypedDict):
    town: str
    floor: NotRequired[int]


class Tree(TypedDict, total=False):
    branches: list[Tree]


class Page(TypedDict, Generic[T]):
    items: list[T]


@dataclasses.dataclass
class Delivery:
    to: Address


class Shop:
    class Order(BaseModel):
        count: int

    def place(self, order: Order) -> int:
        return order.count

    @staticmethod
    def check(order: Order) -> int:
        return order.count

    def __call__(self, order: Order) -> int:
        """Place an order."""
        return order.count


def parameters(function):
    schema = get_function_schema(function, name="f", description="A tool.")["function"]["parameters"]
    jsonschema.Draft202012Validator.check_schema(json.loads(json.dumps(schema, allow_nan=False)))
    return schema


def logged(function):
    @functools.wraps(function)
    def call(*args, **kwargs):
        return function(*args, **kwargs)

    return call


def test_local_classes_of_every_kind(told):
    class Speed(enum.Enum):
        FAST = "fast"

    class Size(NamedTuple):
        width: int

    class Label(TypedDict):
        speed: Speed

    @dataclasses.dataclass
    class Parcel:
        size: Size
        label: Label

    def send(parcels: list[Parcel], by: str) -> str:
        return f"{parcels[0].size.width} {parcels[0].label['speed'].name} {by}"

    for function in (functools.partial(send, by="air"), functools.partial(logged(send), by="air")):
        assert set(parameters(function)["$defs"]) == {"Parcel", "Size", "Label", "Speed"}
        assert told(function, parcels=[{"size": ["3"], "label": {"speed": "fast"}}]) == "3 FAST air"


def test_methods_of_a_local_class_see_its_neighbours(told):
    class Parcel(BaseModel):
        grams: int

    class Scales:
        def weigh(self, parcel: Parcel) -> int:
            return parcel.grams

        async def __call__(self, parcel: Parcel) -> int:
            return parcel.grams

    assert told(Scales().weigh, parcel={"grams": 2}) == told(Scales(), parcel={"grams": 2}) == "2"


@pytest.mark.parametrize("function", [Shop().place, Shop.check, Shop()])
def test_a_method_sees_the_classes_inside_its_own(told, function):
    assert told(function, order={"count": "4"}) == "4"


def test_a_callable_object_is_described_by_its_call():
    assert Tool(Shop()).description == "Place an order."


def factory(wrap):
    class Parcel(BaseModel):
        grams: int

    def weigh(parcel: Parcel) -> int:
        return parcel.grams

    def copy(parcel: Parcel) -> int:
        return Parcel(grams=parcel.grams).grams

    return wrap(weigh), copy


def test_a_local_class_outlasts_its_function_in_a_tool_or_a_closure(told):
    assert [told(each, parcel={"grams": 2}) for each in factory(Tool)] == ["2", "2"]


def test_a_local_class_that_is_out_of_reach_is_refused_by_name():
    with pytest.raises(TypeError, match="'parcel' needs Parcel"):
        assistant([]).register_for_llm(description="A tool.")(factory(lambda function: function)[0])


def test_a_name_for_type_checkers_only_is_left_unchecked(told):
    def price(amounts: list[Decimal], count: int) -> list:
        return [amounts, count]

    assert parameters(price)["properties"]["amounts"] == {"description": "amounts"}
    assert told(price, amounts="any", count="2") == '["any", 2]'


def test_a_variable_does_not_hide_the_type_of_its_name(told):
    Address = "a variable"

    def send(to: Address) -> str:
        return to["town"]

    assert "town" in parameters(send)["properties"]["to"]["properties"], Address


def test_one_quoted_name_may_mean_two_classes():
    def schema_with(field):
        Item = create_model("Item", **{field: int})

        def take(item): ...

        take.__annotations__["item"] = Optional["Item"]  # typing keeps one object for this
        return parameters(take)["$defs"][Item.__name__]["required"]

    assert [schema_with("a"), schema_with("b")] == [["a"], ["b"]]


def test_typed_dicts_at_any_depth(told):
    def send(to: Address, later: list[Delivery], tree: Tree, page: Page[int]) -> list:
        return [to, later[0].to, tree, page]

    sent = {"to": {"town": "A"}, "later": [{"to": {"town": "B", "floor": "2"}}], "tree": {"branches": [{}]}}
    assert parameters(send)["properties"]["to"]["required"] == ["town"]
    assert json.loads(told(send, **sent, page={"items": ["1"]})) == [
        {"town": "A"},
        {"town": "B", "floor": 2},
        {"branches": [{}]},
        {"items": [1]},
    ]
    assert "to: town: Field required" in told(send, **sent | {"to": {}}, page={"items": []})


@pytest.mark.filterwarnings("error")
def test_a_field_gives_a_default_wherever_it_is_written(told):
    def search(
        limit: Annotated[int, Field(default=5, gt=0)],
        tags: Annotated[list[str], Field(default_factory=list)],
        page: Annotated[int, Field(default=1)] = 2,
        end: int = Field(default_factory=lambda given: given["limit"] * given["page"]),
    ) -> list:
        return [limit, tags, page, end]

    schema = parameters(search)
    assert schema["required"] == []
    assert [each.get("default") for each in schema["properties"].values()] == [5, [], 2, None]
    assert told(search) == "[5, [], 2, 10]"
    assert "greater than 0" in told(search, limit=0)


@pytest.mark.parametrize(
    "default",
    [
        object(),
        print,
        [object()],
        math.inf,
        b"\xff",
        iter([1]),
        Field(default_factory=uuid.uuid4),
        Field(default_factory=datetime.date.today),
        Field(default_factory=itertools.count().__next__),
    ],
)
def test_a_default_that_is_not_json_or_not_steady_is_not_shown(default):
    def f(value: object = default): ...

    assert parameters(f) == {"type": "object", "properties": {"value": {"description": "value"}}, "required": []}


def test_an_infinite_default_in_a_model_is_not_shown():
    class Search(BaseModel):
        within: float = math.inf
        limit: int = 5

    def f(search: Search): ...

    fields = parameters(f)["properties"]["search"]["properties"]
    assert [each.get("default") for each in fields.values()] == [None, 5]


def test_a_set_of_words_is_shown_in_one_order():
    def f(letters: frozenset[str] = frozenset("fedcba")): ...

    assert parameters(f)["properties"]["letters"]["default"] == list("abcdef")


def test_two_models_of_one_name_keep_their_own_fields(told):
    def order_of(field):
        return create_model("Order", item=create_model("Item", **{field: int}))

    Bought, Sold = order_of("cost"), order_of("price")

    def trade(bought: list[Bought], sold: list[Sold], again: list[Bought]) -> int:
        return sold[0].item.price - bought[0].item.cost

    right = {"bought": [{"item": {"cost": 1}}], "sold": [{"item": {"price": 3}}], "again": []}
    assert list(parameters(trade)["$defs"]) == ["Item", "Order", "Item2", "Order2"]
    jsonschema.validate(right, parameters(trade))
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(right | {"sold": right["bought"]}, parameters(trade))
    assert told(trade, **right) == "2"


def test_a_schema_is_written_as_stored_journals_have_it():
    def f(
        orders: list[Shop.Order],
        size: Annotated[int, Field(gt=0, description="Size")] = 3,
        tags: list[str] = Field(default_factory=lambda: ["new"]),  # noqa: B008
        codes: frozenset[int] = frozenset([8, 1]),
        note=None,
    ): ...

    assert json.dumps(parameters(f)) == (
        '{"type": "object", "properties": {"orders": {"items": {"$ref": "#/$defs/Order"}, "type": "array", '
        '"description": "orders"}, "size": {"description": "Size", "exclusiveMinimum": 0, "type": "integer", '
        '"default": 3}, "tags": {"items": {"type": "string"}, "type": "array", "default": ["new"], "description": '
        '"tags"}, "codes": {"items": {"type": "integer"}, "type": "array", "uniqueItems": true, "default": [8, 1], '
        '"description": "codes"}}, "required": ["orders"], "$defs": {"Order": {"properties": {"count": {"title": '
        '"Count", "type": "integer"}}, "required": ["count"], "title": "Order", "type": "object"}}}'
    )
