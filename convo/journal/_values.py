"""A value as JSON, and back again with its type. Nothing is pickled, and a record cannot choose what is imported."""

import base64
import collections
import dataclasses
import datetime
import decimal
import enum
import fractions
import pathlib
import sys
import uuid
import zoneinfo
from collections.abc import Callable, Iterator
from typing import Any

from convo.runtime._errors import JournalError
from convo.runtime._secrets import redact

_TYPE_KEY = "$type"
AWAITABLE = "$awaitable"  # the type of what a sync function returned to be awaited. Awaiting it is a second step.
_LARGEST_JSON_INT = 10**1000  # Python refuses to write much longer ones in decimal


def _pairs(mapping: dict[Any, Any]) -> list[list[Any]]:
    return [list(pair) for pair in mapping.items()]


def _write_bytes(data: bytes) -> str | list[str]:
    """Base64 would take a key past the journal's redaction."""
    text = data.decode("latin-1")
    return base64.b64encode(data).decode() if redact(text) == text else [text]


def _read_bytes(stored: str | list[str]) -> bytes:
    return base64.b64decode(stored) if isinstance(stored, str) else stored[0].encode("latin-1")


def _clock_codec(kind: Any) -> tuple[type, Callable[[Any], Any], Callable[[Any], Any]]:
    def write(value: Any) -> Any:
        text = value.replace(tzinfo=None).isoformat()
        return [text, value.tzinfo, value.fold] if value.tzinfo or value.fold else text

    def read(stored: Any) -> Any:
        if isinstance(stored, str):
            return kind.fromisoformat(stored)
        return kind.fromisoformat(stored[0]).replace(tzinfo=stored[1], fold=stored[2])

    return kind, write, read


# By name: the exact type, how to write it as simpler values, and how to read it. A subclass comes before its base.
_CODECS: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "datetime": _clock_codec(datetime.datetime),
    "time": _clock_codec(datetime.time),
    "date": (datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    "timedelta": (
        datetime.timedelta,
        lambda span: [span.days, span.seconds, span.microseconds],
        lambda parts: datetime.timedelta(*parts),
    ),
    "timezone": (datetime.timezone, lambda zone: list(zone.__getinitargs__()), lambda parts: datetime.timezone(*parts)),
    "zoneinfo": (zoneinfo.ZoneInfo, lambda zone: zone.key, zoneinfo.ZoneInfo),
    "decimal": (decimal.Decimal, str, decimal.Decimal),
    "fraction": (fractions.Fraction, str, fractions.Fraction),
    "complex": (complex, lambda number: [number.real, number.imag], lambda parts: complex(*parts)),
    "int": (int, hex, lambda digits: int(digits, 16)),
    "uuid": (uuid.UUID, str, uuid.UUID),
    "path": (type(pathlib.Path()), str, pathlib.Path),
    "posix path": (pathlib.PurePosixPath, str, pathlib.PurePosixPath),
    "windows path": (pathlib.PureWindowsPath, str, pathlib.PureWindowsPath),
    "bytes": (bytes, _write_bytes, _read_bytes),
    "bytearray": (bytearray, bytes, bytearray),
    "range": (range, lambda span: [span.start, span.stop, span.step], lambda parts: range(*parts)),
    "tuple": (tuple, list, tuple),
    "set": (set, list, set),
    "frozenset": (frozenset, list, frozenset),
    "deque": (collections.deque, lambda queue: [list(queue), queue.maxlen], lambda parts: collections.deque(*parts)),
    "ordered dict": (collections.OrderedDict, _pairs, collections.OrderedDict),
    "counter": (collections.Counter, dict, collections.Counter),
    "default dict": (
        collections.defaultdict,
        lambda mapping: [_factory_name(mapping), dict(mapping)],
        lambda parts: collections.defaultdict(_FACTORIES[parts[0]], parts[1]),
    ),
    "dict": (dict, _pairs, dict),
}
_NAMES = {kind: name for name, (kind, _, _) in _CODECS.items()}
_FACTORIES: dict[str, Any] = {"": None, **{kind.__name__: kind for kind in (int, float, str, list, dict, set)}}

# The built-in types whose subclasses are stored, and how to get the plain value out of one.
_BASES: dict[type, Callable[[Any], Any]] = {
    str: str.__str__,
    int: int.__int__,
    float: float.__float__,
    tuple: tuple,
    list: list,
    dict: dict,
}


class Unstorable(TypeError):
    """A value that could not be read back as it is."""


def to_stored(value: Any, simplified: list[str] | None = None) -> Any:
    """`value` as JSON data.

    Args:
        value: What to store.
        simplified: If given, a value that can be stored only as a simpler type is stored as that, and noted here.

    Raises:
        Unstorable: It cannot be stored.
    """
    try:
        return _write(value, simplified)
    except RecursionError:
        raise Unstorable("a value that contains itself") from None


def from_stored(stored: Any) -> Any:
    """Raises `JournalError` if the value's class is not loaded, or has changed too much."""
    return _read(stored, _read_instance)


