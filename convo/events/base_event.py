"""The form of the events that `run` yields, which is AG2's."""

import json
import re
from collections.abc import Callable
from contextlib import nullcontext
from functools import cached_property
from types import SimpleNamespace
from typing import Any, ClassVar, TypeVar

from convo.io.base import IOStream
from convo.runtime._annotations import annotations_of
from convo.runtime._plain_data import plain_data

__all__ = ["BaseEvent", "resolve_print_callable", "wrap_event"]

E = TypeVar("E", bound="BaseEvent")


class _Dumped:
    __slots__ = ()

    def model_dump(self, **_: Any) -> dict[str, Any]:
        """Its fields, as plain data."""
        raise NotImplementedError

    def model_dump_json(self, *, indent: int | None = None, **_: Any) -> str:
        """`model_dump` as JSON, with each level indented by `indent` if that is given."""
        return json.dumps(self.model_dump(), ensure_ascii=False, indent=indent)


class Payload(SimpleNamespace, _Dumped):
    """Fields that are read as attributes, or as keys."""

    __slots__ = ("print",)  # the event's own, which is no field

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]

    def model_dump(self, **_: Any) -> dict[str, Any]:
        """The fields as plain data that any JSON encoder accepts, without those that are functions."""
        data: dict[str, Any] = plain_data({name: value for name, value in vars(self).items() if not callable(value)})
        return data


class BaseEvent(_Dumped):
    """Something that happened in a run. `type` says what, and `content` has the `fields`, with a `uuid`."""

    type: ClassVar[str]

    def __init__(self, **fields: Any) -> None:
        self._fields = fields

    @cached_property
    def content(self) -> Any:
        """The event's fields, as attributes."""
        from uuid import uuid4

        content: Any = Payload(**{"uuid": uuid4(), **self._fields})
        content.print = self.print
        return content

    def model_dump(self, **_: Any) -> dict[str, Any]:
        """`type` and `content`, as plain data that any JSON encoder accepts, with keys struck out."""
        return {"type": self.type, "content": self.content.model_dump()}

    def print(self, f: Callable[..., Any] | None = None) -> None:
        """Show it as the transcript would: through `f`, which is like `print`, or else on the current `IOStream`."""
        stream: Any = SimpleNamespace(print=f)
        with nullcontext() if f is None else IOStream.set_default(stream):
            self._show()

    def _show(self) -> None:
        """Most kinds of event have no line in the transcript."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._fields!r})"


def wrap_event(event_cls: type[E]) -> type[E]:
    """A decorator for `event_cls`, an event of your own: a `BaseEvent` with annotated fields, and perhaps a `print`.

    Its `type` is its name in snake case, less "Event". A tool emits one with `IOStream.get_default().send(event)`.
    """
    own_classes = [base for base in reversed(event_cls.__mro__) if base not in BaseEvent.__mro__]
    names = [name for base in own_classes for name in annotations_of(base)]
    defaults = {name: vars(base)[name] for base in own_classes for name in names if name in vars(base)}

    def take_fields(self: E, **fields: Any) -> None:
        if wrong := (fields.keys() | defaults.keys() | {"uuid"}) ^ {*names, "uuid"}:
            raise TypeError(f"{event_cls.__name__} has the fields {', '.join(names)}; check {min(wrong)!r}.")
        BaseEvent.__init__(self, **defaults | fields)

    members: dict[str, Any] = {"__init__": take_fields, "content": vars(BaseEvent)["content"]}
    members["type"] = re.sub(r"(?<!^)(?=[A-Z][a-z])", "_", event_cls.__name__.removesuffix("Event")).lower()
    if (own_print := vars(event_cls).get("print")) is not None:
        members["print"] = lambda self, f=None: own_print(self.content, f)  # which reads the fields from `self`
    for name, member in members.items():
        setattr(event_cls, name, member)
    return event_cls


def resolve_print_callable(f: Callable[..., Any] | None) -> Callable[..., Any]:
    """`f`, or else the `print` of the current `IOStream`."""
    return f or IOStream.get_default().print
