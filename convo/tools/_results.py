"""Turns whatever a tool returned or raised into text for the model.

A memory address tells a model nothing, and differs from run to run, so no object is ever shown by one.
"""

import dataclasses
import inspect
import json
from collections import UserString, deque
from collections.abc import Iterable, Iterator, Mapping, MappingView, Sequence, Set, ValuesView
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal
from enum import Enum
from functools import cached_property, partial
from types import MemberDescriptorType, SimpleNamespace
from typing import Any
from uuid import UUID

from pydantic_core import to_jsonable_python

from convo.runtime._limits import limits
from convo.runtime._plain_data import has_own_text, own_text, shown_items, without_addresses
from convo.runtime._secrets import redact

_DEEPEST = 100
_LEFT_OUT = "..."
_REPEATS_PER_CONTAINER = 16
_SCALARS = frozenset({str, int, float, bool, type(None)})
_NAMES = frozenset({str})
_USUAL_COLUMNS = frozenset({date, datetime, time, Decimal, UUID})


def result_text(value: Any) -> str:
    if isinstance(value, str):
        return str.__str__(value)
    if hasattr(type(value), "model_dump_json") and not isinstance(value, dict):  # an LLMConfig would dump its keys
        with suppress(ValueError, TypeError):  # a field holds an arbitrary object
            return str(value.model_dump_json())
    reader = _Reader()
    text = _as_text(reader.read(value))
    return redact(text) if reader.opened_an_object else text  # a client or an agent has its key among its attributes


def error_text(error: BaseException | str, *, keeps_addresses: bool = False) -> str:
    if isinstance(error, BaseExceptionGroup):
        return error_text(error.exceptions[0], keeps_addresses=keeps_addresses)
    speaks_for_itself = isinstance(error, str) or (str(error) and not isinstance(error, KeyError | SystemExit))
    text = f"Error: {error if speaks_for_itself else repr(error)}"
    return redact(text if keeps_addresses else without_addresses(text))


def in_stable_order(items: Set[Any]) -> list[Any]:
    """A set's items in an order that is the same in every process, as that of numbers already is."""
    if all(isinstance(each, int | float) for each in items):
        return list(items)
    return sorted(items, key=result_text)


class _Reader:
    """Makes one result into what JSON can hold."""

    def __init__(self) -> None:
        self.opened_an_object = False
        self._path: list[int] = []
        self._seen: dict[int, Any] = {}  # which keeps them alive, so that no id is used twice
        # Iterators may be endless, and objects that refer to each other can be reached in countless ways.
        self._items_left = self._repeats_left = limits.output_bytes

    def read(self, value: Any) -> Any:
        kind = type(value)
        if kind in _SCALARS or _is_flat(value, kind):
            return value
        if kind in _USUAL_COLUMNS:
            return to_jsonable_python(value)
        if id(value) in self._path or len(self._path) >= _DEEPEST:
            return _LEFT_OUT
        self._path.append(id(value))
        try:
            return self._read_other(value)
        finally:
            self._path.pop()

    def _read_other(self, value: Any) -> Any:
        kind = type(value)
        if kind in (dict, list, tuple):  # most of a large result, so it skips the tests below
            return self._read_pairs(value, value.items()) if kind is dict else self._read_items(value)
        if isinstance(value, Enum):
            return self.read(value.value)
        if isinstance(value, bytes | bytearray | memoryview):
            return _bytes_text(bytes(value))
        if hasattr(kind, "to_csv"):  # a table, whose str() leaves out rows and columns
            return without_addresses(value.to_csv())
        if hasattr(kind, "tolist"):
            return self.read(value.tolist())
        if hasattr(kind, "__pydantic_serializer__"):
            with suppress(ValueError, TypeError):
                return to_jsonable_python(value, fallback=self.read, inf_nan_mode="constants")
        if (pairs := _declared_fields(value)) is not None:
            return self._read_pairs(value, pairs)
        if isinstance(value, Iterator | Sequence | Set | ValuesView) and not isinstance(value, str | UserString):
            return self._read_items(value)
        try:  # dates, paths, decimals and the like
            return to_jsonable_python(value, inf_nan_mode="constants")
        except (ValueError, TypeError):
            return self._read_object(value)

    def _read_object(self, value: Any) -> Any:
        if inspect.isroutine(value) or isinstance(value, partial):
            return f"<function {getattr(getattr(value, 'func', value), '__name__', type(value).__name__)}>"
        if isinstance(value, SimpleNamespace) or not has_own_text(value):
            self.opened_an_object = True
            if attributes := _public_attributes(value):
                return self._read_pairs(value, attributes.items())
            if isinstance(value, Iterable):
                return self._read_items(value)
        else:
            with suppress(Exception):  # its own __str__ may fail
                return own_text(value)
        return f"<{type(value).__name__}>"

    def _read_pairs(self, owner: Any, pairs: Iterable[tuple[Any, Any]]) -> Any:
        if not self._may_enter(owner):
            return _LEFT_OUT
        fields: dict[str, Any] = {}
        for key, item in pairs:
            name = key if type(key) is str else _as_text(self.read(key))
            if name in fields:  # a join repeats names
                name = f"{name} ({len(fields) + 1})"
            fields[name] = item if type(item) in _SCALARS else self.read(item)
        return fields

    def _read_items(self, items: Iterable[Any]) -> Any:
        if not self._may_enter(items):
            return _LEFT_OUT
        if isinstance(items, set | frozenset):
            return [self.read(each) for each in in_stable_order(items)]
        if isinstance(items, list | tuple | deque | MappingView):
            return [self.read(each) for each in items]
        read: list[Any] = []
        for each in items:
            self._items_left -= 1
            if self._items_left < 0:
                return [*read, _LEFT_OUT]
            read.append(self.read(each))
        return read

    def _may_enter(self, value: Any) -> bool:
        """The allowance for repeats grows with the result, since each of many rows may refer to the same few values."""
        if id(value) not in self._seen:
            self._seen[id(value)] = value
            self._repeats_left += _REPEATS_PER_CONTAINER
            return True
        if self._repeats_left == 0:
            return False
        self._repeats_left -= 1
        return True