def for_showing(stored: Any) -> Any:
    """As `from_stored`, but with no need of the program's classes: an instance is given as text."""
    if isinstance(stored, dict) and stored.get(_TYPE_KEY) == AWAITABLE:
        return "something to await"
    return _read(stored, lambda form, name, parts: f"{name.partition(':')[2]}({parts!r})")


def _read(stored: Any, read_instance: Callable[[str, str, Any], Any]) -> Any:
    if isinstance(stored, list):
        return [_read(item, read_instance) for item in stored]
    if not isinstance(stored, dict):
        return stored
    if _TYPE_KEY not in stored:
        return {key: _read(item, read_instance) for key, item in stored.items()}
    value = _read(stored["value"], read_instance)
    if "class" in stored:
        return read_instance(stored[_TYPE_KEY], stored["class"], value)
    return _CODECS[stored[_TYPE_KEY]][2](value)


def class_name(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def loaded_classes(name: str, base: type = object) -> list[type]:
    """The subclasses of `base` that go by this `class_name`. One that a function defines may exist several times."""
    module, _, path = name.partition(":")
    found: Any = sys.modules.get(module)
    for part in path.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    if isinstance(found, type) and issubclass(found, base):
        return [found]
    return list(dict.fromkeys(kind for kind in _subclasses(base) if class_name(kind) == name))


def _subclasses(base: type) -> Iterator[type]:
    direct: list[type] = type.__subclasses__(base)
    for kind in direct:
        yield kind
        yield from _subclasses(kind)


def _write(value: Any, simplified: list[str] | None) -> Any:
    kind = type(value)
    if value is None or kind in (str, bool, float) or (kind is int and abs(value) < _LARGEST_JSON_INT):
        return value
    if kind is list:
        return [_write(item, simplified) for item in value]
    if kind is dict and _TYPE_KEY not in value and all(type(key) is str for key in value):
        return {key: _write(item, simplified) for key, item in value.items()}
    try:
        if name := _NAMES.get(kind):
            return {_TYPE_KEY: name, "value": _write(_CODECS[name][1](value), simplified)}
        return _write_instance(value, simplified)
    except Unstorable:
        if simplified is None or (plain := _simplest_form(value)) is None:
            raise
        stored = _write(plain, simplified)
        simpler = "datetime with a fixed offset" if type(plain) is kind else type(plain).__name__
        simplified.append(f"a {kind.__name__} is given as a plain {simpler}")
        return stored


def _simplest_form(value: Any) -> Any:
    """An equal value of a built-in type, or None."""
    if isinstance(value, datetime.datetime):
        return datetime.datetime.fromisoformat(datetime.datetime.isoformat(value))
    for base, plain in _BASES.items():
        if isinstance(value, base) and type(value) is not base:
            return plain(value)
    codecs = (codec for codec in _CODECS.values() if isinstance(value, codec[0]) and type(value) is not codec[0])
    return next((read(write(value)) for _, write, read in codecs), None)


def _factory_name(mapping: "collections.defaultdict[Any, Any]") -> str:
    for name, factory in _FACTORIES.items():
        if mapping.default_factory is factory:
            return name
    raise Unstorable("a defaultdict with a factory of its own")


def _write_instance(value: Any, simplified: list[str] | None) -> Any:
    kind = type(value)
    form, parts = _parts_of(value)
    stored = {_TYPE_KEY: form, "class": class_name(kind), "value": _write(parts, simplified)}
    try:
        again = _read_instance(form, class_name(kind), parts)
    except JournalError:
        again = None
    if type(again) is not kind or (form == "subclass" and not (again == value or value != value)):
        raise Unstorable(f"a {kind.__name__}")
    return stored


def _parts_of(value: Any) -> tuple[str, Any]:
    if isinstance(value, enum.Enum):
        return "enum", value.value
    if is_model(value):
        return "model", value.__getstate__()
    attributes = dict(getattr(value, "__dict__", {}))
    for base, plain in _BASES.items():
        if isinstance(value, base) and not isinstance(value, collections.defaultdict | collections.OrderedDict):
            return "subclass", [plain(value), attributes]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return "dataclass", {field.name: getattr(value, field.name) for field in dataclasses.fields(value)} | attributes
    raise Unstorable(f"a {type(value).__name__}")


def is_model(value: Any) -> bool:
    return (pydantic := sys.modules.get("pydantic")) is not None and isinstance(value, pydantic.BaseModel)


def _read_instance(form: str, name: str, parts: Any) -> Any:
    """Runs no `__init__` and no validator, since those have had their say."""
    if not (kinds := loaded_classes(name)):
        raise JournalError(f"A step returned a {name}, which is not loaded now. Import its module before that step.")
    kind: Any = kinds[-1]
    try:
        if form == "enum" and issubclass(kind, enum.Enum):
            return kind(parts)
        if form == "subclass":
            plain, parts = parts
            value: Any = type(plain).__new__(kind, plain)
            if isinstance(plain, list | dict):
                type(plain).__init__(value, plain)
        else:
            value = object.__new__(kind)
        if is_model(value):
            value.__setstate__(parts)
        else:
            for attribute, item in parts.items():
                object.__setattr__(value, attribute, item)
    except (TypeError, ValueError, AttributeError) as error:
        raise JournalError(f"A step returned a {name} that this class cannot hold now: {error}.") from None
    return value