def _is_flat(value: Any, kind: type) -> bool:
    """Whether JSON can hold this row as it is. Most of a large result is such rows."""
    if kind is dict:
        return _SCALARS.issuperset(map(type, value.values())) and _NAMES.issuperset(map(type, value))
    return (kind is list or kind is tuple) and _SCALARS.issuperset(map(type, value))


def _as_text(plain: Any) -> str:
    return plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)


def _declared_fields(value: Any) -> Iterable[tuple[Any, Any]] | None:
    """The names and values of a mapping, a row or a record; None for anything else."""
    kind = type(value)
    if isinstance(value, Mapping):
        return shown_items(value)
    if isinstance(value, Sequence) and hasattr(kind, "_fields"):  # a named tuple, or SQLAlchemy's row
        return zip(value._fields, value, strict=False)  # type: ignore[attr-defined]
    if hasattr(kind, "keys") and hasattr(kind, "__getitem__") and hasattr(kind, "items"):
        return list(value.items())
    if isinstance(value, Sequence) and hasattr(kind, "keys"):  # sqlite3's row
        return zip(value.keys(), value, strict=False)  # type: ignore[attr-defined]
    if dataclasses.is_dataclass(kind):
        names = [each.name for each in dataclasses.fields(kind)]
    elif hasattr(kind, "__attrs_attrs__"):
        names = [each.name for each in kind.__attrs_attrs__ if each.repr]
    elif hasattr(kind, "__pydantic_fields__"):
        names = [name for name, each in kind.__pydantic_fields__.items() if not each.exclude]
    else:
        return None
    return _attributes(value, names).items()


def _public_attributes(value: Any) -> dict[str, Any]:
    """Those in its dict and its slots. An object with none shows its properties."""

    def declared(*descriptors: type) -> list[str]:
        members = (each for kind in reversed(type(value).__mro__) for each in vars(kind).items())
        return [name for name, member in members if isinstance(member, descriptors)]

    for names in (
        [*declared(MemberDescriptorType), *getattr(value, "__dict__", ())],
        declared(property, cached_property),
    ):
        if found := _attributes(value, [name for name in names if not str(name).startswith("_")]):
            return found
    return {}


def _attributes(value: Any, names: list[str]) -> dict[str, Any]:
    found = {}
    for name in names:
        with suppress(Exception):  # a slot that was never set, or a property that fails
            found[name] = getattr(value, name)
    return found


def _bytes_text(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return repr(data)
